"""Overlays of rotated boxes, masks and poses."""

import json
from collections import Counter

import numpy as np
import pytest
from matplotlib.path import Path
from PIL import Image
from pycocotools import mask as coco_mask

import deteval
from deteval.analysis.rates import rates_at
from deteval.geometry import Masks, raster
from deteval.geometry.keypoints import COCO_SKELETON
from deteval.geometry.raster import POINTS_A_CELL
from deteval.visual.marks import Mark, Marks
from deteval.visual.overlay import draw, draw_images
from deteval.visual.painting import LOOKS, paint
from deteval.visual.photos import Photos
from deteval.visual.report import write_report
from tests.support import example
from tests.support.shapes import SCENES, SIDE, coded, pose_scenes

each_geometry = pytest.mark.parametrize("geometry", SCENES)
POSE = next(
    each for each in json.loads(example("keypoints")[0].read_text())["annotations"] if each["num_keypoints"] == 17
)


def rings_of(masks, row, cells):
    return masks.outlines(np.array([row]), None, cells, True)[0].lines


def masks_of(bitmap):
    return Masks.from_bitmaps(np.array([bitmap], np.uint8), str)


def inside(rings, height, width):
    centres = np.indices((height, width))[::-1].reshape(2, -1).T + 0.5
    return (sum(Path(ring).contains_points(centres) for ring in rings) % 2).reshape(height, width)


def alone(geometry, size=SIDE, detection=None, **fields):
    """The result of one object, and of a detection that by default equals it."""
    record = {"image_id": 1, "category_id": 1, **fields}
    truth = {"images": [{"id": 1, "width": size, "height": size}], "categories": [{"id": 1}], "annotations": [record]}
    return deteval.evaluate(truth, [record | {"score": 1} | (detection or {})], geometry=geometry)


def painted(result, outcome="true positive", size=SIDE):
    """The last mark alone, without its label."""
    pixels, outline = np.zeros((size, size, 3), np.uint8), Marks(result, None, None).of(0)[-1].outline
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("deteval.visual.painting._free_place", lambda *_: None)
        return paint(pixels, [Mark(outcome, outline, "", "")]).max(axis=2)


@pytest.mark.parametrize("seed", range(30))
def test_rings_hold_exactly_the_masks_pixels(seed):
    rng = np.random.default_rng(seed)
    blocks = rng.random(rng.integers(1, 9, 2)) < rng.choice([0.2, 0.6, 0.95])
    blocks.flat[rng.integers(blocks.size)] = True
    bitmap = np.kron(blocks, np.ones(rng.choice([1, 2, 37], 2), bool))
    assert np.array_equal(inside(rings_of(masks_of(bitmap), 0, 1024), *bitmap.shape), bitmap)


def test_a_coarse_ring_is_close_and_a_thin_mask_is_not_lost():
    disc = np.hypot(*(np.indices((400, 400)) - 200.5)) < 150
    assert np.mean(inside(rings_of(masks_of(disc), 0, 32), 400, 400) != disc) < 0.005
    assert rings_of(masks_of(np.eye(400)), 0, 32)
    assert rings_of(masks_of(np.zeros((9, 9))), 0, 32) == []


def test_a_speckled_mask_has_a_bounded_outline():
    speckles = np.random.default_rng(0).random((300, 300)) < 0.5
    assert 0 < sum(map(len, rings_of(masks_of(speckles), 0, 64))) <= POINTS_A_CELL * 64


def test_a_mask_of_a_whole_slide_is_never_made_a_bitmap(tmp_path):
    triangle = [[1000, 1000, 199_000, 1000, 1000, 199_000]]
    result = alone("mask", 200_000, {"segmentation": [[0, 0, 9, 0, 9, 9]]}, segmentation=triangle)
    (ring,) = Marks(result, None, None).of(0)[0].outline.lines
    np.testing.assert_allclose([ring.min(axis=0), ring.max(axis=0)], [[1000] * 2, [199_000] * 2], atol=400)
    assert '"region"' in write_report(result, tmp_path / "report.html").output.read_text()


def test_only_what_is_drawn_is_decoded(monkeypatch, tmp_path):
    truth, predictions, images = example("mask")
    result, decoded, pieces = deteval.evaluate(truth, predictions, geometry="mask"), [], raster._pieces
    monkeypatch.setattr(raster, "_pieces", lambda *given: decoded.append(1) or pieces(*given))
    album = draw_images(result, images, tmp_path, kinds=["missed"], worst=1)
    assert len(decoded) == album.drawn["mistakes"][0]


