-- Implements what the agent profiles share: finding or installing the program, and confining its
-- key.
local downloads = require "agentbox.profiles.lib.downloads"
local formats = require "agentbox.profiles.lib.formats"
local host = require "agentbox.profiles.lib.host"
local node = require "agentbox.profiles.lib.node"
local personal = require "agentbox.profiles.lib.personal"
local url = require "agentbox.profiles.lib.url"

local agent = {}

local FOLDER = "/opt/agentbox"

---@class profiles.Agent
---@field name string  its command
---@field public package? string  on the npm registry
---@field needs? string[]  other packages that installing it fetches
---@field program? string  where that installs it, beneath node_modules
---@field script? boolean  Node.js runs it
---@field find? fun(found: string): string?, string[]?  its program and folders, if npm has no part
---@field how_to_install? string  a command for the host, if the box cannot install it
---@field resume string[]  the arguments with which it takes up a conversation
---@field adopt? string  shell commands that give $folder the conversations held in /workspace
---@field before? string  shell commands to run first
---@field arguments? string  shell words that go before the user's

---@class profiles.AgentParameters
---@field install? boolean  pass over the host's copy
---@field settings? boolean  false: copy none of the user's own set-up
---@field provider? string

agent.PARAMETERS = { install = "boolean", settings = "boolean" }

---@param path string
---@return string
local function parent(path) return path:match("^(.*)/") end

