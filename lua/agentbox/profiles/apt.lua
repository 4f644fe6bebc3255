-- Download from the archives of your APT
local downloads = require "agentbox.profiles.lib.downloads"
local formats = require "agentbox.profiles.lib.formats"
local host = require "agentbox.profiles.lib.host"
local url = require "agentbox.profiles.lib.url"

---@param inputs string[]
---@param folder string
---@return string[] inputs  with the folder and its files
local function with_folder(inputs, folder)
  inputs[#inputs + 1] = folder
  for _, name in ipairs(host.list(folder)) do inputs[#inputs + 1] = folder .. "/" .. name end
  return inputs
end

---@param etc string
---@param address profiles.Url
---@return profiles.Url  with the login from auth.conf, if the user may read that
local function with_login(etc, address)
  local place = address.authority .. address.path .. "/"
  for _, file in ipairs(with_folder({ etc .. "auth.conf" }, etc .. "auth.conf.d")) do
    for _, entry in ipairs(formats.netrc(host.text(file))) do
      local machine = entry.machine:gsub("^https://", ""):gsub("/*$", "/", 1)
      if not address.password and place:sub(1, #machine) == machine then
        address.user, address.password = entry.login, entry.password
      end
    end
  end
  return address
end

---@param parameters { registry?: string, hosts?: string[] }
---@return table policy
return { registry = "string", hosts = "list" }, function(parameters)
  local grant = downloads("apt", parameters.registry, parameters.hosts)
  local config = { "APT_CONFIG", "/etc/apt/apt.conf.d", host.env "APT_CONFIG" }
  local folders = host.output(
    { "apt-config", "shell", "ETC", "Dir::Etc/d", "LISTS", "Dir::State::lists/d" }, config) or ""
  local etc = folders:match("ETC='(/[^\n]*)'") or "/etc/apt/"
  local lists = folders:match("LISTS='(/[^\n]*)'") or "/var/lib/apt/lists/"
  table.insert(config, etc .. "sources.list")
  local archives = parameters.registry or host.output(
    { "apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)" },
    with_folder(config, etc .. "sources.list.d"))

  archives = (archives or ""):gsub("mirror%+file:(/%S+)", function(path)
    return ("\n" .. host.text((path:gsub("/$", "")))):match("\n(http%S+)")
  end)

  local seen, logins, reachable = {}, {}, {}
  for archive in archives:gmatch("%S+") do
    local address = not seen[archive] and url.parse(archive)
    seen[archive] = true
    if address then
      grant:allow(address)
      reachable[#reachable + 1] = address
      local user, password = grant:login(with_login(etc, address), etc .. "auth.conf")
      logins[#logins + 1] = user and ("machine %s%s login %s password %s\n")
        :format(address.authority, address.path, user, password or '""')
    end
  end
  if #logins > 0 then
    grant.policy.files["/etc/apt/auth.conf.d/agentbox.conf"] = table.concat(logins)
  end
  grant.policy.env.DEBIAN_FRONTEND = "noninteractive"
  function grant.policy.finish(settings)
    if settings.image ~= "host" or settings.untrusted then return {} end
    local sources = require "agentbox.profiles.lib.apt_sources"
    return sources { etc = etc, lists = lists, archives = reachable }
  end
  return grant:finish()
end
