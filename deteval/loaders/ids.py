"""Find images and classes in a catalog: by id, by a rule that renumbers them, or by file name."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deteval._system.arrays import Indices
from deteval.engine.catalog import Catalog, Id, Ids, id_array
from deteval.exceptions import InputError, unknown_choice
from deteval.loaders.folders import IMAGE_SUFFIXES, without_suffixes
from deteval.loaders.parsers.text import as_ids

IMAGE_RULES = ("id", "name", "position", "position-from-1")

FIRST_POSITIONS = {"position": 0, "position-from-1": 1}
COCO_IDS = [id_ for id_ in range(1, 91) if id_ not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]
TABLES = {
    "coco-80-to-91": dict(enumerate(COCO_IDS)),
    "coco-91-to-80": {id_: position for position, id_ in enumerate(COCO_IDS)},
}

AMBIGUOUS = -2  # in place of a position: several images fit
EXTENSIONS = {suffix[1:] for suffix in IMAGE_SUFFIXES} | {"npy", "json", "txt", "xml"}


def locate_images(wanted: Catalog, within: Catalog, image_map: str | int | None = None) -> Indices:
    """The position in `within` of each wanted image, negative where it has none, or several.

    File names decide where both sides have them. Otherwise ids do, or an id is taken for a file's stem.
    """
    rule = None if image_map is None else rule_of("image_map", image_map, IMAGE_RULES)
    if rule not in (None, "name"):
        return by_rule(wanted.ids, within, rule)
    by_id = within.locate(wanted.ids)
    if (
        rule is None
        and (by_id >= 0).all()
        and (wanted.names is None or within.names is None or np.all(wanted.names == within.names[by_id]))
    ):
        return by_id
    names = file_names(wanted)
    choices = [locate_names(names, file_names(within))]
    if rule is None and (choices[0] == -1).any() and within.has_names:
        choices.append(locate_names(names, file_names(Catalog(within.ids))))  # 42.txt, for the image with id 42
    if rule is None and not (wanted.has_names and within.has_names):
        choices.insert(0, by_id)
    elif rule is None and (by_id >= 0).all() and all((positions == -1).all() for positions in choices):
        return by_id  # the names fit nothing, and pycocotools never reads them
    return min(choices, key=lambda positions: np.count_nonzero(positions == -1))


def catalog_of_names(names: Sequence[str], **fields: NDArray[np.generic]) -> Catalog:
    """Images known by their file names. The ids are the names without suffix, where those are distinct."""
    stems = without_suffixes(names)
    return Catalog(as_ids(stems if len(set(stems)) == len(stems) else names), np.array(names, object), fields)


def catalog_of_label_files(files: Sequence[str]) -> Catalog:
    """Images known by the names of their .txt label files."""
    stems = [name[:-4] for name in files]
    return Catalog(as_ids(stems), np.array(stems, object))


def with_sizes(images: Catalog, sizes: NDArray[np.float64]) -> Catalog:
    columns = sizes.astype(np.int64) if (sizes < 2**53).all() and (sizes % 1 == 0).all() else sizes
    return replace(images, fields={**images.fields, "width": columns[:, 0], "height": columns[:, 1]})


def classes_of(ids: Ids) -> Catalog:
    """Classes that a file gives either by number or by name."""
    return Catalog(ids, ids if ids.dtype == object else None)


def class_key(name: str) -> str:
    """Equal for spellings of one name: in any letter case, Unicode form, or with other separators between its words."""
    words = re.sub(r"(?<=[^\s_-])[\s_-]+(?=[^\s_-])", " ", unicodedata.normalize("NFC", name).casefold().strip())
    return re.sub(r"(?<!\d) | (?!\d)", "", words)


def whole_number(value: object) -> int | None:
    """The whole number that an id or an option's value is, or spells."""
    if isinstance(value, str):
        return int(value) if re.fullmatch(r"\s*[-+]?[0-9]{1,30}\s*", value) else None
    return int(value) if isinstance(value, Integral) and not isinstance(value, bool) else None


