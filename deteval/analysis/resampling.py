"""A result's numbers when each image counts some number of times."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from deteval._kernels.resampling import Resampler
from deteval._system.arrays import Bools, Counts, Floats, Indices
from deteval.engine.curves import Curves, area_of_samples, epsilon, finish_curves, sampling_points
from deteval.engine.matches import Cell, CellRun
from deteval.engine.metrics import Metric
from deteval.engine.protocol import Protocol

Weights = NDArray[np.int32]  # (B, images): how often each image was drawn in each of B resamples


def _shares_of_samples(protocol: Protocol) -> Floats:
    """AP is linear in the sampled precision; these are the coefficients."""
    points = np.arange(len(protocol.recall_grid))
    parts = np.array_split(points, len(points) // 128 + 1)
    return np.concatenate([area_of_samples(protocol, 1.0 * (points == part[:, None])) for part in parts])


class Blocks(NamedTuple):
    """The ranked rows in one run of cells, split for resampling.

    A block is one image's run of tied scores, of which some row is not a false positive at every threshold. Its copies
    follow one another whole, as those of a duplicated image would, which weights on single rows cannot express.
    The other rows are plain false positives, for which a weight is enough.
    """

    class_plain: Counts  # (K + 1,) where each class starts among the plain false positives
    plain_images: Indices
    class_blocks: Counts  # (K + 1,) and among the blocks
    block_images: Indices
    block_starts: Indices  # among the blocks' rows, which the rest describe
    hits: NDArray[np.uint64]
    false_positives: NDArray[np.uint64]
    plain_before: Indices


def _blocks(curves: Curves, cap: int, subsets: Collection[int]) -> Iterator[tuple[CellRun, Blocks]]:
    matches, (starts, rows, has_ties) = curves.matches, curves.ranking
    starts = starts[: len(curves.classes) + 1]
    rows = rows[: starts[-1]]
    if matches.detections.rank.max(initial=0) >= cap:
        kept = np.flatnonzero(matches.detections.rank[rows] < cap)
        starts, rows = kept.searchsorted(starts), rows[kept]
    images = matches.detections.image[rows]
    begins_run = np.ones(len(rows) + 1, bool)
    if has_ties:
        pairs = np.flatnonzero(images[1:] == images[:-1])
        begins_run[pairs + 1] = matches.detections.score[rows[pairs]] != matches.detections.score[rows[pairs + 1]]
        begins_run[starts] = True
    runs = begins_run[:-1].cumsum(dtype=np.int32)

    for cells, hits, false_positives in matches.by_threshold(subsets, rows):
        counts, is_plain = (hits | false_positives) != 0, false_positives == cells.every_threshold
        is_block = np.zeros(len(rows) + 1, bool)
        is_block[runs[counts & ~is_plain]] = True
        in_block = is_block[runs]
        plain, events = np.flatnonzero(is_plain & ~in_block), np.flatnonzero(counts & in_block)
        firsts = np.flatnonzero(np.diff(runs[events], prepend=0))
        blocks = Blocks(
            class_plain=plain.searchsorted(starts),
            plain_images=images[plain],
            class_blocks=events[firsts].searchsorted(starts),
            block_images=images[events[firsts]],
            block_starts=np.append(firsts, len(events)).astype(np.int32),
            hits=hits[events],
            false_positives=false_positives[events],
            plain_before=plain.searchsorted(events).astype(np.int32),
        )
        yield cells, blocks


class ClassSums:
    """Amounts that belong to a class and an image, to be added up by class with the images' weights."""

    def __init__(self, curves: Curves, labels: Indices, images: Indices, amounts: NDArray[Any] | None = None) -> None:
        stride = max(len(curves.matches.images), 1)
        pairs, pair_of_row = np.unique(labels.astype(np.int64) * stride + images, return_inverse=True)
        self.labels, self.images = np.divmod(pairs, stride)
        self.amounts = np.bincount(pair_of_row, amounts, len(pairs)).astype(np.int32)
        self.present, self.starts = np.unique(self.labels, return_index=True)
        self.classes = len(curves.classes)

    def weighted(self, weights: Weights) -> Counts:
        """(B, K)."""
        sums = np.zeros((len(weights), self.classes), np.int64)
        terms = weights.take(self.images, axis=1)
        terms *= self.amounts
        sums[:, self.present] = np.add.reduceat(terms, self.starts, axis=1, dtype=np.int64)
        return sums


