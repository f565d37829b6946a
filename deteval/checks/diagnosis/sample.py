"""The most confident detections of a few images, on which other ways of reading the input are tried and weighed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from deteval._system.arrays import Floats, Indices
from deteval.engine.catalog import Catalog
from deteval.engine.data import GroundTruth, Predictions
from deteval.engine.matches import Cell
from deteval.engine.matching import find_partners, match
from deteval.engine.ordering import rank_rows
from deteval.engine.protocol import Protocol
from deteval.geometry.base import Geometry
from deteval.geometry.boxes import Boxes
from deteval.geometry.upright import UprightBoxes
from deteval.loaders.box_scales import UNSCALED, BoxScale, scale_applied

BY_PLACE = Protocol(iou_thresholds=(0.5, 0.7, 0.9), size_ranges=(), caps=(), class_agnostic=True)
SHUFFLES = 3
MAX_COPIES = 100_000  # objects in one matching, which bounds the memory for crowded images
MIN_SHARE = 0.08  # an interpretation under which fewer confident detections match has explained nothing

SURE, LIKELY = 25.0, 10.0  # bits: a likelihood ratio of 30 million, and of a thousand
MIN_ODDS_RATIO = 4.0  # with many boxes a slight gain is significant too, but a misreading is never slight


@dataclass(frozen=True, eq=False)
class Sample:
    """Matched by place alone, so that a mistake in the classes cannot hide one in the boxes.

    A shape's place is the upright box around it.
    """

    truth: GroundTruth
    predictions: Predictions
    sizes: Floats  # (M, 2), of the images
    scale: BoxScale = UNSCALED  # what has been done to the predicted boxes since they were read
    protocol: Protocol = BY_PLACE
    geometry: type[Geometry] = UprightBoxes  # of the input

    @classmethod
    def of(cls, truth: GroundTruth, predictions: Predictions, size: int, *, with_shapes: bool = False) -> Self:
        """Up to about `size` detections: in each image no more than it has objects, and of those the better half."""
        is_object = ~truth.crowd & ~truth.shapes.is_blank()
        objects = np.bincount(truth.image[is_object], minlength=len(truth.images))
        images = np.flatnonzero((objects > 0) & (np.bincount(predictions.image, minlength=len(objects)) > 0))
        wanted = int(np.clip(2 * size / np.minimum(objects[images], 8).mean(), 1, len(images))) if len(images) else 0
        images = images[np.arange(wanted) * len(images) // max(wanted, 1)]
        renumbered = np.full(len(objects), -1, np.int32)
        renumbered[images] = np.arange(len(images))

        rows = np.flatnonzero((renumbered >= 0)[predictions.image])
        in_order = np.arange(len(rows), dtype=np.int32)
        starts, ranked, _ = rank_rows(renumbered[predictions.image[rows]], wanted, predictions.score[rows], in_order, 1)
        quotas = np.minimum(objects[images], max(8, 2 * size // max(wanted, 1)))
        rows = rows[ranked[in_order < (starts[:-1] + quotas).repeat(np.diff(starts))]]
        rows = rows[np.argsort(-predictions.score[rows], kind="stable")[: max(len(rows) // 2, size // 4)]]

        catalog = truth.images.take(images)

        def part(boxes: Any, rows: NDArray[Any], **changes: Any) -> Any:
            taken = boxes.take(rows, images=catalog, image=renumbered[boxes.image[rows]], **changes)
            return taken if with_shapes else taken.with_boxes(taken.shapes.bounds)

        kept = np.flatnonzero((renumbered >= 0)[truth.image] & is_object)
        never = np.zeros(len(kept), bool)
        plain: Any = dict(records=None, fields={})
        return cls(
            part(
                truth, kept, area=np.ones(len(kept)), crowd=never, flagged=never, ids=None, image_labels=None, **plain
            ),
            part(predictions, rows, area=None, **plain),
            catalog.image_sizes(),
            scale_applied(predictions),
            geometry=predictions.geometry,
        )

    def __len__(self) -> int:
        return len(self.predictions)

    def with_boxes(self, predicted: Boxes | None = None, true: Boxes | None = None) -> Self:
        truth = self.truth if true is None else self.truth.with_boxes(true)
        predictions = self.predictions if predicted is None else self.predictions.with_boxes(predicted)
        return replace(self, truth=truth, predictions=predictions)

    @cached_property
    def is_hit(self) -> NDArray[np.bool_]:
        """(T, N): which detections match an object at each threshold."""
        matches = match(self.truth, self.predictions, self.protocol)
        return np.array(
            [matches.true_and_false_positives(Cell(row))[0] for row in range(len(self.protocol.iou_thresholds))]
        )

    def total_hits(self, candidates: Sequence[Boxes]) -> NDArray[np.intp]:
        """(K,): `hits.sum()` with each of these as the predicted boxes. One matching costs far less than K."""
        count, size = len(candidates), len(self.sizes)
        if count > 1 and count * len(self.truth) > MAX_COPIES:
            return np.append(self.total_hits(candidates[: count // 2]), self.total_hits(candidates[count // 2 :]))
        images, firsts = Catalog(np.arange(count * size)), np.arange(count, dtype=np.int32)[:, None] * size

        def copies(side: Any, boxes: Sequence[Boxes], *others: str) -> Any:
            columns = {name: np.tile(getattr(side, name), count) for name in ("label", *others)}
            stacked = Boxes(np.vstack([each.corners() for each in boxes]), "xyxy")
            return replace(
                side, images=images, image=(firsts + side.image).ravel(), shapes=UprightBoxes(stacked), **columns
            )

        truth = copies(self.truth, [self.truth.boxes] * count, "area", "crowd", "flagged")
        is_hit = replace(self, truth=truth, predictions=copies(self.predictions, candidates, "score")).is_hit
        totals: NDArray[np.intp] = is_hit.reshape(len(is_hit), count, len(self)).sum(axis=(0, 2))
        return totals

    @property
    def hits(self) -> NDArray[np.intp]:
        """(T,)"""
        hits: NDArray[np.intp] = self.is_hit.sum(axis=1)
        return hits

    @cached_property
    def paired_labels(self) -> tuple[Indices, Indices]:
        """The classes of the detections that lie on an object, and of those objects: their own, where one has it."""
        own = find_partners(self.truth, self.predictions, BY_PLACE.replace(class_agnostic=False), Cell(0))
        partners = np.where(own >= 0, own, find_partners(self.truth, self.predictions, BY_PLACE, Cell(0)))
        return self.predictions.label[partners >= 0], self.truth.label[partners[partners >= 0]]

    def bits_beyond(self, *rivals: "Sample") -> float:
        """The evidence, at the threshold that has most, that these hits exceed those of the rivals taken together."""
        hits, trials = sum(rival.hits for rival in rivals), sum(map(len, rivals))
        pairs = zip(self.hits.tolist(), np.ravel(hits).tolist(), strict=True)
        return max(bits_beyond_share(ours, len(self), share_of(theirs, trials)) for ours, theirs in pairs)

    def bits_beyond_chance(self) -> float:
        """The evidence that the boxes fit their own images better than others. A lone image is mirrored instead."""
        count, image = len(self.sizes), self.predictions.image
        if count == 1:
            return self.bits_beyond_mirrors()
        corners, moved = self.predictions.boxes.corners(), []
        for shift in {max(count * shuffle // (SHUFFLES + 1), 1) for shuffle in range(1, SHUFFLES + 1)}:
            other = (image + shift) % count
            factors = np.nan_to_num(self.sizes[other] / self.sizes[image], nan=1)
            boxes = Boxes(corners * np.tile(factors, 2), "xyxy")
            moved.append(replace(self, predictions=replace(self.predictions, image=other, shapes=UprightBoxes(boxes))))
        by_threshold = np.stack([sample.is_hit for sample in (self, *moved)], axis=1)
        return max(self.bits_beyond(*moved), *map(bits_for_first, by_threshold))

    def bits_beyond_mirrors(self) -> float:
        """Like `bits_beyond_chance`, for images that are all alike."""
        corners = self.predictions.boxes.corners()
        sizes = self.sizes[self.predictions.image]
        extent = np.tile(np.where(np.isnan(sizes), corners[:, :2].min(axis=0) + corners[:, 2:].max(axis=0), sizes), 2)
        mirrored = np.ascontiguousarray(extent - corners[:, [2, 3, 0, 1]])
        axes = [(True, False), (False, True), (True, True)]
        return self.bits_beyond(*(self.with_boxes(Boxes(np.where(x_y * 2, mirrored, corners), "xyxy")) for x_y in axes))


def share_of(hits: float, trials: int) -> float:
    """Laplace's estimate, which keeps a small sample from claiming 0 or 1."""
    return (hits + 1) / (trials + 2)


