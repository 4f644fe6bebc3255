-- Runs a command in a box as if it ran here: its streams, its terminal and its signals.
local api = require "agentbox.api"
local ask = require "agentbox.cli.ask"
local detach_key = require "agentbox.cli.detach_key"
local ending = require "agentbox.cli.ending"
local errors = require "agentbox.errors"
local loop = require "agentbox.loop"
local missing = require "agentbox.cli.missing"
local notices = require "agentbox.cli.notices"
local process = require "agentbox.cli.process"
local sys = require "agentbox.sys"
local terminal = require "agentbox.cli.terminal"
local terminfo = require "agentbox.cli.terminfo"
local ui = require "agentbox.cli.ui"

local session = {}

---@type cli.Option
session.CLIPBOARD = { name = "clipboard", help = "let it write to the terminal's clipboard" }

---@type cli.Option[]
session.TERMINAL_OPTIONS = {
  { name = "tty", short = "t", help = "give the command a terminal even if we have none" },
  { name = "no-tty", short = "T", help = "give it none even if we have one" },
  session.CLIPBOARD,
}

---@type cli.Option[]
session.OPTIONS = {
  { name = "interactive", short = "i", help = "forward standard input (the default)" },
  table.unpack(session.TERMINAL_OPTIONS),
}

---@class cli.Detach
---@field key cli.DetachKey
---@field hand_over? fun(): boolean  finds the command another holder before we let go of it

local DETACHED = { status = 0, ended = "detached" }
local DESCRIPTORS = { stdout = 1, stderr = 2 }
-- The command gets each signal, but cannot keep the user waiting beyond this many.
local MAX_ENDING_SIGNALS = 3
-- Seconds that a command may go on writing after its reader has gone, and that a stalled reader
-- may delay the end after a signal.
local GRACE = 2
-- Seconds in which the box's owner must show that it has passed a signal on.
local OWNER_PATIENCE = 2
local FOREGROUND_CHECK_INTERVAL = 0.5
local RESIZE_PAUSE = 0.1
-- Seconds after Ctrl-Z in which a command that stops takes us with it.
local SUSPEND_WINDOW = 10
local SUSPEND_KEY = assert(detach_key.parse("ctrl-z"))
local CLEAR_SCREEN = "\27[H\27[2J"
local TERMINAL_VARIABLES = {
  "TERM", "COLORTERM", "COLORFGBG", "TERM_PROGRAM", "TERM_PROGRAM_VERSION",
}

---@class cli.Session
---@field execution agentbox.Operation
---@field screens table<integer, cli.Screen>  for each descriptor that is a terminal
---@field screen? cli.Screen  the one that those share
---@field notices? cli.Notices
---@field raw? boolean  the terminal is to be in raw mode whenever it is ours
---@field suspend_until? number  set by Ctrl-Z, and cleared when we are suspended
---@field foreground_watch? agentbox.Task
---@field broken table<integer, number>  when each descriptor stopped taking output
---@field signals integer  how many have asked us to end
---@field joined? boolean  the command was there before us, so its input and its life are not ours
---@field detach? cli.Detach
---@field detached? boolean
---@field probe? agentbox.Task
---@field launched? cli.Launch  if the box's owner is our own
local Session = {}
Session.__index = Session

function Session:leave()
  if self.detach.hand_over and not self.detach.hand_over() then return end
  self.detached = true
  self.execution:control("cancel")
end

function Session:forward_input()
  while loop.readable(0) do
    -- To read a terminal from the background would suspend us.
    if sys.foreground(0) then
      local data = process.read(0, 0)
      if data and detach_key.before(SUSPEND_KEY, data) then
        self.suspend_until = loop.now() + SUSPEND_WINDOW
      end
      local before_key = data and self.detach and detach_key.before(self.detach.key, data)
      if not data or not self.execution:write(before_key or data) then break end
      if before_key then return self:leave() end
    else
      loop.sleep(FOREGROUND_CHECK_INTERVAL)
    end
  end
  if not self.joined then self.execution:control("end_input") end
end

---Calls arrive in order, so an owner that answers has had what we sent before.
---@param box agentbox.Handle
---@return boolean
local function owner_answers(box)
  local begun, probe = pcall(box.begin, box, "inspect")
  if not begun then return true end
  local _ <close> = probe
  return (probe:ends_within(OWNER_PATIENCE))
end

---A signal that cannot reach the command ends us in its place.
---@param box agentbox.Handle
---@param signal integer
local function end_if_unheard(box, signal)
  if not owner_answers(box) then loop.interrupt(process.interrupted(signal)) end
