"""The names of numbered classes: from a names file, a data set's YAML file, or Open Images' descriptions."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from deteval._system.files import as_path
from deteval._system.limits import MAX_NESTING, too_deep
from deteval.engine.catalog import Id
from deteval.exceptions import InputError, listing
from deteval.loaders.folders import text_lines
from deteval.loaders.options import Names
from deteval.loaders.parsers.files import entries
from deteval.loaders.parsers.text import as_ids
from deteval.loaders.source import Source

YAML_SUFFIXES = (".yaml", ".yml")
NAMES_FILES = (*YAML_SUFFIXES, ".names", "classes.txt", "labels.txt", "_darknet.labels")
LEVELS_UP = 2  # from labels/val or valid/labels to the data set's folder

MAX_YAML_BYTES = 1 << 24  # bytes, also once its aliases are written out


def read_names(names: Names, source: str = "names") -> dict[Id, str]:
    if isinstance(names, str | os.PathLike):
        return _read_file(as_path(names))
    pairs = list(names.items() if isinstance(names, Mapping) else enumerate(names))
    if not all(isinstance(name, str) for _, name in pairs):
        raise InputError(f"{source} must hold one text for each class.")
    return dict(zip(as_ids([str(key) for key, _ in pairs]).tolist(), (name.strip() for _, name in pairs), strict=True))


def _read_file(path: Path) -> dict[Id, str]:
    if path.suffix.lower() in YAML_SUFFIXES:
        if not isinstance(names := read_yaml(path).get("names"), list | dict):
            raise InputError(f'{path} has no list of "names".')
        return read_names(names, f'{path}: "names"')
    if path.suffix.lower() in (".csv", ".tsv"):
        from deteval.loaders.parsers.table import read_table

        sheet = read_table(path, header=False)
        if len(sheet.names) > 1:
            keys, names = (ids[positions].astype(str).tolist() for ids, positions in map(sheet.ids, "12"))
            first = int(keys[:1] == ["LabelName"] or (len(keys) > 1 and keys[1].isdecimal() > keys[0].isdecimal()))
            return read_names(dict(zip(keys[first:], names[first:], strict=True)))
    return read_names(text_lines(path))


def find_names(folder: Path, source: Source) -> tuple[Path, dict[Id, str]] | None:
    """The names file in a folder of labels, or in one just above it."""
    folder = folder.absolute()
    for level in [folder, *folder.parents][: LEVELS_UP + 1]:
        found = {}
        for name in entries(level) if os.access(level, os.R_OK) else ():
            if name.lower().endswith(NAMES_FILES) and (level / name).is_file():
                try:
                    found[level / name] = _read_file(level / name)
                except InputError:
                    if name.lower() in ("data.yaml", "classes.txt") or name.lower().endswith(".names"):
                        raise
        if found:
            first = next(iter(found.items()))
            if any(names != first[1] for names in found.values()):
                raise InputError(
                    f"{level} has several files of class names, which differ ({listing(path.name for path in found)}). "
                    f"Choose one with {source.flag('names')}."
                )
            return first
    return None


def read_yaml(path: Path) -> Mapping[str, Any]:
    """Every value stays text, so a class called "no" is no Boolean, and no tag can build an object."""
    import yaml

    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    try:
        with path.open("rb") as file:
            text = file.read(MAX_YAML_BYTES + 1)
        if len(text) > MAX_YAML_BYTES or _written_out_size(text, loader, path) > MAX_YAML_BYTES:
            raise InputError(
                f"{path} is too large to describe a data set: the limit is {MAX_YAML_BYTES >> 20} MiB, "
                "with its aliases "
                "written out. Check that this is the right file."
            )
        document = yaml.load(text, loader)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    return {str(key).lower(): value for key, value in document.items()} if isinstance(document, dict) else {}


def _written_out_size(text: bytes, loader: Any, path: Path) -> int:
    """Measured on the parser's events, which it gives without recursion. It stops counting past `MAX_YAML_BYTES`."""
    import yaml

    size, opened = 0, []
    size_of: dict[str | None, int] = {}  # of each anchor
    for event in yaml.parse(text, loader):
        if isinstance(event, yaml.ScalarEvent):
            size_of[event.anchor] = 1 + len(event.value)
            size += size_of[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            size += size_of.get(event.anchor, 0)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size))
            size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            size_of[anchor] = size - start
        if len(opened) > MAX_NESTING:
            raise too_deep(str(path))
        if size > MAX_YAML_BYTES:
            break
    return size
