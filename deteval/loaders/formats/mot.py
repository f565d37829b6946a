"""MOTChallenge files, which have no header: frame, track, left, top, width, height, confidence, class, visibility."""

import re
from typing import TYPE_CHECKING

import numpy as np

from deteval.engine.catalog import Catalog
from deteval.exceptions import InputError
from deteval.geometry.base import RawShapes
from deteval.geometry.upright import UprightBoxes
from deteval.loaders.formats.tables import ONLY_CLASS, only_class
from deteval.loaders.ids import classes_of
from deteval.loaders.source import Annotations, Format, Source, Verdict, certain, ruled_out

if TYPE_CHECKING:
    from deteval.loaders.parsers.table import Sheet

_MOT_LINE = re.compile(rb'(?:"?[-+\d.eE]+"?\s*[,;]\s*){5,}[-+\d.eE"\s,;]*')
MOT_FILES = ("gt.txt", "det.txt")

FRAME, TRACK, LEFT, TOP, WIDTH, HEIGHT, CONFIDENCE, CLASS, VISIBILITY = "123456789"
WITH_CLASSES = (8, 9)  # columns; with ten, the last three are a position in the world, except in VisDrone
IGNORED_REGION = 0  # VisDrone's class for it


def sniff(source: Source) -> Verdict:
    if source.syntax == "text" and source.path.name in MOT_FILES:
        return certain("it has MOTChallenge's file name")
    if source.syntax == "text" and _MOT_LINE.fullmatch(source.first_line):
        return certain("its first line is numbers between commas")
    return ruled_out("its first line is not numbers between commas")


def read(source: Source) -> Annotations:
    from deteval.loaders.parsers.table import read_table  # which imports Arrow

    sheet = read_table(
        source.file if source.syntax else source.given, source.role, header=False, threads=source.threads
    )
    width = len(sheet.names)
    width -= width > 7 and bool(sheet.is_empty(str(width)).all())  # lines may end in a comma
    if not len(sheet):
        sheet, width = read_table({str(number): np.empty(0) for number in range(1, 8)}, sheet.source), 7
    if "format" not in source.options and width < 7:
        raise InputError(
            f"{sheet.source} has no header. Add one that names the columns, or pass {source.flag('format')} mot."
        )
    frames, image = sheet.ids(FRAME)
    is_numbered = source.truth is None or source.truth.classes.labels() != [ONLY_CLASS]
    is_visdrone = width == 10 and is_numbered and _ends_as_visdrone(sheet)
    if (width in WITH_CLASSES or is_visdrone) and (sheet.numbers(CLASS) >= 0).all():
        ids, label = sheet.ids(CLASS)
        classes = classes_of(ids)
    else:
        classes, label = only_class(source.truth, sheet.source), np.zeros(len(sheet), np.int32)
    confidence = sheet.numbers(CONFIDENCE) if width >= 7 else None
    extras = {"track": TRACK} | ({"visibility": VISIBILITY} if width == 9 else {})
    return Annotations(
        source=sheet.source,
        images=Catalog(frames),
        classes=classes,
        image=image,
        label=label,
        shapes=RawShapes(np.column_stack([sheet.numbers(name) for name in (LEFT, TOP, WIDTH, HEIGHT)])),
        score=confidence,
        crowd=None if confidence is None else confidence == 0,  # in the truth, 0 means "do not consider"
        fields={name: sheet.values(extras[name]) for name in source.extra_fields if name in extras},
        counts_classes_from_one=True,
        first_frame=None if frames.dtype == object else int(frames.min(initial=1) > 0),
        ignore_class=IGNORED_REGION if is_visdrone and _has_regions(sheet) else None,
    )


def _ends_as_visdrone(sheet: "Sheet") -> bool:
    """Whether the last three columns are a class, and grades of truncation and occlusion."""
    grades = np.concatenate([sheet.numbers(VISIBILITY), sheet.numbers("10")])
    classes = sheet.numbers(CLASS)
    return bool(np.isin(grades, (-1, 0, 1, 2)).all() and classes.any() and not (classes % 1).any())


def _has_regions(sheet: "Sheet") -> bool:
    return not sheet.numbers(CONFIDENCE)[sheet.numbers(CLASS) == IGNORED_REGION].any()


FORMAT = Format("mot", (UprightBoxes,), sniff, read)