end

---@param box agentbox.Handle
---@param signal integer
function Session:on_ending_signal(box, signal)
  if self.launched then self.launched:hurry() end
  self.probe = self.probe and not self.probe.done and self.probe
    or loop.background(end_if_unheard, box, signal)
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
      if self.joined then error(process.interrupted(sys.SIGPIPE)) end
      self.broken[fd] = loop.now()
      self.execution:control("signal", sys.SIGPIPE)
    else
      errors.raise("ESYS", "cannot write the command's output: %s", message)
    end
  end
  if loop.now() - self.broken[fd] > GRACE then error(process.interrupted(sys.SIGPIPE)) end
end

---@param fd integer
---@param data string
function Session:show(fd, data)
  ui.clear_progress()
  local screen = self.screens[fd]
  if not screen then return self:write(fd, data) end
  screen.writing = true
  self:write(fd, screen:filter(data))
  screen.writing = false
  if self.notices then self.notices:send_alert() end
end

---@param commands "reset"|"resume"
function Session:set_modes(commands)
  local fd, screen = next(self.screens)
  if fd and screen then sys.write(fd, screen[commands](screen)) end
end

---After `bg`, that is only once `fg` has followed.
function Session:take_terminal_back()
  while not sys.foreground(0) do loop.sleep(FOREGROUND_CHECK_INTERVAL) end
  terminal.raw()
  self:set_modes("resume")
  self.execution:control("resize", terminal.size())
end

---Gives the terminal back to the user's shell, and returns when that lets us go on.
---@param whole_job boolean  the other processes of our job have had no signal
function Session:suspend(whole_job)
  if self.foreground_watch then self.foreground_watch:cancel() end
  self:set_modes("reset")
  terminal.restore()
  if self.notices then self.notices:release() end
  self.suspend_until = nil
  sys.suspend(whole_job)
  if self.raw and sys.foreground(0) then
    self:take_terminal_back()
  elseif self.raw then
    self.foreground_watch = loop.background(self.take_terminal_back, self)
  end
end

---The guest says when the command has stopped, but only the user's Ctrl-Z suspends us. Otherwise a
---guest could send what the user is typing, or what it has the terminal answer, to their shell.
function Session:on_command_suspended()
  local is_asked_for = self.suspend_until and loop.now() <= self.suspend_until
  if self.raw and is_asked_for then self:suspend(true) end
  self.execution:control("signal", sys.SIGCONT)
end

---Ctrl-Z on a terminal that is not raw comes to us, so the command has to be stopped too.
---@param box agentbox.Handle
function Session:on_suspend_signal(box)
  if not self.joined then
    self.execution:control("signal", sys.SIGSTOP)
    owner_answers(box)
  end
  self:suspend(false)
  self.execution:control("signal", sys.SIGCONT)
end

---@param box agentbox.Handle
---@param tty boolean
---@return cli.Outcome
function Session:forward_output(box, tty)
  local lacking, sinks = missing.new(box), {}
  for stream, fd in pairs(DESCRIPTORS) do
    sinks[stream] = function(data)
      self:show(fd, data)
      if tty or stream == "stderr" then lacking:scan(data) end
    end
  end
  function sinks.notice(notice)
    if notice.topic == "suspended" then return self:on_command_suspended() end
    ui.report("notice", notice)
  end
  local ok, outcome = pcall(self.execution.wait, self.execution, sinks)
  if not ok and not (self.detached and errors.is(outcome, "ECANCELED")) then error(outcome, 0) end
  if ok then lacking:complete(outcome) end
  return ok and outcome or DETACHED
end

---@param box agentbox.Handle
---@param tty boolean  whether the command has a terminal
---@param begin fun(): agentbox.Operation
---@return cli.Outcome
function Session:forward(box, tty, begin)
  local _ <close> = process.on_signals({ sys.SIGWINCH }, function()
    if tty and self.execution then self.execution:control("resize", terminal.size()) end
  end)
  local raw <close> = tty and sys.isatty(0) and sys.foreground(0) and terminal.raw() or nil
  if not raw then self.detach = nil end
  local held <close> = notices.guard(self.screen)
  self.raw, self.notices = raw ~= nil, held
  local _ <close> = process.defer(function()
    if self.foreground_watch then self.foreground_watch:cancel() end
    self:set_modes("reset")
  end)

  box.on.question = ask.announcer(box.name)
  self.execution = begin()
  self.execution.queues_notices = true
  local _ <close> = process.on_suspend(function() self:on_suspend_signal(box) end)
  local _ <close> = process.on_signals(self.joined and {} or process.ENDING, function(signal)
    self:on_ending_signal(box, signal)
  end)
  local _ <close> = process.on_signals({ sys.SIGUSR1, sys.SIGUSR2 }, function(signal)
    self.execution:control("signal", signal)
  end)
  local _ <close> = process.defer(function()
    if self.probe then self.probe:cancel() end
  end)
  local _ <close> = loop.background(self.forward_input, self)
  return self:forward_output(box, tty)
