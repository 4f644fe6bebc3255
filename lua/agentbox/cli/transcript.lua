-- Turns the output of a program that draws on a terminal into lines of text. It follows the cursor
-- as a terminal would, so what was drawn over is gone, but what scrolled or was cleared stays.
local screen = require "agentbox.cli.screen"
local sys = require "agentbox.sys"

local transcript = {}

-- The size of the terminal is not known. It counts as the usual height, or as far down as the
-- program has reached. Older lines than these are final.
local USUAL_ROWS, MAX_ROWS, MAX_COLUMNS = 24, 200, 1000
local MAX_COMMAND, TAB = 4096, 8

---@class cli.Transcript
---@field package filter cli.Screen  leaves only whole characters, and an ESC only with its meaning
---@field package lines table<integer, string[]>  cells; "" is the right half of a wide character
---@field package first integer  the oldest of `lines`
---@field package last integer
---@field package top integer  the line at the top of the screen
---@field package rows integer
---@field package row integer  an index of `lines`
---@field package column integer
---@field package region? integer[]  the rows of the screen that scroll
---@field package saved integer[]
---@field package rest string  the start of a command
---@field package out string[]
---@field package taken table<string, true>  what take() gave of the lines that can still change
local Transcript = {}
Transcript.__index = Transcript

---@param cells string[]?
---@return string
local function text_of(cells)
  return table.concat(cells or {}):match("^.*[^ ]") or ""
end

