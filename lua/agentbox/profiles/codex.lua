-- Codex, with OPENAI_API_KEY or a login
local agent = require "agentbox.profiles.lib.agent"
local arch = require "agentbox.profiles.lib.arch"
local url = require "agentbox.profiles.lib.url"

---@type profiles.Agent
local CODEX = {
  name = "codex",
  package = "@openai/codex",
  program = ("@openai/codex-linux-%s/vendor/%s-unknown-linux-musl/bin/codex")
    :format(arch.npm, arch.rust),
  before = [[
grep -qF "[projects.$quoted_folder]" "$HOME/.codex/config.toml" ||
  printf '\n[projects.%s]\ntrust_level = "trusted"\n' "$quoted_folder" >>"$HOME/.codex/config.toml"
]],
  -- Its background server would first copy the whole program into the box.
  arguments = "-c features.daemon_auto_start=false",
}

-- A provider of our own takes the key from the environment, so there is no sign-in screen.
local SETTINGS = [[
approval_policy = "never"
sandbox_mode = "danger-full-access"
check_for_update_on_startup = false
model_provider = "agentbox"
analytics.enabled = false
feedback.enabled = false
features.apps = false
features.plugins = false
notice.hide_full_access_warning = true

[model_providers.agentbox]
name = "OpenAI"
base_url = "%s"
%s
wire_api = "responses"
supports_websockets = false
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
  }, agent.routes(assert(url.parse(ISSUER)), { "POST /oauth/token" })),
  replaces = { "OPENAI_API_KEY" },
  files = {
    ["~/.codex/auth.json"] = CREDENTIALS,
    ["~/.codex/config.toml"] = SETTINGS:format(CHATGPT .. "/codex", "requires_openai_auth = true"),
  },
}

---@param parameters { install?: boolean }
---@return table policy
return function(parameters)
  local api = agent.endpoint("OPENAI_BASE_URL", "https://api.openai.com/v1")
  local from = { env = agent.variable { "OPENAI_API_KEY", "CODEX_API_KEY" } }
  return agent.policy(CODEX, parameters.install, {
    allow = agent.routes(api, { "POST /responses", "POST /responses/compact", "GET /models" }),
    secrets = { OPENAI_API_KEY = { hosts = { api.target }, from = from } },
    logins = { codex = api.host == "api.openai.com" and LOGIN or nil },
    files = {
      ["~/.codex/config.toml"] = SETTINGS:format(url.format(api), 'env_key = "OPENAI_API_KEY"'),
    },
    volumes = { ["~/.codex/sessions"] = "codex-history" },
  })
end
