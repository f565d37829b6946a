"""The confusion matrix, calibration, worst images and label errors, and the command that shows them."""

import contextlib
import io
import json

import numpy as np
import pytest
from pycocotools import mask
from sklearn.calibration import calibration_curve

import deteval
from deteval.analysis.confusion import confusion_matrix
from deteval.analysis.errors import find_errors
from deteval.analysis.outcomes import Outcomes
from deteval.analysis.reliability import calibration
from deteval.analysis.review import label_errors, worst_images
from tests.support import EXAMPLE, case, note_codes
from tests.support.analysis import PROTOCOLS, finding, grid_truth, labelled_scenes
from tests.support.scenes import random_scenes

every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS, ids=lambda protocol: protocol.name)


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(10))
def test_the_nearest_objects_are_those_of_all_pairs(seed):
    result = deteval.evaluate(*random_scenes(seed, images=2, objects=150), crowds="count")
    (truth, predictions), outcomes = result.inputs, Outcomes(result, None, None)
    near = outcomes.nearest(np.ones(len(predictions), bool), np.ones(len(truth), bool))
    overlaps = mask.iou(predictions.boxes.values[near.rows], truth.boxes.values, [0] * len(truth))
    overlaps *= predictions.image[near.rows, None] == truth.image
    is_own = predictions.label[near.rows, None] == truth.label
    for rows, found, pairs in (
        (near.own, near.own_overlap, overlaps * is_own),
        (near.other, near.other_overlap, overlaps * ~is_own),
    ):
        np.testing.assert_array_equal(found, pairs.max(axis=1))
        np.testing.assert_array_equal(rows, np.where(found > 0, pairs.argmax(axis=1), -1))


@every_protocol
@pytest.mark.parametrize("seed", [0, 4, 5])
def test_the_counts_add_up_to_those_of_the_evaluation(protocol, seed):
    truth, results = labelled_scenes(seed)
    result = deteval.evaluate(truth, results, protocol=protocol)
    kept = deteval.evaluate(truth, [each for each in results if each["score"] >= 0.3], protocol=protocol).per_class
    found = find_errors(result, score=0.3)
    assert (found.worst_images["FP"].sum(), found.worst_images["FN"].sum()) == (kept["FP"].sum(), kept["FN"].sum())
    if not protocol.class_agnostic:
        matrix = found.confusion.matrix
        assert matrix.diagonal().tolist() == [*kept["TP"], 0]
        assert matrix.sum(axis=1)[:-1].tolist() == kept["objects"].tolist()
        assert matrix.sum(axis=0)[:-1].tolist() == (kept["TP"] + kept["FP"]).tolist()
        assert sorted(found.confusion.cells["count"]) == sorted(matrix[matrix > 0])
    json.dumps(found.to_dict(), allow_nan=False)
    assert "Fixing one kind" in repr(found)

    finder, partners = Outcomes(result, None, None).finder, result.partners(result.cell())
    assert partners[finder[finder >= 0]].tolist() == np.flatnonzero(finder >= 0).tolist()


def detection(label, x, score, image=1):
    return {"image_id": image, "category_id": label, "bbox": [x, 0, 50, 50], "score": score}


def test_confusion_keeps_hits_and_pairs_the_rest():
    results = [detection(2, 100, 0.9), detection(1, 100, 0.8), detection(1, 210, 0.7), detection(3, 200, 0.6)]
    result = deteval.evaluate(grid_truth(images=1, classes=3), results)
    assert confusion_matrix(result).matrix.tolist() == [[1, 0, 0, 0], [1, 0, 0, 0], [0, 0, 0, 1], [0, 1, 1, 0]]
    assert confusion_matrix(result, iou=0.83).pairs.to_records() == [
        {"true_id": 2, "true": "class 2", "predicted_id": 3, "predicted": "class 3", "count": 1, "share": 1}
    ]
    assert confusion_matrix(result, score=0.85).to_pandas().loc["class 1", "class 2"] == 1
    with pytest.raises(deteval.InputError, match="class-agnostic"):
        confusion_matrix(deteval.evaluate(*EXAMPLE, class_agnostic=True))


