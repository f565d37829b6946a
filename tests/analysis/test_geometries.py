"""The analyses on rotated boxes, masks and poses."""

import json
import math

import numpy as np
import pytest

import deteval
from deteval import InputError, compare, evaluate
from deteval.analysis import slices
from deteval.analysis.cutoffs import Cutoffs
from deteval.analysis.errors import find_errors
from deteval.analysis.image_level import image_roc
from deteval.analysis.intervals import intervals
from deteval.analysis.miss_rate import froc
from deteval.analysis.published import metric_names, read_published
from deteval.analysis.rates import rates_at
from deteval.analysis.review import label_errors
from deteval.analysis.thresholds import choose_thresholds
from tests.support import EXAMPLE, example, note_codes
from tests.support.scenes import random_scenes
from tests.support.shapes import SCENES, coded, pose_scenes

OVERLAPS = {"rotated": "rotated IoU", "mask": "mask IoU", "keypoints": "OKS"}
each_geometry = pytest.mark.parametrize("geometry", SCENES)


def documents(geometry):
    return [json.loads(path.read_text()) for path in example(geometry)[:2]]


def scored(geometry):
    return evaluate(*example(geometry)[:2], geometry=geometry)


def as_shape(record, geometry):
    """The same upright rectangle. A rotated one is given a quarter turn from another corner."""
    x, y, width, height = record["bbox"]
    corners = [x, y + height, x, y, x + width, y, x + width, y + height]
    shape = {"poly": corners} if geometry == "rotated" else {"segmentation": coded([corners])}
    return {key: value for key, value in record.items() if key != "bbox"} | shape


def every_analysis(truth, results, **options):
    result, weaker = (evaluate(truth, each, **options) for each in (results, results[::2]))
    chosen = choose_thresholds(result)
    views = [
        find_errors(result, slices=["size", "aspect", "crowding"]),
        find_errors(result, iou=0.62),
        chosen,
        froc(result),
        image_roc(result, chosen.cutoffs),
        intervals(result, resamples=100),
        compare(result, weaker, resamples=100),
    ]
    return json.loads(
        json.dumps([view.to_dict() for view in views]), object_hook=lambda part: part | {"geometry": None}
    )


@pytest.mark.parametrize("geometry", ["rotated", "mask"])
@pytest.mark.parametrize(("seed", "protocol"), [(1, "coco"), (2, "coco"), (3, "coco"), (4, "voc12"), (5, "openimages")])
def test_upright_rectangles_give_the_answers_of_boxes(geometry, seed, protocol):
    truth, results = random_scenes(seed)
    for record in [*truth["annotations"], *results]:
        record["bbox"] = np.clip(np.round(record["bbox"]), 1, 120).tolist()
    rules = {"protocol": protocol, "inclusive_pixels": False}
    shaped = truth | {"annotations": [as_shape(record, geometry) for record in truth["annotations"]]}
    found = every_analysis(shaped, [as_shape(record, geometry) for record in results], geometry=geometry, **rules)
    assert found == every_analysis(truth, results, **rules)


@each_geometry
@pytest.mark.parametrize("seed", range(4))
def test_the_analyses_count_what_the_result_counts(geometry, seed):
    truth, results = SCENES[geometry](seed)
    result = evaluate(truth, results, geometry=geometry)
    found, table = find_errors(result, score=None), result.per_class
    assert found.breakdown.mean_ap == pytest.approx(result.metrics["mAP50"], abs=1e-12)
    assert found.confusion.matrix.sum(axis=1)[:-1].tolist() == table["objects"].tolist()
    for name, total in ("FP", "false positives"), ("FN", "false negatives"):
        assert found.breakdown.counts[total] == found.worst_images[name].sum() == table[name].sum()
    chosen = choose_thresholds(result)
    kept = evaluate(truth, chosen.cutoffs.filter(result.inputs.predictions), geometry=geometry).per_class
    assert all(kept[name].tolist() == chosen.per_class[name].tolist() for name in ("TP", "FP", "FN"))
    values = {name: each.value for name, each in intervals(result, resamples=100).metrics.items()}
    assert values == pytest.approx(result.metrics, nan_ok=True)


