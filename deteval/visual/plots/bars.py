"""Bar charts, and the confusion matrix."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from deteval.analysis.breakdown import KINDS, ErrorBreakdown
from deteval.analysis.compare import Comparison
from deteval.analysis.confusion import BACKGROUND, ConfusionMatrix
from deteval.analysis.explain import Explanation, Overview
from deteval.analysis.intervals import Intervals
from deteval.binary import Confusion
from deteval.binary.delong import percent
from deteval.engine.catalog import Catalog
from deteval.engine.result import Result
from deteval.engine.summary import Summary
from deteval.output.table import Table, shown
from deteval.visual.charts import most_confused
from deteval.visual.plots.style import MARKERS, NAME_LENGTH, UNIT, Models, axis, by_name, expect, finish, text
from deteval.visual.style import BLUE, GREY, SERIES, VERMILION, class_names

MAX_NAMED = 30  # rows; beyond it the classes become a curve over their rank
HATCHES = (None, "////", "....", "xxxx")


def class_ap(models: Models[Result | Summary | Intervals], *, ax: Axes | None = None) -> Axes:
    """Plot each class's AP, best first.

    The first model sets the order. More than 30 classes are drawn over their rank, and only a few are named.

    Args:
        models: A result or its `Intervals`, or several in a dictionary by name.
        ax: The Matplotlib axes to draw on. By default, those of a new figure.

    Returns:
        The axes that were drawn on.

    Raises:
        InputError: What is given is not of a kind that this plot draws.

    >>> import deteval
    >>> result = deteval.evaluate("fixtures/example/truth.json", "fixtures/example/predictions.json")
    >>> class_ap(result).get_title("left")
    'AP by class'
    """
    named, ax = by_name(models, Result, Summary, Intervals), axis(ax)
    first = next(iter(named.values()))
    _dots(ax, {name: each.per_class for name, each in named.items()}, "AP", "AP", UNIT)
    spread = f", with {percent(first.bootstrap.confidence)} intervals" if isinstance(first, Intervals) else ""
    return finish(ax, f"AP by class{spread}", ax.get_xlabel(), ax.get_ylabel(), legend="best")


def differences(comparisons: Models[Comparison], *, ax: Axes | None = None) -> Axes:
    """Plot each class's change in AP from the baseline, with its interval.

    Args:
        comparisons: `compare`'s result, or several in a dictionary by name.
        ax: The Matplotlib axes to draw on. By default, those of a new figure.

    Returns:
        The axes that were drawn on.

    Raises:
        InputError: What is given is not of a kind that this plot draws.

    >>> import deteval
    >>> result = deteval.evaluate("fixtures/example/truth.json", "fixtures/example/predictions.json")
    >>> differences(deteval.compare(result, result, resamples=100)).get_title("left")
    'b minus a'
    """
    named, ax = by_name(comparisons, Comparison), axis(ax)
    tables = {name: each.per_class for name, each in named.items()}
    is_ranked = _dots(ax, tables, "difference", "Difference in AP", None)
    (ax.axhline if is_ranked else ax.axvline)(0, color=GREY, linewidth=0.8)
    a, b = (text(name, NAME_LENGTH) for name in next(iter(named.values())).names)
    title = f"{b} minus {a}" if len(named) == 1 else f"Differences from {a}"
    return finish(ax, title, ax.get_xlabel(), ax.get_ylabel(), legend="best" if len(named) > 1 else None)


def error_breakdown(models: Models[ErrorBreakdown], *, ax: Axes | None = None) -> Axes:
    """Plot the mAP that fixing each kind of error would add.

    Args:
        models: `analysis.error_breakdown`'s result, or several in a dictionary by name.
        ax: The Matplotlib axes to draw on. By default, those of a new figure.

    Returns:
        The axes that were drawn on.

    Raises:
        InputError: What is given is not of a kind that this plot draws.

    >>> import deteval
    >>> result = deteval.evaluate("fixtures/example/truth.json", "fixtures/example/predictions.json")
    >>> error_breakdown(deteval.analysis.error_breakdown(result)).get_title("left")
    'What each kind of error costs at IoU 0.5'
    """
    named, ax = by_name(models, ErrorBreakdown), axis(ax)
    height = 0.75 / len(named)
    for number, (name, found) in enumerate(named.items()):
        rows = np.arange(len(found.costs)) + (number - (len(named) - 1) / 2) * height
        rows[len(KINDS) :] += 0.5
        look: dict[str, Any] = dict(color=SERIES[number % len(SERIES)], hatch=HATCHES[number % len(HATCHES)])
        bars = ax.barh(rows, np.nan_to_num(list(found.costs.values())), height, label=name, edgecolor="white", **look)
        figures = [f"{shown(cost)}  ({found.counts[kind]:,})" for kind, cost in found.costs.items()]
        ax.bar_label(bars, figures, padding=3, fontsize="small" if len(named) < 3 else "xx-small")
    names = [kind if kind in KINDS else f"all {kind}" for kind in found.costs]
    ax.set_yticks([row + 0.5 * (row >= len(KINDS)) for row in range(len(names))], names)
    ax.yaxis.set_inverted(True)
    ax.margins(x=0.3)
    if not ax.dataLim.width:  # nothing costs anything, and Matplotlib would centre the axis on 0
        ax.set_xlim(0, 1)
    title = f"What each kind of error costs at {found.outcomes.setting}"
    return finish(ax, title, "mAP gained by fixing only these (and their number)", "", legend="best", grid="x")


def explanation(found: Explanation | Overview, *, ax: Axes | None = None) -> Axes:
    """Plot the steps from one protocol's mAP to another's, or the mAP under each protocol.

    Args:
        found: `explain`'s result.
        ax: The Matplotlib axes to draw on. By default, those of a new figure.

    Returns:
        The axes that were drawn on.

    Raises:
        InputError: What is given is not of a kind that this plot draws.

    >>> import deteval
    >>> found = deteval.explain("fixtures/example/truth.json", "fixtures/example/predictions.json")
    >>> explanation(found).get_title("left")
    'The same detections under each protocol'
    """
    expect(found, Explanation, Overview)
    ax = axis(ax)
    if isinstance(found, Overview):
        values = found.scores["mAP"]
        bars = ax.barh(range(len(values)), np.nan_to_num(values), 0.7, color=BLUE)
        ax.bar_label(bars, list(map(shown, values)), padding=3)
        _name_rows(ax, found.scores["protocol"])
        ax.margins(x=0.12)
        return finish(ax, "The same detections under each protocol", "mAP", "", grid="x")

    steps = found.steps.take(found.steps["effect"] != 0)
    levels, last = np.append(found.start_map, steps["mAP"]), len(steps) + 1
    ax.vlines(levels, np.arange(last), np.arange(last) + 1, color=GREY, linewidth=0.8, zorder=1)
    colours = [BLUE if effect > 0 else VERMILION for effect in steps["effect"]]
    ax.barh(np.arange(1, last), steps["effect"], 0.6, left=levels[:-1], color=colours)
    ax.plot([found.start_map, found.end_map], [0, last], "o", color="black")
    figures = [f"{found.start_map:.4f}", *(f"{effect:+.4f}" for effect in steps["effect"]), f"{found.end_map:.4f}"]
    ends = [found.start_map, *np.maximum(levels[:-1], levels[1:]), found.end_map]
    for row, (figure, end) in enumerate(zip(figures, ends, strict=True)):
        ax.annotate(figure, (end, row), (6, 0), textcoords="offset points", va="center", fontsize="small")
    document = found.to_dict()
    _name_rows(ax, [document["from"]["protocol"], *steps["rule"], document["to"]["protocol"]])
    ax.use_sticky_edges = False
    ax.margins(x=0.18)
    ax.locator_params("x", nbins=6)
    return finish(ax, f"A gap of {found.gap:+.4f}, a rule at a time", "mAP", "", grid="x")


def _name_rows(ax: Axes, names: Sequence[str]) -> None:
    ax.set_yticks(range(len(names)), list(map(text, names)), fontsize="small" if len(names) > 15 else None)
    ax.set_ylim(max(len(names), 1) - 0.4, -0.6)


def _dots(ax: Axes, tables: Mapping[str, Table], column: str, meaning: str, limits: tuple[float, float] | None) -> bool:
    """Draw a column of each table by class. Returns whether there were too many classes to name each."""
    first = next(iter(tables.values()))
    order = np.argsort(-first[column], kind="stable")[: np.count_nonzero(~np.isnan(first[column]))]
    classes = Catalog(first["id"], first["name"]).take(order)
    names, is_ranked = class_names(classes, NAME_LENGTH), len(order) > MAX_NAMED
    for number, (name, table) in enumerate(tables.items()):
        rows, colour = Catalog(table["id"]).locate(classes.ids), SERIES[number % len(SERIES)]
        value, low, high = (
            np.append(table.columns.get(key, np.full(len(table), np.nan)), np.nan)[rows]
            for key in (column, "low", "high")
        )
        places = np.arange(len(order)) + (number - (len(tables) - 1) / 2) * 0.6 / len(tables)
        marker = MARKERS[number % len(MARKERS)]
        if is_ranked:
            ax.vlines(places + 1, low, high, color=colour, alpha=0.25, linewidth=np.clip(200 / len(order), 0.3, 2))
            ax.plot(places + 1, value, marker, color=colour, markersize=3 if len(order) < 200 else 1.2, label=name)
        else:
            ax.hlines(places, low, high, color=colour, linewidth=1.4)
            ax.plot(value, places, marker, color=colour, markersize=5, clip_on=False, label=name)
    if is_ranked:
        named = np.linspace(0, len(order) - 1, 12).round().astype(int)
        labels = [f"{text(names[place], 20)} ({place + 1:,})" for place in named]
        ax.set_xticks(named + 1, labels, rotation=40, ha="right", rotation_mode="anchor", fontsize="small")
        ax.set(xlabel=f"{len(order):,} classes by rank", ylabel=meaning, ylim=limits)
    else:
        _name_rows(ax, names)
        ax.set(xlabel=meaning, xlim=limits)
    return is_ranked


def confusion_matrix(found: ConfusionMatrix | Confusion, *, most: int = 15, ax: Axes | None = None) -> Axes:
    """Plot a detector's or a classifier's counts, shaded by their share of the row.

    Args:
        found: The result of `analysis.confusion_matrix` or of `binary.confusion`.
        most: Of more classes than this, those in the largest confusions are shown.
        ax: The Matplotlib axes to draw on. By default, those of a new figure.

    Returns:
        The axes that were drawn on.

    Raises:
        InputError: What is given is not of a kind that this plot draws.

    >>> import deteval
    >>> result = deteval.evaluate("fixtures/example/truth.json", "fixtures/example/predictions.json")
    >>> confusion_matrix(deteval.analysis.confusion_matrix(result)).get_title("left")
    'Confusion at IoU 0.5 and scores from 0.25'
    """
    expect(found, ConfusionMatrix, Confusion)
    ax = axis(ax)
    if isinstance(found, Confusion):
        counts = np.array([[found.tp, found.fn], [found.fp, found.tn]])
        names, totals = ["positive", "negative"], counts.sum(axis=1)
        title = "Confusion" + ("" if found.threshold is None else f" at a threshold of {found.threshold:.4g}")
    else:
        chosen, counts, totals = most_confused(found, most)
        every = [*class_names(found.classes, 20), BACKGROUND]
        names, title = [text(every[label]) for label in chosen], found.title.removesuffix(":")
        if len(chosen) < len(every):
            title += f"\n{len(chosen) - 1} of {len(every) - 1:,} classes: the most confused"
    shares = counts / np.where(totals > 0, totals, 1)[:, None]
    image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="Share of the row", shrink=0.8)
    size = min(10, 104 / len(names))
    for row, column in np.argwhere(counts):
        count, colour = counts[row, column], "white" if shares[row, column] > 0.55 else "black"
        figure = EngFormatter(sep="")(float(f"{count:.2g}")) if count >= 1000 and len(names) > 8 else f"{count:.10g}"
        ax.text(column, row, figure, ha="center", va="center", color=colour, fontsize=size)
    ticks = range(len(names))
    slant: dict[str, Any] = dict(rotation=40, ha="right", rotation_mode="anchor") if len("".join(names)) > 36 else {}
    ax.set_xticks(ticks, names, fontsize=min(10, size + 2), **slant)
    ax.set_yticks(ticks, names, fontsize=min(10, size + 2))
    return finish(ax, title, "Predicted", "True", grid=None)
