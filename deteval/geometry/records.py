"""The values in JSON records: what a field may hold, and shapes as COCO writes them, before they are checked."""

import contextlib
import math
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from deteval._system.arrays import Counts, Floats
from deteval.exceptions import InputError, excerpt

Where = Callable[[int], str]  # what a message calls the shape in a row: 'truth.json, record 7: "segmentation"'
Records = dict[str, Any]  # a column for each field: an array, References or RawSegmentation

ABSENT, FLAT, NESTED, RUNS, CODED_RUNS = range(5)
FORM, HEIGHT, WIDTH, LENGTH = range(4)
RUNS_ADVICE = 'expected {"size": [height, width], "counts": a text or a list}'

Kind = Literal[
    "number",  # `width` finite numbers; NaN if absent
    "flag",  # true or false, 1 or 0; false if absent
    "id",  # a whole number or a text
    "reference",  # an id that many records share, kept as a position among the distinct ids
    "shape",  # numbers in lists, or a mask's run lengths, kept as `RawSegmentation`
    "other",  # any value, kept as an object
]


def raise_first(is_faulty: NDArray[np.bool_] | np.bool_, where: Where, fault: Callable[[int], str]) -> None:
    """Raise for the first faulty row. `fault` completes the sentence that `where` begins."""
    if is_faulty.any():
        row = int(is_faulty.argmax())
        raise InputError(f"{where(row)} {fault(row)}")


