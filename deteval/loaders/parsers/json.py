"""Read the arrays of records in a JSON document straight into columns.

A large array is read a block at a time, on several threads. Each thread guesses where the first record of its block
begins. A block is used only if the records before it end exactly there, so a wrong guess costs time and nothing
else. What the kernel declines to read, the JSON library reads, or finds the fault in.
"""

import codecs
import json
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from deteval._kernels.json_records import PADDING, RecordReader
from deteval._kernels.json_skip import first_too_deep
from deteval._kernels.records import Columns
from deteval._system.files import PathLike
from deteval._system.limits import MAX_NESTING, check_json_depth, too_deep
from deteval._system.parallel import run_in_order
from deteval.exceptions import InputError, excerpt
from deteval.geometry.records import Field, Records
from deteval.loaders.parsers.files import InputFile
from deteval.loaders.parsers.records import ColumnBuilder

FIRST_WINDOW = 1 << 14
LARGEST_VALUE = 1 << 30  # bytes; arrays of records are streamed, and not subject to this
LONGEST_TOKEN = 16  # an error this near the end of the window may only mean that the window is too short

_SPACE = re.compile(r"[ \t\n\r]*")
_DECODER = json.JSONDecoder()

SMALLEST_BLOCK, LARGEST_BLOCK = 1 << 18, 1 << 19
OVERHANG = 1 << 14  # read past a block, to finish its last record
GUESSING_RANGE = 1 << 17
LIBRARY_RECORDS = 64  # read by the library before the kernel is tried again
SHORT_RECORD = 32  # bytes; a block of shorter ones takes a second pass

_FIRST_KEY = re.compile(rb'\{\s*"[^"\\]*"')

_KEY = re.compile(rb'[{,]\s*"((?:[^"\\\n]|\\.){1,200}+)"\s*:')
MAX_KEYS, KEYS_AT_ONCE = 1000, 50
Arrays = Mapping[str, Sequence[Field]]


class Cursor:
    """A position in a source, with a window of the text that follows it. `place` prefixes its errors."""

    def __init__(self, source: InputFile, offset: int) -> None:
        self.source, self.place = source, source.name
        self.seek(offset)

    def seek(self, offset: int) -> None:
        self._start, self._text, self._index, self._size, self._is_last = offset, "", 0, 0, False

    @property
    def offset(self) -> int:
        return self._offset_of(self._index)

    def _offset_of(self, index: int) -> int:
        return self._start + (index if self._text.isascii() else len(self._text[:index].encode()))

    def _widen(self) -> None:
        if not self._index and self._size == LARGEST_VALUE:
            raise InputError(
                f"{self.place}: the value at {self.source.line_and_column(self.offset)} is larger than the limit of "
                f"{LARGEST_VALUE >> 30} GiB. Remove it, or split the file."
            )
        size = min(max(FIRST_WINDOW, 4 * (len(self._text) - self._index)), LARGEST_VALUE)
        self.seek(self.offset)
        window, self._size = self.source.read(self._start, size), size
        self._is_last = len(window) < size
        if (deep := first_too_deep(window, MAX_NESTING)) >= 0:
            raise too_deep(f"{self.source.name} ({self.source.line_and_column(self._start + deep)})")
        try:
            self._text = codecs.utf_8_decode(window, "strict", self._is_last)[0]
        except UnicodeDecodeError as error:
            where = self.source.line_and_column(self._start + error.start)
            raise InputError(f"{self.source.name} is not UTF-8 text ({where}). Save it as JSON in UTF-8.") from None

    def error(self, problem: str, index: int) -> InputError:
        return InputError(
            f"{self.place}: {problem} ({self.source.line_and_column(self._offset_of(index))}).\n"
            "It is not valid JSON; write or copy it again."
        )

    def peek(self) -> str:
        """The next character that is not white space, or "" at the end."""
        while True:
            self._index = _SPACE.match(self._text, self._index).end()  # type: ignore[union-attr]
            if self._index < len(self._text) or self._is_last:
                return self._text[self._index : self._index + 1]
            self._widen()

    def expect(self, *allowed: str) -> str:
        """Step over one of these characters, where "" is the end of the file, and return it."""
        found = self.peek()
        if found not in allowed:
            wanted = " or ".join(repr(character) if character else "the end" for character in allowed)
            raise self.error(f"expected {wanted}, found {found!r}" if found else "the file is cut short", self._index)
        self._index += len(found)
        return found

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._index)
                if end + LONGEST_TOKEN < len(self._text) or self._is_last:
                    self._index = end
                    return value
            except json.JSONDecodeError as error:
                is_open = error.msg.startswith("Unterminated")
                if self._is_last and (is_open or error.pos >= len(self._text)):
                    raise self.error("the file is cut short", error.pos) from None
                if self._is_last or not (is_open or error.pos + LONGEST_TOKEN >= len(self._text)):
                    raise self.error(error.msg[0].lower() + error.msg[1:].removesuffix(" at"), error.pos) from None
            except ValueError:
                raise self.error("a number has thousands of digits", self._index) from None
            self._widen()


