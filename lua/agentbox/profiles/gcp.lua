-- Read from the Google Cloud services that you name, with a token that the host renews
local google = require "agentbox.profiles.lib.google"
local host = require "agentbox.profiles.lib.host"

return {
  services = "list", paths = "list", write = "boolean", project = "string",
}, function(parameters)
  local services = parameters.services or {}
  assert(services[1], 'name the services, as in { "gcp", services = { "storage" } }')
  local project = parameters.project or google.project(host.env)
  local env = { GOOGLE_CLOUD_PROJECT = project, CLOUDSDK_CORE_PROJECT = project }
  local policy, hosts = { allow = {}, env = env, files = {}, secrets = {} }, {}
  for i, service in ipairs(services) do
    assert(type(service) == "string" and service:find("^%l[%l%d.-]*$"),
      'a service is named like "storage"')
    hosts[i] = service:gsub("%.googleapis%.com$", "") .. ".googleapis.com:443"
    policy.allow[i] = { hosts[i], paths = parameters.paths }
    if not parameters.write then
      policy.allow[i].methods, policy.allow[i].max_upload = { "GET", "HEAD" }, 0
    end
  end
  google.grant(policy, host.env, hosts)
  return policy
end
