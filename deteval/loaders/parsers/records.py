"""Gather records, from a JSON file or from Python dictionaries, into checked columns."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from deteval._kernels.dict_records import read_dicts
from deteval._kernels.json_records import join_values
from deteval._kernels.records import Columns
from deteval._kernels.vocabulary import Numbering, Words
from deteval._system.arrays import Indices
from deteval.engine.catalog import Ids
from deteval.exceptions import InputError
from deteval.geometry.records import CODED_RUNS, FORM, LENGTH, Field, RawSegmentation, Records, find_fault

DICTS_AT_ONCE = 16_384
TYPES = {"number": np.float64, "flag": np.bool_, "id": np.int64, "reference": np.int32}


class References(NamedTuple):
    """The ids of a column are `ids[positions]`."""

    ids: Ids
    positions: Indices


class _GrowingArray:
    """An array that grows at its end. Room that is never written takes no memory."""

    def __init__(self, row: tuple[int, ...], dtype: type) -> None:
        self.array: NDArray[Any] = np.zeros((0, *row), dtype)
        self.length = 0

    def reserve(self, rows: int) -> None:
        if rows > len(self.array):
            earlier = self.array[: self.length]
            self.array = np.zeros((max(rows, 2 * len(self.array)), *earlier.shape[1:]), earlier.dtype)
            if self.length:
                self.array[: self.length] = earlier

    def extend(self, rows: int) -> NDArray[Any]:
        """The next rows, to be filled."""
        self.reserve(self.length + rows)
        self.length += rows
        return self.array[self.length - rows : self.length]

    def filled(self) -> NDArray[Any]:
        return self.array[: self.length]


class ColumnBuilder:
    """Collects the records of one array. `place` is what messages call that array."""

    def __init__(self, fields: Sequence[Field], place: str) -> None:
        self.fields, self.place = fields, place
        self.length = self._capacity = 0
        self._columns = {
            field.name: _GrowingArray((field.width,) * (field.width > 1), TYPES[field.kind])
            for field in fields
            if field.kind in TYPES
        }
        self._shapes = {
            field.name: (_GrowingArray((4,), np.int32), _GrowingArray((), np.float64), _GrowingArray((), np.uint8))
            for field in fields
            if field.kind == "shape"
        }
        self._others: dict[str, list[Any]] = {field.name: [] for field in fields if field.kind == "other"}
        self._words = [Words(field.convert) for field in fields]
        self._numberings = {field.name: Numbering() for field in fields if field.kind == "reference"}

    def reserve(self, rows: int) -> None:
        """Make room for this many records in all."""
        self._capacity = max(rows, self._capacity)
        for column in self._columns.values():
            column.reserve(rows)

    def add_parsed(self, batch: Columns, count: int, text: NDArray[np.uint8]) -> None:
        """Add records that the JSON kernel read from `text`. A ValueError means that it must not be used."""
        others: dict[str, Any] = {}
        for field, cells, words in zip(self.fields, batch.cells, self._words, strict=True):
            if field.kind == "other":
                places = cells[:count, 0]
                others[field.name] = json.loads(join_values(text, places).decode()) if places.any() else [None] * count
            elif field.kind == "shape":
                numbers, characters = batch.pools[field.name]
                lengths = cells[:count, LENGTH]
                coded = lengths[cells[:count, FORM] == CODED_RUNS].sum()
                others[field.name] = RawSegmentation(
                    cells[:count], numbers[: lengths.sum() - coded], characters[:coded]
                )
            elif field.kind in ("id", "reference"):
                words.replace_places(text, cells[:count, 0])
        self._add(batch, count, others)

    def add_dicts(self, records: Sequence[Any]) -> None:
        self.reserve(self.length + len(records))
        batch = Columns(self.fields, min(len(records), DICTS_AT_ONCE) or 1)
        for first in range(0, len(records), DICTS_AT_ONCE):
            part = list(records[first : first + DICTS_AT_ONCE])
            try:
                read_dicts(part, batch, self._words)
                others: dict[str, Any] = {name: [record.get(name) for record in part] for name in self._others}
                others |= {name: RawSegmentation.of(record.get(name) for record in part) for name in self._shapes}
            except (KeyError, AttributeError, ValueError, TypeError):
                for number, record in enumerate(part, self.length + 1):
                    if fault := find_fault(record, self.fields):
                        raise InputError(f"{self.place} {number:,}: {fault}") from None
                raise
            self._add(batch, len(part), others)

    def _add(self, batch: Columns, count: int, others: dict[str, Any]) -> None:
        for field, cells in zip(self.fields, batch.cells, strict=True):
            if field.kind == "other":
                self._others[field.name] += others[field.name]
                continue
            if field.kind == "shape":
                self._add_shapes(field.name, others[field.name])
                continue
            column = self._columns[field.name].extend(count)
            values = cells[:count].reshape(column.shape)
            if field.kind == "reference":
                self._numberings[field.name].number(values, column)
            else:
                column[:] = values if field.kind == "id" else values.view(np.float64)
        self.length += count

    def _add_shapes(self, name: str, raw: RawSegmentation) -> None:
        is_present = raw.forms.any()
        parts: tuple[NDArray[Any], ...] = raw
        for array, values in zip(self._shapes[name], parts, strict=True):
            if not array.length:
                array.reserve(len(values) * self._capacity // len(raw.cells))
            room = array.extend(len(values))
            if is_present:
                room[:] = values

    def finish(self) -> Records:
        records: Records = {name: np.fromiter(values, object, len(values)) for name, values in self._others.items()}
        for field, words in zip(self.fields, self._words, strict=True):
            if field.kind == "shape":
                records[field.name] = RawSegmentation(*(array.filled() for array in self._shapes[field.name]))
            elif field.kind != "other":
                column = self._columns[field.name].filled()
                if field.kind == "reference":
                    records[field.name] = References(words.ids(self._numberings[field.name].distinct()), column)
                else:
                    records[field.name] = words.ids(column) if field.kind == "id" else column
        return records
