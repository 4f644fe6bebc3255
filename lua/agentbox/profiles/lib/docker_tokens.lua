-- Limits what the guest may ask a registry's token service for. The token comes back in the clear
-- and is good from anywhere, so it must be one that only pulls, and that expires.
local tokens = {}

local READING = { "pull", "metadata_read", "registry:catalog:*" }

---@param text string
---@return string
local function unescape(text)
  return (text:gsub("%+", " ")
    :gsub("%%(%x%x)", function(hex) return string.char(tonumber(hex, 16)) end))
end

---The grammar is kept narrow, since servers differ on where the actions of an odd scope begin.
---@param scope string  TYPE:NAME:ACTION,ACTION, where NAME may start with HOST:PORT/
---@param permitted table<string, true>
---@return boolean
local function is_permitted(scope, permitted)
  if permitted[scope] then return true end
  local actions = scope:match("^[%w()]+:[%w._/-]+:([^:]+)$")
    or scope:match("^[%w()]+:[%w.-]+:%d+/[%w._/-]+:([^:]+)$")
  for action in (actions or ""):gmatch("[^,]+") do
    if not permitted[action] then return false end
  end
  return actions ~= nil
end

---@param field string  KEY=VALUE, as it was sent
---@param permitted table<string, true>
---@return string? reason
local function objection_to(field, permitted)
  local key, value = field:match("^([^=]*)=?(.*)$")
  key, value = unescape(key):lower(), unescape(value)
  if key:find("offline") or key:find("access.type") then
    return "the box may not ask for a refresh token"
  end
  for scope in (key:find("scope") and value or ""):gmatch("[^ ]+") do
    if not is_permitted(scope, permitted) then
      return "a token may only pull; the docker profile's token_scopes permits more"
    end
  end
end

---@param given any  the parameter `token_scopes`
---@return table<string, true>
local function permitted_scopes(given)
  local permitted = {}
  for _, scope in ipairs(READING) do permitted[scope] = true end
  for _, scope in pairs(type(given) == "table" and given or { given ~= nil or nil }) do
    if type(scope) ~= "string" then error('token_scopes must be a list like { "push" }', 0) end
    permitted[scope] = true
  end
  return permitted
end

---@param targets table<string, true>  each "HOST:PORT" that gets a login
---@param scopes any  the parameter `token_scopes`
---@return fun(request: table): string?, string?  an on_request
function tokens.guard(targets, scopes)
  local permitted = permitted_scopes(scopes)
  return function(request)
    if not targets[request.host .. ":" .. request.port] then return end
    -- BuildKit first posts its password for a token, which no placeholder can stand in for. On a
    -- 404 it asks again with GET.
    if request.method == "POST" and (request.path:find("/token/?$") or request.path:find("/auth$"))
    then
      request:respond { status = 404, body = "agentbox: ask for a token with GET\n" }
      return
    end
    -- A token service may be at any path, and some servers also split a query at ";".
    for _, pattern in ipairs { "[^&]+", "[^&;]+" } do
      for field in request.query:gmatch(pattern) do
        local reason = objection_to(field, permitted)
        if reason then return "deny", reason end
      end
    end
  end
end

return tokens
