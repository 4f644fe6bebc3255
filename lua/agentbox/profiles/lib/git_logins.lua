-- Makes a secret of the login that the user's git would send to a remote over HTTPS.
local downloads = require("agentbox.profiles.lib.downloads")("git")
local host = require "agentbox.profiles.lib.host"
local url = require "agentbox.profiles.lib.url"

local logins = {}

-- Asks the user's credential helpers, and never the user. The token may be in either field, so it
-- prints the "secret" one, or else the other one with its name.
local FILL = [[
answer=$(printf 'url=%s\n\n' "$2" | GIT_TERMINAL_PROMPT=0 GIT_ASKPASS= GCM_INTERACTIVE=never \
  "$1" credential fill) || exit
field() { printf '%s\n' "$answer" | sed -n "s/^$1=//p"; }
secret=password other=username
case $(field password) in '' | x-oauth-basic) secret=username other=password ;; esac
if [ "$3" = secret ]; then field $secret; else printf '%s=' $other; field $other; fi]]

local INPUTS = {
  host.home .. "/.gitconfig", host.config .. "/git/config", host.home .. "/.git-credentials",
  host.config .. "/git/credentials", host.config .. "/gh/hosts.yml", "GIT_CONFIG_",
}

---@param remote profiles.Remote
---@return string? other  "username=NAME", or "password=" and a word that is no secret
---@return table? secret
local function from_helper(remote)
  local address, git = assert(remote.address), host.command "git"
  if not git or not remote.has_helper then return nil end
  local place = address.user and remote.url:gsub("//", function()
    return "//" .. url.escape(address.user) .. "@"
  end, 1) or remote.url
  local function fill(wanted) return { "/bin/sh", "-c", FILL, "sh", git, place, wanted } end
  return host.line(fill "other", INPUTS),
    { from = { command = fill "secret" }, lazy = true, ttl = "30m" }
end

---@param remote profiles.Remote
---@param label string
---@return string? other
---@return table? secret
local function find(remote, label)
  local address = assert(remote.address)
  local user, password = downloads.find_login(address)
  if password and password ~= "x-oauth-basic" then
    return "username=" .. user, { from = host.keep(label, password) }
  elseif user and user ~= "" and (password or url.is_token(user) or host.holds_token(user)) then
    return "password=" .. (password or ""), { from = host.keep(label, user) }
  end
  return from_helper(remote)
end

---Adds the secret, and a credential helper that gives git in the guest its placeholder.
---@param policy table
---@param remote profiles.Remote
---@param paths string[]  the only ones that the login goes to
function logins.add(policy, remote, paths)
  local address = assert(remote.address)
  if address.scheme ~= "https" then return end
  local label = "your git configuration, for " .. url.format(address)
  local other, secret = find(remote, label)
  if not other or not secret then return end
  local name = downloads:secret_name(label)
  secret.hosts, secret.paths = { address.target }, paths
  policy.secrets[name] = secret

  local helper = ("!f() { printf '%%s\\n' '%s' \"%s=$%s\"; }; f"):format(other:gsub("'", [['\'']]),
    other:find("^username=") and "password" or "username", name)
  local site = "credential.https://" .. address.authority
  local root = site .. address.path:gsub("%.git$", "")
  table.insert(policy.git_config, { site .. ".useHttpPath", "true" })
  table.insert(policy.git_config, { root .. ".helper", helper })
  if address.path ~= "" then table.insert(policy.git_config, { root .. ".git.helper", helper }) end
end

return logins
