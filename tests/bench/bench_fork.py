"""A fork beside a warm start, and many boxes in one process. $BOXES is how many (default: 50)."""
import json
import os
import subprocess

from bench_start import private_megabytes
from harness import report, report_ratio
from sandbox import AGENTBOX

# Each box is timed until its first command has ended. The kinds and the sizes take turns.
TIMING = """
local agentbox = require "agentbox"
local sizes = {}
for i, disk in ipairs(arg) do
  local policy = { memory = "1G", disk = disk, workspace = { path = "." } }
  sizes[i] = { policy = policy, source = agentbox.start(policy), times = { start = {}, fork = {} } }
  sizes[i].source:exec { "true" }
end
local source, times = sizes[1].source, sizes[1].times
local function timed(make, ...)
  local started = agentbox.now()
  local box <close> = make(...)
  assert(box:exec { "true" }.status == 0)
  local seconds = agentbox.now() - started
  assert(box:inspect().resumed == (make == source.fork))
  return seconds
end
for i = 1, 9 do
  for _, size in ipairs(sizes) do
    size.times.start[i] = timed(agentbox.start, size.policy)
    size.times.fork[i] = timed(source.fork, size.source)
  end
end
times.snapshot, times.restore = {}, {}
for i = 1, 3 do
  local started = agentbox.now()
  times.size = source:snapshot("s", { replace = true }).size
  times.snapshot[i] = agentbox.now() - started
  assert(source:restore("s").resumed)
  times.restore[i] = agentbox.now() - started - times.snapshot[i]
end
for _, size in ipairs(sizes) do
  print(agentbox.to_json(size.times))
  size.source:close()
end
"""

# After each line of input it has that many boxes, asks them all at once, and prints their VMMs.
CROWD = """
local agentbox = require "agentbox"
local boxes, pids = {}, {}
for line in io.lines() do
  for i = #boxes + 1, tonumber(line) do
    boxes[i] = agentbox.start { memory = "1G" }
    pids[i] = boxes[i]:inspect().machine.pid
  end
  local asking = {}
  for i, box in ipairs(boxes) do
    asking[i] = function() return box:exec { "echo", i }.stdout == i .. "\\n" end
  end
  local answered = 0
  for _, right in ipairs(agentbox.all(asking)) do answered = answered + (right and 1 or 0) end
  print(agentbox.to_json { answered = answered, pids = pids })
  io.stdout:flush()
end
"""


def measure_forks(sandbox):
    sandbox.write({"README": "hello\n"})
    script = sandbox.policy(TIMING, "timing.lua")
    small, large = map(json.loads, sandbox(script, "4G", "256G").stdout.splitlines())
    for name, times in ("4G", small), ("256G", large):
        report_ratio(f"fork of an idle 1 GiB box, disks of {name}", times["fork"], "a warm start",
                     times["start"], "s", at_most=3)
    report_ratio("fork, disks of 256G", large["fork"], "disks of 4G", small["fork"], "s",
                 at_most=1.25)
    report("snapshot of an idle 1 GiB box", small["snapshot"], "s")
    report("its size", small["size"] / 1e6, "MB")
    report("its restore", small["restore"], "s")


def measure_crowd(sandbox, most):
    host = sandbox.spawn(AGENTBOX, sandbox.policy(CROWD, "crowd.lua"), stdin=subprocess.PIPE,
                         stdout=subprocess.PIPE, text=True, bufsize=1)

    def megabytes_each(count):
        host.stdin.write(f"{count}\n")
        crowd = json.loads(host.stdout.readline())
        report(f"of {count} boxes in one process, answering", crowd["answered"], "boxes",
               at_least=count)
        return sum(map(private_megabytes, [host.pid, *crowd["pids"]])) / count

    few = max(most // 5, 1)
    baseline = megabytes_each(few)
    report_ratio(f"private memory of each of {most} boxes", megabytes_each(most), f"each of {few}",
                 baseline, "MB", at_most=1.15)
    host.stdin.close()
    assert host.wait() == 0


def main(sandbox):
    measure_forks(sandbox)
    measure_crowd(sandbox, int(os.environ.get("BOXES", 50)))
