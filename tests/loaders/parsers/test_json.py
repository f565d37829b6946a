"""The record reader, against the JSON library."""

import json
import math
import random
import struct
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import deteval
from deteval import InputError
from deteval._kernels.json_records import PADDING, RecordReader
from deteval._kernels.records import Columns
from deteval.geometry.records import Field
from deteval.loaders.parsers import json as json_parser
from deteval.loaders.parsers.json import read_document
from deteval.loaders.parsers.records import References
from tests.support.formats import SAMPLES

pytestmark = pytest.mark.kernels

FIELDS = (
    Field("image_id", "reference", required=True),
    Field("bbox", "number", width=4, required=True),
    Field("score", "number"),
    Field("iscrowd", "flag"),
    Field("id", "id"),
    Field("name", "other"),
)
ARRAYS = {"": FIELDS, "annotations": FIELDS}
TRICKY = (
    b'{"info": {"a": "}, {"}, "annotations": [{"image_id": 1, "bbox": [1, 2.5, 3e2, -4.25E-1],'
    b' "score": 0.12345678901234567},'
    b'\r\n {"name": "}, {\\"image_id\\": 2", "image_id": "a\\u00e9\\\\", "bbox": ["1", 0, -0.0, 1e-7],'
    b' "iscrowd": true},'
    b'{"image_id":12345678901234567890123,"parts":[{"image_id":3},{"image_id":4}],"bbox":[ 1 , 2 ,3,4 ],"id":7.0},\t'
    b'{"image_id": "caf\xc3\xa9", "segmentation": [[1.5, 20, -3.25, 4e1, 0.5, 10, 20.125], []],'
    b' "bbox": [0,0,1,1], "score": null},'
    b' {"\\u0069mage_id": 5, "bbox": [9,9,9,9], "bbox": [1,2,3,4], "x": {"y": [true, false, null, NaN]}, "id": "k"}'
    b'], "after": [1, 2]}'
)


def columns_of(given, threads=1):
    """What the reader gives, in a form that compares floats by their bits."""
    document = read_document(given, "input", ARRAYS, threads)[1]
    return {
        (key, name): column.ids[column.positions].tolist()
        if isinstance(column, References)
        else column.tobytes()
        if column.dtype == float
        else repr(column.tolist())
        for key, records in document.items()
        for name, column in records.items()
    }


def outcome(read):
    try:
        return read()
    except (ValueError, RecursionError):
        return "refused"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("records") / "input.json"

    def save(content):
        path.write_bytes(content)
        return path

    return save


def by_kernel(texts):
    """The number that the kernel itself reads from each text, or None if it declines."""
    columns = Columns([Field("v", "number")], 1)
    reader = RecordReader(columns)
    for text in texts:
        content = f'{{"v":{text}}}]'.encode() + bytes(PADDING)
        yield columns.cells[0].view(float)[0, 0] if reader.read(content, 0, len(content), False)[0] else None


def number_texts(rng):
    for _ in range(20_000):
        yield repr(rng.uniform(-1000, 1000))
        yield f"{2.0 ** rng.randint(-12, 20) * (1 + rng.randint(-4, 4) * 2.0**-54):.17f}"[:-1] + str(rng.randrange(10))
        yield f"{rng.randrange(10**6)}.{rng.randrange(10**24):024}"[: rng.randint(9, 28)]
        yield repr(float(np.float32(rng.random() * 10 ** rng.randint(-8, 4))))
        yield f"{rng.randrange(10 ** rng.randint(1, 19))}e{rng.randint(-60, 60)}"
        yield f"{rng.random() * 700:.{rng.randint(0, 16)}f}"


def test_ordinary_numbers_are_read_by_the_kernel_to_the_bit():
    texts = list(number_texts(random.Random(0)))
    pairs = [(value, float(text)) for text, value in zip(texts, by_kernel(texts), strict=True) if value is not None]
    assert all(struct.pack("d", ours) == struct.pack("d", theirs) for ours, theirs in pairs)
    assert len(pairs) == len(texts)


def test_numbers_next_to_a_rounding_tie(saved):
    rng, texts = random.Random(1), ["9007199254740993", "9007199254740992.5", "1e23", "-0", "-0.0", "0e0", "5e-324"]
    texts += [str(2**power + step) for power in range(52, 64) for step in range(-1100, 1100, 7)]
    for _ in range(5000):
        value = rng.random() * 10 ** rng.randint(-20, 20)
        tie = (Decimal(value) + Decimal(math.nextafter(value, math.inf))) / 2
        texts += [f"{tie:.{digits}e}" for digits in (16, 17, 18, 24)]
        texts += [f"{tie:.30f}"[:length] for length in (18, 19, 20, 22, 24) if tie < 10**9]
    for text, value in zip(texts, by_kernel(texts), strict=True):
        assert value is None or struct.pack("d", value) == struct.pack("d", json.loads(text)), text
    content = "[" + ",".join(f'{{"image_id": 1, "bbox": [0, 0, 0, {text}]}}' for text in texts) + "]"
    assert columns_of(saved(content.encode())) == columns_of(json.loads(content))


