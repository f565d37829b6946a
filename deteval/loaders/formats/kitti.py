"""KITTI's labels and results, as 2D boxes: a text file for each image.

A line is `class truncated occluded alpha left top right bottom height width length x y z rotation [score]`.
"""

import re

import numpy as np

from deteval.geometry.base import RawShapes
from deteval.geometry.upright import UprightBoxes
from deteval.loaders.folders import label_files
from deteval.loaders.ids import catalog_of_label_files, classes_of
from deteval.loaders.parsers.text import Lines
from deteval.loaders.source import SWAPPED, Annotations, Format, Source, Verdict, certain, ruled_out

# YOLO's polygons and poses can be as long, but their class is a number.
_LINE = re.compile(rb"[A-Za-z]\S*(?:[ \t]+[-+.\d][-+.\deE]*){14,15}")
WORDS, LEFT = 15, 4
FIELDS = {"truncated": 1, "occluded": 2, "alpha": 3}


def sniff(source: Source) -> Verdict:
    if source.syntax == "text" and source.suffix == ".txt" and _LINE.fullmatch(source.first_line):
        return certain("its lines have a class name and 14 or 15 numbers")
    return ruled_out("its first line is not a class name and 14 or 15 numbers")


def read(source: Source) -> Annotations:
    folder, files = label_files(source.path, ".txt", source.is_truth)
    lines, expected = Lines(folder, files, source.threads), WORDS + (not source.is_truth)
    for row in np.flatnonzero(lines.counts != expected)[:1].tolist():
        remedy = SWAPPED if lines.counts[row] in (WORDS, WORDS + 1) else "Correct the line."
        raise lines.error(row, f"it has {lines.counts[row]:,} words, and KITTI has {expected} here. {remedy}")
    ids, label = lines.word(0, "the class").ids()
    corners = lines.numbers(LEFT, np.full(len(lines), 4), "a corner", source.threads).reshape(-1, 4)
    return Annotations(
        source=source.name,
        images=catalog_of_label_files(files),
        classes=classes_of(ids),
        image=lines.file,
        label=label,
        shapes=RawShapes(corners, "xyxy"),
        score=None if source.is_truth else lines.word(WORDS, "the score").numbers(),
        fields={name: lines.word(FIELDS[name], name).numbers() for name in source.extra_fields if name in FIELDS},
        ignore_class="DontCare",
    )


FORMAT = Format("kitti", (UprightBoxes,), sniff, read, reads_folders=True)
