-- Decides whether one of the user's MCP servers can run in the box without a credential, and
-- describes the policy's own servers to an agent.
local briefing = require "agentbox.profiles.lib.briefing"
local formats = require "agentbox.profiles.lib.formats"
local host = require "agentbox.profiles.lib.host"
local url = require "agentbox.profiles.lib.url"

local mcp = {}

-- The agents spell these differently. Any other field is dropped.
local PLAIN = {
  "type", "enabled", "timeout", "startup_timeout_sec", "tool_timeout_sec", "tools", "enabled_tools",
  "disabled_tools", "includeTools", "excludeTools", "description",
}
local ADDRESSES = { "url", "httpUrl" }
local MAPS = { "env", "environment", "headers", "http_headers" }
local VARIABLES = { "bearer_token_env_var", "env_vars", "env_http_headers" }
local SIGN_INS = { "oauth", "auth", "authProviderType", "headersHelper", "bearer_token" }

local SECRET_WORDS = { "auth", "bearer", "cookie", "cred", "key", "pass", "pwd", "secret", "token" }
-- Programs that first download the server: the profile that lets them, and a file that it writes.
local NPM, PIP = { "npm", "~/.npmrc" }, { "pip", "~/.config/pip/pip.conf" }
local FETCHERS = { npx = NPM, pnpx = NPM, bunx = NPM, uvx = PIP, pipx = PIP }

---@param format string
---@param ... string
---@return any
local function refuse(format, ...) error({ reason = format:format(...) }) end

---@param name string
---@return boolean
local function suggests_secret(name)
  for _, word in ipairs(SECRET_WORDS) do
    if name:lower():find(word, 1, true) then return true end
  end
  return name:upper():find("%f[%w]PAT%f[%W]") ~= nil
end

---@param text string
---@return boolean
local function looks_secret(text)
  if host.holds_token(text) or text:find("://[^/]*@") or text:find("://.*%?") then return true end
  for word in text:gmatch("[%w_=.~-]+") do
    if url.is_token(word) then return true end
  end
  for name in text:gmatch("%f[%w_-]([%w_-]+)\"?%s*[=:]") do
    if suggests_secret(name) then return true end
  end
  -- One word may hold a whole command line, as after "sh -c".
  for flag in text:gmatch("%f[%w_-]%-([%w_-]+)%s+%f[^%s-]") do
    if suggests_secret(flag) then return true end
  end
  return false
end

---@param name string
---@param settings table
local function need_secret(name, settings)
  if not settings.secrets[name] then refuse("needs a credential: add --secret %s@HOST", name) end
end

---@param text string  such as "Bearer ${TOKEN}"
---@return string? name
---@return string before
local function variable_in(text)
  local before, name = text:match("^(%a* ?)%${([%a_][%w_]*)}$")
  if not name then before, name = text:match("^(%a* ?)%$([%u_][%u%d_]*)$") end
  if not name then before, name = text:match("^(%a* ?){env:([%a_][%w_]*)}$") end
  return name, before
end

---A credential is carried over only if it is a secret of the box, and then as its placeholder.
---@param map table
---@param is_headers boolean
---@param settings table
---@return table
local function plain_map(map, is_headers, settings)
  local plain = {}
  for name, value in formats.sorted(map) do
    local variable, before = variable_in(tostring(value))
    if variable then
      need_secret(variable, settings)
      plain[name] = ("%s${%s}"):format(before, variable)
    elseif is_headers then
      refuse("may have a credential in a header: write it as ${NAME}, and add --secret NAME@HOST")
    elseif suggests_secret(name) or looks_secret(tostring(value)) then
      need_secret(name, settings)
      plain[name] = ("${%s}"):format(name)
    else
      plain[name] = tostring(value)
    end
  end
  return plain
end

