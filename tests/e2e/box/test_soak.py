"""Twenty boxes under commands, traffic, exports and random kills, for --soak-minutes."""
import os
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sandbox import AGENTBOX, Sandbox, is_alive, wait_until

pytestmark = pytest.mark.slow

BOXES = 20
MAX_DESCRIPTORS, MAX_OWNER_KB = 100, 64 * 1024


class Worker:
    """One box, its project, and the files whose writing the guest has confirmed."""

    def __init__(self, shared, number, web):
        self.sandbox = Sandbox(shared.root / str(number))
        self.sandbox.env["AGENTBOX_HOME"] = str(shared.state)
        self.random = random.Random(number)
        self.name = f"soak-{number}"
        self.written, self.pids, self.steps = {}, set(), 0
        self.box = self.sandbox.start(self.name, "--image", "busybox", "--allow",
                                      f"site.test:80=127.0.0.1:{web.port}")

    def note_processes(self):
        info = self.box.inspect()
        pids = info["pid"], info["machine"]["pid"]
        self.pids.update(pids)
        assert len(os.listdir(f"/proc/{pids[0]}/fd")) < MAX_DESCRIPTORS
        status = Path(f"/proc/{pids[0]}/status").read_text()
        assert int(status.partition("RssAnon:")[2].split()[0]) < MAX_OWNER_KB
        return pids

    def write(self):
        name, text = f"file-{self.random.randrange(50)}", f"step-{self.steps}"
        self.box.sh(f"echo {text} >{name} && wget -qO- http://site.test/ >>{name} && sync")
        self.written[name] = f"{text}\nhello\n"

    def export(self):
        self.sandbox("export", self.name, "--yes", "--latest")
        assert {path.name: path.read_text()
                for path in self.sandbox.project.iterdir()} == self.written

    def kill_during_export(self):
        owner, vmm = self.note_processes()
        client = self.sandbox.spawn(AGENTBOX, "export", self.name, "--yes", "--latest",
                                    stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        time.sleep(self.random.random() / 2)
        victim = self.random.choice([owner, vmm, client.pid])
        os.kill(victim, signal.SIGKILL)
        client.wait()
        if victim != client.pid:
            wait_until(lambda: not is_alive(owner) and not is_alive(vmm))
            self.sandbox("start", self.name)

    def work(self, until):
        while time.monotonic() < until:
            self.steps += 1
            self.random.choices([self.write, self.export, self.kill_during_export], [6, 2, 1])[0]()
        self.note_processes()
        self.export()
        self.sandbox("rm", self.name)


def test_nothing_is_lost_leaked_or_left_running(sandbox, web, request):
    with ThreadPoolExecutor(BOXES) as pool:
        workers = list(pool.map(lambda number: Worker(sandbox, number, web), range(BOXES)))
        until = time.monotonic() + 60 * request.config.getoption("soak_minutes")
        list(pool.map(lambda worker: worker.work(until), workers))
    print(f"{sum(worker.steps for worker in workers)} steps")
    assert sandbox.json("ls") == []
    wait_until(lambda: not any(is_alive(pid) for worker in workers for pid in worker.pids))
    assert not list(sandbox.root.glob("*/sanitizer.*"))
