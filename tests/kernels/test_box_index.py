"""The index of an image's objects misses no pair, at any depth and in any layout."""

import numpy as np
import pytest
from pycocotools.mask import iou

import deteval
from deteval.analysis.outcomes import Outcomes
from tests.support.reference import assert_same_as_pycocotools, run_pycocotools

pytestmark = pytest.mark.kernels

CLASSES = 70  # more than a node tells apart


def scattered(rng, count):
    return np.c_[rng.uniform(0, 12 * count**0.5, (count, 2)), rng.uniform(4, 30, (count, 2))].round()


def lines_of_text(rng, count):
    return np.c_[np.zeros(count), 10 * rng.permutation(count), np.full(count, 500), np.full(count, 12)]


def with_wide_objects(rng, count):
    boxes = scattered(rng, count)
    boxes[::50] *= [0, 1, 1000, 1]
    return boxes


def with_far_objects(rng, count):
    boxes = scattered(rng, count)
    boxes[::97, :2] = rng.choice([-1e308, -1e15, 1e15, 1e308], (len(boxes[::97]), 2))
    return boxes


def in_one_place(rng, count):
    return np.tile([5.0, 5, 20, 20], (count, 1))


LAYOUTS = [scattered, lines_of_text, with_wide_objects, with_far_objects, in_one_place]


def scene(layout, objects, detections, classes):
    rng = np.random.default_rng(objects)
    boxes, labels = layout(rng, objects), rng.integers(0, classes, objects)
    near = rng.integers(0, objects, detections)
    found = boxes[near] + rng.integers(-3, 4, (detections, 4))
    annotations = [
        {"id": id_, "image_id": 1, "category_id": label, "bbox": box, "area": box[2] * box[3], "iscrowd": id_ % 40 == 0}
        for id_, (box, label) in enumerate(zip(boxes.tolist(), labels.tolist(), strict=True), 1)
    ]
    truth = {"images": [{"id": 1}], "categories": [{"id": id_} for id_ in range(classes)], "annotations": annotations}
    rows = zip(found.tolist(), labels[near].tolist(), rng.random(detections).tolist(), strict=True)
    return truth, [{"image_id": 1, "category_id": label, "bbox": box, "score": score} for box, label, score in rows]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("objects", "classes"), [(65, 1), (300, 3), (4200, CLASSES)])
def test_matches_are_those_of_pycocotools(layout, objects, classes):
    scenes = scene(layout, objects, 100, classes)
    settled = {"box_format": "xywh", "class_map": "id", "image_map": "id", "box_scale": 1}
    assert_same_as_pycocotools(deteval.evaluate(*scenes, **settled), run_pycocotools(*scenes))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("objects", [1, 64, 257, 4096, 4097])
def test_nearest_objects_are_those_of_all_pairs(layout, objects):
    result = deteval.evaluate(*scene(layout, objects, 200, CLASSES))
    truth, found = result.inputs
    near = Outcomes(result, None, None).nearest(np.ones(len(found), bool), np.ones(len(truth), bool))
    overlaps = iou(found.boxes.values, truth.boxes.values, truth.crowd.astype(np.uint8))
    is_own = found.label[:, None] == truth.label
    for rows, best, offered in (near.own, near.own_overlap, is_own), (near.other, near.other_overlap, ~is_own):
        expected = np.where(offered, overlaps, 0)
        assert np.array_equal(best, expected.max(axis=1))
        assert np.array_equal(rows, np.where(best > 0, expected.argmax(axis=1), -1))
