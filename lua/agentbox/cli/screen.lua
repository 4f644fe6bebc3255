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
-- Modes in which a program has taken the screen: no cursor, another screen, or the mouse.
local DRAWING_MODES = { "25", "47", "1047", "1049", "1000", "1002", "1003" }
-- A shell switches bracketed paste around each prompt. After that, or after the alternate screen,
-- nothing will be drawn over earlier lines.
local FRESH_STARTS = { ["47"] = true, ["1047"] = true, ["1049"] = true, ["2004"] = true }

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
---@field package moved? boolean  it has moved the cursor to lines that it wrote before
---@field package unfinished string  the first bytes of a command whose end has not passed yet
---@field package mid_line? boolean
---@field writing? boolean  some of what has passed has not reached the terminal yet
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
  for private, numbers, final in recent:gmatch("\27%[(%??)([%d;]*)([hlAFHdfr])") do
    local is_mode = final == "h" or final == "l"
    if private == "" and not is_mode then self.moved = true end
    for number in (private == "?" and is_mode and numbers or ""):gmatch("%d+") do
      if NORMAL_MODES[number] then self.modes[number] = final end
      if FRESH_STARTS[number] then self.moved = false end
    end
  end
end

---@param self cli.Screen
---@param passed string
local function note_position(self, passed)
  local recent = self.unfinished .. passed
  local command = recent:find("\27", 1, true) and recent:match("^.*(\27.*)") or ""
  local finished = command == "" or command:find("^\27%[[^@-~]*[@-~]")
    or command:find("^\27%].*\7") or command:find("^\27[ -/]+[0-~]")
    or command:find("^\27[0-OQ-WYZ\\`-~]")
  self.unfinished = finished and "" or command:sub(1, 2)
  local shown = recent:gsub("\27%[[^@-~\27]*[@-~]?", ""):gsub("\27%][^\7\27]*\7?", "")
    :gsub("\27[ -/]*[0-~]?", ""):gsub("\r", "")
  if shown ~= "" then self.mid_line = shown:sub(-1) ~= "\n" end
end

---@param clipboard? boolean  let the guest write to the clipboard
---@return cli.Screen
function screen.new(clipboard)
  return setmetatable({
    clipboard = clipboard == true, state = plain, partial = "", held = "", tail = "", modes = {},
    unfinished = "",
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
  note_position(self, passed)
  return passed
end

---Whether a line of ours would land in a picture that the guest is keeping up.
---@return boolean
function Screen:is_drawn_on()
  for _, number in ipairs(DRAWING_MODES) do
    if (self.modes[number] or NORMAL_MODES[number]) ~= NORMAL_MODES[number] then return true end
  end
  return self.moved == true
end

---Whether bytes of ours would now split none of the guest's commands or characters.
---@return boolean
function Screen:is_between_commands()
  return self.unfinished == "" and not self.writing
end

---What puts the cursor at the start of an empty line, for a message of ours.
---@return string
function Screen:fresh_line()
  local commands = (self.mid_line and "\r\n" or "") .. (self.moved and "\r\27[J" or "")
  self.mid_line = false
  return commands
end

---Commands that give each mode which the guest has left on its state in `states`.
---@param self cli.Screen
---@param states table<string, string>
---@return string
local function set_modes(self, states)
  local commands = {}
  for number, state in pairs(self.modes) do
    if state ~= NORMAL_MODES[number] then
      commands[#commands + 1] = "\27[?" .. number .. states[number]
    end
  end
  return table.concat(commands)
end

---What undoes the modes that the guest has left on, such as the alternate screen.
---@return string
function Screen:reset()
  return (self.styled and "\27[0m" or "") .. (self.keyboard and NORMAL_KEYBOARD or "")
    .. set_modes(self, NORMAL_MODES)
end

---What turns those modes on again.
---@return string
function Screen:resume()
  return set_modes(self, self.modes)
end

return screen
