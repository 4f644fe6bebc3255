-- Gives a box a placeholder for a Google Cloud access token, which the host's gcloud renews.
local formats = require "agentbox.profiles.lib.formats"
local host = require "agentbox.profiles.lib.host"

local google = {}

local SECRET, TOKEN_HOST = "CLOUDSDK_AUTH_ACCESS_TOKEN", "oauth2.googleapis.com"

-- Client libraries take no access token from a variable. They trade this file's refresh token for
-- one, and the host hands the same placeholder back.
local DEFAULT_CREDENTIALS = "~/.config/gcloud/application_default_credentials.json"

---@param request table
local function answer_refresh(request)
  if request.host ~= TOKEN_HOST or request.path ~= "/token" then return end
  local placeholder = request:body(4096):match("agentbox_placeholder_%x+")
  if not placeholder then return "deny", "only the box's own placeholder is renewed here" end
  request:respond {
    headers = { ["Content-Type"] = "application/json" },
    body = ('{"access_token": "%s", "token_type": "Bearer", "expires_in": 3600}')
      :format(placeholder),
  }
end

---@param env profiles.Variables
---@return string
local function folder(env) return env "CLOUDSDK_CONFIG" or host.home .. "/.config/gcloud" end

---@param env profiles.Variables
---@return table?  the user's application default credentials
local function default_credentials(env)
  local text = host.read(env "GOOGLE_APPLICATION_CREDENTIALS"
    or folder(env) .. "/application_default_credentials.json")
  return text and formats.map(host.decode_json(text))
end

---@param env profiles.Variables
---@return string?
function google.project(env)
  local active = env "CLOUDSDK_ACTIVE_CONFIG_NAME"
    or host.text(folder(env) .. "/active_config"):match("%S+") or "default"
  return env "GOOGLE_CLOUD_PROJECT" or env "GCLOUD_PROJECT" or env "CLOUDSDK_CORE_PROJECT"
    or formats.ini(host.text(folder(env) .. "/configurations/config_" .. active)).project
end

---gcloud is run only for a login that it has, since otherwise it asks a metadata service.
---@param env profiles.Variables
---@param has_default boolean
---@return table secret
local function token(env, has_default)
  if host.env(SECRET) then return {} end
  local gcloud = host.command "gcloud"
  if not gcloud or not (has_default or host.resolve(folder(env) .. "/credentials.db")) then
    return { from = { env = SECRET, hint = ("or else %srun `gcloud auth application-default login`")
      :format(gcloud and "" or "install gcloud and ") } }
  end
  local function source(ttl, words, ...)
    return { ttl = ttl, from = {
      command = { gcloud, "auth", ... },
      hint = ("if your Google Cloud login has expired, run `gcloud auth %s` on the host")
        :format(words),
    } }
  end
  if has_default then
    return source("30m", "application-default login", "application-default", "print-access-token")
  end
  -- This one comes from gcloud's cache, and may have under four minutes left.
  return source("3m", "login", "print-access-token")
end

---Adds the token to a policy.
---@param policy table  with `allow`, `env`, `files` and `secrets`
---@param env profiles.Variables
---@param hosts string[]
function google.grant(policy, env, hosts)
  local own = default_credentials(env)
  local quota = env "GOOGLE_CLOUD_QUOTA_PROJECT" or own and own.quota_project_id
  policy.secrets[SECRET] = token(env, own ~= nil)
  policy.secrets[SECRET].hosts = hosts
  policy.files[DEFAULT_CREDENTIALS] = formats.json {
    type = "authorized_user", client_id = "agentbox", client_secret = "agentbox",
    refresh_token = "${" .. SECRET .. "}",
    quota_project_id = type(quota) == "string" and quota or nil,
  }
  table.insert(policy.allow, { TOKEN_HOST .. ":443", methods = { "POST" }, paths = { "/token" } })
  policy.on_request = answer_refresh
  policy.env.NO_GCE_CHECK, policy.env.METADATA_SERVER_DETECTION = "True", "none"
  policy.env.CLOUDSDK_CORE_CHECK_GCE_METADATA = "false"
end

return google
