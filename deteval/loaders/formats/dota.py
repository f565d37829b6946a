"""DOTA's labels: a text file for each image, whose lines are `x1 y1 x2 y2 x3 y3 x4 y4 class [difficult]`."""

import re
from collections.abc import Iterator

import numpy as np

from deteval.engine.data import Predictions
from deteval.exceptions import InputError, counted, excerpt
from deteval.geometry import RotatedBoxes
from deteval.geometry.base import ROTATED, advice
from deteval.geometry.upright import UprightBoxes
from deteval.loaders.drawing import notes_on_shapes, rotated_shapes
from deteval.loaders.export import Export, lines_by_group, numeral
from deteval.loaders.folders import label_files
from deteval.loaders.formats.voc_results import results_by_class
from deteval.loaders.ids import catalog_of_label_files, classes_of
from deteval.loaders.parsers.text import Lines
from deteval.loaders.source import IGNORE_DIFFICULT, SWAPPED, Annotations, Format, Source, Verdict, certain, ruled_out
from deteval.notes import Note

_DOTA_LINE = re.compile(rb'(?:\A|[\r\n])[ \t]*(?:imagesource:|gsd:|(?:[-+.\d][-+.\deE,]*[ \t]+){8}"?[^-+.\d\s#"])')

CORNER_WORDS = 8
OR_THE_PRESET = "--protocol dota scores them as DOTA's own tools do."

HOLDS = ("difficult", "group-of", RotatedBoxes.name)


def sniff(source: Source) -> Verdict:
    is_own = source.syntax == "text" and source.suffix == ".txt" and _DOTA_LINE.search(source.head)
    return (
        certain("its lines have four corners and a class")
        if is_own
        else ruled_out("no line has four corners and a class")
    )


def read(source: Source) -> Annotations:
    folder, files = label_files(source.path, ".txt", source.is_truth)
    if not source.is_truth:
        raise InputError(f"{folder} holds DOTA's labels, which have no scores. Results are Task1_CLASS.txt. {SWAPPED}")
    lines = Lines(folder, files, source.threads)
    if len(short := np.flatnonzero(lines.counts <= CORNER_WORDS)):
        is_header = np.isnan(lines.word(0, "").take(short).numbers_or_nan())  # such as "gsd:0.146"
        if not is_header.all():
            raise lines.error(short[~is_header][0], "expected x and y of four corners, a class, and perhaps a 0 or 1.")
        lines.keep(lines.counts > CORNER_WORDS)
    if not source.has_chosen_geometry and len(lines):
        raise lines.error(0, f"this is a rotated box.\n{advice('rotated', 'box')} {OR_THE_PRESET}")
    corners = lines.numbers(0, np.full(len(lines), CORNER_WORDS), "a corner", source.threads).reshape(-1, CORNER_WORDS)
    marks = lines.word(lines.counts - 1, "the mark difficult")
    is_marked = lines.counts > CORNER_WORDS + 1
    flagged = np.zeros(len(lines), bool)
    flagged[is_marked] = marks.take(is_marked).flags()
    ids, label = lines.phrase(CORNER_WORDS, lines.counts - CORNER_WORDS - is_marked, "the class").ids()
    if (is_score := is_marked & (np.modf(marks.numbers_or_nan())[0] > 0)).any():
        raise lines.error(int(is_score.argmax()), f"it ends in a score, and not in the mark difficult. {SWAPPED}")
    return Annotations(
        source=source.name,
        images=catalog_of_label_files(files),
        classes=classes_of(ids),
        image=lines.file,
        label=label,
        shapes=rotated_shapes(corners, lambda row: f"{lines.place(row)}: the box", source),
        flagged=flagged,
        default_rules=IGNORE_DIFFICULT if flagged.any() else {},
        notes=notes_on_shapes(folder, {ROTATED: len(lines)}, source, folder),
    )


def write(export: Export) -> Iterator[Note]:
    own, truth = export.boxes, export.truth
    if isinstance(own.shapes, RotatedBoxes):
        values = own.shapes.corners()
    else:
        values = export.in_units(fractions=False).corners()[:, [0, 1, 2, 1, 2, 3, 0, 3]]
    corners = [list(map(numeral, row)) for row in values.tolist()]
    names = own.classes.labels() if truth is not None else export.stems()
    if unfit := [name for name in names if name.split() != [name]]:
        raise InputError(f"dota parts its words by spaces, so it cannot hold the name {excerpt(unfit[0])}. Rename it.")
    if isinstance(own, Predictions):
        export.write_folder({"results/": ""} | results_by_class(export, own, corners, "Task1"), ".txt")
    elif truth is not None:
        rows = zip(corners, truth.label.tolist(), (truth.flagged | truth.crowd).tolist(), strict=True)
        lines = [f"{' '.join(box)} {names[label]} {is_difficult:d}\n" for box, label, is_difficult in rows]
        texts = lines_by_group(lines, truth.image, len(truth.images))
        files = {f"labelTxt/{stem}.txt": text for stem, text in zip(export.stems(), texts, strict=True)}
        export.write_folder({"labelTxt/": ""} | files, ".txt")
        if truth.crowd.any():
            marked = counted(truth.crowd.sum(), "crowd region")
            yield Note("crowds-as-difficult", f"dota cannot hold crowds, so {marked} got the mark difficult.")
    yield from export.losses(holds=HOLDS)


FORMAT = Format(
    "dota", (UprightBoxes, RotatedBoxes), sniff, read, write, reads_folders=True, for_predictions="voc-results"
)
