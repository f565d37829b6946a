"""The corners, areas and overlap of boxes.

The order of the operations here is the reference evaluators', and decides the last bit of every IoU.
"""

from typing import Any

import cython
from cython import address, bint, cast
from cython.cimports.deteval._kernels.overlap import CXCYWH, XYWH, XYXY, Box, BoxPointer, Layout
from cython.cimports.deteval._kernels.types import (
    Bytes,
    FloatRows,
    FloatRowsOut,
    Floats,
    FloatsOut,
    Ints,
    Longs,
    const_f64p,
    f32,
    f64,
    i64,
)
from cython.cimports.libc.math import INFINITY, fabs

LAYOUTS = {"xywh": XYWH, "xyxy": XYXY, "cxcywh": CXCYWH}


def unpack(values: const_f64p, layout: Layout, box: BoxPointer) -> cython.void:
    """Derive what the layout leaves out, and keep what it gives: `(x + w) - x` is not always `w`."""
    if layout == XYXY:
        box.left, box.top, box.right, box.bottom = values[0], values[1], values[2], values[3]
        box.width, box.height = values[2] - values[0], values[3] - values[1]
    else:
        box.left, box.top, box.width, box.height = values[0], values[1], values[2], values[3]
        if layout == CXCYWH:
            box.left, box.top = values[0] - values[2] / 2, values[1] - values[3] / 2
        box.right, box.bottom = box.left + box.width, box.top + box.height


def single_precision_iou(a: BoxPointer, b: BoxPointer) -> f64:
    """IoU as a float32 tensor library computes it from corners, with 1e-7 added to the union."""
    width: f32 = cast(f32, min(a.right, b.right)) - cast(f32, max(a.left, b.left))
    height: f32 = cast(f32, min(a.bottom, b.bottom)) - cast(f32, max(a.top, b.top))
    if width <= 0 or height <= 0:
        return 0
    area_a: f32 = (cast(f32, a.right) - cast(f32, a.left)) * (cast(f32, a.bottom) - cast(f32, a.top))
    area_b: f32 = (cast(f32, b.right) - cast(f32, b.left)) * (cast(f32, b.bottom) - cast(f32, b.top))
    epsilon: f32 = cast(f32, 1e-7 * (max(b.right, b.bottom) > 1.5))  # square pixels, so not for normalised boxes
    return width * height / (area_a + area_b - width * height + epsilon)


class Overlap:
    """Measures detections against objects, as boxes.

    Another geometry is a subclass that overrides `measure` and `search_window`, and finds its own shapes by the
    boxes' `row`.
    """

    def __init__(
        self, predictions: Any, truth: Any, inclusive_pixels: bint = False, single_precision: bint = False
    ) -> None:
        self.detections, self.detection_layout = predictions.boxes.values, LAYOUTS[predictions.boxes.layout]
        self.objects, self.object_layout = truth.boxes.values, LAYOUTS[truth.boxes.layout]
        self.areas = predictions.area
        self.margin = 1 if inclusive_pixels else 0
        self.single_precision = single_precision

    def detection_box(self, row: i64, box: BoxPointer) -> cython.void:
        unpack(address(self.detections[row, 0]), self.detection_layout, box)
        box.row = row

    def object_box(self, row: i64, box: BoxPointer) -> cython.void:
        unpack(address(self.objects[row, 0]), self.object_layout, box)
        box.row = row

    def detection_area(self, detection: BoxPointer) -> f64:
        """The area that decides a detection's size range."""
        return detection.width * detection.height if self.areas is None else self.areas[detection.row]

    def search_window(self, detection: BoxPointer, least: f64, window: BoxPointer) -> cython.void:
        """Edges that an object's box must reach, for an overlap of `least` or more to be possible.

        Such an object covers that share of the detection's width and of its height. The edges are generous,
        and a box so small for its position that rounding matters gets no inset, so no pair is ever missed.
        """
        is_sound: bint = (detection.width > 1e-4 * fabs(detection.left)) & (
            detection.height > 1e-4 * fabs(detection.top)
        )
        share: f64 = 0.99 * least * is_sound
        across: f64 = share * detection.width - 2 * self.margin
        down: f64 = share * detection.height - 2 * self.margin
        window.left, window.right = detection.left + across, detection.right - across
        window.top, window.bottom = detection.top + down, detection.bottom - down

    def measure(self, detection: BoxPointer, target: BoxPointer, is_region: bint) -> f64:
        """IoU, or for a region (a crowd) the share of the detection that lies inside it."""
        if self.single_precision and not is_region:
            return single_precision_iou(detection, target)
        width: f64 = min(detection.right, target.right) - max(detection.left, target.left) + self.margin
        height: f64 = min(detection.bottom, target.bottom) - max(detection.top, target.top) + self.margin
        if width <= 0 or height <= 0:
            return 0
        shared: f64 = width * height
        area: f64 = (detection.width + self.margin) * (detection.height + self.margin)
        if is_region:
            return shared / area
        return shared / (area + (target.width + self.margin) * (target.height + self.margin) - shared)

    def of_pairs(self, detection_rows: Ints, object_rows: Ints, regions: Bytes, out: FloatsOut) -> None:
        """Measure detection `detection_rows[i]` against object `object_rows[i]`, into `out[i]`."""
        detection = cython.declare(Box)
        target = cython.declare(Box)
        pair: i64
        with cython.nogil:
            for pair in range(out.shape[0]):
                self.detection_box(detection_rows[pair], address(detection))
                self.object_box(object_rows[pair], address(target))
                out[pair] = self.measure(address(detection), address(target), regions[pair])


