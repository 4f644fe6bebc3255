-- Download from the registries of your npm
local downloads = require "agentbox.profiles.lib.downloads"
local node = require "agentbox.profiles.lib.node"

---@param parameters { registry?: string, hosts?: string[] }
---@return table policy
return { registry = "string", hosts = "list" }, function(parameters)
  local grant = downloads("npm", parameters.registry, parameters.hosts)
  grant.policy.files["~/.npmrc"] = node.registries(grant)
  grant.policy.tools = node.tools()
  return grant:finish()
end