class RawSegmentation(NamedTuple):
    """A column of shapes of any length: lists of numbers, lists of polygons, or run lengths (a list or a text)."""

    cells: NDArray[np.int32]  # (N, 4): form, a mask's height and width, and how many numbers or characters it has
    numbers: NDArray[np.float64]  # end to end; NaN follows each inner list
    characters: NDArray[np.uint8]

    @classmethod
    def of(cls, values: Iterable[Any]) -> Self:
        """From Python's values, where None is absent. A ValueError completes the sentence '"name" ...'."""
        values = list(values)
        kinds = set(map(type, values))
        if kinds == {type(None)}:
            return cls(np.zeros((len(values), 4), np.int32), np.empty(0), np.empty(0, np.uint8))
        if alike := (kinds == {dict} and cls._of_coded(values)) or (kinds == {list} and cls._of_flat(values)):
            return alike
        cells, numbers, characters, inner_lists = array("i"), array("d"), bytearray(), 0
        for value in values:
            form, size, first = ABSENT, (0, 0), len(numbers)
            if type(value) is dict or isinstance(value, Mapping):
                size, counts = _size(value), value.get("counts")
                if isinstance(counts, str | bytes):
                    coded = counts.encode(errors="replace") if isinstance(counts, str) else counts
                    characters += coded
                    cells.extend((CODED_RUNS, *size, len(coded)))
                    continue
                form = RUNS
                _append(numbers, _listed(counts, f'has "counts" {excerpt(counts)}, {RUNS_ADVICE}'))
            elif value is not None:
                items = value if type(value) is list else _listed(value, f"is {excerpt(value)}, expected a list")
                form = NESTED if items and isinstance(items[0], list | tuple | np.ndarray) else FLAT
                for inner in items if form == NESTED else [items]:
                    _append(numbers, inner)
                    if form == NESTED:
                        numbers.append(math.nan)
                        inner_lists += 1
            cells.extend((form, *size, len(numbers) - first))
        raw = cls(np.array(cells, np.int32).reshape(-1, 4), np.asarray(numbers), np.asarray(characters))
        if np.count_nonzero(~np.isfinite(raw.numbers)) > inner_lists:
            raise ValueError("contains a number that is not finite")
        return raw

    @classmethod
    def of_polygons(cls, numbers: Floats, counts: Counts) -> Self:
        """One polygon for each row, from x, y, x, y, ... and how many numbers each has."""
        cells = np.zeros((len(counts), 4), np.int32)
        cells[:, FORM], cells[:, LENGTH] = FLAT, counts
        return cls(cells, numbers, np.empty(0, np.uint8))

    @classmethod
    def _of_coded(cls, values: list[Any]) -> Self | None:
        """A column at a time, if all are plain run-length texts, as a model's masks are."""
        texts, sizes = [value.get("counts") for value in values], [value.get("size") for value in values]
        if not set(map(type, texts)) <= {str, bytes} or not set(map(type, sizes)) <= {list, tuple}:
            return None
        cells = np.full((len(values), 4), CODED_RUNS, np.int32)
        try:
            coded = [text.encode() if type(text) is str else text for text in texts]
            cells[:, HEIGHT], cells[:, WIDTH] = (array("i", sides) for sides in zip(*sizes, strict=True))
        except (TypeError, ValueError, OverflowError):
            return None
        cells[:, LENGTH] = list(map(len, coded))
        return cls(cells, np.empty(0), np.asarray(bytearray().join(coded))) if cells.min() >= 0 else None

    @classmethod
    def _of_flat(cls, values: list[Any]) -> Self | None:
        """Likewise, if all are lists of finite numbers, as poses and rotated boxes are."""
        cells, numbers = np.zeros((len(values), 4), np.int32), array("d")
        if any(value and type(value[0]) not in (float, int) for value in values):
            return None
        try:
            for value in values:
                numbers.fromlist(value)
        except (TypeError, OverflowError):
            return None
        cells[:, FORM], cells[:, LENGTH] = FLAT, list(map(len, values))
        return cls(cells, np.asarray(numbers), np.empty(0, np.uint8)) if np.isfinite(numbers).all() else None

    @classmethod
    def checked(cls, values: Iterable[Any], where: Where) -> Self:
        """`of`, with a fault as an `InputError` that names the row."""
        values = list(values)
        with contextlib.suppress(ValueError):
            return cls.of(values)
        for row, value in enumerate(values):
            try:
                cls.of([value])
            except ValueError as fault:
                raise InputError(f"{where(row)} {fault}.") from None
        raise AssertionError("the fault was not found again")

    @property
    def forms(self) -> NDArray[np.int32]:
        return self.cells[:, FORM]

    def keep(self, is_kept: NDArray[np.bool_]) -> Self:
        lengths, is_coded = self.cells[:, LENGTH], self.forms == CODED_RUNS
        numbers, characters = is_kept.repeat(lengths * ~is_coded), is_kept.repeat(lengths * is_coded)
        return type(self)(self.cells[is_kept], self.numbers[numbers], self.characters[characters])

    def offsets(self) -> NDArray[np.int64]:
        """(N, 2): where each shape lies in `characters` if it is coded, and otherwise in `numbers`."""
        lengths, is_coded = self.cells[:, LENGTH].astype(np.int64), self.forms == CODED_RUNS
        stops = lengths.cumsum()
        if len(self.numbers) and len(self.characters):
            in_characters = (lengths * is_coded).cumsum()
            stops = np.where(is_coded, in_characters, stops - in_characters)
        return np.column_stack([stops - lengths, stops])

    def counts(self) -> NDArray[np.int64]:
        """How many numbers each list has, whether or not it is nested. Run lengths have none."""
        counts = np.where(self.forms < RUNS, self.cells[:, LENGTH], 0).astype(np.int64)
        if (self.forms == NESTED).any():
            counts -= np.bincount(self.rows_of(np.flatnonzero(np.isnan(self.numbers))), minlength=len(counts))
        return counts

    def rows_of(self, places: NDArray[np.intp]) -> NDArray[np.intp]:
        """The row that each of these places in `numbers` belongs to."""
        return np.searchsorted((self.cells[:, LENGTH] * (self.forms != CODED_RUNS)).cumsum(), places, side="right")

    def rows(self, width: int, where: Where, advice: str) -> NDArray[np.float64]:
        """(N, width): the numbers of lists that must all have so many."""
        counts = self.counts()
        raise_first(counts != width, where, lambda row: f"has {counts[row]:,} numbers, expected {width}.\n{advice}")
        is_flat = len(self.numbers) == width * len(counts)
        return (self.numbers if is_flat else self.numbers[~np.isnan(self.numbers)]).reshape(len(counts), width)


