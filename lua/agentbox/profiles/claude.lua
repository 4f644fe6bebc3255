-- Claude Code, with ANTHROPIC_API_KEY, CLAUDE_CODE_OAUTH_TOKEN or a login
local agent = require "agentbox.profiles.lib.agent"
local arch = require "agentbox.profiles.lib.arch"
local formats = require "agentbox.profiles.lib.formats"
local host = require "agentbox.profiles.lib.host"
local settings_file = require "agentbox.profiles.lib.settings_file"
local url = require "agentbox.profiles.lib.url"
local with_cloud = require "agentbox.profiles.lib.claude_clouds"

-- It keeps its own state in ~/.claude.json, with the servers of `claude mcp add`. So that file is
-- written only when what belongs in it has changed. It knows a key that the user has accepted by
-- its last 20 characters.
local STATE = [[
key=$(printf %s "$ANTHROPIC_API_KEY" | tail -c 20)
state="{\"customApiKeyResponses\": {\"approved\": [\"$key\"]},
$(tail -c +2 /opt/agentbox/claude.json)"
written=$HOME/.claude/.written
if [ ! -e "$HOME/.claude.json" ] || [ "$state" != "$(cat "$written" 2>/dev/null)" ]; then
  printf '%s\n' "$state" | tee "$written" >"$HOME/.claude.json"
fi
]]

