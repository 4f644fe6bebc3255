-- Claude Code, with ANTHROPIC_API_KEY or CLAUDE_CODE_OAUTH_TOKEN
local agent = require "agentbox.profiles.lib.agent"
local url = require "agentbox.profiles.lib.url"

---@type profiles.Agent
local CLAUDE = {
  name = "claude",
  package = "@anthropic-ai/claude-code",
  program = "@anthropic-ai/claude-code-linux-x64/claude",
  -- It knows a key that the user has accepted by its last 20 characters.
  before = [[
cat >"$HOME/.claude.json" <<END
{"hasCompletedOnboarding": true, "bypassPermissionsModeAccepted": true,
 "customApiKeyResponses": {"approved": ["$(printf %s "$ANTHROPIC_API_KEY" | tail -c 20)"]},
 "projects": {$quoted_folder: {"hasTrustDialogAccepted": true}}}
END
]],
  arguments = "--dangerously-skip-permissions",
}

local SETTINGS = [[
{
  "permissions": { "defaultMode": "bypassPermissions" },
  "skipDangerousModePermissionPrompt": true,
  "skipWebFetchPreflight": true
}
]]

---@param parameters { install?: boolean }
---@return table policy
return function(parameters)
  local api = agent.endpoint("ANTHROPIC_BASE_URL", "https://api.anthropic.com")
  local key = agent.variable {
    "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN",
  }
  return agent.policy(CLAUDE, parameters.install, {
    allow = agent.routes(api, {
      "POST /v1/messages", "POST /v1/messages/count_tokens", "GET /v1/models/**",
      "GET /api/claude_code/settings", "GET /api/claude_code/policy_limits", "HEAD /api/hello",
    }),
    secrets = { [key] = { hosts = { api.target } } },
    env = {
      ANTHROPIC_BASE_URL = api.host ~= "api.anthropic.com" and url.format(api) or nil,
      CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC = "1",
      CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL = "1",
      DISABLE_INSTALLATION_CHECKS = "1",
      ENABLE_CLAUDEAI_MCP_SERVERS = "false",
      IS_SANDBOX = "1",
    },
    files = { ["~/.claude/settings.json"] = SETTINGS },
    volumes = { ["~/.claude/projects"] = "claude-history" },
  })
end
