"""The differences between two models, and how they print."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deteval._system.arrays import Indices
from deteval.analysis.bootstrap import MIN_UNITS, ROUNDING, Bootstrap
from deteval.analysis.outcomes import Outcomes, box_columns
from deteval.analysis.slicing import Slices
from deteval.binary.samples import number_in
from deteval.engine.catalog import Catalog
from deteval.engine.data import GroundTruth
from deteval.engine.result import Result
from deteval.exceptions import InputError, counted, unknown_choice
from deteval.notes import Note
from deteval.output.display import Displayable
from deteval.output.table import Table, plain

SHOWN = 10

SHOWN_CLASSES = 10
TESTS = ("low", "high", "p_value", "p_adjusted")


@dataclass(frozen=True, repr=False, kw_only=True)
class ObjectChanges(Displayable):
    """What the second model lost and gained.

    Attributes:
        objects: A row for each such object, with the score of the detection that found it. `object_row` is its
            row in the first result's `inputs.truth`. The lost come first, and the surest first among them.
        by_class, by_image: The counts, where there are any, with the greatest net loss first.
    """

    iou: float
    score: float | None
    lost: int
    gained: int
    objects: Table
    by_class: Table
    by_image: Table
    title: str

    def to_dict(self) -> dict[str, Any]:
        tables = {name: getattr(self, name).to_records() for name in ("by_class", "by_image", "objects")}
        return {"iou": self.iou, "score": self.score, "lost": self.lost, "gained": self.gained, **tables}

    def _parts(self) -> list[str | Table]:
        tables = [table.take(slice(SHOWN)) for table in (self.by_class, self.by_image) if len(table)]
        return [self.title, *tables]


def object_changes(a: Result, b: Result, iou: float | None, score: float | None) -> ObjectChanges:
    """`a` and `b` share their truth, though perhaps not the order of its rows."""
    first, second, truth = Outcomes(a, iou, score), Outcomes(b, iou, score), a.inputs.truth
    finder_a, finder_b = first.finder, second.finder[_same_rows(truth, b.inputs.truth)]
    rows = np.flatnonzero((finder_a >= 0) != (finder_b >= 0))
    is_lost = finder_a[rows] >= 0
    scores = np.empty(len(rows))
    scores[is_lost] = a.matches.detections.score[finder_a[rows[is_lost]]]
    scores[~is_lost] = b.matches.detections.score[finder_b[rows[~is_lost]]]
    order = np.lexsort((-scores, ~is_lost))
    rows, is_lost, scores = rows[order], is_lost[order], scores[order]

    def totals(noun: str, catalog: Catalog, positions: Indices) -> Table:
        lost, gained = (np.bincount(positions[rows[which]], minlength=len(catalog)) for which in (is_lost, ~is_lost))
        table = Table({f"{noun}_id": catalog.ids, noun: catalog.labels(), "lost": lost, "gained": gained})
        order = np.lexsort((-lost, gained - lost))
        return table.take(order[(lost + gained)[order] > 0])

    lost, gained = int(is_lost.sum()), int((~is_lost).sum())
    return ObjectChanges(
        iou=first.iou,
        score=first.score,
        lost=lost,
        gained=gained,
        objects=Table(
            {
                "change": np.where(is_lost, "lost", "gained").astype(object),
                **box_columns(truth, rows),
                "object_record": truth.record_numbers()[rows],
                "score": scores,
                "object_row": rows,
            }
        ),
        by_class=totals("class", truth.classes, truth.label),
        by_image=totals("image", truth.images, truth.image),
        title=f"At {first.describe()}: {counted(lost, 'object')} lost and {gained:,} gained.",
    )


def _same_rows(first: GroundTruth, second: GroundTruth) -> NDArray[np.intp]:
    """For each object of `first`, its row in `second`."""
    rows = np.arange(len(first))
    if first is not second:

        def order(truth: GroundTruth) -> NDArray[np.intp]:
            labels = first.classes.locate(truth.classes.ids)[truth.label]
            shapes = () if (hashes := truth.shapes.hashes()) is None else (hashes,)
            return np.lexsort(
                (*shapes, truth.area, truth.crowd, truth.flagged, *truth.boxes.corners().T, labels, truth.image)
            )

        rows[order(first)] = order(second)
    return rows


@dataclass(frozen=True)
class Difference:
    """`value` is `b` minus `a`. The rest is NaN where there was nothing to resample, or too little.

    `p_value` is two-sided. `p_adjusted` allows for the other candidates that were compared with the same baseline.
    """

    a: float
    b: float
    value: float
    low: float = math.nan
    high: float = math.nan
    standard_error: float = math.nan
    p_value: float = math.nan
    p_adjusted: float = math.nan


@dataclass(frozen=True, repr=False, kw_only=True)
class Comparison(Displayable):
    """A candidate, b, against a baseline, a.

    Attributes:
        names: What to call a and b.
        metrics: By name, as in `Result.metrics`.
        per_class: The difference in AP for each class with objects. `p_adjusted` allows for the other classes.
        slices: For each slicing that was asked for, the difference in each slice's mAP, likewise.
        bootstrap: How the images were resampled, or None for a comparison by value.
    """

    names: tuple[str, str]
    metrics: dict[str, Difference]
    per_class: Table
    slices: tuple[Slices, ...] = ()
    bootstrap: Bootstrap | None = None
    method: str
    notes: tuple[Note, ...]
    find_changes: Callable[[], ObjectChanges] | None = field(default=None, compare=False)

    @cached_property
    def changes(self) -> ObjectChanges:
        """The objects that b lost and gained."""
        if self.find_changes is None:
            raise InputError("Finding the lost objects needs both models' boxes: compare two results that kept them.")
        return self.find_changes()

    @property
    def table(self) -> Table:
        """`metrics`, with a row for each."""
        rows = self.metrics.values()
        fields = {"a": "a", "b": "b", "difference": "value", **{name: name for name in TESTS}}
        return Table({"metric": list(self.metrics), **{k: [getattr(r, f) for r in rows] for k, f in fields.items()}})

    def is_worse(self, metric: str = "mAP", *, margin: float | None = None) -> bool:
        """Whether b is significantly worse than a, and lower by more than `margin`.

        Where there is no test, as for saved results, the values alone decide, and `margin` has to be given.
        """
        if metric not in self.metrics:
            raise unknown_choice("metric", metric, self.metrics)
        found = self.metrics[metric]
        if math.isnan(found.value):
            raise InputError(f"{metric} is undefined here, so it cannot decide a gate. Choose another metric.")
        is_lower = found.value < -number_in("margin", margin or 0, 0, 1, closed="[") - ROUNDING
        if self.bootstrap and not math.isnan(found.p_adjusted):
            return is_lower and self._is_significant(found)
        if margin is None:
            reason = "that takes both models' predictions, which saved or published numbers do not hold"
            if self.bootstrap:
                reason = f"that takes a mean of AP or recall, with objects in {MIN_UNITS} {self.bootstrap.unit}s"
            raise InputError(
                f"The difference in {metric} cannot be tested: {reason}.\n"
                "To gate on the values alone, give a margin, such as --margin 0.005."
            )
        return is_lower

    @property
    def verdict(self) -> str:
        """The first metric, which is mAP if both have it, in a sentence."""
        (metric, found), (a, b) = next(iter(self.metrics.items())), self.names
        if math.isnan(found.value):
            return f"{metric} is undefined."
        if math.isnan(found.p_value):
            return f"{b} differs from {a} by {found.value:+.4f} {metric}, untested."
        evidence = f"{found.value:+.4f} {metric} ({found.low:+.4f} to {found.high:+.4f}, {_p(found.p_adjusted)})"
        if not self._is_significant(found):
            return f"{b} is not shown to differ from {a}: {evidence}."
        return f"{b} is {'better' if found.value > 0 else 'worse'} than {a}: {evidence}."

    def to_dict(self) -> dict[str, Any]:
        return {
            "a": self.names[0],
            "b": self.names[1],
            "verdict": self.verdict,
            "bootstrap": self.bootstrap and self.bootstrap.to_dict(),
            "metrics": {name: plain(asdict(difference)) for name, difference in self.metrics.items()},
            "per_class": self.per_class.to_records(),
            "slices": [each.to_dict() for each in self.slices],
            "changes": self.find_changes and self.changes.to_dict(),
            "notes": [note.to_dict() for note in self.notes],
        }

    def _is_significant(self, found: Difference) -> bool:
        return self.bootstrap is not None and found.p_adjusted < 1 - self.bootstrap.confidence

    def _parts(self) -> list[str | Table]:
        def tidy(table: Table) -> Table:
            """Without the columns that would say nothing."""
            dropped = {name for name in TESTS if name in table.columns and np.isnan(table[name]).all()}
            if "p_value" in table.columns and np.array_equal(table["p_value"], table["p_adjusted"], equal_nan=True):
                dropped.add("p_adjusted")
            return Table({name: column for name, column in table.columns.items() if name not in dropped})

        parts: list[str | Table] = [self.verdict, self.method, tidy(self.table)]
        if len(classes := self.per_class) > SHOWN_CLASSES:
            order = np.lexsort((-abs(classes["difference"]), classes["p_value"]))[:SHOWN_CLASSES]
            parts += [f"The clearest differences among {len(classes):,} classes:", tidy(classes.take(order))]
        elif len(classes):
            parts.append(tidy(classes))
        for each in self.slices:
            parts += [each._parts()[0], tidy(each.table)]
        return parts + (self.changes._parts() if self.find_changes else [])


def _p(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.3f}"
