-- Implements `agentbox wait`, the verb to wait until a box has stopped, and give its command's
-- status.
local api = require "agentbox.api"
local boxes = require "agentbox.cli.boxes"
local ending = require "agentbox.cli.ending"
local options = require "agentbox.cli.options"
local records = require "agentbox.cli.records"
local session = require "agentbox.cli.session"
local ui = require "agentbox.cli.ui"

---How the box's last run ended, by its audit log, which is there even when the box is gone.
---@param name string
---@param path string
---@return cli.Outcome
local function last_outcome(name, path)
  local log <close> = records.open(path)
  local command, stop
  for record in records.each(log) do
    if record.kind == "box" and (record.event == "start" or record.event == "ready") then
      command, stop = nil, nil
    end
    if record.kind == "box" and record.event == "stop" then stop = record end
    if record.kind == "exec" and record.main then command = record end
  end
  local by_itself = command and (command.ended == "exit" or command.ended == "not_started")
  stop = stop or { ended = "crashed", error = "the box's owner process ended unexpectedly" }
  if command and command.exit and (by_itself or stop.ended == "stopped") then
    return { status = command.exit, ended = command.ended, oom_killed = command.oom_killed }
  end
  if not command and stop.ended == "stopped" then return { status = 0, ended = "stopped" } end
  return ending.of_box { name = name, ended = stop.ended, error = stop.error }
end

---@type cli.Verb
return {
  summary = "wait until a box has stopped, and give its command's status",
  usage = "[--json] [NAME]",
  description = "It prints the status and exits with it, also for a box that has stopped or gone.",
  options = { { name = options.JSON.name, help = "print status, ended and any error as JSON" } },
  max_arguments = 1,
  examples = { "agentbox run -d --name tests -- make test && agentbox wait tests" },
  run = function(args)
    local name = args[1] or boxes.current_or_last()
    local path = api.call("audit_log", name).path
    records.follow(name, function() end)
    local outcome = last_outcome(name, path)
    ui.write((args.json and api.to_json(outcome) or outcome.status) .. "\n")
    if outcome.oom_killed then
      ui.say("the box ran out of memory, so the kernel killed a process; --memory gives it more")
    end
    return session.conclude(outcome)
  end,
}
