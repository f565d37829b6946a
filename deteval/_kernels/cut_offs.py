"""Precision and recall at given scores, on the straight line between the two nearest detections."""

import cython
import numpy as np
from cython import NULL, address, cast
from cython.cimports.deteval._kernels.counting import FALSE_POSITIVE, HIT, Counts, count_rows
from cython.cimports.deteval._kernels.types import (
    BytesOut,
    FloatRowsOut,
    Floats,
    FloatsOut,
    Ints,
    Longs,
    WordRows,
    f64,
    i32,
    i64,
    u8,
    u64,
)


def interpolate_rates(
    outcomes: WordRows,
    bit: i64,
    ranks: Ints | None,
    cap: i64,
    scores: Floats,
    ranked: Longs,
    starts: Longs,
    objects: Longs,
    cut_offs: Floats,
    precision: FloatRowsOut,
    recall: FloatRowsOut,
) -> None:
    """Fill a row for each class that has objects and scored detections, with the bits that `np.interp` gives.

    Class k is `ranked[starts[k]:starts[k + 1]]`, best first. `cut_offs` rise. `ranks` is None if there is no cap.
    """
    room = np.diff(starts).max() + 1
    kept_scores: FloatsOut = np.empty(room)
    states: BytesOut = np.empty(room, np.uint8)
    total = cython.declare(Counts)
    unused_row = cython.declare(i32)  # no row asks to be reported
    unused = cython.declare(f64)
    label: i64
    place: i64
    cut: i64
    with cython.nogil:
        for label in range(objects.shape[0]):
            count: i64 = 0
            for place in range(starts[label], starts[label + 1] if objects[label] else 0):
                row: i64 = ranked[place]
                hit: u64 = outcomes[row, 0] >> bit & 1
                ignored: u64 = outcomes[row, 1] >> bit & 1
                kept_scores[count], states[count] = scores[row], cast(u8, hit * HIT + (1 - hit) * FALSE_POSITIVE)
                count += (hit | (1 - ignored)) & (ranks is None or ranks[row] < cap)
            if count == 0:
                continue

            above: i64 = 0
            total.hits, total.false_positives = 0, 0
            for cut in range(cut_offs.shape[0] - 1, -1, -1):
                first: i64 = above
                while above < count and kept_scores[above] >= cut_offs[cut]:
                    above += 1
                if above > first:
                    count_rows(
                        address(states[first]),
                        NULL,
                        above - first,
                        address(total),
                        address(unused_row),
                        address(unused),
                        address(unused),
                    )
                if above == 0:
                    precision[label, cut] = 1
                    continue
                precision[label, cut] = total.hits / above
                recall[label, cut] = total.hits / objects[label]
                if above < count:
                    hits: f64 = total.hits + (states[above] & HIT)
                    gap: f64 = kept_scores[above - 1] - kept_scores[above]
                    past: f64 = kept_scores[above - 1] - cut_offs[cut]
                    precision[label, cut] += (hits / (above + 1) - precision[label, cut]) / gap * past
                    recall[label, cut] += (hits / objects[label] - recall[label, cut]) / gap * past
