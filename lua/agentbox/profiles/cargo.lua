-- Download from the registries of your Cargo
local cargo = require "agentbox.profiles.lib.cargo"
local downloads = require "agentbox.profiles.lib.downloads"
local formats = require "agentbox.profiles.lib.formats"
local host = require "agentbox.profiles.lib.host"
local toml = require "agentbox.profiles.lib.toml"
local url = require "agentbox.profiles.lib.url"

---@param parameters { registry?: string, hosts?: string[] }
---@return table policy
return { registry = "string", hosts = "list" }, function(parameters)
  local grant = downloads("cargo", parameters.registry, parameters.hosts)
  local settings, tokens, used = cargo.read "config", cargo.read "credentials", cargo.used_indexes()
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
  local mirror = cargo.replacement(settings)
  if grant.given then
    mirror = add("agentbox", "sparse+" .. url.format(grant.given))
  elseif mirror then
    mirror = added[mirror] or add("agentbox", settings["source." .. mirror .. ".registry"] or "")
  else
    local default
    for _, index in ipairs(used) do
      if index.is_default then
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
