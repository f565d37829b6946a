"""YOLO's data sets: a folder of labels, a `data.yaml` with a split, or Darknet's list of images."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any, cast

import numpy as np

from deteval._system.arrays import Floats
from deteval.engine.data import Predictions
from deteval.exceptions import InputError, counted, listing
from deteval.geometry import Keypoints, Masks, RotatedBoxes
from deteval.geometry.base import Geometry
from deteval.loaders.export import Export, lines_by_group, numeral
from deteval.loaders.folders import (
    IMAGE_SUFFIXES,
    files_in,
    is_folder,
    label_files,
    list_images,
    read_image_list,
    without_suffix,
)
from deteval.loaders.formats import text
from deteval.loaders.formats.text import SIGMAS, images_beside, swap_folder
from deteval.loaders.ids import catalog_of_names
from deteval.loaders.names import YAML_SUFFIXES, read_names, read_yaml
from deteval.loaders.parsers.files import entries
from deteval.loaders.source import Annotations, Format, Source, Verdict, certain, ruled_out
from deteval.notes import Note

VALIDATION = ("val", "valid", "validation", "val2017")
NOT_SPLITS = ("names", "path", "nc", "download", "roboflow", "channels", "kpt_shape", "kpt_names", "flip_idx", SIGMAS)


def sniff(source: Source) -> Verdict:
    """A plain folder of labels is the format "text", which tells the layout of its lines from their numbers."""
    if source.suffix in YAML_SUFFIXES:
        return certain("it is YAML")
    is_list = source.syntax == "text" and source.suffix == ".txt" and not source.is_folder
    if is_list and source.first_line.decode(errors="replace").lower().endswith(IMAGE_SUFFIXES):
        return certain("it lists images")
    if any(
        "labels" in inner or ("txt" in inner and source.path.name.lower() == "labels") for inner in source.subfolders()
    ):
        return certain("its folders are splits with labels")
    return ruled_out("it is not YAML, a list of images or a folder of splits")


def read(source: Source) -> Annotations:
    path = source.path
    if path.suffix.lower() in YAML_SUFFIXES:
        return _read_data_set(path, source)
    if path.is_file() and (names := read_image_list(path)) and names[0].lower().endswith(IMAGE_SUFFIXES):
        return text.with_surroundings(_read_images(_listed(path), path, source), path.parent, source)
    folder = _split_folder(path, source) if path.is_dir() else path
    folder_name, files = label_files(folder, ".txt", source.is_truth)
    found = text.read_labels(folder_name, files, source, is_yolo=True)
    return text.with_surroundings(replace(found, has_used_split=folder != path), Path(folder_name), source)


def _chosen_split(splits: list[str], path: Path, source: Source) -> str:
    split = source.options.get("split")
    wanted = VALIDATION if split is None or split in VALIDATION else ()
    for name in (str(split), *wanted):
        if name in splits:
            return name
    if split is None and len(splits) == 1:
        return splits[0]
    raise InputError(f"{path} has no split {str(split or 'val')!r}. Pass --split with {listing(splits) or 'one'}.")


def _split_folder(folder: Path, source: Source) -> Path:
    """labels/val or valid/labels, if `folder` holds splits and no labels of its own."""
    if files_in(folder, (".txt",), nested=False) or not (
        splits := [name for name in entries(folder) if is_folder(folder / name)]
    ):
        return folder
    if not any(name.lower().startswith(("train", "val", "test")) for name in splits):
        return folder
    chosen = folder / _chosen_split(splits, folder, source)
    return chosen / "labels" if (chosen / "labels").is_dir() else chosen


def _read_data_set(path: Path, source: Source) -> Annotations:
    document = read_yaml(path)
    splits = [key for key, value in document.items() if value and value != "null" and key not in NOT_SPLITS]
    if not splits and "names" not in document:
        raise InputError(f'{path} describes no YOLO data set: it has neither splits nor "names".')
    if not splits:
        return replace(
            read(replace(source.with_options(names=source.options.get("names") or path), given=path.parent)), names=path
        )
    named = document[_chosen_split(splits, path, source)]
    places = [
        _locate(str(entry), path, str(document.get("path", "")))
        for entry in (named if isinstance(named, list) else [named])
    ]
    if len(places) == 1 and not places[0].is_file():
        labels = swap_folder(places[0], "images", "labels")
        labels = places[0] / "labels" if (places[0] / "labels").is_dir() else labels if labels.is_dir() else places[0]
        if not (files := files_in(labels, (".txt",))):
            raise InputError(
                f"{path} names {places[0]}, but {swap_folder(places[0], 'images', 'labels')} has no labels."
            )
        found = text.read_labels(str(labels), files, source, is_yolo=True, description=path)
        if not source.options.keys() & {"images", "images_from"}:
            found = replace(found, image_folder=images_beside(labels))
    else:
        images = [name for place in places for name in (_listed(place) if place.is_file() else _under(place))]
        found = _read_images(images, path, source)
    names = (
        read_names(document["names"], f'{path}: "names"') if isinstance(document.get("names"), list | dict) else None
    )
    return replace(found, names=names, has_used_split=True)


def _locate(entry: str, description: Path, root: str) -> Path:
    """A split's images. `path` is often a folder on another machine, and Roboflow adds a "../" too many."""
    entry, here = entry.replace("\\", "/"), description.parent
    tried = list(
        dict.fromkeys([here / root / entry, here / entry, here / entry.removeprefix("../"), Path(root, entry)])
    )
    for place in tried:
        with suppress(OSError):  # such as a folder on that other machine, which may not be entered here
            if place.exists() or swap_folder(place, "images", "labels").is_dir():
                return place
    raise InputError(
        f"{description} names {entry!r}, but there is no {tried[0]}. Correct it, or give the labels' folder."
    )


