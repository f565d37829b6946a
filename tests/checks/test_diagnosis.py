"""Misread input stops with its cause and its remedy; a poor detector is only scored."""

import json
import shlex
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import deteval
from deteval.checks.diagnosis import diagnose
from deteval.checks.diagnosis.sample import MAX_COPIES, Sample
from deteval.engine.catalog import Catalog
from deteval.geometry.boxes import Boxes
from deteval.loaders.ids import COCO_IDS
from tests.support import EXAMPLE, case, detectors, note_codes
from tests.support.detectors import GOOD, MISTAKES, POOR, SCENES, suggested_options

CASES = [
    ("xyxy_as_xywh", "left, top, right, bottom", "--box-format xyxy", 0),
    ("normalised_results", "fractions of the image", "--box-format xywh-normalised", 0),
    ("category_off_by_one", "1 below", "--class-map +1", 0),
    ("category_80_vs_91", "numbered by position, from 1", "--class-map position-from-1", 0.25),
]


def stop(*inputs, **options):
    with pytest.raises(deteval.InputError) as error:
        deteval.evaluate(*inputs, **options)
    return str(error.value)


def mean_ap(*inputs, **options):
    return deteval.evaluate(*inputs, **options).metrics["mAP"]


def simulated(classes=20, scene="everyday", images=60):
    rng = np.random.default_rng(5)
    truth = detectors.simulated_truth(rng, scene, images, classes)
    return truth, GOOD["strong"](rng, truth)


@pytest.mark.parametrize(("name", "cause", "option", "as_given"), CASES)
def test_the_command_gives_the_cause_both_scores_and_the_option(deteval_command, name, cause, option, as_given):
    stopped = deteval_command("eval", *case(name))
    assert stopped.exit_code == 2
    for part in cause, f"{as_given:.3f} as given, and 1.000", f"Pass {option} ":
        assert part in stopped.stderr
    mended = json.loads(deteval_command("eval", *case(name), *option.split(), "--json").stdout)
    assert (round(mended["metrics"]["mAP"], 9), mended["notes"]) == (1, [])

    as_it_is = shlex.split(stopped.stderr.partition("as it is, pass ")[2].partition(" (")[0])
    kept = json.loads(deteval_command("eval", *case(name), *as_it_is, "--json").stdout)
    assert round(kept["metrics"]["mAP"], 9) == as_given
    assert "misread" not in [note["code"] for note in kept["notes"]]


@pytest.mark.parametrize("name", [each[0] for each in CASES])
def test_an_option_does_the_same_wherever_it_is_passed(name):
    truth, path = deteval.load_truth(case(name)[0]), case(name)[1]
    options = suggested_options(stop(truth, path))
    plain, mended = deteval.load_predictions(path, truth), deteval.load_predictions(path, truth, **options)
    assert suggested_options(stop(truth, plain)) == options
    values = [mean_ap(truth, plain, **options), mean_ap(truth, mended), mean_ap(truth, mended, **options)]
    assert values == [mean_ap(truth, path, **options)] * 3


def test_what_loading_settled_stays_settled():
    truth, path = case("category_off_by_one")
    assert mean_ap(truth, deteval.load_predictions(path, truth, class_map=0)) == 0
    with pytest.raises(deteval.InputError, match="was loaded with class_map=0"):
        deteval.evaluate(truth, deteval.load_predictions(path, truth, class_map=0), class_map=1)


@pytest.mark.parametrize(("name", "option"), [(each[0], each[2]) for each in CASES[:3]])
def test_too_few_boxes_are_scored_as_given_with_a_note(name, option):
    truth, results = (json.loads(path.read_bytes()) for path in case(name))
    result = deteval.evaluate(truth, results[:2])
    assert result.metrics["mAP"] == 0
    assert option in result.notes[note_codes(result).index("misread")].message


@pytest.mark.parametrize("protocol", ["coco", "voc07", "openimages", "ultralytics", "lvis", "lvis-fixed"])
@pytest.mark.parametrize("mistake", MISTAKES)
def test_each_mistake_stops_and_the_named_options_mend_it(mistake, protocol):
    truth, found = simulated()
    truth = detectors.federated(truth) if protocol.startswith("lvis") else truth
    wrong = MISTAKES[mistake](found, truth)
    message = stop(truth, wrong, protocol=protocol)
    mended = mean_ap(truth, wrong, protocol=protocol, **suggested_options(message))
    assert f"{mended:.3f} when read that way" in message
    assert mended == pytest.approx(mean_ap(truth, found, protocol=protocol), rel=0.1)


