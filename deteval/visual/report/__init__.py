"""Put the page together, within its limit on size."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from importlib.metadata import distribution
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

from deteval._system.files import PathLike, as_path, write_text
from deteval._version import __version__
from deteval.analysis.breakdown import KINDS, MEANINGS, TOTALS
from deteval.analysis.compare import Comparison, compare_all
from deteval.analysis.outcomes import checked, score_notes
from deteval.binary.delong import percent
from deteval.engine.result import Result
from deteval.exceptions import InputError, counted
from deteval.loaders.options import BootstrapOptions
from deteval.notes import Note, merged_notes
from deteval.output.display import Displayable
from deteval.output.table import Table, printable, shown
from deteval.visual.photos import Photos
from deteval.visual.report.figures import figures_of, listed_classes, matrix_rows
from deteval.visual.report.mistakes import CROP_BYTES, VIEW, illustrated, lost_objects, worst_mistakes
from deteval.visual.report.study import NAME_LENGTH, Finding, Study, common_score, findings
from deteval.visual.style import SERIES, shortened, without_own_folders

PAGE_FOLDER = Path(__file__).with_name("page")
MAX_BYTES = 9_800_000  # the rest of 10 MB is for the notes on images, which come last
MAX_MODELS = len(SERIES)
MAX_CLASSES = 3000  # rows, of all models together
MAX_CROPS, MAX_DIAGRAMS, MAX_LOST = 360, 2400, 24
MAX_MASK_DIAGRAMS = 800  # each is traced, and takes ten times the room
CAPTION_BYTES = 400
FIGURES_SHARE = 0.75  # of the room that the page and the chart library leave; the gallery has the rest

as_json = partial(htmlsafe_json_dumps, dumps=json.dumps, separators=(",", ":"), allow_nan=False)


@dataclass(frozen=True, repr=False, kw_only=True)
class Report(Displayable):
    """What was written: the file, its size in bytes, and each model's findings."""

    output: Path
    size: int
    findings: dict[str, list[str]]
    notes: tuple[Note, ...]

    def to_dict(self) -> dict[str, Any]:
        notes = [note.to_dict() for note in self.notes]
        return {"output": str(self.output), "size": self.size, "findings": self.findings, "notes": notes}

    def _parts(self) -> list[str | Table]:
        return [f"Wrote {self.output} ({self.size / 1e6:.1f} MB)."]


