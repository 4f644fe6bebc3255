-- Applies changes one after another in a box, takes back each that breaks the test, and exports
-- the rest. A restore also takes back what a change did to the system and to running programs.
--
--   agentbox examples/rollback.lua 'make test' './codemod-a.sh' './codemod-b.sh'
local agentbox = require "agentbox"

if not arg[2] then
  io.stderr:write("usage: agentbox rollback.lua TEST CHANGE...\n")
  return 2
end

local box <close> = agentbox.start { workspace = { path = "." } }

---@param command string
---@return boolean
local function succeeds(command) return box:exec(command, { timeout = "10m" }).status == 0 end

box:snapshot("good")
for i = 2, #arg do
  if succeeds(arg[i]) and succeeds(arg[1]) then
    print("kept " .. arg[i])
    box:snapshot("good", { replace = true })
  else
    print("took back " .. arg[i])
    box:restore("good", { force = true })
  end
end

for _, file in ipairs(box:changes():export().held) do
  print("held back " .. agentbox.escape(file.path))
end
