"""`agentbox SCRIPT.lua` and the agentbox module."""
import os
import shutil
import signal
import subprocess

import pytest

from sandbox import AGENTBOX, BUILD, SOURCE, TIMEOUT, is_alive, wait_until
from skips import expected_skip

PRELUDE = """local agentbox = require "agentbox"; local function fails(code, f, ...) \
local ok, err = pcall(f, ...); assert(not ok and err.code == code, tostring(err)); return err end
"""


def save(sandbox, source):
    """The source starts on line 2."""
    path = sandbox.root / "script.lua"
    path.write_text(PRELUDE + source)
    return path


def run(sandbox, source, *args, **options):
    return sandbox(save(sandbox, source), *args, **options)


def test_a_script_works_on_a_project(sandbox):
    sandbox.commit({"a.txt": "one\n"})
    result = run(sandbox, r"""
        local box <close> = agentbox.start { image = "busybox", workspace = { path = "." } }
        local result = box:exec { "sh", "-c", "echo two >>a.txt; echo out; echo err >&2; exit 3" }
        assert(result.status == 3 and result.stdout == "out\n" and result.stderr == "err\n")
        box:write("note.txt", "hello\0\255")
        assert(box:read("note.txt") == "hello\0\255")
        local changes = box:changes()
        for _, change in ipairs(changes) do print(change.change, change.path) end
        assert(changes:patch():find("+two", 1, true) and changes:content("a.txt", "old") == "one\n")
        box:write("later.txt", "after the set was frozen")
        assert(#changes:export().applied == 2 and not io.open("later.txt"))
        assert(box:export().applied[1].path == "later.txt")
    """)
    assert result.stdout == "modified\ta.txt\nadded\tnote.txt\n"
    assert (sandbox.project / "note.txt").read_bytes() == b"hello\0\xff"
    assert sandbox.json("ls") == []


def test_commands_take_input_stream_and_meet_deadlines(sandbox):
    run(sandbox, r"""
        local box <close> = agentbox.start { image = "busybox" }
        local big = ("0123456789"):rep(400000)
        assert(box:exec { "cat", stdin = big }.stdout == big)
        assert(box:exec("tr a-z A-Z", { stdin = ("a b c"):gmatch("%l") }).stdout == "ABC")
        assert(box:exec { "cat" }.stdout == "")
        assert(box:exec { "echo", 42, env = {} }.stdout == "42\n")
        assert(box:exec("echo $A $PWD", { env = { A = "1" }, cwd = "/tmp" }).stdout == "1 /tmp\n")

        local streamed = box:exec("echo first; until test -e /tmp/go; do sleep 0.1; done", {
          on_stdout = function(data) box:write("/tmp/go", data) end })
        assert(streamed.stdout == "" and box:read("/tmp/go") == "first\n")
        local late = box:exec { "sleep", "600", timeout = 0.2 }
        assert(late.status == 124 and late.ended == "deadline")

        local pieces = 0
        assert(not pcall(box.write, box, "/tmp/go", function()
          pieces = pieces + 1
          return assert(pieces < 3 and "half")
        end))
        assert(box:read("/tmp/go") == "first\n")

        fails("ENOENT", box.read, box, "/missing")
        fails("EINVAL", box.exec, box, { "true", timout = 1 })
        fails("EINVAL", box.exec, box, { "rm", nil, "x" })
        fails("EINVAL", box.exec, { "true" })
        assert(not pcall(box.exec, box, { "echo", "a\0b" }))
        box:close()
        fails("ESTALE", box.exec, box, { "true" })
    """)


def test_tasks_run_side_by_side(sandbox):
    run(sandbox, r"""
        local function start() return agentbox.start { image = "busybox" } end
        local a, b = table.unpack(agentbox.all { start, start })
        assert(a.name ~= b.name)
        local waiter = agentbox.spawn(a.exec, a, "until test -e /tmp/go; do sleep 0.1; done")
        agentbox.spawn(function() a:write("/tmp/go", b:exec("echo b").stdout) end)
        assert(waiter:wait().status == 0)

        local sleeper = agentbox.spawn(a.exec, a, "echo $$ >/tmp/pid; exec sleep 600")
        a:exec "until test -s /tmp/pid; do sleep 0.1; done"
        sleeper:cancel()
        fails("ECANCELED", sleeper.wait, sleeper)
        a:exec "while kill -0 $(cat /tmp/pid); do sleep 0.1; done"

        -- Calls also work where Lua cannot yield, and in the script's own coroutines.
        agentbox.spawn(function()
          assert(("x"):gsub("x", function() return a:read("/tmp/go") end) == "b\n")
          assert(coroutine.wrap(function() coroutine.yield(a:read("/tmp/go")) end)() == "b\n")
        end):wait()
    """)


