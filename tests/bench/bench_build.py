"""Building a Dockerfile again when nothing has changed."""
from dockerfiles import RECIPES, import_base, write_context
from harness import report, report_ratio, timed


def main(sandbox):
    def boxes():
        return len(list(sandbox.state.glob("data/logs/*.jsonl")))

    import_base(sandbox)
    write_context(sandbox.project, RECIPES["stages"])
    fresh = timed(lambda: sandbox("build", "--no-cache", "."), runs=2)
    before = boxes()
    assert before > 0, "a step's box leaves an audit log, which is how they are counted"
    again = timed(lambda: sandbox("build", "."))
    report("VMs started by an unchanged rebuild", boxes() - before, "VMs", at_most=0)
    report_ratio("unchanged rebuild", again, "--no-cache", fresh, "s")