@pytest.mark.parametrize("mistake", ["swapped axes", "normalised", "corners"])
def test_a_settled_box_format_is_not_blamed_on_another_option(mistake):
    truth, found = simulated()
    assert "misread" not in note_codes(deteval.evaluate(truth, MISTAKES[mistake](found, truth), box_format="xywh"))


@pytest.mark.parametrize(
    ("mistake", "box_scale"),
    [("halved", 2), ("stretched to 320", "stretch:320"), ("letterboxed to 416", "letterbox:416")],
)
def test_a_scale_leaves_the_box_format_open(mistake, box_scale):
    truth, found = simulated()
    wrong = MISTAKES["corners"](MISTAKES[mistake](found, truth), truth)
    message = stop(truth, wrong, box_scale=box_scale)
    assert suggested_options(message) == {"box_format": "xyxy"}
    assert f"{mean_ap(truth, found):.3f} when read that way" in message
    assert stop(truth, deteval.load_predictions(wrong, truth, box_scale=box_scale)) == message
    assert "misread" not in note_codes(deteval.evaluate(truth, wrong, box_scale=box_scale, box_format="xywh"))
    assert "misread" not in note_codes(deteval.evaluate(truth, found, box_scale=box_scale))


@pytest.mark.parametrize("mistake", ["stretched to 320", "letterboxed to 416", "classes in another order"])
def test_what_is_screened_in_a_large_set_is_still_found(mistake):
    truth, found = simulated(images=400)
    wrong = MISTAKES[mistake](found, truth)
    assert mean_ap(truth, wrong, **suggested_options(stop(truth, wrong))) == pytest.approx(mean_ap(truth, found))


def test_readings_matched_together_score_as_each_does_alone():
    truth, found = simulated(scene="dense")
    sample = Sample.of(truth, deteval.load_predictions(found, truth), 600)
    candidates = [Boxes(sample.predictions.boxes.values * by) for by in np.linspace(0.95, 1.05, 51)]
    assert len(candidates) * len(sample.truth) > MAX_COPIES
    assert sample.total_hits(candidates).tolist() == [sample.with_boxes(boxes).hits.sum() for boxes in candidates]


def test_boxes_of_the_wrong_size_are_not_called_unrelated():
    truth, _ = simulated()
    result = deteval.evaluate(truth, detectors.detect(np.random.default_rng(0), truth, growth=2))
    assert result.metrics["mAP"] < 0.01
    assert "unrelated-predictions" not in note_codes(result)


@pytest.mark.parametrize("detector", [*GOOD, *POOR])
def test_no_detector_stops_for_being_poor(detector):
    for seed, scene in enumerate(SCENES * 2):
        rng = np.random.default_rng(seed)
        truth = detectors.simulated_truth(rng, scene, rng.choice([3, 30, 100]), rng.choice([1, 2, 80]))
        assert "misread" not in note_codes(deteval.evaluate(truth, (GOOD | POOR)[detector](rng, truth)))


@pytest.mark.parametrize("seed", range(12))
def test_eighty_classes_against_one_are_scored(seed):
    truth, found = detectors.eighty_classes_against_one(np.random.default_rng(seed), "everyday", 100)
    assert mean_ap(truth, found) == mean_ap(truth, found, class_map="id")


def test_one_class_numbered_from_zero():
    truth, found = simulated(classes=1)
    assert suggested_options(stop(truth, detectors.with_class_ids(found, [0]))) == {"class_map": 1}


def test_coco_ids_against_a_truth_numbered_from_zero():
    truth, found = simulated(classes=80)
    truth = replace(truth, classes=Catalog(np.arange(len(COCO_IDS))))
    assert suggested_options(stop(truth, found)) == {"class_map": "coco-91-to-80"}


def test_numbers_against_names_cannot_be_scored():
    truth, _ = simulated(classes=2)
    found = POOR["untrained, random boxes"](np.random.default_rng(0), truth)
    truth = replace(truth, classes=Catalog(np.array(["cat", "dog"], object)))
    assert "No predicted class is in the truth" in stop(truth, found)
    assert mean_ap(truth, found, class_agnostic=True) < 0.05


