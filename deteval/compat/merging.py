"""From `evalImgs`, however they were gathered or edited, back to what the engine scores.

Unedited records still know their boxes, so those are joined into one batch. Any others are read as they stand,
into a match table.
"""

from dataclasses import replace
from itertools import compress
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from deteval._system.arrays import concat_ranges
from deteval.compat.annotations import catalog_of
from deteval.compat.pairs import LazyRecord, PairedBoxes, Record
from deteval.compat.params import FrozenParams
from deteval.engine.data import LabelledBoxes
from deteval.engine.matches import DetectionRows, Matches, ObjectRows
from deteval.engine.ordering import group_rows
from deteval.engine.protocol import Protocol
from deteval.exceptions import InputError, excerpt

BoxTable = TypeVar("BoxTable", bound=LabelledBoxes)
Grid = NDArray[np.object_]  # (categories, size ranges, images) of records or None

_READING = {"caps": None, "recall_points": None}  # rules that change no match


def joined_batch(grid: Grid, plan: FrozenParams) -> PairedBoxes | None:
    """The boxes behind the records, each pair's moved to where it stands in the grid. None if they cannot tell."""
    is_present = np.array([each is not None for each in grid.ravel().tolist()], bool).reshape(grid.shape)
    if not is_present.any() or (is_present != is_present[:, :1]).any():
        return None
    categories, images = is_present[:, 0].nonzero()
    records = grid[categories, :, images].ravel().tolist()
    kinds = set(map(type, records))
    if not kinds <= {LazyRecord, Record}:
        return None
    if Record in kinds and not all(record.is_original() for record in records if type(record) is Record):
        return None

    sizes = grid.shape[1]
    owners = np.fromiter(map(attrgetter("batch"), records), object, len(records)).reshape(-1, sizes)
    cell = np.fromiter(map(attrgetter("cell"), records), np.int64, len(records)).reshape(-1, sizes)
    pairs = cell[:, 0] // sizes
    if (owners != owners[:, :1]).any() or (cell != pairs[:, None] * sizes + np.arange(sizes)).any():
        return None
    batches = list(dict.fromkeys(owners[:, 0].tolist()))
    first = batches[0].plan
    if len(first.area_ranges) != sizes or not all(_can_join(batch, first, plan) for batch in batches):
        return None

    offsets = np.cumsum([0, *(batch.pair_count + 1 for batch in batches)])  # one more for the unscored classes
    offset_of = dict(zip(batches, offsets.tolist(), strict=False))
    pairs += np.fromiter(map(offset_of.__getitem__, owners[:, 0].tolist()), np.int64, len(pairs))
    is_pooled = plan.protocol.class_agnostic
    plan = replace(plan, category_ids=first.category_ids) if is_pooled else plan
    catalogs: dict[str, Any] = {"images": catalog_of(plan.image_ids), "classes": catalog_of(plan.category_ids)}

    def joined(sides: list[BoxTable]) -> BoxTable:
        lengths = list(map(len, sides))
        own_pairs = np.concatenate([batch.pairs_of(side) for batch, side in zip(batches, sides, strict=True)])
        own_pairs = np.minimum(own_pairs, (np.diff(offsets) - 1).repeat(lengths)) + offsets[:-1].repeat(lengths)
        starts, rows = group_rows(own_pairs.astype(np.int32), int(offsets[-1]))
        counts = starts[pairs + 1] - starts[pairs]
        rows, image = rows[concat_ranges(starts[pairs], counts)], images.astype(np.int32).repeat(counts)
        label = {} if is_pooled else {"label": categories.astype(np.int32).repeat(counts)}
        return sides[0].concat(sides).take(rows, image=image, fields={}, **label, **catalogs)

    return PairedBoxes(plan, joined([each.truth for each in batches]), joined([each.predictions for each in batches]))


def _can_join(batch: PairedBoxes, first: FrozenParams, plan: FrozenParams) -> bool:
    """Whether matching its boxes under `plan` gives what its records hold."""
    own, wanted = batch.plan.protocol, plan.protocol
    if batch.given_overlaps is not None or (own.class_agnostic and batch.plan.category_ids != first.category_ids):
        return False
    if own is wanted:
        return True
    return own.caps[-1] >= wanted.caps[-1] and vars(own) | _READING == vars(wanted) | _READING


