"""Read small text and configuration files, and write files so that a failure loses nothing."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from deteval._system.limits import MAX_NESTING, too_deep
from deteval.exceptions import InputError, excerpt

PathLike = str | os.PathLike[str]

CURRENT_FOLDER, EXCHANGE = -100, 2  # Linux's AT_FDCWD and RENAME_EXCHANGE

CONFIG_VERSION = 1
LONG_KEY = rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MAX_NESTING}}}"""


def as_path(path: PathLike) -> Path:
    """With ~ expanded as a shell does. `Path.expanduser` raises for a name such as ~draft.json."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected a path, but got {excerpt(path)}.")
    return Path(os.path.expanduser(path))  # noqa: PTH111


def read_text(path: PathLike) -> str:
    try:
        return as_path(path).read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None


def check_output_paths(outputs: Iterable[PathLike], inputs: Iterable[PathLike]) -> None:
    """Refuse to write over an input, or to write one file twice. An input that is no path is passed over."""

    def identity(path: PathLike) -> object:
        try:
            status = as_path(path).stat()
            return status.st_dev, status.st_ino
        except (OSError, ValueError):
            return os.path.abspath(path)  # noqa: PTH100 (this never touches the disk)

    taken = {identity(path): "is one of the inputs" for path in inputs if isinstance(identity(path), tuple)}
    for output in outputs:
        if reason := taken.get(identity(output)):
            raise InputError(f"{output} {reason}. Give the output another name.")
        taken[identity(output)] = "is given for two outputs"


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path to write. It takes the place of `path` only once it is complete."""
    target = as_path(path).resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is not an ordinary file. Give a file name.")
    draft = target.with_name(f".{os.urandom(6).hex()}{target.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.touch(target.stat().st_mode & 0o777 if target.exists() else 0o666)
        try:
            yield draft
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def move_in(drafts: Path, folder: Path, names: Iterable[str]) -> None:
    """Put these files and folders of `drafts` in place of those in `folder`. A failure moves them all back."""
    new = {name: (drafts / name).lstat() for name in names}
    try:
        for name in new:
            _exchange(drafts / name, folder / name)
    except BaseException:
        for name, status in new.items():
            if os.path.lexists(folder / name) and os.path.samestat((folder / name).lstat(), status):
                _exchange(folder / name, drafts / name)
        raise


def _exchange(one: Path, other: Path) -> None:
    if not os.path.lexists(other):
        one.rename(other)
    elif not _exchange_at_once(one, other):
        aside = one.with_name(f".{os.urandom(6).hex()}")
        try:
            other.rename(aside)
            one.rename(other)
        finally:
            if os.path.lexists(aside):
                aside.rename(one if os.path.lexists(other) else other)


def _exchange_at_once(one: Path, other: Path) -> bool:
    """So that not even a kill finds a folder missing. Only Linux offers it, and not on every file system."""
    import ctypes

    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    return rename is not None and not rename(CURRENT_FOLDER, bytes(one), CURRENT_FOLDER, bytes(other), EXCHANGE)


def read_config(path: PathLike) -> dict[str, Any]:
    """Read a configuration file, for `evaluate(truth, predictions, **read_config(path))`.

    Args:
        path: A TOML file whose keys are options (docs/options.md).

    Returns:
        The keyword arguments that the file holds.

    Raises:
        InputError: The file cannot be read, is not TOML, or is of a later format version.

    >>> read_config("configs/proposals.toml")["class_agnostic"]
    True
    """
    import tomllib

    text = read_text(path)
    if re.search(LONG_KEY, text):  # the library takes time as the square of a key's parts
        raise too_deep(str(path))
    try:
        options = tomllib.loads(text)
    except RecursionError:
        raise too_deep(str(path)) from None
    except ValueError as error:
        raise InputError(f"{path} is not TOML: {error}.") from None
    version = options.pop("format_version", CONFIG_VERSION)
    if version != CONFIG_VERSION:
        raise InputError(f"{path} has format_version {excerpt(version)}; this deteval reads {CONFIG_VERSION}.")
    for name in options.keys() & {"truth", "predictions"}:
        raise InputError(f"{path} has {name}, but it holds only options. Give the two inputs as arguments.")
    return {name.replace("-", "_"): value for name, value in options.items()}
