"""The numbers that `summarize()` prints, and their lines."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

UNDEFINED = -1
TITLES = {"precision": "Average Precision  (AP)", "recall": "Average Recall     (AR)"}
SIZES = ("small", "medium", "large")
USUAL_CAP, USUAL_KEYPOINT_CAP = 100, 20


class Line(NamedTuple):
    kind: Literal["precision", "recall"]
    cap: int
    iou: float | None = None  # or every threshold
    area: str = "all"
    frequency: str | None = None  # or every category

    def text(self, thresholds: Sequence[float], value: float, categories: str = "") -> str:
        iou = f"{thresholds[0]:0.2f}:{thresholds[-1]:0.2f}" if self.iou is None else f"{self.iou:0.2f}"
        where = f"IoU={iou:<9} | area={self.area:>6s} | maxDets={self.cap:>3d} {categories}"
        return f" {TITLES[self.kind]} @[ {where}] = {value:0.3f}"

    def mean_of(self, array: np.ndarray, thresholds: Sequence[float], truth: Any, category_ids: Any) -> float:
        """From `eval` as a subclass may have filled or edited it. `array` is that of this line's area and cap."""
        array = array[[self.iou is None or math.isclose(self.iou, each, abs_tol=1e-9) for each in thresholds]]
        if self.frequency:
            array = array[..., [truth.cats[id_]["frequency"] == self.frequency for id_ in category_ids]]
        return float(array[array > UNDEFINED].mean()) if (array > UNDEFINED).any() else UNDEFINED


def usual_cap(params: Any) -> int:
    return USUAL_KEYPOINT_CAP if params.iouType == "keypoints" else USUAL_CAP


def headline_cap(params: Any) -> int:
    """The cap that pycocotools insists on, if it is listed. Otherwise the largest, where pycocotools gives -1."""
    return usual_cap(params) if usual_cap(params) in params.maxDets else int(max(params.maxDets))


def detection_lines(params: Any) -> list[Line]:
    caps = [params.maxDets[min(at, len(params.maxDets) - 1)] for at in range(3)]
    return [
        Line("precision", headline_cap(params)),
        *(Line("precision", caps[2], iou) for iou in (0.5, 0.75)),
        *(Line("precision", caps[2], area=size) for size in SIZES),
        *(Line("recall", cap) for cap in caps),
        *(Line("recall", caps[2], area=size) for size in SIZES),
    ]


def keypoint_lines(cap: int) -> list[Line]:
    variants: list[dict[str, Any]] = [{}, {"iou": 0.5}, {"iou": 0.75}, {"area": "medium"}, {"area": "large"}]
    return [Line(kind, cap, **variant) for kind in TITLES for variant in variants]  # type: ignore[arg-type]
