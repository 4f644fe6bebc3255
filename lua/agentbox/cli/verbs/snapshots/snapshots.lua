-- Implements `agentbox snapshots`, the verb to list a box's snapshots, or delete one.
local boxes = require "agentbox.cli.boxes"
local options = require "agentbox.cli.options"
local text = require "agentbox.cli.text"
local ui = require "agentbox.cli.ui"

---@type cli.Verb
return {
  summary = "list a box's snapshots, or delete one",
  usage = "[--remove TAG] [--json] [NAME]",
  options = { { name = "remove", value = "TAG", help = "delete this snapshot" }, options.JSON },
  max_arguments = 1,
  examples = { "agentbox snapshots web", "agentbox snapshots web --remove before-upgrade" },
  run = function(args)
    local box <close> = boxes.open(args[1])
    local list, rows = box:call("snapshots", { remove = args.remove }), {}
    if args.json then return ui.json(list) end
    if args.remove then return ui.say("deleted snapshot %s of %s", args.remove, box.name) end
    for i, snapshot in ipairs(list) do
      rows[i] = {
        snapshot.tag, text.age(snapshot.created), text.size(snapshot.size),
        snapshot.error and ui.paint("red", snapshot.error)
          or snapshot.memory and "memory and disks" or "disks",
      }
    end
    ui.table({ "TAG", "CREATED", "SIZE", "HOLDS" }, rows)
  end,
}
