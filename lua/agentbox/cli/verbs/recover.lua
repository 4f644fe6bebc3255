local api = require "agentbox.api"
local boxes = require "agentbox.cli.boxes"
local ui = require "agentbox.cli.ui"

---@type cli.Verb
return {
  summary = "bring back a box that was removed automatically",
  usage = "[NAME]",
  description = [[
Such boxes are kept for a week, and 'agentbox ls --removed' lists them. Without a name, it is the
newest of this folder.]],
  max_arguments = 1,
  examples = { "agentbox recover my-project" },
  run = function(args)
    local name = args[1] or boxes.last_removed()
    if not name then
      ui.fail("this folder has no removed box; name one ('agentbox ls --removed' lists them)")
    end
    local box = api.call("recover", name)
    ui.say("recovered box %s", box and box.name or name)
  end,
}
