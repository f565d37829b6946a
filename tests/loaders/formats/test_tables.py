import csv
import gzip
import io
import json

import numpy as np
import pandas
import polars
import pyarrow
import pytest

import deteval
from deteval import InputError, evaluate, load_predictions, load_truth
from deteval.engine.data import ABSENT, PRESENT
from deteval.loaders.parsers.table import read_table
from tests.support.formats import SAMPLES, codes, rows, write_files

EXPECTED = rows(load_truth(SAMPLES / "coco.json"))
TEXT = (SAMPLES / "truth.csv").read_text()
HEADER, BODY = TEXT.split("\n", 1)


def saved(cell=str, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(map(cell, row) for row in csv.reader(TEXT.splitlines()))
    return text.getvalue()


def with_comma(cell):
    return cell.replace(".5", ",5")


def loaded(tmp_path, content, **options):
    return load_truth(write_files(tmp_path, {"a.csv": content}) / "a.csv", **options)


SAVINGS = {
    "tabs": saved(delimiter="\t"),
    "bars": saved(delimiter="|"),
    "semicolons and decimal commas": saved(with_comma, delimiter=";"),
    "quoted decimal commas": saved(with_comma),
    "quoted numbers": saved(quoting=csv.QUOTE_ALL),
    "spaces after commas": TEXT.replace(",", ", "),
    "old line ends": TEXT.replace("\n", "\r"),
    "title": "Survey, spring 2024\n\n" + TEXT,
    "padded title": "sep=;\nSurvey;;;;;;;\n;;;;;;;\n" + saved(delimiter=";"),
    "empty rows": TEXT.replace("\n", "\n,,,,,,,\n \n"),
    "letter case": f"{HEADER.upper().replace('MIN', ' Min')}\n{BODY}",
    "index column": pandas.read_csv(SAMPLES / "truth.csv").to_csv(),
    "trailing commas": f"{HEADER}\n{BODY.replace(chr(10), ',' + chr(10))}",
    "UTF-16": saved(delimiter="\t").encode("utf-16"),
    "gzip": gzip.compress(TEXT.encode()),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_table_as_people_save_it(tmp_path, saving):
    truth = loaded(tmp_path, SAVINGS[saving])
    assert (rows(truth), truth.images.fields["width"].tolist()) == (EXPECTED, [400, 200, 400])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT.replace("120.5", "n/a"), "line 2: \"xmax\" is 'n/a', expected a finite number"),
        ("Title\n\n" + TEXT.replace(",350,", ",,"), 'line 5: "xmax" is missing'),
        (TEXT.replace("120.5", '"1,205"'), "line 2: .*decimals or thousands"),
        (TEXT.replace("dog", "dog, brown"), "line 3 has 9 cells"),
        (TEXT.replace("dog", "café").encode("cp1252"), 'line 3: "class" is not UTF-8'),
        (TEXT.replace("class", "species"), "--truth-columns class=NAME"),
        (TEXT.replace("width", "xmin"), "2 columns named"),
        (BODY, "has no header"),
        ("image,class,x,y,w,h\n" + "a,cat,.8,.8,.4,.4\n" * 5, "--truth-box-format cxcywh-normalised"),
        (b"PK\x03\x04", "Save the sheet as CSV"),
    ],
)
def test_faults_are_named(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        loaded(tmp_path, content)


def test_frames_and_typed_files(tmp_path):
    frame = pandas.read_csv(SAMPLES / "truth.csv")
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    (tmp_path / "parts").mkdir()
    for number, part in enumerate([frame[:2], frame[2:]]):
        part.to_parquet(tmp_path / "parts" / f"{number}.parquet")
    frames = frame, frame.set_index("filename"), frame.astype({"class": "category"}), pyarrow.table(frame)
    others = polars.read_csv(SAMPLES / "truth.csv"), polars.scan_csv(SAMPLES / "truth.csv")
    for source in *frames, *others, tmp_path / "a.parquet", tmp_path / "a.jsonl", tmp_path / "parts":
        assert rows(load_truth(source)) == EXPECTED


def test_a_column_of_boxes(tmp_path):
    frame = pandas.read_json(SAMPLES / "results.jsonl", lines=True, precise_float=True)
    frame.to_csv(tmp_path / "a.csv")
    expected = rows(load_predictions(SAMPLES / "results.jsonl", SAMPLES / "coco.json"))
    for source in frame, polars.read_ndjson(SAMPLES / "results.jsonl"), tmp_path / "a.csv":
        assert rows(load_predictions(source, SAMPLES / "coco.json")) == expected
    frame.at[2, "bbox"] = [1, 2, 3]
    with pytest.raises(InputError, match='row 3: "bbox" does not hold 4 numbers'):
        load_predictions(frame, SAMPLES / "coco.json")


def test_a_mapping_names_the_columns(tmp_path, deteval_command):
    text = "photo,w0,h0,species,l,t,r,b\n" + BODY
    mapping = {"image": "photo", "class": "species", "xmin": "l", "ymin": "t", "xmax": "r", "ymax": "b"}
    assert rows(loaded(tmp_path, text, columns=mapping)) == EXPECTED
    assert loaded(tmp_path, text, columns=mapping | {"class": ""}).classes.labels() == ["object"]
    option = ",".join(map("=".join, mapping.items()))
    done = deteval_command("eval", tmp_path / "a.csv", SAMPLES / "predictions.csv", "--truth-columns", option, "--json")
    expected = evaluate(SAMPLES / "coco.json", SAMPLES / "predictions.csv").metrics["mAP"]
    assert json.loads(done.stdout)["metrics"]["mAP"] == expected


def test_width_beside_corners_may_be_the_box(tmp_path):
    truth = loaded(tmp_path, "image,class,x1,y1,x2,y2,width,height\na,cat,10,10,40,30,30,20\n")
    assert "width" not in truth.images.fields


def test_ids_that_look_like_numbers_stay_text(tmp_path):
    for ids, expected in (["12e4", "9"], ["12e4", "9"]), (["007", "7"], ["007", "7"]), (["10", "9.0"], [9, 10]):
        truth = loaded(tmp_path, "image,class,x,y,w,h\n" + "".join(f"{id_},cat,5,5,9,9\n" for id_ in ids))
        assert truth.images.ids.tolist() == expected


def test_fields_go_to_the_image_or_the_box(tmp_path):
    text = "image,class,x,y,w,h,Weather,depth\na,cat,5,5,9,9,rain,1.5\na,cat,5,5,9,9,rain,\nA,,,,,,sun,\n"
    truth = loaded(tmp_path, text, fields=["weather", "depth"])
    assert (truth.images.fields["weather"].tolist(), codes(truth)) == (["sun", "rain"], ["image-spellings"])
    np.testing.assert_array_equal(truth.fields["depth"], [1.5, np.nan])


def test_a_table_of_many_blocks(tmp_path):
    numbers = np.random.default_rng(0).normal(size=150_000)
    lines = [f'"a\n{row % 7}",{number!r}\n' for row, number in enumerate(numbers.tolist())]
    sheet = read_table(write_files(tmp_path, {"a.csv": "id,x\n" + "".join(lines)}) / "a.csv", threads=2)
    assert (sheet.numbers("x").tolist(), len(sheet.ids("id").ids)) == (numbers.tolist(), 7)


def test_open_images_with_labels_hierarchy_and_descriptions(tmp_path):
    tree = {"LabelName": "/m/a", "Subcategory": [{"LabelName": "/m/c"}], "Part": [{"LabelName": "/m/p"}]}
    files = {
        "boxes.csv": "ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf\nb1,/m/c,.1,.5,.2,.6,1\nb1,/m/c,0,1,0,1,-1\n",
        "labels.csv": "ImageID,LabelName,Confidence\nb1,/m/c,1\na0,/m/d,0\n",
        "tree.json": json.dumps({"LabelName": "/m/root", "Subcategory": [tree]}),
        "names.csv": "/m/a,Animal\n/m/c,Cat\n/m/d,Dog\n",
    }
    boxes, labels, tree, names = (write_files(tmp_path, files) / name for name in files)
    truth = load_truth(boxes, verified_labels=labels, class_hierarchy=tree)
    assert (truth.classes.ids.tolist(), truth.images.ids.tolist()) == (["/m/a", "/m/c", "/m/d"], ["a0", "b1"])
    assert [column.tolist() for column in truth.image_labels] == [[1, 0], [1, 2], [PRESENT, ABSENT]]
    assert (truth.hierarchy, truth.crowd.tolist()) == ((("/m/a", "/m/c"),), [True, False])
    assert rows(load_truth(boxes, names=names))[1] == ("b1", "Cat", 0.1, 0.2, 0.5, 0.6)
    assert (load_truth(boxes).default_protocol, load_truth(SAMPLES / "openimages.csv").default_protocol) == (
        "openimages",
        "coco",
    )


def test_mot():
    truth = load_truth(SAMPLES / "mot/gt.txt", fields=["visibility"])
    assert rows(truth)[0] == ("1", "1", 20, 30, 60.5, 130)
    assert (truth.crowd.tolist(), truth.fields["visibility"].tolist()) == ([False, True, False], [1, 0.2, 0.8])
    # A hit, one on the object that is not considered, a miss on an empty frame, and a hit.
    assert evaluate(truth, SAMPLES / "mot/det.txt").metrics["mAP50"] == pytest.approx((51 + 50 * 2 / 3) / 101)


def test_a_column_of_angles_is_not_passed_over():
    frame = pandas.DataFrame({"image": "a", "label": "c", "cx": 50, "cy": 50, "w": 30, "h": 9, "Angle": [0, 45]})
    with pytest.raises(InputError, match=r"(?s)row 2.*rotated.*--fields Angle"):
        load_truth(frame)
    assert (len(load_truth(frame, fields=["angle"])), len(load_truth(frame[:1]))) == (2, 1)


@pytest.mark.kernels
@pytest.mark.filterwarnings("error")
def test_a_misfit_row_that_is_not_utf8_is_named(tmp_path):
    (tmp_path / "dt.csv").write_bytes((SAMPLES / "predictions.csv").read_bytes() + b"caf\xe9,1\n")
    with pytest.raises(InputError, match="line 7 has 2 cells"):
        deteval.load_predictions(tmp_path / "dt.csv", SAMPLES / "coco.json")


@pytest.mark.kernels
@pytest.mark.filterwarnings("error")
def test_a_row_of_one_empty_cell_is_an_empty_row(tmp_path):
    (tmp_path / "dt.csv").write_bytes((SAMPLES / "predictions.csv").read_bytes() + b'""\n')
    assert len(deteval.load_predictions(tmp_path / "dt.csv", SAMPLES / "coco.json")) == 5
