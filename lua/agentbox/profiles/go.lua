-- Download from the module proxies and the checksum database of your Go
local downloads = require "agentbox.profiles.lib.downloads"
local host = require "agentbox.profiles.lib.host"
local url = require "agentbox.profiles.lib.url"

---@param parameters { registry?: string, hosts?: string[] }
---@return table policy
return { registry = "string", hosts = "list" }, function(parameters)
  local grant = downloads("go", parameters.registry, parameters.hosts)
  local settings = host.decode_json(host.output(
    { "go", "env", "-json", "GOPROXY", "GOSUMDB", "GONOPROXY", "GONOSUMDB", "GOPRIVATE", "GOROOT" },
    { "GO", host.env "GOENV" or host.config .. "/go/env" })) or {}

  local proxies = {}
  for entry, separator in (parameters.registry or settings.GOPROXY or ""):gmatch("([^,|]+)(.?)") do
    local address = url.parse(entry) or entry:find("^[%w-]+%.") and url.parse("https://" .. entry)
    if address then
      grant:allow(address)
      proxies[#proxies + 1] = url.format(address, grant:login(address)) .. separator
    elseif entry == "direct" or entry == "off" then
      proxies[#proxies + 1] = entry .. separator
    end
  end
  if #grant.policy.allow == 0 then grant:ask() end

  -- NAME[+KEY] [URL]
  local database, location = (settings.GOSUMDB or "off"):match("^(%S*)%s*(%S*)")
  local sums = database ~= "off"
    and url.parse(location ~= "" and location or "https://" .. database:match("^[^+]*"))
  if sums then
    local root = sums.path
    grant:allow(sums, { root .. "/latest", root .. "/lookup/**", root .. "/tile/**" })
    if location ~= "" then database = database .. " " .. url.format(sums, grant:login(sums)) end
  end

  settings.GOPROXY, settings.GOSUMDB = table.concat(proxies), settings.GOSUMDB and database
  local lines = {}
  for _, name in ipairs { "GOPROXY", "GOSUMDB", "GONOPROXY", "GONOSUMDB", "GOPRIVATE" } do
    local value = settings[name] or ""
    if value ~= "" then lines[#lines + 1] = name .. "=" .. value .. "\n" end
  end
  grant.policy.files["~/.config/go/env"] = table.concat(lines)
  grant.policy.tools = host.outside_usr(settings.GOROOT)
  return grant:finish()
end
