"""The analyses of one model that the report shows, and its summary of them in sentences."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from deteval._system.arrays import Floats
from deteval.analysis.breakdown import KINDS, error_breakdown
from deteval.analysis.confusion import confusion_matrix
from deteval.analysis.intervals import intervals
from deteval.analysis.outcomes import USUAL_SCORE, Outcomes, Tally
from deteval.analysis.reliability import are_probabilities, calibration
from deteval.engine.result import Result
from deteval.exceptions import counted
from deteval.loaders.options import BootstrapOptions
from deteval.output.table import shown
from deteval.visual.charts import counts_at, most_confused, rates_of, sampled_curves
from deteval.visual.style import class_names

NAME_LENGTH = 80
MATRIX_CLASSES = 12
MANY_CLASSES = 200  # beyond it, the slider has 20 steps and not 100

MAX_KINDS, MAX_CLASSES = 2, 3
MIN_COST = 0.0005  # a smaller one would read as 0.000
MIN_SIZE_GAP, MIN_F1_GAIN = 0.1, 0.01
ENOUGH_OBJECTS = 10
KIND_WORDS = {
    "class": ("Wrong classes", "on an object of another class"),
    "location": ("Loose {shapes}", "near an object of the right class, but not near enough"),
    "both": ("Loose {shapes} of the wrong class", "near an object of another class"),
    "duplicate": ("Duplicates", "on an object that was already found"),
    "background": ("Detections of nothing", "near no labelled object"),
    "missed": ("Missed objects", "with no detection that a better class or {shape} would turn into a hit"),
}


def common_score(results: list[Result]) -> float:
    """The usual threshold, unless it would keep nothing or the scores are not probabilities: then their median."""
    scores = next((each for each in results if len(each.matches)), results[0]).matches.detections.score
    is_usual = not len(scores) or (are_probabilities(scores) and scores.max() >= USUAL_SCORE)
    return USUAL_SCORE if is_usual else float(f"{np.median(scores):.3g}")


class Study:
    """Everything is at IoU 0.5, or else the protocol's first. `score` is the threshold of the counts of mistakes."""

    def __init__(self, name: str, result: Result, score: float, bootstrap: BootstrapOptions) -> None:
        self.name, self.result, self.outcomes = name, result, Outcomes(result, None, score)
        self.score, self.iou = float(score), self.outcomes.iou
        self.names = class_names(result.matches.classes, NAME_LENGTH)
        self.breakdown = error_breakdown(result)
        self.intervals = intervals(result, only_map=True, **bootstrap)
        self.confusion = None if result.protocol.class_agnostic else confusion_matrix(result, score=score)
        self.matrix = None if self.confusion is None else most_confused(self.confusion, MATRIX_CLASSES)
        self.calibration = calibration(result) if are_probabilities(result.matches.detections.score) else None
        self.curves = sampled_curves(result, None)
        self.objects = result.curves.objects[:, 0]

    @cached_property
    def steps(self) -> Floats:
        """The slider's scores, which include `score`."""
        scores, count = self.result.matches.detections.score, 100 if len(self.names) <= MANY_CLASSES else 20
        if are_probabilities(scores):
            return np.union1d(np.arange(count + 1) / count, [self.score])
        steps = np.linspace(scores.min(), scores.max(), count + 1)
        digits = 1 - int(np.floor(np.log10(steps[1] - steps[0] or 1)))
        return np.union1d(np.round(np.append(steps[0] - 10.0**-digits, steps[1:]), digits), [self.score])

    @cached_property
    def counts(self) -> Floats:
        """(2, K, steps): the true and the false positives of each class that reach each step."""
        tally, counts = Tally(self.result, None, "all"), np.zeros((2, len(self.names), len(self.steps)))
        for label in range(len(self.names)):
            counts[:, label] = counts_at(tally.sweep(label), self.steps)[1:]
        return counts


class Finding(NamedTuple):
    lead: str
    detail: str
    action: str = ""  # the text of a button, and what it selects on the page
    selection: dict[str, object] | None = None


def findings(study: Study) -> list[Finding]:
    if not study.objects.any():
        return [Finding("There are no objects to find.", "Precision and recall are undefined without them.")]
    found = [*_costliest_kinds(study), *_weakest_classes(study), *_sizes(study), *_confusion(study), *_cutoff(study)]
    return found or [Finding("Nothing stands out.", f"No kind of error costs any mAP at {study.outcomes.setting}.")]