def test_hooks_run_in_the_script_and_only_a_verdict_allows(sandbox, web):
    result = run(sandbox, r"""
        local seen, box = {}, nil
        box = agentbox.start {
          image = "busybox",
          allow = { { "web.test:80", to = "127.0.0.1:" .. arg[1] } },
          on_dns = function(q) seen[q.name] = q.default end,
          on_connect = function(c) seen.port = c.port; agentbox.sleep(0.01) end,
          on_request = function(r)
            if r.path == "/error" then error("the password is swordfish") end
            if r.path == "/true" then return true end
            if r.path == "/ask" then return "ask" end
            if r.path == "/deny" then return "deny", box:exec("printf 'said the box'").stdout end
            if r.path == "/made-up" then return r:respond(200, "from the script") end
            if r.method == "POST" then r:set_header("X-Body", r:body(100)) end
          end,
          on_response = function(r, s) s:set_header("X-Seen", r.path .. " " .. s.status) end,
        }
        local function get(path)
          return box:exec("nc web.test 80", { stdin = "GET " .. path
            .. " HTTP/1.1\r\nHost: web.test\r\nConnection: close\r\n\r\n" }).stdout
        end
        assert(get("/plain"):lower():find("x-seen: /plain 200", 1, true))
        assert(seen["web.test"] == "allow" and seen.port == 80)
        for _, path in ipairs { "/error", "/true", "/ask", "/deny" } do
          local reply = get(path)
          assert(reply:find("^HTTP/1.1 403") and not reply:find("swordfish"), reply)
        end
        assert(get("/deny"):find("said the box") and get("/made-up"):find("from the script"))
        assert(box:exec("wget -qO- --post-data=abc http://web.test/post").status == 0)
        box:deny "web.test"
        assert(not get("/plain"):find("200"))
    """, web.port)
    assert [path for _, path, _, _ in web.requests] == ["/plain", "/post"]
    assert web.requests[1][2]["X-Body"] == "abc" and web.requests[1][3] == b"abc"
    assert "script.lua:10: the password" in result.stderr and "returned true" in result.stderr


def test_on_export_reads_content_and_holds_files_back(sandbox):
    run(sandbox, r"""
        local box <close> = agentbox.start {
          image = "busybox", workspace = { path = "." },
          on_export = function(f) if f:content("1K"):find("bad") then return "deny", "no" end end,
        }
        box:exec "echo good >a; echo bad >b"
        local held = box:export().held
        assert(#held == 1 and held[1].path == "b" and held[1].why == "policy")
    """)
    assert os.listdir(sandbox.project) == ["a"]


def test_a_named_box_is_kept_and_can_be_opened(sandbox):
    run(sandbox, """
        local box = agentbox.start { name = "kept", image = "busybox", workspace = { path = "." },
          secrets = { KEY = { hosts = { "api.test" }, from = { env = "KEY" } } } }
        box:write("f", "x")
        box:set_secret("KEY", "another-made-up-value")
        box:allow "more.test"
        assert(box:ports { add = "0:80" }[1].port == 80)
        agentbox.start { image = "busybox" }
        os.exit(4)
    """, status=4, env={"KEY": "a-made-up-value"})
    run(sandbox, """
        local list = agentbox.list()
        assert(#list == 1 and list[1].state == "stopped" and list[1].ended == "stopped")
        local box <close> = agentbox.open "kept"
        fails("EUNSAVED", box.remove, box)
        box:export()
        box:remove()
    """, env={"KEY": "a-made-up-value"})
    assert os.listdir(sandbox.project) == ["f"] and sandbox.json("ls") == []


