-- Implements the object that gives scripts a frozen set of changes.
local errors = require "agentbox.errors"

local changes = {}

---@class agentbox.Change
---@field path string
---@field change "added"|"modified"|"deleted"|"renamed"|"mode"
---@field old_path? string
---@field size integer
---@field binary boolean
---@field added integer  lines
---@field removed integer  lines
---@field risks string[]
---@field conflict boolean
---@field denied? string  why on_export holds it back

---@class agentbox.ExportOptions
---@field paths? string[]  only these
---@field risky? string[]  take these despite their risks
---@field overwrite? string[]  take these despite a conflict
---@field dry_run? boolean

---@class agentbox.Exported
---@field applied {path: string, change: string, merged: boolean}[]
---@field held {path: string, why: "risk"|"conflict"|"policy"|"stale", reason: string}[]
---@field newer integer  changes that the box has made since the set was frozen

---@class agentbox.Changes
---@field [integer] agentbox.Change
---@field set string  its id
---@field added integer  lines
---@field removed integer  lines
---@field package handle agentbox.Handle
local Changes = { __name = "agentbox.Changes" }
Changes.__index = Changes

---@param handle agentbox.Handle
---@param options? table
---@return agentbox.Changes
function changes.freeze(handle, options)
  local result = handle:call("changes", options)
  local self = { set = result.set, added = result.added, removed = result.removed, handle = handle }
  return setmetatable(table.move(result.files, 1, #result.files, 1, self), Changes)
end

---@param self agentbox.Changes
---@param options? table
---@return table
local function with_set(self, options)
  if getmetatable(self) ~= Changes then
    errors.raise("EINVAL", "call a method with a colon, as in changes:export()")
  end
  local all = { set = self.set }
  for key, value in pairs(options or {}) do all[key] = value end
  return all
end

---The set as a patch for `git apply`.
---@param options? {paths?: string[], allowed_only?: boolean}
---@return string
function Changes:patch(options)
  return (select(2, self.handle:call("patch", with_set(self, options))))
end

---One file of the set: as the box has it, or with `side` "old" as it was.
---@param path string
---@param side? "new"|"old"|"host"
---@return string
function Changes:content(path, side)
  local options = with_set(self, { path = path, side = side or "new" })
  return (select(2, self.handle:call("content", options)))
end

---Applies the set to the workspace, less risky files, conflicts and what on_export denies.
---@param options? agentbox.ExportOptions
---@return agentbox.Exported
function Changes:export(options)
  return (self.handle:call("export", with_set(self, options)))
end

return changes
