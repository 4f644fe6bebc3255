-- Implements the background process that owns a box: `agentbox --owner`, started by launch.lua.
--
-- It reads an order from descriptor 3, so that none of it is in its arguments, starts the box and
-- sends "report" messages, then "ready". Unless the order is to detach, it then waits for the
-- command's outcome, or for the end of the channel if its parent has died. Last it sends "ended".
-- In place of an outcome may come "detach", which it answers with "detached". Throughout, it
-- answers "ping" with "pong".
local api = require "agentbox.api"
local ask = require "agentbox.cli.ask"
local channel = require "agentbox.cli.channel"
local ending = require "agentbox.cli.ending"
local errors = require "agentbox.errors"
local flags = require "agentbox.cli.flags"
local loop = require "agentbox.loop"
local output_log = require "agentbox.cli.output_log"
local process = require "agentbox.cli.process"
local sys = require "agentbox.sys"

local owner = {}

---@class cli.Order
---@field options table  of abx_box_start()
---@field recipe? cli.Recipe  without it, the box starts as it was last configured
---@field fork? {source: string, layers: cli.Layer[]}  copy that box, and add these to its policy
---@field profile? string  whose command goes before `command`
---@field command? string[]
---@field detach? boolean  outlive the parent
---@field exec? table  when detached, the options of its command; without them it runs none
---@field discard? boolean  remove the box at the end, whatever it holds
---@field review? boolean  freeze the changes at the end
---@field patch? string
---@field result? string
---@field learn? string  the profile to write at the end

local CHANNEL_FD = 3
-- Reports that a suspended parent may leave unread. Further ones are dropped.
local MAX_BACKLOG = 256
-- Seconds that a stopped box waits for its command's outcome, which a slow reader may delay.
local OUTCOME_GRACE = 3
local ABANDONED = { status = 128 + sys.SIGKILL, ended = "interrupted" }

---@class cli.Ownership
---@field order cli.Order
---@field parent cli.Channel
---@field listener agentbox.Task
---@field box? agentbox.Handle
---@field info? table  once the box has started
---@field outcome? cli.Outcome
---@field awaits_outcome? boolean  false once it is known that no command runs
---@field tty? boolean  whether the main command has a terminal
---@field failure? any  why it did not start
---@field decided agentbox.Condition
local Ownership = {}
Ownership.__index = Ownership

---The first outcome stands.
---@param outcome cli.Outcome
function Ownership:decide(outcome)
  self.outcome = self.outcome or outcome
  self.decided:notify()
end

