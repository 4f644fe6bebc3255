-- What the verbs `allow` and `deny` share.
local boxes = require "agentbox.cli.boxes"
local ui = require "agentbox.cli.ui"

local rules = {}

---@type cli.Option[]
rules.OPTIONS = { { name = "save", help = "also remember it for the project's future boxes" } }

---@param action "allow"|"deny"
---@param args cli.Arguments
function rules.change(action, args)
  local name, rule = args[2] and args[1], args[2] or args[1]
  -- A forgotten rule must not turn the box's name into a host.
  if not rule or not name and not rule:find("[.:]") and boxes.exists(rule) then
    ui.fail("%s needs a rule, such as example.com or tcp://db.example:5432", action)
  end
  local box <close> = boxes.open(name)
  local result = box:call(action, rule, { save = args.save })
  local places = { result.applied and "box " .. box.name or nil }
  places[#places + 1] = result.saved and "this project's future boxes" or nil
  ui.say("%s %s for %s", action == "allow" and "allowed" or "denied", result.rule,
    table.concat(places, " and "))
end

return rules