@each_geometry
@pytest.mark.parametrize("seed", range(4))
def test_an_object_slice_ignores_the_other_objects(geometry, seed):
    truth, results = SCENES[geometry](seed)
    for record in truth["annotations"]:
        record["part"] = record["id"] % 2
    table = slices(evaluate(truth, results, geometry=geometry, fields=["part"]), "part").table
    assert len(table) == 2
    for row in table:
        flagged = [each | {"ignore": int(str(each["part"]) != row["slice"])} for each in truth["annotations"]]
        alone = evaluate(truth | {"annotations": flagged}, results, geometry=geometry, flagged="ignore-once").metrics
        assert list(row.items())[3:] == [(name, pytest.approx(alone[name], nan_ok=True)) for name in list(row)[3:]]


def test_size_slices_of_poses_are_the_results_own():
    result = evaluate(*pose_scenes(2), geometry="keypoints")
    table = slices(result, "size").table
    for name in "mAP", "mAR":
        np.testing.assert_array_equal(table[name], [result.metrics[f"{name}_{size}"] for size in ("medium", "large")])


@pytest.mark.parametrize(
    ("rbox", "part"),
    [
        ([80, 40, 0.7], "2 or more"),
        ([40, 80, 0.7 + math.pi / 2], "2 or more"),
        ([90, 10, 0.9], "below 0.5"),
        ([50, 40, 0.3], "0.5 to below 2"),
    ],
)
def test_the_aspect_of_a_rotated_box_is_its_own(rbox, part):
    record = {"image_id": 1, "category_id": 1, "rbox": [100, 100, *rbox]}
    truth = {"images": [{"id": 1}], "categories": [{"id": 1}], "annotations": [record]}
    (row,) = slices(evaluate(truth, [record | {"score": 1}], geometry="rotated"), "aspect").table
    assert (row["slice"], row["mAP"]) == (part, pytest.approx(1))


def test_blank_poses_are_never_mistakes():
    truth, results = documents("keypoints")
    blank = [row for row, each in enumerate(truth["annotations"]) if not each["num_keypoints"]]
    found = find_errors(evaluate(truth, results[:1], geometry="keypoints"), score=None)
    assert blank and not set(blank) & {*found.breakdown.mistakes["object_row"], *found.confusion.entries["object_row"]}
    only_blank = truth | {"annotations": [truth["annotations"][row] for row in [0, *blank]]}
    row = image_roc(evaluate(only_blank, results, geometry="keypoints")).per_class[0]
    images = {each["image_id"] for each in only_blank["annotations"]}
    assert (row["positives"], row["negatives"]) == (1, len(truth["images"]) - len(images))


def test_a_mirrored_pose_is_an_error_of_location():
    truth, _ = documents("keypoints")
    person = next(each for each in truth["annotations"] if each["num_keypoints"] == 17)
    mirrored = np.reshape(person["keypoints"], (17, 3))[[0, *np.arange(1, 17).reshape(8, 2)[:, ::-1].ravel()]]
    truth = truth | {"annotations": [person], "categories": [{"id": 1}, {"id": 2}]}
    for shift, label, kind in (0, 1, "location"), (0, 2, "both"), (500, 1, "background"):
        points = (mirrored + np.array([shift, 0, 0])).ravel().tolist()
        found = {"image_id": person["image_id"], "category_id": label, "keypoints": points, "score": 1}
        breakdown = find_errors(evaluate(truth, [found], geometry="keypoints"), background_iou=0.3).breakdown
        assert breakdown.mistakes[0]["kind"] == kind and breakdown.mistakes[0]["overlap"] < 0.3
        assert breakdown.costs["location"] == pytest.approx(float(kind == "location"))


