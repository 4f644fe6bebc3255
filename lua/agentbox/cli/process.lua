-- Handles signals, descriptors and other processes on the event loop.
local errors = require "agentbox.errors"
local loop = require "agentbox.loop"
local sys = require "agentbox.sys"

local process = {}

---The signals that ask a program to end.
process.ENDING = { sys.SIGINT, sys.SIGTERM, sys.SIGHUP, sys.SIGQUIT }

---Something to close, for `local _ <close> = process.defer(...)`.
---@param action fun()
---@return table
function process.defer(action)
  return setmetatable({}, { __close = action })
end

---Waits for input. Returns nil at its end or after an error, and "" if the time ran out.
---@param fd integer
---@param seconds? number
---@return string?
function process.read(fd, seconds)
  while loop.readable(fd, seconds) do
    local data, _, code = sys.read(fd)
    if data then return data ~= "" and data or nil end
    if code ~= sys.EINTR and code ~= sys.EAGAIN then return nil end
  end
  return ""
end

---Writes all of `data`, letting tasks run while the reader is slow.
---@param fd integer
---@param data string
---@return boolean? written
---@return string? message
---@return integer? errno
function process.write(fd, data)
  local done = 0
  while true do
    local reached, message, code = sys.write(fd, data, done)
    if not reached then return nil, message, code end
    if reached == #data then return true end
    done = reached
    loop.writable(fd)
  end
end

local handlers = {} ---@type table<integer, fun(signal: integer)>
local dispatcher ---@type agentbox.Task?

---@param fd integer
local function dispatch_signals(fd)
  while true do
    local signals = assert(process.read(fd))
    for _, signal in ipairs { signals:byte(1, -1) } do
      if handlers[signal] then handlers[signal](signal) end
    end
  end
end

---Calls `handler` from the loop for each of these signals, until the result is closed.
---@param signals integer[]
---@param handler fun(signal: integer)
---@return table
function process.on_signals(signals, handler)
  local before = {}
  for _, signal in ipairs(signals) do
    local fd = assert(sys.catch(signal))
    dispatcher = dispatcher or loop.background(dispatch_signals, fd)
    before[signal], handlers[signal] = handlers[signal], handler
  end
  return process.defer(function()
    for _, signal in ipairs(signals) do handlers[signal] = before[signal] end
  end)
end

---Calls `handler` in place of being suspended by SIGTSTP, until the result is closed.
---@param handler fun()
---@return table
function process.on_suspend(handler)
  local caught = process.on_signals({ sys.SIGTSTP }, handler)
  return process.defer(function()
    local _ <close> = caught
    sys.release(sys.SIGTSTP)
  end)
end

---An error that ends the command quietly, as `signal` would have.
---@param signal integer
---@return agentbox.Error
function process.interrupted(signal)
  local err = errors.new("EINTERRUPTED", "interrupted")
  err.status = 128 + signal
  return err
end

---@param pid integer
---@param seconds? number
---@return boolean ended
function process.wait_for_exit(pid, seconds)
  local fd = sys.pidfd(pid)
  if not fd then return true end
  local _ <close> = process.defer(function() sys.close(fd) end)
  return loop.readable(fd, seconds)
end

---Runs a program of the host on our terminal, such as an editor. Ctrl-C is left to it.
---Neither it nor its variables come from the project.
---@param argv string[]
---@return integer status
function process.run(argv)
  local _ <close> = process.on_signals({ sys.SIGINT, sys.SIGQUIT }, function() end)
  local program = sys.host_program(argv[1]) or errors.raise("ENOENT", "%s is not in PATH", argv[1])
  ---@cast program -nil
  local pid, message = sys.spawn(program.path, argv, nil, program.env)
  if not pid then errors.raise("ESYS", "cannot run %s: %s", argv[1], message) end
  ---@cast pid integer
  process.wait_for_exit(pid)
  return (assert(sys.reap(pid)))
end

return process
