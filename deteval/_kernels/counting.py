"""The counting primitive behind every curve: running counts of hits and false positives over ordered rows.

A detector's AP asks for the counts at each hit; ROC and thresholds ask at the end of each run of tied scores.
"""

from typing import Any

import cython
import numpy as np
from cython import NULL, address, cast
from cython.cimports.deteval._kernels.counting import FALSE_POSITIVE, HIT, REPORT, Counts
from cython.cimports.deteval._kernels.types import (
    Bytes,
    Floats,
    FloatsOut,
    IntsOut,
    Text,
    const_f64p,
    f64,
    f64p,
    i32,
    i32p,
    i64,
)

STATES = {"hit": HIT, "false_positive": FALSE_POSITIVE, "report": REPORT}


def count_rows(
    states: Text,
    weights: const_f64p,
    length: i64,
    total: cython.pointer[Counts],
    rows: i32p,
    hits: f64p,
    false_positives: f64p,
) -> i64:
    """Add the rows to `total`, and write out the counts at each row that asks. Returns how many did.

    `weights` may be NULL. The outputs need room for one entry more than is reported.
    """
    hit_count: f64 = total.hits
    false_positive_count: f64 = total.false_positives
    reported: i64 = 0
    row: i64
    for row in range(length):
        weight: f64 = 1 if weights == NULL else weights[row]
        hit_count += weight * (states[row] & HIT)
        false_positive_count += weight * ((states[row] & FALSE_POSITIVE) // FALSE_POSITIVE)
        rows[reported], hits[reported], false_positives[reported] = cast(i32, row), hit_count, false_positive_count
        reported += (states[row] & REPORT) // REPORT
    total.hits, total.false_positives = hit_count, false_positive_count
    return reported


def running_counts(
    states: Bytes, weights: Floats | None = None, hits_before: f64 = 0, false_positives_before: f64 = 0
) -> Any:
    """The rows whose state has the REPORT bit, and the weighted hits and false positives up to and including each."""
    length: i64 = len(states)
    room = np.count_nonzero(np.asarray(states) & REPORT) + 1
    rows: IntsOut = np.empty(room, np.int32)
    hits: FloatsOut = np.empty(room)
    false_positives: FloatsOut = np.empty(room)
    total = cython.declare(Counts)
    total.hits, total.false_positives = hits_before, false_positives_before
    if length:
        weight: const_f64p = NULL
        if weights is not None:
            weight = address(weights[0])
        with cython.nogil:
            count_rows(
                address(states[0]),
                weight,
                length,
                address(total),
                address(rows[0]),
                address(hits[0]),
                address(false_positives[0]),
            )
    return np.asarray(rows)[: room - 1], np.asarray(hits)[: room - 1], np.asarray(false_positives)[: room - 1]
