-- Adds programs to a box, with the installations that they belong to and nothing else near them.
local holds_login = require "agentbox.profiles.lib.toolchains.script_logins"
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
local MARKS = { "pyvenv.cfg", "conda-meta", "Cellar", "src/runtime/runtime.go", "lib/jrt-fs.jar",
  "bin/m2.conf" }
local LIBRARIES = { "lib", "lib32", "lib64", "libexec", "include" }
-- A virtualenv can be made in any folder, even at the top of a project.
local VIRTUALENV = { bin = true, lib = true, lib64 = true, include = true, share = true, man = true,
  ["pyvenv.cfg"] = true }

---@param folder string
---@return table<string, true>
local function names_in(folder)
  local names = {}
  for _, name in ipairs(host.list(folder)) do names[name] = true end
  return names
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
    if SETTINGS[name] or names["pyvenv.cfg"] and not VIRTUALENV[name] then
      tools:put(real .. "/" .. name, false)
    end
  end
  if names.Homebrew then tools:put(real .. "/Homebrew/Library/Taps", false) end
  if names.envs then programs.versions(tools, real .. "/envs") end
  if not names["pyvenv.cfg"] then return end
  for _, name in ipairs(host.list(real .. "/bin")) do
    local path = real .. "/bin/" .. name
    if name:find("activate") and holds_login(host.read(path) or "") then tools:put(path, false) end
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

---A repository is someone's project, unless it is hidden away as installed ones are.
---@param tools profiles.HostTools
---@param folder string
---@return boolean
local function is_in_project(tools, folder)
  if folder:find("/%.") or folder:find("^/opt/") then return false end
  while not tools:is_broad(folder) do
    if host.resolve(folder .. "/.git") then return true end
    folder = folder:match("^(.*)/")
  end
  return false
end

---An application such as a browser keeps its libraries beside its program.
---@param folder string
---@return boolean
local function has_own_libraries(folder)
  for name in pairs(names_in(folder)) do
    if name == "lib" or name:find("%.so[.%d]*$") or name:find("%.jar$") then return true end
  end
  return false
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
    if folder:find("^/opt/.") and has_own_libraries(folder) then
      programs.installation(tools, folder)
    end
    return
  end
  if tools:is_broad(prefix) then return end
  local names = names_in(prefix)
  for _, mark in ipairs(MARKS) do
    if names[mark:match("^[^/]+")] and host.resolve(prefix .. "/" .. mark) then
      return programs.installation(tools, prefix)
    end
  end
  if is_in_project(tools, prefix) then return end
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