def rule_of(option: str, given: object, rules: Sequence[str]) -> str | int:
    """An offset, or one of `rules`."""
    if (offset := whole_number(given)) is not None:
        return offset
    rule = str(given).strip().lower().replace("_", "-")
    if rule not in rules:
        raise InputError(f"{unknown_choice(f'{option} rule', given, rules)} An offset is a whole number, such as +1.")
    return rule


def renumbered(ids: Ids, within: Catalog, rule: Any) -> list[Id | None]:
    """The id in `within` that a rule makes of each of `ids`, or None where it makes none."""
    if rule in ("id", 0):
        return list(ids.tolist())
    numbers = ids.tolist() if ids.dtype != object else list(map(whole_number, ids))
    if isinstance(rule, int):
        return [None if number is None else number + rule for number in numbers]
    table: Mapping[Any, Id] = TABLES.get(rule) or dict(enumerate(within.ids.tolist(), FIRST_POSITIONS[rule]))
    return list(map(table.get, numbers))


def by_rule(ids: Ids, within: Catalog, rule: Any) -> Indices:
    """The position in `within` of each renumbered id, or -1."""
    new_ids = renumbered(ids, within, rule)
    rows = [row for row, id_ in enumerate(new_ids) if id_ is not None]
    positions = np.full(len(ids), -1, np.int32)
    positions[rows] = within.locate(id_array(new_ids[row] for row in rows))
    return positions


def locate_names(wanted: list[str], within: list[str]) -> Indices:
    """The position of each name by the strictest comparison that finds it, -1 if none does, or AMBIGUOUS."""
    positions = np.full(len(wanted), -1, np.int32)
    missing = list(range(len(wanted)))
    key_of: Callable[[str], str]
    for key_of in str, stem, _plain_stem:
        if not missing:
            break
        keys = list(map(key_of, within))
        index = dict(zip(keys, range(len(keys)), strict=True))
        sought = [key_of(wanted[row]) for row in missing]
        positions[missing] = [index.get(key, -1) for key in sought]
        if len(index) < len(keys):
            namesakes = defaultdict(list)
            for position, key in enumerate(keys):
                namesakes[key].append(position)
            shared = {key: _by_tail(within, found) for key, found in namesakes.items() if len(found) > 1}
            for row, key in zip(missing, sought, strict=True):
                if key in shared:
                    positions[row] = next(shared[key][tail] for tail in _tails(wanted[row]) if tail in shared[key])
        missing = np.flatnonzero(positions == -1).tolist()
    return positions


def file_names(images: Catalog) -> list[str]:
    """Each image's file name, or else its id."""
    if images.names is None:
        return list(map(str, images.ids.tolist()))
    return [str(name or id_) for id_, name in zip(images.ids.tolist(), images.names.tolist(), strict=True)]


def stem(name: str) -> str:
    """The name without its folders and extension. The end of "frame.001" is no extension."""
    base = name.rpartition("/")[2].rpartition("\\")[2]
    head, _, extension = base.rpartition(".")
    return head if head and extension.lower() in EXTENSIONS else base


def folders(name: str) -> tuple[str, ...]:
    return tuple(part for part in name.replace("\\", "/").split("/")[:-1] if part != ".")


def _plain_stem(name: str) -> str:
    """Without what tools and file systems change: letter case, the encoding of accents, a number's leading zeros."""
    text = stem(name.strip())
    if text.isascii():
        return (text.lstrip("0") or "0") if text.isdigit() else text.lower()
    return unicodedata.normalize("NFC", text).casefold()


def _tails(name: str) -> list[tuple[str, ...]]:
    """The ends of a path, longest first, with its extension and without. The last is empty."""
    parts, extension = folders(name), name.rpartition(".")[2].lower()
    return [tail for start in range(len(parts) + 1) for tail in ((*parts[start:], "", extension), parts[start:])]


def _by_tail(names: list[str], namesakes: list[int]) -> dict[tuple[str, ...], int]:
    """Which of the images that share a stem each end of a path singles out."""
    owners: dict[tuple[str, ...], int] = {}
    for position in namesakes:
        for tail in _tails(names[position]):
            owners[tail] = AMBIGUOUS if tail in owners else position
    return owners