---An npm package's command is a launcher or a copy; the program is in a package for the platform,
---which is nested in it or lies beside it.
---@param spec profiles.Agent
---@param found string
---@return string? program
---@return string? folder
local function in_package(spec, found)
  local _, last = found:find("/node_modules/" .. spec.package .. "/", 1, true)
  if not last then return nil end
  local package = found:sub(1, last - 1)
  local modules = package:sub(1, -#spec.package - 2)
  for _, root in ipairs { package .. "/node_modules", modules } do
    local name = spec.program:match("^@[^/]+/[^/]+") or spec.program:match("^[^/]+")
    local program = host.program(root .. "/" .. spec.program)
    if program then return program, host.resolve(root .. "/" .. name) end
  end
  return found, package
end

---Whether the folder holds only the agent, its versions and its helpers.
---@param spec profiles.Agent
---@param folder string
---@return boolean
local function is_dedicated(spec, folder)
  local entries = host.list(folder)
  for _, entry in ipairs(entries) do
    if host.read(folder .. "/" .. entry, 2) == "#!" then return false end -- it may hold a key
    if not (entry:find("^" .. spec.name .. "[%w-]*$") or entry:find("^%d+%.%d+%.%d")) then
      return false
    end
  end
  return #entries > 0
end

---@param spec profiles.Agent
---@return string? program
---@return string[]? folders  to mount
local function find(spec)
  local found = host.program(spec.name)
  if not found then return nil end
  if spec.find then return spec.find(found) end
  local program, folder = in_package(spec, found)
  if program then return program, { folder } end
  -- Any other script is a version manager's shim, or a wrapper that may hold a key.
  if host.read(found, 4) ~= "\127ELF" then return nil end
  if found:find("^/usr/") then return found end
  if is_dedicated(spec, parent(found)) then return found, { parent(found) } end
end

-- The program goes into the box's own layer. In a volume, a changed one would outlive the box.
local INSTALL = [[
if [ ! -e "$program" ]; then
  if ! command -v npm >/dev/null; then
    echo "agentbox: $name is not installed on the host, and the box has no npm to install it" \
      "with; install either on the host, or use an image that has Node.js" >&2
    exit 127
  fi
  echo "agentbox: installing $package in this box; install it on the host to skip this" >&2
  rm -rf "$prefix" "$prefix.new"
  mkdir -p "$prefix.new"
  npm install --prefix "$prefix.new" --userconfig %s/npmrc --ignore-scripts %s"$package" >&2
  mv "$prefix.new" "$prefix"
fi
]]

-- The user's own PATH may choose another version for this project, which then stays.
local NODE_FIRST = [[
case $(command -v node) in /usr/*|/bin/*|'') PATH=%s:$PATH ;; esac
]]

local EXPECT = [[
if [ ! -e "$program" ]; then
  echo "agentbox: this image lacks $program; use the image host, or install = true" >&2
  exit 127
fi
]]

local FROM_IMAGE = [[
program=$(PATH=/usr/local/bin:/usr/bin; command -v "$name") || {
  echo "agentbox: $name is not installed on the host in a way that a box can use; run: %s" >&2
  exit 127
}
]]

-- Agents file a conversation under its folder's path, and the project has two.
local ADOPT = [[
folder=$(pwd -P)
rewrite() {
  to=$(printf %%s "$2" | sed 's/[\\&|]/\\&/g')
  find "$3" -name "$4" -exec grep -l "$1" {} + 2>/dev/null | while read -r file; do
    sed "s|$1|$to|" "$file" >"$file.new" && touch -r "$file" "$file.new" && mv "$file.new" "$file"
  done
}
if [ "$folder" != /workspace ] && [ . -ef /workspace ]; then
%sfi
]]

---@param spec profiles.Agent
---@param policy table
---@return string  shell commands
local function install(spec, policy)
  if spec.how_to_install then return FROM_IMAGE:format(spec.how_to_install) end
  local grant = downloads "npm"
  local packages = { spec.package .. "*", table.unpack(spec.needs or {}) }
  policy.files[FOLDER .. "/npmrc"] = grant:conceal(node.registries(grant, packages))
  local granted = grant:finish()
  table.move(granted.allow, 1, #granted.allow, #policy.allow + 1, policy.allow)
  for name, secret in pairs(granted.secrets) do policy.secrets[name] = secret end
  policy.ca, policy.default = granted.ca, granted.default
  return ('package=%s\nprefix="$HOME/.local/lib/$name"\nprogram="$prefix/node_modules/%s"\n')
    :format(spec.package, spec.program)
    .. INSTALL:format(FOLDER, spec.script and "--omit=optional " or "")
end

-- What local servers tell their users to set as a key. As a secret, such a word would be masked
-- wherever the model writes it.
local NO_KEY = {
  ollama = true, lmstudio = true, ["lm-studio"] = true, none = true, dummy = true, empty = true,
  ["not-needed"] = true, ["no-key"] = true, ["sk-no-key-required"] = true,
}

---An agent wants a key even for a gateway that takes none.
---@param policy table
---@param env profiles.Variables
---@return string  shell commands
local function stand_in_for_keys(policy, env)
  local commands = ""
  for name, secret in formats.sorted(policy.secrets or {}) do
    if secret.plain_http then
      local value = env(secret.from and (secret.from.env or secret.from.found) or name) or ""
      local word = NO_KEY[value:lower()] and value
      if word then policy.secrets[name] = nil end
      commands = ('%sexport %s="${%s:-%s}"\n'):format(commands, name, name, word or "none")
    end
  end
  return commands
end

---Completes an agent's policy with its program, its command and the user's own set-up.
---@param spec profiles.Agent
---@param parameters profiles.AgentParameters
---@param policy table
---@param configure fun(own: profiles.Personal)  writes its settings, once the policy is settled
---@param env? profiles.Variables  in place of the host's
---@return table policy
function agent.policy(spec, parameters, policy, configure, env)
  local program, folders
  if not parameters.install then program, folders = find(spec) end
  local needs_node = spec.package and (not program or host.read(program, 2) == "#!")
  policy.tools = needs_node and node.tools() or {}
  local node_folder = policy.tools[1] -- the user's PATH may reach it only through a shim or a link
  for _, folder in ipairs(folders or {}) do table.insert(policy.tools, folder) end
  policy.use = policy.use or {}
  table.insert(policy.use, "models")
  policy.files, policy.resume = policy.files or {}, spec.resume
  policy.private_arguments = { spec.name }
  function policy.finish(settings)
    local own = personal(spec.name, settings, parameters.settings ~= false)
    configure(own)
    return own:finish()
  end

  local launcher = ("%s/bin/%s"):format(FOLDER, spec.name)
  policy.command = { launcher }
  policy.files["~/.local/bin/" .. spec.name] = ('#!/bin/sh\nexec %s "$@"\n'):format(launcher)
  policy.files[launcher] = table.concat {
    "#!/bin/sh\nset -e\nname=", spec.name, "\n",
    node_folder and NODE_FIRST:format(formats.shell_word(node_folder)) or "",
    program and ("program=%s\n%s"):format(formats.shell_word(program), EXPECT)
      or install(spec, policy),
    [[quoted_folder=\"$(pwd -P | sed 's/["\\]/\\&/g')\"]], "\n",
    spec.adopt and ADOPT:format(spec.adopt) or "",
    stand_in_for_keys(policy, env or host.env),
    spec.before or "",
    ('exec "$program" %s "$@"\n'):format(spec.arguments or ""),
  }
  return policy
end

---The address of a model's API: the user's gateway if the variable names one.
---@param variable string
---@param default string
---@param env? profiles.Variables  in place of the host's
---@return profiles.Url
function agent.endpoint(variable, default, env)
  local address = url.parse((env or host.env)(variable) or default, true)
  if not address or address.user then
    error(variable .. " must be an http:// or https:// address with no login or query in it; "
      .. "change or unset it", 0)
  end
  return address
end

---Binds a key to a model's API. A gateway in plain HTTP may need none.
---@param address profiles.Url
---@param secret? table  its other fields
---@return table secret
function agent.key(address, secret)
  secret = secret or {}
  secret.hosts = { address.target }
  if address.scheme == "http" then secret.plain_http, secret.optional = { address.target }, true end
  return secret
end

---Rules for an API. Each route is a method and a path beneath the address.
---@param address profiles.Url
---@param routes string[]
---@param rules? table[]  to add to
---@return table[]
function agent.routes(address, routes, rules)
  rules = rules or {}
  for _, route in ipairs(routes) do
    local method, path = route:match("^(%u+) (.*)$")
    rules[#rules + 1] =
      { address.target, methods = { method }, paths = { address.path .. path }, to = address.to }
  end
  return rules
end

---The first of the variables that is set. If none is, the first, which the start then asks for.
---@param names string[]
---@param env? profiles.Variables  in place of the host's
---@return string
function agent.variable(names, env)
  for _, name in ipairs(names) do
    if (env or host.env)(name) then return name end
  end
  return names[1]
end

return agent
