local rules = require "agentbox.cli.rules"

---@type cli.Verb
return {
  summary = "let a running box reach a host",
  usage = "[--save] [NAME] RULE[=ADDRESS:PORT]",
  options = rules.OPTIONS,
  max_arguments = 2,
  examples = {
    "agentbox allow my-project docs.example.com",
    "agentbox allow --save '*.example.org'",
    "agentbox allow tcp://db.test:5432=127.0.0.1:5432",
  },
  run = function(args) rules.change("allow", args) end,
}
