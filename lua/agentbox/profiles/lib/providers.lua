-- The model APIs of the agents that can use any of several.
local agent = require "agentbox.profiles.lib.agent"
local host = require "agentbox.profiles.lib.host"
local settings_file = require "agentbox.profiles.lib.settings_file"

local providers = {}

---A provider's address in the agent's own settings, and the key or `${VARIABLE}` beside it.
---@alias profiles.SavedGateway fun(id: string): any, any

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
---@param saved profiles.SavedGateway
---@return table provider  that one, or else the first whose key is set, or else whose gateway is
local function choose(id, google_key, saved)
  local ids = {}
  for i, provider in ipairs(ALL) do
    if provider.id == id or not id and host.env(provider.key or google_key) then return provider end
    ids[i] = provider.id
  end
  if id then error("provider must be one of " .. table.concat(ids, ", "), 0) end
  for _, provider in ipairs(ALL) do
    if saved(provider.id) then return provider end
    if provider.gateways and host.env(agent.variable(provider.gateways)) then return provider end
  end
  return ALL[1]
end

---@param provider table
---@param key string  its variable
---@param saved profiles.SavedGateway
---@return profiles.Variables  with the gateway that the settings name, and its own key
---@return string gateway  the variable that has its address
local function variables(provider, key, saved)
  local address, token = saved(provider.id)
  if type(address) ~= "string" or address == "" then
    return host.env, provider.gateways and agent.variable(provider.gateways) or ""
  end
  ---@return any
  local function expand(text)
    if type(text) ~= "string" then return nil end
    local name = text:match("^%${([%w_]+)}$") or text:match("^%$([%w_]+)$")
      or text:match("^{env:([%w_]+)}$")
    if name then return host.env(name) or "" end
    -- A command is not run and a file is not read, and no other key takes their place.
    return text:find("^[!{]") and "" or host.env(text) or text
  end
  local gateway = ("the address of %s in the agent's settings"):format(provider.id)
  local values = { [gateway] = expand(address), [key] = expand(token) }
  if provider.gateway_token then values[provider.gateway_token] = "" end
  return settings_file.over(values, host.env), gateway
end

---@param id string?  the parameter `provider`
---@param google_key string  the variable that the agent takes Google's key from
---@param saved profiles.SavedGateway
---@return table policy  with its rules and its secret
---@return string id
---@return profiles.Url api
---@return profiles.Variables
function providers.policy(id, google_key, saved)
  local provider = choose(id, google_key, saved)
  local key = provider.key or google_key
  local env, gateway = variables(provider, key, saved)
  local api = agent.endpoint(gateway, provider.api, env)
  -- Anthropic's own clients add the version to a gateway's address.
  if provider.id == "anthropic" then api.path = api.path:gsub("/v1$", "") .. "/v1" end
  local token = provider.gateway_token
  local variable = token and env(gateway) and env(token) and token or key
  local from = settings_file.source(env, variable, key)
  return {
    allow = agent.routes(api, provider.routes),
    secrets = { [key] = agent.key(api, { header = provider.header, from = from }) },
  }, provider.id, api, env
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
