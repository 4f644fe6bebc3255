-- Boxes for Lua programs (docs/scripts.md). Calls look blocking, but let other tasks run.
local api = require "agentbox.api"
local box = require "agentbox.box"
local core = require "agentbox.core"
local errors = require "agentbox.errors"
local hooks = require "agentbox.hooks"
local loop = require "agentbox.loop"
local units = require "agentbox.units"

local agentbox = { version = core.version }

---A policy's table (docs/policy.md), with how the box is to be started.
---@class agentbox.Policy
---@field name? string  keep the box under this name, or resume it
---@field on_dns? fun(q: agentbox.Lookup): agentbox.Verdict, string?
---@field on_connect? fun(c: agentbox.Connection): agentbox.Verdict, string?
---@field on_request? fun(r: agentbox.Request): agentbox.Verdict, string?
---@field on_response? fun(r: agentbox.Request, s: agentbox.Response): agentbox.Verdict, string?
---@field on_export? fun(f: agentbox.File): agentbox.Verdict, string?
---@field [string] any

-- Keys that are options of abx_box_start(), and not of a policy.
local START_OPTIONS = {
  "name", "new", "allow_broad_workspace", "audit", "pcap", "sync", "vmm", "accel", "kernel",
  "require_jail",
  "hang_timeout_ms",
}

---The line that called start(), if it is the user's: not when start() is itself a task's body.
---@return string
local function caller()
  local level, frame = 3, debug.getinfo(3, "Sl")
  while frame and frame.what == "C" do
    level = level + 1
    frame = debug.getinfo(level, "Sl")
  end
  if not frame or frame.source:find("agentbox/loop%.lua$") or frame.source:find("^@agentbox/cli/")
    or frame.source == debug.getinfo(1, "S").source
  then
    return "agentbox.start"
  end
  return ("%s:%d"):format(frame.source:match("^@(.*)") or frame.short_src, frame.currentline)
end

---@param from table
---@param keys string[]
---@return table taken
local function take(from, keys)
  local taken = {}
  for _, key in ipairs(keys) do taken[key], from[key] = from[key], nil end
  return taken
end

---@param origin string
---@param settings table
---@param functions table<string, function>
---@return agentbox.core.Config
local function configure(origin, settings, functions)
  local config = errors.check(core.config())
  local ok, added, message, code = pcall(config.add, config, origin, settings)
  if not ok then errors.raise("EPOLICY", "%s: %s", origin, added) end
  errors.check(added, message, code)
  for name, hook in pairs(functions) do
    if type(hook) ~= "function" then
      errors.raise("EPOLICY", "%s: '%s' must be a function", origin, name)
    end
    errors.check(config:add_hook(name))
  end
  return config
end

---Starts a box and waits until it runs. It has no workspace and no network unless they are named.
---@param policy? agentbox.Policy
---@return agentbox.Box
function agentbox.start(policy)
  local origin, settings = caller(), {}
  if policy ~= nil and type(policy) ~= "table" then
    errors.raise("EINVAL", "%s: agentbox.start takes a table", origin)
  end
  for key, value in pairs(policy or {}) do settings[key] = value end
  local options, functions = take(settings, START_OPTIONS), take(settings, hooks.NAMES)
  for key, value in pairs(settings) do
    if type(value) == "function" then
      errors.raise("EPOLICY", "%s: '%s' cannot be a function; the hooks are %s", origin, key,
        table.concat(hooks.NAMES, ", "))
    end
  end
  local handle = api.start(configure(origin, settings, functions), options)
  hooks.serve(handle, functions)
  local ok, err = pcall(handle.call, handle, "ready")
  if not ok then
    handle:close()
    error(err, 0)
  end
  return box.wrap(handle)
end

---Opens a box that exists, running or stopped. Closing it leaves it as it is.
---@param name string
---@return agentbox.Box
function agentbox.open(name)
  return box.wrap(api.open(name))
end

---@return table[]  as `agentbox ls --json` prints them
function agentbox.list()
  return (api.call("list"))
end

-- The tasks that run, or whose error nobody may have seen.
local unfinished = {} ---@type table<agentbox.Task, true>

---Runs `body` as a task, beside the caller. task:wait() gives its results or raises its error.
---@param body function
---@param ... any
---@return agentbox.Task
function agentbox.spawn(body, ...)
  if type(body) ~= "function" then error("agentbox.spawn takes a function", 2) end
  local task
  local function succeeded(...)
    unfinished[task] = nil
    return ...
  end
  task = loop.spawn(function(...) return succeeded(body(...)) end, ...)
  unfinished[task] = true
  return task
end

---Runs functions as tasks, and waits for them all. If any failed, it then raises the first error.
---@param bodies (function|agentbox.Task)[]
---@return any[] results  the first result of each
function agentbox.all(bodies)
  local tasks, results, failure = {}, {}, nil
  for i, body in ipairs(bodies) do
    tasks[i] = type(body) == "function" and agentbox.spawn(body) or body
  end
  for i, task in ipairs(tasks) do
    task.observed = true
    local ok, result = task:join()
    if ok then results[i] = result else failure = failure or { result } end
  end
  if failure then error(failure[1], 0) end
  return results
end

---Waits for every task, and raises the error of one that nobody has waited for. The executable
---calls this when a script returns.
function agentbox.wait()
  for task in function() return (next(unfinished)) end do
    local ok, err = task:join()
    unfinished[task] = nil
    if not ok and not task.observed then error(err, 0) end
  end
end

---Lets other tasks run for a while.
---@param duration number|string  seconds, or such as "200ms"
function agentbox.sleep(duration)
  loop.sleep(duration == 0 and 0 or units.milliseconds(duration, "sleep's argument") / 1000)
end

---Seconds on a clock that never goes back.
agentbox.now = loop.now
---Makes a guest's text safe to print on a terminal.
agentbox.escape = core.escape
agentbox.to_json, agentbox.from_json = core.to_json, core.from_json

return agentbox
