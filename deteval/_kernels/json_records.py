"""Read an array of JSON records straight into columns.

Records in one file are spelled alike. So the reader remembers the bytes that led up to each value in the last
record (the comma, the key, the spaces), and while they repeat it knows the next field without parsing a key.
It stops at the first record that is unusual in any way, and leaves that one to the JSON library.
"""

import cython
from cython import NULL, address, bint, cast
from cython.cimports.deteval._kernels.json_bytes import (
    BACKSLASH,
    CLOSE_LIST,
    CLOSE_RECORD,
    COMMA,
    LOWER_N,
    NEWLINE,
    OPEN_LIST,
    OPEN_RECORD,
    QUOTE,
    SPACE,
)
from cython.cimports.deteval._kernels.json_numbers import read_integer, read_number
from cython.cimports.deteval._kernels.json_records import Lead
from cython.cimports.deteval._kernels.json_shapes import read_shape
from cython.cimports.deteval._kernels.json_skip import skip_colon, skip_space, skip_string, skip_value
from cython.cimports.deteval._kernels.records import (
    ABSENT_KEY,
    FLAG,
    KEY,
    LENGTH_BITS,
    MAX_COLUMNS,
    OTHER,
    SHAPE,
    ColumnPointer,
    Columns,
)
from cython.cimports.deteval._kernels.types import Bytes, Longs, Text, f64p, i64, i64p, u64
from cython.cimports.libc.string import memchr, memcmp, memcpy

PADDING = 64  # zero bytes that must follow the text, since it is read a word at a time


def repeats(at: Text, lead: cython.pointer[Lead]) -> bint:
    seen: u64 = 0
    expected: u64 = 0
    offset: i64 = 0
    while True:
        memcpy(address(seen), at + offset, 8)
        memcpy(address(expected), lead.text + offset, 8)
        offset += 8
        if offset >= lead.length:
            return (seen ^ expected) << 8 * (offset - lead.length) == 0
        if seen != expected:
            return False


def next_token(at: Text) -> Text:
    if at[0] > SPACE:
        return at
    if at[0] == SPACE and at[1] > SPACE:
        return at + 1
    if at[0] == NEWLINE:  # and an indent, which is usually of two or four spaces at a time
        at += 1
        while at[0] == SPACE and at[1] == SPACE:
            at += 2
    return at if at[0] > SPACE else skip_space(at)


def read_float(at: Text, cell: i64p) -> Text:
    """Read a number, which may be in quotes."""
    if at[0] != QUOTE:
        return read_number(at, cast(f64p, cell))
    at = read_number(at + 1, cast(f64p, cell))
    return at + 1 if at != NULL and at[0] == QUOTE else NULL


def read_floats(at: Text, cells: i64p, count: i64) -> Text:
    """Read a list of exactly `count` numbers."""
    index: i64
    for index in range(count):
        if at[0] != (COMMA if index else OPEN_LIST):
            return NULL
        at = read_float(next_token(at + 1), cells + index)
        if at == NULL:
            return NULL
        at = next_token(at)
    return at + 1 if at[0] == CLOSE_LIST else NULL


def read_flag(at: Text, cell: i64p) -> Text:
    cell[0] = memcmp(at, b"true", 4) == 0
    if cell[0]:
        return at + 4
    return at + 5 if memcmp(at, b"false", 5) == 0 else read_float(at, cell)