def test_a_poor_pose_of_a_labelled_person_is_no_missing_label():
    truth, results = documents("keypoints")
    result = evaluate(truth, results, geometry="keypoints")
    assert result.per_class["FP"][0] and not len(label_errors(result))
    row = result.default_partners[result.detections()["outcome"] == "true positive"][0]
    del truth["annotations"][row]
    assert label_errors(evaluate(truth, results, geometry="keypoints"))["kind"].tolist() == ["missing label"]


@each_geometry
@pytest.mark.parametrize(
    "command",
    [
        ["errors", "--slice", "size"],
        ["thresholds", "--froc", "--image-level"],
        ["compare", "PREDICTIONS", "--slice", "aspect", "--resamples", 100],
        ["explain", "--from", "voc12"],
    ],
    ids=lambda command: command[0],
)
def test_commands_and_their_plots_name_the_overlap(geometry, command, deteval_command, tmp_path):
    truth, predictions, _ = example(geometry)
    more = [predictions if word == "PREDICTIONS" else word for word in command[1:]]
    plots = ["--plot", tmp_path, "--plot-format", "svg"] if geometry == "keypoints" else []
    outcome = deteval_command(command[0], truth, predictions, *more, "--geometry", geometry, *plots)
    assert outcome.exit_code == 0
    assert (OVERLAPS[geometry] if command[0] != "explain" else OVERLAPS[geometry][-3:]) in outcome.stdout
    if plots:
        texts = [outcome.stdout, *(path.read_text() for path in tmp_path.glob("*.svg"))]
        assert len(texts) > 1 and not any("IoU" in text for text in texts)


@each_geometry
@pytest.mark.parametrize("protocol", ["voc07", "openimages", "ultralytics", "ultralytics-legacy"])
def test_a_walk_runs_between_the_protocols_own_scores(geometry, protocol):
    files = example(geometry)[:2]
    for start, end in (protocol, "coco"), ("coco", protocol):
        walk = deteval.explain(*files, from_=start, to=end, geometry=geometry)
        ends = [evaluate(*files, protocol=name, geometry=geometry).metrics["mAP"] for name in (start, end)]
        assert [walk.start_map, walk.end_map] == ends
        assert "pixel convention" not in walk.steps["rule"].tolist()


@pytest.mark.parametrize("width", range(10, 20))
def test_a_mask_exactly_at_a_threshold_is_a_hit_under_ultralytics_rules(width):
    """0.6 in float32 is above 0.6, but so is Ultralytics' own overlap."""
    true, found = (as_shape({"image_id": 1, "category_id": 1, "bbox": [0, 0, each, 5]}, "mask") for each in (20, width))
    truth = {"images": [{"id": 1}], "categories": [{"id": 1}], "annotations": [true]}
    result = evaluate(truth, [found | {"score": 1}], geometry="mask", protocol="ultralytics")
    assert result.metrics["mAR"] == pytest.approx((width - 9) / 10)


def test_cut_offs_remember_their_geometry(tmp_path):
    masks = scored("mask")
    choose_thresholds(masks).cutoffs.save(tmp_path / "cutoffs.json")
    cutoffs = Cutoffs.load(tmp_path / "cutoffs.json")
    assert note_codes(rates_at(masks, cutoffs)) == []
    assert note_codes(rates_at(evaluate(*EXAMPLE), cutoffs)) == ["other-geometry"]


def test_saved_cut_offs_are_applied_as_they_were_chosen(deteval_command, tmp_path):
    files = [EXAMPLE[0].with_name("masks") / name for name in ("truth.json", "predictions.json")]

    def run(*options):
        return json.loads(deteval_command("thresholds", *files, "--json", *options).stdout)

    saved = tmp_path / "cutoffs.json"
    chosen = run("--protocol", "voc12", "--geometry", "mask", "--output", saved)
    applied, otherwise = run("--apply", saved), run("--apply", saved, "--protocol", "coco", "--geometry", "mask")
    for name in "cutoff", "TP", "FP", "FN":
        assert [row[name] for row in applied["per_class"]] == [row[name] for row in chosen["per_class"]]
    codes = [{note["code"] for note in each["notes"]} for each in (applied, otherwise)]
    assert codes[1] - codes[0] == {"other-protocol"}


