-- Runs Lua's side of bench_bindings.py.
local agentbox = require "agentbox"

local kept
for line in io.lines() do
  local verb, count = line:match "(%a+) (%d+)"
  if verb == "exec" then kept = kept or agentbox.start { image = "busybox" } end
  for _ = 1, tonumber(count) do
    local fresh <close> = verb == "cycle" and agentbox.start { image = "busybox" } or nil
    assert((fresh or kept):exec { "true" }.status == 0)
  end
  if verb == "cycle" then collectgarbage() end
  print "ok"
  io.flush()
end
if kept then kept:close() end
