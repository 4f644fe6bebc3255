-- Goes through the user's PATH, and gives the box the same programs in the same order.
local caches = require "agentbox.profiles.lib.toolchains.caches"
local host = require "agentbox.profiles.lib.host"
local host_tools = require "agentbox.profiles.lib.host_tools"
local managers = require "agentbox.profiles.lib.toolchains.managers"
local programs = require "agentbox.profiles.lib.toolchains.programs"

local MAX_NAMES = 16384
-- Windows' programs under WSL, snaps and flatpaks cannot run in a box.
local FOREIGN = { "^/mnt/%a/", "^/snap/", "/snapd/", "/flatpak/exports/" }
-- Each is passed on if the box has the folder that it names.
local HOMES = { "VIRTUAL_ENV", "CONDA_PREFIX", "JAVA_HOME", "GOROOT", "MAVEN_HOME", "GRADLE_HOME",
  "GEM_HOME", "DOTNET_ROOT", "HOMEBREW_PREFIX", "HOMEBREW_CELLAR", "HOMEBREW_REPOSITORY" }

---@param entry string
---@return boolean
local function is_foreign(entry)
  for _, pattern in ipairs(FOREIGN) do
    if entry:find(pattern) then return true end
  end
  return not utf8.len(entry)
end

---Where the box has an entry that lies in the workspace, such as an activated virtualenv's.
---@param entry string
---@param workspace table?
---@return string?
local function in_workspace(entry, workspace)
  if not workspace or entry:sub(1, #workspace.path + 1) ~= workspace.path .. "/" then return nil end
  return workspace.at .. entry:sub(#workspace.path + 1)
end

---Some installations find their libraries only through this variable.
---@param tools profiles.HostTools
local function inherit_libraries(tools)
  local kept = {}
  for entry in (host.env "LD_LIBRARY_PATH" or ""):gmatch("[^:]+") do
    if host.resolve(entry) and tools:has(tools:follow(entry)) then kept[#kept + 1] = entry end
  end
  tools.env.LD_LIBRARY_PATH = kept[1] and table.concat(kept, ":")
end

---@param settings table
---@return table
return function(settings)
  local tools, workspace, found = host_tools(), settings.workspace, {}
  ---@type profiles.Search
  local search = { tools = tools, entries = {}, commands = {},
    project = workspace and workspace.path }
  for entry in host.search_path:gmatch("[^:]+") do
    local real = entry:find("^/") and not is_foreign(entry) and host.resolve(entry)
    local inside = not real and not is_foreign(entry) and in_workspace(entry, workspace)
    if real then
      table.insert(search.entries, real)
      -- /run is the guest's own, so it cannot have fnm's or NixOS's links there.
      table.insert(tools.path, entry:find("^/run/") and real or entry)
    elseif inside then
      table.insert(tools.path, inside)
      if host.read_project(entry:match("^(.*)/"), "pyvenv.cfg") then
        tools.env.VIRTUAL_ENV = tools.env.VIRTUAL_ENV or inside:match("^(.*)/")
      end
    end
    if real and (not tools.is_system(real) or real:find("^/usr/local/")) and not found[real] then
      found[real] = host.list(real, MAX_NAMES)
      for _, name in ipairs(found[real]) do search.commands[name] = true end
      if not entry:find("^/run/") then tools:follow(entry) end
    end
  end

  for _, manager in ipairs(managers) do manager(search) end
  for _, folder in ipairs(search.entries) do
    if not tools.is_system(folder) then programs.folder(tools, folder) end
    -- The image has /usr/local, but not what its links lead to.
    for _, name in ipairs(tools.is_system(folder) and found[folder] or {}) do
      local path = folder .. "/" .. name
      if host.link(path) then programs.program(tools, path) end
    end
  end
  for name, add_cache in pairs(caches) do
    if search.commands[name] or host.resolve("/usr/bin/" .. name) then
      add_cache(tools, search.project)
    end
  end
  for _, name in ipairs(HOMES) do
    local real = host.resolve(host.env(name))
    if real and (tools:has(real) or tools:has(real .. "/lib")) then
      tools:follow(host.env(name) --[[@as string]])
      tools:inherit(name)
    end
  end
  inherit_libraries(tools)
  return tools:finish "your tools"
end
