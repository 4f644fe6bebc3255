-- Defines errors that are meant for the user, as opposed to faults in a program.
local errors = {}

---@class agentbox.Error
---@field code string  the ABX_E* name without ABX_, such as "EUNSAVED"
---@field message string
---@field status? integer  the exit status that the command line gives for it
local Error = { __name = "agentbox.Error" }

function Error.__tostring(err)
  return err.message
end

function Error.__concat(left, right)
  return tostring(left) .. tostring(right)
end

-- In the order of agentbox.h, from -1 down.
local CODES = {
  "EINVAL", "ENOMEM", "ENOTSUP", "EAGAIN", "EBUSY", "ELIMIT", "EPROTO", "ESTALE", "EPOLICY", "ESYS",
  "ENOENT", "EEXIST", "ETIMEDOUT", "ECANCELED", "EGUEST", "EUNTRUSTED", "EUNSAVED",
}

---@param code string|integer  a name, or the library's number
---@param message string
---@return agentbox.Error
function errors.new(code, message)
  if type(code) == "number" then code = CODES[-code] or "ESYS" end
  return setmetatable({ code = code, message = message }, Error)
end

---@param code string
---@param format string
---@param ... any
function errors.raise(code, format, ...)
  error(errors.new(code, format:format(...)))
end

---Whether `err` is one of these errors and, if `code` is given, has that code.
---@param err any
---@param code? string
---@return boolean
function errors.is(err, code)
  return getmetatable(err) == Error and (code == nil or err.code == code)
end

---Passes on what a function of agentbox.core returned, or raises its failure.
---@generic T
---@param result T?
---@param message? string
---@param code? integer
---@return T
function errors.check(result, message, code)
  if result == nil then error(errors.new(code or "ESYS", message or "failed")) end
  return result
end

---A message handler that adds a traceback to faults only.
---@param err any
---@return any
function errors.trace(err)
  if type(err) ~= "string" or err:find("\nstack traceback:", 1, true) then return err end
  return debug.traceback(err, 2)
end

return errors
