-- Implements `agentbox start`, the verb to start a stopped box in the background.
local boxes = require "agentbox.cli.boxes"
local errors = require "agentbox.errors"
local launch = require "agentbox.cli.launch"

---@param name string
---@return boolean
local function is_running(name)
  local box <close> = boxes.open(name)
  local info = box:call("inspect")
  if info.state == "starting" then info = box:call("ready") end
  if info.state ~= "running" then launch.wait_for_owner(info) end
  return info.state == "running"
end

---@type cli.Verb
return {
  summary = "start a stopped box in the background",
  usage = "[NAME]",
  description = "It starts with the options of its last run, and runs no command.",
  max_arguments = 1,
  examples = { "agentbox start web && agentbox exec web -- make test" },
  run = function(args)
    local name = boxes.name(args[1])
    if is_running(name) then return end
    local ok, err = pcall(launch.start, { options = { name = name }, detach = true })
    if not ok and not (errors.is(err, "EBUSY") and is_running(name)) then error(err, 0) end
  end,
}
