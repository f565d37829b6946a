"""What to draw on each image: every shape with its outcome and its label."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np

from deteval.analysis.breakdown import KINDS, MISSED, error_breakdown
from deteval.analysis.outcomes import Outcomes
from deteval.engine.catalog import Id
from deteval.engine.ordering import group_rows
from deteval.engine.result import Result
from deteval.exceptions import unknown_choice
from deteval.geometry.base import Outline
from deteval.visual.style import class_names

Outcome = Literal["ignored", "found", "true positive", "false positive", "missed"]
NAME_LENGTH = 28
MASK_CELLS = 1024


class Mark(NamedTuple):
    outcome: Outcome  # "found" is the object under a true positive
    outline: Outline
    name: str
    figures: str


class Marks:
    """The objects of a result, and its detections from `score` up, that are of some `classes` and `kinds` of error.

    A false positive is of its own class, and of the class of the object that explains it.
    """

    def __init__(
        self,
        result: Result,
        iou: float | None,
        score: float | None,
        classes: Iterable[Id] | None = None,
        kinds: Iterable[str] | None = None,
    ) -> None:
        outcomes, (truth, predictions) = Outcomes(result, iou, score), result.inputs
        self.truth, self.predictions, self.outcomes = truth, predictions, outcomes
        errors = error_breakdown(result, iou=iou).errors
        self.kind, self.overlap = np.zeros(len(predictions), np.uint8), result.detections(iou=iou)["overlap"]
        wrong = outcomes.false_positive[errors.rows]
        self.kind[errors.rows], self.overlap[errors.rows[wrong]] = errors.kinds, errors.overlaps[wrong]
        self.names = class_names(predictions.classes, NAME_LENGTH)
        self.is_lost = outcomes.is_lost
        self.is_blank = truth.shapes.is_blank()

        detections = predictions.score >= (-np.inf if outcomes.score is None else outcomes.score)
        objects = np.ones(len(truth), bool)
        if classes is not None:
            labels = truth.classes.select(classes, "class")
            objects, of_class = np.isin(truth.label, labels), np.isin(predictions.label, labels)
            of_class[errors.rows[wrong]] |= np.append(objects, False)[errors.objects[wrong]]
            detections &= of_class
        if kinds is not None:
            codes = [_code(kind) for kind in ([kinds] if isinstance(kinds, str) else kinds)]
            detections &= outcomes.false_positive & np.isin(self.kind, codes)
            objects &= self.is_lost & (MISSED in codes)

        def by_image(chosen: np.ndarray, image: np.ndarray) -> np.ndarray:
            return np.bincount(image[chosen], minlength=len(truth.images))

        self.counts = by_image(detections, predictions.image) + by_image(objects, truth.image)
        self.mistakes = by_image(detections & outcomes.false_positive, predictions.image)
        self.mistakes += by_image(objects & self.is_lost, truth.image)
        self._groups = [
            group_rows(np.where(chosen, boxes.image, np.int32(len(truth.images))), len(truth.images) + 1)
            for chosen, boxes in ((objects, truth), (detections, predictions))
        ]

    def of(self, image: int) -> list[Mark]:
        """The objects, and then the detections, best first."""
        objects, rows = (rows[starts[image] : starts[image + 1]] for starts, rows in self._groups)
        rows = rows[np.argsort(-self.predictions.score[rows], kind="stable")]
        protocol = self.outcomes.result.protocol
        return [
            *map(self._object, objects, self.truth.outlines(objects, protocol, MASK_CELLS)),
            *map(self._detection, rows, self.predictions.outlines(rows, protocol, MASK_CELLS)),
        ]

    def _object(self, row: int, outline: Outline) -> Mark:
        name = self.names[self.truth.label[row]]
        if not self.outcomes.is_counted[row]:
            reason = "crowd" if self.truth.crowd[row] else "no keypoints" if self.is_blank[row] else "ignored"
            return Mark("ignored", outline, name, reason)
        return Mark("missed", outline, name, "missed") if self.is_lost[row] else Mark("found", outline, name, "")

    def _detection(self, row: int, outline: Outline) -> Mark:
        name, figures = self.names[self.predictions.label[row]], f"{self.predictions.score[row]:.2f}"
        overlap = f" {self.truth.geometry.short_overlap_name()} {self.overlap[row]:.2f}"
        if self.outcomes.hit[row]:
            return Mark("true positive", outline, name, figures + overlap)
        if self.outcomes.false_positive[row]:
            kind = KINDS[self.kind[row]]
            return Mark("false positive", outline, name, f"{figures}{overlap * (kind != 'background')} ({kind})")
        return Mark("ignored", outline, name, f"{figures} ignored")


def _code(kind: str) -> int:
    if kind not in KINDS:
        raise unknown_choice("kind of error", kind, KINDS)
    return KINDS.index(kind)
