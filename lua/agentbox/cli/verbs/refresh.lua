local boxes = require "agentbox.cli.boxes"
local changes = require "agentbox.cli.changes"
local options = require "agentbox.cli.options"
local text = require "agentbox.cli.text"
local ui = require "agentbox.cli.ui"

---@type cli.Verb
return {
  summary = "send your edits into a box",
  usage = "[--json] [NAME]",
  description = [[
Edits on both sides are merged. Where they overlap, both versions stay as they are, and it exits
with 1.]],
  options = { options.JSON },
  max_arguments = 1,
  examples = { "git pull && agentbox refresh web" },
  run = function(args)
    local box <close> = boxes.open(args[1])
    local result = box:call("refresh")
    if args.json then
      ui.json(result)
    else
      ui.print(result.sent[1] and ("Sent %s."):format(text.count(#result.sent, "change"))
        or result.conflicts[1] and "Nothing was sent." or "Nothing to send.")
      changes.say_each(result.conflicts, function(file)
        return ("did not send %s: %s"):format(ui.escape(file.path), ui.escape(file.reason))
      end)
    end
    return result.conflicts[1] and 1 or 0
  end,
}