def test_the_truth_may_be_the_misread_side_or_both_may():
    truth, found = simulated()
    corners = truth.with_boxes(Boxes(truth.boxes.corners()))
    assert suggested_options(stop(corners, found)) == {"truth_box_format": "xyxy"}
    both = suggested_options(stop(corners, MISTAKES["corners"](found, truth)))
    assert both == {"box_format": "xyxy", "truth_box_format": "xyxy"}


@pytest.mark.parametrize("has_sizes", [True, False])
def test_corners_read_rightly_are_not_blamed_for_the_other_side(has_sizes):
    truth, found = simulated()
    truth = truth if has_sizes else replace(truth, images=Catalog(truth.images.ids))

    def as_corners(side, layout):
        return side.with_boxes(Boxes(side.boxes.corners(), layout))

    inputs = as_corners(truth, "xyxy"), as_corners(found, "xywh")
    assert suggested_options(stop(*inputs)) == {"box_format": "xyxy"}
    assert "misread" not in note_codes(deteval.evaluate(*inputs, box_format="xywh"))
    assert suggested_options(stop(as_corners(truth, "xywh"), as_corners(found, "xyxy"))) == {"truth_box_format": "xyxy"}


def test_pixels_against_fractions_with_no_image_sizes():
    truth, found = simulated()
    fractions = Boxes(truth.boxes.values / np.tile(detectors.sizes_of(truth)[truth.image], 2))
    truth = replace(truth.with_boxes(fractions), images=Catalog(truth.images.ids))
    assert "are fractions of the image" in stop(truth, found, protocol="openimages")
    assert mean_ap(truth, found, protocol="openimages", box_scale=1) == 0


def test_offset_image_ids_that_are_all_known():
    truth, found = simulated()
    found = deteval.load_predictions(found, truth)
    found = found.take(found.image > 0)
    assert suggested_options(stop(truth, replace(found, image=found.image - 1))) == {"image_map": 1}


def test_image_ids_that_are_file_stems():
    truth, found = simulated()
    stems = truth.images.ids[::-1]
    truth = replace(truth, images=replace(truth.images, names=np.array([f"{stem:06}.jpg" for stem in stems], object)))
    assert suggested_options(stop(truth, replace(found, images=Catalog(stems)))) == {"image_map": "name"}


def test_a_subset_is_diagnosed_by_its_own_scores():
    truth, found = simulated()
    message = stop(truth, MISTAKES["classes by position"](found, truth), classes=iter([2]))
    assert f"{mean_ap(truth, found, classes=[2]):.3f} when read that way" in message


def test_diagnose_returns_its_finding():
    truth, found = simulated()
    protocol = deteval.Protocol()
    assert diagnose(truth, deteval.load_predictions(found, truth), protocol) is None
    wrong = deteval.load_predictions(MISTAKES["corners"](found, truth), truth)
    finding = diagnose(truth, wrong, protocol)
    assert (finding.is_sure, finding.options) == (True, {"box_format": "xyxy"})
    assert "--" not in finding.message("Use another keyword.")
    assert diagnose(truth, wrong, protocol, fixed=["box_format"]) is None


def test_healthy_input_imports_none_of_it():
    program = f"import deteval, sys; deteval.evaluate(*{list(map(str, EXAMPLE))}).notes; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert "deteval.checks.screening" in modules
    assert not [name for name in ("diagnosis", "hook", "analysis", "lxml", "pyarrow", "scipy") if name in modules]


def test_real_yolov5_output(datasets):
    paths = [datasets / "coco128-yolov5s" / f"{name}.json" for name in ("instances_train2017", "yolov5s_predictions")]
    message = stop(*paths)
    assert "0.007 as given, and 0.478" in message
    assert mean_ap(*paths, **suggested_options(message)) == 0.4776541709764558


def test_the_wrong_split_is_noted(datasets):
    folder = datasets / "roboflow-medwaste-detectron2"
    for truth, is_wrong in ("wrong_split_valid_annotations", True), ("_annotations", False):
        result = deteval.evaluate(folder / f"{truth}.coco.json", folder / "coco_instances_results.json")
        assert ("unrelated-predictions" in note_codes(result)) == is_wrong
