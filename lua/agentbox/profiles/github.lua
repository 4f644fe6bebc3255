-- Fetch from GitHub; repo = "OWNER/NAME" confines it, and write = true lets it push
local host = require "agentbox.profiles.lib.host"

local READ = { "GET", "HEAD" }

local GIT_CONFIG = [[
[url "https://github.com/"]
  insteadOf = git@github.com:
  insteadOf = ssh://git@github.com/
  insteadOf = ssh://git@github.com:22/
  insteadOf = ssh://git@ssh.github.com:443/
  insteadOf = git://github.com/
[credential "https://github.com"]
  username = x-access-token
  helper = "!f() { test -z \"$GITHUB_TOKEN\" || echo password=$GITHUB_TOKEN; }; f"
]]

---@return table?  where the token is, unless that is GITHUB_TOKEN
local function token_source()
  if host.env "GITHUB_TOKEN" then return nil end
  if host.env "GH_TOKEN" then return { env = "GH_TOKEN" } end
  local logins = host.text((host.env "GH_CONFIG_DIR" or host.config .. "/gh") .. "/hosts.yml")
  local gh = ("\n" .. logins):find("\ngithub%.com:") and host.command "gh"
  return gh and { command = { gh, "auth", "token", "--hostname", "github.com" } } or nil
end

---@param parameters { repo?: string, write?: boolean }
---@return table policy
return { repo = "string", write = "boolean" }, function(parameters)
  local repo, write = parameters.repo, parameters.write
  assert(not repo or repo:find("^[%w-]+/[%w_.-]+$"), 'repo must be like "OWNER/NAME"')
  assert(repo or not write, 'write = true needs repo = "OWNER/NAME"')

  local root = "/" .. (repo and repo:gsub("%.git$", "") or "*/*")
  local function beneath(path)
    return { root .. path, root .. ".git" .. path }
  end
  local allow = {
    { "github.com:443", methods = READ, max_upload = 0, paths = beneath("/**") },
    { "github.com:443", methods = { "POST" }, paths = beneath("/git-upload-pack") },
    { "api.github.com:443", methods = READ, max_upload = 0,
      paths = { "/repos" .. root .. "/**" } },
    { "codeload.github.com:443", methods = READ, max_upload = 0,
      paths = { root .. "/**" } },
    { "raw.githubusercontent.com:443", methods = READ, max_upload = 0,
      paths = { root .. "/**" } },
    { "objects.githubusercontent.com:443", methods = READ, max_upload = 0 },
    { "release-assets.githubusercontent.com:443", methods = READ, max_upload = 0 },
  }
  if write then
    local push = beneath("/git-receive-pack")
    allow[#allow + 1] = { "github.com:443", methods = { "POST" }, paths = push }
  end
  -- The token serves only this repository, whatever other rules allow on its hosts.
  local token = repo and {
    hosts = { "github.com", "api.github.com" },
    paths = { "/repos" .. root .. "/**", table.unpack(beneath("/**")) },
    optional = not write,
  }
  if token then token.from = token_source() end
  return {
    allow = allow,
    secrets = { GITHUB_TOKEN = token },
    files = { ["~/.config/git/config"] = GIT_CONFIG },
  }
end
