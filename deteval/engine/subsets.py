"""Subsets: named conditions on objects. COCO's size ranges are subsets, and so are slices by any field.

All subsets of a job are matched in one pass. In each, an object outside it is ignored: it need not be found, and a
detection that matches it is neither a true nor a false positive.
"""

import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from deteval._system.arrays import Bools

AREA = "area"


class Range(NamedTuple):
    """The values of a field from `low` to `high`, both included. The field is AREA, or one of a table's `fields`."""

    field: str
    low: float
    high: float


class Subset(NamedTuple):
    """The objects that lie in all of `ranges`.

    `outside_detections` says what becomes of an unmatched detection that lies outside them: COCO ignores it.
    Predictions that lack a field are inside its range.
    """

    name: str
    ranges: tuple[Range, ...] = ()
    outside_detections: Literal["ignore", "count"] = "ignore"

    @property
    def areas(self) -> tuple[float, float]:
        """The lowest and the highest area. The matcher tests these itself, which spares a column for each box."""
        ranges = [Range(AREA, -math.inf, math.inf), *(each for each in self.ranges if each.field == AREA)]
        return max(each.low for each in ranges), min(each.high for each in ranges)

    def fits_fields(self, fields: Mapping[str, NDArray[Any]], rows: int) -> Bools:
        """Which of a table's rows lie in the ranges other than the area's."""
        fits = np.ones(rows, bool)
        for name, low, high in self.ranges:
            if name != AREA and name in fields:
                fits &= (low <= fields[name]) & (fields[name] <= high)
        return fits


class SizeRange(NamedTuple):
    """A subset by area alone, as a protocol lists it: from `low` to `high` square pixels, both included."""

    name: str
    low: float
    high: float

    def as_subset(self, *further: Range) -> Subset:
        return Subset(self.name, (Range(AREA, self.low, self.high), *further))


COCO_SIZES = (
    SizeRange("all", 0.0, 1e10),
    SizeRange("small", 0.0, 32.0**2),
    SizeRange("medium", 32.0**2, 96.0**2),
    SizeRange("large", 96.0**2, 1e10),
)
