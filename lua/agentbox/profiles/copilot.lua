-- GitHub Copilot CLI, with COPILOT_GITHUB_TOKEN
local agent = require "agentbox.profiles.lib.agent"
local arch = require "agentbox.profiles.lib.arch"
local host = require "agentbox.profiles.lib.host"
local url = require "agentbox.profiles.lib.url"

---@type profiles.Agent
local COPILOT = {
  name = "copilot",
  package = "@github/copilot",
  needs = { "detect-libc" },
  program = ("@github/copilot-linux-%s/copilot"):format(arch.npm),
  adopt = [[
for key in cwd git_root; do
  rewrite "^$key: /workspace\$" "$key: $quoted_folder" "$HOME/.copilot/session-state" workspace.yaml
done
]],
  before = [[
printf '{"banner": "never", "trusted_folders": [%s]}\n' "$quoted_folder" \
  >"$HOME/.copilot/config.json"
export COPILOT_GITHUB_TOKEN="github_pat_$COPILOT_GITHUB_TOKEN"
]],
  arguments = "--allow-all --no-auto-update --disable-builtin-mcps --no-remote-export",
  resume = { "--continue", "--resume" },
}

local KEYS = [[
  model effortLevel theme colorMode screenReader renderMarkdown stream beep mouse footer.**
  includeCoAuthoredBy respectGitignore updateTerminalTitle disabledSkills disabledMcpServers
]]

---@param own profiles.Personal
local function configure(own)
  local folder = host.env "COPILOT_HOME" or host.home .. "/.copilot"
  own:copy(folder, "~/.copilot", { "copilot-instructions.md", "instructions", "skills", "agents" })
  own:copy_shared_skills()
  own:copy_ignored {
    "AGENTS.md", "CLAUDE.md", ".github/copilot-instructions.md", ".github/instructions",
    ".github/skills", ".github/agents", ".agents/skills",
  }
  own:pick_ignored(".github/copilot/settings.local.json", KEYS)
  own:pass "COPILOT_MODEL"

  -- Older versions kept the settings in config.json.
  local file = own:read(folder .. "/settings.json")
  local settings = own:pick(file, KEYS, own:pick(own:read(folder .. "/config.json"), KEYS))
  own:leave(file, "hooks statusLine enabledPlugins")
  -- These keep what the agent reads on GitHub's servers.
  settings.memory, settings.remoteSessions = false, false
  own:write("~/.copilot/settings.json", settings)
  local servers = own:servers(own:read(folder .. "/mcp-config.json").values.mcpServers)
  own:write("~/.copilot/mcp-config.json", { mcpServers = servers or {} })
  own.files["~/.copilot/instructions/agentbox.instructions.md"] = own.briefing
end

local ACCOUNT = {
  "GET /user", "GET /copilot_internal/user", "GET /copilot_internal/managed_settings",
  "GET /copilot_internal/team_customizations", "GET /copilot_internal/content_exclusion",
  "GET /copilot/mcp_registry", -- without an answer, it starts no MCP server
}
local ROUTES = {
  "GET /models", "POST /models/session/**", "POST /chat/completions", "POST /responses",
  "GET /responses", "POST /v1/messages",
}

---Copilot ignores a token that does not start like GitHub's, so its placeholder wears that prefix.
---Only a placeholder is unwrapped: what a hook sets is not checked as someone else's credential.
---@param request table
local function unwrap_placeholder(request)
  local scheme, placeholder = (request.headers.authorization or "")
    :match("^(%a+ )github_pat_(agentbox_placeholder_%x+)$")
  if scheme and (scheme:lower() == "bearer " or scheme:lower() == "token ") then
    request:set_header("authorization", scheme .. placeholder)
  end
end

---@param request table
local function on_request(request)
  -- It lists its releases at each start, whatever its settings say.
  if request.host == "api.github.com" and request.path == "/repos/github/copilot-cli/releases"
    and request.default ~= "allow" then
    return request:respond { headers = { ["Content-Type"] = "application/json" }, body = "[]" }
  end
  unwrap_placeholder(request)
end

---@param parameters profiles.AgentParameters
---@return table policy
return agent.PARAMETERS, function(parameters)
  local hosts, allow = {}, {}
  local function add(name, routes)
    local api = assert(url.parse("https://" .. name))
    hosts[#hosts + 1] = api.target
    agent.routes(api, routes, allow)
  end
  add("api.github.com", ACCOUNT)
  for _, plan in ipairs { "", "individual.", "business.", "enterprise." } do
    add("api." .. plan .. "githubcopilot.com", ROUTES)
  end
  -- GH_TOKEN and GITHUB_TOKEN are passed over. They reach private repositories, and a secret is
  -- good for every rule of its host, such as those of the profile `github`.
  return agent.policy(COPILOT, parameters, {
    allow = allow,
    on_request = on_request,
    secrets = { COPILOT_GITHUB_TOKEN = { hosts = hosts } },
    volumes = { ["~/.copilot/session-state"] = "copilot-history" },
  }, configure)
end