def test_many_classes_print_as_pairs():
    results = [detection(1200, 700, 0.9, image) for image in (1, 2)] + [detection(5, 100, 0.9)]
    lines = repr(confusion_matrix(deteval.evaluate(grid_truth(images=2, classes=1200), results))).splitlines()
    assert len(lines) == 5 and lines[3].split() == ["class", "7", "class", "1200", "2", "1.000"]


def test_calibration_agrees_with_scikit_learn_and_hotcoco():
    import hotcoco

    result = deteval.evaluate(*EXAMPLE)
    found, detections = calibration(result, bins=7), result.detections()
    precision, scores = calibration_curve(detections["outcome"] == "true positive", detections["score"], n_bins=7)
    filled = found.bins.take(found.bins["detections"] > 0)
    np.testing.assert_allclose([filled["precision"], filled["mean_score"]], [precision, scores])
    with contextlib.redirect_stdout(io.StringIO()):
        index = hotcoco.COCO(str(EXAMPLE[0]))
        run = hotcoco.COCOeval(index, index.loadRes(str(EXAMPLE[1])), "bbox")
        run.evaluate()
    theirs = run.calibration(n_bins=7)
    assert (found.ece, found.mce) == pytest.approx((theirs["ece"], theirs["mce"]))
    assert {row["name"]: row["ece"] for row in found.per_class} == pytest.approx(theirs["per_category"])


def test_scores_that_are_not_probabilities():
    result = deteval.evaluate(grid_truth(images=1), [detection(1, 100, 7.5), detection(1, 200, 3)])
    with pytest.raises(deteval.InputError, match="not probabilities"):
        calibration(result)
    found = find_errors(result)
    assert found.calibration is None and note_codes(found) == ["not-probabilities"]
    assert found.label_errors["suspicion"].tolist() == [0.5]


def test_worst_images():
    truth = grid_truth(images=3)
    results = [*finding(truth, lambda each: each["image_id"] < 3), detection(1, 900, 0.9, 2), detection(1, 900, 0.1)]
    table = worst_images(deteval.evaluate(truth, results))
    assert [(row["image_id"], row["FP"], row["FN"]) for row in table] == [(3, 0, 2), (2, 1, 0)]


def test_planted_label_errors_are_found_and_duplicates_are_not():
    truth = grid_truth(images=5)
    results = [*finding(truth, bool), detection(1, 102, 0.99, 5), detection(1, 100, 0.6, 2)]
    truth["annotations"][2]["category_id"] = 2
    truth["annotations"].pop(0)
    table = label_errors(deteval.evaluate(truth, results))
    assert [
        (row["kind"], row["image_id"], row["class"], row["labelled_as"], row["object_record"]) for row in table
    ] == [
        ("missing label", 1, "class 1", None, None),
        ("wrong class", 2, "class 1", "class 2", 2),
    ]


def test_without_boxes():
    result = deteval.evaluate(*EXAMPLE)
    bare = deteval.Result.of(result.matches)
    assert calibration(bare).ece == calibration(result).ece and worst_images(bare) == worst_images(result)
    with pytest.raises(deteval.InputError, match="keep_boxes"):
        find_errors(bare)


@pytest.mark.kernels
@pytest.mark.parametrize(
    "name", ["no_gt_at_all", "empty_results", "class_without_gt", "string_image_ids", "negative_size"]
)
def test_the_command_on_unusual_input(name, deteval_command, tmp_path):
    assert "Fixing one kind" in deteval_command("errors", *case(name), "--tables", tmp_path, "--slice", "size").stdout
    assert len(list(tmp_path.glob("*.csv"))) == 8
    assert json.loads(deteval_command("errors", *case(name), "--json").stdout)["breakdown"]["iou"] == 0.5


def test_the_commands_options(deteval_command):
    outcome = deteval_command("errors", *EXAMPLE, "--json", "--iou", 0.75, "--score", 0.6, "--bins", 4)
    expected = find_errors(deteval.evaluate(*EXAMPLE), iou=0.75, score=0.6, bins=4).to_dict()
    assert json.loads(outcome.stdout) | {"notes": []} == expected
    for bad in ("--background-iou", 0.7), ("--bins", 0), ("--score", "nan"), ("--slice", "nothing"):
        assert deteval_command("errors", *EXAMPLE, *bad).exit_code == 2
