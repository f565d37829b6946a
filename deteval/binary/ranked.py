"""Ranked lists, and the mean AP over queries or classes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from deteval._system.arrays import Floats
from deteval.binary.pr import Method, average_of, checked_method, summed_precision
from deteval.binary.rates import whole
from deteval.binary.samples import Samples, as_array, as_column, as_numbers, as_weights, classes_of, positives_of
from deteval.binary.sweep import Sweep, sweep
from deteval.exceptions import InputError, counted, excerpt, listing
from deteval.notes import Note
from deteval.output.display import Displayable
from deteval.output.table import Table, plain, shown


@dataclass(frozen=True, repr=False)
class MeanAveragePrecision(Displayable):
    """The AP of each query or class, and their mean over those that have a positive."""

    table: Table
    notes: tuple[Note, ...] = ()

    @property
    def value(self) -> float:
        return mean_of_defined(self.table["AP"])

    def __float__(self) -> float:
        return self.value

    def to_dict(self) -> dict[str, Any]:
        return {
            "mAP": plain(self.value),
            "rows": self.table.to_records(),
            "notes": [note.to_dict() for note in self.notes],
        }

    def _parts(self) -> list[str | Table]:
        return [f"mAP {shown(self.value)}", self.table]


def mean_of_defined(values: Floats) -> float:
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else math.nan


def _count(name: str, value: Any, least: float) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise InputError(f"{name} is {excerpt(value)}; give a whole number of at least {least:g}.")
    return int(value)


def _sweep_list(y_true: ArrayLike, y_score: ArrayLike | None, pos_label: Any) -> Sweep:
    """Unlike a classifier's samples, a list may be empty, or all of one class."""
    labels = as_column(y_true, "y_true")
    scores = -np.arange(len(labels)) if y_score is None else as_column(y_score, "y_score", len(labels))
    is_relevant = positives_of(labels, pos_label) if len(labels) else np.zeros(0, bool)
    return sweep(Samples(is_relevant, as_numbers(scores, "y_score")))


def _top(counts: Sweep, k: int) -> Sweep:
    """The sweep of the first k items. A tie that k cuts through gives its share of each class."""
    passed = counts.tp + counts.fp
    if k >= passed[-1]:
        return counts
    stop = int(np.searchsorted(passed, k))
    tp = np.interp(k, passed, counts.tp)
    return Sweep(counts.thresholds[: stop + 1], np.append(counts.tp[:stop], tp), np.append(counts.fp[:stop], k - tp))


def _list_average(counts: Sweep, k: int | None, relevant: int | None) -> tuple[float, float]:
    """How many items are relevant, and AP."""
    total = float(counts.tp[-1] if relevant is None else _count("relevant", relevant, counts.tp[-1]))
    if k is None:
        return total, average_of(counts, total, "step")
    k = _count("k", k, 1)
    return total, summed_precision(_top(counts, k)) / min(total, k) if total else math.nan


def precision_at_k(y_true: ArrayLike, y_score: ArrayLike | None = None, *, k: int, pos_label: Any = None) -> float:
    """The precision of the top k items of a ranked list.

    Args:
        y_true: (N,) whether each item is relevant.
        y_score: (N,) scores. Without them, the list is in rank order already.
        k: How many of the top items count.
        pos_label: The positive class, if the labels are not 0 and 1, -1 and 1, or booleans.

    Returns:
        The relevant items among the first k, over k.

    Raises:
        InputError: The arrays differ in length or hold NaN, or `k` is not a whole number from 1 up.

    >>> precision_at_k([1, 0, 1, 1], k=2)
    0.5
    """
    k = _count("k", k, 1)
    return float(_top(_sweep_list(y_true, y_score, pos_label), k).tp[-1]) / k


def average_precision_at_k(
    y_true: ArrayLike,
    y_score: ArrayLike | None = None,
    *,
    k: int | None = None,
    relevant: int | None = None,
    pos_label: Any = None,
) -> float:
    """The average precision of a ranked list.

    Args:
        y_true: (N,) whether each item is relevant.
        y_score: (N,) scores. Without them, the list is in rank order already.
        k: How many of the top items count. By default, all.
        relevant: How many relevant items exist, if the list lacks some.
        pos_label: The positive class, if the labels are not 0 and 1, -1 and 1, or booleans.

    Returns:
        The precision at each relevant item among the first k, summed, over min(relevant, k). NaN if none is relevant.

    Raises:
        InputError: The arrays differ in length or hold NaN, or `k` is not a whole number from 1 up.

    >>> average_precision_at_k([1, 0, 0, 1, 1], k=4)
    0.5
    """
    return _list_average(_sweep_list(y_true, y_score, pos_label), k, relevant)[1]


