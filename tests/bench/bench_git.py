"""Sending one new commit into a box, with a long history beside a short one."""
import time

from harness import in_turns, report_ratio


def make_history(sandbox, count):
    """Each commit changes one of a hundred files, so the work tree is the same at any length."""
    folder = sandbox.root / f"history-{count}"
    sandbox.host("git", "init", "-q", "-b", "main", folder)
    stream = "".join(f"commit refs/heads/main\ncommitter A <a@example.test> {10**9 + n} +0000\n"
                     f"data 7\nChange\nM 100644 inline part{n % 10}/file{n % 100}\n"
                     f"data <<END\n{n}\nEND\n" for n in range(count))
    sandbox.host("git", "fast-import", "--quiet", input=stream, cwd=folder)
    sandbox.host("sh", "-ec", "git config gc.auto 0; git reset -q --hard", cwd=folder)
    return folder


def sender(sandbox, count):
    folder = make_history(sandbox, count)
    box = sandbox.start(folder.name, cwd=folder)

    def send():
        sandbox.host("sh", "-ec", "echo more >> part0/file0; git commit -qam More", cwd=folder)
        started = time.perf_counter()
        said = sandbox("refresh", box.name).stdout
        seconds = time.perf_counter() - started
        assert said == "Sent 1 commit and 1 change.\n"
        assert box.sh("git rev-parse HEAD").stdout == sandbox.git("rev-parse", "HEAD", cwd=folder)
        return seconds

    return send


def main(sandbox):
    seconds = in_turns({count: sender(sandbox, count) for count in (100, 100_000)}, runs=9)
    report_ratio("refresh of one commit after 100000", seconds[100_000], "100", seconds[100], "s",
                 at_most=1.5)
