"""Upright boxes, compared by IoU."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from numpy.typing import NDArray

from deteval._kernels.overlap import Overlap
from deteval._system.arrays import Floats
from deteval.geometry.base import (
    BOX,
    OUTLINE,
    ROTATED,
    BuildContext,
    Geometry,
    OverlapRules,
    RawShapes,
    ShapeTable,
    advice_for_record,
)
from deteval.geometry.batch import TARGETS, BatchArrays, Image, row_shape
from deteval.geometry.boxes import Boxes
from deteval.geometry.records import Field, Records, Where

BOX_ADVICE = "A box is [x, y, width, height], in pixels. If these are rotated boxes, pass --geometry rotated."


@dataclass(frozen=True, eq=False, repr=False)
class UprightBoxes(Geometry):
    name, noun, plural, iou_type = "box", "box", "boxes", "bbox"
    heading_pattern = r"b?box|bb|\(b\)"
    record_keys, batch_keys = ("bbox",), ("boxes",)
    drawn_as, stand_ins, stand_in_note = (BOX,), (ROTATED, OUTLINE), "outlines-as-boxes"
    needs_only_boxes = True

    @property
    def areas(self) -> Floats:
        return self.boxes.areas

    @classmethod
    def record_fields(cls, is_truth: bool) -> tuple[Field, ...]:
        return (Field("bbox", "number", width=4, required=True, if_wrong=BOX_ADVICE, if_missing=advice_for_record),)

    @classmethod
    def from_records(cls, records: Records, place: Where, is_truth: bool) -> RawShapes:
        return RawShapes(records["bbox"])

    @classmethod
    def build(cls, raw: RawShapes, context: BuildContext) -> Self:
        return cls(context.boxes())

    @classmethod
    def is_in_batch(cls, image: Image, role: str) -> bool:
        return row_shape(image, role) == (4,)

    @classmethod
    def from_batch(cls, batch: BatchArrays) -> tuple[Self, dict[str, Floats]]:
        values, packed = batch.box_numbers(batch.rows)
        if batch.role == TARGETS:
            batch.check_no_padding(values)
        return cls(batch.in_pixels(values)), packed

    def take(self, rows: NDArray[Any]) -> Self:
        return type(self)(self.boxes.take(rows))

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        return cls(Boxes.concat([part.boxes for part in parts]))

    def hashes(self) -> None:
        return None

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return {}

    @classmethod
    def from_arrays(cls, boxes: Boxes, arrays: Mapping[str, NDArray[Any]], where: Where) -> Self:
        return cls(boxes)

    def to_records(self) -> dict[str, list[Any]]:
        return {}

    @staticmethod
    def overlap(truth: ShapeTable, predictions: ShapeTable, rules: OverlapRules, least: float) -> Overlap:
        return Overlap(predictions, truth, rules.inclusive_pixels, rules.single_precision)

    def scaled(self, padding: Floats, factors: Floats, source: str) -> Self:
        return type(self)(self.boxes.scaled(padding, factors))
