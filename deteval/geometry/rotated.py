"""Rotated boxes, kept as the numbers that were read: a centre, a size and an angle, or four corners."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from deteval._kernels.hashing import hash_rows
from deteval._kernels.overlap import Overlap
from deteval._kernels.quadrilaterals import QuadrilateralOverlap, survey, unpack_all
from deteval._system.arrays import Floats
from deteval._system.parallel import run_all, split_rows
from deteval.exceptions import InputError, counted, excerpt, unknown_choice
from deteval.geometry.base import (
    BOX,
    MAX_COORDINATE,
    OUTLINE,
    ROTATED,
    BuildContext,
    Geometry,
    Outline,
    OverlapRules,
    RawShapes,
    ShapeTable,
    advice,
    advice_for_record,
    check_coordinates,
    field_of,
    scale_points,
)
from deteval.geometry.batch import TARGETS, BatchArrays, Image, row_shape
from deteval.geometry.boxes import Boxes
from deteval.geometry.records import LENGTH, Field, RawSegmentation, Records, Where, raise_first

ROTATION = "rotation"  # among the "attributes" of CVAT's export to COCO
RECORD_ADVICE = "A rotated box is [centre x, centre y, width, height, angle], or x and y of its four corners."
FEW_ANGLES = 10
DEGREES_ADVICE = (
    'Make the Evaluator with angles="degrees" if they turn clockwise, '
    '"degrees-ccw" if anticlockwise, or "radians" to read them as they are. Add truth_angles= if the targets differ.'
)
TORCHVISION = ("XYWHR", "CXCYWHR", "XYXYXYXY")
BATCH_ADVICE = (
    "A rotated box is centre x, centre y, width, height and angle, or x and y of four corners. "
    'Without "labels", a score (of a prediction) and a class follow it.'
)

# The factor to radians clockwise, as the image is seen with y pointing down. "ccw" is anticlockwise.
ANGLES = {"radians": 1.0, "degrees": math.pi / 180, "radians-ccw": -1.0, "degrees-ccw": -math.pi / 180}

MAX_RADIANS = 7.0  # a full turn, and what a regression may add to it


def beyond_radians(angles: NDArray[np.float64], is_truth: bool) -> tuple[NDArray[np.bool_], str]:
    """Which angles cannot be radians, and why. Labels keep within one turn, which slight skews in degrees exceed."""
    is_large = np.abs(angles) > MAX_RADIANS
    if is_large.any() or not is_truth:
        return is_large, "which as radians is more than a full turn"
    least = angles.min(initial=0)
    return angles > least + MAX_RADIANS, f"which as radians is more than a full turn from another's {least:g}"


@dataclass(frozen=True, eq=False, repr=False)
class RotatedBoxes(Geometry):
    """Four corners may be any quadrilateral whose sides do not cross, in either direction."""

    name, noun, plural, overlap_name = "rotated", "box", "rotated boxes", "rotated IoU"
    heading_pattern = "rotated|obb|rbox"
    record_keys, batch_keys = ("poly", "rbox", "obb"), ("boxes",)
    drawn_as, stand_ins = (ROTATED, OUTLINE), (BOX,)
    takes_angles = True

    areas: Floats
    values: NDArray[np.float64]  # (N, 5): centre x, centre y, width, height, angle; or (N, 8): x, y of each corner
    angles: str  # a name in ANGLES

    @classmethod
    def of(cls, values: NDArray[Any], where: Where, angles: str = "radians", threads: int = 1) -> Self:
        if angles not in ANGLES:
            raise unknown_choice("angle convention", angles, ANGLES)
        values = np.ascontiguousarray(values, np.float64)
        if values.ndim != 2 or values.shape[1] not in (5, 8):
            raise ValueError(f"Rotated boxes have the shape (N, 5) or (N, 8), not {values.shape}.")
        check_coordinates(values, where)
        boxes, areas, crossed = np.empty((len(values), 4)), np.empty(len(values)), np.empty(len(values), np.uint8)
        run_all(
            lambda rows: survey(values[rows], ANGLES[angles], boxes[rows], areas[rows], crossed[rows]),
            split_rows(len(values), threads),
            threads,
        )
        raise_first(crossed.view(bool), where, lambda _: "crosses itself. List its corners in order around it.")
        if values.shape[1] == 5:
            is_negative = (values[:, 2] < 0) | (values[:, 3] < 0)
            raise_first(is_negative, where, lambda _: "has a negative side. Give centre x, y, width, height, angle.")
        return cls(Boxes(boxes, "xyxy"), areas, values, angles)

    @classmethod
    def record_fields(cls, is_truth: bool) -> tuple[Field, ...]:
        keys = *cls.record_keys, "bbox", "segmentation", "keypoints"  # the last only for a message
        return tuple(Field(key, "shape") for key in keys)

    @classmethod
    def from_records(cls, records: Records, place: Where, is_truth: bool) -> RawShapes:
        if (degrees := _cvat_rotations(records, field_of(place, ROTATION))) is not None:
            where, angles = field_of(place, "bbox"), "degrees"
            values = about_centres(records["bbox"].rows(4, where, RECORD_ADVICE), degrees)
        else:
            key, raw = _rotated_field(records, place)
            where, angles = field_of(place, key), None
            values = raw.rows(8 if key == "poly" or 8 in raw.counts()[:1] else 5, where, RECORD_ADVICE)
        return RawShapes(np.broadcast_to(np.nan, (len(values), 4)), values=values, where=where, angles=angles)

    @classmethod
    def build(cls, raw: RawShapes, context: BuildContext) -> Self:
        values = np.empty((0, 8)) if raw.values is None else raw.values
        values = _four_corners(values, raw.where) if isinstance(values, RawSegmentation) else values
        scale_points(values, 2, raw, context)
        return cast(
            Self, rotated_boxes(values, raw.where, context.angles or raw.angles, context.is_truth, context.threads)
        )

    @classmethod
    def is_in_batch(cls, image: Image, role: str) -> bool:
        return row_shape(image, role) in ((5,), (8,), (4, 2))

    @classmethod
    def from_batch(cls, batch: BatchArrays) -> tuple[Self, dict[str, Floats]]:
        names = batch.packed_names()
        index, row = batch.first_row() or (0, (5 + len(names),))
        if row not in ((5 + len(names),), (8 + len(names),), *([] if names else [(4, 2)])):
            problem = f'"boxes" has the shape {(batch.counts[index], *row)}.'
            raise batch.error(index, f"{problem}\n{BATCH_ADVICE} {batch.advice(index)}".strip())
        values = batch.finite(batch.column(batch.rows, "boxes", row), "boxes").reshape(-1, int(np.prod(row)))
        if batch.role == TARGETS:
            batch.check_no_padding(values)
        elif row == (7,) and _has_angle_last(values):
            values = values[:, [0, 1, 2, 3, 6, 4, 5]]
        width = values.shape[1] - len(names)
        packed = {name: values[:, width + place].copy() for place, name in enumerate(names)}
        convention = _batch_convention(batch)
        values = _corners_about_first(values) if convention == "XYWHR" else values[:, :width]
        if values.shape[1] == 8:
            return cls.of(values, batch.where()), packed
        if convention is None:
            _check_batch_radians(values[:, 4], batch)
        angles = "degrees-ccw" if convention in TORCHVISION else convention or "radians"
        return cls.of(values, batch.where(), angles), packed

    @property
    def has_angles(self) -> bool:
        return bool(self.values.shape[1] == 5)

    @property
    def convention(self) -> object:
        return self.has_angles, self.angles

    @property
    def to_radians(self) -> float:
        return ANGLES[self.angles]

    def corners(self) -> NDArray[np.float64]:
        """(N, 8): x and y of each corner, in order around the box."""
        corners = np.empty((len(self), 8))
        unpack_all(self.values, self.to_radians, corners)
        return corners

    def directions(self) -> NDArray[np.float64]:
        """Of each box's first side, in radians clockwise."""
        if self.has_angles:
            return self.values[:, 4] * self.to_radians
        directions: NDArray[np.float64] = np.arctan2(*(self.values[:, [3, 2]] - self.values[:, [1, 0]]).T)
        return directions

    def fits_better_with_other_angles(self, matched: Self) -> bool:
        as_given = np.cos(4 * (self.directions() - matched.directions())).sum()  # a quarter turn only swaps the sides
        return any(
            np.cos(4 * (side.values[:, 4] * factor - other.directions())).sum() > as_given
            for side, other in ((self, matched), (matched, self))
            for factor in ANGLES.values()
            if side.has_angles and factor != side.to_radians
        )

    def with_angles(self, angles: str) -> Self:
        return self.of(self.values, str, angles)

    def sides(self) -> Floats:
        """The box's own sides. Its width is the one that lies nearer to level."""
        corners = self.corners().reshape(-1, 4, 2)
        edges = np.roll(corners, -1, axis=1) - corners
        across, down = abs(edges[:, :2] - edges[:, 2:]).transpose(2, 0, 1) / 2  # the means of opposite edges
        sides = self.values[:, 2:4] if self.has_angles else np.hypot(across, down)
        is_turned = down[:, 0] * across[:, 1] > down[:, 1] * across[:, 0]
        return np.where(is_turned[:, None], sides[:, ::-1], sides)

    def scaled(self, padding: Floats, factors: Floats, source: str) -> Self:
        """A box keeps its angle, unless unequal factors shear it."""

        def where(row: int) -> str:
            return f"{source}, record {row + 1:,}: after box_scale, the shape"

        if not self.has_angles or (factors[:, 0] != factors[:, 1]).any():
            return self.of(self.corners() * np.tile(factors, 4) - np.tile(padding * factors, 4), where)
        boxes = Boxes(self.values[:, :4], "cxcywh").scaled(padding, factors)
        return self.of(np.column_stack([boxes.values, self.values[:, 4]]), where, self.angles)

    def outlines(self, rows: NDArray[Any], rules: OverlapRules, cells: int, is_truth: bool) -> list[Outline]:
        chosen = self.take(rows)
        return list(map(Outline, chosen.boxes.corners(), chosen.corners().reshape(-1, 4, 2)))

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        if len({part.convention for part in parts if len(part)}) > 1:
            parts = [replace(part, values=part.corners()) for part in parts]
        return super().concat(parts)

    def hashes(self) -> NDArray[np.uint64]:
        convention = np.full(len(self), list(ANGLES).index(self.angles), np.int32)
        return hash_rows(convention, convention, self.values)

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return {"values": self.values, "angles": np.array(self.angles)}

    @classmethod
    def from_arrays(cls, boxes: Boxes, arrays: Mapping[str, NDArray[Any]], where: Where) -> Self:
        return cls.of(arrays["values"], where, str(arrays["angles"]))

    def to_records(self) -> dict[str, list[Any]]:
        return {"poly": self.corners().tolist()}

    @staticmethod
    def overlap(truth: ShapeTable, predictions: ShapeTable, rules: OverlapRules, least: float) -> Overlap:
        return QuadrilateralOverlap(predictions, truth, least)


