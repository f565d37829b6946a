"""Against what three releases of Ultralytics answered, through their label loader and their validator."""

import math

import numpy as np
import pytest

from deteval import evaluate
from deteval.engine.curves import CONFIDENCE_GRID
from deteval.engine.matches import Cell
from tests.support.federated import federated_scenes
from tests.support.recorded import SEEDS, huddled_scenes, recording, yolov5_on_coco128

RELEASES = {
    "8.4.36": dict(protocol="ultralytics-legacy"),
    "8.4.100": dict(protocol="ultralytics", matching="best-only"),
    "8.4.176": dict(protocol="ultralytics"),
}


def assert_as_recorded(truth, predictions, release, name):
    expected = recording(f"ultralytics-{release}")["answers"][name]
    result = evaluate(truth, predictions, **RELEASES[release])
    assert {name: result.metrics[name] for name in expected["metrics"]} == pytest.approx(expected["metrics"], abs=1e-14)
    per_class = {str(row["id"]): row["AP"] for row in result.per_class if row["objects"]}
    assert per_class == pytest.approx(expected["AP"], abs=1e-14)


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("seed", SEEDS)
def test_scenes(release, seed):
    assert_as_recorded(*huddled_scenes(seed), release, str(seed))


@pytest.mark.parametrize("release", RELEASES)
def test_a_real_detector(release, datasets):
    assert_as_recorded(*yolov5_on_coco128(datasets), release, "coco128")


@pytest.mark.parametrize(
    "rule",
    [
        {"matching": "best-only"},
        {"interpolation": "trapezoid-legacy"},
        {"duplicate_objects": "count"},
        {"crowds": "ignore"},
        {"strict_threshold": True},
    ],
    ids=str,
)
def test_the_scenes_would_show_a_wrong_rule(rule):
    answers = recording("ultralytics-8.4.176")["answers"]
    scores = {seed: evaluate(*huddled_scenes(seed), protocol="ultralytics", **rule).metrics["mAP"] for seed in SEEDS}
    assert sum(abs(score - answers[str(seed)]["metrics"]["mAP"]) > 1e-6 for seed, score in scores.items()) >= 3


@pytest.mark.kernels
@pytest.mark.parametrize("protocol", ["ultralytics", "coco", "lvis"])
@pytest.mark.parametrize("seed", range(6))
def test_rates_are_numpys_interpolation_whatever_is_ignored_or_capped(protocol, seed):
    truth, found = federated_scenes(seed)
    rng = np.random.default_rng(seed)
    found = [row | {"score": rng.choice([0, 1, CONFIDENCE_GRID[500], rng.random(), rng.random()])} for row in found]
    curves = evaluate(truth, found, protocol=protocol, caps=2 if seed % 2 else None).curves
    labels = np.flatnonzero(curves.objects[:, 0])
    for label, precision, recall in zip(labels, *curves.rates_by_confidence()[labels].swapaxes(0, 1), strict=True):
        scores, hits, misses = curves.raw_curve(label, Cell(0))
        if len(scores):
            assert (precision == np.interp(-CONFIDENCE_GRID, -scores, hits / (hits + misses), left=1)).all()
            assert (recall == np.interp(-CONFIDENCE_GRID, -scores, hits / curves.objects[label, 0], left=0)).all()
        else:
            assert not precision.any()
            assert not recall.any()


@pytest.mark.parametrize("rescale", [lambda score: 100 * score, lambda score: score - 1], ids=["percent", "negative"])
def test_scores_beyond_the_cut_offs_have_no_operating_point(rescale):
    truth, found = federated_scenes(3)
    metrics = evaluate(truth, [row | {"score": rescale(row["score"])} for row in found], protocol="ultralytics").metrics
    assert metrics["mAP"] == evaluate(truth, found, protocol="ultralytics").metrics["mAP"]
    assert math.isnan(metrics["precision"])
    assert math.isnan(metrics["recall"])


def test_small_normalised_boxes_are_not_drowned_by_the_epsilon():
    box = {"image_id": 1, "category_id": 1, "bbox": [0.5, 0.5, 4 / 4096, 4 / 4096]}
    truth = {"images": [{"id": 1}], "categories": [{"id": 1}], "annotations": [box]}
    result = evaluate(truth, [{**box, "score": 0.9}], protocol="ultralytics")
    assert result.metrics["mAP"] == pytest.approx(0.995)
