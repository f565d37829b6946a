"""Input files as bytes: one large file that threads read at any offset, or many small files as one text."""

import gzip
import io
import json
import os
import stat
import threading
import weakref
import zlib
from codecs import BOM_UTF8
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from deteval._kernels import small_files
from deteval._system.arrays import Indices
from deteval._system.files import PathLike, as_path
from deteval._system.limits import check_expansion
from deteval._system.parallel import run_in_order
from deteval.exceptions import InputError, excerpt

PARQUET_SUFFIXES = (".parquet", ".pq")
LINES_SUFFIXES = (".jsonl", ".ndjson", ".jsonl.gz", ".ndjson.gz")
CHUNK = 1 << 19
LOOK_BACK = 1 << 23  # bytes that are kept behind a read; going further back means unpacking again
USUAL_EXPANSION = 50  # at most; the size that a file claims is not believed beyond it

GZIP_MARK = b"\x1f\x8b"
HEAD, SMALL = 1 << 12, 1 << 18  # bytes
LONGEST_SHOWN_PATH = 250

FILES_A_TASK = 1000


def damaged(name: str, error: Exception) -> InputError:
    return InputError(f"{name} is damaged or cut short ({error}). Copy or write it again.")


class GzipWindow:
    """A window that slides over the unpacked bytes. Threads may share it. It closes `packed` when it is dropped."""

    def __init__(self, name: str, packed: io.FileIO | io.BytesIO) -> None:
        weakref.finalize(self, packed.close)
        self._name, self._packed, self._lock = name, packed, threading.Lock()
        packed_size = packed.seek(0, io.SEEK_END)
        packed.seek(max(packed_size - 4, 0))
        claimed = int.from_bytes(packed.read(4), "little")  # of the last member, and modulo 4 GiB
        self.likely_size = min(max(claimed, packed_size), USUAL_EXPANSION * packed_size)
        self._rewind()

    def _rewind(self) -> None:
        self._packed.seek(0)
        self._file, self._window, self._first = gzip.GzipFile(fileobj=self._packed), bytearray(), 0

    def read(self, offset: int, size: int) -> bytearray:
        with self._lock:
            if offset < self._first:
                self._rewind()
            while self._first + len(self._window) < offset + size and self._advance():
                dropped = min(max(offset - LOOK_BACK - self._first, 0), len(self._window))
                del self._window[:dropped]
                self._first += dropped
            return self._window[offset - self._first : offset - self._first + size]

    def whole(self) -> bytearray:
        with self._lock:
            self._rewind()
            while self._advance():
                pass
            content = self._window
            self._rewind()
            return content

    def _advance(self) -> bool:
        try:
            chunk = self._file.read(CHUNK)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            self._rewind()  # so that another thread meets the same fault, and not what follows it
            raise damaged(self._name, error) from None
        self._window += chunk
        check_expansion(self._name, self._packed.tell(), self._first + len(self._window), "unpack it first")
        return bool(chunk)


def unreadable(path: PathLike, error: OSError | ValueError) -> InputError:
    name = str(path)
    if name.lstrip().startswith(("{", "[")) and name.rstrip().endswith(("}", "]")):
        return InputError(f"{excerpt(name)} is JSON text, not a path. Give its file, or parse it with json.loads.")
    shown = name if len(name) <= LONGEST_SHOWN_PATH and name.isprintable() else excerpt(name)
    return InputError(f"Cannot read {shown}: {getattr(error, 'strerror', error)}. Check the path.")


class InputFile:
    """A large UTF-8 file is read, or unpacked, a block at a time. A small one, a pipe or UTF-16 is held in memory.

    While it is being unpacked, `size` is only an estimate.
    """

    def __init__(self, path: PathLike) -> None:
        self.name, self._path = str(path), as_path(path)
        self._content: bytes | None = None
        self._unpacking: GzipWindow | None = None
        try:
            status = self._path.stat()
            self.size = status.st_size
            if self.size <= SMALL or not stat.S_ISREG(status.st_mode):
                with self._open() as file:
                    self._hold(file.read())
            if (head := self.read(0, HEAD)).startswith(GZIP_MARK):
                self._unpack()
                head = self.read(0, HEAD)
            encoding = json.detect_encoding(head[:4])
            if not encoding.startswith("utf-8"):
                self._hold(self._whole().decode(encoding).encode())
        except UnicodeError as error:
            raise damaged(self.name, error) from None
        except InputError:
            raise
        except (OSError, ValueError) as error:
            raise unreadable(path, error) from None
        self.start = 3 if encoding == "utf-8-sig" else 0
        self.head = (head if self._content is None else self._content)[self.start : HEAD].lstrip()  # shows the format

    def _hold(self, content: bytes) -> None:
        self._content, self._unpacking, self.size = content, None, len(content)

    def _open(self) -> io.FileIO | io.BytesIO:
        return io.FileIO(self._path) if self._content is None else io.BytesIO(self._content)

    def _unpack(self) -> None:
        is_small, self._unpacking = self.size <= SMALL, GzipWindow(self.name, self._open())
        self._content, self.size = None, self._unpacking.likely_size
        if is_small:
            self._hold(bytes(self._whole()))

    def _whole(self) -> bytes | bytearray:
        if self._unpacking:
            return self._unpacking.whole()
        with self._open() as file:
            return file.read()

    @property
    def is_sequential(self) -> bool:
        """Whether reads should stay near each other."""
        return self._unpacking is not None

    def read_into(self, offset: int, buffer: NDArray[np.uint8] | bytearray) -> int:
        """Fill `buffer` from `offset` on, and return how many bytes there were."""
        view, filled = memoryview(buffer), 0  # type: ignore[arg-type]
        if self._unpacking:
            unpacked = self._unpacking.read(offset, len(view))
            view[: len(unpacked)] = unpacked
            return len(unpacked)
        with self._open() as file:
            file.seek(offset)
            while filled < len(view) and (count := file.readinto(view[filled:])):
                filled += count
            return filled

    def read(self, offset: int, size: int) -> bytes:
        if self._content is not None:
            return self._content[offset : offset + size]
        if self._unpacking:
            return bytes(self._unpacking.read(offset, size))
        buffer = bytearray(max(min(size, self.size - offset), 0))
        return bytes(buffer[: self.read_into(offset, buffer)])

    def content(self) -> memoryview:
        """All of the text."""
        return memoryview(self._whole())[self.start :]

    def line_and_column(self, offset: int) -> str:
        line, line_start = 1, self.start
        for first in range(0, offset, CHUNK):
            chunk = self.read(first, min(CHUNK, offset - first))
            line += chunk.count(b"\n")
            if b"\n" in chunk:
                line_start = first + chunk.rindex(b"\n") + 1
        return f"line {line:,}, column {offset - line_start + 1:,}"


