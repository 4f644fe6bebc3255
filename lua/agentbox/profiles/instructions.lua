-- A file that tells an agent of your own about its box
local briefing = require "agentbox.profiles.lib.briefing"

---@param parameters { path?: string }
---@return table policy
return { path = "string" }, function(parameters)
  local path = parameters.path or "/opt/agentbox/instructions.md"
  return { finish = function(settings) return { files = { [path] = briefing.text(settings) } } end }
end
