"""Ground truth and predictions, as parallel columns with a row for each box.

`loaders.build` makes them. Kernels index by them without checks, so each table checks its columns when it is made.
"""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from deteval._kernels.hashing import hash_rows
from deteval._system.arrays import Bools, Floats, Indices
from deteval.engine.catalog import Catalog, Id, Ids, new_positions, translate, unite
from deteval.exceptions import InputError, counted
from deteval.geometry.base import Geometry, Outline, OverlapRules
from deteval.geometry.boxes import Boxes
from deteval.geometry.upright import UprightBoxes
from deteval.notes import Note

MAX_BOXES = 2**31 - 1
ABSENT, PRESENT, NOT_EXHAUSTIVE = 0, 1, 2  # the last: the class is present, but not every instance has a box
Digests = NDArray[np.uint64]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LabelledBoxes:
    """What ground truth and predictions share."""

    images: Catalog
    classes: Catalog
    image: Indices  # (N,) positions in `images`
    label: Indices  # (N,) positions in `classes`
    shapes: Geometry
    records: NDArray[np.intp] | None = None  # (N,) each row's place in its source, once rows are dropped
    fields: Mapping[str, NDArray[Any]] = field(default_factory=dict)  # more (N,) columns, for subsets and slices
    source: str  # what messages call the input
    notes: tuple[Note, ...] = ()
    format: str = ""
    records_read: int | None = None  # None if they are just the rows
    left_out: Mapping[str, int] = field(default_factory=dict)  # how many of those are no longer rows, by reason
    applied_options: Mapping[str, Any] = field(default_factory=dict)  # those that it was read with

    def __post_init__(self) -> None:
        count = len(self)
        if count > MAX_BOXES:
            raise InputError(f"{self.source} has {count:,} boxes; the limit is {MAX_BOXES:,}.")
        for name, column in chain(vars(self).items(), self.fields.items()):
            if isinstance(column, np.ndarray) and len(column) != count:
                raise InputError(f"{self.source}: {name} has {len(column):,} rows for {count:,} boxes.")
        self._check_positions(self.image, self.label)

    def _check_positions(self, image: Indices, label: Indices) -> None:
        for indices, catalog in (image, self.images), (label, self.classes):
            if len(indices) and np.maximum.reduce(indices.view(np.uint32)) >= len(catalog.ids):
                raise InputError(f"{self.source}: a row refers to an image or class that is not listed.")

    def _columns(self) -> dict[str, NDArray[Any]]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def __len__(self) -> int:
        return len(self.shapes.boxes.values)

    def __repr__(self) -> str:
        sizes = counted(len(self), "box"), counted(len(self.images), "image"), counted(len(self.classes), "class")
        return f"<{type(self).__name__} from {self.source}: {', '.join(sizes)}>"

    @property
    def geometry(self) -> type[Geometry]:
        return type(self.shapes)

    @property
    def boxes(self) -> Boxes:
        """The upright box of each shape."""
        return self.shapes.boxes

    def record_numbers(self) -> NDArray[np.intp]:
        """Each row's place in its source, from 1, as messages give it."""
        return (np.arange(len(self)) if self.records is None else self.records) + 1

    def place(self, row: int) -> str:
        return f"{self.source}, record {self.record_numbers()[row]:,}"

    def image_id(self, row: int) -> Any:
        return self.images.ids[self.image[row]]

    def take(self, rows: NDArray[Any], **changes: Any) -> Self:
        """Only these rows, given as a mask or as row numbers. `changes` replace fields of the result."""
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        columns: dict[str, Any] = {
            name: column[rows] for name, column in self._columns().items() if name not in changes
        }
        columns["records"] = rows.astype(np.intp) if self.records is None else self.records[rows]
        columns["fields"] = {name: column[rows] for name, column in self.fields.items()}
        columns |= {"shapes": self.shapes.take(rows), "records_read": None, "left_out": {}}
        return replace(self, **columns | changes)

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        """One table or more, end to end, on all their images and classes. The rest is taken from the first."""
        return parts[0] if len(parts) == 1 else replace(parts[0], **cls._concat_columns(parts))

    @classmethod
    def _concat_columns(cls, parts: Sequence[Self]) -> dict[str, Any]:
        images, (image,) = unite([part.images for part in parts], [part.image for part in parts])
        classes, (label,) = unite([part.classes for part in parts], [part.label for part in parts])
        shared = [name for name in parts[0].fields if all(name in part.fields for part in parts)]
        has_records = any(part.records is not None for part in parts)
        return dict(
            images=images,
            classes=classes,
            image=image,
            label=label,
            shapes=parts[0].shapes.concat([part.shapes for part in parts]),
            records=np.concatenate([part.record_numbers() for part in parts]) - 1 if has_records else None,
            fields={name: np.concatenate([part.fields[name] for part in parts]) for name in shared},
            records_read=None,
            left_out={},
        )

    def narrowed_from(self, whole: Self, reason: str) -> Self:
        """With the account of `whole`, which `take` drops. Its records that are not here were left out for `reason`."""
        before, after = (len(each if each.records is None else np.unique(each.records)) for each in (whole, self))
        left_out = {**whole.left_out, reason: whole.left_out.get(reason, 0) + before - after}
        return replace(self, left_out=left_out, records_read=whole.records_read or before)

    def with_boxes(self, boxes: Boxes) -> Self:
        """The same rows as upright boxes."""
        return replace(self, shapes=UprightBoxes(boxes))

    def take_images(self, positions: NDArray[Any]) -> Self:
        """Only the images at these positions, and their boxes."""
        return self._moved("image", new_positions(positions, len(self.images)), images=self.images.take(positions))

    def on_images(self, images: Catalog) -> Self:
        """Only the boxes in `images`, which become the catalog."""
        return self._moved("image", images.locate(self.images.ids), images=images)

    def of_classes(self, classes: Catalog) -> Self:
        """Only the boxes of `classes`, which become the catalog."""
        return self._moved("label", classes.locate(self.classes.ids), classes=classes)

    def _moved(self, column: str, positions: Indices, **changes: Any) -> Self:
        """With `column` referring to another catalog, and without the rows whose position there is -1."""
        moved = translate(getattr(self, column), positions)
        is_whole = moved.min(initial=0) >= 0
        changes[column] = moved if is_whole else moved[moved >= 0]
        return replace(self, **changes) if is_whole else self.take(moved >= 0, **changes)

    def outlines(self, rows: NDArray[Any], rules: OverlapRules, cells: int) -> list[Outline]:
        return self.shapes.outlines(rows, rules, cells, is_truth=isinstance(self, GroundTruth))

    def fingerprints(self) -> Digests:
        """A hash of each row's image, class and shape, for finding repeats. Unlike `image_digests`, never stored."""
        hashes, of_shapes = hash_rows(self.image, self.label, self.boxes.values), self.shapes.hashes()
        return hashes if of_shapes is None else hashes ^ of_shapes

    def is_repeat(self, among: Bools | None = None) -> Bools:
        """Which rows (of those in `among`) have the image, class and shape of an earlier one."""
        hashes, is_repeat = self.fingerprints(), np.zeros(len(self), bool)
        ordered = np.sort(hashes)
        if len(repeated := ordered[1:][ordered[1:] == ordered[:-1]]):
            rows = np.flatnonzero(np.isin(hashes, repeated) & (True if among is None else among))
            whole = np.column_stack([self.image[rows], self.label[rows], self.boxes.values[rows], hashes[rows] >> 12])
            is_repeat[np.delete(rows, np.unique(whole, axis=0, return_index=True)[1])] = True
        return is_repeat

    def image_digests(self) -> Digests:
        """A number for each image that depends on its boxes and their classes, but not on their order.

        Saved results and evaluator states hold these, so the way they are computed must never change.
        """
        ids = self.classes.ids
        codes = np.array([_code(id_) for id_ in ids], np.int64) if ids.dtype == object else ids
        rows = self._row_hashes(translate(self.label, codes.astype(np.int32)))
        if (of_shapes := self.shapes.hashes()) is not None:
            rows = (rows ^ of_shapes) * (rows | np.uint64(1))
        digests = np.zeros(len(self.images), np.uint64)
        np.add.at(digests, self.image, rows)
        return digests

    def _row_hashes(self, classes: Indices) -> Digests:
        raise NotImplementedError


