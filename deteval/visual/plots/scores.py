"""Plots that have the score on their horizontal axis."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from deteval._system.arrays import Floats
from deteval.analysis.outcomes import Tally, label_of, setting
from deteval.analysis.reliability import Calibration
from deteval.binary import PrCurve, RocCurve
from deteval.binary.sweep import Sweep
from deteval.engine.catalog import Id
from deteval.engine.result import Result
from deteval.output.table import shown
from deteval.visual.charts import counts_at, rates_of
from deteval.visual.plots.style import COLUMNS, UNIT, Models, axis, by_name, entry, expect, finish, next_style, text
from deteval.visual.style import BLACK, BLUE, GREY, VERMILION

Scored = Result | RocCurve | PrCurve
LOPSIDED = 30  # when one class's tallest bar is this many times the other's, counts go on a logarithmic axis


class _Scores(NamedTuple):
    sweep: Sweep
    positives: float
    subject: str  # the end of a title

    @classmethod
    def of(cls, model: Scored, class_: Id | None, iou: float | None, size: str) -> "_Scores":
        expect(model, Result, RocCurve, PrCurve)
        if not isinstance(model, Result):
            return cls(model.counts, float(model.counts.tp[-1]), "")
        tally = Tally(model, iou, size)
        label = None if class_ is None else label_of(tally.classes, class_)
        name = "all classes" if label is None else text(tally.classes.labels()[label])
        return cls(
            tally.sweep(label), tally.totals(label)[0], f": {name} at {setting(tally.geometry, tally.iou, size)}"
        )

    def steps(self, count: int) -> Floats:
        """Equal steps over the finite scores."""
        thresholds = self.sweep.thresholds
        ends = np.append(thresholds[:3], thresholds[-2:])
        low, high = (ends.min(), ends.max()) if len(ends := ends[np.isfinite(ends)]) else (0, 1)
        return np.linspace(low, high, count) if low < high else np.linspace(low - 0.5, high + 0.5, count)


def score_histogram(
    model: Scored,
    class_: Id | None = None,
    *,
    threshold: float | None = None,
    iou: float | None = None,
    size: str = "all",
    bins: int = 30,
    ax: Axes | None = None,
) -> Axes:
    """Plot the scores of a classifier's two classes, or of a detector's true and false positives.

    Args:
        model: A detector's result, or a classifier's ROC or precision-recall curve.
        class_: A class, by id or name. By default, all together.
        threshold: A confidence threshold to mark. For a ROC curve it is by default that of the best Youden's index.
        iou: One of the protocol's IoU thresholds. By default 0.5, or else the first.
        size: One of the protocol's size ranges, such as "small".
        bins: The number of bars.
        ax: The Matplotlib axes to draw on. By default, those of a new figure.

    Returns:
        The axes that were drawn on.

    Raises:
        InputError: What is given is not of a kind that this plot draws, or `iou`, `size` or the class is not one of the
            result's.

    >>> import deteval
    >>> result = deteval.evaluate("fixtures/example/truth.json", "fixtures/example/predictions.json")
    >>> score_histogram(result).get_title("left")
    'Scores: all classes at IoU 0.5'
    """
    scores, ax = _Scores.of(model, class_, iou, size), axis(ax)
    edges = scores.steps(bins + 1)
    _, tp, fp = counts_at(scores.sweep, np.append(edges[:-1], np.inf))
    names = ("false positives", "true positives") if isinstance(model, Result) else ("negatives", "positives")
    tallest = []
    for name, reached, colour, hatch in zip(names, (fp, tp), (VERMILION, BLUE), ("////", None), strict=True):
        counts = reached[:-1] - reached[1:]
        look: dict[str, Any] = dict(
            facecolor=(colour, 0.1 if hatch else 0.45), edgecolor=colour, hatch=hatch, linewidth=1
        )
        ax.stairs(counts, edges, fill=True, label=f"{name} ({counts.sum():,.10g})", **look)
        tallest.append(counts.max())
    if max(tallest) > LOPSIDED * min(tallest) > 0:
        ax.set_yscale("log")
    _mark(ax, model.youden.threshold if threshold is None and isinstance(model, RocCurve) else threshold)
    return finish(ax, f"Scores{scores.subject}", "Score", "Count", legend="best", grid="y")


def rates(
    model: Scored,
    class_: Id | None = None,
    *,
    threshold: float | None = None,
    iou: float | None = None,
    size: str = "all",
    ax: Axes | None = None,
) -> Axes:
    """Plot precision, recall and F1 against the confidence threshold.

    Args:
        model: A detector's result, or a classifier's ROC or precision-recall curve.
        class_: A class, by id or name. By default, all together.
        threshold: A confidence threshold to mark.
        iou: One of the protocol's IoU thresholds. By default 0.5, or else the first.
        size: One of the protocol's size ranges, such as "small".
        ax: The Matplotlib axes to draw on. By default, those of a new figure.

    Returns:
        The axes that were drawn on.

    Raises:
        InputError: What is given is not of a kind that this plot draws, or `iou`, `size` or the class is not one of the
            result's.

    >>> import deteval
    >>> result = deteval.evaluate("fixtures/example/truth.json", "fixtures/example/predictions.json")
    >>> rates(result, threshold=0.5).get_title("left")
    'Rates by confidence threshold: all classes at IoU 0.5'
    """
    scores, ax = _Scores.of(model, class_, iou, size), axis(ax)
    steps, tp, fp = counts_at(scores.sweep, scores.steps(COLUMNS))
    for name, values in rates_of(tp, fp, scores.positives).items():
        ax.plot(steps, values, label=name, **next_style(ax))
    _mark(ax, threshold)
    ax.set(ylim=UNIT)
    return finish(
        ax, f"Rates by confidence threshold{scores.subject}", "Lowest score kept", "Rate", legend="lower center"
    )


def reliability(models: Models[Calibration], *, ax: Axes | None = None) -> Axes:
    """Plot each bin's precision against its mean score. A point's area grows with its detections.

    Args:
        models: `analysis.calibration`'s result, or several in a dictionary by name.
        ax: The Matplotlib axes to draw on. By default, those of a new figure.

    Returns:
        The axes that were drawn on.

    Raises:
        InputError: What is given is not of a kind that this plot draws.

    >>> import deteval
    >>> result = deteval.evaluate("fixtures/example/truth.json", "fixtures/example/predictions.json")
    >>> reliability(deteval.analysis.calibration(result)).get_title("left")
    'Reliability at IoU 0.5'
    """
    named, ax = by_name(models, Calibration), axis(ax)
    if not ax.lines:
        ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, linestyle=(0, (4, 4)))
        ax.text(0.97, 0.03, "overconfident", color=GREY, fontsize="small", ha="right")
    for name, found in named.items():
        bins, style = found.bins.take(found.bins["detections"] > 0), next_style(ax)
        ax.plot(bins["mean_score"], bins["precision"], label=entry(name, f"ECE {shown(found.ece)}"), **style)
        areas = 12 + 120 * bins["detections"] / bins["detections"].max(initial=1)
        ax.scatter(bins["mean_score"], bins["precision"], areas, color=style["color"], zorder=3, clip_on=False)
    ax.set(xlim=UNIT, ylim=UNIT, aspect="equal")
    title = f"Reliability at {setting(found.geometry, found.iou)}"
    return finish(ax, title, "Mean score", "Precision", legend="upper left")


def _mark(ax: Axes, threshold: float | None) -> None:
    if threshold is not None and np.isfinite(threshold):
        ax.axvline(threshold, color=BLACK, linewidth=1, linestyle=":", label=f"threshold {threshold:.4g}")
