"""Rotated boxes, masks and keypoints in batches give what `evaluate` gives for the same records."""

import copy
import json
import pickle
import tracemalloc

import numpy as np
import pytest
from pycocotools import mask as coco_mask

import deteval
from deteval import Evaluator, InputError
from tests.support import FIXTURES, detectors, note_codes
from tests.support.batches import assert_same_scores, feed, shapes_per_image
from tests.support.shape_detectors import shaped, simulated_angles
from tests.support.shapes import SCENES, mask_scenes, pose_scenes, with_bitmaps

pytestmark = pytest.mark.filterwarnings("ignore:deteval, on the first", "ignore::DeprecationWarning:pycocotools")
every_geometry = pytest.mark.parametrize("geometry", SCENES)


def scene(geometry, seed=0, **options):
    """Predictions and targets, and the result of the same as records."""
    records = SCENES[geometry](seed, **options)
    return *shapes_per_image(*records), deteval.evaluate(*records, geometry=geometry)


def evaluator(geometry, **options):
    return Evaluator(geometry=geometry, box_format="xywh", **options)


def changed(images, key, change):
    return [image | {key: change(image[key])} if len(image[key]) else image for image in images]


@pytest.fixture(scope="module")
def bitmaps():
    found, wanted, expected = scene("mask")
    return with_bitmaps(found), with_bitmaps(wanted), expected


@every_geometry
@pytest.mark.parametrize("keep_boxes", [False, True])
@pytest.mark.parametrize(("seed", "size"), [(0, 1), (1, 3), (2, 100)])
def test_any_batch_size_and_order_give_the_result_of_evaluate(geometry, keep_boxes, seed, size, monkeypatch):
    monkeypatch.setattr("deteval.hook.evaluator.MATCHED_TOGETHER", 60)
    found, wanted, expected = scene(geometry, seed)
    assert expected.metrics["mAP"] > 0
    result = feed(evaluator(geometry, keep_boxes=keep_boxes), found[::-1], wanted[::-1], size).compute()
    assert_same_scores(result, expected)
    if keep_boxes:
        for own, loaded in zip(result.inputs, expected.inputs, strict=True):
            assert sorted(own.shapes.hashes()) == sorted(loaded.shapes.hashes())


@every_geometry
@pytest.mark.parametrize("keep_boxes", [False, True])
def test_targets_from_a_file_and_the_ways_to_choose_a_geometry(geometry, keep_boxes):
    found, wanted, expected = scene(geometry)
    truth, protocol = SCENES[geometry](0)[0], deteval.Protocol().replace(geometry=geometry)
    for metric in (
        Evaluator(truth, geometry=geometry, keep_boxes=keep_boxes),
        Evaluator(truth, protocol=protocol, keep_boxes=keep_boxes),
        Evaluator(deteval.load_truth(truth, geometry=geometry), keep_boxes=keep_boxes),
    ):
        assert_same_scores(pickle.loads(pickle.dumps(feed(metric, found))).compute(), expected)
    assert_same_scores(feed(Evaluator(protocol=protocol, box_format="xywh"), found, wanted).compute(), expected)


@every_geometry
@pytest.mark.parametrize("keep_boxes", [False, True])
def test_merging_pickling_resuming_and_repeats(geometry, keep_boxes):
    found, wanted, expected = scene(geometry)
    blank = evaluator(geometry, keep_boxes=keep_boxes)
    assert np.isnan(blank.compute().metrics["mAP"])
    first, second = (feed(copy.copy(blank), found[part], wanted[part]) for part in np.s_[:7, 4:])
    resumed = copy.copy(blank)
    resumed.load_state_dict(first.state_dict())
    for metric in feed(resumed, found, wanted), pickle.loads(pickle.dumps(first)).merge(blank).merge(second):
        assert_same_scores(metric.compute(), expected)
    with pytest.raises(InputError, match=r"differ in .*geometry"):
        Evaluator(keep_boxes=keep_boxes).merge(first)


def test_a_repeat_with_another_shape_in_the_same_box_is_refused():
    diagonal, metric = np.eye(5, dtype=bool)[None], Evaluator(geometry="mask")
    target = [{"masks": diagonal, "labels": [1], "image_id": 3}]
    metric.update([{"masks": diagonal, "labels": [1], "scores": [1]}], target)
    with pytest.raises(InputError, match="other predictions"):
        metric.update([{"masks": diagonal[:, ::-1], "labels": [1], "scores": [1]}], target)


