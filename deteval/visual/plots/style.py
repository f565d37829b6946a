"""What every plot shares: the axis, the look of its lines, and the handling of users' text."""

from collections.abc import Mapping
from functools import cache
from typing import Any, TypeAlias, TypeVar

import numpy as np
from matplotlib import font_manager, rcParams
from matplotlib.axes import Axes
from matplotlib.text import Text

from deteval._system.arrays import Floats
from deteval.exceptions import InputError
from deteval.visual.fonts import legible, runs
from deteval.visual.style import FAINT, SERIES, shortened

Model = TypeVar("Model")
Models: TypeAlias = Model | Mapping[str, Model]

SIZE = (6.4, 4.8)  # inches
NAME_LENGTH = 32
COLUMNS = 2000  # more than a printed plot has dots across
DASHES = ("-", "--", "-.", ":")
MARKERS = "osD^vPX"
UNIT = (-0.01, 1.01)  # leaves room for a line along the edge
MAX_INSIDE = 3  # a longer legend would hide the curves


def axis(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=SIZE, layout="constrained")[1]
    return ax


def by_name(models: Any, *kinds: type) -> dict[str, Any]:
    """One model has the empty name."""
    named = {text(name): each for name, each in models.items()} if isinstance(models, Mapping) else {"": models}
    if isinstance(models, Mapping) and len(named) < len(models):
        named = {f"{number}. {text(name)}": each for number, (name, each) in enumerate(models.items(), 1)}
    if not named:
        raise InputError("There is nothing to plot: the dictionary of models is empty.")
    for each in named.values():
        expect(each, *kinds)
    return named


def expect(given: Any, *kinds: type) -> None:
    if not isinstance(given, kinds):
        wanted = " or ".join(kind.__name__ for kind in kinds)
        raise InputError(f"This plot shows a {wanted}, not a {type(given).__name__}. See docs/plots.md.")


def text(name: object, most: int = NAME_LENGTH + 24) -> str:
    """A user's name as a label. Matplotlib would typeset what lies between dollars, and hide a leading underscore."""
    label = legible(shortened(name, most)).replace("$", r"\$")
    return "\u200a" + label if label.startswith("_") else label


def entry(name: str, figure: str) -> str:
    return f"{name} ({figure})" if name else figure


def next_style(ax: Axes) -> dict[str, Any]:
    """A colour and a dash that the axis's named lines do not have yet."""
    count = sum(not str(line.get_label()).startswith("_") for line in ax.lines)
    return dict(color=SERIES[count % len(SERIES)], linestyle=DASHES[count % len(DASHES)], linewidth=1.8)


def thinned(x: Floats, y: Floats, *, log: bool = False) -> tuple[Floats, Floats]:
    """A curve over rising x that looks the same, by keeping the ends and the extremes of each narrow column."""
    if len(x) <= 4 * COLUMNS:
        return x, y
    least = x[min(int(x.searchsorted(0, "right")), len(x) - 1)]
    edges = np.geomspace(least, x[-1], COLUMNS) if log and least > 0 else np.linspace(x[0], x[-1], COLUMNS)
    first = np.unique(np.append(0, x.searchsorted(edges[:-1])))
    last = np.append(first[1:], len(x)) - 1
    low, high, is_rising = np.minimum.reduceat(y, first), np.maximum.reduceat(y, first), y[first] <= y[last]
    heights = y[first], np.where(is_rising, low, high), np.where(is_rising, high, low), y[last]
    return x[np.column_stack([first, first, last, last]).ravel()], np.column_stack(heights).ravel()


def finish(
    ax: Axes, title: str, x: str, y: str, *, legend: str | None = None, inside: int = MAX_INSIDE, grid: Any = "both"
) -> Axes:
    ax.set(xlabel=x, ylabel=y, axisbelow=True)
    ax.set_title(
        title, loc="left", fontsize="medium", fontweight="bold" if title.isascii() else "normal"
    )  # as fonts allow
    ax.spines[["top", "right"]].set_visible(False)
    if grid:
        ax.grid(axis=grid, color=FAINT, linewidth=0.5, alpha=0.6)
    if legend and (labels := ax.get_legend_handles_labels()[1]):
        outside = dict(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, borderaxespad=0)
        place: dict[str, Any] = dict(loc=legend, edgecolor=FAINT) if len(labels) <= inside else outside
        ax.legend(fontsize="small", handlelength=2.6, **place)
    for each in ax.findobj(Text):
        if not each.get_text().isascii():
            families = dict.fromkeys(_family(path) for _, path in runs(each.get_text()))
            each.set_fontfamily([*rcParams["font.family"], *families])
    return ax


@cache
def _family(path: str) -> str:
    font_manager.fontManager.addfont(path)  # its own list is from the day that it was first run
    return str(font_manager.fontManager.ttflist[-1].name)
