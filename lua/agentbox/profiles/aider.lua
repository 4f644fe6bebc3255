-- Aider, with the key of Anthropic, OpenAI, Google, OpenRouter, Groq or xAI
local agent = require "agentbox.profiles.lib.agent"
local formats = require "agentbox.profiles.lib.formats"
local host = require "agentbox.profiles.lib.host"
local providers = require "agentbox.profiles.lib.providers"
local settings_file = require "agentbox.profiles.lib.settings_file"
local url = require "agentbox.profiles.lib.url"

---Its installer, uv and pipx each give it a virtual environment, whose Python then runs it.
---@param found string
---@return string? program
---@return string[]? folders
local function in_environment(found)
  local environment = found:match("^(.*)/bin/aider$")
  local home = environment and formats.ini(host.text(environment .. "/pyvenv.cfg")).home
  if not home then return nil end
  local python = host.resolve(environment .. "/bin/python") or ""
  local prefix = python:match("^(.*%d%.%d[^/]*)/bin/python[%d.]*$")
  local folders = host.outside_usr(environment, prefix)
  -- uv reaches its Python through a link that is named for the minor version.
  local linked = home:match("^(.*)/bin$")
  if folders[2] and linked ~= prefix and host.resolve(linked) == prefix then folders[3] = linked end
  return environment .. "/bin/python", folders
end

---@type profiles.Agent
local AIDER = {
  name = "aider",
  find = in_environment,
  how_to_install = "uv tool install aider-chat",
  -- It downloads the models' limits unless it has a recent copy, and its library has one.
  before = [[
case $program in */python)
  set -- -I -m aider "$@"
  limits=model_prices_and_context_window
  mkdir -p "$HOME/.aider/caches"
  cp "${program%/bin/python}"/lib/python*/site-packages/litellm/${limits}_backup.json \
    "$HOME/.aider/caches/$limits.json" 2>/dev/null || true
esac
export AIDER_CHAT_HISTORY_FILE="$HOME/.aider/history/chat.md"
export AIDER_INPUT_HISTORY_FILE="$HOME/.aider/history/input"
]],
  resume = { "--restore-chat-history" },
}

local KEYS = [[
  reasoning-effort thinking-tokens edit-format editor-edit-format architect auto-accept-architect
  max-chat-history-tokens cache-prompts map-tokens map-refresh dark-mode light-mode pretty stream
  code-theme show-diffs auto-commits dirty-commits attribute-author attribute-committer
  attribute-co-authored-by commit-prompt git-commit-verify subtree-only auto-lint lint-cmd auto-test
  test-cmd vim multiline chat-language commit-language suggest-shell-commands watch-files
  restore-chat-history encoding line-endings yes-always
]]
local MODEL_KEYS = { "model", "weak-model", "editor-model" }
local TURNED_OFF = {
  "analytics", "check-update", "show-release-notes", "show-model-warnings", "gitignore",
  "detect-urls",
}

-- How the names of each provider's models start, and a model where Aider has no default.
local MODELS = {
  anthropic = { "anthropic/", "claude", "sonnet", "opus", "haiku" },
  openai = { "openai/", "gpt", "o%d", "4", "3" },
  google = { "gemini", "flash" },
  openrouter = { "openrouter/", default = "openrouter/anthropic/claude-sonnet-4" },
  groq = { "groq/", default = "groq/llama-3.3-70b-versatile" },
  xai = { "xai/", "grok", default = "xai/grok-4" },
}

---@param model any
---@param provider string
---@return boolean
local function is_of(model, provider)
  for _, start in ipairs(MODELS[provider]) do
    if tostring(model):find("^" .. start) then return true end
  end
  return false
end

---@param own profiles.Personal
---@param provider string
local function configure(own, provider)
  local file = own:read(host.home .. "/.aider.conf.yml")
  local settings = own:pick(file, KEYS, { model = MODELS[provider].default })
  for _, key in ipairs(MODEL_KEYS) do
    if is_of(file.values[key], provider) then
      own:pick(file, key, settings)
    elseif type(file.values[key]) == "string" then
      providers.say_other(own, file.values[key], provider)
    end
  end
  for _, name in ipairs { "AIDER_MODEL", "AIDER_WEAK_MODEL", "AIDER_EDITOR_MODEL" } do
    if is_of(host.env(name), provider) then own:pass(name) end
  end
  own:pick_ignored(".aider.conf.yml", KEYS .. table.concat(MODEL_KEYS, " ") .. " read")
  own:copy_ignored { "CONVENTIONS.md", ".aiderignore" }

  local read = own:pick(file, "read").read
  settings.read = type(read) == "table" and read or { read }
  for _, name in ipairs(settings.read) do
    if tostring(name):find("^~?/") then own:copy_named(name, host.home, "~") end
  end
  table.insert(settings.read, "/opt/agentbox/instructions.md")
  for _, key in ipairs(TURNED_OFF) do settings[key] = false end
  settings["disable-playwright"] = true
  own:write("~/.aider.conf.yml", settings)
  own.files["/opt/agentbox/instructions.md"] = own.briefing
end

---@type profiles.SavedGateway
local function saved_gateway(id)
  if id ~= "openai" then return nil end
  local config = settings_file.section(host.home .. "/.aider.conf.yml")
  return host.env "AIDER_OPENAI_API_BASE" or config["openai-api-base"],
    host.env "AIDER_OPENAI_API_KEY" or config["openai-api-key"]
end

---@param parameters profiles.AgentParameters
---@return table policy
return { settings = "boolean", provider = "string" }, function(parameters)
  local policy, provider, api, env =
    providers.policy(parameters.provider, "GEMINI_API_KEY", saved_gateway)
  if provider == "google" then policy.secrets.GEMINI_API_KEY.query = "key" end
  policy.env = {
    LITELLM_LOCAL_MODEL_COST_MAP = "True",
    ANTHROPIC_API_BASE = provider == "anthropic" and url.format(api):gsub("/v1$", "") or nil,
    OPENAI_API_BASE = provider == "openai" and url.format(api) or nil,
  }
  -- This cache holds pickles, which the host's own Aider would load.
  policy.workspace = { exclude = { ".aider.tags.cache.*" } }
  policy.volumes = { ["~/.aider/history"] = "aider-history" }
  return agent.policy(AIDER, parameters, policy, function(own) configure(own, provider) end, env)
end
