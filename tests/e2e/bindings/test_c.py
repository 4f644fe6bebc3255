"""The C API as a stranger uses and misuses it. test_install.py covers finding and linking it."""
import json
import re

from chat_model import ChatModel
from sandbox import BUILD, SOURCE
from scenario import host_environment

HEADER = (SOURCE / "include/agentbox.h").read_text()

# Calls each function with zeros for all its arguments, and then with a real handle for the first.
CALL_WITH_NULLS = """
import ctypes, json, sys
lib = ctypes.CDLL(sys.argv[1])
handles = {name: ctypes.c_void_p() for name in ("abx_ctx", "abx_config", "abx_box", "abx_op")}
ctx, config, box, op = handles.values()
assert lib.abx_ctx_new(None, None, ctypes.byref(ctx)) == 0
assert lib.abx_config_new(ctypes.byref(config)) == 0
assert lib.abx_config_set(config, b"memory", b"lots") == 0
assert lib.abx_box_start(ctx, config, None, ctypes.byref(box)) == 0
assert lib.abx_box_ready(box, ctypes.byref(op)) == 0
for name, parameters in json.load(sys.stdin):
    zeros = [None] * len(parameters)
    print(name, getattr(lib, name)(*zeros), end=" ", flush=True)
    first = [handle for kind, handle in handles.items() if f"{kind} *" in parameters[0]]
    if first and "**" not in parameters[0] and not name.endswith(("_free", "_close")):
        print(getattr(lib, name)(first[0], *zeros[1:]), end="")
    print()
lib.abx_op_free(op), lib.abx_box_close(box), lib.abx_config_free(config)
assert lib.abx_ctx_free(ctx) == 0
"""


def test_no_function_crashes_on_null(sandbox):
    functions = [(name, parameters.split(","))
                 for name, parameters in re.findall(r"ABX_API [^;(]*?(abx_\w+)\(([^)]*)\)", HEADER)]
    lines = sandbox.host("/usr/bin/python3", "-c", CALL_WITH_NULLS, BUILD / "libagentbox.so",
                         input=json.dumps(functions), env=host_environment()).stdout.splitlines()
    assert len(lines) == len(functions) > 80
    for line, (_, parameters) in zip(lines, functions):
        if "**out" in parameters[-1]:
            assert set(line.split()[1:]) == {"-1"}, line


def declarations():
    """The comment above each function of the header, and the names of its parameters."""
    found = re.findall(r"(/\*(?:(?!\*/).)*\*/\n)?ABX_API [^;(]*?(abx_\w+)\(([^)]*)\)", HEADER, re.S)
    return {name: (comment, re.findall(r"(\w+)(?:,|$)", parameters))
            for comment, name, parameters in found}


def listed_options(comment):
    return dict(re.findall(r"^ \*   (\w+): (\w+!?)  ", comment, re.M))


def test_the_header_gives_each_option_of_each_method_with_its_type(sandbox):
    script = sandbox.root / "methods.lua"
    script.write_text('local agentbox = require "agentbox" '
                      "print(agentbox.to_json(agentbox.methods()))")
    methods, functions = json.loads(sandbox(script).stdout), declarations()
    described = set()
    for name, method in methods.items():
        function = f"abx_box_{name}" if method["on"] == "box" or name == "start" else f"abx_{name}"
        comment, parameters = functions[function]
        described.add(function)
        listed = listed_options(comment)
        if name == "fork":
            listed |= listed_options(functions["abx_box_start"][0])
            del listed["login"]
        assert listed == {key: kind + "!" * (key in method["required"])
                          for key, kind in method["options"].items()
                          if key not in parameters}, function
        assert ("config" in parameters) == method["config"], function
        arguments = [key for key in parameters if key in method["required"]]
        assert method["required"][:len(arguments)] == arguments, function
    operations = set(re.findall(r"(abx_\w+)\([^)]*abx_op \*\*out\)", HEADER))
    assert operations - described == {"abx_call", "abx_box_call"}


def test_a_blocking_run_says_how_the_command_ended(sandbox):
    sandbox.host(BUILD / "tests/blocking_run")


def test_misuse_gives_errors(sandbox):
    sandbox.host(BUILD / "tests/misuse")
    assert sandbox.json("ls") == []


def test_poll_example_pipes_more_than_the_buffers_hold(sandbox):
    text = "".join(f"{number}\n" for number in range(200000))
    result = sandbox.host(BUILD / "examples/poll", "sh", "-c", "cat; echo bye >&2; exit 3",
                          input=text, status=3)
    assert result.stdout == text and result.stderr == "bye\n"
    assert sandbox.json("ls") == []


def test_harness_example_gives_a_patch_and_keeps_its_key(sandbox):
    sandbox.write({"answer": "41\n"})
    calls = [json.dumps({"command": "cat answer; env | grep -c made-up; exit 3"}), "{not json",
             json.dumps({"command": "echo 42 >answer"})]
    with ChatModel(calls, "Done\x1b[2J") as model:
        result = sandbox.host(BUILD / "examples/harness", model.url, "mock", "Fix the answer",
                              env={"MODEL_KEY": "made-up-key"})
    headers, request = model.requests[-1]
    assert headers["Authorization"] == "Bearer made-up-key"
    assert [(message["tool_call_id"], message["content"]) for message in request["messages"]
            if message["role"] == "tool"] == [
        ("call_0", "status 3\n41\n0\n"), ("call_1", "failed: no command"), ("call_2", "status 0\n")]
    assert "model: Done" in result.stderr and "\x1b" not in result.stderr
    assert (sandbox.project / "answer").read_text() == "41\n"
    sandbox.git("apply", input=result.stdout)
    assert (sandbox.project / "answer").read_text() == "42\n"
