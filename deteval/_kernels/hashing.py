"""Hash rows of boxes, to find repeats and to tell one truth from another. Not proof against forgery."""

import cython
import numpy as np
from cython import address, cast
from cython.cimports.deteval._kernels.types import Bytes, FloatRows, Floats, Ints, LongRows, WordsOut, f64, i64, u64
from cython.cimports.libc.string import memcpy
from numpy.typing import NDArray


def mix(state: u64, word: u64) -> u64:
    state = (state ^ word) * cast(u64, 0x9E3779B97F4A7C15)
    state = (state ^ state >> 32) * cast(u64, 0xD6E8FEB86659FD93)
    return state ^ state >> 32


def mix_number(state: u64, number: f64) -> u64:
    bits: u64 = 0
    number += 0.0  # -0.0 is 0.0
    memcpy(address(bits), address(number), 8)
    return mix(state, bits)


def hash_rows(first: Ints, second: Ints, numbers: FloatRows, last: Floats | None = None) -> NDArray[np.uint64]:
    """A 64-bit hash for each row of two integer columns and some floats. It is the same on every machine."""
    hashes: WordsOut = np.empty(len(first), np.uint64)
    row: i64
    column: i64
    with cython.nogil:
        for row in range(hashes.shape[0]):
            state: u64 = mix(1, cast(u64, first[row]) << 32 ^ cast(cython.uint, second[row]))
            for column in range(numbers.shape[1]):
                state = mix_number(state, numbers[row, column])
            hashes[row] = state if last is None else mix_number(state, last[row])
    return np.asarray(hashes)


def hash_spans(text: Bytes, spans: LongRows) -> NDArray[np.uint64]:
    """A 64-bit hash of `text[first:stop]` for each row of `spans`."""
    hashes: WordsOut = np.empty(len(spans), np.uint64)
    row: i64
    at: i64
    with cython.nogil:
        for row in range(hashes.shape[0]):
            state: u64 = 1
            for at in range(spans[row, 0], spans[row, 1]):
                state = (state + text[at]) * cast(u64, 0x9E3779B97F4A7C15)
            hashes[row] = mix(1, state)
    return np.asarray(hashes)
