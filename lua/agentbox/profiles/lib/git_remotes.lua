-- Finds where a remote leads, as the user's git would. Of the repository's own settings only the
-- remote's URLs count, so a project can neither rewrite a URL nor choose a program.
local host = require "agentbox.profiles.lib.host"
local url = require "agentbox.profiles.lib.url"

local remotes = {}

---@class profiles.Remote
---@field url string  without a password
---@field written string  as git in the guest has it, before any rewriting
---@field rewrite "insteadOf"|"pushInsteadOf"
---@field pushes? boolean
---@field address? profiles.Url  over HTTP; the other fields are for SSH
---@field has_helper? boolean
---@field user? string
---@field host? string
---@field port? integer
---@field path? string
---@field ssh_command? string

local SSH_SCHEMES = { ssh = true, ["git+ssh"] = true, ["ssh+git"] = true }

---@param text string  "[USER@]HOST[:PORT]", with or without brackets
---@return string? user
---@return string? name
---@return string? port
local function split_authority(text)
  text = text:match("^%[(.*@.*)%]$") or text:match("^%[([^:]*:%d+)%]$") or text
  local user, rest = text:match("^(.*)@(.*)$")
  rest = rest or text
  local name, port = rest:match("^%[(.*)%]:?(%d*)$")
  if not name then name, port = rest:match("^([^:]*):?(%d*)$") end
  return user, name, port
end

---@param text string
---@return string? authority
---@return string? path
local function split_ssh(text)
  local scheme, rest = text:match("^([%w+.-]+)://(.*)$")
  if scheme and not SSH_SCHEMES[scheme] then return nil end
  if scheme then return url.unescape(rest):match("^([^/]+)(/.*)$") end
  local authority, path = text:match("^([^/:]*%[[^/]*%]):(.*)$")
  if not authority then authority, path = text:match("^([^/:]+):([^:].*)$") end
  return authority, path
end

---No part may read as an option, or mean anything to the shell of a ProxyCommand.
---@param text string
---@return table?
local function parse_ssh(text)
  local authority, path = split_ssh(text)
  if not authority or not path then return nil end
  local user, name, port = split_authority(authority)
  local number = math.tointeger(tonumber(port or ""))
  path = path:gsub("^/~", "~")
  local is_valid = name and name:find("^[%w_:][%w_.:-]*$")
    and (not user or user:find("^[%w_][%w_.@+-]*$"))
    and (port == "" or number and number > 0 and number < 65536)
    and path:find("^[^-]") and not path:find("[%c'\"\\!]")
  return is_valid and { url = text, user = user, host = name, port = number, path = path } or nil
end

---@param text string
---@return string
local function without_login(text)
  return (text:gsub("^(https?://)[^/]*@", "%1"))
end

---@param text string
---@return table
local function parse(text)
  local address = url.parse(text)
  local remote = address and { url = without_login(text), address = address } or parse_ssh(text)
  if remote then return remote end
  local shown = text:gsub("//.*@", "//"):gsub("%?.*", "")
  local problem = text:find("^https?://") and "a box cannot reach it, or it has a query"
    or "it must be like git@example.com:acme/app.git, ssh://example.com:2222/app.git or "
      .. "https://example.com/acme/app.git"
  error(("the remote %q cannot be used: %s"):format(shown, problem), 0)
end

---@param settings profiles.GitSetting[]
---@param key string
---@param only_users? boolean
---@return string[]
local function values_of(settings, key, only_users)
  local values = {}
  for _, setting in ipairs(settings) do
    if setting.key == key and (setting.is_users or not only_users) then
      values[#values + 1] = setting.value
      if setting.value == "" then values = {} end
    end
  end
  return values
end

---Applies the longest of the user's rewritings that fits.
---@param settings profiles.GitSetting[]
---@param kind "insteadof"|"pushinsteadof"
---@param text string
---@return string?
local function rewritten(settings, kind, text)
  local longest, result = -1, nil
  for _, setting in ipairs(settings) do
    local base, prefix = setting.key:match("^url%.(.*)%." .. kind .. "$"), setting.value
    if base and setting.is_users and #prefix > longest and text:sub(1, #prefix) == prefix then
      longest, result = #prefix, base .. text:sub(#prefix + 1)
    end
  end
  return result
end

---@param settings profiles.GitSetting[]
---@return boolean
local function has_helper(settings)
  for _, setting in ipairs(settings) do
    if setting.is_users and setting.key:find("^credential%..*helper$") then return true end
  end
  return false
end

---@param settings profiles.GitSetting[]
---@param written string
---@param target? string  what a pushInsteadOf has made of it
---@return profiles.Remote
local function resolve(settings, written, target)
  local remote = parse(target or rewritten(settings, "insteadof", written) or written)
  remote.written = without_login(written)
  remote.rewrite = target and "pushInsteadOf" or "insteadOf"
  remote.has_helper = has_helper(settings)
  remote.ssh_command = host.env "GIT_SSH_COMMAND"
    or table.remove(values_of(settings, "core.sshcommand", true))
  return remote
end

---The repository to fetch from, and then any other that a push goes to.
---@param name string  of a remote of the workspace, or a URL
---@param pushes boolean
---@return profiles.Remote[]
function remotes.find(name, pushes)
  local settings, urls, push_urls = host.git_settings(), { name }, {}
  if not name:find(":") then
    urls = values_of(settings, "remote." .. name .. ".url")
    push_urls = values_of(settings, "remote." .. name .. ".pushurl")
  end
  if not urls[1] then
    error(("the workspace's .git/config has no remote %q; name one that it has, or give a URL")
      :format(name), 0)
  end
  local found = { resolve(settings, urls[1]) }
  for _, written in ipairs(not pushes and {} or push_urls[1] and push_urls or urls) do
    local target = not push_urls[1] and rewritten(settings, "pushinsteadof", written) or nil
    local remote = resolve(settings, written, target)
    remote.pushes = true
    found[not target and written == urls[1] and 1 or #found + 1] = remote
  end
  return found
end

return remotes
