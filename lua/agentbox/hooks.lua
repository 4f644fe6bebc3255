-- Runs a script's hooks. Each call is a task of its own, so a hook may wait; the guest's action
-- waits with it. Only "allow" allows: an error or any other value denies.
local api = require "agentbox.api"
local errors = require "agentbox.errors"
local loop = require "agentbox.loop"
local units = require "agentbox.units"

local hooks = {}

hooks.NAMES = { "on_dns", "on_connect", "on_request", "on_response", "on_export" }

---@alias agentbox.Verdict "allow"|"deny"|"ask"|nil

---@class agentbox.Lookup
---@field name string
---@field type string
---@field default agentbox.Verdict

---@class agentbox.Connection
---@field protocol "tcp"|"udp"|"icmp"
---@field host? string
---@field address? string
---@field port integer
---@field default agentbox.Verdict

---@class agentbox.Request
---@field method string
---@field host string
---@field port integer
---@field path string
---@field query? string
---@field headers table<string, string>  by lower-case name
---@field default agentbox.Verdict
---@field body fun(self: agentbox.Request, max?: integer|string): string?, string?
---@field set_header fun(self: agentbox.Request, name: string, value: string?)
---@field respond fun(self: agentbox.Request, ...)

---@class agentbox.Response
---@field status integer
---@field headers table<string, string>
---@field set_header fun(self: agentbox.Response, name: string, value: string?)

---@class agentbox.File
---@field path string
---@field change string
---@field size integer
---@field risks string[]
---@field content fun(self: agentbox.File, max?: integer|string): string?, string?

local VERDICTS = { allow = true, deny = true, ask = true }
local DEFAULT_MAX = 64 * 1024

---One call of a hook.
---@class agentbox.HookCall
---@field handle agentbox.Handle
---@field id integer
---@field answer table  the options of abx_box_decide()

---@param call agentbox.HookCall
---@return function
local function body_method(call)
  return function(_, max)
    max = units.bytes(max or DEFAULT_MAX, "max")
    return (select(2, call.handle:call("question_body", call.id, max)))
  end
end

---@param call agentbox.HookCall
---@return function
local function set_header_method(call)
  return function(self, name, value)
    if type(name) ~= "string" then error("set_header needs a header's name", 2) end
    call.answer.set_headers = call.answer.set_headers or {}
    call.answer.set_headers[name:lower()] = value and tostring(value) or false
    self.headers[name:lower()] = value and tostring(value) or nil
  end
end

---@param call agentbox.HookCall
---@return function
local function respond_method(call)
  return function(_, status, body, headers)
    call.answer.respond = type(status) == "table" and status
      or { status = status, body = body, headers = headers }
  end
end

---@param call agentbox.HookCall
---@param question table
---@return table ...  the hook's arguments
local function arguments(call, question)
  if question.hook == "on_request" then
    question.body, question.respond = body_method(call), respond_method(call)
    question.set_header = set_header_method(call)
  elseif question.hook == "on_response" then
    local response = question.response
    question.response, response.set_header = nil, set_header_method(call)
    return question, response
  elseif question.hook == "on_export" then
    question.content = body_method(call)
  end
  return question
end

---@param call agentbox.HookCall
---@param hook function
---@param question table
local function run(call, hook, question)
  local name = question.hook
  local ok, verdict, reason = pcall(function() return hook(arguments(call, question)) end)
  local problem = not ok and tostring(verdict) or nil
  if ok and verdict ~= nil and not VERDICTS[verdict] then
    problem = ('it returned %s, not "allow", "deny", "ask" or nothing'):format(verdict)
  elseif ok and reason ~= nil and type(reason) ~= "string" then
    problem = "its reason is not a string"
  elseif ok then
    call.answer.reason = reason
    local converted, answered, message =
      pcall(call.handle.decide, call.handle, call.id, verdict or "pass", call.answer)
    if converted and answered then return end
    problem = tostring(converted and message or answered)
  end
  if errors.is(verdict, "ECANCELED") then return end
  local text = ("%s failed: %s"):format(name, api.escape(problem --[[@as string]]))
  -- The guest can read the reason, and an error's text may hold anything that the script knows.
  if call.handle:decide(call.id, "deny", { reason = name .. " failed" }) then
    api.report("notice", { topic = "policy", text = text })
  end
end

---Answers the box's questions with `functions`, by hook name.
---@param handle agentbox.Handle
---@param functions table<string, function>
function hooks.serve(handle, functions)
  function handle.on.question(question, id)
    local hook = functions[question.hook]
    if hook then
      loop.background(run, { handle = handle, id = id, answer = {} }, hook, question)
    else
      handle:decide(id, "deny", { reason = "the policy says to ask, and there is nobody to ask" })
    end
  end
end

return hooks
