import dataclasses
import itertools
import json
import math

import numpy as np
import pytest
from sklearn import metrics

import deteval
from deteval import InputError
from deteval.analysis.cutoffs import Cutoffs
from deteval.analysis.image_level import image_roc
from deteval.analysis.miss_rate import froc
from deteval.analysis.rates import ImageCounts, rate_curve, rates_at
from deteval.analysis.thresholds import choose_thresholds
from deteval.binary import confusion
from deteval.engine.data import ABSENT, PRESENT, ImageLabels
from tests.support import EXAMPLE, FIXTURES, note_codes
from tests.support.presets import BOX_PRESETS
from tests.support.reference import run_pycocotools
from tests.support.scenes import random_scenes

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

TARGETS = [{}, {"beta": 2}, {"precision": 0.6}, {"recall": 0.3}, {"fp_per_image": 0.5}]
HIT, MISS = [0, 0, 10, 10], [50, 50, 10, 10]


def counts(table):
    return [table[name].tolist() for name in ("TP", "FP", "FN")]


def scene(objects, detections, images=4, **options):
    """Evaluate objects (image, class) and detections (image, class, box, score), of "cat" (1) and "dog" (2)."""
    truth = {
        "images": [{"id": image} for image in range(images)],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
        "annotations": [
            {"image_id": i, "category_id": c, "bbox": HIT, "iscrowd": len(crowd)} for i, c, *crowd in objects
        ],
    }
    found = [dict(zip(("image_id", "category_id", "bbox", "score"), row, strict=True)) for row in detections]
    return deteval.evaluate(truth, found, **options)


def federated(truth, seed):
    """The loaded truth, with each class checked where it has objects, and in about half of the other images."""
    truth = deteval.load_truth(truth)
    has_objects = np.zeros((len(truth.images), len(truth.classes)), bool)
    has_objects[truth.image, truth.label] = True
    image, label = np.nonzero(has_objects | (np.random.default_rng(seed).random(has_objects.shape) < 0.5))
    state = np.where(has_objects[image, label], PRESENT, ABSENT).astype(np.uint8)
    classes = dataclasses.replace(truth.classes, fields={"frequency": np.full(len(truth.classes), "f", object)})
    labels = ImageLabels(image.astype(np.int32), label.astype(np.int32), state)
    return dataclasses.replace(truth, classes=classes, image_labels=labels)


@pytest.mark.parametrize("caps", [{}, {"caps": 4}])
@pytest.mark.parametrize("protocol", BOX_PRESETS)
def test_evaluating_what_is_kept_gives_the_reported_counts(protocol, caps):
    for seed in range(6):
        truth, found = random_scenes(seed)
        truth = federated(truth, seed)
        result = deteval.evaluate(truth, found, protocol=protocol, **caps)
        for target, per_class in itertools.product(TARGETS, (True, False)):
            chosen = choose_thresholds(result, per_class=per_class, **target)
            cutoffs = {row["id"]: row["cutoff"] for row in chosen.per_class}
            kept = [each for each in found if each["score"] >= cutoffs[each["category_id"]]]
            again = deteval.evaluate(truth, kept, protocol=protocol, **caps).per_class
            assert counts(chosen.per_class) == counts(again)
            assert [chosen.overall[name] for name in ("TP", "FP", "FN")] == list(map(sum, counts(again)))


@pytest.mark.parametrize("seed", range(8))
def test_counts_are_those_of_pycocotools(seed):
    truth, found = random_scenes(seed)
    cutoff = np.median([each["score"] for each in found])
    rates = rates_at(deteval.evaluate(truth, found), cutoff, iou=0.75, size="medium").per_class
    run = run_pycocotools(truth, [each for each in found if each["score"] >= cutoff])
    for row in rates:
        images = [e for e in run.evalImgs if e and e["category_id"] == row["id"] and e["aRng"] == [32**2, 96**2]]
        matched = [
            bool(m) for e in images for m, out in zip(e["dtMatches"][5], e["dtIgnore"][5], strict=True) if not out
        ]
        objects = sum(not out for e in images for out in e["gtIgnore"])
        assert (row["TP"], row["FP"], row["objects"]) == (sum(matched), len(matched) - sum(matched), objects)


