"""Against the real `lvis` package, at zero tolerance."""

import copy
import json
from collections import Counter
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lvis import LVIS, LVISEval, LVISResults

from deteval import evaluate
from tests.support.federated import federated_scenes
from tests.support.shapes import coded, mask_scenes

pytestmark = pytest.mark.filterwarnings("ignore:The 'warn' method is deprecated")


def run_lvis(truth, results, cap, geometry):
    with mock.patch.object(LVIS, "_load_json", lambda *_: copy.deepcopy(truth)):
        index = LVIS("")
    kind = {"box": "bbox", "mask": "segm"}[geometry]
    run = LVISEval(index, LVISResults(index, copy.deepcopy(results), max_dets=cap), kind)
    with mock.patch.object(np, "float", float, create=True):
        run.run()
    return run


def best_of_each_class(results, cap):
    seen, kept = Counter(), []
    for row in sorted(results, key=lambda row: -row["score"]):
        seen[row["category_id"]] += 1
        kept += [row] * (seen[row["category_id"]] <= cap)
    return kept


def assert_same_as_lvis(truth, results, protocol, cap=None, geometry="box"):
    result = evaluate(truth, results, protocol=protocol, geometry=geometry, **({"caps": cap} if cap else {}))
    if protocol == "lvis":
        run = run_lvis(truth, results, cap or 300, geometry)
    else:
        run = run_lvis(truth, best_of_each_class(results, cap or 10_000), -1, geometry)
    for name in "precision", "recall":
        ours = np.nan_to_num(getattr(result.curves, name)[..., 0], nan=-1)
        np.testing.assert_array_equal(ours, run.eval[name], strict=True)
    assert np.nan_to_num(list(result.metrics.values()), nan=-1).tolist() == list(run.results.values())
    return result


@pytest.mark.kernels
@settings(max_examples=150)
@given(st.integers(0, 2**32), st.sampled_from(["lvis", "lvis-fixed"]), st.sampled_from([None, 3, 10]))
def test_random_scenes(seed, protocol, cap):
    assert_same_as_lvis(*federated_scenes(seed), protocol, cap)


@pytest.mark.kernels
@settings(max_examples=40)
@given(st.integers(0, 2**32), st.sampled_from(["lvis", "lvis-fixed"]), st.sampled_from([None, 3]), st.booleans())
def test_random_masks(seed, protocol, cap, with_boxes):
    truth, results = mask_scenes(seed, with_boxes, classes=5)
    assert_same_as_lvis(*federated_scenes(seed, (truth, results)), protocol, cap, "mask")


def test_real_masks(datasets):
    truth = json.loads((datasets / "lvis-val100-gt" / "lvis_val_100.json").read_text())
    rng, sizes = np.random.default_rng(0), {image["id"]: (image["height"], image["width"]) for image in truth["images"]}
    results = []
    for row in truth["annotations"] * 2:
        shift = rng.normal(0, 0.08, 2) * row["bbox"][2:]
        rings = [(np.reshape(ring, (-1, 2)) + shift).ravel().tolist() for ring in row["segmentation"]]
        found = {"segmentation": coded(rings, *sizes[row["image_id"]]), "score": round(rng.random(), 3)}
        results.append({"image_id": row["image_id"], "category_id": row["category_id"], **found})
    assert 0.1 < assert_same_as_lvis(truth, results, "lvis", geometry="mask").metrics["mAP"] < 0.9


def simulate(truth):
    """Boxes near each object, and enough strays in some images to pass the cap. Scores tie."""
    rng, results = np.random.default_rng(0), []
    class_ids = [category["id"] for category in truth["categories"]]
    for image in truth["images"]:
        objects = [row for row in truth["annotations"] if row["image_id"] == image["id"]]
        likely = [row["category_id"] for row in objects[:9]] + image["neg_category_ids"] + class_ids[:3]
        found = [
            (row["category_id"], row["bbox"] + rng.normal(0, 0.08, 4) * (row["bbox"][2:] * 2), rng.random())
            for row in objects * 2
        ]
        found += [(rng.choice(likely), rng.uniform(0, 300, 4), rng.beta(1, 3)) for _ in range(rng.choice([9, 9, 400]))]
        for label, box, score in found:
            results.append(dict(image_id=image["id"], category_id=int(label), bbox=box.tolist(), score=round(score, 3)))
    return [results[row] for row in rng.permutation(len(results))]


@pytest.mark.parametrize(("protocol", "cap"), [("lvis", None), ("lvis-fixed", 40)])
def test_real_truth(datasets, protocol, cap):
    truth = json.loads((datasets / "lvis-val100-gt" / "lvis_val_100.json").read_text())
    result = assert_same_as_lvis(truth, simulate(truth), protocol, cap)
    assert all(0 < result.metrics[name] < 1 for name in ("mAP", "mAP_common", "mAP_frequent"))
    assert result.summary.uncapped_map != result.metrics["mAP"]


@pytest.mark.parametrize(("strays", "recall"), [(9_999, 1), (10_000, 0)])
def test_the_fixed_cap_is_filled_before_unchecked_detections_are_dropped(strays, recall):
    found = {"image_id": 1, "category_id": 1, "bbox": [0, 0, 9, 9], "score": 0.5}
    truth = {
        "images": [{"id": id_, "neg_category_ids": [], "not_exhaustive_category_ids": []} for id_ in (1, 2)],
        "categories": [{"id": 1, "frequency": "r"}],
        "annotations": [found | {"id": 1, "area": 81}],
    }
    result = assert_same_as_lvis(truth, [found] + [found | {"image_id": 2, "score": 0.6}] * strays, "lvis-fixed")
    assert result.metrics["mAR10000"] == recall
