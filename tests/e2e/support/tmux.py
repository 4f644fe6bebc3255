"""agentbox in tmux, for tests that read what is on the screen."""
import shlex

import pytest

from sandbox import AGENTBOX, wait_until


class Tmux:
    def __init__(self, sandbox, *args, columns=80, rows=24, env=None):
        self.sandbox = sandbox
        self.socket = sandbox.root / "tmux"
        command = shlex.join([AGENTBOX, *args]) + "; echo status $?; stty -a; exec sleep 600"
        self.tmux("-f", "/dev/null", "new-session", "-d", "-x", columns, "-y", rows,
                  "sh", "-c", command, env=env)

    def tmux(self, *args, **options):
        return self.sandbox.host("tmux", "-u", "-S", self.socket, *args, **options).stdout

    def screen(self, *options):
        return self.tmux("capture-pane", "-p", *options)

    def expect(self, text):
        try:
            return wait_until(lambda: text in (screen := self.screen()) and screen)
        except AssertionError:
            pytest.fail(f"{text!r} did not appear:\n{self.screen()}")

    def press(self, keys, then):
        self.tmux("send-keys", *keys.split())
        return self.expect(then)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.tmux("kill-server", status=None)
        self.socket.unlink(missing_ok=True)
