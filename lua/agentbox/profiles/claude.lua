-- Claude Code, with ANTHROPIC_API_KEY, CLAUDE_CODE_OAUTH_TOKEN or a login
local agent = require "agentbox.profiles.lib.agent"
local arch = require "agentbox.profiles.lib.arch"
local url = require "agentbox.profiles.lib.url"

---@type profiles.Agent
local CLAUDE = {
  name = "claude",
  package = "@anthropic-ai/claude-code",
  program = ("@anthropic-ai/claude-code-linux-%s/claude"):format(arch.npm),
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

-- The host renews the token, so the guest's never expires.
local CREDENTIALS = [[
{"claudeAiOauth": {"accessToken": "${ACCESS_TOKEN}", "refreshToken": "${REFRESH_TOKEN}",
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
    -- A subscription's token is not for a gateway.
    logins = { claude = api.host == "api.anthropic.com" and login(api, key) or nil },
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
