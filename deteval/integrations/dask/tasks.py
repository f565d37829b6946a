"""The tasks: bring each image's boxes together, match them, trace the curves by class, and make the result."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from deteval._system.arrays import Indices
from deteval.api import evaluate
from deteval.checks.notes import note_coverage, notes_on_boxes, notes_on_curves, with_input_flags
from deteval.engine.catalog import Catalog, translate
from deteval.engine.curves import Curves
from deteval.engine.data import Digests, GroundTruth, Inputs, LabelledBoxes, Predictions
from deteval.engine.matches import Matches, needs_file_order
from deteval.engine.matching import match
from deteval.engine.metrics import all_metrics
from deteval.engine.ordering import group_rows
from deteval.engine.requirements import check_pixel_rules
from deteval.engine.result import Result
from deteval.exceptions import InputError
from deteval.integrations.dask.plan import Route, WorkPlan
from deteval.integrations.dask.shards import Shards, ShardSummary, Table, copied_rows
from deteval.loaders.box_scales import rescaled
from deteval.notes import WORDING, Note, summed_notes


class PartSummary(NamedTuple):
    """What a run of images shows, apart from the outcomes."""

    objects: int
    is_normalised: bool
    digests: Digests
    notes: list[Note]
    doubts: tuple[Note, ...]  # from the diagnosis of misread input


def parts_of(summary: ShardSummary[Any], is_truth: bool, plan: WorkPlan) -> list[int]:
    """The parts in which a shard has boxes. Usually they are few, which keeps the graph small."""
    positions = _places(summary.sample, plan.routes[not is_truth])[0][summary.by_image > 0]
    return np.unique(_run_of(positions[positions >= 0], plan.parts)).tolist()  # type: ignore[no-any-return]


def split_shard(
    shards: Shards, index: int, truth: ShardSummary[GroundTruth], plan: WorkPlan, parts: list[int]
) -> list[Any]:
    """A shard's boxes in each of `parts`."""
    is_truth, boxes = shards.is_truth, shards.read(index, truth.sample)
    route = plan.routes[not is_truth]
    positions, labels = _places(boxes, route)
    if len(boxes) != route.shard_starts[index + 1] - route.shard_starts[index]:
        raise InputError(f"{shards.paths[index]} changed while it was being scored. Wait until it is complete.")
    image, label = translate(boxes.image, positions), translate(boxes.label, labels)
    rows = np.flatnonzero((image >= 0) & (label >= 0))
    starts, order = group_rows(_run_of(image[rows], plan.parts), len(plan.parts))
    pieces, records = [], boxes.record_numbers() - 1 + route.shard_starts[index]
    for part in parts:
        own, images = rows[order[starts[part] : starts[part + 1]]], plan.parts[part]
        piece = copied_rows(
            boxes,
            own,
            image=image[own] - np.int32(images.start),
            label=label[own],
            # The names and the rest of the catalogs are in the plan, and need not travel with each piece.
            images=Catalog(plan.truth.images.ids[images]),
            classes=Catalog(plan.predictions.classes.ids),
            records=records[own],
            fields={},
            **({"ids": None, "image_labels": None} if is_truth else {}),
        )
        pieces.append(piece)
    return pieces


def _places(boxes: LabelledBoxes, route: Route) -> tuple[Indices, Indices]:
    return route.positions[route.images.locate(boxes.images.ids)], route.labels[route.classes.locate(boxes.classes.ids)]


def _run_of(positions: Indices, runs: list[slice]) -> Indices:
    return np.searchsorted([run.stop for run in runs], positions, "right").astype(np.int32)


def match_part(objects: Sequence[GroundTruth], found: Sequence[Predictions], plan: WorkPlan, part: int) -> list[Any]:
    """The summary of a run of images, followed by its match table for each group of classes."""
    images, protocol, no_rows = plan.truth.images.take(plan.parts[part]), plan.protocol, np.empty(0, np.intp)
    no_objects, no_detections = plan.truth.on_images(images).take(no_rows), plan.predictions.take(no_rows)
    truth = replace(_assembled(objects, no_objects, images), image_labels=no_objects.image_labels)
    predictions = _assembled(found, no_detections, images)
    if plan.box_scale is not None:
        predictions = rescaled(predictions, plan.box_scale)
    inputs = Inputs(truth, predictions)
    matches = with_input_flags(match(truth, predictions, protocol), inputs)
    doubts: tuple[Note, ...] = ()
    if part == plan.examined and not (matches.is_normalised and protocol.inclusive_pixels):
        doubts = evaluate(truth, predictions, protocol=protocol, threads=1).input_notes
    summary = PartSummary(
        len(truth), matches.is_normalised, truth.image_digests(), list(notes_on_boxes(matches, inputs)), doubts
    )
    matches = replace(matches, records=predictions.records if needs_file_order(protocol) else None)
    return [summary, *(share.compact() for share in matches.split_by_class(plan.groups))]


def _assembled(pieces: Sequence[Table], empty: Table, images: Catalog) -> Table:
    return replace(empty.concat(pieces or [empty]), images=images, classes=empty.classes, source=empty.source, notes=())


def trace_group(shares: Sequence[Matches]) -> Curves:
    """The curves of a group of classes, whose size does not depend on the number of detections."""
    return Curves.of(Matches.concat(shares)).detached()


def gather_result(plan: WorkPlan, parts: Sequence[PartSummary], groups: Sequence[Curves]) -> Result:
    with_objects = [part for part in parts if part.objects]
    is_normalised = bool(with_objects) and all(part.is_normalised for part in with_objects)
    check_pixel_rules(plan.protocol, is_normalised)
    truth, curves = plan.truth, Curves.concat(groups, plan.classes)
    on_boxes = summed_notes(
        note for part in parts for note in part.notes if is_normalised or note.code != "normalised-boxes"
    )
    on_boxes.sort(key=lambda note: (list(WORDING).index(note.code), note.facts.get("noun") == "object"))
    coverage = note_coverage(truth.images, truth.image[~truth.shapes.is_blank()], plan.predictions.image)
    return Result(
        metrics=all_metrics(curves),
        curves=curves,
        scored_images=truth.images,
        object_count=sum(part.objects for part in parts),
        truth_digests=np.concatenate([part.digests for part in parts]),
        input_notes=(*truth.notes, *plan.predictions.notes, *parts[plan.examined].doubts, *on_boxes, *coverage),
        find_notes=notes_on_curves,
    )
