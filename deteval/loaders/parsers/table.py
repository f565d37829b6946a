"""The one table reader: delimited text, Parquet, JSON Lines and data frames, on Apache Arrow.

Cells of text are converted only when their column is asked for, so an id such as 12276881185e2251 stays text.
"""

import csv
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import csv as arrow_csv

from deteval._kernels.text_spans import SPAN_BITS
from deteval._system.files import as_path
from deteval._system.limits import check_expansion
from deteval._system.parallel import MAX_DEFAULT_THREADS
from deteval.engine.catalog import id_array
from deteval.exceptions import InputError, counted, excerpt, listing
from deteval.loaders.parsers.files import PARQUET_SUFFIXES, InputFile, shard_paths
from deteval.loaders.parsers.json import read_every_field
from deteval.loaders.parsers.records import References
from deteval.loaders.parsers.text import LENGTH_MASK, TextColumn, decimal_mark
from deteval.output.table import FORMULA_STARTS

SEPARATORS = "\t;|, "  # of two that fit equally well, the first is taken
SAMPLE_BYTES, SAMPLE_LINES, MARK_ROWS = 1 << 16, 40, 6
MIN_SPACED = 4  # fewer columns than this are more likely words of one cell
BLOCK = 1 << 20

_NOT_IN_KEYS = re.compile(r"[\W_]+")


def may_use_pool(threads: int) -> bool:
    """Arrow reads on one thread or on its whole pool, which a rank with a share of the CPUs must leave alone."""
    return threads > 1 and threads >= min(pa.cpu_count(), MAX_DEFAULT_THREADS)


class Delimited(NamedTuple):
    table: Any  # of bytes
    names: list[str]
    first_line: int
    mark: str | None


def _rows(lines: list[str], separator: str) -> list[tuple[int, list[str]]]:
    """The rows that are not empty, each after the number of its last line."""
    reader = csv.reader(lines, delimiter=separator)
    return [(reader.line_num, row) for row in reader if any(map(str.strip, row))]


def _usual_width(rows: list[tuple[int, list[str]]]) -> tuple[int, int]:
    """How many rows have the usual count of cells, and that count."""
    widths = Counter(len(row) for _, row in rows if len(row) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 1))


def _split_sample(lines: list[str]) -> tuple[str, list[tuple[int, list[str]]], int]:
    """The separator that gives the most rows of one width, the rows, and that width."""
    sample = "".join(lines)
    best = 0, ",", _rows(lines, ","), 1
    for separator in filter(sample.__contains__, SEPARATORS):
        rows = best[2] if separator == best[1] else _rows(lines, separator)
        count, width = _usual_width(rows)
        if count > best[0] and (separator != " " or (width >= MIN_SPACED and not best[0])):
            best = count, separator, rows, width
    return best[1:]


def read_delimited(source: InputFile, header: bool, threads: int) -> Delimited:
    content = source.content()
    if bytes(content[:4]) in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{source.name} is a workbook or an archive. Save the sheet as CSV, or unpack it.")
    sample = bytes(content[:SAMPLE_BYTES])
    raw_lines = b"\n".join([*sample.split(b"\n", SAMPLE_LINES + 1)[: SAMPLE_LINES + 1]]).splitlines(True)[:SAMPLE_LINES]
    try:
        separator, rows, width = _split_sample([line.decode(errors="replace") for line in raw_lines])
    except csv.Error as error:
        raise InputError(f"{source.name} is not a table ({error}).") from None
    is_full = [2 * sum(map(bool, map(str.strip, row))) > width for _, row in rows]  # a title is not
    if not rows and header:
        raise InputError(f"{source.name} is empty. A table with no rows still has its header.")
    top = is_full.index(True) if any(is_full) else 0
    names = [str(number) for number in range(1, width + 1)]
    skipped = rows[top][0] - (not header) if rows else len(raw_lines)
    if header:
        names = [name.strip().lstrip("# ") for name in rows[top][1]]
        width = max(width, len(names)) if top + 1 == len(rows) else width
        if any(names[width:]):
            raise InputError(f"{source.name}: the header has {len(names)} names, but most rows have {width} cells.")
        names = (names + [""] * width)[:width]
    mark = decimal_mark(cell.strip() for _, row in rows[top : top + MARK_ROWS] for cell in row)
    body = content[sum(map(len, raw_lines[:skipped])) :]
    table = _parse(body if len(body) else memoryview(b"\n"), source.name, separator, width, skipped, threads)
    return Delimited(
        table, names, skipped + 1, mark or ("," if separator == ";" and b"," in body[:SAMPLE_BYTES].tobytes() else None)
    )


