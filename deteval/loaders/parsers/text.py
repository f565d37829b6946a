"""Text files as columns of words and numbers, without a Python object for each box."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from deteval._kernels.text_spans import SPAN_BITS, number_texts, read_numbers, split_words
from deteval._system.arrays import Indices
from deteval._system.parallel import run_all, split_rows
from deteval.engine.catalog import Ids, translate
from deteval.exceptions import InputError, excerpt
from deteval.loaders.parsers.files import read_files

_WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,17})(?:[.,]0+)?")
_PLAIN_LINES = re.compile(r"(?:[1-9][0-9]{0,17}\n|0\n)*+")
_AS_NUMPY_SAVES = re.compile(r"[0-9]\.[0-9]{6,}e\+0[0-9]")  # 1.000000000000000000e+00

_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{other}' ]\d{{3}})+(?:[{mark}]\d*)?") for mark, other in (".,", ",.")
}
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_FRACTION = re.compile(r"[-+]?[\d.,' ]*([.,])\d+(?:[eE][-+]?\d+)?")
_PLAIN_MARKS = str.maketrans({"\N{MINUS SIGN}": "-", "\xa0": " ", "\u202f": " ", "\u2019": "'", '"': None})

LENGTH_MASK = (1 << SPAN_BITS) - 1
TRUE_WORDS, FALSE_WORDS = ("true", "yes", "y", "t"), ("false", "no", "n", "f", "")
MARK_SAMPLE = 1000


def as_ids(words: Sequence[str]) -> Ids:
    """Whole numbers if that loses nothing. 007 and 12e4 stay text, and so does every id beside them."""
    if (lines := "\n".join([*words, ""])).count("\n") == len(words) and _PLAIN_LINES.fullmatch(lines):
        return np.fromiter(map(int, words), np.int64, len(words))
    numbers = []
    for word in words:
        if found := _WHOLE.fullmatch(word):
            numbers.append(int(found[1]))
        elif _AS_NUMPY_SAVES.fullmatch(word) and float(word).is_integer():
            numbers.append(int(float(word)))
        else:
            return np.array(words, object)
    return np.array(numbers, np.int64)


def decimal_mark(texts: Iterable[str]) -> str | None:
    """The decimal mark of most of these texts, or None if none of them shows it."""
    marks = [
        found[1]
        for text in texts
        if (found := _FRACTION.fullmatch(text)) and text.count(found[1]) == 1 and not _EITHER_WAY.fullmatch(text)
    ]
    return max(".,", key=marks.count) if marks else None


def to_number(text: str, mark: str | None) -> float:
    """NaN if it is no number. A ValueError says why it could be two."""
    if mark != "," and text.replace(".", "", 1).isdecimal():
        return float(text)
    text = text.translate(_PLAIN_MARKS).strip()
    if mark is None and "," in text and _EITHER_WAY.fullmatch(text):
        raise ValueError("where the comma could mark decimals or thousands. Write numbers with a decimal point")
    if _GROUPED[mark or "."].fullmatch(text):
        text = re.sub("[.' ]" if mark == "," else "[,' ]", "", text)
    try:
        return math.nan if "_" in text else float(text.replace(",", "."))
    except ValueError:
        return math.nan


@dataclass(frozen=True, eq=False)
class TextColumn:
    """Each span is a start in `text`, shifted left by `SPAN_BITS`, plus a length."""

    text: Any  # bytes, or a buffer of them
    spans: NDArray[np.int64]
    name: str  # what messages call the column
    place: Callable[[int], str]  # the file and line of a row
    mark: str | None = None  # the decimal mark, if the rest of the file shows it
    unescape: Callable[[str], str] = str.strip  # for texts with an ampersand, or a space or quote at an end

    def __len__(self) -> int:
        return len(self.spans)

    @classmethod
    def of(cls, texts: Sequence[str], name: str, place: Callable[[int], str]) -> Self:
        """A column of texts that a library has parsed."""
        joined = "\0".join([*map(str.strip, texts), ""]).encode() + b" "
        stops = np.flatnonzero(np.frombuffer(joined, np.uint8) == 0)
        sizes = np.diff(stops, prepend=-1) - 1
        return cls(joined, (stops - sizes) << SPAN_BITS | np.minimum(sizes, LENGTH_MASK), name, place)

    def take(self, rows: NDArray[Any] | slice) -> Self:
        return replace(self, spans=self.spans[rows], place=lambda row: self.place(np.arange(len(self))[rows][row]))

    def is_empty(self) -> NDArray[np.bool_]:
        is_empty: NDArray[np.bool_] = self.spans & LENGTH_MASK == 0
        return is_empty

    def is_blank(self) -> NDArray[np.bool_]:
        """Empty, or nothing but spaces."""
        is_blank, text = self.is_empty(), np.frombuffer(self.text, np.uint8)
        if len(rows := np.flatnonzero(text.take(self.spans >> SPAN_BITS, mode="clip") == ord(" "))):
            is_blank[rows] = self.take(rows).texts() == ""
        return is_blank

    def error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.place(int(row))}: {self.name} {problem}.")

    def words(self) -> tuple[list[str], Indices]:
        """The distinct texts in order of appearance, and each row's position among them."""
        codes = np.empty(len(self), np.int32)
        distinct, are_plain = number_texts(self.text, np.ascontiguousarray(self.spans), codes)
        if are_plain:
            return distinct, codes
        words: list[str] = []
        try:
            for word in distinct:
                word.encode()  # fails for what was not UTF-8
                words.append(normalize("NFC", self.unescape(word)))
        except ValueError as fault:
            problem = "is not UTF-8 text. Save the file as UTF-8" if isinstance(fault, UnicodeError) else str(fault)
            raise self.error(int(np.argmax(codes == len(words))), problem) from None
        if len(set(words)) == len(words):
            return words, codes
        merged = {word: code for code, word in enumerate(dict.fromkeys(words))}
        return list(merged), translate(codes, np.array([merged[word] for word in words], np.int32))

    def ids(self) -> tuple[Ids, Indices]:
        """As `words`, but whole numbers if all are, and with no empty cell."""
        words, codes = self.words()
        if "" in words:
            raise self.error(int(np.argmax(codes == words.index(""))), "is missing")
        ids = as_ids(words)
        if ids.dtype != object and len(set(ids.tolist())) < len(ids):  # such as 1 and 1.0
            ids, merged = np.unique(ids, return_inverse=True)
            codes = translate(codes, merged.astype(np.int32))
        return ids, codes

    def texts(self) -> NDArray[np.object_]:
        words, codes = self.words()
        return np.fromiter(words, object, len(words))[codes]

    def numbers_or_nan(self) -> NDArray[np.float64]:
        return self._numbers()[0]

    def numbers(self, *, optional: bool = False) -> NDArray[np.float64]:
        """Finite numbers. If `optional`, an empty cell gives NaN."""
        values, unusual = self._numbers()
        if len(unusual) and len(bad := unusual[~np.isfinite(values[unusual])]):
            texts = self.take(bad).texts()
            if len(wrong := np.flatnonzero((texts != "") | (not optional))):
                text = texts[wrong[0]]
                raise self.error(bad[wrong[0]], f"is {excerpt(text) if text else 'missing'}, expected a finite number")
        return values

    def _numbers(self) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
        """The values, and the rows that the kernel left to Python."""
        values = np.empty(len(self))
        if not read_numbers(self.text, np.ascontiguousarray(self.spans), self.mark == ",", values):
            return values, np.empty(0, np.intp)
        rows = np.flatnonzero(np.isnan(values))
        words, codes = self.take(rows).words()
        mark = self.mark or decimal_mark(words[:MARK_SAMPLE])
        numbers: list[float] = []
        try:
            for word in words:
                numbers.append(to_number(word, mark))
        except ValueError as fault:
            raise self.error(rows[np.argmax(codes == len(numbers))], f"is {words[len(numbers)]!r}, {fault}") from None
        values[rows] = np.array(numbers)[codes]
        return values, rows

    def flags(self) -> NDArray[np.bool_]:
        """True for a positive number, "true" or "yes". Open Images writes -1 for unknown."""
        words, codes = self.words()
        flags = np.zeros(len(words), bool)
        for code, word in enumerate(words):
            if word.lower() in TRUE_WORDS or (number := to_number(word, self.mark or ".")) > 0:
                flags[code] = True
            elif np.isnan(number) and word.lower() not in (*FALSE_WORDS, "unspecified"):
                raise self.error(int(np.argmax(codes == code)), f"is {excerpt(word)}, expected 0 or 1")
        return flags[codes]

    def values(self) -> NDArray[Any]:
        """Numbers if every cell that is not empty holds one, otherwise texts, with None for empty cells."""
        words, codes = self.words()
        numbers = np.array([to_number(word, self.mark or ".") for word in words])
        is_empty = np.array([not word for word in words], bool)
        if is_empty.all() or not (np.isfinite(numbers) | is_empty).all():
            return np.array([word or None for word in words], object)[codes]
        is_whole = not is_empty.any() and (numbers % 1 == 0).all() and (abs(numbers) < 2**53).all()
        values: NDArray[Any] = (numbers.astype(np.int64) if is_whole else numbers)[codes]
        return values


