-- Starts a box's owner (owner.lua) and follows it.
local channel = require "agentbox.cli.channel"
local ending = require "agentbox.cli.ending"
local errors = require "agentbox.errors"
local loop = require "agentbox.loop"
local process = require "agentbox.cli.process"
local sys = require "agentbox.sys"
local terminal = require "agentbox.cli.terminal"
local ui = require "agentbox.cli.ui"

local launch = {}

local OWNER = { "agentbox", "--owner" }
-- How long a stopped box's owner is given to write its reports and let go of the box.
local OWNER_EXIT_SECONDS = 30
-- Seconds between pings. Silence is counted in these, so that a pause of our own does not count.
local TICK = 0.5
-- Seconds of silence after which we say so, and after which we go on alone if we must end.
local LONG_SILENCE, LAST_SILENCE = 5, 3

---@class cli.Launch
---@field name string
---@field command string[]  what the order comes to
---@field handed_over? boolean  the owner has taken the command over
---@field package approval? cli.Approval  that the start waits for
---@field package pid integer
---@field package owner cli.Channel
---@field package last table<string, table>  the newest message of each kind
---@field package changed agentbox.Condition
---@field package silence? number  since the ping that has not been answered
---@field package deadline number  of --timeout, which the owner keeps unless it is held up
---@field package blocked? number  when its last report came, if that says it waits for a lock
---@field package signalled? boolean
---@field package finishing? boolean
local Launch = {}
Launch.__index = Launch

---@param self cli.Launch
local function follow(self)
  for message in self.owner.receive, self.owner do
    local approval = message.topic == "notice" and message.value.approval
    if approval and approval.waits then
      self.approval = approval
    elseif message.kind == "report" then
      ui.report(message.topic, message.value)
    end
    if message.kind == "pong" then
      self.silence = nil
    elseif message.kind ~= "report" or message.value then
      local waits = message.kind == "report" and message.value.topic == "waiting"
      self.blocked = waits and (self.finishing or not self.name) and loop.now() or nil
    end
    self.last[message.kind] = message
    self.changed:notify()
  end
  self.last.gone = {}
  self.changed:notify()
end

---The owner passes the box's reports on, so a handle of it need tell only of the owner's silence.
---@param box agentbox.Handle
function Launch:share_reports(box)
  box.on.progress = nil
  box.on.notice = function(notice)
    if notice.topic == "stalled" and not self.finishing then ui.report("notice", notice) end
  end
end

---Lets a suspended owner go on, since only it can stop its box in order.
---@param self cli.Launch
local function wake(self)
  if not self.last.gone then sys.resume(self.pid) end
end

---The user has asked us to end, so from now on nothing may hold us up for long.
function Launch:hurry()
  self.signalled = true
  wake(self)
end

---@param self cli.Launch
---@return boolean
local function is_held_up(self)
  return math.max(self.silence or 0, self.blocked and loop.now() - self.blocked or 0)
    >= LAST_SILENCE
end

---@param self cli.Launch
local function keep_deadline(self)
  local silence = self.silence or 0
  if silence > TICK then wake(self) end
  if (self.blocked or silence >= LAST_SILENCE) and not self.finishing then
    loop.interrupt(ending.overdue())
  end
end

---@param self cli.Launch
local function watch(self)
  loop.sleep(TICK)
  while not self.last.gone do
    if not self.silence then self.owner:send { kind = "ping" } end
    self.silence = self.silence and self.silence + TICK or 0
    -- While a command runs, the library says it.
    if self.silence == LONG_SILENCE and (self.finishing or not self.name) then
      ui.say("waiting for the box's owner to answer (process %d)", self.pid)
    end
    if loop.now() > self.deadline then keep_deadline(self) end
    self.changed:notify()
    loop.sleep(TICK)
  end
end

---Has the owner take the main command over, and outlive us.
---@return boolean done  false if the command has ended meanwhile
function Launch:hand_over()
  local last = self.last
  last.not_detached = nil
  self.owner:send { kind = "detach" }
  while not (last.detached or last.not_detached or last.gone) do self.changed:wait() end
  self.handed_over = last.detached ~= nil
  return self.handed_over