@dataclass(frozen=True, eq=False)
class SmallFiles:
    """File `i` is `text[starts[i] : starts[i + 1] - 1]`; a separating byte follows each."""

    folder: str
    names: Sequence[str]
    text: bytes
    starts: NDArray[np.int64]

    def path(self, file: int) -> str:
        return os.path.join(self.folder, self.names[file])  # noqa: PTH118 (keeps the folder as the user wrote it)

    def content(self, file: int) -> bytes:
        return self.text[self.starts[file] : self.starts[file + 1] - 1]

    def file_of(self, offsets: NDArray[np.int64]) -> Indices:
        """The file that each of these rising offsets lies in."""
        counts = np.diff(np.searchsorted(offsets, self.starts))
        return np.repeat(np.arange(len(self.names), dtype=np.int32), counts)

    def place(self, offset: int) -> str:
        file = int(np.searchsorted(self.starts, offset, "right")) - 1
        return f"{self.path(file)}, line {len((self.text[self.starts[file] : offset] + b'.').splitlines()):,}"


def read_files(folder: str, names: Sequence[str], separator: bytes, threads: int) -> SmallFiles:
    """Byte-order marks are dropped."""
    prefix, starts = os.path.join(folder, ""), np.zeros(len(names) + 1, np.int64)  # noqa: PTH118

    if len(names) == 1:
        text = _followed_by(prefix + names[0], separator)
        return SmallFiles(folder, names, text, np.array([0, len(text)], np.int64))

    def read_batch(first: int) -> bytes:
        batch = names[first : first + FILES_A_TASK]
        lengths = starts[first + 1 : first + 1 + len(batch)]
        paths = os.fsencode(prefix + f"\0{prefix}".join(batch) + "\0")
        if text := small_files.read_files(paths, separator[0], lengths):
            return text
        contents = [_followed_by(prefix + name, separator) for name in batch]  # Python says why one cannot be read
        lengths[:] = list(map(len, contents))
        return b"".join(contents)

    def keep(batch: bytes) -> None:
        whole.write(batch)  # at once, so that the next batch can have its memory

    whole = io.BytesIO()
    run_in_order(read_batch, keep, range(0, len(names), FILES_A_TASK), threads, f"Reading {folder}")
    return SmallFiles(folder, names, whole.getvalue() or separator, starts.cumsum())


def _followed_by(path: str, separator: bytes) -> bytes:
    """A file and the separator. A large file is slow to copy, so it is read into place."""
    try:
        with io.FileIO(path) as file, io.BytesIO() as text:
            size = os.fstat(file.fileno()).st_size
            text.seek(size)
            text.write(separator)
            text.seek(file.readinto(text.getbuffer()[:size]))
            text.write(file.readall() + separator)
            text.truncate()
            return text.getvalue().removeprefix(BOM_UTF8)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def entries(folder: PathLike) -> list[str]:
    """What a folder holds, in order, without hidden files."""
    try:
        return sorted([name for name in os.listdir(folder) if name[0] != "." and name != "__MACOSX"])  # noqa: PTH208
    except OSError as error:
        raise InputError(f"Cannot read the folder {folder}: {error.strerror}.") from None


def shard_paths(folder: Path) -> list[Path]:
    """The parts of one table, in order: its Parquet files if it has any, or else its JSON Lines files."""
    names = [name for name in entries(folder) if not name.startswith("_")]
    for suffixes in PARQUET_SUFFIXES, LINES_SUFFIXES:
        if shards := [folder / name for name in names if name.lower().endswith(suffixes)]:
            return shards
    return []
