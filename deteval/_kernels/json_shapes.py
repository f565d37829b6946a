"""Read a shape as COCO's JSON spells it: a list of numbers, a list of such lists, or a mask's run lengths.

Its numbers or characters go to its column's pools, and its cells say what they are (see `RawSegmentation`).
Each function returns the position after what it read, or NULL to leave the record to the JSON library.
"""

from cython import NULL, bint
from cython.cimports.deteval._kernels.json_bytes import (
    BACKSLASH,
    CLOSE_LIST,
    CLOSE_RECORD,
    COMMA,
    OPEN_LIST,
    OPEN_RECORD,
    QUOTE,
    SPACE,
)
from cython.cimports.deteval._kernels.json_numbers import read_integer, read_number
from cython.cimports.deteval._kernels.json_skip import skip_colon, skip_plain_text, skip_space
from cython.cimports.deteval._kernels.records import (
    CODED_RUNS,
    FLAT,
    FORM,
    HEIGHT,
    LENGTH,
    NESTED,
    RUNS,
    WIDTH,
    ColumnPointer,
)
from cython.cimports.deteval._kernels.types import Text, f64p, i64, i64p, u8p
from cython.cimports.libc.math import NAN
from cython.cimports.libc.string import memcmp, memcpy


def read_shape(at: Text, column: ColumnPointer, row: i64) -> Text:
    if row != column.last_row:  # only now is the last shape final, since a record may repeat a key
        if column.last_row >= 0:
            last: i64p = column.cells + column.last_row * column.width
            column.characters_used += last[LENGTH] * (last[FORM] == CODED_RUNS)
            column.numbers_used += last[LENGTH] * (last[FORM] != CODED_RUNS)
        column.last_row = row
    cells: i64p = column.cells + row * column.width
    cells[HEIGHT] = cells[WIDTH] = cells[LENGTH] = 0
    if at[0] == OPEN_RECORD:
        return read_runs(at, column, cells)
    if at[0] == OPEN_LIST and skip_space(at + 1)[0] == OPEN_LIST:
        cells[FORM] = NESTED
        return read_lists(at, column.numbers + column.numbers_used, cells + LENGTH)
    cells[FORM] = FLAT
    return read_list(at, column.numbers + column.numbers_used, cells + LENGTH)


def next_token(at: Text) -> Text:
    """`skip_space`, without a call where there is one space or none."""
    at += at[0] == SPACE
    return at if at[0] > SPACE else skip_space(at)


def read_list(at: Text, numbers: f64p, length: i64p) -> Text:
    """Append a list's numbers to the `length` that there are."""
    if at[0] != OPEN_LIST:
        return NULL
    at = next_token(at + 1)
    count: i64 = length[0]
    has_more: bint = at[0] != CLOSE_LIST
    while has_more:
        at = read_number(at, numbers + count)
        if at == NULL:
            return NULL
        count += 1
        at = next_token(at)
        has_more = at[0] == COMMA
        if has_more:
            at = next_token(at + 1)
    length[0] = count
    return at + 1 if at[0] == CLOSE_LIST else NULL


def read_lists(at: Text, numbers: f64p, length: i64p) -> Text:
    while True:
        at = read_list(next_token(at + 1), numbers, length)
        if at == NULL:
            return NULL
        numbers[length[0]] = NAN
        length[0] += 1
        at = next_token(at)
        if at[0] != COMMA:
            return at + 1 if at[0] == CLOSE_LIST else NULL


def read_characters(at: Text, characters: u8p, length: i64p) -> Text:
    """Copy a string, whose only escape may be that of the backslash."""
    at += 1
    while True:
        end: Text = skip_plain_text(at)
        is_escape: bint = end[0] == BACKSLASH and end[1] == BACKSLASH
        memcpy(characters + length[0], at, end - at + is_escape)
        length[0] += end - at + is_escape
        if not is_escape:
            return end + 1 if end[0] == QUOTE else NULL
        at = end + 2


def read_size(at: Text, cells: i64p) -> Text:
    side: i64
    for side in range(HEIGHT, WIDTH + 1):
        if at[0] != (OPEN_LIST if side == HEIGHT else COMMA):
            return NULL
        at = read_integer(next_token(at + 1), cells + side)
        if at == NULL or cells[side] >> 31:
            return NULL
        at = next_token(at)
    return at + 1 if at[0] == CLOSE_LIST else NULL


def read_runs(at: Text, column: ColumnPointer, cells: i64p) -> Text:
    """Read {"size": [height, width], "counts": ...}, with its keys in either order."""
    has_size: bint = False
    has_counts: bint = False
    while not (has_size and has_counts):
        if at[0] != (COMMA if has_size or has_counts else OPEN_RECORD):
            return NULL
        at = next_token(at + 1)
        is_size: bint = not has_size and memcmp(at, b'"size"', 6) == 0
        if not is_size and (has_counts or memcmp(at, b'"counts"', 8) != 0):
            return NULL
        has_size, has_counts = has_size or is_size, has_counts or not is_size
        at = skip_colon(at + (6 if is_size else 8))
        if at == NULL:
            return NULL
        if is_size:
            at = read_size(at, cells)
        elif at[0] == QUOTE:
            cells[FORM] = CODED_RUNS
            at = read_characters(at, column.characters + column.characters_used, cells + LENGTH)
        else:
            cells[FORM] = RUNS
            at = read_list(at, column.numbers + column.numbers_used, cells + LENGTH)
        if at == NULL:
            return NULL
        at = next_token(at)
    return at + 1 if at[0] == CLOSE_RECORD else NULL
