-- Implements what agentbox.start() and box:fork() share: a script's policy, and the wait for the
-- box.
local api = require "agentbox.api"
local core = require "agentbox.core"
local errors = require "agentbox.errors"
local hooks = require "agentbox.hooks"

local starting = {}

---@param map table<string, any>
---@return string[]
local function keys_of(map)
  local keys = {}
  for key in pairs(map) do keys[#keys + 1] = key end
  return keys
end

---The keys that are options of abx_box_start() or abx_box_fork(), and not of a policy.
---@return string[]
local function start_options()
  local start, fork = keys_of(api.methods().start.options), keys_of(api.methods().fork.options)
  return table.move(fork, 1, #fork, #start + 1, start)
end

---The line that called `what`, if it is the user's: not when that is itself a task's body.
---@param what string
---@return string
local function caller(what)
  local level, frame = 4, debug.getinfo(4, "Sl")
  while frame and frame.what == "C" do
    level = level + 1
    frame = debug.getinfo(level, "Sl")
  end
  if not frame or frame.source:find("agentbox/loop%.lua$") or frame.source:find("^@agentbox/cli/")
    or frame.source == debug.getinfo(3, "S").source
  then
    return what
  end
  return ("%s:%d"):format(frame.source:match("^@(.*)") or frame.short_src, frame.currentline)
end

---@param from table
---@param keys string[]
---@return table taken
local function take(from, keys)
  local taken = {}
  for _, key in ipairs(keys) do taken[key] = from[key] end
  for key in pairs(taken) do from[key] = nil end
  return taken
end

---@param origin string
---@param settings table
---@param functions table<string, function>
---@return agentbox.core.Config
function starting.configure(origin, settings, functions)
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

---Splits a script's table. Call it directly from the function that the script called.
---@param policy? agentbox.Policy
---@param what string  that function's name
---@return agentbox.core.Config
---@return table options
---@return table<string, function> hooks
---@return string[] keys  those that are a policy's
function starting.read(policy, what)
  local origin, settings = caller(what), {}
  if policy ~= nil and type(policy) ~= "table" then
    errors.raise("EINVAL", "%s: %s takes a table", origin, what)
  end
  for key, value in pairs(policy or {}) do settings[key] = value end
  local options, functions = take(settings, start_options()), take(settings, hooks.NAMES)
  for key, value in pairs(settings) do
    if type(value) == "function" then
      errors.raise("EPOLICY", "%s: '%s' cannot be a function; the hooks are %s", origin, key,
        table.concat(hooks.NAMES, ", "))
    end
  end
  return starting.configure(origin, settings, functions), options, functions, keys_of(settings)
end

---Asks the library whether a fork inherits. If so, this adds its source's hooks to `functions`.
---@param asked? boolean
---@param keys string[]
---@param functions table<string, function>
---@param of_source table<string, function>
---@return boolean inherits
function starting.inherit(asked, keys, functions, of_source)
  local inherits = errors.check(core.fork_inherits {
    inherit = asked, keys = keys,
    hooks = keys_of(functions), source_hooks = keys_of(of_source),
  })
  for name, hook in pairs(inherits and of_source or {}) do functions[name] = hook end
  return inherits
end

---Waits until the box runs, and closes it if it does not.
---@param handle agentbox.Handle
---@param functions table<string, function>
---@return agentbox.Handle
function starting.await(handle, functions)
  hooks.serve(handle, functions)
  local ok, err = pcall(handle.call, handle, "ready")
  if not ok then
    handle:close()
    error(err, 0)
  end
  return handle
end

return starting
