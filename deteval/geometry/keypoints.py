"""Poses: the same keypoints for every object, compared by object keypoint similarity (OKS)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from deteval._kernels.hashing import hash_rows
from deteval._kernels.keypoints import KeypointOverlap, bound_all
from deteval._kernels.overlap import Overlap
from deteval._system.arrays import Bools, Floats, lengths
from deteval._system.parallel import run_all, split_rows
from deteval.exceptions import InputError, counted
from deteval.geometry.base import (
    BuildContext,
    Geometry,
    Outline,
    OverlapRules,
    RawShapes,
    ShapeTable,
    check_coordinates,
    scale_points,
)
from deteval.geometry.batch import TARGETS, BatchArrays
from deteval.geometry.boxes import MIN_PIXELS, Boxes, are_fractions
from deteval.geometry.records import Field, RawSegmentation, Records, Where, raise_first
from deteval.notes import AREA_ADVICE

# COCO's constants: the nose, then left and right eye, ear, shoulder, elbow, wrist, hip, knee and ankle.
COCO_SIGMAS = tuple((np.array([0.26, *np.repeat([0.25, 0.35, 0.79, 0.72, 0.62, 1.07, 0.87, 0.89], 2)]) / 10).tolist())

PLAINLY_PIXELS = 25  # an area that is no fraction
MIN_WITHOUT_AREA = 3  # poses; fewer may be slips in a sound data set


# COCO's limbs, by the keypoints' positions from 0: the legs, the trunk, the arms and the head.
COCO_SKELETON = np.array(
    [
        *((15, 13), (13, 11), (16, 14), (14, 12)),
        *((11, 12), (5, 11), (6, 12), (5, 6)),
        *((5, 7), (6, 8), (7, 9), (8, 10)),
        *((1, 2), (0, 1), (0, 2), (1, 3), (2, 4), (3, 5), (4, 6)),
    ]
)
COCO_RIGHT = np.arange(2, 17, 2)  # drawn as squares, or a mirrored pose would look perfect
RECORD_ADVICE = "Give x, y and visibility for each keypoint, the same ones in every record."
POSE_SIZES = (("all", 0.0, 1e10), ("medium", 32.0**2, 96.0**2), ("large", 96.0**2, 1e10))


@dataclass(frozen=True, eq=False, repr=False)
class Keypoints(Geometry):
    """An object's keypoint is labelled if its visibility is above 0. A detection's third number is not read.

    `boxes` are those that came with the poses, which OKS reads where no keypoint is labelled, or else `extents`.
    """

    name, noun, plural, overlap_name, iou_type = "keypoints", "pose", "keypoints", "OKS", "keypoints"
    heading_pattern = r"keypoints?|kpts?|kps?|pose|oks|\(p\)"
    record_keys, batch_keys = ("keypoints",), ("keypoints", "num_keypoints")
    coco_rules: ClassVar[Mapping[str, Any]] = {"size_ranges": POSE_SIZES, "caps": (20,)}
    reports_recall_by_threshold = measures_distance = True
    area_share = 0.53  # of its box, as in CrowdPose and Ultralytics

    extents: Boxes  # around the keypoints: for the ground truth, around the labelled ones
    values: Floats  # (N, 3K): x, y and visibility of each keypoint
    blank: Bools  # (N,) objects that have no labelled keypoint, or say so

    @classmethod
    def of(cls, values: NDArray[Any], where: Where, *, is_truth: bool = False, threads: int = 1) -> Self:
        values = np.ascontiguousarray(values, np.float64)
        if values.ndim != 2 or values.shape[1] % 3:
            raise ValueError(f"Keypoints have the shape (N, 3K), not {values.shape}.")
        extents = Boxes(np.empty((len(values), 4)))

        def measure(rows: slice) -> None:
            check_coordinates(values[rows], lambda row: where(rows.start + row))
            bound_all(values[rows], is_truth, extents.values[rows])

        run_all(measure, split_rows(len(values), threads, values.shape[1] // 4), threads)
        blank = values[:, 2::3].max(axis=1, initial=0) <= 0 if is_truth else np.zeros(len(values), bool)
        return cls(extents, extents, values, blank)

    @classmethod
    def record_fields(cls, is_truth: bool) -> tuple[Field, ...]:
        return super().record_fields(is_truth) + (Field("num_keypoints", "number"),) * is_truth

    @classmethod
    def from_records(cls, records: Records, place: Where, is_truth: bool) -> RawShapes:
        return replace(super().from_records(records, place, is_truth), labelled=records.get("num_keypoints"))

    @classmethod
    def build(cls, raw: RawShapes, context: BuildContext) -> Self:
        values = np.empty((0, 0)) if raw.values is None else raw.values
        values = _equal_rows(values, raw.labelled, raw.where) if isinstance(values, RawSegmentation) else values
        scale_points(values, 3, raw, context)
        poses = cls.of(values, raw.where, is_truth=context.is_truth, threads=context.threads)
        boxes = context.boxes()
        if (is_missing := np.isnan(boxes.values[:, :1])).all():
            boxes = poses.extents
        elif is_missing.any():
            boxes = Boxes(np.where(is_missing, poses.extents.xywh(), boxes.xywh()))
        return replace(poses, boxes=boxes)._with_counts(raw.labelled)

    @classmethod
    def from_batch(cls, batch: BatchArrays) -> tuple[Self, dict[str, Floats]]:
        count = len(batch.options.keypoint_sigmas or COCO_SIGMAS)
        index, row = batch.first_row() or (0, (count, 3))
        if row not in ((count, 3), (count, 2), (3 * count,)):
            found, owner = batch.counts[index], "keypoint_sigmas has" if batch.options.keypoint_sigmas else "COCO has"
            raise batch.error(
                index,
                f'"keypoints" has the shape {(found, *row)}, expected {(found, count, 3)} or {(found, count, 2)}: '
                f"{owner} {counted(count, 'keypoint')}.\n"
                "For another skeleton, give a constant for each with keypoint_sigmas=.",
            )
        values = batch.finite(batch.column(batch.rows, "keypoints", row), "keypoints")
        if row == (count, 2):
            is_unlabelled = (values == 0).all(axis=2) | (values == -1).all(axis=2)  # COCO's mark, and YOLO's
            values = np.dstack([values, ~is_unlabelled])
        poses = cls.of(values.reshape(-1, 3 * count), batch.where(), is_truth=batch.role == TARGETS)
        if batch.role == TARGETS:
            poses = poses._with_counts(batch.optional("num_keypoints", np.nan))
            if any(lengths(batch.parts("boxes"))):
                poses = replace(poses, boxes=batch.in_pixels(batch.box_numbers(batch.parts("boxes"))[0]))
                if (is_inside_out := (poses.boxes.sides() < 0).any(axis=1)).any():
                    raise batch.error_in_row(
                        is_inside_out, "a box ends before it begins. Set box_format to their layout."
                    )
        return poses, batch.packed_beside_shapes()

    def _with_counts(self, labelled: Floats | None) -> Self:
        """As in pycocotools, "num_keypoints" has the last word on whether an object is ignored."""
        return (
            self if labelled is None else replace(self, blank=np.where(np.isnan(labelled), self.blank, labelled == 0))
        )

    def check_areas(self, areas: Floats, where: Where) -> None:
        """OKS divides distances by these areas, so in different units every pose would be a hit, or none."""
        has_extent = ~self.blank & (self.extents.areas > 0)
        half = np.count_nonzero(has_extent) / 2
        in_pixels = has_extent & (areas > PLAINLY_PIXELS)
        if np.count_nonzero(in_pixels) > half and are_fractions(self.extents.values[in_pixels]):
            fault = "holds fractions of the image, but the area is in pixels.\nGive both sides' keypoints in pixels."
            raise_first(in_pixels, where, lambda _: fault)
        lack_area = self.contradicts(areas)
        if np.count_nonzero(lack_area) > max(half, MIN_WITHOUT_AREA - 1):
            raise_first(lack_area, where, lambda row: f"is in pixels, but the area is {areas[row]:g}.\n{AREA_ADVICE}")

    def contradicts(self, areas: Floats) -> Bools:
        """Which objects have so small an area for their pose that only an exact copy would match."""
        return ~self.blank & (self.extents.areas > PLAINLY_PIXELS) & (areas < MIN_PIXELS)

    @property
    def areas(self) -> Floats:
        return self.boxes.areas

    @property
    def bounds(self) -> Boxes:
        return self.extents

    @property
    def count(self) -> int:
        """The number of keypoints in each pose."""
        return int(self.values.shape[1] // 3)

    def is_blank(self) -> Bools:
        return self.blank

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        if len(counts := {part.count for part in parts if len(part)}) > 1:
            raise InputError(f"Some poses have {min(counts)} keypoints and some {max(counts)}; all need the same.")
        return super().concat(parts)

    def hashes(self) -> NDArray[np.uint64]:
        blank = self.blank.astype(np.int32)
        return hash_rows(blank, blank, self.values)

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return {"values": self.values, "blank": self.blank, "boxes": self.extents.values}

    @classmethod
    def from_arrays(cls, boxes: Boxes, arrays: Mapping[str, NDArray[Any]], where: Where) -> Self:
        values = cls.of(arrays["values"], where).values
        extents = Boxes(arrays["boxes"].astype(np.float64).reshape(len(values), 4))
        return cls(
            boxes,
            extents,
            values.reshape(len(boxes), values.shape[1]),
            arrays["blank"].astype(bool).reshape(len(values)),
        )

    def to_records(self) -> dict[str, list[Any]]:
        labelled = np.count_nonzero(self.values[:, 2::3] > 0, axis=1)
        return {"keypoints": self.values.tolist(), "num_keypoints": np.where(self.blank, 0, labelled).tolist()}

    @staticmethod
    def overlap(truth: ShapeTable, predictions: ShapeTable, rules: OverlapRules, least: float) -> Overlap:
        sigmas = rules.keypoint_sigmas or COCO_SIGMAS
        if len(sigmas) == len(COCO_SIGMAS) and np.allclose(np.divide(sigmas, 10), COCO_SIGMAS):
            raise InputError(
                "keypoint_sigmas are ten times COCO's, as pycocotools lists them before dividing by 10. Leave them out."
            )
        owner = "keypoint_sigmas has" if rules.keypoint_sigmas else "COCO's constants are for"
        remedy = "Give a constant for each with --keypoint-sigmas (keypoint_sigmas=...)."
        for side in (side for side in (truth, predictions) if len(side.shapes)):
            if side.shapes.count != len(sigmas):
                problem = f"it has {side.shapes.count} keypoints, but {owner} {len(sigmas)}"
                raise InputError(f"{side.place(0)}: {problem}.\n{remedy}")
            owner, remedy = f"the poses of {side.source} have", "Give x, y and a third number for each, in order."
        return KeypointOverlap(predictions, truth, sigmas, least)

    def scaled(self, padding: Floats, factors: Floats, source: str) -> Self:
        points = self.values.reshape(len(self), self.count, 3).copy()
        points[:, :, :2] = points[:, :, :2] * factors[:, None] - (padding * factors)[:, None]
        poses = self.of(
            points.reshape(self.values.shape), lambda row: f"{source}, record {row + 1:,}: after box_scale, the shape"
        )
        return replace(poses, boxes=self.boxes.scaled(padding, factors))

    def outlines(self, rows: NDArray[Any], rules: OverlapRules, cells: int, is_truth: bool) -> list[Outline]:
        sigmas = rules.keypoint_sigmas or COCO_SIGMAS  # other constants mean other keypoints, even 17 of them
        is_coco = len(sigmas) == len(COCO_SIGMAS) and np.allclose(sigmas, COCO_SIGMAS)
        poses = zip(self.boxes.take(rows).corners(), self.values[rows], strict=True)
        return [_skeleton(box, values.reshape(-1, 3), is_coco, is_truth) for box, values in poses]


def _equal_rows(raw: RawSegmentation, labelled: Floats | None, where: Where) -> Floats:
    """(N, 3K). An object that says that it has no keypoint need not list zeros."""
    counts = raw.counts()
    is_bare = (counts == 0) & (labelled is not None and counts.any() and labelled == 0)
    is_odd = ~is_bare & ((counts == 0) | (counts % 3 != 0))
    raise_first(is_odd, where, lambda row: f"has {counts[row]:,} numbers.\n{RECORD_ADVICE}")
    usual = int(np.bincount(counts[~is_bare][:100]).argmax()) if len(counts) else 0
    if not is_bare.any():
        return raw.rows(usual, where, RECORD_ADVICE)
    values, rows = np.zeros((len(counts), usual)), np.flatnonzero(~is_bare)
    values[rows] = raw.keep(~is_bare).rows(usual, lambda row: where(int(rows[row])), RECORD_ADVICE)
    return values


def _skeleton(corners: Floats, values: Floats, is_coco: bool, is_truth: bool) -> Outline:
    """Detectors put a keypoint that they do not see at the origin."""
    points = values[:, :2]
    is_shown = values[:, 2] > 0 if is_truth else np.asarray(points.any(axis=1))
    if is_shown.any():
        around = np.vstack([points[is_shown], corners.reshape(2, 2)]) if is_truth else points[is_shown]
        corners = np.concatenate([around.min(axis=0), around.max(axis=0)])
    limbs = list(points[COCO_SKELETON[is_shown[COCO_SKELETON].all(axis=1)]]) if is_coco else []
    is_right = np.isin(np.flatnonzero(is_shown), COCO_RIGHT) & is_coco
    return Outline(corners, lines=limbs, points=points[is_shown], is_right=is_right)
