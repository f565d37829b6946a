"""Masks equal pycocotools' pixel for pixel, and their scores to the last bit."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools import mask as coco_mask

import deteval
from deteval import InputError
from deteval.geometry import Masks
from deteval.geometry.records import RawSegmentation
from deteval.loaders.formats.coco import predictions_as_coco, truth_as_coco
from tests.support.reference import assert_same_as_pycocotools, run_pycocotools
from tests.support.shapes import coded, mask_scenes

pytestmark = [pytest.mark.kernels, pytest.mark.filterwarnings("ignore:__array__ implementation")]

seeds = st.integers(0, 2**32)


def assert_same_masks(masks, expected):
    ours = masks.to_records()["segmentation"]
    np.testing.assert_array_equal(coco_mask.decode(ours), coco_mask.decode(expected))
    assert masks.areas.tolist() == coco_mask.area(expected).tolist()
    assert masks.boxes.values.tolist() == coco_mask.toBbox(coco_mask.encode(coco_mask.decode(expected))).tolist()


@settings(max_examples=200)
@given(seeds, st.integers(1, 60), st.integers(1, 60), st.sampled_from([0, 1, 2, 9]))
def test_polygons_are_drawn_as_pycocotools_draws_them(seed, height, width, digits):
    rng = np.random.default_rng(seed)
    reach = rng.choice([3, 30, 3000])

    def ring():
        return rng.uniform(-reach, 60 + reach, 2 * rng.integers(3, 9)).round(digits).tolist()

    polygons = [[ring() for _ in range(rng.integers(1, 4))] for _ in range(10)]
    masks = Masks.from_segmentation(RawSegmentation.of(polygons), np.tile([float(width), height], (10, 1)), str)
    assert_same_masks(masks, [coded(rings, height, width) for rings in polygons])


@settings(max_examples=100)
@given(seeds, st.integers(1, 40), st.integers(1, 40), st.sampled_from([0, 0.02, 0.5, 0.98, 1]))
def test_bitmaps_are_coded_as_pycocotools_codes_them(seed, height, width, share):
    bitmaps = np.random.default_rng(seed).random((4, height, width)) < share
    expected = coco_mask.encode(np.asfortranarray(bitmaps.transpose(1, 2, 0), np.uint8))
    masks = Masks.from_bitmaps(bitmaps * np.uint8(255), str)
    assert [runs["counts"] for runs in masks.to_records()["segmentation"]] == [r["counts"].decode() for r in expected]
    assert_same_masks(masks, expected)


@settings(max_examples=40)
@given(seeds, st.booleans(), st.sampled_from([{}, {"indent": 1}, {"sort_keys": True, "separators": (",", ":")}]))
def test_random_scenes(saved, seed, with_boxes, spelling):
    scenes = mask_scenes(seed, with_boxes)
    expected = run_pycocotools(*scenes, "segm")
    assert_same_as_pycocotools(deteval.evaluate(*scenes, geometry="mask"), expected)
    assert_same_as_pycocotools(deteval.evaluate(*saved(*scenes, **spelling), geometry="mask"), expected)


def test_many_blocks_on_several_threads(saved):
    truth, results = mask_scenes(5, images=30, objects=400, detections=500)
    truth["annotations"] = [{**r, "id": n} for n, r in enumerate(truth["annotations"] * 12, 1)]
    expected = deteval.evaluate(truth, results * 30, geometry="mask", threads=1)
    result = deteval.evaluate(*saved(truth, results * 30), geometry="mask", threads=4)
    assert result.metrics["mAP"] > 0
    np.testing.assert_array_equal(result.matches.outcomes, expected.matches.outcomes)


def test_the_published_value(datasets):
    folder = datasets / "coco-val2014-fake100"
    paths = folder / "instances_val2014_100.json", folder / "instances_val2014_fakesegm100_results.json"
    result = deteval.evaluate(*paths, geometry="mask")
    assert result.metrics["mAP"] == 0.3195452758576433
    assert_same_as_pycocotools(result, run_pycocotools(*(json.loads(path.read_text()) for path in paths), "segm"))


def test_exported_masks_score_the_same():
    result = deteval.evaluate(*mask_scenes(3), geometry="mask")
    truth, predictions = result.inputs
    assert_same_as_pycocotools(result, run_pycocotools(truth_as_coco(truth), predictions_as_coco(predictions), "segm"))


def test_masks_survive_being_cut_joined_and_stored():
    masks = deteval.load_truth(mask_scenes(3)[0], geometry="mask").shapes
    rows = np.arange(len(masks))[::-1]
    joined = Masks.concat([masks.take(rows[:3]), masks.take(rows[:0]), masks.take(rows[3:])])
    assert Masks.from_arrays(joined.boxes, joined.to_arrays(), str).take(rows).to_records() == masks.to_records()


SQUARE = [[2, 2, 8, 2, 8, 8, 2, 8]]


def scene(true=SQUARE, found=SQUARE, size=(10, 12), **more):
    image = {"id": 1} if size is None else {"id": 1, "height": size[0], "width": size[1]}
    place = {"image_id": 1, "category_id": 1}
    truth = {"images": [image], "categories": [{"id": 1}], "annotations": [{**place, "segmentation": true}]}
    first = {**place, "score": 0.9, "segmentation": coded(SQUARE, 10, 12), **more}
    return truth, [first, {**place, "score": 0.5, "segmentation": found, **more}]


@pytest.mark.parametrize(
    "found",
    [
        SQUARE[0],
        [*SQUARE, [1, 1], [], [3, 3, 4, 4]],
        {"size": [10.0, 12.0], "counts": coded(SQUARE, 10, 12)["counts"], "area": 36},
        {"size": [10, 12], "counts": [22, *[6, 4] * 5, 3, 0, 3, 42]},
    ],
)
def test_other_spellings(saved, found):
    scenes = scene(found=found, bbox=[])
    for sources in scenes, saved(*scenes):
        masks = deteval.evaluate(*sources, geometry="mask").inputs.predictions.shapes
        assert_same_masks(masks, [coded(SQUARE, 10, 12)] * 2)


def test_a_repeated_key_counts_once(saved):
    paths = saved(*scene())
    paths[1].write_text(paths[1].read_text().replace('"score"', '"segmentation": [[0, 0, 9, 9, 9, 0]], "score"'))
    assert deteval.evaluate(*paths, geometry="mask").inputs.predictions.area.tolist() == [36, 36]


def test_unlisted_annotations_are_left_out():
    truth, results = scene()
    truth["annotations"].insert(0, {"image_id": 9, "category_id": 1, "segmentation": []})
    assert deteval.evaluate(truth, results, geometry="mask").metrics["mAP50"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("found", "message"),
    [
        ({"size": [10, 12], "counts": "0"}, "is corrupt"),
        ({"size": [10, 12], "counts": ""}, "is corrupt"),
        ({"size": [10, 12], "counts": "h3\u00e9"}, "is corrupt"),
        ({"size": [10, 12], "counts": "o" * 40}, "is corrupt"),
        ({"size": [10, 12], "counts": str(coded(SQUARE, 10, 12)["counts"].encode())}, "is corrupt"),
        ({"size": [10, 12], "counts": [130, -10]}, "is corrupt"),
        ({"size": [10, 12], "counts": [60.5, 59.5]}, "is corrupt"),
        ({"size": [10, 12], "counts": [1e300]}, "is corrupt"),
        ({"size": [12, 10], "counts": [120]}, r"has the size \[12, 10\], but its image's is \[10, 12\]"),
        ({"size": [10], "counts": [120]}, 'has the "size"'),
        ({"size": [10, 12]}, 'has "counts" None'),
        ([], "is empty"),
        ([[1, 2, 3, 4, 5], [1, 2, 3]], "has a polygon with an odd count"),
        ([1, 2, 3, 4, 5, 6, 7], "has a polygon with an odd count"),
        ([[1, 2, 3, 4, 5, 1e12]], "has a number that is not finite, or is beyond"),
        ([[1, 2, 3, 4, 5, float("nan")]], "contains a number that is not finite"),
        ([[1, 2, 3, 4, 5, None]], "contains .*, expected a list of numbers"),
        ("mask.png", "is 'mask.png', expected a list"),
    ],
)
def test_a_bad_mask_is_named(saved, found, message):
    for sources in scene(found=found), saved(*scene(found=found)):
        with pytest.raises(deteval.InputError, match=f'record 2: "segmentation" {message}'):
            deteval.evaluate(*sources, geometry="mask")


def test_images_without_a_size():
    square = coded(SQUARE, 10, 12)
    assert deteval.evaluate(*scene(square, square, size=None), geometry="mask").metrics["mAP50"] == pytest.approx(1)
    with pytest.raises(deteval.InputError, match=r"record 2: the mask has the size \[12, 12\], but another"):
        deteval.evaluate(*scene(square, coded(SQUARE, 12, 12), size=None), geometry="mask")
    with pytest.raises(deteval.InputError, match='is a polygon, but its image has no "width"'):
        deteval.evaluate(*scene(size=None), geometry="mask")


def test_limits():
    with pytest.raises(deteval.InputError, match="has a side outside the limits"):
        deteval.evaluate(*scene(size=(10, 10**12)), geometry="mask")
    zigzag = [[number for y in range(200) for number in (200_000 * (y % 2), y)]]
    with pytest.raises(deteval.InputError, match='record 1: "segmentation" is too intricate'):
        deteval.evaluate(*scene(zigzag, size=(200, 200_000)), geometry="mask")


@pytest.mark.parametrize(
    ("polygon", "message"),
    [([[5, 5], [40, 5], [40, 30]], "is a list of points"), ([[0.1, 0.1, 0.9, 0.1, 0.9, 0.8]], "holds fractions")],
)
def test_polygons_that_would_be_drawn_as_nothing_are_refused(saved, polygon, message):
    truth = {
        "images": [{"id": 1, "width": 60, "height": 50}],
        "categories": [{"id": 1, "name": "ship"}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "segmentation": polygon}],
    }
    with pytest.raises(deteval.InputError, match=f'record 1: "segmentation" {message}'):
        deteval.evaluate(*saved(truth, []), geometry="mask")


@pytest.mark.kernels
@pytest.mark.filterwarnings("error")
def test_stored_masks_whose_ends_wrap_around():
    """Their differences looked sound, and the kernel was given an address far outside the text."""
    arrays = Masks.from_bitmaps(np.ones((3, 4, 4), bool), str).to_arrays()
    with pytest.raises(InputError, match="damaged"):
        Masks.from_arrays(None, arrays | {"ends": np.array([3, -(2**63), -1])}, str)
