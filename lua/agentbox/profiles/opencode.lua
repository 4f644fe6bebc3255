-- OpenCode, with the key of Anthropic, OpenAI, Google, OpenRouter, Groq or xAI
local agent = require "agentbox.profiles.lib.agent"
local arch = require "agentbox.profiles.lib.arch"
local host = require "agentbox.profiles.lib.host"
local url = require "agentbox.profiles.lib.url"

---@type profiles.Agent
local OPENCODE = {
  name = "opencode",
  package = "opencode-ai",
  needs = { "opencode-linux-*", "opencode-darwin-*", "opencode-windows-*" },
  program = ("opencode-linux-%s/bin/opencode"):format(arch.npm_baseline),
  before = 'export OPENCODE_DB="$HOME/.local/share/opencode/history/opencode.db"\n',
}

local CHAT = { "POST /chat/completions", "POST /responses" }
local PROVIDERS = {
  { id = "anthropic", key = "ANTHROPIC_API_KEY", api = "https://api.anthropic.com/v1",
    routes = { "POST /messages" }, gateway = "ANTHROPIC_BASE_URL" },
  { id = "openai", key = "OPENAI_API_KEY", api = "https://api.openai.com/v1", routes = CHAT,
    gateway = "OPENAI_BASE_URL" },
  { id = "google", key = "GOOGLE_GENERATIVE_AI_API_KEY", header = "X-Goog-Api-Key",
    api = "https://generativelanguage.googleapis.com/v1beta",
    routes = { "POST /models/*:generateContent", "POST /models/*:streamGenerateContent" } },
  { id = "openrouter", key = "OPENROUTER_API_KEY", api = "https://openrouter.ai/api/v1",
    routes = CHAT },
  { id = "groq", key = "GROQ_API_KEY", api = "https://api.groq.com/openai/v1", routes = CHAT },
  { id = "xai", key = "XAI_API_KEY", api = "https://api.x.ai/v1", routes = CHAT },
}

local SETTINGS = [[
{
  "permission": "allow",
  "autoupdate": false,
  "share": "disabled",
  "enabled_providers": ["%s"],
  "provider": { "%s": { "options": { "baseURL": "%s" } } }
}
]]

-- Unless it looks installed, OpenCode fetches a kit for plugins in this folder, which has none.
local PLUGIN_KIT_LOCK = '{"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}\n'

---@param id string?
---@return table provider  that one, or else the first whose key is set
local function choose(id)
  local ids = {}
  for i, provider in ipairs(PROVIDERS) do
    if provider.id == id or not id and host.env(provider.key) then return provider end
    ids[i] = provider.id
  end
  if id then error("provider must be one of " .. table.concat(ids, ", "), 0) end
  return PROVIDERS[1]
end

---@param parameters { install?: boolean, provider?: string }
---@return table policy
return function(parameters)
  local provider = choose(parameters.provider)
  local api = agent.endpoint(provider.gateway or "", provider.api)
  -- Anthropic's own clients add the version to a gateway's address; OpenCode does not.
  if provider.id == "anthropic" then api.path = api.path:gsub("/v1$", "") .. "/v1" end
  local settings = SETTINGS:format(provider.id, provider.id, url.format(api))
  return agent.policy(OPENCODE, parameters.install, {
    allow = agent.routes(api, provider.routes),
    secrets = { [provider.key] = { hosts = { api.target }, header = provider.header } },
    env = {
      OPENCODE_DISABLE_DEFAULT_PLUGINS = "1",
      OPENCODE_DISABLE_LSP_DOWNLOAD = "1",
      OPENCODE_DISABLE_MODELS_FETCH = "1",
    },
    files = {
      ["~/.config/opencode/opencode.json"] = settings,
      ["~/.config/opencode/package-lock.json"] = PLUGIN_KIT_LOCK,
      ["~/.config/opencode/node_modules/.keep"] = "",
    },
    volumes = { ["~/.local/share/opencode/history"] = "opencode-history" },
  })
end
