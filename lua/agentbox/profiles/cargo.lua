-- Download from the registries of your Cargo
local downloads = require "agentbox.profiles.lib.downloads"
local formats = require "agentbox.profiles.lib.formats"
local host = require "agentbox.profiles.lib.host"
local toml = require "agentbox.profiles.lib.toml"
local url = require "agentbox.profiles.lib.url"

local HOME = host.env "CARGO_HOME" or host.home .. "/.cargo"

---@param name string
---@return table<string, string>
local function read(name)
  local path = HOME .. "/" .. name
  return toml.flat(host.text(host.resolve(path) or path .. ".toml"))
end

---Cargo keeps the config.json of each index that it has used, in a folder named HOST-HASH.
---@return { host: string, files: profiles.Url?, api: profiles.Url? }[]
local function used_indexes()
  local indexes, folder = {}, HOME .. "/registry/index/"
  for _, name in ipairs(host.list(folder)) do
    local config = host.decode_json(host.read(folder .. name .. "/config.json"))
    if config and type(config.dl) == "string" then
      local files = url.parse((config.dl:gsub("[^/]*{.*", "")))
      local api = url.parse(config.api)
      table.insert(indexes, { host = name:match("^(.*)%-"), files = files, api = api })
    end
  end
  return indexes
end

---@param settings table<string, string>
---@return string?  the source or registry that stands in for the default one
local function replacement(settings)
  local name
  for _ = 1, 8 do name = settings["source." .. (name or "crates-io") .. ".replace-with"] or name end
  return name
end

---@param parameters { registry?: string, hosts?: string[] }
---@return table policy
return { registry = "string", hosts = "list" }, function(parameters)
  local grant = downloads("cargo", parameters.registry, parameters.hosts)
  local settings, tokens, used = read "config", read "credentials", used_indexes()
  local lines = { '[registry]\nglobal-credential-providers = ["cargo:token"]\n' }
  grant:trust(settings["http.cainfo"])

  ---@param address profiles.Url
  local function allow(address)
    grant:allow(address, { address.path:gsub("/index$", "") .. "/**" })
    local known = false
    for _, index in ipairs(used) do
      if index.host == address.host and index.files then
        grant:allow(index.files)
        known = true
      end
    end
    if not known then grant:ask() end
  end
  local function add(name, index)
    local address = url.parse(index:match("^sparse%+(.*)"))
    if not address then return grant:ask() end
    allow(address)
    local key = "registries." .. name .. ".token"
    local variable = "CARGO_" .. key:upper():gsub("%W", "_")
    local token = grant:secret(address, host.env(variable) or tokens[key] or settings[key])
    lines[#lines + 1] = ('[registries.%s]\nindex = "sparse+%s/"\n')
      :format(name, url.format(address))
    lines[#lines + 1] = token and ('token = "%s"\n'):format(token)
    return name
  end

  local added = {}
  for key, index in formats.sorted(settings) do
    local name = key:match("^registries%.([%w_-]+)%.index$")
    if name then added[name] = add(name, index) end
  end
  local mirror = replacement(settings)
  if grant.given then
    mirror = add("agentbox", "sparse+" .. url.format(grant.given))
  elseif mirror then
    mirror = added[mirror] or add("agentbox", settings["source." .. mirror .. ".registry"] or "")
  else
    -- The default index is the one that is served at index.X, for a site X.
    local default
    for _, index in ipairs(used) do
      if index.api and index.host == "index." .. index.api.host then
        default = url.parse("https://" .. index.host)
        if default then allow(default) end
      end
    end
    if not default then grant:ask() end
  end
  lines[#lines + 1] = mirror and ('[source.crates-io]\nreplace-with = "%s"\n'):format(mirror)
  grant.policy.files["~/.cargo/config.toml"] = table.concat(lines)

  -- Asking rustup for its toolchain could start a download.
  local rustup = host.env "RUSTUP_HOME" or host.home .. "/.rustup"
  local toolchain = toml.flat(host.text(rustup .. "/settings.toml")).default_toolchain
  grant.policy.tools = host.outside_usr(toolchain and rustup .. "/toolchains/" .. toolchain)
  return grant:finish()
end
