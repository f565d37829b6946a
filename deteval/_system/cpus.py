"""How many CPUs this process should use: those that it may, shared with the other ranks on its machine."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from math import ceil
from pathlib import Path, PurePosixPath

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
