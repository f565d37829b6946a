"""Bring boxes from a resized image back to the original: the values of `box_scale`."""

import re
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from deteval._system.arrays import Floats
from deteval.engine.data import Predictions
from deteval.exceptions import InputError, excerpt
from deteval.geometry.boxes import Boxes

RESIZINGS = {
    "stretch": "stretched to {0:g} x {1:g}",
    "fit": "resized to fit {0:g} x {1:g}",
    "letterbox": "letterboxed to {0:g} x {1:g}",
}
LARGEST = 1e9


class BoxScale(NamedTuple):
    """Two factors, or else a way of resizing with its width and height."""

    resizing: str | None
    x: float
    y: float

    def transform(self, sizes: Floats) -> tuple[Floats, Floats]:
        """For original images of (N, 2) sizes: the padding to subtract, and the factors to multiply by."""
        frame, padding = np.array([self.x, self.y]), np.zeros(2)
        factors: Floats = frame
        if self.resizing == "stretch":
            factors = sizes / frame
        elif self.resizing == "fit":  # the longer side within the larger number, either way up
            factors = np.maximum(sizes.max(axis=1) / frame.max(), sizes.min(axis=1) / frame.min())[:, None]
        elif self.resizing == "letterbox":
            factors = (sizes / frame).max(axis=1, keepdims=True)
            padding = (frame - sizes / factors) / 2
        return padding, factors

    def apply(self, boxes: Boxes, sizes: Floats) -> Boxes:
        return boxes.scaled(*self.transform(sizes))

    def undo(self, boxes: Boxes, sizes: Floats) -> Boxes:
        """The numbers that `apply` was given, up to rounding."""
        zeros = np.zeros_like(boxes.values)
        origin, unit = (self.apply(Boxes(values, boxes.layout), sizes).values for values in (zeros, zeros + 1))
        return Boxes((boxes.values - origin) / (unit - origin), boxes.layout)

    def meaning(self) -> str:
        if self.resizing:
            return f"measured on images {RESIZINGS[self.resizing].format(self.x, self.y)}"
        times = f"{self.x:g}" if self.x == self.y else f"{self.x:g} in x and {self.y:g} in y"
        return f"on another scale, and must be multiplied by {times}"


UNSCALED = BoxScale(None, 1, 1)


def scale_applied(predictions: Predictions) -> BoxScale:
    return box_scale_of(predictions.applied_options.get("box_scale", 1))


def rescaled(predictions: Predictions, box_scale: Any) -> Predictions:
    """Joined predictions, on the scale of the truth's images."""
    scale = box_scale_of(box_scale)
    if scale == UNSCALED:
        return predictions
    sizes = predictions.images.image_sizes()[predictions.image]
    if scale.resizing and np.isnan(sizes).any():
        raise InputError(
            f"box_scale {excerpt(box_scale)} needs the width and height of each original image, which the truth does "
            "not give. Give a truth that does, or a plain factor."
        )
    padding, factors = (np.broadcast_to(each, sizes.shape) for each in scale.transform(sizes))
    area = None if predictions.area is None else predictions.area * factors.prod(axis=1)
    return replace(predictions, shapes=predictions.shapes.scaled(padding, factors, predictions.source), area=area)


def box_scale_of(given: Any) -> BoxScale:
    """Read 2, (2, 1.5), "2,1.5", "stretch:640x480", "fit:1333x800" or "letterbox:640"."""
    resizing, _, text = given.lower().rpartition(":") if isinstance(given, str) else ("", "", "")
    try:
        numbers = np.atleast_1d(np.array(re.split("[x,]", text) if isinstance(given, str) else given, float))
    except (TypeError, ValueError, OverflowError):
        numbers = np.empty(0)
    is_valid = numbers.shape in ((1,), (2,)) and ((numbers > 1 / LARGEST) & (numbers < LARGEST)).all()
    if not is_valid or resizing.strip() not in ("", *RESIZINGS):
        raise InputError(
            f"box_scale is {excerpt(given)}. Give a positive factor such as 2, one for each axis such as 2,1.5, or "
            "how the images were resized: stretch:640x480, fit:1333x800 or letterbox:640."
        )
    return BoxScale(resizing.strip() or None, float(numbers[0]), float(numbers[-1]))
