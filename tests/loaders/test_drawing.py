"""LabelMe and Label Studio."""

import json

import pytest

from deteval import InputError, load_predictions, load_truth
from tests.support.formats import SAMPLES, codes, rows


def labelme(*shapes):
    shapes = [{"label": "cat", "shape_type": kind, "points": points} for kind, points in shapes]
    return load_truth({"imagePath": "C:\\photos\\a.jpg", "imageWidth": 90, "imageHeight": 90, "shapes": shapes})


def test_labelme_shapes():
    four_corners = "Rectangle", [[1, 2], [5, 2], [5, 6], [1, 6]]
    truth = labelme(four_corners, ("circle", [[20, 20], [23, 24]]), ("point", [[3, 3]]))
    assert rows(truth) == [("a", "cat", 1, 2, 5, 6), ("a", "cat", 15, 15, 25, 25)]
    assert codes(truth) == ["outlines-as-boxes", "shapes-left-out"]


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        (("polygon", [[1, 2], [5, 2], [5, 6]]), "only 1 outline(.|\n)*--geometry mask"),
        (("rotation", [[1, 2], [5, 2], [5, 6], [1, 6]]), "is rotated(.|\n)*--geometry rotated"),
        (("rectangle", [[1, 2], [5]]), "not as LabelMe writes it"),
        (("rectangle", [[1, 2], [5, float("nan")]]), "not finite"),
        (("blob", []), "no shape_type 'blob'"),
    ],
)
def test_labelme_faults(shape, message):
    with pytest.raises(InputError, match=message):
        labelme(shape)


@pytest.fixture
def tasks():
    return json.loads((SAMPLES / "label-studio.json").read_text())


def test_label_studio_takes_the_marked_answer_or_else_the_latest(tasks):
    full = tasks[0]["annotations"][0] | {"updated_at": "2024-01-01"}
    empty = {"result": [], "updated_at": "2024-01-02"}
    for answers, count in ([empty, full], 2), ([empty, full | {"ground_truth": True}], 4):
        tasks[0]["annotations"] = answers
        assert (len(load_truth(tasks)), codes(load_truth(tasks))) == (count, ["several-answers"])


def test_label_studio_tasks_that_nobody_labelled_are_not_background(tasks):
    tasks[0]["annotations"][0]["was_cancelled"] = True
    truth = load_truth(tasks)
    assert (truth.images.labels(), codes(truth)) == (["street.jpg", "yard.jpg"], ["unlabelled-tasks"])


def test_label_studio_json_min(tasks, tmp_path):
    brief = [
        {**task["data"], "label": [result["value"] | result for result in task["annotations"][0]["result"]]}
        for task in tasks
    ]
    (tmp_path / "min.json").write_text(json.dumps(brief))
    assert rows(load_truth(tmp_path / "min.json")) == rows(load_truth(SAMPLES / "coco.json"))


def test_label_studio_predictions_and_fields(tasks):
    for task in tasks:
        task["data"]["camera"] = task["id"]
        task["predictions"] = [task["annotations"][0] | {"score": 0.5}]
    assert load_truth(tasks, fields=["camera"]).images.fields["camera"].tolist() == [1, 2, 3]
    truth = load_truth(SAMPLES / "coco.json")
    assert rows(load_predictions(tasks, truth)) == [(*row, 0.5) for row in rows(truth)]