class BoxlessOverlap(Overlap):
    """A pair may be alike though its boxes are apart, so every object is a candidate."""

    def search_window(self, detection: BoxPointer, least: f64, window: BoxPointer) -> cython.void:
        window.left, window.top, window.right, window.bottom = -INFINITY, -INFINITY, INFINITY, INFINITY


class RegionOverlap(Overlap):
    """The IoU of shapes that have an area and lie within their boxes. A subclass says what two of them share.

    A pair that cannot reach `least` is given 0 without a look at its shapes.
    """

    def __init__(self, predictions: Any, truth: Any, least: f64) -> None:
        Overlap.__init__(self, predictions, truth)
        self.detection_sizes, self.object_sizes = predictions.shapes.areas, truth.shapes.areas
        self.least = 0.999 * least  # so that rounding rules out no pair

    def search_window(self, detection: BoxPointer, least: f64, window: BoxPointer) -> cython.void:
        window[0] = detection[0]

    def shared_area(self, detection: i64, target: i64) -> f64:
        return 0

    def measure(self, detection: BoxPointer, target: BoxPointer, is_region: bint) -> f64:
        width: f64 = min(detection.right, target.right) - max(detection.left, target.left)
        height: f64 = min(detection.bottom, target.bottom) - max(detection.top, target.top)
        own: f64 = self.detection_sizes[detection.row]
        other: f64 = self.object_sizes[target.row]
        shared: f64 = min(width * height, own, other)
        if width <= 0 or shared <= 0 or shared < self.least * (own if is_region else own + other - shared):
            return 0
        shared = min(self.shared_area(detection.row, target.row), own, other)
        return shared / (own if is_region else own + other - shared)


def unpack_all(values: FloatRows, layout_name: str, corners: FloatRowsOut | None, sides: FloatRowsOut | None) -> None:
    """Fill (N, 4) `corners` and (N, 2) `sides`; either may be None."""
    layout: Layout = LAYOUTS[layout_name]
    box = cython.declare(Box)
    row: i64
    with cython.nogil:
        for row in range(values.shape[0]):
            unpack(address(values[row, 0]), layout, address(box))
            if corners is not None:
                corners[row, 0], corners[row, 1] = box.left, box.top
                corners[row, 2], corners[row, 3] = box.right, box.bottom
            if sides is not None:
                sides[row, 0], sides[row, 1] = box.width, box.height


class PrecomputedOverlap(BoxlessOverlap):
    """Overlaps that the caller has measured, for the matcher to look up.

    A detection's row begins at `values[row_starts[detection]]`, and an object's entry is `columns[object]` further on.
    A detection whose start is -1 overlaps nothing.
    """

    def __init__(self, predictions: Any, truth: Any, values: Floats, row_starts: Longs, columns: Longs) -> None:
        Overlap.__init__(self, predictions, truth)
        self.values, self.row_starts, self.columns = values, row_starts, columns

    def measure(self, detection: BoxPointer, target: BoxPointer, is_region: bint) -> f64:
        start: i64 = self.row_starts[detection.row]
        return 0 if start < 0 else self.values[start + self.columns[target.row]]
