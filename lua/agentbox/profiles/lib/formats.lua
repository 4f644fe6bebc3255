-- Parses enough of each format to read addresses and logins out of a tool's configuration.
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

---@param text string
---@return fun(): string?, boolean?  the next token, and whether it was quoted
local function toml_tokens(text)
  local at = 1
  return function()
    while text:find("^[ \t#]", at) do at = text:match("^#[^\n]*()", at) or at + 1 end
    local quoted, after = text:match('^"([^"\n]*)"()', at)
    if not quoted then quoted, after = text:match("^'([^'\n]*)'()", at) end
    local token = quoted or text:match("^[%w_-]+", at) or text:match("^.", at)
    at = after or at + #(token or "")
    return token, quoted ~= nil
  end
end

---Values as text by their dotted keys, such as "index.1.url". Escapes in strings are not decoded.
---@param text string
---@return table<string, string>
function formats.toml(text)
  local values, counts, section, next_token = {}, {}, "", toml_tokens(text)
  local token, quoted = next_token()
  local function is(mark) return token == mark and not quoted end
  local function advance() token, quoted = next_token() end
  local function take(mark) return is(mark) and (advance() or true) end
  local function key()
    local parts = {}
    repeat
      parts[#parts + 1] = token
      advance()
    until not take "."
    return table.concat(parts, ".")
  end
  local function value(name)
    local close, count = take "[" and "]" or take "{" and "}", 0
    if not close then
      values[name] = token
      return advance()
    end
    while token and not take(close) do
      if not (take "," or take "\n") then
        count = count + 1
        local member = close == "]" and count or key()
        take "="
        value(name .. "." .. member)
      end
    end
  end
  while token do
    if take "[" then
      local is_list, name = take "[", key()
      counts[name] = (counts[name] or 0) + 1
      section = name .. "." .. (is_list and counts[name] .. "." or "")
    elseif not is "\n" then
      local name = key()
      if take "=" then value(section .. name) end
    end
    while token and not take "\n" do advance() end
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
