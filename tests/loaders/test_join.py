"""Images join by id or file name and classes by id or name; what is ambiguous is refused with its option."""

import json
from dataclasses import replace

import numpy as np
import pytest

import deteval
from deteval.engine.catalog import Catalog, id_array
from deteval.geometry.boxes import Boxes
from deteval.geometry.upright import UprightBoxes
from deteval.loaders.ids import locate_images
from tests.support import case, note_codes


def catalog(ids, names=None):
    return Catalog(id_array(ids), None if names is None else np.array(names, object))


def boxes_of(images, classes):
    """A box for each image or class, whichever are more."""
    rows = np.arange(max(len(images), len(classes)), dtype=np.int32)
    columns = {
        "image": rows % len(images),
        "label": rows % len(classes),
        "shapes": UprightBoxes(Boxes(np.ones((len(rows), 4)))),
    }
    return {"images": images, "classes": classes, **columns}


ONE = catalog([1])


def truth_of(images=ONE, classes=ONE, **more):
    columns = boxes_of(images, classes)
    never = np.zeros(len(columns["image"]), bool)
    return deteval.GroundTruth(**columns, area=never + 1.0, crowd=never, flagged=never, source="truth", **more)


def predictions_of(images=ONE, classes=ONE):
    columns = boxes_of(images, classes)
    return deteval.Predictions(**columns, score=np.ones(len(columns["image"])), source="found")


def classes_joined(predicted, true, **options):
    """The true id that each predicted class gets, or None."""
    joined = deteval.load_predictions(predictions_of(classes=predicted), truth_of(classes=true), **options)
    return [true.ids[label] if label < len(true) else None for label in joined.label]


@pytest.mark.parametrize(
    ("wanted", "within", "positions"),
    [
        (catalog([9, 3]), catalog(["000000000003", "000000000009"]), [1, 0]),
        (catalog([9]), catalog([0, 1], ["000003.jpg", "val/000009.JPG"]), [1]),
        (catalog(["000042"], ["000042.txt"]), catalog([7, 42], ["COCO_7.jpg", "COCO_42.jpg"]), [1]),
        (catalog([0, 1], ["b.png", "a.png"]), catalog([0, 1], ["a.jpg", "b.jpg"]), [1, 0]),
        (catalog([1, 2]), catalog([1, 2], ["2.jpg", "1.jpg"]), [0, 1]),
        (catalog(["12276881185e2251"]), catalog(["12276881185e2250", "12276881185e2251.jpg"]), [1]),
        (catalog(["frame.002"]), catalog([1, 2], ["frame.001.png", "frame.002.png"]), [1]),
        (catalog([r"C:\data\night\1.jpg"]), catalog([5, 6], ["day/1.jpg", "night/1.jpg"]), [1]),
        (catalog(["x/a.png"]), catalog([5, 6], ["a.jpg", "a.png"]), [1]),
        (catalog(["CAFE\u0301"]), catalog([5], ["caf\u00e9.jpg"]), [0]),
        (catalog(["a", "z"]), catalog([5], ["a.jpg"]), [0, -1]),
    ],
)
def test_locate_images(wanted, within, positions):
    assert locate_images(wanted, within).tolist() == positions


@pytest.mark.parametrize(
    ("rule", "ids"), [("id", [10, 20]), (-1, [11, 21]), ("+5", [5, 15]), ("position", [0, 1]), ("name", [20, 10])]
)
def test_image_map(rule, ids):
    truth = truth_of(catalog([10, 20], ["20.jpg", "10.jpg"]))
    assert deteval.load_predictions(predictions_of(catalog(ids)), truth, image_map=rule).image.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("predicted", "true", "message"),
    [
        (catalog([5], ["1.txt"]), catalog([5, 6], ["a/1.jpg", "b/1.jpg"]), "fits several images"),
        (catalog([5, 6], ["a/1.jpg", "b/1.jpg"]), catalog([5, 6], ["1.jpg", "2.jpg"]), "both fit one image"),
        (catalog([5, 6], ["a.jpg", "b.jpg"]), catalog([5, 6], ["a_jpg.rf.3f.jpg", "b.jpg"]), "The ids do agree"),
    ],
)
def test_ambiguous_images_name_the_option_that_settles_them(predicted, true, message):
    with pytest.raises(deteval.InputError, match=f"(?s){message}.*--image-map id"):
        deteval.evaluate(truth_of(true), predictions_of(predicted))
    assert deteval.evaluate(truth_of(true), predictions_of(predicted), image_map="id").metrics["mAP"] > 0


def test_an_image_with_no_label_file_is_background():
    truth, found = truth_of(catalog(["b", "c"]), lists_every_image=False), predictions_of(catalog(["a", "b", "c"]))
    for predictions in found, deteval.load_predictions(found, truth):
        result = deteval.evaluate(truth, predictions)
        assert result.metrics["mAP"] == pytest.approx(2 / 3)
        assert note_codes(result).count("background-images") == 1
    for other in replace(truth, lists_every_image=True), replace(truth, images=catalog(["x", "y"])):
        with pytest.raises(deteval.InputError, match="has no such image"):
            deteval.evaluate(other, found)


PETS = catalog([1, 3, 7], ["cat", "guide dog", "fox"])


