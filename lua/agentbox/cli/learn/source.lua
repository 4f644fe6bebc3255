-- Writes Lua source: values that stay data, and additions to a policy that leave the rest as it is.
local source = {}

---@param value string
---@return string  a literal of printable ASCII
function source.quote(value)
  local escaped = value:gsub('[%c"\\\128-\255]', function(byte)
    return ("\\%03d"):format(byte:byte())
  end)
  return '"' .. escaped .. '"'
end

---@param values string[]
---@return string
function source.list(values)
  local quoted = {}
  for i, value in ipairs(values) do quoted[i] = source.quote(value) end
  return "{ " .. table.concat(quoted, ", ") .. " }"
end

---Where a comment, a string, a word or one other character that starts at `at` ends.
---@param lua string
---@param at integer
---@return integer
local function token_end(lua, at)
  local level = lua:match("^%-%-%[(=*)%[", at) or lua:match("^%[(=*)%[", at)
  if level then return select(2, lua:find("]" .. level .. "]", at, true)) or #lua end
  local quote = lua:match("^['\"]", at)
  if not quote then
    return select(2, lua:find("^%-%-[^\r\n]*", at)) or select(2, lua:find("^[%w_]+", at)) or at
  end
  at = at + 1
  while at < #lua and lua:sub(at, at) ~= quote do at = at + (lua:byte(at) == 92 and 2 or 1) end
  return at
end

---@param lua string
---@return {text: string, stop: integer}[]
local function tokens_of(lua)
  local tokens, at = {}, lua:find("%S")
  while at do
    local stop = token_end(lua, at)
    local word = lua:sub(at, stop)
    if not word:find("^%-%-") then tokens[#tokens + 1] = { text = word, stop = stop } end
    at = lua:find("%S", stop + 1)
  end
  return tokens
end

---Finds the opening braces of the last returned table that lies in no other, and of its `key`.
---@param lua string
---@param key string
---@return integer? returned
---@return integer|false|nil list  false if the key has a value that is not a table's constructor
local function find_braces(lua, key)
  local tokens, depth, inside, returned, list = tokens_of(lua), 0, false, nil, nil
  local function word(i) return tokens[i] and tokens[i].text or "" end
  for i, token in ipairs(tokens) do
    if token.text == "{" then
      depth = depth + 1
      if depth == 1 then inside = word(i - 1) == "return" end
      if depth == 1 and inside then returned, list = token.stop, nil end
    elseif token.text == "}" then
      depth = depth - 1
    elseif token.text == "=" and depth == 1 and inside then
      local is_bracketed = word(i - 1) == "]" and word(i - 2):sub(2, -2) == key
      if is_bracketed or word(i - 1) == key and word(i - 2):find("^[{,;]$") then
        list = word(i + 1) == "{" and tokens[i + 1].stop
      end
    end
  end
  return returned, list
end

---Puts lines at the start of one of a policy's lists. Not a byte that was there is lost.
---@param lua string
---@param key string
---@param lines string[]
---@return string?  nil if the policy is not of a shape that allows it
function source.add(lua, key, lines)
  if not lines[1] then return lua end
  local returned, list = find_braces(lua, key)
  if not returned or list == false then return nil end
  local added = "\n    " .. table.concat(lines, "\n    ")
  if not list then added = ("\n  %s = {%s\n  },"):format(key, added) end
  local at = list or returned
  -- A comment stays on the line of its brace. Anything else needs a line of its own.
  local rest = lua:match("^[ \t]*%-%-[^%[\r\n][^\r\n]*", at + 1) or ""
  if not lua:find("^[ \t]*[\r\n]", at + #rest + 1) then added = added .. "\n   " end
  if lua:find("\r\n") then added = added:gsub("\n", "\r\n") end
  return lua:sub(1, at + #rest) .. added .. lua:sub(at + #rest + 1)
end

return source