def write_report(
    results: Result | Mapping[str, Result],
    output: PathLike,
    *,
    images: PathLike | None = None,
    title: str | None = None,
    score: float | None = None,
    **options: Unpack[BootstrapOptions],
) -> Report:
    """Write one HTML file that needs no server and no network.

    Args:
        results: One result, or several of the same ground truth by name, with the baseline first.
        output: The file to write.
        images: The folder of the images. Without it, the gallery shows the shapes alone.
        title: The page's heading.
        score: The confidence threshold of the confusion matrix, the gallery and the lost objects: by default 0.25.
        **options: `resamples`, `seed`, `confidence` and `groups` (docs/options.md).

    Returns:
        Where the page is, with its findings and notes.

    Raises:
        InputError: The results cannot be compared or have no boxes, or the file cannot be written.

    >>> import deteval
    >>> result = deteval.evaluate("fixtures/example/truth.json", "fixtures/example/predictions.json")
    >>> report = write_report(result, "report.html", images="fixtures/example/images", resamples=100)
    """
    path = page_path(output)
    named = (
        results if isinstance(results, Mapping) else {Path(checked(results).inputs.predictions.source).name: results}
    )
    if not 1 <= len(named) <= MAX_MODELS:
        raise InputError(f"A report shows from 1 to {MAX_MODELS} models, not {len(named):,}.")
    models = {_tidy(name): checked(result) for name, result in named.items()}
    if len(models) < len(named):
        raise InputError(f"The models' names are alike once cut to {NAME_LENGTH} characters. Give shorter ones.")
    first = next(iter(models.values()))
    photos = None if images is None else Photos(images, first)
    score = common_score(list(models.values())) if score is None else score
    comparisons = compare_all(models, score=score, **options) if len(models) > 1 else {}
    studies = [Study(name, result, score, options) for name, result in models.items()]
    found = [findings(study) for study in studies]
    notes = merged_notes({study.name: _notes(study, comparisons.get(study.name)) for study in studies})

    render = partial(_render, studies, comparisons, found, _tidy(title or "Detection report"), photos)
    room = MAX_BYTES - len(render(notes, Markup(), 0).encode(errors="backslashreplace"))
    figures, most_classes = _figures(studies, comparisons, int(room * FIGURES_SHARE))
    galleries = _galleries(studies, comparisons, photos, (room - len(as_json(figures))) // len(studies))
    notes += photos.notes() if photos else ()
    figures = [own | {"cards": cards} for own, cards in zip(figures, galleries, strict=True)]
    write_text(path, render(notes, as_json(figures), most_classes))
    sentences = {name: [f"{each.lead} {each.detail}" for each in own] for name, own in zip(models, found, strict=True)}
    return Report(output=path, size=path.stat().st_size, findings=sentences, notes=tuple(notes))


def page_path(given: PathLike) -> Path:
    """The suffix also keeps the page from replacing a truth, predictions or an image."""
    path = as_path(given)
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is HTML, so end {given} in .html.")
    return path


def _tidy(name: object) -> str:
    return shortened(printable(str(name)), NAME_LENGTH)


def _figures(studies: list[Study], comparisons: dict[str, Comparison], room: int) -> tuple[list[Any], int]:
    """Each model's figures, and how many classes of each there was room for."""
    most = MAX_CLASSES // len(studies)
    while True:
        figures = [figures_of(study, comparisons.get(study.name), most) for study in studies]
        if (used := len(as_json(figures))) <= room or not most:
            return figures, most
        most = int(max(len(each["classes"]) for each in figures) * 0.95 * room / used)


def _galleries(
    studies: list[Study], comparisons: dict[str, Comparison], photos: Photos | None, room: int
) -> list[list[Any]]:
    """Each model's cards, the most important first, in `room` bytes. Images that are at hand are preferred."""
    result = studies[0].result
    has_crops = photos is not None and bool(photos.is_present.any())
    is_usable = photos.is_present if photos and has_crops else np.ones(len(result.matches.images), bool)
    if photos:
        photos.note_absent()
    most = min(MAX_CROPS // len(studies), room // (CROP_BYTES + CAPTION_BYTES))
    diagrams = MAX_MASK_DIAGRAMS if result.protocol.geometry_type.is_raster else MAX_DIAGRAMS
    most, chosen = most if has_crops else diagrams // len(studies), []
    for study in studies:
        comparison = comparisons.get(study.name)
        lost = lost_objects(studies[0], comparison, is_usable, min(MAX_LOST, most // 4)) if comparison else []
        chosen.append(lost + worst_mistakes(study, is_usable, most - len(lost)))
    finished = iter(illustrated([card for cards in chosen for card in cards], result, photos))
    return [_within([next(finished) for _ in cards], room) for cards in chosen]


def _within(cards: list[Any], room: int) -> list[Any]:
    return cards[: np.cumsum([len(as_json(card)) + 1 for card in cards]).searchsorted(room)]


def _notes(study: Study, comparison: Comparison | None) -> tuple[Note, ...]:
    own = *study.result.notes, *study.intervals.notes, *score_notes(study.score, study.result)
    return (*own, *comparison.notes) if comparison else own


def _render(
    studies: list[Study],
    comparisons: dict[str, Comparison],
    found: list[list[Finding]],
    title: str,
    photos: Photos | None,
    notes: list[Note],
    figures: Markup,
    most_classes: int,
) -> str:
    environment = Environment(
        loader=FileSystemLoader(PAGE_FOLDER), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {
        "shown": lambda value: shown(float(value)),
        "signed": lambda value: "n/a" if np.isnan(value) else f"{value:+.3f}",
        "counted": counted,
        "percent": percent,
        "tidy": _tidy,
    }
    truth = studies[0].result.inputs.truth
    sources = sorted({boxes.source for study in studies for boxes in study.result.inputs}, key=len, reverse=True)
    # Plotly's package holds its script. Importing the package itself would take longer than the rest of the report.
    charts = Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js")))
    return environment.get_template("report.html").render(
        title=title,
        truth_name=_tidy(Path(truth.source).name),
        studies=studies,
        findings=found,
        matrices=list(map(matrix_rows, studies)),
        unlisted=[max(len(listed_classes(study, len(study.names))) - most_classes, 0) for study in studies],
        comparisons=comparisons,
        shared_metrics=set(studies[0].result.metrics).intersection(*(each.metrics for each in comparisons.values())),
        top=slice(5),
        notes=[_without_folders(sources, note.message) for note in notes],
        kinds=list(zip((*KINDS, *TOTALS), MEANINGS, strict=True)),
        geometry=None if truth.geometry.needs_only_boxes else truth.geometry.plural,
        overlap=truth.geometry.short_overlap_name(),
        view=VIEW.tolist(),
        colours=SERIES,
        has_file=None if photos is None else photos.is_present,
        figures=figures,
        charts=Markup(charts.read_text(encoding="utf-8")),
        version=__version__,
    )


def _without_folders(sources: list[str], message: str) -> str:
    """A note names its file by the whole path, which is of no use to whoever is sent the page."""
    for source in sources:
        message = message.replace(source, Path(source).name or source)
    return shortened(printable(without_own_folders(message)), 2000)
