"""The boxes of one `evaluate()` as pycocotools sees them, in pairs of an image and a category, and `evalImgs`.

Training loops move a million entries of `evalImgs` between arrays, lists and processes, and look into none. So each
is a dictionary that fills itself when it is first looked into.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from deteval._kernels.overlap import PrecomputedOverlap
from deteval._system.arrays import Counts, Floats, Indices, concat_ranges
from deteval._system.parallel import thread_count
from deteval.compat.params import FrozenParams
from deteval.engine.catalog import Ids
from deteval.engine.data import GroundTruth, LabelledBoxes, Predictions
from deteval.engine.matches import Cell, Matches
from deteval.engine.matching import match_with_partners, measure_pairs
from deteval.engine.ordering import Grouping, group_rows
from deteval.exceptions import InputError, excerpt

# `json` writes an empty dictionary as {} without calling any of its methods.
_PLACEHOLDER = {"unopened": "pass this record through dict() first"}

_OPERATORS = "contains delitem eq getitem ior iter len ne or repr reversed ror setitem"
_METHODS = "clear copy get items keys pop popitem setdefault update values"


class PairLayout(NamedTuple):
    """Each pair's rows, and where its (detections, objects) matrix of overlaps lies in one flat array."""

    detections: Grouping  # best first, and without those beyond the largest cap
    objects: Grouping
    matrix_starts: Counts


class Matched(NamedTuple):
    """One size range, with a row for each threshold and the columns in the order of the `PairLayout`."""

    detection_matches: Floats
    detection_ignored: NDArray[np.bool_]
    object_matches: Floats  # within each pair, ignored objects come last in these three
    object_ignored: Counts
    object_ids: list[Any]