def tables_of(grid: Grid, plan: FrozenParams) -> list[Matches]:
    """One match table, or one for each size range if a subclass gave each range its own detections or objects."""
    sides = [_Outcomes(grid[:, size], len(plan.protocol.iou_thresholds)) for size in range(grid.shape[1])]
    if all(side.has_rows_of(sides[0]) for side in sides):
        return [_table(sides, plan, plan.protocol)]
    ranges = plan.protocol.size_ranges
    return [
        _table([side], plan, plan.protocol.replace(size_ranges={"all": size[1:]}))
        for side, size in zip(sides, ranges, strict=True)
    ]


class _Outcomes:
    """The records of one size range, end to end."""

    def __init__(self, grid: Grid, thresholds: int) -> None:
        is_present = [each is not None for each in grid.ravel().tolist()]
        records = list(compress(grid.ravel().tolist(), is_present))
        records = [each.original() if type(each) is LazyRecord else each for each in records]
        self.pairs = np.flatnonzero(is_present)
        self.detections = np.array([len(each["dtScores"]) for each in records], np.int64)
        self.objects = np.array([len(each["gtIgnore"]) for each in records], np.int64)
        for each, count in zip(records, self.detections.tolist(), strict=True):
            if not np.shape(each["dtMatches"]) == np.shape(each["dtIgnore"]) == (thresholds, count):
                raise InputError(
                    f'In evalImgs, the record of image {excerpt(each.get("image_id"))} needs "dtMatches" and '
                    f'"dtIgnore" of shape {(thresholds, count)}, for params.iouThrs and its "dtScores".'
                )
        nothing = np.empty((thresholds, 0))
        self.score = np.concatenate([nothing[0], *(each["dtScores"] for each in records)])
        self.is_counted = np.concatenate([nothing[0], *(each["gtIgnore"] for each in records)]) == 0
        self.is_ignored = np.hstack([nothing, *(each["dtIgnore"] for each in records)]) != 0
        self.is_hit = (np.hstack([nothing, *map(_matches, records)]) != 0) & ~self.is_ignored
        if not np.isfinite(self.score).all():
            raise InputError('In evalImgs, "dtScores" must be finite; NaN usually means that the model has diverged.')

    def has_rows_of(self, other: "_Outcomes") -> bool:
        names = "pairs", "detections", "objects", "score"
        return all(np.array_equal(getattr(self, name), getattr(other, name)) for name in names)


def _table(sides: list[_Outcomes], plan: FrozenParams, protocol: Protocol) -> Matches:
    first, classes = sides[0], catalog_of(plan.scored_ids)
    label, image = np.divmod(first.pairs.astype(np.int32), max(len(plan.image_ids), 1))
    rank = concat_ranges(np.zeros_like(first.detections), first.detections).astype(np.int32)
    return Matches.from_outcomes(
        [side.is_hit for side in sides],
        [side.is_ignored for side in sides],
        [side.is_counted for side in sides],
        protocol=protocol,
        subsets=protocol.subsets,
        images=catalog_of(plan.image_ids),
        classes_in_truth=classes,
        all_classes=classes,
        detections=DetectionRows(
            image.repeat(first.detections),
            label.repeat(first.detections),
            first.score,
            rank,
            np.zeros(len(rank), np.uint8),
        ),
        objects=ObjectRows(
            image.repeat(first.objects), label.repeat(first.objects), np.zeros(len(first.is_counted), np.uint8)
        ),
    )


def _matches(record: Any) -> Any:
    """A match with the object whose id is 0 reads as no match, so the object's own entry has to tell."""
    if 0 not in record.get("gtIds", ()):
        return record["dtMatches"]
    takers = np.asarray(record["gtMatches"])[:, np.equal(record["gtIds"], 0), None]
    return np.logical_or(record["dtMatches"], ((takers == np.asarray(record["dtIds"])) & (takers != 0)).any(axis=1))
