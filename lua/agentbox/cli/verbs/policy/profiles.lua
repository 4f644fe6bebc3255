-- Implements `agentbox profiles`, the verb to list the built-in profiles and yours.
local api = require "agentbox.api"
local options = require "agentbox.cli.options"
local ui = require "agentbox.cli.ui"

---@type cli.Verb
return {
  summary = "list the built-in profiles and yours",
  usage = "[--json]",
  description = "'agentbox explain PROFILE' shows what one grants.",
  options = { options.JSON },
  examples = { "agentbox profiles" },
  run = function(args)
    local list, rows = api.call("profiles"), {}
    if args.json then return ui.json(list) end
    for i, profile in ipairs(list) do
      rows[i] = {
        ui.escape(profile.name), ui.path(profile.origin), ui.escape(profile.description or ""),
      }
    end
    ui.table({ "NAME", "FROM", "DESCRIPTION" }, rows)
  end,
}
