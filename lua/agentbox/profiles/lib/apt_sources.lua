-- Gives the `host` image the archives of the host's APT: their addresses without logins, their
-- public keys and their package lists.
local host = require "agentbox.profiles.lib.host"
local host_tools = require "agentbox.profiles.lib.host_tools"
local url = require "agentbox.profiles.lib.url"

local LISTS = "/var/lib/apt/lists/"

---A sources file without comments and logins. An entry that the box cannot use is left out.
---@param text string
---@param is_deb822 boolean
---@param reachable fun(address: string): string?
---@return string
local function rewrite(text, is_deb822, reachable)
  local kept = {}
  text = ("\n" .. text):gsub(is_deb822 and "\n#[^\n]*" or "#[^\n]*", "")
  for entry in (text .. "\n\n"):gmatch(is_deb822 and "(%S.-\n)[ \t]*\n" or "(%S[^\n]*\n)") do
    local usable = false
    entry = entry:gsub("%f[%S]%a[%w+.-]*:/%S*", function(address)
      local plain = reachable(address)
      usable = usable or plain ~= nil
      return plain or ""
    end)
    if usable then kept[#kept + 1] = entry end
  end
  return table.concat(kept, is_deb822 and "\n" or "")
end

---@class profiles.AptHost
---@field etc string  with a final "/"
---@field lists string  likewise
---@field archives profiles.Url[]  those that the box may reach

---@param apt profiles.AptHost
---@return table
return function(apt)
  local tools, allowed, prefixes = host_tools(), {}, {}
  for _, address in ipairs(apt.archives) do
    if not url.has_token(address) then
      allowed[url.format(address)] = true
      prefixes[#prefixes + 1] = (address.authority .. address.path .. "/"):gsub("_", "%%5f")
        :gsub("/", "_")
    end
  end
  local function reachable(text)
    -- Debian's cloud images name a file that lists mirrors.
    local mirrors = text:match("^mirror%+file:(/.*)")
    local address = url.parse(mirrors and ("\n" .. host.text(mirrors)):match("\n(http%S+)") or text)
    return address and allowed[url.format(address)] and url.format(address)
  end

  local names = { "sources.list" }
  for _, name in ipairs(host.list(apt.etc .. "sources.list.d")) do
    if name:find("%.list$") or name:find("%.sources$") then
      names[#names + 1] = "sources.list.d/" .. name
    end
  end
  for _, name in ipairs(names) do
    local text = rewrite(host.text(apt.etc .. name), name:find("%.sources$") ~= nil, reachable)
    if text ~= "" then tools:put("/etc/apt/" .. name, { text = text }) end
    for _, extension in ipairs { "gpg", "asc", "pgp" } do
      for key in text:gmatch("[=,%s](/[^%s,%]]+%." .. extension .. ")") do tools:add(key, key) end
    end
  end
  tools:add(apt.etc .. "trusted.gpg", "/etc/apt/trusted.gpg")
  for _, name in ipairs(host.list(apt.etc .. "trusted.gpg.d")) do
    tools:add(apt.etc .. "trusted.gpg.d/" .. name, "/etc/apt/trusted.gpg.d/" .. name)
  end
  for _, name in ipairs(host.list(apt.lists)) do
    for _, prefix in ipairs(prefixes) do
      if name:sub(1, #prefix) == prefix then tools:add(apt.lists .. name, LISTS .. name) end
    end
  end
  return tools:finish "APT's files"
end
