-- Implements `agentbox rm`, the verb to stop and delete boxes.
local api = require "agentbox.api"
local boxes = require "agentbox.cli.boxes"
local ending = require "agentbox.cli.ending"
local errors = require "agentbox.errors"
local launch = require "agentbox.cli.launch"
local ui = require "agentbox.cli.ui"

---It asks nothing else of the box's owner, which a forced removal can do without.
---@param box agentbox.Handle
---@param info table?  from the listing
---@param args cli.Arguments
local function remove(box, info, args)
  if info and info.stalled and args.all and not args.force then
    ui.fail("the owner of box %s is suspended; 'agentbox rm --force %s' removes the box without it",
      box.name, box.name)
  end
  local ok, result = pcall(box.call, box, "remove",
    { force = args.force, keep_leftovers = not args.force })
  local err = not ok and result or {}
  if errors.is(err, "EUNSAVED") and not err.message:find("--force", 1, true) then
    err.message = ("%s\ntake it with 'agentbox export %s', or discard it with"
      .. " 'agentbox rm --force %s'"):format(err.message, box.name, box.name)
  end
  if errors.is(err, "EUNSAVED") and (args.all or args[2]) then
    err.message = ("kept %s: %s"):format(box.name, err.message)
  end
  if not ok then error(err, 0) end
  local leftovers = ending.describe_leftovers(box.name, result)
  if leftovers then ui.say(leftovers) end
  box:close()
  if info then launch.wait_for_owner(info) end
end

---@param word string  a removed box's name or id
---@param args cli.Arguments
---@return boolean done
local function discard(word, args)
  if not args.force then
    ui.say("box %s was removed already, and may hold work; 'agentbox recover %s' brings it back,"
      .. " and --force deletes it for good", word, word)
    return false
  end
  local ok, err = pcall(api.call, "discard", word)
  if not ok and (not errors.is(err) or errors.is(err, "EINTERRUPTED")) then error(err, 0) end
  if not ok then ui.say(tostring(err)) end
  return ok
end

---Each name once: those typed, all that are listed, or that of the folder's box.
---@param args cli.Arguments
---@param list table[]
---@return string[]
local function chosen(args, list)
  if args.all and args[1] then ui.fail("--all takes no names") end
  if args.removed and not (args.all or args[1]) then ui.fail("--removed needs a name, or --all") end
  local names, seen = {}, {}
  for i = 1, args.all and #list or math.max(#args, 1) do
    local name = args.all and list[i].name or boxes.name(args[i])
    if not seen[name] then seen[name], names[#names + 1] = true, name end
  end
  return names
end

---@type cli.Verb
return {
  summary = "stop and delete boxes",
  usage = "[--force] [--all] [--removed] [NAME...]",
  description = [[
It refuses while a box has work that has not been exported. If the box made other things, such as
ignored files, it names them and leaves a copy for 'agentbox recover'. With --force it leaves none,
and also deletes the copy that a removed box left, by its name or its id.]],
  options = {
    { name = "force", short = "f", help = "delete unexported work too, and wait for no owner" },
    { name = "all", short = "a", help = "every box, of every folder" },
    { name = "removed", help = "only those that 'agentbox recover' can bring back" },
  },
  max_arguments = math.huge,
  examples = {
    "agentbox export web --yes && agentbox rm web", "agentbox rm --force scratch",
    "agentbox rm --all", "agentbox rm --force --removed --all",
  },
  run = function(args)
    local list, by_name, live, status = api.call("list", { removed = args.removed }), {}, {}, 0
    for _, info in ipairs(args.removed and {} or list) do by_name[info.name] = info end
    for _, name in ipairs(chosen(args, list)) do
      if not args.removed
        and (by_name[name] or not boxes.called(api.call("list", { removed = true }), name)[1]) then
        live[#live + 1] = name
      elseif not discard(name, args) then
        status = 125
      end
    end
    return math.max(status,
      live[1] and boxes.each(live, function(box) remove(box, by_name[box.name], args) end) or 0)
  end,
}
