-- Let an agent call only some tools of an HTTP MCP server
--
-- As a profile: use = { { "mcp-filter", host = "mcp.example.com", tools = { "search" } } }
-- luacheck: read globals json match
---@diagnostic disable: undefined-global
local METHODS = {
  initialize = true, ping = true, ["server/discover"] = true, ["tools/list"] = true,
  ["notifications/initialized"] = true, ["notifications/cancelled"] = true,
}
local MESSAGE_KEYS = { jsonrpc = true, id = true, method = true, params = true }
local CALL_KEYS = { name = true, arguments = true, _meta = true }
local TYPES = { ["application/json"] = true, ["application/json; charset=utf-8"] = true }

-- Some servers ignore the letter case of keys, and would take "Name" for "name".
local function has_only(keys, object)
  if type(object) ~= "table" then return false end
  for key in pairs(object) do
    if not keys[key] then return false end
  end
  return true
end

return { host = "string", path = "string", tools = "list" }, function(p)
  local host = assert(p.host:lower():match("^([%w_*.-]*[%w_]):?%d*$"),
    'host must be like "mcp.example.com" or "mcp.example.com:8443"')
  local tools = {}
  for _, name in ipairs(p.tools) do tools[name] = true end

  local function on_request(r)
    if not match.host(host, r.host) then return end
    local body, whole = r:body(1 << 20)
    if r.headers.upgrade or r.query ~= "" then return "deny", "no upgrade and no query" end
    if r.method ~= "POST" and whole and body == "" then return end
    if not whole or r.headers["content-encoding"] or not TYPES[r.headers["content-type"]] then
      return "deny", "a message must be plain JSON of at most 1 MiB"
    end
    local message = json.decode(body)
    if not has_only(MESSAGE_KEYS, message) then return "deny", "not one plain request" end
    if (r.headers["mcp-method"] or message.method) ~= message.method then
      return "deny", "Mcp-Method differs from the body"
    end
    if METHODS[message.method] then return end
    local call = message.method == "tools/call" and has_only(CALL_KEYS, message.params)
      and message.params
    if not call or not tools[call.name] or (r.headers["mcp-name"] or call.name) ~= call.name then
      return "deny", "the policy allows only these tools: " .. table.concat(p.tools, ", ")
    end
  end

  return {
    allow = { { p.host, methods = { "POST", "GET", "DELETE" }, paths = { p.path or "/mcp" } } },
    on_request = on_request,
  }
end
