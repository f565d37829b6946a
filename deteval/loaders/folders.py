"""Find the files of a data set."""

import re
from collections.abc import Sequence
from pathlib import Path

from deteval._system.files import PathLike, as_path, read_text
from deteval.exceptions import InputError
from deteval.loaders.parsers.files import InputFile, entries

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif"),
    *(".mpo", ".avif", ".jp2", ".ppm", ".pgm", ".jfif", ".heic", ".dng"),
    *(".dcm", ".heif", ".jpe", ".jxl", ".pbm"),
)

_SUFFIXES = {suffix[1:] for suffix in IMAGE_SUFFIXES}

NOT_LABELS = {"classes.txt", "labels.txt", "labelmap.txt", "train.txt", "val.txt", "valid.txt", "test.txt"}
NOT_LABELS |= {"readme.txt", "readme.dataset.txt", "readme.roboflow.txt", "license.txt", "predefined_classes.txt"}
NOT_FOLDERS = (*IMAGE_SUFFIXES, ".txt", ".xml", ".json")  # these are many, so the disk is not asked
DEEPEST = 32  # folders


def without_suffixes(names: Sequence[str]) -> list[str]:
    """As `without_suffix`, and quickly where all end alike."""
    if len(names) > 1 and (suffix := names[0][len(without_suffix(names[0])) :]) and suffix not in names:
        stems = "\0".join([*names, ""]).split(f"{suffix}\0")[:-1]
        if len(stems) == len(names):
            return stems
    return list(map(without_suffix, names))


def without_suffix(name: str) -> str:
    """An image's name without its suffix. Other dots stay."""
    stem, _, suffix = name.rpartition(".")
    return stem if stem and suffix.lower() in _SUFFIXES else name


def files_in(
    folder: Path, suffixes: tuple[str, ...], *, nested: bool = True, above: tuple[Path, ...] = ()
) -> list[str]:
    """The files with these suffixes in a folder and those below it, as paths from `folder`. `above` led to it."""
    if len(above) > DEEPEST:
        raise InputError(f"{above[0]} has folders more than {DEEPEST} deep, which is the limit. Give an inner one.")
    names, found = entries(folder), []
    lowered = "/".join([*names, ""]).lower()
    if lowered.count(f"{suffixes[0]}/") == len(names) and NOT_LABELS.isdisjoint(lowered.split("/")):
        return names  # all of one kind, as is usual
    for name in names:
        if (lower := name.lower()).endswith(suffixes):
            if lower not in NOT_LABELS or _holds_boxes(folder / name):
                found.append(name)
        elif nested and not lower.endswith(NOT_FOLDERS) and is_folder(inner := folder / name):
            way = (*above, folder)
            # A link back up would list the same files again, as further images.
            if not (inner.is_symlink() and any(each.resolve().is_relative_to(inner.resolve()) for each in way)):
                found += [f"{name}/{file}" for file in files_in(inner, suffixes, above=way)]
    return found


def list_images(folder: PathLike) -> list[str]:
    return files_in(as_path(folder), IMAGE_SUFFIXES)


def is_folder(path: Path) -> bool:
    """An entry that cannot be examined may hold images, so it is not passed over."""
    try:
        return path.is_dir()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def _holds_boxes(path: Path) -> bool:
    """Whether a file with a name such as test.txt is the label file of test.jpg after all."""
    return bool(re.match(rb"[^\r\n]*(?:[ \t][-+.\d]+){4}", InputFile(path).head))


def label_files(path: Path, suffix: str, is_truth: bool) -> tuple[str, list[str]]:
    """A folder and the label files in it and in the folders below it. One file stands for itself."""

    if not path.is_dir():
        return str(path.parent), [path.name]
    names = files_in(path, (suffix,))
    if not names and is_truth:
        raise InputError(f"{path} has no {suffix} label files.")
    return str(path), names


def text_lines(path: PathLike) -> list[str]:
    """The lines of a small text file that are not empty."""
    return [line for line in map(str.strip, read_text(path).splitlines()) if line]


def read_image_list(path: Path) -> list[str]:
    """One image a line. VOC's lists for one class have a mark after it."""
    names = (re.sub(r"\s+(?:-1|0|1)$", "", line).strip('"') for line in text_lines(path) if not line.startswith("#"))
    return list(dict.fromkeys(name.replace("\\", "/") for name in names))
