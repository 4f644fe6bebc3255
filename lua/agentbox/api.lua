-- Wraps the C API in calls that wait for their result and raise errors. Scripts and the command
-- line are both built on it. A call's name and arguments are those of its function in agentbox.h.
-- The arguments may also be given by name, among the options.
local core = require "agentbox.core"
local errors = require "agentbox.errors"
local loop = require "agentbox.loop"

local api = {}

local EVENTS = {
  "stdout", "stderr", "writable", "done", "progress", "notice", "state", "audit", "question",
  "question_gone", "closed",
}
local VERDICTS = { deny = 0, allow = 1, ask = 2, pass = 3 }
local EAGAIN, ESTALE = -4, -8
local WRITE_SIZE = 64 * 1024
-- Output that nobody has taken yet. Beyond it the guest is held back.
local MAX_QUEUED = 1024 * 1024
local MAX_COLLECTED = 256 * 1024 * 1024

local reporter ---@type fun(kind: string, value: table?)?

---Sets what receives the "notice" and "progress" events of every operation and box, and "done"
---when an operation ends.
---@param receiver fun(kind: string, value: table?)
function api.report_to(receiver)
  reporter = receiver
end

---@param kind string
---@param value? table
function api.report(kind, value)
  if reporter then reporter(kind, value) end
end

---@class agentbox.Operation
---@field done boolean
---@field queues_notices? boolean  they go to wait()'s sink `notice`, in order with the output
---@field package raw agentbox.core.Operation
---@field package changed agentbox.Condition
---@field package queue {[1]: string, [2]: string}[]
---@field package queued integer
---@field package paused boolean
---@field package result any
---@field package failure? agentbox.Error
local Operation = {}
Operation.__index = Operation

