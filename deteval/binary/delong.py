"""DeLong's variance of an AUC: an interval for one model, and a paired test of two.

A sample's *placement* is the share of the other class that it is rightly ordered against, with ties counting
half. The AUC is the mean placement in either class, and its variance is the sum of the two means' variances
(DeLong, DeLong and Clarke-Pearson, Biometrics 44, 1988). Placements are read from the ROC curve, so no pairs
are formed.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from deteval._system.arrays import Floats
from deteval.binary.roc import RocCurve
from deteval.binary.samples import Samples, number_in, read_samples
from deteval.exceptions import InputError
from deteval.output.display import Displayable, interval_text
from deteval.output.table import Table, plain, shown


def normal_quantile(confidence: float) -> float:
    """How many standard errors a two-sided interval reaches to either side."""
    return -NormalDist().inv_cdf((1 - number_in("confidence", confidence, 0, 1)) / 2)


def percent(confidence: float) -> str:
    return f"{100 * confidence:g}%"


@dataclass(frozen=True, repr=False)
class AucInterval(Displayable):
    """An AUC and DeLong's interval, cut to [0, 1]. The interval is NaN unless each class has two samples."""

    value: float
    low: float
    high: float
    standard_error: float
    confidence: float

    def to_dict(self) -> dict[str, Any]:
        return dict(plain(vars(self)))

    def _parts(self) -> list[str | Table]:
        return [f"AUC {shown(self.value)} ({percent(self.confidence)} interval {interval_text(self.low, self.high)})"]


@dataclass(frozen=True, repr=False)
class AucDifference(Displayable):
    """The first model's AUC minus the second's, with its interval and a two-sided p-value."""

    auc_a: float
    auc_b: float
    difference: float
    low: float
    high: float
    standard_error: float
    z: float
    p_value: float
    confidence: float

    def to_dict(self) -> dict[str, Any]:
        return dict(plain(vars(self)))

    def _parts(self) -> list[str | Table]:
        return [
            f"AUC {shown(self.auc_a)} - {shown(self.auc_b)} = {shown(self.difference)} ({percent(self.confidence)} "
            f"interval {shown(self.low)} to {shown(self.high)}), z {shown(self.z)}, p {self.p_value:.3g}"
        ]


def counts_samples(samples: Samples) -> bool:
    """Whether each weight is a number of like samples. The variance has no meaning for other weights."""
    return samples.weight is None or not (samples.weight % 1).any()


def _read_counted(*arguments: Any) -> Samples:
    samples = read_samples(*arguments)
    if not counts_samples(samples):
        raise InputError("DeLong's method takes a weight as a number of like samples, so give whole numbers.")
    return samples


def _run_placements(curve: RocCurve) -> tuple[Floats, Floats]:
    """Of a positive, and of a negative, at each distinct score."""
    return 1 - (curve.fpr[1:] + curve.fpr[:-1]) / 2, (curve.tpr[1:] + curve.tpr[:-1]) / 2


def _variance_of_mean(values: Floats, counts: Floats) -> float:
    total = float(counts.sum())
    if total < 2:
        return math.nan
    deviations = values - (values * counts).sum() / total
    return float((deviations**2 * counts).sum()) / (total - 1) / total


def interval_of(curve: RocCurve, confidence: float) -> AucInterval:
    run_sizes = np.diff(curve.counts.tp), np.diff(curve.counts.fp)
    error = math.sqrt(sum(map(_variance_of_mean, _run_placements(curve), run_sizes)))
    low, high = np.clip(curve.auc + np.array([-error, error]) * normal_quantile(confidence), 0, 1).tolist()
    return AucInterval(curve.auc, low, high, error, confidence)


class Placed:
    """One model's curve, and the placement of each of its samples."""

    def __init__(self, samples: Samples, curve: RocCurve) -> None:
        self.samples, self.curve = samples, curve
        order = samples.score.argsort()[::-1]
        ranked = samples.score[order]
        runs = np.append(0, np.cumsum(ranked[1:] != ranked[:-1]))
        of_positive, of_negative = _run_placements(curve)
        self.placements = np.empty(len(order))
        self.placements[order] = np.where(samples.is_positive[order], of_positive[runs], of_negative[runs])

    def against(self, other: "Placed", confidence: float) -> AucDifference:
        is_positive, _, weight = self.samples
        gaps = self.placements - other.placements
        counts = np.ones(len(gaps)) if weight is None else weight
        error = math.sqrt(
            _variance_of_mean(gaps, counts * is_positive) + _variance_of_mean(gaps, counts * ~is_positive)
        )
        a, b = self.curve.auc, other.curve.auc
        reach = error * normal_quantile(confidence)
        z = (a - b) / error if error else math.copysign(math.inf, a - b) if a != b else 0.0
        p_value = math.erfc(abs(z) / math.sqrt(2))
        return AucDifference(a, b, a - b, a - b - reach, a - b + reach, error, z, p_value, confidence)


def auc_interval(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    confidence: float = 0.95,
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
) -> AucInterval:
    """The AUC with DeLong's confidence interval.

    Args:
        y_true: (N,) the true labels, of two classes.
        y_score: (N,) scores, higher for the positive class.
        confidence: How often an interval should hold the true value.
        pos_label: The positive class, if the labels are not 0 and 1, -1 and 1, or booleans.
        sample_weight: (N,) whole numbers: each is a count of like samples.

    Returns:
        The AUC and the ends of its interval.

    Raises:
        InputError: The arrays differ in length or hold NaN, or the labels are not of two classes.

    >>> auc_interval([0, 0, 0, 1, 1, 1], [1, 2, 4, 3, 5, 6])
    AUC 0.889 (95% interval 0.581-1.000)
    """
    return interval_of(RocCurve.of(_read_counted(y_true, y_score, pos_label, sample_weight)), confidence)


def delong_test(
    y_true: ArrayLike,
    score_a: ArrayLike,
    score_b: ArrayLike,
    *,
    confidence: float = 0.95,
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
) -> AucDifference:
    """Test whether two models that scored the same samples differ in AUC.

    Args:
        y_true: (N,) the true labels, of two classes.
        score_a: (N,) one model's scores.
        score_b: (N,) the other's.
        confidence: How often an interval should hold the true value.
        pos_label: The positive class, if the labels are not 0 and 1, -1 and 1, or booleans.
        sample_weight: (N,) whole numbers: each is a count of like samples.

    Returns:
        The difference, which is a minus b as in pROC, with its interval, z and p-value.

    Raises:
        InputError: The arrays differ in length or hold NaN, or the labels are not of two classes.

    >>> delong_test([0, 0, 0, 1, 1, 1], [1, 2, 4, 3, 5, 6], [1, 5, 4, 3, 2, 6])
    AUC 0.889 - 0.556 = 0.333 (95% interval -0.200 to 0.867), z 1.225, p 0.221
    """
    models = {"score_a": score_a, "score_b": score_b}
    samples = (_read_counted(y_true, score, pos_label, sample_weight, name) for name, score in models.items())
    a, b = (Placed(each, RocCurve.of(each)) for each in samples)
    return a.against(b, confidence)
