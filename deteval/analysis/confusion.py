"""Which classes are taken for which."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from deteval._system.arrays import Counts
from deteval.analysis.outcomes import USUAL_SCORE, Outcomes, names_of
from deteval.engine.catalog import Catalog, translate
from deteval.engine.result import Result
from deteval.exceptions import InputError, counted
from deteval.output.display import Displayable
from deteval.output.table import Table

BACKGROUND = "(background)"
MAX_PRINTED_CLASSES, SHOWN_PAIRS = 10, 10


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ConfusionMatrix(Displayable):
    """Rows are true classes, and columns predicted ones. The last of each is the background.

    The diagonal holds the true positives. A class's row adds up to its objects, and its column to its true and
    false positives.

    Attributes:
        entries: What was counted, as four columns: the `true` and `predicted` position in `names`, and the
            `detection_row` and `object_row` in `result.inputs`, or -1. It leaves out the diagonal.
    """

    iou: float
    score: float | None
    classes: Catalog
    hits: Counts  # (K,) the diagonal
    entries: Table
    title: str

    @property
    def names(self) -> list[str]:
        return [*self.classes.labels(), BACKGROUND]

    @property
    def _keys(self) -> Counts:
        """Each entry's place in the flattened matrix."""
        return np.asarray(self.entries["true"].astype(np.int64) * (len(self.classes) + 1) + self.entries["predicted"])

    @cached_property
    def matrix(self) -> Counts:
        """(K + 1, K + 1) counts."""
        size = len(self.classes) + 1
        matrix = np.bincount(self._keys, minlength=size**2)
        matrix[: -1 : size + 1] = self.hits
        return matrix.reshape(size, size)

    @cached_property
    def cells(self) -> Table:
        """The cells that are not 0, largest first, each with its `share` of its row. The background has no id."""
        size, found = len(self.classes) + 1, np.flatnonzero(self.hits)
        keys, counts = np.unique(self._keys, return_counts=True)
        keys, counts = np.r_[found * (size + 1), keys], np.r_[self.hits[found], counts]
        order = np.lexsort((keys, -counts))
        (true, predicted), counts = np.divmod(keys[order], size), counts[order]
        ids, names = np.append(self.classes.ids, [None]), np.append(names_of(self.classes), [BACKGROUND])
        columns = {"true_id": ids[true], "true": names[true], "predicted_id": ids[predicted]}
        share = counts / np.bincount(true, counts, size)[true]
        return Table(columns | {"predicted": names[predicted], "count": counts, "share": share})

    @cached_property
    def pairs(self) -> Table:
        """The cells where one class is taken for another, most confused first."""
        ids = zip(self.cells["true_id"], self.cells["predicted_id"], strict=True)
        return self.cells.take(np.array([None not in pair and pair[0] != pair[1] for pair in ids], bool))

    def to_dict(self) -> dict[str, Any]:
        """With the cells that are not 0, since a whole matrix of a thousand classes is mostly zeros."""
        return {
            "iou": self.iou,
            "score": self.score,
            "cells": self.cells.to_records(),
            "pairs": self.pairs.to_records(),
        }

    def to_pandas(self) -> Any:
        import pandas

        return pandas.DataFrame(self.matrix, pandas.Index(self.names, name="true"), self.names)

    def _parts(self) -> list[str | Table]:
        if len(set(self.names)) == len(self.names) <= MAX_PRINTED_CLASSES + 1:
            columns = dict(zip(self.names, self.matrix.T, strict=True))
            return [self.title, Table({"true \\ predicted": self.names, **columns})]
        shown = Table({name: self.pairs[name][:SHOWN_PAIRS] for name in ("true", "predicted", "count", "share")})
        return [f"{self.title} the largest of {counted(len(self.pairs), 'pair')}", shown]


def confusion_matrix(result: Result, *, iou: float | None = None, score: float | None = USUAL_SCORE) -> ConfusionMatrix:
    """Count detections by their class and by that of the object under them.

    True positives stay as they were scored. The false positives are then matched, whatever their class, to the objects
    that are left. What the protocol ignores is not counted.

    Args:
        result: What `evaluate` or `Evaluator.compute` returned.
        iou: The IoU threshold: by default 0.5, or else the protocol's first. One that was not scored is matched now.
        score: The confidence threshold: detections that score below it are left out. None keeps all.

    Returns:
        The counts, with a row for each true class and a column for each predicted one. The last of each is the
        background.

    Raises:
        InputError: The result has no boxes, as from an `Evaluator` without `keep_boxes`, or is class-agnostic.

    >>> import deteval
    >>> result = deteval.evaluate("fixtures/example/truth.json", "fixtures/example/predictions.json")
    >>> int(confusion_matrix(result).hits.sum())
    36
    """
    outcomes = Outcomes(result, iou, score)
    if result.protocol.class_agnostic:
        raise InputError("A class-agnostic result has no classes to confuse. Evaluate it by class.")
    (truth, predictions), background = result.inputs, len(outcomes.classes)
    is_lost = outcomes.is_lost
    near, lost = outcomes.nearest(outcomes.false_positive, is_lost), np.flatnonzero(is_lost)

    # A false positive may lie on a lost object of its own class, if its one try went to an object that was taken.
    asking = np.flatnonzero(outcomes.reaches(near.other_overlap))
    any_class = dict(class_agnostic=True, federated=False, hierarchy=False, frequency_groups=False, matching="greedy")
    partners = np.append(lost, -1)[outcomes.partners(truth.take(lost), near.rows[asking], **any_class)]
    is_confused = (partners >= 0) & (np.append(truth.label, -1)[partners] != predictions.label[near.rows[asking]])
    asking, partners = asking[is_confused], partners[is_confused]
    is_lost[partners] = False
    lost = np.flatnonzero(is_lost)

    rows, objects = np.full((2, len(near.rows) + len(lost)), -1, np.int32)
    true, predicted = np.full((2, len(rows)), background, np.int32)
    wrong, rest = slice(len(near.rows)), slice(len(near.rows), None)
    rows[wrong], predicted[wrong] = near.rows, translate(near.rows, predictions.label)
    objects[asking], true[asking] = partners, truth.label[partners]
    objects[rest], true[rest] = lost, truth.label[lost]
    return ConfusionMatrix(
        iou=outcomes.iou,
        score=outcomes.score,
        classes=outcomes.classes,
        hits=np.bincount(predictions.label[outcomes.hit], minlength=background),
        entries=Table({"true": true, "predicted": predicted, "detection_row": rows, "object_row": objects}),
        title=f"Confusion at {outcomes.describe()}:",
    )
