-- Implements `agentbox stop`, the verb to stop boxes, keeping their files.
local boxes = require "agentbox.cli.boxes"
local launch = require "agentbox.cli.launch"

---@type cli.Verb
return {
  summary = "stop boxes, keeping their files",
  usage = "[NAME...]",
  max_arguments = math.huge,
  examples = { "agentbox stop web db" },
  run = function(args)
    return boxes.each(args, function(box)
      local info = box:call("inspect")
      if info.state == "stopped" then return end
      box:call("stop")
      box:close()
      launch.wait_for_owner(info)
    end)
  end,
}