end

---@param args cli.Arguments
---@param detach? cli.Detach
---@return cli.Session
local function new(args, detach)
  local self = setmetatable({ screens = {}, broken = {}, signals = 0, detach = detach }, Session)
  for _, fd in pairs(DESCRIPTORS) do
    if sys.isatty(fd) then
      self.screen = self.screen or require("agentbox.cli.screen").new(args.clipboard)
      self.screens[fd] = self.screen
    end
  end
  return self
end

---Adds a terminal like ours to the options of abx_box_exec(), if the command is to have one.
---@param args cli.Arguments  those of session.OPTIONS
---@param options table
---@return table options
function session.add_terminal(args, options)
  options.tty = not args.no_tty and (args.tty or terminal.interactive())
  options.env = options.env or {}
  if options.tty then
    options.rows, options.columns = terminal.size()
    options.job_control = true
    for _, name in ipairs(TERMINAL_VARIABLES) do
      -- The box has those of the terminal that started it, which may be another.
      options.env[name] = options.env[name] or os.getenv(name)
    end
  end
  options.env.TERMINFO = options.env.TERMINFO
    or terminfo.inline(options.env.TERM or os.getenv("TERM"), options.tty)
  if not next(options.env) then options.env = nil end
  return options
end

---@param action fun(): cli.Outcome
---@return cli.Outcome
local function outcome_of(action)
  local ok, outcome = xpcall(action, errors.trace)
  return ok and outcome or ending.of_error(outcome)
end

---Never raises: a failure is an outcome too.
---@param box agentbox.Handle
---@param command string[]
---@param args cli.Arguments  those of session.OPTIONS
---@param options table  further options of abx_box_exec()
---@param detach? cli.Detach
---@param launched? cli.Launch
---@return cli.Outcome
function session.run(box, command, args, options, detach, launched)
  return outcome_of(function()
    session.add_terminal(args, options).stdin = true
    local self = new(args, detach)
    self.launched = launched
    return self:forward(box, options.tty, function()
      return box:begin("exec", command, options)
    end)
  end)
end

---Joins the box's main command. Never raises.
---@param box agentbox.Handle
---@param tty boolean  whether that has a terminal
---@param args cli.Arguments
---@param detach? cli.Detach
---@return cli.Outcome
function session.join(box, tty, args, detach)
  local self = new(args, detach)
  self.joined = true
  local redraw = tty and sys.isatty(1)
  return outcome_of(function()
    return self:forward(box, tty, function()
      local execution = box:begin("attach", { replay = redraw })
      -- It may have stopped while nobody was there to let it go on.
      if tty then execution:control("signal", sys.SIGCONT) end
      if redraw then
        sys.write(1, CLEAR_SCREEN)
        -- A program redraws only when its size changes, and it may have had this one before.
        local rows, columns = terminal.size()
        execution:control("resize", rows, columns + 1)
        loop.background(function()
          loop.sleep(RESIZE_PAUSE)
          execution:control("resize", terminal.size())
        end)
      end
      return execution
    end)
  end)
end

---Runs the main command of a box that was started for it, and stops the box unless the user
---detaches.
---@param launched cli.Launch
---@param args cli.Arguments
---@param options table
---@param key? cli.DetachKey
---@return cli.Ending?  nil if the box runs on
function session.run_launched(launched, args, options, key)
  local detach = key and { key = key, hand_over = function() return launched:hand_over() end }
  local outcome = outcome_of(function()
    local box <close> = api.open(launched.name)
    launched:share_reports(box)
    return session.run(box, launched.command, args, options, detach, launched)
  end)
  if launched.handed_over then return nil end
  return launched:finish(outcome)
end

---@param name string
---@return integer status
function session.say_detached(name)
  sys.write(2, "\n")
  ui.say("detached; box %s runs on, and 'agentbox attach %s' returns to it", name, name)
  return 0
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
