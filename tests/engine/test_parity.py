"""Every number and array equals pycocotools' to the last bit."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import deteval
from deteval._system import parallel
from deteval.engine import curves
from tests.support.reference import assert_same_arrays, assert_same_as_pycocotools, run_pycocotools
from tests.support.scenes import random_scenes

pytestmark = pytest.mark.kernels

seeds = st.integers(0, 2**32)


@settings(max_examples=150)
@given(seeds)
def test_random_scenes(seed):
    scenes = random_scenes(seed)
    assert_same_as_pycocotools(deteval.evaluate(*scenes), run_pycocotools(*scenes))


@settings(max_examples=10)
@given(seeds)
def test_crowded_scenes_beyond_the_cap(seed):
    scenes = random_scenes(seed, images=2, classes=1, objects=150, detections=600)
    assert_same_as_pycocotools(deteval.evaluate(*scenes), run_pycocotools(*scenes))


@settings(max_examples=25)
@given(seeds, st.integers(1, 7))
def test_any_thread_count_and_task_size(seed, threads):
    scenes = random_scenes(seed, images=20, classes=6, objects=90, detections=300)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parallel, "MIN_ROWS", 3)
        assert_same_as_pycocotools(deteval.evaluate(*scenes, threads=threads), run_pycocotools(*scenes))


@settings(max_examples=40)
@given(seeds)
def test_class_agnostic(seed):
    scenes = random_scenes(seed)
    assert_same_as_pycocotools(deteval.evaluate(*scenes, class_agnostic=True), run_pycocotools(*scenes, useCats=0))


@settings(max_examples=30)
@given(seeds, st.booleans())
def test_subsets(seed, class_agnostic):
    truth, results = random_scenes(seed)
    images, classes = [entry["id"] for entry in truth["images"][::2]], [c["id"] for c in truth["categories"][1:]]
    result = deteval.evaluate(truth, results, image_ids=images, classes=classes, class_agnostic=class_agnostic)
    run = run_pycocotools(truth, results, imgIds=images, catIds=sorted(classes), useCats=int(not class_agnostic))
    assert_same_as_pycocotools(result, run)


@settings(max_examples=15)
@given(seeds, st.sampled_from([1, 13, 19, 70]))
def test_other_grids_also_of_several_words(seed, count):
    scenes = random_scenes(seed)
    thresholds = np.random.default_rng(seed).permutation(np.linspace(1, 0.05, count))
    sizes = {"all": [0, 1e10], "a": [0, 500], "b": [400, 1024], "c": [1024, 1024], "d": [3000, 1e10]}
    points = np.linspace(0, 1, 11)
    result = deteval.evaluate(*scenes, iou_thresholds=thresholds, size_ranges=sizes, caps=[2, 5], recall_points=points)
    run = run_pycocotools(
        *scenes, iouThrs=thresholds, areaRng=[*sizes.values()], areaRngLbl=[*sizes], maxDets=[2, 5], recThrs=points
    )
    assert_same_arrays(result, run)
    recall = run.eval["recall"][:, :, 0, 0]
    assert not (recall > -1).any() or result.metrics["mAR2"] == recall[recall > -1].mean()


def test_mmdetection_caps():
    scenes = random_scenes(4, images=1, classes=1, objects=200, detections=3000)
    result = deteval.evaluate(*scenes, caps=[100, 300, 1000])
    assert len(scenes[1]) > 300
    assert_same_as_pycocotools(result, run_pycocotools(*scenes, maxDets=[100, 300, 1000]))


@settings(max_examples=40)
@given(seeds)
def test_scores_an_ulp_apart_negative_and_signed_zero(seed):
    truth, results = random_scenes(seed)
    rng = np.random.default_rng(seed)
    for result in results:
        base = rng.choice([0.5, -0.25, 0.0, -0.0, 1e300, -7.0])
        result["score"] = float(base + rng.integers(-2, 3) * np.spacing(base)) if rng.random() < 0.8 else float(base)
    assert_same_as_pycocotools(deteval.evaluate(truth, results), run_pycocotools(truth, results))


def test_text_ids_tie_in_text_order():
    truth, results = random_scenes(3, images=12)
    for record, key in [(i, "id") for i in truth["images"]] + [(r, "image_id") for r in truth["annotations"] + results]:
        record[key] = f"frame {record[key] % 1013}"
    results = [{**result, "score": 0.5} for result in results]
    assert_same_as_pycocotools(deteval.evaluate(truth, results), run_pycocotools(truth, results))


@settings(max_examples=30)
@given(seeds, st.sampled_from([0, 5]), st.sampled_from(range(4)))
def test_each_detection_has_the_outcome_and_object_that_pycocotools_gives(seed, threshold, size):
    scenes = random_scenes(seed)
    result, run = deteval.evaluate(*scenes), run_pycocotools(*scenes)
    table = result.detections(iou=run.params.iouThrs[threshold], size=run.params.areaRngLbl[size])
    expected = {}
    for pair in run.evalImgs:
        if pair and pair["aRng"] == run.params.areaRng[size]:
            for record, partner, ignored in zip(
                pair["dtIds"], pair["dtMatches"][threshold], pair["dtIgnore"][threshold], strict=True
            ):
                outcome = "ignored" if ignored else "true positive" if partner else "false positive"
                expected[record] = (outcome, int(partner) or None)
    assert {row["record"]: (row["outcome"], row["object_id"]) for row in table} == expected


@pytest.mark.parametrize(
    ("folder", "truth_name", "results_name", "published"),
    [
        ("coco-val2014-fake100", "instances_val2014_100", "instances_val2014_fakebbox100_results", 0.5045806987249628),
        ("coco-val2014-fake100/padilla-variant", "sampled_gts_bbox_area", "sampled_bbox_results", 0.5036473243630208),
        ("roboflow-medwaste-detectron2", "_annotations.coco", "coco_instances_results", 0.2172271747300789),
    ],
)
def test_public_data(datasets, folder, truth_name, results_name, published):
    paths = [datasets / folder / f"{name}.json" for name in (truth_name, results_name)]
    truth, results = (json.loads(path.read_text()) for path in paths)
    for annotation in truth["annotations"]:
        annotation["id"] += 1  # pycocotools mis-scores id 0
    result = deteval.evaluate(*paths)
    assert result.metrics["mAP"] == published
    assert_same_as_pycocotools(
        result, run_pycocotools(truth, results["annotations"] if isinstance(results, dict) else results)
    )


def test_real_yolov5_output(datasets):
    names = "instances_train2017.json", "yolov5s_predictions.json"
    truth, results = (json.loads((datasets / "coco128-yolov5s" / name).read_text()) for name in names)
    class_ids = sorted(category["id"] for category in truth["categories"])
    results = [{**result, "category_id": class_ids[result["category_id"]]} for result in results]
    result = deteval.evaluate(truth, results)
    assert result.metrics["mAP"] == 0.4776541709764558
    assert_same_as_pycocotools(result, run_pycocotools(truth, results))


@pytest.mark.parametrize("threads", [2, 3, 16])
def test_threads_share_the_curves_of_one_class(threads, monkeypatch):
    monkeypatch.setattr(curves, "MIN_ROWS", 3)
    scenes = random_scenes(threads, images=20, classes=1, objects=90, detections=300)
    assert_same_as_pycocotools(deteval.evaluate(*scenes, threads=threads), run_pycocotools(*scenes))
