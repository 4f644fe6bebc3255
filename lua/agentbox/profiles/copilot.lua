-- GitHub Copilot CLI, with COPILOT_GITHUB_TOKEN
local agent = require "agentbox.profiles.lib.agent"
local arch = require "agentbox.profiles.lib.arch"
local url = require "agentbox.profiles.lib.url"

---@type profiles.Agent
local COPILOT = {
  name = "copilot",
  package = "@github/copilot",
  needs = { "detect-libc" },
  program = ("@github/copilot-linux-%s/copilot"):format(arch.npm),
  before = [[
printf '{"banner": "never", "trusted_folders": [%s]}\n' "$quoted_folder" \
  >"$HOME/.copilot/config.json"
export COPILOT_GITHUB_TOKEN="github_pat_$COPILOT_GITHUB_TOKEN"
]],
  arguments = "--allow-all --no-auto-update --disable-builtin-mcps --no-remote-export",
}

-- These keep what the agent reads on GitHub's servers.
local SETTINGS = '{"memory": false, "remoteSessions": false}\n'

local ACCOUNT = {
  "GET /user", "GET /copilot_internal/user", "GET /copilot_internal/managed_settings",
  "GET /copilot_internal/team_customizations", "GET /copilot_internal/content_exclusion",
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

---@param parameters { install?: boolean }
---@return table policy
return function(parameters)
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
  return agent.policy(COPILOT, parameters.install, {
    allow = allow,
    on_request = on_request,
    secrets = { COPILOT_GITHUB_TOKEN = { hosts = hosts } },
    files = { ["~/.copilot/settings.json"] = SETTINGS },
    volumes = { ["~/.copilot/session-state"] = "copilot-history" },
  })
end
