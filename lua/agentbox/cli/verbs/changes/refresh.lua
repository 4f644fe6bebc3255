-- Implements `agentbox refresh`, the verb to send your edits into a box.
local api = require "agentbox.api"
local approvals = require "agentbox.cli.approvals"
local boxes = require "agentbox.cli.boxes"
local changes = require "agentbox.cli.changes"
local options = require "agentbox.cli.options"
local terminal = require "agentbox.cli.terminal"
local text = require "agentbox.cli.text"
local ui = require "agentbox.cli.ui"

---On a terminal it puts the questions that came up, and then sends what the answers let in.
---@param box agentbox.Handle
---@return table result
local function refresh(box)
  if not terminal.interactive() then return (box:call("refresh")) end
  api.report_to(function(kind, value)
    if not (value and value.approval) then ui.report(kind, value) end
  end)
  local result = box:call("refresh")
  if not approvals.ask_open(box:call("inspect").settings.workspace.path) then return result end
  local second = box:call("refresh")
  second.sent = table.move(second.sent, 1, #second.sent, #result.sent + 1, result.sent)
  return second
end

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
    local result = refresh(box)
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
