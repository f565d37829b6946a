"""Turn polygons, bitmaps and lists of runs into COCO's run-length text.

A polygon or a bitmap is first reduced to its *crossings*: the places where a column of pixels enters or leaves it.
Polygons are drawn as pycocotools draws them, pixel for pixel: their corners are rounded to a grid five times as
fine as the image, and an edge crosses a column where its rounded line passes the column's middle.
"""

from typing import Any

import cython
import numpy as np
from cython import address, bint, cast
from cython.cimports.deteval._kernels.mask_writing import Point
from cython.cimports.deteval._kernels.ordering import Entries, Entry, sort_entries
from cython.cimports.deteval._kernels.run_lengths import DIGIT, DIGIT_BITS, FIRST_CHARACTER, LONGEST_NUMBER, MORE, SIGN
from cython.cimports.deteval._kernels.types import (
    Bitmaps,
    BytesOut,
    Floats,
    IntRows,
    LongRows,
    LongsOut,
    Text,
    const_f64p,
    f64,
    i64,
    u8p,
    u64,
)
from cython.cimports.libc.math import isnan
from cython.cimports.libc.string import memcmp, memcpy, memset

FINE = cython.declare(i64, 5)
MIDDLE = cython.declare(i64, 2)  # a column's middle lies between this fine point of it and the next

MAX_CROSSINGS = cython.declare(i64, 1 << 24)  # of one mask


def fine_point(corner: const_f64p) -> Point:
    return Point(cast(i64, FINE * corner[0] + 0.5), cast(i64, FINE * corner[1] + 0.5))


def along(start: i64, slope: f64, steps: i64) -> i64:
    return cast(i64, start + slope * steps + 0.5)


def steps_before(start: i64, slope: f64, middle: i64) -> i64:
    """The last step down a steep edge before its rounded x passes from `middle` to the next, or back."""
    steps: i64 = cast(i64, (middle + 0.5 - start) / slope)
    while (along(start, slope, steps) > middle) == (slope > 0):
        steps -= 1
    while (along(start, slope, steps + 1) > middle) != (slope > 0):
        steps += 1
    return steps


def are_alike(first: Text, second: Text) -> bint:
    """Whether eight pixels are the same."""
    a: u64 = 0
    b: u64 = 0
    memcpy(address(a), first, 8)
    memcpy(address(b), second, 8)
    return a == b


