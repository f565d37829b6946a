"""Pickled evaluators of every release open whole, and go on."""

import io
import json
import pickle
import subprocess
import sys

import pytest

import deteval
from tests.support import FIXTURES

STORED = FIXTURES / "stored"
EXPECTED = json.loads((STORED / "evaluator-1-pickles.json").read_text())
PICKLES = sorted(STORED.glob("evaluator-*.pickle"))


def expected_of(path):
    return EXPECTED[path.stem.rpartition("-")[2]]


@pytest.mark.parametrize("path", PICKLES, ids=lambda path: path.stem)
def test_a_stored_evaluator_goes_on(path):
    metric, expected = pickle.loads(path.read_bytes()), expected_of(path)
    for each in pickle.loads(pickle.dumps(metric)), metric:
        result = each.compute().to_dict()
        assert (result["metrics"], result["truth_digest"]) == (expected["metrics"], expected["truth_digest"])
        assert [row["name"] for row in result["per_class"]] == expected["classes"]
        each.update(*expected["next_batch"])
        assert each.compute().to_dict()["metrics"] == expected["next_metrics"]


@pytest.mark.parametrize("version", [1, 2])
def test_it_opens_in_a_process_that_has_not_imported_deteval(version):
    path = STORED / f"evaluator-{version}-file.pickle"
    program = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb')).compute().metrics['mAP'])"
    run = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True, check=True)
    assert float(run.stdout) == expected_of(path)["metrics"]["mAP"]


@pytest.mark.parametrize("path", PICKLES, ids=lambda path: path.stem)
def test_a_new_pickle_names_only_the_public_class(path):
    named = set()

    class Recording(pickle.Unpickler):
        def find_class(self, module, name):
            named.add((module, name))
            return super().find_class(module, name)

    Recording(io.BytesIO(pickle.dumps(pickle.loads(path.read_bytes())))).load()
    assert {each for each in named if not each[0].startswith("numpy")} == {("deteval", "Evaluator")}


def test_a_pickle_of_a_later_version_is_refused():
    state = deteval.Evaluator().__getstate__() | {"format_version": 99}
    with pytest.raises(deteval.InputError, match="newer deteval"):
        deteval.Evaluator().__setstate__(state)
