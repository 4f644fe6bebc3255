-- Lets Claude Code reach its models through Amazon Bedrock or Google's Vertex AI.
local agent = require "agentbox.profiles.lib.agent"
local aws = require "agentbox.profiles.lib.aws"
local formats = require "agentbox.profiles.lib.formats"
local google = require "agentbox.profiles.lib.google"
local settings_file = require "agentbox.profiles.lib.settings_file"
local url = require "agentbox.profiles.lib.url"

local INFERENCE = {
  "POST /model/*/invoke", "POST /model/*/invoke-with-response-stream", "POST /model/*/count-tokens",
}
local PROFILES = { "GET /inference-profiles", "GET /inference-profiles/*" }

-- The models for which a variable VERTEX_REGION_CLAUDE_MODEL chooses a region.
local VERTEX_MODELS = [[
  3_5_HAIKU 3_5_SONNET 3_7_SONNET 4_0_OPUS 4_0_SONNET 4_1_OPUS 4_5_OPUS 4_5_SONNET 4_6_OPUS
  4_6_SONNET 4_7_OPUS 4_8_OPUS 5_OPUS 5_SONNET 5_5_OPUS 5_5_SONNET 5_6_OPUS 5_6_SONNET HAIKU_4_5
  HAIKU_5_5 FABLE_5 FABLE_5_1 FABLE_5_2
]]

---@param value string?
---@return boolean
local function is_on(value)
  return ({ ["1"] = true, ["true"] = true, yes = true, on = true })[(value or ""):lower()] or false
end

---@param name string
---@return profiles.Url
local function at(name) return assert(url.parse("https://" .. name)) end

---The gateway that a variable names, which the box is told of too.
---@param policy table
---@param env profiles.Variables
---@param variable string
---@return profiles.Url?
local function gateway(policy, env, variable)
  if not env(variable) then return nil end
  local address = agent.endpoint(variable, "", env)
  policy.env[variable] = url.format(address)
  return address
end

---A key from a variable, or from Claude Code's settings.
---@param policy table
---@param env profiles.Variables
---@param name string
---@param hosts string[]
local function bind_key(policy, env, name, hosts)
  policy.secrets[name] = env(name) and { hosts = hosts, from = settings_file.source(env, name) }
end

---@param policy table
---@param env profiles.Variables
local function bedrock(policy, env)
  local account = aws.account(env)
  local region, small = account.region, env "ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION"
  local regions, hosts = { region, small ~= region and small or nil }, {}
  local own = gateway(policy, env, "ANTHROPIC_BEDROCK_BASE_URL")
  local function allow(address, routes)
    agent.routes(address, routes, policy.allow)
    hosts[#hosts + 1] = address.target
  end
  local skips = is_on(env "CLAUDE_CODE_SKIP_BEDROCK_AUTH")
  for _, each in ipairs(regions) do
    allow(own or at(aws.host("bedrock-runtime", each)), INFERENCE)
  end
  if own then allow(own, PROFILES) end
  if not skips then allow(at(aws.host("bedrock", region)), PROFILES) end
  policy.env.CLAUDE_CODE_USE_BEDROCK, policy.env.AWS_REGION = "1", region
  policy.env.AWS_EC2_METADATA_DISABLED = "true"
  for name in ([[ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION ANTHROPIC_BEDROCK_REGION_PREFIX
    ANTHROPIC_BEDROCK_SERVICE_TIER CLAUDE_CODE_SKIP_BEDROCK_AUTH]]):gmatch("%S+") do
    policy.env[name] = env(name)
  end
  if env "AWS_BEARER_TOKEN_BEDROCK" then
    bind_key(policy, env, "AWS_BEARER_TOKEN_BEDROCK", hosts)
  elseif skips then
    bind_key(policy, env, "ANTHROPIC_AUTH_TOKEN", hosts)
  else
    local actions = {}
    for i, route in ipairs(INFERENCE) do
      actions[i] = route:gsub(" ", function() return " " .. (own and own.path or "") end)
    end
    aws.grant(policy, account, hosts,
      { { services = { "bedrock" }, regions = regions, actions = actions } })
  end
end

---@param region string
---@return profiles.Url
local function vertex_address(region)
  assert(region:find("^%l[%l%d-]*$"), ("%q is not like a Vertex AI region"):format(region))
  if region == "global" then return at "aiplatform.googleapis.com/v1" end
  return at(region:find("-", 1, true) and region .. "-aiplatform.googleapis.com/v1"
    or "aiplatform." .. region .. ".rep.googleapis.com/v1")
end

---@param policy table
---@param env profiles.Variables
local function vertex(policy, env)
  local project = env "ANTHROPIC_VERTEX_PROJECT_ID" or google.project(env)
  if not project or not project:find("^[%w.:-]+$") then
    error("set ANTHROPIC_VERTEX_PROJECT_ID to the Google Cloud project that has the models", 0)
  end
  policy.env.CLAUDE_CODE_USE_VERTEX, policy.env.ANTHROPIC_VERTEX_PROJECT_ID = "1", project
  policy.env.CLOUD_ML_REGION = env "CLOUD_ML_REGION" or "us-east5"
  policy.env.GOOGLE_CLOUD_PROJECT = project
  local regions, hosts = { [policy.env.CLOUD_ML_REGION] = true }, {}
  for model in VERTEX_MODELS:gmatch("%S+") do
    local name = "VERTEX_REGION_CLAUDE_" .. model
    policy.env[name] = env(name)
    if env(name) then regions[env(name)] = true end
  end
  local own = gateway(policy, env, "ANTHROPIC_VERTEX_BASE_URL")
  for region in formats.sorted(regions) do
    local address = own or vertex_address(region)
    local models = ("POST /projects/%s/locations/%s/publishers/anthropic/models/*:")
      :format(project, region)
    agent.routes(address, { models .. "rawPredict", models .. "streamRawPredict" }, policy.allow)
    hosts[#hosts + 1] = address.target
  end
  if is_on(env "CLAUDE_CODE_SKIP_VERTEX_AUTH") then
    policy.env.CLAUDE_CODE_SKIP_VERTEX_AUTH, policy.env.METADATA_SERVER_DETECTION = "1", "none"
    bind_key(policy, env, "ANTHROPIC_AUTH_TOKEN", hosts)
  else
    google.grant(policy, env, hosts)
  end
end

---If the user's variables choose a cloud, puts its rules and credentials in place of Anthropic's.
---@param policy table
---@param env profiles.Variables
---@return table policy
return function(policy, env)
  local cloud = is_on(env "CLAUDE_CODE_USE_BEDROCK") and bedrock
    or is_on(env "CLAUDE_CODE_USE_VERTEX") and vertex
  if not cloud then return policy end
  policy.allow, policy.secrets, policy.logins, policy.files = {}, {}, nil, policy.files or {}
  policy.env.ANTHROPIC_BASE_URL = nil
  cloud(policy, env)
  return policy
end
