"""One text file for each image, with a line for each box: a class, four numbers, and perhaps a score.

The score is second in Padilla's and Cartucho's files, and last in YOLO's. YOLO's other tasks have four corners (OBB),
a polygon (segment), or a box and its keypoints (pose) between the class and the score.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
from numpy.typing import NDArray

from deteval._system.arrays import Counts, Floats
from deteval._system.files import as_path
from deteval.engine.catalog import Catalog
from deteval.engine.protocol import CHECKS
from deteval.exceptions import InputError, excerpt
from deteval.geometry import Keypoints
from deteval.geometry.base import BOX, OUTLINE, ROTATED, RawShapes, advice
from deteval.geometry.boxes import are_fractions, boxes_around, to_boxes
from deteval.geometry.masks import Masks
from deteval.geometry.records import RawSegmentation
from deteval.geometry.rotated import RotatedBoxes
from deteval.geometry.upright import UprightBoxes
from deteval.loaders.drawing import notes_on_shapes
from deteval.loaders.folders import (
    IMAGE_SUFFIXES,
    files_in,
    label_files,
)
from deteval.loaders.ids import catalog_of_label_files, classes_of
from deteval.loaders.names import YAML_SUFFIXES, find_names, read_yaml
from deteval.loaders.parsers.text import Lines, side_by_side
from deteval.loaders.source import SWAPPED, Annotations, Format, Source, Verdict, possible, ruled_out
from deteval.notes import Note

SPACED_NUMBERS = re.compile(rb"\s[-.\d]+\s+[-.\d]+\s")


YOLO_BOXES = "cxcywh-normalised"
SAMPLE = 2000
MARGIN = 0.01  # of the image, by which a rounded box may leave it
MAX_MISFITS = 0.3  # the share of boxes that may leave the image, as those of a detector that does not clip do
TELLING = 3  # a reading loses if it has this many times the misfits of the other
MIN_MISFITS = 0.1  # the share of boxes that must leave the image to rule a reading out
CLOSE = 1.2  # a third number up to this many times the first is close to it
MIN_CLOSE, CLOSE_FOR_A_CROSSED = 20, 30
MIN_TO_DOUBT = 20  # boxes, before fractions are suspected of not being YOLO's

KeypointShape = tuple[int, int]  # how many keypoints, and how many numbers each has
IN_BOX, IN_CORNERS, MIN_IN_POLYGON = 4, 8, 6  # numbers
SIGMAS = "kpt_oks_sigmas"
NO_SCORE = "Ultralytics writes a score with save_conf=True."
SHAPE_ADVICE = "Give the data set's YAML file, which has kpt_shape, as the truth or with --names."


def sniff(source: Source) -> Verdict:
    if source.is_folder and not source.entries and not source.is_truth:
        return possible("it is empty, as the folder of a detector that found nothing is")
    if (
        source.syntax == "text"
        and source.suffix == ".txt"
        and (source.is_folder or not source.head or SPACED_NUMBERS.search(source.first_line))
    ):
        return possible("it is text with numbers between spaces")
    return ruled_out("it is not .txt files with numbers between spaces")


def read(source: Source) -> Annotations:
    folder, files = label_files(source.path, ".txt", source.is_truth)
    found = read_labels(folder, files, source, is_yolo=False)
    return with_surroundings(replace(found, source=source.name), Path(folder), source)


def read_labels(
    folder: str, files: list[str], source: Source, is_yolo: bool, description: Path | None = None
) -> Annotations:
    """`description` is the data set's YAML file, if that led here."""
    lines, images = Lines(folder, files, source.threads), catalog_of_label_files(files)
    if not source.geometry.needs_only_boxes and len(lines):
        return _read_shapes(lines, images, description, source)
    numbers = 4 if source.is_truth else 5
    flagged = _is_difficult(lines) if source.is_truth else np.zeros(len(lines), bool)
    counts = lines.counts - flagged
    if (counts <= numbers).any():
        raise _too_few_words(lines, int(np.argmax(counts <= numbers)), source)
    is_shape, outlines = _is_shape(lines, counts, numbers), 0
    counts[is_shape] = 1 + numbers
    values = side_by_side([lines.word(counts - back, "a value") for back in range(numbers, 0, -1)], source.threads)
    if is_shape.any():
        declared = keypoint_shape(description, folder, source)
        values[is_shape, :4] = _boxes_of_shapes(lines, is_shape, declared, source)
        if not source.is_truth:
            values[is_shape, 4] = lines.word(lines.counts - 1, "the score").take(is_shape).numbers()
        outlines = 0 if declared else int(is_shape.sum())
    kinds = {BOX: len(lines) - outlines, ROTATED if (lines.counts == 5 + numbers).all() else OUTLINE: outlines}
    notes = notes_on_shapes(folder, kinds, source, lines.place(0)) if outlines else ()
    ids, label = lines.phrase(0, counts - numbers, "the class").ids()
    score = None
    if not source.is_truth:
        is_tracked = "format" not in source.options and are_fractions(values[:, :4]) and _are_track_ids(values[:, 4])
        is_last = is_yolo or is_tracked or is_shape.any() or _is_score_last(values, folder, source)
        score, values = map(
            np.ascontiguousarray, (values[:, 4], values[:, :4]) if is_last else (values[:, 0], values[:, 1:])
        )
        if is_yolo or is_tracked:
            _check_not_track_ids(lines, score)
    box_format = source.options.get("box_format") or (YOLO_BOXES if is_shape.all() and are_fractions(values) else None)
    box_format = box_format or _box_layout(
        values, lambda: source.sizes_by_truth(images)[0][lines.file], folder, source, is_yolo
    )
    return Annotations(
        source=folder,
        images=images,
        classes=classes_of(ids),
        image=lines.file,
        label=label,
        shapes=RawShapes(values, box_format),
        score=score,
        flagged=flagged,
        notes=notes,
    )


