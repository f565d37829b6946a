"""Precision-recall curves and their areas (AP), traced from the match table when they are first needed.

Every protocol reads the interpolated curve: the best precision at a recall or beyond. They differ in the recalls at
which they sample it, how they end it, and how they add the samples up.

Shapes are in K classes, A subsets, T IoU thresholds and R recall points. Only the C pairs of a class and a subset
that have objects get a curve, in the order of `objects.nonzero()`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from deteval._kernels.counting import STATES, running_counts
from deteval._kernels.curves import Tracer, rows_as_columns
from deteval._kernels.cut_offs import interpolate_rates
from deteval._system.arrays import Counts, Floats
from deteval._system.parallel import MIN_ROWS, run_all, split_groups
from deteval.engine.catalog import Catalog
from deteval.engine.matches import Cell, CellRun, Matches
from deteval.engine.ordering import Ranking, reverse_ties
from deteval.engine.protocol import NO_CAP, Protocol
from deteval.exceptions import InputError

CONFIDENCE_GRID = np.linspace(0, 1, 1000)  # where Ultralytics reads precision and recall
WITHOUT_MATCHES = (
    "This needs every detection, and a cluster returns only the curves and the metrics. "
    "Run it in one process, without --scheduler (deteval.evaluate)."
)


class Trace(NamedTuple):
    """The curves at one cap."""

    precision: Floats  # (C, T, R), interpolated
    scores: Floats | None  # (C, T, R), at which each recall point is reached
    hits: Counts  # (K, A, T) true positives
    false_positives: Counts  # (K, A, T)


class RankedMatches(NamedTuple):
    matches: Matches
    ranking: Ranking


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Curves:
    """The curves of every class, subset and IoU threshold.

    `precision`, `recall` and `scores` are laid out as pycocotools lays them out, with NaN for its -1. Their
    axes are `protocol.iou_thresholds` (T), `protocol.recall_grid` (R), `classes` (K),
    `protocol.size_ranges` (A) and `protocol.caps` (M, which is 1 without a cap).
    """

    protocol: Protocol
    classes: Catalog
    objects: Counts  # (K, A): how many objects there are to find
    detections: Counts  # of each class, followed by the classes that are not scored
    table: RankedMatches | None  # None on the curves that a cluster returns: see `detached`
    threads: int = 1
    traced: dict[tuple[Any, ...], Any] = field(default_factory=dict)  # a cache; `concat` joins it class by class

    @classmethod
    def of(cls, matches: Matches, threads: int = 1, ranking: Ranking | None = None) -> Self:
        ranking = ranking or matches.ranking(threads)
        return cls(
            protocol=matches.protocol,
            classes=matches.classes,
            objects=matches.count_objects(threads),
            detections=np.diff(ranking.starts),
            table=RankedMatches(matches, ranking),
            threads=threads,
        )

    @property
    def matches(self) -> Matches:
        return self._table().matches

    @property
    def ranking(self) -> Ranking:
        return self._table().ranking

    def _table(self) -> RankedMatches:
        if self.table is None:
            raise InputError(WITHOUT_MATCHES)
        return self.table

    def _once(self, key: tuple[Any, ...], compute: Callable[[], Any]) -> Any:
        if key not in self.traced:
            self.traced[key] = compute()
        return self.traced[key]

    # The arrays of pycocotools.

    @cached_property
    def precision(self) -> Floats:
        """(T, R, K, A, M): the best precision at this recall or beyond."""
        return self._by_cap(lambda cap: self.at(cap).precision)

    @cached_property
    def recall(self) -> Floats:
        """(T, K, A, M): the share of the objects that were found."""
        has_objects = self.objects > 0
        return self._by_cap(lambda cap: self.at(cap).hits[has_objects] / self.objects[has_objects][:, None])

    @cached_property
    def scores(self) -> Floats:
        """(T, R, K, A, M): the score at which this recall is reached, or 0 if it never is."""
        return self._by_cap(
            lambda cap: (self.at(cap) if self.table is None else self.trace(cap, with_scores=True)).scores
        )

    def _by_cap(self, array_at: Callable[[int], Any]) -> Floats:
        """Turn an array (C, ...) for each cap into one (..., K, A, M), undefined where there is nothing to find."""
        arrays = list(map(array_at, self.protocol.caps or (NO_CAP,)))
        whole = np.full((*arrays[0].shape[1:], *self.objects.shape, len(arrays)), np.nan)
        for position, array in enumerate(arrays):
            whole[..., self.objects > 0, position] = np.moveaxis(array, 0, -1)
        return whole

    # What the metrics read.

    def at(self, cap: int) -> Trace:
        trace: Trace = self._once(("trace", cap), lambda: self.trace(cap))
        return trace

    def sampled(self, cap: int, subset: int, thresholds: Sequence[int]) -> Floats:
        """(thresholds, R, classes with objects in a subset): their interpolated precision."""
        precision = self.at(cap).precision
        first_rows = np.flatnonzero(self.objects.nonzero()[1] == subset) * precision.shape[1]
        sampled = np.empty((len(thresholds), precision.shape[2], len(first_rows)))
        for threshold, columns in zip(thresholds, sampled, strict=True):
            rows_as_columns(precision.reshape(-1, precision.shape[2]), first_rows + threshold, columns)
        return sampled

    def hits(self, cap: int, subset: int) -> Counts:
        """(K, T): the objects found within a cap, which can be counted without a curve."""
        if ("trace", cap) in self.traced:
            return self.at(cap).hits[:, subset]
        return self.matches.count_hits(cap, subset, self.threads)

    def average_precision(self, cap: int) -> Floats:
        """(K, A, T): each curve's AP. It means nothing where `objects` is 0."""

        def compute() -> Floats:
            areas = np.zeros((*self.objects.shape, len(self.protocol.iou_thresholds)))
            if self.protocol.interpolation == "all-point":
                run_all(lambda label: self._exact_areas(cap, label, areas[label]), range(len(areas)), self.threads)
            else:
                areas[self.objects > 0] = area_of_samples(self.protocol, self.at(cap).precision)
            return areas

        areas: Floats = self._once(("areas", cap), compute)
        return areas

    def _exact_areas(self, cap: int, label: int, out: Floats) -> None:
        """(A, T): the areas under a class's curves, sampled at every recall that they can reach."""
        for objects in set(self.objects[label].tolist()) - {0}:
            recalls = np.arange(objects + 1) / objects
            trace = self.trace(cap, label=label, points=recalls[1:])
            sampled = dict(zip(np.flatnonzero(self.objects[label]).tolist(), trace.precision, strict=True))
            for subset in np.flatnonzero(self.objects[label] == objects).tolist():
                for threshold, hits in enumerate(trace.hits[0, subset].tolist()):
                    strips = np.diff(recalls) * sampled[subset][threshold]
                    out[subset, threshold] = strips[: hits + 1].sum()  # the reference's terms, and so its last bit

    def raw_curve(self, label: int, cell: Cell) -> tuple[Floats, Floats, Floats]:
        """The score of each of a class's scored detections, best first, and the true and false positives up to it."""
        rows = self.ranking.of_class(label)
        hit, false_positive = self.matches.true_and_false_positives(cell, rows)
        states = hit * np.uint8(STATES["hit"] | STATES["report"]) | false_positive * np.uint8(
            STATES["false_positive"] | STATES["report"]
        )
        reported, hits, false_positives = running_counts(states)
        return self.matches.detections.score[rows[reported]], hits, false_positives

    def rates_by_confidence(self) -> Floats:
        """(K, 2, CONFIDENCE_GRID): precision and recall, interpolated between the nearest detections.

        They are NaN for a class whose scores leave the grid, as percentages and logits do.
        """
        rates: Floats = self._once(("rates",), self._interpolate_rates)
        return rates

    def _interpolate_rates(self) -> Floats:
        matches, protocol, objects = self.matches, self.protocol, self.objects[:, 0].copy()
        starts, rows = self.ranking.starts[: len(objects) + 1], self.ranking.rows
        score, ranks = matches.detections.score, matches.detections.rank if protocol.caps else None
        columns = *matches.word_and_bit(Cell(protocol.threshold_index(None))), ranks, protocol.cap, score, rows
        rates = np.zeros((2, len(objects), len(CONFIDENCE_GRID)))

        def interpolate(classes: slice) -> None:
            bounds = starts[classes.start : classes.stop + 1]
            interpolate_rates(*columns, bounds, objects[classes], CONFIDENCE_GRID, *rates[:, classes])

        run_all(interpolate, split_groups(starts, self.threads), self.threads)
        labels = np.flatnonzero(np.diff(starts))
        highest, lowest = score[rows[starts[labels]]], score[rows[starts[labels + 1] - 1]]
        rates[:, labels[(highest > 1) | (lowest < 0)]] = np.nan
        return rates.swapaxes(0, 1)

    # What the notes read.

    def beyond_cap(self) -> int:
        """How many detections the cap leaves out."""
        counts = self._once(("beyond",), lambda: [np.count_nonzero(self.matches.detections.rank >= self.protocol.cap)])
        return int(np.sum(counts))

    def of_first_subset(self, *, ties_reversed: bool = False) -> "Curves":
        """The curves of the first subset alone, which are all that mAP needs."""

        def compute() -> Curves:
            ranking = reverse_ties(self.ranking, self.matches.detections.score) if ties_reversed else self.ranking
            return Curves.of(self.matches.of_subset(0), self.threads, ranking)

        curves: Curves = self._once(("all objects", ties_reversed), compute)
        return curves

    # Tracing.

    def trace(
        self, cap: int, *, with_scores: bool = False, label: int | None = None, points: Floats | None = None
    ) -> Trace:
        """Trace the curves at a cap: of every class or of one, on the protocol's recall grid or at `points`."""
        matches, protocol = self.matches, self.protocol
        first, stop = (0, len(self.classes)) if label is None else (label, label + 1)
        objects, starts = self.objects[first:stop], self.ranking.starts[first : stop + 1]
        grid = sampling_points(protocol) if points is None else points
        thresholds = len(protocol.iou_thresholds)
        first_curves = np.r_[0, np.count_nonzero(objects, axis=1).cumsum()]  # of each class
        precision = np.empty((first_curves[-1], thresholds, len(grid)))
        scores = np.empty_like(precision) if with_scores else None
        totals = np.empty((*objects.shape, thresholds, 2), np.int64)
        cap = cap if cap <= self._last_rank else NO_CAP  # which saves reading the ranks

        def trace_classes(task: tuple[slice, list[CellRun]]) -> None:
            classes, runs = task
            bounds = starts[classes.start : classes.stop + 1]
            curves = slice(first_curves[classes.start], first_curves[classes.stop])
            out = precision[curves], None if scores is None else scores[curves], totals[classes]
            for outcomes, cells in matches.words_of(runs):
                rank, score = matches.detections.rank, matches.detections.score
                tracer = Tracer(outcomes, rank, score, cap, epsilon(protocol), np.diff(bounds).max())
                tracer.trace_classes(self.ranking.rows, bounds, objects[classes], cells, grid, out)

        # Sampling a curve costs too: sixteen samples take about as long as one detection.
        effort = starts - starts[0] + first_curves * (thresholds * len(grid) // 16)
        run_all(trace_classes, self._tasks(effort), self.threads, "Tracing curves")
        hits, false_positives = totals[..., 0], totals[..., 1]
        if points is None:
            finish_curves(protocol, precision, hits[objects > 0], false_positives[objects > 0], objects[objects > 0])
        return Trace(precision, scores, hits, false_positives)

    def _tasks(self, effort: Counts) -> list[tuple[slice, list[CellRun]]]:
        """Runs of classes, each with the cells to trace. Threads share the cells of a class that is very large."""
        runs, tasks = self.matches.layout.runs, []
        for classes in split_groups(effort, self.threads):
            own = effort[classes.stop] - effort[classes.start]
            shares = min(max(own * self.threads // max(effort[-1], 1), 1), own // MIN_ROWS + 1, len(runs))
            tasks += [(classes, runs[first::shares]) for first in range(shares)]
        return tasks

    @cached_property
    def _last_rank(self) -> int:
        return int(self.matches.detections.rank.max(initial=-1))

    # Curves that are traced apart, a few classes at a time, and put together.

    def detached(self) -> Self:
        """Without the match table, and with everything that the metrics and the notes read traced already."""
        protocol = self.protocol
        for cap in {*protocol.caps, protocol.cap}:
            self.traced["trace", cap] = self.trace(cap, with_scores=True)
            self.average_precision(cap)
        if protocol.operating_point:
            self.rates_by_confidence()
        self.beyond_cap()
        for ties_reversed, cap in (False, NO_CAP), (True, protocol.cap):
            curves = self.of_first_subset(ties_reversed=ties_reversed)
            curves.at(cap), curves.average_precision(cap)
            self.traced["all objects", ties_reversed] = replace(curves, table=None)
        return replace(self, table=None)

    @classmethod
    def concat(cls, parts: Sequence[Self], classes: Catalog) -> Self:
        """The `detached` curves of runs of classes, which together are `classes`."""

        def joined(values: Sequence[Any]) -> Any:
            if isinstance(values[0], cls):
                return cls.concat(values, classes)
            if isinstance(values[0], Trace):
                return Trace._make(map(joined, zip(*values, strict=True)))
            return None if values[0] is None else np.concatenate(values)

        objects, detections = joined([part.objects for part in parts]), joined([part.detections for part in parts])
        traced = {key: joined([part.traced[key] for part in parts]) for key in parts[0].traced}
        return replace(parts[0], classes=classes, objects=objects, detections=detections, traced=traced)


def epsilon(protocol: Protocol) -> float:
    """What pycocotools and lvis add to the denominator of precision."""
    return float(np.spacing(1)) if protocol.interpolation == "101-point" else 0.0


def sampling_points(protocol: Protocol) -> Floats:
    """Where the curve steps down, the trapezoid rules take the lower value: the one just beyond."""
    grid = np.array(protocol.recall_grid)
    return np.nextafter(grid, 2) if protocol.interpolation.startswith("trapezoid") else grid


def finish_curves(
    protocol: Protocol, precision: Floats, hits: Counts, false_positives: Counts, objects: Counts
) -> None:
    """Past its last recall a curve is 0, but the legacy rule draws a straight line on to recall 1."""
    if protocol.interpolation == "trapezoid-legacy":
        grid = np.array(protocol.recall_grid)
        last_recall = (hits / np.maximum(objects, 1)[..., None])[..., None]
        last_precision = (hits / np.maximum(hits + false_positives, 1))[..., None]
        line = last_precision * (1 - grid) / np.where(last_recall < 1, 1 - last_recall, 1)
        np.copyto(precision, line, where=grid >= last_recall)


def area_of_samples(protocol: Protocol, precision: Floats) -> Floats:
    """AP from precision sampled along the last axis, summed in each reference's own order."""
    if protocol.interpolation == "11-point":
        area = (precision / precision.shape[-1]).cumsum(axis=-1)[..., -1]
    elif protocol.interpolation == "101-point":
        area = precision.mean(axis=-1)
    else:
        area = (np.diff(protocol.recall_grid) * (precision[..., 1:] + precision[..., :-1]) / 2).sum(axis=-1)
    return np.asarray(area)