@dataclass(eq=False, repr=False)
class PairedBoxes:
    """Pair `category * images + image` counts by positions in the plan. Nothing is matched until it is needed."""

    plan: FrozenParams
    truth: GroundTruth
    predictions: Predictions
    given_overlaps: Floats | None = None  # in place of the geometry's own
    _matched: dict[int, Matched] = field(default_factory=dict, init=False)

    @property
    def pair_count(self) -> int:
        return len(self.plan.scored_ids) * len(self.plan.image_ids)

    def pairs_of(self, side: LabelledBoxes) -> Indices:
        """Each row's pair. That of an unscored class is `pair_count` or more."""
        return side.image if self.plan.protocol.class_agnostic else side.label * np.int32(len(side.images)) + side.image

    def occupied(self) -> NDArray[np.intp]:
        """The pairs that have any row."""
        is_occupied = np.zeros(len(self.predictions.classes) * len(self.truth.images), bool)
        is_occupied[self.pairs_of(self.truth)] = is_occupied[self.pairs_of(self.predictions)] = True
        return is_occupied[: self.pair_count].nonzero()[0]

    @cached_property
    def pair_by_ids(self) -> dict[tuple[Any, Any], int]:
        images, categories = self.plan.image_ids, self.plan.scored_ids
        return {
            (images[pair % len(images)], categories[pair // len(images)]): pair for pair in self.occupied().tolist()
        }

    @cached_property
    def layout(self) -> PairLayout:
        predictions = self.predictions
        starts, rows = self._grouped(predictions, np.lexsort((predictions.label, -predictions.score)))
        counts = np.minimum(np.diff(starts), self.plan.protocol.caps[-1])
        detections = Grouping(np.append(0, counts.cumsum()), rows[concat_ranges(starts[:-1], counts)])
        objects = self._grouped(self.truth, np.argsort(self.truth.label, kind="stable"))
        return PairLayout(detections, objects, np.append(0, (counts * np.diff(objects.starts)).cumsum()))

    def _grouped(self, side: LabelledBoxes, order: NDArray[np.intp]) -> Grouping:
        starts, rows = group_rows(np.minimum(self.pairs_of(side)[order], self.pair_count), self.pair_count + 1)
        return Grouping(starts[:-1], order[rows[: starts[-2]]].astype(np.int32))

    @cached_property
    def overlaps(self) -> Floats:
        """Every pair's matrix."""
        if self.given_overlaps is not None:
            return self.given_overlaps
        detections, objects, _ = self.layout
        pairs = self.pairs_of(self.predictions)[detections.rows]
        counts = np.diff(objects.starts)[pairs]
        targets = objects.rows[concat_ranges(objects.starts[pairs], counts)]
        return measure_pairs(self.truth, self.predictions, self.plan.protocol, detections.rows.repeat(counts), targets)

    @cached_property
    def _matrix_places(self) -> dict[int, tuple[int, int, int]]:
        """The start, stop and columns of each matrix that is not empty."""
        _, objects, starts = self.layout
        pairs = np.flatnonzero(np.diff(starts))
        places = np.column_stack([starts[pairs], starts[pairs + 1], np.diff(objects.starts)[pairs]])
        return dict(zip(pairs.tolist(), places.tolist(), strict=True))

    def matrix(self, pair: int | None) -> Floats | list[float]:
        """A copy of a pair's overlaps, or [] if it lacks objects or detections."""
        if pair not in self._matrix_places:
            return []
        start, stop, columns = self._matrix_places[pair]
        return self.overlaps[start:stop].reshape(-1, columns).copy()

    def has_matrix(self, pair: int, given: Any) -> bool:
        """Whether `given` is what `matrix` returns."""
        if pair not in self._matrix_places:
            return True
        start, stop, _ = self._matrix_places[pair]
        return type(given) is np.ndarray and given.tobytes() == self.overlaps[start:stop].tobytes()

    def ious(self) -> dict[tuple[Any, Any], Any]:
        pairs, categories = self.pair_by_ids, self.plan.scored_ids
        keys = ((image, category) for image in self.plan.image_ids for category in categories)
        return {key: self.matrix(pairs[key]) if key in pairs else [] for key in keys}

    def with_overlaps(self, ious: Mapping[tuple[Any, Any], Any]) -> Self:
        """The same boxes, to be matched by these matrices. A pair with none, or an empty one, has no match."""
        overlaps = np.zeros(self.layout.matrix_starts[-1])
        for key, pair in self.pair_by_ids.items():
            if pair in self._matrix_places and len(given := ious.get(key, ())):
                start, stop, columns = self._matrix_places[pair]
                given, rows = np.asarray(given, np.float64), (stop - start) // columns
                if given.ndim != 2 or len(given) < rows or given.shape[1] != columns or np.isnan(given[:rows]).any():
                    raise InputError(
                        f"The overlaps of image {excerpt(key[0])} and category {excerpt(key[1])} have the shape "
                        f"{given.shape}; expected {(rows, columns)}, for detections and objects, and no NaN."
                    )
                overlaps[start:stop] = given[:rows].ravel()
        batch = replace(self, given_overlaps=overlaps)
        batch.layout = self.layout
        return batch

    def lookup(self) -> PrecomputedOverlap:
        detections, objects, matrix_starts = self.layout
        row_starts, columns = np.full(len(self.predictions), -1), np.zeros(len(self.truth), np.int64)
        pairs = self.pairs_of(self.predictions)[detections.rows]
        ranks = np.arange(len(pairs)) - detections.starts[pairs]
        row_starts[detections.rows] = matrix_starts[pairs] + ranks * np.diff(objects.starts)[pairs]
        columns[objects.rows] = np.arange(len(objects.rows)) - objects.starts[self.pairs_of(self.truth)[objects.rows]]
        return PrecomputedOverlap(self.predictions, self.truth, self.overlaps, row_starts, columns)

    def match(self, cell: Cell, lookup: PrecomputedOverlap | None = None) -> tuple[Matches, Indices]:
        """The match table, and each detection's object in one cell."""
        lookup = lookup or (None if self.given_overlaps is None else self.lookup())
        return match_with_partners(
            self.truth, self.predictions, self.plan.protocol, thread_count(None), cell, overlap=lookup
        )

    @cached_property
    def _detection_ids(self) -> Ids:
        ids = self.predictions.fields.get("id", self.predictions.record_numbers())
        return ids[self.layout.detections.rows]

    @cached_property
    def _detection_lists(self) -> tuple[list[Any], list[float]]:
        return self._detection_ids.tolist(), self.predictions.score[self.layout.detections.rows].tolist()

    def _match_size(self, size: int) -> Matched:
        (_, rows), (_, object_rows), _ = self.layout
        thresholds, lookup = len(self.plan.protocol.iou_thresholds), self.lookup()
        assert self.truth.ids is not None
        object_numbers, detection_numbers = _as_numbers(self.truth.ids), _as_numbers(self._detection_ids)
        found, taken = np.zeros((thresholds, len(rows))), np.zeros((thresholds, len(self.truth)))
        ignored = np.empty((thresholds, len(rows)), bool)
        for threshold in range(thresholds):
            matches, partners = self.match(Cell(threshold, size), lookup)
            matched = np.flatnonzero(partners[rows] >= 0)
            found[threshold, matched] = object_numbers[partners[rows[matched]]]
            taken[threshold, partners[rows[matched]]] = detection_numbers[matched]  # a crowd keeps its last
            ignored[threshold] = matches.hit_and_ignored(Cell(threshold, size), rows)[1]
        is_ignored = ~matches.is_counted(size)[object_rows]
        order = np.lexsort((is_ignored, self.pairs_of(self.truth)[object_rows]))
        object_rows = object_rows[order]
        ids = self.truth.ids[object_rows].tolist()
        return Matched(found, ignored, taken[:, object_rows], is_ignored[order].astype(np.int64), ids)

    @cached_property
    def record_maker(self) -> "Callable[[int], LazyRecord]":
        """One object, which a pickle holds once for all of this batch's records."""
        return partial(lazy_record, self)

    def record(self, pair: int, size: int) -> dict[str, Any]:
        """An entry of `evalImgs`."""
        if size not in self._matched:
            self._matched[size] = self._match_size(size)
        plan, matched, (ids, scores) = self.plan, self._matched[size], self._detection_lists
        detections, objects = (slice(*side.starts[pair : pair + 2].tolist()) for side in self.layout[:2])
        category, image = divmod(pair, len(plan.image_ids))
        return {
            "image_id": plan.image_ids[image],
            "category_id": plan.scored_ids[category],
            "aRng": plan.area_ranges[size],
            "maxDet": plan.protocol.caps[-1],
            "dtIds": ids[detections],
            "gtIds": matched.object_ids[objects],
            "dtMatches": matched.detection_matches[:, detections].copy(),
            "gtMatches": matched.object_matches[:, objects].copy(),
            "dtScores": scores[detections],
            "gtIgnore": matched.object_ignored[objects].copy() if objects.start < objects.stop else np.empty(0),
            "dtIgnore": matched.detection_ignored[:, detections].copy(),
        }

    def __getstate__(self) -> dict[str, Any]:
        """Without what can be worked out again, since batches travel between processes."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__} | {"_matched": {}}


def _as_numbers(ids: Ids) -> Floats:
    """Matches are arrays of floats. Where ids are texts, or absent, positions from 1 stand in for them."""
    return ids.astype(np.float64) if ids.dtype != object else np.arange(1.0, len(ids) + 1)


class Record(dict[str, Any]):
    """The outcome of one pair of a batch, in one size range. It may have been edited."""

    __slots__ = ("batch", "cell")
    batch: "PairedBoxes"
    cell: int  # pair * size ranges + size

    def original(self) -> dict[str, Any]:
        return self.batch.record(*divmod(self.cell, len(self.batch.plan.area_ranges)))

    def is_original(self) -> bool:
        original = self.original()
        return self.keys() == original.keys() and all(np.array_equal(self[key], original[key]) for key in original)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class LazyRecord(Record):
    """Holds only `_PLACEHOLDER`, until any method turns it into a full `Record`."""

    __slots__ = ()

    def __bool__(self) -> bool:
        return True

    def __reduce__(self) -> tuple[Any, ...]:
        return self.batch.record_maker, (self.cell,)  # the garbage collector need not follow a tuple of one number


def _opening(name: str) -> Callable[..., Any]:
    def method(*arguments: Any, **keywords: Any) -> Any:
        for record in arguments:
            if type(record) is LazyRecord:
                dict.clear(record)
                dict.update(record, record.original())
                record.__class__ = Record  # type: ignore[assignment]
        return getattr(dict, name)(*arguments, **keywords)

    return method


for _name in [f"__{operator}__" for operator in _OPERATORS.split()] + _METHODS.split():
    setattr(LazyRecord, _name, _opening(_name))


def lazy_record(batch: "PairedBoxes", cell: int) -> LazyRecord:
    record = LazyRecord(_PLACEHOLDER)
    record.batch, record.cell = batch, cell
    return record


def all_records(batch: "PairedBoxes") -> list[Record | None]:
    """`evalImgs`: by category, then size range, then image, with None for a pair that has no row."""
    images, sizes = len(batch.plan.image_ids), len(batch.plan.area_ranges)
    pairs, size = batch.occupied()[:, None], np.arange(sizes)
    places = (pairs // images * sizes + size) * images + pairs % images
    records: list[Record | None] = [None] * (batch.pair_count * sizes)
    for place, cell in zip(places.ravel().tolist(), (pairs * sizes + size).ravel().tolist(), strict=True):
        records[place] = record = LazyRecord(_PLACEHOLDER)
        record.batch, record.cell = batch, cell
    return records