def rotated_boxes(values: Floats, where: Where, angles: str | None, is_truth: bool, threads: int = 1) -> RotatedBoxes:
    """From a file's numbers. With no convention given the angles are radians, if they can be."""
    if angles is None and values.shape[1] == 5:
        keyword = "truth_angles" if is_truth else "angles"
        flag = "--" + keyword.replace("_", "-")
        is_odd, reason = beyond_radians(values[:, 4], is_truth)
        remedy = (
            f"Pass {flag} degrees if the angles are degrees clockwise, or {flag} degrees-ccw if anticlockwise, as "
            f"Detectron2's are ({keyword}=...). To read them as they are, pass {flag} radians."
        )
        raise_first(is_odd, where, lambda row: f"has the angle {values[row, 4]:g}, {reason}.\n{remedy}")
    return RotatedBoxes.of(values, where, angles or "radians", threads)


def about_centres(xywh: Floats, degrees: Floats) -> Floats:
    """(N, 5), for upright boxes that are turned about their centres, as CVAT's are."""
    return np.column_stack([xywh[:, :2] + xywh[:, 2:] / 2, xywh[:, 2:], degrees])


def rotations_in(attributes: Iterable[Any]) -> list[Any]:
    return [each.get(ROTATION) if isinstance(each, Mapping) else None for each in attributes]


