"""The Python programs of bench_bindings.py. usage: bench.py blocking|asyncio"""
import asyncio
import gc
import sys

import agentbox


def orders():
    for line in sys.stdin:
        verb, count = line.split()
        yield from [verb] * int(count)
        if verb == "cycle":
            gc.collect()
        print("ok", flush=True)


def blocking():
    kept = None
    for verb in orders():
        if verb == "exec":
            kept = kept or agentbox.start(image="busybox")
            assert kept.exec(["true"]).status == 0
        else:
            with agentbox.start(image="busybox") as box:
                assert box.exec(["true"]).status == 0


async def asynchronous():
    kept = None
    for verb in orders():
        if verb == "exec":
            kept = kept or await agentbox.aio.start(image="busybox")
            assert (await kept.exec(["true"])).status == 0
        else:
            async with agentbox.aio.start(image="busybox") as box:
                assert (await box.exec(["true"])).status == 0


if sys.argv[1] == "blocking":
    blocking()
else:
    asyncio.run(asynchronous())
