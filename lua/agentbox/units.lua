-- Durations and sizes as a policy writes them.
local errors = require "agentbox.errors"

local units = {}

local MILLISECONDS = { ms = 1, s = 1000, m = 60 * 1000, h = 3600 * 1000, d = 86400 * 1000 }
local BYTES = { [""] = 1, k = 1 << 10, m = 1 << 20, g = 1 << 30, t = 1 << 40 }

---@param duration number|string  seconds, or such as "500ms", "90s" and "1h30m"
---@param what string  for the message
---@return integer
function units.milliseconds(duration, what)
  local total = (tonumber(duration) or 0) * 1000
  if type(duration) == "string" and not tonumber(duration) then
    local rest = duration:lower():gsub("(%d+%.?%d*)%s*(%l+)%s*", function(amount, unit)
      if not MILLISECONDS[unit] then return nil end
      total = total + tonumber(amount) * MILLISECONDS[unit]
      return ""
    end)
    if rest ~= "" then total = 0 end
  end
  local whole = total > 0 and math.tointeger(math.ceil(total))
  if not whole then
    errors.raise("EINVAL", "%s must be a duration such as 90s, 10m or 2h, not '%s'", what, duration)
  end
  return whole --[[@as integer]]
end

---@param size number|string  bytes, or such as "64K"
---@param what string  for the message
---@return integer
function units.bytes(size, what)
  local amount, unit = tostring(size):lower():match("^(%d+%.?%d*)%s*([kmgt]?)i?b?$")
  local whole = amount and math.tointeger(math.floor(tonumber(amount) * BYTES[unit]))
  if not whole then
    errors.raise("EINVAL", "%s must be a size such as 4096 or 64K, not '%s'", what, size)
  end
  return whole --[[@as integer]]
end

return units
