"""The plots that each command saves under `--plot`, by file name."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from deteval._system.files import replacing
from deteval.analysis.compare import Comparison
from deteval.analysis.errors import ErrorAnalysis
from deteval.analysis.explain import Explanation, Overview
from deteval.analysis.image_level import ImageRoc
from deteval.analysis.intervals import Intervals
from deteval.analysis.miss_rate import Froc
from deteval.analysis.rates import Rates
from deteval.binary import PrCurve, RocReport
from deteval.engine.result import Result
from deteval.visual import plots
from deteval.visual.plots.style import NAME_LENGTH, SIZE
from deteval.visual.style import SERIES, class_names

Plots = Iterator[tuple[str, Callable[..., Any]]]

MAX_OWN_FILES = 12  # classes or models that get a plot to themselves
DPI = 200


def save(named: Plots, folder: Path, file_format: str) -> list[Path]:
    paths = []
    for name, plot in named:
        figure = Figure(SIZE, layout="constrained")
        plot(ax=figure.add_subplot())
        paths.append(folder / f"{name}.{file_format}")
        with replacing(paths[-1]) as draft, rc_context({"pdf.fonttype": 42}):  # publishers refuse Type 3 fonts
            figure.savefig(draft, format=file_format, dpi=DPI, bbox_inches="tight")
    return paths


def _file_name(number: int, name: object) -> str:
    """The number keeps apart the names that differ only in what is dropped, or in letter case."""
    return "-".join([str(number), *re.findall(r"\w+", str(name)[:40])])


def _commonest(counts: Any, most: int) -> list[int]:
    return sorted(np.argsort(-counts, kind="stable")[: min(most, np.count_nonzero(counts))].tolist())


def of_eval(result: Result, intervals: Intervals | None) -> Plots:
    yield "pr-by-class", partial(plots.pr_by_class, result)
    yield "pr-by-iou", partial(plots.pr_by_iou, result)
    yield "class-ap", partial(plots.class_ap, intervals or result)
    classes = result.matches.classes
    for label in _commonest(result.curves.objects[:, 0], MAX_OWN_FILES):
        yield f"pr-{_file_name(label + 1, classes.labels()[label])}", partial(plots.pr, result, classes.ids[label])


def of_thresholds(result: Result, rates: Rates, froc: Froc | None, image_level: ImageRoc | None) -> Plots:
    options: dict[str, Any] = dict(iou=rates.iou, size=rates.size)
    classes = result.matches.classes
    yield "rates", partial(plots.rates, result, threshold=rates.overall["cutoff"], **options)
    yield "scores", partial(plots.score_histogram, result, threshold=rates.overall["cutoff"], **options)
    for label in _commonest(rates.per_class["objects"], MAX_OWN_FILES):
        plot = partial(plots.rates, result, classes.ids[label], threshold=rates.per_class["cutoff"][label], **options)
        yield f"rates-{_file_name(label + 1, classes.labels()[label])}", plot
    if froc:
        yield "froc", partial(plots.froc, froc)
        yield "miss-rate", partial(plots.miss_rate, froc)
    if image_level:
        table, names = image_level.per_class, class_names(classes, NAME_LENGTH)
        if labels := _commonest(table["positives"] * ~np.isnan(table["AUC"]), len(SERIES)):
            yield "image-roc", partial(plots.roc, {names[k]: image_level.curve(classes.ids[k]) for k in labels})


def of_errors(found: ErrorAnalysis) -> Plots:
    yield "error-breakdown", partial(plots.error_breakdown, found.breakdown)
    if found.confusion:
        yield "confusion", partial(plots.confusion_matrix, found.confusion)
    if found.calibration:
        yield "reliability", partial(plots.reliability, found.calibration)


def of_compare(models: Mapping[str, Any], comparisons: list[Comparison]) -> Plots:
    if results := {name: model for name, model in models.items() if isinstance(model, Result)}:
        yield "pr", partial(plots.pr, results)
        yield "class-ap", partial(plots.class_ap, results)
    if by_class := {each.names[1]: each for each in comparisons if len(each.per_class)}:
        yield "differences", partial(plots.differences, by_class)


def of_explain(found: Explanation | Overview) -> Plots:
    yield "explain", partial(plots.explanation, found)


def of_roc(report: RocReport) -> Plots:
    yield "roc", partial(plots.roc, report)
    if report.curves:
        yield "pr", partial(plots.pr, {name: PrCurve(curve.counts) for name, curve in report.curves.items()})
    for number, (name, point) in enumerate(list(report.points.items())[:MAX_OWN_FILES], 1):
        yield f"confusion-{_file_name(number, name)}", partial(plots.confusion_matrix, point)
        if curve := report.curves.get(name):
            yield f"scores-{_file_name(number, name)}", partial(plots.score_histogram, curve, threshold=point.threshold)
            yield f"rates-{_file_name(number, name)}", partial(plots.rates, curve, threshold=point.threshold)