def typed_texts(columns: Mapping[str, Sequence[str | None]]) -> dict[str, NDArray[Any]]:
    """Each column of texts that holds anything, as numbers if it holds nothing else."""
    filled = {name: TextColumn.of([text or "" for text in texts], name, str) for name, texts in columns.items()}
    return {name: column.values() for name, column in filled.items() if not column.is_empty().all()}


def side_by_side(columns: Sequence[TextColumn], threads: int) -> NDArray[np.float64]:
    """(N, len(columns)): the finite numbers of columns in one text, which is read once, row by row."""
    text, spans = columns[0].text, np.empty((len(columns[0]), len(columns)), np.int64)
    values = np.empty(spans.shape)

    def count_unusual(rows: slice) -> int:
        for index, column in enumerate(columns):
            spans[rows, index] = column.spans[rows]
        return int(read_numbers(text, spans[rows].ravel(), columns[0].mark == ",", values[rows].ravel()))

    if any(run_all(count_unusual, split_rows(len(spans), threads), threads)):
        return np.column_stack([column.numbers() for column in columns])
    return values


class Lines:
    """The lines of some files, without those that are empty or begin with #."""

    def __init__(self, folder: str, names: Sequence[str], threads: int, separator: bytes = b" ") -> None:
        """`separator` parts words as a space does."""
        self.files = files = read_files(folder, names, b"\n", threads)
        if (zero := files.text.find(b"\0")) >= 0:
            raise InputError(f"{files.place(zero)} is not UTF-8 text. Save the file as UTF-8.")
        self._words, bounds = split_words(files.text if separator == b" " else files.text.replace(separator, b" "))
        self._first: NDArray[np.int64] = bounds[:-1]
        self.counts: NDArray[np.int64] = np.diff(bounds)  # of words
        if b"#" in files.text:
            is_kept = np.frombuffer(files.text, np.uint8)[self._words[self._first] >> SPAN_BITS] != ord("#")
            self._first, self.counts = self._first[is_kept], self.counts[is_kept]
        self.file = files.file_of(self._words[self._first] >> SPAN_BITS)

    def __len__(self) -> int:
        return len(self.counts)

    def word(self, index: int | NDArray[np.int64], name: str) -> TextColumn:
        """The word at `index` of each line, which must have one."""
        return TextColumn(self.files.text, self._words[self._first + index], name, self.place)

    def keep(self, is_kept: NDArray[np.bool_]) -> None:
        self._first, self.counts, self.file = self._first[is_kept], self.counts[is_kept], self.file[is_kept]

    def numbers(self, index: int, counts: NDArray[np.int64], name: str, threads: int) -> NDArray[np.float64]:
        """The finite numbers in `counts` words of each line from `index` on, end to end."""
        starts = self._first + index
        lengths = np.diff(np.column_stack([starts, starts + counts]).ravel(), prepend=0)
        is_wanted = np.tile([False, True], len(self)).repeat(lengths)

        def place(word: int) -> str:
            return self.place(int(np.searchsorted(counts.cumsum(), word, "right")))

        words = TextColumn(self.files.text, self._words[: len(is_wanted)][is_wanted], name, place)
        return side_by_side([words], threads).ravel()

    def phrase(self, index: int, counts: NDArray[np.int64], name: str) -> TextColumn:
        """`counts` words of each line from `index` on as one text, since a name may have spaces."""
        first = self._words[self._first + index]
        if counts.max(initial=1) > 1:
            last = self._words[self._first + index + counts - 1]
            length = (last >> SPAN_BITS) + (last & LENGTH_MASK) - (first >> SPAN_BITS)
            first = first & ~LENGTH_MASK | np.minimum(length, LENGTH_MASK)
        return TextColumn(self.files.text, first, name, self.place, unescape=lambda word: word.strip('"'))

    def place(self, row: int) -> str:
        return self.files.place(int(self._words[self._first[row]]) >> SPAN_BITS)

    def error(self, row: int, problem: str) -> InputError:
        start = int(self._words[self._first[row]]) >> SPAN_BITS
        line = self.files.text[start : start + 200].splitlines()[0].decode(errors="replace")
        return InputError(f"{self.place(row)} is {excerpt(line)}: {problem}")
