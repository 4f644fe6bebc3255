-- Tries several fixes at once, each in a box of its own, and exports the smallest that passes.
--
--   agentbox examples/race.lua 'make test' './fix-a.sh' './fix-b.sh'
local agentbox = require "agentbox"

local test, fixes = arg[1], table.move(arg, 2, #arg, 1, {})
if not fixes[1] then
  io.stderr:write("usage: agentbox race.lua TEST FIX...\n")
  return 2
end

---@param fix string
---@return {fix: string, changes: agentbox.Changes, lines: integer}?
local function try(fix)
  -- The box stays open, for the export. It is discarded when the script ends.
  local box = agentbox.start { workspace = { path = "." } }
  local result = box:exec(fix, { timeout = "10m" })
  if result.status == 0 then result = box:exec(test, { timeout = "10m" }) end
  print(("%s: %s"):format(fix, result.status == 0 and "passes" or "fails"))
  if result.status ~= 0 then return box:close() end
  local changes = box:changes()
  return { fix = fix, changes = changes, lines = changes.added + changes.removed }
end

local tasks = {}
for i, fix in ipairs(fixes) do tasks[i] = agentbox.spawn(try, fix) end

local best
for _, task in ipairs(tasks) do
  local attempt = task:wait()
  if attempt and (not best or attempt.lines < best.lines) then best = attempt end
end
if not best then return 1 end

print("taking " .. best.fix)
local exported = best.changes:export()
for _, file in ipairs(exported.applied) do print("exported " .. agentbox.escape(file.path)) end
for _, file in ipairs(exported.held) do print("held back " .. agentbox.escape(file.path)) end