class Reweighted:
    """Some metrics, followed by the first of them for each class, as functions of the images' weights.

    The values are those of evaluating a data set with that many copies of each image, but that a cap on a whole
    class stays where it fell in the real data. An operating point has none, and is NaN.
    """

    def __init__(self, curves: Curves, metrics: Sequence[Metric]) -> None:
        self.curves, self.metrics, self.protocol = curves, metrics, curves.protocol
        matches = curves.matches
        self.objects = {}
        for size in {metric.subset for metric in metrics}:
            is_counted = matches.is_counted(size)
            self.objects[size] = ClassSums(curves, matches.object_label[is_counted], matches.objects.image[is_counted])
        ever_hit = np.flatnonzero(matches.ever_hit() & (matches.label < len(curves.classes)))
        self.hits = {metric: self._hits(metric, ever_hit) for metric in metrics if metric.kind == "recall"}

        self.blocks: dict[tuple[int, int], list[tuple[CellRun, Blocks]]] = {}
        traced = {(metric.cap, metric.subset) for metric in metrics if metric.kind == "precision"}
        for cap in {cap for cap, _ in traced}:
            for cells, blocks in _blocks(curves, cap, {subset for own, subset in traced if own == cap}):
                self.blocks.setdefault((cap, cells.subset), []).append((cells, blocks))

        self.points = self.shares = None
        if self.protocol.interpolation != "all-point":
            self.points = sampling_points(self.protocol)
            self.shares = _shares_of_samples(self.protocol)

    def __call__(self, weights: Weights) -> Floats:
        """(B, metrics + K), with NaN where a resample has nothing to find."""
        objects = {size: sums.weighted(weights) for size, sums in self.objects.items()}
        areas = {(cap, size): self._areas(cap, size, weights, objects[size]) for cap, size in self.blocks}
        columns = []
        with np.errstate(invalid="ignore", divide="ignore"):
            for metric in self.metrics:
                chosen = self._thresholds(metric)
                if metric.kind == "precision":
                    sums = np.zeros(objects[metric.subset].shape)
                    sums[:, self.objects[metric.subset].present] = areas[metric.cap, metric.subset][..., chosen].sum(-1)
                elif metric.kind == "recall":
                    sums = self.hits[metric].weighted(weights) / objects[metric.subset]
                else:
                    sums = np.full(objects[metric.subset].shape, np.nan)
                defined = (objects[metric.subset] > 0) & self._classes(metric)
                values = np.where(defined, sums / chosen.sum(), 0)
                columns.append(values.sum(axis=1) / defined.sum(axis=1))
                if len(columns) == 1:
                    by_class = np.where(defined, values, np.nan)
        return np.column_stack([*columns, by_class])

    def support(self, units: Indices) -> Counts:
        """For each value, in how many units (images, or groups of them) it has objects to find."""
        counts = []
        for metric in self.metrics:
            sums = self.objects[metric.subset]
            counts.append(len(np.unique(units[sums.images[self._classes(metric)[sums.labels]]])))
        return np.concatenate([counts, self._class_support(self.metrics[0].subset, units)])

    def rarity(self, units: Indices) -> Floats:
        """For each mean of APs, the mean over its classes of 1 / (the units that hold the class). Otherwise 0."""
        rarity = np.zeros(len(self.metrics) + len(self.curves.classes))
        for index, (metric, support) in enumerate(self._supports_by_metric(units)):
            if metric.kind == "precision" and support.any():
                rarity[index] = np.mean(1 / support[support > 0])
        return rarity

    def unseen_variance(self, units: Indices, of_classes: Callable[[Metric], Floats]) -> Floats:
        """For each value, the variance that no resample shows. `of_classes` gives the terms of a metric's mean.

        A class that lies in one unit scores the same in every resample that holds it. As for a survey's stratum
        of one unit, its distance from the mean stands in for its noise.
        """
        variance = np.zeros(len(self.metrics) + len(self.curves.classes))
        for index, (metric, support) in enumerate(self._supports_by_metric(units)):
            if metric.kind != "operating point" and (support == 1).any():
                terms = of_classes(metric)
                distances = terms[support == 1] - terms[support > 0].mean()
                variance[index] = (distances**2).sum() / np.count_nonzero(support) ** 2
        return variance

    def _supports_by_metric(self, units: Indices) -> list[tuple[Metric, Counts]]:
        """In how many units each class has objects to find, or 0 for a class outside the metric's mean."""
        by_size = {size: self._class_support(size, units) for size in self.objects}
        return [(metric, by_size[metric.subset] * self._classes(metric)) for metric in self.metrics]

    def _class_support(self, size: int, units: Indices) -> Counts:
        sums = self.objects[size]
        return np.bincount(ClassSums(self.curves, sums.labels, units[sums.images]).labels, minlength=sums.classes)

    def _thresholds(self, metric: Metric) -> Bools:
        ious = np.array(self.protocol.iou_thresholds)
        return np.asarray(abs(ious - (metric.iou or ious)) <= 1e-9)

    def _classes(self, metric: Metric) -> Bools:
        classes = self.curves.classes
        return classes.fields["frequency"] == metric.frequency if metric.frequency else np.ones(len(classes), bool)

    def _hits(self, metric: Metric, rows: NDArray[np.intp]) -> ClassSums:
        """At how many of the metric's thresholds each class's detections are hits, image by image."""
        matches = self.curves.matches
        rows = rows[matches.detections.rank[rows] < metric.cap]
        amounts = np.zeros(len(rows))
        for threshold in np.flatnonzero(self._thresholds(metric)).tolist():
            amounts += matches.hit_and_ignored(Cell(threshold, metric.subset), rows)[0]
        rows, amounts = rows[amounts > 0], amounts[amounts > 0]
        return ClassSums(self.curves, matches.label[rows], matches.detections.image[rows], amounts)

    def _areas(self, cap: int, size: int, weights: Weights, objects: Counts) -> Floats:
        """(B, classes that have objects, T): each curve's AP."""
        protocol, labels, parts = self.protocol, self.objects[size].present, []
        objects = objects.take(labels, axis=1)
        for cells, blocks in self.blocks[cap, size]:
            parts.append(np.zeros((*objects.shape, cells.length, 3)))
            resampler = Resampler(blocks, epsilon(protocol), self.points, self.shares)
            resampler.resample(weights, labels, objects, parts[-1])
        areas, hits, false_positives = np.moveaxis(np.concatenate(parts, axis=2), -1, 0)
        if protocol.interpolation == "trapezoid-legacy":
            for resample, area in enumerate(areas):
                tails = np.zeros((*area.shape, len(protocol.recall_grid)))
                drawn = np.maximum(objects[resample], 1)  # a class that was not drawn has no AP anyway
                finish_curves(protocol, tails, hits[resample], false_positives[resample], drawn)
                area += area_of_samples(protocol, tails)
        return np.asarray(areas)