def _parse(
    body: memoryview, name: str, separator: str, width: int, skipped: int, threads: int, has_misfits: bool = False
) -> Any:
    misfits = []

    def skip_if_blank(row: Any) -> str:
        if not row.text.replace(separator, "").replace('""', "").strip():
            return "skip"
        misfits.append(row)
        return "error"

    keys = list(map(str, range(width)))
    is_threaded = may_use_pool(threads) and len(body) > BLOCK
    try:
        return arrow_csv.read_csv(
            pa.BufferReader(body),
            arrow_csv.ReadOptions(column_names=keys, use_threads=is_threaded, block_size=BLOCK),
            arrow_csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=b'"' in cast(bytes, body.obj),
                ignore_empty_lines=False,
                invalid_row_handler=skip_if_blank if has_misfits else None,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.large_binary())),
        )
    except pa.ArrowException as error:
        if not has_misfits:
            # Again, on one thread, which counts lines. Arrow cannot hand over a row that is not UTF-8.
            if (decodable := str(body, errors="replace").encode()) != body:
                _parse(memoryview(decodable), name, separator, width, skipped, 1, has_misfits=True)
            return _parse(body, name, separator, width, skipped, 1, has_misfits=True)
        if not misfits:
            raise InputError(f"Cannot read {name} as a table: {error}") from None
        row = misfits[0]
        raise InputError(
            f"{name}, line {skipped + row.number:,} has {counted(row.actual_columns, 'cell')}, and most have {width}: "
            f"{excerpt(row.text)}.\nRemove the line, or put quotes around a cell that contains {separator!r}."
        ) from None


@lru_cache(1024)
def _key(name: str) -> str:
    return _NOT_IN_KEYS.sub("", name).casefold()


