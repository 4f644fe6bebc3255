-- Implements `agentbox allow`, the verb to let a running box reach a host.
local options = require "agentbox.cli.options"
local rules = require "agentbox.cli.rules"

---@type cli.Verb
return {
  summary = "let a running box reach a host",
  usage = "[OPTIONS] [NAME] RULE[=ADDRESS:PORT]",
  options = options.join(rules.OPTIONS,
    { { name = "read-only", help = "only GET and HEAD, with no body" } }),
  max_arguments = 2,
  examples = {
    "agentbox allow my-project docs.example.com",
    "agentbox allow --save '*.example.org'",
    "agentbox allow --save --setup --read-only files.example.com",
    "agentbox allow tcp://db.test:5432=127.0.0.1:5432",
  },
  run = function(args) rules.change("allow", args) end,
}
