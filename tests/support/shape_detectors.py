"""The simulated detectors, with a shape in each box, and the mistakes that are made with angles."""

from dataclasses import replace

import numpy as np

from deteval import Protocol, load_predictions
from deteval.engine.matches import Cell
from deteval.engine.matching import find_partners
from deteval.geometry import Keypoints, Masks, RotatedBoxes
from deteval.geometry.records import RawSegmentation
from tests.support.detectors import sizes_of

NEARBY = Protocol(iou_thresholds=(0.1,), size_ranges=(), caps=(), class_agnostic=True)
SKELETON = np.random.default_rng(0).random((17, 2))

# The angles of objects, and the angles that a detector gives them, in radians.
DIRECTIONS = {
    "any": lambda rng, count: rng.uniform(-np.pi / 2, np.pi / 2, count),
    "nearly upright": lambda rng, count: rng.normal(0, 0.1, count),
    "upright": lambda rng, count: np.zeros(count),
    "alike": lambda rng, count: rng.normal(rng.uniform(-1, 1), 0.05, count),
}
SKILLS = {
    "strong": lambda rng, angles: rng.normal(angles, 0.03),
    "average": lambda rng, angles: rng.normal(angles, 0.1),
    "weak": lambda rng, angles: rng.normal(angles, 0.25),
    "random": lambda rng, angles: rng.uniform(-np.pi, np.pi, len(angles)),
    "always 0": lambda rng, angles: 0 * angles,
}
ANGLE_MISTAKES = {"angles in degrees": 180 / np.pi, "angles anticlockwise": -1, "degrees anticlockwise": -180 / np.pi}


def simulated_angles(rng, truth, found, directions="any", skill="strong"):
    """For the objects and for the detections. A detection that lies on an object estimates its angle."""
    true = DIRECTIONS[directions](rng, len(truth))
    partners = find_partners(truth, load_predictions(found, truth), NEARBY, Cell(0))
    return true, SKILLS[skill](rng, np.where(partners >= 0, true[partners], rng.choice(true, len(found))))


def shaped(side, geometry, angles, truth):
    """Each box turned by its angle, the mask of that, or a skeleton in the box."""
    xywh, is_truth = side.boxes.xywh(), side is truth
    turned = np.column_stack([xywh[:, :2] + xywh[:, 2:] / 2, xywh[:, 2:], angles])
    shapes = RotatedBoxes.of(turned, str)
    if geometry == "mask":
        sizes = sizes_of(truth)[truth.images.locate(side.images.ids)[side.image]]
        shapes = Masks.from_segmentation(
            RawSegmentation.of_polygons(shapes.corners().ravel(), np.full(len(side), 8)), sizes, str
        )
    if geometry == "keypoints":
        points = xywh[:, None, :2] + SKELETON * xywh[:, None, 2:]
        is_seen = np.random.default_rng(0).random((len(side), len(SKELETON), 1)) < 0.7
        shapes = Keypoints.of(np.dstack([points, 2.0 * is_seen]).reshape(len(side), 51), str, is_truth=is_truth)
        return replace(side, shapes=shapes)
    return replace(side, shapes=shapes)