@every_geometry
def test_stored_states_with_shapes_still_open(geometry):
    path = FIXTURES / "stored" / f"evaluator-1-{geometry}.json"
    stored, metric = json.loads(path.read_text()), evaluator(geometry, keep_boxes=True)
    metric.load_state_dict(stored["state"] | {"columns": path.with_suffix(".npz").read_bytes()})
    assert metric.compute().metrics["mAP"] == stored["mAP"] > 0


@every_geometry
def test_a_state_with_damaged_shapes_is_refused(geometry, tmp_path):
    metric = feed(evaluator(geometry, keep_boxes=True), *scene(geometry)[:2])
    state, path = metric.state_dict(), tmp_path / "columns.npz"
    path.write_bytes(state["columns"])
    with np.load(path) as packed:
        arrays = dict(packed)
    for name in [name for name in arrays if name.startswith("shapes.") and arrays[name].ndim]:
        np.savez(path, **arrays | {name: arrays[name][: len(arrays[name]) // 2]})
        with pytest.raises(InputError, match="damaged"):
            metric.load_state_dict(state | {"columns": path.read_bytes()})


@pytest.mark.parametrize(
    "change",
    [
        lambda masks: masks,
        lambda masks: masks * np.uint8(255),
        lambda masks: masks.astype(np.int64),
        np.asfortranarray,
        list,
        lambda masks: np.where(masks, 0.51, 0.5)[:, None].astype(np.float32),
        lambda masks: [coco_mask.encode(np.asfortranarray(mask)) for mask in masks],
    ],
)
def test_forms_of_masks(bitmaps, change):
    *sides, expected = bitmaps
    sides = [changed(side[::2], "masks", change) + side[1::2] for side in sides]
    assert_same_scores(feed(evaluator("mask"), *sides).compute(), expected)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "float16", "bfloat16", "float32"])
def test_mask_tensors(bitmaps, dtype):
    torch = pytest.importorskip("torch")
    *sides, expected = bitmaps

    def tensor(masks):
        masks = torch.tensor(masks).to(getattr(torch, dtype))
        return (masks[:, None] * 0.6 + 0.2).requires_grad_() if masks.is_floating_point() else masks

    assert_same_scores(feed(evaluator("mask"), *(changed(side, "masks", tensor) for side in sides)).compute(), expected)


def test_small_masks_as_nested_lists():
    metric, square = Evaluator(geometry="mask"), np.pad(np.ones((4, 4), int), 2)
    target = {"masks": [[[2, 2, 6, 2, 6, 6, 2, 6]]], "labels": [1], "orig_size": (8, 8)}
    metric.update({"masks": [square.tolist()], "labels": [1], "scores": [1]}, target)
    assert metric.compute().metrics["mAP"] == pytest.approx(1)


@pytest.mark.parametrize("form", [lambda points: points.tolist(), list, np.asarray, lambda points: list(points * 1.0)])
def test_polygons_as_points(form):
    metric, points = Evaluator(geometry="mask"), np.array([[[2, 2], [6, 2], [6, 6], [2, 6]]])
    found = {"masks": form(points), "labels": [1], "scores": [1], "orig_size": (8, 8)}
    metric.update(found, {"masks": np.pad(np.ones((4, 4), bool), 2)[None], "labels": [1]})
    assert metric.compute().metrics["mAP"] == pytest.approx(1)


def test_bitmaps_are_not_kept(bitmaps):
    found, wanted, expected = bitmaps
    metric = evaluator("mask", keep_boxes=True)
    tracemalloc.start()
    feed(metric, changed(found, "masks", np.copy), changed(wanted, "masks", np.copy))
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < sum(image["masks"].nbytes for image in found + wanted) / 20
    assert_same_scores(metric.compute(), expected)


@pytest.mark.parametrize(("geometry", "scenes"), [("mask", mask_scenes), ("keypoints", pose_scenes)])
def test_a_predicted_box_decides_the_size_range_only_as_an_area(geometry, scenes):
    truth, results = scenes(1, with_boxes=True)
    found, wanted = shapes_per_image(truth, results)
    without = [{key: value for key, value in record.items() if key != "bbox"} for record in results]
    with_areas = [image | {"area": image["boxes"].reshape(-1, 4)[:, 2:].prod(axis=1)} for image in found]
    for given, records in (found, without), (with_areas, results):
        expected = deteval.evaluate(truth, records, geometry=geometry)
        assert_same_scores(feed(evaluator(geometry), given, wanted).compute(), expected)


@pytest.mark.parametrize(
    "change", [lambda poses: poses.reshape(len(poses), -1), lambda poses: poses[..., :2], np.ndarray.tolist]
)
def test_forms_of_keypoints(change):
    *sides, expected = scene("keypoints")
    assert_same_scores(
        feed(evaluator("keypoints"), *(changed(side, "keypoints", change) for side in sides)).compute(), expected
    )


@pytest.mark.parametrize("left_out", [["area"], ["area", "bbox"]])
def test_another_skeleton_and_objects_without_areas(left_out):
    truth, results = pose_scenes(2, keypoints=5)
    truth["annotations"] = [{k: v for k, v in record.items() if k not in left_out} for record in truth["annotations"]]
    options = {"geometry": "keypoints", "keypoint_sigmas": [0.1] * 5}
    result = feed(evaluator(**options), *shapes_per_image(truth, results)).compute()
    assert_same_scores(result, deteval.evaluate(truth, results, **options))


def test_forms_of_rotated_boxes():
    found, wanted, expected = scene("rotated")

    def rows(images, *keys):
        return [np.column_stack([image["boxes"].reshape(-1, 5), *(image[key] for key in keys)]) for image in images]

    def corners(boxes):
        return deteval.geometry.RotatedBoxes.of(boxes, str).corners()

    packed = rows(found, "scores", "labels")
    for predictions, options in (
        (packed, {}),
        ([image[:, [0, 1, 2, 3, 5, 6, 4]] for image in packed], {}),
        (changed(found, "boxes", corners), {}),
        (changed(found, "boxes", lambda boxes: corners(boxes).reshape(-1, 4, 2)), {}),
        (
            changed(found, "boxes", lambda boxes: boxes * [1, 1, 1, 1, -180 / np.pi]),
            {"angles": "degrees-ccw", "truth_angles": "radians"},
        ),
    ):
        assert_same_scores(feed(evaluator("rotated", **options), predictions, wanted).compute(), expected)
    in_degrees = [changed(side, "boxes", lambda boxes: boxes * [1, 1, 1, 1, 180 / np.pi]) for side in (found, wanted)]
    assert_same_scores(feed(evaluator("rotated", angles="degrees"), *in_degrees).compute(), expected)
    metric = evaluator("rotated")
    for index, (image, target) in enumerate(zip(found, wanted, strict=True)):
        image = changed([image], "boxes", lambda boxes: corners(boxes).reshape(-1, 4, 2))[0] if index % 2 else image
        for _ in range(2):
            metric.update(image, target)
    assert_same_scores(metric.compute(), expected)


@every_geometry
def test_padded_arrays(geometry, bitmaps):
    *sides, expected = bitmaps if geometry == "mask" else scene(geometry)
    key = {"rotated": "boxes", "mask": "masks"}.get(geometry, geometry)

    def padded(images):
        counts = [len(image["labels"]) for image in images]
        fullest = images[np.argmax(counts)]
        arrays = {k: np.zeros((len(images), *v.shape), v.dtype) for k, v in fullest.items() if hasattr(v, "shape")}
        for name, array in arrays.items():
            for index in np.flatnonzero(counts):
                array[index, : counts[index]] = images[index][name]
        return arrays | {"counts": counts, "image_id": [image["image_id"] for image in images]}

    found, wanted = map(padded, sides)
    metric = evaluator(geometry)
    with pytest.raises(InputError, match="as padding does"):
        metric.update(found, {name: wanted[name] for name in (key, "labels")})
    metric.update(found, wanted)
    assert_same_scores(metric.compute(), expected)


GOOD = {
    "box": {"boxes": [[1, 1, 5, 5]]},
    "rotated": {"boxes": [[5, 5, 4, 2, 0.3]]},
    "mask": {"masks": np.ones((1, 6, 8), bool)},
    "keypoints": {"keypoints": np.arange(51.0).reshape(1, 17, 3)},
}


def assert_refused(geometry, message, prediction=None, target=None):
    def image(shapes, **more):
        return (GOOD[geometry] if shapes is None else shapes) | {"labels": [1], "scores": [0.9]} | more

    metric = Evaluator(geometry=geometry)
    metric.update([image(None)], [image(None, image_id=1)])
    with pytest.raises(InputError, match=f"(?s)of image 77: .*{message}"):
        metric.update([image(prediction), image(None)], [image(target, image_id=77), image(None, image_id=2)])
    assert metric.images_seen == 1 and metric.compute().metrics["mAP"] == pytest.approx(1)


@pytest.mark.parametrize(("chosen", "given"), [(a, b) for a in GOOD for b in GOOD if a != b])
def test_a_batch_of_another_geometry_names_the_option(chosen, given):
    assert_refused(chosen, f'geometry="{given}"', prediction=GOOD[given])
    assert_refused(chosen, f'geometry="{given}"', target=GOOD[given])


@pytest.mark.parametrize(
    ("geometry", "shapes", "message"),
    [
        ("mask", np.linspace(-4, 3, 48).reshape(1, 1, 6, 8), "from -4 to 3, .*logits"),
        ("mask", np.full((1, 6, 8), 255.0), "not probabilities"),
        ("mask", np.full((1, 6, 8), -1), "not probabilities"),
        ("mask", np.full((1, 6, 8), np.nan), "diverged"),
        ("mask", np.full((1, 6, 8), "a"), "numbers"),
        ("mask", np.ones((1, 28, 28), bool), r"size \[28, 28\].*\[6, 8\]"),
        ("mask", np.ones((1, 3, 6, 8), bool), "expected .height, width"),
        ("mask", np.ones((6, 8, 1), bool), "there are 6 masks"),
        ("mask", [{"size": [6, 8], "counts": [3, 4]}], "corrupt"),
        ("mask", {"size": [6, 8], "counts": [0, 48]}, "a mask for each object"),
        ("mask", [[[0, 0, 4, 0, 4, 4]]], "orig_size"),
        ("mask", [None], "None"),
        ("mask", [{"size": [6, 8, 1], "counts": "0`1"}], "size"),
        ("mask", [{"size": [-6, 8], "counts": "0`1"}], "size"),
        ("mask", [[[1, 0], [1]]], "expected .height, width"),
        ("keypoints", np.ones((1, 5, 3)), "keypoint_sigmas"),
        ("keypoints", np.full((1, 17, 3), np.nan), "diverged"),
        ("rotated", [[5, 5, -4, 2, 0]], "negative side"),
        ("rotated", [[5, 5, 4, 2, np.inf]], "diverged"),
    ],
)
def test_a_bad_batch_names_its_image_and_adds_nothing(geometry, shapes, message):
    assert_refused(geometry, message, prediction=dict.fromkeys(GOOD[geometry], shapes))


def test_more_refusals():
    pose = GOOD["keypoints"] | {"labels": [1], "scores": [1]}
    with pytest.raises(InputError, match="box_format"):
        Evaluator(geometry="keypoints").update(pose, pose | {"boxes": [[40, 40, 9, 9]]})
    with pytest.raises(InputError, match="crosses itself"):
        Evaluator(geometry="rotated").update([[[0, 0, 4, 4, 4, 0, 0, 4, 0.9, 1]]], [[]])
    truth = mask_scenes(0)[0]
    with pytest.raises(InputError, match=r"size \[6, 8\].*\[256, 256\]"):
        Evaluator(truth, geometry="mask").update(
            GOOD["mask"] | {"labels": [1], "scores": [1], "image_id": truth["images"][0]["id"]}
        )
    for options, message in (
        ({"angles": "degrees"}, 'geometry="rotated"'),
        ({"geometry": "rotated", "angles": "turns"}, "angle convention"),
        ({"geometry": "rotated", "box_format": "cxcywh-normalised"}, "pixels"),
        ({"geometry": "keypoints", "truth": pose_scenes(0, keypoints=5)[0]}, "keypoint_sigmas"),
        ({"geometry": "masks"}, "geometry"),
        ({"geometry": "mask", "truth": deteval.load_truth(truth)}, "Load it again"),
    ):
        with pytest.raises(InputError, match=message):
            Evaluator(**options)


def simulated(geometry, turn=1.0, true_turn=1.0):
    """A good detector's predictions and targets, with their angles multiplied."""
    rng = np.random.default_rng(0)
    truth = detectors.simulated_truth(rng)
    found = detectors.GOOD["strong"](rng, truth)
    true, own = simulated_angles(rng, truth, found)
    sides = []
    for side, angles in (found, own * turn), (truth, true * true_turn):
        shapes, ids = shaped(side, geometry, angles, truth).shapes, side.images.ids[side.image]
        columns = {"labels": side.classes.ids[side.label]} | ({} if side is truth else {"scores": side.score})
        key = {"rotated": "boxes", "mask": "masks"}.get(geometry, geometry)
        columns[key] = np.array(shapes.to_records()["segmentation"]) if geometry == "mask" else shapes.values
        sides.append([{name: list(rows[ids == id_]) for name, rows in columns.items()} for id_ in truth.images.ids])
    return sides


def test_degrees_are_not_taken_for_radians():
    for turns, role in ((180 / np.pi, 1), "predictions"), ((1, 180 / np.pi), "targets"):
        with pytest.raises(InputError, match=f'(?s)The {role} of image .*angles="degrees"'):
            feed(Evaluator(geometry="rotated"), *simulated("rotated", *turns))
    found, wanted = simulated("rotated")
    found[0]["boxes"][0][4] = 30
    assert feed(Evaluator(geometry="rotated"), found, wanted).compute().metrics["mAP"] > 0.3


def test_the_wrong_direction_only_warns_and_names_the_keywords_that_mend_it():
    sides = simulated("rotated", turn=-1)
    with pytest.warns(UserWarning, match="with angles='radians-ccw', truth_angles='radians'"):
        assert "misread" in note_codes(feed(Evaluator(geometry="rotated"), *sides).compute())
    mended = feed(Evaluator(geometry="rotated", angles="radians-ccw", truth_angles="radians"), *sides).compute()
    assert mended.metrics == feed(Evaluator(geometry="rotated"), *simulated("rotated")).compute().metrics


@every_geometry
def test_shifted_classes_warn_and_a_good_detector_does_not(geometry):
    found, wanted = simulated(geometry)
    assert "misread" not in note_codes(feed(Evaluator(geometry=geometry), found, wanted).compute())
    with pytest.warns(UserWarning, match="class_map"):
        feed(Evaluator(geometry=geometry), changed(found, "labels", lambda ids: np.add(ids, 1)), wanted).compute()


def test_poses_on_another_scale_warn():
    found, wanted = simulated("keypoints")
    with pytest.warns(UserWarning, match="box_scale"):
        feed(Evaluator(geometry="keypoints"), changed(found, "keypoints", lambda p: np.divide(p, 2)), wanted).compute()


def test_cocos_own_masks_as_bitmaps(datasets):
    folder = datasets / "coco-val2014-fake100"
    names = "instances_val2014_100.json", "instances_val2014_fakesegm100_results.json"
    truth, results = (json.loads((folder / name).read_text()) for name in names)
    with_targets, with_file = evaluator("mask"), Evaluator(folder / names[0], geometry="mask")
    for found, wanted in zip(*shapes_per_image(truth, results), strict=True):
        with_targets.update(with_bitmaps([found]), [wanted])
        with_file.update([found])
    assert with_targets.compute().metrics == with_file.compute().metrics
    assert with_file.compute().metrics["mAP"] == 0.3195452758576433


POSE = np.random.default_rng(0).uniform(100, 250, (1, 17, 2))


def test_keypoints_in_fractions_beside_boxes_that_become_pixels_are_refused():
    target = {"keypoints": POSE / 300, "labels": [0], "boxes": [[0.5, 0.5, 0.5, 0.5]], "orig_size": (300, 300)}
    metric = Evaluator(geometry="keypoints", box_format="cxcywh-normalised")
    with pytest.raises(InputError, match="holds fractions of the image"):
        metric.update([{"keypoints": POSE[:, ::-1] / 300, "scores": [0.9], "labels": [0]}], [target])


@pytest.mark.parametrize("mark", [0, -1])
def test_unlabelled_points_in_two_columns(mark):
    true, metric = POSE.copy(), Evaluator(geometry="keypoints")
    true[0, :8] = mark
    metric.update([{"keypoints": POSE, "scores": [0.9], "labels": [0]}], [{"keypoints": true, "labels": [0]}])
    assert metric.compute().metrics["mAP"] == pytest.approx(1)


def test_a_predicted_polygon_without_points_is_a_false_positive():
    square, nothing = np.array([[5, 5], [30, 5], [30, 30], [5, 30]]), np.zeros((0, 2), np.float32)
    target, metric = {"masks": [square], "labels": [0], "orig_size": (50, 60)}, Evaluator(geometry="mask")
    metric.update([{"masks": [nothing, square], "scores": [0.9, 0.8], "labels": [0, 0]}], [target])
    metric.update([{"masks": [nothing], "scores": [0.9], "labels": [0]}], [target | {"masks": [], "labels": []}])
    assert metric.compute().metrics["mAP"] == pytest.approx(1 / 3)
