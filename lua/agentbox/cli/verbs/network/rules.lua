-- Implements `agentbox rules`, the verb to list the rules that are saved for this project, or to
-- forget one.
local api = require "agentbox.api"
local boxes = require "agentbox.cli.boxes"
local options = require "agentbox.cli.options"
local ui = require "agentbox.cli.ui"

---@type cli.Verb
return {
  summary = "list the rules that are saved for this project, or forget one",
  usage = "[--forget RULE] [--setup] [-C DIR] [--json]",
  description = [[
These are the rules of 'allow --save' and 'deny --save', and the answers that 'watch' has kept for
the project. A running box keeps a forgotten rule until it stops.]],
  options = {
    { name = "forget", value = "RULE", help = "delete this rule" },
    { name = "setup", help = "the rule to forget is one of the setup phase" },
    { name = "directory", short = "C", value = "DIR", help = "the project (default: this folder)" },
    options.JSON,
  },
  examples = { "agentbox rules", "agentbox rules --forget docs.example.com" },
  run = function(args)
    local folder, rows = boxes.folder(args.directory), {}
    local list =
      api.call("saved_rules", { folder = folder, forget = args.forget, setup = args.setup })
    if args.json then return ui.json(list) end
    if args.forget then return ui.say("forgot %s for this project's future boxes", args.forget) end
    if not list[1] then return ui.say("no rule is saved for %s", ui.path(folder)) end
    for i, each in ipairs(list) do
      rows[i] = { ui.escape(each.rule), each.verdict .. (each.read_only and ", read-only" or ""),
        each.setup and "setup" or "box" }
    end
    ui.table({ "RULE", "VERDICT", "FOR" }, rows)
  end,
}
