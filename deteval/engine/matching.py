"""Match detections to objects, once, into a table. The kernel `_kernels/matching.py` decides each outcome.

A true positive is called a hit for short, and the object that a detection matched is its partner.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from deteval._kernels.matching import CHECKS, TRAITS, Matcher
from deteval._kernels.overlap import Overlap
from deteval._system.arrays import Counts, Floats, Indices
from deteval._system.parallel import run_all, split_groups
from deteval.engine.data import NOT_EXHAUSTIVE, GroundTruth, Predictions
from deteval.engine.matches import (
    MARKED_IGNORE,
    NORMALISED_BOX,
    Cell,
    CellLayout,
    DetectionRows,
    Matches,
    ObjectRows,
    Words,
    group_by_image,
    layout_of,
    tie_orders,
)
from deteval.engine.ordering import group_rows
from deteval.engine.protocol import Protocol
from deteval.engine.requirements import check_crowding, check_curve_size
from deteval.engine.subsets import AREA, Subset
from deteval.geometry.boxes import are_fractions

UNCOUNTED, REUSABLE, REGION, DROPPED = (TRAITS[name] for name in ("uncounted", "reusable", "region", "dropped"))
CROWD_TRAITS = {"ignore": UNCOUNTED | REUSABLE | REGION, "group": REUSABLE | REGION, "count": 0, "drop": DROPPED}
FLAGGED_TRAITS = {"ignore": UNCOUNTED | REUSABLE, "ignore-once": UNCOUNTED, "count": 0, "drop": DROPPED}


class MatcherInput(NamedTuple):
    """The detections or the objects, as the kernel reads them. Image i has `rows[starts[i]:starts[i + 1]]`."""

    starts: Counts
    rows: Indices  # in the order that settles ties
    labels: Indices
    values: Floats  # a detection's score, or an object's area
    cells: Words | None  # those whose subset its fields lie in, or None if the subsets go by area alone
    traits: NDArray[np.uint8] | None = None  # of an object


class CheckedClasses(NamedTuple):
    """The image labels of a federated data set. Image i has the rows `starts[i]:starts[i + 1]`."""

    starts: Counts
    labels: Indices
    checks: NDArray[np.uint8]


class MatcherOutput(NamedTuple):
    """The columns that the kernel writes."""

    ranks: Indices
    outcomes: Words
    flags: NDArray[np.uint8]
    counted: Words
    object_flags: NDArray[np.uint8]
    partners: Indices  # the object that each detection takes in the cell whose bit is `partner_bit`
    partner_bit: int


def match(
    truth: GroundTruth,
    predictions: Predictions,
    protocol: Protocol,
    threads: int = 1,
    subsets: tuple[Subset, ...] | None = None,
) -> Matches:
    """Match predictions that are joined to this ground truth, in the protocol's subsets or in the given ones."""
    return match_with_partners(truth, predictions, protocol, threads, None, subsets=subsets)[0]


def find_partners(
    truth: GroundTruth, predictions: Predictions, protocol: Protocol, cell: Cell, threads: int = 1
) -> Indices:
    """The row of the object that each detection matched in one cell, or -1."""
    matches, partners = match_with_partners(truth, predictions, protocol, threads, cell)
    partners[matches.detections.rank >= protocol.cap] = -1
    return partners


def match_with_partners(
    truth: GroundTruth,
    predictions: Predictions,
    protocol: Protocol,
    threads: int,
    partner_cell: Cell | None,
    *,
    subsets: tuple[Subset, ...] | None = None,
    overlap: Overlap | None = None,
) -> tuple[Matches, Indices]:
    """The table, and the row of the object that each detection took in `partner_cell`, or -1.

    `overlap` takes the place of the geometry's own measure.
    """
    if predictions.images is not truth.images or len(predictions.classes) < len(truth.classes):
        raise ValueError("Join the predictions to the truth before matching them.")
    counts = len(truth.images), len(predictions.classes)
    detections_by_image, objects_by_image = (
        group_by_image(side, counts, protocol, threads) for side in (predictions, truth)
    )
    check_curve_size(protocol, len(truth.classes))
    check_crowding(truth, predictions, objects_by_image, detections_by_image)

    choosing_order, tie_order = tie_orders(detections_by_image, protocol)
    table = _empty_table(truth, predictions, protocol, subsets or protocol.subsets, tie_order)
    overlap = overlap or overlap_of(truth, predictions, protocol, min(protocol.iou_thresholds))
    detection_cells, object_cells = _cells_by_fields(table.layout, truth, predictions)
    traits = object_traits(truth, protocol)
    checked = _checked_classes(truth) if protocol.federated else None
    partners = np.full(len(predictions) if partner_cell else 0, -1, np.int32)
    partner_word, partner_bit = table.layout.locate(partner_cell) if partner_cell else (-1, 0)

    def match_images(images: slice) -> None:
        for word, rules in enumerate(table.layout.word_rules):
            detections = MatcherInput(
                detections_by_image.starts, choosing_order, table.label, predictions.score, detection_cells[word]
            )
            objects = MatcherInput(*objects_by_image, table.object_label, truth.area, object_cells[word], traits)
            out = MatcherOutput(
                ranks=table.detections.rank,
                outcomes=table.outcomes[word],
                flags=table.detections.flags,
                counted=table.counted[word],
                object_flags=table.objects.flags,
                partners=partners,
                partner_bit=int(partner_bit) if word == partner_word else 0,
            )
            matcher = Matcher(overlap, protocol, rules, detections, objects, checked, out)
            matcher.match_images(images.start, images.stop, table.label_count)

    boxes_before = detections_by_image.starts + objects_by_image.starts  # of each image, to share the work evenly
    run_all(match_images, split_groups(boxes_before, threads), threads, "Matching")
    return table.with_class_ranks(threads), partners


