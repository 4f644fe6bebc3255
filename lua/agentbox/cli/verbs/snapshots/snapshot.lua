-- Implements `agentbox snapshot`, the verb to save a box's memory and disks.
local boxes = require "agentbox.cli.boxes"
local options = require "agentbox.cli.options"
local text = require "agentbox.cli.text"
local ui = require "agentbox.cli.ui"

---@type cli.Verb
return {
  summary = "save a box's memory and disks",
  usage = "[--replace] [--json] [NAME] [TAG]",
  description = "The box runs on. Of a stopped box, only the disks are saved. Without a TAG, "
    .. "snapshots are numbered. The tag is printed.",
  options = { { name = "replace", help = "replace a snapshot that has this tag" }, options.JSON },
  max_arguments = 2,
  examples = { "agentbox snapshot web before-upgrade" },
  run = function(args)
    local box <close> = boxes.open(args[1])
    local snapshot = box:call("snapshot", { tag = args[2], replace = args.replace })
    if args.json then return ui.json(snapshot) end
    ui.say("saved the %s of %s (%s)", snapshot.memory and "memory and disks" or "disks", box.name,
      text.size(snapshot.size))
    ui.print("%s", snapshot.tag)
  end,
}
