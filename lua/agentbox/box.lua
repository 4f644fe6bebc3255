-- Implements the box object that scripts use.
local api = require "agentbox.api"
local changes = require "agentbox.changes"
local errors = require "agentbox.errors"
local loop = require "agentbox.loop"
local starting = require "agentbox.starting"

local box = {}

---@class agentbox.Box
---@field name string
---@field package handle agentbox.Handle
---@field package hooks table<string, function>
local Box = { __name = "agentbox.Box" }
Box.__index = Box

---@param handle agentbox.Handle
---@param hooks? table<string, function>
---@return agentbox.Box
function box.wrap(handle, hooks)
  return setmetatable({ name = handle.name, handle = handle, hooks = hooks or {} }, Box)
end

---@param self agentbox.Box
---@return agentbox.Handle
local function handle_of(self)
  if getmetatable(self) ~= Box then
    errors.raise("EINVAL", "call a method with a colon, as in box:exec { ... }")
  end
  return self.handle
end

---@class agentbox.Command
---@field [integer] string|number  the program and its arguments
---@field stdin? string|fun(): string?  input, or a function that gives its pieces and then nil
---@field on_stdout? fun(data: string)  takes output as it comes, in place of the result
---@field on_stderr? fun(data: string)
---@field timeout? number|string  seconds, or such as "10m"
---@field env? table<string, string>
---@field cwd? string
---@field user? string
---@field tty? boolean

---@class agentbox.Result
---@field status integer  as a shell gives it; 124 at the deadline
---@field ended "exit"|"signal"|"deadline"|"not_started"
---@field signal? integer
---@field error? string
---@field oom_killed? boolean  a process in the box was killed for lack of memory meanwhile
---@field stdout string
---@field stderr string

---@param operation agentbox.Operation
---@param input string|fun(): string?
local function feed(operation, input)
  if type(input) == "string" then
    operation:write(input)
  else
    for piece in function() return input() end do
      if not operation:write(piece) then break end
    end
  end
  operation:control("end_input")
end

---Waits for an operation while feeding it. If the input fails, it is cancelled and not ended, so
---that half an input never passes for the whole.
---@param operation agentbox.Operation
---@param input? string|fun(): string?
---@param sinks? table
---@return any result
---@return string stdout
---@return string stderr
local function feed_and_wait(operation, input, sinks)
  local failure
  local _ <close> = input and loop.spawn(function()
    local ok, err = pcall(feed, operation, input)
    if ok then return end
    failure = err
    operation:close()
  end) or nil
  local result, stdout, stderr = operation:wait(sinks)
  if failure then error(failure, 0) end
  return result, stdout, stderr
end

---@param input any
---@param what string
local function check_input(input, what)
  if type(input) ~= "string" and type(input) ~= "function" then
    errors.raise("EINVAL", "%s must be a string, or a function that gives strings", what)
  end
end

