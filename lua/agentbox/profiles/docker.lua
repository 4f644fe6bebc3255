-- Pull images from the registries and mirrors of your Docker
local downloads = require "agentbox.profiles.lib.downloads"
local formats = require "agentbox.profiles.lib.formats"
local host = require "agentbox.profiles.lib.host"
local logins = require "agentbox.profiles.lib.docker_logins"
local tokens = require "agentbox.profiles.lib.docker_tokens"
local url = require "agentbox.profiles.lib.url"

local FOLDER = host.env "DOCKER_CONFIG" or host.home .. "/.docker"
-- Where registries commonly hand out their tokens.
local TOKEN_PATHS = { "/token/**", "/service/token", "/jwt/auth", "/oauth2/token" }
local PATHS = { "/v2/**", table.unpack(TOKEN_PATHS) }

---@param grant profiles.Downloads
---@param address profiles.Url
---@param paths string[]
local function allow_registry(grant, address, paths)
  grant:allow(address, paths)
  for _, base in ipairs { FOLDER, "/etc/docker" } do
    local folder = ("%s/certs.d/%s/"):format(base, address.authority)
    for _, name in ipairs(host.list(folder)) do
      if name:find("%.crt$") and host.read(folder .. name, 1) then grant:trust(folder .. name) end
    end
  end
end

---@param grant profiles.Downloads
local function add_mirrors(grant)
  local mirrors = {}
  for _, file in ipairs { host.config .. "/docker/daemon.json", "/etc/docker/daemon.json" } do
    local listed = (host.decode_json(host.text(file)) or {})["registry-mirrors"]
    for _, mirror in ipairs(type(listed) == "table" and listed or {}) do
      local address = url.parse(mirror)
      if address then
        allow_registry(grant, address, { address.path .. "/v2/**", table.unpack(TOKEN_PATHS) })
        mirrors[#mirrors + 1] = formats.quote(url.format(address))
      end
    end
  end
  if #mirrors == 0 then return end
  grant.policy.files["/etc/docker/daemon.json"] =
    ('{"registry-mirrors": [%s]}\n'):format(table.concat(mirrors, ", "))
end

---The default registry's login is filed under https://index.X/v1/, and sent to other hosts of X.
---@param server string  a key of config.json
---@return profiles.Url? registry
---@return profiles.Url? token_service
local function addresses_of(server)
  local site = server:match("^https://index%.([%w-]+%.[%w-]+)/v1/$")
  if site then
    return url.parse("https://registry-1." .. site), url.parse("https://auth." .. site)
  end
  local address = url.parse("https://" .. server:gsub("^https://", ""):gsub("/v[12]/?$", ""))
  return address and address.path == "" and not address.user and address or nil
end

---@param given any  the parameter `token_hosts`
---@return table<string, profiles.Url>
local function token_services(given)
  local services = {}
  for registry, name in pairs(type(given) == "table" and given or { given and false }) do
    services[registry] = type(registry) == "string" and type(name) == "string"
      and url.parse("https://" .. name)
      or error('token_hosts must be like { ["registry.example.com"] = "auth.example.com" }', 0)
  end
  return services
end

---@class profiles.DockerParameters
---@field registry? string
---@field hosts? string[]
---@field token_hosts? table<string, string>
---@field token_scopes? string[]

local PARAMETERS = {
  registry = "string", hosts = "list", token_hosts = "table", token_scopes = "table",
}

---@param parameters profiles.DockerParameters
---@return table policy
return PARAMETERS, function(parameters)
  local grant = downloads("docker", parameters.registry, parameters.hosts)
  local services, entries, bound = token_services(parameters.token_hosts), {}, {}
  if grant.given then allow_registry(grant, grant.given, PATHS) else grant:ask() end
  add_mirrors(grant)

  local servers = logins.read(FOLDER .. "/config.json")
  for server, find_login in formats.sorted(servers) do
    local registry, service = addresses_of(server)
    -- Docker prefers a bare name to a URL of it.
    if registry and (server == registry.authority or not servers[registry.authority]) then
      service = services[registry.authority] or service
      allow_registry(grant, registry, PATHS)
      if service then grant:allow(service, service.path == "" and TOKEN_PATHS or nil) end
      local login = find_login()
      local placeholder = login and grant:bind(registry, function(label)
        local secret = login.secret(label)
        secret.hosts = { registry.target, service and service.target }
        for _, target in ipairs(secret.hosts) do bound[target] = true end
        return secret
      end)
      -- Podman, Buildah and Skopeo read only this form.
      entries[#entries + 1] = login and placeholder and ('%s: {"auth": "%s:basic:%s}"}')
        :format(formats.quote(server), placeholder:sub(1, -2), login.user)
    end
  end
  grant.policy.files["~/.docker/config.json"] =
    ('{"auths": {%s}}\n'):format(table.concat(entries, ", "))
  local guard = tokens.guard(bound, parameters.token_scopes)
  grant.policy.on_request = next(bound) and guard
  return grant:finish()
end
