-- Parses and formats the URLs of registries.
local url = {}

---@class profiles.Url
---@field scheme string
---@field authority string  the host, and the port if one was given
---@field host string
---@field target string  "HOST:PORT", for a rule
---@field path string  without a final "/"
---@field to? string  for a rule, if it is on the host's loopback
---@field user? string
---@field password? string

---@param text string
---@return string
function url.unescape(text)
  return (text:gsub("%%(%x%x)", function(hex) return string.char(tonumber(hex, 16)) end))
end

---@param text string
---@return string
function url.escape(text)
  return (text:gsub("[^%w._~-]", function(c) return ("%%%02X"):format(c:byte()) end))
end

---Gives nil for what a rule cannot name or a box cannot reach. No part but the login needs quoting
---in a configuration file.
---@param text any
---@param loopback? boolean  accept the host's loopback, which the box calls localhost
---@return profiles.Url?
function url.parse(text, loopback)
  if type(text) ~= "string" then return nil end
  local scheme, whole, path = text:match("^(https?)://([^/]+)([%w/._~%%+@:=-]*)$")
  if not scheme then return nil end
  local login, authority = whole:match("^(.*)@(.*)$")
  authority = (authority or whole):lower()
  local host, port = authority:match("^(%w[%w._-]*):?(%d*)$")
  if not host then host, port = authority:match("^(%[::1%]):?(%d*)$") end
  if not host then return nil end
  local is_local = host == "localhost" or host:find("^127%.[%d.]+$") or host == "0.0.0.0"
    or host == "[::1]"
  if is_local and not loopback then return nil end
  local to = is_local and (host == "0.0.0.0" and "127.0.0.1" or host) or nil
  if to then host, authority = "localhost", "localhost" .. authority:sub(#host + 1) end
  local user, password = (login or ""):match("^([^:]*):?(.*)$")
  return {
    scheme = scheme,
    authority = authority,
    host = host,
    to = to,
    target = host .. ":" .. (port ~= "" and port or scheme == "https" and "443" or "80"),
    path = path:gsub("/+$", ""),
    user = login and url.unescape(user),
    password = password ~= "" and url.unescape(password) or nil,
  }
end

local MIN_TOKEN = 16 -- as in lookup.c, which caches no address that may hold one

---Whether it is like "release", "PyPI", "ubuntu2204", "20240131" or "MyPackages".
---@param text string
---@return boolean
local function is_word(text)
  local letters, digits = text:match("^(%a*)(%d*)$")
  if #text <= 5 then return true end
  if not letters or #digits > 8 then return false end
  if not letters:find("%l") then return #letters <= 12 end
  return not letters:gsub("%u%l%l+", "-"):gsub("%u%l", "-", 1):find("%u")
end

---Whether a segment of a path looks random, as a token does and a name does not.
---@param segment string
---@return boolean
function url.is_token(segment)
  if #segment < MIN_TOKEN or segment:find("[^%w_=.~-]") or not segment:find("[%u%d]") then
    return false
  end
  for part in segment:gmatch("%w+") do
    if not is_word(part) then return true end
  end
  return false
end

---@param address profiles.Url
---@return boolean
function url.has_token(address)
  for segment in address.path:gmatch("[^/]+") do
    if url.is_token(segment) then return true end
  end
  return false
end

---Without its login, unless one is given.
---@param address profiles.Url
---@param user? string
---@param password? string
---@return string
function url.format(address, user, password)
  local login = ""
  if user then
    if not user:find("^%${[%w_]+}$") then user = url.escape(user) end
    login = ("%s:%s@"):format(user, password or "")
  end
  return ("%s://%s%s%s"):format(address.scheme, login, address.authority, address.path)
end

return url
