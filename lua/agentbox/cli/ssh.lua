-- Connects SSH to a box without opening a port. ssh runs `agentbox ssh-config --proxy`, which runs
-- the image's sshd in inetd mode through exec. What guards a box is its control socket; the keys
-- are there because the protocol wants them, and open nothing else.
local boxes = require "agentbox.cli.boxes"
local ending = require "agentbox.cli.ending"
local inherited = require "agentbox.cli.ssh_inherited"
local process = require "agentbox.cli.process"
local session = require "agentbox.cli.session"
local sys = require "agentbox.sys"
local text = require "agentbox.cli.text"
local ui = require "agentbox.cli.ui"

local ssh = {}

local DEFAULT_USER = "agent"

-- It builds the folder aside, so that the folder is whole or absent.
local MAKE_KEYS = [[
set -e
umask 077
mkdir -p "${1%/*}"
new=$(mktemp -d "$1.XXXXXX")
trap 'rm -rf "$new"' EXIT
for key in client host; do ssh-keygen -q -t ed25519 -N '' -C agentbox -f "$new/$key"; done
{ printf 'agentbox '; cat "$new/host.pub"; } >"$new/known_hosts"
mv -T "$new" "$1"
]]

-- ssh adds up IdentityFile, and a guest that refuses our key would be shown the user's own. So our
-- key has a certificate, and ssh is told to offer nothing but certificates.
local CERTIFY = [[ssh-keygen -q -s "$1/client" -I agentbox -n agentbox "$1/client.pub"]]

-- In the guest. sshd gives a session a bare environment, so each enters through a script that
-- restores the box's variables and working folder.
local SERVE = [[
for sshd in /usr/sbin/sshd /usr/bin/sshd /usr/local/sbin/sshd ''; do [ -x "$sshd" ] && break; done
if [ -z "$sshd" ]; then
  echo "agentbox: this box's image has no sshd; install openssh-server in the image" \
    "(for the image 'host': on the host)" >&2
  exit 127
fi
for sftp in /usr/lib/openssh /usr/lib/ssh /usr/libexec/openssh /usr/libexec; do
  [ -x "$sftp/sftp-server" ] && break
done
if [ "$(id -u)" = 0 ]; then
  mkdir -p /run/sshd
  grep -q ^sshd: /etc/passwd || echo sshd:x:65533:65533::/run/sshd:/bin/false >>/etc/passwd
fi
dir=$(mktemp -d /tmp/agentbox-ssh.XXXXXX) || exit
trap 'rm -rf "$dir"' EXIT
trap exit HUP TERM
printf %s "$AGENTBOX_HOST_KEY" >"$dir/host"
chmod 600 "$dir/host"
printf '%s\n' "$AGENTBOX_CLIENT_KEY" "cert-authority,principals=\"agentbox\" $AGENTBOX_CLIENT_KEY" \
  >"$dir/client"
unset AGENTBOX_HOST_KEY AGENTBOX_CLIENT_KEY TERM
export AGENTBOX_FOLDER="$PWD"
export -p >"$dir/enter"
cat >>"$dir/enter" <<'END'
cd "$AGENTBOX_FOLDER"
command=$SSH_ORIGINAL_COMMAND
unset AGENTBOX_FOLDER SSH_ORIGINAL_COMMAND
[ -z "$command" ] || exec "${SHELL:-/bin/sh}" -c "$command"
exec "${SHELL:-/bin/sh}"
END
cat >"$dir/config" <<END
HostKey $dir/host
AuthorizedKeysFile $dir/client
StrictModes no
PasswordAuthentication no
AllowAgentForwarding no
PrintMotd no
PrintLastLog no
LoginGraceTime 0
LogLevel FATAL
KexAlgorithms curve25519-sha256
AcceptEnv LANG LC_* COLORTERM
Subsystem sftp $sftp/sftp-server
ForceCommand exec /bin/sh $dir/enter
END
"$sshd" -i -e -f "$dir/config"
]]

---@return string
local function user_folder()
  local home = os.getenv("HOME") or ""
  if not home:find("^/") then ui.fail("set HOME to your home folder") end
  return home .. "/.ssh"
end

---@param path string
---@return string?
local function read(path)
  if not sys.stat(path) then return nil end
  local file <close>, message = io.open(path, "rb")
  local content = file and file:read("a")
  if not content then ui.fail("cannot read %s", message or path) end
  return content
end

---Replaces the file that `path` leads to. The new one is only for its owner.
---@param path string
---@param content string
local function replace(path, content)
  path = sys.realpath(path) or path
  local folder, message = sys.mkdtemp(path .. ".")
  if not folder then ui.fail("cannot write beside %s: %s", path, message) end
  local draft = folder .. "/new"
  local file, why = io.open(draft, "wb")
  local done = file ---@type any
  if file then done, why = file:write(content) end
  if file and done then done, why = file:close() end
  if done then done, why = sys.chmod(draft, tonumber("600", 8)) end
  if done then done, why = os.rename(draft, path) end
  os.remove(draft)
  os.remove(folder --[[@as string]])
  if not done then ui.fail("cannot write %s: %s", path, why) end
