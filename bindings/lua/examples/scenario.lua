-- Runs the scenario that every binding runs; tests/e2e/support/scenario.py describes its steps.
local agentbox = require "agentbox"

local function say(step, ...)
  local words = { step .. ":" }
  for _, value in ipairs { ... } do words[#words + 1] = tostring(value):match "^%s*(.-)%s*$" end
  print(table.concat(words, " "))
  io.flush()
end

---@return string
local function code_of(...)
  local _, err = pcall(...)
  return err.code
end

---@param r agentbox.Request
---@return agentbox.Verdict
local function on_request(r)
  if r.path == "/late" then
    agentbox.sleep "50ms"
    r:set_header("X-Hook", "late")
    return "allow"
  end
  if r.path == "/no" then return "deny" end
  if r.path == "/raise" then error "as the scenario asks" end
  return nil
end

---@param box agentbox.Box
local function commands(box)
  local result = box:exec "echo out; echo err >&2; exit 3"
  say("exec", result.status, result.stdout, result.stderr)
  say("stdin", #box:exec { "cat", stdin = ("x"):rep(1 << 20) }.stdout)

  local seen, pieces = "", { "ping\n" }
  result = box:exec("echo ready; read x; echo got $x", {
    on_stdout = function(data) seen = seen .. data end,
    stdin = function()
      while not seen:find "^ready\n" do agentbox.sleep "10ms" end
      return table.remove(pieces)
    end,
  })
  say("stream", seen:sub(#"ready\n" + 1), result.status)

  result = box:exec { "sleep", "600", timeout = "100ms" }
  say("deadline", result.status, result.ended)
  box:write("/tmp/bytes", "\x00\xff\x0a")
  say("file", (box:read("/tmp/bytes"):gsub(".", function(c) return ("%02x"):format(c:byte()) end)))
  say("missing", code_of(box.read, box, "missing"))
end

---@param box agentbox.Box
local function network(box)
  say("policy", box:exec [[for p in rules late no raise lua; do
    wget -qO /dev/null http://docs.test/$p && echo -n $p ''; done]].stdout)
  say("port", box:ports { add = "0:8000" }[1].host_port)
  say("served", box:exec { "nc", "-l", "-p", "8000", "-e", "echo", "pong" }.status)
end

---@param box agentbox.Box
local function review(box)
  box:exec "echo two >>a.txt; echo new >b.txt"
  local changes, listed, added, applied = box:changes(), {}, {}, {}
  for i, file in ipairs(changes) do listed[i] = file.change .. " " .. file.path end
  say("changes", table.unpack(listed))

  box:write("late.txt", "late\n")
  for line in changes:patch():gmatch "\n(%+[^+][^\n]*)" do added[#added + 1] = line end
  say("patch", table.unpack(added))
  for i, file in ipairs(changes:export().applied) do applied[i] = file.path end
  say("export", table.unpack(applied))
end

---@param box agentbox.Box
local function branch(box)
  box:write("/tmp/state", "before")
  box:snapshot "s"
  box:write("/tmp/state", "after")
  box:restore("s", { force = true })
  say("restore", box:read "/tmp/state")

  local fork <close> = box:fork()
  fork:write("/tmp/state", "forked")
  say("fork", fork:read "/tmp/state", box:read "/tmp/state")
end

---@return agentbox.Box
local function use_box()
  -- Here a Lua policy is a table of the script's own, so its hook is called from ours.
  local policy = assert(load(arg[1]))()
  local policy_hook = policy.on_request
  policy.image, policy.workspace = "busybox", { path = "." }
  function policy.on_request(r) return policy_hook(r) or on_request(r) end

  local box <close> = agentbox.start(policy)
  say("start", box:inspect().state)
  commands(box)
  network(box)
  review(box)
  branch(box)
  return box
end

say("mistake", code_of(agentbox.start, { memory = "lots" }))
local box = use_box()
say("closed", code_of(box.exec, box, { "true" }))