def test_results_of_different_geometries_are_refused():
    with pytest.raises(InputError, match="a was scored on boxes and b on masks"):
        compare(evaluate(*EXAMPLE), scored("mask"))


def test_objects_that_share_a_box_are_told_apart():
    place = {"image_id": 1, "category_id": 1}
    crossing = [place | {"rbox": [50, 50, 80, 10, angle], "score": 1} for angle in (0.5, -0.5)]
    truth = {"images": [{"id": 1}], "categories": [{"id": 1}]}
    a, b = (evaluate(truth | {"annotations": crossing[::step]}, crossing[:1], geometry="rotated") for step in (1, -1))
    changes = compare(a, b).changes
    assert (changes.lost, changes.gained) == (0, 0)


@pytest.mark.parametrize(
    ("headings", "geometry", "chosen"),
    [
        ("box AP,AP50,mask AP,AP75", "box", "box AP,AP50"),
        ("box AP,AP50,mask AP,AP75", "mask", "mask AP,AP75"),
        ("box AP,AP50", "mask", ""),
        ("AP,AP50,mask AP", "box", "AP,AP50"),
        ("AP,AP50,mask AP", "keypoints", ""),
        ("AP,AP50,AP^bb", "mask", "AP,AP50"),
        ("AP,AP50,AP^bb", "box", "AP^bb"),
        ("AP50,mask AP", "box", ""),
        ("mAP50(B),mAP50-95(B),mAP50(M),mAP50-95(M)", "mask", "mAP50(M),mAP50-95(M)"),
        ("coco/bbox_mAP,coco/segm_mAP,coco/segm_mAP_m", "mask", "coco/segm_mAP,coco/segm_mAP_m"),
        ("box AP,kp. AP,mAP50(P)", "keypoints", "kp. AP,mAP50(P)"),
        ("AP,AP (M),AP_S,AR,AR50,AR100", "keypoints", "AP,AP (M),AR,AR50"),
        ("box AP,OBB mAP", "rotated", "OBB mAP"),
    ],
)
def test_published_headings_are_read_by_geometry(headings, geometry, chosen):
    assert ",".join(metric_names(headings.split(","), geometry)) == chosen


def test_published_numbers_of_another_geometry_are_refused():
    masks = scored("mask")
    assert compare({"box AP": 50, "mask AP": 40}, masks).metrics["mAP"].a == 0.4
    with pytest.raises(InputError, match="no COCO number for masks"):
        compare({"box AP": 50, "AP50": 70}, masks)


def test_the_masks_summary_that_coco_publishes(datasets):
    folder = datasets / "coco-val2014-fake100"
    result = evaluate(folder / "instances_val2014_100.json", next(folder.glob("*fakesegm*")), geometry="mask")
    found = compare(*read_published(folder / "val2014_fake_eval_res.txt", "mask").values(), result)
    assert len(found.metrics) == 12 and all(abs(each.value) <= 0.0005 for each in found.metrics.values())


def test_a_printed_summary_of_poses(deteval_command, tmp_path):
    log, saved = tmp_path / "log.txt", tmp_path / "result.json"
    files = example("keypoints")[:2]
    log.write_text(deteval_command("eval", *files, "--geometry", "keypoints", "--style", "coco", "-o", saved).stdout)
    metrics = json.loads(deteval_command("compare", saved, "--published", log, "--json").stdout)["comparisons"][0]
    defined = [name for name, value in deteval.load_result(saved).metrics.items() if not math.isnan(value)]
    assert list(metrics["metrics"]) == defined
    assert all(abs(each["value"]) <= 0.0005 for each in metrics["metrics"].values())
    with pytest.raises(InputError, match="no summary of boxes"):
        read_published(log)
