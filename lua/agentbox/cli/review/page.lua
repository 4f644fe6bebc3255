-- Lays out one file's diff as rows of the screen. Long lines wrap, so that nothing can hide off the
-- edge.
local changes = require "agentbox.cli.changes"
local sys = require "agentbox.sys"
local text = require "agentbox.cli.text"

local page = {}

---@class review.Row
---@field text string  escaped, and no wider than the page
---@field style? string
---@field hunk? integer
---@field heading? boolean  it starts that hunk

---@class review.Page
---@field [integer] review.Row
---@field starts integer[]  each hunk's first row

local STYLES = { ["+"] = "green", ["-"] = "red", ["\\"] = "dim" }
-- Room for "[x] " before a hunk's heading.
local MARK_WIDTH = 4

---@param line string
---@param width integer
---@return string[]
local function split(line, width)
  local pieces = {}
  if not line:find("[\128-\255]") then
    for at = 1, math.max(#line, 1), width do pieces[#pieces + 1] = line:sub(at, at + width - 1) end
    return pieces
  end
  local start, used = 1, 0
  for at, character in utf8.codes(line) do
    local columns = sys.char_width(character)
    if used + columns > width then
      pieces[#pieces + 1], start, used = line:sub(start, at - 1), at, 0
    end
    used = used + columns
  end
  pieces[#pieces + 1] = line:sub(start)
  return pieces
end

---@param file cli.File
---@return string
local function describe(file)
  local facts = { file.change == "mode" and "mode changed" or file.change }
  if file.type == "link" then facts[#facts + 1] = "a link" end
  if file.old_mode == "120000" and file.type ~= "link" then facts[#facts + 1] = "was a link" end
  if file.mode == "100755" and file.old_mode ~= "100755" then
    facts[#facts + 1] = file.old_mode and "now executable" or "executable"
  elseif file.mode == "100644" and file.old_mode == "100755" then
    facts[#facts + 1] = "no longer executable"
  end
  if file.binary then facts[#facts + 1] = "binary or too large to show" end
  local resized = file.mode and file.old_mode and file.size ~= file.old_size
  facts[#facts + 1] = (resized and text.size(file.old_size) .. " -> " or "") .. changes.size(file)
  return table.concat(facts, ", ")
end

---@param rows review.Page
---@param words string
---@param style string
---@param width integer
local function add_paragraph(rows, words, style, width)
  for _, line in ipairs(text.wrap(words, width)) do
    for _, piece in ipairs(split(line, width)) do
      rows[#rows + 1] = { text = piece, style = style }
    end
  end
end

---@param file cli.File
---@param patch string
---@param width integer
---@return review.Page
function page.layout(file, patch, width)
  local rows = { starts = {} }
  for _, piece in ipairs(split(changes.name(file), width)) do
    rows[#rows + 1] = { text = piece, style = "bold" }
  end
  add_paragraph(rows, describe(file), "dim", width)
  for _, warning in ipairs(changes.warnings(file)) do
    add_paragraph(rows, warning[1] .. ": " .. warning[2], warning[3], width)
  end
  rows[#rows + 1] = { text = "" }

  local hunk
  for line in patch:gmatch("([^\n]*)\n") do
    local sign = line:sub(1, 1)
    if sign == "d" then
      hunk = nil
    elseif sign == "@" then
      hunk = #rows.starts + 1
      rows.starts[hunk] = #rows + 1
      rows[#rows + 1] = { text = text.truncate(changes.show_line(line), width - MARK_WIDTH),
        style = "cyan", hunk = hunk, heading = true }
    elseif hunk then
      if not STYLES[sign] then sign = " " end
      for i, piece in ipairs(split(changes.show_line(line:sub(2)), width - 1)) do
        rows[#rows + 1] = { text = (i == 1 and sign or "»") .. piece, style = STYLES[sign],
          hunk = hunk }
      end
    end
  end
  return rows
end

---A commit's message, what is held back in it, and its whole patch.
---@param commit review.Commit
---@param width integer
---@return review.Row[]
function page.layout_commit(commit, width)
  local rows = {}
  local function add(line, style, sign)
    for i, piece in ipairs(split(changes.show_line(line), width - 1)) do
      rows[#rows + 1] = { text = (i > 1 and "»" or sign or "") .. piece, style = style }
    end
  end
  add(("%s by %s"):format(commit.source:sub(1, 10), commit.author), "dim")
  for _, file in ipairs(commit.held) do
    local is_risk = file.why == "risk"
    add(("%s: %s: %s"):format(is_risk and "risky" or "denied", file.path, file.reason),
      is_risk and "yellow" or "red")
  end
  for line in commit.message:gmatch("([^\n]*)\n?") do add(line, nil, " ") end
  local in_header = false
  for line in commit.patch:gmatch("([^\n]*)\n") do
    in_header = line:find("^diff ") ~= nil or in_header and not line:find("^@@")
    add(line, in_header and "bold" or line:find("^@") and "cyan" or STYLES[line:sub(1, 1)])
  end
  return rows
end

return page
