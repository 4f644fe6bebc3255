"""How a review copes with a resize, and the exit status that it ends with."""
import termios
import time

import pytest

from terminal import Terminal
from unnamed import SMALL

pytestmark = pytest.mark.slow


@pytest.fixture
def review(sandbox):
    """The review of a running box that has one change, and may have two."""
    policy = sandbox.policy("return { workspace = { limits = { files = 2 } } }")
    sandbox.start("work", *SMALL, "--policy", policy).sh("echo 1 >out")
    terminal = Terminal(sandbox, "review", "work")
    terminal.expect(b"quit")
    return terminal


def test_a_resize_while_the_screen_is_being_drawn_is_noticed(review):
    termios.tcflow(review.slave, termios.TCOOFF)
    review.type(b"?")
    time.sleep(1)  # for the review to read the key, and be held up as it draws
    review.resize(5, 30)
    termios.tcflow(review.slave, termios.TCOON)
    review.expect(b"Too small")


def test_a_review_fails_if_it_cannot_tell_whether_there_are_newer_changes(sandbox, review):
    sandbox("exec", "work", "--", "touch", "1", "2", "3")
    review.type(b"ae")
    assert review.finish() == 1 and b"the limit is 2" in review.seen
    assert (sandbox.project / "out").read_text() == "1\n"
