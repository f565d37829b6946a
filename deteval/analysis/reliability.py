"""Are the scores probabilities? Of the detections that score about 0.8, about 80% should be hits."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from deteval.analysis.outcomes import Outcomes
from deteval.binary.rates import ratio
from deteval.engine.result import Result
from deteval.exceptions import InputError, excerpt
from deteval.output.display import Displayable
from deteval.output.table import Table, plain, shown

MAX_BINS = 1000


@dataclass(frozen=True, repr=False, kw_only=True)
class Calibration(Displayable):
    """A bin's `gap` is its mean score minus its precision, so a positive one is overconfidence.

    Attributes:
        ece: The expected calibration error: the mean size of the gaps, weighted by the bins' detections.
        mce: The size of the largest gap.
        bins: Each holds the scores from `low` to below `high`; the last includes 1.
        per_class: Each class's `ece`, and its `gap` over all scores.
    """

    geometry: str
    iou: float
    score: float | None
    ece: float
    mce: float
    bins: Table
    per_class: Table
    title: str

    def to_dict(self) -> dict[str, Any]:
        numbers = plain({"iou": self.iou, "score": self.score, "ece": self.ece, "mce": self.mce})
        return {**numbers, "bins": self.bins.to_records(), "per_class": self.per_class.to_records()}

    def _parts(self) -> list[str | Table]:
        title = f"{self.title} the expected error is {shown(self.ece)}, and the largest {shown(self.mce)}."
        return [title, self.bins.take(self.bins["detections"] > 0)]


def calibration(result: Result, *, iou: float | None = None, score: float | None = None, bins: int = 10) -> Calibration:
    """Compare scores with precision. Only true and false positives count.

    Args:
        result: What `evaluate` or `Evaluator.compute` returned.
        iou: The IoU threshold: by default 0.5, or else the protocol's first. One that was not scored is matched now.
        score: The confidence threshold: detections that score below it are left out. None keeps all.
        bins: The number of equal steps from 0 to 1 into which scores are sorted.

    Returns:
        The reliability table and the expected calibration error, overall and for each class.

    Raises:
        InputError: `iou` was not scored and the result has no boxes, or a score lies outside 0 to 1.

    >>> import deteval
    >>> result = deteval.evaluate("fixtures/example/truth.json", "fixtures/example/predictions.json")
    >>> round(calibration(result).ece, 3)
    0.103
    """
    if not isinstance(bins, Integral) or not 1 <= bins <= MAX_BINS:
        raise InputError(f"bins is {excerpt(bins)}; give a whole number from 1 to {MAX_BINS:,}.")
    outcomes = Outcomes(result, iou, score)
    rows, classes = outcomes.hit | outcomes.false_positive, outcomes.classes
    scores, hit, labels = outcomes.matches.detections.score[rows], outcomes.hit[rows], outcomes.matches.label[rows]
    if not are_probabilities(scores):
        raise InputError(
            f"The scores run from {scores.min():g} to {scores.max():g}, so they are not probabilities. "
            "Calibration needs scores from 0 to 1."
        )
    edges = np.arange(bins + 1) / bins
    cell = labels.astype(np.int64) * bins + edges[1:-1].searchsorted(scores, side="right")
    count, claimed, hits = (
        np.bincount(cell, each, len(classes) * bins).reshape(-1, bins) for each in (None, scores, hit)
    )
    excess, in_bin, in_class = claimed - hits, count.sum(axis=0), count.sum(axis=1)
    gaps = ratio(excess.sum(axis=0), in_bin)
    return Calibration(
        geometry=result.protocol.geometry,
        iou=outcomes.iou,
        score=outcomes.score,
        ece=float(ratio(abs(excess.sum(axis=0)).sum(), len(scores))),
        mce=float(np.fmax.reduce(abs(gaps))),
        bins=Table(
            {
                "low": edges[:-1],
                "high": edges[1:],
                "detections": in_bin,
                "mean_score": ratio(claimed.sum(axis=0), in_bin),
                "precision": ratio(hits.sum(axis=0), in_bin),
                "gap": gaps,
            }
        ),
        per_class=Table(
            {
                "id": classes.ids,
                "name": classes.labels(),
                "detections": in_class,
                "ece": ratio(abs(excess).sum(axis=1), in_class),
                "gap": ratio(excess.sum(axis=1), in_class),
            }
        ),
        title=f"Calibration at {outcomes.describe()}:",
    )


def are_probabilities(scores: np.ndarray) -> bool:
    return bool(scores.min(initial=0) >= 0 and scores.max(initial=0) <= 1)