def _opened(rings: RawSegmentation) -> RawSegmentation:
    """Without the fifth point of each ring that has four corners and then the first one again."""
    rows = np.flatnonzero(rings.counts() == 10)
    firsts = rings.offsets()[rows, :1] + np.arange(2)
    is_closed = (rings.numbers[firsts] == rings.numbers[firsts + 8]).all(axis=1)
    cells = rings.cells.copy()
    cells[rows[is_closed], LENGTH] -= 2
    return RawSegmentation(cells, np.delete(rings.numbers, firsts[is_closed].ravel() + 8), rings.characters)


def _cvat_rotations(records: Records, where: Where) -> Floats | None:
    """The angles of CVAT's export, if that is what this is. It gives every box one, and no polygon."""
    if any(records[key].forms.any() for key in RotatedBoxes.record_keys) or (records["bbox"].counts() != 4).any():
        return None
    given = rotations_in(records.get("attributes", ()))
    if given.count(None) == len(given):
        return None
    is_odd = np.array([not isinstance(angle, int | float) or not abs(angle) < MAX_COORDINATE for angle in given])
    raise_first(is_odd, where, lambda row: f"is {excerpt(given[row])}, expected degrees, as other records have.")
    return np.array(given, np.float64)


def _rotated_field(records: Records, place: Where) -> tuple[str, RawSegmentation]:
    """The first field of the first record that holds a rotated box, and its column."""
    if not len(records["bbox"].cells):
        return "bbox", records["bbox"]
    keys = [field.name for field in RotatedBoxes.record_fields(False)]
    first = {key: records[key] for key in keys if records[key].forms[0]}
    for key, given in first.items():
        raw = _opened(given) if key == "segmentation" else given
        if key in RotatedBoxes.record_keys or raw.counts()[0] in {"bbox": (5, 8), "segmentation": (8,)}.get(key, ()):
            return key, raw
    raise InputError(
        f'{place(0)}: it has no rotated box, which is "poly", "rbox", "obb" or a "bbox" of 5 or 8 numbers.\n'
        f"{advice_for_record(first) or RECORD_ADVICE}"
    )


