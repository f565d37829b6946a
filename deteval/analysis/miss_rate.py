"""How much is found for a given number of false positives per image? FROC and the log-average miss rate."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from deteval._system.arrays import Floats
from deteval.analysis.outcomes import Tally, label_of, setting
from deteval.binary.rates import ratio
from deteval.engine.catalog import Id
from deteval.engine.result import Result
from deteval.exceptions import InputError, excerpt
from deteval.output.display import Displayable
from deteval.output.table import Table, plain, shown

# False positives per image, as in the Caltech pedestrian benchmark. Some of NumPy's powers put 0.1 a bit too low.
MISS_RATE_POINTS = np.array([10 ** (quarters / 4) for quarters in range(-8, 1)])
MIN_MISS_RATE = 1e-10  # that benchmark's floor, which keeps the logarithm finite
FROC_POINTS = (0.125, 0.25, 0.5, 1, 2, 4, 8)


@dataclass(frozen=True, eq=False, repr=False)
class FrocCurve(Displayable):
    """Recall against false positives per image, at falling confidence thresholds. The first point keeps nothing."""

    cutoffs: Floats
    fppi: Floats
    recall: Floats  # NaN if there is nothing to find

    @property
    def miss_rate(self) -> Floats:
        return 1 - self.recall

    def recall_at(self, fppi: ArrayLike) -> Any:
        """The best recall within one or more budgets of false positives per image. Nothing is interpolated."""
        if not (np.asarray(fppi) >= 0).all():
            raise InputError(f"fppi is {excerpt(fppi)}; give false positives per image of 0 or more.")
        return self.recall[np.searchsorted(self.fppi, fppi, "right") - 1]

    @property
    def log_average_miss_rate(self) -> float:
        """The geometric mean of the miss rate at nine budgets, evenly spaced in log from 0.01 to 1. Lower is better."""
        return math.exp(np.log(np.maximum(1 - self.recall_at(MISS_RATE_POINTS), MIN_MISS_RATE)).mean())

    def summary(self) -> dict[str, float]:
        recalls = zip(FROC_POINTS, self.recall_at(FROC_POINTS).tolist(), strict=True)
        return {"LAMR": self.log_average_miss_rate, **{f"recall@{point:g}": recall for point, recall in recalls}}

    @property
    def table(self) -> Table:
        return Table({"cutoff": self.cutoffs, "FPPI": self.fppi, "recall": self.recall, "miss_rate": self.miss_rate})

    def to_dict(self) -> dict[str, Any]:
        return dict(plain({**self.summary(), **vars(self)}))

    def _parts(self) -> list[str | Table]:
        return [f"FROC curve: log-average miss rate {shown(self.log_average_miss_rate)}"]


class Froc(Displayable):
    """The FROC curves of a result.

    Attributes:
        overall: The log-average miss rate (LAMR) of all boxes together, and their recall at seven budgets.
        per_class: The same for each class.
    """

    def __init__(self, tally: Tally) -> None:
        self._tally, self.iou, self.size, self.notes = tally, tally.iou, tally.size, tally.notes

    def curve(self, class_: Id | None = None) -> FrocCurve:
        """The curve of one class, given by id or name, or of all together."""
        return self._curve(None if class_ is None else label_of(self._tally.classes, class_))

    def _curve(self, label: int | None, *, only_gains: bool = False) -> FrocCurve:
        cutoffs, tp, fp = self._tally.sweep(label, only_gains=only_gains)
        objects, images = self._tally.totals(label)
        return FrocCurve(cutoffs, fp / max(images, 1), ratio(tp, objects))

    @cached_property
    def overall(self) -> dict[str, float]:
        return self._curve(None, only_gains=True).summary()

    @property
    def log_average_miss_rate(self) -> float:
        return self.overall["LAMR"]

    @cached_property
    def per_class(self) -> Table:
        rows = [self._curve(label, only_gains=True).summary() for label in range(len(self._tally.classes))]
        figures = {name: [row[name] for row in rows] for name in self.overall}
        return Table({**self._tally.class_columns(), "objects": self._tally.objects, **figures})

    def to_dict(self) -> dict[str, Any]:
        return {
            "iou": self.iou,
            "size": self.size,
            "overall": plain(self.overall),
            "per_class": self.per_class.to_records(),
            "notes": [note.to_dict() for note in self.notes],
        }

    def _parts(self) -> list[str | Table]:
        first = {"name": "all", **self.overall}
        where = setting(self._tally.geometry, self.iou, self.size)
        return [
            f"Log-average miss rate, and recall by false positives per image, at {where}",
            Table({name: [value, *self.per_class[name].tolist()] for name, value in first.items()}),
        ]


def froc(result: Result, *, iou: float | None = None, size: str = "all") -> Froc:
    """Recall against false positives per image (FROC), and the log-average miss rate.

    Args:
        result: What `evaluate` or `Evaluator.compute` returned.
        iou: One of the protocol's IoU thresholds. By default 0.5, or else the first.
        size: One of the protocol's size ranges, such as "small".

    Returns:
        The curves of each class, and of all together.

    Raises:
        InputError: `iou` or `size` is not the protocol's.

    >>> import deteval
    >>> result = deteval.evaluate("fixtures/example/truth.json", "fixtures/example/predictions.json")
    >>> len(froc(result).per_class)
    3
    """
    return Froc(Tally(result, iou, size))
