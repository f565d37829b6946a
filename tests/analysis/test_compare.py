import json
import math

import numpy as np
import pytest
from scipy import stats

import deteval
from deteval import compare
from deteval.analysis.compare import compare_all
from deteval.analysis.published import read_published
from tests.support import EXAMPLE, note_codes
from tests.support.analysis import PROTOCOLS, finding, grid_truth, labelled_scenes
from tests.support.batches import feed, per_image

TRUTH = grid_truth(images=200)
GOOD = finding(TRUTH, lambda each: each["image_id"] % 5)
WORSE = finding(TRUTH, lambda each: each["image_id"] % 5 and (each["category_id"] == 1 or each["image_id"] > 40))
LEVEL = finding(TRUTH, lambda each: each["image_id"] % 5 != 1 and each["image_id"] != 2)


@pytest.fixture(scope="module")
def results():
    return [deteval.evaluate(TRUTH, found) for found in (GOOD, WORSE, LEVEL)]


@pytest.fixture
def files(tmp_path):
    for name, document in dict(truth=TRUTH, good=GOOD, worse=WORSE, level=LEVEL).items():
        (tmp_path / f"{name}.json").write_text(json.dumps(document))
    return [tmp_path / f"{name}.json" for name in ("truth", "good", "worse", "level")]


def test_b_minus_a(results):
    good, worse, _ = results
    forward, backward = compare(good, worse).metrics["mAP"], compare(worse, good).metrics["mAP"]
    assert forward.value == worse.metrics["mAP"] - good.metrics["mAP"]
    assert forward.low < forward.value < forward.high < 0
    assert (backward.low, backward.high, backward.p_value) == (-forward.high, -forward.low, forward.p_value)


def test_a_difference_in_recall_agrees_with_the_paired_t_test(results):
    found = compare(results[0], results[2], resamples=4000).metrics["mAR100"]
    before, after = (
        np.bincount([each["image_id"] for each in model], minlength=201)[1:] / 2 for model in (GOOD, LEVEL)
    )
    test = stats.ttest_rel(after, before)
    assert found.p_value == pytest.approx(test.pvalue, abs=0.01)
    assert (found.low, found.high) == pytest.approx(tuple(test.confidence_interval()), abs=0.004)


@pytest.mark.parametrize("protocol", PROTOCOLS, ids=lambda protocol: protocol.name)
def test_a_model_does_not_differ_from_itself(protocol):
    result = deteval.evaluate(*labelled_scenes(4, images=20, objects=200, detections=400), protocol=protocol)
    found = compare(result, result, resamples=10, slices="size")
    difference = found.metrics["mAP"]
    assert (difference.low, difference.high, difference.p_value) == (0, 0, 1)
    assert not found.is_worse() and found.changes.lost == 0
    json.dumps(found.to_dict(), allow_nan=False)


def test_classes_slices_and_lost_objects(results):
    halves = {id_: "early" if id_ <= 100 else "late" for id_ in range(1, 201)}
    found = compare(*results[:2], slices=[halves])
    for table, is_changed in (found.per_class, [False, True]), (found.slices[0].table, [True, False]):
        assert (table["p_adjusted"] < 0.001).tolist() == is_changed
        assert table["p_adjusted"].min() == 2 * table["p_value"].min()
    assert found.changes.by_class.to_records() == [{"class_id": 2, "class": "class 2", "lost": 32, "gained": 0}]
    assert sorted(found.changes.objects["image_id"]) == [id_ for id_ in range(1, 41) if id_ % 5]
    assert compare(*results[:2], resamples=2, score=1 - 43 / 10**5).changes.lost == 16


def test_the_order_of_the_truth_does_not_matter(results):
    other = TRUTH | {"annotations": TRUTH["annotations"][::-1], "categories": [{"id": 0}, *TRUTH["categories"]]}
    assert compare(results[0], deteval.evaluate(other, WORSE)).to_dict() == compare(*results[:2]).to_dict()


def test_results_of_the_hook_without_boxes(results):
    truth = TRUTH | {"annotations": [each | {"area": 2500, "iscrowd": 0} for each in TRUTH["annotations"]]}
    bare = [
        feed(deteval.Evaluator(box_format="xywh"), *per_image(truth, found), size=100).compute()
        for found in (GOOD, WORSE)
    ]
    assert compare(results[0], bare[1]).metrics["mAP"] == compare(*results[:2]).metrics["mAP"]
    found = compare(*bare, slices=["crowding"])
    assert found.metrics["mAP"] == compare(*results[:2]).metrics["mAP"] and "worse" in repr(found)
    with pytest.raises(deteval.InputError, match="boxes"):
        _ = found.changes


