local api = require "agentbox.api"
local boxes = require "agentbox.cli.boxes"
local ui = require "agentbox.cli.ui"

---@type cli.Verb
return {
  summary = "bring back a box that was removed automatically",
  usage = "[NAME]",
  description = "Such boxes are kept for a week. 'agentbox ls --removed' lists them.",
  max_arguments = 1,
  examples = { "agentbox recover my-project" },
  run = function(args)
    local name = boxes.name(args[1], { removed = true })
    local box = api.call("recover", name)
    ui.say("recovered box %s", box and box.name or name)
  end,
}
