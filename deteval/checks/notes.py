"""Find the notes on a result. They cost nothing until they are read, and need the boxes only to name a record."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from deteval._system.arrays import Indices
from deteval.engine.catalog import Catalog
from deteval.engine.data import Inputs, LabelledBoxes
from deteval.engine.matches import (
    BLANK,
    MARKED_IGNORE,
    NEGATIVE_SIZE,
    ODD_AREA,
    REPEATED,
    REPEATED_SHAPE,
    DetectionRows,
    Matches,
    ObjectRows,
)
from deteval.engine.metrics import mean_average_precision, uncapped_map
from deteval.engine.result import Result
from deteval.notes import Note, Place

MIN_UNCOVERED = 5  # fewer images without a prediction are no sign of anything
MIN_COVERAGE = 0.75
VISIBLE = 0.001  # the smallest change of mAP that the printed digits show


def with_notes(result: Result) -> Result:
    return replace(result, find_notes=find_notes)


def find_notes(result: Result, *, with_ties: bool = True) -> Iterator[Note]:
    yield from notes_on_inputs(result.matches, result.kept_inputs)
    yield from notes_on_curves(result, with_ties=with_ties)


def notes_on_inputs(matches: Matches, inputs: Inputs | None) -> Iterator[Note]:
    matches = matches if inputs is None else with_input_flags(matches, inputs)
    yield from notes_on_boxes(matches, inputs)
    objects = matches.objects
    yield from note_coverage(matches.images, objects.image[objects.flags & BLANK == 0], matches.detections.image)


def with_input_flags(matches: Matches, inputs: Inputs) -> Matches:
    """With flags for what only the boxes can show, so that the notes are the same once the boxes are gone."""
    (truth, predictions), protocol, detections = inputs, matches.protocol, matches.detections
    flags = matches.objects.flags | truth.shapes.is_blank() * np.uint8(BLANK)
    if protocol.duplicate_objects == "count":
        flags[truth.is_repeat()] |= REPEATED
    if truth.geometry.measures_distance:
        flags[truth.shapes.contradicts(truth.area)] |= ODD_AREA
    elif len(protocol.size_ranges) > 1:
        flags[truth.shapes.contradicts(truth.area) & ~truth.crowd] |= ODD_AREA
    # The matcher compared only the boxes around the shapes.
    if not truth.geometry.needs_only_boxes and (is_suspect := detections.flags & REPEATED != 0).any():
        detections = detections._replace(
            flags=detections.flags | (is_suspect & predictions.is_repeat()) * np.uint8(REPEATED_SHAPE)
        )
    return replace(matches, detections=detections, objects=matches.objects._replace(flags=flags))


def notes_on_boxes(matches: Matches, inputs: Inputs | None) -> Iterator[Note]:
    """From the flags of `with_input_flags`."""
    truth, predictions = inputs or (None, None)
    protocol, geometry = matches.protocol, matches.protocol.geometry_type
    shape = "box" if geometry.needs_only_boxes else "shape"

    def flagged(flag: int, side: DetectionRows | ObjectRows, table: LabelledBoxes | None) -> dict[str, Any]:
        """How many rows have a flag and which is the first, or nothing."""
        if not len(rows := np.flatnonzero(side.flags & flag)):
            return {}
        place = () if table is None else (table.source, int(table.record_numbers()[rows[0]]))
        return {"count": len(rows), "first": Place(matches.images.ids[side.image[rows[0]]], *place)}

    for noun, side, table in ("prediction", matches.detections, predictions), ("object", matches.objects, truth):
        if geometry.needs_only_boxes and (facts := flagged(NEGATIVE_SIZE, side, table)):
            yield Note("negative-size", noun=noun, **facts)
    if facts := flagged(REPEATED if geometry.needs_only_boxes else REPEATED_SHAPE, matches.detections, predictions):
        yield Note("repeated-predictions", **facts)
    if facts := flagged(REPEATED, matches.objects, truth):
        yield Note("repeated-objects", shape=shape, **facts)
    if facts := flagged(ODD_AREA, matches.objects, truth):
        example = ""
        if truth is not None:
            first = truth.take(np.flatnonzero(matches.objects.flags & ODD_AREA)[:1])
            example = ", {:g} for a box of {:g} x {:g}".format(first.area[0], *first.boxes.sides()[0])
        noun = geometry.noun if geometry.measures_distance else shape
        yield Note(
            "contradictory-area", shape=noun, is_measured_by_area=geometry.measures_distance, example=example, **facts
        )

    scores = matches.detections.score
    if protocol.operating_point and not 0 <= scores.min(initial=0) <= scores.max(initial=0) <= 1:
        yield Note("scores-out-of-range")
    if protocol.flagged == "count" and (count := np.count_nonzero(matches.objects.flags & MARKED_IGNORE)):
        yield Note("flagged-objects", count=int(count))
    distorts = geometry.takes_angles or geometry.measures_distance
    if matches.is_normalised and (distorts or (geometry.needs_only_boxes and len(protocol.size_ranges) > 1)):
        yield Note("normalised-boxes", distorts=distorts)


def note_coverage(images: Catalog, object_image: Indices, detection_image: Indices) -> Iterator[Note]:
    is_uncovered = np.zeros(len(images), bool)
    is_uncovered[object_image] = True
    with_objects = int(np.count_nonzero(is_uncovered))
    for rows in slice(None, None, 16), slice(None):  # a few of the rows nearly always settle it
        is_uncovered[detection_image[rows]] = False
        count = int(np.count_nonzero(is_uncovered))
        if count < MIN_UNCOVERED or count <= (1 - MIN_COVERAGE) * with_objects or not len(detection_image):
            return
    yield Note("low-coverage", count=count, with_objects=with_objects, images=images.take(is_uncovered).labels())


def notes_on_curves(result: Result, *, with_ties: bool = True) -> Iterator[Note]:
    """These read no match table, since curves from a cluster have none."""
    curves, protocol, mean_ap = result.curves, result.protocol, result.metrics["mAP"]
    if protocol.changes().keys() - (protocol.preset.without_image_labels.keys() if protocol.is_fallback else set()):
        yield Note("changed-protocol", preset=protocol.based_on, rules=list(protocol.changes()))
    if protocol.is_fallback:
        yield Note(protocol.preset.fallback_note)
    if not curves.objects[:, 0].any():
        yield Note("no-objects")
        return
    if not curves.detections.any():
        yield Note("no-predictions")
    if (unscored := curves.detections[: len(curves.classes)] * (curves.objects[:, 0] == 0)).any():
        yield Note(
            "class-without-objects", count=int(unscored.sum()), classes=curves.classes.take(unscored > 0).labels()
        )
    if (uncapped := uncapped_map(curves)) is not None:
        cap = {"cap": protocol.cap, "scope": protocol.cap_scope}
        yield Note("capped", None, count=curves.beyond_cap(), mean_ap=mean_ap, uncapped=uncapped, **cap)
    if with_ties and (curves.table is None or curves.ranking.has_ties):
        reversed_map = mean_average_precision(curves.of_first_subset(ties_reversed=True), protocol.cap)
        if abs(reversed_map - mean_ap) >= VISIBLE:
            yield Note("tied-scores", mean_ap=mean_ap, reversed_map=reversed_map)
