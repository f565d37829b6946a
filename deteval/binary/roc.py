"""The ROC curve, and the area under all or part of it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from deteval._system.arrays import Floats
from deteval.binary.rates import Confusion, rate_columns, whole
from deteval.binary.samples import Samples, in_precision, number_in, read_samples
from deteval.binary.sweep import Sweep, measure_blocks, sweep
from deteval.exceptions import InputError, counted, excerpt
from deteval.output.display import Displayable
from deteval.output.table import Table, plain, shown

Range = tuple[float, float]


def _doubled_area(x: Floats, y: Floats) -> float:
    """Twice the trapezoids' area, which is exact for whole counts."""
    return float(np.einsum("i,i", x[1:] - x[:-1], y[1:] + y[:-1]))


@dataclass(frozen=True, eq=False, repr=False)
class RocCurve(Displayable):
    """A point for each distinct score, from (0, 0) at an infinite threshold to (1, 1).

    It unpacks as scikit-learn's does: `fpr, tpr, thresholds = curve`.
    """

    counts: Sweep
    score_type: Any = np.float64  # the precision in which a threshold is compared

    @classmethod
    def of(cls, samples: Samples, threads: int | None = None) -> Self:
        return cls(sweep(samples, threads), samples.score.dtype.type)

    @property
    def positives(self) -> float:
        return float(self.counts.tp[-1])

    @property
    def negatives(self) -> float:
        return float(self.counts.fp[-1])

    @property
    def thresholds(self) -> Floats:
        return self.counts.thresholds

    @cached_property
    def fpr(self) -> Floats:
        return self.counts.fp / self.negatives

    @cached_property
    def tpr(self) -> Floats:
        return self.counts.tp / self.positives

    @cached_property
    def auc(self) -> float:
        """The chance that a positive scores above a negative, with ties counting half."""
        return _doubled_area(self.counts.fp, self.counts.tp) / (2 * self.positives * self.negatives)

    def partial_auc(self, *, fpr: Range | None = None, tpr: Range | None = None, standardized: bool = False) -> float:
        """The area over a range of FPR, or the area to the right of the curve over a range of TPR.

        `standardized` rescales it as McClish did, so that chance is 0.5 and a perfect classifier 1.
        """
        if (fpr is None) == (tpr is None):
            raise InputError("Give one range for a partial AUC, such as fpr=(0, 0.1) or tpr=(0.9, 1).")
        low, high = _checked_range("fpr", fpr) if tpr is None else _checked_range("tpr", tpr)
        x, y = (self.fpr, self.tpr) if tpr is None else (self.tpr, 1 - self.fpr)
        first, stop = np.searchsorted(x, low, "right"), np.searchsorted(x, high, "left")
        start, end = (np.interp(at, x[i - 1 : i + 1], y[i - 1 : i + 1]) for at, i in ((low, first), (high, stop)))
        area = _doubled_area(np.r_[low, x[first:stop], high], np.r_[start, y[first:stop], end]) / 2
        if not standardized:
            return area
        perfect, middle = high - low, (low + high) / 2
        chance = perfect * (middle if tpr is None else 1 - middle)
        return (1 + (area - chance) / (perfect - chance)) / 2

    def at(self, threshold: float) -> Confusion:
        """The counts and rates where a score at or above `threshold` is positive."""
        threshold = number_in("threshold", threshold, -math.inf, math.inf, closed="[]")
        _, tp, fp = self.counts.take(self.counts.point_at(in_precision(threshold, self.score_type)))
        tp, fp, tn, fn = whole(np.array([tp, fp, self.negatives - fp, self.positives - tp])).tolist()
        return Confusion(tp, fp, tn, fn, threshold)

    @cached_property
    def youden(self) -> Confusion:
        """The threshold with the largest Youden's index, TPR - FPR. Of several, it is the highest."""
        return self.at(self.thresholds[np.argmax(self.counts.tp * self.negatives - self.counts.fp * self.positives)])

    @property
    def table(self) -> Table:
        """Every threshold, highest first, with its counts and rates."""
        _, tp, fp = self.counts
        counts = whole(np.array([tp, fp, self.negatives - fp, self.positives - tp]))
        return Table({"threshold": self.thresholds, **rate_columns(*counts)})

    def to_dict(self) -> dict[str, Any]:
        """Plain values. The first threshold, which is infinite, is None."""
        points = {"fpr": self.fpr, "tpr": self.tpr, "thresholds": self.thresholds}
        return {"auc": self.auc, "youden": self.youden.to_dict(), **plain(points)}

    def __iter__(self) -> Iterator[Floats]:
        return iter((self.fpr, self.tpr, self.thresholds))

    def _parts(self) -> list[str | Table]:
        return [f"ROC curve of {counted(len(self.thresholds), 'point')}: AUC {shown(self.auc)}"]


def _checked_range(name: str, given: Any) -> Range:
    if np.shape(given) != (2,):
        raise InputError(f"{name} is {excerpt(given)}; give a range, such as (0, 0.1).")
    low, high = sorted(number_in(f"An end of {name}", end, 0, 1, closed="[]") for end in given)
    if low == high:
        raise InputError(f"{name} is {excerpt(given)}; give a range whose ends differ.")
    return low, high


def roc_curve(
    y_true: ArrayLike, y_score: ArrayLike, *, pos_label: Any = None, sample_weight: ArrayLike | None = None
) -> RocCurve:
    """The true against the false positive rate, at every distinct score. A score at or above a threshold is positive.

    Args:
        y_true: (N,) the true labels, of two classes.
        y_score: (N,) scores, higher for the positive class.
        pos_label: The positive class, if the labels are not 0 and 1, -1 and 1, or booleans.
        sample_weight: (N,) weights, none of them negative.

    Returns:
        The curve, which unpacks as `fpr, tpr, thresholds`.

    Raises:
        InputError: The arrays differ in length or hold NaN, or the labels are not of two classes.

    >>> fpr, tpr, thresholds = roc_curve([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
    >>> fpr.tolist(), tpr.tolist(), thresholds.tolist()
    ([0.0, 0.0, 0.5, 0.5, 1.0], [0.0, 0.5, 0.5, 1.0, 1.0], [inf, 0.8, 0.4, 0.35, 0.1])
    """
    return RocCurve.of(read_samples(y_true, y_score, pos_label, sample_weight))


def roc_auc(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
    max_fpr: float | None = None,
    threads: int | None = None,
) -> float:
    """The area under the ROC curve. Ties count half, and an area under 0.5 is never flipped.

    Args:
        y_true: (N,) the true labels, of two classes.
        y_score: (N,) scores, higher for the positive class.
        pos_label: The positive class, if the labels are not 0 and 1, -1 and 1, or booleans.
        sample_weight: (N,) weights, none of them negative.
        max_fpr: Give the standardized area up to this false positive rate, as scikit-learn does; see
            `RocCurve.partial_auc`.
        threads: How many threads to use. No result depends on it.

    Returns:
        The area, from 0 to 1.

    Raises:
        InputError: The arrays differ in length or hold NaN, or the labels are not of two classes.

    >>> roc_auc([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
    0.75
    """
    samples = read_samples(y_true, y_score, pos_label, sample_weight)
    if max_fpr is not None:
        fpr = 0, number_in("max_fpr", max_fpr, 0, 1, closed="]")
        return RocCurve.of(samples, threads).partial_auc(fpr=fpr, standardized=True)
    blocks = measure_blocks(samples, lambda b: (_doubled_area(b.fp, b.tp), b.tp[-1] * b.fp[-1]), threads)
    return math.fsum(area for area, _ in blocks) / (2 * float(blocks[-1][1]))
