-- Stops an ssh that would give a box what the user set up for every host. ssh adds these options up
-- from all blocks that match, so our own block cannot cancel them, and the guest's sshd is hostile.
local process = require "agentbox.cli.process"
local sys = require "agentbox.sys"
local text = require "agentbox.cli.text"
local ui = require "agentbox.cli.ui"

local inherited = {}

-- Only a block for every host matches this name.
local ANY_HOST = "agentbox-any-host"
local TAKES_VALUE = "[BbcDEeFIiJLlmOoPpQRSWw]"
local HARMLESS = {
  "LANG", "LANGUAGE", "LC_*", "TERM", "TERM_PROGRAM*", "COLORTERM", "NO_COLOR", "TZ",
}

---@param path string
---@return string
local function read(path)
  local file <close> = io.open(path, "rb")
  return file and file:read("a") or ""
end

---@param path string
---@return string[]
local function read_words(path)
  local words = {}
  for word in read(path):gmatch("([^\0]*)\0") do words[#words + 1] = word end
  return words
end

---@param arguments string[]  ssh's
---@return string[]  its -F, if it has one
local function file_option(arguments)
  local found, operands, i = {}, 0, 1
  while arguments[i] and arguments[i] ~= "--" and operands < 2 do
    local letter, value = arguments[i]:match("^%-.-(" .. TAKES_VALUE .. ")(.*)$")
    if not arguments[i]:find("^%-") then operands = operands + 1 end
    if value == "" then value, i = arguments[i + 1], i + 1 end
    if letter == "F" then found = { "-F", value } end
    i = i + 1
  end
  return found
end

---@param program string
---@param arguments string[]
---@return string  the options that ssh would use, one to a line
local function options(program, arguments)
  local folder, message = sys.mkdtemp("/tmp/agentbox-ssh.")
  if not folder then ui.fail("cannot make a folder in /tmp: %s", message) end
  local output = folder .. "/options"
  local status = process.run { "sh", "-c", 'exec >"$1" 2>/dev/null </dev/null; shift; exec "$@"',
    "sh", output, program, "-G", table.unpack(arguments) }
  local lines = read(output)
  os.remove(output)
  os.remove(folder --[[@as string]])
  if status ~= 0 then ui.fail("'ssh -G' failed, so what ssh would give the box is unknown") end
  return "\n" .. lines
end

---@param glob string  with ssh's * and ?
---@param name string
---@return boolean
local function matches(glob, name)
  local pattern = glob:gsub("%W", function(c)
    return c == "*" and ".*" or c == "?" and "." or "%" .. c
  end)
  return name:find("^" .. pattern .. "$") ~= nil
end

---@param glob string
---@return string?  a variable that is set and that the box should not get
local function private_variable(glob)
  for _, entry in ipairs(read_words("/proc/self/environ")) do
    local name = entry:match("^[^=]*")
    local private = matches(glob, name)
    for _, harmless in ipairs(HARMLESS) do private = private and not matches(harmless, name) end
    if private then return name end
  end
end

---@param path string
---@return boolean
local function is_usable_certificate(path)
  return read((path:gsub("^~", { ["~"] = os.getenv("HOME") }))):find("^ssh%-ed25519%-cert") ~= nil
end

---@param key string
---@param value string
---@return string?  what the box would get by this option
local function gift(key, value)
  local variable = key == "sendenv" and private_variable(value)
  if variable then return ("your variable %s (SendEnv)"):format(text.quote(variable)) end
  if key == "remoteforward" then return ("a way to the host (RemoteForward %s)"):format(value) end
  if key == "identityfile" and is_usable_certificate(value .. "-cert.pub")
    or key == "certificatefile" and is_usable_certificate(value) then
    return ("your certificate for %s"):format(text.quote(value))
  end
end

---Fails if our parent is such an ssh. What its arguments or a block for the box ask for passes.
function inherited.check()
  local parent = "/proc/" .. read("/proc/self/stat"):match(".*%) %S (%d+)")
  local program, arguments = sys.realpath(parent .. "/exe"), read_words(parent .. "/cmdline")
  if not program or not program:find("/ssh$") then return end
  table.remove(arguments, 1)
  local for_any = file_option(arguments)
  table.insert(for_any, ANY_HOST)
  local in_force
  for line, key, value in options(program, for_any):gmatch("\n((%S+) ([^\n]*))") do
    local given = gift(key, value)
    in_force = in_force or given and options(program, arguments)
    if given and in_force:find("\n" .. line .. "\n", 1, true) then
      ui.fail("ssh's configuration for every host would give the box %s; "
        .. "put that option under 'Host * !*.agentbox'", given)
    end
  end
end

return inherited
