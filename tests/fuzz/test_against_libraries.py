"""On damaged input, each scanner of ours gives what Python's own library gives, or refuses as that does."""

import csv
import gzip
import io
import json
import math
from itertools import pairwise

import numpy as np
import pytest

from deteval import InputError
from deteval._kernels.json_skip import first_too_deep
from deteval._kernels.text_spans import SPAN_BITS, read_numbers, split_words
from deteval.loaders.parsers import files
from deteval.loaders.parsers import json as json_parser
from deteval.loaders.parsers.files import InputFile
from deteval.loaders.parsers.json import read_lines
from deteval.loaders.parsers.table import read_table
from deteval.loaders.parsers.text import LENGTH_MASK
from tests.fuzz.mutation import damaged_bytes, damaged_json, number_text
from tests.loaders.parsers.test_json import FIELDS, TRICKY, by_kernel, columns_of, outcome
from tests.loaders.parsers.test_text_and_xml import column
from tests.support.formats import SAMPLES

pytestmark = [pytest.mark.kernels, pytest.mark.filterwarnings("error")]

RESULTS = [{"image_id": n // 3, "bbox": [n / 7, 20.25, n, 1e-3], "score": 1 / (n + 1), "id": n} for n in range(12)]
LINES = b"".join(json.dumps(record).encode() + b"\n" for record in RESULTS)


def refusal_or(read):
    try:
        return read()
    except InputError:
        return "refused"


def is_utf8(content):
    """Other bytes may pass in a field that is stepped over, and zeros at the start mean UTF-16."""
    return b"\0" not in content[:4] and content.decode(errors="replace").encode() == content


def split_anywhere(rng, monkeypatch):
    monkeypatch.setattr(json_parser, "SMALLEST_BLOCK", size := rng.choice([17, 90, 300, 4096]))
    monkeypatch.setattr(json_parser, "LARGEST_BLOCK", size)
    monkeypatch.setattr(json_parser, "OVERHANG", rng.choice([0, 16, 400]))
    monkeypatch.setattr(json_parser, "LIBRARY_RECORDS", 1)
    monkeypatch.setattr(files, "SMALL", 0)
    monkeypatch.setattr(files, "CHUNK", 200)
    monkeypatch.setattr(files, "LOOK_BACK", rng.choice([0, 4096]))
    monkeypatch.setattr(json_parser, "FIRST_WINDOW", rng.choice([5, 64, 4096]))


def test_json_records(fuzz, tmp_path, monkeypatch):
    seeds = TRICKY, json.dumps(RESULTS).encode(), json.dumps(RESULTS, separators=(",", ":")).encode()
    path = tmp_path / "input.json"

    def attempt(rng):
        content = damaged_json(rng, rng.choice(seeds))
        path.write_bytes(gzip.compress(content) if rng.random() < 0.2 else content)
        split_anywhere(rng, monkeypatch)
        ours = refusal_or(lambda: columns_of(path, rng.choice([1, 1, 3])))
        if is_utf8(content):
            assert ours == outcome(lambda: columns_of(json.loads(content.decode("utf-8-sig")))), content

    fuzz(attempt, 1000)


def test_json_lines(fuzz, tmp_path, monkeypatch):
    path = tmp_path / "input.jsonl"

    def attempt(rng):
        path.write_bytes(content := damaged_bytes(rng, LINES))
        split_anywhere(rng, monkeypatch)
        ours = refusal_or(lambda: read_lines([InputFile(path)], FIELDS, rng.choice([1, 3]))["bbox"].tobytes())
        lines = [line for line in content.split(b"\n") if line.strip(b" \t\r")]
        theirs = outcome(lambda: columns_of([json.loads(line.decode()) for line in lines])["", "bbox"])
        assert theirs in (ours, "refused"), content  # we also read a record that is spread over lines

    fuzz(attempt, 300)


def test_nesting(fuzz):
    def depth(value):
        inner = value.values() if isinstance(value, dict) else value
        return 1 + max(map(depth, inner), default=0) if isinstance(value, dict | list) else 0

    def attempt(rng):
        content = damaged_json(rng, TRICKY)
        text = np.frombuffer(content, np.uint8).copy()  # with nothing to spare at its end
        deepest = next(most for most in range(len(text) + 1) if first_too_deep(text, most) < 0)
        parsed = outcome(lambda: json.loads(content.decode(), object_pairs_hook=lambda pairs: [v for _, v in pairs]))
        assert parsed == "refused" or depth(parsed) == deepest, content

    fuzz(attempt, 500)


def test_numbers(fuzz):
    def attempt(rng):
        texts = [number_text(rng) for _ in range(50)]
        for text, value in zip(texts, by_kernel(texts), strict=True):
            assert value is None or value.hex() == float(json.loads(text)).hex(), text
        mark = rng.choice(".,")
        cells = column([text.replace(".", mark).encode() for text in texts], rng.choice([b"", b" ", b"<"]))
        read_numbers(cells.text, cells.spans, mark == ",", values := np.empty(len(texts)))
        for text, value in zip(texts, values.tolist(), strict=True):
            assert math.isnan(value) or value == float(text), text

    fuzz(attempt, 300)


def test_words(fuzz):
    seed = (SAMPLES / "text/detections/street.txt").read_bytes()
    blanks = bytes(byte if byte > 32 or byte in b"\r\n" else 32 for byte in range(256))

    def attempt(rng):
        content = damaged_bytes(rng, seed)
        spans, bounds = split_words(np.frombuffer(content, np.uint8).copy())
        words = [content[span >> SPAN_BITS :][: span & LENGTH_MASK] for span in spans.tolist()]
        expected = [line.split() for line in content.translate(blanks).splitlines() if line.split()]
        assert [words[first:stop] for first, stop in pairwise(bounds)] == expected, content

    fuzz(attempt, 1000)


def test_delimited_text(fuzz, tmp_path):
    path, names = tmp_path / "table.csv", ["image", "class", "x", "score"]

    def attempt(rng):
        separator, text = rng.choice(",;\t|"), io.StringIO()
        writer = csv.writer(text, delimiter=separator, lineterminator=rng.choice(["\n", "\r\n"]))
        writer.writerows([names, *([f"{n}.jpg", "cat", n, n / 8] for n in range(9))])
        head = text.getvalue().encode()
        writer.writerows([["a.jpg", f'a{separator} "b"', 1, 0.5], ["b.jpg", "two\nlines", 2, ""], ["c", "é", 3, 1]])
        path.write_bytes(content := head + damaged_bytes(rng, text.getvalue().encode()[len(head) :]))

        def read():
            sheet = read_table(path)
            return [sheet._column(name).texts().tolist() for name in names]

        ours = refusal_or(read)
        try:
            rows = list(csv.reader(io.StringIO(content.decode(), newline=""), delimiter=separator, strict=True))
        except (UnicodeError, csv.Error):
            return
        rows = [[cell.strip() for cell in row] for row in rows[1:] if "".join(row).strip()]
        if all(len(row) == len(names) for row in rows) and b"'" not in content:
            assert ours == list(map(list, zip(*rows, strict=True))), content

    fuzz(attempt, 300)