def _listed(value: Any, fault: str) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(value, list | tuple):
        raise ValueError(fault)
    return value


def _append(numbers: "array[float]", items: Any) -> None:
    try:
        numbers.fromlist(items if type(items) is list else list(items))
    except (TypeError, OverflowError):
        raise ValueError(f"contains {excerpt(items)}, expected a list of numbers") from None


def _size(runs: Mapping[str, Any]) -> tuple[int, int]:
    with contextlib.suppress(KeyError, TypeError, ValueError, OverflowError):
        height, width = runs["size"]
        if type(height) is not int or type(width) is not int:
            if not all(isinstance(side, Integral) or side == int(side) for side in (height, width)):
                raise ValueError
            height, width = int(height), int(width)
        if 0 <= height < 2**31 and 0 <= width < 2**31:
            return height, width
    raise ValueError(f'has the "size" {excerpt(runs.get("size"))}, {RUNS_ADVICE}')


def _unwrapped(value: Any) -> Any:
    """NumPy's and PyTorch's values, as Python's."""
    return value.tolist() if hasattr(value, "tolist") else value


@dataclass(frozen=True)
class Field:
    """One column to keep. A null value counts as absent."""

    name: str
    kind: Kind
    width: int = 1
    required: bool = False
    may_be_empty: bool = False  # an empty list counts as absent too
    if_wrong: str = ""  # what a message advises
    if_missing: str | Callable[[Mapping[str, Any]], str] = ""  # which may depend on the record

    @property
    def cell_count(self) -> int:
        """How many cells a reader fills for it."""
        return 4 if self.kind == "shape" else self.width

    def convert(self, value: Any) -> Any:
        """`value` as plain floats, or as an id. A ValueError completes the sentence '"name" ...'."""
        value = _unwrapped(value)
        if self.kind in ("id", "reference"):
            return self._id(value)
        if self.kind == "shape":
            return RawSegmentation.of([value])
        if self.width == 1:
            return self._number(value, "is")
        if isinstance(value, str | bytes) or not isinstance(value, Sequence):
            raise ValueError(f"is {excerpt(value)}, expected a list of {self.width} numbers")
        if self.may_be_empty and not value:
            return None
        if len(value) != self.width:
            raise ValueError(f"has {len(value)} {'number' if len(value) == 1 else 'numbers'}, expected {self.width}")
        return [self._number(_unwrapped(item), "contains") for item in value]

    def _number(self, value: Any, verb: str) -> float:
        if self.kind == "flag" and isinstance(value, str) and value.lower() in ("true", "false"):
            return float(value.lower() == "true")
        try:
            number = math.nan if isinstance(value, bool) and self.kind != "flag" else float(value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if not math.isfinite(number):
            raise ValueError(
                f"{verb} {excerpt(value)}, expected {'0 or 1' if self.kind == 'flag' else 'a finite number'}"
            )
        return number

    @staticmethod
    def _id(value: Any) -> int | str:
        if isinstance(value, str):
            return str(value)
        is_whole = isinstance(value, int) or (isinstance(value, float) and value.is_integer())
        if isinstance(value, bool) or not is_whole:
            raise ValueError(f"is {excerpt(value)}, expected a whole number or a text")
        return int(value)


def find_fault(record: Any, fields: Sequence[Field]) -> str | None:
    """What is wrong with a record and how to fix it, or None."""
    if not isinstance(record, Mapping):
        return f"it is {excerpt(record)}, expected an object with {', '.join(f.name for f in fields if f.required)}."
    for field in fields:
        try:
            if record.get(field.name) is not None:
                if field.kind != "other":
                    field.convert(record[field.name])
            elif field.required:
                raise ValueError(
                    "is null" if field.name in record else f"is missing (it has {excerpt(list(record), 90)})"
                )
        except ValueError as fault:
            if_missing = field.if_missing(record) if callable(field.if_missing) else field.if_missing
            remedy = field.if_wrong if record.get(field.name) is not None else if_missing or field.if_wrong
            return f'"{field.name}" {fault}.\n{remedy}'.rstrip()
    return None
