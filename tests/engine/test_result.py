"""What a result holds, how it prints, and how it is stored."""

import csv
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import deteval
from deteval import InputError
from deteval._system import files
from deteval.engine.curves import Curves
from tests.support import EXAMPLE, FIXTURES, case
from tests.support.reference import run_pycocotools
from tests.support.scenes import random_scenes

HOSTILE = "=1+1 <b>\x1b[31m"


@pytest.fixture(scope="module")
def result():
    return deteval.evaluate(*EXAMPLE)


@pytest.fixture(scope="module")
def hostile_result():
    truth = json.loads(EXAMPLE[0].read_text())
    truth["categories"][0]["name"] = HOSTILE
    return deteval.evaluate(truth, EXAMPLE[1])


def test_the_twelve_names_in_order(result):
    sizes = ["small", "medium", "large"]
    precision = ["mAP", "mAP50", "mAP75", *(f"mAP_{size}" for size in sizes)]
    assert list(result.metrics) == [*precision, "mAR1", "mAR10", "mAR100", *(f"mAR_{size}" for size in sizes)]


def test_each_class_has_the_ap_of_evaluating_it_alone():
    truth, results = random_scenes(6)
    for row in deteval.evaluate(truth, results).per_class:
        stats = run_pycocotools(truth, results, catIds=[row["id"]]).stats
        assert np.nan_to_num([row[key] for key in ("AP", "AP50", "AP75", "AR")], nan=-1).tolist() == [
            *stats[:3],
            stats[8],
        ]


def test_counts_outcomes_and_the_raw_curve_agree(result):
    detections = result.detections()
    for row in result.per_class:
        outcomes = detections["outcome"][detections["class_id"] == row["id"]].tolist()
        assert (outcomes.count("true positive"), outcomes.count("false positive")) == (row["TP"], row["FP"])
        curve = result.pr_curve(row["name"])
        assert curve[-1]["recall"] == row["TP"] / (row["TP"] + row["FN"])
        assert curve[-1]["precision"] == row["TP"] / (row["TP"] + row["FP"])
    assert (detections["overlap"][detections["outcome"] == "true positive"] >= 0.5).all()


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.sampled_from([{}, {"protocol": "voc12"}, {"caps": 4, "cap_scope": "class"}]))
def test_a_table_cut_to_some_images_is_the_table_of_that_subset(seed, rules):
    scenes = random_scenes(seed)
    matches = deteval.evaluate(*scenes, **rules).matches
    chosen = np.arange(len(matches.images)) % 3 > 0
    expected = deteval.evaluate(*scenes, image_ids=matches.images.ids[chosen], **rules)
    np.testing.assert_array_equal(
        Curves.of(matches.take_images(np.flatnonzero(chosen))).precision, expected.curves.precision
    )


@pytest.mark.parametrize("inputs", [EXAMPLE, case("no_gt_at_all"), case("dense_150")])
def test_json_is_read_back_whole(tmp_path, inputs):
    result = deteval.evaluate(*inputs, size_ranges={"big": (100, None)})
    result.save(tmp_path / "result.json")
    loaded = deteval.load_result(tmp_path / "result.json")
    assert (loaded.to_dict(), str(loaded), loaded.protocol) == (result.to_dict(), str(result), result.protocol)
    assert loaded.deteval_version == deteval.__version__


def test_stored_results_of_format_1_still_open():
    stored = json.loads((FIXTURES / "stored" / "result-1.json").read_text())
    loaded = deteval.load_result(FIXTURES / "stored" / "result-1.json")
    assert (loaded.metrics, loaded.per_class.to_records()) == (stored["metrics"], stored["per_class"])
    assert loaded.protocol == deteval.Protocol()
    assert loaded.truth_digest == deteval.evaluate(*EXAMPLE).truth_digest


def test_other_files_are_not_taken_for_results(tmp_path, result):
    (tmp_path / "new.json").write_text(json.dumps(result.to_dict() | {"format_version": 99}))
    for path, message in (tmp_path / "new.json", "newer format"), (EXAMPLE[0], "not written by Result.save"):
        with pytest.raises(InputError, match=message):
            deteval.load_result(path)


def test_csv_has_every_digit_the_protocol_and_the_version(tmp_path, hostile_result):
    hostile_result.save(tmp_path / "result.csv")
    rows = list(csv.DictReader((tmp_path / "result.csv").read_text().splitlines()))
    assert (rows[0]["metric"], float(rows[0]["value"])) == ("mAP", hostile_result.metrics["mAP"])
    assert {(row["protocol"], row["deteval_version"]) for row in rows} == {("coco", deteval.__version__)}
    assert {row["class_name"] for row in rows} == {"", "'" + HOSTILE, "square", "triangle"}


def test_names_stay_text_in_a_terminal_and_a_notebook(hostile_result):
    assert "\x1b" not in str(hostile_result)
    assert "=1+1 &lt;b&gt;" in hostile_result._repr_html_()


def test_a_failed_write_leaves_the_old_file_whole(tmp_path, result, monkeypatch):
    (path := tmp_path / "result.json").write_text("old")

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(files.os, "fsync", full_disk)
    with pytest.raises(InputError, match="No space left"):
        result.save(path)
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("result.json", "old")]


def test_a_result_is_not_saved_over_its_own_input(tmp_path):
    truth = shutil.copy(EXAMPLE[0], tmp_path)
    with pytest.raises(InputError, match="one of the inputs"):
        deteval.evaluate(truth, EXAMPLE[1]).save(truth)


def test_a_result_can_be_pickled(result):
    assert pickle.loads(pickle.dumps(result)).detections() == result.detections()


@pytest.mark.kernels
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "change",
    [
        {"metrics": {"mAP": 1}},
        {"counts": {"images": 1}},
        {"counts": 0.5},
        {"truth_digest": float("nan")},
        {"per_class": [{"id": 1, "name": "disc", "AP": 0.5, "objects": "many"}]},
    ],
    ids=str,
)
def test_a_damaged_result_is_refused_when_read_and_not_when_printed(tmp_path, change):
    (tmp_path / "r.json").write_text(json.dumps(json.loads((FIXTURES / "stored/result-1.json").read_text()) | change))
    with pytest.raises(InputError, match=r"r\.json does not hold"):
        deteval.load_result(tmp_path / "r.json")


@pytest.mark.kernels
@pytest.mark.filterwarnings("error")
def test_names_that_begin_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("~found.json").write_bytes(EXAMPLE[1].read_bytes())
    deteval.evaluate(EXAMPLE[0], "~found.json").save("~result.json")
    assert deteval.load_result("~result.json").counts["detections"] == 75
