"""The Lua module in a stock interpreter. test_scripts.py covers it inside the executable."""
from sandbox import BUILD, SOURCE
from scenario import host_environment, run_scenario

ENV = {"LUA_PATH": f"{SOURCE}/lua/?.lua;{SOURCE}/lua/?/init.lua", "LUA_CPATH": f"{BUILD}/lua/?.so",
       **host_environment()}

MISUSE = """
local agentbox = require "agentbox"

local function state()
  local status <close> = io.open "/proc/self/status"
  local text = status:read "a"
  local pid = text:match "\\nPid:%s*(%d+)"
  local shell <close> = io.popen(("cd /proc/%s; readlink cwd fd/* | grep -v ^pipe"):format(pid))
  return text:match "Umask.-\\n" .. text:match "SigBlk.-\\nCap" .. shell:read "a"
end

local function fails(code, ...)
  local ok, err = pcall(...)
  assert(not ok and (not code or err.code == code), tostring(err))
end

agentbox.list()
local before, box, cyclic = state(), nil, {}
cyclic.env = cyclic
fails("EPOLICY", agentbox.start, cyclic)
fails("EINVAL", agentbox.start, 1)
fails("ENOENT", agentbox.open, "absent")
box = agentbox.start { image = "busybox", on_dns = function() box:close() return "allow" end }
fails("EINVAL", box.exec, box, { "a\\0b" })
fails("EINVAL", box.exec, "no colon")
fails("EINVAL", box.read, box, {})
fails("ENOTSUP", box.call, box, "fork_out")
fails("EINVAL", box.call, box, "write", { path = "/tmp/file" })
assert(agentbox.call("disk_usage").kinds)
assert(#agentbox.call("approvals", { folder = os.getenv "HOME" }) == 0)
local checked = agentbox.call("check", { url = "https://a.test/" }, { allow = { "a.test" } })
assert(checked.verdict == "allow")
assert(select(2, box:call("exec", { argv = { "echo", "hi" } })) == "hi\\n")
fails(nil, box.exec, box, { "yes", on_stdout = function() error "enough" end })
fails("ESTALE", box.exec, box, { "wget", "http://docs.test/" })
box:close()
fails("ESTALE", box.inspect, box)
local deadline = agentbox.now() + 60
while state() ~= before do -- a discarded box's files are deleted in the background
  assert(agentbox.now() < deadline, before .. state())
  agentbox.sleep "50ms"
end

-- This one is left to the interpreter's end.
agentbox.start { image = "busybox" }
"""


def test_scenario(sandbox, web):
    run_scenario(sandbox, web, "lua5.4", SOURCE / "bindings/lua/examples/scenario.lua", env=ENV)


def test_misuse_raises_and_the_process_stays_as_it_was(sandbox):
    sandbox.host("lua5.4", "-e", MISUSE, env=ENV)
    assert sandbox.json("ls") == []
