-- Gathers what a box gets of the user's own set-up of an agent. Under `settings = false` and
-- `untrusted`, it finds nothing.
local briefing = require "agentbox.profiles.lib.briefing"
local formats = require "agentbox.profiles.lib.formats"
local host = require "agentbox.profiles.lib.host"
local mcp = require "agentbox.profiles.lib.mcp"
local settings_file = require "agentbox.profiles.lib.settings_file"
local toml = require "agentbox.profiles.lib.toml"

local MAX_IMPORTS = 100

---@class profiles.Personal
---@field settings table  of the whole policy
---@field briefing string  what the agent is told of its box
---@field files table<string, string|table>
---@field private env table<string, string>
---@field private agent string
---@field private enabled boolean
---@field private carried string[]  for `explain`
---@field private notices string[]
local Personal = {}
Personal.__index = Personal

---@param agent string
---@param settings table
---@param wanted boolean
---@return profiles.Personal
local function new(agent, settings, wanted)
  return setmetatable({
    agent = agent, settings = settings, enabled = wanted and not settings.untrusted,
    briefing = briefing.text(settings), files = {}, env = {}, carried = {}, notices = {},
  }, Personal)
end

---@param format string
---@param ... string
function Personal:say(format, ...)
  table.insert(self.notices, (("%s: %s"):format(self.agent, format:format(...)):gsub("%c", "?")))
end

---Copies files and folders, those that exist, from one of the host's folders to one of the guest's.
---@param from string
---@param to string
---@param names string[]
function Personal:copy(from, to, names)
  for _, name in ipairs(self.enabled and from:find("^/") and utf8.len(to) and names or {}) do
    self.files[to .. "/" .. name] = { from = from .. "/" .. name, optional = true }
    local folder = host.resolve(from .. "/" .. name)
    for _, entry in ipairs(host.list(folder)) do
      local path = folder .. "/" .. entry
      local real = host.resolve(path) or path
      if real ~= path then table.insert(self.carried, ("%s leads to %s"):format(path, real)) end
    end
  end
end

function Personal:copy_shared_skills()
  self:copy(host.home .. "/.agents", "~/.agents", { "skills" })
end

---Copies those of the project's files and folders that git ignores. The others are there already.
---@param names string[]
function Personal:copy_ignored(names)
  local workspace = self.settings.workspace
  if workspace and not workspace.read_only then self:copy(workspace.path, workspace.at, names) end
end

---@param path string
---@return string
local function without_dots(path)
  local shorter = path:gsub("/%./", "/"):gsub("/[^/]*[^/.][^/]*/%.%./", "/", 1)
  return shorter == path and path or without_dots(shorter)
end

---Copies a Markdown file that a setting or an instruction names.
---@param name string  as it is written there
---@param from string  the host's folder that a relative name starts at
---@param to string  the same in the guest
---@return string? host_path
---@return string? guest_path
function Personal:copy_named(name, from, to)
  local source = name:find("^~/") and host.home .. name:sub(2) or name:find("^/") and name
    or from .. "/" .. name
  local place = without_dots(name:find("^~?/") and name or to .. "/" .. name)
  local is_valid = self.enabled and utf8.len(name) and not place:find("/%.%./")
  local real = is_valid and not name:find("%c") and host.resolve(source)
  if not real or not real:find("%.md$") then return nil end
  self.files[place] = { from = source, optional = true }
  return source, place
end

---Copies a file of instructions, and the Markdown files that it imports with "@".
---@param from string
---@param to string
---@param name string
function Personal:copy_with_imports(from, to, name)
  local left, seen = MAX_IMPORTS, {}
  local function follow(source, place)
    for import in (" " .. host.text(source)):gmatch("%s@(%S+%.md)") do
      if left == 0 then return end
      left = left - 1
      local next_source, next_place =
        self:copy_named(import, source:match("^(.*)/"), place:match("^(.*)/"))
      if next_place and not seen[next_place] then
        seen[next_place] = true
        follow(next_source, next_place)
      end
    end
  end
  self:copy(from, to, { name })
  if self.enabled then follow(from .. "/" .. name, to .. "/" .. name) end
end

---@class profiles.SettingsFile
---@field path string
---@field values table

