"""Lower the threshold through every distinct score, and count. Every curve and area here is read from that.

Sorting bare values is several times faster than sorting indices. So the scores are split by class, each class is
sorted by NumPy, and merging the two tells the class of every row in the ranking.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from deteval._kernels.counting import STATES, running_counts
from deteval._kernels.sweeping import mark_gains, merge_keys, split_keys
from deteval._system.arrays import Bools, Floats
from deteval._system.parallel import run_all, run_in_order, thread_count
from deteval.binary.samples import Samples

Measure = TypeVar("Measure")

BLOCK_ROWS = 2**15  # of one class: a block's counts stay in the cache
SPLIT_ROWS = 2**18
THREADED_ROWS = 2**18  # fewer rows are not worth a thread


class Sweep(NamedTuple):
    """The true and false positives at falling thresholds. The first point, at infinity, passes nothing.

    In a block of a sweep, the first point holds the counts before the block.
    """

    thresholds: Floats
    tp: Floats
    fp: Floats

    def take(self, points: NDArray[Any] | slice | int) -> "Sweep":
        return Sweep(self.thresholds[points], self.tp[points], self.fp[points])

    def gains(self) -> "Sweep":
        """The first point, and those that add a true positive. Any other is worse than the one above it."""
        return self.take(np.append(0, np.flatnonzero(self.tp[1:] > self.tp[:-1]) + 1))

    def point_at(self, threshold: float) -> int:
        """The point that passes the scores at or above `threshold`."""
        return len(self.thresholds) - 1 - int(np.searchsorted(self.thresholds[::-1], threshold))


def states_of(hit: Bools, false_positive: Bools) -> NDArray[np.uint8]:
    return hit * np.uint8(STATES["hit"]) | false_positive * np.uint8(STATES["false_positive"])


def sweep_ranked(
    states: NDArray[np.uint8], scores: Floats, weights: Floats | None = None, before: tuple[float, float] = (0, 0)
) -> Sweep:
    """Sweep rows that are in order already, best first."""
    ends_run = np.ones(len(scores), bool)
    np.not_equal(scores[:-1], scores[1:], out=ends_run[:-1])
    rows, tp, fp = running_counts(states | ends_run * np.uint8(STATES["report"]), weights, *before)
    return Sweep(*map(np.append, (np.inf, *before), (scores[rows], tp, fp)))


def ranked_gains(states: NDArray[np.uint8], scores: Floats, rows: NDArray[np.int64]) -> Sweep:
    """`sweep_ranked(states[rows], scores[rows]).gains()`, which reads few of the scores."""
    places, tp, fp = running_counts(mark_gains(states, scores, rows))
    return Sweep(*map(np.append, (np.inf, 0, 0), (scores[rows[places]], tp, fp)))


def sweep(samples: Samples, threads: int | None = None, *, only_gains: bool = False) -> Sweep:
    first, *rest = measure_blocks(samples, lambda block: block.gains() if only_gains else block, threads)
    return Sweep(*map(np.concatenate, zip(first, *(block.take(slice(1, None)) for block in rest), strict=True)))


def measure_blocks(samples: Samples, measure: Callable[[Sweep], Measure], threads: int | None = None) -> list[Measure]:
    """Measure a sweep block by block, so that the whole of it is never held."""
    threads = thread_count(threads) if len(samples.score) > THREADED_ROWS else 1
    if samples.weight is not None:
        return _measure_weighted(samples, samples.weight, measure, threads)
    positives, negatives = _sorted_keys(samples, threads)

    def measure_block(bounds: tuple[tuple[int, int], tuple[int, int]]) -> Measure:
        (hits, false_positives), (last_hit, last_miss) = bounds
        states, scores = merge_keys(positives[hits:last_hit], negatives[false_positives:last_miss])
        rows, tp, fp = running_counts(states, None, hits, false_positives)
        return measure(Sweep(scores if len(rows) == len(scores) else scores[rows], tp, fp))

    if len(samples.score) <= BLOCK_ROWS:
        return [measure_block(((0, 0), (len(positives), len(negatives))))]
    cuts = positives[BLOCK_ROWS::BLOCK_ROWS].tolist() + negatives[BLOCK_ROWS::BLOCK_ROWS].tolist()
    bounds = zip(_block_bounds(positives, cuts), _block_bounds(negatives, cuts), strict=True)
    return run_all(measure_block, list(pairwise(bounds)), threads)


def _block_bounds(keys: Floats, cuts: list[float]) -> list[int]:
    """Blocks start at values, not at positions, so that no run of ties is cut."""
    return [0, *keys.searchsorted(sorted(set(cuts))).tolist(), len(keys)]


def _sorted_keys(samples: Samples, threads: int) -> tuple[Floats, Floats]:
    is_positive, scores, _ = samples
    keys = np.empty(len(scores))
    parts, positives = [], 0
    for first in range(0, len(scores), SPLIT_ROWS):
        parts.append((slice(first, first + SPLIT_ROWS), positives))
        positives += int(np.count_nonzero(is_positive[parts[-1][0]]))

    def split(part: tuple[slice, int]) -> None:
        rows, before = part
        block = np.ascontiguousarray(scores[rows], np.float64)
        split_keys(is_positive[rows].view(np.uint8), block, keys, before, positives + rows.start - before)

    run_all(split, parts, threads)
    classes = keys[:positives], keys[positives:]
    _sort_each(list(classes), threads)
    return classes


def _sort_each(pieces: list[Floats], threads: int) -> None:
    """Sort in place. A piece well over one thread's share is first cut in two, around the value that belongs there."""
    if threads == 1:
        for piece in pieces:
            piece.sort()
        return
    share = max(sum(map(len, pieces)) // threads, 1)

    def cut(piece: Floats) -> list[Floats]:
        if len(piece) <= 1.25 * share:
            return [piece]
        place = share * max(len(piece) // share // 2, 1)
        piece.partition(place)
        return [piece[:place], piece[place:]]

    while max(map(len, pieces)) > 1.25 * share:
        pieces = [half for halves in run_all(cut, pieces, threads) for half in halves]
    run_all(np.ndarray.sort, sorted(pieces, key=len, reverse=True), threads)


def _measure_weighted(
    samples: Samples, weights: Floats, measure: Callable[[Sweep], Measure], threads: int
) -> list[Measure]:
    """A weight has to follow its score, so the last bits of each key give way to its row's number, from 1.

    Scores that differ only in those bits stay in one block, and are put in order there.
    """
    keys = np.subtract(0.0, samples.score, dtype=np.float64)
    bits, row_mask = keys.view(np.int64), (1 << len(keys).bit_length()) - 1
    for first in range(0, len(keys), BLOCK_ROWS):
        part = bits[first : first + BLOCK_ROWS]
        part[:] = part & ~row_mask | np.arange(first + 1, first + 1 + len(part))
    _sort_each([keys], threads)
    cuts = bits[BLOCK_ROWS::BLOCK_ROWS]
    lowest_alike = np.where(cuts < 0, cuts | row_mask, cuts & ~row_mask).view(np.float64)

    def gather(bounds: tuple[int, int]) -> tuple[NDArray[np.uint8], Floats, Floats]:
        rows = (bits[slice(*bounds)] & row_mask) - 1
        scores = np.add(samples.score[rows], 0.0, dtype=np.float64)  # adding turns -0.0 into 0.0
        if (scores[1:] > scores[:-1]).any():
            order = np.argsort(-scores, kind="stable")
            rows, scores = rows[order], scores[order]
        is_positive = samples.is_positive[rows]
        return states_of(is_positive, ~is_positive), scores, weights[rows]

    measures, totals = [], [(0.0, 0.0)]

    def count(columns: tuple[NDArray[np.uint8], Floats, Floats]) -> None:
        block = sweep_ranked(*columns, totals[-1])
        totals.append((block.tp[-1], block.fp[-1]))
        measures.append(measure(block))

    run_in_order(gather, count, list(pairwise(_block_bounds(keys, lowest_alike.tolist()))), threads, lead=2 * threads)
    return measures
