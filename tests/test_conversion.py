import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from deteval import InputError, evaluate, load_predictions, load_truth
from deteval.conversion import convert
from tests.support import case
from tests.support.formats import SAMPLES, copy_samples, rows, write_files

OUTPUTS = {
    "coco": "out.json",
    "yolo": "out",
    "voc": "out",
    "csv": "out.csv",
    "tsv": "out.tsv",
    "parquet": "out.parquet",
}
TRUTH = SAMPLES / "coco.json"
EXAMPLE = SAMPLES.parent / "example"


def document(names=("a.jpg",), label="cat", **annotation):
    images = [{"id": id_, "file_name": name, "width": 100, "height": 50} for id_, name in enumerate(names, 1)]
    boxes = [{"image_id": image["id"], "category_id": 5, "bbox": [10, 10, 20, 30], **annotation} for image in images]
    return {"images": images, "annotations": boxes, "categories": [{"id": 5, "name": label}]}


@pytest.mark.parametrize("to", OUTPUTS)
@pytest.mark.parametrize("source", ["coco.json", "yolo", "voc", "cvat.xml", "labelme", "truth.csv"])
def test_truth_survives_a_round_trip(tmp_path, source, to):
    convert(SAMPLES / source, tmp_path / OUTPUTS[to], to)
    back = load_truth(tmp_path / OUTPUTS[to], images_from=TRUTH if to == "yolo" else None)
    assert (rows(back), len(back.images)) == (rows(load_truth(TRUTH)), 3)


@pytest.mark.parametrize("to", OUTPUTS)
@pytest.mark.parametrize("truth", [None, TRUTH])
@pytest.mark.parametrize("source", ["yolo/predict", "voc/results", "predictions.csv"])
def test_predictions_survive_a_round_trip(tmp_path, source, truth, to):
    convert(SAMPLES / source, tmp_path / OUTPUTS[to], to, truth=truth, images_from=TRUTH)
    assert rows(load_predictions(tmp_path / OUTPUTS[to], TRUTH)) == rows(load_predictions(SAMPLES / source, TRUTH))


@pytest.mark.parametrize("to", ["coco", "csv", "parquet"])
def test_coco_and_tables_keep_every_bit(tmp_path, to):
    paths = [tmp_path / f"{name}-{OUTPUTS[to]}" for name in ("truth", "predictions")]
    convert(EXAMPLE / "truth.json", paths[0])
    convert(EXAMPLE / "predictions.json", paths[1])
    expected = evaluate(EXAMPLE / "truth.json", EXAMPLE / "predictions.json")
    np.testing.assert_equal(evaluate(*paths).metrics, expected.metrics)


def test_pycocotools_scores_what_was_converted(tmp_path):
    convert(SAMPLES / "voc", tmp_path / "truth.json")
    convert(SAMPLES / "yolo/predict", tmp_path / "results.json", truth=SAMPLES / "voc")
    truth = COCO(tmp_path / "truth.json")
    reference = COCOeval(truth, truth.loadRes(str(tmp_path / "results.json")), "bbox")
    reference.evaluate(), reference.accumulate(), reference.summarize()
    assert reference.stats[0] == evaluate(SAMPLES / "voc", SAMPLES / "yolo/predict").metrics["mAP"]


def test_real_sets_survive_a_round_trip(tmp_path, datasets):
    lvis = load_truth(datasets / "lvis-val100-gt/lvis_val_100.json")
    assert convert(lvis, tmp_path / "lvis.json").notes == ()
    np.testing.assert_equal(tuple(load_truth(tmp_path / "lvis.json").image_labels), tuple(lvis.image_labels))
    source = datasets / "openimages-v6-5k-gt/detection_validation_5k_bbox.csv"
    convert(source, tmp_path / "boxes.csv")
    back = load_truth(tmp_path / "boxes.csv")
    assert (rows(back, 17), back.crowd.sum(), back.default_protocol) == (
        rows(load_truth(source), 17),
        1118,
        "openimages",
    )


def test_what_a_format_cannot_hold_is_said(tmp_path):
    source = document(iscrowd=1, ignore=1, area=7, depth=3)
    said = {
        to: " ".join(note.message for note in convert(source, tmp_path / to / OUTPUTS[to], to, fields=["depth"]).notes)
        for to in OUTPUTS
    }
    assert said["coco"] == said["csv"] == said["parquet"] == ""
    assert all(word in said["yolo"] for word in ("crowd", "difficult", "area", "sizes", "'depth'", "from 0"))
    assert all(word in said["voc"] for word in ("crowd", "area", "image ids", "'depth'"))
    for to in "coco", "csv", "parquet":
        back = load_truth(tmp_path / to / OUTPUTS[to], fields=["depth"])
        assert [column.tolist() for column in (back.crowd, back.flagged, back.area, back.fields["depth"])] == [
            [1],
            [1],
            [7],
            [3],
        ]


def test_masks_that_are_left_behind_are_mentioned(tmp_path):
    for segmentation, expected in ([], []), ([[1, 1, 5, 1, 5, 5]], ["boxes-only"]):
        (tmp_path / "in.json").write_text(json.dumps(document(segmentation=segmentation)))
        assert [
            note.code for note in convert(tmp_path / "in.json", tmp_path / "out.csv", overwrite=True).notes
        ] == expected


