"""Object keypoint similarity (OKS), in pycocotools' order of operations."""

from typing import Any

import cython
import numpy as np
from cython import address, bint
from cython.cimports.deteval._kernels.overlap import BoxlessOverlap, BoxPointer, Overlap
from cython.cimports.deteval._kernels.types import FloatRows, FloatRowsOut, const_f64p, f64, i64
from cython.cimports.libc.float import DBL_EPSILON
from cython.cimports.libc.math import INFINITY, exp

NEGLIGIBLE = cython.declare(f64, 50)  # an exponent whose term is lost in rounding, in a sum of 0.001 or more


def beyond(position: f64, start: f64, length: f64) -> f64:
    return max(start - length - position, 0) + max(position - (start + length * 2), 0)


def bound_all(points: FloatRows, labelled_only: bint, boxes: FloatRowsOut) -> None:
    """The box (x, y, width, height) around each row of x, y, visibility triples, or zeros if it has no point."""
    row: i64
    axis: i64
    at: i64
    with cython.nogil:
        for row in range(points.shape[0]):
            for axis in range(2):
                low: f64 = INFINITY
                high: f64 = -INFINITY
                for at in range(0, points.shape[1], 3):
                    if not labelled_only or points[row, at + 2] > 0:
                        low, high = min(low, points[row, at + axis]), max(high, points[row, at + axis])
                boxes[row, axis] = low if low <= high else 0
                boxes[row, axis + 2] = max(high - low, 0)


class KeypointOverlap(BoxlessOverlap):
    """A pair that cannot reach `least` is given 0."""

    def __init__(self, predictions: Any, truth: Any, sigmas: Any, least: f64) -> None:
        Overlap.__init__(self, predictions, truth)
        self.detection_points, self.object_points = predictions.shapes.values, truth.shapes.values
        self.object_areas, self.variances = truth.area, (np.array(sigmas) * 2) ** 2
        self.least = 0.999 * least  # so that rounding rules out no pair

    def measure(self, detection: BoxPointer, target: BoxPointer, is_region: bint) -> f64:
        """The mean over the labelled keypoints. With none, distances are to the box, grown by its size each way."""
        found: const_f64p = address(self.detection_points[detection.row, 0])
        true: const_f64p = address(self.object_points[target.row, 0])
        area: f64 = self.object_areas[target.row] + DBL_EPSILON
        labelled: i64 = 0
        index: i64
        for index in range(self.variances.shape[0]):
            labelled += true[3 * index + 2] > 0
        count: i64 = labelled or self.variances.shape[0]
        spare: f64 = (1 - self.least) * count  # what the keypoints may fall short of 1 by, in all
        total: f64 = 0
        for index in range(self.variances.shape[0]):
            across: f64 = found[3 * index] - true[3 * index]
            down: f64 = found[3 * index + 1] - true[3 * index + 1]
            if not labelled:
                across = beyond(found[3 * index], target.left, target.width)
                down = beyond(found[3 * index + 1], target.top, target.height)
            elif true[3 * index + 2] <= 0:
                continue
            exponent: f64 = (across * across + down * down) / self.variances[index] / area / 2
            similarity: f64 = exp(-exponent) if exponent < NEGLIGIBLE or self.least < 1e-3 else 0
            total, spare = total + similarity, spare - (1 - similarity)
            if spare < 0:
                return 0
        return total / count