---Runs a command and waits for it. A string is run by `sh -c`. A status other than 0 is a result,
---not an error.
---@param command agentbox.Command|string
---@param extra? agentbox.Command  more of its named fields
---@return agentbox.Result
function Box:exec(command, extra)
  local handle = handle_of(self)
  if type(command) == "string" then command = { "sh", "-c", command } end
  if type(command) ~= "table" then errors.raise("EINVAL", "exec needs a list of words") end
  local argv, options = {}, {}
  for i, word in ipairs(command) do argv[i] = type(word) == "number" and tostring(word) or word end
  for _, fields in ipairs { command, extra } do
    for key, value in pairs(fields) do
      if math.type(key) and not argv[key] then
        errors.raise("EINVAL", "word %d of the command is nil", #argv + 1)
      end
      if not math.type(key) then options[key] = value end
    end
  end
  local input, sinks = options.stdin, { stdout = options.on_stdout, stderr = options.on_stderr }
  if input ~= nil then check_input(input, "stdin") end
  options.stdin, options.on_stdout, options.on_stderr = input ~= nil, nil, nil
  if options.timeout then
    options.timeout_ms, options.timeout = api.milliseconds(options.timeout, "timeout"), nil
  end
  if type(options.env) == "table" and not next(options.env) then options.env = nil end
  local result, stdout, stderr = feed_and_wait(handle:begin("exec", argv, options), input, sinks)
  result.stdout, result.stderr = stdout, stderr
  return result
end

---A file of the box. A relative path starts at the workspace.
---@param path string
---@param options? {user?: string}
---@return string
function Box:read(path, options)
  return (select(2, handle_of(self):call("read", path, options)))
end

---Replaces a file of the box.
---@param path string
---@param content string|fun(): string?
---@param options? {user?: string, mode?: integer}
function Box:write(path, content, options)
  local handle = handle_of(self)
  check_input(content, "a file's content")
  feed_and_wait(handle:begin("write", path, options), content)
end

---Freezes what differs in the workspace.
---@param options? {paths?: string[]}
---@return agentbox.Changes
function Box:changes(options)
  return changes.freeze(handle_of(self), options)
end

---Short for box:changes():export(options).
---@param options? agentbox.ExportOptions
---@return agentbox.Exported
function Box:export(options)
  return changes.freeze(handle_of(self), { paths = options and options.paths }):export(options)
end

---Sends the user's edits into the box.
---@return table
function Box:refresh()
  return (handle_of(self):call("refresh"))
end

---@param rule string  such as "example.com" or "api.test:443=127.0.0.1:8443"
---@param options? {save?: boolean, setup?: boolean, read_only?: boolean}
function Box:allow(rule, options)
  handle_of(self):call("allow", rule, options)
end

---Also closes the open connections that the rule covers.
---@param rule string
---@param options? {save?: boolean, setup?: boolean}
function Box:deny(rule, options)
  handle_of(self):call("deny", rule, options)
end

---Lists the published ports, after adding or removing one.
---@param options? {add?: string, remove?: string}  "[HOST_PORT:]PORT"
---@return {host_port: integer, port: integer}[]
function Box:ports(options)
  return (handle_of(self):call("ports", options))
end

---Gives a secret of the policy a new value.
---@param name string
---@param value string
function Box:set_secret(name, value)
  handle_of(self):call("set_secret", name, value)
end

---@class agentbox.Snapshot
---@field tag string
---@field created integer  seconds since 1970
---@field size integer  bytes
---@field memory boolean  whether it holds running processes
---@field error? string  why it cannot be read

---Saves the box's memory and disks. It runs on.
---@param tag? string  default: the next number
---@param options? {replace?: boolean}
---@return agentbox.Snapshot
function Box:snapshot(tag, options)
  local all = { tag = tag }
  for key, value in pairs(options or {}) do all[key] = value end
  return (handle_of(self):call("snapshot", all))
end

---@return agentbox.Snapshot[]  oldest first
function Box:snapshots()
  return (handle_of(self):call("snapshots"))
end

---@param tag string
function Box:remove_snapshot(tag)
  if type(tag) ~= "string" then errors.raise("EINVAL", "remove_snapshot needs a tag") end
  handle_of(self):call("remove_snapshot", tag)
end

---Goes back to a snapshot. Without `force` it raises EUNSAVED if that would lose unexported work.
---@param tag string
---@param options? {force?: boolean}
---@return table  as box:inspect(); `resumed` says that the processes are back
function Box:restore(tag, options)
  return (handle_of(self):call("restore", tag, options))
end

---Starts a copy of the box, with its processes running. It has the box's policy and hooks, and
---`policy` on top of them. With `inherit = false` it has only `policy`.
---@param policy? agentbox.Policy
---@return agentbox.Box
function Box:fork(policy)
  local handle = handle_of(self)
  local config, options, hooks, keys = starting.read(policy, "box:fork")
  options.inherit = starting.inherit(options.inherit, keys, hooks, self.hooks)
  return box.wrap(starting.await(handle:fork(config, options), hooks), hooks)
end

---Calls any method of a box by its name, with its arguments among the options.
---@param method string
---@param options? table
---@return any result
---@return string output
function Box:call(method, options)
  if options ~= nil and type(options) ~= "table" then
    errors.raise("EINVAL", "%s: the options must be a table", method)
  end
  local given = { no_input = true }
  for key, value in pairs(options or {}) do given[key] = value end
  return handle_of(self):call(method, given)
end

---@return table  as `agentbox inspect` prints it
function Box:inspect()
  return (handle_of(self):call("inspect"))
end

---Ends the VM. The changes can still be read and exported until the box is closed.
function Box:stop()
  handle_of(self):call("stop")
end

---Deletes the box. Without `force` it raises EUNSAVED while there is unexported work.
---@param options? {force?: boolean}
---@return {leftovers: string[]} removal  what else it had made, such as ignored files
function Box:remove(options)
  return (handle_of(self):call("remove", options))
end

---Stops a box that this script started, and discards it unless it has a name.
function Box:close()
  handle_of(self):close()
end

Box.__close = Box.close

return box
