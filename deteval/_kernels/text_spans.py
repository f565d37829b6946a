"""Cut text into words, and turn spans of text into numbers or into codes.

A span is one integer: its start, then its length in `LENGTH_BITS` bits. Callers keep spans inside the text.
"""

from typing import Any

import cython
import numpy as np
from cython import address, bint, cast
from cython.cimports.cpython.unicode import PyUnicode_DecodeUTF8
from cython.cimports.deteval._kernels.json_bytes import COMMA, NEWLINE, POINT, QUOTE, RETURN, SPACE, ZERO
from cython.cimports.deteval._kernels.json_numbers import read_number
from cython.cimports.deteval._kernels.records import LENGTH_BITS
from cython.cimports.deteval._kernels.types import (
    Bytes,
    FloatsOut,
    IntsOut,
    Longs,
    LongsOut,
    Text,
    f64,
    i32,
    i64,
    u8,
    u64,
)
from cython.cimports.libc.math import NAN
from cython.cimports.libc.string import memcmp, memcpy, memset

SPAN_BITS = LENGTH_BITS
LONGEST_SPAN = cython.declare(i64, (1 << LENGTH_BITS) - 1)
OPEN_TAG = cython.declare(u8, ord("<"))
AMPERSAND = cython.declare(u8, ord("&"))
APOSTROPHE = cython.declare(u8, ord("'"))
LONGEST_NUMBER = cython.declare(i64, 40)


def split_words(text: Bytes) -> tuple[Any, Any]:
    """The span of each word, and the first word of each line that has any, with the count of words last."""
    size: i64 = len(text)
    all_words, all_lines = np.empty(size // 2 + 1, np.int64), np.empty(size // 2 + 2, np.int64)
    words: LongsOut = all_words
    lines: LongsOut = all_lines
    word_count: i64 = 0
    line_count: i64 = 0
    at: i64 = 0
    is_new_line: bint = True
    with cython.nogil:
        while at < size:
            if text[at] <= SPACE:
                is_new_line |= text[at] == NEWLINE or text[at] == RETURN
                at += 1
                continue
            start: i64 = at
            while at < size and text[at] > SPACE:
                at += 1
            lines[line_count] = word_count
            line_count += is_new_line
            is_new_line = False
            words[word_count] = start << LENGTH_BITS | min(at - start, LONGEST_SPAN)
            word_count += 1
        lines[line_count] = word_count
    return all_words[:word_count], all_lines[: line_count + 1]


def number_in(word: Text, length: i64, room: i64, decimal_comma: bint) -> f64:
    """Unless a delimiter follows, the number is copied: then it ends in zero bytes, and can be respelled for JSON."""
    copy = cython.declare(u8[64])
    value: f64 = 0
    index: i64
    if length == 0 or length > LONGEST_NUMBER:
        return NAN
    is_delimited: bint = room > length + 16 and (word[length] <= QUOTE or word[length] == OPEN_TAG)
    if is_delimited and not decimal_comma and read_number(word, address(value)) == word + length:
        return value
    first: cython.p_uchar = address(copy[1])
    if room >= 24 >= length:
        memcpy(first, word, 24)  # a fixed size is copied without a call
    else:
        memcpy(first, word, length)
    memset(first + length, 0, 16)
    end: Text = first + length
    if decimal_comma:
        for index in range(length):
            if first[index] == POINT:
                return NAN
            if first[index] == COMMA:
                first[index] = POINT
    if first[0] == POINT:
        first -= 1
        first[0] = ZERO
    return value if read_number(first, address(value)) == end else NAN


def read_numbers(text: Bytes, spans: Longs, decimal_comma: bint, out: FloatsOut) -> int:
    """Writes NaN for what is not a plain number, and returns how many of those there are."""
    size: i64 = len(text)
    others: i64 = 0
    row: i64
    with cython.nogil:
        for row in range(spans.shape[0]):
            start: i64 = spans[row] >> LENGTH_BITS
            length: i64 = spans[row] & LONGEST_SPAN
            value: f64 = number_in(address(text[start]), length, size - start, decimal_comma) if length else NAN
            others += value != value
            out[row] = value
    return others


def same_text(text: Text, span: i64, other: i64) -> bint:
    length: i64 = span & LONGEST_SPAN
    if length != other & LONGEST_SPAN:
        return False
    return memcmp(text + (span >> LENGTH_BITS), text + (other >> LENGTH_BITS), length) == 0


def hash_of(text: Text, span: i64, seed: u64) -> u64:
    at: i64
    for at in range(span >> LENGTH_BITS, (span >> LENGTH_BITS) + (span & LONGEST_SPAN)):
        seed = (seed ^ text[at]) * cast(u64, 0x9E3779B97F4A7C15)
    return seed ^ seed >> 32


def is_plain(word: Text, length: i64) -> bint:
    at: i64
    for at in range(length):
        if word[at] > 127 or word[at] == AMPERSAND:
            return False
    return not length or (word[0] > QUOTE and word[0] != APOSTROPHE and word[length - 1] > QUOTE)


def number_texts(text: Bytes, spans: Longs, codes: IntsOut) -> tuple[list[str], bool]:
    """Give equal texts one code, from 0 and in order of appearance.

    Returns the text of each code, and whether all are plain: ASCII, with no ampersand and no space or quote at an end.
    """
    rows: i64 = len(spans)
    slots: IntsOut = np.zeros(2 << cast(object, rows).bit_length(), np.int32)  # 1 + a code, or 0
    firsts: LongsOut = np.empty(rows + 1, np.int64)
    mask: i64 = len(slots) - 1
    seed: u64 = abs(hash("a seed that differs in each process"))
    base: Text = address(text[0]) if len(text) else cast(Text, b"")
    count: i32 = 0
    row: i64
    with cython.nogil:
        for row in range(rows):
            if row and same_text(base, spans[row], spans[row - 1]):
                codes[row] = codes[row - 1]
                continue
            slot: i64 = hash_of(base, spans[row], seed) & mask
            while slots[slot] and not same_text(base, spans[row], firsts[slots[slot] - 1]):
                slot = (slot + 1) & mask
            if not slots[slot]:
                firsts[count] = spans[row]
                count += 1
                slots[slot] = count
            codes[row] = slots[slot] - 1
    texts = []
    are_plain: bint = True
    for row in range(count):
        word: Text = base + (firsts[row] >> LENGTH_BITS)
        are_plain = are_plain and is_plain(word, firsts[row] & LONGEST_SPAN)
        texts.append(PyUnicode_DecodeUTF8(cast(cython.p_char, word), firsts[row] & LONGEST_SPAN, "surrogateescape"))
    return texts, are_plain
