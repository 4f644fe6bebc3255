-- Best of N: prepares a box, tries each fix in a fork of it, and exports the smallest that passes.
-- Whatever PREPARE built or left running is there in every fork, so it is paid for once.
--
--   agentbox examples/best-of.lua 'make' 'make test' './fix-a.sh' './fix-b.sh'
local agentbox = require "agentbox"

local prepare, test, fixes = arg[1], arg[2], table.move(arg, 3, #arg, 1, {})
if not fixes[1] then
  io.stderr:write("usage: agentbox best-of.lua PREPARE TEST FIX...\n")
  return 2
end

local base <close> = agentbox.start { workspace = { path = "." } }
local prepared = base:exec(prepare, { timeout = "30m" })
if prepared.status ~= 0 then
  io.stderr:write("the preparation failed: ", agentbox.escape(prepared.stderr), "\n")
  return 1
end

---@param fix string
---@return {fix: string, changes: agentbox.Changes, lines: integer}?
local function try(fix)
  -- The fork stays open, for the export. It is discarded when the script ends.
  local fork = base:fork()
  local result = fork:exec(fix, { timeout = "10m" })
  if result.status == 0 then result = fork:exec(test, { timeout = "10m" }) end
  print(("%s: %s"):format(fix, result.status == 0 and "passes" or "fails"))
  if result.status ~= 0 then return fork:close() end
  local changes = fork:changes()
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
