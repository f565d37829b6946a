"""`Geometry`: everything that differs between upright boxes, rotated boxes, masks and keypoints."""

import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from deteval._kernels.hashing import hash_rows
from deteval._kernels.overlap import Overlap
from deteval._system.arrays import Bools, Floats, Indices
from deteval.exceptions import InputError, unknown_choice
from deteval.geometry.batch import BatchArrays, BatchOptions, Image
from deteval.geometry.boxes import Boxes, box_format_of
from deteval.geometry.records import Field, RawSegmentation, Records, Where, raise_first

GEOMETRIES: "dict[str, type[Geometry]]" = {}  # by name; the package's `__init__` lists them

# The kinds of shape that labelling tools draw, as messages call them.
BOX, ROTATED, OUTLINE, OTHER = "box", "rotated box", "outline", "point, line or other shape"

SIZE_OPTIONS = "--images FOLDER, --images-from TRUTH_FILE or --image-size WIDTHxHEIGHT"
MAX_COORDINATE = 1e8  # pixels from the origin
TOO_FAR = f"has a number that is not finite, or is beyond the limit of {MAX_COORDINATE:,.0f}. Give pixels."
AREA_SLACK = 2.0  # pixels by which a drawn mask may overhang its box
THINNEST_MASK = 1e-3  # as a share of its box

NO_POINTS: Floats = np.empty((0, 2))


@dataclass(frozen=True, eq=False)
class RawShapes:
    """Shapes as a source gives them: not yet checked, and perhaps in fractions of the image."""

    boxes: Floats  # (N, 4): each box, or the upright box around each other shape; NaN where there is none
    box_format: str = "xywh"  # what those numbers mean. If it is normalised, so are `values`.
    values: Floats | RawSegmentation | None = None  # the other shapes, if the source has any
    where: Where = str
    has_own_boxes: bool = False  # whether `boxes` were given beside the shapes, and not derived from them
    angles: str | None = None  # the convention of rotated boxes, if the format has one
    labelled: Floats | None = None  # (N,) how many keypoints each object says that it has; NaN if it does not say

    def take(self, is_kept: Bools) -> Self:
        values, rows = self.values, np.flatnonzero(is_kept)
        if values is not None:
            values = values.keep(is_kept) if isinstance(values, RawSegmentation) else values[rows]
        labelled = None if self.labelled is None else self.labelled[rows]
        return replace(
            self, boxes=self.boxes[rows], values=values, labelled=labelled, where=lambda row: self.where(int(rows[row]))
        )


class BuildContext(NamedTuple):
    """What is known about raw shapes once their images are."""

    is_truth: bool
    boxes: Callable[[], Boxes]  # `RawShapes.boxes`, in the unit that is scored
    image_sizes: Callable[[], Floats]  # (N, 2): the width and height of each shape's image, or NaN
    angles: str | None  # the user's option
    threads: int


class ShapeTable(typing.Protocol):
    """What a geometry reads of the ground truth or the predictions."""

    @property
    def shapes(self) -> Any: ...
    @property
    def image(self) -> Indices: ...
    @property
    def source(self) -> str: ...
    def place(self, row: int) -> str: ...
    def image_id(self, row: int) -> Any: ...


class OverlapRules(typing.Protocol):
    """What a geometry reads of the protocol."""

    @property
    def inclusive_pixels(self) -> bool: ...
    @property
    def single_precision(self) -> bool: ...
    @property
    def keypoint_sigmas(self) -> tuple[float, ...]: ...


