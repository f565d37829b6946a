"""Precision-recall, ROC and FROC curves."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import StrMethodFormatter

from deteval._system.arrays import Floats
from deteval.analysis.miss_rate import Froc, FrocCurve
from deteval.analysis.outcomes import label_of
from deteval.binary import Confusion, PrCurve, RocCurve, RocReport
from deteval.engine.catalog import Id
from deteval.engine.result import Result
from deteval.exceptions import counted
from deteval.output.table import shown
from deteval.visual.charts import sampled_curves
from deteval.visual.plots.style import (
    MARKERS,
    NAME_LENGTH,
    UNIT,
    Models,
    axis,
    by_name,
    entry,
    expect,
    finish,
    next_style,
    text,
    thinned,
)
from deteval.visual.style import BLACK, FAINT, GREY, SERIES, class_names

ISO_F1 = (0.2, 0.4, 0.6, 0.8)
MAX_NAMED_IOUS = 12


def pr(
    models: Models[Result | PrCurve],
    class_: Id | None = None,
    *,
    iou: float | None = None,
    raw: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Plot precision against recall. The interpolated curve is bold.

    Args:
        models: A detector's result or a classifier's `pr_curve`, or several in a dictionary by name.
        class_: A class, by id or name. By default, the mean of the classes.
        iou: One of the protocol's IoU thresholds. By default 0.5, or else the first.
        raw: Also draw, thinly, the precision at each detection or score.
        ax: The Matplotlib axes to draw on. By default, those of a new figure.

    Returns:
        The axes that were drawn on.

    Raises:
        InputError: What is given is not of a kind that this plot draws, or `iou` or a class is not one of the result's.

    >>> import deteval
    >>> result = deteval.evaluate("fixtures/example/truth.json", "fixtures/example/predictions.json")
    >>> pr(result).get_title("left")
    'Mean of the classes at IoU 0.5'
    """
    named = by_name(models, Result, PrCurve)
    ax, title = _pr_axis(ax), "Precision and recall"
    for name, model in named.items():
        style = next_style(ax)
        if isinstance(model, PrCurve):
            table, figure = model.table, f"AP {shown(model.average_precision())}"
        else:
            sampled = sampled_curves(model, iou)
            title = f"{'Mean of the classes' if class_ is None else text(class_)} at {sampled.setting}"
            if class_ is None:
                ax.plot(sampled.recall, sampled.mean, label=entry(name, f"mAP {shown(sampled.mean_ap)}"), **style)
                continue
            label = label_of(model.matches.classes, class_)
            table, figure = model.pr_curve(class_, iou=iou), f"AP {shown(sampled.ap[label])}"
            title = f"{text(model.matches.classes.labels()[label])} at {sampled.setting}"
        ax.plot(*_envelope(table["recall"], table["interpolated"]), label=entry(name, figure), **style)
        if raw:
            points = thinned(table["recall"], table["precision"])
            ax.plot(*points, color=style["color"], linewidth=0.7, alpha=0.6, label="_raw")
    return finish(ax, title, "Recall", "Precision", legend="lower left", grid=None)


def pr_by_class(
    result: Result, classes: Iterable[Id] | None = None, *, iou: float | None = None, ax: Axes | None = None
) -> Axes:
    """Plot the interpolated precision-recall curve of every class, and their mean.

    Args:
        result: What `evaluate` or `Evaluator.compute` returned.
        classes: The classes to name and colour; the rest are grey. By default, the six with the most objects.
        iou: One of the protocol's IoU thresholds. By default 0.5, or else the first.
        ax: The Matplotlib axes to draw on. By default, those of a new figure.

    Returns:
        The axes that were drawn on.

    Raises:
        InputError: What is given is not of a kind that this plot draws, or `iou` or a class is not one of the result's.

    >>> import deteval
    >>> result = deteval.evaluate("fixtures/example/truth.json", "fixtures/example/predictions.json")
    >>> pr_by_class(result).get_title("left")
    'Precision and recall by class, with AP at IoU 0.5'
    """
    expect(result, Result)
    sampled, objects = sampled_curves(result, iou), result.curves.objects[:, 0]
    scored = np.flatnonzero(objects)
    commonest = np.sort(scored[np.argsort(-objects[scored], kind="stable")[: len(SERIES) - 1]])
    named = commonest if classes is None else result.matches.classes.select(classes, "class")
    ax, names = _pr_axis(ax), class_names(result.matches.classes, NAME_LENGTH)
    for label in named:
        figure = entry(text(names[label]), shown(sampled.ap[label]))
        ax.plot(sampled.recall, sampled.precision[label], label=figure, **next_style(ax))
    if len(rest := np.setdiff1d(scored, named)):
        lines = [np.column_stack([sampled.recall, sampled.precision[label]]) for label in rest]
        alpha = float(np.clip(2 / len(rest) ** 0.6, 0.02, 0.5))
        ax.add_collection(LineCollection(lines, colors=GREY, linewidths=0.6, alpha=alpha, zorder=1))
        ax.plot([], [], color=FAINT, linewidth=1, label=counted(len(rest), "other class"))
    if len(scored) > 1:
        ax.plot(sampled.recall, sampled.mean, color=BLACK, linewidth=2.8, label=f"mean ({shown(sampled.mean_ap)})")
    title = f"Precision and recall by class, with AP at {sampled.setting}"
    return finish(ax, title, "Recall", "Precision", legend="lower left", grid=None)


