-- Tracks where the user is in a review, and draws the screen. The list of files is above the diff,
-- or beside it on a wide terminal.
local changes = require "agentbox.cli.changes"
local page = require "agentbox.cli.review.page"
local text = require "agentbox.cli.text"
local ui = require "agentbox.cli.ui"

---@class review.View
---@field choices review.Choices
---@field index integer  of the current file
---@field hunk? integer  the current hunk, while choosing by hunk
---@field message? string
---@field help? boolean
---@field page integer  rows of diff on the screen
---@field package box agentbox.Handle
---@field package set cli.Set
---@field package summary string
---@field package top integer  rows of diff above the screen
---@field package list_top integer
---@field package width integer  of the diff
---@field package loaded {index: integer, patch: string, width: integer?, rows: review.Page?}
local View = {}
View.__index = View

local WIDE, SMALLEST_ROWS, SMALLEST_COLUMNS = 130, 8, 40
local MARKS = { all = "[x]", some = "[~]", none = "[ ]" }
local FILE_KEYS = "y take  n leave  → hunks  f/b scroll  d diff tool  e export  q quit  ? help"
local HUNK_KEYS = "y take hunk  n leave hunk  ← files  f/b scroll  e export  q quit  ? help"
local HELP = [[

  ↓ ↑  j k       next or previous file, or hunk;  g G  first, last
  → ←  enter     choose by hunk; back to files
  f b  PgDn PgUp scroll the diff by a page;  J K  by a line

  y  n           take or leave it, and move on
  space          switch between the two
  !              take it despite a risk; in a conflict, take the box's version
  a  u           take every plain file; leave everything

  d              compare your version with the box's in your diff tool
  e              export what is taken ('agentbox undo' takes it back)
  q              quit, and export nothing

  [x] taken   [~] some hunks   [ ] left: it stays in the box
  A added   M modified   D deleted   R renamed   X mode changed
  » continues a long line
]]

---@param box agentbox.Handle
---@param set cli.Set
---@param choices review.Choices
---@return review.View
function View.new(box, set, choices)
  return setmetatable({ box = box, set = set, choices = choices, summary = changes.summary(set),
    index = 1, top = 0, list_top = 0, page = 1, width = 80, loaded = {} }, View)
end

---@param number number
---@param low integer
---@param high integer
---@return integer
local function clamp(number, low, high)
  return math.max(low, math.min(number, high))
end

---@return review.Entry
function View:entry()
  return self.choices[self.index]
end

---@return review.Page
function View:rows()
  local file = self:entry().file
  if self.loaded.index ~= self.index then
    local _, patch = self.box:call("patch", { set = self.set.set, files = { file.path },
      brief = true })
    self.loaded = { index = self.index, patch = patch }
  end
  if self.loaded.width ~= self.width then
    self.loaded.rows = page.layout(file, self.loaded.patch, self.width)
    self.loaded.width = self.width
  end
  return self.loaded.rows
end