def _are_track_ids(score: Floats) -> bool:
    return bool(score.max(initial=0) > 1 and (score == score.round()).all())


def _check_not_track_ids(lines: Lines, score: Floats) -> None:
    if _are_track_ids(score):
        problem = "it ends in a whole number, as a track id is, and not a score. Save it with save_conf=True."
        raise lines.error(int(score.argmax()), problem)


def _is_difficult(lines: Lines) -> NDArray[np.bool_]:
    if not (lines.counts > 5).any():
        return np.zeros(len(lines), bool)
    words, codes = lines.word(lines.counts - 1, "the last word").words()
    return np.array([word.lower() == "difficult" for word in words], bool)[codes]


def _too_few_words(lines: Lines, row: int, source: Source) -> Exception:
    if not source.is_truth and lines.counts[row] == 5:
        return lines.error(row, f"it has no score. Ultralytics writes one with save_conf=True. {SWAPPED}")
    wanted = "a class and four numbers" if source.is_truth else "a class, a score and four numbers"
    return lines.error(row, f"expected {wanted}, separated by spaces.")


def _is_shape(lines: Lines, counts: NDArray[np.int64], numbers: int) -> NDArray[np.bool_]:
    """The lines with more numbers than a box has. Any other long line must be due to a class name with spaces."""
    is_long: NDArray[np.bool_] = counts > 1 + numbers
    if not is_long.any():
        return is_long
    first, second = (lines.word(index, "").numbers_or_nan() for index in (0, 1))
    is_long &= np.isfinite(second) & (np.isfinite(first) | (second != np.floor(second)))
    if numbers == 4 and (has_score := is_long & (counts == 6)).any():
        raise lines.error(int(has_score.argmax()), f"it has a score, as predictions do. {SWAPPED}")
    if (is_other := is_long & (second > 2)).any():
        problem = "it has more numbers than a box, and they are not YOLO's fractions. For shapes, pass --geometry."
        raise lines.error(int(is_other.argmax()), f"{problem} For DOTA's labels, pass --truth-format dota too.")
    return is_long


def with_surroundings(found: Annotations, folder: Path, source: Source) -> Annotations:
    """Add the class names and the images, from where YOLO's layout puts them."""
    truth, options = source.truth, source.options
    if found.classes.ids.dtype != object and "names" not in options and (named := find_names(folder, source)):
        path, names = named
        if source.is_truth or names.keys() >= set(found.classes.ids.tolist()):
            found = replace(found, names=names)
            if truth is not None and names != dict(
                zip(truth.classes.ids.tolist(), truth.classes.labels(), strict=True)
            ):
                found = replace(found, notes=(*found.notes, Note("class-names", source=found.source, path=path)))
    needs_sizes = not options.keys() & {"images_from", "image_size", "images"} and truth is None
    if needs_sizes and cast(RawShapes, found.shapes).box_format == YOLO_BOXES:
        found = replace(found, image_folder=found.image_folder or images_beside(folder))
    return found


def images_beside(labels: Path) -> Path | None:
    """The images of a folder of labels: in the matching "images" folder, or among the labels."""
    matching = swap_folder(labels.absolute(), "labels", "images")
    if matching != labels.absolute() and matching.is_dir() and next(matching.iterdir(), None):
        return matching
    return labels if files_in(labels, IMAGE_SUFFIXES, nested=False) else None


