-- Reads the logins of the user's Docker from its config.json, or from the helpers that it names.
local formats = require "agentbox.profiles.lib.formats"
local host = require "agentbox.profiles.lib.host"

local logins = {}

-- Answers are cached and the box sees the user's name, so no token may be in either. A name that is
-- long enough to be one is dropped from the list, and counts only if its login has a real password.
local PRINT_USERS = [["$0" list | sed 's/" *: *"[^"]\{12,\}"/": true/g' | grep .]]
local PRINT_USER = [[printf %s "$1" | "$0" get | sed -n 'H; $!d; x
  /"Secret" *: *"\(x-oauth-basic\)\{0,1\}"/d
  s/.*"Username" *: *\("[^"]*"\).*/[\1]/p' | grep .]]
local PRINT_LOGIN = [[printf %s "$1" | "$0" get]]
-- A registry's own helper makes tokens that last an hour or more.
local RENEWAL = "30m"

---@class profiles.DockerLogin
---@field user string
---@field secret fun(label: string): table

---@param value any
---@return table
local function table_or_empty(value) return type(value) == "table" and value or {} end

---@param helper any  its name in the configuration
---@param server string
---@param file string
---@param ttl string?
---@return profiles.DockerLogin?
local function from_helper(helper, server, file, ttl)
  local program = type(helper) == "string" and helper:find("^[%w._-]+$")
    and host.command("docker-credential-" .. helper)
  if not program then return nil end
  local inputs = { file, program }
  local function ask(script, ...)
    local answer = host.output({ "/bin/sh", "-c", script, program, ... }, inputs)
    return table_or_empty(host.decode_json(answer))
  end
  local user = ask(PRINT_USERS)[server]
  if type(user) ~= "string" then user = ask(PRINT_USER, server)[1] end
  if type(user) ~= "string" then return nil end
  local command = { "/bin/sh", "-c", PRINT_LOGIN, program, server }
  local function secret()
    return { from = { command = command, json = "Secret" }, lazy = true, ttl = ttl }
  end
  return { user = user, secret = secret }
end

---@param entry table  of `auths`
---@return profiles.DockerLogin?
local function from_entry(entry)
  local user, password = formats.from_base64(tostring(entry.auth or "")):match("^([^:]*):(.*)$")
  if not user then user, password = entry.username, entry.password end
  if type(user) ~= "string" or type(password) ~= "string" or not password:find("^%C+$") then
    return nil
  end
  if password == "x-oauth-basic" then return nil end -- the token is the user, whom the box sees
  return { user = user, secret = function(label) return { from = host.keep(label, password) } end }
end

---Each server that the configuration names, with a function that gives its login, if it has one.
---@param file string
---@return table<string, fun(): profiles.DockerLogin?>
function logins.read(file)
  local config, servers = table_or_empty(host.decode_json(host.text(file))), {}
  local entries, helpers = table_or_empty(config.auths), table_or_empty(config.credHelpers)
  for _, map in ipairs { entries, helpers } do
    for server in pairs(map) do
      servers[tostring(server)] = function()
        local own = helpers[server]
        local login = from_helper(own or config.credsStore, server, file, own and RENEWAL)
          or from_entry(table_or_empty(entries[server]))
        -- "<token>" is an identity token. That goes in a body, where no placeholder is replaced.
        return login and login.user ~= "<token>" and login.user:find("^[^:}%c]+$") and login or nil
      end
    end
  end
  return servers
end

return logins