@pytest.mark.parametrize("seed", range(5))
def test_no_other_cutoff_is_better(seed):
    truth, found = random_scenes(seed, detections=60)
    result = deteval.evaluate(truth, found)
    everywhere = [rates_at(result, score, beta=2).table for score in {each["score"] for each in found}]
    rules = [
        ({"beta": 2}, "Fbeta", lambda row: True),
        ({"precision": 0.6}, "recall", lambda row: row["precision"] >= 0.6),
        ({"recall": 0.3}, "precision", lambda row: row["recall"] >= 0.3),
        ({"fp_per_image": 0.5}, "recall", lambda row: row["FPPI"] <= 0.5),
    ]
    for target, goal, allows in rules:
        chosen = [
            choose_thresholds(result, per_class=False, **target).overall,
            *choose_thresholds(result, **target).per_class,
        ]
        for index, row in enumerate(chosen):
            reachable = [table[index][goal] for table in everywhere if allows(table[index]) and table[index]["TP"]]
            if reachable:
                assert row["met"] and allows(row) and row[goal] == pytest.approx(max(reachable), abs=1e-12)
            else:
                assert not row["met"] or not row["TP"]


def test_the_curve_has_the_rates_at_every_score():
    result = deteval.evaluate(*random_scenes(3))
    name = result.per_class["name"][result.per_class["TP"].argmax()]
    for class_ in None, name:
        curve = rate_curve(result, class_)
        assert len(curve) > 3
        for row in curve:
            expected = next(r for r in rates_at(result, row["cutoff"]).table if r["name"] == (class_ or "all"))
            assert row == {column: expected[column] for column in row}


def test_a_target_out_of_reach_is_said():
    result = scene([(0, 1), (1, 1), (0, 2)], [(0, 1, MISS, 0.9), (0, 1, HIT, 0.8), (0, 2, HIT, 0.3)])
    for target in {"precision": 0.9}, {"recall": 0.9}:
        chosen = choose_thresholds(result, **target)
        assert (chosen.met, chosen.per_class["met"].tolist()) == (False, [False, True])
        assert chosen.per_class["cutoff"].tolist() == [0.8, 0.3]
        assert note_codes(chosen) == ["target-not-met"] and "'cat'" in chosen.notes[0].message
        assert note_codes(choose_thresholds(result, per_class=False, **target)) == ["target-not-met"]
    silent = choose_thresholds(result, fp_per_image=0)
    assert (silent.per_class["cutoff"].tolist(), note_codes(silent)) == ([math.inf, 0.3], ["keeps-nothing"])


def test_tied_scores_pass_together():
    chosen = choose_thresholds(scene([(0, 1)], [(0, 1, HIT, 0.5), (1, 1, MISS, 0.5)]), precision=1)
    assert (chosen.met, chosen.overall["FP"]) == (False, 1)


def test_a_class_without_evidence_takes_the_global_cutoff():
    chosen = choose_thresholds(scene([(0, 1)], [(0, 1, HIT, 0.6), (0, 2, MISS, 0.1)]))
    assert (chosen.per_class["cutoff"].tolist(), note_codes(chosen)) == ([0.6, 0.6], ["no-true-positives"])


def test_room_made_under_a_shared_cap_is_used():
    found = [(0, 1, MISS, 0.5), (0, 2, HIT, 0.2), (1, 1, HIT, 0.9)]
    result = scene([(0, 2), (1, 1)], found, caps=1, cap_scope="image")
    assert counts(choose_thresholds(result).per_class) == [[1, 1], [0, 0], [0, 0]]


@pytest.mark.parametrize(("objects", "found"), [([], []), ([(0, 1)], []), ([], [(0, 1, HIT, 0.5)])])
def test_empty_input(objects, found):
    result = scene(objects, found)
    for view in (
        *(choose_thresholds(result, **t) for t in TARGETS),
        rates_at(result, 0),
        froc(result),
        image_roc(result),
    ):
        assert json.loads(json.dumps(view.to_dict(), allow_nan=False))["per_class"][0]["name"] == "cat"
        assert "cat" in repr(view) and "cat" in view._repr_html_()


def test_boxes_are_not_needed():
    result = deteval.evaluate(*EXAMPLE)
    bare = deteval.Result.of(result.matches)
    for view in choose_thresholds, froc, image_roc:
        assert view(bare).to_dict() == view(result).to_dict()