def overlap_of(truth: GroundTruth, predictions: Predictions, protocol: Protocol, least: float = 0) -> Overlap:
    """The kernel that measures a detection against an object. It may give 0 for anything under `least`."""
    if not truth.geometry is predictions.geometry is protocol.geometry_type:
        raise ValueError(f"Load both sides with the protocol's geometry, {protocol.geometry}.")
    return truth.geometry.overlap(truth, predictions, protocol, least)


def measure_pairs(
    truth: GroundTruth, predictions: Predictions, protocol: Protocol, rows: Indices, objects: Indices
) -> Floats:
    """The overlap of detection `rows[i]` with object `objects[i]`, as the matcher measures it."""
    overlaps, regions = np.empty(len(rows)), object_traits(truth, protocol)[objects] & REGION
    overlap_of(truth, predictions, protocol).of_pairs(rows, objects, regions, overlaps)
    return overlaps


def object_traits(truth: GroundTruth, protocol: Protocol) -> NDArray[np.uint8]:
    """What the protocol's rules make of each object, as the bits that the kernel describes."""
    crowds = truth.crowd * np.uint8(CROWD_TRAITS[protocol.crowds])
    traits: NDArray[np.uint8] = crowds | truth.flagged * np.uint8(FLAGGED_TRAITS[protocol.flagged])
    traits[truth.shapes.is_blank()] |= UNCOUNTED
    if protocol.empty_boxes == "drop":
        traits[truth.area <= 0] = DROPPED
    if protocol.duplicate_objects == "drop":
        traits[truth.is_repeat(among=traits != DROPPED)] = DROPPED
    return traits


def _empty_table(
    truth: GroundTruth, predictions: Predictions, protocol: Protocol, subsets: tuple[Subset, ...], tie_order: Indices
) -> Matches:
    """The table with the columns that the inputs give, and room for what the kernel writes."""
    words, count = layout_of(protocol, subsets).words, len(predictions)
    object_flags = (truth.flagged & ~truth.crowd) * np.uint8(MARKED_IGNORE)
    if are_fractions(truth.boxes.values) and are_fractions(truth.boxes.corners()):
        object_flags |= NORMALISED_BOX
    return Matches(
        protocol=protocol,
        subsets=subsets,
        images=truth.images,
        classes_in_truth=truth.classes,
        all_classes=predictions.classes,
        detections=DetectionRows(
            predictions.image,
            predictions.label,
            predictions.score,
            np.empty(count, np.int32),
            np.zeros(count, np.uint8),
        ),
        objects=ObjectRows(truth.image, truth.label, object_flags),
        outcomes=np.empty((words, count, 2), np.uint64),
        counted=np.empty((words, len(truth)), np.uint64),
        image_labels=truth.image_labels if protocol.federated else None,
        known_tie_order=tie_order,
    )


def _cells_by_fields(layout: CellLayout, truth: GroundTruth, predictions: Predictions) -> tuple[Any, Any]:
    """For the detections and for the objects, and for each word: `MatcherInput.cells`."""
    if all(each.field == AREA for subset in layout.subsets for each in subset.ranges):
        return [None] * layout.words, [None] * layout.words
    fields = {"ignore": predictions.fields, "count": {}}
    detections = [subset.fits_fields(fields[subset.outside_detections], len(predictions)) for subset in layout.subsets]
    objects = [subset.fits_fields(truth.fields, len(truth)) for subset in layout.subsets]
    return layout.pack(detections), layout.pack(objects)


def _checked_classes(truth: GroundTruth) -> CheckedClasses | None:
    if (labels := truth.image_labels) is None:
        return None
    starts, rows = group_rows(labels.image, len(truth.images))
    checks = np.where(labels.state[rows] == NOT_EXHAUSTIVE, CHECKS["incomplete"], CHECKS["checked"])
    return CheckedClasses(starts, labels.label[rows], checks.astype(np.uint8))