end

---An argument in ssh's configuration, which has no way to write some characters everywhere.
---@param path string
---@return string
local function config_path(path)
  if path:find('[%c"\\$%%*?[]') then
    ui.fail("ssh's configuration cannot name %s; use a path without special characters", path)
  end
  return '"' .. path .. '"'
end

---@param keys string
---@return string
local function proxy_command(keys)
  local words = { (assert(sys.realpath("/proc/self/exe"))), "ssh-config", "--keys", keys }
  -- An editor may start ssh without the variables of the user's shell.
  for _, name in ipairs { "AGENTBOX_HOME", "AGENTBOX_CACHE", "XDG_DATA_HOME", "XDG_CONFIG_HOME" } do
    local value = os.getenv(name) or ""
    if value ~= "" then table.insert(words, 1, name .. "=" .. boxes.absolute(value)) end
  end
  for i, word in ipairs(words) do
    if word:find("%c") then ui.fail("ssh's configuration cannot hold %s", word) end
    words[i] = "'" .. word:gsub("'", [['\'']]):gsub("%%", "%%%%") .. "'"
  end
  return "env " .. table.concat(words, " ") .. " --proxy '%r@%n'"
end

---The text for ssh's configuration. The keys are made the first time.
---@param keys? string  their folder
---@return string
function ssh.configuration(keys)
  keys = keys and boxes.absolute(keys) or user_folder() .. "/agentbox"
  local lines = {
    "Host *.agentbox", "ProxyCommand " .. proxy_command(keys), "User " .. DEFAULT_USER,
    "IdentityFile " .. config_path(keys .. "/client"), "IdentitiesOnly yes", "IdentityAgent none",
    "PreferredAuthentications publickey", "HostKeyAlias agentbox",
    "UserKnownHostsFile " .. config_path(keys .. "/known_hosts"), "StrictHostKeyChecking yes",
    "UpdateHostKeys no", "CanonicalizeHostname no", "ForwardAgent no", "ForwardX11 no",
    "PubkeyAcceptedKeyTypes ssh-ed25519-cert-v01@openssh.com", "SetEnv AGENTBOX_SSH=1",
  }
  if not sys.stat(keys .. "/known_hosts")
    and process.run { "sh", "-c", MAKE_KEYS, "sh", keys } ~= 0 then
    ui.fail("cannot make keys in %s; that needs ssh-keygen, and the folder must be new or empty",
      keys)
  end
  if not sys.stat(keys .. "/client-cert.pub")
    and process.run { "sh", "-c", CERTIFY, "sh", keys } ~= 0 then
    ui.fail("cannot make a certificate in %s; that needs ssh-keygen", keys)
  end
  return table.concat(lines, "\n  ") .. "\n"
end

---Includes the configuration at the top of the user's own, as ssh keeps the first value it reads.
---@param keys? string
function ssh.install(keys)
  local configuration = ssh.configuration(keys)
  local ours = (keys and boxes.absolute(keys) or user_folder() .. "/agentbox") .. "/config"
  local theirs = user_folder() .. "/config"
  local line, content = "Include " .. config_path(ours), read(theirs) or ""
  replace(ours, configuration)
  if not ("\n" .. content):find("\n" .. line, 1, true) then
    process.run { "mkdir", "-p", "-m", "700", user_folder() }
    replace(theirs, line .. "\n\n" .. content)
  end
  ui.say("%s includes %s; 'ssh NAME.agentbox' now reaches the box NAME", theirs, ours)
end

---Speaks SSH on stdin and stdout. A stopped box is started and left running, since an editor opens
---many connections.
---@param destination string  USER@NAME.agentbox
---@param keys? string
---@return integer status
function ssh.proxy(destination, keys)
  local user, name = destination:match("^([^@]+)@(.+)%.agentbox$")
  if not user then ui.fail("--proxy needs USER@NAME.agentbox, not %s", text.quote(destination)) end
  keys = keys or user_folder() .. "/agentbox"
  local host_key, client_key = read(keys .. "/host"), read(keys .. "/client.pub")
  if not host_key or not client_key then
    ui.fail("%s lacks its keys; remove it, and run 'agentbox ssh-config' again", keys)
  end
  inherited.check()
  require("agentbox.cli.verbs.boxes.start").run { name }
  local box <close> = boxes.open(name)
  local outcome = session.run(box, { "/bin/sh", "-c", SERVE }, { no_tty = true }, {
    user = user, env = { AGENTBOX_HOST_KEY = host_key, AGENTBOX_CLIENT_KEY = client_key },
  })
  return session.conclude(ending.explain(box, outcome))
end

return ssh
