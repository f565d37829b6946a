"""Check the labels, scores and weights that a user gives."""

import math
from collections.abc import Iterator, Mapping, Set
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from deteval._system.arrays import Bools, Floats, from_tensor, is_tensor
from deteval.exceptions import InputError, counted, excerpt, listing

LARGEST_EXACT_INTEGER = 2**53
NAME_IT = "Name it with pos_label (--positive)."


class Samples(NamedTuple):
    is_positive: Bools
    score: NDArray[np.floating[Any]]  # finite, in the precision that it came in
    weight: Floats | None = None


def as_array(values: ArrayLike, name: str) -> NDArray[Any]:
    """An array from a list, a table's column or a tensor on any device."""
    given: Any = values
    if isinstance(given, Mapping | Set | Iterator | str):
        raise InputError(f"{name} is a {type(given).__name__}; give a list, an array or a table's column.")
    given = from_tensor(given) if is_tensor(given) else given
    if type(given).__name__ == "MaskedArray" and given.mask.any():
        raise InputError(f"{name} has masked values. Drop those samples from every array.")
    try:
        array = np.asarray(given)
    except ValueError:
        raise InputError(f"The rows of {name} differ in length; give one value for each sample.") from None
    # NumPy would turn a NaN in a list of texts into the text "nan".
    return np.array(given, object) if array.dtype.kind == "U" and isinstance(given, list | tuple) else array


def as_column(values: ArrayLike, name: str, length: int | None = None) -> NDArray[Any]:
    column = as_array(values, name)
    if column.ndim == 2 and column.shape[1] == 1:
        column = column[:, 0]
    if column.ndim != 1:
        hint = " For two classes' probabilities, give the positive class's column." if column.shape[1:] == (2,) else ""
        raise InputError(f"{name} has shape {column.shape}; give one value for each sample.{hint}")
    if length is not None and len(column) != length:
        raise InputError(f"{name} has {counted(len(column), 'value')} for {counted(length, 'label')}; give one each.")
    return column


def as_numbers(column: NDArray[Any], name: str) -> NDArray[np.floating[Any]]:
    """Finite floats."""
    if column.dtype.kind not in "biuf":
        for row, value in enumerate(column.tolist()):
            if isinstance(value, str | bytes) or not hasattr(value, "__float__"):
                raise InputError(f"{name}[{row}] is {excerpt(value)}; give a number for each sample.")
    if (
        column.dtype.kind in "iu"
        and max(int(column.max(initial=0)), -int(column.min(initial=0))) > LARGEST_EXACT_INTEGER
    ):
        raise InputError(f"{name} has whole numbers beyond 2**53, which floats cannot tell apart. Subtract the least.")
    numbers = column if column.dtype.kind == "f" and column.itemsize <= 8 else column.astype(np.float64)
    if not (is_finite := np.isfinite(numbers)).all():
        rows = np.flatnonzero(~is_finite)
        raise InputError(
            f"{name}[{rows[0]}] is {'NaN' if np.isnan(numbers[rows[0]]) else 'infinite'} "
            f"({len(rows):,} of {len(numbers):,} are not finite). Drop those samples, or give them a number."
        )
    return numbers


def as_weights(sample_weight: ArrayLike | None, length: int) -> Floats | None:
    if sample_weight is None:
        return None
    weights = as_numbers(as_column(sample_weight, "sample_weight", length), "sample_weight")
    if weights.min() < 0:
        raise InputError(f"sample_weight[{weights.argmin()}] is {weights.min():g}; give weights of 0 or more.")
    if not weights.any():
        raise InputError("Every weight is 0, so there is nothing to score.")
    return np.ascontiguousarray(weights, np.float64)


