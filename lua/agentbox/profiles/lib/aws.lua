-- Finds the user's AWS credentials and region as AWS's own tools do, and names a service's hosts.
-- It never asks an instance's metadata service.
local formats = require "agentbox.profiles.lib.formats"
local host = require "agentbox.profiles.lib.host"

local aws = {}

---@alias profiles.Variables fun(name: string): string?

---@class profiles.AwsAccount
---@field region string
---@field source fun(): table  a secret's `from`
---@field ttl? string

---@param path string
---@param heading string
---@return table<string, string>?
local function section(path, heading)
  local lines, is_inside
  for line in host.text(path):gmatch("[^\n]+") do
    local name = line:match("^%s*%[%s*(.-)%s*%]")
    if name then is_inside = name == heading end
    if is_inside then
      lines = lines or {}
      lines[#lines + 1] = line
    end
  end
  if not lines then return nil end
  local text = table.concat(lines, "\n")
  local values = formats.ini(text)
  -- Its quotes are the shell's.
  values.credential_process = text:match("\n%s*credential_process%s*=[ \t]*([^\n]+)")
  return values
end

---@param path string
---@return string
local function expand(path) return (path:gsub("^~/", function() return host.home .. "/" end)) end

---@param env profiles.Variables
---@return table
local function from_variables(env)
  return host.keep("$AWS_ACCESS_KEY_ID", formats.json {
    AccessKeyId = env "AWS_ACCESS_KEY_ID", SecretAccessKey = env "AWS_SECRET_ACCESS_KEY",
    SessionToken = env "AWS_SESSION_TOKEN", Expiration = env "AWS_CREDENTIAL_EXPIRATION",
  })
end

---The AWS CLI keeps the sessions of SSO and of roles, and renews them.
---@param name string
---@param settings table<string, string>
---@return table
local function from_cli(name, settings)
  local cli = host.command "aws"
  local login = settings.login_session and "aws login" or "aws sso login"
  return {
    command = {
      cli or "aws", "configure", "export-credentials", "--profile", name, "--format", "process",
    },
    hint = not cli and ("the AWS profile %s needs version 2 of the AWS CLI"):format(name)
      or ("if your AWS login has expired, run `%s --profile %s` on the host"):format(login, name),
  }
end

---@param env profiles.Variables
---@param chosen? string  a profile, which wins over the variables
---@return profiles.AwsAccount
function aws.account(env, chosen)
  local name = chosen or env "AWS_PROFILE" or env "AWS_DEFAULT_PROFILE" or "default"
  local config = expand(env "AWS_CONFIG_FILE" or "~/.aws/config")
  local shared = expand(env "AWS_SHARED_CREDENTIALS_FILE" or "~/.aws/credentials")
  local heading = name == "default" and section(config, name) and name or "profile " .. name
  local settings, keys = section(config, heading) or {}, section(shared, name) or {}
  local function get(key) return keys[key] or settings[key] end
  local account = {
    region = env "AWS_REGION" or env "AWS_DEFAULT_REGION" or get "region" or "us-east-1",
  }
  local hint = ("renew the AWS profile %s on the host"):format(name)

  local function from_file(path, within)
    account.ttl = "1m" -- tools that sign in rewrite the file
    return { file = path, section = within, hint = hint }
  end
  function account.source()
    if not chosen and env "AWS_ACCESS_KEY_ID" then return from_variables(env) end
    if get "role_arn" or get "sso_session" or get "sso_start_url" or get "login_session" then
      return from_cli(name, settings)
    end
    if keys.aws_access_key_id then return from_file(shared, name) end
    if get "credential_process" then
      return { command = { "/bin/sh", "-c", get "credential_process" }, hint = hint }
    end
    if settings.aws_access_key_id then return from_file(config, heading) end
    -- Only the start fails, so a stopped box can still be exported.
    hint = ("run `aws configure --profile %s`, or set AWS_PROFILE"):format(name)
    return from_file(shared, name)
  end
  return account
end

-- The services whose hosts are not named as their signatures are.
local PREFIXES = {
  bedrock = { "bedrock", "bedrock-runtime" }, ecr = { "api.ecr" }, ses = { "email" },
  sagemaker = { "api.sagemaker", "runtime.sagemaker" }, pricing = { "api.pricing" },
  dynamodb = { "dynamodb", "streams.dynamodb" },
}
-- These have one host, which takes signatures for us-east-1.
local GLOBAL = {
  iam = "iam", route53 = "route53", cloudfront = "cloudfront", budgets = "budgets",
  organizations = "organizations.us-east-1", ce = "ce.us-east-1",
}

---@param prefix string
---@param region string
---@return string
function aws.host(prefix, region)
  assert(region:find("^%l[%l%d-]+%d$"), ("%q is not like an AWS region"):format(region))
  return ("%s.%s.amazonaws.com%s"):format(prefix, region, region:find("^cn%-") and ".cn" or "")
end

---Each host is named in full, since anyone can have one of their own beneath amazonaws.com.
---@param service string
---@param regions string[]
---@param buckets string[]
---@return string[] hosts
---@return string[] regions  that its signatures may name
function aws.hosts(service, regions, buckets)
  if GLOBAL[service] then return { GLOBAL[service] .. ".amazonaws.com" }, { "us-east-1" } end
  local hosts = {}
  for _, region in ipairs(regions) do
    for _, prefix in ipairs(PREFIXES[service] or { service }) do
      hosts[#hosts + 1] = aws.host(prefix, region)
    end
    if region == "us-east-1" and (service == "s3" or service == "sts") then
      hosts[#hosts + 1] = service .. ".amazonaws.com"
    end
    for _, bucket in ipairs(service == "s3" and buckets or {}) do
      if bucket:find("^[%l%d.-]+$") then
        hosts[#hosts + 1] = bucket .. "." .. aws.host("s3", region)
        hosts[#hosts + 1] = bucket .. ".s3.amazonaws.com"
      else
        hosts[#hosts + 1] = "*." .. aws.host("s3", region)
      end
    end
  end
  return hosts, regions
end

-- Without these settings, clients make presigned URLs in an older way, or use other hosts.
local CONFIG = [[
[default]
sts_regional_endpoints = regional
s3 =
  signature_version = s3v4
]]

---Adds placeholder keys to a policy.
---@param policy table  with `env`, `files` and `secrets`
---@param account profiles.AwsAccount
---@param hosts string[]
---@param grants table[]
function aws.grant(policy, account, hosts, grants)
  local from = account.source()
  policy.secrets.AWS_ACCESS_KEY_ID = { hosts = hosts, aws = grants, from = from, ttl = account.ttl }
  policy.env.AWS_SECRET_ACCESS_KEY = "agentbox-signs-on-the-host"
  policy.env.AWS_EC2_METADATA_DISABLED = "true"
  policy.files["~/.aws/config"] = CONFIG
end

return aws