def test_missing_sizes_name_the_options(tmp_path):
    for source, to in ("openimages.csv", "coco"), ("text/truth", "yolo"):
        with pytest.raises(InputError, match="--images FOLDER"):
            convert(SAMPLES / source, tmp_path / "out", to)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("to", OUTPUTS)
@pytest.mark.parametrize("label", ["=SUM(A1)", 'a <b> & "c", d', "café: 猫", "no"])
def test_names_stay_text(tmp_path, to, label):
    convert(document(label=label), tmp_path / OUTPUTS[to], to)
    assert load_truth(tmp_path / OUTPUTS[to]).classes.labels() == [label]
    if to == "csv":
        assert '"=' not in (tmp_path / "out.csv").read_text()


def test_image_names_stay_inside_the_output(tmp_path):
    convert(document(["../../a.jpg", "/day/a.jpg"]), tmp_path / "deep/out", "voc")
    written = sorted(path.relative_to(tmp_path / "deep/out").as_posix() for path in tmp_path.rglob("*.xml"))
    assert written == ["Annotations/_/day/a.xml", "Annotations/__/__/a.xml"]
    with pytest.raises(InputError, match="same name"):
        convert(document(["a.jpg", "a.png"]), tmp_path / "other", "yolo")


@pytest.mark.parametrize("to", ["coco", "yolo", "voc", "csv"])
def test_nothing_is_overwritten_unless_asked(tmp_path, to):
    output = tmp_path / OUTPUTS[to]
    convert(TRUTH, output, to)
    with pytest.raises(InputError, match="--overwrite"):
        convert(document(), output, to)
    assert len(load_truth(output)) == 4
    convert(document(), output, to, overwrite=True)
    assert len(load_truth(output)) == 1
    assert not list(tmp_path.rglob(".*"))


def test_inputs_and_other_files_are_never_overwritten(tmp_path):
    root = copy_samples(tmp_path)
    for source, output, to in (
        ("coco.json", "coco.json", "coco"),
        ("yolo/data.yaml", "yolo", "yolo"),
        ("voc", "voc", "voc"),
    ):
        with pytest.raises(InputError, match="an input"):
            convert(root / source, root / output, to, overwrite=True)
    (root / "yolo/labels/notes.md").write_text("mine")
    with pytest.raises(InputError, match=r"would remove .*notes\.md"):
        convert(TRUTH, root / "yolo", "yolo", overwrite=True)


def test_the_command(tmp_path, deteval_command):
    done = deteval_command("convert", TRUTH, tmp_path, "--to", "YOLO", "--json")
    assert [note["code"] for note in json.loads(done.stdout)["notes"]] == ["classes-renumbered", "not-written"]
    assert (tmp_path / "labels/yard.txt").read_text() == ""
    done = deteval_command("convert", TRUTH, tmp_path / "out")
    assert (done.exit_code, "--to" in done.stderr) == (2, True)


@pytest.mark.parametrize("kept", ["labels/train/a.txt", "labels/NOTES"])
def test_overwriting_spares_other_splits_and_other_files(tmp_path, kept):
    write_files(tmp_path, {kept: "0 .5 .5 .2 .2"})
    with pytest.raises(InputError, match="would remove"):
        convert(TRUTH, tmp_path, "yolo", overwrite=True)
    assert (tmp_path / kept).exists()


def test_inputs_are_the_labels_that_a_description_names_and_not_its_neighbours(tmp_path):
    root = copy_samples(tmp_path) / "yolo"
    for _ in range(2):
        convert(root / "data.yaml", root / "as-voc", "voc", overwrite=True)
    write_files(tmp_path, {"configs/set.yaml": f"path: {root}\nval: images/val\n"})
    with pytest.raises(InputError, match="would replace an input"):
        convert(tmp_path / "configs/set.yaml", root, "yolo", overwrite=True)


def test_images_of_one_name_at_two_depths(tmp_path):
    convert(document(["a.jpg", "night/a.jpg"]), tmp_path, "voc")
    assert len(load_truth(tmp_path)) == 2


def test_a_suffix_that_would_mislead(tmp_path):
    with pytest.raises(InputError, match=r"does not write \.gz"):
        convert(TRUTH, tmp_path / "out.json.gz", "coco")


@pytest.mark.parametrize(
    ("name", "remedy", "as_given"),
    [
        ("xyxy_as_xywh", {"box_format": "xyxy"}, {"box_format": "xywh"}),
        ("category_off_by_one", {"class_map": "+1"}, {"class_map": "id"}),
    ],
)
def test_misread_predictions_are_not_written_with_the_truths_names(tmp_path, name, remedy, as_given):
    truth, predictions = case(name)
    with pytest.raises(InputError, match="do not line up"):
        convert(predictions, tmp_path / "out.csv", truth=truth)
    assert not list(tmp_path.iterdir())
    convert(predictions, tmp_path / "out.csv", truth=truth, **remedy)
    assert evaluate(truth, tmp_path / "out.csv").metrics["mAP"] == pytest.approx(1)
    assert convert(predictions, tmp_path / "as-given.csv", truth=truth, **as_given).output.exists()


@pytest.mark.parametrize("kind", ["truth", "predictions"])
def test_the_result_says_what_the_source_was_taken_for(tmp_path, kind):
    written = convert(EXAMPLE / f"{kind}.json", tmp_path / "out.json")
    assert written.to_text() == f"Wrote the {kind} for 12 images to {tmp_path / 'out.json'}."
    assert written.to_dict()["kind"] == kind
