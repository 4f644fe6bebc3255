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
]],
  arguments = "--allow-all --no-auto-update --disable-builtin-mcps",
}

local ROUTES = {
  "GET /models", "POST /models/session/**", "POST /chat/completions", "POST /responses",
  "GET /responses", "POST /v1/messages",
}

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
    secrets = { COPILOT_GITHUB_TOKEN = { hosts = hosts } },
    files = { ["~/.copilot/settings.json"] = "{}\n" },
    volumes = { ["~/.copilot/session-state"] = "copilot-history" },
  })
end
