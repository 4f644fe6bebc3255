-- What the verbs `allow` and `deny` share.
local boxes = require "agentbox.cli.boxes"
local errors = require "agentbox.errors"
local text = require "agentbox.cli.text"
local ui = require "agentbox.cli.ui"

local rules = {}

---@type cli.Option[]
rules.OPTIONS = { { name = "save", help = "also remember it for the project's future boxes" } }

---A box that named a blocked host has often ended, and been removed, before the user gets to it.
---@param name string?
---@param action "allow"|"deny"
---@param rule string
---@return agentbox.Handle
local function open(name, action, rule)
  local ok, box = pcall(boxes.open, name)
  if ok then return box end
  if errors.is(box, "ENOENT") then
    errors.raise("ENOENT",
      "%s\nfor new boxes, put it in agentbox.lua, or use: agentbox run --%s %s", tostring(box),
      action, text.quote(rule))
  end
  error(box, 0)
end

---@param action "allow"|"deny"
---@param args cli.Arguments
function rules.change(action, args)
  local name, rule = args[2] and args[1], args[2] or args[1]
  -- A forgotten rule must not turn the box's name into a host.
  if not rule or not name and not rule:find("[.:]") and boxes.exists(rule) then
    ui.fail("%s needs a rule, such as example.com or tcp://db.example:5432", action)
  end
  local box <close> = open(name, action, rule)
  local result = box:call(action, rule, { save = args.save })
  local places = { result.applied and "box " .. box.name or nil }
  places[#places + 1] = result.saved and "this project's future boxes" or nil
  ui.say("%s %s for %s", action == "allow" and "allowed" or "denied", result.rule,
    table.concat(places, " and "))
end

return rules
