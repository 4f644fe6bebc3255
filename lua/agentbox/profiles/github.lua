-- Fetch from GitHub; repo = "OWNER/NAME" confines it, and write = true lets it push
local READ = { "GET", "HEAD" }

---@param parameters { repo?: string, write?: boolean }
---@return table policy
return function(parameters)
  local repo, write = parameters.repo, parameters.write
  assert(repo == nil or type(repo) == "string" and repo:find("^[%w-]+/[%w_.-]+$"),
    'repo must be like "OWNER/NAME"')
  assert(write == nil or type(write) == "boolean", "write must be true or false")
  assert(repo or not write, 'write = true needs repo = "OWNER/NAME"')

  local root = "/" .. (repo and repo:gsub("%.git$", "") or "*/*")
  local function beneath(path)
    return { root .. path, root .. ".git" .. path }
  end
  local allow = {
    { "github.com:443", methods = READ, paths = beneath("/**") },
    { "github.com:443", methods = { "POST" }, paths = beneath("/git-upload-pack") },
    { "api.github.com:443", methods = READ, paths = { "/repos" .. root .. "/**" } },
    { "codeload.github.com:443", methods = READ, paths = { root .. "/**" } },
    { "raw.githubusercontent.com:443", methods = READ, paths = { root .. "/**" } },
    { "objects.githubusercontent.com:443", methods = READ },
    { "release-assets.githubusercontent.com:443", methods = READ },
  }
  if write then
    local push = beneath("/git-receive-pack")
    allow[#allow + 1] = { "github.com:443", methods = { "POST" }, paths = push }
  end
  -- The token is used only when it is confined to one repository.
  local token = repo and { hosts = { "github.com", "api.github.com" }, optional = not write }
  return { allow = allow, secrets = { GITHUB_TOKEN = token } }
end
