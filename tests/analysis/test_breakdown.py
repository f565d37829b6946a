"""The error breakdown, against the tidecv package."""

import json

import numpy as np
import pytest
import tidecv

import deteval
from deteval.analysis.breakdown import KINDS, TOTALS, error_breakdown
from tests.support.analysis import PROTOCOLS, finding, grid_truth, labelled_scenes
from tests.support.shapes import SIDE, coded

TIDE_RULES = dict(
    recall_points=[point / 100 for point in range(101)], caps=100, cap_scope="image", overlap_ties="first"
)


def run_tidecv(truth, results, iou=0.5, mode=tidecv.TIDE.BOX):
    """Its mAP, costs and counts, with mAP as a fraction."""
    objects, found = tidecv.Data("truth"), tidecv.Data("found")
    for image in sorted(image["id"] for image in truth["images"]):
        objects.add_image(image, "")
    for each in truth["annotations"]:
        add = objects.add_ignore_region if each.get("iscrowd") else objects.add_ground_truth
        add(each["image_id"], each["category_id"], each["bbox"], each.get("segmentation"))
    for each in results:
        found.add_detection(
            each["image_id"], each["category_id"], each["score"], each.get("bbox"), each.get("segmentation")
        )
    run = tidecv.TIDE().evaluate(objects, found, pos_threshold=iou, mode=mode)
    costs = [*run.fix_main_errors().values(), *run.fix_special_errors().values()]
    return run.ap / 100, np.array(costs) / 100, list(run.count_errors().values())


def busy_scenes(seed, crowds):
    """Every kind of error, with no ties, and objects of every class."""
    rng = np.random.default_rng(seed)
    truth = grid_truth(images=4, classes=4)

    def box():
        return [*rng.uniform(0, 150, 2).tolist(), *rng.uniform(15, 70, 2).tolist()]

    truth["annotations"] = [
        {"id": n + 1, "image_id": int(rng.integers(1, 4)), "category_id": n % 4 + 1, "bbox": box()}
        | {"iscrowd": int(crowds and n > 8 and rng.random() < 0.2)}
        for n in range(int(rng.choice([12, 70])))
    ]
    results = []
    for source in rng.choice(truth["annotations"], 2 * len(truth["annotations"])):
        bbox = abs(source["bbox"] + rng.normal(0, rng.choice([1, 5, 15]), 4)).tolist()
        image = source["image_id"] if rng.random() < 0.85 else int(rng.integers(1, 5))
        label = source["category_id"] if rng.random() < 0.7 else int(rng.integers(1, 5))
        results.append({"image_id": image, "category_id": label, "bbox": bbox, "score": rng.random()})
    return truth, results


def breakdown_of(truth, results, **options):
    return error_breakdown(deteval.evaluate(truth, results, **TIDE_RULES), **options)


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(24))
def test_agrees_with_tidecv(seed):
    crowds, iou = seed % 2, [0.5, 0.75, 0.62][seed % 3]
    truth, results = busy_scenes(seed, crowds)
    found, (mean_ap, costs, counts) = breakdown_of(truth, results, iou=iou), run_tidecv(truth, results, iou)
    assert found.mean_ap == pytest.approx(mean_ap, abs=1e-12)
    np.testing.assert_allclose(list(found.costs.values()), costs, rtol=0, atol=1e-12)
    if not crowds:
        assert [found.counts[kind] for kind in KINDS] == counts


def assert_masks_agree_with_tidecv(truth, results, iou=0.5):
    found = error_breakdown(deteval.evaluate(truth, results, geometry="mask", **TIDE_RULES), iou=iou)
    sizes = {image["id"]: (image["width"], image["height"]) for image in truth["images"]}
    for each in truth["annotations"]:
        each["segmentation"] = tidecv.functions.toRLE(each["segmentation"], *sizes[each["image_id"]])
    mean_ap, costs, counts = run_tidecv(truth, results, iou, tidecv.TIDE.MASK)
    assert found.mean_ap == pytest.approx(mean_ap, abs=1e-12)
    np.testing.assert_allclose(list(found.costs.values()), costs, rtol=0, atol=1e-12)
    if not any(each["iscrowd"] for each in truth["annotations"]):
        assert [found.counts[kind] for kind in KINDS] == counts


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(12))
def test_masks_agree_with_tidecv(seed):
    truth, results = busy_scenes(seed, crowds=seed % 2)
    truth["images"] = [image | {"width": SIDE, "height": SIDE} for image in truth["images"]]
    for each in [*truth["annotations"], *results]:
        x, y, width, height = each["bbox"]
        each["segmentation"] = coded([[x, y, x + width, y + height / 2, x + width / 3, y + height]])
    assert_masks_agree_with_tidecv(truth, results, [0.5, 0.75, 0.62][seed % 3])


