"""COCO numbers from a paper, a model zoo or a log, to compare with by value."""

import math
import re
from collections.abc import Iterable, Mapping
from functools import cache
from numbers import Real
from typing import Any

import numpy as np

from deteval._system.files import PathLike
from deteval.engine.metrics import metrics_of
from deteval.engine.protocol import PROTOCOLS
from deteval.exceptions import InputError, excerpt, listing
from deteval.geometry.base import GEOMETRIES, geometry_named
from deteval.geometry.upright import UprightBoxes
from deteval.loaders.parsers.files import InputFile

_BLANK = re.compile(r"[\s:\N{EN DASH}\N{EM DASH}-]*|n/?a|nan", re.IGNORECASE)
_SUMMARY_LINE = re.compile(
    r"\((A[PR])\) @\[ *IoU=([\d.:]+) *\| *area= *(\w+) *\| *maxDets= *(\d+) *\] *= *(-?\d+\.?\d*)"
)
_SUMMARY_TITLE = re.compile(r"(?:annotation type \*|IoU metric: |type=)(bbox|segm|keypoints)\b")

_HEADING = re.compile(r"(?:coco|val)*m?(a[pr])(?:val|test|dev|iou)*(.*?)(?:val|b)*")
_SUFFIXES = {"": "", "5095": "", "595": "", "50": "50", "5": "50", "75": "75", "1": "1", "10": "10", "100": "100"}
_SUFFIXES |= {key: f"_{size}" for size in ("small", "medium", "large") for key in (size, size[0])}


@cache
def _names(geometry: str) -> list[str]:
    return [metric.name for metric in metrics_of(PROTOCOLS["coco"].replace(geometry=geometry))]


def _parsed(heading: object) -> tuple[str | None, str | None]:
    """Our name for a COCO number as papers and logs head it, and the geometry that the heading names.

    >>> [_parsed(heading) for heading in ("mAP@.5", "AP_M", "mAP50-95(M)", "box AR@100", "fps")]
    [('mAP50', None), ('mAP_medium', None), ('mAP', 'mask'), ('mAR100', 'box'), (None, None)]
    """
    text = re.sub(r"<[^<>]*>", "", str(heading).lower().removeprefix("metrics/"))
    tags = {name: each.heading_pattern for name, each in GEOMETRIES.items() if each.heading_pattern}
    named = [name for name, tag in tags.items() if re.search(tag, text)]
    geometry = min(named, key=lambda name: GEOMETRIES[name].needs_only_boxes, default=None)  # "rbox" holds "box"
    key = re.sub(
        "|".join([*sorted(tags.values(), key=lambda tag: tag == UprightBoxes.heading_pattern), r"0?\.05\b|0\.|[\W_]"]),
        "",
        text,
    )
    if not (parts := _HEADING.fullmatch(key[:100])) or parts[2] not in _SUFFIXES:
        return None, None
    name = f"m{parts[1].upper()}{_SUFFIXES[parts[2]]}"
    return (name, geometry) if any(name in _names(each) for each in GEOMETRIES) else (None, None)


def metric_names(headings: Iterable[Any], geometry: str) -> dict[Any, str]:
    """Our name for each heading that is a COCO number of this geometry.

    A heading that names no geometry has that of the AP before it. A plain AP is of the geometry that is wanted,
    unless it stands beside another geometry's: then it is of boxes, or beside that of boxes, of something else.

    >>> metric_names(["box AP", "AP50", "mask AP", "AP_S"], "mask")
    {'mask AP': 'mAP', 'AP_S': 'mAP_small'}
    """
    parsed = {heading: found for heading in headings if (found := _parsed(heading))[0]}
    named = [own for _, own in parsed.values() if own]
    beside_boxes = "another" if geometry in named else geometry
    plain = geometry if not named else beside_boxes if "box" in named else "box"
    current = next((own or plain for name, own in parsed.values() if name == "mAP"), [*named, geometry][0])
    names = {}
    for heading, (name, own) in parsed.items():
        current = own or plain if name == "mAP" else current
        if name and (own or current) == geometry and name in _names(geometry):
            names[heading] = name
    return names


