"""Bad input gets a clear error, from a file or from memory, and odd input gets the right answer."""

import copy
import gzip
import json
import os
import threading

import numpy as np
import pytest

import deteval
from deteval import InputError
from tests.support import EXAMPLE, case, note_codes

pytestmark = pytest.mark.kernels


@pytest.fixture
def data():
    return [json.loads(path.read_text()) for path in case("baseline")]


@pytest.fixture(params=["file", "memory"])
def evaluate(request, tmp_path):
    def from_files(truth, results, **options):
        for name, content in ("gt.json", truth), ("dt.json", results):
            (tmp_path / name).write_text(json.dumps(content))
        return deteval.evaluate(tmp_path / "gt.json", tmp_path / "dt.json", **options)

    return from_files if request.param == "file" else deteval.evaluate


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("bbox", [1, 2, 3], '"bbox" has 3 numbers, expected 4'),
        ("bbox", "1 2 3 4", "\"bbox\" is '1 2 3 4', expected a list"),
        ("bbox", [1, 2, None, 4], '"bbox" contains None'),
        ("bbox", [[1, 2], [3, 4], 5, 6], r'"bbox" contains \[1, 2\]'),
        ("bbox", [1, 2, 3, float("inf")], '"bbox" contains inf'),
        ("bbox", [1, 2, 3, 10**400], '"bbox" contains 1000'),
        ("score", "high", "\"score\" is 'high'"),
        ("score", True, '"score" is True'),
        ("score", None, '"score" is null'),
        ("image_id", 1.5, '"image_id" is 1.5, expected a whole number or a text'),
        ("category_id", [1], r'"category_id" is \[1\]'),
        ("category_id", False, '"category_id" is False'),
    ],
)
def test_a_wrong_value_is_named_by_record_and_field(data, evaluate, field, value, message):
    data[1][2][field] = value
    with pytest.raises(InputError, match=f"(dt.json|the predictions), record 3: {message}"):
        evaluate(*data)


def test_a_wrong_annotation_is_named_too(data, evaluate):
    data[0]["annotations"][1]["area"] = float("nan")
    with pytest.raises(InputError, match='"annotations" record 2: "area" is nan'):
        evaluate(*data)


def test_swapped_arguments(data, evaluate):
    truth, results = data
    for pair in (results, truth), ({**truth, "annotations": results}, truth):
        with pytest.raises(InputError, match="swapped"):
            evaluate(*pair)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b'[{"image_id": 1, "category_id": 1, "bbox": [1, 2', "record 1: the file is cut short"),
        (b'[\n{"image_id": 1 "category_id": 1}]', "record 1: .*line 2, column 16"),
        (b"[]]", "expected the end"),
        (b"[" * 100_000, "nested too deeply"),
        (b'[{"image_id": ' + b"9" * 5000 + b"}]", "thousands of digits"),
        (b"[1, 2]", "record 1: it is 1, expected an object"),
        (b'[{"image_id": "caf\xe9"}]', "not UTF-8"),
        (gzip.compress(b"[]" + b" " * 999)[:-9], "damaged or cut short"),
    ],
    ids=range(9),
)
def test_a_malformed_file(tmp_path, content, message):
    (tmp_path / "dt.json").write_bytes(content)
    with pytest.raises(InputError, match=f"dt.json.*{message}"):
        deteval.evaluate(case("baseline")[0], tmp_path / "dt.json")


def test_a_missing_path_and_a_wrong_type(tmp_path):
    with pytest.raises(InputError, match=r"nowhere\.json"):
        deteval.evaluate(tmp_path / "nowhere.json", [])
    with pytest.raises(InputError, match="the predictions"):
        deteval.evaluate(case("baseline")[0], 3)


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    ],
    ids=["gzip", "UTF-16", "Windows"],
)
def test_other_ways_to_save_the_same_json(tmp_path, encode):
    for path in EXAMPLE:
        (tmp_path / path.name).write_bytes(encode(path.read_text()))
    assert deteval.evaluate(*(tmp_path / p.name for p in EXAMPLE)).to_dict() == deteval.evaluate(*EXAMPLE).to_dict()


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[EXAMPLE[1].read_bytes()], daemon=True).start()
    assert deteval.evaluate(EXAMPLE[0], pipe).metrics == deteval.evaluate(*EXAMPLE).metrics


@pytest.mark.parametrize("ids", [(2**62, -(2**63)), (2**63 - 1, 10**30), (-5, 10**18)])
def test_huge_and_sparse_ids_size_nothing(data, evaluate, ids):
    truth, results = data
    for record in truth["images"] + truth["categories"]:
        record["id"] = ids[record["id"] - 1]
    for record in truth["annotations"] + results:
        record |= {key: ids[record[key] - 1] for key in ("image_id", "category_id")}
    result = evaluate(truth, results)
    assert result.metrics["mAR100"] == 1
    assert result.per_class["id"].tolist() == sorted(ids)


def test_enormous_boxes_neither_match_nor_crash(data, evaluate):
    data[1][0]["bbox"] = data[0]["annotations"][0]["bbox"] = [-1e308, -1e308, 1.7e308, 1.7e308]
    assert evaluate(*data).per_class["TP"].tolist() == [1, 2]


def test_annotations_of_unlisted_images_are_left_out_with_a_note(data, evaluate):
    data[0]["annotations"].append({**data[0]["annotations"][0], "id": 9, "image_id": 77})
    result = evaluate(*data)
    assert result.metrics["mAR100"] == 1
    assert note_codes(result) == ["unlisted-annotations"]


def test_the_inputs_are_never_changed(data):
    before = copy.deepcopy(data)
    truth = deteval.load_truth(data[0])
    predictions = deteval.load_predictions(data[1], truth)
    labels = predictions.label.copy()
    deteval.evaluate(truth, predictions, classes=[2]).detections()
    assert data == before
    np.testing.assert_array_equal(predictions.label, labels)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"iou_thresholds": [50]}, "above 0 and up to 1"),
        ({"iou_threshold": 0.5}, "Did you mean 'iou_thresholds'"),
        ({"caps": [0]}, "from 1 up"),
        ({"caps": "100"}, "whole numbers"),
        ({"size_ranges": {"odd": (9, 1)}}, "lower area first"),
        ({"iou_thresholds": np.linspace(0.01, 1, 5000)}, "the limit is 101"),
        ({"classes": ["c9"]}, "no class 'c9'"),
        ({"image_ids": []}, "subset is empty"),
        ({"threads": 0}, "threads is 0"),
    ],
)
def test_a_wrong_option(data, options, message):
    with pytest.raises(InputError, match=message):
        deteval.evaluate(*data, **options)
