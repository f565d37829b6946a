"""Against the devkit's rules, written out slowly, and against published values."""

import json
import math
import shutil
from itertools import accumulate

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deteval import Protocol, evaluate, load_predictions, load_truth
from tests.support.scenes import random_scenes

MATLAB_TENTHS = [k * 0.1 for k in range(5)] + [0.5] + [1 - k * 0.1 for k in range(4, -1, -1)]  # from both ends
# The Python ports of the devkit differ from it in these two rules.
PORTED = dict(strict_threshold=True, recall_points=np.arange(0, 1.1, 0.1))


def overlap(a, b):
    width, height = (min(a[i] + a[i + 2], b[i] + b[i + 2]) - max(a[i], b[i]) + 1 for i in (0, 1))
    if width <= 0 or height <= 0:
        return 0
    return width * height / ((a[2] + 1) * (a[3] + 1) + (b[2] + 1) * (b[3] + 1) - width * height)


def slow_curve(objects, detections, threshold):
    """(recall, precision) after each detection of one class that counts."""
    taken, outcomes = set(), []
    for detection in sorted(detections, key=lambda row: -row["score"]):
        here = [row for row in objects if row["image_id"] == detection["image_id"]]
        best = max(here, key=lambda row: overlap(detection["bbox"], row["bbox"]), default=None)
        if best is None or overlap(detection["bbox"], best["bbox"]) < threshold:
            outcomes.append(False)
        elif not best["ignore"]:
            outcomes.append(best["id"] not in taken)
            taken.add(best["id"])
    wanted = sum(not row["ignore"] for row in objects)
    return [(hits / wanted, hits / seen) for seen, hits in enumerate(accumulate(outcomes), 1)]


def slow_average_precision(curve, protocol):
    def best_from(recall):
        return max((precision for reached, precision in curve if reached >= recall), default=0)

    if protocol == "voc07":
        return list(accumulate(best_from(recall) / 11 for recall in MATLAB_TENTHS))[-1]
    recalls = sorted({0, 1, *(recall for recall, _ in curve)})
    return np.sum(np.diff(recalls) * [best_from(recall) for recall in recalls[1:]])


@pytest.mark.kernels
@settings(max_examples=200)
@given(st.integers(0, 2**32), st.sampled_from(["voc07", "voc12"]), st.sampled_from([0.5, 0.5, 0.25, 0.75]))
def test_random_scenes_to_the_bit(seed, protocol, threshold):
    truth, results = random_scenes(seed, images=3)
    for row in truth["annotations"]:
        row["ignore"], row["iscrowd"] = row["iscrowd"], 0
    if seed % 2:  # sides of 16, 32 and 64 pixels, counted inclusively, put overlaps right on the thresholds
        for row in *truth["annotations"], *results:
            row["bbox"] = [*row["bbox"][:2], *(max(side - 1, 0) for side in row["bbox"][2:])]
    result = evaluate(truth, results, protocol=protocol, iou_thresholds=threshold)
    expected = {}
    for label in sorted({row["category_id"] for row in truth["annotations"] if not row["ignore"]}):
        own = ([row for row in rows if row["category_id"] == label] for rows in (truth["annotations"], results))
        expected[label] = slow_average_precision(slow_curve(*own, threshold), protocol)
    assert {row["id"]: row["AP"] for row in result.per_class if row["objects"]} == expected
    assert result.metrics["mAP"] == np.mean([*expected.values()]) if expected else math.isnan(result.metrics["mAP"])


@pytest.mark.parametrize(("found", "points"), [(3, 3), (6, 7), (7, 8)])
def test_only_three_tenths_falls_short_of_its_point_on_the_2007_grid(found, points):
    rows = [{"image_id": image, "category_id": 1, "bbox": [1, 1, 9, 9], "score": 1} for image in range(10)]
    result = evaluate({"annotations": rows}, rows[:found], protocol="voc07")
    assert result.metrics["mAP"] == pytest.approx(points / 11)


def published(folder, *words):
    """The entry of a data set's reference values whose title has these words."""
    entries = json.loads((folder / "expected.json").read_text())
    (entry,) = (entry for title, entry in entries.items() if all(word in f"{title} " for word in words))
    return entry


def by_name(result):
    return {row["name"]: row["AP"] for row in result.per_class if row["objects"]}


def test_yolov2_on_the_2007_test_set(datasets, tmp_path):
    folder = datasets / "voc2007-test-yolov2"
    shutil.unpack_archive(folder / "Annotations.tar.gz", tmp_path, filter="data")
    truth = load_truth(next(tmp_path.rglob("*.xml")).parent)
    predictions = load_predictions(folder / "results", truth)
    for protocol, rules, expected in (
        ("voc07", PORTED, published(folder, "PUBLISHED")),
        ("voc12", {"strict_threshold": True}, published(folder, "all-point")),
    ):
        result = evaluate(truth, predictions, protocol=protocol, **rules)
        assert (result.metrics["mAP"], by_name(result)) == (expected["mAP"], expected["per_class"])
    assert evaluate(truth, predictions, protocol="voc07", **PORTED).metrics["mAP"] == 0.7218680971856412


@pytest.mark.parametrize(
    ("protocol", "key"),
    [(Protocol.of("voc07").replace(recall_points=np.linspace(0, 1, 11)), "mAP_11_point"), ("voc12", "mAP_all_point")],
    ids=["11-point", "all-point"],
)
class TestPadilla:
    """Padilla's evaluator has NumPy's grid, and adds the same terms in another order."""

    @pytest.mark.parametrize("iou", [0.1, 0.3, 0.5, 0.75])
    def test_seven_images(self, datasets, protocol, key, iou):
        folder = datasets / "padilla-7img"
        options = dict(box_format="xywh", truth_box_format="xywh", protocol=protocol, iou_thresholds=iou)
        result = evaluate(folder / "groundtruths", folder / "detections", **options)
        assert result.metrics["mAP"] == pytest.approx(published(folder, f"IoU {iou} ")[key], abs=1e-15)

    @pytest.mark.parametrize("iou", [0.5, 0.75])
    def test_cats(self, datasets, protocol, key, iou):
        folder = datasets / "padilla-toy-cats"
        options = dict(box_format="xyxy", protocol=protocol, iou_thresholds=iou)
        result = evaluate(folder / "gts_vocpascal_format", folder / "dets_classname_abs_xyx2y2", **options)
        assert result.metrics["mAP"] == pytest.approx(published(folder, f"IoU {iou} ")[key], abs=1e-15)


def test_cartucho(datasets):
    folder = datasets / "cartucho-85"
    options = dict(box_format="xyxy", truth_box_format="xyxy", protocol="voc12")
    result = evaluate(folder / "ground-truth", folder / "detection-results", **options)
    expected = published(folder, "Cartucho")
    assert result.metrics["mAP"] == pytest.approx(expected["mAP"], abs=1e-15)
    assert {name: round(100 * value, 2) for name, value in by_name(result).items()} == expected["per_class_percent"]
