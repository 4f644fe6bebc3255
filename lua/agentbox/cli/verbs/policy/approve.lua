-- Implements `agentbox approve`, the verb to answer a question about what this project's boxes may
-- get.
local api = require "agentbox.api"
local approvals = require "agentbox.cli.approvals"
local boxes = require "agentbox.cli.boxes"
local options = require "agentbox.cli.options"
local terminal = require "agentbox.cli.terminal"
local ui = require "agentbox.cli.ui"

local ANSWERS = { [true] = "yes", [false] = "no" }

---@type cli.Verb
return {
  summary = "answer a question about what this project's boxes may get",
  usage = "[--revoke] [-C DIR] [--json] [ID]",
  description = [[
Some things go into a box only if you say so, such as a token that git tracks. A start on a terminal
asks once. Any other takes the answer to be no, and prints the question's ID, with which this says
yes. Without an ID it lists the project's questions, and on a terminal asks the open ones.]],
  options = {
    { name = "revoke", help = "answer no; boxes keep what they already have" },
    { name = "directory", short = "C", value = "DIR", help = "the project (default: this folder)" },
    options.JSON,
  },
  max_arguments = 1,
  examples = { "agentbox approve", "agentbox approve 3fa9c1d27b40" },
  run = function(args)
    local folder, id = boxes.folder(args.directory), args[1]
    if args.revoke and not id then ui.fail("--revoke needs an ID; 'agentbox approve' has them") end
    if not id and not args.json and terminal.interactive() then approvals.ask_open(folder) end
    local approved = id and not args.revoke
    local list = api.call("approvals", { folder = folder, id = id, approved = approved })
    if args.json then return ui.json(list) end
    if not list[1] then return ui.say("nothing has been asked about %s", ui.path(folder)) end
    local rows = {}
    for _, each in ipairs(list) do
      if not id or each.id == id then
        rows[#rows + 1] = { each.id, ANSWERS[each.approved] or "-", each.question }
      end
    end
    ui.table({ "ID", "ANSWER", "QUESTION" }, rows)
  end,
}
