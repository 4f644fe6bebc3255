-- Says whether a script seems to have a login written into it. Known tokens are also found as the
-- box reads a file, but a password has no format.
local host = require "agentbox.profiles.lib.host"

local MAX_REST = 4096
local NAMES = { "token", "secret", "passw", "apikey", "api_key", "_key", "credential" }

-- Values that are written out: no variable, command or path.
local WORD = "%w" .. ("[%w_+/=!@#-]"):rep(5) .. "+[%s\"';]"
local QUOTED = "[\"']%w" .. ("[^%s\"']"):rep(5) .. "+[\"']"
local ARGUMENT = "[\"']?%w[^%s\"']*"

-- A word, and a pattern for what follows it that captures the value. Prose and code fit most of
-- them too, so a value must also have a digit, or what `needs` says.
local FORMS = {
  { "bearer ", "([%w._-]+)" },
  { "--passw", "%a* +(" .. ARGUMENT .. ")" },
  { "--token", " +(" .. ARGUMENT .. ")" },
  { "sshpass", " +%-p *(" .. ARGUMENT .. ")" },
  { "mysql", "[^\n]- %-p(" .. ARGUMENT .. ")" },
  { "curl", "[^\n]- %-%-?us?e?r? *[\"']?[^%s:]+:(" .. ARGUMENT .. ")" },
}
for _, name in ipairs(NAMES) do
  FORMS[#FORMS + 1] = { name, "%a?%a?%a?=[\"']?(" .. WORD .. ")", needs = "." }
  FORMS[#FORMS + 1] = { name, "[%w_]*=(" .. WORD .. ")" }
  FORMS[#FORMS + 1] = { name, "[%w_]*[\"']? *[=:]>? *(" .. QUOTED .. ")" }
end

---@param script string
---@return boolean
return function(script)
  if script:find("://", 1, true) and script:find("://[^%s/:@$]+:[^%s/@${%%]+@") then return true end
  local lower = script:lower() .. "\n"
  for _, form in ipairs(FORMS) do
    local _, last = lower:find(form[1], 1, true)
    while last do
      local value = lower:sub(last + 1, last + MAX_REST):match("^" .. form[2])
      if value and value:find(form.needs or "%d") then return true end
      _, last = lower:find(form[1], last + 1, true)
    end
  end
  return host.holds_token(script)
end
