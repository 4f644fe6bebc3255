"""A user at a terminal."""
import fcntl
import os
import select
import struct
import termios
import time

from sandbox import AGENTBOX, TIMEOUT


class Terminal:
    """agentbox on a pseudo-terminal of its own."""

    def __init__(self, sandbox, *args, env=None, size=(33, 111), program=AGENTBOX):
        self.master, self.slave = os.openpty()
        self.resize(*size)
        self.modes = termios.tcgetattr(self.slave)
        self.seen = b""
        self.child = sandbox.spawn("setsid", "--ctty", program, *args, env=env,
                                   stdin=self.slave, stdout=self.slave, stderr=self.slave)

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.master, keys)

    def read_until(self, done):
        deadline = time.monotonic() + TIMEOUT
        while True:
            ended = self.child.poll() is not None
            while select.select([self.master], [], [], 0.02)[0]:
                self.seen += os.read(self.master, 65536)
            if done(ended):
                return
            assert not ended and time.monotonic() < deadline, self.seen

    def expect(self, text):
        self.read_until(lambda ended: text in self.seen)

    def finish(self):
        """The exit status, once it is certain that the terminal is as it was."""
        self.read_until(lambda ended: ended)
        assert termios.tcgetattr(self.slave) == self.modes
        os.close(self.master)
        os.close(self.slave)
        return self.child.returncode
