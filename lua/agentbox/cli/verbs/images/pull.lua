-- Implements `agentbox pull`, the verb to get an image from a registry, or bring it up to date.
local api = require "agentbox.api"
local flags = require "agentbox.cli.flags"
local options = require "agentbox.cli.options"
local ui = require "agentbox.cli.ui"

---@type cli.Verb
return {
  summary = "get an image from a registry, or bring it up to date",
  usage = "[--ca FILE] [--policy FILE] IMAGE",
  description = "Logins come from Docker's config.json. The policy gives `ca` and `proxy`.",
  options = options.join({ options.JSON }, flags.POLICY),
  max_arguments = 1,
  examples = { "agentbox pull node:22", "agentbox pull --ca corp.pem registry.corp.example/base" },
  run = function(args)
    if not args[1] then ui.fail("pull needs an image, such as node:22") end
    local image = api.call("pull", flags.config(flags.recipe(args)), { name = args[1] })
    if args.json then return ui.json(image) end
    ui.print("%s %s", image.name, image.id)
  end,
}