def bits_beyond_share(hits: float, trials: int, rival_share: float, least_odds_ratio: float = MIN_ODDS_RATIO) -> float:
    """The log likelihood ratio of these hits under their own share against the rival's; 0 unless far above it."""
    share = hits / max(trials, 1)
    if not hits or share * (1 - rival_share) < least_odds_ratio * rival_share * (1 - share):
        return 0.0
    misses = (trials - hits) * math.log2((1 - share) / (1 - rival_share)) if hits < trials else 0.0
    return hits * math.log2(share / rival_share) + misses


def bits_for_first(is_hit: NDArray[np.bool_]) -> float:
    """The evidence that the first row of (placements, N) has more hits than the others, detection by detection.

    Detections that hit wherever they are put, as on a fixed camera's still objects, then count for nothing.
    """
    expected = is_hit.mean(axis=0)
    excess, variance = (is_hit[0] - expected).sum(), (expected * (1 - expected)).sum()
    return float(excess**2 / (2 * variance) * math.log2(math.e)) if excess > 0 else 0.0


def bits_for_gain(gains: NDArray[np.float64]) -> float:
    """The evidence that these gains are not as likely to have been losses: by Hoeffding's bound, at most 2^-bits."""
    total, squares = float(gains.sum()), float(gains @ gains)
    return total**2 / (2 * squares) * math.log2(math.e) if total > 0 and squares else 0.0
