"""Every format of one small sample gives the same boxes, however it was saved."""

import codecs
import gzip
import json
import subprocess
import sys

import numpy as np
import pytest
from pycocotools.coco import COCO

from deteval import InputError, evaluate, load_predictions, load_truth
from tests.support.formats import SAMPLES, codes, copy_samples, rows, write_files

TRUTH = [
    ("garden", "cat", 20, 30, 120.5, 130),
    ("garden", "dog", 250, 50, 350, 150),
    ("street", "cat", 10, 300, 60, 380),
    ("street", "traffic light", 150, 200, 175, 300),
]
PREDICTED = [
    ("garden", "cat", 22, 30, 120, 135, 0.9),
    ("garden", "dog", 270, 60, 360, 150, 0.45),
    ("street", "dog", 10, 300, 60, 380, 0.6),
    ("street", "traffic light", 150, 210, 175, 300, 0.8),
    ("yard", "cat", 300, 100, 350, 150, 0.95),
]
TRUTHS = [
    *("coco.json", "yolo", "yolo/data.yaml", "yolo/labels", "yolo/labels/val", "voc", "voc/Annotations"),
    *("text/truth", "labelme", "cvat.xml", "label-studio.json", "truth.csv", "openimages.csv"),
]
PREDICTIONS = ["yolo/predict", "yolo/predict/labels", "text/detections", "voc", "voc/results", "predictions.csv"]
SAVINGS = {
    "as it is": lambda text: text,
    "byte-order mark": lambda text: codecs.BOM_UTF8 + text,
    "CRLF": lambda text: text.replace(b"\n", b"\r\n"),
    "empty lines": lambda text: text.replace(b"\n", b"\n\n"),
    "no last line end": lambda text: text.rstrip(),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_every_format_holds_the_same_boxes(tmp_path, saving):
    root = copy_samples(tmp_path)
    for path in root.rglob("*.*"):
        if path.suffix != ".jpg":
            path.write_bytes(SAVINGS[saving](path.read_bytes()))
    for name in TRUTHS:
        assert rows(load_truth(root / name, images_from=root / "coco.json")) == TRUTH, name
    for name in [*PREDICTIONS, "results.jsonl", "ultralytics.json"]:
        assert rows(load_predictions(root / name, root / "coco.json")) == PREDICTED, name


@pytest.mark.parametrize("truth", TRUTHS)
def test_any_pairing_scores_as_coco_does(truth):
    reference = evaluate(SAMPLES / "coco.json", SAMPLES / "results.jsonl").metrics
    for predictions in PREDICTIONS:
        found = evaluate(SAMPLES / truth, SAMPLES / predictions, images=SAMPLES / "yolo/images/val").metrics
        np.testing.assert_allclose(list(found.values()), list(reference.values()), err_msg=predictions)


@pytest.mark.parametrize(
    ("truth", "predictions"),
    [("voc/results", "voc"), ("text/detections", "text/truth"), ("yolo/predict", "yolo"), ("truth.csv", "truth.csv")],
)
def test_swapped_arguments_are_named(truth, predictions):
    with pytest.raises(InputError, match=r"[Tt]he truth comes first"):
        evaluate(SAMPLES / truth, SAMPLES / predictions)


def test_a_format_can_be_named(tmp_path):
    (tmp_path / "boxes.dat").write_bytes((SAMPLES / "cvat.xml").read_bytes())
    assert rows(load_truth(tmp_path / "boxes.dat", format="CVAT")) == TRUTH
    with pytest.raises(InputError, match="Did you mean 'yolo'"):
        load_truth(SAMPLES / "yolo", format="yollo")
    with pytest.raises(InputError, match="not a VOC file"):
        load_truth(SAMPLES / "cvat.xml", format="voc")
    with pytest.raises(InputError, match="needs a path"):
        load_truth({}, format="voc")


def test_what_holds_no_annotations_is_refused(tmp_path):
    write_files(tmp_path, {"a/notes.md": "", "b/train.json": "{}", "b/val.json": "{}", "c.zip": "PK"})
    for name, message in ("a", "no annotations"), ("b", "several files"), ("c.zip", "Unpack"), ("d", "Cannot read"):
        with pytest.raises(InputError, match=message):
            load_truth(tmp_path / name)


@pytest.mark.parametrize("name", ["voc", "cvat.xml", "labelme"])
def test_extra_fields_of_boxes(name):
    truth = load_truth(SAMPLES / name, fields=["truncated", "absent"])
    assert list(truth.fields) == ["truncated"]
    assert [row[1] for row in rows(truth.take(truth.fields["truncated"] == 1))] == ["dog"]
    assert not load_truth(SAMPLES / name).fields


def test_extra_fields_of_coco(tmp_path):
    document = json.loads((SAMPLES / "coco.json").read_text())
    document["images"][1]["weather"] = "rain"
    document["annotations"][0]["distance"] = 4
    for record in document["annotations"]:
        record["attributes"] = {"occluded": record["category_id"] == 1}
    document["annotations"].insert(0, {"image_id": 99, "category_id": 1, "bbox": [0, 0, 1, 1], "distance": 7})
    (tmp_path / "truth.json").write_text(json.dumps(document))
    for source in document, tmp_path / "truth.json":
        truth = load_truth(source, fields=["weather", "distance", "occluded"])
        assert truth.images.fields["weather"].tolist() == [None, "rain", None]
        assert truth.fields["occluded"].tolist() == [True, False, False, True]
        np.testing.assert_array_equal(truth.fields["distance"], [4, np.nan, np.nan, np.nan])


def test_json_lines_alone_packed_and_in_shards(tmp_path):
    text = (SAMPLES / "results.jsonl").read_bytes()
    lines = text.splitlines(keepends=True)
    shards = {
        "shards/0.jsonl": b"",
        "shards/1.jsonl": lines[0],
        "shards/2.ndjson.gz": gzip.compress(b"".join(lines[1:])),
    }
    write_files(tmp_path, {"lines.json": text, "lines.jsonl.gz": gzip.compress(text), "shards/_SUCCESS": "", **shards})
    for name in "lines.json", "lines.jsonl.gz", "shards":
        assert rows(load_predictions(tmp_path / name, SAMPLES / "coco.json")) == PREDICTED
    truth = load_truth(tmp_path / "shards")
    assert (len(truth), truth.lists_every_image) == (5, False)


def test_ultralytics_json_may_count_classes_from_0_or_1():
    records = json.loads((SAMPLES / "ultralytics.json").read_text())
    from_0 = [record | {"category_id": record["category_id"] - 1} for record in records]
    for results in records, from_0:
        assert rows(load_predictions(results, SAMPLES / "voc", names=SAMPLES / "yolo/data.yaml")) == PREDICTED
    with pytest.raises(InputError, match="from 0 or from 1"):
        load_predictions(records, SAMPLES / "voc", names=["cat", "traffic light", "dog", "bird"])


def test_file_names_in_results_decide_when_the_truth_numbers_its_images_otherwise(tmp_path):
    results = [{"image_id": 1, "file_name": "001.jpg", "category_id": 1, "bbox": [5, 5, 9, 9], "score": 1}]
    path = write_files(tmp_path, {"a.json": json.dumps(results)}) / "a.json"
    for names in ["001.jpg", "002.jpg"], ["002.jpg", "001.jpg"]:
        images = [{"id": id_, "file_name": name} for id_, name in enumerate(names, 1)]
        truth = {"images": images, "annotations": [], "categories": [{"id": 1}]}
        assert rows(load_predictions(path, truth))[0][0] == "001"


def test_a_coco_class_called_shapes_is_not_labelme(tmp_path):
    document = {"categories": [{"id": 1, "name": "shapes"}], "images": [], "annotations": []}
    assert load_truth(write_files(tmp_path, {"a.json": json.dumps(document)}) / "a.json").classes.labels() == ["shapes"]


def test_names_that_differ_in_letter_case_are_one_class_unless_they_are_letters(tmp_path):
    write_files(tmp_path, {"a.txt": "".join(f"{name} 9 9 5 5\n" for name in ("Cat", "cat", "cat", "A", "a"))})
    truth = load_truth(tmp_path)
    assert (truth.classes.labels(), codes(truth)) == (["A", "a", "cat"], ["class-spellings"])


def test_coco_json_imports_no_other_format():
    code = (
        "import sys, deteval; deteval.load_predictions(sys.argv[2], sys.argv[1]);"
        "print({'pyarrow', 'yaml', 'PIL', 'deteval.loaders.common.assembly'} & set(sys.modules))"
    )
    arguments = [sys.executable, "-c", code, SAMPLES / "coco.json", SAMPLES / "results.jsonl"]
    assert subprocess.run(arguments, capture_output=True, text=True, check=True).stdout == "set()\n"


def test_pycocotools_objects():
    paths = [str(SAMPLES.parent / "example" / name) for name in ("truth.json", "predictions.json")]
    truth = COCO(paths[0])
    assert evaluate(truth, truth.loadRes(paths[1])).metrics == evaluate(*paths).metrics


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ('{"annotations": []}', "JSON text"),
        (json.dumps([{"score": 0.5}] * 500), "JSON text"),
        *(("x" * 5000 + suffix, "Check the path") for suffix in ("", ".json", ".yaml", ".parquet")),
        ("a\0.json", "Check the path"),
    ],
    ids=range(7),
)
def test_what_cannot_be_a_path(given, message):
    with pytest.raises(InputError, match=message) as raised:
        load_truth(given)
    assert len(str(raised.value)) < 300


@pytest.mark.parametrize("zero", [0, "0"])
def test_annotation_id_zero_is_noted(zero):
    document = json.loads((SAMPLES / "coco.json").read_text())
    document["annotations"][0]["id"] = zero
    assert codes(load_truth(document)) == ["annotation-id-zero"]


def test_names_may_translate_a_coco_files_own_but_not_shuffle_them():
    document = {
        "images": [{"id": 1}],
        "categories": [{"id": 0, "name": "cat"}, {"id": 1, "name": "dog"}],
        "annotations": [{"image_id": 1, "category_id": 0, "bbox": [0, 0, 9, 9], "score": 0.5}],
    }
    assert load_truth(document, names=["Katze", "dog"]).classes.labels() == ["Katze", "dog"]
    assert evaluate(document, document, names=["cat", "dog"]).metrics["mAP"] == pytest.approx(1)
    with pytest.raises(InputError, match="calls 0 'cat', which --names calls 'dog'"):
        evaluate(document, document, names=["dog", "cat"])
