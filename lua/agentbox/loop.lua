-- Implements tasks, and the loop that they wait on.
--
-- All waiting goes through Condition:wait(). A task yields there. Other code (the main program, a
-- coroutine of the user's own, a callback that cannot yield) runs the loop itself until it is
-- woken, so that any call may block anywhere.
local core = require "agentbox.core"
local errors = require "agentbox.errors"

local loop = { now = core.now }

local POLLIN, POLLOUT = 1, 4
local LONGEST_WAIT_MS = 3600 * 1000

---@class agentbox.Waiter
---@field task? agentbox.Task
---@field woken? boolean
---@field deadline? number
---@field fd? integer
---@field events? integer

local context ---@type agentbox.core.Context?
local interruption ---@type any
local runnable = {} ---@type agentbox.Task[]
local tasks = {} ---@type table<thread, agentbox.Task>
local waiting = {} ---@type table<agentbox.Waiter, true>

---What receives the events of each box and operation, by its number.
---@type table<integer, fun(kind: integer, payload: any, id: integer)>
loop.listeners = {}

---@return agentbox.core.Context
function loop.context()
  context = context or errors.check(core.context())
  return context
end

---@param waiter agentbox.Waiter
local function wake(waiter)
  if waiter.woken then return end
  waiter.woken = true
  waiting[waiter] = nil
  runnable[#runnable + 1] = waiter.task
end

---@return integer milliseconds  -1 for no limit
---@return table<integer, integer> descriptors
local function plan_wait()
  local soonest, descriptors = math.huge, {}
  for waiter in pairs(waiting) do
    soonest = math.min(soonest, waiter.deadline or soonest)
    if waiter.fd then descriptors[waiter.fd] = (descriptors[waiter.fd] or 0) | waiter.events end
  end
  if soonest == math.huge then return -1, descriptors end
  local milliseconds = math.max(0, (soonest - core.now()) * 1000)
  return math.ceil(math.min(milliseconds, LONGEST_WAIT_MS)), descriptors
end

---@return table<integer, integer> ready
local function block()
  local timeout, descriptors = plan_wait()
  if not next(descriptors) then
    errors.check(loop.context():run(timeout))
    return descriptors
  end
  if context then
    local fd, limit = context:pollable()
    descriptors[fd] = POLLIN
    if limit >= 0 and (timeout < 0 or limit < timeout) then timeout = limit end
  end
  local ready = assert(require("agentbox.sys").poll(descriptors, timeout))
  if context then errors.check(context:run(0)) end
  return ready
end

local function run_once()
  local task = table.remove(runnable, 1)
  if task then
    assert(coroutine.resume(task.thread))
    return
  end
  local ready = block()
  while context do
    local source, kind, payload, id = context:next_event()
    if not source then break end
    local listener = loop.listeners[source]
    if listener then listener(kind, payload, id) end
  end
  local now = core.now()
  for waiter in pairs(waiting) do
    local polled = waiter.fd and (ready[waiter.fd] or 0) & waiter.events ~= 0
    if polled then waiter.deadline = nil end
    if polled or (waiter.deadline and waiter.deadline <= now) then wake(waiter) end
  end
end

---@param task agentbox.Task
local function raise_if_cancelled(task)
  if not task.cancelling then return end
  task.cancelling = false
  errors.raise("ECANCELED", "the task was cancelled")
end

---@param waiter agentbox.Waiter
---@param seconds? number
---@return boolean in_time
local function suspend(waiter, seconds)
  local task = coroutine.isyieldable() and tasks[coroutine.running()] or nil
  if task then raise_if_cancelled(task) end
  waiter.task, waiter.deadline = task, seconds and core.now() + seconds
  waiting[waiter] = true
  if task then
    task.waiter = waiter
    coroutine.yield()
    raise_if_cancelled(task)
  end
  while not waiter.woken do
    if interruption and not tasks[coroutine.running()] then
      local err = interruption
      interruption, waiting[waiter] = nil, nil
      error(err)
    end
    run_once()
  end
  return not waiter.deadline
end

---@class agentbox.Condition
---@field private waiters agentbox.Waiter[]
local Condition = {}
Condition.__index = Condition

---@return agentbox.Condition
function loop.condition()
  return setmetatable({ waiters = {} }, Condition)
end

---@param seconds? number
---@return boolean notified  false if the time ran out
function Condition:wait(seconds)
  local waiter = {}
  self.waiters[#self.waiters + 1] = waiter
  return suspend(waiter, seconds)
end

function Condition:notify()
  local waiters = self.waiters
  if not waiters[1] then return end
  self.waiters = {}
  for _, waiter in ipairs(waiters) do
    if not waiter.woken then waiter.deadline = nil end
    wake(waiter)
  end
end

---@param seconds number
function loop.sleep(seconds)
  suspend({}, seconds)
end

---@param fd integer
---@param seconds? number
---@return boolean ready
function loop.readable(fd, seconds)
  return suspend({ fd = fd, events = POLLIN }, seconds)
end

---@param fd integer
---@param seconds? number
---@return boolean ready
function loop.writable(fd, seconds)
  return suspend({ fd = fd, events = POLLOUT }, seconds)
end

---Makes the main program's current or next wait raise `err`.
---@param err any
function loop.interrupt(err)
  interruption = err
end

---@class agentbox.Task
---@field done boolean
---@field observed? boolean  whether anyone has waited for it or cancelled it
---@field package thread thread
---@field package waiter? agentbox.Waiter
---@field package cancelling? boolean
---@field package outcome table
---@field package ended agentbox.Condition
local Task = { __name = "agentbox.Task" }
Task.__index = Task

---Runs `body` as a task, from the next wait on. Its error is raised by Task:wait().
---@param body function
---@param ... any
---@return agentbox.Task
function loop.spawn(body, ...)
  local arguments = table.pack(...)
  local task = setmetatable({ done = false, ended = loop.condition() }, Task)
  task.thread = coroutine.create(function()
    task.outcome = table.pack(xpcall(function()
      raise_if_cancelled(task)
      return body(table.unpack(arguments, 1, arguments.n))
    end, errors.trace))
    task.done, tasks[task.thread] = true, nil
    task.ended:notify()
  end)
  tasks[task.thread] = task
  runnable[#runnable + 1] = task
  return task
end

---Like spawn(), for a task that nobody waits for: its error interrupts the main program.
---@param body function
---@param ... any
---@return agentbox.Task
function loop.background(body, ...)
  return loop.spawn(function(...)
    local ok, err = xpcall(body, errors.trace, ...)
    if not ok and not errors.is(err, "ECANCELED") then loop.interrupt(err) end
  end, ...)
end

---Waits for the task.
---@return boolean ok
---@return any  its first result, or its error
function Task:join()
  while not self.done do self.ended:wait() end
  return self.outcome[1], self.outcome[2]
end

---Waits for the task, and returns what it returned or raises what it raised.
---@return any ...
function Task:wait()
  self.observed = true
  if not self:join() then error(self.outcome[2], 0) end
  return table.unpack(self.outcome, 2, self.outcome.n)
end

---Makes the task's current or next wait raise ECANCELED.
function Task:cancel()
  self.observed = true
  if self.done then return end
  self.cancelling = true
  if self.waiter then wake(self.waiter) end
end

Task.__close = Task.cancel

return loop