class Block:
    """The text of one block, and the records read from it. Offsets count from the start of the file."""

    def __init__(self, builder: ColumnBuilder, size: int) -> None:
        self.text = np.empty(size + OVERHANG + PADDING, np.uint8)
        self.columns = Columns(builder.fields, size // SHORT_RECORD + 1, len(self.text))
        self.reader = RecordReader(self.columns)
        self.start = self.first = self.end = self.count = 0

    def read(self, source: InputFile, start: int, size: int, boundary: re.Pattern[bytes] | None, lines: bool) -> None:
        """Read the records that begin in `size` bytes from `start`: there, or at the first `boundary`."""
        length = source.read_into(start, self.text[: size + OVERHANG])
        self.text[length : length + PADDING] = 0
        first = 0
        if boundary:
            found = boundary.search(self.text.data, 0, min(length, GUESSING_RANGE))
            first = found.end() if found else length
        self.count, end = self.reader.read(self.text, first, min(size, length), lines)
        self.start, self.first, self.end = start, start + first, start + end


class ArrayReader:
    """Reads the records from `start` on into `builder`. With `lines`, they run to the end without commas."""

    def __init__(
        self, source: InputFile, start: int, builder: ColumnBuilder, threads: int, lines: bool = False
    ) -> None:
        threads = min(threads, 2) if source.is_sequential else threads  # one unpacks while the other reads
        self.source, self.builder, self.threads, self.lines = source, builder, threads, lines
        self.start = self.position = start  # of the next record, and at last of what follows the array
        self.closed = False
        self.block_size = min(max((source.size - start) // (4 * threads), SMALLEST_BLOCK), LARGEST_BLOCK)
        self.spare_blocks: list[Block] = []
        first_key = _FIRST_KEY.match(source.read(start, 256))
        separator = rb"\n[^\S\n]*" if lines else rb"\}\s*,\s*"
        self.boundary = re.compile(separator + b"(?=" + re.escape(first_key[0] if first_key else b"{") + b")")

    def read(self) -> int:
        """Returns the offset after the array."""
        if not self._catch_up(self._guess(self.start)):  # a short array is not worth a thread
            starts = range(self.start + self.block_size, self.source.size, self.block_size)
            step = f"Reading {self.source.name}"
            run_in_order(self._guess, self._catch_up, starts, self.threads, step, lead=2 * self.threads)
        self._read_until(sys.maxsize)
        return self.position

    def _read_block(self, start: int, size: int, boundary: re.Pattern[bytes] | None) -> Block:
        try:
            block = self.spare_blocks.pop()
        except IndexError:
            block = Block(self.builder, self.block_size)
        block.read(self.source, start, size, boundary, self.lines)
        return block

    def _guess(self, start: int) -> Block | None:
        if start + self.block_size <= self.position:  # the library has read past it
            return None
        return self._read_block(start, self.block_size, None if start == self.start else self.boundary)

    def _catch_up(self, block: Block | None) -> bool:
        """Read what lies before a guessed block, then use that. Returns whether the array has ended."""
        if block:
            self._read_until(block.first if block.count else block.start)
            self._use(block)
        return self.closed

    def _use(self, block: Block) -> bool:
        """Keep a block's records if they are the next ones."""
        is_next = bool(block.count) and block.first == self.position and not self.closed
        if is_next:
            if not self.builder.length and not block.reader.closed:
                per_byte = block.count / (block.end - block.first)
                self.builder.reserve(int(1.25 * per_byte * (self.source.size - self.start)))
            try:
                self.builder.add_parsed(block.columns, block.count, block.text)
                self.position, self.closed = block.end, block.reader.closed
            except (ValueError, RecursionError):
                self._read_with_library(block.count)
        self.spare_blocks.append(block)
        return is_next

    def _read_until(self, stop: int) -> None:
        count = LIBRARY_RECORDS
        while self.position < stop and not self.closed:
            size = min(stop - self.position, self.block_size)
            if not self._use(self._read_block(self.position, size, None)):
                self._read_with_library(count)
                count = min(2 * count, 64 * LIBRARY_RECORDS)  # in case every record is unusual

    def _read_with_library(self, count: int) -> None:
        cursor = Cursor(self.source, self.position)
        records: list[object] = []
        try:
            while len(records) < count and not self.closed:
                cursor.place = f"{self.builder.place} {self.builder.length + len(records) + 1:,}"
                records.append(cursor.value())
                self.closed = not cursor.peek() if self.lines else cursor.expect(",", "]") == "]"
        except InputError:
            self.builder.add_dicts(records)  # an earlier fault comes first
            raise
        self.builder.add_dicts(records)
        cursor.peek()
        self.position = cursor.offset


def read_document(
    given: Any, role: str, arrays: Arrays, threads: int, rest: dict[str, Any] | None = None
) -> tuple[str, dict[str, Records] | None]:
    """Read the top-level arrays named in `arrays`; the name "" stands for a document that is itself a list.

    Returns what to call the input (its path, or else `role`), and the columns of each array that it has, or
    None if it is a list and none was asked for. `rest` receives a file's other top-level values, and for each
    array the `slice` of the file that it fills.
    """
    if isinstance(given, str | os.PathLike | InputFile):
        source = given if isinstance(given, InputFile) else InputFile(given)
        return source.name, _read_file(source, arrays, threads, {} if rest is None else rest)
    if isinstance(given, list | tuple):
        return role, {"": _read_parsed(given, role, "", arrays)} if "" in arrays else None
    if not isinstance(given, Mapping):
        raise InputError(f"Cannot read {role} from {excerpt(given)}. Give a path, or the parsed JSON.")
    return role, {key: _read_parsed(given[key], role, key, arrays) for key in arrays if key and key in given}


def read_lines(sources: Iterable[InputFile], fields: Sequence[Field], threads: int) -> Records:
    """Read JSON Lines files, one after the other, into one set of columns."""
    builder = ColumnBuilder(fields, "")
    for source in sources:
        builder.place = (
            f"{source.name} (counting on from the files before it), record"
            if builder.length
            else f"{source.name}, record"
        )
        if (cursor := Cursor(source, source.start)).peek():
            ArrayReader(source, cursor.offset, builder, threads, lines=True).read()
    return builder.finish()


def read_every_field(files: Sequence[InputFile], threads: int) -> dict[str, list[Any]]:
    """JSON Lines files as a table: a column for each key that any record has a value for."""

    def columns_for(texts: Iterable[bytes]) -> dict[str, list[Any]]:
        keys = dict.fromkeys(
            key.decode(errors="replace") for text in texts for key in dict.fromkeys(_KEY.findall(text))
        )
        if len(keys) > MAX_KEYS:
            raise InputError(f"{files[0].name} has over {MAX_KEYS:,} different keys, which is the limit for a table.")
        names = list(dict.fromkeys(filter(None, map(_unescaped, keys)))) or ["image"]
        columns: dict[str, list[Any]] = {}
        for first in range(0, len(names), KEYS_AT_ONCE):
            fields = [Field(name, "other") for name in names[first : first + KEYS_AT_ONCE]]
            columns |= {name: column.tolist() for name, column in read_lines(files, fields, threads).items()}
        return {name: column for name, column in columns.items() if column.count(None) < len(column)}

    # Every key has a colon, so if the first records' keys account for all colons, the rest need not be searched.
    columns = columns_for(file.head for file in files)
    colons = sum(bytes(file.content()).count(b":") for file in files)
    is_whole = colons == sum(len(column) - column.count(None) for column in columns.values())
    return columns if is_whole else columns_for(bytes(file.content()) for file in files)


def _unescaped(key: str) -> str:
    """Empty for what only looked like a key, inside a text."""
    try:
        return str(json.loads(f'"{key}"'))
    except ValueError:
        return ""


def read_json(given: PathLike | InputFile) -> Any:
    """A whole document, for formats whose records are too nested for columns."""
    source = given if isinstance(given, InputFile) else InputFile(given)
    check_json_depth(content := source.content(), source.name)
    try:
        return json.loads(content.tobytes())
    except ValueError:
        cursor = Cursor(source, source.start)  # which finds the fault
        value = cursor.value()
        cursor.expect("")
        return value


def _builder(name: str, key: str, arrays: Arrays) -> ColumnBuilder:
    return ColumnBuilder(arrays[key], f'{name}, "{key}" record' if key else f"{name}, record")


def _read_parsed(records: Any, name: str, key: str, arrays: Arrays) -> Records:
    if not isinstance(records, list | tuple):
        raise InputError(f'{name}: "{key}" is {excerpt(records)}, expected a list of records.')
    builder = _builder(name, key, arrays)
    builder.add_dicts(records)
    return builder.finish()


def _read_array(cursor: Cursor, key: str, arrays: Arrays, threads: int) -> Records:
    if cursor.peek() != "[":
        return _read_parsed(cursor.value(), cursor.source.name, key, arrays)
    cursor.expect("[")
    builder = _builder(cursor.source.name, key, arrays)
    if cursor.peek() == "]":
        cursor.expect("]")
    else:
        cursor.seek(ArrayReader(cursor.source, cursor.offset, builder, threads).read())
    return builder.finish()


def _read_file(source: InputFile, arrays: Arrays, threads: int, rest: dict[str, Any]) -> dict[str, Records] | None:
    cursor = Cursor(source, source.start)
    found = {}
    if not cursor.peek():
        raise InputError(f"{source.name} is empty. A file with no boxes still holds JSON, such as [].")
    if cursor.peek() == "[":
        if "" not in arrays:
            return None
        found[""] = _read_array(cursor, "", arrays, threads)
    else:
        cursor.expect("{", "[")
        separator = cursor.expect("}") if cursor.peek() == "}" else ","
        while separator == ",":
            key = cursor.value() if cursor.peek() == '"' else cursor.expect('"')
            cursor.expect(":")
            if key and key in arrays:
                start = cursor.offset
                found[key] = _read_array(cursor, key, arrays, threads)
                rest[key] = slice(start, cursor.offset)
            else:
                rest[key] = cursor.value()
            separator = cursor.expect(",", "}")
    cursor.expect("")
    return found
