"""`convert`: read any format, write another, and say what was lost."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from deteval._system.files import PathLike, as_path
from deteval.api import evaluate
from deteval.checks.diagnosis import Misread
from deteval.engine.data import GroundTruth, LabelledBoxes, Predictions
from deteval.exceptions import InputError, counted, unknown_choice
from deteval.geometry import GEOMETRIES
from deteval.loaders import JOIN_OPTIONS, load_predictions, load_truth, source_of
from deteval.loaders.build import build_predictions
from deteval.loaders.export import Export
from deteval.loaders.formats import FORMATS, read_annotations
from deteval.loaders.options import PER_SIDE, LoadOptions, parse_options
from deteval.loaders.parsers.files import InputFile
from deteval.loaders.source import SWAPPED, Format
from deteval.notes import Note
from deteval.output.display import Displayable

BY_SUFFIX = {".json": "coco", ".csv": "csv", ".tsv": "tsv", ".parquet": "parquet"}
KINDS = ("truth", "predictions")


@dataclass(frozen=True, repr=False, kw_only=True)
class Conversion(Displayable):
    """What was written. The notes say what its format cannot hold."""

    output: Path
    kind: str  # "truth" or "predictions"
    images: int
    notes: tuple[Note, ...]

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"output": str(self.output), "notes": [note.to_dict() for note in self.notes]}

    def _parts(self) -> list[str]:
        return [f"Wrote the {self.kind} for {counted(self.images, 'image')} to {self.output}."]


def convert(
    source: Any,
    output: PathLike,
    to: str | None = None,
    *,
    truth: Any = None,
    kind: str | None = None,
    overwrite: bool = False,
    **options: Unpack[LoadOptions],
) -> Conversion:
    """Write ground truth or predictions in another format, with notes on what that format cannot hold.

    Args:
        source: Anything that `evaluate` reads.
        output: A file, or a folder for "yolo", "voc" and "dota".
        to: "coco", "yolo", "voc", "dota", "csv", "tsv" or "parquet". By default, what the suffix of `output` says.
        truth: For predictions, the truth whose image ids, classes and sizes they are to take. Predictions that
            clearly do not line up with it are refused, as by `evaluate`.
        kind: "truth" or "predictions". By default, boxes with scores are predictions.
        overwrite: Replace what is there. An input is never replaced.
        **options: As for `evaluate`. `format`, `box_format`, `angles`, `names` and `columns` describe `source`.

    Returns:
        What was written, with notes on what the format cannot hold.

    Raises:
        InputError: The source cannot be read, or the output exists or cannot be written. Nothing has changed then.

    >>> convert("fixtures/example/truth.json", "truth.csv")
    Wrote the truth for 12 images to truth.csv.
    """
    output = as_path(output)
    if output.suffix.lower() in (".gz", ".zip", ".xlsx", ".jsonl"):
        raise InputError(f"convert does not write {output.suffix} files. End the name with {', '.join(BY_SUFFIX)}.")
    to = BY_SUFFIX.get(output.suffix.lower()) if to is None else to.lower()
    if to is None:
        raise InputError(f"The name {output} does not say what to write. Pass --to with one of {', '.join(writers())}.")
    to = BY_SUFFIX.get(output.suffix.lower(), "csv") if to == "table" else to
    if to not in writers():
        raise unknown_choice("format to write", to, writers())
    if kind not in (None, *KINDS):
        raise unknown_choice("kind", kind, KINDS)
    inputs = [Path(path) for path in (source, truth, *options.values()) if isinstance(path, str | os.PathLike)]

    parsed, reference = parse_options(options, LoadOptions), None
    diagnosis_notes: tuple[Note, ...] = ()
    given: Any = options
    if truth is not None:
        about_truth = {name: value for name, value in given.items() if name not in PER_SIDE}
        if isinstance(source, LabelledBoxes) and not source.geometry.needs_only_boxes:
            about_truth["geometry"] = options.get("geometry") or source.geometry.name
        reference = load_truth(truth, **about_truth)
        joined = load_predictions(
            source, reference, **{name: given[name] for name in given if not name.startswith("truth_")}
        )
        diagnosis_notes = _diagnosis(reference, joined, parsed.threads)
        boxes: LabelledBoxes = joined
    elif isinstance(source, LabelledBoxes):
        if (geometry := options.get("geometry")) not in (None, source.geometry.name):
            raise InputError(
                f"{source.source} was loaded as {source.geometry.plural}. Load it again with geometry={geometry!r}."
            )
        boxes = source
    else:
        boxes = _load(source, kind, given)

    export = Export(
        boxes, reference, output, to, source_of(source, False, parsed.predictions, parsed.threads), overwrite, inputs
    )
    write: Any = writers()[to].write
    return Conversion(
        output=output,
        kind="predictions" if export.truth is None else "truth",
        images=len(boxes.images),
        notes=(*boxes.notes, *diagnosis_notes, *_notes_on_geometry(source, boxes), *write(export)),
    )


def _diagnosis(truth: GroundTruth, predictions: Predictions, threads: int) -> tuple[Note, ...]:
    """Stop where `evaluate` would: once written with the truth's ids and names, a wrong join looks right."""
    try:
        notes = evaluate(truth, predictions, threads=threads).input_notes
    except Misread:
        raise
    except InputError:  # what cannot be scored, such as poses with no sigmas, can still be written
        return ()
    return tuple(note for note in notes if note not in (*truth.notes, *predictions.notes))