def test_background_images_that_only_one_model_knows_of():
    header = ["image", "class", "xmin", "ymin", "xmax", "ymax"]
    truth = dict(zip(header, zip(*[(f"{n}.jpg", "cat", 0, 0, 9, 9) for n in range(8)], strict=True), strict=True))
    clean = truth | {"score": [0.5] * 8}
    noisy = {
        name: [*column, {"image": "empty.jpg", "score": 0.9}.get(name, column[0])] for name, column in clean.items()
    }
    a, b = (deteval.evaluate(truth, found, format="table", truth_format="table") for found in (clean, noisy))
    found = compare(a, b)
    assert found.metrics["mAP"].value == b.metrics["mAP"] - a.metrics["mAP"] < 0 and "9 images" in found.method


@pytest.mark.parametrize("protocol", PROTOCOLS, ids=lambda protocol: protocol.name)
def test_the_order_of_the_images_does_not_matter(protocol):
    truth, found = labelled_scenes(4, images=20, objects=200, detections=400)
    a, b = (
        deteval.evaluate(each, found, protocol=protocol) for each in (truth, truth | {"images": truth["images"][::-1]})
    )
    assert compare(a, b, resamples=10).metrics["mAP"].standard_error == 0


def test_classes_of_one_image_do_not_make_luck_significant():
    """Each class has one object, which each of two equal models finds half the time: a paired t test."""
    truth = grid_truth(images=100, classes=1) | {"categories": [{"id": id_} for id_ in range(1, 101)]}
    truth["annotations"] = [each | {"category_id": each["image_id"]} for each in truth["annotations"]]
    luck = np.random.default_rng(0).random((2, 100)) < 0.5
    a, b = (deteval.evaluate(truth, finding(truth, lambda each, row=row: row[each["image_id"] - 1])) for row in luck)
    found = compare(a, b)
    assert 1 < found.metrics["mAP"].standard_error / stats.sem(1.0 * luck[1] - luck[0]) < 1.35
    assert note_codes(found) == ["rare-classes", "many-rare-classes"]


def test_bad_cut_offs_for_the_lost_objects(results):
    assert note_codes(compare(*results[:2], score=25)) == ["nothing-kept"]
    with pytest.raises(deteval.InputError, match="iou is 50"):
        compare(*results[:2], iou=50)


def test_several_candidates_are_adjusted(results):
    found = compare_all(dict(zip(("good", "worse", "level"), results, strict=True)))
    alone = compare(*results[:2]).metrics["mAP"]
    assert found["worse"].metrics["mAP"].p_adjusted == 2 * alone.p_value == 2 * alone.p_adjusted
    assert [each.is_worse() for each in found.values()] == [True, False]


def test_refusals(results, tmp_path):
    moved = TRUTH | {"annotations": [TRUTH["annotations"][0] | {"bbox": [1, 1, 50, 50]}, *TRUTH["annotations"][1:]]}
    for other, message in [
        (deteval.evaluate(moved, GOOD), "different truth: both have 200 images"),
        (deteval.evaluate(TRUTH, GOOD, image_ids=[1, 2]), "against 2 images and 4 objects"),
        (deteval.evaluate(TRUTH, GOOD, caps=5), r"different protocols .* caps \(\(1, 10, 100\) against \(5,\)\)"),
    ]:
        other.save(tmp_path / "other.json")
        for given in other, tmp_path / "other.json":
            with pytest.raises(deteval.InputError, match=message):
                compare(results[0], given)
    with pytest.raises(deteval.InputError, match="different protocols"):
        compare({"AP": 37.4}, deteval.evaluate(TRUTH, GOOD, protocol="voc12"))


def test_saved_results_are_compared_by_value(results, tmp_path):
    results[0].save(tmp_path / "good.json")
    found, paired = compare(tmp_path / "good.json", results[1]), compare(*results[:2])
    assert found.metrics["mAP"].value == paired.metrics["mAP"].value and math.isnan(found.metrics["mAP"].low)
    assert found.per_class["difference"].tolist() == paired.per_class["difference"].tolist()
    assert found.is_worse(margin=0.01) and not found.is_worse(margin=0.2)
    with pytest.raises(deteval.InputError, match="give a margin"):
        found.is_worse()


