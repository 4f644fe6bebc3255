-- GitHub Copilot CLI, with COPILOT_GITHUB_TOKEN
local agent = require "agentbox.profiles.lib.agent"
local url = require "agentbox.profiles.lib.url"

---@type profiles.Agent
local COPILOT = {
  name = "copilot",
  package = "@github/copilot",
  needs = { "detect-libc" },
  program = "@github/copilot-linux-x64/copilot",
  before = [[
printf '{"banner": "never", "trusted_folders": [%s]}\n' "$quoted_folder" \
  >"$HOME/.copilot/config.json"
export COPILOT_GITHUB_TOKEN="github_pat_$COPILOT_GITHUB_TOKEN"
]],
  arguments = "--allow-all --no-auto-update --disable-builtin-mcps",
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
  if scheme == "Bearer " or scheme == "token " then
    request:set_header("authorization", scheme .. placeholder)
  end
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
  add("api.github.com", { "GET /user", "GET /copilot_internal/user" })
  for _, plan in ipairs { "", "individual.", "business.", "enterprise." } do
    add("api." .. plan .. "githubcopilot.com", ROUTES)
  end
  -- GH_TOKEN and GITHUB_TOKEN are passed over. They reach private repositories, and a secret is
  -- good for every rule of its host, such as those of the profile `github`.
  return agent.policy(COPILOT, parameters.install, {
    allow = allow,
    on_request = unwrap_placeholder,
    secrets = { COPILOT_GITHUB_TOKEN = { hosts = hosts } },
    files = { ["~/.copilot/settings.json"] = "{}\n" },
    volumes = { ["~/.copilot/session-state"] = "copilot-history" },
  })
end
