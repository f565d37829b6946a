"""Lay rows out for the counting primitive, for a threshold that falls through their scores."""

from typing import Any

import cython
import numpy as np
from cython import bint, cast
from cython.cimports.deteval._kernels.counting import FALSE_POSITIVE, HIT, REPORT
from cython.cimports.deteval._kernels.types import Bytes, BytesOut, Floats, FloatsOut, Longs, f64, i64, u8
from cython.cimports.libc.math import INFINITY


def split_keys(is_positive: Bytes, scores: Floats, keys: FloatsOut, next_positive: i64, next_negative: i64) -> None:
    """Write each class's negated scores, which rise as the scores fall, from its own position in `keys` on."""
    row: i64
    with cython.nogil:
        for row in range(scores.shape[0]):
            positive: i64 = is_positive[row] != 0
            # Subtracting, unlike negating, gives 0.0 and -0.0 one key.
            keys[next_negative + positive * (next_positive - next_negative)] = 0.0 - scores[row]
            next_positive += positive
            next_negative += 1 - positive


def merge_keys(positives: Floats, negatives: Floats) -> Any:
    """The states and scores of two sorted classes' rows, best first, after a row that stands for none.

    That row, and the last of each run of tied scores, ask for a report.
    """
    length: i64 = 1 + positives.shape[0] + negatives.shape[0]
    merged = np.empty(length, np.uint8), np.empty(length)
    states: BytesOut = merged[0]
    scores: FloatsOut = merged[1]
    hits: i64 = 0
    false_positives: i64 = 0
    row: i64
    with cython.nogil:
        states[0], scores[0] = 0, INFINITY
        while hits < positives.shape[0] and false_positives < negatives.shape[0]:
            is_hit: i64 = positives[hits] <= negatives[false_positives]
            key: f64 = min(positives[hits], negatives[false_positives])
            states[1 + hits + false_positives] = cast(u8, FALSE_POSITIVE + is_hit * (HIT - FALSE_POSITIVE))
            scores[1 + hits + false_positives] = 0.0 - key
            hits += is_hit
            false_positives += 1 - is_hit
        for row in range(hits, positives.shape[0]):
            states[1 + row + false_positives], scores[1 + row + false_positives] = HIT, 0.0 - positives[row]
        for row in range(false_positives, negatives.shape[0]):
            states[1 + hits + row], scores[1 + hits + row] = FALSE_POSITIVE, 0.0 - negatives[row]
        for row in range(length - 1):
            states[row] |= REPORT * (scores[row] != scores[row + 1])
        states[length - 1] |= REPORT
    return merged


def mark_gains(states: Bytes, scores: Floats, rows: Longs) -> Any:
    """The states of ranked `rows`, with a report at the end of each run of tied scores that holds a hit."""
    length: i64 = rows.shape[0]
    marked: BytesOut = np.empty(length, np.uint8)
    has_hit: bint = False
    index: i64
    with cython.nogil:
        for index in range(length):
            marked[index] = states[rows[index]]
        for index in range(length):
            has_hit |= marked[index] & HIT
            if has_hit and (index + 1 == length or scores[rows[index + 1]] != scores[rows[index]]):
                marked[index] |= REPORT
                has_hit = False
    return np.asarray(marked)