---Adds a line to the result, unless it is there already or would widen a gap.
---@param self cli.Transcript
---@param line string
local function emit(self, line)
  local previous = self.out[#self.out]
  if self.taken[line] or line == "" and (previous or "") == "" then return end
  self.out[#self.out + 1] = line
end

---@param self cli.Transcript
---@param upto integer
local function retire(self, upto)
  for row = self.first, upto do
    emit(self, text_of(self.lines[row]))
    self.lines[row] = nil
  end
  self.first = math.max(self.first, upto + 1)
end

---@param self cli.Transcript
---@param row integer
---@param column integer
local function move(self, row, column)
  self.row, self.column = math.max(row, self.first), math.min(math.max(column, 1), MAX_COLUMNS)
  self.last = math.max(self.last, self.row)
  self.top = math.min(math.max(self.top, self.row - self.rows + 1), self.row)
  retire(self, self.last - MAX_ROWS)
end

---@param self cli.Transcript
---@param row integer  of the screen
---@return integer
local function line_at(self, row)
  row = math.min(row, MAX_ROWS)
  self.rows = math.max(self.rows, row)
  return self.top + row - 1
end

---Moves the lines from `from` to `to` down by `count`, or up if that is negative.
---@param self cli.Transcript
---@param from integer
---@param to integer
---@param count integer
local function shift(self, from, to, count)
  local old = table.move(self.lines, from, to, from, {})
  for row = from, to do self.lines[row] = old[row - count] end
  self.last = math.max(self.last, to)
end

---@param self cli.Transcript
---@return integer top
---@return integer bottom
local function scrolling_lines(self)
  local region = self.region or { 1, self.rows }
  return self.top + region[1] - 1, self.top + region[2] - 1
end

---A line that leaves at the top of the screen is kept.
---@param self cli.Transcript
local function scroll_up(self)
  local from, to = scrolling_lines(self)
  if from > self.top then return shift(self, from, to, -1) end
  shift(self, to + 1, math.max(self.last, to) + 1, 1)
  self.top = self.top + 1
  move(self, self.row + 1, self.column)
end

---@param self cli.Transcript
local function line_feed(self)
  if self.region and self.row == select(2, scrolling_lines(self)) then return scroll_up(self) end
  move(self, self.row + 1, self.column)
end

---@param self cli.Transcript
local function new_page(self)
  local row = self.row - self.top
  retire(self, self.last)
  emit(self, "")
  self.top, self.last = self.first, self.first
  move(self, self.top + row, self.column)
end

---@param self cli.Transcript
---@return string[]  the cursor's line, filled up to the cursor
local function cells_here(self)
  local cells = self.lines[self.row] or {}
  self.lines[self.row] = cells
  for column = #cells + 1, self.column - 1 do cells[column] = " " end
  return cells
end

---@param self cli.Transcript
---@param characters string
local function put(self, characters)
  local cells = cells_here(self)
  for character in characters:gmatch(utf8.charpattern) do
    local width = #character == 1 and 1 or sys.char_width(utf8.codepoint(character))
    if self.column >= MAX_COLUMNS then
      move(self, self.row + 1, 1)
      cells = cells_here(self)
    end
    local column = self.column
    if width > 0 then
      cells[column] = character
      if width == 2 then cells[column + 1] = "" end
    elseif column > 1 and #cells[column - 1] < 32 then
      cells[column - 1] = cells[column - 1] .. character
    end
    self.column = column + width
  end
end

---@param self cli.Transcript
---@param from integer
---@param to integer
local function erase(self, from, to)
  local cells = self.lines[self.row] or {}
  local blank = to < #cells and " " or nil
  for column = math.min(to, #cells), from, -1 do cells[column] = blank end
end

---@param self cli.Transcript
---@param how integer
local function erase_screen(self, how)
  if how == 2 then return new_page(self) end
  if how ~= 0 then return end
  erase(self, self.column, MAX_COLUMNS)
  for row = self.row + 1, self.last do self.lines[row] = nil end
end

---Each takes the first two numbers, which are at least 1, and then the first as it was given.
---@type table<string, fun(self: cli.Transcript, n: integer, m: integer, given: integer)>
local CSI = {
  A = function(self, n) move(self, self.row - n, self.column) end,
  B = function(self, n) move(self, self.row + math.min(n, self.rows), self.column) end,
  C = function(self, n) move(self, self.row, self.column + n) end,
  D = function(self, n) move(self, self.row, self.column - n) end,
  E = function(self, n) move(self, self.row + math.min(n, self.rows), 1) end,
  F = function(self, n) move(self, self.row - n, 1) end,
  G = function(self, n) move(self, self.row, n) end,
  H = function(self, n, m) move(self, line_at(self, n), m) end,
  d = function(self, n) move(self, line_at(self, n), self.column) end,
  J = function(self, _, _, how) erase_screen(self, how) end,
  K = function(self, _, _, how)
    erase(self, how == 0 and self.column or 1, how == 1 and self.column or MAX_COLUMNS)
  end,
  X = function(self, n) erase(self, self.column, self.column + n - 1) end,
  P = function(self, n)
    local cells = cells_here(self)
    table.move(cells, self.column + n, #cells + n, self.column)
  end,
  ["@"] = function(self, n)
    local cells = cells_here(self)
    if #cells + n >= MAX_COLUMNS then return end
    table.move(cells, self.column, #cells, self.column + n)
    for column = self.column, self.column + n - 1 do cells[column] = " " end
  end,
  L = function(self, n) shift(self, self.row, select(2, scrolling_lines(self)), n) end,
  M = function(self, n) shift(self, self.row, select(2, scrolling_lines(self)), -n) end,
  S = function(self, n) for _ = 1, math.min(n, self.rows) do scroll_up(self) end end,
  T = function(self, n)
    local from, to = scrolling_lines(self)
    shift(self, from, to, n)
  end,
  r = function(self, n, m)
    self.region = m > n and n < MAX_ROWS and { n, line_at(self, m) - self.top + 1 } or nil
    move(self, self.top, 1)
  end,
  s = function(self) self.saved = { self.row - self.top, self.column } end,
  u = function(self) move(self, self.top + self.saved[1], self.saved[2]) end,
}
CSI.f = CSI.H

local CONTROLS = {
  ["\n"] = line_feed,
  ["\r"] = function(self) self.column = 1 end,
  ["\b"] = function(self) move(self, self.row, self.column - 1) end,
  ["\t"] = function(self) move(self, self.row, self.column + TAB - (self.column - 1) % TAB) end,
}
local ESCAPES = {
  ["7"] = CSI.s, ["8"] = CSI.u, D = line_feed, c = new_page,
  M = function(self)
    if self.row > scrolling_lines(self) then return move(self, self.row - 1, self.column) end
    CSI.T(self, 1, 1, 1)
  end,
}
local OTHER_SCREENS = { ["?47"] = true, ["?1047"] = true, ["?1049"] = true }

---@param digits string
---@return integer
local function number(digits)
  return math.floor(math.min(tonumber(digits) or 0, MAX_COLUMNS))
end

---@param self cli.Transcript
---@param data string
---@param at integer  of an ESC
---@return integer? after  nil if the command is not complete
local function obey(self, data, at)
  local parameters, final, after = data:match("^%[([ -?]*)([^ -?])()", at + 1)
  if parameters then
    local n, m = parameters:match("^(%d*);?(%d*)$")
    if n and CSI[final] then
      CSI[final](self, math.max(number(n), 1), math.max(number(m), 1), number(n))
    elseif OTHER_SCREENS[parameters] then
      new_page(self)
      move(self, self.top, 1)
    end
    return final == "\27" and after - 1 or after
  end
  local kind = data:sub(at + 1, at + 1)
  if kind == "[" then return nil end
  if kind:find("[%]PX^_]") then return (data:find("[\7\27]", at + 1)) end
  if ESCAPES[kind] then ESCAPES[kind](self) end
  return data:match("^[ -/]*[^ -/]()", at + 1)
end

---@param data string
function Transcript:add(data)
  data, self.rest = self.rest .. self.filter:filter(data), ""
  local at = 1 ---@type integer?
  while at and at <= #data do
    local characters, byte = data:match("^[^%c]+", at), data:sub(at, at)
    if characters then
      put(self, characters)
      at = at + #characters
    elseif byte == "\27" then
      local after = obey(self, data, at)
      if not after then self.rest = data:sub(at, at + MAX_COMMAND) end
      at = after
    else
      if CONTROLS[byte] then CONTROLS[byte](self) end
      at = at + 1
    end
  end
end

---The lines that it has not given yet, those on the screen too. A line that is then drawn over
---comes again in its new form.
---@return string
function Transcript:take()
  local live = {}
  for row = self.first, self.last do
    local line = text_of(self.lines[row])
    emit(self, line)
    if line ~= "" then live[line] = true end
  end
  local out = self.out
  self.out, self.taken = {}, live
  if out[#out] == "" then out[#out] = nil end
  return out[1] and table.concat(out, "\n") .. "\n" or ""
end

---Whether this output moves the cursor to other lines, hides it, or switches screens.
---@param data string
---@return boolean
function transcript.draws(data)
  return (data:find("\27%[[%d;]*[AFHdf]") or data:find("\27%[%?25l")
    or data:find("\27%[%?1?0?4[79]h")) ~= nil
end

---@return cli.Transcript
function transcript.new()
  return setmetatable({
    filter = screen.new(), lines = {}, first = 1, last = 1, top = 1, rows = USUAL_ROWS, row = 1,
    column = 1, saved = { 0, 1 }, rest = "", out = {}, taken = {},
  }, Transcript)
end

return transcript
