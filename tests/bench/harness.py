"""Runs the benchmarks: `./dev bench [AREA[:ARGUMENT...]...]`. Most areas take the names of rows.

Each bench_AREA.py has main(sandbox), which measures agentbox and a baseline in the same run and
calls report() or report_ratio() for each figure. The exit status is 1 if a target was missed.
"""
import importlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

from sandbox import Sandbox

missed = []


def timed(action, runs=5, warm_up=1):
    """The seconds that each of `runs` calls took."""
    samples = []
    for _ in range(warm_up + runs):
        started = time.perf_counter()
        action()
        samples.append(time.perf_counter() - started)
    return samples[warm_up:]


def in_turns(actions, runs=5, warm_up=1):
    """The figures that each of `actions` returns, by its key. They take turns, so that a change in
    the machine's load reaches all alike."""
    turns = [{key: action() for key, action in actions.items()} for _ in range(warm_up + runs)]
    return {key: [turn[key] for turn in turns[warm_up:]] for key in actions}


def chosen(rows, names):
    """The functions of `rows` that an area's arguments name; all of them if there are none."""
    if unknown := [name for name in names if name not in rows]:
        sys.exit(f"there is no row '{unknown[0]}'; there are: {', '.join(rows)}")
    return [rows[name] for name in names or rows]


def _median(samples):
    return statistics.median(samples) if isinstance(samples, list) else samples


def _number(value):
    return f"{value:.0f}" if value >= 1000 else f"{value:.4g}"


def _shown(samples, unit):
    text = f"{_number(_median(samples))} {unit}"
    if isinstance(samples, list):
        text += f" ({_number(min(samples))}-{_number(max(samples))})"
    return text


def _judge(name, text, value, at_most, at_least):
    if at_most is not None or at_least is not None:
        met = value <= at_most if at_least is None else value >= at_least
        target = f"at most {at_most:g}" if at_least is None else f"at least {at_least:g}"
        text += f"; target {target}: {'met' if met else 'MISSED'}"
        if not met:
            missed.append(name)
    print(f"{name}: {text}", flush=True)


def report(name, samples, unit, at_most=None, at_least=None):
    """A figure that stands alone. `samples` is a number, or a list of which the median counts."""
    _judge(name, _shown(samples, unit), _median(samples), at_most, at_least)


def report_ratio(name, samples, baseline_name, baseline, unit, at_most=None, at_least=None):
    ratio = _median(samples) / _median(baseline)
    text = f"{_shown(samples, unit)} beside {baseline_name} {_shown(baseline, unit)} = {ratio:.3g}"
    _judge(name, text, ratio, at_most, at_least)


def skip(name, reason):
    print(f"{name}: skipped, {reason}", flush=True)


def run(areas):
    every = sorted(path.stem[len("bench_"):] for path in Path(__file__).parent.glob("bench_*.py"))
    for area, *arguments in (given.split(":") for given in areas or every):
        if area not in every:
            sys.exit(f"there is no benchmark '{area}'; there are: {', '.join(every)}")
        sandbox = Sandbox(tempfile.mkdtemp())
        try:
            importlib.import_module(f"bench_{area}").main(sandbox, *arguments)
        finally:
            sandbox.close()
    return 1 if missed else 0


if __name__ == "__main__":
    # The benchmarks import this module by name, and must share its list of misses.
    sys.exit(importlib.import_module("harness").run(sys.argv[1:]))