class MaskWriter:
    """Writes masks one after the other. Each method adds some, and notes in `ends` where each one's text ends."""

    def __init__(self, widest: i64) -> None:
        starts: LongsOut = np.empty(widest + 2, np.int64)
        self.column_starts = address(starts[0])
        self.scratch, self.buffer = [starts, None], np.empty(0, np.uint8)
        self.used, self.capacity = 0, 0
        self.crossing_count, self.strip_count, self.room = 0, 0, 0
        self.crossings, self.strips = cython.NULL, cython.NULL

    def text(self) -> Any:
        return self.buffer[: self.used]

    def make_room(self, more: i64) -> cython.int:
        """For this many more crossings, and the strips that they make."""
        needed: i64 = self.crossing_count + 2 * self.strip_count + more + 1
        if needed > self.room:
            with cython.gil:
                if needed > MAX_CROSSINGS:
                    raise OverflowError(f"its outline crosses pixel columns over {MAX_CROSSINGS:,} times")
                self.room = min(max(2 * needed, 4096), MAX_CROSSINGS)
                block: BytesOut = np.empty(3 * self.room * cython.sizeof(Entry), np.uint8)
                entries: Entries = cast(Entries, address(block[0]))
                if self.scratch[1] is not None:
                    memcpy(entries, self.crossings, self.crossing_count * cython.sizeof(Entry))
                    memcpy(entries + self.room, self.strips, self.strip_count * cython.sizeof(Entry))
                self.crossings, self.strips, self.spare = entries, entries + self.room, entries + 2 * self.room
                self.scratch[1] = block
        return 0

    def begin_text(self, runs: i64) -> cython.int:
        self.runs = 0
        if self.used + LONGEST_NUMBER * runs >= self.capacity:
            with cython.gil:
                self.capacity = max(2 * (self.used + LONGEST_NUMBER * runs), 1 << 16)
                earlier, self.buffer = self.text(), np.empty(self.capacity, np.uint8)
                self.buffer[: self.used] = earlier
                block: BytesOut = self.buffer
                self.characters = address(block[0])
        return 0

    def write_run(self, length: i64) -> cython.void:
        earlier = address(self.earlier_runs[self.runs & 1])  # type: ignore[attr-defined]
        number: i64 = length - earlier[0] * (self.runs > 2)
        earlier[0] = length
        self.runs += 1
        at: u8p = self.characters + self.used
        while not -SIGN <= number < SIGN:
            at[0] = FIRST_CHARACTER + (number & DIGIT | MORE)
            number >>= DIGIT_BITS
            at += 1
        at[0] = FIRST_CHARACTER + (number & DIGIT)
        self.used = at + 1 - self.characters

    def write_strips(self, pixels: i64) -> cython.int:
        """Write the union of the strips, which are in order."""
        self.begin_text(2 * self.strip_count + 1)
        written: i64 = 0
        index: i64 = 0
        while index < self.strip_count:
            first: i64 = cast(i64, self.strips[index].key)
            stop: i64 = first
            while index < self.strip_count and self.strips[index].key <= stop:
                stop = max(stop, self.strips[index].item)
                index += 1
            self.write_run(first - written)
            self.write_run(stop - first)
            written = stop
        if written < pixels:
            self.write_run(pixels - written)
        self.strip_count = 0
        return 0

    def cross(self, column: i64, row: i64, height: i64) -> cython.void:
        self.crossings[self.crossing_count] = Entry(column * height + row, column)
        self.crossing_count += 1

    def pair_crossings(self, width: i64) -> cython.void:
        """Sort the crossings, by column and then within each, and add the strips between them."""
        crossings, ordered, starts = self.crossings, self.spare, self.column_starts
        count: i64 = self.crossing_count
        left: i64 = width
        right: i64 = 0
        index: i64
        for index in range(count):
            left, right = min(left, crossings[index].item), max(right, crossings[index].item + 1)
        if count:
            memset(starts + left, 0, (right - left + 1) * cython.sizeof(i64))
        for index in range(count):
            starts[crossings[index].item] += 1
        for index in range(left, right):
            starts[index + 1] += starts[index]
        for index in range(count - 1, -1, -1):
            starts[crossings[index].item] -= 1
            ordered[starts[crossings[index].item]] = crossings[index]
        for index in range(left, right):
            if starts[index + 1] - starts[index] > 2:
                sort_entries(ordered + starts[index], crossings, starts[index + 1] - starts[index])
        for index in range(0, count - 1, 2):
            first: f64 = min(ordered[index].key, ordered[index + 1].key)
            stop: f64 = max(ordered[index].key, ordered[index + 1].key)
            self.strips[self.strip_count] = Entry(first, cast(i64, stop))
            self.strip_count += first < stop
        self.crossing_count = 0

    def trace_edge(self, a: Point, b: Point, height: i64, width: i64) -> cython.int:
        first: i64 = (max(min(a.x, b.x), 0) + FINE - MIDDLE - 1) // FINE
        stop: i64 = min((max(a.x, b.x, 0) + FINE - MIDDLE - 1) // FINE, width)
        if first >= stop:
            return 0
        self.make_room(stop - first)
        is_steep: bint = abs(b.y - a.y) > abs(b.x - a.x)
        if a.y > b.y if is_steep else a.x > b.x:
            a, b = b, a
        slope: f64 = cast(f64, b.x - a.x) / (b.y - a.y) if is_steep else cast(f64, b.y - a.y) / (b.x - a.x)
        column: i64
        y: i64
        for column in range(first, stop):
            middle: i64 = FINE * column + MIDDLE
            y = a.y + steps_before(a.x, slope, middle) if is_steep else along(a.y, slope, middle - a.x + (slope < 0))
            self.cross(column, min((max(y, 0) + MIDDLE) // FINE, height), height)
        return 0

    def add_polygons(self, numbers: Floats, spans: LongRows, sizes: IntRows, ends: LongsOut) -> None:
        """Each mask is the union of rings of x, y pairs in `numbers[first:stop]`. NaN may end a ring."""
        row: i64
        with cython.nogil:
            for row in range(spans.shape[0]):
                height: i64 = sizes[row, 0]
                width: i64 = sizes[row, 1]
                rings: i64 = 0
                first: i64 = spans[row, 0]
                while first < spans[row, 1]:
                    at: i64 = first
                    while at + 1 < spans[row, 1] and not isnan(numbers[at]):
                        is_last: bint = at + 3 >= spans[row, 1] or isnan(numbers[at + 2])
                        following = fine_point(address(numbers[first if is_last else at + 2]))
                        self.trace_edge(fine_point(address(numbers[at])), following, height, width)
                        at += 2
                    self.pair_crossings(width)
                    first, rings = at + 1, rings + 1
                if rings > 1:
                    sort_entries(self.strips, self.spare, self.strip_count)
                self.write_strips(height * width)
                ends[row] = self.used

    def add_runs(self, numbers: Floats, spans: LongRows, ends: LongsOut) -> None:
        """Each mask is the run lengths `numbers[first:stop]`."""
        row: i64
        at: i64
        with cython.nogil:
            for row in range(spans.shape[0]):
                self.begin_text(spans[row, 1] - spans[row, 0])
                for at in range(spans[row, 0], spans[row, 1]):
                    self.write_run(cast(i64, numbers[at]))
                ends[row] = self.used

    def add_bitmaps(self, bitmaps: Bitmaps, ends: LongsOut) -> None:
        """Each mask is a (height, width) array, where any byte but 0 is in."""
        height: i64 = bitmaps.shape[1]
        width: i64 = bitmaps.shape[2]
        blank: BytesOut = np.zeros(width, np.uint8)
        row: i64
        y: i64
        with cython.nogil:
            for row in range(bitmaps.shape[0]):
                self.make_room(0)
                above: Text = address(blank[0])
                for y in range(height + 1):
                    line: Text = address(blank[0])
                    if y < height:
                        line = address(bitmaps[row, y, 0])
                    if memcmp(above, line, width):  # most lines are like the one above
                        self.make_room(width)
                        self.trace_line(above, line, y, height, width)
                    above = line
                self.pair_crossings(width)
                self.write_strips(height * width)
                ends[row] = self.used

    def trace_line(self, above: Text, line: Text, y: i64, height: i64, width: i64) -> cython.void:
        first: i64
        x: i64
        for first in range(0, width, 8):
            if first + 8 > width or not are_alike(above + first, line + first):
                for x in range(first, min(first + 8, width)):
                    if (above[x] != 0) != (line[x] != 0):
                        self.cross(x, y, height)
