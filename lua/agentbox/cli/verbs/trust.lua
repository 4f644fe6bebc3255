local api = require "agentbox.api"
local boxes = require "agentbox.cli.boxes"
local ui = require "agentbox.cli.ui"

---@type cli.Verb
return {
  summary = "let a project's policy be used, as it is now",
  usage = "[--revoke] [FILE]",
  description = [[
A policy can mount your folders and read your secrets, and an agent can propose edits to it. So read
it first; 'agentbox explain' lists what it grants. Each later change to it needs trusting again.
FILE is agentbox.lua by default.]],
  options = {
    { name = "revoke", help = "stop trusting it" },
    { name = "directory", short = "C", value = "DIR", help = "the project (default: this folder)" },
  },
  max_arguments = 1,
  examples = { "less agentbox.lua && agentbox trust", "agentbox trust ci/policy.lua" },
  run = function(args)
    local path = args[1] or boxes.folder(args.directory)
    local result = api.call("trust", { path = path, revoke = args.revoke })
    ui.say(args.revoke and "%s is not trusted" or "trusted %s as it is now", result.path)
  end,
}