@each_geometry
def test_marks_are_the_counted_outcomes_and_can_be_painted(geometry):
    for seed in range(3):
        result = deteval.evaluate(*SCENES[geometry](seed), geometry=geometry)
        marks, rates = Marks(result, None, 0.4), rates_at(result, 0.4).overall
        by_image = [marks.of(image) for image in range(len(result.matches.images))]
        counts = Counter(mark.outcome for each in by_image for mark in each)
        assert [counts[name] for name in ("true positive", "false positive", "missed")] == [
            rates[name] for name in ("TP", "FP", "FN")
        ]
        assert all(paint(np.zeros((64, 64, 3), np.uint8), each).any() for each in by_image if each)


def test_a_rotated_box_is_drawn_on_its_own_sides():
    pixels = painted(alone("rotated", poly=[100, 20, 180, 100, 100, 180, 20, 100]))
    rows, columns = np.nonzero(pixels > 100)
    assert abs(abs(rows - 100) + abs(columns - 100) - 80).max() <= 3 and len(rows) > 600


def test_a_mask_is_outlined_and_lightly_filled_around_its_hole():
    bars = [[20, 20, 200, 20, 200, 60, 20, 60], [20, 160, 200, 160, 200, 200, 20, 200]]
    bars += [np.reshape(bar, (4, 2))[:, ::-1].ravel().tolist() for bar in bars]
    pixels = painted(alone("mask", segmentation=coded(bars)))
    outside, edge, body, hole_edge, hole = pixels[110, [10, 20, 40, 60, 110]]
    assert outside == hole == 0 and 0 < body < 100 and min(edge, hole_edge) > 200


def test_a_pose_has_cocos_limbs_between_its_labelled_keypoints():
    points = np.reshape(POSE["keypoints"], (17, 3))
    pixels = painted(alone("keypoints", keypoints=POSE["keypoints"]), size=384)
    middles = points[COCO_SKELETON, :2].mean(axis=1).round().astype(int)
    assert len(middles) == 19 and pixels[middles[:, 1], middles[:, 0]].all()
    points[9] = 0  # the left wrist
    for mark in Marks(alone("keypoints", keypoints=points.ravel().tolist()), None, None).of(0):
        assert (len(mark.outline.lines), len(mark.outline.points), mark.outline.is_right.sum()) == (18, 16, 8)
        assert mark.outline.corners.min() > 0


@pytest.mark.parametrize("count", [1, 5, 17])
def test_other_keypoints_have_no_skeleton(count):
    result = deteval.evaluate(*pose_scenes(1, keypoints=count), geometry="keypoints", keypoint_sigmas=[0.05] * count)
    marks = Marks(result, None, None).of(0)
    assert not any(mark.outline.lines for mark in marks) and len(marks[-1].outline.points) == count
    assert paint(np.zeros((SIDE, SIDE, 3), np.uint8), marks).any()


def test_labels_of_poses_give_the_oks_and_name_blank_ones():
    marks = Marks(deteval.evaluate(*example("keypoints")[:2], geometry="keypoints"), None, None).of(0)
    figures = {mark.outcome: mark.figures for mark in marks}
    assert "OKS" in figures["true positive"] and figures["ignored"] == "no keypoints"


@pytest.mark.parametrize(
    ("geometry", "fields"),
    [
        ("rotated", {"rbox": [128, 128, 160, 80, 0.5]}),
        ("mask", {"segmentation": [[20, 200, 128, 30, 230, 200]]}),
        ("keypoints", {"keypoints": POSE["keypoints"]}),
    ],
)
def test_outcomes_differ_without_colour(geometry, fields):
    lit = {outcome: painted(alone(geometry, **fields), outcome, 384) > 100 for outcome in LOOKS}
    for one in lit:
        for other in lit.keys() - {one}:
            assert (lit[one] ^ lit[other]).sum() > 0.2 * (lit[one] | lit[other]).sum(), (one, other)


@pytest.mark.parametrize("outcome", LOOKS)
def test_shapes_far_beyond_the_picture_are_cut_at_its_edge(outcome):
    assert painted(alone("rotated", rbox=[128, 128, 9e7, 40, 0.5]), outcome).any()
    assert painted(alone("keypoints", keypoints=[-9e7, 9e7, 2, *POSE["keypoints"][3:]]), outcome, 384).any()


