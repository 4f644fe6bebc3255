-- Runs a script's hooks. Each call is a task of its own, so a hook may wait; the guest's action
-- waits with it. Only "allow" allows: an error or any other value denies.
local api = require "agentbox.api"
local errors = require "agentbox.errors"
local loop = require "agentbox.loop"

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
---@field scheme "http"|"https"
---@field host string
---@field port integer
---@field path string
---@field query string
---@field tool? string  in a call to an MCP server
---@field headers table<string, string>  by name, in any letter case
---@field default agentbox.Verdict
---@field body fun(self: agentbox.Request, max?: integer|string): string, boolean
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
---@field content fun(self: agentbox.File, max?: integer|string): string, boolean

local VERDICTS = { allow = true, deny = true, ask = true }
local DEFAULT_MAX = 1024 * 1024

---One call of a hook.
---@class agentbox.HookCall
---@field handle agentbox.Handle
---@field id integer
---@field answer table  the options of abx_box_decide()

---@param call agentbox.HookCall
---@return function  gives the first `max` bytes, and whether they are the whole
local function body_method(call)
  return function(_, max)
    max = api.bytes(max or DEFAULT_MAX, "max")
    local result, body = call.handle:call("question_body", call.id, max)
    return body, result.whole
  end
end

---@param value any
---@return string|false
local function header_value(value)
  if type(value) == "string" or type(value) == "number" then return tostring(value) end
  if value then error("a header's name and value are strings", 3) end
  return false
end

---@param call agentbox.HookCall
---@return function
local function set_header_method(call)
  return function(self, name, value)
    if type(name) ~= "string" then error("a header's name and value are strings", 2) end
    value = header_value(value)
    call.answer.set_headers = call.answer.set_headers or {}
    call.answer.set_headers[name] = value
    rawset(self.headers, name:lower(), value or nil)
  end
end

---r:respond{status, headers, body}, or r:respond(status, headers, body) with the last two optional
---and in either order.
---@param call agentbox.HookCall
---@return function
local function respond_method(call)
  return function(_, status, headers, body)
    if type(headers) == "string" or type(body) == "table" then headers, body = body, headers end
    local reply = type(status) == "table" and status
      or { status = status, headers = headers, body = body }
    call.answer.respond = api.map()
    for key, value in pairs(reply) do call.answer.respond[key] = value end
    call.answer.respond.headers = api.map()
    for name, value in pairs(reply.headers or {}) do
      call.answer.respond.headers[name] = header_value(value)
    end
  end
end

local Headers = {
  __index = function(headers, name) return rawget(headers, name:lower()) end,
  __newindex = function() error("set a header with set_header", 2) end,
}

-- A misspelt field would read as nil, and so quietly switch a test off.
local Question = {
  __index = function(question, name)
    if (name == "host" or name == "address") and rawget(question, "port") then return nil end
    error(('unknown field "%s"'):format(name), 2)
  end,
}

---@param fields table
---@return table
local function seal(fields)
  if fields.headers then setmetatable(fields.headers, Headers) end
  return setmetatable(fields, Question)
end

---@param call agentbox.HookCall
---@param question table
---@return table ...  the hook's arguments
local function arguments(call, question)
  local hook, response = question.hook, question.response
  question.hook, question.kind, question.response = nil, nil, nil
  if hook == "on_request" then
    question.body, question.respond = body_method(call), respond_method(call)
    question.set_header = set_header_method(call)
  elseif hook == "on_response" then
    response.set_header = set_header_method(call)
    return seal(question), seal(response)
  elseif hook == "on_export" then
    question.content = body_method(call)
  end
  return seal(question)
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
    ok, verdict = pcall(call.handle.decide, call.handle, call.id, verdict or "pass", call.answer)
    if ok then return end
    problem = tostring(verdict)
  end
  -- The guest can read the reason, and an error's text may hold anything that the script knows.
  local waiting = call.handle:decide(call.id, "deny", { reason = name .. " failed" })
  if waiting or not errors.is(verdict, "ESTALE") then
    api.report("notice", { topic = "policy", text = api.escape(name .. " failed: " .. problem) })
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
