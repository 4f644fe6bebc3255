-- Fetch from GitHub; repo = "OWNER/NAME" confines it, and write = true lets it push
local host = require "agentbox.profiles.lib.host"
local rules = require "agentbox.profiles.lib.git_rules"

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

-- GitHub links to a list's other pages by the repository's number, which no rule could know.
---@param request table
---@param response table
local function name_the_repository_in_links(request, response)
  if request.host ~= "api.github.com" then return end
  local links, root = response.headers.link, request.path:match("^/repos/[%w-]+/[%w_.-]+")
  if not links or not root then return end
  response:set_header("Link",
    (links:gsub("(<https://api%.github%.com)/repositories/%d+", "%1" .. root)))
end

---@param target string
---@param paths? string[]
---@return table
local function reading(target, paths)
  return { target, methods = { "GET", "HEAD" }, max_upload = 0, paths = paths }
end

---@param root string
---@param push? table|true
---@return table[]
local function repository_rules(root, push)
  local allow = {
    reading("github.com:443", rules.paths(root, "/**")),
    reading("api.github.com:443", { "/repos" .. root .. "/**" }),
    reading("codeload.github.com:443", { root .. "/**" }),
    reading("raw.githubusercontent.com:443", { root .. "/**" }),
    reading("objects.githubusercontent.com:443"),
    reading("release-assets.githubusercontent.com:443"),
    reading("github-cloud.githubusercontent.com:443"),
    table.unpack(rules.transport("github.com:443", root, push)),
  }
  if not push then return allow end
  local function writing(target, method, path)
    table.insert(allow, { target, methods = { method }, paths = { path } })
  end
  writing("api.github.com:443", "POST", "/repos" .. root .. "/pulls")
  writing("github-cloud.s3.amazonaws.com:443", "PUT", "/alambic/media/**")
  writing("lfs.github.com:443", "POST", root .. "/objects/*/verify")
  return allow
end

return {
  repo = "string", write = "boolean", graphql = "boolean", mutations = "list",
  branches = "list", tags = "list", delete = "list", push_options = "list",
}, function(parameters)
  local repo, write = parameters.repo, parameters.write
  local has_graphql = repo and parameters.graphql ~= false
  assert(not repo or repo:find("^[%w-]+/[%w_.-]+$"), 'repo must be like "OWNER/NAME"')
  assert(repo or not write, 'write = true needs repo = "OWNER/NAME"')
  assert(repo or not parameters.graphql, 'graphql = true needs repo = "OWNER/NAME"')
  assert(write and has_graphql or not parameters.mutations,
    "mutations needs write = true, and not graphql = false")

  local root = "/" .. (repo and repo:gsub("%.git$", "") or "*/*")
  local allow = repository_rules(root, rules.limits(parameters) or write or nil)
  -- Without a token there is nothing for a limit on bodies to protect.
  for _, rule in ipairs(allow) do rule.body = repo and rule.body end
  -- The token goes only to these paths, whatever other rules allow on its hosts.
  local token_paths = { "/repos" .. root .. "/**", table.unpack(rules.paths(root, "/**")) }
  if has_graphql then
    local mutations = write and { "createPullRequest", table.unpack(parameters.mutations or {}) }
    table.insert(token_paths, "/graphql")
    table.insert(allow, { "api.github.com:443", methods = { "POST" }, paths = { "/graphql" },
      body = { graphql = { mutations = mutations or {} } } })
  end
  local token = repo and {
    hosts = { "github.com", "api.github.com" },
    paths = token_paths,
    optional = not write,
    from = token_source(),
  }
  return {
    allow = allow,
    secrets = { GITHUB_TOKEN = token },
    files = { ["~/.config/git/config"] = GIT_CONFIG },
    on_response = name_the_repository_in_links,
  }
end
