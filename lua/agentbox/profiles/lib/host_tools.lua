-- Collects what a profile adds to the `host` image: the host's files and links, and variables.
local formats = require "agentbox.profiles.lib.formats"
local host = require "agentbox.profiles.lib.host"

local MAX_LINKS = 40
-- The image has the first five, and the guest has its own of the rest.
local SYSTEM = { usr = true, bin = true, sbin = true, lib = true, lib64 = true, dev = true,
  proc = true, sys = true }

---@class profiles.HostTools
---@field files table<string, { from?: string, link?: string, text?: string }|false>
---@field env table<string, string>
---@field path string[]  the box's PATH, without the image's usual folders
---@field seen table<string, true>  for the profile to mark what it has dealt with
---@field private home string  without links
---@field private followed table<string, string>
local HostTools = {}
HostTools.__index = HostTools

---@param path string
---@return boolean
function HostTools.is_system(path) return SYSTEM[path:match("^/([^/]*)")] or false end

---Whether the box gets the host's `path`, which has no link on its way, at the same place.
---@param path string
---@return boolean
function HostTools:has(path)
  if self.is_system(path) then return true end
  while path do
    local entry = self.files[path]
    if entry ~= nil then return entry and entry.from == path end
    path = path:match("^(.+)/")
  end
  return false
end

---Whether a folder holds much else than one tool.
---@param folder string
---@return boolean
function HostTools:is_broad(folder)
  for _, wide in ipairs { "/.local/share/", "/.local/state/", "/.config/", "/.cache/" } do
    if (self.home .. wide):sub(1, #folder + 1) == folder .. "/" then return true end
  end
  return not folder:find("^/[^/]+/.")
end

---@param at string
---@param entry table|false
function HostTools:put(at, entry)
  if utf8.len(at) and not self.is_system(at) then self.files[at] = entry end
end

---@param path string
---@param target string
function HostTools:link(path, target)
  if not self:has(path) and utf8.len(target) then self:put(path, { link = target }) end
end

---Where `path` leads. The links on the way are added, so that it leads there in the box too.
---@param path string
---@param depth? integer
---@return string
function HostTools:follow(path, depth)
  depth = depth or 0
  local above, name = path:match("^(.*)/([^/]*)$")
  if not above or depth > MAX_LINKS then return path end
  if self.followed[path] then return self.followed[path] end
  above = self:follow(above, depth)
  local real = above .. "/" .. name
  if name == "" or name == "." then real = above end
  if name == ".." then real = above:match("^(.*)/") or "" end
  local target = real == above .. "/" .. name and host.link(real)
  if target then
    self:link(real, target)
    real = self:follow(target:find("^/") and target or above .. "/" .. target, depth + 1)
  end
  self.followed[path] = real
  return real
end

---Adds a file or a whole folder, if the host has it.
---@param path string
---@param at? string  default: its own place
---@return string?  its place in the box
function HostTools:add(path, at)
  local real = host.resolve(path)
  if not real or not utf8.len(real) or self:is_broad(real) then return nil end
  if not at then
    at = real == path and real or self:follow(path)
    if self:has(at) then return at end
  end
  self:put(at, { from = real })
  return at
end

---Passes a variable of the host on.
---@param name string
function HostTools:inherit(name) self.env[name] = self.env[name] or host.env(name) end

---@private
---@param at string
---@return boolean
function HostTools:is_redundant(at)
  local entry, above = self.files[at], at:match("^(.+)/")
  return entry and (entry.link or entry.from == at) and above and self:has(above) or false
end

---Drops what a folder above gives already, and describes the rest in a line for each folder.
---@param noun string
---@return table  for a profile's `finish` to return
function HostTools:finish(noun)
  local files, folders, carried = {}, {}, {}
  for at, entry in formats.sorted(self.files) do
    if not self:is_redundant(at) then files[at] = entry end
    if files[at] and entry.from then
      local folder, name = entry.from:match("^(.*)/(.*)$")
      folders[folder] = folders[folder] or {}
      table.insert(folders[folder], name)
    end
  end
  for folder, names in formats.sorted(folders) do
    if (folder .. "/"):sub(1, #self.home + 1) == self.home .. "/" then
      folder = "~" .. folder:sub(#self.home + 1)
    end
    carried[#carried + 1] = ("%s in %s: %s"):format(noun, folder, table.concat(names, ", "))
  end
  return { host_tools = { files = files, env = self.env, path = self.path }, carried = carried }
end

---@return profiles.HostTools
return function()
  local home = host.resolve(host.home) or host.home
  local self = { files = {}, env = {}, path = {}, seen = {}, home = home, followed = {} }
  return setmetatable(self, HostTools)
end
