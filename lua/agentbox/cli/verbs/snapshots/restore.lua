-- Implements `agentbox restore`, the verb to take a box back to a snapshot.
local boxes = require "agentbox.cli.boxes"
local errors = require "agentbox.errors"
local launch = require "agentbox.cli.launch"
local ui = require "agentbox.cli.ui"

---@param box agentbox.Handle
---@param tag string
---@return boolean
local function has_memory(box, tag)
  for _, snapshot in ipairs((box:call("snapshots"))) do
    if snapshot.tag == tag then return snapshot.memory end
  end
  return false
end

---@type cli.Verb
return {
  summary = "take a box back to a snapshot",
  usage = "[--force] NAME TAG",
  description = "Its processes go on from where they were; a stopped box is started in the "
    .. "background for that. It refuses while that would lose work that has not been exported.",
  options = { { name = "force", short = "f", help = "discard unexported work" } },
  max_arguments = 2,
  examples = { "agentbox restore web before-upgrade" },
  run = function(args)
    local name, tag = args[1], args[2]
    if not tag then
      ui.fail("restore needs a box and a tag; 'agentbox snapshots %s' lists them", name or "NAME")
    end
    local box <close> = boxes.open(name)
    local info = box:call("restore", tag, { force = args.force })
    if info.state == "stopped" and has_memory(box, tag) then
      box:close()
      local ok, err = pcall(launch.start, { options = { name = name }, detach = true })
      if not ok and not errors.is(err, "EBUSY") then error(err, 0) end
    end
    ui.say("restored %s to %s", name, tag)
  end,
}
