"""A model's numbers as the page's script reads them, rounded as they are shown."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from deteval._system.arrays import Floats
from deteval.analysis.breakdown import KINDS, TOTALS
from deteval.analysis.compare import Comparison
from deteval.analysis.confusion import BACKGROUND
from deteval.visual.charts import rates_of
from deteval.visual.report.study import Study


def rounded(values: ArrayLike) -> list[float | None]:
    """Python's `round` agrees with how numbers print everywhere else; NumPy's may not, at a tie."""
    return [round(value, 3) if value == value else None for value in np.asarray(values, float).tolist()]


def listed_classes(study: Study, most: int) -> NDArray[np.intp]:
    """The classes that have objects or detections. Of too many, those with the most objects."""
    labels = np.flatnonzero(study.objects + study.result.per_class["detections"])
    return np.sort(labels[np.argsort(-study.objects[labels], kind="stable")[:most]])


def figures_of(study: Study, comparison: Comparison | None, most_classes: int) -> dict[str, Any]:
    result, breakdown, (tp, fp) = study.result, study.breakdown, study.counts
    labels, kinds = listed_classes(study, most_classes), (*KINDS, *TOTALS)
    table, spread, estimate = result.per_class, study.intervals.per_class, study.intervals.metrics["mAP"]
    columns = {"AP": table["AP"], "low": spread["low"], "high": spread["high"], "APat": study.curves.ap}
    if comparison:
        changes = np.full(len(table), np.nan)
        changes[result.matches.classes.locate(comparison.per_class["id"])] = comparison.per_class["difference"]
        columns["change"] = changes
    costs = np.column_stack([breakdown.per_class[kind] for kind in kinds])
    counts = np.column_stack([breakdown.per_class_counts[kind] for kind in kinds])
    figures = np.column_stack(list(columns.values()))
    overall = [estimate.value, estimate.low, estimate.high, study.curves.mean_ap]
    overall += [comparison.metrics["mAP"].value] if comparison else []

    def row(objects: int, hits: Floats, false_positives: Floats, curve: Floats) -> dict[str, Any]:
        tallies = {"TP": hits, "FP": false_positives, "FN": objects - hits}
        return {
            "objects": int(objects),
            "curve": rounded(curve),
            **{name: values.astype(np.int64).tolist() for name, values in tallies.items()},
            **{name: rounded(values) for name, values in rates_of(hits, false_positives, objects).items()},
        }

    return {
        "name": study.name,
        "steps": study.steps.tolist(),
        "step": int(study.steps.searchsorted(study.score)),
        "recallGrid": rounded(study.curves.recall),
        "all": {
            "name": "All classes",
            **dict(zip(columns, rounded(overall), strict=True)),
            **row(study.objects.sum(), tp.sum(axis=0), fp.sum(axis=0), study.curves.mean),
            "costs": rounded(list(breakdown.costs.values())),
            "counts": list(breakdown.counts.values()),
        },
        "classes": [
            {
                "label": label,
                "name": study.names[label],
                **dict(zip(columns, rounded(figures[label]), strict=True)),
                **row(study.objects[label], tp[label], fp[label], study.curves.precision[label]),
                "costs": rounded(costs[label]),
                "counts": counts[label].tolist(),
            }
            for label in labels.tolist()
        ],
        "reliability": _reliability(study),
    }


def _reliability(study: Study) -> dict[str, Any] | None:
    if not study.calibration:
        return None
    bins = study.calibration.bins.take(study.calibration.bins["detections"] > 0)
    points = {name: rounded(bins[name]) for name in ("mean_score", "precision")}
    return {**points, "detections": bins["detections"].tolist()}


def matrix_rows(study: Study) -> list[dict[str, Any]]:
    """The rows of the confusion matrix that the page shows. The background's label is -1."""
    if not study.matrix:
        return []
    chosen, counts, totals = study.matrix
    labels, names = [*chosen[:-1].tolist(), -1], [*(study.names[label] for label in chosen[:-1]), BACKGROUND]
    return [
        {"label": label, "name": name, "counts": row.tolist(), "shares": (row / max(total, 1)).round(2).tolist()}
        for label, name, row, total in zip(labels, names, counts, totals, strict=True)
    ]