end

---Tells the owner how the command ended, and waits until the box has stopped.
---@param outcome cli.Outcome
---@return cli.Ending
function Launch:finish(outcome)
  self.finishing = true
  self.owner:send(outcome)
  if self.signalled or outcome.ended == "interrupted" or outcome.ended == "deadline" then
    self.deadline = 0
  end
  while not self.last.gone do
    if loop.now() > self.deadline and is_held_up(self) then
      local problem = ("the box's owner (process %d) is held up; it stops the box and writes"
        .. " the reports when it can"):format(self.pid)
      return { outcome = outcome, kept = false, withheld = {}, problems = { problem } }
    end
    self.changed:wait()
  end
  self.owner:close()
  process.wait_for_exit(self.pid)
  local status = sys.reap(self.pid)
  ui.clear_progress()
  if self.last.ended then return self.last.ended.ending end
  local reason = self.last.fault and "internal error: " .. self.last.fault.message
    or ("the box's owner process ended unexpectedly, with status %s"):format(status)
  return {
    outcome = { status = 125, ended = "crashed", error = reason },
    kept = self.name ~= nil, lost_owner = true, withheld = {}, problems = {},
  }
end

---@return integer pid
---@return integer channel
local function new_owner()
  local spare, its_channel = sys.take_spare_owner()
  if spare and its_channel then return spare, its_channel end
  local ours, theirs = sys.socketpair()
  if not ours then errors.raise("ESYS", "cannot start the box's owner: %s", theirs) end
  ---@cast ours integer
  local pid, message = sys.spawn("/proc/self/exe", OWNER, theirs)
  sys.close(theirs)
  if not pid then errors.raise("ESYS", "cannot start the box's owner: %s", message) end
  ---@cast pid integer
  return pid, ours
end

---@param order cli.Order
---@param timeout_ms? integer
---@return cli.Launch
local function spawn(order, timeout_ms)
  local pid, ours = new_owner()
  local self = { pid = pid, owner = channel.new(ours), last = {}, changed = loop.condition() }
  self.owner:send(order)
  self.deadline = loop.now() + (timeout_ms or math.huge) / 1000
  loop.background(follow, self)
  loop.background(watch, self)
  return setmetatable(self, Launch)
end

---Returns once the box runs, or raises the reason why it does not.
---@param order cli.Order
---@param timeout_ms? integer  how long another process may hold the start up
---@return cli.Launch
function launch.start(order, timeout_ms)
  order.options.await_approval = terminal.interactive()
  local self = spawn(order, timeout_ms)
  local ok, err = pcall(function()
    while not self.last.ready and not self.last.gone do
      local approval = self.approval
      self.approval = nil
      if approval then require("agentbox.cli.approvals").ask(approval) else self.changed:wait() end
    end
  end)
  ui.clear_progress()
  if ok and self.last.ready then
    self.name, self.command = self.last.ready.name, self.last.ready.command
    local limit = self.last.ready.timeout_ms or 0
    if limit > 0 then self.deadline = loop.now() + limit / 1000 end
    return self
  end
  local outcome = self:finish(ending.of_error(err)).outcome
  if not ok then error(err, 0) end
  error(errors.new(self.last.ended and self.last.ended.code or "ESYS", outcome.error or "failed"))
end

---Waits until a box's owner has written its reports and gone. An embedding program need not go.
---@param info table  from abx_box_inspect(), before the box stopped
function launch.wait_for_owner(info)
  local arguments <close> = info.pid and io.open(("/proc/%d/cmdline"):format(info.pid), "rb") or nil
  -- One that was forked has zeros in place of the rest of its parent's words.
  if arguments and (arguments:read("a") or ""):gsub("\0+$", "") == table.concat(OWNER, "\0") then
    if process.wait_for_exit(info.pid, LONG_SILENCE) then return end
    ui.say("waiting for the box's owner to finish (process %d)", info.pid)
    process.wait_for_exit(info.pid, OWNER_EXIT_SECONDS)
  end
end

return launch
