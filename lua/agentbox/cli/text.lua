-- Measures and formats text. What is measured must be valid UTF-8: escape it first.
local sys = require "agentbox.sys"

local text = {}

local COLOR = "\27%[[%d;]*m"

---The columns that `line` takes on a terminal. Colours take none.
---@param line string
---@return integer
function text.width(line)
  line = line:gsub(COLOR, "")
  if not line:find("[\128-\255]") or not utf8.len(line) then return #line end
  local width = 0
  for _, character in utf8.codes(line) do width = width + sys.char_width(character) end
  return width
end

---Cuts uncoloured text to `columns`, ending it with an ellipsis if anything was cut.
---@param line string
---@param columns integer
---@return string
function text.truncate(line, columns)
  if text.width(line) <= columns then return line end
  if columns < 1 then return "" end
  local width = 0
  for at, character in utf8.codes(line) do
    width = width + sys.char_width(character)
    if width >= columns then return line:sub(1, at - 1) .. "…" end
  end
  return line
end

---@param line string
---@param columns integer
---@return string
function text.pad(line, columns)
  return line .. (" "):rep(columns - text.width(line))
end

---@param paragraph string
---@param columns integer
---@return string[] lines
function text.wrap(paragraph, columns)
  local lines = {}
  for word in paragraph:gmatch("%S+") do
    if lines[1] and text.width(lines[#lines]) + 1 + text.width(word) <= columns then
      lines[#lines] = lines[#lines] .. " " .. word
    else
      lines[#lines + 1] = word
    end
  end
  return lines
end

---@param bytes number
---@return string  such as "1.5 MB"
function text.size(bytes)
  if bytes < 1024 then return ("%d B"):format(bytes) end
  local unit = math.min(math.floor(math.log(bytes, 1024)), 4)
  local amount = ("%.1f"):format(bytes / 1024 ^ unit):gsub("%.0$", "")
  return ("%s %sB"):format(amount, ("KMGT"):sub(unit, unit))
end

---@param count integer
---@param noun string
---@param plural? string
---@return string  such as "3 files"
function text.count(count, noun, plural)
  return ("%d %s"):format(count, count == 1 and noun or plural or noun .. "s")
end

---@param time string|number  UTC in RFC 3339, or seconds since 1970
---@return integer? seconds
function text.parse_time(time)
  if type(time) == "number" then return math.floor(time) end
  local year, month, day, hour, minute, second =
    tostring(time):match("^(%d%d%d%d)%-(%d%d)%-(%d%d)T(%d%d):(%d%d):(%d%d)")
  if not year then return nil end
  -- os.time() knows only local time. Years start in March here, which puts leap days last.
  local years, months = year - (month + 0 <= 2 and 1 or 0), (month + 9) % 12
  local days = years * 365 + years // 4 - years // 100 + years // 400 + (153 * months + 2) // 5
  return (days + day - 719469) * 86400 + hour * 3600 + minute * 60 + second
end

---@param time string|number
---@return string  the local time of day
function text.clock(time)
  local seconds = text.parse_time(time)
  return seconds and os.date("%H:%M:%S", seconds) --[[@as string]] or "--:--:--"
end

---@param time string|number
---@return string  such as "3 hours ago"
function text.age(time)
  local seconds = text.parse_time(time)
  if not seconds then return "-" end
  local passed = os.time() - seconds
  for _, unit in ipairs { { 86400, "day" }, { 3600, "hour" }, { 60, "minute" } } do
    if passed >= unit[1] then return text.count(passed // unit[1], unit[2]) .. " ago" end
  end
  return "just now"
end

---As much of a box's id as is shown.
---@param id string
---@return string
function text.short_id(id)
  return id:sub(1, 8)
end

---One word of a shell command.
---@param word string
---@return string
function text.quote(word)
  if word:find("^[%w_@%%+=:,./-]+$") then return word end
  return "'" .. word:gsub("'", [['\'']]) .. "'"
end

---@param words string[]
---@return string
function text.command(words)
  local quoted = {}
  for i, word in ipairs(words) do quoted[i] = text.quote(word) end
  return table.concat(quoted, " ")
end

---Edits from `a` to `b`, where swapping two neighbours counts as one.
---@param a string
---@param b string
---@return integer
local function distance(a, b)
  local rows = {}
  for i = 0, #a do
    local row, above = { [0] = i }, rows[i - 1]
    rows[i] = row
    for j = 1, #b do
      local differs = a:byte(i) == b:byte(j) and 0 or 1
      row[j] = above and math.min(above[j] + 1, row[j - 1] + 1, above[j - 1] + differs) or j
      if i > 1 and j > 1 and a:byte(i) == b:byte(j - 1) and a:byte(i - 1) == b:byte(j) then
        row[j] = math.min(row[j], rows[i - 2][j - 2] + 1)
      end
    end
  end
  return rows[#a][#b]
end

---The candidate that `word` most likely meant, if any is close.
---@param word string
---@param candidates string[]
---@return string?
function text.nearest(word, candidates)
  local best, least = nil, math.min(#word // 3, 2) + 1.5
  for _, candidate in ipairs(candidates) do
    local edits = distance(word:lower(), candidate:lower())
    if #word >= 3 and candidate:sub(1, #word) == word then edits = math.min(edits, 1) end
    if edits < least then best, least = candidate, edits end
  end
  return best
end

return text
