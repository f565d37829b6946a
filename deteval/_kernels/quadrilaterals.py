"""The corners, areas and exact overlap of rotated boxes and other quadrilaterals."""

from typing import Any

import cython
from cython import address, bint
from cython.cimports.deteval._kernels.overlap import RegionOverlap
from cython.cimports.deteval._kernels.quadrilaterals import Point, Points
from cython.cimports.deteval._kernels.types import BytesOut, FloatRows, FloatRowsOut, FloatsOut, const_f64p, f64, i64
from cython.cimports.libc.math import cos, fabs, sin
from cython.cimports.libc.string import memcmp

# Rounded corners can twist a very thin box. One thinner than this share of its length does not count as crossed.
SLIVER = cython.declare(f64, 1e-3)


def unpack(values: const_f64p, count: i64, to_radians: f64, origin: Point, corners: Points) -> cython.void:
    """The corners, as seen from `origin`, of eight coordinates or of a centre, a size and an angle."""
    index: i64
    if count == 8:
        for index in range(4):
            corners[index] = Point(values[2 * index] - origin.x, values[2 * index + 1] - origin.y)
        return
    cosine: f64 = cos(values[4] * to_radians) / 2
    sine: f64 = sin(values[4] * to_radians) / 2
    for index in range(4):
        across: f64 = values[2] if index == 1 or index == 2 else -values[2]
        down: f64 = values[3] if index >= 2 else -values[3]
        corners[index].x = values[0] - origin.x + (across * cosine - down * sine)
        corners[index].y = values[1] - origin.y + (across * sine + down * cosine)


def turn(a: Point, b: Point, c: Point) -> f64:
    """Twice the area of a triangle, with a sign for its direction."""
    return (b.x - a.x) * (c.y - a.y) - (b.y - a.y) * (c.x - a.x)


def signed_area(points: Points, count: i64) -> f64:
    doubled: f64 = 0
    index: i64
    for index in range(2, count):
        doubled += turn(points[0], points[index - 1], points[index])
    return doubled / 2


def turns_beyond(corners: Points, direction: f64, least: f64) -> i64:
    """How many of the four corners turn this way by more than `least`."""
    count: i64 = 0
    index: i64
    for index in range(4):
        count += direction * turn(corners[(index + 3) & 3], corners[index], corners[(index + 1) & 3]) > least
    return count


def area_within(subject: Points, window: Points, sides: i64) -> f64:
    """The area of four points' polygon inside a convex window, with the sign of the window's direction."""
    buffers = cython.declare(Point[128])  # two halves, used by turns; a cut at most doubles the points
    area: f64 = signed_area(window, sides)
    direction: f64 = 1 if area > 0 else -1
    count: i64 = 4 if area else 0
    side: i64
    index: i64
    for side in range(sides):
        start, end, kept = window[side], window[(side + 1) % sides], address(buffers[64 * (side & 1)])
        if not count:
            return 0
        last: Point = subject[count - 1]
        last_depth: f64 = direction * turn(start, end, last)
        kept_count: i64 = 0
        for index in range(count):
            point: Point = subject[index]
            depth: f64 = direction * turn(start, end, point)
            if (depth > 0 and last_depth < 0) or (depth < 0 and last_depth > 0):
                kept[kept_count].x = (last.x * depth - point.x * last_depth) / (depth - last_depth)
                kept[kept_count].y = (last.y * depth - point.y * last_depth) / (depth - last_depth)
                kept_count += 1
            kept[kept_count] = point
            kept_count += depth >= 0
            last, last_depth = point, depth
        subject, count = kept, kept_count
    return direction * fabs(signed_area(subject, count))


def survey(values: FloatRows, to_radians: f64, boxes: FloatRowsOut, areas: FloatsOut, crossed: BytesOut) -> None:
    """For each row, the corners of the upright box around it, its area, and whether its sides cross."""
    corners = cython.declare(Point[4])
    row: i64
    with cython.nogil:
        for row in range(values.shape[0]):
            unpack(address(values[row, 0]), values.shape[1], to_radians, Point(0, 0), corners)
            boxes[row, 0] = min(corners[0].x, corners[1].x, corners[2].x, corners[3].x)
            boxes[row, 1] = min(corners[0].y, corners[1].y, corners[2].y, corners[3].y)
            boxes[row, 2] = max(corners[0].x, corners[1].x, corners[2].x, corners[3].x)
            boxes[row, 3] = max(corners[0].y, corners[1].y, corners[2].y, corners[3].y)
            if values.shape[1] == 8:
                reach: f64 = max(boxes[row, 2] - boxes[row, 0], boxes[row, 3] - boxes[row, 1])
                least: f64 = SLIVER * reach * reach
                areas[row] = fabs(signed_area(corners, 4))
                crossed[row] = turns_beyond(corners, 1, least) == 2 and turns_beyond(corners, -1, least) == 2
            else:
                areas[row], crossed[row] = max(values[row, 2], 0) * max(values[row, 3], 0), False


def unpack_all(values: FloatRows, to_radians: f64, corners: FloatRowsOut) -> None:
    """Fill (N, 8) `corners`."""
    row: i64
    with cython.nogil:
        for row in range(values.shape[0]):
            points: Points = cython.cast(Points, address(corners[row, 0]))
            unpack(address(values[row, 0]), values.shape[1], to_radians, Point(0, 0), points)


class QuadrilateralOverlap(RegionOverlap):
    def __init__(self, predictions: Any, truth: Any, least: f64) -> None:
        RegionOverlap.__init__(self, predictions, truth, least)
        self.detection_values, self.detection_unit = predictions.shapes.values, predictions.shapes.to_radians
        self.object_values, self.object_unit = truth.shapes.values, truth.shapes.to_radians

    def shared_area(self, detection: i64, target: i64) -> f64:
        subject = cython.declare(Point[4])
        window = cython.declare(Point[4])
        values: const_f64p = address(self.object_values[target, 0])
        origin = Point(values[0], values[1])  # near both, so that their position costs no precision
        unpack(values, self.object_values.shape[1], self.object_unit, origin, window)
        values = address(self.detection_values[detection, 0])
        unpack(values, self.detection_values.shape[1], self.detection_unit, origin, subject)
        if memcmp(subject, window, cython.sizeof(subject)) == 0:  # so that their IoU is 1 to the bit
            return self.object_sizes[target]
        is_convex: bint = not (turns_beyond(window, 1, 0) and turns_beyond(window, -1, 0))
        if is_convex:
            return fabs(area_within(subject, window, 4))
        # Two triangles make it up, and one counts against the other if their diagonal lies outside.
        first: f64 = area_within(subject, window, 3)
        window[1] = window[0]
        return fabs(first + area_within(subject, address(window[1]), 3))