@each_geometry
def test_the_command_draws_on_a_resized_copy(geometry, deteval_command, tmp_path):
    truth, predictions, images = example(geometry)
    (tmp_path / "half").mkdir()
    Image.open(images / "scene01.jpg").resize((192, 144)).save(tmp_path / "half" / "scene01.jpg")
    drawn = []
    for folder in images, tmp_path / "half":
        options = "--geometry", geometry, "--image-ids", 1, "--images", folder, "--output", tmp_path / "out"
        assert deteval_command("draw", truth, predictions, *options).exit_code == 0
        drawn.append(np.array(Image.open(tmp_path / "out" / "scene01.jpg"), float))
    plain = np.array(Image.open(images / "scene01.jpg").resize((768, 576)), float)
    assert abs(drawn[0] - drawn[1]).mean() < 0.5 * abs(drawn[0] - plain).mean()


@each_geometry
def test_arrays_are_drawn_as_files_are(geometry):
    torch = pytest.importorskip("torch")

    def as_arrays(records):
        shapes = {
            "rotated": lambda: {"boxes": [each["rbox"] for each in records]},
            "mask": lambda: {"masks": np.array([coco_mask.decode(each["segmentation"]) for each in records])},
            "keypoints": lambda: {"keypoints": [each["keypoints"] for each in records]},
        }[geometry]()
        keys = {"labels": "category_id", "scores": "score", "area": "area"}
        keys |= {"boxes": "bbox"} if geometry == "keypoints" else {}
        columns = {name: [each[key] for each in records] for name, key in keys.items() if key in records[0]}
        return {name: torch.as_tensor(np.array(values)) for name, values in (columns | shapes).items()}

    truth, results = (json.loads(path.read_text()) for path in example(geometry)[:2])
    image = np.full((288, 384, 3), 90, np.uint8)
    marks = Marks(deteval.evaluate(truth, results, geometry=geometry), None, 0.25).of(0)
    sides = (as_arrays([each for each in side if each["image_id"] == 1]) for side in (results, truth["annotations"]))
    names = {each["id"]: each["name"] for each in truth["categories"]}
    layout = {"box_format": "xywh"} if geometry == "keypoints" else {}
    assert np.array_equal(draw(image, *sides, names=names, geometry=geometry, **layout), paint(image.copy(), marks))


@each_geometry
def test_an_image_with_nothing_stays_as_it_is(geometry):
    key = {"rotated": "boxes", "mask": "masks", "keypoints": "keypoints"}[geometry]
    nothing = {key: [], "labels": []}
    assert not draw(np.zeros((40, 60, 3), np.uint8), nothing | {"scores": []}, nothing, geometry=geometry).any()


def test_small_masks_are_enlarged_to_their_image():
    masks = np.zeros((1, 60, 80), bool)
    masks[0, 20:40, 30:50] = True
    sides = {"masks": masks, "labels": [0], "scores": [1]}, {"masks": masks, "labels": [0]}
    drawn = draw(np.zeros((240, 320), np.uint8), *sides, geometry="mask")
    assert np.flatnonzero(drawn[120].max(axis=1) > 200)[[0, -1]] == pytest.approx([120, 200], abs=2)
    with pytest.raises(deteval.InputError, match="60 x 80 and the image is 320 x 320"):
        draw(np.zeros((320, 320), np.uint8), *sides, geometry="mask")


def test_masks_fit_a_resized_picture_though_the_truth_gives_no_size(tmp_path):
    truth, results = (json.loads(path.read_text()) for path in example("mask")[:2])
    truth["images"] = [{"id": image["id"], "file_name": image["file_name"]} for image in truth["images"]]
    Image.new("RGB", (192, 144)).save(tmp_path / "scene01.jpg")
    assert Photos(tmp_path, deteval.evaluate(truth, results, geometry="mask")).read(0).scale.tolist() == [0.5, 0.5]


@each_geometry
@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_report_takes_empty_and_degenerate_shapes(geometry, seed, tmp_path):
    truth, results = SCENES[geometry](seed)
    for image in truth["images"][::2]:
        Image.new("RGB", (SIDE, SIDE)).save(tmp_path / image["file_name"])
    empty = {"rotated": {"rbox": [5, 5, 0, 0, 1]}, "mask": {"segmentation": coded([[0] * 6])}}
    results.append(results[0] | {"image_id": truth["images"][0]["id"], "score": 1})
    results[-1] |= empty.get(geometry, {"keypoints": [0] * 51})
    for images in None, tmp_path:
        result = deteval.evaluate(truth, results, geometry=geometry)
        page = write_report(result, tmp_path / "report.html", images=images, resamples=100).output.read_text()
        assert '"shapes"' in page and '"score":"1.000"' in page