---Reads JSON, TOML or flat YAML. One that is missing or damaged has no values.
---@param path string
---@return profiles.SettingsFile
function Personal:read(path)
  local text = self.enabled and host.read(path, settings_file.MAX_SIZE) or ""
  local values = not text:find("%S") and {} or settings_file.decode(path, text)
  if not values then self:say("%s is malformed or too large, so it is not used", path) end
  return { path = path, values = formats.map(values) }
end

---@param from any
---@param parts string[]
---@param at integer
---@param into table
---@return boolean found
local function pick(from, parts, at, into)
  local part, found, map = parts[at], false, formats.map(from)
  for key, value in pairs(part:find("^%*") and map or { [part] = map[part] }) do
    local kept
    if parts[at + 1] or part == "**" and type(value) == "table" then
      local inner = formats.map(into[key])
      kept = pick(value, parts, part == "**" and at or at + 1, inner) and inner or nil
    elseif formats.is_plain(value) and not (part == "**" and type(value) == "string") then
      kept = value
    end
    if kept ~= nil and not host.holds_token(formats.json { key, kept }) then
      into[key], found = kept, true
    end
  end
  return found
end

---@param values any
---@param keys string
---@param into table
---@return string[] found
local function pick_all(values, keys, into)
  local found = {}
  for key in keys:gmatch("%S+") do
    local parts = {}
    for part in key:gmatch("[^.]+") do parts[#parts + 1] = part end
    if pick(values, parts, 1, into) then found[#found + 1] = key end
  end
  return found
end

---Takes the known keys of a file, unless they hold a token.
---@param file profiles.SettingsFile
---@param keys string  dotted keys; "*" is any one name, and "**" all numbers and booleans beneath
---@param into? table
---@return table into
function Personal:pick(file, keys, into)
  into = into or {}
  local found = pick_all(file.values, keys, into)
  if found[1] then
    local names = table.concat(found, ", ")
    table.insert(self.carried, ("settings from %s: %s"):format(file.path, names))
  end
  return into
end

---Puts the known keys of one of the project's files in its place, if git ignores it.
---@param name string
---@param keys string
function Personal:pick_ignored(name, keys)
  local workspace, known = self.settings.workspace, {}
  local text = self.enabled and workspace and not workspace.read_only and utf8.len(workspace.at)
    and host.read_project(workspace.path, name)
  if not text or not pick_all(settings_file.decode(name, text), keys, known)[1] then return end
  self.files[workspace.at .. "/" .. name] =
    { from = workspace.path .. "/" .. name, optional = true, text = formats.json(known) .. "\n" }
end

---Passes on those of the user's variables that are set.
---@param names string
function Personal:pass(names)
  for name in (self.enabled and names or ""):gmatch("%S+") do
    local value = host.env(name)
    self.env[name] = value and not host.holds_token(value) and value or nil
  end
end

---Names the settings that stay behind because they run the host's programs.
---@param file profiles.SettingsFile
---@param keys string
function Personal:leave(file, keys)
  local found = {}
  for key in keys:gmatch("%S+") do
    local value = file.values[key]
    if value and (type(value) ~= "table" or next(value)) then found[#found + 1] = key end
  end
  if not found[1] then return end
  self:say("not carried over from %s: %s   a policy's `files` can give the box its own", file.path,
    table.concat(found, ", "))
end

---The policy's MCP servers, and those of the user's that can run in the box. The others are named.
---@param servers any
---@param into? table
---@return table? into  unless it is empty
function Personal:servers(servers, into)
  into = into or {}
  local granted = not self.settings.offline and self.settings.mcp or {}
  for name, server in pairs(granted) do into[name] = mcp.describe(self.agent, server) end
  for name, server in formats.sorted(formats.map(servers)) do
    local is_off = formats.map(server).enabled == false or formats.map(server).disabled
    if not is_off and not granted[name] then
      local carried, reason = mcp.carry(server, self.settings)
      into[name] = carried
      if carried then
        table.insert(self.carried, "the MCP server " .. formats.json { [name] = carried })
      else
        self:say("the MCP server %s is left out, since it %s", name, reason --[[@as string]])
      end
    end
  end
  return next(into) and into or nil
end

---@param path string  in the guest
---@param values table
function Personal:write(path, values)
  self.files[path] = path:find("%.toml$") and toml.encode(values) or formats.json(values) .. "\n"
end

---@return table  what a profile's `finish` returns
function Personal:finish()
  return { files = self.files, env = self.env, carried = self.carried, notices = self.notices }
end

return new
