"""Which confidence threshold should the detector ship with?"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from deteval._system.arrays import Bools
from deteval.analysis.cutoffs import KEEP_NOTHING, ClassCutoff, Cutoffs
from deteval.analysis.outcomes import Tally
from deteval.analysis.rates import Rates, checked_beta, count_rates
from deteval.binary.rates import f_score, ratio
from deteval.binary.samples import number_in
from deteval.engine.result import Result
from deteval.exceptions import InputError, counted, listing
from deteval.notes import Note
from deteval.output.display import in_full
from deteval.output.table import Table, shown

MAX_ROUNDS = 5  # of choosing again because the confidence thresholds made room under a shared cap


class Target(NamedTuple):
    """What a confidence threshold is chosen for. `rate` is the column of the rates that it is about."""

    rate: Literal["Fbeta", "precision", "recall", "FPPI"]
    value: float  # for Fbeta, it is beta

    def __str__(self) -> str:
        return {
            "Fbeta": f"the best F{self.value:g}",
            "precision": f"a precision of at least {self.value:g}",
            "recall": f"a recall of at least {self.value:g}",
            "FPPI": f"at most {self.value:g} false positives per image",
        }[self.rate]

    def is_met(self, rates: Any) -> Any:
        if self.rate == "Fbeta":
            return rates >= 0
        return rates <= self.value if self.rate == "FPPI" else rates >= self.value

    def choose(self, tally: Tally, label: int | None) -> float:
        """The best threshold that meets the target, or else the nearest. NaN if there is no true positive."""
        objects, images = tally.totals(label)
        if not objects:
            return math.nan
        cutoffs, tp, fp = tally.sweep(label, only_gains=True).take(slice(1, None))
        if not len(cutoffs):
            return math.nan
        if self.rate == "Fbeta":
            return float(cutoffs[f_score(tp, fp, objects - tp, self.value).argmax()])
        precision = tp / (tp + fp)
        if self.rate == "recall":
            allowed = self.is_met(tp / objects) | (tp == tp[-1])
            return float(cutoffs[(precision * allowed).argmax()])
        if self.rate == "precision":
            return float(cutoffs[precision >= min(self.value, precision.max())][-1])
        return float(cutoffs[self.is_met(ratio(fp, images))].min(initial=KEEP_NOTHING))


@dataclass(frozen=True, repr=False, kw_only=True)
class Thresholds(Rates):
    """The chosen `cutoffs` and their rates. The column `met` says where the target was reached."""

    target: Target

    @property
    def met(self) -> bool:
        """Whether the target was reached: by every class that has objects, or by all boxes at a global threshold."""
        if not self.cutoffs.per_class:
            return bool(self.overall["met"])
        return bool(self.overall["objects"] and self.per_class["met"][self.per_class["objects"] > 0].all())

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"target": self.target._asdict(), "met": self.met}

    def _title(self) -> str:
        return f"{'Confidence thresholds' if self.cutoffs.per_class else 'One confidence threshold'} for {self.target}"

    def _shown_table(self) -> Table:
        table = super()._shown_table()
        if self.target.rate == "Fbeta":
            return table
        rows = self.table
        verdicts = np.where(rows["met"], "yes", "no").astype(object)
        if self.target.rate != "FPPI":
            verdicts[rows["objects"] == 0] = "n/a"
        elif self.cutoffs.per_class:
            verdicts[0] = "n/a"  # the budget is each class's, not that of their sum
        return Table(table.columns | {"met": verdicts})


def choose_thresholds(
    result: Result,
    *,
    beta: float | None = None,
    precision: float | None = None,
    recall: float | None = None,
    fp_per_image: float | None = None,
    per_class: bool = True,
    iou: float | None = None,
    size: str = "all",
    confidence: float = 0.95,
) -> Thresholds:
    """Choose a confidence threshold for each class, or one for all, to meet one target. By default that is the best F1.

    Where a target cannot be met, the nearest threshold is given, with `met` false and a note. A class without a true
    positive gives nothing to choose by, and takes the global threshold.

    Args:
        result: What `evaluate` or `Evaluator.compute` returned.
        beta: Aim for the best F-score, in which recall counts this many times as much as precision.
        precision: Aim for the best recall with at least this precision.
        recall: Aim for the best precision with at least this recall.
        fp_per_image: Aim for the best recall within this many false positives per image; for each class, if
            `per_class`.
        per_class: Whether each class gets a threshold of its own.
        iou: One of the protocol's IoU thresholds. By default 0.5, or else the first.
        size: One of the protocol's size ranges, such as "small".
        confidence: How often an interval should hold the true value.

    Returns:
        The thresholds, as `cutoffs`, with the counts and rates that they give.

    Raises:
        InputError: More than one target is given, a target is out of range, or `iou` or `size` is not the protocol's.

    >>> import deteval
    >>> result = deteval.evaluate("fixtures/example/truth.json", "fixtures/example/predictions.json")
    >>> choose_thresholds(result, precision=0.8).overall["met"]
    True
    """
    target, tally = _target(beta, precision, recall, fp_per_image), Tally(result, iou, size)
    default = target.choose(tally, None)
    default = KEEP_NOTHING if math.isnan(default) else default
    cutoffs = Cutoffs(default, (), tally.iou, size, tally.geometry, result.protocol.name)
    is_borrowed = np.zeros(len(tally.classes), bool)
    if per_class and not result.protocol.class_agnostic:
        cutoffs, is_borrowed = _for_each_class(target, tally, cutoffs)

    rates = count_rates(tally, cutoffs, 1 if beta is None else beta, confidence)
    judged = replace(
        rates,
        per_class=Table(rates.per_class.columns | {"met": target.is_met(rates.per_class[target.rate])}),
        overall=rates.overall | {"met": bool(target.is_met(rates.overall[target.rate]))},
    )
    judged = replace(judged, notes=(*_notes(target, judged, is_borrowed), *rates.notes))
    return Thresholds(**vars(judged), target=target)


def _target(beta: Any, precision: Any, recall: Any, fp_per_image: Any) -> Target:
    if sum(value is not None for value in (beta, precision, recall, fp_per_image)) > 1:
        raise InputError("Give one target: beta, precision, recall or false positives per image.")
    if precision is not None:
        return Target("precision", number_in("precision", precision, 0, 1, closed="]"))
    if recall is not None:
        return Target("recall", number_in("recall", recall, 0, 1, closed="]"))
    if fp_per_image is not None:
        return Target("FPPI", number_in("The false positives per image", fp_per_image, 0, math.inf, closed="["))
    return Target("Fbeta", checked_beta(1 if beta is None else beta))


def _for_each_class(target: Target, tally: Tally, shared: Cutoffs) -> tuple[Cutoffs, Bools]:
    """The classes' own confidence thresholds, and which classes had to take the shared one."""
    for _ in range(MAX_ROUNDS):
        own = np.array([target.choose(tally, label) for label in range(len(tally.classes))], float)
        scores = np.where(np.isnan(own), shared.default, own)
        if not tally.shares_a_full_cap:
            break
        before, tally = tally, tally.after_keeping(tally.kept_by(scores, shared.default))
        if np.array_equal(before.within_cap, tally.within_cap):
            break
    entries = map(ClassCutoff, tally.classes.ids.tolist(), tally.classes.labels(), scores.tolist())
    return replace(shared, per_class=tuple(entries)), np.isnan(own)


def _notes(target: Target, rates: Rates, is_borrowed: Bools) -> Iterator[Note]:
    table, overall = rates.per_class, rates.overall

    def classes(mask: Bools) -> str:
        return f"{counted(np.count_nonzero(mask), 'class')} ({listing(table['name'][mask])})"

    if not rates.cutoffs.per_class and not overall["met"]:
        nearest = shown(overall[target.rate])
        yield Note(
            "target-not-met", f"No confidence threshold gives {target}. The one shown comes nearest, at {nearest}."
        )
    if rates.cutoffs.per_class and (unmet := ~table["met"] & (table["objects"] > 0)).any():
        yield Note(
            "target-not-met", f"No confidence threshold gives {target} for {classes(unmet)}. Those shown come nearest."
        )
    if is_borrowed.any():
        yield Note(
            "no-true-positives",
            f"With no true positive to choose by, the global confidence threshold, {in_full(rates.cutoffs.default)}, "
            f"is used for {classes(is_borrowed)}.",
        )
    if (is_silent := table["cutoff"] == KEEP_NOTHING).any():
        yield Note(
            "keeps-nothing",
            f"Nothing is kept of {classes(is_silent)}, since no threshold with a true positive gives {target}.",
        )
