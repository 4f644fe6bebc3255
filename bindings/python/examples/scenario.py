"""The scenario of tests/e2e/support/scenario.py. usage: scenario.py blocking|asyncio LUA_POLICY"""
import asyncio
import sys
import time

import agentbox
from agentbox import aio

FETCH = ("for p in rules late no raise lua; do "
         "wget -qO /dev/null http://docs.test/$p && echo -n $p ''; done")


def say(step: str, *values: object) -> None:
    words = (each.decode().strip() if isinstance(each, bytes) else each for each in values)
    print(f"{step}:", *words, flush=True)


def added_lines(patch: bytes) -> list[bytes]:
    return [line for line in patch.splitlines() if line[:1] == b"+" and line[:2] != b"++"]


def judge(request: agentbox.Request | aio.Request) -> agentbox.Answer:
    if request.path == "/late":
        request.set_header("X-Hook", "late")
        return "allow"
    if request.path == "/raise":
        raise RuntimeError("a hook's own mistake")
    return ("deny", "Python says no") if request.path == "/no" else None


def blocking(lua: str) -> None:
    def on_request(request: agentbox.Request) -> agentbox.Answer:
        if request.path == "/late":
            time.sleep(0.05)
        return judge(request)

    try:
        agentbox.start(memory="lots")
    except agentbox.Error as error:
        say("mistake", error.code)

    with agentbox.start(image="busybox", workspace=".", lua=lua, on_request=on_request) as box:
        say("start", box.inspect()["state"])
        result = box.exec("echo out; echo err >&2; exit 3")
        say("exec", result.status, result.stdout, result.stderr)
        say("stdin", len(box.exec(["cat"], input=bytes(1 << 20)).stdout))
        with box.spawn("echo ready; read x; echo got $x") as process:
            assert process.stdout.readline() == b"ready\n"
            process.stdin.write(b"ping\n")
            say("stream", process.stdout.read(), process.wait().status)
        result = box.exec(["sleep", "600"], timeout=0.1)
        say("deadline", result.status, result.ended)

        box.write("/tmp/bytes", b"\0\xff\n")
        say("file", box.read("/tmp/bytes").hex())
        try:
            box.read("missing")
        except agentbox.Error as error:
            say("missing", error.code)

        say("policy", box.exec(FETCH).stdout)
        say("port", box.publish(8000))
        say("served", box.exec(["nc", "-l", "-p", "8000", "-e", "echo", "pong"]).status)

        box.exec("echo two >>a.txt; echo new >b.txt")
        changes = box.changes()
        say("changes", *(f"{each.change} {each.path}" for each in changes))
        box.write("late.txt", "not in the set")
        say("patch", *added_lines(changes.patch()))
        say("export", *(each.path for each in changes.export().applied))

        box.write("/tmp/state", "before")
        box.snapshot("s")
        box.write("/tmp/state", "after")
        box.restore("s", force=True)
        say("restore", box.read("/tmp/state"))
        with box.fork() as fork:
            fork.write("/tmp/state", "forked")
            say("fork", fork.read("/tmp/state"), box.read("/tmp/state"))

    try:
        box.exec(["true"])
    except agentbox.Error as error:
        say("closed", error.code)


async def asynchronous(lua: str) -> None:
    async def on_request(request: aio.Request) -> agentbox.Answer:
        if request.path == "/late":
            await asyncio.sleep(0.05)
        return judge(request)

    try:
        await aio.start(memory="lots")
    except agentbox.Error as error:
        say("mistake", error.code)

    async with aio.start(image="busybox", workspace=".", lua=lua, on_request=on_request) as box:
        say("start", (await box.inspect())["state"])
        result = await box.exec("echo out; echo err >&2; exit 3")
        say("exec", result.status, result.stdout, result.stderr)
        say("stdin", len((await box.exec(["cat"], input=bytes(1 << 20))).stdout))
        async with box.spawn("echo ready; read x; echo got $x") as process:
            assert await process.stdout.readline() == b"ready\n"
            result = await process.communicate(b"ping\n")
            say("stream", result.stdout, result.status)
        result = await box.exec(["sleep", "600"], timeout=0.1)
        say("deadline", result.status, result.ended)

        await box.write("/tmp/bytes", b"\0\xff\n")
        say("file", (await box.read("/tmp/bytes")).hex())
        try:
            await box.read("missing")
        except agentbox.Error as error:
            say("missing", error.code)

        say("policy", (await box.exec(FETCH)).stdout)
        say("port", await box.publish(8000))
        say("served", (await box.exec(["nc", "-l", "-p", "8000", "-e", "echo", "pong"])).status)

        await box.exec("echo two >>a.txt; echo new >b.txt")
        changes = await box.changes()
        say("changes", *(f"{each.change} {each.path}" for each in changes))
        await box.write("late.txt", "not in the set")
        say("patch", *added_lines(await changes.patch()))
        say("export", *(each.path for each in (await changes.export()).applied))

        await box.write("/tmp/state", "before")
        await box.snapshot("s")
        await box.write("/tmp/state", "after")
        await box.restore("s", force=True)
        say("restore", await box.read("/tmp/state"))
        async with box.fork() as fork:
            await fork.write("/tmp/state", "forked")
            say("fork", await fork.read("/tmp/state"), await box.read("/tmp/state"))

    try:
        await box.exec(["true"])
    except agentbox.Error as error:
        say("closed", error.code)


if __name__ == "__main__":
    if sys.argv[1] == "blocking":
        blocking(sys.argv[2])
    else:
        asyncio.run(asynchronous(sys.argv[2]))
