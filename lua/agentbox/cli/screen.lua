-- Filters a guest's output on its way to the user's terminal.
--
-- A terminal obeys what it is sent, and some of its commands (OSC 52 and its relatives) read or
-- write the clipboard. Terminals disagree on how odd spellings of a command are read, so this does
-- not search for bad ones. It passes valid UTF-8 without C1 controls, never lets an ESC out before
-- the byte that gives it its meaning, and passes an OSC command only if its number is listed.
local screen = {}

local REPLACEMENT = "\u{FFFD}"
local MAX_CLIPBOARD = 1024 * 1024

-- Titles, colours, the working folder, links, notifications, the pointer and prompt marks.
local PASSED = {}
for number in ("0 1 2 4 7 8 9 10 11 12 17 19 22 104 110 111 112 117 119 133 777"):gmatch("%d+") do
  PASSED[number] = true
end

-- Modes that would leave a shell unusable, with the state that a shell expects.
local NORMAL_MODES = {
  ["1"] = "l", ["7"] = "h", ["25"] = "h", ["47"] = "l", ["1000"] = "l", ["1002"] = "l",
  ["1003"] = "l", ["1004"] = "l", ["1006"] = "l", ["1015"] = "l", ["1047"] = "l", ["1049"] = "l",
  ["2004"] = "l", ["2026"] = "l",
}
local NORMAL_KEYBOARD = "\27[<99u\27[>4m"
local LONGEST_MODE_COMMAND = 48

---@class cli.Screen
---@field package clipboard boolean  whether the guest may write to it
---@field package state function
---@field package partial string  the start of a character
---@field package held string  the start of an OSC command
---@field package out string[]
---@field package tail string
---@field package modes table<string, string>
---@field package styled? boolean
---@field package keyboard? boolean  it has asked for keys in a form that a shell cannot read
local Screen = {}
Screen.__index = Screen

---@param self cli.Screen
---@param data string
---@return string
local function whole_characters(self, data)
  data = self.partial .. data
  local last = data:sub(-3)
  self.partial = last:match("[\xC2-\xF4]$") or last:match("[\xE0-\xF4][\x80-\xBF]$")
    or last:match("[\xF0-\xF4][\x80-\xBF][\x80-\xBF]$") or ""
  data = data:sub(1, #data - #self.partial)
  local pieces, at = {}, 1
  while true do
    local valid, invalid_at = utf8.len(data, at)
    pieces[#pieces + 1] = data:sub(at, valid and -1 or invalid_at - 1)
    if valid then break end
    at = invalid_at + 1
  end
  return (table.concat(pieces, REPLACEMENT):gsub("\xC2[\x80-\x9F]", ""))
end

-- Each state reads from `at`, and returns the next state and where that starts.
local plain, escape, osc_number, osc_dropped, osc_clipboard, after_dropped

function plain(self, data, at)
  local found = data:find("\27", at, true)
  table.insert(self.out, data:sub(at, found and found - 1))
  if found then return escape, found + 1 end
  return plain, #data + 1
end

function escape(self, data, at)
  local byte = data:sub(at, at)
  if byte == "]" then
    self.held = ""
    return osc_number, at + 1
  end
  if byte:find("[ -~]") then table.insert(self.out, "\27") end
  return plain, at
end

function osc_number(self, data, at)
  local byte = data:sub(at, at)
  if byte:find("%d") and #self.held < 4 then
    self.held = self.held .. byte
    return osc_number, at + 1
  elseif PASSED[self.held] and (byte == ";" or #self.held == 3 and byte:find("[\7\27]")) then
    table.insert(self.out, "\27]" .. self.held)
    return plain, at
  end
  return self.clipboard and self.held == "52" and osc_clipboard or osc_dropped, at
end

function osc_dropped(_, data, at)
  local found = data:find("[\7\24\26\27]", at)
  if not found then return osc_dropped, #data + 1 end
  return data:byte(found) == 27 and after_dropped or plain, found + 1
end

function after_dropped(_, data, at)
  if data:sub(at, at) == "\\" then return plain, at + 1 end
  return escape, at
end

function osc_clipboard(self, data, at)
  local found = data:find("[\7\24\26\27]", at)
  self.held = self.held .. data:sub(at, found and found - 1)
  if #self.held > MAX_CLIPBOARD then return osc_dropped, at end
  if not found then return osc_clipboard, #data + 1 end
  -- A request to read has "?" in place of the Base64.
  if self.held:find("^52;%w*;[%w+/=]*$") then
    table.insert(self.out, "\27]" .. self.held .. "\7")
  end
  return osc_dropped, found
end

---@param self cli.Screen
---@param passed string
local function note_modes(self, passed)
  local recent = self.tail .. passed
  self.tail = recent:sub(-LONGEST_MODE_COMMAND)
  if not recent:find("\27", 1, true) then return end
  self.styled = true
  self.keyboard = self.keyboard or recent:find("\27%[>[%d;]*[um]") ~= nil
  for numbers, state in recent:gmatch("\27%[%?([%d;]+)([hl])") do
    for number in numbers:gmatch("%d+") do
      if NORMAL_MODES[number] then self.modes[number] = state end
    end
  end
end

---@param clipboard? boolean  let the guest write to the clipboard
---@return cli.Screen
function screen.new(clipboard)
  return setmetatable({
    clipboard = clipboard == true, state = plain, partial = "", held = "", tail = "", modes = {},
  }, Screen)
end

---What may reach the terminal of the next piece of output.
---@param data string
---@return string
function Screen:filter(data)
  data, self.out = whole_characters(self, data), {}
  local at = 1
  while at <= #data do self.state, at = self.state(self, data, at) end
  local passed = table.concat(self.out)
  note_modes(self, passed)
  return passed
end

---What undoes the modes that the guest has left on, such as the alternate screen.
---@return string
function Screen:reset()
  local commands = { self.styled and "\27[0m" or "", self.keyboard and NORMAL_KEYBOARD or "" }
  for number, state in pairs(self.modes) do
    if state ~= NORMAL_MODES[number] then
      commands[#commands + 1] = "\27[?" .. number .. NORMAL_MODES[number]
    end
  end
  return table.concat(commands)
end

return screen