@pytest.mark.parametrize("source, status, message", [
    ("\nagentbox.start { alow = {} }", 125, "script.lua:3: "),
    ("agentbox.start { alow = {} }", 125, "allow"),
    ("agentbox.start { on_conect = print }", 125, "script.lua:2: 'on_conect'"),
    ("agentbox.start { on_dns = 'deny' }", 125, "script.lua:2: 'on_dns' must be a function"),
    ("agentbox.start { env = { A = io.stdout } }", 125, "script.lua:2: 'A' must be"),
    ("local t = {}; t.env = t; agentbox.start(t)", 125, "contains itself"),
    ("\n\nagentbox.open 'nobody'", 125, "script.lua:4: "),
    ("if", 125, "script.lua:2"),
    ("error 'mine'", 1, "script.lua:2: mine"),
    ("agentbox.spawn(function() agentbox.sleep(0.01); error 'unseen' end)", 1, "unseen"),
    ("return 9", 9, ""),
])
def test_a_failure_names_its_line(sandbox, source, status, message):
    result = run(sandbox, source, status=status)
    assert message in result.stderr and "agentbox/" not in result.stderr
    assert sandbox.json("ls") == []


@pytest.mark.parametrize("then", ["box:exec 'sleep 600'", "while true do end"])
def test_an_interrupt_ends_a_script_and_its_vm(sandbox, then):
    path = save(sandbox, f"""
        local box = agentbox.start {{ image = "busybox" }}
        print(box:inspect().machine.pid)
        {then}""")
    child = sandbox.spawn(AGENTBOX, path, stdout=subprocess.PIPE)
    vmm = int(child.stdout.readline())
    child.send_signal(signal.SIGINT)
    assert child.wait(TIMEOUT) in (130, -signal.SIGINT)
    wait_until(lambda: not is_alive(vmm))


def test_nothing_is_loaded_from_the_working_folder(sandbox):
    planted = 'io.open("ran", "w")'
    sandbox.write({"agentbox.lua": planted, "helper.lua": planted, "lib/helper.lua": planted,
                   "main.lua": 'require "agentbox"; require "helper"'})
    (sandbox.project / "link.lua").symlink_to("agentbox.lua")
    for name in ("agentbox.lua", "./agentbox.lua", "link.lua"):
        assert "never run as a script" in sandbox(name, status=125).stderr
    for env in ({}, {"LUA_PATH": "?.lua;lib/?.lua;;", "LUA_INIT": planted}):
        assert "module 'helper' not found" in sandbox("main.lua", status=1, env=env).stderr
    assert not (sandbox.project / "ran").exists()
    sandbox("main.lua", env={"LUA_PATH": f"{sandbox.project}/lib/?.lua"})
    assert (sandbox.project / "ran").exists()


def test_a_script_gets_its_arguments_however_it_was_saved(sandbox):
    sandbox.write({"s.lua": b"\xef\xbb\xbf#!/usr/bin/env agentbox\r\nprint(arg[0], #arg, ...)\r\n"})
    assert sandbox("s.lua", "--help", "b c").stdout == "s.lua\t2\t--help\tb c\n"


def test_the_module_loads_into_a_stock_interpreter(sandbox):
    module = BUILD / "lua/agentbox/core.so"
    if b"__asan_init" in module.read_bytes():
        expected_skip("a stock interpreter cannot load a module with sanitizers")
    if not shutil.which("lua5.4"):
        pytest.skip("lua5.4 is not installed")
    path = save(sandbox, """
        local box <close> = agentbox.start { image = "busybox" }
        io.write(box:exec { "echo", "hello" }.stdout)""")
    env = {"LUA_PATH": f"{SOURCE}/lua/?.lua;{SOURCE}/lua/?/init.lua",
           "LUA_CPATH": f"{BUILD}/lua/?.so"}
    assert sandbox.host("lua5.4", path, env=env).stdout == "hello\n"


def test_closing_a_box_that_syncs_brings_out_its_last_edits(sandbox):
    sandbox.commit({"a": "1\n"})
    run(sandbox, r"""
        local box <close> = agentbox.start { image = "busybox", workspace = { path = "." },
                                             sync = true }
        box:write("last", "edit")
    """)
    assert (sandbox.project / "last").read_text() == "edit"