class RecordReader:
    """Fills `columns` from JSON text. One thread uses it at a time."""

    def __init__(self, columns: Columns) -> None:
        self.columns, self.required = columns, 0
        self.names = [field.name.encode(errors="surrogatepass") for field in columns.fields]
        index: i64
        for index, name in enumerate(self.names):
            self.name_text[index] = name  # type: ignore[attr-defined]
            self.name_length[index] = len(name)  # type: ignore[attr-defined]
            self.required |= cast(u64, columns.columns[index].required) << index

    def read(self, text: Bytes, start: i64, stop: i64, lines: bint) -> tuple[int, int]:
        """Read the records that begin in `text[start:stop]`; `lines` says that no commas separate them.

        Returns how many were read, and where the next record begins or the array has ended.
        """
        self.text = address(text[0])
        self.closed = False
        at: Text = self.text + start
        row: i64 = 0
        index: i64
        with cython.nogil:
            for index in range(MAX_COLUMNS):
                self.leads[index].length = 0  # type: ignore[attr-defined]
                column = address(self.columns.columns[index])
                column.numbers_used, column.characters_used, column.last_row = 0, 0, -1
            while at < self.text + stop and row < self.columns.capacity and not self.closed:
                following: Text = self.skip_separator(self.read_record(at, row), lines)
                if following == NULL:
                    break
                at = following
                row += 1
        return row, at - self.text

    def skip_separator(self, at: Text, lines: bint) -> Text:
        if at == NULL:
            return NULL
        at = next_token(at)
        if not lines:
            if at[0] == CLOSE_LIST:
                self.closed = True
                return at + 1
            if at[0] != COMMA:
                return NULL
            at = next_token(at + 1)
        return at if at[0] == OPEN_RECORD else NULL

    def read_record(self, at: Text, row: i64) -> Text:
        present: u64 = 0
        position: i64 = 0
        while True:
            lead = address(self.leads[min(position, MAX_COLUMNS - 1)])  # type: ignore[attr-defined]
            if not (lead.length and repeats(at, lead)):
                after: Text = next_token(at)
                if position and after[0] == CLOSE_RECORD:
                    return after + 1 if self.fill_absent(present, row) else NULL
                if after[0] != (COMMA if position else OPEN_RECORD) or not self.learn(lead, at, after):
                    return NULL
            at += lead.length
            if at[0] <= SPACE:
                at = skip_space(at)
            if lead.column < 0:
                at = skip_value(at)
            elif at[0] == LOWER_N:
                at = skip_value(at)  # null, which counts as absent
                present &= ~(cast(u64, 1) << lead.column)
            else:
                at = self.read_value(at, address(self.columns.columns[lead.column]), row)
                present |= cast(u64, 1) << lead.column
            if at == NULL:
                return NULL
            position += 1

    def learn(self, lead: cython.pointer[Lead], at: Text, separator: Text) -> bint:
        """Parse the key after a separator, and remember the way from `at` to its value."""
        key: Text = skip_space(separator + 1)
        key_end: Text = skip_string(key)
        value: Text = skip_colon(key_end)
        if value == NULL:
            return False
        length: i64 = key_end - key - 2
        lead.text, lead.length, lead.column = at, value - at, -1
        index: i64
        for index in range(self.columns.count):
            name, name_length = self.name_text[index], self.name_length[index]  # type: ignore[attr-defined]
            if length == name_length and memcmp(key + 1, name, length) == 0:
                lead.column = index
        return memchr(key, BACKSLASH, length + 1) == NULL

    def read_value(self, at: Text, column: ColumnPointer, row: i64) -> Text:
        cell: i64p = column.cells + row * column.width
        if column.kind == KEY:
            end: Text = read_integer(at, cell)
            return self.keep_place(at, cell, ABSENT_KEY) if end == NULL else end
        if column.kind == OTHER:
            return self.keep_place(at, cell, 0)
        if column.kind == FLAG:
            return read_flag(at, cell)
        if column.kind == SHAPE:
            return read_shape(at, column, row)
        return read_float(at, cell) if column.width == 1 else read_floats(at, cell, column.width)

    def keep_place(self, at: Text, cell: i64p, base: i64) -> Text:
        end: Text = skip_value(at)
        if end == NULL or (end - at) >> LENGTH_BITS:
            return NULL
        cell[0] = base + (cast(i64, at - self.text) << LENGTH_BITS | (end - at))
        return end

    def fill_absent(self, present: u64, row: i64) -> bint:
        """Mark the fields that a record lacks. False if one of them is required."""
        index: i64
        offset: i64
        if self.columns.count == 0 or present + 1 == cast(u64, 2) << (self.columns.count - 1):
            return True
        for index in range(self.columns.count):
            if not present >> index & 1:
                column = address(self.columns.columns[index])
                for offset in range(column.width):
                    column.cells[row * column.width + offset] = column.absent
        return self.required & ~present == 0


def join_values(text: Bytes, places: Longs) -> bytes:
    """The values at `places` as one JSON list, with null for the absent ones."""
    size: i64 = 2
    row: i64
    for row in range(len(places)):
        size += max(places[row] & ((1 << LENGTH_BITS) - 1), 4) + 1
    joined = bytearray(b" ") * size
    out: cython.p_char = joined
    for row in range(len(places)):
        length: i64 = places[row] & ((1 << LENGTH_BITS) - 1)
        out[0] = COMMA
        if length:
            memcpy(out + 1, address(text[places[row] >> LENGTH_BITS]), length)
        else:
            memcpy(out + 1, b"null", 4)
        out += max(length, 4) + 1
    joined[0], joined[size - 1] = OPEN_LIST, CLOSE_LIST
    return bytes(joined)
