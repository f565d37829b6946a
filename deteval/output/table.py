"""Named columns that print well, and export to CSV, plain rows and pandas."""

import csv
import html
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import NoneType
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from deteval._system.files import PathLike, replacing
from deteval.exceptions import InputError, counted

SHOWN_ROWS = 30
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def plain(value: Any) -> Any:
    """`value` as JSON can hold it: with lists for tuples and arrays, and None for what is not finite."""
    if type(value) in (str, int, bool, NoneType):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        is_finite = np.isfinite(value)
        return (value if is_finite.all() else np.where(is_finite, value.astype(object), np.array(None))).tolist()
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def printable(text: str) -> str:
    """`text` with its control characters spelled out, so that it cannot steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shown(value: Any) -> str:
    """A value as people read it."""
    if isinstance(value, float):
        return "n/a" if math.isnan(value) else f"{value:z.3f}"
    return "" if value is None else printable(str(value))


def spreadsheet_cell(value: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running a text as a formula."""
    if isinstance(value, str) and value.lstrip(" ").startswith(FORMULA_STARTS):
        return "'" + value
    return None if isinstance(value, float) and math.isnan(value) else value


class Table:
    """Columns of equal length. `table["AP"]` is a column, `table[0]` a row, and iterating gives the rows.

    >>> print(Table({"name": ["cat", "dog"], "AP": [0.5, float("nan")]}))
    name     AP
    cat   0.500
    dog     n/a
    """

    def __init__(self, columns: Mapping[str, Iterable[Any]]) -> None:
        self.columns = {name: self._column(values) for name, values in columns.items()}

    @classmethod
    def of_rows(cls, rows: Sequence[Mapping[str, Any]], names: Iterable[str] = ()) -> Self:
        """From a dictionary for each row. `names` are the columns if there is no row."""
        return cls({name: [row[name] for row in rows] for name in (rows[0] if rows else names)})

    @staticmethod
    def _column(values: Iterable[Any]) -> NDArray[Any]:
        if isinstance(values, np.ndarray):
            return values
        values = list(values)
        is_numeric = {type(value) for value in values} in ({float}, {bool}) or all(
            type(value) is int and abs(value) < 2**63 for value in values
        )
        return np.array(values) if is_numeric else np.fromiter(values, object, len(values))

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def __getitem__(self, key: str | int) -> Any:
        if not isinstance(key, str):
            return next(iter(self.take(np.array([key]))))
        if key not in self.columns:
            raise KeyError(f"There is no column {key!r}. The columns are {', '.join(self.columns)}; rows go by number.")
        return self.columns[key]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (dict(zip(self.columns, row, strict=True)) for row in self._rows())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Table) and self.to_records() == other.to_records()

    def __repr__(self) -> str:
        return self.to_text(SHOWN_ROWS)

    def _rows(self, batch: int = 10_000) -> Iterator[tuple[Any, ...]]:
        for first in range(0, len(self), batch):
            yield from zip(*(column[first : first + batch].tolist() for column in self.columns.values()), strict=True)

    def take(self, rows: NDArray[Any] | slice) -> Self:
        """The rows chosen by a mask, row numbers or a slice."""
        return type(self)({name: column[rows] for name, column in self.columns.items()})

    def to_records(self) -> list[dict[str, Any]]:
        """A dictionary for each row, ready for JSON."""
        rows = zip(*map(plain, self.columns.values()), strict=True)
        return [dict(zip(self.columns, row, strict=True)) for row in rows]

    def to_pandas(self) -> Any:
        import pandas

        return pandas.DataFrame(self.columns)

    def save(self, path: PathLike) -> None:
        """Write a CSV file, with every digit of each number and an empty cell where one is undefined."""
        if str(path).lower().endswith(".json"):
            raise InputError(f"This table is saved as CSV, so {path} would mislead. End the name in .csv.")
        with (
            replacing(path) as draft,
            draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
        ):
            writer = csv.writer(file)
            writer.writerow(map(spreadsheet_cell, self.columns))
            writer.writerows(map(spreadsheet_cell, row) for row in self._rows())

    def _display(self, most: int | None) -> tuple[list[list[str]], str]:
        """The header and the first rows as texts, and a line about the rows left out."""
        rows = [[shown(value) for value in row] for row in [self.columns, *self.take(slice(most))._rows()]]
        hidden = len(self) - (len(rows) - 1)
        return rows, f"... and {counted(hidden, 'more row')}" if hidden else ""

    def to_text(self, most: int | None = None) -> str:
        from rich.cells import cell_len

        rows, rest = self._display(most)
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        is_number = [column.dtype.kind in "iuf" for column in self.columns.values()]

        def pad(text: str, width: int, right: bool) -> str:
            space = " " * (width - cell_len(text))
            return space + text if right else text + space

        lines = ["  ".join(map(pad, row, widths, is_number)).rstrip() for row in rows]
        return "\n".join([*lines, rest]).rstrip()

    def to_html(self, most: int | None = None) -> str:
        (header, *rows), rest = self._display(most)

        def line(tag: str, texts: list[str]) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts) + "</tr>"

        body = "".join(line("td", row) for row in rows)
        # The classes keep a notebook from typesetting names that contain dollar signs.
        table = f'<table class="tex2jax_ignore mathjax_ignore"><thead>{line("th", header)}</thead>'
        return f"{table}<tbody>{body}</tbody></table>" + (f"<p>{rest}</p>" if rest else "")

    def _repr_html_(self) -> str:
        return self.to_html(SHOWN_ROWS)
