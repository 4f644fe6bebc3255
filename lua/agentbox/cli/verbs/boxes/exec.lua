-- Implements `agentbox exec`, the verb to run a command in an existing box.
local api = require "agentbox.api"
local boxes = require "agentbox.cli.boxes"
local ending = require "agentbox.cli.ending"
local errors = require "agentbox.errors"
local flags = require "agentbox.cli.flags"
local launch = require "agentbox.cli.launch"
local options = require "agentbox.cli.options"
local session = require "agentbox.cli.session"

-- Seconds that even the shortest --timeout leaves for reaching the box.
local LEAST_PATIENCE = 2

---@param name string
---@param args cli.Arguments
---@param exec_options table
---@return cli.Outcome?  nil if the box is stopped
local function run_if_running(name, args, exec_options)
  local box <close> = boxes.open(name)
  local inspection <close> = box:begin("inspect")
  local timeout = exec_options.timeout_ms
  if timeout and not inspection:ends_within(math.max(timeout / 1000, LEAST_PATIENCE)) then
    error(ending.overdue())
  end
  local info = inspection:wait()
  if info.state == "running" or info.state == "starting" then
    return ending.explain(box, session.run(box, args.command or {}, args, exec_options))
  end
  launch.wait_for_owner(info)
  return nil
end

---@param name string
---@param args cli.Arguments
---@param exec_options table
---@return cli.Outcome
local function start_and_run(name, args, exec_options)
  local ok, launched = pcall(launch.start, { options = { name = name }, command = args.command },
    exec_options.timeout_ms)
  if ok then return assert(session.run_launched(launched, args, exec_options)).outcome end
  -- Another command may have started it meanwhile.
  return errors.is(launched, "EBUSY") and run_if_running(name, args, exec_options)
    or error(launched, 0)
end

---@type cli.Verb
return {
  summary = "run a command in an existing box",
  usage = "[OPTIONS] [NAME] [-- COMMAND...]",
  description = [[
Without a command, it runs the policy's, or else a shell. A stopped box is started for the command
and stopped again afterwards.]],
  options = options.join({
    { name = "env", short = "e", value = "NAME[=VALUE]", many = true,
      help = "set a variable, or pass one on" },
    { name = "user", short = "u", value = "USER", help = "run as this user, such as root" },
    { name = "workdir", short = "w", value = "DIR", help = "run in this folder of the box" },
    { name = "timeout", value = "TIME",
      help = "end the command and its children after this long, with status 124" },
  }, session.OPTIONS),
  max_arguments = 1,
  takes_command = true,
  examples = {
    "agentbox exec web -- make test",
    "agentbox exec --user root web -- dmesg",
    "tar c docs | agentbox exec -- tar x",
  },
  run = function(args)
    local exec_options = {
      env = flags.environment(args.env), user = args.user, cwd = args.workdir,
      timeout_ms = args.timeout and api.milliseconds(args.timeout, "--timeout"),
    }
    local name = boxes.name(args[1])
    return session.conclude(run_if_running(name, args, exec_options)
      or start_and_run(name, args, exec_options))
  end,
}
