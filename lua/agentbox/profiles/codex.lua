-- Codex, with OPENAI_API_KEY
local agent = require "agentbox.profiles.lib.agent"
local url = require "agentbox.profiles.lib.url"

---@type profiles.Agent
local CODEX = {
  name = "codex",
  package = "@openai/codex",
  program = "@openai/codex-linux-x64/vendor/x86_64-unknown-linux-musl/bin/codex",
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
env_key = "OPENAI_API_KEY"
wire_api = "responses"
supports_websockets = false
]]

---@param parameters { install?: boolean }
---@return table policy
return function(parameters)
  local api = agent.endpoint("OPENAI_BASE_URL", "https://api.openai.com/v1")
  local from = { env = agent.variable { "OPENAI_API_KEY", "CODEX_API_KEY" } }
  return agent.policy(CODEX, parameters.install, {
    allow = agent.routes(api, { "POST /responses", "POST /responses/compact", "GET /models" }),
    secrets = { OPENAI_API_KEY = { hosts = { api.target }, from = from } },
    files = { ["~/.codex/config.toml"] = SETTINGS:format(url.format(api)) },
    volumes = { ["~/.codex/sessions"] = "codex-history" },
  })
end
