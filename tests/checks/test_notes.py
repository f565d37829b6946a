import json

import numpy as np
import pytest

import deteval
from tests.support import case, detectors, note_codes


def baseline():
    return [json.loads(path.read_bytes()) for path in case("baseline")]


def test_a_detector_that_ran_on_some_images():
    rng = np.random.default_rng(0)
    truth = detectors.simulated_truth(rng)
    found = detectors.detect(rng, truth)
    assert note_codes(deteval.evaluate(truth, found)) == []
    (note,) = deteval.evaluate(truth, found.take(found.image < 20)).notes
    assert (note.code, note.message[:19]) == ("low-coverage", "40 of the 60 images")
    assert note_codes(deteval.evaluate(truth, found.take(found.image < 20), image_ids=range(1, 21))) == ["subset"]


def test_a_repeated_object():
    truth, results = baseline()
    truth["annotations"].append({**truth["annotations"][1], "id": 9})
    (note,) = deteval.evaluate(truth, results).notes
    assert note.code == "repeated-objects"
    assert "record 5, image 1" in note.message
    assert "repeated-objects" not in note_codes(deteval.evaluate(truth, results, protocol="ultralytics"))


@pytest.mark.parametrize(("area", "is_odd"), [(0, True), (0.01, True), (640 * 480, True), (90, False), (3050, False)])
def test_an_area_that_no_mask_in_the_box_could_have(area, is_odd):
    truth, results = baseline()
    truth["annotations"][1]["area"] = area
    assert note_codes(deteval.evaluate(truth, results)) == ["contradictory-area"] * is_odd


@pytest.mark.parametrize(
    "path",
    [
        "coco-val2014-fake100/instances_val2014_100.json",
        "coco128-yolov5s/instances_train2017.json",
        "lvis-val100-gt/lvis_val_100.json",
    ],
)
def test_real_mask_areas_contradict_nothing(datasets, path):
    assert note_codes(deteval.evaluate(datasets / path, [])) == ["no-predictions"]


def scored(geometry, objects, detections, **options):
    """One class, in images of 40 x 40 pixels."""
    shared = {"image_id": 0, "category_id": 1, "score": 0.5}
    images = [{"id": id_, "width": 40, "height": 40} for id_ in range(9)]
    truth = {"images": images, "categories": [{"id": 1}], "annotations": [shared | each for each in objects]}
    return deteval.evaluate(truth, [shared | each for each in detections], geometry=geometry, **options)


def test_masks_that_share_only_their_box_are_no_repeats():
    whole = {"segmentation": [[0, 0, 30, 0, 30, 30, 0, 30]]}
    other = {"segmentation": [[0, 0, 30, 0, 30, 5, 20, 15, 30, 25, 30, 30, 0, 30]]}
    assert "repeated-predictions" not in note_codes(scored("mask", [whole], [whole, other]))
    assert "repeated-predictions" in note_codes(scored("mask", [whole], [whole, whole]))


def test_notes_on_poses():
    pose, blank = {"keypoints": [5, 5, 2, 9, 9, 2]}, {"keypoints": [0] * 6, "bbox": [30, 30, -5, 5], "area": 25}
    objects = [pose | {"area": 1200}, *(blank | {"image_id": id_} for id_ in range(1, 9))]
    assert note_codes(scored("keypoints", objects, [pose], keypoint_sigmas=[0.1, 0.1])) == ["changed-protocol"]
    small = {"keypoints": [0.1, 0.1, 2, 0.9, 0.9, 2]}
    assert "may change mAP" in scored("keypoints", [small], [small], keypoint_sigmas=[0.1, 0.1]).notes[0].message
