"""The default thread count follows the CPUs that the process may really use."""

import os
import subprocess
import sys

import pytest

from deteval._system import parallel
from deteval._system.parallel import thread_count
from tests.support import ROOT
from tests.support.formats import write_files


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """One with 12 CPUs, whose control groups are the files given."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(12), raising=False)
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(parallel, "MEMBERSHIPS", tmp_path / "self")
    monkeypatch.setattr(parallel, "CGROUPS", tmp_path)
    monkeypatch.setattr(parallel, "_quota", parallel._quota.__wrapped__)
    return lambda files: write_files(tmp_path, files)


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 12),
        ({"self": "0::/\n", "cpu.max": "max 100000\n"}, 12),
        ({"self": "0::/\n", "cpu.max": "250000 100000\n"}, 3),
        ({"self": "0::/\n", "cpu.max": "10000 100000\n"}, 1),
        ({"self": "0::/\n", "cpu.max": "6400000 100000\n"}, 12),
        ({"self": "0::/pod/job\n", "pod/cpu.max": "400000 100000\n", "pod/job/cpu.max": "max 100000\n"}, 4),
        ({"self": "0::/pod/job\n", "pod/cpu.max": "400000 100000\n", "pod/job/cpu.max": "200000 100000\n"}, 2),
        ({"self": "3:cpuset:/x\n2:cpu,cpuacct:/docker/1f\n0::/\n", **version_1("cpu", 500_000)}, 5),
        ({"self": "1:cpu:/job\n", **version_1("cpu", -1), **version_1("cpu/job", 600_000)}, 6),
        ({"self": "unheard of\n"}, 12),
    ],
)
def test_a_quota(machine, files, expected):
    machine(files)
    assert thread_count(None) == expected


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"LOCAL_WORLD_SIZE": "4", "LOCAL_RANK": "1", "WORLD_SIZE": "64"}, 3),
        ({"LOCAL_WORLD_SIZE": "4", "SLURM_STEP_TASKS_PER_NODE": "1(x16)"}, 3),
        ({"LOCAL_RANK": "0", "WORLD_SIZE": "6"}, 2),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "2"}, 6),
        ({"SLURM_STEP_TASKS_PER_NODE": "3(x20),4"}, 3),
        ({"LOCAL_WORLD_SIZE": "999"}, 1),
        ({"LOCAL_WORLD_SIZE": "0", "LOCAL_SIZE": "large"}, 12),
    ],
)
def test_ranks_on_one_machine_share_its_cpus(machine, environment, expected):
    os.environ.update(environment)
    assert (thread_count(None), thread_count(7)) == (expected, 7)


@pytest.mark.skipif(sys.platform != "linux", reason="needs affinity")
def test_affinity_counts_whenever_it_is_set():
    program = """
import os
from deteval._system.parallel import thread_count
thread_count(None)
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
print(thread_count(None))
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True) == "1\n"
