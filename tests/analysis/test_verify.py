import json

import numpy as np
import pytest

import deteval
from deteval.engine import metrics
from tests.support import EXAMPLE, case
from tests.support.scenes import random_scenes
from tests.support.shapes import SCENES


@pytest.mark.parametrize(
    "options",
    [{}, {"class_agnostic": True}, {"caps": None}, {"iou_thresholds": 0.3, "size_ranges": {"tiny": (0, 300)}}],
)
def test_valid_input_is_identical(options):
    truth, results = random_scenes(6)
    subset = {"image_ids": [image["id"] for image in truth["images"][:4]], "classes": [truth["categories"][0]["id"]]}
    assert deteval.verify(truth, results, **options).verdict == "identical"
    assert deteval.verify(truth, results, **options, **subset).verdict == "identical"


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("ann_id_zero", {}, "id 0"),
        ("ann_id_duplicate", {}, "repeats annotation ids"),
        ("missing_area", {}, "KeyError: 'area'"),
        ("empty_results", {}, "empty list"),
        ("image_id_str_vs_int", {}, "takes the \"image_id\" '1' for 1"),
        ("numbers_as_strings", {}, "without quotes"),
        ("ann_id_zero", {"format": "coco", "box_format": "xywh"}, "id 0"),
        ("baseline", {"caps": [1, 10, 300]}, "exactly 100"),
    ],
)
def test_a_difference_is_given_its_cause_and_the_cause_is_checked(name, options, cause):
    verification = deteval.verify(*case(name), **options)
    assert verification.verdict == "explained"
    assert cause in " ".join(verification.causes)
    rows = verification.table.to_records()
    assert [row["pycocotools, mended"] for row in rows] == [row["deteval"] for row in rows]
    assert rows[0]["pycocotools"] != rows[0]["deteval"]


def test_a_quoted_flag_and_a_threshold_off_by_rounding_are_explained():
    truth, results = (json.loads(path.read_text()) for path in EXAMPLE)
    assert deteval.verify(truth, results, iou_thresholds=np.arange(0.5, 1, 0.05)).verdict == "explained"
    truth["annotations"][0]["iscrowd"] = "0"
    assert "record 1" in deteval.verify(truth, results).causes[0]


def test_loaded_input_is_said_to_be_compared_as_deteval_read_it():
    verification = deteval.verify(deteval.load_truth(case("ann_id_zero")[0]), case("ann_id_zero")[1])
    assert not verification.as_given
    assert "as deteval read them" in str(verification)
    assert "id 0" in str(verification)


def test_a_fault_of_ours_fails_the_command_even_beside_a_known_cause(deteval_command, monkeypatch):
    assert deteval_command("verify", *EXAMPLE).exit_code == 0
    right = metrics.overall
    monkeypatch.setattr(metrics, "overall", lambda *arguments: right(*arguments) - 1e-15)
    for inputs in EXAMPLE, case("ann_id_zero"):
        run = deteval_command("verify", *inputs, "--json")
        assert (run.exit_code, json.loads(run.stdout)["verdict"]) == (1, "unexplained")


def test_rules_that_pycocotools_lacks_are_refused():
    with pytest.raises(deteval.InputError, match="no rule like flagged"):
        deteval.verify(*EXAMPLE, flagged="ignore")
    with pytest.raises(deteval.InputError, match="does not score rotated boxes"):
        deteval.verify(*SCENES["rotated"](7), geometry="rotated")


@pytest.mark.parametrize("geometry", ["mask", "keypoints"])
@pytest.mark.parametrize("with_boxes", [False, True])
def test_masks_and_keypoints(geometry, with_boxes):
    truth, results = SCENES[geometry](7, with_boxes)
    as_given = deteval.verify(truth, results, geometry=geometry)
    loaded = deteval.verify(deteval.load_truth(truth, geometry=geometry), results, geometry=geometry)
    assert (as_given.verdict, as_given.as_given, loaded.verdict, loaded.as_given) == (
        "identical",
        True,
        "identical",
        False,
    )
    del truth["annotations"][0]["id"]
    assert deteval.verify(truth, results, geometry=geometry).verdict == "explained"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"keypoint_sigmas": [0.3] * 17}, None),
        ({"caps": [50]}, "exactly 20"),
        ({"class_agnostic": True}, "matches no pose"),
    ],
)
def test_other_rules_for_keypoints(options, cause):
    verification = deteval.verify(*SCENES["keypoints"](7), geometry="keypoints", **options)
    assert verification.verdict == ("explained" if cause else "identical")
    assert cause is None or cause in " ".join(verification.causes)


def test_it_is_saved_like_any_result(tmp_path):
    deteval.verify(*EXAMPLE).save(tmp_path / "verdict.json")
    assert json.loads((tmp_path / "verdict.json").read_text())["verdict"] == "identical"
