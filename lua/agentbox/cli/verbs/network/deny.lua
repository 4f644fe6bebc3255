-- Implements `agentbox deny`, the verb to cut a running box off from a host.
local rules = require "agentbox.cli.rules"

---@type cli.Verb
return {
  summary = "cut a running box off from a host",
  usage = "[OPTIONS] [NAME] RULE",
  description = "Open connections that the rule covers are closed.",
  options = rules.OPTIONS,
  max_arguments = 2,
  examples = { "agentbox deny my-project gist.github.com" },
  run = function(args) rules.change("deny", args) end,
}
