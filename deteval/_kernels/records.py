"""Scratch columns, into which a reader puts a batch of records."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from cython import address
from cython.cimports.deteval._kernels.records import FLAG, KEY, MAX_COLUMNS, NUMBER, OTHER, SHAPE, ColumnPointer
from cython.cimports.deteval._kernels.types import BytesOut, FloatsOut, LongRowsOut, i64

ABSENT_KEY = np.iinfo(np.int64).min
LOWEST_INTEGER = -(10**18)


class Columns:
    """Room for `capacity` records. `cells[i]` holds `fields[i]`, as a (capacity, cell_count) array of int64.

    `pools[name]` has room for the numbers and the characters of a field of shapes in `text_size` bytes of JSON.
    """

    def __init__(self, fields: Sequence[Any], capacity: i64, text_size: i64 = 0) -> None:
        if len(fields) > MAX_COLUMNS:
            raise ValueError(f"A record reader keeps at most {MAX_COLUMNS} fields.")
        self.fields = tuple(fields)
        self.count = len(fields)
        self.capacity = capacity
        self.cells = [np.empty((capacity, field.cell_count), np.int64) for field in fields]
        kinds = {"number": NUMBER, "flag": FLAG, "id": KEY, "reference": KEY, "other": OTHER, "shape": SHAPE}
        absent = {NUMBER: np.float64("nan").view(np.int64), FLAG: 0, KEY: ABSENT_KEY, OTHER: 0, SHAPE: 0}
        self.pools = {}
        index: i64
        for index, field in enumerate(fields):
            cells: LongRowsOut = self.cells[index]
            column: ColumnPointer = address(self.columns[index])  # type: ignore[attr-defined]
            column.kind = kinds[field.kind]
            column.width = field.cell_count
            column.required = field.required
            column.absent = absent[kinds[field.kind]]
            column.cells = address(cells[0, 0])
            if column.kind == SHAPE:
                self.pools[field.name] = np.empty(text_size // 2 + 1), np.empty(text_size + 1, np.uint8)
                numbers: FloatsOut = self.pools[field.name][0]
                characters: BytesOut = self.pools[field.name][1]
                column.numbers, column.characters = address(numbers[0]), address(characters[0])
