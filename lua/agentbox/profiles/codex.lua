-- Codex, with OPENAI_API_KEY or a login
local agent = require "agentbox.profiles.lib.agent"
local arch = require "agentbox.profiles.lib.arch"
local formats = require "agentbox.profiles.lib.formats"
local host = require "agentbox.profiles.lib.host"
local settings_file = require "agentbox.profiles.lib.settings_file"
local url = require "agentbox.profiles.lib.url"

---@type profiles.Agent
local CODEX = {
  name = "codex",
  package = "@openai/codex",
  program = ("@openai/codex-linux-%s/vendor/%s-unknown-linux-musl/bin/codex")
    :format(arch.npm, arch.rust),
  adopt = [[
rewrite '"cwd":"/workspace"' "\"cwd\":$quoted_folder" "$HOME/.codex/sessions" '*.jsonl'
]],
  before = [[
grep -qF "[projects.$quoted_folder]" "$HOME/.codex/config.toml" ||
  printf '\n[projects.%s]\ntrust_level = "trusted"\n' "$quoted_folder" >>"$HOME/.codex/config.toml"
]],
  -- Its background server would first copy the whole program into the box.
  arguments = "-c features.daemon_auto_start=false",
  resume = { "resume" },
}

local folder = host.env "CODEX_HOME" or host.home .. "/.codex"

local KEYS = [[
  model_reasoning_effort plan_mode_reasoning_effort model_reasoning_summary model_verbosity
  model_context_window model_auto_compact_token_limit service_tier personality
  developer_instructions compact_prompt project_doc_max_bytes project_doc_fallback_filenames
  hide_agent_reasoning show_raw_agent_reasoning file_opener tui.** tui.theme tui.status_line
  tui.alternate_screen notice.** notice.model_migrations.* agents.max_threads agents.max_depth
]]

-- The host renews the token, so the guest's is never due.
local CREDENTIALS = [[
{"auth_mode": "chatgpt", "last_refresh": "2100-01-01T00:00:00Z",
 "tokens": {"id_token": "${ID_TOKEN}", "access_token": "${ACCESS_TOKEN}",
            "refresh_token": "${REFRESH_TOKEN}", "account_id": "${ID_TOKEN.chatgpt_account_id}"}}
]]

local CHATGPT, ISSUER = "https://chatgpt.com/backend-api", "https://auth.openai.com"

local LOGIN = {
  command = { "/opt/agentbox/bin/codex", "login" },
  ports = { 1455 }, -- where the browser is sent back to
  allow = agent.routes(assert(url.parse(ISSUER)), { "POST /api/accounts/deviceauth/*" }),
  token_url = ISSUER .. "/oauth/token",
  hosts = { "chatgpt.com", "api.openai.com" },
  rules = agent.routes(assert(url.parse(CHATGPT)), {
    "POST /codex/responses", "POST /codex/responses/compact", "GET /codex/models",
    "GET /wham/usage", "GET /wham/accounts/check", "GET /wham/settings/user",
    "GET /wham/config/bundle",
  }, agent.routes(assert(url.parse(ISSUER)), { "POST /oauth/token" })),
  replaces = { "OPENAI_API_KEY" },
  files = { ["~/.codex/auth.json"] = CREDENTIALS },
}

---A provider of our own takes the key from the environment, so there is no sign-in screen.
---@param settings table  of the whole policy
---@param api profiles.Url
---@return table
local function provider(settings, api)
  local signed_in = ((settings.logins or {}).codex or {}).secret and true
  return {
    name = "OpenAI", wire_api = "responses", supports_websockets = false,
    base_url = signed_in and CHATGPT .. "/codex" or url.format(api),
    requires_openai_auth = signed_in, env_key = not signed_in and "OPENAI_API_KEY" or nil,
  }
end

---@param own profiles.Personal
---@param api profiles.Url
local function configure(own, api)
  own:copy(folder, "~/.codex",
    { "AGENTS.md", "AGENTS.override.md", "skills", "prompts", "agents", "rules" })
  own:copy_shared_skills()
  own:copy_ignored {
    "AGENTS.md", "AGENTS.override.md", ".agents/skills", ".codex/skills", ".codex/agents",
  }

  local file = own:read(folder .. "/config.toml")
  local settings = own:pick(file, KEYS, { notice = {} })
  -- Another provider's models are unknown to this API, unless that is the user's gateway.
  if (file.values.model_provider or "openai") == "openai" or api.host ~= "api.openai.com" then
    own:pick(file, "model review_model", settings)
  else
    own:say("your model is another provider's, so it is not used   OPENAI_BASE_URL names a gateway")
  end
  own:leave(file, "notify hooks plugins")
  settings.mcp_servers = own:servers(file.values.mcp_servers)
  settings.developer_instructions =
    ("%s\n\n%s"):format(settings.developer_instructions or "", own.briefing)
  settings.approval_policy, settings.sandbox_mode = "never", "danger-full-access"
  settings.check_for_update_on_startup, settings.notice.hide_full_access_warning = false, true
  settings.analytics, settings.feedback = { enabled = false }, { enabled = false }
  settings.features = { apps = false, plugins = false }
  settings.model_provider = "agentbox"
  settings.model_providers = { agentbox = provider(own.settings, api) }
  own:write("~/.codex/config.toml", settings)
end

---The variables, with the address and the key of the provider that config.toml chooses.
---@return profiles.Variables
---@return string key  the variable that has it
local function variables()
  local config = settings_file.section(folder .. "/config.toml")
  local profile = formats.map(formats.map(config.profiles)[config.profile or ""])
  local id = profile.model_provider or config.model_provider or "openai"
  local chosen = id == "openai" and { base_url = config.openai_base_url }
    or formats.map(formats.map(config.model_providers)[id])
  local saved = { OPENAI_BASE_URL = chosen.base_url ~= "" and chosen.base_url or nil }
  local key = host.env "CODEX_API_KEY" and "CODEX_API_KEY" or "OPENAI_API_KEY"
  if chosen.base_url and type(chosen.env_key) == "string" then
    key = chosen.env_key
  elseif chosen.base_url and id ~= "openai" and not chosen.requires_openai_auth then
    saved[key] = chosen.experimental_bearer_token or ""
  end
  return settings_file.over(saved, host.env), key
end

---@param parameters profiles.AgentParameters
---@return table policy
return agent.PARAMETERS, function(parameters)
  local env, key = variables()
  local api = agent.endpoint("OPENAI_BASE_URL", "https://api.openai.com/v1", env)
  local from = settings_file.source(env, key, "OPENAI_API_KEY")
  return agent.policy(CODEX, parameters, {
    allow = agent.routes(api, { "POST /responses", "POST /responses/compact", "GET /models" }),
    secrets = { OPENAI_API_KEY = agent.key(api, { from = from }) },
    logins = { codex = api.host == "api.openai.com" and LOGIN or nil },
    volumes = { ["~/.codex/sessions"] = "codex-history" },
  }, function(own) configure(own, api) end, env)
end
