"""Check, measure and intersect masks in COCO's run-length text, without ever making their bitmaps."""

from typing import Any

import cython
import numpy as np
from cython import address, bint
from cython.cimports.deteval._kernels.overlap import RegionOverlap
from cython.cimports.deteval._kernels.run_lengths import (
    DIGIT,
    DIGIT_BITS,
    FIRST_CHARACTER,
    LONGEST_NUMBER,
    MORE,
    SIGN,
    Extent,
    ExtentPointer,
    Reader,
    ReaderPointer,
)
from cython.cimports.deteval._kernels.types import (
    Bytes,
    BytesOut,
    FloatRowsOut,
    FloatsOut,
    IntRows,
    LongRows,
    LongRowsOut,
    Text,
    f64,
    f64p,
    i64,
    u8,
)
from cython.cimports.libc.string import memcpy

# The number that each character is on its own. For any other it is so low that no run can bear it.
SHORT_NUMBERS = cython.declare(i64[256])
SHORT_NUMBERS = (
    [-(2**60)] * FIRST_CHARACTER + [*range(SIGN), *range(-SIGN, 0)] + [-(2**60)] * (256 - FIRST_CHARACTER - MORE)
)


def next_number(reader: ReaderPointer) -> i64:
    character: u8 = reader.at[0] - FIRST_CHARACTER
    reader.at += 1
    if character < MORE:
        return (character ^ SIGN) - SIGN
    number: i64 = 0
    scale: i64 = 1
    while character >> DIGIT_BITS == 1 and reader.at < reader.end and not scale >> DIGIT_BITS * (LONGEST_NUMBER - 1):
        number += scale * (character & DIGIT)
        scale <<= DIGIT_BITS
        character = reader.at[0] - FIRST_CHARACTER
        reader.at += 1
    reader.is_sound &= character < MORE
    return number + scale * ((character ^ SIGN) - SIGN)


def next_strip(reader: ReaderPointer) -> bint:
    """False at the end, where `stop` is the number of pixels in all."""
    if reader.at >= reader.end:
        return False
    gap: i64 = reader.gap + next_number(reader)
    reader.gap = gap if reader.first >= 0 else 0  # the second gap does not build on the first
    reader.first = reader.stop = reader.stop + gap
    reader.is_sound &= gap >= 0
    if reader.at >= reader.end:
        return False
    reader.length += next_number(reader)
    reader.stop += reader.length
    return True


def reader_of(text: Text, first: i64, stop: i64) -> Reader:
    return Reader(text + first, text + stop, -1, 0, 0, 0, True)


def step_across(reader: ReaderPointer, height: i64, bottom: i64, extent: ExtentPointer) -> i64:
    """Read on while each column has one strip, written in two characters, as most have. Returns how many."""
    first: Text = reader.at
    last_bottom: i64 = bottom
    while reader.at + 1 < reader.end:
        gap: i64 = reader.gap + SHORT_NUMBERS[reader.at[0]]
        length: i64 = reader.length + SHORT_NUMBERS[reader.at[1]]
        top: i64 = bottom + gap - height
        if top | (length - 1) | (height - top - length) < 0:
            break
        reader.at, reader.gap, reader.length, bottom = reader.at + 2, gap, length, top + length
        extent.top, extent.bottom, extent.area = min(extent.top, top), max(extent.bottom, bottom), extent.area + length
    columns: i64 = (reader.at - first) >> 1
    reader.stop += columns * height + bottom - last_bottom
    return columns


def survey_mask(reader: Reader, height: i64, width: i64, box: f64p) -> i64:
    """Fill `box` (x, y, width, height) and return the area, or -1 unless the runs fill the image exactly."""
    pixels: i64 = height * width
    extent = Extent(height, 0, 0)
    start: i64 = -1
    column: i64 = 0  # the first pixel of the column that the last strip ended in
    while next_strip(address(reader)):
        if (reader.length < 0) | (reader.stop > pixels) | (not reader.is_sound):
            return -1
        if reader.length:
            column += height * (reader.first >= column + height)
            if reader.stop > column + height:  # it skips a column or runs on into the next, and both are rare
                column = (reader.stop - 1) // height * height
            start = reader.first if start < 0 else start
            extent.top = min(extent.top, max(reader.first - column, 0))
            extent.bottom = max(extent.bottom, reader.stop - column if reader.first >= column else height)
            extent.area += reader.length
            if reader.gap:
                column += height * step_across(address(reader), height, reader.stop - column, address(extent))
    box[0] = box[1] = box[2] = box[3] = 0
    if extent.area:
        box[0], box[1] = start // height, extent.top
        box[2], box[3] = column // height - start // height + 1, extent.bottom - extent.top
    return extent.area if reader.is_sound and reader.stop == pixels else -1


def survey(text: Bytes, spans: LongRows, sizes: IntRows, boxes: FloatRowsOut, areas: FloatsOut) -> None:
    """The box and the area of each mask `text[first:stop]`. A corrupt one gets the area -1."""
    row: i64
    with cython.nogil:
        for row in range(spans.shape[0]):
            reader = reader_of(address(text[0]), spans[row, 0], spans[row, 1])
            areas[row] = survey_mask(reader, sizes[row, 0], sizes[row, 1], address(boxes[row, 0]))


class MaskOverlap(RegionOverlap):
    def __init__(self, predictions: Any, truth: Any, least: f64) -> None:
        RegionOverlap.__init__(self, predictions, truth, least)
        self.detection_text, self.detection_spans = predictions.shapes.text, predictions.shapes.offsets
        self.object_text, self.object_spans = truth.shapes.text, truth.shapes.offsets

    def shared_area(self, detection: i64, target: i64) -> f64:
        first: i64 = self.detection_spans[detection, 0]
        a = reader_of(address(self.detection_text[0]), first, self.detection_spans[detection, 1])
        b = reader_of(address(self.object_text[0]), self.object_spans[target, 0], self.object_spans[target, 1])
        shared: i64 = 0
        has_more: bint = next_strip(address(a)) and next_strip(address(b))
        while has_more:
            shared += max(min(a.stop, b.stop) - max(a.first, b.first), 0)
            has_more = next_strip(address(a)) if a.stop < b.stop else next_strip(address(b))
        return shared


def list_strips(text: Bytes, first: i64, stop: i64) -> Any:
    """(S, 2): the first pixel and the stop of each strip of the mask `text[first:stop]`."""
    strips: LongRowsOut = np.empty(((stop - first) // 2 + 1, 2), np.int64)
    reader = reader_of(address(text[0]), first, stop)
    count: i64 = 0
    while next_strip(address(reader)):
        strips[count, 0], strips[count, 1] = reader.first, reader.stop
        count += reader.length > 0
    return np.asarray(strips)[:count]


def gather_text(text: Bytes, spans: LongRows) -> tuple[Any, Any]:
    """The masks' texts end to end, and where each one ends."""
    ends = np.diff(spans, axis=1).cumsum()
    gathered: BytesOut = np.empty(ends.max(initial=0) + 1, np.uint8)
    used: i64 = 0
    row: i64
    for row in range(spans.shape[0]):
        memcpy(address(gathered[used]), address(text[0]) + spans[row, 0], spans[row, 1] - spans[row, 0])
        used += spans[row, 1] - spans[row, 0]
    return np.asarray(gathered)[:used], ends
