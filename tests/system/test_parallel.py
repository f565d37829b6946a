import json
import multiprocessing
import signal
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest

import deteval
from deteval._system import parallel
from deteval.loaders.parsers import table as table_parser
from tests.support import EXAMPLE, ROOT
from tests.support.formats import SAMPLES
from tests.support.scenes import random_scenes
from tests.support.shapes import mask_scenes


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_outcomes_are_used_in_order_and_few_wait(threads):
    started, used = [], []

    def work(task):
        started.append(task)
        assert len(started) - len(used) <= 3
        time.sleep(task % 3 / 1000)
        return task

    parallel.run_in_order(work, lambda task: used.append(task) or task == 40, range(99), threads, lead=3)
    assert used == list(range(41))


@pytest.mark.parametrize("failure", [ValueError, KeyboardInterrupt])
def test_a_failure_stops_every_thread_and_is_raised(failure):
    done, before = [], threading.active_count()

    def work(task):
        time.sleep(0.001)
        if task == 5:
            raise failure
        done.append(task)

    with pytest.raises(failure):
        parallel.run_all(work, range(5000), 3)
    assert len(done) < 2500
    assert threading.active_count() == before


def test_the_work_is_done_where_no_thread_can_start(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert parallel.run_all(abs, range(-5, 0), 3) == [5, 4, 3, 2, 1]


def every_kind_of_work(seed):
    """Several readers, inputs that all calls share, and an analysis, with tasks small enough to need their threads."""
    formats = [("yolo", "yolo/predict"), ("voc", "voc/results"), ("truth.csv", "predictions.csv")][seed % 3]
    truth, results = random_scenes(seed)
    result, other = (deteval.evaluate(truth, found, threads=3) for found in (results, results[::2]))
    return repr(
        [
            result.to_dict(),
            deteval.evaluate(*(SAMPLES / name for name in formats), threads=3).to_dict(),
            deteval.evaluate(*mask_scenes(seed), geometry="mask", threads=3).to_dict(),
            deteval.compare(result, other, resamples=40).to_dict(),
            deteval.evaluate(*loaded_example(), classes=[1 + seed % 3], threads=3).detections().to_records(),
        ]
    )


@cache
def loaded_example():
    truth = deteval.load_truth(EXAMPLE[0])
    return truth, deteval.load_predictions(EXAMPLE[1], truth)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_evaluations_in_threads_and_after_a_fork(monkeypatch):
    monkeypatch.setattr(parallel, "MIN_ROWS", 3)
    monkeypatch.setattr(table_parser, "BLOCK", 100)  # so that Arrow's own threads have run before the fork
    seeds, interval = range(1, 13), sys.getswitchinterval()
    expected = list(map(every_kind_of_work, seeds))
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(every_kind_of_work, seeds)) == expected
    finally:
        sys.setswitchinterval(interval)
    assert ("ignore", None, Warning, None, 0) not in warnings.filters
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map_async(every_kind_of_work, seeds).get(120) == expected


def test_threads_may_read_one_result_at_once():
    expected = deteval.evaluate(*EXAMPLE).to_dict()
    result = deteval.evaluate(*EXAMPLE)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: result.to_dict(), range(8))) == [expected] * 8


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_ctrl_c_ends_a_run_before_it_has_read_its_file(tmp_path):
    (tmp_path / "dt.json").write_text(json.dumps(json.loads(EXAMPLE[1].read_text()) * 4000))
    program = """
import os, signal, sys
from deteval._system import parallel
from deteval.cli import main, output

def interrupt(step, done, total):
    print(step[:7], done < total // 2, flush=True)
    os.kill(os.getpid(), signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.stderr.isatty, output._Bar.__call__ = lambda: True, lambda _, *state: state[2] > 9 and interrupt(*state)
main()
"""
    arguments = "eval", EXAMPLE[0], tmp_path / "dt.json", "--threads", "2"
    run = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True, cwd=ROOT)
    assert (run.returncode, run.stdout, run.stderr) == (128 + signal.SIGINT, "Reading True\n", "Interrupted.\n")