def test_a_result_of_the_training_hook():
    metric = deteval.Evaluator()
    boxes = [[0, 0, 10, 10], [50, 50, 60, 60]]
    metric.update([{"boxes": boxes, "scores": [0.8, 0.3], "labels": [1, 1]}], [{"boxes": boxes[:1], "labels": [1]}])
    chosen = choose_thresholds(metric.compute())
    assert (chosen.per_class["cutoff"].tolist(), counts(chosen.per_class)) == ([0.8], [[1], [0], [0]])
    assert image_roc(metric.compute(), 0.5).per_class["TP"].tolist() == [1]


@pytest.mark.parametrize("protocol", ["coco", "ultralytics"])
def test_a_real_detector(datasets, protocol):
    folder = datasets / "coco128-yolov5s"
    result = deteval.evaluate(
        folder / "instances_train2017.json",
        folder / "yolov5s_predictions.json",
        protocol=protocol,
        class_map="position",
    )
    truth, predictions = result.inputs
    for target in TARGETS:
        chosen = choose_thresholds(result, **target)
        again = deteval.evaluate(truth, chosen.cutoffs.filter(predictions), protocol=protocol)
        assert counts(chosen.per_class) == counts(again.per_class) and chosen.overall["TP"] > 100


def test_class_agnostic_cutoffs_are_global():
    chosen = choose_thresholds(deteval.evaluate(*EXAMPLE, class_agnostic=True))
    assert not chosen.cutoffs.per_class and chosen.overall["TP"] == chosen.per_class["TP"][0] > 0


def test_cutoffs_follow_class_names_to_another_split(tmp_path):
    result = deteval.evaluate(*EXAMPLE)
    chosen = choose_thresholds(result, precision=0.9, iou=0.75)
    chosen.save(tmp_path / "cutoffs.json")
    cutoffs = Cutoffs.load(tmp_path / "cutoffs.json")
    assert cutoffs == chosen.cutoffs
    kept = deteval.evaluate(result.inputs.truth, cutoffs.filter(result.inputs.predictions), iou_thresholds=0.75)
    assert counts(kept.per_class) == counts(chosen.per_class)

    truth, found = (json.loads(path.read_text()) for path in EXAMPLE)
    for records, key in (truth["categories"], "id"), (truth["annotations"] + found, "category_id"):
        for record in records:
            record[key] = 4 - record[key]
    assert counts(rates_at(deteval.evaluate(truth, found), cutoffs).per_class.take(slice(None, None, -1))) == counts(
        chosen.per_class
    )
    with pytest.raises(InputError, match="for other classes"):
        rates_at(scene([(0, 1)], []), cutoffs)


def test_the_first_file_format_opens():
    cutoffs = Cutoffs.load(FIXTURES / "stored/cutoffs-1.json")
    rates = rates_at(deteval.evaluate(*EXAMPLE), cutoffs)
    assert (rates.per_class["cutoff"].tolist(), note_codes(rates)) == ([0.6, math.inf, 0.5], ["no-own-cutoff"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 1', '"format_version": 2', "newer format"),
        ("deteval-cutoffs", "deteval-result", "its format is"),
        ("0.6", '"high"', "A confidence threshold is 'high'"),
        ("0.6", "NaN", "A confidence threshold is nan"),
        ('"cutoffs"', '"other"', "lacks 'cutoffs'"),
        ("{", "[", "does not hold confidence thresholds"),
    ],
)
def test_bad_files(tmp_path, old, new, message):
    (tmp_path / "bad.json").write_text((FIXTURES / "stored/cutoffs-1.json").read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        Cutoffs.load(tmp_path / "bad.json")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda result: choose_thresholds(result, precision=90), "at most 1"),
        (lambda result: choose_thresholds(result, precision=0.9, recall=0.9), "one target"),
        (lambda result: choose_thresholds(result, iou=0.3), "was not scored"),
        (lambda result: choose_thresholds(result.summary), "needs the Result"),
        (lambda result: rates_at(result, {"cat": 0.5}), "no confidence threshold for 'dog'"),
        (lambda result: rates_at(result, math.nan), "confidence threshold is nan"),
        (lambda result: image_roc(result).curve("dog"), "in no image"),
    ],
)
def test_bad_options(call, message):
    with pytest.raises(InputError, match=message):
        call(scene([(0, 1)], []))


