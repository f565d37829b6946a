"""The precision-recall curve, and the ways to average it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from deteval._system.arrays import Floats
from deteval.binary.samples import read_samples
from deteval.binary.sweep import Sweep, measure_blocks, sweep
from deteval.exceptions import counted, unknown_choice
from deteval.output.display import Displayable
from deteval.output.table import Table, plain, shown

Method = Literal["step", "all-point", "11-point", "101-point"]
METHODS = get_args(Method)
RECALL_STEPS = {"11-point": 10, "101-point": 100}


def _precision(counts: Sweep) -> Floats:
    """At every point but the first, where nothing has passed."""
    return counts.tp[1:] / (counts.tp[1:] + counts.fp[1:])


def _envelope(precision: Floats) -> Floats:
    return np.maximum.accumulate(precision[::-1])[::-1]


def summed_precision(counts: Sweep) -> float:
    """The sum, over the positives, of the precision where each passes."""
    return float(np.einsum("i,i", counts.tp[1:] - counts.tp[:-1], _precision(counts)))


def checked_method(method: Method) -> Method:
    if method not in METHODS:
        raise unknown_choice("AP method", method, METHODS)
    return method


def average_of(counts: Sweep, positives: float, method: Method) -> float:
    """AP, where `positives` may include some that the sweep never reaches."""
    if not positives:
        return math.nan
    if checked_method(method) == "step":
        return summed_precision(counts) / positives
    envelope = _envelope(_precision(counts))
    if method == "all-point":
        return float(np.einsum("i,i", np.diff(counts.tp), envelope)) / positives
    points = np.arange(RECALL_STEPS[method] + 1) / RECALL_STEPS[method]
    return float(np.append(envelope, 0)[np.searchsorted(counts.tp[1:] / positives, points)].mean())


@dataclass(frozen=True, eq=False, repr=False)
class PrCurve(Displayable):
    """Precision and recall at each distinct score.

    It is laid out and unpacks as scikit-learn's: `precision, recall, thresholds = curve`. Thresholds rise, and a
    last point of precision 1 and recall 0 has none.
    """

    counts: Sweep

    @cached_property
    def precision(self) -> Floats:
        return np.append(_precision(self.counts)[::-1], 1)

    @cached_property
    def recall(self) -> Floats:
        return self.counts.tp[::-1] / float(self.counts.tp[-1])

    @property
    def thresholds(self) -> Floats:
        return self.counts.thresholds[:0:-1]

    @property
    def prevalence(self) -> float:
        """The share of positives, which is the precision of guessing."""
        return float(self.precision[0])

    def average_precision(self, method: Method = "step") -> float:
        """See `deteval.binary.average_precision`."""
        return average_of(self.counts, float(self.counts.tp[-1]), method)

    @property
    def table(self) -> Table:
        """Every threshold, highest first. `interpolated` is the best precision at that threshold or a lower one."""
        precision = _precision(self.counts)
        columns = {"threshold": self.thresholds[::-1], "recall": self.recall[-2::-1], "precision": precision}
        return Table(columns | {"interpolated": _envelope(precision)})

    def to_dict(self) -> dict[str, Any]:
        points = {"precision": self.precision, "recall": self.recall, "thresholds": self.thresholds}
        return {"AP": {method: self.average_precision(method) for method in METHODS}, **plain(points)}

    def __iter__(self) -> Iterator[Floats]:
        return iter((self.precision, self.recall, self.thresholds))

    def _parts(self) -> list[str | Table]:
        size = counted(len(self.precision), "point")
        return [f"PR curve of {size}: AP {shown(self.average_precision())}, prevalence {shown(self.prevalence)}"]


def pr_curve(
    y_true: ArrayLike, y_score: ArrayLike, *, pos_label: Any = None, sample_weight: ArrayLike | None = None
) -> PrCurve:
    """Precision, TP / (TP + FP), against recall, TP / (TP + FN), at every distinct score.

    Args:
        y_true: (N,) the true labels, of two classes.
        y_score: (N,) scores, higher for the positive class.
        pos_label: The positive class, if the labels are not 0 and 1, -1 and 1, or booleans.
        sample_weight: (N,) weights, none of them negative.

    Returns:
        The curve, which unpacks as `precision, recall, thresholds`.

    Raises:
        InputError: The arrays differ in length or hold NaN, or the labels are not of two classes.

    >>> precision, recall, thresholds = pr_curve([0, 1, 1], [0.4, 0.35, 0.8])
    >>> precision.round(2).tolist(), recall.tolist(), thresholds.tolist()
    ([0.67, 0.5, 1.0, 1.0], [1.0, 0.5, 0.5, 0.0], [0.35, 0.4, 0.8])
    """
    return PrCurve(sweep(read_samples(y_true, y_score, pos_label, sample_weight)))


def average_precision(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    method: Method = "step",
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
    threads: int | None = None,
) -> float:
    """The mean precision over recall. Tied scores pass together.

    Args:
        y_true: (N,) the true labels, of two classes.
        y_score: (N,) scores, higher for the positive class.
        method: "step" weights the precision at each threshold by the recall gained there, as scikit-learn does. The
            others first raise each precision to the best at any higher recall: "all-point" takes the area under that,
            and "11-point" and "101-point" its mean at evenly spaced recalls from 0 to 1.
        pos_label: The positive class, if the labels are not 0 and 1, -1 and 1, or booleans.
        sample_weight: (N,) weights, none of them negative.
        threads: How many threads to use. No result depends on it.

    Returns:
        The average precision, from 0 to 1.

    Raises:
        InputError: The arrays differ in length or hold NaN, or the labels are not of two classes.

    >>> round(average_precision([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]), 3)
    0.833
    """
    samples = read_samples(y_true, y_score, pos_label, sample_weight)
    if checked_method(method) != "step":
        return PrCurve(sweep(samples, threads)).average_precision(method)
    blocks = measure_blocks(samples, lambda block: (summed_precision(block), block.tp[-1]), threads)
    return math.fsum(total for total, _ in blocks) / float(blocks[-1][1])