def _cell_text(text: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running a text as a formula."""
    text = text.strip()
    return text[1:] if text.startswith("'") and text[1:].startswith(FORMULA_STARTS) else text


class Sheet:
    """Named columns. Each method that takes a column's name raises an InputError for a cell that does not fit."""

    def __init__(
        self,
        source: str,
        names: list[str],
        column_at: Callable[[int], Any],
        length: int,
        *,
        first_line: int | None = None,
        mark: str | None = None,
        rows: NDArray[np.intp] | None = None,
    ) -> None:
        self.source, self.names = source, names
        self._column_at, self._length, self._first_line, self._mark, self._rows = (
            column_at,
            length,
            first_line,
            mark,
            rows,
        )
        self._keys = set(map(_key, names))

    def __len__(self) -> int:
        return self._length if self._rows is None else len(self._rows)

    def take(self, rows: NDArray[Any]) -> "Sheet":
        """Only these rows. Messages still give their first numbers."""
        kept = (np.arange(self._length) if self._rows is None else self._rows)[rows]
        return Sheet(
            self.source,
            self.names,
            self._column_at,
            self._length,
            first_line=self._first_line,
            mark=self._mark,
            rows=kept,
        )

    def find(self, *names: str) -> str | None:
        """The column with the first of these names, whatever its letter case, spaces and punctuation."""
        for name in names:
            if _key(name) not in self._keys:
                continue
            found = [name] * self.names.count(name) or [own for own in self.names if _key(own) == _key(name)]
            if len(found) > 1:
                raise InputError(f"{self.source} has {len(found)} columns named {excerpt(name)}. Rename all but one.")
            return found[0]
        return None

    def place(self, row: int) -> str:
        """Where a row is, as messages give it."""
        row = row if self._rows is None else int(self._rows[row])
        return f"{self.source}, " + (
            f"row {row + 1:,}" if self._first_line is None else f"line {self._first_line + row:,}"
        )

    def _array(self, name: str) -> Any:
        if (found := self.find(name)) is None:
            raise InputError(f"{self.source} has no column {excerpt(name)}. It has {listing(self.names, most=20)}.")
        try:
            array = self._column_at(self.names.index(found))
        except (pa.ArrowException, OverflowError) as error:
            raise InputError(f"{self.source}: cannot read the column {excerpt(found)} ({error}).") from None
        if isinstance(array, pa.ChunkedArray):
            array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
        return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array

    def _column(self, name: str) -> TextColumn | NDArray[Any]:
        array = self._array(name)
        rows = slice(None) if self._rows is None else self._rows
        if pa.types.is_integer(array.type) or pa.types.is_floating(array.type) or pa.types.is_boolean(array.type):
            return _to_numpy(array)[rows]
        if array.type != pa.large_binary():
            try:
                array = array.cast(pa.large_binary() if pa.types.is_binary(array.type) else pa.large_string())
            except pa.ArrowException:
                raise InputError(
                    f"{self.source}: the column {excerpt(name)} holds {array.type}, not single values."
                ) from None
        offsets = np.frombuffer(array.buffers()[1] or bytes(8), np.int64, len(array) + 1, 8 * array.offset)
        lengths = np.minimum(offsets[1:] - offsets[:-1], LENGTH_MASK)
        if array.null_count:
            lengths[_to_numpy(array.is_null())] = 0
        spans = offsets[:-1] << SPAN_BITS | lengths
        text = np.frombuffer(array.buffers()[2] or b" ", np.uint8)
        return TextColumn(text, spans[rows], f'"{name}"', self.place, self._mark, _cell_text)

    def _error(self, name: str, row: Any, problem: str) -> InputError:
        return InputError(f'{self.place(int(row))}: "{name}" {problem}.')

    def is_empty(self, name: str) -> NDArray[np.bool_]:
        if pa.types.is_nested((array := self._array(name)).type):
            return _to_numpy(array.is_null())[slice(None) if self._rows is None else self._rows]
        column = self._column(name)
        return column.is_blank() if isinstance(column, TextColumn) else column != column

    def numbers(self, name: str, *, optional: bool = False) -> NDArray[np.float64]:
        """Finite numbers. If `optional`, an empty cell gives NaN."""
        if isinstance(column := self._column(name), TextColumn):
            return column.numbers(optional=optional)
        values = column.astype(np.float64)
        if (is_bad := np.isinf(values) if optional else ~np.isfinite(values)).any():
            raise self._error(name, np.argmax(is_bad), f"is {values[is_bad][0]}, expected a finite number")
        return values

    def vectors(self, name: str, width: int) -> NDArray[np.float64]:
        """(N, width), from a column of lists or of texts such as "[1, 2, 3, 4]"."""
        array = self._array(name)
        if not pa.types.is_nested(array.type):
            cells = [re.findall(r"[^\s,;()\[\]]+", str(text or "")) for text in self.values(name)]
            array = pa.array(cells, pa.list_(pa.string()))
        elif self._rows is not None:
            array = array.take(self._rows)
        try:
            counts, values = _to_numpy(array.cast(pa.large_list(pa.float64())).value_lengths()), array.flatten()
            values = _to_numpy(values.cast(pa.float64()))
        except pa.ArrowException as error:
            raise InputError(f'{self.source}: "{name}" does not hold lists of {width} numbers ({error}).') from None
        if (counts != width).any():
            raise self._error(name, np.argmax(counts != width), f"does not hold {width} numbers")
        if not np.isfinite(values).all():
            raise self._error(name, np.argmin(np.isfinite(values)) // width, "holds a number that is not finite")
        vectors: NDArray[np.float64] = np.array(values).reshape(-1, width)
        return vectors

    def flags(self, name: str) -> NDArray[np.bool_]:
        """True for a positive number, "true" or "yes"; false for an empty cell."""
        column = self._column(name)
        return column.flags() if isinstance(column, TextColumn) else column > 0

    def ids(self, name: str) -> References:
        """The distinct values, as whole numbers if all are written as such, and each row's position among them."""
        if isinstance(column := self._column(name), TextColumn):
            return References(*column.ids())
        if column.dtype.kind == "f" and (is_bad := ~np.isfinite(column) | (column != np.round(column))).any():
            raise self._error(name, np.argmax(is_bad), f"is {column[is_bad][0]}, expected a whole number or a text")
        ids, inverse = np.unique(column, return_inverse=True)
        ids = ids.astype(np.int64) if ids.dtype.kind in "ib" else id_array(map(int, ids))
        return References(ids, inverse.astype(np.int32))

    def values(self, name: str) -> NDArray[Any]:
        """Numbers if the column holds nothing else, otherwise texts, with None for empty cells."""
        column = self._column(name)
        return column.values() if isinstance(column, TextColumn) else column


def _to_numpy(array: Any) -> NDArray[Any]:
    """Arrow's own conversion imports pandas, which takes longer than reading most tables."""
    if array.null_count or not len(array):
        values: NDArray[Any] = (array.cast(pa.float64(), safe=False) if array.null_count else array).to_numpy(False)
        return values
    if pa.types.is_boolean(array.type):
        return _to_numpy(array.cast(pa.uint8())).view(bool)
    kind = "f" if pa.types.is_floating(array.type) else "i" if pa.types.is_signed_integer(array.type) else "u"
    size = array.type.bit_width // 8
    return np.frombuffer(array.buffers()[1], f"{kind}{size}", len(array), size * array.offset)


def read_table(given: Any, role: str = "the table", *, header: bool = True, threads: int = 1) -> Sheet:
    """Read a file, a folder of shards, a pandas, Polars or Arrow frame, or a dictionary of columns.

    Without a `header`, the columns of delimited text are named "1", "2" and so on. Messages call a frame `role`.
    """
    if not isinstance(given, str | os.PathLike | InputFile):
        return _from_frame(given, role)
    name = given.name if isinstance(given, InputFile) else str(given)
    path = as_path(name)
    if path.is_dir() and not shard_paths(path):
        raise InputError(f"{name} is a folder with no Parquet or JSON Lines files. Give the path of a table.")
    if path.is_dir() or path.suffix.lower() in PARQUET_SUFFIXES:
        return _read_shards(shard_paths(path) if path.is_dir() else [path], name, threads)
    source = given if isinstance(given, InputFile) else InputFile(given)
    if source.head.startswith(b"{"):
        return _read_json_lines([source], name, threads)
    table, names, first_line, mark = read_delimited(source, header, threads)
    sheet = Sheet(name, names, table.column, table.num_rows, first_line=first_line, mark=mark)
    return _without_empty_rows(sheet, table)


def _without_empty_rows(sheet: Sheet, table: Any) -> Sheet:
    is_empty = np.ones(len(sheet), bool)
    for column in table.columns:
        is_empty &= Sheet("", ["cells"], lambda _, column=column: column, len(sheet)).is_empty("cells")  # type: ignore[misc]
        if not is_empty.any():
            return sheet
    return sheet.take(~is_empty)


def _read_shards(paths: Sequence[Path], name: str, threads: int) -> Sheet:
    if paths[0].suffix.lower() not in PARQUET_SUFFIXES:
        return _read_json_lines(list(map(InputFile, paths)), name, threads)
    tables, place = [], name
    try:
        for path in paths:
            place = str(path)
            tables.append(_read_parquet(path, threads))
        place = name
        return _from_arrow(pa.concat_tables(tables, promote_options="permissive"), name)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot read {place}: {error}") from None


def _read_json_lines(files: Sequence[InputFile], name: str, threads: int) -> Sheet:
    columns = read_every_field(files, threads)
    values = list(columns.values())
    return Sheet(name, list(columns), lambda index: _from_objects(values[index]), len(values[0]) if values else 0)


def _from_objects(values: list[Any]) -> Any:
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError, UnicodeError):  # mixed types, such as numbers among texts
        return pa.array([None if value is None else str(value).encode(errors="replace") for value in values])


def _read_parquet(path: Path, threads: int) -> Any:
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        unpacked = sum(max(group.total_byte_size, 8 * group.num_rows * group.num_columns) for group in groups)
        check_expansion(str(path), path.stat().st_size, unpacked, "give it as a data frame")
        return file.read(use_threads=may_use_pool(threads))


def _from_arrow(table: Any, name: str) -> Sheet:
    return Sheet(name, table.column_names, table.column, table.num_rows)


def _from_frame(frame: Any, role: str) -> Sheet:
    if (pandas := sys.modules.get("pandas")) and isinstance(frame, pandas.DataFrame):
        if any(name is not None and name not in frame.columns for name in frame.index.names):
            frame = frame.reset_index()
        return Sheet(role, list(map(str, frame.columns)), lambda index: _from_pandas(frame.iloc[:, index]), len(frame))
    try:
        frame = frame.collect() if hasattr(frame, "collect") else frame  # a lazy Polars frame
        return _from_arrow(frame.to_arrow() if hasattr(frame, "to_arrow") else pa.table(frame), role)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InputError(f"Cannot read {role} from {excerpt(frame)} as a table ({error}).") from None


def _from_pandas(series: Any) -> Any:
    try:
        return pa.array(series, from_pandas=True)
    except pa.ArrowException:  # mixed types, such as numbers among texts, or paths
        return pa.array(series.map(str, na_action="ignore"), from_pandas=True)