class Outline(NamedTuple):
    """One shape. Without `lines`, its frame stands for it."""

    corners: Floats  # left, top, right, bottom of the upright box around it
    turned: Floats | None = None  # (4, 2): a rotated box's own corners
    lines: Sequence[Floats] = ()  # each (n, 2): a mask's closed rings, or a pose's limbs
    points: Floats = NO_POINTS  # (K, 2): a pose's keypoints
    is_right: NDArray[np.bool_] = np.zeros(0, bool)  # (K,): which of them are on the person's right
    is_filled: bool = False

    @property
    def is_box(self) -> bool:
        return self.turned is None and not self.lines and not len(self.points)

    @property
    def frame(self) -> Floats:
        """(4, 2): the corners of its box, in order."""
        return self.corners[[[0, 1], [2, 1], [2, 3], [0, 3]]] if self.turned is None else self.turned

    def scaled(self, factors: Floats) -> "Outline":
        """`factors` are across and down."""
        return self._replace(
            corners=self.corners * np.tile(factors, 2),
            turned=None if self.turned is None else self.turned * factors,
            lines=[line * factors for line in self.lines],
            points=self.points * factors,
        )


@dataclass(frozen=True, eq=False, repr=False)
class Geometry:
    """A kind of shape. The class holds its names and rules, and an instance is a column of such shapes.

    The defaults suit a shape that is `width` numbers: such a geometry needs only its names, `of` and `overlap`.
    Kernels index without checks, so each geometry checks its shapes when it makes them.
    """

    name: ClassVar[str]  # the value of the option `geometry`
    noun: ClassVar[str]  # what messages call one shape, ...
    plural: ClassVar[str]  # ... and several
    overlap_name: ClassVar[str] = "IoU"
    heading_pattern: ClassVar[str] = ""  # what a table of published results may call it, as a regular expression
    iou_type: ClassVar[str | None] = None  # its name in pycocotools

    width: ClassVar[int]  # numbers in a shape
    record_keys: ClassVar[tuple[str, ...]]  # the fields of a COCO record that hold it
    batch_keys: ClassVar[tuple[str, ...]]  # the arrays of a batch that describe it; the first holds it
    drawn_as: ClassVar[tuple[str, ...]] = ()  # the kinds of drawn shape that are of this geometry, ...
    stand_ins: ClassVar[tuple[str, ...]] = ()  # ... those that count too if they are not the only ones, ...
    stand_in_note: ClassVar[str | None] = None  # ... and the note that says so

    coco_rules: ClassVar[Mapping[str, Any]] = {}  # where COCO's rules differ from those for boxes
    area_share: ClassVar[float] = 1  # of `areas`, which is an object's area if the ground truth gives none
    reports_recall_by_threshold: ClassVar[bool] = False  # mAR50 and mAR75, in place of one mAR for each cap
    needs_only_boxes: ClassVar[bool] = False  # whether the upright boxes are all that there is to it
    measures_distance: ClassVar[bool] = False  # whether overlap is a function of distance, and not of area
    takes_angles: ClassVar[bool] = False  # whether the option `angles` applies
    has_parts: ClassVar[bool] = False  # whether one object may be several polygons
    is_raster: ClassVar[bool] = False  # whether it is made of pixels, and so is large and cannot be rescaled

    boxes: Boxes  # the upright box of each shape

    if TYPE_CHECKING:  # fields or properties of each subclass

        @property
        def areas(self) -> Floats: ...
        @property
        def values(self) -> Floats: ...

    def __len__(self) -> int:
        return len(self.boxes.values)

    @classmethod
    def short_overlap_name(cls) -> str:
        """For a label beside the shape itself, where the geometry goes without saying."""
        return cls.overlap_name.split()[-1]

    # Reading.

    @classmethod
    def of(cls, values: Floats, where: Where) -> Self:
        """From (N, `width`) numbers in pixels. `where` names a row in a message."""
        raise NotImplementedError

    @classmethod
    def record_fields(cls, is_truth: bool) -> tuple[Field, ...]:
        """The fields that `from_records` reads."""
        box = Field("bbox", "number", width=4, may_be_empty=True)
        return box, Field(cls.record_keys[0], "shape", required=True, if_missing=advice_for_record)

    @classmethod
    def from_records(cls, records: Records, place: Where, is_truth: bool) -> RawShapes:
        """From the columns of COCO records. `place` names a record."""
        key = cls.record_keys[0]
        return RawShapes(records["bbox"], values=records[key], where=field_of(place, key), has_own_boxes=True)

    @classmethod
    def build(cls, raw: RawShapes, context: BuildContext) -> Self:
        """Check raw shapes, and bring them to pixels."""
        values = raw.values
        if isinstance(values, RawSegmentation):
            values = values.rows(cls.width, raw.where, f"A {cls.noun} is {cls.width} numbers.")
        return cls.of(np.empty((0, cls.width)) if values is None else values, raw.where)

    @classmethod
    def is_in_batch(cls, image: Image, role: str) -> bool:
        """Whether one image of a batch holds this geometry."""
        return image.get(cls.batch_keys[0]) is not None

    @classmethod
    def from_batch(cls, batch: BatchArrays) -> tuple[Self, dict[str, Floats]]:
        """The shapes of a batch, and any scores and classes that were packed into the rows of its "boxes"."""
        key = cls.batch_keys[0]
        values = batch.finite(batch.column(batch.rows, key, (cls.width,)), key)
        return cls.of(values, batch.where()), batch.packed_beside_shapes()

    def check_areas(self, areas: Floats, where: Where) -> None:
        """Raise if the objects' areas cannot belong to these shapes, and the overlap depends on them."""

    # The column.

    def take(self, rows: NDArray[Any]) -> Self:
        return replace(self, **{name: take_rows(column, rows) for name, column in self._row_columns().items()})

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        """One part or more, end to end."""
        parts = [part for part in parts if len(part)] or parts[:1]
        columns = {name: [getattr(part, name) for part in parts] for name in parts[0]._row_columns()}
        return replace(parts[0], **{name: concat_columns(column) for name, column in columns.items()})

    def _row_columns(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray | Boxes)}

    @property
    def convention(self) -> object:
        """Columns that agree in this are concatenated without converting, and so rounding, any number."""
        return self.boxes.layout

    def hashes(self) -> NDArray[np.uint64] | None:
        """Equal for equal shapes, on every machine. None if the boxes say everything."""
        zeros = np.zeros(len(self), np.int32)
        return hash_rows(zeros, zeros, self.values)

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """What `from_arrays` needs beside the boxes."""
        return {"values": self.values}

    @classmethod
    def from_arrays(cls, boxes: Boxes, arrays: Mapping[str, NDArray[Any]], where: Where) -> Self:
        return cls.of(arrays["values"].astype(np.float64).reshape(len(boxes), cls.width), where)

    def to_records(self) -> dict[str, list[Any]]:
        """The fields that hold the shapes in COCO records, beside "bbox"."""
        return {self.record_keys[0]: self.values.tolist()}

    # Measuring and drawing.

    @staticmethod
    def overlap(truth: ShapeTable, predictions: ShapeTable, rules: OverlapRules, least: float) -> Overlap:
        """The kernel that measures a detection against an object. It may give 0 for anything under `least`."""
        raise NotImplementedError

    def is_blank(self) -> Bools:
        """Which objects offer nothing to find, and so are ignored."""
        return np.zeros(len(self), bool)

    @property
    def bounds(self) -> Boxes:
        """The tightest upright box around each shape."""
        return self.boxes

    @property
    def has_angles(self) -> bool:
        """Whether the numbers include angles, whose convention may have been misread."""
        return False

    def fits_better_with_other_angles(self, matched: Self) -> bool:
        """Whether these shapes and those that they matched agree better if either's angles are read another way.

        Squarish or nearly upright boxes match at any angle, so mAP alone does not show such a mistake.
        """
        return False

    def with_angles(self, angles: str) -> Self:
        """With any angles read in another convention."""
        return self

    def sides(self) -> Floats:
        """(N, 2): width and height."""
        return self.boxes.sides()

    def image_sizes(self) -> Floats | None:
        """(N, 2): the width and height of each shape's image, if the shapes say so themselves."""
        return None

    def contradicts(self, areas: Floats) -> Bools:
        """Which `areas` do not fit their shape. A mask's may be well below its box's, but not above it or tiny."""
        box_areas = self.boxes.areas
        is_odd: Bools = (areas > box_areas) | (areas < box_areas * THINNEST_MASK)
        if len(rows := np.flatnonzero(is_odd)):
            width, height = self.boxes.take(rows).sides().T
            with np.errstate(over="ignore"):
                is_too_large = areas[rows] > (width + AREA_SLACK) * (height + AREA_SLACK) * 1.05
            is_odd[rows] = ((areas[rows] < box_areas[rows]) | is_too_large) & (width > 0) & (height > 0)
        return is_odd

    def scaled(self, padding: Floats, factors: Floats, source: str) -> Self:
        """With `padding` taken off each position, and then multiplied by `factors`. Both are (N, 2)."""
        raise InputError(
            f"box_scale cannot resize the {self.plural} of {source}.\n"
            f"Bring the {self.plural} back to the size of the original images before saving them."
        )

    def outlines(self, rows: NDArray[Any], rules: OverlapRules, cells: int, is_truth: bool) -> list[Outline]:
        """Some shapes as lines and points, with no more detail than a grid of `cells` each way can show."""
        return list(map(Outline, self.boxes.take(rows).corners()))