def test_real_masks_agree_with_tidecv(datasets):
    folder = datasets / "coco-val2014-fake100"
    truth = json.loads((folder / "instances_val2014_100.json").read_text())
    present = {each["category_id"] for each in truth["annotations"] if not each["iscrowd"]}
    results = json.loads((folder / "instances_val2014_fakesegm100_results.json").read_text())
    untied = [each | {"score": each["score"] + 1e-9 * place} for place, each in enumerate(results)]
    assert_masks_agree_with_tidecv(truth, [each for each in untied if each["category_id"] in present])


def test_agrees_with_tidecv_on_a_real_detector(datasets):
    folder = datasets / "coco128-yolov5s"
    truth = json.loads((folder / "instances_train2017.json").read_text())
    ids = sorted(category["id"] for category in truth["categories"])
    present = {each["category_id"] for each in truth["annotations"]}
    results = [
        each | {"category_id": ids[each["category_id"]], "score": each["score"] - number * 1e-12}
        for number, each in enumerate(json.loads((folder / "yolov5s_predictions.json").read_text()))
        if ids[each["category_id"]] in present
    ]
    found, (mean_ap, costs, _) = breakdown_of(truth, results), run_tidecv(truth, results)
    np.testing.assert_allclose([found.mean_ap, *found.costs.values()], [mean_ap, *costs], rtol=0, atol=1e-12)


class TestDeliberateDifferences:
    def test_a_class_without_objects_stays_out_of_the_mean(self):
        truth = grid_truth(images=1, classes=2)
        results = finding(truth, bool)
        truth["annotations"].pop()
        assert (breakdown_of(truth, results).mean_ap, run_tidecv(truth, results)[0]) == pytest.approx((1, 0.5))

    def test_an_ignored_detection_is_not_an_error(self):
        truth = grid_truth(images=2, classes=1)
        results = finding(truth, bool)
        truth["annotations"][1]["iscrowd"] = 1
        assert (sum(breakdown_of(truth, results).counts.values()), sum(run_tidecv(truth, results)[2])) == (0, 1)

    def test_ties_keep_their_order_under_every_fix(self):
        """tidecv moves the errors ahead of the hits, so fixing the duplicate appears to gain nothing."""
        truth = grid_truth(images=2, classes=1)
        first, second = (each | {"score": 0.5} for each in finding(truth, bool))
        results = [first, first, second, second | {"bbox": [400, 0, 9, 9]}]
        fixed = breakdown_of(truth, results[1:]).mean_ap - breakdown_of(truth, results).mean_ap
        assert breakdown_of(truth, results).costs["duplicate"] == pytest.approx(fixed) and fixed > 0.1
        assert run_tidecv(truth, results)[1][3] == 0


@pytest.mark.kernels
@pytest.mark.parametrize("protocol", PROTOCOLS, ids=lambda protocol: protocol.name)
@pytest.mark.parametrize("seed", [0, 4, 5])
def test_every_protocol(protocol, seed):
    truth, results = labelled_scenes(seed)
    result = deteval.evaluate(truth, results, protocol=protocol)
    found = error_breakdown(result)
    alone = deteval.evaluate(truth, results, protocol=protocol.replace(iou_thresholds=found.iou))
    assert found.mean_ap == pytest.approx(alone.metrics["mAP"], abs=1e-12)
    for name, column in zip(TOTALS, ("FP", "FN"), strict=True):
        assert found.per_class_counts[name].tolist() == result.per_class[column].tolist()
    assert [(found.mistakes["kind"] == kind).sum() for kind in KINDS] == [found.counts[kind] for kind in KINDS]

    # A cost is what evaluating without those detections gains, unless that lets others in under a cap.
    dropped = set(found.mistakes["detection_row"][found.mistakes["kind"] == "background"].tolist())
    kept = [each for row, each in enumerate(results) if row not in dropped]
    without = deteval.evaluate(truth, kept, protocol=alone.protocol)
    if protocol.name != "tight-caps":
        np.testing.assert_allclose(
            found.per_class["background"], without.per_class["AP"] - alone.per_class["AP"], atol=1e-12
        )


def test_each_kind_and_its_object():
    truth = grid_truth(images=1, classes=4)
    boxes = [(1, 100), (1, 101), (1, 200), (3, 330), (1, 335), (1, 900)]
    results = [
        {"image_id": 1, "category_id": label, "bbox": [x, 0, 50, 50], "score": 1 - rank / 10}
        for rank, (label, x) in enumerate(boxes)
    ]
    mistakes = error_breakdown(deteval.evaluate(truth, results)).mistakes
    assert [(row["kind"], row["record"], row["object_record"]) for row in mistakes] == [
        ("duplicate", 2, 1),
        ("class", 3, 2),
        ("location", 4, 3),
        ("both", 5, 3),
        ("background", 6, None),
        ("missed", None, 4),
    ]
