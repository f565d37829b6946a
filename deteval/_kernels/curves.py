"""Turn a class's ranked outcomes into interpolated precision-recall curves.

Interpolated precision changes only at a hit, and most detections are plain false positives at every threshold. So for
each subset those are first reduced to a running count, and each threshold visits only the rows left.
"""

from typing import Any

import cython
import numpy as np
from cython import NULL, address, bint, cast
from cython.cimports.deteval._kernels.counting import FALSE_POSITIVE, HIT, REPORT, Counts, count_rows
from cython.cimports.deteval._kernels.curves import FIRST_BIT, FIRST_THRESHOLD, LENGTH, SUBSET
from cython.cimports.deteval._kernels.types import (
    FloatRows,
    FloatRowsOut,
    Floats,
    Ints,
    LongRowsOut,
    Longs,
    LongsOut,
    WordRows,
    f64,
    f64p,
    i32,
    i64,
    u8,
    u64,
)
from cython.cimports.libc.math import ceil

NO_CAP = cython.declare(cython.const[i64], 2**31 - 1)


class Tracer:
    """Traces the curves of one class after another, in the cells of one word."""

    def __init__(self, outcomes: WordRows, ranks: Ints, scores: Floats, cap: i64, epsilon: f64, room: i64) -> None:
        self.outcomes, self.ranks, self.scores, self.cap, self.epsilon = outcomes, ranks, scores, cap, epsilon
        self.rows = np.empty(room + 1, np.int32)
        self.hit_words, self.ignored_words = np.empty(room + 1, np.uint64), np.empty(room + 1, np.uint64)
        self.make_room(room)

    def make_room(self, events: i64) -> cython.void:
        self.event_indices, self.plain_before, self.hit_events = np.empty((3, events + 1), np.int32)
        self.event_hits, self.event_false_positives = np.empty(events + 1, np.uint64), np.empty(events + 1, np.uint64)
        self.hit_counts, self.envelope = np.empty(events + 1), np.empty(events + 1)
        self.states = np.empty(events + 1, np.uint8)

    def trace_classes(
        self, order: Longs, starts: Longs, objects: Any, runs: Any, recall_points: Floats, out: Any
    ) -> None:
        """Trace the classes whose rows are `order[starts[k]:starts[k + 1]]`.

        Each row of `runs` is a `CellRun` of this word, and `objects[k, subset]` is how many there are to find.
        `out` is the precision, the scores (or None) and the totals, as a `curves.Trace` holds them.
        """
        object_counts: LongRowsOut = objects
        run_table: LongRowsOut = runs
        places: LongRowsOut = (objects > 0).cumsum().reshape(objects.shape) - 1
        thresholds: i64 = out[2].shape[2]
        precision: FloatRowsOut = out[0].reshape(-1, len(recall_points))
        scores: FloatRowsOut = None if out[1] is None else out[1].reshape(-1, len(recall_points))
        totals: LongRowsOut = out[2].reshape(-1, 2)
        needed: LongsOut = np.empty(len(recall_points), np.int64)
        label: i64
        run: i64
        offset: i64
        with cython.nogil:
            for label in range(object_counts.shape[0]):
                self.gather(order, starts[label], starts[label + 1])
                for run in range(run_table.shape[0]):
                    subset: i64 = run_table[run, SUBSET]
                    self.find_events(run_table[run, FIRST_BIT], run_table[run, LENGTH])
                    if object_counts[label, subset]:
                        hits_needed(recall_points, object_counts[label, subset], needed)
                    for offset in range(run_table[run, LENGTH]):
                        threshold: i64 = run_table[run, FIRST_THRESHOLD] + offset
                        cell: i64 = (label * object_counts.shape[1] + subset) * thresholds + threshold
                        total: Counts = self.count(offset)
                        totals[cell, 0], totals[cell, 1] = cast(i64, total.hits), cast(i64, total.false_positives)
                        if object_counts[label, subset]:
                            curve: i64 = places[label, subset] * thresholds + threshold
                            self.sample_precision(needed, totals[cell, 0], address(precision[curve, 0]))
                            if scores is not None:
                                self.sample_scores(needed, totals[cell, 0], address(scores[curve, 0]))

    def gather(self, order: Longs, first: i64, stop: i64) -> cython.void:
        """Most of a trace's time goes on these scattered reads, so the loops hold nothing else."""
        self.length = 0
        if first == stop:
            return
        rows, hit_words, ignored_words = (
            address(self.rows[0]),
            address(self.hit_words[0]),
            address(self.ignored_words[0]),
        )
        ranks, outcomes = address(self.ranks[0]), address(self.outcomes[0, 0])
        cap: i64 = self.cap
        length: i64 = 0
        index: i64
        for index in range(first, stop):
            rows[length] = cast(i32, order[index])
            length += cap == NO_CAP or ranks[order[index]] < cap
        for index in range(length):
            row: i64 = rows[index]
            hit_words[index], ignored_words[index] = outcomes[2 * row], outcomes[2 * row + 1]
        self.length = length

    def find_events(self, first_bit: i64, bits: i64) -> cython.void:
        hit_words, ignored_words = address(self.hit_words[0]), address(self.ignored_words[0])
        indices, plain_before = address(self.event_indices[0]), address(self.plain_before[0])
        mask: u64 = ~cast(u64, 0) >> (64 - bits)
        events: i64 = 0
        plain: i32 = 0
        index: i64
        for index in range(self.length):
            ignored: u64 = ignored_words[index] >> first_bit & mask
            decided: u64 = hit_words[index] >> first_bit & mask | ignored
            indices[events], plain_before[events] = cast(i32, index), plain
            plain += decided == 0
            events += (decided != 0) & (ignored != mask)
        plain_before[events], self.events = plain, events
        for index in range(events):
            row: i64 = indices[index]
            self.event_hits[index] = hit_words[row] >> first_bit
            self.event_false_positives[index] = ~(hit_words[row] | ignored_words[row]) >> first_bit

    def count(self, bit: i64) -> Counts:
        """Count at one threshold, and leave in `envelope` the best precision at or after each hit."""
        states = address(self.states[0])
        event_hits, event_false_positives = address(self.event_hits[0]), address(self.event_false_positives[0])
        events: i64 = self.events
        index: i64
        for index in range(events):
            states[index] = cast(
                u8,
                (event_hits[index] >> bit & 1) * (HIT | REPORT)
                | (event_false_positives[index] >> bit & 1) * FALSE_POSITIVE,
            )
        total = cython.declare(Counts)
        total.hits, total.false_positives = 0, 0
        hit_events, hit_counts = address(self.hit_events[0]), address(self.hit_counts[0])
        envelope: f64p = address(self.envelope[0])
        hits: i64 = count_rows(states, NULL, events, address(total), hit_events, hit_counts, envelope)
        total.false_positives += self.plain_before[events]

        best: f64 = 0
        for index in range(hits - 1, -1, -1):
            false_positives: f64 = envelope[index] + self.plain_before[hit_events[index]]
            best = max(best, hit_counts[index] / (false_positives + hit_counts[index] + self.epsilon))
            envelope[index] = best
        return total

    def sample_precision(self, needed: LongsOut, hits: i64, out: f64p) -> cython.void:
        self.envelope[hits] = 0
        point: i64
        for point in range(needed.shape[0]):
            out[point] = self.envelope[min(max(needed[point] - 1, 0), hits)]

    def sample_scores(self, needed: LongsOut, hits: i64, out: f64p) -> cython.void:
        """The score at which each recall is reached. Recall 0 is reached by the top row, whatever it is."""
        point: i64
        for point in range(needed.shape[0]):
            is_reached: bint = self.length > 0 and needed[point] <= hits
            index: i64 = 0
            if is_reached and needed[point]:
                index = self.event_indices[self.hit_events[needed[point] - 1]]
            out[point] = self.scores[self.rows[index]] if is_reached else 0