def geometry_named(name: object) -> type[Geometry]:
    if not isinstance(name, str) or name not in GEOMETRIES:
        raise unknown_choice("geometry", name, GEOMETRIES)
    return GEOMETRIES[name]


def take_rows(column: Any, rows: NDArray[Any]) -> Any:
    return column[rows] if isinstance(column, np.ndarray) else column.take(rows)


def concat_columns(parts: Sequence[Any]) -> Any:
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else parts[0].concat(parts)


def field_of(place: Where, key: str) -> Where:
    return lambda row: f'{place(row)}: "{key}"'


def check_coordinates(values: Floats, where: Where) -> None:
    if not -MAX_COORDINATE <= values.min(initial=0) <= values.max(initial=0) <= MAX_COORDINATE:
        raise_first(~(np.abs(values) <= MAX_COORDINATE).all(axis=1), where, lambda _: TOO_FAR)


@np.errstate(over="ignore")  # what overflows is then refused as too far out
def scale_points(values: Floats, step: int, raw: RawShapes, context: BuildContext) -> None:
    """Overwrite normalised points with pixels. Each row of `values` has an x and a y in every `step` numbers."""
    if box_format_of(raw.box_format).is_normalised and len(values):
        sizes = context.image_sizes()
        values[:, 0::step] *= sizes[:, :1]
        values[:, 1::step] *= sizes[:, 1:]


