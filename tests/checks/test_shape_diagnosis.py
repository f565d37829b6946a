import numpy as np
import pytest

import deteval
from deteval import InputError
from deteval.loaders.formats.coco import predictions_as_coco
from tests.support.detectors import GOOD, MISTAKES, POOR, simulated_truth, suggested_options
from tests.support.shape_detectors import DIRECTIONS, SKILLS, shaped, simulated_angles


def scene(directions="any", skill="strong", detector=GOOD["strong"]):
    rng = np.random.default_rng(0)
    truth = simulated_truth(rng)
    found = detector(rng, truth)
    return truth, found, *simulated_angles(rng, truth, found, directions, skill)


def named(truth, found, **options):
    with pytest.raises(InputError, match="do not line up") as stop:
        deteval.evaluate(truth, found, **options)
    return suggested_options(str(stop.value))


@pytest.mark.parametrize(
    ("of_truth", "of_found", "options"),
    [
        (1, -1, {"angles": "radians-ccw"}),
        (1, 180 / np.pi, {"angles": "degrees"}),
        (1, -180 / np.pi, {"angles": "degrees-ccw"}),
        (180 / np.pi, 1, {"truth_angles": "degrees"}),
    ],
)
def test_misread_angles_stop(of_truth, of_found, options):
    boxes, found, true, own = scene()
    right = deteval.evaluate(shaped(boxes, "rotated", true, boxes), shaped(found, "rotated", own, boxes))
    inputs = shaped(boxes, "rotated", true * of_truth, boxes), shaped(found, "rotated", own * of_found, boxes)
    assert named(*inputs) == options
    assert deteval.evaluate(*inputs, **options).metrics["mAP"] == pytest.approx(right.metrics["mAP"])
    assert deteval.evaluate(*inputs, **dict.fromkeys(options, "radians")).metrics["mAP"] < right.metrics["mAP"]


def test_large_angles_are_not_taken_for_radians_and_degrees_leave_the_direction_open():
    boxes, found, true, own = scene()
    truth, found = shaped(boxes, "rotated", true, boxes), shaped(found, "rotated", -np.degrees(own), boxes)
    pairs = zip(predictions_as_coco(found), found.shapes.values.tolist(), strict=True)
    records = [record | {"poly": None, "rbox": values} for record, values in pairs]
    with pytest.raises(InputError, match=r'(?s)record \d+: "rbox" has the angle .*--angles degrees'):
        deteval.evaluate(truth, records)
    notes = {note.code: note.message for note in deteval.evaluate(truth, records, angles="degrees").notes}
    assert "--angles degrees-ccw" in notes["misread"]
    assert "misread" not in [note.code for note in deteval.evaluate(truth, records, angles="degrees-ccw").notes]


@pytest.mark.parametrize("directions", DIRECTIONS)
@pytest.mark.parametrize("skill", SKILLS)
def test_poor_angles_are_no_misreading(directions, skill):
    boxes, found, true, own = scene(directions, skill)
    result = deteval.evaluate(shaped(boxes, "rotated", true, boxes), shaped(found, "rotated", own, boxes))
    assert "misread" not in [note.code for note in result.notes]


@pytest.mark.parametrize("geometry", ("rotated", "mask", "keypoints"))
@pytest.mark.parametrize("detector", POOR)
def test_poor_detectors_are_scored(geometry, detector):
    boxes, found, true, own = scene(skill="weak", detector=POOR[detector])
    result = deteval.evaluate(shaped(boxes, geometry, true, boxes), shaped(found, geometry, own, boxes))
    assert "misread" not in [note.code for note in result.notes]


@pytest.mark.parametrize("geometry", ("rotated", "mask", "keypoints"))
@pytest.mark.parametrize(
    ("mistake", "options"), [("class ids one too low", {"class_map": 1}), ("image ids one too low", {"image_map": 1})]
)
def test_misread_ids_stop(geometry, mistake, options):
    boxes, found, true, own = scene()
    with pytest.raises(InputError) as stop:
        deteval.evaluate(
            shaped(boxes, geometry, true, boxes), MISTAKES[mistake](shaped(found, geometry, own, boxes), boxes)
        )
    assert suggested_options(str(stop.value)) == options


@pytest.mark.parametrize("geometry", ["rotated", "keypoints"])
@pytest.mark.parametrize(("mistake", "scale"), [("halved", 2), ("letterboxed to 416", "letterbox:416")])
def test_another_scale_stops(geometry, mistake, scale):
    boxes, found, true, own = scene()
    wrong = shaped(MISTAKES[mistake](found, boxes), geometry, own, boxes)
    assert named(shaped(boxes, geometry, true, boxes), wrong) == {"box_scale": scale}


@pytest.mark.parametrize(("geometry", "field", "step"), [("rotated", "poly", 2), ("keypoints", "keypoints", 3)])
def test_fractions_stop(geometry, field, step):
    boxes, found, true, own = scene()
    records = predictions_as_coco(shaped(found, geometry, own, boxes))
    for record in records:
        size = [boxes.images.fields[side][record["image_id"] - 1] for side in ("width", "height")]
        record |= {"bbox": None, field: (np.reshape(record[field], (-1, step)) / [*size, 1][:step]).ravel().tolist()}
    assert named(shaped(boxes, geometry, true, boxes), records) == {"box_scale": "stretch:1"}


def skewed_lines(most):
    """Lines of text, up to `most` degrees off the level, and a detector that is within about a degree."""
    rng = np.random.default_rng(0)
    boxes = np.column_stack([rng.uniform(100, 500, (300, 2)), [[120, 20]] * 300, rng.uniform(-most, most, 300)])

    def records(boxes):
        return [{"image_id": row // 5, "category_id": 1, "bbox": box} for row, box in enumerate(boxes.tolist())]

    truth = {"images": [{"id": id_} for id_ in range(60)], "categories": [{"id": 1}], "annotations": records(boxes)}
    return truth, [each | {"score": rng.random()} for each in records(boxes + rng.normal(0, 0.7, boxes.shape))]


def test_slight_skews_in_degrees_on_both_sides():
    with pytest.raises(InputError, match=r"(?s)more than a full turn from another's -4\.9.*--truth-angles degrees"):
        deteval.evaluate(*skewed_lines(5), geometry="rotated")
    notes = {note.code: note.message for note in deteval.evaluate(*skewed_lines(3), geometry="rotated").notes}
    assert "--angles degrees --truth-angles degrees" in notes["misread"]
    said = deteval.evaluate(*skewed_lines(3), geometry="rotated", angles="degrees", truth_angles="degrees")
    assert said.metrics["mAP"] > 0.8
    assert "misread" not in [note.code for note in said.notes]


def test_keypoints_with_y_first_stop():
    boxes, found, true, own = scene()
    records = predictions_as_coco(shaped(found, "keypoints", own, boxes))
    for record in records:
        record["keypoints"] = np.reshape(record["keypoints"], (-1, 3))[:, [1, 0, 2]].ravel().tolist()
    with pytest.raises(InputError, match="y before x"):
        deteval.evaluate(shaped(boxes, "keypoints", true, boxes), records)
