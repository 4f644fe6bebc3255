-- Pi, with the key of Anthropic, OpenAI, Google, OpenRouter, Groq or xAI
local agent = require "agentbox.profiles.lib.agent"
local host = require "agentbox.profiles.lib.host"
local providers = require "agentbox.profiles.lib.providers"
local settings_file = require "agentbox.profiles.lib.settings_file"
local url = require "agentbox.profiles.lib.url"

---@type profiles.Agent
local PI = {
  name = "pi",
  package = "@earendil-works/pi-coding-agent",
  program = "@earendil-works/pi-coding-agent/dist/bundle/cli.js",
  -- Installing it in the box would need the whole registry.
  how_to_install = "npm install -g @earendil-works/pi-coding-agent",
  -- A subcommand must come first. The option replaces the file that Pi would find by itself.
  before = [[
case $1 in
  install | remove | uninstall | update | list | config | mcp | auth) ;;
  *) set -- --append-system-prompt /opt/agentbox/instructions.md "$@"
     own=$HOME/.pi/agent/APPEND_SYSTEM.md
     [ ! -e .pi/APPEND_SYSTEM.md ] || own=.pi/APPEND_SYSTEM.md
     [ ! -e "$own" ] || set -- --append-system-prompt "$own" "$@" ;;
esac
]],
  resume = { "--continue", "-c", "--resume", "-r", "--session" },
}

local folder = host.env "PI_CODING_AGENT_DIR" or host.home .. "/.pi/agent"

local KEYS = [[
  defaultThinkingLevel modelThinkingLevels.* thinkingBudgets.** hideThinkingBlock notices.**
  steeringMode followUpMode doubleEscapeAction treeFilterMode defaultTools compaction.**
  branchSummary.** theme quietStartup tuiMode editorPaddingX autocompleteMaxVisible
  showHardwareCursor terminal.** images.** markdown.** retry.** enableSkillCommands
]]

---@type profiles.SavedGateway
local function saved_gateway(id)
  local provider = settings_file.section(folder .. "/models.json", "providers", id)
  return provider.baseUrl, provider.apiKey
end

---@param own profiles.Personal
---@param provider string
---@param api profiles.Url
local function configure(own, provider, api)
  own:copy(folder, "~/.pi/agent", {
    "AGENTS.md", "AGENTS.override.md", "CLAUDE.md", "SYSTEM.md", "APPEND_SYSTEM.md",
    "keybindings.json", "skills", "prompts", "themes",
  })
  own:copy_shared_skills()
  own:copy_ignored {
    "AGENTS.md", "AGENTS.override.md", "CLAUDE.md", ".pi/SYSTEM.md", ".pi/APPEND_SYSTEM.md",
    ".pi/skills", ".pi/prompts", ".agents/skills",
  }
  own:pick_ignored(".pi/settings.json", KEYS)

  local file = own:read(folder .. "/settings.json")
  local settings = own:pick(file, KEYS)
  if (file.values.defaultProvider or provider) == provider then
    own:pick(file, "defaultModel enabledModels", settings)
  elseif type(file.values.defaultModel) == "string" then
    providers.say_other(own, file.values.defaultModel, provider)
  end
  own:leave(file, "packages extensions")
  settings.defaultProvider, settings.defaultProjectTrust = provider, "always"
  settings.enableAnalytics, settings.collapseChangelog = false, true
  own:write("~/.pi/agent/settings.json", settings)

  local address = provider == "anthropic" and url.format(api):gsub("/v1$", "") or url.format(api)
  local has_gateway = provider == "anthropic" or provider == "openai" or saved_gateway(provider)
  local gateway = has_gateway and { baseUrl = address } or nil
  own:write("~/.pi/agent/models.json", { providers = { [provider] = gateway } })
  local servers = own:servers(own:read(folder .. "/mcp.json").values.mcpServers)
  own:write("~/.pi/agent/mcp.json", { mcpServers = servers or {} })
  own.files["/opt/agentbox/instructions.md"] = own.briefing
end

---@param parameters profiles.AgentParameters
---@return table policy
return { settings = "boolean", provider = "string" }, function(parameters)
  local policy, provider, api, env =
    providers.policy(parameters.provider, "GEMINI_API_KEY", saved_gateway)
  policy.env = { PI_OFFLINE = "1" }
  policy.volumes = { ["~/.pi/agent/sessions"] = "pi-history" }
  return agent.policy(PI, parameters, policy, function(own) configure(own, provider, api) end, env)
end
