-- Implements `agentbox ls`, the verb to list boxes.
local api = require "agentbox.api"
local loop = require "agentbox.loop"
local options = require "agentbox.cli.options"
local text = require "agentbox.cli.text"
local ui = require "agentbox.cli.ui"

local COLORS = { running = "green", starting = "yellow", stopping = "yellow" }
-- Seconds that running boxes get to count their changes.
local PATIENCE = 2
local HEADINGS = {
  "NAME", "STATE", "IMAGE", "CREATED", "CHANGES", "SIZE", "PORTS", "QUESTIONS", "FOLDER",
}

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

---@param box table  of the listing, which gets the count
local function count_changes(box)
  local handle <close> = api.open(box.name)
  handle.on = {}
  local counting <close> = handle:begin("changes")
  if counting:ends_within(PATIENCE) then
    box.changes, box.changes_current = #counting:wait().files, true
  end
end

---Only a box's guest knows what has changed since the last look. All are asked at once.
---@param list table[]
local function ask_running_boxes(list)
  local tasks = {}
  api.report_to(function() end)
  for _, box in ipairs(list) do
    if box.state == "running" and not box.stalled and box.changes_current == false then
      tasks[#tasks + 1] = loop.background(pcall, count_changes, box)
    end
  end
  for _, task in ipairs(tasks) do task:join() end
end

---@param box table
---@return string
local function changes(box)
  if box.changes_current == nil then return "-" end
  local count = box.changes or 0
  if not box.changes_current and count == 0 then return "?" end
  return count == 0 and "none" or text.count(count, "file") .. (box.changes_current and "" or "?")
end

---@param box table
---@return string
local function ports(box)
  local shown = {}
  for i, port in ipairs(box.ports or {}) do
    shown[i] = ("%d->%d"):format(port.host_port, port.port)
  end
  return shown[1] and table.concat(shown, ",") or "-"
end

---@param box table
---@return string[]
local function row(box)
  return {
    box.name, state(box), image(box), text.age(box.created), changes(box),
    box.size and text.size(box.size) or "-", ports(box),
    (box.questions or 0) > 0 and ui.paint("yellow", box.questions .. " waiting") or "-",
    box.folder and ui.path(box.folder) or "-",
  }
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
  description = [[
CHANGES counts the files that are not exported yet. It has a question mark if the box may have
changed since they were last counted. 'agentbox watch' answers the QUESTIONS.]],
  options = {
    { name = "removed", help = "those that 'agentbox recover' can bring back" },
    { name = "quiet", short = "q", help = "only their names" },
    { name = "all", short = "a", help = "stopped ones too (the default)" },
    options.JSON,
  },
  examples = { "agentbox ls", "agentbox ls --json | jq -r '.[].folder'" },
  run = function(args)
    local list, rows = api.call("list", { removed = args.removed, summary = not args.quiet }), {}
    if args.json then return ui.json(list) end
    if args.removed and not args.quiet then return print_removed(list) end
    ask_running_boxes(list)
    for i, box in ipairs(list) do rows[i] = args.quiet and { box.name } or row(box) end
    ui.table(not args.quiet and HEADINGS or nil, rows)
  end,
}
