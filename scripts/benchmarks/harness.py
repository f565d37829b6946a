"""Race contenders side by side, each run in a fresh process.

A contender is a module-level function. It imports and prepares what it needs, untimed, and returns the job to
time: a function of no arguments whose value (anything JSON can hold) is compared between the contenders.
"""

import contextlib
import gc
import importlib
import io
import json
import math
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

Contender = Callable[..., Callable[[], Any]]
SECONDS_EACH = 5  # a contender that has been timed for this long sits the later rounds out


class Measured(NamedTuple):
    seconds: float  # the median
    peak_mb: float  # of the whole process
    value: Any


def _run_once(contender: Contender, arguments: tuple[Any, ...]) -> Measured:
    command = [sys.executable, "-m", __name__, contender.__module__, contender.__name__, json.dumps(arguments)]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True)
    return Measured(*json.loads(done.stdout.splitlines()[-1]))


def race(contenders: Mapping[str, Contender], *arguments: Any, rounds: int) -> dict[str, Measured]:
    """Take turns, so that a slow spell of the machine falls on all of them."""
    runs: dict[str, list[Measured]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            if sum(run.seconds for run in runs[name]) < SECONDS_EACH:
                runs[name].append(_run_once(contender, arguments))
    return {
        name: Measured(statistics.median(run.seconds for run in own), max(run.peak_mb for run in own), own[0].value)
        for name, own in runs.items()
    }


def in_turns(
    jobs: Mapping[Any, Callable[[], Any]], rounds: int, seconds_each: float = SECONDS_EACH
) -> dict[Any, Measured]:
    """Race jobs within this process."""
    times: dict[Any, list[float]] = {name: [] for name in jobs}
    values = {}
    for _ in range(rounds):
        for name, job in jobs.items():
            if sum(times[name]) < seconds_each:
                values.pop(name, None)  # freed before the clock starts
                started = time.perf_counter()
                values[name] = job()
                times[name].append(time.perf_counter() - started)
    return {name: Measured(statistics.median(times[name]), math.nan, values[name]) for name in jobs}


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def table(header: Iterable[str], rows: Iterable[Iterable[Any]]) -> str:
    """A Markdown table, with all columns but the first set to the right."""
    header = list(header)
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def _peak_mb() -> float:
    """Not `getrusage`, whose figure a process inherits from its parent."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


if __name__ == "__main__":
    import numpy  # noqa: F401 (some peers import it only when first called)

    with contextlib.redirect_stdout(io.StringIO()):
        job = getattr(importlib.import_module(sys.argv[1]), sys.argv[2])(*json.loads(sys.argv[3]))
        gc.collect()  # or the set-up's garbage is collected in some contenders' time, by chance
        started = time.perf_counter()
        value = job()
        seconds = time.perf_counter() - started
    print("\n" + json.dumps([seconds, _peak_mb(), value]))