def _notes_on_geometry(source: Any, boxes: LabelledBoxes) -> Iterator[Note]:
    is_json = isinstance(source, str | os.PathLike) and ".json" in Path(source).name.lower() and Path(source).is_file()
    content = InputFile(source).content() if is_json else b""
    others = [
        geometry
        for geometry in sorted(GEOMETRIES.values(), key=lambda each: each.name)
        if not geometry.needs_only_boxes
        and re.search(rf'"(?:{"|".join(geometry.record_keys)})"\s*:\s*(?:\{{|\[[\s\[]*-?\d)'.encode(), content)
    ]
    if boxes.geometry not in others:  # such as rotated boxes that were read from the polygons of "segmentation"
        others = [each for each in others if not set(each.drawn_as) & set(boxes.geometry.drawn_as)]
    if others := [each for each in others if each is not boxes.geometry]:
        message = f"{source} also has {' and '.join(other.plural for other in others)}. Only its "
        message += f"{boxes.geometry.plural} were written; --geometry chooses."
        yield Note("boxes-only" if boxes.geometry.needs_only_boxes else "one-geometry", message)


def _load(source: Any, kind: str | None, options: Any) -> LabelledBoxes:
    parsed = parse_options(options, LoadOptions)
    if names := [name for name in JOIN_OPTIONS if name in parsed.predictions]:
        raise InputError(f"{names[0]} is not an option of convert, unless predictions are joined to a truth (--truth).")
    found: Predictions | InputError | None = None
    if kind != "truth":
        try:
            as_predictions = source_of(source, False, parsed.predictions, parsed.threads)
            found = build_predictions(read_annotations(as_predictions), as_predictions)
        except InputError as error:
            found = error
    # Open Images and MOT give their truth a confidence of 1 or 0.
    has_scores = isinstance(found, Predictions) and not np.isin(found.score, (0, 1)).all()
    is_inner_folder = isinstance(found, Predictions) and Path(found.source).name.lower() in ("results", "det")
    if kind != "predictions" and (not has_scores or is_inner_folder):  # a data set may have results beside its truth
        try:
            return load_truth(source, **options)
        except InputError as error:
            if found is None or (isinstance(found, InputError) and SWAPPED not in str(error)):
                raise
    if not isinstance(found, Predictions):
        raise InputError(str(found))
    return found


def writers() -> dict[str, Format]:
    """The formats that can be written, by the values of `to`."""
    return {name: each for each in FORMATS.values() if each.write for name in each.output_names or (each.name,)}
