-- Implements what the verbs `allow` and `deny` share.
local api = require "agentbox.api"
local boxes = require "agentbox.cli.boxes"
local errors = require "agentbox.errors"
local text = require "agentbox.cli.text"
local ui = require "agentbox.cli.ui"

local rules = {}

---@type cli.Option[]
rules.OPTIONS = {
  { name = "save", help = "also remember it for the project's future boxes; this needs no box" },
  { name = "setup", help = "for the setup phase, in place of the box itself" },
}

---The folder of the newest box that had that name, by its log or by the copy that it left.
---@param name string
---@return string?
local function project_of_removed(name)
  local folder
  for _, list in ipairs { api.call("list", { removed = true }), (api.call("audit_logs")) } do
    for _, box in ipairs(list) do folder = box.name == name and box.folder or folder end
  end
  return folder
end

---A box that named a blocked host has often ended, and been removed, before the user gets to it.
---@param name string?
---@param action "allow"|"deny"
---@param rule string
---@param args cli.Arguments
---@return table result
---@return string? box
local function apply(name, action, rule, args)
  local how = { setup = args.setup, read_only = args.read_only }
  local ok, opened = pcall(boxes.open, name)
  if ok then
    local box <close> = opened
    how.save = args.save
    return box:call(action, rule, how), box.name
  end
  if not errors.is(opened, "ENOENT") then error(opened, 0) end
  how.folder = args.save and (not name and boxes.folder() or name and project_of_removed(name))
  if not how.folder then
    errors.raise("ENOENT", "%s\nfor new boxes, run this in the project: agentbox %s --save %s%s%s",
      tostring(opened), action, args.setup and "--setup " or "",
      args.read_only and "--read-only " or "", text.quote(rule))
  end
  how.rule, how.deny = rule, action == "deny"
  return (api.call("save_rule", how))
end

---@param action "allow"|"deny"
---@param args cli.Arguments
function rules.change(action, args)
  local name, rule = args[2] and args[1], args[2] or args[1]
  -- A forgotten rule must not turn the box's name into a host.
  if not rule or not name and not rule:find("[.:]")
    and (boxes.exists(rule) or project_of_removed(rule)) then
    ui.fail("%s needs a rule, such as example.com or tcp://db.example:5432", action)
  end
  local result, box = apply(name, action, rule, args)
  local places = { result.applied and "box " .. box or nil }
  places[#places + 1] = result.saved and "this project's future boxes" or nil
  ui.say("%s %s%s for %s%s", action == "allow" and "allowed" or "denied", result.rule,
    result.read_only and ", read-only," or "", result.setup and "the setup of " or "",
    table.concat(places, " and "))
  if result.wider_rule then ui.say("the rule %s still allows uploads there", result.wider_rule) end
end

return rules
