"""Other ways to read rotated boxes' angles: another unit or the other direction, on either side."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from deteval._system.arrays import Floats
from deteval.checks.diagnosis.sample import BY_PLACE, LIKELY, MIN_SHARE, Sample, bits_for_gain
from deteval.engine.data import LabelledBoxes
from deteval.engine.matches import Cell
from deteval.engine.matching import find_partners
from deteval.geometry.boxes import Boxes
from deteval.geometry.rotated import ANGLES, RotatedBoxes
from deteval.loaders import with_angles

BY_SHAPE = BY_PLACE.replace(geometry=RotatedBoxes.name)
LOOSELY = BY_PLACE.replace(iou_thresholds=(0.35,))
SAME_PLACE = 4  # pixels; a fixed camera's still object is one piece of evidence, in however many images
SHUFFLES = 8
MIN_SKEWED, CLOSELY_RELATED, HARDLY_PARALLEL = 30, 0.85, 0.15  # pairs, a correlation, and a mean agreement


class AngleCandidate(NamedTuple):
    """An option, its value, and the sample so read."""

    option: str
    angles: str
    sample: Sample


def best_angles(given: Sample) -> tuple[dict[str, str], float]:
    """The option that is worth naming, if any, and the evidence for it. `given` has its shapes."""
    given = replace(given, protocol=BY_SHAPE)
    turns = [turn for turn in _turns(given) if turn.sample.hits.sum() > given.hits.sum()]
    if not turns:
        return {}, 0.0
    rows, objects = _pairs(given)

    def agreement(sample: Sample, shift: int = 0) -> Floats:
        """For each pair, 1 if the two are parallel. A quarter turn only swaps the sides."""
        found, true = _boxes(sample.predictions).directions()[rows], _boxes(sample.truth).directions()[objects]
        return np.cos(4 * (found - np.roll(true, shift)))

    # Turning either side the other way agrees equally well, and the predictions come first.
    best = max(turns, key=lambda turn: round(float(agreement(turn.sample).sum()), 6))
    # Taking radians for degrees sets all boxes upright, which suits a detector that knows nothing of angles. So a
    # detection must also agree better with its own object than with others.
    shifts = [len(rows) * shuffle // (SHUFFLES + 1) for shuffle in range(1, SHUFFLES + 1)]
    own, by_chance = agreement(best.sample), np.mean([agreement(best.sample, shift) for shift in shifts], axis=0)
    bits = min(bits_for_gain(own - agreement(given)), bits_for_gain(own - by_chance))
    # Where all objects point one way, only the hits show the direction.
    is_mirrored = best.angles == opposite(angles_of(given.predictions if best.option == "angles" else given.truth))
    if is_mirrored and best.sample.hits[0] >= MIN_SHARE * len(given):
        bits = max(bits, best.sample.bits_beyond(given))
    return ({best.option: best.angles}, bits) if bits >= LIKELY else ({}, 0.0)


def are_both_degrees(given: Sample) -> bool:
    """Whether paired angles rise together as numbers, though as radians the boxes are no more parallel than chance."""
    sides = given.truth, given.predictions
    if not all(side.shapes.has_angles and angles_of(side) == "radians" for side in sides):
        return False
    rows, objects = _pairs(given)
    found, true = _boxes(given.predictions).values[rows, 4], _boxes(given.truth).values[objects, 4]
    if len(rows) < MIN_SKEWED or np.cos(4 * (found - true)).mean() > HARDLY_PARALLEL:
        return False
    return bool(np.corrcoef(found, true)[0, 1] > CLOSELY_RELATED)


def angles_of(side: LabelledBoxes) -> str:
    return _boxes(side).angles


def opposite(angles: str) -> str:
    return angles.removesuffix("-ccw") if angles.endswith("-ccw") else f"{angles}-ccw"


def _boxes(side: LabelledBoxes) -> RotatedBoxes:
    assert isinstance(side.shapes, RotatedBoxes)
    return side.shapes


def _turns(given: Sample) -> Iterator[AngleCandidate]:
    for angles in ANGLES if given.predictions.shapes.has_angles else ():
        if angles != angles_of(given.predictions):
            yield AngleCandidate("angles", angles, replace(given, predictions=with_angles(given.predictions, angles)))
    for angles in ANGLES if given.truth.shapes.has_angles else ():
        if angles != angles_of(given.truth):
            yield AngleCandidate("truth_angles", angles, replace(given, truth=with_angles(given.truth, angles)))


def _pairs(given: Sample) -> tuple[NDArray[np.intp], NDArray[np.int32]]:
    """Detections and their objects, paired by centre and area alone, which favours no interpretation of the angles."""

    def as_squares(side: Any) -> Any:
        corners, sides = side.shapes.boxes.corners(), np.sqrt(side.shapes.areas)
        squares = np.column_stack([(corners[:, :2] + corners[:, 2:]) / 2, sides, sides])
        return side.with_boxes(Boxes(squares, "cxcywh"))

    truth = as_squares(given.truth)
    partners = find_partners(truth, as_squares(given.predictions), LOOSELY, Cell(0))
    rows = np.flatnonzero(partners >= 0)
    places = truth.boxes.values[partners[rows], :3] // SAME_PLACE
    rows = rows[np.sort(np.unique(places, axis=0, return_index=True)[1])]
    return rows, partners[rows]
