"""Turn ids of any size or type into small integers, so that no id ever sizes an array."""

import json
from collections.abc import Callable
from typing import Any

import cython
import numpy as np
from cython import address, cast
from cython.cimports.cpython.bytes import PyBytes_FromStringAndSize
from cython.cimports.deteval._kernels.records import ABSENT_KEY, LENGTH_BITS, LOWEST_INTEGER
from cython.cimports.deteval._kernels.types import (
    Bytes,
    Ints,
    IntsOut,
    Longs,
    LongsOut,
    Text,
    const_i64p,
    i32,
    i32p,
    i64,
    i64p,
    u64,
)
from cython.cimports.libc.string import memcmp


class Words:
    """Gives each id that is not a small integer a 64-bit stand-in. `convert` checks and normalises an id."""

    def __init__(self, convert: Callable[[Any], Any]) -> None:
        self.convert = convert
        self.words = [None]
        self.keys: dict[Any, int] = {}
        self.keys_of_tokens: dict[bytes, int] = {}

    def key_of(self, value: Any) -> Any:
        if type(value) is not str:
            value = self.convert(value)
            if type(value) is int and LOWEST_INTEGER <= value <= -LOWEST_INTEGER:
                return value
        if value not in self.keys:
            self.keys[value] = ABSENT_KEY + len(self.words)
            self.words.append(value)
        return self.keys[value]

    def replace_places(self, text: Bytes, keys: LongsOut) -> None:
        """Replace each key that is still a place in `text` by the stand-in for the id written there."""
        last: Text = cython.NULL
        last_length: i64 = 0
        last_key: i64 = 0
        row: i64
        for row in range(len(keys)):
            if ABSENT_KEY < keys[row] < LOWEST_INTEGER:
                place: i64 = keys[row] - ABSENT_KEY
                token: Text = address(text[place >> LENGTH_BITS])
                length: i64 = place & ((1 << LENGTH_BITS) - 1)
                if length != last_length or memcmp(token, last, length) != 0:
                    last_key = self.key_of_token(PyBytes_FromStringAndSize(cast(cython.p_char, token), length))
                    last, last_length = token, length
                keys[row] = last_key

    def key_of_token(self, token: bytes) -> Any:
        key = self.keys_of_tokens.get(token)
        if key is None:
            is_plain = token.startswith(b'"') and b"\\" not in token
            key = self.key_of(token[1 : len(token) - 1].decode() if is_plain else json.loads(token.decode()))
            self.keys_of_tokens[token] = key
        return key

    def ids(self, keys: Any) -> Any:
        """The ids behind `keys`: int64 if all are small integers, otherwise objects, None where absent."""
        is_word = keys < LOWEST_INTEGER
        if not is_word.any():
            return keys
        ids = keys.astype(object)
        ids[is_word] = np.array(self.words, object)[keys[is_word] - ABSENT_KEY]
        return ids


class Numbering:
    """Numbers the distinct keys it is shown, from 0 and in order of appearance, with a hash table."""

    def __init__(self) -> None:
        self.keys = np.empty(0, np.int64)
        self.reserve(256)

    def distinct(self) -> Any:
        return np.array(self.keys[: self.count])

    def number(self, keys: Longs, numbers: IntsOut) -> None:
        done: i64 = 0
        while done < len(keys):
            if self.count == len(self.keys):
                self.reserve(4 * self.count)
            with cython.nogil:
                done += self.number_until_full(address(keys[done]), address(numbers[done]), keys.shape[0] - done)

    def number_until_full(self, keys: const_i64p, numbers: i32p, length: i64) -> i64:
        known: i64p = address(self.keys[0])
        slots: i32p = address(self.slots[0])
        row: i64
        for row in range(length):
            key: i64 = keys[row]
            slot: i64 = (cast(u64, key) * cast(u64, 0x9E3779B97F4A7C15)) >> self.shift
            while slots[slot] and known[slots[slot] - 1] != key:
                slot = (slot + 1) & (self.slots.shape[0] - 1)
            if not slots[slot]:
                if self.count == self.keys.shape[0]:
                    return row
                known[self.count] = key
                self.count += 1
                slots[slot] = cast(i32, self.count)
            numbers[row] = slots[slot] - 1
        return length

    def reserve(self, capacity: int) -> None:
        known: Longs = self.distinct()
        self.keys = np.empty(capacity, np.int64)
        self.slots = np.zeros(4 * capacity, np.int32)  # sparse, so that a lookup seldom probes twice
        self.shift = 65 - (4 * capacity).bit_length()
        self.count = 0
        self.number(known, np.empty(len(known), np.int32))


def renumber(numbers: Ints, new_numbers: Ints, out: IntsOut) -> None:
    """`out[:] = new_numbers[numbers]`, without the index array that NumPy would make. `out` may be `numbers`."""
    row: i64
    with cython.nogil:
        for row in range(numbers.shape[0]):
            out[row] = new_numbers[numbers[row]]