---@return string[]
function Ownership:command()
  local words = self.order.command or {}
  local profile = self.order.profile
  local command = profile and flags.profile_command(profile, self.order.recipe.folder) or {}
  return table.move(words, 1, #words, #command + 1, command)
end

---A bare shell would end at once, and the box with it.
---@param image {entrypoint: string[], command: string[]}
---@return boolean
local function has_own_program(image)
  local first = image.command[1]
  local is_shell = not first or not image.command[2] and ("/" .. first):find("/b?[ad]?sh$")
  return image.entrypoint[1] ~= nil or not is_shell
end

---Keeps the main command's output, and ends the box with it.
---@param execution agentbox.Operation
---@param log cli.OutputWriter
function Ownership:follow(execution, log)
  local _ <close> = log
  local ok, outcome = pcall(execution.wait, execution, log:sinks())
  -- A restore took the command away. The box stays, for what runs in it now.
  if not ok and errors.is(outcome, "ESTALE") and pcall(self.box.call, self.box, "ready") then
    self.awaits_outcome = false
    return self:follow_restored()
  end
  self:decide(ok and outcome or ending.of_error(outcome))
end

---A restore may bring a main command back to a box that had none.
function Ownership:follow_restored()
  if self.awaits_outcome ~= false then return end
  self.awaits_outcome = true
  local execution = self:join_command()
  self.awaits_outcome = execution ~= nil
  if execution then self:follow(execution, output_log.append(self.info.log, self.tty)) end
end

---Lets the parent go, and follows the main command in its place.
---@param execution agentbox.Operation?
---@param last_message table
function Ownership:go_on_alone(execution, last_message)
  local log = execution and output_log.append(self.info.log, self.tty)
  self.parent:send(last_message)
  self.parent:close()
  self.awaits_outcome = execution ~= nil
  if execution and log then self:follow(execution, log) end
end

---@param command string[]
function Ownership:detach(command)
  local box = assert(self.box)
  self.listener:cancel()
  local options = self.order.exec
  local runs = options and (options.tty or options.stdin or command[1] or self.info.settings.command
    or has_own_program(self.info.image))
  self.tty = options and options.tty
  -- A guest that has resumed may have brought its main command.
  local execution = runs and box:begin("exec", command, options)
    or self.info.main and self:join_command() or nil
  self:go_on_alone(execution, { kind = "ready", name = box.name })
end

---@return agentbox.Operation?  nil if the main command has ended
function Ownership:join_command()
  local execution = self.box:begin("attach")
  -- Calls start in order, so by the end of this one we hold the command, if there is one.
  local ok, info = pcall(self.box.call, self.box, "ready")
  self.tty = ok and info.main and info.main.tty
  return ok and info.main and execution or execution:close()
end

---@return table? message  the parent's next, but for pings
function Ownership:receive()
  for message in self.parent.receive, self.parent do
    if message.kind ~= "ping" then return message end
    self.parent:send { kind = "pong" }
  end
  return nil
end

function Ownership:listen()
  local message = self:receive()
  while message and message.kind == "detach" do
    local execution = self:join_command()
    if execution then return self:go_on_alone(execution, { kind = "detached" }) end
    self.parent:send { kind = "not_detached" }
    message = self:receive()
  end
  self:decide(message or ABANDONED)
end

---@param info table
function Ownership:on_stopped(info)
  if self.awaits_outcome ~= false then loop.sleep(OUTCOME_GRACE) end
  self:decide(ending.of_box(info))
end

---@param order cli.Order
---@return agentbox.Handle
local function begin_box(order)
  order.options.dedicated = true
  if not order.fork then
    return api.start(order.recipe and flags.config(order.recipe), order.options)
  end
  local source = api.open(order.fork.source)
  local box = source:fork(flags.additions(order.fork.layers), order.options)
  loop.background(source.close, source)
  return box
end

function Ownership:start()
  local order = self.order
  local box = begin_box(order)
  self.box = box
  box.on.state = function(info)
    if info.state == "stopped" then loop.background(self.on_stopped, self, info) end
    if info.state == "running" and info.main then loop.background(self.follow_restored, self) end
  end
  -- Those of the set-up. Later ones are announced by whoever runs a command.
  box.on.question = ask.announcer(box.name)
  self.info = box:call("ready")
  box.on.question = nil
  order.discard = order.discard or self.info.settings.untrusted
  local command = self:command()
  if order.detach then return self:detach(command) end
  self.parent:send { kind = "ready", name = box.name, command = command,
    timeout_ms = self.info.settings.timeout }
end

---@param report cli.Ending
function Ownership:learn(report)
  local profile = require "agentbox.cli.learn.profile"
  local ok, message = pcall(function()
    local traffic = require("agentbox.cli.learn.seen").read(self.info.log, true)
    return profile.save(profile.lesson(traffic, self.order.recipe.folder), self.order.learn)
  end)
  if ok then return api.report("notice", { text = message }) end
  table.insert(report.problems, ("could not write the profile: %s; 'agentbox learn %s' prints it")
    :format(tostring(message), self.info.name))
end

---@return cli.Ending
function Ownership:finish()
  local box, outcome = self.box, assert(self.outcome)
  if box and self.info then
    local has_workspace = self.info.settings.workspace ~= nil
    return ending.finish(box, self.order, ending.explain(box, outcome), has_workspace)
  end
  -- An unnamed box that never ran holds nothing.
  if box and not self.order.options.name then pcall(box.call, box, "remove", { force = true }) end
  return ending.finish(nil, self.order, outcome, false)
end

---@param parent cli.Channel
---@param order cli.Order
local function own(parent, order)
  local self = setmetatable({ order = order, parent = parent }, Ownership)
  self.decided = loop.condition()
  local _ <close> = process.on_signals(process.ENDING, function(signal)
    self:decide { status = 128 + signal, ended = "stopped", error = "the box's owner was ended" }
  end)
  self.listener = loop.background(self.listen, self)
  local starter = loop.spawn(function()
    local ok, err = xpcall(self.start, errors.trace, self)
    if ok then return end
    self.failure = not self.info and err or nil
    self:decide(ending.of_error(err))
  end)
  while not self.outcome do self.decided:wait() end
  local code = errors.is(self.failure) and self.failure.code or nil
  self.listener:cancel()
  starter:cancel()
  local _ <close> = loop.background(function() while self:receive() do end end)

  local report = self:finish()
  if order.learn and self.info then self:learn(report) end
  api.close_all()
  parent:send { kind = "ended", ending = report, code = code }
end

---@return integer status
function owner.main()
  if not sys.close_on_exec(CHANNEL_FD) then
    errors.raise("EINVAL", "--owner is for agentbox's own use; try 'agentbox run -d'")
  end
  local parent = channel.new(CHANNEL_FD)
  api.report_to(function(kind, value)
    if parent:backlog() < MAX_BACKLOG then
      parent:send { kind = "report", topic = kind, value = value }
    end
  end)
  local order = parent:receive()
  local ok, err = true, nil
  if order then ok, err = xpcall(own, errors.trace, parent, order) end
  if not ok then parent:send { kind = "fault", message = tostring(err) } end
  parent:close()
  return ok and 0 or 125
end

return owner