def classes_of(labels: NDArray[Any], name: str) -> list[Any]:
    """The distinct labels, none of which may be missing."""
    if not len(labels):
        raise InputError(f"{name} is empty, so there is nothing to score.")
    if labels.dtype.kind in "biuf":
        low, high = labels.min().item(), labels.max().item()
        if labels.dtype.kind != "f" and high - low <= 1:
            return sorted({low, high})
        if np.count_nonzero(labels == low) + np.count_nonzero(labels == high) >= len(labels):
            return sorted({low, high})
        classes: list[Any] = np.unique(labels).tolist()
    else:
        try:
            classes = sorted(set(labels.tolist()), key=str)
        except TypeError:
            raise InputError(f"{name} holds lists or the like; give one label for each sample.") from None
    if any(map(_is_missing, classes)):
        row = next(row for row, label in enumerate(labels.tolist()) if _is_missing(label))
        raise InputError(f"{name}[{row}] is missing ({excerpt(labels[row])}). Drop the samples that have no label.")
    return classes


def _is_missing(label: Any) -> bool:
    is_nan = isinstance(label, Real) and math.isnan(label)
    return label is None or is_nan or type(label).__name__ == "NAType" or label == ""


def positive_class(classes: list[Any], pos_label: Any) -> Any:
    if len(classes) > 2:
        raise InputError(
            f"y_true has {len(classes):,} classes, not two: {listing(classes)}. The labels come first and the scores "
            "second. For one class against the rest, pass `y_true == that_class`."
        )
    if pos_label is None:
        if set(classes) <= {0, 1} or set(classes) <= {-1, 1}:
            return 1
        raise InputError(f"It is not clear which class is positive: y_true has {listing(classes)}. {NAME_IT}")
    # A batch may lack the positive class, but a near miss of its only class is a slip.
    if pos_label not in classes and (len(classes) == 2 or str(pos_label).casefold() == str(classes[0]).casefold()):
        raise InputError(f"The positive class is given as {excerpt(pos_label)}, but y_true has {listing(classes)}.")
    return pos_label


def positives_of(y_true: ArrayLike, pos_label: Any) -> Bools:
    labels = as_column(y_true, "y_true")
    if labels.dtype.kind == "b" and pos_label is None and len(labels):
        return np.ascontiguousarray(labels)
    return np.asarray(labels == positive_class(classes_of(labels, "y_true"), pos_label), bool)


def read_samples(
    y_true: ArrayLike, y_score: ArrayLike, pos_label: Any, sample_weight: ArrayLike | None, name: str = "y_score"
) -> Samples:
    """Samples of both classes, each of which has a weight above 0."""
    is_positive = positives_of(y_true, pos_label)
    score = as_numbers(as_column(y_score, name, len(is_positive)), name)
    weight = as_weights(sample_weight, len(score))
    if weight is not None and not weight.all():
        kept = weight > 0
        is_positive, score, weight = is_positive[kept], score[kept], weight[kept]
    if np.count_nonzero(is_positive) in (0, len(score)):
        which = "sample" if weight is None else "sample that has a weight"
        raise InputError(
            f"There is only one class: every {which} is {'positive' if is_positive[0] else 'negative'}. "
            "A curve and its area need both classes."
        )
    return Samples(is_positive, score, weight)


def in_precision(threshold: float, score_type: Any) -> float:
    """A threshold as the scores' type holds it, so that a single-precision 0.7 reaches 0.7."""
    with np.errstate(over="ignore"):
        return float(score_type(threshold))


def number_in(name: str, value: Any, low: float, high: float, *, closed: str = "") -> float:
    """An option that lies between `low` and `high`, or on an end whose bracket, [ or ], is in `closed`."""
    ends = [end for end, bracket in ((low, "["), (high, "]")) if bracket in closed]
    if isinstance(value, Real) and not isinstance(value, bool) and (low < float(value) < high or value in ends):
        return float(value)
    bounds = [] if math.isinf(low) else [f"{'of at least' if low in ends else 'above'} {low:g}"]
    bounds += [] if math.isinf(high) else [f"{'at most' if high in ends else 'below'} {high:g}"]
    raise InputError(f"{name} is {excerpt(value)}; give a number {' and '.join(bounds)}".rstrip() + ".")
