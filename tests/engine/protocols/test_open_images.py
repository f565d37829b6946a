"""Against what the evaluators and the hierarchy script of tensorflow/models answered."""

import pytest

from deteval import Evaluator, evaluate, load_predictions, load_truth
from tests.support import note_codes
from tests.support.recorded import SEEDS, open_images_scenes, open_images_validation, recording

ANSWERS = recording("open-images")["answers"]


def challenge(boxes, predictions, labels, tree, **options):
    return evaluate(boxes, predictions, verified_labels=labels, class_hierarchy=tree, **options)


def assert_as_recorded(paths, name):
    for metric, result in ("challenge", challenge(*paths)), ("V2", evaluate(*paths[:2], protocol="openimages")):
        expected = ANSWERS[name][metric]
        assert {row["name"]: row["AP"] for row in result.per_class if row["objects"]} == expected["AP"]
        # The reference also adds a zero for each class of its label map with no object, which moves the last bit.
        assert result.metrics["mAP"] == pytest.approx(expected["mAP"], abs=2**-52)
        assert ("openimages-without-labels" in note_codes(result)) == (metric == "V2")


@pytest.mark.parametrize("seed", SEEDS)
def test_scenes(seed, tmp_path):
    assert_as_recorded(open_images_scenes(seed, tmp_path), str(seed))


def test_real_truth(datasets, tmp_path):
    assert_as_recorded(open_images_validation(datasets, tmp_path), "validation")


@pytest.mark.parametrize(
    "rule",
    [{"matching": "greedy"}, {"hierarchy": False}, {"federated": False}, {"crowds": "count"}, {"empty_boxes": "count"}],
    ids=str,
)
def test_the_scenes_would_show_a_wrong_rule(rule, tmp_path):
    scores = {seed: challenge(*open_images_scenes(seed, tmp_path), **rule).metrics["mAP"] for seed in SEEDS[:12]}
    assert sum(abs(score - ANSWERS[str(seed)]["challenge"]["mAP"]) > 1e-6 for seed, score in scores.items()) >= 3


def test_a_parent_class_scored_alone_keeps_the_objects_of_its_children(tmp_path):
    result = challenge(*open_images_scenes(0, tmp_path), classes=["animal"])
    assert result.metrics["mAP"] == ANSWERS["0"]["challenge"]["AP"]["animal"]


def test_the_hook_applies_the_labels_and_the_hierarchy(tmp_path):
    boxes, predictions, labels, tree = open_images_scenes(0, tmp_path)
    truth = load_truth(boxes, verified_labels=labels, class_hierarchy=tree)
    found, hook = load_predictions(predictions, truth), Evaluator(truth=truth, protocol="openimages")
    for position, id_ in enumerate(found.images.ids):
        own = found.take(found.image == position)
        names = own.classes.ids[own.label].tolist()
        hook.update([{"image_id": id_, "boxes": own.boxes.corners(), "scores": own.score, "labels": names}])
    assert hook.compute().metrics == challenge(boxes, predictions, labels, tree).metrics
