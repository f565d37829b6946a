"""`install()`, and `python -m deteval.compat`."""

import importlib
import importlib.util
import os
import subprocess
import sys
from multiprocessing import spawn

import pytest

import deteval
from deteval import compat
from tests.support import EXAMPLE, ROOT, case
from tests.support.faces import REAL

PROGRAM = """
import sys
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
import neighbour

if __name__ == "__main__":
    truth = COCO(sys.argv[1])
    run = COCOeval(truth, truth.loadRes(sys.argv[2]), "bbox")
    run.evaluate(), run.accumulate(), run.summarize()
    print(COCOeval.__module__, sys.argv[3:], run.stats[0])
    sys.exit(5)
"""


def test_install_is_reversible():
    before = dict(sys.modules)
    with compat.install():
        import pycocotools.mask
        from pycocotools import cocoeval
        from pycocotools.coco import COCO, _isArrayLike, maskUtils

        assert maskUtils is pycocotools.mask and _isArrayLike([])
        assert (COCO, cocoeval.COCOeval, cocoeval.Params) == (compat.COCO, compat.COCOeval, compat.Params)
        assert pycocotools.mask is before["pycocotools.mask"] and pycocotools.mask.encode is compat.mask.encode
        assert all(map(importlib.util.find_spec, ["pycocotools", "faster_coco_eval", "lvis"]))
        with compat.install():
            pass
        assert importlib.import_module("pycocotools.coco").COCO is compat.COCO
    assert sys.modules == before
    assert importlib.import_module("pycocotools").coco.COCO is REAL.COCO
    compat.uninstall()


def test_what_is_not_provided_fails_to_import():
    with compat.install():
        for name in "faster_coco_eval.extra", "lvis.vis":
            with pytest.raises(ImportError):
                importlib.import_module(name)


def test_verify_still_reaches_the_real_pycocotools():
    with compat.install():
        verification = deteval.verify(*case("ann_id_zero"))
        assert importlib.import_module("pycocotools.coco").COCO is compat.COCO
    assert verification.verdict == "explained"
    assert verification.table["pycocotools"][0] == pytest.approx(0.626, abs=1e-3)


def launch(folder, *arguments):
    command = [sys.executable, "-m", "deteval.compat", *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(("folder", "how"), [(".", ["project/train.py"]), ("project", ["-m", "train"])])
def test_a_program_runs_unchanged(tmp_path, folder, how):
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "train.py").write_text(PROGRAM)
    (tmp_path / "project" / "neighbour.py").touch()
    done = launch(tmp_path / folder, *how, *EXAMPLE, "--help")
    assert done.returncode == 5, done.stderr
    assert (
        done.stdout.splitlines()[-1]
        == f"deteval.compat.cocoeval ['--help'] {deteval.evaluate(*EXAMPLE).metrics['mAP']}"
    )


SPAWNING = """
import multiprocessing, os, sys
from pycocotools.coco import COCO

class Index(COCO):
    pass

def count(index):
    return len(index.anns)

if __name__ == "__main__":
    with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
        print(os.path.isabs(__file__), pool.apply_async(count, [Index(sys.argv[2])]).get(60))
"""


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_subclass_can_be_sent_to_a_fresh_child(tmp_path, method):
    (tmp_path / "train.py").write_text(SPAWNING)
    done = launch(tmp_path, "train.py", method, EXAMPLE[0])
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1] == f"True {len(compat.COCO(EXAMPLE[0]).anns)}"


def test_children_are_left_alone_after_uninstalling():
    usual = spawn.get_preparation_data
    with compat.install():
        assert spawn.get_preparation_data is not usual
    assert spawn.get_preparation_data is usual


def test_a_missing_script_is_named(tmp_path):
    done = launch(tmp_path, "absent.py")
    assert done.returncode == 2 and "There is no script 'absent.py'" in done.stderr
