-- Read from the AWS services that you name, with requests that the host signs
local aws = require "agentbox.profiles.lib.aws"
local host = require "agentbox.profiles.lib.host"

return {
  services = "list", regions = "list", buckets = "list", write = "boolean", actions = "list",
  hosts = "list", profile = "string",
}, function(parameters)
  local services, buckets = parameters.services or {}, parameters.buckets or {}
  assert(services[1], 'name the services, as in { "aws", services = { "logs", "dynamodb" } }')
  local account = aws.account(host.env, parameters.profile)
  local regions = parameters.regions or { account.region }
  assert(regions[1], 'name the regions, as in regions = { "eu-west-1" }')

  local hosts, grants = { table.unpack(parameters.hosts or {}) }, {}
  for _, service in ipairs(services) do
    assert(service ~= "s3" or buckets[1], 's3 needs buckets = { "NAME" }, or { "*" } for all')
    local own, signed_for = aws.hosts(service, regions, buckets)
    table.move(own, 1, #own, #hosts + 1, hosts)
    grants[#grants + 1] = {
      services = { service }, regions = signed_for, buckets = service == "s3" and buckets or nil,
      write = parameters.write, actions = parameters.actions,
    }
  end
  local region = regions[1]
  for _, each in ipairs(regions) do region = each == account.region and each or region end
  local env = { AWS_REGION = region, AWS_DEFAULT_REGION = region }
  local policy = { env = env, files = {}, secrets = {} }
  aws.grant(policy, account, hosts, grants)
  return policy
end
