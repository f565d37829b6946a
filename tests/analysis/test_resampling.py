"""Weighted curves equal those of literally duplicated images."""

import numpy as np
import pytest

import deteval
from deteval.analysis.intervals import values_of
from deteval.analysis.resampling import Reweighted
from deteval.engine.metrics import metrics_of
from tests.support.analysis import PROTOCOLS, grid_truth, labelled_scenes, repeated
from tests.support.reference import run_pycocotools
from tests.support.shapes import SCENES

pytestmark = pytest.mark.kernels


def reweighted(result, weights):
    return Reweighted(result.curves, metrics_of(result.protocol))(np.array(weights, np.int32))


@pytest.mark.parametrize("protocol", PROTOCOLS, ids=lambda protocol: protocol.name)
@pytest.mark.parametrize("seed", range(8))
def test_weights_equal_duplicated_images(protocol, seed):
    truth, results = labelled_scenes(seed)
    result, metrics = deteval.evaluate(truth, results, protocol=protocol), metrics_of(protocol)
    weights = np.random.default_rng(seed).choice([0, 1, 1, 2, 3, 9], (3, len(truth["images"])))
    for row, found in zip(weights, reweighted(result, weights), strict=True):
        copies = dict(zip(result.matches.images.ids.tolist(), row, strict=True))
        expected = values_of(deteval.evaluate(*repeated(truth, results, copies), protocol=protocol), metrics)
        expected[[index for index, metric in enumerate(metrics) if metric.kind == "operating point"]] = np.nan
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("geometry", SCENES)
@pytest.mark.parametrize("seed", range(3))
def test_weights_equal_duplicated_images_in_every_geometry(geometry, seed):
    truth, results = SCENES[geometry](seed)
    result = deteval.evaluate(truth, results, geometry=geometry)
    weights = np.random.default_rng(seed).choice([0, 1, 2, 3], len(truth["images"]))
    copies = dict(zip(result.matches.images.ids.tolist(), weights, strict=True))
    copied = deteval.evaluate(*repeated(truth, results, copies), geometry=geometry)
    expected = values_of(copied, metrics_of(result.protocol))
    np.testing.assert_allclose(reweighted(result, [weights])[0], expected, rtol=0, atol=1e-12)


def test_a_tied_run_repeats_as_a_block():
    """Hit, miss, hit, miss. Weights on the rows would give hit, hit, miss, miss, and an AP of 1."""
    truth = grid_truth(images=1, classes=1)
    results = [{"image_id": 1, "category_id": 1, "bbox": [x, 0, 50, 50], "score": 0.5} for x in (100, 300)]
    for annotation in truth["annotations"]:
        annotation |= {"area": 2500, "iscrowd": 0}
    found = reweighted(deteval.evaluate(truth, results), [[2]])[0, 0]
    assert found == pytest.approx((51 + 50 * 2 / 3) / 101)
    assert found == pytest.approx(run_pycocotools(*repeated(truth, results, {1: 2})).stats[0])


def test_no_detections_and_no_draws():
    found = reweighted(deteval.evaluate(grid_truth(images=2), []), [[1, 2], [0, 0]])
    assert found[0, 0] == 0 and np.isnan(found[1]).all()