def hits_needed(recall_points: Floats, objects: i64, needed: LongsOut) -> cython.void:
    """The fewest hits whose recall, as division rounds it, reaches each point."""
    point: i64
    for point in range(recall_points.shape[0]):
        hits: f64 = ceil(recall_points[point] * objects)
        hits -= hits > 0 and (hits - 1) / objects >= recall_points[point]
        hits += hits / objects < recall_points[point]
        needed[point] = cast(i64, hits)


def count_cells(labels: Ints, words: WordRows, ranks: Ints | None, cap: i64, bits: Longs, counts: LongRowsOut) -> None:
    """Add to `counts[label, i]` the rows within the cap whose first word has `bits[i]`. `ranks` may be None."""
    row: i64
    index: i64
    with cython.nogil:
        for row in range(labels.shape[0]):
            if words[row, 0] and (ranks is None or ranks[row] < cap):
                for index in range(bits.shape[0]):
                    counts[labels[row], index] += words[row, 0] >> bits[index] & 1


def rows_as_columns(values: FloatRows, rows: Longs, out: FloatRowsOut) -> None:
    """`out[:] = values[rows].T`, without the copy in between."""
    column: i64
    index: i64
    with cython.nogil:
        for column in range(rows.shape[0]):
            for index in range(values.shape[1]):
                out[index, column] = values[rows[column], index]