def query_average_precision(
    y_true: Sequence[ArrayLike],
    y_score: Sequence[ArrayLike] | None = None,
    *,
    k: int | None = None,
    relevant: Sequence[int] | None = None,
    pos_label: Any = None,
) -> MeanAveragePrecision:
    """mAP over queries: the mean of `average_precision_at_k` over several ranked lists, whose lengths may differ.

    Args:
        y_true: For each query, whether each item is relevant.
        y_score: For each query, the scores. Without them, the lists are in rank order already.
        k: How many of the top items count. By default, all.
        relevant: For each query, how many relevant items exist, if its list lacks some.
        pos_label: The positive class, if the labels are not 0 and 1, -1 and 1, or booleans.

    Returns:
        The mean, and each query's AP.

    Raises:
        InputError: The arrays differ in length or hold NaN, or `k` is not a whole number from 1 up.

    >>> query_average_precision([[1, 0, 0], [0, 1]]).value
    0.75
    """
    columns: list[list[Any]] = []
    for name, given in {"y_true": y_true, "y_score": y_score, "relevant": relevant}.items():
        if isinstance(given, Mapping) or hasattr(given, "columns"):
            raise InputError(f"{name} is a {type(given).__name__}; give a list with an entry for each query.")
        columns.append([None] * len(y_true) if given is None else list(given))
        if len(columns[-1]) != len(y_true):
            raise InputError(f"{name} has {len(columns[-1]):,} entries for the {len(y_true):,} of y_true.")
    rows = []
    for query, (labels, scores, total) in enumerate(zip(*columns, strict=True)):
        try:
            rows.append(_list_average(_sweep_list(labels, scores, pos_label), k, total))
        except InputError as error:
            raise InputError(f"Query {query}: {error}") from None
    return _mean("query", list(range(len(rows))), rows)


def mean_average_precision(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    classes: Sequence[Any] | None = None,
    method: Method = "step",
    sample_weight: ArrayLike | None = None,
) -> MeanAveragePrecision:
    """mAP over classes, each against the rest.

    Args:
        y_true: (N,) labels, or (N, K) with a 1 for every class that a sample has.
        y_score: (N, K), a column for each class.
        classes: The class of each column. By default it is the column's name in a data frame whose names cover the
            labels, or else its number from 0.
        method: As for `average_precision`.
        sample_weight: (N,) weights, none of them negative.

    Returns:
        The mean, and each class's AP.

    Raises:
        InputError: The shapes do not agree, a score is NaN, or a label has no column.

    >>> mean_average_precision([0, 1, 1], [[0.6, 0.4], [0.7, 0.3], [0.1, 0.9]]).table["AP"].round(2).tolist()
    [0.5, 0.83]
    """
    method = checked_method(method)
    labels, scores = as_array(y_true, "y_true"), as_array(y_score, "y_score")
    if scores.ndim != 2 or labels.shape not in (scores.shape, scores.shape[:1]) or not scores.size:
        raise InputError(
            f"y_true has shape {labels.shape} and y_score {scores.shape}; give y_score a row for each sample and a "
            "column for each class."
        )
    names = _column_classes(y_true, y_score, classes_of(labels, "y_true") if labels.ndim == 1 else [], classes)
    weights = as_weights(sample_weight, len(labels))
    kept = slice(None) if weights is None else weights > 0
    rows = []
    for column, name in enumerate(names):
        is_positive = labels == name if labels.ndim == 1 else positives_of(labels[:, column], None)
        score = as_numbers(scores[:, column], f"y_score[:, {column}]")
        counts = sweep(Samples(is_positive[kept], score[kept], None if weights is None else weights[kept]))
        rows.append((float(counts.tp[-1]), average_of(counts, float(counts.tp[-1]), method)))
    return _mean("class", names, rows)


def _column_classes(y_true: Any, y_score: Any, present: list[Any], classes: Sequence[Any] | None) -> list[Any]:
    width = np.shape(y_score)[1]
    header, true_header = (list(getattr(table, "columns", ())) for table in (y_score, y_true))
    if header != true_header and set(header) == set(true_header):
        raise InputError("y_true and y_score have the same columns in different orders. Put them in one order.")
    if classes is None:
        classes = header if header and set(present) <= set(header) else range(width)
    names: list[Any] = as_column(list(classes), "classes").tolist()
    if len(set(names)) != width or len(names) != width:
        raise InputError(f"classes is {listing(names)}; give a distinct class for each of y_score's {width} columns.")
    if unknown := [label for label in present if label not in names]:
        raise InputError(f"y_score has no column for {listing(unknown)}. Give the class of each column in `classes`.")
    return names


def _mean(noun: str, names: list[Any], rows: list[tuple[float, float]]) -> MeanAveragePrecision:
    positives, averages = np.array(rows, float).reshape(-1, 2).T
    table = Table({noun: names, "positives": whole(positives), "AP": averages})
    if positives.all():
        return MeanAveragePrecision(table)
    empty = table[noun][positives == 0]
    message = f"mAP leaves out {counted(len(empty), 'row')} with no positive: {noun} {listing(empty)}."
    return MeanAveragePrecision(table, (Note("no-positives", message),))
