-- Implements `agentbox ls`, the verb to list boxes.
local api = require "agentbox.api"
local options = require "agentbox.cli.options"
local text = require "agentbox.cli.text"
local ui = require "agentbox.cli.ui"

local COLORS = { running = "green", starting = "yellow", stopping = "yellow" }

---@param box table
---@return string
local function state(box)
  if box.state == "stopped" and box.ended and box.ended ~= "stopped" then
    return ui.paint("red", ("stopped (%s)"):format(box.ended))
  end
  if box.stalled then return ui.paint("red", box.state .. " (stalled)") end
  return COLORS[box.state] and ui.paint(COLORS[box.state], box.state) or box.state
end

---@param box table
---@return string
local function image(box)
  local name = box.settings and box.settings.image or "-"
  return ui.escape(type(name) == "table" and next(name) or name)
end

---@param list table[]
local function print_removed(list)
  local rows = {}
  for i, box in ipairs(list) do
    rows[i] = { box.name, text.short_id(box.id), text.age(box.removed_ms // 1000),
      text.size(box.size), box.folder and ui.path(box.folder) or "-" }
  end
  ui.table({ "NAME", "ID", "REMOVED", "SIZE", "FOLDER" }, rows)
end

---@type cli.Verb
return {
  summary = "list boxes",
  usage = "[--removed] [-q] [--json]",
  options = {
    { name = "removed", help = "those that 'agentbox recover' can bring back" },
    { name = "quiet", short = "q", help = "only their names" },
    { name = "all", short = "a", help = "stopped ones too (the default)" },
    options.JSON,
  },
  examples = { "agentbox ls", "agentbox ls --json | jq -r '.[].folder'" },
  run = function(args)
    local list, rows = api.call("list", { removed = args.removed }), {}
    if args.json then return ui.json(list) end
    if args.removed and not args.quiet then return print_removed(list) end
    for i, box in ipairs(list) do
      rows[i] = args.quiet and { box.name } or {
        box.name, state(box), image(box), text.age(box.created),
        box.folder and ui.path(box.folder) or "-",
      }
    end
    ui.table(not args.quiet and { "NAME", "STATE", "IMAGE", "CREATED", "FOLDER" } or nil, rows)
  end,
}
