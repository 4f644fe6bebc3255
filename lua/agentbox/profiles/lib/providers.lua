-- The model APIs of the agents that can use any of several.
local agent = require "agentbox.profiles.lib.agent"
local host = require "agentbox.profiles.lib.host"

local providers = {}

local CHAT = { "POST /chat/completions", "POST /responses" }
local ALL = {
  { id = "anthropic", key = "ANTHROPIC_API_KEY", api = "https://api.anthropic.com/v1",
    routes = { "POST /messages" }, gateways = { "ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE" },
    gateway_token = "ANTHROPIC_AUTH_TOKEN" },
  { id = "openai", key = "OPENAI_API_KEY", api = "https://api.openai.com/v1", routes = CHAT,
    gateways = { "OPENAI_BASE_URL", "OPENAI_API_BASE" } },
  { id = "google", header = "X-Goog-Api-Key",
    api = "https://generativelanguage.googleapis.com/v1beta",
    routes = { "POST /models/*:generateContent", "POST /models/*:streamGenerateContent" } },
  { id = "openrouter", key = "OPENROUTER_API_KEY", api = "https://openrouter.ai/api/v1",
    routes = CHAT },
  { id = "groq", key = "GROQ_API_KEY", api = "https://api.groq.com/openai/v1", routes = CHAT },
  { id = "xai", key = "XAI_API_KEY", api = "https://api.x.ai/v1", routes = CHAT },
}

---@param id string?
---@param google_key string
---@return table provider  that one, or else the first whose key is set, or else whose gateway is
local function choose(id, google_key)
  local ids = {}
  for i, provider in ipairs(ALL) do
    if provider.id == id or not id and host.env(provider.key or google_key) then return provider end
    ids[i] = provider.id
  end
  if id then error("provider must be one of " .. table.concat(ids, ", "), 0) end
  for _, provider in ipairs(ALL) do
    if provider.gateways and host.env(agent.variable(provider.gateways)) then return provider end
  end
  return ALL[1]
end

---@param id string?  the parameter `provider`
---@param google_key string  the variable that the agent takes Google's key from
---@return table policy  with its rules and its secret
---@return string id
---@return profiles.Url api
function providers.policy(id, google_key)
  local provider = choose(id, google_key)
  local gateway = provider.gateways and agent.variable(provider.gateways) or ""
  local api = agent.endpoint(gateway, provider.api)
  -- Anthropic's own clients add the version to a gateway's address.
  if provider.id == "anthropic" then api.path = api.path:gsub("/v1$", "") .. "/v1" end
  local secret = agent.key(api, { header = provider.header })
  local token = provider.gateway_token
  if token and host.env(gateway) and host.env(token) then secret.from = { env = token } end
  return {
    allow = agent.routes(api, provider.routes),
    secrets = { [provider.key or google_key] = secret },
  }, provider.id, api
end

---Tells the user that their model is of another provider than the box's.
---@param own profiles.Personal
---@param model string
---@param id string
function providers.say_other(own, model, id)
  own:say("your model %q is not used, since the box may reach only %s   the profile's parameter"
    .. " `provider` chooses another", model, id)
end

return providers