def published_metrics(given: Mapping[Any, Any], source: str, geometry: str = "box") -> dict[str, float]:
    """The COCO numbers of one geometry among `given`, as fractions. They are percentages if any is above 1."""
    values: dict[str, float] = {}
    names = metric_names(given, geometry)
    for heading, name in names.items():
        if name in values:
            raise InputError(f"{source} gives {name} twice, the second time as {excerpt(heading)}. Keep one.")
        values[name] = _number(given[heading], f"{source}, {excerpt(heading)}")
    values = {name: values[name] for name in _names(geometry) if not math.isnan(values.get(name, math.nan))}
    if not values:
        raise InputError(
            f"{source} has no COCO number for {geometry_named(geometry).plural}, such as AP or AP50. "
            f"It has {listing(given) or 'none'}."
        )
    is_percent = _is_percent([given[heading] for heading in names], source)
    return {name: value / 100 for name, value in values.items()} if is_percent else values


def _is_percent(cells: list[Any], source: str) -> bool:
    return any("%" in str(cell) or _number(cell, source) > 1 for cell in cells)


def _number(cell: Any, place: str) -> float:
    text = "" if cell is None else str(cell).strip("*% \t")
    if _BLANK.fullmatch(text):
        return math.nan
    try:
        value = float(cell if isinstance(cell, Real) else text.replace(",", "."))
    except ValueError:
        value = math.inf
    if value != -1 and not 0 <= value <= 100:
        raise InputError(f"{place} is {excerpt(cell)}; expected a fraction or a percentage.")
    return math.nan if value == -1 else value


def read_published(path: PathLike, geometry: str = "box") -> dict[str, dict[str, float]]:
    """The numbers of each model in a table (CSV or Markdown, a row a model), or in pycocotools' printed summary."""
    source = InputFile(path)
    if _SUMMARY_LINE.search(text := bytes(source.content()).decode(errors="replace")):
        return {str(path): _from_summary(_summary_lines(text, geometry), str(path), geometry)}
    from deteval.loaders.parsers.table import read_table

    sheet = read_table(source)
    headings = [name for name in sheet.names if name.strip()]
    columns = {name: sheet.values(name).tolist() for name in headings}
    title = next((name for name in headings if _parsed(name)[0] is None), None)
    wanted = metric_names(headings, geometry)
    models: dict[str, dict[str, float]] = {}
    places: dict[bool, str] = {}  # of a row in percent, and of one that is not
    for row in range(len(sheet)):
        cells = {name: column[row] for name, column in columns.items()}
        numbers = [cells[heading] for heading in wanted]
        if numbers and all(cell is None or _BLANK.fullmatch(str(cell)) for cell in numbers):
            continue  # the rule under a Markdown header, a subheading, or a model with no numbers
        name = str(cells[title]).strip("* ") if title and cells[title] is not None else sheet.place(row)
        name = f"{name} ({sheet.place(row)})" if name in models else name
        models[name] = published_metrics(cells, sheet.place(row), geometry)
        places.setdefault(_is_percent(numbers, name), sheet.place(row))
    if len(places) > 1:
        raise InputError(
            f"{places[True]} is in percent, but {places[False]} could be fractions or percentages. "
            "Write fractions throughout, or put % after that row's numbers."
        )
    if not models:
        raise InputError(f"{path} has no numbers. Give a row for each model, under headings such as AP and AP50.")
    return models


def _summary_lines(text: str, geometry: str) -> list[tuple[str, ...]]:
    """Those under this geometry's title, or under none. A log may hold a summary for each geometry."""
    untitled, *titled = _SUMMARY_TITLE.split(text)
    own = [
        part
        for title, part in zip(titled[::2], titled[1::2], strict=True)
        if title == geometry_named(geometry).iou_type
    ]
    return _SUMMARY_LINE.findall("".join([untitled, *own]))


def _from_summary(lines: list[tuple[str, ...]], source: str, geometry: str) -> dict[str, float]:
    cells, usual_cap = {}, str(PROTOCOLS["coco"].replace(geometry=geometry).cap)
    for kind, iou, size, cap, value in lines:
        is_by_cap = kind == "AR" and size == "all" and f"mAR{cap}" in _names(geometry)
        if cap == usual_cap or is_by_cap:
            name = kind + (cap if is_by_cap else iou if size == "all" else size)
            if name in cells:
                raise InputError(f"{source} holds several summaries. Keep only the one to compare with.")
            cells[name] = np.float64(value)
    if not any(name.startswith("AP") for name in cells):
        raise InputError(
            f"{source} has no summary of {geometry_named(geometry).plural} at maxDets={usual_cap}. Check --geometry."
        )
    return published_metrics(cells, source, geometry)
