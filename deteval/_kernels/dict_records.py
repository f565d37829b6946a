"""Read a list of dictionaries into columns.

Plain floats and integers are copied here. Any other value goes to its field's `convert`, which accepts it or
says what is wrong with it.
"""

from typing import Any

import cython
from cython import address, bint, cast
from cython.cimports.deteval._kernels.records import KEY, LOWEST_INTEGER, OTHER, SHAPE, ColumnPointer, Columns
from cython.cimports.deteval._kernels.types import f64, i64, i64p
from cython.cimports.libc.math import isfinite
from cython.cimports.libc.string import memcpy


def copy_number(value: Any, cell: i64p) -> bint:
    if not (type(value) is float or (type(value) is int and LOWEST_INTEGER <= value <= -LOWEST_INTEGER)):
        return False
    number: f64 = value
    memcpy(cell, address(number), 8)
    return isfinite(number)


def copy_numbers(value: Any, cells: i64p, width: i64) -> bint:
    if width == 1:
        return copy_number(value, cells)
    if type(value) is not list or len(cast(list, value)) != width:
        return False
    index: i64
    for index in range(width):  # noqa: SIM110 (a generator would not compile to a C loop)
        if not copy_number(cast(list, value)[index], cells + index):
            return False
    return True


def mark_absent(column: ColumnPointer, cells: i64p) -> cython.void:
    offset: i64
    for offset in range(column.width):
        cells[offset] = column.absent


def read_dicts(records: list[Any], columns: Columns, words: list[Any]) -> None:
    """Fill `columns` from up to `columns.capacity` records. `words[i]` stands in for the texts of field i.

    Raises what `convert` raises, or KeyError or AttributeError; the caller then looks for the faulty record.
    """
    names: list[str] = [field.name for field in columns.fields]
    row: i64
    index: i64
    for row in range(min(len(records), columns.capacity)):
        record: Any = records[row]
        for index in range(columns.count):
            column: ColumnPointer = address(columns.columns[index])
            cells: i64p = column.cells + row * column.width
            value = cast(dict, record).get(names[index]) if type(record) is dict else record.get(names[index])
            if value is None:
                if column.required:
                    raise KeyError(names[index])
                mark_absent(column, cells)
            elif column.kind == KEY:
                if type(value) is int and LOWEST_INTEGER <= value <= -LOWEST_INTEGER:
                    cells[0] = value
                else:
                    cells[0] = words[index].key_of(value)
            elif column.kind != OTHER and column.kind != SHAPE and not copy_numbers(value, cells, column.width):
                converted = columns.fields[index].convert(value)
                if not copy_numbers(converted, cells, column.width):
                    mark_absent(column, cells)
