"""The tasks: plan the work, bring each image's boxes together, match them, trace the curves, and make the result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from dask.sizeof import sizeof

from deteval._system.arrays import Counts, Indices
from deteval.api import evaluate
from deteval.checks.notes import note_coverage, notes_on_boxes, notes_on_curves, with_input_flags
from deteval.engine.catalog import Catalog, translate
from deteval.engine.curves import Curves
from deteval.engine.data import Digests, GroundTruth, Inputs, LabelledBoxes, Predictions
from deteval.engine.matches import ANY_CLASS, Matches, needs_file_order
from deteval.engine.matching import match
from deteval.engine.metrics import all_metrics
from deteval.engine.ordering import group_rows
from deteval.engine.prepare import prepare
from deteval.engine.protocol import Protocol
from deteval.engine.requirements import check_pixel_rules
from deteval.engine.result import Result
from deteval.exceptions import InputError
from deteval.geometry import Geometry
from deteval.geometry.boxes import Boxes
from deteval.integrations.dask.shards import BoxTable, Shards, ShardSummary, copied_rows
from deteval.loaders.box_scales import rescaled
from deteval.loaders.join import join, note_unknown_classes
from deteval.loaders.options import ParsedOptions
from deteval.notes import WORDING, Note, summed_notes


@dataclass(frozen=True, eq=False)
class Route:
    """Where one input's images and classes lie among those that are scored; -1 if they are left out."""

    images: Catalog
    classes: Catalog
    positions: Indices
    labels: Indices
    shard_starts: Counts


@dataclass(frozen=True, eq=False)
class WorkPlan:
    protocol: Protocol
    truth: GroundTruth  # the summaries' samples, joined and narrowed to the subset
    predictions: Predictions
    routes: tuple[Route, Route]  # of the truth and the predictions
    box_scale: Any
    parts: list[slice]  # runs of images, which are matched together
    groups: list[slice]  # runs of labels, whose curves are traced together
    examined: int  # the part that is searched for signs of misread input

    @property
    def classes(self) -> Catalog:
        return ANY_CLASS if self.protocol.class_agnostic else self.truth.classes


def _size_of_fields(value: Any) -> int:
    return sum(map(sizeof, vars(value).values()))


# Without their sizes, a worker would not know to move these to its disk.
sizeof.register((Boxes, Catalog, LabelledBoxes, Geometry, ShardSummary, Route, WorkPlan, Matches), _size_of_fields)


def plan_for(
    objects: ShardSummary[GroundTruth],
    found: ShardSummary[Predictions],
    protocol: Protocol,
    options: ParsedOptions,
    part_size: int,
) -> WorkPlan:
    maps = {name: value for name, value in options.predictions.items() if name in ("class_map", "image_map")}
    joined = join(found.sample, objects.sample, maps)
    positions, labels = (np.full(len(counts), -1, np.int32) for counts in (found.by_image, found.by_class))
    positions[found.sample.image], labels[found.sample.label] = joined.image, joined.label
    is_unknown = labels >= len(objects.sample.classes)  # the note on these has counted only the sample's
    unknown = note_unknown_classes(
        objects.sample.source, found.sample.classes.take(is_unknown), found.by_class[is_unknown]
    )
    joined = replace(joined, notes=(*(note for note in joined.notes if note.code != "unknown-class"), *unknown))

    truth, predictions = prepare(
        objects.sample.on_images(joined.images), joined, protocol, options.image_ids, options.classes
    )
    own = objects.sample
    routes = (
        _route(objects, truth.images.locate(own.images.ids), truth.classes.locate(own.classes.ids)),
        _route(
            found,
            _followed(positions, truth.images.locate(joined.images.ids)),
            _followed(labels, predictions.classes.locate(joined.classes.ids)),
        ),
    )
    wanted = _totals(routes[0].positions, objects.by_image, len(truth.images))
    predicted = _totals(routes[1].positions, found.by_image, len(truth.images))
    by_class = _totals(routes[0].labels, objects.by_class, len(predictions.classes))
    by_class += _totals(routes[1].labels, found.by_class, len(predictions.classes))
    parts = _runs(wanted + predicted, part_size)
    groups = [slice(0, len(by_class))] if protocol.class_agnostic else _runs(by_class, part_size)
    examined = int(np.argmax([np.minimum(wanted[part], predicted[part]).sum() for part in parts]))
    return WorkPlan(protocol, truth, predictions, routes, options.predictions.get("box_scale"), parts, groups, examined)


def _route(summary: ShardSummary[Any], positions: Indices, labels: Indices) -> Route:
    images, classes = Catalog(summary.sample.images.ids), Catalog(summary.sample.classes.ids)
    return Route(images, classes, positions, labels, np.cumsum([0, *summary.shard_lengths]))


def _followed(first: Indices, second: Indices) -> Indices:
    """`second[first]`, where -1 stays -1."""
    return np.append(second, np.int32(-1))[first]


def _totals(positions: Indices, counts: Counts, length: int) -> Counts:
    return np.bincount(positions[positions >= 0], counts[positions >= 0], length).astype(np.int64)


def _runs(counts: Counts, size: int) -> list[slice]:
    """At least one run of neighbours. Each has under twice `size` rows, unless it is a single entry."""
    large = np.flatnonzero(counts > size)
    cuts = {*(np.flatnonzero(np.diff(counts.cumsum() // size)) + 1).tolist(), *large.tolist(), *(large + 1).tolist()}
    return [slice(*ends) for ends in pairwise([0, *sorted(cuts - {0, len(counts)}), len(counts)])]


class PartSummary(NamedTuple):
    """What a run of images shows, apart from the outcomes."""

    objects: int
    is_normalised: bool
    digests: Digests
    notes: list[Note]
    diagnosis_notes: tuple[Note, ...]  # from the diagnosis of misread input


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
    diagnosis_notes: tuple[Note, ...] = ()
    if part == plan.examined and not (matches.is_normalised and protocol.inclusive_pixels):
        diagnosis_notes = evaluate(truth, predictions, protocol=protocol, threads=1).input_notes
    summary = PartSummary(
        len(truth), matches.is_normalised, truth.image_digests(), list(notes_on_boxes(matches, inputs)), diagnosis_notes
    )
    matches = replace(matches, records=predictions.records if needs_file_order(protocol) else None)
    return [summary, *(share.compact() for share in matches.split_by_class(plan.groups))]


def _assembled(pieces: Sequence[BoxTable], empty: BoxTable, images: Catalog) -> BoxTable:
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
        input_notes=(
            *truth.notes,
            *plan.predictions.notes,
            *parts[plan.examined].diagnosis_notes,
            *on_boxes,
            *coverage,
        ),
        find_notes=notes_on_curves,
    )