---@param count integer
function View:scroll(count)
  local rows = self:rows()
  self.top = clamp(self.top + count, 0, #rows - self.page)
  if not self.hunk then return end
  -- The current hunk stays one that can be seen.
  local first, last = rows[self.top + 1], rows[math.min(self.top + self.page, #rows)]
  self.hunk = clamp(self.hunk, first.hunk or 1, last.hunk or 1)
end

---@param hunk number
function View:show_hunk(hunk)
  local rows = self:rows()
  self.hunk = clamp(hunk, 1, #rows.starts)
  local first, last = rows.starts[self.hunk], (rows.starts[self.hunk + 1] or #rows + 1) - 1
  self.top = math.min(math.max(self.top, last - self.page), first - 1)
end

---@param count number  files or hunks
function View:step(count)
  if self.hunk then return self:show_hunk(self.hunk + count) end
  local index = clamp(self.index + count, 1, #self.choices)
  if index ~= self.index then self.index, self.top = index, 0 end
end

---Moves on after a choice; past the last hunk, to the next file.
function View:advance()
  if self.hunk == self:entry().file.hunks then self.hunk = nil end
  self:step(1)
end

function View:enter_hunks()
  if self:entry().file.hunks < 2 then
    self.message = "This file can only be taken or left whole."
  elseif not self.hunk then
    self:show_hunk(self:rows()[self.top + 1].hunk or 1)
  end
end

---Reverse video is not colour, and the screen cannot do without it.
---@param line string
---@param width integer
---@return string
local function highlight(line, width)
  return "\27[7m" .. text.pad(line, width) .. "\27[0m"
end

---Cuts the start of a path, since its end says more.
---@param name string
---@param width integer
---@return string
local function shorten(name, width)
  local excess = text.width(name) - width
  if excess <= 0 then return name end
  for at, character in utf8.codes(name) do
    if excess < 0 then return "…" .. name:sub(at) end
    excess = excess - text.width(utf8.char(character))
  end
  return "…"
end

---@param index integer
---@param width integer
---@return string
function View:list_row(index, width)
  local entry = self.choices[index]
  if not entry then return (" "):rep(width) end
  local file, current = entry.file, index == self.index
  local warning = changes.warnings(file)[1]
  local facts = (" %s %9s "):format(changes.lines(file), changes.size(file))
  local label = warning and "  " .. warning[1] or ""
  local start = ("%s%s %s "):format(current and ">" or " ", MARKS[entry:extent()],
    changes.letter(file))
  local room = math.max(width - #start - #label - #facts, 1)
  local name = shorten(changes.name(file), room)
  local gap = (" "):rep(room - text.width(name))
  if current and not self.hunk then return highlight(start .. name .. label .. gap .. facts, 0) end
  return start .. name .. (warning and ui.paint(warning[3], label) or "") .. gap
    .. ui.paint("dim", facts)
end

---@param height integer
---@param width integer
---@return string[]
function View:list(height, width)
  self.list_top = clamp(clamp(self.list_top, self.index - height, self.index - 1), 0,
    #self.choices - height)
  local lines = {}
  for i = 1, height do lines[i] = self:list_row(self.list_top + i, width) end
  return lines
end

---@param row review.Row?
---@return string
function View:diff_row(row)
  if not row then return "" end
  local entry, line, style = self:entry(), row.text, row.style
  if row.heading and entry.file.hunks > 1 then
    line = (entry:is_taken(row.hunk) and MARKS.all or MARKS.none) .. " " .. line
    if row.hunk == self.hunk then return highlight(line, self.width) end
  elseif row.hunk and entry:extent() == "some" and not entry:is_taken(row.hunk) then
    style = "dim"
  end
  return style and ui.paint(style, line) or line
end

---@param height integer
---@param width integer
---@return string[]
function View:diff(height, width)
  self.page, self.width = height, width
  local rows, lines = self:rows(), {}
  self.top = clamp(self.top, 0, #rows - height)
  for i = 1, height do lines[i] = self:diff_row(rows[self.top + i]) end
  return lines
end

---A rule that says where the user is, and how much of the diff is still below.
---@param width integer
---@return string
function View:rule(width)
  local place = self.hunk and ("hunk %d of %d"):format(self.hunk, self:entry().file.hunks)
    or ("file %d of %d"):format(self.index, #self.choices)
  local below = #self:rows() - self.top - self.page
  local left = "─ " .. place .. " "
  local right = below > 0 and (" ↓ %s "):format(text.count(below, "more line")) or ""
  local fill = ("─"):rep(width - text.width(left) - text.width(right) - 1)
  return ui.paint("dim", left .. fill) .. ui.paint("bold", right) .. ui.paint("dim", "─")
end

---@param height integer
---@param columns integer
---@return string[]
function View:body(height, columns)
  local lines = {}
  if self.help then
    for line in HELP:gmatch("(.-)\n") do lines[#lines + 1] = text.truncate(line, columns) end
    return lines
  end
  if columns >= WIDE then
    local list_width = math.min(columns * 2 // 5, 70)
    local list, diff = self:list(height - 1, list_width), self:diff(height - 1,
      columns - list_width - 2)
    for i = 1, height - 1 do lines[i] = list[i] .. ui.paint("dim", "│") .. " " .. diff[i] end
  else
    lines = self:list(math.min(#self.choices, height // 3), columns)
    lines[#lines + 1] = ui.paint("dim", ("─"):rep(columns))
    local diff = self:diff(height - #lines - 1, columns)
    table.move(diff, 1, #diff, #lines + 1, lines)
  end
  lines[height] = self:rule(columns)
  return lines
end

---@param rows integer
---@param columns integer
---@return string  what to send to the terminal
function View:draw(rows, columns)
  if rows < SMALLEST_ROWS or columns < SMALLEST_COLUMNS then
    return "\27[2J\27[HToo small; q quits"
  end
  local taken = (" %d taken "):format(self.choices:count())
  local title = text.truncate((" %s: %s"):format(self.box.name, self.summary), columns - #taken)
  local notes = self.help and 0 or math.min(#self.set.notes, rows // SMALLEST_ROWS)
  local body = self:body(rows - 2 - notes, columns)
  for i = 1, notes do
    local note = text.truncate(" " .. changes.note(self.set.notes[i]), columns)
    body[#body + 1] = ui.paint("yellow", note)
  end
  local keys = self.help and "Press any key." or self.hunk and HUNK_KEYS or FILE_KEYS
  local footer = text.truncate(" " .. ui.escape(self.message or keys), columns)

  local out = { "\27[H" .. ui.paint("bold", text.pad(title, columns - #taken) .. taken) }
  for i = 1, rows - 2 do out[#out + 1] = ("\27[%dH\27[K%s"):format(i + 1, body[i] or "") end
  out[#out + 1] = ("\27[%dH\27[K%s"):format(rows,
    self.message and ui.paint("yellow", footer) or footer)
  return table.concat(out)
end

return View
