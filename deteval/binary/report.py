"""Several classifiers on the same samples, side by side. This is what `deteval roc` prints."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from deteval.binary.delong import AucInterval, Placed, counts_samples, interval_of, normal_quantile, percent
from deteval.binary.pr import PrCurve
from deteval.binary.rates import Confusion, confusion
from deteval.binary.roc import RocCurve
from deteval.binary.samples import number_in, read_samples
from deteval.exceptions import InputError, excerpt
from deteval.notes import Note
from deteval.output.display import Displayable, interval_texts
from deteval.output.table import Table, plain

FORMAT, FORMAT_VERSION = "deteval-roc", 1
MAX_MODELS = 100  # every pair is tested
SHOWN_RATES = ("name", "threshold", "TP", "FP", "TN", "FN", "TPR", "FPR", "precision", "F1", "MCC", "Youden")


@dataclass(frozen=True, repr=False, kw_only=True)
class RocReport(Displayable):
    """Models that give scores have a curve, and every model has a point.

    Attributes:
        models: A row for each curve: its AUC with DeLong's interval, its AP, and any partial AUC.
        comparisons: A row for each pair of curves: the paired DeLong test, not corrected for their number.
        points: The rates at `threshold` or else at the best Youden's index, and of models that give only labels.
    """

    curves: dict[str, RocCurve]
    points: dict[str, Confusion]
    models: Table
    comparisons: Table
    confidence: float
    threshold: float | None
    notes: tuple[Note, ...] = ()

    def point_table(self) -> Table:
        rows = [{"name": name, "threshold": _or_nan(p.threshold), **p.table[0]} for name, p in self.points.items()]
        return Table.of_rows(rows)

    def cutoff_table(self) -> Table:
        """Every threshold of every curve."""
        tables = [curve.table for curve in self.curves.values()]
        names = np.repeat(np.array(list(self.curves), object), [len(table) for table in tables])
        columns = tables[0].columns if tables else ()
        return Table({"name": names, **{name: np.concatenate([table[name] for table in tables]) for name in columns}})

    @property
    def class_sizes(self) -> dict[str, float]:
        point = next(iter(self.points.values()))
        return {"positives": point.tp + point.fn, "negatives": point.fp + point.tn}

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            **plain({**self.class_sizes, "confidence": self.confidence}),
            "models": self.models.to_records(),
            "comparisons": self.comparisons.to_records(),
            "points": self.point_table().to_records(),
            "notes": [note.to_dict() for note in self.notes],
        }

    def _parts(self) -> list[str | Table]:
        parts: list[str | Table] = [", ".join(f"{size:,.10g} {name}" for name, size in self.class_sizes.items())]
        interval = f"{percent(self.confidence)} interval"
        if len(models := self.models):
            rest = {name: models[name] for name in list(models.columns)[5:]}
            parts.append(
                Table({"name": models["name"], "AUC": models["AUC"], interval: interval_texts(models, "AUC"), **rest})
            )
        if len(pairs := self.comparisons):
            shown = {name: pairs[name] for name in ("a", "b", "difference", "low", "high", "z")}
            parts += ["Paired DeLong tests, a minus b:", Table(shown | {"p": [f"{p:.3g}" for p in pairs["p_value"]]})]
        if self.curves:
            parts.append("At the best Youden's index:" if self.threshold is None else "At the given threshold:")
        points = self.point_table()
        return [*parts, Table({name: points[name] for name in SHOWN_RATES})]


def _or_nan(value: float | None) -> float:
    return math.nan if value is None else value


def _by_name(models: Any, argument: str) -> dict[str, ArrayLike]:
    """From a mapping, or from a pandas frame, but not from one column, which also has keys."""
    if not hasattr(models, "keys") or getattr(models, "ndim", 2) != 2:
        raise InputError(f'{argument} is a {type(models).__name__}; give each model by name: {{"model": values}}.')
    return dict(models)


def roc_report(
    y_true: ArrayLike,
    scores: Mapping[str, ArrayLike],
    *,
    predicted: Mapping[str, ArrayLike] | None = None,
    threshold: float | None = None,
    max_fpr: float | None = None,
    confidence: float = 0.95,
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
) -> RocReport:
    """Compare classifiers on the same samples.

    Args:
        y_true: (N,) the true labels, of two classes.
        scores: (N,) scores for each model, by name.
        predicted: (N,) labels for each model that gives no scores, by name.
        threshold: The score from which a sample counts as positive, for the counts.
        max_fpr: Also give the partial AUC up to this false positive rate, raw and standardized.
        confidence: How often an interval should hold the true value.
        pos_label: The positive class, if the labels are not 0 and 1, -1 and 1, or booleans.
        sample_weight: (N,) weights, none of them negative.

    Returns:
        Each model's AUC, interval and counts, and DeLong's test of their differences.

    Raises:
        InputError: The arrays differ in length or hold NaN, or the labels are not of two classes, or there are no
            models or too many.

    >>> list(roc_report([0, 0, 1, 1], {"a": [0.1, 0.4, 0.35, 0.8], "b": [0.2, 0.1, 0.9, 0.7]}).curves)
    ['a', 'b']
    """
    scores, predicted = _by_name(scores, "scores"), _by_name({} if predicted is None else predicted, "predicted")
    if not 1 <= len(scores) + len(predicted) <= MAX_MODELS:
        raise InputError(f"There are {len(scores) + len(predicted):,} models; give from 1 to {MAX_MODELS}.")
    if twice := [name for name in scores if name in predicted]:
        raise InputError(f"{excerpt(twice[0])} is given both as scores and as predicted labels; choose one.")
    normal_quantile(confidence)
    if max_fpr is not None:
        number_in("max_fpr", max_fpr, 0, 1, closed="]")
    samples = {name: read_samples(y_true, score, pos_label, sample_weight, name) for name, score in scores.items()}
    curves = {name: RocCurve.of(each) for name, each in samples.items()}
    has_variance = all(map(counts_samples, samples.values()))

    def describe(name: str, curve: RocCurve) -> dict[str, Any]:
        unknown = AucInterval(curve.auc, math.nan, math.nan, math.nan, confidence)
        auc = interval_of(curve, confidence) if has_variance else unknown
        row = {"name": name, "AUC": auc.value, "AUC_low": auc.low, "AUC_high": auc.high}
        row |= {"AUC_standard_error": auc.standard_error, "AP": PrCurve(curve.counts).average_precision()}
        if max_fpr is not None:
            row["partial_AUC"] = curve.partial_auc(fpr=(0, max_fpr))
            row["standardized"] = curve.partial_auc(fpr=(0, max_fpr), standardized=True)
        return row

    models = Table.of_rows([describe(name, curve) for name, curve in curves.items()])
    placed = {name: Placed(samples[name], curves[name]) for name in curves if has_variance and len(curves) > 1}
    pairs = [{"a": a, "b": b, **vars(placed[a].against(placed[b], confidence))} for a, b in combinations(placed, 2)]
    options: dict[str, Any] = {"pos_label": pos_label, "sample_weight": sample_weight}
    points = {
        name: curve.youden if threshold is None else confusion(y_true, scores[name], threshold, **options)
        for name, curve in curves.items()
    }
    return RocReport(
        curves=curves,
        points=points | {name: confusion(y_true, labels, **options) for name, labels in predicted.items()},
        models=models,
        comparisons=Table.of_rows(pairs),
        confidence=confidence,
        threshold=threshold,
        notes=tuple(_notes(models, has_variance)),
    )


def _notes(models: Table, has_variance: bool) -> Iterator[Note]:
    if not has_variance:
        yield Note("fractional-weights", "There are no intervals or tests: DeLong's method needs whole weights.")
    for model in models:
        name = excerpt(model["name"])
        if model["AUC"] < 0.5:
            yield Note(
                "below-chance",
                f"{name} has an AUC under 0.5: its lower scores are the positive ones. Check the positive class, "
                "or negate the scores.",
            )
        if model["AUC_standard_error"] == 0:
            yield Note("no-variance", f"DeLong's interval for {name} has no width, which understates the uncertainty.")