def pr_by_iou(result: Result, class_: Id | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot the interpolated precision-recall curve at each of the protocol's IoU thresholds.

    Args:
        result: What `evaluate` or `Evaluator.compute` returned.
        class_: A class, by id or name. By default, the mean of the classes.
        ax: The Matplotlib axes to draw on. By default, those of a new figure.

    Returns:
        The axes that were drawn on.

    Raises:
        InputError: The class is not one of the result's.

    >>> import deteval
    >>> result = deteval.evaluate("fixtures/example/truth.json", "fixtures/example/predictions.json")
    >>> pr_by_iou(result).get_title("left")
    'Mean of the classes by IoU, with AP'
    """
    expect(result, Result)
    label = None if class_ is None else label_of(result.matches.classes, class_)
    ax, ious = _pr_axis(ax), result.protocol.iou_thresholds
    step, name = -(-len(ious) // MAX_NAMED_IOUS), result.protocol.geometry_type.short_overlap_name()
    for number, iou in enumerate(ious):
        sampled = sampled_curves(result, iou)
        curve, ap = (sampled.mean, sampled.mean_ap) if label is None else (sampled.precision[label], sampled.ap[label])
        style: dict[str, Any] = next_style(ax) | {"color": colormaps["viridis"](0.85 * number / max(len(ious) - 1, 1))}
        ax.plot(sampled.recall, curve, label="_" if number % step else f"{name} {iou:g} ({shown(ap)})", **style)
    subject = "Mean of the classes" if label is None else text(result.matches.classes.labels()[label])
    title = f"{subject} by {result.protocol.geometry_type.overlap_name}, with AP"
    return finish(ax, title, "Recall", "Precision", legend="lower left", grid=None)


def roc(models: RocReport | Models[RocCurve | Confusion], *, ax: Axes | None = None) -> Axes:
    """Plot ROC curves with their AUC, over the diagonal of chance. A classifier that gives only labels is a point.

    Args:
        models: The result of `binary.roc_report`, `roc_curve` or `confusion`, or several in a dictionary by name.
        ax: The Matplotlib axes to draw on. By default, those of a new figure.

    Returns:
        The axes that were drawn on.

    Raises:
        InputError: What is given is not of a kind that this plot draws.

    >>> import deteval
    >>> roc(deteval.binary.roc_curve([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])).get_title("left")
    'ROC'
    """
    given: Any = {**models.points, **models.curves} if isinstance(models, RocReport) else models
    named, ax = by_name(given, RocCurve, Confusion), axis(ax)
    if not ax.lines:
        ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, linestyle=(0, (4, 4)))
        ax.text(0.62, 0.57, "chance", color=GREY, fontsize="small", rotation=45, ha="center", va="center")
    for name, model in named.items():
        style = next_style(ax)
        if isinstance(model, RocCurve):
            ax.plot(*thinned(model.fpr, model.tpr), label=entry(name, f"AUC {shown(model.auc)}"), **style)
        else:
            marker = MARKERS[sum(line.get_marker() != "None" for line in ax.lines) % len(MARKERS)]
            figure = entry(name, f"TPR {shown(model.tpr)}, FPR {shown(model.fpr)}")
            ax.plot(*model.roc_point, marker, color=style["color"], markersize=7, clip_on=False, zorder=3, label=figure)
    ax.set(xlim=UNIT, ylim=UNIT, aspect="equal")
    return finish(ax, "ROC", "False positive rate", "True positive rate", legend="lower right", inside=len(SERIES))


def froc(models: Models[Froc | FrocCurve], *, ax: Axes | None = None) -> Axes:
    """Plot recall against false positives per image.

    Args:
        models: `analysis.froc`'s result or one of its curves, or several in a dictionary by name.
        ax: The Matplotlib axes to draw on. By default, those of a new figure.

    Returns:
        The axes that were drawn on.

    Raises:
        InputError: What is given is not of a kind that this plot draws.

    >>> import deteval
    >>> result = deteval.evaluate("fixtures/example/truth.json", "fixtures/example/predictions.json")
    >>> froc(deteval.analysis.froc(result)).get_title("left")
    'FROC'
    """
    curves, ax = _froc_curves(models), axis(ax)
    for name, curve in curves.items():
        figure = entry(name, f"recall {shown(float(curve.recall_at(1)))} at 1 per image")
        ax.step(*_held(curve), where="post", label=figure, **next_style(ax))
    ax.set(ylim=UNIT)
    return finish(_fppi_axis(ax), "FROC", "False positives per image", "Recall", legend="lower right")


def miss_rate(models: Models[Froc | FrocCurve], *, ax: Axes | None = None) -> Axes:
    """Plot the miss rate against false positives per image, on logarithmic axes, with its log average.

    Args:
        models: `analysis.froc`'s result or one of its curves, or several in a dictionary by name.
        ax: The Matplotlib axes to draw on. By default, those of a new figure.

    Returns:
        The axes that were drawn on.

    Raises:
        InputError: What is given is not of a kind that this plot draws.

    >>> import deteval
    >>> result = deteval.evaluate("fixtures/example/truth.json", "fixtures/example/predictions.json")
    >>> miss_rate(deteval.analysis.froc(result)).get_title("left")
    'Miss rate'
    """
    curves, ax = _froc_curves(models), axis(ax)
    for name, curve in curves.items():
        fppi, recall = _held(curve)
        figure = entry(name, f"log-average {shown(curve.log_average_miss_rate)}")
        ax.step(fppi, 1 - recall, where="post", label=figure, **next_style(ax))
    heights = np.concatenate([np.asarray(line.get_ydata(), float) for line in ax.lines])
    lowest = 0.9 * heights[heights > 0].min(initial=0.2)
    ax.set(ylim=(lowest, 1.05), yscale="log")
    ticks = [tick for tick in (0.0001, 0.001, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1) if tick >= lowest]
    ax.set_yticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.set_yticks([], minor=True)
    return finish(_fppi_axis(ax), "Miss rate", "False positives per image", "Miss rate", legend="lower left")


def _pr_axis(ax: Axes | None) -> Axes:
    """An axis with the lines of equal F1, which are drawn once."""
    ax = axis(ax)
    for f1 in () if ax.lines else ISO_F1:
        recall = np.linspace(f1 / (2 - f1), 1, 100)
        ax.plot(recall, f1 * recall / (2 * recall - f1), color=FAINT, linewidth=0.7, zorder=0)
        ax.text(1, f1 / (2 - f1) + 0.01, f"F1 {f1:g}", color=GREY, fontsize="x-small", ha="right", va="bottom")
    ax.set(xlim=UNIT, ylim=UNIT)
    return ax


def _envelope(recall: Floats, precision: Floats) -> tuple[Floats, Floats]:
    """The corners of the steps, from recall 0 to the drop at the last recall."""
    recall, precision = thinned(recall, precision)
    return np.append(0, np.repeat(recall, 2)), np.append(np.repeat(precision, 2), 0)


def _froc_curves(models: Any) -> Mapping[str, FrocCurve]:
    named = by_name(models, Froc, FrocCurve)
    return {name: each.curve() if isinstance(each, Froc) else each for name, each in named.items()}


def _held(curve: FrocCurve) -> tuple[Floats, Floats]:
    """The curve, continued to a budget of 10: recall stays where it is once the detections run out."""
    fppi, recall = thinned(curve.fppi, curve.recall, log=True)
    return np.append(fppi, max(fppi[-1], 10)), np.append(recall, recall[-1])


def _fppi_axis(ax: Axes) -> Axes:
    ax.set(xscale="log", xlim=(0.01, max(np.max(line.get_xdata()) for line in ax.lines)))
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    return ax
