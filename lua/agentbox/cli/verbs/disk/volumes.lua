-- Implements `agentbox volumes`, the verb to list the disks that outlive boxes, or delete one.
local api = require "agentbox.api"
local boxes = require "agentbox.cli.boxes"
local options = require "agentbox.cli.options"
local text = require "agentbox.cli.text"
local ui = require "agentbox.cli.ui"

---@type cli.Verb
return {
  summary = "list the disks that outlive boxes, or delete one",
  usage = "[--remove NAME] [-C DIR] [--json]",
  options = {
    { name = "remove", value = "NAME", help = "delete a volume of the project, or a shared one" },
    { name = "directory", short = "C", value = "DIR", help = "only those of this project" },
    options.JSON,
  },
  examples = { "agentbox volumes", "agentbox volumes --remove npm" },
  run = function(args)
    -- The folder need not exist any more.
    local folder = args.directory and boxes.absolute(args.directory)
      or args.remove and boxes.folder()
    local list, rows = api.call("volumes", { remove = args.remove, folder = folder }), {}
    if args.json then return ui.json(list) end
    if args.remove then return ui.say("deleted volume %s", args.remove) end
    for i, volume in ipairs(list) do
      rows[i] = {
        ui.escape(volume.name), text.size(volume.size), volume.in_use and "yes" or "no",
        volume.shared and "(shared)" or volume.folder and ui.path(volume.folder) or "-",
      }
    end
    ui.table({ "NAME", "SIZE", "IN USE", "FOLDER" }, rows)
  end,
}