def swap_folder(path: Path, old: str, new: str) -> Path:
    """With the last folder called `old` renamed."""
    parts = list(path.parts)
    if old in parts:
        parts[len(parts) - 1 - parts[::-1].index(old)] = new
    return Path(*parts)


def sampled_boxes(values: Floats) -> Floats:
    return values[:: len(values) // SAMPLE + 1]


def count_misfits(values: Floats, box_format: str, sizes: Floats | float = 1.0) -> int:
    """How many boxes are inside out or leave the image."""
    corners = to_boxes(values, box_format, np.ones(2)).corners()
    low, high = corners[:, :2] / sizes, corners[:, 2:] / sizes
    return int(np.count_nonzero(((low < -MARGIN) | (high > 1 + MARGIN) | (high < low)).any(axis=1)))


def _is_score_last(values: Floats, folder: str, source: Source) -> bool:
    """Whether five numbers are a box and a score, as YOLO writes them, or a score and a box."""
    if "format" in source.options or not len(values):
        return False
    can_be_first, can_be_last = (bool(((column >= 0) & (column <= 1)).all()) for column in (values[:, 0], values[:, 4]))
    if can_be_first != can_be_last and not are_fractions(values):
        return can_be_last
    if are_fractions(values):
        sample, box_format = sampled_boxes(values), source.options.get("box_format") or YOLO_BOXES
        if_first, if_last = count_misfits(sample[:, 1:], box_format), count_misfits(sample[:, :4], box_format)
        if Path(folder).name.lower() == "labels" and if_last <= if_first:
            return True
        fewer, more = sorted((if_first, if_last))
        if more > TELLING * fewer and fewer <= MAX_MISFITS * len(sample):
            return if_last < if_first
    raise InputError(
        f"The lines of {folder} can be read two ways. Pass --format yolo if the score is the last number, "
        "or --format text if it follows the class."
    )


def _box_layout(values: Floats, sizes: Callable[[], Floats], folder: str, source: Source, is_yolo: bool) -> str:
    """`sizes` gives the size of each box's image, or NaN."""
    option = source.flag("box_format")
    if not len(values):
        return YOLO_BOXES
    if are_fractions(values) or (is_yolo and are_fractions(np.median(values, axis=0))):
        sample = sampled_boxes(values)
        misfits = count_misfits(sample, YOLO_BOXES)
        others = [
            name for name in ("xyxy-normalised", "xywh-normalised") if TELLING * count_misfits(sample, name) < misfits
        ]
        if is_yolo or misfits <= MAX_MISFITS * len(sample) or len(sample) < MIN_TO_DOUBT or not others:
            return YOLO_BOXES
        raise InputError(
            f"Read as YOLO's centres and sizes, {misfits:,} of {len(sample):,} boxes of {folder} leave the image. "
            f"Pass {option} {others[0]}, which fits them, or {option} {YOLO_BOXES}."
        )
    if layout := _pixel_layout(values, sizes):
        return layout
    raise InputError(
        f"The boxes of {folder} can be read two ways. Pass {option} xyxy if they are left, top, right and bottom, "
        f"or {option} xywh if they are left, top, width and height."
    )


def count_crossed_and_close(values: Floats) -> tuple[int, int]:
    """In a sample, how many boxes have a third or fourth number below the first or second, and how many just above."""
    sample = np.unique(sampled_boxes(values), axis=0)
    first, second = sample[:, :2], sample[:, 2:]
    is_crossed = (second < first).any(axis=1)
    return int(is_crossed.sum()), int(((second < CLOSE * first).any(axis=1) & ~is_crossed).sum())


def are_plainly_corners(crossed: int, close: int) -> bool:
    """Corners never cross. Sizes often fall below the position, and do not come close to it without doing so."""
    return close >= MIN_CLOSE and close >= CLOSE_FOR_A_CROSSED * crossed


def _pixel_layout(values: Floats, sizes: Callable[[], Floats]) -> str | None:
    crossed, close = count_crossed_and_close(values)
    if are_plainly_corners(crossed, close):
        return "xyxy"
    if crossed > 1 and crossed >= close:
        return "xywh"
    known = sampled_boxes(sizes())
    as_corners, as_sizes = (count_misfits(sampled_boxes(values), name, known) for name in ("xyxy", "xywh"))
    if not crossed:
        return "xyxy" if as_sizes > TELLING * as_corners and as_sizes >= MIN_MISFITS * len(known) else None
    return "xywh" if not as_sizes and (crossed >= close or not np.isnan(known).any()) else None


def _read_shapes(lines: Lines, images: Catalog, description: Path | None, source: Source) -> Annotations:
    folder, is_score_second = (
        lines.files.folder,
        not source.is_truth and str(source.options.get("format")).lower() == "text",
    )
    declared, read_task = keypoint_shape(description, folder, source), TASKS[source.geometry]
    if declared is not None and read_task is not _poses:
        raise lines.error(0, f"by the data set's kpt_shape this is a pose.\n{advice('keypoints', 'box')}")
    shapes = read_task(lines, 1 + is_score_second, lines.counts - (1 if source.is_truth else 2), declared, source)
    ids, label = lines.word(0, "the class").ids()
    score = None
    if not source.is_truth:
        score = lines.word(1 if is_score_second else lines.counts - 1, "the score").numbers()
        if not is_score_second:
            _check_not_track_ids(lines, score)
    return Annotations(
        source=folder,
        images=images,
        classes=classes_of(ids),
        image=lines.file,
        label=label,
        shapes=shapes,
        score=score,
        keypoint_sigmas=keypoint_sigmas(description, folder, source) if read_task is _poses and source.is_truth else (),
    )


def _raw_shapes(lines: Lines, values: Floats | RawSegmentation, is_normalised: bool) -> RawShapes:
    boxes = np.broadcast_to(np.nan, (len(lines), IN_BOX))
    return RawShapes(
        boxes, YOLO_BOXES if is_normalised else "cxcywh", values, lambda row: f"{lines.place(row)}: the shape"
    )


def _corners(lines: Lines, first: int, counts: Counts, declared: KeypointShape | None, source: Source) -> RawShapes:
    """The numbers of a shape begin at the word `first`, and each line has `counts` of them."""
    _check_counts(lines, counts, counts != IN_CORNERS, "x and y of four corners", source)
    values = lines.numbers(first, counts, "a coordinate", source.threads).reshape(-1, IN_CORNERS)
    return _raw_shapes(lines, values, are_fractions(values))


def _segments(lines: Lines, first: int, counts: Counts, declared: KeypointShape | None, source: Source) -> RawShapes:
    is_sound = _is_polygon(counts)
    if not source.is_truth and 2 * np.count_nonzero(is_sound) > len(counts):
        is_sound = (counts >= 0) & (counts % 2 == 0)  # a model's mask may be too small to have an outline
    _check_counts(lines, counts, ~is_sound, "x and y of three points or more", source)
    numbers = lines.numbers(first, counts, "a coordinate", source.threads)
    if source.is_truth and (is_two := numbers == 2).any() and are_fractions(numbers[~is_two]):
        row = np.searchsorted(counts.cumsum(), is_two.argmax(), "right")
        raise lines.error(int(row), f"a 2 among fractions marks a visible keypoint.\n{advice('keypoints')}")
    is_normalised = are_fractions(numbers)
    if not counts.all():  # a line without a point gets one, which covers no pixel
        numbers = np.insert(numbers, counts.cumsum()[counts == 0].repeat(2), 0)
    return _raw_shapes(lines, RawSegmentation.of_polygons(numbers, np.maximum(counts, 2)), is_normalised)


def _poses(
    lines: Lines,
    first: int,
    counts: Counts,
    declared: KeypointShape | None,
    source: Source,
) -> RawShapes:
    if declared is None and (truth := source.truth) is not None and len(truth):
        declared = (count := truth.shapes.values.shape[1] // 3), 2 if counts[0] == IN_BOX + 2 * count else 3
    expected = int(counts[0]) if declared is None else IN_BOX + declared[0] * declared[1]
    wanted = "the same keypoints on every line" if declared is None else "{} keypoints of {} numbers".format(*declared)
    _check_counts(lines, counts, (counts != expected) | (counts <= IN_BOX), f"a box with {wanted}", source)
    numbers = lines.numbers(first, counts, "a coordinate", source.threads).reshape(len(lines), expected)
    boxes, values = np.ascontiguousarray(numbers[:, :IN_BOX]), numbers[:, IN_BOX:]
    if declared is None:
        thirds = values[:, 2::3]
        are_triples = np.isin(thirds, (0, 1, 2)).all() if source.is_truth else values.shape[1] % 2
        if values.shape[1] % 3 or not are_triples:
            raise lines.error(0, f"these numbers do not show that they are keypoints, or how many. {SHAPE_ADVICE}")
    elif declared[1] == 2:
        points = values.reshape(len(lines), -1, 2)
        is_labelled = (points >= 0).all(axis=2)  # as Ultralytics has it
        values = np.dstack([points, 2.0 * is_labelled]).reshape(len(lines), -1)
    return replace(
        _raw_shapes(lines, np.ascontiguousarray(values), are_fractions(boxes)), boxes=boxes, has_own_boxes=True
    )


TASKS = {RotatedBoxes: _corners, Masks: _segments, Keypoints: _poses}


def keypoint_shape(description: Path | None, folder: str, source: Source) -> KeypointShape | None:
    """`kpt_shape` from the data set's YAML file: the one that was given, or else the one beside the labels."""
    for path in _descriptions(description, folder, source):
        if path.suffix.lower() in YAML_SUFFIXES and (given := read_yaml(path).get("kpt_shape")) is not None:
            with suppress(TypeError, ValueError):
                count, width = map(int, given if isinstance(given, list) else ())
                if count > 0 and width in (2, 3):
                    return count, width
            raise InputError(f'{path}: "kpt_shape" is {excerpt(given)}, expected [keypoints, 2 or 3].')
    return None


def keypoint_sigmas(description: Path | None, folder: str, source: Source) -> tuple[float, ...]:
    """The OKS constants from the same file, if it has any."""
    for path in _descriptions(description, folder, source):
        if path.suffix.lower() in YAML_SUFFIXES and (given := read_yaml(path).get(SIGMAS)):
            with suppress(TypeError, ValueError):
                given = list(map(float, given)) if isinstance(given, list) else given  # YAML is read as texts
            return tuple(CHECKS["keypoint_sigmas"](f"{path}: {SIGMAS}", given))
    return ()


def _descriptions(description: Path | None, folder: str, source: Source) -> Iterator[Path]:
    if description is not None:
        yield description
    elif isinstance(names := source.options.get("names"), str | os.PathLike):
        yield as_path(names)
    elif names is None and (named := find_names(Path(folder), source)):
        yield named[0]


def _is_polygon(counts: Counts) -> NDArray[np.bool_]:
    is_polygon: NDArray[np.bool_] = (counts >= MIN_IN_POLYGON) & (counts % 2 == 0)
    return is_polygon


def _check_counts(lines: Lines, counts: Counts, is_wrong: NDArray[np.bool_], expected: str, source: Source) -> None:
    if is_wrong.any():
        row = int(is_wrong.argmax())
        wanted = f"a class and {expected}" if source.is_truth else f"a class, {expected}, and a score"
        problem = f"it has {lines.counts[row]:,} words, expected {wanted}."
        raise lines.error(row, f"{problem}\n{_what_else(int(counts[row]), source)}")


def _what_else(count: int, source: Source) -> str:
    """Advice for a line that has `count` numbers beside its class and its score."""
    fitting = {
        "box": count == IN_BOX,
        "rotated": count == IN_CORNERS,
        "mask": count >= MIN_IN_POLYGON and count % 2 == 0,
        "keypoints": count > IN_CORNERS and ((count - IN_BOX) % 3 == 0 or count % 2 == 0),
    }
    others = [geometry for geometry, fits in fitting.items() if fits and geometry != source.options.get("geometry")]
    remedies = [advice(*others, *["box"] * (not source.has_chosen_geometry and "mask" in others))] if others else []
    if count % 2:  # one number too many for the truth, or one too few for a prediction
        remedies.append(SWAPPED if source.is_truth else NO_SCORE)
    return " ".join(remedies) or "Correct the line."


def _boxes_of_shapes(
    lines: Lines, is_long: NDArray[np.bool_], declared: KeypointShape | None, source: Source
) -> Floats:
    """The centre and size of each long line's box: a pose's own, or the one around a polygon."""
    counts = lines.counts - (1 if source.is_truth else 2)
    if declared is not None:
        wanted = "a box with {} keypoints of {} numbers".format(*declared)
        _check_counts(lines, counts, is_long & (counts != IN_BOX + declared[0] * declared[1]), wanted, source)
        return lines.numbers(1, IN_BOX * is_long, "a value", source.threads).reshape(-1, IN_BOX)
    is_wrong = is_long & ~(_is_polygon(counts) & (source.is_truth or source.has_chosen_geometry))
    may_be_poses = source.has_chosen_geometry and counts.min() == counts.max() > IN_CORNERS
    if is_wrong.any() or may_be_poses:
        row = int(is_wrong.argmax())
        remedy = _what_else(int(counts[row]), source)
        if "keypoints" in remedy:
            remedy += f" The boxes of poses are read only with kpt_shape. {SHAPE_ADVICE}"
        raise lines.error(row, f"it has more numbers than a box.\n{remedy}")
    corners = boxes_around(lines.numbers(1, counts * is_long, "a point", source.threads), counts[is_long])
    return np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])


FORMAT = Format("text", (UprightBoxes, *reversed(TASKS)), sniff, read, reads_folders=True)
