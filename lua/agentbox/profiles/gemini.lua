-- Gemini CLI, with GEMINI_API_KEY
local agent = require "agentbox.profiles.lib.agent"
local url = require "agentbox.profiles.lib.url"

---@type profiles.Agent
local GEMINI = {
  name = "gemini",
  package = "@google/gemini-cli",
  program = "@google/gemini-cli/bundle/gemini.js",
  script = true,
  -- It runs programs from this folder, which lies among its history.
  before = 'rm -rf "$HOME/.gemini/tmp/bin"\n',
  arguments = "--approval-mode=yolo",
}

local SETTINGS = [[
{
  "general": { "enableAutoUpdate": false, "enableAutoUpdateNotification": false },
  "privacy": { "usageStatisticsEnabled": false },
  "security": { "auth": { "selectedType": "gemini-api-key" }, "folderTrust": { "enabled": false } }
}
]]

---@param parameters { install?: boolean }
---@return table policy
return function(parameters)
  local default = "https://generativelanguage.googleapis.com"
  local api = agent.endpoint("GOOGLE_GEMINI_BASE_URL", default)
  local from = { env = agent.variable { "GEMINI_API_KEY", "GOOGLE_API_KEY" } }
  return agent.policy(GEMINI, parameters.install, {
    allow = agent.routes(api, {
      "POST /v1*/models/*:generateContent", "POST /v1*/models/*:streamGenerateContent",
      "POST /v1*/models/*:countTokens",
    }),
    secrets = {
      GEMINI_API_KEY = { hosts = { api.target }, header = "X-Goog-Api-Key", from = from },
    },
    env = {
      GOOGLE_GEMINI_BASE_URL = url.format(api) ~= default and url.format(api) or nil,
      GEMINI_CLI_NO_RELAUNCH = "true",
      GEMINI_CLI_TRUST_WORKSPACE = "true",
    },
    files = { ["~/.gemini/settings.json"] = SETTINGS },
    volumes = { ["~/.gemini/tmp"] = "gemini-history" },
  })
end
