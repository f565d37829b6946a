"""Put rows in order: by group with a counting sort, and within a class by falling score."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from deteval._kernels import ordering as kernel
from deteval._system.arrays import Indices, concat_ranges
from deteval._system.parallel import run_all, split_groups, split_rows


class Grouping(NamedTuple):
    """Group g is `rows[starts[g]:starts[g + 1]]`."""

    starts: NDArray[np.int64]
    rows: Indices

    def of_groups(self, groups: NDArray[Any]) -> tuple[Indices, Indices]:
        """The rows of some groups, and for each row the position of its group in `groups`."""
        sizes = self.starts[groups + 1] - self.starts[groups]
        positions = np.arange(len(groups), dtype=np.int32).repeat(sizes)
        return self.rows[concat_ranges(self.starts[groups], sizes)], positions


class Ranking(NamedTuple):
    """Class k, best score first, is `rows[starts[k]:starts[k + 1]]`."""

    starts: NDArray[np.int64]
    rows: NDArray[np.int64]
    has_ties: bool

    def of_class(self, label: int) -> NDArray[np.int64]:
        return self.rows[self.starts[label] : self.starts[label + 1]]


def _cursors(counts: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """From (parts, groups) counts: where each group starts, and where each part writes its share of it."""
    starts = np.zeros(counts.shape[1] + 1, np.int64)
    np.cumsum(counts.sum(axis=0), out=starts[1:])
    return starts, counts.cumsum(axis=0) - counts + starts[:-1]


def group_rows(groups: Indices, count: int, threads: int = 1) -> Grouping:
    """Sort the rows by their group, from 0 to `count - 1`, keeping their order within each."""
    parts = list(enumerate(split_rows(len(groups), threads)))
    counts = np.zeros((len(parts), count), np.int64)
    run_all(lambda part: kernel.count_groups(groups[part[1]], None, counts[part[0]]), parts, threads)
    starts, cursors = _cursors(counts)
    rows = np.empty(len(groups), np.int32)
    run_all(
        lambda part: kernel.scatter_rows(groups[part[1]], part[1].start, cursors[part[0]], rows),
        parts,
        threads,
    )
    return Grouping(starts, rows)


def rank_rows(labels: Indices, count: int, scores: NDArray[np.float64], tie_order: Indices, threads: int) -> Ranking:
    """Rank each class's rows by score. Equal scores keep the order that they have in `tie_order`.

    NumPy sorts plain integers fastest, so each row becomes one key: the leading bits of its score, followed by its
    position in `tie_order`. Keys whose leading bits agree are then put right by the whole score.
    """
    parts = split_rows(len(tie_order), threads)
    numbers = range(len(parts))
    counts = np.zeros((len(parts), count), np.int64)
    run_all(lambda part: kernel.count_groups(labels, tie_order[parts[part]], counts[part]), numbers, threads)
    starts, cursors = _cursors(counts)
    keys = np.empty(len(tie_order), np.uint64)
    position_bits = max(len(tie_order).bit_length(), 1)

    def scatter(part: int) -> None:
        rows = tie_order[parts[part]]
        kernel.scatter_keys(labels, scores, rows, parts[part].start, position_bits, cursors[part], keys)

    def sort(classes: slice) -> bool:
        bounds = starts[classes.start : classes.stop + 1]
        for first, stop in zip(bounds[:-1].tolist(), bounds[1:].tolist(), strict=True):
            if stop - first > 1:
                keys[first:stop].sort()
        return kernel.settle_keys(keys, bounds, position_bits, tie_order, scores)

    run_all(scatter, numbers, threads)
    has_ties = any(run_all(sort, split_groups(starts, threads), threads, "Ranking"))
    return Ranking(starts, keys.view(np.int64), has_ties)


def reverse_ties(ranking: Ranking, scores: NDArray[np.float64]) -> Ranking:
    rows = ranking.rows.copy()
    kernel.reverse_ties(rows, ranking.starts, scores)
    return ranking._replace(rows=rows)