---@param op agentbox.Operation
---@param kind string
---@param payload any
local function on_operation_event(op, kind, payload)
  if kind == "stdout" or kind == "stderr" or kind == "notice" and op.queues_notices then
    op.queue[#op.queue + 1] = { kind, payload }
    op.queued = op.queued + #payload
    if op.queued > MAX_QUEUED and not op.paused then
      op.paused = true
      op.raw:pause(true)
    end
  elseif kind == "done" then
    local status, result, message = op.raw:result()
    op.result, op.failure = result, status < 0 and errors.new(status, message) or nil
    op:close()
    api.report(kind)
  elseif kind == "notice" or kind == "progress" then
    api.report(kind, payload)
  end
  op.changed:notify()
end

---What abx_methods() says of one.
---@class agentbox.Method
---@field on "context"|"box"
---@field config boolean
---@field operation boolean
---@field options table<string, string>
---@field required string[]

local methods ---@type table<string, agentbox.Method>?

---@return table<string, agentbox.Method>
function api.methods()
  methods = methods or core.methods()
  return methods
end

---Puts a call's arguments among its options.
---@param name string
---@param ... any
---@return table options
---@return agentbox.core.Config?
local function name_arguments(name, ...)
  local method = api.methods()[name] or { required = {} }
  local given, at, named, config = table.pack(...), 1, {}, nil
  if method.config then config, at = given[1], 2 end
  if name == "exec" and given.n > 1 then named.argv, at = given[1], 2 end
  for _, key in ipairs(method.required) do
    local value = given[at]
    if value == nil or type(value) == "table" then break end
    local is_text = method.options[key] == "string" and type(value) == "number"
    named[key], at = is_text and tostring(value) or value, at + 1
  end
  if given[at] ~= nil and type(given[at]) ~= "table" then
    errors.raise("EINVAL", "%s: the options must be a table", name)
  end
  for key, value in pairs(given[at] or {}) do
    if named[key] == nil then named[key] = value end
  end
  return named, config
end

---@param target agentbox.core.Context|agentbox.core.Box
---@param name string
---@param ... any
---@return agentbox.Operation
local function begin(target, name, ...)
  local called, raw, message, code = pcall(target.call, target, name, name_arguments(name, ...))
  if not called then errors.raise("EINVAL", "%s: %s", name, raw) end
  errors.check(raw, message, code)
  ---@cast raw -nil
  local op = setmetatable({
    raw = raw, done = false, changed = loop.condition(), queue = {}, queued = 0, paused = false,
  }, Operation)
  loop.listeners[raw:number()] = function(kind, payload)
    on_operation_event(op, EVENTS[kind], payload)
  end
  return op
end

---Waits for output. Returns nothing once the operation is done and all of it has been taken.
---@return "stdout"|"stderr"|nil stream
---@return string data
function Operation:read()
  while not self.queue[1] and not self.done do self.changed:wait() end
  local item = table.remove(self.queue, 1)
  if not item then return nil, "" end
  self.queued = self.queued - #item[2]
  if self.paused and self.queued == 0 then
    self.paused = false
    self:control("pause", false)
  end
  return item[1], item[2]
end

---Waits until `data` has been taken as input.
---@param data string
---@return boolean taken  false if the operation takes no more
function Operation:write(data)
  local at = 1
  while at <= #data do
    if self.done then return false end
    local ok, _, code = self.raw:write(data:sub(at, at + WRITE_SIZE - 1))
    if ok then
      at = at + WRITE_SIZE
    elseif code == EAGAIN then
      self.changed:wait()
    else
      return false
    end
  end
  return true
end

---Does nothing once the operation is done.
---@param action "end_input"|"signal"|"resize"|"cancel"|"pause"
---@param ... any
function Operation:control(action, ...)
  if not self.done then self.raw[action](self.raw, ...) end
end

---Waits for the end, and raises if it failed. A stream that has no sink is collected.
---@param sinks? {stdout?: fun(data: string), stderr?: fun(data: string), notice?: function}
---@return any result
---@return string stdout
---@return string stderr
function Operation:wait(sinks)
  local _ <close> = self
  local collected, size = { stdout = {}, stderr = {} }, 0
  for stream, data in self.read, self do
    if sinks and sinks[stream] then
      sinks[stream](data)
    else
      size = size + #data
      if size > MAX_COLLECTED then
        errors.raise("ELIMIT", "more than %d MiB of output; stream it instead", MAX_COLLECTED >> 20)
      end
      table.insert(collected[stream], data)
    end
  end
  if self.failure then error(self.failure) end
  return self.result, table.concat(collected.stdout), table.concat(collected.stderr)
end

---Waits for the end of one that yields no output, but only so long.
---@param seconds number
---@return boolean done
function Operation:ends_within(seconds)
  local deadline = loop.now() + seconds
  while not self.done and loop.now() < deadline do self.changed:wait(deadline - loop.now()) end
  return self.done
end

---Cancels it if it is not done.
function Operation:close()
  if self.done then return end
  self.done = true
  loop.listeners[self.raw:number()] = nil
  self.raw:free()
  self.changed:notify()
end

Operation.__close = Operation.close

---Calls a function that takes the context: api.call("list", { removed = true }).
---@param name string
---@param ... any
---@return any result
---@return string output
function api.call(name, ...)
  local result, output = begin(loop.context(), name, ...):wait()
  return result, output
end

---@class agentbox.Handle
---@field name string
---@field on table<string, fun(value: table, id: integer)>  by event; they must not wait
---@field package raw agentbox.core.Box
---@field package closing? boolean
---@field package closed? boolean
---@field package operations table<agentbox.Operation, true>
---@field package changed agentbox.Condition
local Handle = {}
Handle.__index = Handle

local handles = {} ---@type table<agentbox.Handle, true>

---@param raw agentbox.core.Box
---@return agentbox.Handle
local function new_handle(raw)
  local number = raw:number()
  local box = setmetatable({ raw = raw, name = raw:name(), changed = loop.condition() }, Handle)
  box.operations = setmetatable({}, { __mode = "k" })
  box.on = {
    notice = function(value) api.report("notice", value) end,
    progress = function(value) api.report("progress", value) end,
  }
  handles[box] = true
  loop.listeners[number] = function(kind, payload, id)
    local event = EVENTS[kind]
    if event == "closed" then
      box.closed, handles[box], loop.listeners[number] = true, nil, nil
      box.changed:notify()
    elseif box.on[event] then
      box.on[event](payload, id)
    end
  end
  return box
end

---Starts a box that this process owns, without waiting for it.
---@param config agentbox.core.Config?
---@param options table
---@return agentbox.Handle
function api.start(config, options)
  return new_handle(errors.check(loop.context():start(config, options)))
end

---@param name string
---@return agentbox.Handle
function api.open(name)
  return new_handle(errors.check(loop.context():open(name)))
end

---Starts a function that takes a box: box:begin("exec", argv, options).
---@param name string
---@param ... any
---@return agentbox.Operation
function Handle:begin(name, ...)
  if self.closing then errors.raise("ESTALE", "box %s has been closed", self.name) end
  local op = begin(self.raw, name, ...)
  self.operations[op] = true
  return op
end

---Starts a copy of the box that this process owns, without waiting for it.
---@param config agentbox.core.Config?
---@param options table
---@return agentbox.Handle
function Handle:fork(config, options)
  if self.closing then errors.raise("ESTALE", "box %s has been closed", self.name) end
  return new_handle(errors.check(self.raw:fork(config, options)))
end

---Calls one and waits: local set = box:call("changes").
---@param name string
---@param ... any
---@return any result
---@return string output
function Handle:call(name, ...)
  local result, output = self:begin(name, ...):wait()
  return result, output
end

---@param id integer
---@param verdict "allow"|"deny"|"ask"|"pass"
---@param options? table
---@return boolean answered  false if the question is gone
function Handle:decide(id, verdict, options)
  if self.closing then return false end
  local ok, message, code = self.raw:decide(id, VERDICTS[verdict], options)
  return code ~= ESTALE and errors.check(ok, message, code)
end

---Releases the handle and waits, so that a box of this process has stopped on return.
function Handle:close()
  self.closing = true
  self.raw:close()
  while not self.closed do self.changed:wait() end
end

---@param box agentbox.Handle
local function cancel_operations(box)
  for op in pairs(box.operations) do op:control("cancel") end
end

---After an interruption, no other task's call may keep the box open.
---@param err any
function Handle:__close(err)
  if errors.is(err, "EINTERRUPTED") then cancel_operations(self) end
  self:close()
end

---Cancels the operations of every box.
function api.cancel_all()
  for box in pairs(handles) do cancel_operations(box) end
end

---Closes every handle, all at once.
function api.close_all()
  for box in pairs(handles) do
    box.closing = true
    box.raw:close()
  end
  while next(handles) do next(handles):close() end
end

api.escape, api.to_json = core.escape, core.to_json

---@param text string
---@return any  nil if it is malformed
function api.from_json(text)
  return (core.from_json(text))
end

---@param duration number|string  seconds, or such as "500ms", "10min" and "1h30m"
---@param what string  for the message
---@return integer
function api.milliseconds(duration, what)
  local ms = type(duration) == "string" and core.parse_duration(duration)
    or type(duration) == "number" and duration > 0 and math.tointeger(math.ceil(duration * 1000))
  if not ms then
    errors.raise("EINVAL", "%s must be a duration such as 90s, 10m or 2h, not '%s'", what, duration)
  end
  return ms --[[@as integer]]
end

---@param size number|string  bytes, or such as "64K"
---@param what string  for the message
---@return integer
function api.bytes(size, what)
  local bytes = core.parse_size(tostring(size))
  if not bytes then
    errors.raise("EINVAL", "%s must be a size such as 4096 or 64K, not '%s'", what, size)
  end
  return bytes --[[@as integer]]
end
api.map, api.null = core.map, core.null

return api
