"""The arrays that a training loop hands over for each image, checked and copied into columns."""

from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from deteval._system.arrays import Floats, concatenated, lengths, shape_of
from deteval.exceptions import InputError, counted, excerpt
from deteval.geometry.boxes import Boxes, box_format_of, to_boxes
from deteval.geometry.records import Where

Image = Mapping[str, Any]
PREDICTIONS, TARGETS = "predictions", "targets"
PADDED = (
    "hold boxes of four zeros or four -1, as padding does, and those would be scored.\n"
    'Leave them out, or give one dictionary of arrays with "counts", the number of real boxes in each image.'
)
FORMS = 'Give a list with a dictionary of "boxes", "labels" (and for predictions "scores") for each image.'

PACKED = {PREDICTIONS: ("scores", "labels"), TARGETS: ("labels",)}  # what follows the box in a packed row
OTHER_NAMES = {"labels": "class_labels", "ignore": "difficult", "iscrowd": "is_crowd"}


def is_padding(rows: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray((rows[:, :4] == 0).all(axis=1) | (rows[:, :4] == -1).all(axis=1))


class BatchOptions(NamedTuple):
    """How to read the predictions, or the targets."""

    role: str
    key: str  # the array that has a row for each object
    noun: str  # what messages call such a row
    advice: Callable[[Image, str], str]  # what to pass for an image that holds another geometry
    box_format: str = "xyxy"
    angles: str | None = None
    keypoint_sigmas: tuple[float, ...] = ()
    threads: int | None = None


class BatchArrays:
    """The predictions or the targets of one batch, as a dictionary for each image. Its errors name the image.

    `image_sizes` gives each image's width and height. It is called only for normalised boxes and polygons.
    """

    def __init__(
        self, images: Sequence[Image], options: BatchOptions, ids: list[Any] | None, image_sizes: Callable[[], Floats]
    ) -> None:
        self.images, self.options, self.role, self.ids = images, options, options.role, ids
        self.image_sizes, key = image_sizes, options.key
        self.rows: list[Any] = [image.get(key) for image in images]
        for index, rows in enumerate(self.rows):
            if rows is None and _is_empty(images[index]):
                self.rows[index] = ()
            elif not hasattr(rows, "__len__") or getattr(rows, "ndim", 1) == 0:
                remedy = self.advice(index) or FORMS.replace("boxes", key)
                raise self.error(index, f'there is no array of "{key}" among {list(images[index])}.\n{remedy}')
        self.counts = lengths(self.rows)

    def parts(self, key: str) -> list[Any]:
        """Each image's value, or None."""
        if key not in OTHER_NAMES:
            return [image.get(key) for image in self.images]
        return [image[key] if key in image else image.get(OTHER_NAMES[key]) for image in self.images]

    def first_row(self) -> tuple[int, tuple[int, ...]] | None:
        """The first image that has rows, and the shape of one of them."""
        return next(((index, shape_of(rows[0])) for index, rows in enumerate(self.rows) if self.counts[index]), None)

    def column(self, parts: list[Any], key: str, shape: tuple[int, ...] = ()) -> NDArray[Any]:
        """The images' `parts` as one array, with a row of this shape for each object."""
        try:
            if lengths(parts) == self.counts:
                filled = list(compress(parts, self.counts))
                values = concatenated(filled) if filled else np.empty((0, *shape))
                if values.shape[1:] == shape:
                    return values
                if values.shape[1:] == (*shape, 1):
                    return values.reshape(len(values), *shape)
        except (TypeError, ValueError, RuntimeError):
            pass
        raise self._wrong_shape(parts, key, shape)

    def finite(self, values: NDArray[Any], key: str) -> Floats:
        try:
            numbers = np.ascontiguousarray(values, np.float64)
        except (TypeError, ValueError):
            raise InputError(f'The "{key}" of the {self.role} are not numbers.') from None
        if np.count_nonzero(np.isfinite(numbers)) < numbers.size:  # much quicker than `all` for a few
            is_wrong = ~np.isfinite(numbers).reshape(len(numbers), -1).all(axis=1)
            remedy = " The model may have diverged, or overflowed in half precision." * (self.role == PREDICTIONS)
            raise self.error_in_row(is_wrong, f'"{key}" has {excerpt(numbers[is_wrong][0].tolist())}.{remedy}')
        return numbers

    def optional(self, key: str, default: float) -> Floats | None:
        """A column of numbers, with `default` for the images that lack it. None if all do."""
        parts = self.parts(key)
        missing = [part is None for part in parts]
        if all(missing):
            return None
        if any(missing):
            parts = [np.zeros(count) if part is None else part for part, count in zip(parts, self.counts, strict=True)]
        values = self.finite(self.column(parts, key), key)
        return np.where(np.repeat(missing, self.counts), default, values) if any(missing) else values

    def packed_names(self) -> tuple[str, ...]:
        """Without "labels", each row of "boxes" ends in the score (of a prediction) and the class."""
        is_packed = all(image.get("labels", image.get(OTHER_NAMES["labels"])) is None for image in self.images)
        return PACKED[self.role] if is_packed else ()

    def box_numbers(self, parts: list[Any]) -> tuple[Floats, dict[str, Floats]]:
        """(N, 4) from the "boxes", and the columns that were packed after them."""
        names = self.packed_names()
        values = self.finite(self.column(parts, "boxes", (4 + len(names),)), "boxes")
        return values[:, :4], {name: values[:, 4 + index].copy() for index, name in enumerate(names)}

    def packed_beside_shapes(self) -> dict[str, Floats]:
        """Any scores and classes that are packed into "boxes", when the shapes are under another key."""
        parts = self.parts("boxes")
        return self.box_numbers(parts)[1] if self.packed_names() and any(part is not None for part in parts) else {}

    def in_pixels(self, values: Floats) -> Boxes:
        box_format = self._box_format()
        sizes = self.image_sizes().repeat(self.counts, axis=0) if box_format_of(box_format).is_normalised else None
        return to_boxes(values, box_format, sizes, f'the {self.role} (give each image an "orig_size": height, width)')

    def check_no_padding(self, values: Floats) -> None:
        """An empty box that comes with an area is taken for a real annotation."""
        if np.count_nonzero(values[:, 2] <= 0) and (suspects := is_padding(values)).any():
            suspects &= np.repeat([part is None for part in self.parts("area")], self.counts) | (values[:, 0] < 0)
            if suspects.any():
                raise self.error_in_row(suspects, f"they {PADDED}")

    def advice(self, index: int) -> str:
        return self.options.advice(self.images[index], self.role)

    def error(self, index: int, problem: str) -> InputError:
        image = f"{index} of this batch" if self.ids is None else excerpt(self.ids[index])
        return InputError(f"The {self.role} of image {image}: {problem}")

    def error_in_row(self, is_wrong: Any, problem: str) -> InputError:
        return self.error(int(np.searchsorted(np.cumsum(self.counts), is_wrong.argmax(), "right")), problem)

    def where(self, first_image: int = 0) -> Where:
        """What messages call a shape, for rows that are counted from the first of this image."""

        def where(row: int) -> str:
            row += sum(self.counts[:first_image])
            index = int(np.searchsorted(np.cumsum(self.counts), row, "right"))
            return str(self.error(index, f'"{self.options.key}"[{row - sum(self.counts[:index])}]'))

        return where

    def _box_format(self) -> str:
        """Result objects, and torchvision's BoundingBoxes, know their own layout."""
        default = self.options.box_format
        own = {
            image.get("box_format") or getattr(getattr(image["boxes"], "format", None), "name", default)
            for image, count in zip(self.images, self.counts, strict=True)
            if count
        }
        if len(own) > 1 and len({box_format_of(name) for name in own}) > 1:
            raise InputError(f"The {self.role} of this batch mix the box formats {sorted(own)}. Use one.")
        return str(own.pop()) if own else default

    def _wrong_shape(self, parts: list[Any], key: str, shape: tuple[int, ...]) -> InputError:
        for index, (part, count) in enumerate(zip(parts, self.counts, strict=True)):
            if part is None and count:
                remedy = "\nAre the arguments swapped? It is update(predictions, targets)." * (key == "scores")
                return self.error(index, f'there are no "{key}" among {list(self.images[index])}.{remedy}')
            try:
                found = (0,) if part is None else tuple(part.shape if hasattr(part, "shape") else np.shape(part))
            except ValueError:
                return self.error(index, f'the rows of "{key}" differ in length.')
            if found != (count, *shape) and (count or found[:1] != (0,)):
                problem = f'"{key}" has the shape {found}, expected {(count, *shape)}: {self._why(count, key, shape)}.'
                return self.error(index, f"{problem}\n{self.advice(index) * (key == self.options.key)}".strip())
        return InputError(f'The "{key}" of the {self.role} cannot be joined into one array of numbers.')

    def _why(self, count: int, key: str, shape: tuple[int, ...]) -> str:
        if not shape:
            return f"there {'is' if count == 1 else 'are'} {counted(count, self.options.noun)}"
        if key != "boxes" or shape != (4 + len(self.packed_names()),):
            return "the images of a batch give them in one way"
        if shape == (4,):
            return "a box is four numbers"
        return (
            'without "labels", a row of predictions is box, score, class and a row of targets is box, class. '
            "It is update(predictions, targets)"
        )


def row_shape(image: Image, role: str) -> tuple[int, ...]:
    """The shape of one row of an image's "boxes", without any score and class that are packed into it."""
    packed = 0 if {"labels", "class_labels"} & image.keys() else len(PACKED[role])
    shape = shape_of(image.get("boxes"))[1:]
    return (shape[0] - packed,) if len(shape) == 1 else shape


def _is_empty(image: Image) -> bool:
    """A model that found nothing may leave its shapes out."""
    return image.get("boxes", 0) is None or any(
        shape_of(image.get(key))[:1] == (0,) for key in ("boxes", "labels", "class_labels")
    )
