-- Recognises the key that leaves a command running and gives the terminal back.
local errors = require "agentbox.errors"

local detach_key = {}

---The forms in which terminals send it.
---@alias cli.DetachKey string[]

local DEFAULT = "ctrl-\\"

---@type cli.Option
detach_key.OPTION = {
  name = "detach-key", value = "KEY",
  help = "such as ctrl-q, or none; it leaves the command running (default: " .. DEFAULT .. ")",
}

---@param name? string
---@return cli.DetachKey?  nil for "none"
function detach_key.parse(name)
  name = (name or DEFAULT):lower()
  if name == "none" then return nil end
  local code = (name:match("^ctrl[-+]([a-z\\%]^_])$") or ""):byte()
  if not code then
    errors.raise("EINVAL", "--detach-key takes none, or ctrl- and a letter or one of \\ ] ^ _;"
      .. " not '%s'", name)
  end
  -- A program may have switched the terminal to the kitty protocol or to xterm's modifyOtherKeys.
  return { string.char(code & 31), ("\27[%d;5u"):format(code), ("\27[27;5;%d~"):format(code) }
end

---@param key cli.DetachKey
---@param typed string
---@return string?  what was typed before the key, or nil if it is not there
function detach_key.before(key, typed)
  for _, form in ipairs(key) do
    local at = typed:find(form, 1, true)
    if at then return typed:sub(1, at - 1) end
  end
  return nil
end

return detach_key
