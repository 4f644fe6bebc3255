-- Gemini CLI, with GEMINI_API_KEY
local agent = require "agentbox.profiles.lib.agent"
local formats = require "agentbox.profiles.lib.formats"
local host = require "agentbox.profiles.lib.host"
local settings_file = require "agentbox.profiles.lib.settings_file"
local url = require "agentbox.profiles.lib.url"

---@type profiles.Agent
local GEMINI = {
  name = "gemini",
  package = "@google/gemini-cli",
  program = "@google/gemini-cli/bundle/gemini.js",
  script = true,
  adopt = [[
rewrite '^/workspace$' "$folder" "$HOME/.gemini/tmp" .project_root
]],
  -- It runs programs from this folder, which lies among its history.
  before = 'rm -rf "$HOME/.gemini/tmp/bin"\n',
  arguments = "--approval-mode=yolo",
  resume = { "--resume", "-r" },
}

local home = host.env "GEMINI_CLI_HOME" or host.home
local folder = home .. "/.gemini"

local KEYS = [[
  model.** model.name general.vimMode general.maxAttempts general.plan.** ui.** ui.theme
  ui.inlineThinkingMode ui.loadingPhrases ui.errorVerbosity ui.footer.items output.format
  context.** context.importFormat contextManagement.** tools.exclude tools.shell.** skills.enabled
  skills.disabled mcp.allowed mcp.excluded useWriteTodos experimental.enableAgents
]]

---@param own profiles.Personal
local function configure(own)
  own:copy(folder, "~/.gemini", { "skills", "commands", "agents", "keybindings.json" })
  own:copy_shared_skills()
  own:copy_ignored { ".gemini/skills", ".gemini/commands", ".gemini/agents", ".agents/skills" }
  own:pick_ignored(".gemini/settings.json", KEYS)
  own:pass "GEMINI_MODEL"

  local file = own:read(folder .. "/settings.json")
  local settings = own:pick(file, KEYS, { general = {}, context = {} })
  local named, names = formats.map(own:pick(file, "context.fileName").context).fileName, {}
  for _, name in ipairs(type(named) == "table" and named or { named or "GEMINI.md" }) do
    if tostring(name):find("^[%w_.-]+%.md$") then
      names[#names + 1] = name
      own:copy_with_imports(folder, "~/.gemini", name)
      own:copy_ignored { name }
    end
  end
  names[#names + 1] = "AGENTBOX.md"
  settings.context.fileName, own.files["~/.gemini/AGENTBOX.md"] = names, own.briefing

  own:leave(file, "hooks")
  settings.mcpServers = own:servers(file.values.mcpServers)
  settings.general.enableAutoUpdate, settings.general.enableAutoUpdateNotification = false, false
  settings.privacy = { usageStatisticsEnabled = false }
  settings.security =
    { auth = { selectedType = "gemini-api-key" }, folderTrust = { enabled = false } }
  own:write("~/.gemini/settings.json", settings)
end

---@param parameters profiles.AgentParameters
---@return table policy
return agent.PARAMETERS, function(parameters)
  local default = "https://generativelanguage.googleapis.com"
  local env = settings_file.dotenv(folder .. "/.env", home .. "/.env")
  local api = agent.endpoint("GOOGLE_GEMINI_BASE_URL", default, env)
  local key = agent.variable({ "GEMINI_API_KEY", "GOOGLE_API_KEY" }, env)
  local from = settings_file.source(env, key, "GEMINI_API_KEY")
  return agent.policy(GEMINI, parameters, {
    allow = agent.routes(api, {
      "POST /v1*/models/*:generateContent", "POST /v1*/models/*:streamGenerateContent",
      "POST /v1*/models/*:countTokens",
    }),
    secrets = {
      GEMINI_API_KEY = agent.key(api, { header = "X-Goog-Api-Key", from = from }),
    },
    env = {
      GOOGLE_GEMINI_BASE_URL = url.format(api) ~= default and url.format(api) or nil,
      GEMINI_CLI_NO_RELAUNCH = "true",
      GEMINI_CLI_TRUST_WORKSPACE = "true",
    },
    volumes = { ["~/.gemini/tmp"] = "gemini-history" },
  }, configure, env)
end
