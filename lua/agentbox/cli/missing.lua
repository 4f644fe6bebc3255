-- Says how to add a command or a git remote that a box complains of lacking. The guest learns
-- nothing.
local sys = require "agentbox.sys"
local ui = require "agentbox.cli.ui"

local missing = {}

local MAX_NAMES, MAX_TAIL = 20, 200
local NAME = "([%w_][%w_.+-]*)"
-- The complaints of bash, dash and BusyBox, zsh, env and make.
local COMPLAINTS = {
  ": " .. NAME .. ": command not found", "sh: " .. NAME .. ": not found",
  ": %d+: " .. NAME .. ": not found", "line %d+: " .. NAME .. ": not found",
  "command not found: " .. NAME .. "%s",
  "env: ['\xE2\x80\x98]+" .. NAME .. "['\xE2\x80\x99]+: No such",
  "make[%[%]%d]*: " .. NAME .. ": No such",
}
local UNREACHABLE_REMOTE = "unable to access '(https?://[%w._:-]+/[%w/._~%%+-]-)/?': Could not res"

---What `tools` should name. A program in bin often needs the lib beside it, but the folders at the
---top of a home hold much else.
---@param program string
---@return string
local function tool_folder(program)
  local folder = program:match("^(.*)/")
  local prefix = folder:match("^(/.+)/s?bin$")
  local is_broad = not prefix or ui.path(prefix):find("^~/?[^/]*$")
  return not is_broad and sys.stat(prefix .. "/lib") and prefix or folder
end

---@param box agentbox.Handle
---@param name string
---@return string?
local function advice(box, name)
  local program = sys.host_program(name)
  if not program then return nil end
  local where = ("the box lacks %s, which this host has at %s"):format(name, ui.path(program.path))
  local real = sys.realpath(program.path) or program.path
  local in_system = real:find("^/usr/") or real:find("^/s?bin/")
  local inspected, info = pcall(box.call, box, "inspect")
  if not inspected then return nil end
  local on_host_image = info.settings.image == "host"
  if in_system and not on_host_image then
    return where .. "; install it in the image, or use --image host"
  elseif in_system and real == program.path then
    return nil
  end
  local folders = { ui.path(tool_folder(program.path)) }
  local target = not in_system and ui.path(tool_folder(real))
  if target and target ~= folders[1] then folders[2] = target end
  return ('%s; add it to agentbox.lua with tools = { "%s" }'):format(where,
    table.concat(folders, '", "'))
end

---@class cli.Missing
---@field package box agentbox.Handle
---@field package seen table<string, true>
---@field package count integer
---@field package tail string
local Missing = {}
Missing.__index = Missing

---@param name string
---@return boolean
function Missing:is_news(name)
  if self.seen[name] or self.count == MAX_NAMES then return false end
  self.seen[name], self.count = true, self.count + 1
  return true
end

---@param name string
---@return string?  nil if the host lacks it too, or if it has been explained
function Missing:explain(name)
  return self:is_news(name) and advice(self.box, name) or nil
end

---The host sees only a refused lookup, so the URL comes from git's complaint.
---@param output string
function Missing:suggest_remote(output)
  local url = output:find("Could not res", 1, true) and output:match(UNREACHABLE_REMOTE)
  if not url or not self:is_news(url) then return end
  ui.say('to let git fetch it, add to the policy\'s use: { "git", remote = "%s" }', url)
end

---Explains what a shell or git complains of in this piece of output.
---@param data string
function Missing:scan(data)
  local recent = self.tail .. data
  self.tail = recent:sub(-MAX_TAIL)
  self:suggest_remote(recent)
  if not recent:find("not found", 1, true) and not recent:find("No such", 1, true) then return end
  for _, complaint in ipairs(COMPLAINTS) do
    for name in recent:gmatch(complaint) do
      local line = self:explain(name)
      if line then ui.say(line) end
    end
  end
end

---Adds to the error of a command that was not found itself.
---@param outcome cli.Outcome
function Missing:complete(outcome)
  local name = (outcome.error or ""):match("^" .. NAME .. ": command not found$")
  local line = name and self:explain(name)
  if line then outcome.error = outcome.error .. "; " .. line end
end

---@param box agentbox.Handle
---@return cli.Missing
function missing.new(box)
  return setmetatable({ box = box, seen = {}, count = 0, tail = "" }, Missing)
end

return missing
