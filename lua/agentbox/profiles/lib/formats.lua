-- Reads enough of each format for a tool's configuration, and writes the guest's.
local formats = {}

local DIGITS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"

---@param bytes string
---@return string
function formats.to_base64(bytes)
  return (bytes:gsub("..?.?", function(group)
    local bits, text = (">I3"):unpack(group .. "\0\0"), ""
    for i = 0, #group do
      local digit = (bits >> 18 - 6 * i & 63) + 1
      text = text .. DIGITS:sub(digit, digit)
    end
    return text .. ("="):rep(3 - #group)
  end))
end

---@param text string
---@return string
function formats.from_base64(text)
  return (text:gsub("[^%w+/]", ""):gsub("..?.?.?", function(group)
    local bits = 0
    for i = 1, #group do bits = bits | DIGITS:find(group:sub(i, i), 1, true) - 1 << 24 - 6 * i end
    return (">I3"):pack(bits):sub(1, #group - 1)
  end))
end

---@generic T
---@param map table<string, T>
---@return fun(): string, T
function formats.sorted(map)
  local keys, at = {}, 0
  for key in pairs(map) do keys[#keys + 1] = key end
  table.sort(keys)
  return function()
    at = at + 1
    return keys[at], map[keys[at]]
  end
end

---A string as JSON and TOML write it.
---@param text string
---@return string
function formats.quote(text)
  return '"' .. text:gsub('[%c"\\]', function(c) return ("\\u%04x"):format(c:byte()) end) .. '"'
end

---@param text string
---@return string
function formats.shell_word(text)
  return "'" .. text:gsub("'", [['\'']]) .. "'"
end

---@param text string
---@return table<string, string>
function formats.ini(text)
  local values = {}
  for line in text:gmatch("[^\n]+") do
    local key, value = line:match("^%s*([^#;=%s][^=]-)%s*=%s*(.-)%s*$")
    if key then
      values[key] = value:match('^"(.*)"') or value:match("^'(.*)'") or value:gsub("%s+[#;].*", "")
    end
  end
  return values
end

---@param value any
---@return table  the value if it is a table with named keys, or else an empty one
function formats.map(value)
  if type(value) ~= "table" then return {} end
  for key in pairs(value) do
    if type(key) ~= "string" then return {} end
  end
  return value
end

---Whether it is a string, a number, a boolean, or a list of some.
---@param value any
---@return boolean
function formats.is_plain(value)
  if type(value) ~= "table" then return value ~= nil end
  for _, item in pairs(value) do
    if type(item) == "table" then return false end
  end
  return value[1] ~= nil
end

---@param value any  an empty table is taken for an object
---@return string
function formats.json(value)
  if type(value) == "string" then return formats.quote(value) end
  if type(value) ~= "table" then return tostring(value) end
  local members = {}
  for i, item in ipairs(value) do members[i] = formats.json(item) end
  if members[1] then return "[" .. table.concat(members, ", ") .. "]" end
  for key, member in formats.sorted(value) do
    members[#members + 1] = formats.quote(key) .. ": " .. formats.json(member)
  end
  return "{" .. table.concat(members, ", ") .. "}"
end

---JSON without its comments and trailing commas.
---@param text string
---@return string
function formats.strict_json(text)
  local pieces, at, comma = {}, 1, nil
  while at <= #text do
    local after = text:match("^//[^\n]*()", at) or text:match("^%s+()", at)
      or text:find("^/%*", at) and (text:match("%*/()", at + 2) or #text + 1)
    if not after then
      after = text:match('^[^"/,%s]+()', at) or at + 1
      local is_open = text:find('^"', at) ~= nil
      while is_open do
        local mark, past = text:match('(["\\])()', after)
        is_open = mark == "\\"
        after = (past or #text + 1) + (is_open and 1 or 0)
      end
      if comma and text:find("^[%]}]", at) then pieces[comma] = "" end
      pieces[#pieces + 1] = text:sub(at, after - 1)
      comma = pieces[#pieces] == "," and #pieces or nil
    end
    at = after
  end
  return table.concat(pieces, " ")
end

---@param text string
---@return string|boolean|nil
local function yaml_scalar(text)
  local quoted = text:match('^"(.*)"') or text:match("^'(.*)'")
  local bare = text:gsub("%s#.*", ""):match("^.*%S")
  if bare == "true" or bare == "false" then return bare == "true" end
  return quoted or bare and bare:match("^[^#|>].*")
end

---YAML whose values are each on one line, or are lists of such.
---@param text string
---@return table
function formats.flat_yaml(text)
  local values, last = {}, nil
  for line in text:gmatch("[^\r\n]+") do
    local key, rest = line:match("^([%w_-]+):%s*(.*)")
    local items, item = (rest or ""):match("^%[(.*)%]"), line:match("^%s*%-%s+(.*)")
    if key then values[key], last = items and {} or yaml_scalar(rest), key end
    for each in (items or ""):gmatch("[^,%s][^,]*") do
      table.insert(values[key], (yaml_scalar(each)))
    end
    if item and last then
      values[last] = type(values[last]) == "table" and values[last] or {}
      table.insert(values[last], (yaml_scalar(item)))
    end
  end
  return values
end

---@param text string
---@return { machine: string, login: string?, password: string? }[]
function formats.netrc(text)
  local entries, current = {}, nil
  local words = ("\n" .. text):gsub("\n%s*#[^\n]*", "\n"):gmatch("%S+")
  for word in words do
    if word == "default" then
      current = nil
    elseif word == "machine" then
      current = #entries + 1
      entries[current] = { machine = words() or "" }
    elseif word == "login" or word == "password" then
      local value = (words() or ""):gsub('^"(.*)"$', "%1")
      if current then entries[current][word] = value end
    end
  end
  return entries
end

return formats