---@param path string
---@param folder string?
---@return boolean
local function is_within(path, folder)
  return folder ~= nil and (path .. "/"):sub(1, #folder + 1) == folder .. "/"
end

---@param path string
---@param settings table
---@return boolean
local function has_host_tool(path, settings)
  local files = settings.host_tools and settings.host_tools.files or {}
  while path and files[path] == nil do path = path:match("^(.+)/") end
  return path ~= nil and files[path] ~= false
end

---Where the box has a path of the host.
---@param path string
---@param settings table
---@return string
local function in_box(path, settings)
  local workspace, real = settings.workspace or {}, host.resolve(path)
  if is_within(path, workspace.path) then return workspace.at .. path:sub(#workspace.path + 1) end
  if not real or path == "/tmp" then return path end
  if is_within(real, "/usr") then return is_within(path, host.home) and real or path end
  for _, folder in ipairs(settings.tools) do
    if is_within(path, folder) then return path end
    if is_within(real, folder) then return real end
  end
  if has_host_tool(real, settings) then return has_host_tool(path, settings) and path or real end
  return refuse("needs %s: add its folder to `tools`", path)
end

---@param name string
---@param settings table
---@return string
local function program_in_box(name, settings)
  local fetcher = FETCHERS[name:match("[^/]*$")]
  if fetcher and (settings.offline or not settings.files[fetcher[2]]) then
    refuse("is downloaded when it starts: add --use %s", fetcher[1])
  elseif name:match("[^/]*$") == "docker" and not settings.docker then
    refuse("is a container: add --docker, and --use docker")
  end
  if name:find("^/") then return in_box(name, settings) end
  if name:find("/") or settings.image ~= "host" then return name end
  local found = host.command(name) or refuse("needs the program %s, which is not installed", name)
  -- A version manager's shim may stand before a program that the image has.
  if host.program("/usr/bin/" .. name) then return name end
  local there = in_box(found, settings)
  return there == found and name or there
end

---@param word string
---@param next_word string?
---@return boolean
local function is_secret_argument(word, next_word)
  local flag = word:match("^%-+([%w_-]+)$")
  if flag and next_word and not next_word:find("^%-") and suggests_secret(flag) then return true end
  return word:find("%${") ~= nil or looks_secret(word:match("^/.*/(.*)$") or word)
    or host.holds_token(word)
end

---@param server table
---@param settings table
---@param carried table
local function carry_command(server, settings, carried)
  local is_list = type(server.command) == "table"
  local words = is_list and server.command or { server.command, table.unpack(server.args or {}) }
  for i, word in ipairs(words) do
    if is_secret_argument(word, words[i + 1]) then
      refuse("may have a credential in its arguments: move that to a variable, and add --secret")
    end
  end
  for i, word in ipairs(words) do
    local whole = word:find("^~/") and host.home .. word:sub(2) or word
    words[i] = i == 1 and program_in_box(whole, settings)
      or whole:find("^/") and in_box(whole, settings) or whole
  end
  carried.command = is_list and words or table.remove(words, 1)
  carried.args = not is_list and words[1] and words or nil
  carried.cwd = server.cwd and in_box(server.cwd, settings)
end

---@param text string
---@param settings table
---@return string
local function reachable(text, settings)
  if looks_secret(text) then refuse("may have a credential in its address") end
  local address = url.parse(text)
    or refuse("is on this computer: give it a name with --allow NAME=ADDRESS:PORT")
  if not briefing.allows(settings, address.host) then
    refuse("is not allowed: add --allow %s", address.authority)
  end
  return text
end

---@param server table
---@param settings table
---@return table
local function carry(server, settings)
  local carried = {}
  for _, key in ipairs(SIGN_INS) do
    if server[key] then refuse("signs in itself: give it a header with ${NAME}, and --secret") end
  end
  for _, key in ipairs(MAPS) do
    local map = plain_map(server[key] or {}, key:find("headers") ~= nil, settings)
    carried[key] = next(map) and map or nil
  end
  for _, key in ipairs(VARIABLES) do
    for _, name in pairs(type(server[key]) == "table" and server[key] or { server[key] }) do
      need_secret(name, settings)
      carried[key] = server[key]
    end
  end
  for _, key in ipairs(ADDRESSES) do
    carried[key] = server[key] and reachable(server[key], settings)
  end
  if not carried.url and not carried.httpUrl then carry_command(server, settings, carried) end
  for _, key in ipairs(PLAIN) do
    if formats.is_plain(server[key]) and not host.holds_token(formats.json(server[key])) then
      carried[key] = server[key]
    end
  end
  return carried
end

---One of the policy's `mcp` servers, as an agent's settings spell it.
---@param agent string
---@param server table
---@return table
function mcp.describe(agent, server)
  local address, headers = server.url, server.headers
  local spellings = {
    codex = { url = address, http_headers = headers },
    copilot = { type = "http", url = address, headers = headers, tools = { "*" } },
    gemini = { httpUrl = address, headers = headers },
    opencode = { type = "remote", url = address, headers = headers, oauth = false },
  }
  return spellings[agent] or { type = "http", url = address, headers = headers }
end

---@param server any  as any of the agents describes one
---@param settings table  of the whole policy
---@return table? carried
---@return string? reason  why not, and what would allow it
function mcp.carry(server, settings)
  local ok, result = pcall(carry, server, settings)
  if not ok then
    return nil, type(result) == "table" and result.reason or "is described in an unknown way"
  end
  if result.command or result.url or result.httpUrl then return result end
  return nil, "has neither a command nor an address"
end

return mcp
