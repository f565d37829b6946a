"""What every task must agree on: the images and classes that are scored, and how they are divided up."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from dask.sizeof import sizeof

from deteval._system.arrays import Counts, Indices
from deteval.engine.catalog import Catalog
from deteval.engine.data import GroundTruth, LabelledBoxes, Predictions
from deteval.engine.matches import ANY_CLASS, Matches
from deteval.engine.prepare import prepare
from deteval.engine.protocol import Protocol
from deteval.geometry import Geometry
from deteval.geometry.boxes import Boxes
from deteval.integrations.dask.shards import ShardSummary
from deteval.loaders.join import join, note_unknown_classes
from deteval.loaders.options import ParsedOptions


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
