-- Finds the user's Node.js, and the registries of their npm.
local formats = require "agentbox.profiles.lib.formats"
local host = require "agentbox.profiles.lib.host"
local url = require "agentbox.profiles.lib.url"

local node = {}

---The `tools` that bring Node.js and npm, if they are in a folder of their own, as with nvm.
---@return string[]
function node.tools()
  local program = host.program "node"
  if not program or program:find("^/usr/") then return {} end
  program = host.line({ "node", "-p", "process.execPath" }, { "NODE", "VOLTA", "ASDF", "MISE" })
  local prefix = (program or ""):match("^(.*%d[^/]*)/bin/node$")
    or (program or ""):match("^(.*%d/installation)/bin/node$")
  if prefix and host.resolve(prefix) == host.resolve(host.home) then return {} end
  return prefix and host.outside_usr(prefix .. "/bin", prefix .. "/lib/node_modules/npm") or {}
end

---@param settings table<string, string>
---@param address profiles.Url
---@return string? key
---@return string? token
local function credential(settings, address)
  if address.password then
    return "_auth", formats.to_base64(address.user .. ":" .. address.password)
  end
  local place = "//" .. address.authority .. address.path
  while #place > 2 do
    local function get(key)
      return settings[place .. "/:" .. key] or settings[place .. ":" .. key]
    end
    if get "_authToken" then return "_authToken", get "_authToken" end
    if get "_auth" then return "_auth", get "_auth" end
    if get "username" and get "_password" then
      local password = formats.from_base64(get "_password")
      return "_auth", formats.to_base64(get "username" .. ":" .. password)
    end
    place = place:gsub("/[^/]*$", "")
  end
end

---Grants the registries, and returns the .npmrc for the guest.
---@param downloads profiles.Downloads
---@param packages? string[]  only these, as globs
---@return string
function node.registries(downloads, packages)
  local file = host.env "NPM_CONFIG_USERCONFIG" or host.env "npm_config_userconfig"
    or host.home .. "/.npmrc"
  local settings = formats.ini((host.text(file):gsub("%${([%w_]+)%??}", function(name)
    return host.env(name) or ""
  end)))
  downloads:trust(settings.cafile)

  local lines, seen = { "audit=false", "fund=false", "update-notifier=false" }, {}
  local function add(key, address)
    if not address then return downloads:ask() end
    lines[#lines + 1] = ("%s=%s/"):format(key, url.format(address))
    if seen[url.format(address)] then return end
    seen[url.format(address)] = true
    local paths = packages and {}
    for _, name in ipairs(packages or {}) do
      for _, spelling in ipairs { name, name:find("/") and (name:gsub("/", "%%2f")) or nil } do
        paths[#paths + 1] = ("%s/%s/**"):format(address.path, spelling)
      end
    end
    downloads:allow(address, paths)
    local kind, token = credential(settings, address)
    local placeholder = downloads:secret(address, token)
    if not placeholder then return end
    lines[#lines + 1] = ("//%s%s/:%s=%s"):format(address.authority, address.path, kind, placeholder)
  end

  -- npm refuses to print an address that holds a login.
  add("registry", downloads.given or url.parse(
    host.line({ "npm", "config", "get", "registry", "--no-update-notifier", "--logs-max=0" },
      { file, "npm_config_" }) or settings.registry))
  for key, value in formats.sorted(packages and {} or settings) do
    if key:find("^@[%w._-]+:registry$") then add(key, url.parse(value)) end
  end
  return table.concat(lines, "\n") .. "\n"
end

return node