def _costliest_kinds(study: Study) -> Iterator[Finding]:
    costs, counts = study.breakdown.costs, study.breakdown.counts
    shape, shapes = (counted(count, study.result.protocol.geometry_type.noun).partition(" ")[2] for count in (1, 2))
    if not len(study.result.matches):
        yield Finding("There are no detections.", f"All {counted(study.objects.sum(), 'object')} are missed.")
        return
    for kind in sorted((kind for kind in KINDS if costs[kind] >= MIN_COST), key=lambda k: -costs[k])[:MAX_KINDS]:
        title, meaning = (words.format(shape=shape, shapes=shapes) for words in KIND_WORDS[kind])
        number = counted(counts[kind], "object" if kind == "missed" else "detection")
        lead = f"{title} cost {shown(costs[kind])} of the mAP at {study.outcomes.setting}."
        detail = f"There {'is' if counts[kind] == 1 else 'are'} {number} {meaning}"
        yield Finding(lead, detail + ("." if kind == "missed" else ", at any score."), "See them", {"kind": kind})


def _weakest_classes(study: Study) -> Iterator[Finding]:
    """A class of a few objects is weak by chance, so those with enough come first."""
    ap, objects = study.result.per_class["AP"], study.objects
    has_enough = (objects >= ENOUGH_OBJECTS).sum() >= 2
    judged = np.flatnonzero(objects >= (ENOUGH_OBJECTS if has_enough else 1))
    weakest = judged[np.argsort(ap[judged], kind="stable")][: min(MAX_CLASSES, len(judged) // 2)].tolist()
    if weakest and ap[weakest[0]] < study.result.metrics["mAP"] - MIN_COST:
        first, *rest = weakest
        among = f" with {ENOUGH_OBJECTS} objects or more" if len(judged) < np.count_nonzero(objects) else ""
        detail = f"Its AP is {shown(float(ap[first]))}, over {counted(objects[first], 'object')}."
        if others := [f"“{study.names[label]}” ({shown(float(ap[label]))})" for label in rest]:
            detail += f" Next {'is' if len(others) == 1 else 'are'} {' and '.join(others)}."
        yield Finding(f"The weakest class{among} is “{study.names[first]}”.", detail, "See it", {"label": first})


def _sizes(study: Study) -> Iterator[Finding]:
    metrics, objects = study.result.metrics, study.result.curves.objects.sum(axis=0)
    sizes = sorted(
        (metrics[f"mAP_{size.name}"], size.name, count)
        for size, count in zip(study.result.protocol.size_ranges[1:], objects[1:], strict=True)
        if count >= ENOUGH_OBJECTS
    )
    if sizes and sizes[-1][0] - sizes[0][0] >= MIN_SIZE_GAP:
        (low, worst, count), (high, best, _) = sizes[0], sizes[-1]
        detail = f"Their mAP is {shown(low)} over {counted(count, 'object')}, against {shown(high)} for {best} ones."
        yield Finding(f"The hardest objects are the {worst} ones.", detail)


def _confusion(study: Study) -> Iterator[Finding]:
    if study.matrix:
        chosen, counts, totals = study.matrix
        between = counts[:-1, :-1] * ~np.eye(len(chosen) - 1, dtype=bool)
        if between.max(initial=0) > 1:
            row, column = np.unravel_index(between.argmax(), between.shape)
            true, predicted = int(chosen[row]), int(chosen[column])
            yield Finding(
                f"The commonest confusion is “{study.names[true]}” taken for “{study.names[predicted]}”.",
                f"That is {between.max():,} of {counted(totals[row], 'object')}, at scores from {study.score:g}.",
                "See them",
                {"cell": [true, predicted]},
            )


def _cutoff(study: Study) -> Iterator[Finding]:
    tp, fp = study.counts.sum(axis=1)
    rates = rates_of(tp, fp, study.objects.sum())
    best, now = int(rates["F1"].argmax()), int(study.steps.searchsorted(study.score))
    if rates["F1"][best] >= rates["F1"][now] + MIN_F1_GAIN:
        precision, recall, f1 = (shown(float(values[best])) for values in rates.values())
        yield Finding(
            f"A confidence threshold of {study.steps[best]:g} would raise F1 to {f1}.",
            f"It is {shown(float(rates['F1'][now]))} at {study.score:g}. Precision would be {precision}, "
            f"and recall {recall}.",
            "Try it",
            {"step": best},
        )
