"""The four counts at one threshold, and the rates made of them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from deteval._system.arrays import Bools, Floats
from deteval.binary.samples import (
    as_column,
    as_numbers,
    as_weights,
    classes_of,
    in_precision,
    number_in,
    positive_class,
)
from deteval.exceptions import InputError, listing
from deteval.output.display import Displayable, in_full
from deteval.output.table import Table, plain

PROBABILITY_THRESHOLD = 0.5


def ratio(part: Any, whole: Any) -> Any:
    """`part / whole`, or NaN where the whole is 0. Like the formulas below, it takes numbers or arrays."""
    return part / np.where(whole == 0, np.nan, whole)


def f_score(tp: Any, fp: Any, fn: Any, beta: float = 1) -> Any:
    return ratio((1 + beta**2) * tp, (1 + beta**2) * tp + beta**2 * fn + fp)


def matthews(tp: Any, fp: Any, tn: Any, fn: Any) -> Any:
    """The Matthews correlation, which is 0 where any margin is."""
    exponent = np.frexp(tp + fp + tn + fn)[1]  # scaling by a power of two is exact, and keeps products in range
    tp, fp, tn, fn = (np.ldexp(count, -exponent, dtype=np.float64) for count in (tp, fp, tn, fn))
    margins = np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))
    return (tp * tn - fp * fn) / np.where(margins == 0, np.inf, margins) + 0.0


def wilson_interval(share: Floats, pull: Floats) -> tuple[Floats, Floats]:
    """Wilson's score interval. `pull` is the squared quantile over the number of trials."""
    reach = np.sqrt(pull * (share * (1 - share)).clip(0) + pull**2 / 4)
    low, high = ((share + pull / 2 + side * reach) / (1 + pull) for side in (-1, 1))
    return low.clip(0, share), high.clip(share, 1)


def rate_columns(tp: Any, fp: Any, tn: Any, fn: Any) -> dict[str, Any]:
    return {
        "TP": tp,
        "FP": fp,
        "TN": tn,
        "FN": fn,
        "TPR": ratio(tp, tp + fn),
        "FPR": ratio(fp, fp + tn),
        "specificity": ratio(tn, fp + tn),
        "accuracy": ratio(tp + tn, tp + fp + tn + fn),
        "precision": ratio(tp, tp + fp),
        "NPV": ratio(tn, tn + fn),
        "FDR": ratio(fp, tp + fp),
        "F1": f_score(tp, fp, fn),
        "MCC": matthews(tp, fp, tn, fn),
        "Youden": ratio(tp, tp + fn) - ratio(fp, fp + tn),
    }


def whole(counts: Floats) -> NDArray[Any]:
    """Counts as integers, unless weights have made fractions of them."""
    return counts.astype(np.int64) if (counts % 1 == 0).all() and counts.max(initial=0) < 2**53 else counts


def _rate(column: str, meaning: str) -> Any:
    return property(lambda self: float(rate_columns(self.tp, self.fp, self.tn, self.fn)[column]), doc=meaning)


@dataclass(frozen=True, repr=False)
class Confusion(Displayable):
    """A confusion matrix and its rates. A ratio of nothing is NaN, except that MCC is then 0."""

    tp: float
    fp: float
    tn: float
    fn: float
    threshold: float | None = None  # None for a classifier that gives only labels

    tpr = recall = sensitivity = _rate("TPR", "TP / (TP + FN): the share of the positives that pass.")
    fpr = _rate("FPR", "FP / (FP + TN): the share of the negatives that pass.")
    specificity = _rate("specificity", "TN / (FP + TN).")
    accuracy = _rate("accuracy", "(TP + TN) / all.")
    precision = ppv = _rate("precision", "TP / (TP + FP): the share of what passes that is positive.")
    npv = _rate("NPV", "TN / (TN + FN).")
    fdr = _rate("FDR", "FP / (TP + FP).")
    f1 = _rate("F1", "The harmonic mean of precision and recall.")
    mcc = _rate("MCC", "The Matthews correlation, from -1 to 1.")
    youden = _rate("Youden", "Youden's index, TPR - FPR.")

    def fbeta(self, beta: float) -> float:
        """The F-score in which recall counts `beta` times as much as precision."""
        return float(f_score(self.tp, self.fp, self.fn, number_in("beta", beta, 0, math.inf)))

    @property
    def roc_point(self) -> tuple[float, float]:
        """(FPR, TPR): where this classifier lies in ROC space."""
        return self.fpr, self.tpr

    @property
    def table(self) -> Table:
        """One row, with the counts and every rate."""
        return Table(rate_columns(*whole(np.array([[self.tp], [self.fp], [self.tn], [self.fn]], float))))

    def to_dict(self) -> dict[str, Any]:
        return {"threshold": plain(self.threshold), **self.table.to_records()[0]}

    def _parts(self) -> list[str | Table]:
        title = [] if self.threshold is None else [f"Positive at a score of {in_full(self.threshold)} or more"]
        return [*title, self.table]


