"""Columns of upright boxes, and what their four numbers mean. Every geometry has such a box around each shape."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from deteval._kernels.overlap import unpack_all
from deteval._system.arrays import Counts, Floats
from deteval.exceptions import InputError, unknown_choice

Layout = Literal["xywh", "xyxy", "cxcywh"]

NORMALISED = "-normalised"
X_FIRST, Y_FIRST = (0, 1, 2, 3), (1, 0, 3, 2)
MIN_PIXELS = 2  # a fraction exceeds 1 where a box leaves its image, but does not reach this
OUTLIERS = 0.02  # the share of the numbers that may reach it all the same


@dataclass(frozen=True, eq=False)
class Boxes:
    """Finite boxes in one layout. They are never converted in place, since that would round them."""

    values: NDArray[np.float64]  # (N, 4), C-contiguous
    layout: Layout = "xywh"

    def __post_init__(self) -> None:
        if self.values.ndim != 2 or self.values.shape[1] != 4:
            raise ValueError(f"Boxes have the shape (N, 4), not {self.values.shape}.")

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: NDArray[Any] | slice) -> Self:
        return type(self)(np.ascontiguousarray(self.values[rows]), self.layout)

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        """The parts end to end. Only if they differ in layout are they converted, to corners."""
        layouts = {part.layout for part in parts if len(part.values)} or {parts[0].layout}
        if len(layouts) > 1:
            return cls(np.concatenate([part.corners() for part in parts]), "xyxy")
        return cls(np.concatenate([part.values for part in parts]), layouts.pop())

    def scaled(self, padding: Floats, factors: Floats) -> Self:
        """With `padding` taken off each position, and then multiplied by `factors`. Both are (N, 2) or (2,)."""
        first, second = self.values[:, :2] - padding, self.values[:, 2:] - padding * (self.layout == "xyxy")
        return type(self)(np.hstack([first * factors, second * factors]), self.layout)

    def corners(self) -> NDArray[np.float64]:
        """(N, 4): left, top, right, bottom."""
        corners = np.empty((len(self), 4))
        unpack_all(self.values, self.layout, corners, None)
        return corners

    def sides(self) -> NDArray[np.float64]:
        """(N, 2): width, height."""
        sides = np.empty((len(self), 2))
        unpack_all(self.values, self.layout, None, sides)
        return sides

    @property
    def areas(self) -> NDArray[np.float64]:
        width, height = self.sides().T
        with np.errstate(over="ignore"):  # an infinite area lies in no size range
            areas: NDArray[np.float64] = width * height
        return areas

    def xywh(self) -> NDArray[np.float64]:
        return np.hstack([self.corners()[:, :2], self.sides()])


class BoxFormat(NamedTuple):
    name: str
    layout: Layout
    columns: tuple[int, ...]  # where the layout's four numbers stand
    meaning: str
    is_normalised: bool = False


_IN_PIXELS = (
    BoxFormat("xywh", "xywh", X_FIRST, "left, top, width, height"),
    BoxFormat("xyxy", "xyxy", X_FIRST, "left, top, right, bottom"),
    BoxFormat("cxcywh", "cxcywh", X_FIRST, "centre x, centre y, width, height"),
    BoxFormat("yxhw", "xywh", Y_FIRST, "top, left, height, width"),
    BoxFormat("yxyx", "xyxy", Y_FIRST, "top, left, bottom, right"),
    BoxFormat("cycxhw", "cxcywh", Y_FIRST, "centre y, centre x, height, width"),
    BoxFormat("xxyy", "xyxy", (0, 2, 1, 3), "left, right, top, bottom"),
    BoxFormat("xyhw", "xywh", (0, 1, 3, 2), "left, top, height, width"),
)
BOX_FORMATS = {each.name: each for each in _IN_PIXELS} | {
    name + NORMALISED: BoxFormat(name + NORMALISED, layout, columns, f"{meaning}, as fractions of the image", True)
    for name, layout, columns, meaning, _ in _IN_PIXELS
}


def box_format_of(name: object) -> BoxFormat:
    """The format of this name, in any letter case and either spelling of "normalised"."""
    if isinstance(name, str) and name in BOX_FORMATS:  # as it is for each batch of a training loop
        return BOX_FORMATS[name]
    key = str(name).strip().lower().replace("_", "-").replace("normalized", "normalised")
    if key not in BOX_FORMATS:
        raise unknown_choice("box format", name, BOX_FORMATS)
    return BOX_FORMATS[key]


def to_boxes(values: NDArray[Any], box_format: str, sizes: Floats | None = None, source: str = "the input") -> Boxes:
    """Boxes from (N, 4) numbers, which are never changed. Only a normalised format does arithmetic on them.

    `sizes` is (N, 2) or (2,): the width and height of each box's image. Pass ones to stay in fractions.

    >>> to_boxes(np.array([[0.1, 0.2, 0.5, 0.6]]), "yxyx-normalised", np.array([200.0, 100.0])).xywh().tolist()
    [[40.0, 10.0, 80.0, 40.0]]
    """
    chosen = box_format_of(box_format)
    values = np.ascontiguousarray(values if chosen.columns == X_FIRST else values[:, chosen.columns], np.float64)
    if chosen.is_normalised and len(values):
        if sizes is None or np.isnan(sizes).any():
            raise InputError(
                f"The boxes of {source} are fractions of the image ({chosen.name}), but not every image has a known "
                "width and height. Give a truth that lists them."
            )
        with np.errstate(over="ignore"):
            values = values * np.tile(sizes, 2)
        if not np.isfinite(values).all():
            raise InputError(f"{source} has a number far too large for a fraction of the image. Correct or remove it.")
    return Boxes(values, chosen.layout)


def are_fractions(values: Floats) -> bool:
    """Whether coordinates are normalised: fractions of the image, and not pixels. Zeros say nothing either way."""
    some = values[:: len(values) // 16 + 1]
    if 2 * np.count_nonzero(some >= MIN_PIXELS) > some.size:  # spares the usual input a pass over every number
        return False
    given = np.count_nonzero(values)
    return bool(given and np.count_nonzero(~(values < MIN_PIXELS)) <= OUTLIERS * given)


def boxes_around(numbers: Floats, counts: Counts) -> Floats:
    """(N, 4): the corners of the upright box around each polygon. `counts` says how many `numbers` each has."""
    points, starts = numbers.reshape(-1, 2), (counts.cumsum() - counts) // 2
    return np.hstack([np.minimum.reduceat(points, starts), np.maximum.reduceat(points, starts)])


def boxes_around_corners(corners: Floats) -> Floats:
    return boxes_around(corners.ravel(), np.full(len(corners), 8))
