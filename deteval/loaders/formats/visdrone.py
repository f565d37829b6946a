"""VisDrone's images: a text file for each, with lines of `left,top,width,height,score,class,truncation,occlusion`.

In the ground truth, a score of 0 marks an object to ignore. Its videos have MOTChallenge's layout: see `mot`.
"""

import re

import numpy as np

from deteval.geometry.base import RawShapes
from deteval.geometry.upright import UprightBoxes
from deteval.loaders.folders import label_files
from deteval.loaders.formats.mot import IGNORED_REGION, MOT_FILES
from deteval.loaders.ids import catalog_of_label_files, classes_of
from deteval.loaders.parsers.text import Lines
from deteval.loaders.source import SWAPPED, Annotations, Format, Source, Verdict, certain, ruled_out

_LINE = re.compile(rb"(?:[-+.\deE]+ *, *){5}\d+(?: *, *-?[012]){2},?")
WORDS, SCORE, CLASS = 8, 4, 5
FIELDS = {"truncation": 6, "occlusion": 7}


def sniff(source: Source) -> Verdict:
    is_text = source.is_folder and source.suffix == ".txt" and not set(source.file_names) & set(MOT_FILES)
    if is_text and _LINE.fullmatch(source.first_line):
        return certain("its files have eight numbers between commas")
    return ruled_out("it is not a folder of files with eight numbers between commas")


def read(source: Source) -> Annotations:
    folder, files = label_files(source.path, ".txt", source.is_truth)
    lines = Lines(folder, files, source.threads, separator=b",")
    for row in np.flatnonzero(lines.counts != WORDS)[:1].tolist():
        raise lines.error(row, f"it has {lines.counts[row]:,} values, and VisDrone has {WORDS}. Correct the line.")
    score = lines.word(SCORE, "the score").numbers()
    for row in np.flatnonzero(source.is_truth & (score != 0) & (score != 1))[:1].tolist():
        raise lines.error(row, f"it has a score, where the ground truth has 0 or 1. {SWAPPED}")
    ids, label = lines.word(CLASS, "the class").ids()
    return Annotations(
        source=source.name,
        images=catalog_of_label_files(files),
        classes=classes_of(ids),
        image=lines.file,
        label=label,
        shapes=RawShapes(lines.numbers(0, np.full(len(lines), 4), "a value", source.threads).reshape(-1, 4)),
        score=score,
        crowd=score == 0,
        fields={name: lines.word(FIELDS[name], name).numbers() for name in source.extra_fields if name in FIELDS},
        ignore_class=IGNORED_REGION,
        counts_classes_from_one=True,
    )


FORMAT = Format("visdrone", (UprightBoxes,), sniff, read, reads_folders=True)