def confusion(
    y_true: ArrayLike,
    y_score: ArrayLike,
    threshold: float | None = None,
    *,
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
) -> Confusion:
    """The counts and rates where a score at or above `threshold` is positive.

    Scores are compared in their own precision, as `y_score >= threshold` compares them.

    Args:
        y_true: (N,) the true labels. One class alone is allowed here.
        y_score: (N,) scores, or predicted labels.
        threshold: Without it, `y_score` holds predicted labels, or else probabilities, which are cut at 0.5.
        pos_label: The positive class, if the labels are not 0 and 1, -1 and 1, or booleans.
        sample_weight: (N,) weights, none of them negative.

    Returns:
        The four counts, with precision, recall, F1, MCC and the other rates.

    Raises:
        InputError: The arrays differ in length or hold NaN, or the labels are of more than two classes.

    >>> found = confusion([1, 1, 1, 0], [0.9, 0.6, 0.2, 0.6], 0.6)
    >>> found.tp, found.fp, found.tn, found.fn, found.roc_point
    (2, 1, 0, 1, (1.0, 0.6666666666666666))
    >>> confusion(["spam", "ham", "ham"], ["spam", "spam", "ham"], pos_label="spam").precision
    0.5
    """
    labels = as_column(y_true, "y_true")
    classes = classes_of(labels, "y_true")
    positive = positive_class(classes, pos_label)
    passes, threshold = _decide(as_column(y_score, "y_score", len(labels)), threshold, classes, positive)
    return count_outcomes(
        np.asarray(labels == positive, bool), passes, as_weights(sample_weight, len(labels)), threshold
    )


def count_outcomes(is_positive: Bools, passes: Bools, weights: Floats | None, threshold: float | None) -> Confusion:
    cells = passes & is_positive, passes & ~is_positive, ~(passes | is_positive), ~passes & is_positive
    tp, fp, tn, fn = (int(np.count_nonzero(cell)) if weights is None else float(weights[cell].sum()) for cell in cells)
    return Confusion(tp, fp, tn, fn, threshold)


def _decide(given: NDArray[Any], threshold: Any, classes: list[Any], positive: Any) -> tuple[Bools, float | None]:
    """Which samples pass, and the threshold that decided it unless they came as labels."""
    if threshold is None:
        known = {*classes, positive}
        is_text = isinstance(given[0], str | bytes)
        if is_text or given.dtype.kind != "f" or np.isin(given, [c for c in known if not isinstance(c, str)]).all():
            predicted = classes_of(given, "y_score")
            if len(known.union(predicted)) <= 2:
                return np.asarray(given == positive, bool), None
            if is_text:
                raise InputError(f"y_score has the labels {listing(predicted)}, but y_true has {listing(classes)}.")
    scores = as_numbers(given, "y_score")
    if threshold is None and not 0 <= scores.min() <= scores.max() <= 1:
        raise InputError(
            f"y_score runs from {scores.min():g} to {scores.max():g}, so it holds neither labels nor probabilities. "
            "Give a threshold."
        )
    threshold = PROBABILITY_THRESHOLD if threshold is None else threshold
    threshold = number_in("threshold", threshold, -math.inf, math.inf, closed="[]")
    return scores >= in_precision(threshold, scores.dtype.type), threshold
