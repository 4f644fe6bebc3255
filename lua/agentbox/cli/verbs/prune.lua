local api = require "agentbox.api"
local options = require "agentbox.cli.options"
local text = require "agentbox.cli.text"
local ui = require "agentbox.cli.ui"

---@type cli.Verb
return {
  summary = "delete unused images, and the logs and patches of removed boxes",
  usage = "[--builds] [--json]",
  description = "It never touches a box, a volume, or what 'undo' and 'recover' need.",
  options = { { name = "builds", help = "also empty the cache of build steps" }, options.JSON },
  examples = { "agentbox prune", "agentbox prune --builds" },
  run = function(args)
    local result = api.call("prune", { builds = args.builds })
    if args.json then return ui.json(result) end
    ui.print("freed %s", text.size(result.freed))
  end,
}