class ImageLabels(NamedTuple):
    """The classes that annotators checked in whole images, as rows of (image, class). Only these are scored there."""

    image: Indices
    label: Indices
    state: NDArray[np.uint8]  # ABSENT, PRESENT or NOT_EXHAUSTIVE

    def moved(self, column: str, positions: Indices) -> "ImageLabels":
        """With `column` referring to another catalog, and without the rows whose position there is -1."""
        moved = translate(getattr(self, column), positions)
        return ImageLabels(*(values[moved >= 0] for values in {**self._asdict(), column: moved}.values()))

    @classmethod
    def concat(cls, parts: Sequence[Any]) -> "ImageLabels | None":
        """Those of several tables, in the catalogs that uniting the tables gives."""
        if any(part.image_labels is None for part in parts):
            return None
        images, labels, states = zip(*(part.image_labels for part in parts), strict=True)
        _, (image,) = unite([part.images for part in parts], images)
        _, (label,) = unite([part.classes for part in parts], labels)
        return cls(image, label, np.concatenate(states))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GroundTruth(LabelledBoxes):
    """The objects to find, from `deteval.load_truth`. `images` lists background images too.

    Both catalogs are sorted by id.
    """

    area: Floats  # (N,) decides the size range; in COCO it is the mask's area
    crowd: Bools  # (N,) a region of many objects: `iscrowd`, or Open Images' group-of
    flagged: Bools  # (N,) marked `ignore`, or VOC's `difficult`
    ids: Ids | None = None  # (N,) the annotations' own ids, which only label the output
    image_labels: ImageLabels | None = None  # LVIS's lists, or Open Images' verified labels
    hierarchy: tuple[tuple[Id, Id], ...] = ()  # (parent, child) pairs of class ids
    default_protocol: str = "coco"  # the preset that its format was made for
    default_rules: Mapping[str, Any] = field(default_factory=dict)  # what its format means, if no protocol is named
    first_frame: int | None = None  # if the images are the numbered frames of a video
    unlabelled_images: tuple[str, ...] = ()  # the names of images that it lists, but that nobody has labelled
    keypoint_sigmas: tuple[float, ...] = ()  # the data set's own OKS constants
    lists_every_image: bool = True  # False if images are known only by their label files or rows

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.image_labels is not None:
            self._check_positions(self.image_labels.image, self.image_labels.label)

    @classmethod
    def _concat_columns(cls, parts: Sequence[Self]) -> dict[str, Any]:
        columns = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in ("area", "crowd", "flagged")
        }
        given_ids = [part.ids for part in parts if part.ids is not None]
        ids = np.concatenate(given_ids) if len(given_ids) == len(parts) else None
        return super()._concat_columns(parts) | columns | {"ids": ids, "image_labels": ImageLabels.concat(parts)}

    def _moved(self, column: str, positions: Indices, **changes: Any) -> Self:
        labels = self.image_labels and self.image_labels.moved(column, positions)
        return super()._moved(column, positions, image_labels=labels, **changes)

    def _row_hashes(self, classes: Indices) -> Digests:
        marks = self.crowd + np.int32(2) * self.flagged.astype(np.int32)
        return hash_rows(classes, marks, self.boxes.corners(), self.area)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Predictions(LabelledBoxes):
    """A detector's output, from `deteval.load_predictions`.

    Once joined to a ground truth it has that truth's `images`, and its `classes` begin with the truth's.
    """

    score: Floats  # (N,) finite
    area: Floats | None = None  # (N,) decides the size range; None leaves that to the boxes

    @classmethod
    def _concat_columns(cls, parts: Sequence[Self]) -> dict[str, Any]:
        area = None
        if any(part.area is not None for part in parts):
            area = np.concatenate([part.boxes.areas if part.area is None else part.area for part in parts])
        return super()._concat_columns(parts) | {"score": np.concatenate([part.score for part in parts]), "area": area}

    def _row_hashes(self, classes: Indices) -> Digests:
        return hash_rows(classes, classes, self.boxes.values, self.score)


class Inputs(NamedTuple):
    """Ground truth, and predictions that are joined to it."""

    truth: GroundTruth
    predictions: Predictions


def _code(id_: int | str) -> int:
    """The low bits of a whole number, even one that was turned into text, or else a hash."""
    text = str(id_)
    is_number = text.isascii() and text.removeprefix("-").isdecimal() and len(text) < 30
    return int(text) % 2**32 if is_number else zlib.crc32(ascii(text).encode())


def truth_digest(images: Catalog, digests: Digests) -> str:
    """A text that is the same for the same images and objects."""
    import hashlib

    ids = ascii([str(id_) for id_ in images.ids.tolist()]).encode()
    return hashlib.blake2b(ids + digests.astype("<u8").tobytes(), digest_size=16).hexdigest()
