-- Pull images from the registries and mirrors of your Docker
local downloads = require "agentbox.profiles.lib.downloads"
local formats = require "agentbox.profiles.lib.formats"
local host = require "agentbox.profiles.lib.host"
local url = require "agentbox.profiles.lib.url"

-- The registry's API, and where registries commonly hand out their tokens.
local PATHS = { "/v2/**", "/token/**", "/service/token", "/jwt/auth", "/oauth2/token" }

---@param path string
---@param key string
---@return table
local function member(path, key)
  local value = (host.decode_json(host.text(path)) or {})[key]
  return type(value) == "table" and value or {}
end

---@param parameters { registry?: string, hosts?: string[] }
---@return table policy
return function(parameters)
  local grant = downloads("docker", parameters.registry, parameters.hosts)
  local config = (host.env "DOCKER_CONFIG" or host.home .. "/.docker") .. "/config.json"
  if grant.given then grant:allow(grant.given, PATHS) else grant:ask() end

  local mirrors = {}
  for _, file in ipairs { host.config .. "/docker/daemon.json", "/etc/docker/daemon.json" } do
    for _, mirror in ipairs(member(file, "registry-mirrors")) do
      local address = url.parse(mirror)
      if address then
        grant:allow(address, { address.path .. "/v2/**", table.unpack(PATHS, 2) })
        mirrors[#mirrors + 1] = formats.quote(url.format(address))
      end
    end
  end
  if #mirrors > 0 then
    grant.policy.files["/etc/docker/daemon.json"] =
      ('{"registry-mirrors": [%s]}\n'):format(table.concat(mirrors, ", "))
  end

  local logins = {}
  for name, entry in formats.sorted(member(config, "auths")) do
    -- The default registry's login is filed under a URL that is not where it is sent.
    local address = not name:find("/") and url.parse("https://" .. name)
    if address and type(entry) == "table" then
      grant:allow(address, PATHS)
      local login = formats.from_base64(tostring(entry.auth or ""))
      local user, password = login:match("^([^:}]*):(.*)$")
      local placeholder = grant:secret(address, password)
      -- Podman, Buildah and Skopeo read only this form.
      logins[#logins + 1] = placeholder and ('%s: {"auth": "%s:basic:%s}"}')
        :format(formats.quote(name), placeholder:sub(1, -2), user)
    end
  end
  grant.policy.files["~/.docker/config.json"] =
    ('{"auths": {%s}}\n'):format(table.concat(logins, ", "))
  return grant:finish()
end