def test_with_one_box_an_image_the_interval_is_wilsons():
    """81 of 263, from Newcombe, Statistics in Medicine 17, 1998."""
    result = scene([(i, 1) for i in range(263)], [(i, 1, HIT, 1) for i in range(81)], images=263)
    overall = rates_at(result, 0.5).overall
    assert (overall["recall_low"], overall["recall_high"]) == pytest.approx((0.2553, 0.3662), abs=5e-5)


def test_intervals_cover_when_boxes_of_an_image_fail_together():
    rng, trials, images = np.random.default_rng(0), 2000, 100
    objects = rng.poisson(6, trials * images)
    hits = rng.binomial(objects, rng.beta(1.4, 0.6, len(objects)))
    misses = rng.poisson(rng.gamma(0.7, 2 / 0.7, len(objects)))
    spread = ImageCounts(*(np.arange(len(objects)).repeat(each) for each in (hits, misses, objects)), trials, images)
    for truth, (_, low, high) in [
        (4.2 / 6.2, spread.share((1, 1, 0), 1.96)),
        (0.7, spread.share((1, 0, 1), 1.96)),
        (8.4 / 12.2, spread.share((2, 1, 1), 1.96)),
        (2, spread.false_positives_an_image(np.full(trials, images), 1.96)),
    ]:
        assert 0.93 <= np.mean((low <= truth) & (truth <= high)) <= 0.97


def test_log_average_miss_rate_by_hand():
    """Of 4 objects in 100 images, 1 is found with no false positive, 2 with 1, 3 with 10 and 4 with 101."""
    boxes = [HIT, MISS, HIT, *[MISS] * 9, HIT, *[MISS] * 91, HIT]
    places = iter(range(4))
    found = [(next(places) if box is HIT else n % 100, 1, box, -n) for n, box in enumerate(boxes)]
    curves = froc(scene([(image, 1) for image in range(4)], found, images=100))
    assert curves.log_average_miss_rate == curves.per_class["LAMR"][0] == pytest.approx((0.5**4 * 0.25**5) ** (1 / 9))
    assert curves.curve("cat").recall_at([0, 0.01, 0.099, 0.1, 1, 8]).tolist() == [0.25, 0.5, 0.5, 0.75, 0.75, 1]
    assert math.isnan(curves.per_class["LAMR"][1])


@pytest.mark.parametrize("protocol", ["coco", "openimages"])
@pytest.mark.parametrize("seed", range(6))
def test_image_level_against_sklearn(seed, protocol):
    document, found = random_scenes(seed, images=25)
    truth = federated(document, seed)
    checked = set(
        zip(truth.images.ids[truth.image_labels.image], truth.classes.ids[truth.image_labels.label], strict=True)
    )
    result = deteval.evaluate(truth, found, protocol=protocol)
    for row, tuned in zip(image_roc(result, 0.5).per_class, image_roc(result).per_class, strict=True):
        labels, scores = [], []
        for image in truth.images.ids:
            objects, detections = (
                [each for each in boxes if (each["image_id"], each["category_id"]) == (image, row["id"])]
                for boxes in (document["annotations"], found)
            )
            only_crowds = objects and all(each["iscrowd"] for each in objects)
            if (image, row["id"]) in checked if protocol == "openimages" else not only_crowds:
                labels.append(bool(objects))
                scores.append(max((each["score"] for each in detections), default=-1))
        assert (row["positives"], row["negatives"]) == (sum(labels), len(labels) - sum(labels))
        if len(set(labels)) == 2:
            assert row["AUC"] == pytest.approx(metrics.roc_auc_score(labels, scores), abs=1e-12)
            assert row["MCC"] == pytest.approx(metrics.matthews_corrcoef(labels, np.array(scores) >= 0.5), abs=1e-12)
            assert tuned["MCC"] == max(confusion(labels, scores, cut).mcc for cut in scores)
        else:
            assert math.isnan(row["AUC"])


def test_a_federated_class_is_judged_only_where_it_was_checked():
    document, found = random_scenes(1, images=25)
    truth = federated(document, 1)
    rates = rates_at(deteval.evaluate(truth, found, protocol="lvis"), 0)
    assert rates.per_class["FPPI"].tolist() == (rates.per_class["FP"] / np.bincount(truth.image_labels.label)).tolist()
    assert note_codes(rates) == ["federated"]


