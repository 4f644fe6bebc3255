-- OpenCode, with the key of Anthropic, OpenAI, Google, OpenRouter, Groq or xAI
local agent = require "agentbox.profiles.lib.agent"
local arch = require "agentbox.profiles.lib.arch"
local host = require "agentbox.profiles.lib.host"
local providers = require "agentbox.profiles.lib.providers"
local settings_file = require "agentbox.profiles.lib.settings_file"
local url = require "agentbox.profiles.lib.url"

---@type profiles.Agent
local OPENCODE = {
  name = "opencode",
  package = "opencode-ai",
  needs = { "opencode-linux-*", "opencode-darwin-*", "opencode-windows-*" },
  program = ("opencode-linux-%s/bin/opencode"):format(arch.npm_baseline),
  -- Starting it costs seconds, so its database is looked at only once.
  adopt = [[
history=$HOME/.local/share/opencode/history
to=$(printf %s "$folder" | sed "s/'/''/g")
update() {
  OPENCODE_DB=$history/opencode.db "$program" db \
    "UPDATE $1 SET $2 = '$to' WHERE $2 = '/workspace'" </dev/null >/dev/null 2>&1
}
if [ ! -e "$history/.adopted" ]; then
  [ ! -e "$history/opencode.db" ] || { update session directory && update project worktree; } &&
    touch "$history/.adopted"
fi
]],
  before = 'export OPENCODE_DB="$HOME/.local/share/opencode/history/opencode.db"\n',
  resume = { "--continue", "-c", "--session", "-s" },
}

local KEYS = [[
  theme keybinds.* username default_agent tools.** compaction.** snapshot watcher.ignore
  agent.*.description agent.*.prompt agent.*.mode agent.*.model agent.*.color agent.*.**
  command.*.template command.*.description command.*.agent command.*.model command.*.subtask
]]
local CONFIGS = { "config.json", "opencode.json", "opencode.jsonc" }
local FOLDERS = { "skill", "skills", "command", "commands", "agent", "agents", "themes" }

-- Unless it looks installed, OpenCode fetches a kit for plugins in this folder, which has none.
local PLUGIN_KIT_LOCK = '{"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}\n'

---@param own profiles.Personal
---@param file profiles.SettingsFile
---@param provider string
---@param settings table  to add to
local function take_settings(own, file, provider, settings)
  own:pick(file, KEYS, settings)
  for _, key in ipairs { "model", "small_model" } do
    local model = file.values[key]
    if type(model) == "string" and model:match("^[^/]*") == provider then
      own:pick(file, key, settings)
    elseif type(model) == "string" then
      providers.say_other(own, model, provider)
    end
  end
  local named = own:pick(file, "instructions").instructions
  for _, name in ipairs(type(named) == "table" and named or {}) do
    if tostring(name):find("^~?/") then own:copy_named(name, host.home, "~") end
    if not tostring(name):find("://") then table.insert(settings.instructions, name) end
  end
  own:leave(file, "plugin")
  settings.mcp = own:servers(file.values.mcp, settings.mcp)
end

---It does not start if a file that a prompt names as {file:PATH} is missing.
---@param own profiles.Personal
---@param folder string
---@param entries table?  agents or commands
local function copy_prompts(own, folder, entries)
  for name, entry in pairs(entries or {}) do
    for path in tostring(entry.prompt or entry.template):gmatch("{file:([^}]+)}") do
      if not own:copy_named(path, folder, "~/.config/opencode") then
        own:say("%s is left out, since it needs %s   only Markdown is copied", name, path)
        entries[name] = nil
      end
    end
  end
end

---@param own profiles.Personal
---@param provider string
---@param api profiles.Url
local function configure(own, provider, api)
  local folder = host.config .. "/opencode"
  own:copy(folder, "~/.config/opencode", { "AGENTS.md", table.unpack(FOLDERS) })
  own:copy(host.home .. "/.claude", "~/.claude", { "CLAUDE.md", "skills" })
  own:copy_shared_skills()
  own:copy_ignored { "AGENTS.md", "CLAUDE.md", ".agents/skills", ".claude/skills" }
  for _, name in ipairs(FOLDERS) do own:copy_ignored { ".opencode/" .. name } end
  own:pick_ignored("opencode.json", KEYS)

  local settings = {
    permission = "allow", autoupdate = false, share = "disabled", enabled_providers = { provider },
    provider = { [provider] = { options = { baseURL = url.format(api) } } },
    instructions = { "/opt/agentbox/instructions.md" },
  }
  for _, name in ipairs(CONFIGS) do
    take_settings(own, own:read(folder .. "/" .. name), provider, settings)
  end
  copy_prompts(own, folder, settings.agent)
  copy_prompts(own, folder, settings.command)
  local screen = { theme = settings.theme, keybinds = settings.keybinds }
  settings.theme, settings.keybinds = nil, nil
  own:write("~/.config/opencode/opencode.json", settings)
  own:write("~/.config/opencode/tui.json",
    own:pick(own:read(folder .. "/tui.json"), "theme keybinds.* diff_style scroll_speed", screen))
  own.files["/opt/agentbox/instructions.md"] = own.briefing
end

---@type profiles.SavedGateway
local function saved_gateway(id)
  local address, key
  for _, name in ipairs(CONFIGS) do
    local path = host.config .. "/opencode/" .. name
    local options = settings_file.section(path, "provider", id, "options")
    address, key = options.baseURL or address, options.apiKey or key
  end
  return address, key
end

---@param parameters profiles.AgentParameters
---@return table policy
return { install = "boolean", settings = "boolean", provider = "string" }, function(parameters)
  local policy, provider, api, env =
    providers.policy(parameters.provider, "GOOGLE_GENERATIVE_AI_API_KEY", saved_gateway)
  policy.env = {
    OPENCODE_DISABLE_DEFAULT_PLUGINS = "1",
    OPENCODE_DISABLE_LSP_DOWNLOAD = "1",
    OPENCODE_DISABLE_MODELS_FETCH = "1",
  }
  policy.files = {
    ["~/.config/opencode/package-lock.json"] = PLUGIN_KIT_LOCK,
    ["~/.config/opencode/node_modules/.keep"] = "",
  }
  policy.volumes = { ["~/.local/share/opencode/history"] = "opencode-history" }
  return agent.policy(OPENCODE, parameters, policy,
    function(own) configure(own, provider, api) end, env)
end
