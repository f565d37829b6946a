"""What a job must satisfy before it is scored: data that fits the protocol, and work in proportion to its input."""

import math

import numpy as np

from deteval._system.arrays import Indices
from deteval._system.limits import MAX_CURVE_VALUES, MAX_IN_IMAGE, MAX_TOUCHING_PAIRS
from deteval.engine.data import GroundTruth, Predictions
from deteval.engine.ordering import Grouping
from deteval.engine.protocol import FREQUENCIES, Protocol
from deteval.exceptions import InputError, counted, excerpt
from deteval.geometry.boxes import are_fractions

MIN_FRACTIONS = 10  # objects; fewer within the first pixel may be a made-up case

SAMPLED_AT_LIMIT = 100  # touching pairs that the sample of an image at the limit holds, so it is judged within 10%
SAMPLED_AT_ONCE = 100_000


def check_truth_fits(truth: GroundTruth, protocol: Protocol) -> None:
    if _is_distorted(truth):
        raise InputError(
            f"The {truth.geometry.plural} of {truth.source} are fractions of images that are not square, "
            "which distorts angles and distances.\nGive both sides in pixels."
        )
    if protocol.federated and truth.image_labels is None:
        raise InputError(
            f"The protocol {protocol.name} scores only the classes that were checked in each image, but "
            f"{truth.source} has no such labels (LVIS's neg_category_ids, or Open Images' verified labels).\n"
            "Choose another protocol, or set the rule federated=false."
        )
    # Open Images' own files often come with the tree already applied, so its preset can do without one.
    if protocol.hierarchy and not truth.hierarchy and "hierarchy" in protocol.changes():
        raise InputError(
            f"The protocol {protocol.name} counts each object for its ancestor classes too, but {truth.source} has "
            "no tree of classes.\nGive one with --class-hierarchy (class_hierarchy=), or set the rule hierarchy=false."
        )
    if protocol.frequency_groups:
        frequencies = truth.classes.fields.get("frequency", [None] * len(truth.classes))
        for name, frequency in zip(truth.classes.labels(), frequencies, strict=True):
            if not isinstance(frequency, str) or frequency not in FREQUENCIES:
                raise InputError(
                    f"The protocol {protocol.name} reports rare, common and frequent classes, but in {truth.source} "
                    f'the class {excerpt(name)} has no "frequency" of r, c or f.\n'
                    "Add it, or set the rule frequency_groups=false."
                )


def _is_distorted(truth: GroundTruth) -> bool:
    """Stretching an image changes no IoU of outlines, but it does change what an angle or a distance means."""
    if not (truth.shapes.has_angles or truth.geometry.measures_distance) or len(truth) < MIN_FRACTIONS:
        return False
    width, height = truth.images.image_sizes().T
    return bool((abs(width - height) > 0).any()) and are_fractions(truth.boxes.values)


def check_pixel_rules(protocol: Protocol, is_normalised: bool) -> None:
    if protocol.inclusive_pixels and protocol.geometry_type.needs_only_boxes and is_normalised:
        raise InputError(
            f"The protocol {protocol.name} adds one pixel to every side, but these boxes are fractions of "
            "the image, so everything would overlap.\nGive the boxes in pixels, or set the rule inclusive_pixels=false."
        )


def check_curve_size(protocol: Protocol, classes: int) -> None:
    """Each list of a protocol has its own limit, but the curves are as large as their product."""
    factors = {
        "class": 1 if protocol.class_agnostic else classes,
        "IoU threshold": len(protocol.iou_thresholds),
        "size range": len(protocol.size_ranges),
        "cap": len(protocol.caps) or 1,
        "recall point": len(protocol.recall_grid),
    }
    if (values := math.prod(factors.values())) > MAX_CURVE_VALUES:
        raise InputError(
            f"The curves of {' x '.join(counted(count, noun) for noun, count in factors.items())} have {values:,} "
            f"values; the limit is {MAX_CURVE_VALUES:,}.\nScore fewer, as with --size-ranges none --caps 100."
        )


def check_crowding(truth: GroundTruth, predictions: Predictions, objects: Grouping, detections: Grouping) -> None:
    """Matching measures every pair that touches, so boxes on top of each other take quadratic time."""
    if len(truth) * len(predictions) <= MAX_TOUCHING_PAIRS and max(len(truth), len(predictions)) <= MAX_IN_IMAGE:
        return
    object_counts, detection_counts = np.diff(objects.starts), np.diff(detections.starts)
    for side, counts in (truth, object_counts), (predictions, detection_counts):
        if counts.max() > MAX_IN_IMAGE:
            raise InputError(
                f"{side.source} has {counts.max():,} boxes in the image {excerpt(truth.images.ids[counts.argmax()])}; "
                f"the limit is {MAX_IN_IMAGE:,}.\nCheck the image ids, or cut the image into tiles."
            )
    for image in np.flatnonzero(object_counts * detection_counts > MAX_TOUCHING_PAIRS):
        rows = [side.rows[side.starts[image] : side.starts[image + 1]] for side in (objects, detections)]
        if _has_too_many_pairs(truth, predictions, *rows):
            raise InputError(
                f"In the image {excerpt(truth.images.ids[image])}, {counted(len(rows[1]), 'detection')} and "
                f"{counted(len(rows[0]), 'object')} lie on top of each other; the limit is about "
                f"{MAX_TOUCHING_PAIRS:,} pairs that touch.\nCheck the image ids and the box format, or suppress "
                "duplicate detections first."
            )


def _has_too_many_pairs(truth: GroundTruth, predictions: Predictions, objects: Indices, detections: Indices) -> bool:
    """Judged from a seeded sample of the pairs, since counting them would be the very work to avoid."""
    rng, touching = np.random.default_rng(0), 0
    size = SAMPLED_AT_LIMIT * len(objects) * len(detections) // MAX_TOUCHING_PAIRS
    for first in range(0, size, SAMPLED_AT_ONCE):
        count = min(SAMPLED_AT_ONCE, size - first)
        one = truth.boxes.take(rng.choice(objects, count)).corners()
        other = predictions.boxes.take(rng.choice(detections, count)).corners()
        touching += int(((one[:, :2] <= other[:, 2:]) & (other[:, :2] <= one[:, 2:])).all(axis=1).sum())
        if touching > SAMPLED_AT_LIMIT:
            return True
    return False
