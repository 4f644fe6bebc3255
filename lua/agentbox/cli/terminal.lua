-- Controls the user's terminal: raw mode, size and keys.
local process = require "agentbox.cli.process"
local sys = require "agentbox.sys"

local terminal = { is_raw = false }

---Whether there is a user to ask: input and output are a terminal, and it is ours to read.
---@return boolean
function terminal.interactive()
  return sys.isatty(0) and sys.isatty(1) and sys.foreground(0)
end

---@return integer rows
---@return integer columns
function terminal.size()
  for _, fd in ipairs { 1, 0, 2 } do
    local rows, columns = sys.size(fd)
    if rows then return rows, columns end
  end
  return 24, 80
end

function terminal.restore()
  sys.restore()
  terminal.is_raw = false
end

---Raw mode, until the result is closed: `local _ <close> = terminal.raw()`. Lines then need "\r\n".
---@return table
function terminal.raw()
  terminal.is_raw = sys.raw(0) == true
  return process.defer(terminal.restore)
end

local KEYS = {
  ["\r"] = "enter", ["\n"] = "enter", ["\t"] = "tab", [" "] = "space", ["\27"] = "escape",
  ["\127"] = "backspace", ["\b"] = "backspace",
}
local SEQUENCES = {
  A = "up", B = "down", C = "right", D = "left", H = "home", F = "end", Z = "shift-tab",
  ["1~"] = "home", ["7~"] = "home", ["4~"] = "end", ["8~"] = "end", ["3~"] = "delete",
  ["5~"] = "page-up", ["6~"] = "page-down",
}
local SEQUENCE_GAP, RESIZE_CHECK = 0.05, 0.1

local typed = ""

---@return string key
local function take_key()
  local sequence = typed:match("^\27[%[O]([0-?]*[@-~])")
  local bytes = sequence and typed:sub(1, #sequence + 2) or typed:match("^.[\128-\191]*")
  typed = typed:sub(#bytes + 1)
  if sequence then return SEQUENCES[sequence] or "unknown" end
  return KEYS[bytes] or bytes:byte() <= 26 and "ctrl-" .. string.char(bytes:byte() + 96) or bytes
end

---Waits for a key in raw mode: a character, "enter", "space", "tab", "shift-tab", "escape",
---"backspace", "delete", "up", "down", "left", "right", "home", "end", "page-up", "page-down",
---"ctrl-c" and the like, or "unknown". Returns "resize" when the size changes, nil if input ends.
---@param seconds? number  after which it returns "timeout"
---@param rows? integer  with `columns`, the size that the screen was drawn for
---@param columns? integer
---@return string?
function terminal.key(seconds, rows, columns)
  if not rows then rows, columns = terminal.size() end
  local waited = 0
  while typed == "" do
    if seconds and waited >= seconds then return "timeout" end
    waited = waited + RESIZE_CHECK
    local data = process.read(0, RESIZE_CHECK)
    if not data then return nil end
    typed = data
    local new_rows, new_columns = terminal.size()
    if new_rows ~= rows or new_columns ~= columns then return "resize" end
  end
  if typed == "\27" or typed:find("^\27[%[O][0-?]*$") then
    typed = typed .. (process.read(0, SEQUENCE_GAP) or "")
  end
  return take_key()
end

return terminal
