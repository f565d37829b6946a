"""A table's columns of class labels, as true for the positive class, and its cells without a value."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from deteval.exceptions import InputError, excerpt, listing
from deteval.loaders.parsers.table import Sheet

# (positive, negative) labels that need no naming.
PLAIN_PAIRS = (("1", "0"), ("1", "-1"), ("true", "false"), ("yes", "no"), ("positive", "negative"), ("pos", "neg"))
MISSING_WORDS = ("na", "n/a", "#n/a", "nan", "null")  # as R, spreadsheets, NumPy and databases write them


def missing_rows(sheet: Sheet, name: str) -> NDArray[np.bool_]:
    values = sheet.values(name)
    if values.dtype != object:
        return sheet.is_empty(name)
    return np.array([value is None or value.casefold() in MISSING_WORDS for value in values.tolist()], bool)


def _key(label: Any) -> str:
    """One spelling for "Poor" and "POOR", and for 1, "+1" and "1.0"."""
    text = str(label).strip().casefold()
    try:
        return text if text.isdecimal() else repr(float(text)).removesuffix(".0")
    except ValueError:
        return text


class _Column(NamedTuple):
    labels: list[Any]  # distinct, as they are written
    positions: NDArray[np.int32]

    @classmethod
    def of(cls, sheet: Sheet, name: str) -> "_Column":
        ids, positions = sheet.ids(name)
        examples = np.empty(len(ids), np.intp)
        examples[positions] = np.arange(len(positions))
        values = sheet.take(examples).values(name).tolist()  # which knows the table's decimal mark
        return cls([int(v) if isinstance(v, float) and v.is_integer() else v for v in values], positions)

    def keys(self) -> set[str]:
        return set(map(_key, self.labels))


def positive_rows(
    sheet: Sheet, label: str, predicted: Sequence[str], positive: Sequence[str], negative: Sequence[str]
) -> dict[str, NDArray[np.bool_]]:
    """For the column of true labels, and each of predicted ones, the rows that hold a positive class.

    With two classes, naming either is enough. With more, each must be named, so that a slip cannot pass as negative.
    """
    truth = _Column.of(sheet, label)
    classes, where = truth.keys(), f"{sheet.source}: {excerpt(label)} has {listing(truth.labels, most=8)}."
    positives, negatives = set(map(_key, positive)), set(map(_key, negative))
    if len(classes) == 1:
        raise InputError(f"{where} That is only one class, and both are needed.")
    for name in *positive, *negative:
        if _key(name) not in classes:
            raise InputError(f"{where} None of them is {excerpt(name)}.")
    if both := positives & negatives:
        raise InputError(f"{listing(both)} is named as both positive and negative.")
    if len(classes) > 2 and positives | negatives != classes:
        raise InputError(f"{where} That is more than two classes, so name each with --positive or --negative.")
    positives = positives or (classes - negatives if negatives else _plainly_positive(classes))
    if not positives:
        raise InputError(f"{where} It is not clear which is positive; name it with --positive.")

    def among(column: _Column, keys: set[str]) -> NDArray[np.bool_]:
        return np.array([_key(each) in keys for each in column.labels], bool)[column.positions]

    rows = {label: among(truth, positives)}
    for name in predicted:
        column = _Column.of(sheet, name)
        if column.keys() <= classes:
            rows[name] = among(column, positives)
        elif positives == _plainly_positive(classes) and (own := _plainly_positive(column.keys())):
            rows[name] = among(column, own)  # such as true and false, predicting 1 and 0
        else:
            raise InputError(f"{where} {excerpt(name)} has other labels: {listing(column.labels, most=8)}.")
    return rows


def _plainly_positive(keys: set[str]) -> set[str]:
    return {pair[0] for pair in PLAIN_PAIRS if keys <= set(pair)}