def _four_corners(outlines: RawSegmentation, where: Where) -> Floats:
    outlines = _opened(outlines)
    points, remedy = outlines.counts() // 2, advice("mask", "box")
    raise_first(
        points != 4, where, lambda row: f"has {counted(points[row], 'point')}, and a rotated box has four.\n{remedy}"
    )
    return outlines.rows(8, where, RECORD_ADVICE)


def _batch_convention(batch: BatchArrays) -> str | None:
    """Ultralytics' results and torchvision's BoundingBoxes know their own convention."""
    own = set()
    for image in compress(batch.images, batch.counts):
        layout = image.get("box_format") or getattr(getattr(image["boxes"], "format", None), "name", None)
        own.add((layout if layout in TORCHVISION else image.get("angles")) or batch.options.angles)
    if len(own) > 1:
        raise InputError(f"The {batch.role} of this batch mix the conventions {sorted(map(str, own))}. Use one.")
    return own.pop() if own else batch.options.angles


def _check_batch_radians(angles: Floats, batch: BatchArrays) -> None:
    """A model in training may give a few wild angles."""
    is_odd, reason = beyond_radians(angles, batch.role == TARGETS)
    if batch.role == TARGETS or np.count_nonzero(is_odd) > max(len(angles) / 2, FEW_ANGLES):
        raise_first(is_odd, batch.where(), lambda row: f"has the angle {angles[row]:g}, {reason}.\n{DEGREES_ADVICE}")


def _has_angle_last(rows: NDArray[np.float64]) -> bool:
    """Ultralytics' suppression gives x, y, width, height, score, class, angle; its results have the class last."""
    return bool((rows[:, 6] % 1).any() and not (rows[:, 5] % 1).any() and ((rows[:, 4] >= 0) & (rows[:, 4] <= 1)).all())


def _corners_about_first(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """From a corner, a width and a height, turned anticlockwise about that corner by an angle in degrees."""
    first, cos, sin = values[:, :2], np.cos(np.radians(values[:, 4])), np.sin(np.radians(values[:, 4]))
    across, down = values[:, 2:3] * np.column_stack([cos, -sin]), values[:, 3:4] * np.column_stack([sin, cos])
    return np.hstack([first, first + across, first + across + down, first + down])
