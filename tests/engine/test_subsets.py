"""A subset by any field is scored as pycocotools scores a size range."""

import numpy as np
import pytest

import deteval
from deteval.engine.curves import Curves
from deteval.engine.matching import match
from deteval.engine.subsets import Range, Subset
from tests.support.reference import run_pycocotools
from tests.support.scenes import random_scenes


@pytest.mark.parametrize("outside", ["ignore", "count"])
@pytest.mark.parametrize("seed", range(8))
def test_a_subset_by_a_field(seed, outside):
    truth, found = random_scenes(seed, objects=80)
    for record in *truth["annotations"], *found:
        record["size"] = record["bbox"][2] * record["bbox"][3]
    for record in truth["annotations"]:
        record["area"] = record["size"]
    objects = deteval.load_truth(truth, fields=["size"])
    predictions = deteval.load_predictions(found, objects, fields=["size"])
    ranges = {"all": (0, 1e10), "low": (0, 1024), "middle": (500, 5000)}
    subsets = tuple(Subset(name, (Range("size", *ends),), outside) for name, ends in ranges.items())
    curves = Curves.of(match(objects, predictions, deteval.Protocol(), subsets=subsets), 1)

    for index, (low, high) in enumerate(ranges.values()):
        if outside == "count":  # to pycocotools, every detection is then inside, and only the objects inside are
            for record in truth["annotations"]:
                record["area"] = 0 if low <= record["size"] <= high else 1e12
            low, high = -1e10, 1e10
        expected = run_pycocotools(truth, found, areaRng=[[low, high]] * 4).eval["precision"][..., 0, :]
        np.testing.assert_array_equal(np.nan_to_num(curves.precision[..., index, :], nan=-1), expected)