@pytest.mark.parametrize("threads", [1, 3])
def test_blocks_may_be_split_at_every_byte(saved, monkeypatch, threads):
    path, expected = saved(TRICKY), columns_of(json.loads(TRICKY))
    assert expected["annotations", "image_id"] == [1, "a\xe9\\", 12345678901234567890123, "caf\xe9", 5]
    for size in range(1, len(TRICKY), threads):
        monkeypatch.setattr(json_parser, "SMALLEST_BLOCK", size)
        monkeypatch.setattr(json_parser, "LARGEST_BLOCK", size)
        monkeypatch.setattr(json_parser, "OVERHANG", (0, 16, 400)[size % 3])
        monkeypatch.setattr(json_parser, "LIBRARY_RECORDS", 1)
        monkeypatch.setattr(json_parser, "FIRST_WINDOW", size)
        assert columns_of(path, threads) == expected


def test_a_file_cut_at_any_byte_is_refused(saved):
    for size in range(len(TRICKY)):
        with pytest.raises(InputError, match=r"input\.json"):
            columns_of(saved(TRICKY[:size]))


finite = st.floats(allow_nan=False, allow_infinity=False) | st.integers(-(10**20), 10**20)
anything = st.recursive(
    st.none() | st.booleans() | finite | st.text(max_size=12) | st.sampled_from(['}, {"', "\\", "]"]),
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=8,
)
ids = st.integers(-(2**70), 2**70) | st.integers(0, 3) | st.text(max_size=5)
records = st.fixed_dictionaries(
    {"image_id": ids, "bbox": st.lists(finite, min_size=4, max_size=4)},
    optional={
        "score": finite,
        "iscrowd": st.sampled_from([0, 1, True, False]),
        "id": ids,
        "name": anything,
        "x": anything,
    },
).flatmap(lambda record: st.permutations(list(record.items())).map(dict))


@settings(max_examples=120)
@given(st.lists(records, max_size=6), st.sampled_from([None, 0, 2, "\t"]), st.booleans(), st.booleans())
def test_any_spelling_gives_the_columns_of_the_parsed_data(saved, records, indent, escape, compact):
    text = json.dumps(records, indent=indent, ensure_ascii=escape, separators=(",", ":") if compact else (" , ", " : "))
    columns = columns_of(saved(text.encode()))
    assert columns == columns_of(records)
    assert columns["", "image_id"] == [record["image_id"] for record in records]
    assert columns["", "bbox"] == np.array([[float(v) for v in record["bbox"]] for record in records]).tobytes()


def test_fuzzed_files_are_read_or_refused_exactly_as_the_library_would(saved, monkeypatch):
    monkeypatch.setattr(json_parser, "LIBRARY_RECORDS", 1)
    rng, accepted = random.Random(2), 0
    pieces = [bytes([byte]) for byte in b'{}[],:"\\.-+eE0019 \n\x00\x1fnu'] + [b"null", b"true", b"NaN", b"[" * 70, b""]
    for _ in range(4000):
        content = bytearray(TRICKY)
        for _ in range(rng.choice([1, 1, 2, 3])):
            at = rng.randrange(len(content))
            content[at : at + rng.choice([0, 1, 1, 5])] = rng.choice(pieces)
        if outcome(content.decode) == "refused":
            continue
        expected = outcome(lambda: columns_of(json.loads(content.decode())))  # noqa: B023
        try:
            assert columns_of(saved(content)) == expected, content
            accepted += 1
        except InputError:
            assert expected == "refused", content
    assert accepted > 400


def test_records_longer_than_a_block(saved):
    records = [{"image_id": n, "outline": [n + 0.5] * 300_000 * (n % 2), "bbox": [n, 0, 1, 1]} for n in range(5)]
    assert columns_of(saved(json.dumps(records).encode()), threads=2) == columns_of(records)


def test_a_fault_deep_in_a_large_file_has_its_record_number(saved):
    records = [{"image_id": n, "bbox": [n, 0, 1, 1]} for n in range(60_000)]
    records[51_203]["bbox"].append(5)
    for source in records, saved(json.dumps(records).encode()):
        with pytest.raises(InputError, match='record 51,204: "bbox" has 5 numbers, expected 4'):
            columns_of(source, threads=2)


@pytest.mark.filterwarnings("error")
def test_millions_of_empty_lines(tmp_path):
    """The search for the next record took time as their square."""
    (tmp_path / "dt.jsonl").write_bytes((SAMPLES / "results.jsonl").read_bytes() + b"\n" * 20_000_000)
    assert len(deteval.load_predictions(tmp_path / "dt.jsonl", SAMPLES / "coco.json")) == 5
