-- Implements `agentbox explain`, the verb to list all that the policy grants, and where each grant
-- comes from.
local account = require "agentbox.cli.account"
local api = require "agentbox.api"
local flags = require "agentbox.cli.flags"
local options = require "agentbox.cli.options"
local ui = require "agentbox.cli.ui"

---@type cli.Verb
return {
  summary = "list all that the policy grants, and where each grant comes from",
  usage = "[OPTIONS] [PROFILE]",
  description = [[
It takes the policy options of 'agentbox run', and starts no box. It also explains a policy that you
have not trusted yet, so that you can see what trusting it would grant.

It warns when the box has private data, untrusted content and a way out, all at once.]],
  options = options.join({ options.JSON }, flags.POLICY),
  max_arguments = 1,
  examples = { "agentbox explain", "agentbox explain --policy ci.lua --offline" },
  run = function(args)
    local config = flags.config(flags.recipe(args, args[1]))
    local result = api.call("explain", config, { untrusted = true, dependencies = true })
    for _, file in ipairs(result.untrusted) do
      ui.say("%s is not trusted yet; this is what it would grant after 'agentbox trust'", file.path)
    end
    if not args.json then return account.print(result) end
    result.heads, result.tighten = account.sort(result)
    ui.json(result)
  end,
}
