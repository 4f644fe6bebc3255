-- Reads and writes TOML. A line that cannot be read is passed over, and a date is read as text.
local formats = require "agentbox.profiles.lib.formats"

local toml = {}

local ESCAPES = { b = "\b", t = "\t", n = "\n", f = "\f", r = "\r", e = "\27" }
local DIGITS_OF = { x = 2, u = 4, U = 8 }
local MAX_DEPTH = 32

---@class profiles.TomlReader
---@field text string
---@field at integer
local Reader = {}
Reader.__index = Reader

---Moves past `pattern` if it comes next, and returns what it matched.
---@param pattern string
---@return string?
function Reader:take(pattern)
  local found, after = self.text:match("^(" .. pattern .. ")()", self.at)
  self.at = after or self.at
  return found
end

function Reader:skip_blank_lines()
  repeat until not (self:take "%s+" or self:take "#[^\n]*")
end

---@return string
function Reader:escape()
  if self:take "[ \t]*\n%s*" then return "" end
  local letter = assert(self:take ".")
  if not DIGITS_OF[letter] then return ESCAPES[letter] or letter end
  return utf8.char(tonumber(assert(self:take(("%x"):rep(DIGITS_OF[letter]))), 16))
end

---@return string?
function Reader:string()
  local quotes = self:take '"""' or self:take "'''" or self:take "[\"']"
  if not quotes then return nil end
  local quote, is_long, parts = quotes:sub(1, 1), #quotes == 3, {}
  if is_long then self:take "\n" end
  while not self:take(is_long and quotes .. "%f[^" .. quote .. "]" or quote) do
    parts[#parts + 1] = quote == '"' and self:take "\\" and self:escape()
      or self:take("[^\n\\" .. quote .. "]+") or assert(self:take(is_long and "." or "\\"))
  end
  return table.concat(parts)
end

---Reads a dotted key, and makes the tables on its way.
---@param holder table
---@return table holder
---@return string last
function Reader:key(holder)
  for _ = 1, MAX_DEPTH do
    self:take "[ \t]*"
    local name = self:string() or assert(self:take "[%w_-]+")
    if not self:take "[ \t]*%." then return holder, name end
    holder[name] = holder[name] or {}
    assert(type(holder[name]) == "table")
    holder = holder[name][#holder[name]] or holder[name]
  end
  error("too deep")
end

---@param holder table
---@param depth integer
function Reader:pair(holder, depth)
  local parent, name = self:key(holder)
  assert(self:take "[ \t]*=[ \t]*")
  parent[name] = self:value(depth)
end

---@param depth integer
---@return any
function Reader:value(depth)
  local close = self:take "%[" and "%]" or self:take "{" and "}"
  if not close then
    local text = self:string()
    if text then return text end
    local word = assert(self:take "[%w_:.+-]+")
    if word == "true" or word == "false" then return word == "true" end
    return tonumber((word:gsub("_", ""))) or word
  end
  assert(depth < MAX_DEPTH)
  local members = {}
  while true do
    repeat self:skip_blank_lines() until not self:take ","
    if self:take(close) then return members end
    if close == "}" then
      self:pair(members, depth + 1)
    else
      members[#members + 1] = self:value(depth + 1)
    end
  end
end

---@param top table
---@return table section
function Reader:header(top)
  local is_list, section = self:take "%[", {}
  local parent, name = self:key(top)
  parent[name] = parent[name] or {}
  assert(type(parent[name]) == "table")
  if not is_list then return parent[name] end
  table.insert(parent[name], section)
  return section
end

---@param text string
---@return table
function toml.decode(text)
  local reader, top = setmetatable({ text = text .. "\n", at = 1 }, Reader), {}
  local section = top
  while true do
    reader:skip_blank_lines()
    if reader.at > #text then return top end
    if reader:take "%[" then
      local ok, found = pcall(reader.header, reader, top)
      section = ok and found or {}
    else
      pcall(reader.pair, reader, section, 0)
    end
    reader:take "[^\n]*"
  end
end

---Values as text by their dotted keys, such as "index.1.url".
---@param text string
---@return table<string, string>
function toml.flat(text)
  local values = {}
  local function add(holder, prefix)
    for key, value in pairs(holder) do
      if type(value) == "table" then
        add(value, prefix .. key .. ".")
      else
        values[prefix .. key] = tostring(value)
      end
    end
  end
  add(toml.decode(text), "")
  return values
end

---@param map table  whose lists hold no tables
---@param prefix? string
---@return string
function toml.encode(map, prefix)
  local lines, sections = {}, {}
  for key, value in formats.sorted(map) do
    local name = key:find("^[%w_-]+$") and key or formats.quote(key)
    if type(value) == "table" and value[1] == nil then
      name = prefix and prefix .. "." .. name or name
      sections[#sections + 1] = ("\n[%s]\n%s"):format(name, toml.encode(value, name))
    else
      lines[#lines + 1] = ("%s = %s\n"):format(name, formats.json(value))
    end
  end
  return table.concat(lines) .. table.concat(sections)
end

return toml