@pytest.mark.parametrize(
    "text",
    [
        "model,AP,AP50,AP_S\nzoo,37.4,58.1,0.9\n",
        "\ufeffResults\r\n\r\nModel;box AP;AP@0.5;APs;mask AP\r\nzoo;37,4;58,1;0,9;33\r\n",
        "model,AP,AP50,AP_S\nTwo-stage,,,\nzoo,37.4,58.1,0.9\nunreleased,-,n/a,-\n",
        "Name\tmAP50-95\tmAP@.5\tAP small\tAPm\nzoo\t.374\t.581\t.009\t-\n",
        "| Model | mAP<sup>val</sup> | AP<sub>50</sub> | AP<sub>S</sub> |\n"
        "|---|:-:|--:|---|\n| zoo | **37.4** | 58.1% | 0.9 |\n",
    ],
)
def test_published_tables(text, tmp_path):
    (tmp_path / "table.txt").write_text(text, encoding="utf-8", newline="")
    assert read_published(tmp_path / "table.txt") == {
        "zoo": pytest.approx({"mAP": 0.374, "mAP50": 0.581, "mAP_small": 0.009})
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model,fps\nzoo,3\n", "no COCO number"),
        ("model,AP\nzoo,374\n", "line 2"),
        ("AP,mAP\n1,2\n", "twice"),
        ("model,AP\nzoo,37.4\ntiny,0.9\n", "line 3 could be fractions or percentages"),
    ],
)
def test_bad_published_tables(text, message, tmp_path):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(deteval.InputError, match=message):
        read_published(tmp_path / "table.csv")


def test_the_summary_that_coco_publishes(datasets, tmp_path):
    folder = datasets / "coco-val2014-fake100"
    result = deteval.evaluate(folder / "instances_val2014_100.json", next(folder.glob("*fakebbox*")))
    log = folder / "val2014_fake_eval_res.txt"
    (tmp_path / "untitled.txt").write_text(log.read_text().replace("type=", ""))
    with pytest.raises(deteval.InputError, match="several summaries"):
        read_published(tmp_path / "untitled.txt")
    found = compare(*read_published(log).values(), result)
    assert len(found.metrics) == 12 and abs(found.metrics["mAP"].value) < 0.0005
    assert note_codes(found) == ["published"]


def test_a_printed_summary(deteval_command, tmp_path):
    (tmp_path / "log.txt").write_text("epoch 3\n" + deteval_command("eval", *EXAMPLE, "--style", "coco").stdout)
    outcome = deteval_command("compare", *EXAMPLE, "--published", tmp_path / "log.txt", "--json")
    metrics = json.loads(outcome.stdout)["comparisons"][0]["metrics"]
    assert len(metrics) == 12 and all(abs(each["value"]) <= 0.0005 for each in metrics.values())


def test_the_gate(deteval_command, files, tmp_path):
    truth, good, worse, level = files

    def status(*arguments):
        return deteval_command("compare", *arguments, "--resamples", 100).exit_code

    assert status(truth, good, worse) == 0
    assert status(truth, good, worse, "--fail-if-worse") == status(truth, good, level, worse, "--fail-if-worse") == 1
    assert status(truth, good, level, "--fail-if-worse") == status(truth, worse, good, "--fail-if-worse") == 0
    assert status(truth, good, worse, "--fail-if-worse", "--margin", 0.2) == 0
    assert status(truth, good, worse, "--fail-if-worse", "--metric", "mAP_large") == status(truth, good) == 2

    saved = [tmp_path / "a.json", tmp_path / "b.json"]
    for path, found in zip(saved, (good, worse), strict=True):
        deteval_command("eval", truth, found, "-o", path)
    assert status(*saved) == 0 and status(*saved, "--fail-if-worse") == status(saved[0], worse) == 2
    assert status(truth, saved[0], worse, "--fail-if-worse", "--margin", 0) == 1


def test_the_command_writes_json_and_objects(deteval_command, files, results, tmp_path):
    outcome = deteval_command("compare", *files[:3], "--json", "--objects", tmp_path / "objects.csv")
    assert json.loads(outcome.stdout)["comparisons"][0]["metrics"] == compare(*results[:2]).to_dict()["metrics"]
    assert len((tmp_path / "objects.csv").read_text().splitlines()) == 33
    assert deteval_command("compare", *files[:3], "--objects", files[1]).exit_code == 2
