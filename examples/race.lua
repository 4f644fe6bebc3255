-- Tries several fixes at once, each in a box of its own, and exports the first that passes.
--
--   agentbox examples/race.lua 'make test' './fix-a.sh' './fix-b.sh'
local agentbox = require "agentbox"

local test, fixes = arg[1], table.move(arg, 2, #arg, 1, {})
if not fixes[1] then
  io.stderr:write("usage: agentbox race.lua TEST FIX...\n")
  return 2
end

local racers, winner = {}, nil

---@param lane integer
local function race(lane)
  local box <close> = agentbox.start { workspace = { path = "." } }
  for _, command in ipairs { fixes[lane], test } do
    if box:exec(command, { timeout = "10m" }).status ~= 0 then
      return print(fixes[lane] .. ": fails")
    end
  end
  if winner then return end
  winner = fixes[lane]
  -- A cancelled task unwinds, which discards its box.
  for other, racer in ipairs(racers) do
    if other ~= lane then racer:cancel() end
  end
  print("taking " .. winner)
  local outcome = box:changes():export()
  print(("%d exported, %d held back"):format(#outcome.applied, #outcome.held))
end

for lane = 1, #fixes do racers[lane] = agentbox.spawn(race, lane) end
agentbox.wait()
return winner and 0 or 1
