"""Run kernels on ordinary threads, and report their progress.

No thread outlives a call, so a fork finds nothing half-alive, and tasks are short, so Ctrl-C is prompt.
"""

import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from itertools import pairwise
from math import ceil
from numbers import Integral
from pathlib import Path, PurePosixPath
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from deteval.exceptions import InputError, excerpt

MEMBERSHIPS, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
QUOTA_FILES = ("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us")  # of cgroups version 2, and 1

# Where launchers put the number of processes that they started on this machine.
RANK_COUNTS = (
    "LOCAL_WORLD_SIZE",  # torchrun, Accelerate, Ray Train
    "LOCAL_SIZE",  # DeepSpeed
    "HOROVOD_LOCAL_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",  # MPICH, Intel MPI
    "SLURM_STEP_TASKS_PER_NODE",  # srun; it reads "4(x2),3" for three machines
)

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")

MAX_DEFAULT_THREADS = 16  # beyond this, memory bandwidth is the limit
MAX_THREADS = 256
MIN_ROWS, MAX_ROWS = 20_000, 250_000  # in a task: worth a thread, yet quick to interrupt

# Called with the name of a step, the tasks done and the tasks in all.
progress_listener: ContextVar[Callable[[str, int, int], None] | None] = ContextVar("progress", default=None)


def usable_cpus() -> int:
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(min(visible, _quota() or visible) // _local_ranks(), 1)


def _local_ranks() -> int:
    counts = [os.environ[name] for name in RANK_COUNTS if name in os.environ]
    if "LOCAL_RANK" in os.environ and "LOCAL_WORLD_SIZE" not in os.environ:
        counts.append(os.environ.get("WORLD_SIZE", ""))  # Lightning's launcher tells no more; too many is harmless
    return max([1, *(int(count) for text in counts for count in re.findall(r"(?<![x\d])\d{1,9}", text))])


@cache
def _quota() -> int | None:
    """The CPU time that a container or a service is allowed, which can be far less than the CPUs it sees."""
    quotas = []
    for folder in _cpu_groups():
        for names in QUOTA_FILES:
            with suppress(OSError, ValueError):  # no such file, or "max"
                time, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                quotas += [ceil(time / period)] if time > 0 else []
    return min(quotas, default=None)


def _cpu_groups() -> Iterator[Path]:
    """This process's control group and those above it, each of which may have a quota.

    A container may be told its path on the host while its own group is mounted as the root, which comes last.
    """
    with suppress(OSError, ValueError):
        for line in MEMBERSHIPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                group = PurePosixPath(path.lstrip("/"))
                yield from (CGROUPS / ("cpu" if controllers else "") / each for each in (group, *group.parents))


def thread_count(threads: int | None) -> int:
    """`threads` if given; otherwise this process's share of the CPUs that it may use."""
    if threads is not None:
        if not isinstance(threads, Integral) or not 1 <= threads <= MAX_THREADS:
            raise InputError(f"threads is {excerpt(threads)}; give a whole number from 1 to {MAX_THREADS}.")
        return int(threads)
    return min(usable_cpus(), MAX_DEFAULT_THREADS)


class _Job(Generic[Task, Outcome]):
    """Tasks that several threads take in turn. Whichever finishes the oldest one hands the outcomes on."""

    def __init__(
        self, work: Callable[[Task], Outcome], use: Callable[[Outcome], object], tasks: Sequence[Task], lead: int
    ) -> None:
        self.work, self.use, self.tasks, self.lead = work, use, tasks, lead
        self.changed = threading.Condition(threading.Lock())
        self.ready: dict[int, Outcome] = {}
        self.started = self.used = 0
        self.stopped = False
        self.errors: list[BaseException] = []

    def run(self, report: Callable[[int], None] | None = None) -> None:
        try:
            while (index := self._take()) is not None:
                self._hand_on(index, self.work(self.tasks[index]))
                if report:
                    report(self.used)
        except BaseException as error:  # Ctrl-C too; the calling thread raises it once all have stopped
            self.errors.append(error)
            self.stop()

    def stop(self) -> None:
        with self.changed:
            self.stopped = True
            self.changed.notify_all()

    def _take(self) -> int | None:
        with self.changed:
            while self.started - self.used >= self.lead and not self.stopped:
                self.changed.wait()
            if self.stopped or self.started == len(self.tasks):
                return None
            self.started += 1
            return self.started - 1

    def _hand_on(self, index: int, outcome: Outcome) -> None:
        with self.changed:
            self.ready[index] = outcome
            is_oldest = index == self.used and not self.stopped
        while is_oldest:
            is_enough = self.use(self.ready.pop(self.used))
            with self.changed:
                self.used += 1
                self.stopped |= bool(is_enough)
                is_oldest = self.used in self.ready and not self.stopped
                self.changed.notify_all()


def run_in_order(
    work: Callable[[Task], Outcome],
    use: Callable[[Outcome], object],
    tasks: Sequence[Task],
    threads: int,
    step: str = "",
    lead: int | None = None,
) -> None:
    """Call `use(work(task))` for each task until it returns true. `use` runs in order, one call at a time.

    At most `lead` outcomes exist at once. The calling thread works too: a pool of executor threads, with a
    caller that must be woken for each outcome, is much slower on few cores.
    """
    listener = progress_listener.get() if step else None
    job = _Job(work, use, tasks, lead or len(tasks) + 1)
    helpers = [threading.Thread(target=job.run) for _ in range(min(threads, len(tasks)) - 1)]
    try:
        with suppress(RuntimeError):  # the system allows no more threads, so those that did start do the work
            for helper in helpers:
                helper.start()
        job.run(listener and (lambda done: listener(step, done, len(tasks))))
        _join(helpers)
    except BaseException:  # Ctrl-C; a helper may be writing a file, which has to end before the caller goes on
        job.stop()
        _join(helpers)
        raise
    if job.errors:
        raise job.errors[0]


def _join(helpers: list[threading.Thread]) -> None:
    for helper in filter(threading.Thread.is_alive, helpers):
        helper.join()


def run_all(work: Callable[[Task], Outcome], tasks: Sequence[Task], threads: int, step: str = "") -> list[Outcome]:
    """`[work(task) for task in tasks]`, on threads. `step` names the work for a progress bar."""
    if len(tasks) == 1:
        return [work(tasks[0])]
    outcomes: list[Outcome] = []
    run_in_order(work, outcomes.append, tasks, threads, step)
    return outcomes


def split_rows(rows: int, threads: int, boxes_a_row: int = 1) -> list[slice]:
    """A run of rows for each thread, or fewer if there is little to do."""
    parts = max(min(threads, rows * boxes_a_row // (4 * MIN_ROWS)), 1)
    return [slice(rows * part // parts, rows * (part + 1) // parts) for part in range(parts)]


def split_groups(starts: NDArray[np.int64], threads: int) -> list[slice]:
    """Runs of whole groups with about equally many rows, where group g has rows `starts[g]:starts[g + 1]`."""
    groups, rows = len(starts) - 1, int(starts[-1])
    size = min(max(rows // (4 * threads), MIN_ROWS), MAX_ROWS)
    if rows <= size:
        return [slice(0, groups)] if groups else []
    cuts = {0, groups, *np.searchsorted(starts, np.arange(size, rows, size)).tolist()}
    return [slice(first, stop) for first, stop in pairwise(sorted(cuts))]