@pytest.mark.parametrize(
    ("predicted", "class_map", "ids"),
    [
        (catalog([7, 2]), None, [7, None]),
        (catalog([0, 1, 3], ["fox", "Guide_Dog", "owl"]), None, [7, 3, None]),
        (catalog(["fox", "cat"]), None, [7, 1]),
        (catalog([1, 3], ["1", "3"]), None, [1, 3]),
        (catalog([1, 3], ["fox", "cat"]), "id", [1, 3]),
        (catalog([0, 2, 3]), 1, [1, 3, None]),
        (catalog([2, 4]), "-1", [1, 3]),
        (catalog([0, 2, 3, -1]), "position", [1, 7, None, None]),
        (catalog([1, 3]), "Position-from-1", [1, 7]),
        (catalog([0, 6]), "coco-80-to-91", [1, 7]),
        (catalog([0, 5, 7]), {0: "cat", "5": 3}, [1, 3, 7]),
        (catalog([0, 1]), {0: 1, 1: 1}, [1, 1]),
        (catalog([0, 1, 7]), {0: 1, "*": None}, [1, None, None]),
        (catalog([0, 1]), {0: "cat", 1: "owl"}, [1, None]),
        (catalog(["kitten", "cat"]), {"kitten": "cat"}, [1, 1]),
        (catalog([0, 1]), ["fox", "cat"], [7, 1]),
        (catalog([0, 1, 7]), "0=guide dog, 1=fox\r\n7=", [3, 7, None]),
    ],
)
def test_classes(predicted, class_map, ids):
    assert classes_joined(predicted, PETS, class_map=class_map) == ids


@pytest.mark.parametrize(
    ("predicted", "class_map", "message"),
    [
        (catalog([1, 3], ["cat", "dog"]), None, "(?s)'dog' in found but 'guide dog'.*--class-map id.*--class-map name"),
        (catalog([0, 1]), {0: 1}, "does not mention the predicted class 1"),
        (catalog([0]), {"cat": 0}, "from predicted class to true class"),
        (catalog([0]), {"cat": 1}, "its keys are names"),
        (catalog([0]), "name", "only class numbers in found"),
        (catalog([0]), "postion", "Did you mean 'position'"),
        (catalog([0]), True, "no class_map rule"),
        (catalog([0]), "0=cat,dog", "needs a pair"),
    ],
)
def test_refused_classes(predicted, class_map, message):
    with pytest.raises(deteval.InputError, match=message):
        classes_joined(predicted, PETS, class_map=class_map)


def test_two_true_classes_of_one_name():
    truth, found = truth_of(classes=catalog([0, 1], ["cat", "cat"])), predictions_of(classes=catalog(["cat"]))
    assert deteval.load_predictions(found, truth.take(truth.label == 1)).label.tolist() == [1]
    with pytest.raises(deteval.InputError, match="--class-map cat=0"):
        deteval.load_predictions(found, truth)


def test_a_class_that_a_name_parted_from_its_id_stays_out_of_a_subset():
    found = predictions_of(classes=catalog([1, 2], ["owl", "cat"]))
    assert deteval.evaluate(truth_of(classes=PETS), found, classes=["cat"]).per_class["detections"].tolist() == [1]


def test_joined_predictions_are_not_joined_again_and_inputs_are_not_changed():
    truth, found = truth_of(classes=PETS), predictions_of(classes=catalog([6, 2, 40]))
    joined = deteval.load_predictions(found, truth, class_map=1)
    assert deteval.load_predictions(joined, truth) is deteval.load_predictions(joined, truth, class_map=1) is joined
    assert (found.label.tolist(), joined.label.tolist()) == ([0, 1, 2], [2, 1, 3])


@pytest.mark.parametrize("text", ['0 = "c1"\n1=c2', "# by hand\n0=c1  # first, of two\n\n1=c2\n1=c2", '"0=c1"\n"1=c2"'])
def test_a_class_map_file_as_people_type_it(deteval_command, tmp_path, text):
    (tmp_path / "map.txt").write_text(text)
    outcome = deteval_command("eval", *case("category_off_by_one"), "--class-map", f"@{tmp_path}/map.txt", "--json")
    assert json.loads(outcome.stdout)["metrics"]["mAR100"] == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "no pairs"), ("0: c1", "'0: c1'"), ("0=c1\n1=c2\n0=c2", "to both"), ("0=c1\n1=c22", "Write 'c2' if")],
)
def test_a_faulty_class_map_file_is_refused(deteval_command, tmp_path, text, message):
    (tmp_path / "map.txt").write_text(text)
    outcome = deteval_command("eval", *case("category_off_by_one"), "--class-map", f"@{tmp_path}/map.txt")
    assert outcome.exit_code == 2
    assert message in outcome.stderr


def test_a_class_map_from_a_file_and_from_a_configuration(deteval_command, tmp_path):
    (tmp_path / "map.txt").write_text("0=c1\r\n1=c2\r\n", encoding="utf-8-sig")
    (tmp_path / "run.toml").write_text('box-format = "xywh"\n[class-map]\n0 = "c1"\n1 = 2\n')
    many = ",".join(f"{number}=c{number + 1}" for number in range(80))
    for option in (
        ["--class-map", f"@{tmp_path / 'map.txt'}"],
        ["--config", tmp_path / "run.toml"],
        ["--class-map", many],
    ):
        outcome = deteval_command("eval", *case("category_off_by_one"), *option, "--json")
        assert json.loads(outcome.stdout)["metrics"]["mAR100"] == 1
