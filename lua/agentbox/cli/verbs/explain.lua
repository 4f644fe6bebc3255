local api = require "agentbox.api"
local flags = require "agentbox.cli.flags"
local options = require "agentbox.cli.options"
local text = require "agentbox.cli.text"
local ui = require "agentbox.cli.ui"

---@param settings table
---@return string
local function machine(settings)
  local image = type(settings.image) == "string" and settings.image or api.to_json(settings.image)
  return ("%s image, %s, %s of memory, %s of disk"):format(ui.escape(image),
    text.count(settings.cpus, "processor"), text.size(settings.memory), text.size(settings.disk))
end

---@type cli.Verb
return {
  summary = "list all that the policy grants, and where each grant comes from",
  usage = "[OPTIONS] [PROFILE]",
  description = [[
It takes the policy options of 'agentbox run', and starts no box. It also explains a policy that you
have not trusted yet, so that you can see what trusting it would grant.]],
  options = options.join({ options.JSON }, flags.POLICY),
  unavailable = flags.UNAVAILABLE,
  max_arguments = 1,
  examples = { "agentbox explain", "agentbox explain --policy ci.lua --offline" },
  run = function(args)
    local config = flags.config(flags.recipe(args, args[1]))
    local result, rows = api.call("explain", config, { untrusted = true }), {}
    for _, file in ipairs(result.untrusted) do
      ui.say("%s is not trusted yet; this is what it would grant after 'agentbox trust'", file.path)
    end
    if args.json then return ui.json(result) end
    for i, grant in ipairs(result.grants) do
      rows[i] = { grant.kind, grant.text, ui.paint("dim", ui.path(grant.origin or "")) }
    end
    ui.table({ "KIND", "GRANT", "FROM" }, rows)
    ui.print("\nThe machine: %s.", machine(result.settings))
  end,
}
