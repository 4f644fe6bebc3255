-- Fetch from one repository over SSH or HTTPS; remote = "origin" or a URL, and write = true to push
local logins = require "agentbox.profiles.lib.git_logins"
local remotes = require "agentbox.profiles.lib.git_remotes"
local rules = require "agentbox.profiles.lib.git_rules"

local READ = { "GET", "HEAD" }

---@param policy table
---@param remote profiles.Remote
---@param push? table
local function grant_ssh(policy, remote, push)
  local root = "/" .. remote.path:gsub("^/", ""):gsub("/+$", ""):gsub("%.git$", "")
  local is_limited = push and push ~= rules.EVERY_BRANCH
  table.insert(policy.ssh_remotes, {
    url = remote.url, user = remote.user, host = remote.host, port = remote.port,
    path = remote.path, ssh_command = remote.ssh_command, push = push,
    http_paths = is_limited and rules.paths(root, "/git-receive-pack") or nil,
  })
end

---@param policy table
---@param remote profiles.Remote
---@param push? table
local function grant_http(policy, remote, push)
  local address = assert(remote.address)
  local root = address.path:gsub("%.git$", "")
  -- Some servers keep the objects of Git LFS beside the repository, under one of these paths.
  local objects = rules.paths(root, "/info/lfs/objects/**", "/gitlab-lfs/objects/**")
  local allow = rules.transport(address.target, root, push)
  table.insert(allow, { address.target, methods = READ, max_upload = 0,
    paths = rules.paths(root, "/info/refs", "/info/lfs/objects/**", "/gitlab-lfs/objects/**") })
  if push then
    table.insert(allow, { address.target, methods = { "PUT" }, paths = objects })
    table.insert(allow,
      { address.target, methods = { "POST" }, paths = rules.paths(root, "/info/lfs/verify") })
  end
  local paths = {}
  for _, rule in ipairs(allow) do
    table.insert(policy.allow, rule)
    table.move(rule.paths, 1, #rule.paths, #paths + 1, paths)
  end
  logins.add(policy, remote, paths)
end

---Has git in the guest go where the user's git would, whatever another profile rewrites.
---@param policy table
---@param remote profiles.Remote
local function steer_guest(policy, remote)
  local key = ("url.%s.%s"):format(remote.url, remote.rewrite)
  table.insert(policy.git_config, { key, remote.written })
end

return {
  remote = "string", write = "boolean",
  branches = "list", tags = "list", delete = "list", push_options = "list",
}, function(parameters)
  local policy = { allow = {}, secrets = {}, ssh_remotes = {}, git_config = {} }
  local push = rules.limits(parameters) or parameters.write and rules.EVERY_BRANCH or nil
  for _, remote in ipairs(remotes.find(parameters.remote or "origin", push ~= nil)) do
    local grant = remote.address and grant_http or grant_ssh
    grant(policy, remote, remote.pushes and push or nil)
    steer_guest(policy, remote)
  end
  return policy
end