def _under(folder: Path) -> list[Path]:
    return [folder / name for name in list_images(folder)]


def _listed(path: Path) -> list[Path]:
    """The images in a list. Darknet's paths start from its own folder, so leading folders may have to go."""
    names = [Path(name) for name in read_image_list(path)]
    for dropped in range(len(names[0].parts) - 1 if names else 0):
        first = path.parent.joinpath(*names[0].parts[dropped:])
        if first.parent.is_dir() or swap_folder(first.parent, "images", "labels").is_dir():
            return [path.parent.joinpath(*name.parts[dropped:]) for name in names]
    return [path.parent / name for name in names]


def _read_images(images: list[Path], path: Path, source: Source) -> Annotations:
    """The labels of images that may lie in several folders."""
    if not images:
        raise InputError(f"{path} names no images.")
    root = Path(os.path.commonpath([image.absolute().parent for image in images]))
    names = [image.absolute().relative_to(root).as_posix() for image in images]
    labelled = {}
    for name in names:
        beside = root / f"{without_suffix(name)}.txt"
        if label := next((path for path in (swap_folder(beside, "images", "labels"), beside) if path.is_file()), None):
            labelled[name] = str(label)
    if not labelled:
        raise InputError(f"None of the images that {path} names has a label file (the first is {images[0]}).")
    found = text.read_labels("", list(labelled.values()), source, is_yolo=True, description=path)
    has_images = not source.options.keys() & {"images", "images_from"} and images[0].is_file()
    return replace(
        found,
        source=str(path),
        images=catalog_of_names(list(labelled)),
        image_folder=root if has_images else None,
        split=names,
    )


def write(export: Export) -> Iterator[Note]:
    import yaml

    own = export.boxes
    values = [row.tolist() for row in LINE_NUMBERS.get(own.geometry, _box_numbers)(export)]
    if isinstance(own, Predictions):
        values = [[*row, score] for row, score in zip(values, own.score.tolist(), strict=True)]
    ids = own.classes.ids
    keeps_numbers = ids.dtype != object and ids.min(initial=0) >= 0 and own.classes.names is None
    numbers = ids if keeps_numbers else np.arange(len(ids))
    is_kept = np.ones(len(own), bool) if export.truth is None else ~export.truth.crowd
    rows = compress(zip(numbers[own.label].tolist(), values, strict=True), is_kept.tolist())
    lines = [f"{number} {' '.join(map(numeral, row))}\n" for number, row in rows]
    texts = lines_by_group(lines, own.image[is_kept], len(own.images))

    description: dict[str, Any] = {"train": "images", "val": "images"} | (
        {} if keeps_numbers else {"names": dict(enumerate(own.classes.labels()))}
    )
    if isinstance(own.shapes, Keypoints) and len(own):
        description["kpt_shape"] = [own.shapes.count, 3]
    files = {"labels/": ""} | {f"labels/{stem}.txt": text for stem, text in zip(export.stems(), texts, strict=True)}
    export.write_folder(files | {"data.yaml": yaml.safe_dump(description, allow_unicode=True, sort_keys=False)}, ".txt")
    if not is_kept.all():
        left_out = counted(np.count_nonzero(~is_kept), "crowd region")
        yield Note("crowds-left-out", f"yolo cannot hold crowds, so {left_out} did not get a line.")
    if ids.dtype != object and not np.array_equal(ids, numbers):
        yield Note("classes-renumbered", "yolo numbers its classes from 0 without gaps; data.yaml has their names.")
    yield from export.losses(holds=HOLDS)


def _box_numbers(export: Export) -> Floats:
    boxes = export.in_units(fractions=True)
    corners = boxes.corners()
    return (
        boxes.values if boxes.layout == "cxcywh" else np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, boxes.sides()])
    )


def _corner_numbers(export: Export) -> Floats:
    return cast(RotatedBoxes, export.boxes.shapes).corners() / np.tile(export.sizes_of_rows(), 4)


def _segment_numbers(export: Export) -> list[Floats]:
    polygons = cast(Masks, export.boxes.shapes).polygons()
    return [(polygon / size).ravel() for polygon, size in zip(polygons, export.sizes_of_rows(), strict=True)]


def _pose_numbers(export: Export) -> Floats:
    values = export.boxes.shapes.values
    scale = np.column_stack([export.sizes_of_rows(), np.ones(len(values))])
    return np.hstack([_box_numbers(export), values / np.tile(scale, values.shape[1] // 3)])


# What stands between each line's class and its score, in fractions of the image.
LINE_NUMBERS: dict[type[Geometry], Callable[[Export], Iterable[Floats]]] = {
    RotatedBoxes: _corner_numbers,
    Masks: _segment_numbers,
    Keypoints: _pose_numbers,
}
HOLDS = ("unused classes", "group-of", *(geometry.name for geometry in LINE_NUMBERS))
FORMAT = Format("yolo", text.FORMAT.geometries, sniff, read, write, reads_folders=True)
