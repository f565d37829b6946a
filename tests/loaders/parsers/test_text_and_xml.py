"""The scanners for words, numbers and XML agree with Python's own."""

import math
from itertools import pairwise
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deteval import InputError
from deteval._kernels.text_spans import SPAN_BITS, read_numbers, split_words
from deteval.loaders.folders import without_suffix, without_suffixes
from deteval.loaders.parsers.files import read_files
from deteval.loaders.parsers.text import TextColumn, as_ids
from deteval.loaders.parsers.xml import attributes, children, read_xml, texts
from tests.support.formats import write_files

pytestmark = pytest.mark.kernels


def column(cells, separator=b"", mark=None):
    lengths = np.array(list(map(len, cells)), np.int64)
    starts = np.cumsum(lengths + len(separator)) - lengths - len(separator)
    text = np.frombuffer(separator.join(cells), np.uint8).copy()  # with nothing to spare at its end
    return TextColumn(text, starts << SPAN_BITS | lengths, "x", str, mark)


@given(st.lists(st.sampled_from([b" ", b"\n", b"\r\n", b"\t", b"a", b"\xc3\xa9", b"1.5"])).map(b"".join))
def test_words_and_lines(text):
    spans, bounds = split_words(text)
    words = TextColumn(text, spans, "x", str).texts().tolist()
    lines = [words[first:stop] for first, stop in pairwise(bounds)]
    assert lines == [line.split() for line in text.decode().splitlines() if line.split()]


@given(
    st.lists(st.text("0123456789.-+e", max_size=45) | st.floats().map(repr) | st.floats(0, 1).map("{:f}".format)),
    st.sampled_from([b"", b" ", b"<"]),
)
def test_the_kernel_gives_floats_value_or_declines(cells, separator):
    spans, values = column([cell.encode() for cell in cells], separator), np.empty(len(cells))
    read_numbers(spans.text, spans.spans, False, values)
    for cell, value in zip(cells, values.tolist(), strict=True):
        assert math.isnan(value) or value.hex() == float(cell).hex()


@pytest.mark.parametrize(
    ("cells", "mark", "expected"),
    [
        (["1,234", "0,5"], None, [1.234, 0.5]),
        (["1.234,5", "1.234", "2"], ",", [1234.5, 1234, 2]),
        (["1,234.5", "1,234", "1 000"], ".", [1234.5, 1234, 1000]),
        ([".5", "-.5", "+1", "5.", "007", "\N{MINUS SIGN}2"], None, [0.5, -0.5, 1, 5, 7, -2]),
    ],
)
def test_numbers_as_people_write_them(cells, mark, expected):
    assert column([cell.encode() for cell in cells], mark=mark).numbers().tolist() == expected


@given(st.lists(st.text("ab é", max_size=3)))
def test_equal_texts_share_a_code(cells):
    words, codes = column([cell.encode() for cell in cells]).words()
    assert ([words[code] for code in codes], len(set(words))) == ([cell.strip() for cell in cells], len(words))


def test_files_of_any_size(tmp_path):
    contents = [b"", b"\xef\xbb\xbfa", b"b" * 65536, b"c" * 300_001, b"\xef"]
    names = [f"é{number}" for number in range(len(contents))]
    files = read_files(str(write_files(tmp_path, dict(zip(names, contents, strict=True)))), names, b"\n", 1)
    assert list(map(files.content, range(5))) == [content.removeprefix(b"\xef\xbb\xbf") for content in contents]
    with pytest.raises(InputError, match="gone: No such file"):
        read_files(str(tmp_path), [*names, "gone"], b"\n", 1)


WORDS = st.text("a<&'\" é", max_size=4)


@st.composite
def documents(draw):
    root = ElementTree.Element("r")
    for _ in range(draw(st.integers(0, 3))):
        record = ElementTree.SubElement(
            root, draw(st.sampled_from("oox")), draw(st.dictionaries(st.sampled_from("kl"), WORDS))
        )
        for tag in draw(st.lists(st.sampled_from("nmo"), unique=True)):
            ElementTree.SubElement(record, tag).text = draw(WORDS)
    return ElementTree.tostring(root, draw(st.sampled_from(["utf-8", "us-ascii", "latin-1"])))


@settings(max_examples=300)
@given(documents(), st.integers(0, 200), st.sampled_from([None, b"", b"<", b">", b"/", b'"', b"\0", b"<!--x-->"]))
def test_xml_as_the_library_reads_it(tmp_path, document, at, damage):
    if damage is not None:
        document = document[:at] + damage + document[at + (len(damage) < 2) :]
    try:
        root = ElementTree.fromstring(document)
    except (ElementTree.ParseError, LookupError):
        root = None
    write_files(tmp_path, {"a.xml": document})
    try:
        [(_, found)] = read_xml(str(tmp_path), ["a.xml"], 1)
    except InputError:
        assert root is None
    else:
        if root is not None:
            ours = [(attributes(each).get("k"), texts(each).get("n")) for each in children(found, "o")]
            assert ours == [(record.get("k"), record.findtext("n")) for record in root.findall("o")]


@pytest.mark.parametrize("odd", ["c.png", ".jpg", "d.jpg.jpg", "e.JPG", "f"])
def test_suffixes_go_alike_from_one_name_and_from_many(odd):
    for names in ["a.jpg", odd, "b.1.jpg"], [odd, "a.jpg"]:
        assert without_suffixes(names) == list(map(without_suffix, names))


@pytest.mark.parametrize("odd", ["007", "", "1\n2", "9" * 19, "12e4"])
def test_one_id_that_is_no_plain_number_keeps_all_as_text(odd):
    assert (as_ids(["0", "10"]).tolist(), as_ids(["10", odd]).tolist()) == ([0, 10], ["10", odd])
