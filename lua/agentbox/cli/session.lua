-- Runs a command in a box as if it ran here: its streams, its terminal and its signals.
local api = require "agentbox.api"
local ask = require "agentbox.cli.ask"
local ending = require "agentbox.cli.ending"
local errors = require "agentbox.errors"
local loop = require "agentbox.loop"
local process = require "agentbox.cli.process"
local sys = require "agentbox.sys"
local terminal = require "agentbox.cli.terminal"
local ui = require "agentbox.cli.ui"

local session = {}

---@type cli.Option[]
session.OPTIONS = {
  { name = "interactive", short = "i", help = "forward standard input (the default)" },
  { name = "tty", short = "t", help = "give the command a terminal even if we have none" },
  { name = "no-tty", short = "T", help = "give it none even if we have one" },
  { name = "clipboard", help = "let it write to the terminal's clipboard" },
}

local DESCRIPTORS = { stdout = 1, stderr = 2 }
-- The command gets each signal, but cannot keep the user waiting beyond this many.
local MAX_ENDING_SIGNALS = 3
-- Seconds that a command may go on writing after its reader has gone, and that a stalled reader
-- may delay the end after a signal.
local GRACE = 2
local FOREGROUND_CHECK_INTERVAL = 0.5

---@class cli.Session
---@field execution agentbox.Operation
---@field screens table<integer, cli.Screen>  for each descriptor that is a terminal
---@field broken table<integer, number>  when each descriptor stopped taking output
---@field signals integer  how many have asked us to end
local Session = {}
Session.__index = Session

function Session:forward_input()
  while loop.readable(0) do
    -- To read a terminal from the background would suspend us.
    if sys.foreground(0) then
      local data = process.read(0, 0)
      if not data or not self.execution:write(data) then break end
    else
      loop.sleep(FOREGROUND_CHECK_INTERVAL)
    end
  end
  self.execution:control("end_input")
end

---@param signal integer
function Session:on_ending_signal(signal)
  self.execution:control("signal", signal)
  self.signals = self.signals + 1
  if self.signals >= MAX_ENDING_SIGNALS then return loop.interrupt(process.interrupted(signal)) end
  if self.signals == MAX_ENDING_SIGNALS - 1 then
    ui.say("the command is still running; interrupt once more to end it")
  end
end

---@param fd integer
---@param data string
function Session:write(fd, data)
  local done = 0
  while not self.broken[fd] do
    local reached, message, code = sys.write(fd, data, done)
    if reached == #data then return end
    if reached and (loop.writable(fd, GRACE) or self.signals == 0) then
      done = reached
    elseif reached or code == sys.EPIPE or self.screens[fd] then
      self.broken[fd] = loop.now()
      self.execution:control("signal", sys.SIGPIPE)
    else
      errors.raise("ESYS", "cannot write the command's output: %s", message)
    end
  end
  if loop.now() - self.broken[fd] > GRACE then error(process.interrupted(sys.SIGPIPE)) end
end

---@return cli.Outcome
function Session:forward_output()
  local sinks = {}
  for stream, fd in pairs(DESCRIPTORS) do
    sinks[stream] = function(data)
      ui.clear_progress()
      self:write(fd, self.screens[fd] and self.screens[fd]:filter(data) or data)
    end
  end
  return (self.execution:wait(sinks))
end

function Session:reset_screens()
  for fd, screen in pairs(self.screens) do sys.write(fd, screen:reset()) end
end

---@param box agentbox.Handle
---@param command string[]
---@param args cli.Arguments
---@param options table
---@return cli.Outcome
local function attach(box, command, args, options)
  local self = setmetatable({ screens = {}, broken = {}, signals = 0 }, Session)
  for _, fd in pairs(DESCRIPTORS) do
    if sys.isatty(fd) then self.screens[fd] = require("agentbox.cli.screen").new(args.clipboard) end
  end
  options.stdin, options.tty = true, not args.no_tty and (args.tty or terminal.interactive())
  options.env = options.env or {}
  for _, name in ipairs { "TERM", "COLORTERM" } do
    -- The box has those of the terminal that started it, which may be another.
    if options.tty then options.env[name] = options.env[name] or os.getenv(name) end
  end
  if not next(options.env) then options.env = nil end

  local _ <close> = process.on_signals({ sys.SIGWINCH }, function()
    if options.tty and self.execution then self.execution:control("resize", terminal.size()) end
  end)
  if options.tty then options.rows, options.columns = terminal.size() end
  local _ <close> = options.tty and sys.isatty(0) and sys.foreground(0) and terminal.raw() or nil
  local _ <close> = process.defer(function() self:reset_screens() end)

  box.on.question = ask.announcer(box.name)
  self.execution = box:begin("exec", command, options)
  local _ <close> = process.on_signals(process.ENDING, function(signal)
    self:on_ending_signal(signal)
  end)
  local _ <close> = process.on_signals({ sys.SIGUSR1, sys.SIGUSR2 }, function(signal)
    self.execution:control("signal", signal)
  end)
  local _ <close> = loop.background(self.forward_input, self)
  return self:forward_output()
end

---Never raises: a failure is an outcome too.
---@param box agentbox.Handle
---@param command string[]
---@param args cli.Arguments  those of session.OPTIONS
---@param options table  further options of abx_box_exec()
---@return cli.Outcome
function session.run(box, command, args, options)
  local ok, outcome = xpcall(attach, errors.trace, box, command, args, options)
  return ok and outcome or ending.of_error(outcome)
end

---Runs the command in a box that was started for it, and stops the box.
---@param launched cli.Launch
---@param args cli.Arguments
---@param options table
---@return cli.Ending
function session.run_launched(launched, args, options)
  local ok, outcome = xpcall(function()
    local box <close> = api.open(launched.name)
    -- They come by way of the owner.
    box.on.notice, box.on.progress = nil, nil
    return session.run(box, launched.command, args, options)
  end, errors.trace)
  return launched:finish(ok and outcome or ending.of_error(outcome))
end

---Says why the command ended, unless its status says it all.
---@param outcome cli.Outcome
---@return integer status
function session.conclude(outcome)
  if outcome.ended == "deadline" then
    ui.say("the deadline passed, so the command was ended")
  elseif outcome.error then
    ui.say(outcome.error)
  end
  return outcome.status
end

return session
