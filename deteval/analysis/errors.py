"""Everything that `deteval errors` says about a result."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from deteval.analysis.breakdown import ErrorBreakdown, error_breakdown
from deteval.analysis.confusion import ConfusionMatrix, confusion_matrix
from deteval.analysis.outcomes import USUAL_SCORE, checked, score_notes
from deteval.analysis.reliability import Calibration, are_probabilities, calibration
from deteval.analysis.review import label_errors, worst_images
from deteval.analysis.slicing import ImageField, Slices, Slicing, slicings
from deteval.analysis.slicing import slices as slices_of
from deteval.engine.result import Result
from deteval.exceptions import counted
from deteval.notes import Note
from deteval.output.display import Displayable
from deteval.output.table import Table

SHOWN = 5
SHOWN_OF_SUSPECTS = ("kind", "suspicion", "image", "class", "score", "labelled_as", "record")
NOT_PROBABILITIES = Note("not-probabilities", "The scores do not lie between 0 and 1, so they have no calibration.")


@dataclass(frozen=True, repr=False, kw_only=True)
class ErrorAnalysis(Displayable):
    """The results of the functions of these names. One that has no meaning for this result is None."""

    breakdown: ErrorBreakdown
    confusion: ConfusionMatrix | None
    calibration: Calibration | None
    worst_images: Table
    label_errors: Table
    slices: tuple[Slices, ...]
    score: float | None
    notes: tuple[Note, ...]

    def to_dict(self) -> dict[str, Any]:
        return {
            "score": self.score,
            "breakdown": self.breakdown.to_dict(),
            "confusion": self.confusion and self.confusion.to_dict(),
            "calibration": self.calibration and self.calibration.to_dict(),
            "worst_images": self.worst_images.to_records(),
            "label_errors": self.label_errors.to_records(),
            "slices": [each.to_dict() for each in self.slices],
            "notes": [note.to_dict() for note in self.notes],
        }

    def _parts(self) -> list[str | Table]:
        parts = [part for each in (self.breakdown, self.confusion, self.calibration) if each for part in each._parts()]
        if len(images := self.worst_images):
            parts += [f"The worst of {counted(len(images), 'image')} with mistakes:", images.take(slice(SHOWN))]
        if len(suspects := self.label_errors):
            shown = Table({name: suspects[name][:SHOWN] for name in SHOWN_OF_SUSPECTS})
            parts += [f"The likeliest of {counted(len(suspects), 'possible label error')}:", shown]
        return parts + [part for each in self.slices for part in each._parts()]


def find_errors(
    result: Result,
    *,
    iou: float | None = None,
    score: float | None = USUAL_SCORE,
    background_iou: float | None = None,
    bins: int = 10,
    slices: Iterable[ImageField | Slicing] | None = None,
) -> ErrorAnalysis:
    """Run every error analysis: the breakdown, confusion, calibration, worst images, label errors and slices.

    Args:
        result: What `evaluate` or `Evaluator.compute` returned.
        iou: The IoU threshold: by default 0.5, or else the protocol's first. One that was not scored is matched now.
        score: The confidence threshold of the confusion matrix, the worst images and the label errors. The other
            analyses read every score.
        background_iou: A detection that overlaps no object by more is on the background. By default 0.1, or a fifth of
            `iou` if that is less.
        bins: The number of equal steps from 0 to 1 into which scores are sorted.
        slices: What to slice by, each as `analysis.slices` takes it, or as a `Slicing` with edges.

    Returns:
        The analyses together, which print as one report.

    Raises:
        InputError: The result has no boxes, as from an `Evaluator` without `keep_boxes`.

    >>> import deteval
    >>> result = deteval.evaluate("fixtures/example/truth.json", "fixtures/example/predictions.json")
    >>> find_errors(result).breakdown.counts["duplicate"]
    3
    """
    is_calibrated = are_probabilities(checked(result).matches.detections.score)
    notes = [] if is_calibrated else [NOT_PROBABILITIES]
    suspects = label_errors(result, iou=iou, score=score)
    return ErrorAnalysis(
        slices=tuple(slices_of(result, by, edges=edges) for by, edges in slicings(slices)),
        breakdown=error_breakdown(result, iou=iou, background_iou=background_iou),
        confusion=None if result.protocol.class_agnostic else confusion_matrix(result, iou=iou, score=score),
        calibration=calibration(result, iou=iou, bins=bins) if is_calibrated else None,
        worst_images=worst_images(result, iou=iou, score=score),
        label_errors=suspects,
        score=None if score is None else float(score),
        notes=(*notes, *score_notes(score, result)),
    )
