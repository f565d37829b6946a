"""The VOC devkit's results: a file for each class, whose lines are `image score left top right bottom`.

DOTA's task 1 has x and y of four corners in place of the box.
"""

import re

import numpy as np

from deteval.engine.catalog import Catalog
from deteval.engine.data import Predictions
from deteval.exceptions import InputError, excerpt, listing
from deteval.geometry.base import RawShapes, advice
from deteval.geometry.rotated import RotatedBoxes
from deteval.geometry.upright import UprightBoxes
from deteval.loaders.drawing import rotated_shapes
from deteval.loaders.export import Export, lines_by_group, safe_name
from deteval.loaders.folders import label_files
from deteval.loaders.ids import classes_of, file_names, stem
from deteval.loaders.parsers.text import Lines, as_ids, side_by_side
from deteval.loaders.source import Annotations, Format, Source, Verdict, certain, ruled_out

RESULT_FILE = re.compile(r"(?:(?:comp\d+_(?:[0-9a-f-]{36}_|\d+_)?)?det_[a-z0-9]+|task[12])_(.+)\.txt", re.IGNORECASE)

WORDS, ROTATED_WORDS = 6, 10


def sniff(source: Source) -> Verdict:
    """Results are named as the devkit names them, or after classes that are not also images."""
    if source.syntax != "text" or source.suffix != ".txt" or (source.is_truth and source.is_folder):
        return ruled_out("it is not text files of results")
    if all(map(RESULT_FILE.fullmatch, source.file_names)):
        return certain("its files have the devkit's names")
    stems, truth = {name[:-4].casefold() for name in source.file_names}, source.truth
    if (
        source.is_folder
        and truth is not None
        and truth.classes.names is not None
        and stems <= set(map(str.casefold, truth.classes.labels()))
        and not stems <= {stem(name).casefold() for name in file_names(truth.images)}
    ):
        return certain("its files are named after the classes")
    return ruled_out("its files are not named after classes")


def read(source: Source) -> Annotations:
    folder, files = label_files(source.path, ".txt", source.is_truth)
    if source.is_truth:
        raise InputError(f"{folder} holds a detector's results. The truth comes first, then the predictions.")
    classes = [found[1] if (found := RESULT_FILE.fullmatch(name)) else name[:-4] for name in files]
    if repeated := [name for name, class_ in zip(files, classes, strict=True) if classes.count(class_) > 1]:
        raise InputError(
            f"{folder} has several result files for one class ({listing(repeated)}). Keep one run a folder."
        )
    lines = Lines(folder, files, source.threads)
    if (lines.counts < WORDS).any():
        raise lines.error(int(np.argmax(lines.counts < WORDS)), "expected an image, a score and a box.")
    numbers = 8 if _are_rotated(lines, source) else 4
    values = side_by_side(
        [lines.word(lines.counts - back, "a corner") for back in range(numbers, 0, -1)], source.threads
    )
    shapes = (
        rotated_shapes(values, lambda row: f"{lines.place(row)}: the box", source)
        if numbers == 8
        else RawShapes(values, "xyxy")
    )
    ids, image = lines.phrase(0, lines.counts - numbers - 1, "the image").ids()
    return Annotations(
        source=source.name,
        images=Catalog(ids, ids.astype(str).astype(object)),
        classes=classes_of(as_ids(classes)),
        image=image,
        label=lines.file,
        score=lines.word(lines.counts - numbers - 1, "the score").numbers(),
        shapes=shapes,
    )


def _are_rotated(lines: Lines, source: Source) -> bool:
    """Whether the lines have four corners. A long line may also be due to an image's name with spaces."""
    is_long = lines.counts >= ROTATED_WORDS
    if is_long.any():
        is_long &= np.isfinite(lines.word(np.where(is_long, lines.counts - 9, 0), "").numbers_or_nan())
    if not source.has_chosen_geometry and is_long.any():
        raise lines.error(int(is_long.argmax()), f"this is a rotated box.\n{advice('rotated', 'box')}")
    if (not source.geometry.needs_only_boxes or is_long.any()) and not is_long.all():
        row = int(is_long.argmin())
        remedy = f"\n{advice('box')}" if not is_long.any() else ""
        raise lines.error(row, f"expected an image, a score, and x and y of four corners.{remedy}")
    return bool(is_long.any())


def results_by_class(export: Export, predictions: Predictions, corners: list[list[str]], prefix: str) -> dict[str, str]:
    stems, classes = export.stems(), predictions.classes.labels()
    if unfit := [name for name in classes if safe_name(name) != name or classes.count(name) > 1]:
        raise InputError(
            f"{export.format} names a file after each class, which {excerpt(unfit[0])} cannot have. "
            "Choose another format."
        )
    rows = zip(predictions.image.tolist(), predictions.score.tolist(), corners, strict=True)
    lines = [f"{stems[image]} {score!r} {' '.join(box)}\n" for image, score, box in rows]
    texts = lines_by_group(lines, predictions.label, len(classes))
    return {f"results/{prefix}_{name}.txt": text for name, text in zip(classes, texts, strict=True)}


FORMAT = Format("voc-results", (UprightBoxes, RotatedBoxes), sniff, read, reads_folders=True)
