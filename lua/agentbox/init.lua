-- Provides boxes for Lua programs (docs/reference/scripts.md). Calls look blocking, but let other
-- tasks run.
local api = require "agentbox.api"
local box = require "agentbox.box"
local core = require "agentbox.core"
local errors = require "agentbox.errors"
local loop = require "agentbox.loop"
local starting = require "agentbox.starting"

local agentbox = { version = core.version }

---A policy's table (docs/reference/policy.md), with how the box is to be started.
---@class agentbox.Policy
---@field name? string  keep the box under this name, or resume it
---@field snapshot? string  for box:fork(): copy this snapshot, not the box as it is now
---@field inherit? boolean  for box:fork(): add to the box's policy, or with false replace it
---@field on_dns? fun(q: agentbox.Lookup): agentbox.Verdict, string?
---@field on_connect? fun(c: agentbox.Connection): agentbox.Verdict, string?
---@field on_request? fun(r: agentbox.Request): agentbox.Verdict, string?
---@field on_response? fun(r: agentbox.Request, s: agentbox.Response): agentbox.Verdict, string?
---@field on_export? fun(f: agentbox.File): agentbox.Verdict, string?
---@field [string] any

---Starts a box and waits until it runs. It has no workspace and no network unless they are named.
---@param policy? agentbox.Policy
---@return agentbox.Box
function agentbox.start(policy)
  local config, options, functions = starting.read(policy, "agentbox.start")
  return box.wrap(starting.await(api.start(config, options), functions), functions)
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

---Calls any method that needs no box by its name, with its arguments among the options.
---@param method string
---@param options? table
---@param policy? table  a policy's table, for a method that takes a configuration
---@return any result
---@return string output
function agentbox.call(method, options, policy)
  local described = api.methods()[method]
  if not (described and described.config) then
    if policy then errors.raise("EINVAL", "'%s' takes no configuration", method) end
    return api.call(method, options)
  end
  return api.call(method, starting.configure("agentbox.call", policy or {}, {}), options)
end

---Describes each method that the library has.
agentbox.methods = core.methods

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
  loop.sleep(duration == 0 and 0 or api.milliseconds(duration, "sleep's argument") / 1000)
end

---Seconds on a clock that never goes back.
agentbox.now = loop.now
---Makes a guest's text safe to print on a terminal.
agentbox.escape = core.escape
agentbox.to_json = core.to_json

---Raises if the text is malformed, since nil would pass for "no options".
---@param text string
---@return any
function agentbox.from_json(text)
  local value, problem = core.from_json(text)
  if problem then errors.raise("EINVAL", "%s", problem) end
  return value
end

return agentbox
