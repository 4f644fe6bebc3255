-- Adds programs to a box, with the installations that they belong to and nothing else near them.
local host = require "agentbox.profiles.lib.host"

local programs = {}

local MAX_SCRIPT, MAX_DEPTH = 64 * 1024, 16
-- What an installation keeps of its user's settings, addresses and logins.
local SETTINGS = {
  etc = true, var = true, pkgs = true, ["conda-meta"] = true, [".condarc"] = true, condarc = true,
  ["condarc.d"] = true, [".mambarc"] = true, ["pip.conf"] = true, ["uv-receipt.toml"] = true,
  ["pipx_metadata.json"] = true, [".git"] = true,
}
-- Each marks a folder that an installer made: a virtualenv, conda, Homebrew, Go, a JDK and Maven.
local MARKS = { "pyvenv.cfg", "conda-meta", "Cellar", "pkg/tool", "lib/modules", "bin/m2.conf" }
local LIBRARIES = { "lib", "lib32", "lib64", "libexec", "include" }
local SECRET_WORDS = { "token", "secret", "passw", "apikey", "api_key", "_key", "credential" }

---@param folder string
---@return table<string, true>
local function names_in(folder)
  local names = {}
  for _, name in ipairs(host.list(folder)) do names[name] = true end
  return names
end

---Whether a script seems to have a login written into it. Known tokens are also found as the box
---reads a file, but a password has no format.
---@param script string
---@return boolean
local function holds_login(script)
  if script:find("://", 1, true) and script:find("://[^%s/:@$]+:[^%s/@${%%]+@") then return true end
  local lower = script:lower()
  if lower:find("bearer ", 1, true) and lower:find("bearer [%w._-]*%d") then return true end
  for _, word in ipairs(SECRET_WORDS) do
    if lower:find(word, 1, true) and lower:find(word .. "%a?%a?%a?=[\"']?%w[%w_+/=!@#-][%w_+/=!@#-]"
      .. "[%w_+/=!@#-][%w_+/=!@#-][%w_+/=!@#-]+[%s\"';]") then
      return true
    end
  end
  return host.holds_token(script)
end

---Adds the whole of a folder that an installer made, except for its settings.
---@param tools profiles.HostTools
---@param folder string
function programs.installation(tools, folder)
  local real = tools:add(folder)
  if not real or tools.is_system(real) or tools.seen[real .. "/"] then return end
  tools.seen[real .. "/"] = true
  local names = names_in(real)
  for name in pairs(names) do
    if SETTINGS[name] then tools:put(real .. "/" .. name, false) end
  end
  if names.Homebrew then tools:put(real .. "/Homebrew/Library/Taps", false) end
  if names.envs then programs.versions(tools, real .. "/envs") end
  if not names["pyvenv.cfg"] then return end
  for _, name in ipairs { "/bin/activate", "/bin/postactivate" } do
    if holds_login(host.read(real .. name) or "") then tools:put(real .. name, false) end
  end
  programs.program(tools, real .. "/bin/python")
end

---Adds a version manager's folder of installations.
---@param tools profiles.HostTools
---@param folder string
---@param levels? integer  how far beneath it they are; default 1
function programs.versions(tools, folder, levels)
  local real = tools:add(folder)
  for _, name in ipairs(host.list(real)) do
    local path = real .. "/" .. name
    if levels and levels > 1 then
      programs.versions(tools, path, levels - 1)
    elseif not host.link(path) then
      programs.installation(tools, path)
    elseif host.resolve(path .. "/bin") then
      programs.folder(tools, tools:follow(path .. "/bin"))
    end
  end
end

---A store path needs those that it refers to. The rest of the store may hold anyone's sources.
---@param tools profiles.HostTools
---@param path string
local function add_closure(tools, path)
  local closure = host.output({ "nix-store", "--query", "--requisites", path }, { "NIX_" })
  for member in (closure or path):gmatch("[^\n]+") do tools:add(member) end
end

---Adds what the programs in a folder need around them.
---@param tools profiles.HostTools
---@param folder string  without links
local function add_surroundings(tools, folder)
  if tools.seen[folder] or tools.is_system(folder) then return end
  tools.seen[folder] = true
  local store_path = (folder .. "/"):match("^(.-/nix/store/[^/]+)/")
  local modules = (folder .. "/"):match("^(.-/node_modules)/")
  local prefix = folder:match("^(.+)/s?bin$") or folder:match("^(.+)/condabin$")
  if tools:has(folder) then return end
  if store_path then return add_closure(tools, store_path) end
  if modules then return tools:add(modules) end
  local brew = folder:match("^(.+)/Cellar/")
  if brew then return programs.installation(tools, brew) end
  if not prefix then
    if folder:find("^/opt/.") then programs.installation(tools, folder) end
    return
  end
  if tools:is_broad(prefix) then return end
  local names = names_in(prefix)
  for _, mark in ipairs(MARKS) do
    if names[mark:match("^[^/]+")] and host.resolve(prefix .. "/" .. mark) then
      return programs.installation(tools, prefix)
    end
  end
  -- A repository is someone's project, unless it is hidden away as installed ones are.
  if names[".git"] and not prefix:find("/%.") and not prefix:find("^/opt/") then return end
  local has_libraries = false
  for _, name in ipairs(LIBRARIES) do
    if names[name] then has_libraries = tools:add(prefix .. "/" .. name) ~= nil end
  end
  if has_libraries or not tools:is_broad(prefix:match("^(.*)/")) then
    tools:add(prefix .. "/share")
  end
end

---Adds one program with its interpreter. A link stays a link, since a shim goes by its own name.
---@param tools profiles.HostTools
---@param path string
---@param depth? integer
function programs.program(tools, path, depth)
  depth = (depth or 0) + 1
  if depth > MAX_DEPTH or tools.seen[path] then return end
  tools.seen[path] = true
  local start = host.command(path) and host.read(path, 4) or ""
  if start ~= "\127ELF" and not start:find("^#!") then return end
  local folder, name = path:match("^(.*)/(.*)$")
  folder = tools:follow(folder)
  path = folder .. "/" .. name
  add_surroundings(tools, folder)
  local target = host.link(path)
  if target then
    tools:link(path, target)
    return programs.program(tools, target:find("^/") and target or folder .. "/" .. target, depth)
  end
  if tools:has(path) then return end
  local script = start:find("^#!") and host.read(path, MAX_SCRIPT) or ""
  if holds_login(script) then return end
  tools:put(path, { from = path })
  for _, pattern in ipairs { "^#!%s*(/%S+)", "%f[%w]exec%s+[\"']?(/[^%s\"']+)" } do
    local next_program = script:match(pattern)
    if next_program and not tools.is_system(next_program) then
      programs.program(tools, next_program, depth)
    end
  end
end

---Adds the programs of a folder, and none of its other files.
---@param tools profiles.HostTools
---@param folder string  without links
function programs.folder(tools, folder)
  add_surroundings(tools, folder)
  if tools:has(folder) then return end
  for _, name in ipairs(host.list(folder)) do programs.program(tools, folder .. "/" .. name) end
end

return programs