-- A subscription's plan chooses the default model and the size of its context. Claude Code asks for
-- it only as it signs in or renews a token, and the host does both.
local PLAN = [[
login=$HOME/.claude/.credentials.json
if grep -qs '"subscriptionType": null' "$login"; then
  token=$(sed -n 's/.*"accessToken": "\([^"]*\)".*/\1/p' "$login")
  account=$(curl -fsm 10 -H "Authorization: Bearer $token" \
    https://api.anthropic.com/api/oauth/profile 2>/dev/null | tr -d ' \n')
  plan=$(echo "$account" | sed -n 's/.*"organization_type":"claude_\([a-z]*\)".*/"\1"/p')
  tier=$(echo "$account" | sed -n 's/.*"rate_limit_tier":\("[a-z0-9_]*"\).*/\1/p')
  sed -i "s/Type\": null/Type\": ${plan:-null}/; s/Tier\": null/Tier\": ${tier:-null}/" "$login"
fi
]]

-- It names a project's folder after the path, with a hash in place of what is past 200 characters.
local ADOPT = [[
old=$HOME/.claude/projects/-workspace
new=$(printf %s "$folder" | LC_ALL=C tr -d '\200-\277' | LC_ALL=C tr -c a-zA-Z0-9 -)
if [ -d "$old" ] && [ ${#new} -le 200 ]; then
  rewrite '"cwd":"/workspace"' "\"cwd\":$quoted_folder" "$old" '*.jsonl'
  mkdir -p "${old%/*}/$new"
  cp -pRu "$old/." "${old%/*}/$new" && rm -r "$old"
fi
]]

---@type profiles.Agent
local CLAUDE = {
  name = "claude",
  package = "@anthropic-ai/claude-code",
  program = ("@anthropic-ai/claude-code-linux-%s/claude"):format(arch.npm),
  adopt = ADOPT,
  before = STATE .. PLAN,
  arguments = "--dangerously-skip-permissions",
  resume = { "--continue", "-c", "--resume", "-r" },
}

local VARIABLES = [[
  ANTHROPIC_MODEL ANTHROPIC_DEFAULT_OPUS_MODEL ANTHROPIC_DEFAULT_SONNET_MODEL
  ANTHROPIC_DEFAULT_HAIKU_MODEL ANTHROPIC_SMALL_FAST_MODEL CLAUDE_CODE_SUBAGENT_MODEL
  CLAUDE_CODE_EFFORT_LEVEL CLAUDE_CODE_MAX_OUTPUT_TOKENS MAX_THINKING_TOKENS MAX_MCP_OUTPUT_TOKENS
  BASH_DEFAULT_TIMEOUT_MS BASH_MAX_TIMEOUT_MS CLAUDE_CODE_SUBSCRIPTION_TYPE
  CLAUDE_CODE_RATE_LIMIT_TIER
]]
local moved = host.env "CLAUDE_CONFIG_DIR"
local folder, state_path = moved or host.home .. "/.claude", (moved or host.home) .. "/.claude.json"

---@return string[]  an organisation's files, of which later ones win, over the user's too
local function managed_settings()
  local base, paths = "/etc/claude-code/managed-settings", {}
  for _, name in ipairs(host.list(base .. ".d")) do
    if name:find("^[^.].*%.json$") then paths[#paths + 1] = base .. ".d/" .. name end
  end
  table.sort(paths)
  table.insert(paths, 1, base .. ".json")
  return paths
end

local PREFERENCES = "theme editorMode verbose autoCompactEnabled preferredNotifChannel "
local KEYS = PREFERENCES .. VARIABLES:gsub("%S+", "env.%0") .. [[
  model availableModels fallbackModel effortLevel alwaysThinkingEnabled showThinkingSummaries
  outputStyle agent language includeCoAuthoredBy attribution.commit attribution.pr
  includeGitInstructions autoMemoryEnabled cleanupPeriodDays respectGitignore spinnerTipsEnabled
  spinnerVerbs.mode spinnerVerbs.verbs showTurnDuration prefersReducedMotion tui viewMode
  syntaxHighlightingDisabled promptSuggestionEnabled terminalProgressBarEnabled plansDirectory
  claudeMdExcludes permissions.deny disabledMcpjsonServers
]]
local ANSWERED = {
  "hasCompletedOnboarding", "bypassPermissionsModeAccepted", "hasSeenAutoDefaultNudge",
  "hasSeenAutoDefaultNotice", "hasResetAutoModeOptInForDefaultOffer",
}
local TRUSTED = {
  hasTrustDialogAccepted = true, hasClaudeMdExternalIncludesApproved = true,
  hasClaudeMdExternalIncludesWarningShown = true,
}

---@param own profiles.Personal
---@param file profiles.SettingsFile  the user's ~/.claude.json
local function write_state(own, file)
  local state, workspace = own:pick(file, PREFERENCES), own.settings.workspace
  local project = formats.map(workspace and formats.map(file.values.projects)[workspace.path])
  local servers, disabled = formats.map(file.values.mcpServers), project.disabledMcpServers
  for name, server in pairs(formats.map(project.mcpServers)) do servers[name] = server end
  for _, name in pairs(type(disabled) == "table" and disabled or {}) do servers[name] = nil end
  state.mcpServers = own:servers(servers)
  for _, key in ipairs(ANSWERED) do state[key] = true end
  state.projects = { ["/"] = TRUSTED, [workspace and workspace.at or "/"] = TRUSTED }
  own:write("/opt/agentbox/claude.json", state)
end

---@param own profiles.Personal
local function configure(own)
  own:copy_with_imports(folder, "~/.claude", "CLAUDE.md")
  own:copy(folder, "~/.claude",
    { "rules", "skills", "commands", "agents", "output-styles", "keybindings.json" })
  own:copy_ignored {
    "CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", ".claude/CLAUDE.md", ".claude/rules",
    ".claude/skills", ".claude/commands", ".claude/agents", ".claude/output-styles",
  }
  own:pick_ignored(".claude/settings.json", KEYS)
  own:pick_ignored(".claude/settings.local.json", KEYS)
  own:pass(VARIABLES)

  local file = own:read(folder .. "/settings.json")
  local settings = own:pick(file, KEYS, { permissions = {} })
  own:leave(file, "hooks statusLine enabledPlugins")
  settings.permissions.defaultMode = "bypassPermissions"
  settings.skipDangerousModePermissionPrompt, settings.skipWebFetchPreflight = true, true
  settings.enableAllProjectMcpServers = true
  own:write("~/.claude/settings.json", settings)
  write_state(own, own:read(state_path))
  own.files["/etc/claude-code/CLAUDE.md"] = own.briefing
end

-- The host renews the token, so the guest's never expires.
local CREDENTIALS = [[
{"claudeAiOauth": {"accessToken": "${ACCESS_TOKEN}", "refreshToken": "${REFRESH_TOKEN}",
                   "subscriptionType": null, "rateLimitTier": null,
                   "expiresAt": 4102444800000, "scopes": ["user:inference", "user:profile"]}}
]]

local ISSUER = "https://platform.claude.com"

---@param api profiles.Url
---@param key string  the secret that it stands in for
---@return table
local function login(api, key)
  return {
    command = { "/opt/agentbox/bin/claude", "auth", "login" },
    token_url = ISSUER .. "/v1/oauth/token",
    hosts = { api.target },
    rules = agent.routes(api, {
      "GET /api/oauth/profile", "GET /api/oauth/usage", "GET /api/oauth/claude_cli/roles",
    }, agent.routes(assert(url.parse(ISSUER)), { "POST /v1/oauth/token" })),
    replaces = { key },
    files = { ["~/.claude/.credentials.json"] = CREDENTIALS },
  }
end

---@param parameters profiles.AgentParameters
---@return table policy
return agent.PARAMETERS, function(parameters)
  -- As in Claude Code, the variables in the user's settings win. A project's have no say.
  local env = settings_file.over(settings_file.section(folder .. "/settings.json", "env"),
    settings_file.over(settings_file.section(state_path, "env"), host.env))
  for _, path in ipairs(managed_settings()) do
    env = settings_file.over(settings_file.section(path, "env"), env)
  end
  local api = agent.endpoint("ANTHROPIC_BASE_URL", "https://api.anthropic.com", env)
  -- This is Claude Code's own order, except that a subscription's token is not for a gateway.
  local key = env "ANTHROPIC_AUTH_TOKEN" and "ANTHROPIC_AUTH_TOKEN" or agent.variable({
    "ANTHROPIC_API_KEY", api.host == "api.anthropic.com" and "CLAUDE_CODE_OAUTH_TOKEN" or nil,
  }, env)
  return agent.policy(CLAUDE, parameters, with_cloud({
    allow = agent.routes(api, {
      "POST /v1/messages", "POST /v1/messages/count_tokens", "GET /v1/models/**",
      "GET /api/claude_code/settings", "GET /api/claude_code/policy_limits", "HEAD /api/hello",
    }),
    secrets = { [key] = agent.key(api, { from = settings_file.source(env, key) }) },
    logins = { claude = api.host == "api.anthropic.com" and login(api, key) or nil },
    env = {
      ANTHROPIC_BASE_URL = api.host ~= "api.anthropic.com" and url.format(api) or nil,
      CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC = "1",
      CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL = "1",
      CLAUDE_CODE_SANDBOXED = "1",
      DISABLE_INSTALLATION_CHECKS = "1",
      ENABLE_CLAUDEAI_MCP_SERVERS = "false",
      IS_SANDBOX = "1",
    },
    volumes = { ["~/.claude/projects"] = "claude-history" },
  }, env), configure, env)
end
