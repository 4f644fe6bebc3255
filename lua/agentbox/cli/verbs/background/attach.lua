-- Implements `agentbox attach`, the verb to return to the command that a box is running in the
-- background.
local boxes = require "agentbox.cli.boxes"
local detach_key = require "agentbox.cli.detach_key"
local ending = require "agentbox.cli.ending"
local launch = require "agentbox.cli.launch"
local session = require "agentbox.cli.session"
local ui = require "agentbox.cli.ui"

---@type cli.Verb
return {
  summary = "return to the command that a box is running in the background",
  usage = "[OPTIONS] [NAME]",
  description = [[
A command that has a terminal is redrawn. Ctrl-\ leaves it running again, and so does any signal
that ends this program. If the command ends, its status is ours.]],
  options = { detach_key.OPTION, session.CLIPBOARD },
  max_arguments = 1,
  examples = { "agentbox run -d --name work claude && agentbox attach work" },
  run = function(args)
    local key = detach_key.parse(args.detach_key)
    local box <close> = boxes.open(args[1])
    local info = box:call("inspect")
    if info.state == "starting" then info = box:call("ready") end
    if info.state ~= "running" then
      ui.fail("box %s is not running; 'agentbox logs %s' shows what it printed", box.name, box.name)
    elseif not info.main then
      ui.fail("box %s runs no command to attach to; 'agentbox exec %s' opens a shell in it",
        box.name, box.name)
    end
    local outcome = session.join(box, info.main.tty, args, key and { key = key })
    if outcome.ended == "detached" then return session.say_detached(box.name) end
    if outcome.ended == "interrupted" then return outcome.status end
    local status = session.conclude(ending.explain(box, outcome))
    box:close()
    launch.wait_for_owner(info)
    if info.settings.workspace and boxes.exists(info.name) then
      ui.say("kept box %s; 'agentbox review %s' shows its changes", info.name, info.name)
    end
    return status
  end,
}