def advice(*names: str) -> str:
    """How to choose among these geometries.

    >>> advice("mask", "box")
    'Pass --geometry mask to score masks, or --geometry box to score upright boxes (geometry=...).'
    """
    choices = [f"--geometry {name} to score {full_name(GEOMETRIES[name])}" for name in names]
    return f"Pass {', or '.join(choices)} (geometry=...)." if choices else "Export the annotations as boxes."


def full_name(geometry: type[Geometry]) -> str:
    return "upright " * geometry.needs_only_boxes + geometry.plural


def advice_for_record(record: Mapping[str, Any]) -> str:
    """What to pass for a COCO record that lacks the chosen geometry."""
    return " ".join(
        f'To score its "{key}", pass --geometry {name} (geometry="{name}").'
        for name, geometry in GEOMETRIES.items()
        for key in [key for key in geometry.record_keys if record.get(key) is not None][:1]
    )


def batch_options(geometry: type[Geometry], role: str, **options: Any) -> BatchOptions:
    return BatchOptions(role, geometry.batch_keys[0], geometry.noun, partial(_advice_for_image, geometry), **options)


def _advice_for_image(chosen: type[Geometry], image: Image, role: str) -> str:
    return " ".join(
        f'To score {full_name(geometry)}, make the Evaluator with geometry="{name}".'
        for name, geometry in GEOMETRIES.items()
        if geometry is not chosen and geometry.is_in_batch(image, role)
    )
