"""What every typed result can do: print itself, in a terminal or a notebook, and save itself."""

import html
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from deteval._system.files import PathLike, as_path, write_text
from deteval._system.limits import check_json_depth
from deteval.exceptions import InputError, excerpt
from deteval.notes import Note
from deteval.output.table import SHOWN_ROWS, Table, printable

T = TypeVar("T")

SCORE_COLUMNS = ("cutoff", "threshold")
NAME_COLUMNS = {"id": "name", "class_id": "class", "image_id": "image"}
WEAKEST_CLASSES = 10


def write_json(path: PathLike, document: Any) -> None:
    write_text(path, json.dumps(document, indent=2, allow_nan=False) + "\n")


class StoredFormat(NamedTuple):
    """A kind of document that says what it is, and in which version."""

    name: str
    version: int
    holds: str  # for messages
    written_by: str

    def stamp(self) -> dict[str, Any]:
        return {"format": self.name, "format_version": self.version}

    def read(self, path: PathLike, build: Callable[[dict[str, Any]], T]) -> T:
        """What `build` makes of the file's document. It may fail on a damaged one in any ordinary way."""
        try:
            content = as_path(path).read_bytes()
            check_json_depth(content, "it")
            document = json.loads(content)
            if not isinstance(document, dict) or "format" not in document:
                raise ValueError(f"it was not written by {self.written_by}")
            if document["format"] != self.name:
                raise ValueError(f"its format is {excerpt(document['format'])}. Give what {self.written_by} wrote")
            if document["format_version"] > self.version:
                raise ValueError("it is in a newer format, so upgrade deteval")
            return build(document)
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        except (LookupError, TypeError, AttributeError, ValueError, OverflowError) as error:
            reasons = {
                KeyError: f"it lacks {error}",
                json.JSONDecodeError: f"it is not JSON ({error}). Give the .json file that {self.written_by} wrote",
            }
            reason = reasons.get(type(error), str(error).rstrip("."))
            raise InputError(f"{path} does not hold {self.holds}: {reason}.") from None


def in_full(score: float) -> str:
    """A confidence threshold with every digit, since a rounded one would keep other rows."""
    return "n/a" if np.isnan(score) else repr(float(score)).removesuffix(".0")


def interval_text(low: float, high: float) -> str:
    return "n/a" if np.isnan(low) else f"{low:.3f}-{high:.3f}"


def interval_texts(table: Table, column: str) -> list[str]:
    """The intervals that a table holds as `COLUMN_low` and `COLUMN_high`."""
    return list(map(interval_text, table[f"{column}_low"], table[f"{column}_high"]))


def weakest_classes(per_class: Table) -> Table:
    return per_class.take(np.argsort(per_class["AP"], kind="stable")[:WEAKEST_CLASSES])


def for_reading(table: Table, most: int | None) -> Table:
    """`table` with the thresholds in full, and without ids that only repeat the names, in the rows to be shown."""

    def spelled(column: NDArray[np.float64]) -> NDArray[np.object_]:
        texts = np.empty(len(column), object)
        texts[:most] = list(map(in_full, column[:most]))
        return texts

    columns = table.columns | {name: spelled(table[name]) for name in SCORE_COLUMNS if name in table.columns}
    for ids, names in NAME_COLUMNS.items():
        if {ids, names} <= columns.keys() and list(map(str, table[ids][:most])) == list(table[names][:most]):
            del columns[ids]
    return Table(columns)


class Displayable(ABC):
    """A result that reads as paragraphs and tables, followed by its notes."""

    notes: tuple[Note, ...] = ()

    @abstractmethod
    def _parts(self) -> Sequence[str | Table]: ...

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Plain values, with None for what is undefined."""

    def _saved_table(self) -> Table | None:
        return getattr(self, "table", None)

    def save(self, path: PathLike) -> None:
        """Write `to_dict()` as JSON, or the result's table as CSV, as the name's ending says."""
        suffix = Path(path).suffix.lower()
        if suffix == ".json":
            write_json(path, self.to_dict())
        elif (table := self._saved_table()) is None:
            raise InputError(f"This result is not one table, so it is saved as JSON. End {path} in .json.")
        elif suffix == ".csv":
            table.save(path)
        else:
            raise InputError(f"Cannot tell what to write to {path}. End the name in .json or .csv.")

    def to_text(self, most: int | None = SHOWN_ROWS) -> str:
        """The result for a terminal, with at most this many rows of each table, and without the notes."""
        return "\n\n".join(
            printable(part) if isinstance(part, str) else for_reading(part, most).to_text(most)
            for part in self._parts()
        )

    def _note_lines(self) -> list[str]:
        return [f"Note: {printable(note.message)}" for note in self.notes]

    def __repr__(self) -> str:
        return "\n\n".join([self.to_text(), *self._note_lines()])

    def _repr_html_(self) -> str:
        body = "".join(
            f"<p>{html.escape(part)}</p>" if isinstance(part, str) else for_reading(part, SHOWN_ROWS)._repr_html_()
            for part in [*self._parts(), *self._note_lines()]
        )
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'
