-- Implements `agentbox images`, the verb to list the stored images, or forget one.
local api = require "agentbox.api"
local options = require "agentbox.cli.options"
local text = require "agentbox.cli.text"
local ui = require "agentbox.cli.ui"

---@type cli.Verb
return {
  summary = "list the stored images, or forget one",
  usage = "[--remove NAME] [--json]",
  options = {
    { name = "remove", value = "NAME", help = "forget a name; 'prune' then frees the space" },
    options.JSON,
  },
  examples = { "agentbox images", "agentbox images --remove node:22 && agentbox prune" },
  run = function(args)
    local list, rows = api.call("images", { remove = args.remove }), {}
    table.sort(list, function(a, b) return a.name < b.name end)
    if args.json then return ui.json(list) end
    if args.remove then return ui.say("forgot %s; 'agentbox prune' frees it", args.remove) end
    for i, image in ipairs(list) do
      rows[i] = {
        ui.escape(image.name), ui.escape(image.id:sub(#"sha256:" + 1):sub(1, 12)),
        text.size(image.size), os.date("%Y-%m-%d %H:%M", image.added),
      }
    end
    ui.table({ "NAME", "ID", "SIZE", "ADDED" }, rows)
  end,
}