def test_the_command_chooses_saves_and_applies(deteval_command, tmp_path):
    saved, table = tmp_path / "cutoffs.json", tmp_path / "cutoffs.csv"
    chosen = deteval_command("thresholds", *EXAMPLE, "--precision", 0.9, "--iou", 0.75, "-o", saved, "-o", table)
    applied = json.loads(
        deteval_command("thresholds", *EXAMPLE, "--apply", saved, "--json", "--froc", "--image-level").stdout
    )
    assert (applied["iou"], applied["froc"]["iou"], len(applied["image_level"]["per_class"])) == (0.75, 0.75, 3)
    for row, line in zip(applied["per_class"], chosen.stdout.splitlines()[4:], strict=True):
        assert [float(cell) for cell in line.split()[1:5]] == [row[name] for name in ("cutoff", "TP", "FP", "FN")]
    assert len(table.read_text().splitlines()) == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--score", 0.5, "--recall", 0.5], "only one of"),
        (["--beta", 2, "--recall", 0.5], "one target"),
        (["--apply", EXAMPLE[0]], "does not hold confidence thresholds"),
        (["--output", EXAMPLE[1]], "one of the inputs"),
    ],
)
def test_the_command_refuses(deteval_command, arguments, message):
    outcome = deteval_command("thresholds", *EXAMPLE, *arguments)
    assert (outcome.exit_code, outcome.stdout) == (2, "") and message in outcome.stderr


@pytest.mark.parametrize(("cutoff", "found"), [(0.7, 1), ({"cat": 0.7, "dog": 1e300}, 1), (0.700000001, 0)])
def test_a_single_precision_score_reaches_its_cutoff(cutoff, found):
    result = scene([(0, 1)], [(0, 1, HIT, float(np.float32(0.7)))])
    rates = rates_at(result, cutoff)
    assert rates.overall["TP"] == image_roc(result, cutoff).per_class["TP"][0] == found
    assert len(rates.cutoffs.filter(result.inputs.predictions)) == found


def test_a_double_precision_cutoff_stays_as_given():
    result = scene([(0, 1), (1, 1)], [(0, 1, HIT, 0.7), (1, 1, HIT, 0.69999999)])
    overall = rates_at(result, 0.7).overall
    assert (overall["cutoff"], overall["TP"]) == (0.7, 1)


def test_a_choice_applies_as_its_cutoffs_do():
    result = scene([(0, 1)], [(0, 1, [0, 0, 10, 6], 0.9), (0, 1, HIT, 0.8)])
    rates = rates_at(result, choose_thresholds(result, iou=0.75))
    assert (rates.iou, rates.overall["TP"], rates.overall["FP"]) == (0.75, 1, 1)
    with pytest.raises(InputError, match=r"Cutoffs\.load"):
        rates_at(result, "cutoffs.json")


@pytest.mark.parametrize(
    ("target", "verdicts"), [({"recall": 1}, ["yes", "yes", "n/a"]), ({"fp_per_image": 0.25}, ["n/a", "yes", "yes"])]
)
def test_no_verdict_is_shown_where_the_target_does_not_apply(target, verdicts):
    result = scene([(0, 1)], [(1, 1, MISS, 0.9), (0, 1, HIT, 0.8), (1, 2, MISS, 0.7)])
    lines = choose_thresholds(result, **target).to_text().splitlines()
    assert [line.split()[-1] for line in lines[-3:]] == verdicts


def test_a_class_in_every_image_keeps_its_detections():
    result = scene([(0, 1), (1, 1), (2, 1)], [(0, 1, HIT, 0.9), (1, 1, HIT, 0.4)], images=3)
    cat = image_roc(result).per_class[0]
    assert (cat["cutoff"], cat["TP"], cat["FN"]) == (0.4, 2, 1)


@pytest.mark.parametrize("images", [5, 5000])
def test_counts_by_image_in_full_and_in_mostly_empty_cells(images):
    rng = np.random.default_rng(0)
    tp, fp, fn = outcomes = rng.integers(3, size=(3, 4, images)) * (np.arange(images) < 5)
    boxes = (rng.permutation(np.repeat(np.arange(4 * images), each.ravel())) for each in (tp, fp, tp + fn))
    found = ImageCounts(*boxes, 4, images)
    assert np.array_equal(found.totals, outcomes.sum(axis=2))
    assert np.array_equal(found.products, (outcomes[:, None] * outcomes).sum(axis=3))
