"""A COCO file that can be read again as it was, and its images as columns until dictionaries are needed."""

import io
import os
import weakref
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np

from deteval._system.files import PathLike, as_path
from deteval.compat.attributes import is_touched
from deteval.engine.catalog import Catalog
from deteval.exceptions import InputError
from deteval.geometry.records import Field, Records
from deteval.loaders.parsers.files import InputFile

HELD_IN_MEMORY = 1 << 23  # bytes; copying more would be a large share of an evaluation's time

Image = dict[str, Any]

SIZES = ("width", "height")
IMAGE_FIELDS = Field("id", "id", required=True), *(Field(name, "other") for name in ("file_name", *SIZES))


class OpenFile:
    """A descriptor, which is closed with its last user."""

    def __init__(self, path: PathLike) -> None:
        self.name, self.descriptor = str(path), os.open(as_path(path), os.O_RDONLY)
        weakref.finalize(self, os.close, self.descriptor)
        self.size, self.modified = self._version()

    def _version(self) -> tuple[int, int]:
        status = os.fstat(self.descriptor)
        return status.st_size, status.st_mtime_ns

    def read_into(self, offset: int, buffer: Any) -> int:
        count = os.preadv(self.descriptor, [buffer], offset)
        if self._version() != (self.size, self.modified):
            raise InputError(
                f"{self.name} was overwritten after it was loaded, and more of it is needed now. Load it again, or "
                "write each file under a name of its own."
            )
        return count


class Reader(io.RawIOBase):
    """Has its own position, since threads and forked workers share the descriptor."""

    def __init__(self, file: OpenFile) -> None:
        self.file, self.position = file, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self.position, os.SEEK_END: self.file.size}[whence]
        return self.position

    def readinto(self, buffer: Any) -> int:
        count = self.file.read_into(self.position, buffer)
        self.position += count
        return count

    def readall(self) -> bytes:
        return io.BufferedReader(Reader(self.file)).read(self.file.size)[self.position :]


class HeldFile(InputFile):
    """Frameworks load results from temporary files. A large one is kept open, so it outlives its name."""

    def __init__(self, path: PathLike) -> None:
        is_large = as_path(path).stat().st_size > HELD_IN_MEMORY and hasattr(os, "preadv")
        self._held = OpenFile(path) if is_large else as_path(path).read_bytes()
        super().__init__(path)

    def _open(self) -> Any:
        held = self._held if self._content is None else self._content
        return Reader(held) if isinstance(held, OpenFile) else io.BytesIO(held)

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __getstate__(self) -> dict[str, Any]:
        content = bytes(self._whole())
        return vars(self) | {"_content": content, "size": len(content), "_held": b"", "_unpacking": None}


class FileImages(Mapping[Any, Image]):
    """Like `imgs`. Its keys cost nothing, and the first value that is read has `parse` make them all."""

    def __init__(self, records: Records, parse: Callable[[], list[Image]]) -> None:
        self._records, self._parse = records, parse
        self._rows = dict(zip(records["id"].tolist(), range(len(records["id"])), strict=True))

    @cached_property
    def listed(self) -> list[Image]:
        return self._parse()

    def __getitem__(self, id_: Any) -> Image:
        return self.listed[self._rows[id_]]

    def __contains__(self, id_: object) -> bool:
        return id_ in self._rows

    def __iter__(self) -> Iterator[Any]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def described(self, catalog: Catalog) -> Catalog | None:
        """With names and sizes. None if the dictionaries are out, or an image is not listed."""
        rows = list(map(self._rows.get, catalog.ids.tolist()))
        if is_touched(self, "listed") or None in rows:
            return None
        chosen = Catalog(self._records["id"], self._records["file_name"], {name: self._records[name] for name in SIZES})
        return chosen.take(np.array(rows, np.intp))


def as_list(images: FileImages | list[Image]) -> list[Image]:
    return list(images.listed if isinstance(images, FileImages) else images)
