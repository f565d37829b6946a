"""The hook gives what `evaluate` gives, however the batches come, and a bad batch changes nothing."""

import copy
import json
import pickle
import random
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import deteval
from deteval import Evaluator, InputError
from deteval.hook import evaluator as evaluator_module
from tests.support import EXAMPLE, FIXTURES, case, note_codes
from tests.support.batches import assert_same_scores, feed, per_image
from tests.support.scenes import random_scenes

seeds = st.integers(0, 2**32)
RULES = [
    {},
    {"class_agnostic": True},
    {"protocol": "voc07"},
    {"protocol": "openimages"},
    {"protocol": "ultralytics-legacy"},
    {"caps": 3, "cap_scope": "class"},
    {"caps": 5, "cap_scope": "image", "iou_thresholds": np.linspace(0.1, 0.9, 20)},
]


def scenes_in_image_order(seed, **sizes):
    truth, results = random_scenes(seed, **sizes)
    return truth, sorted(results, key=lambda result: result["image_id"])


def one(boxes=((0, 0, 10, 10),), **more):
    return {"boxes": np.array(boxes, float), "labels": np.ones(len(boxes), int), **more}


@settings(max_examples=120)
@given(seeds, st.integers(1, 8), st.sampled_from(RULES), st.booleans(), st.booleans(), st.sampled_from([1, 60, 10**6]))
def test_equals_evaluate_for_any_batch_size_and_order(seed, size, rules, from_file, keep_boxes, together):
    truth, results = scenes_in_image_order(seed)
    images = list(zip(*per_image(truth, results), strict=True))
    random.Random(seed).shuffle(images)
    predictions, targets = map(list, zip(*images, strict=True))
    evaluator = Evaluator(truth if from_file else None, box_format="xywh", keep_boxes=keep_boxes, **rules)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(evaluator_module, "MATCHED_TOGETHER", together)
        feed(evaluator, predictions[:3], None if from_file else targets[:3], size).compute()
        result = feed(evaluator, predictions[3:], None if from_file else targets[3:], size).compute()
    expected = deteval.evaluate(truth, results, **rules)
    assert_same_scores(result, expected)
    assert result.truth_digest == expected.truth_digest
    assert not from_file or result.per_class == expected.per_class


@settings(max_examples=40)
@given(seeds, st.booleans())
def test_merged_shards_with_padding_equal_the_whole(seed, keep_boxes):
    truth, results = random_scenes(seed)
    predictions, targets = per_image(truth, results)
    shards = [
        feed(Evaluator(box_format="xywh", keep_boxes=keep_boxes), predictions[rows], targets[rows])
        for rows in (slice(0, 0), slice(4, None), slice(0, 3), slice(2, 5))
    ]
    for shard in shards[1:]:
        shards[0].merge(pickle.loads(pickle.dumps(shard)))
    assert_same_scores(shards[0].compute(), deteval.evaluate(truth, results))
    assert shards[1].images_seen == 3


def test_without_ids_images_are_taken_in_order_of_arrival_and_never_as_repeats():
    first, second = Evaluator(), Evaluator()
    first.update([one([(50, 50, 60, 60)], scores=[0.5])], [one([])])
    second.update([one(scores=[0.5])] * 2, [one()] * 2)
    result = first.merge(second).compute()
    assert result.summary.counts == {"images": 3, "objects": 2, "detections": 3}
    assert result.metrics["mAP"] == pytest.approx(2 / 3)


def test_an_image_that_two_evaluators_saw_is_taken_from_the_first():
    hit, miss = Evaluator(), Evaluator()
    hit.update([one(scores=[0.9])], [one(image_id=1)])
    miss.update([one([(50, 50, 60, 60)], scores=[0.9])], [one(image_id=1)])
    assert copy.deepcopy(hit).merge(miss).compute().metrics["mAR1"] == 1
    assert miss.merge(hit).compute().metrics["mAR1"] == 0


def test_ids_counted_afresh_on_each_rank_and_other_options_are_refused():
    first, second = Evaluator(), Evaluator()
    first.update([one(scores=[0.9])], [one(image_id=0)])
    second.update([one(scores=[0.9])], [one([(1, 1, 5, 5)], image_id=0)])
    with pytest.raises(InputError, match="different targets"):
        first.merge(second)
    with pytest.raises(InputError, match="differ in caps"):
        first.merge(Evaluator(caps=None))


@pytest.mark.parametrize("size", [1, 3])
def test_sampler_padding_counts_once(size):
    truth, results = (json.loads(path.read_bytes()) for path in case("ddp_padding"))
    predictions, targets = per_image(truth, results[:4])
    padding = per_image(truth, results[4:])[0][0]
    result = feed(Evaluator(box_format="xywh"), [*predictions, padding], [*targets, targets[0]], size).compute()
    assert round(result.metrics["mAP"], 12) == 1
    assert result.summary.counts["images"] == 2


def test_half_precision_is_widened_before_any_arithmetic():
    predictions, targets = per_image(*(json.loads(path.read_bytes()) for path in case("fp16_arrays")))
    for image in predictions + targets:
        image |= {key: image[key].astype(np.float16) for key in ("boxes", "scores") if key in image}
    assert feed(Evaluator(box_format="xywh"), predictions, targets).compute().metrics["mAP"] == 0.5


GOOD = one(scores=[0.9]), one(image_id=1)


@pytest.mark.parametrize(
    ("predictions", "targets", "message"),
    [
        (one(scores=[np.nan]), one(image_id=7), 'predictions of image 7: "scores" has nan.*diverged'),
        (one([(0, 0, np.inf, 1)], scores=[1]), one(image_id=7), 'predictions of image 7: "boxes" has'),
        (one(scores=[0.9, 0.8]), one(image_id=7), r'image 7: "scores" has the shape \(2,\), expected \(1,\)'),
        (one([(0, 0, 1, 1, 1)], scores=[1]), one(image_id=7), r'image 7: "boxes" has the shape \(1, 5\)'),
        (one(), one(scores=[0.9], image_id=7), "(?s)image 7.*swapped"),
        (one(scores=[1]), one(image_id=7, labels=[1.5]), "targets of image 7: a class is 1.5"),
        (one(scores=[1]), {"image_id": 7}, 'targets of image 7: there is no array of "boxes"'),
        (one(scores=[1], image_id=8), one(image_id=7), "image id"),
        (one(scores=[1]), one(), "image id is None"),
        (one(scores=[0.8]), one(image_id=1), r"(?s)Image 1 was already seen, with other predictions.*reset\(\)"),
        (GOOD[0], one([(1, 1, 9, 9)], image_id="1"), r"(?s)other targets.*reset\(\)"),
        (one(scores=[0.1]), one(image_id=2), r"(?s)Image 2 was already seen.*reset\(\)"),
        ("text", one(image_id=7), "Cannot read the predictions"),
    ],
)
def test_a_bad_batch_names_the_image_and_changes_nothing(predictions, targets, message):
    evaluator = Evaluator()
    evaluator.update([GOOD[0]], [GOOD[1]])
    before = evaluator.compute().to_dict()
    with pytest.raises(InputError, match=message):
        evaluator.update([GOOD[0], predictions], [one(image_id=2), targets])
    assert evaluator.compute().to_dict() == before
    evaluator.update([GOOD[0]], [one(image_id=2)])
    assert evaluator.images_seen == 2


def test_empty_batches_images_and_epochs_are_ordinary():
    evaluator = Evaluator()
    evaluator.update([], [])
    assert np.isnan(evaluator.compute().metrics["mAP"])
    evaluator.update([{"boxes": [], "scores": [], "labels": []}, None], [one(), one([])])
    assert evaluator.compute().metrics["mAP"] == 0
    evaluator.reset()
    evaluator.update([GOOD[0]], [GOOD[1]])
    assert evaluator.compute().metrics["mAR100"] == 1


def test_the_callers_arrays_may_be_reused_at_once():
    evaluator, prediction = Evaluator(), one(scores=np.array([0.9]))
    evaluator.update([prediction], [one()])
    prediction["boxes"] += 100
    prediction["labels"] += 1
    assert evaluator.compute().metrics["mAR100"] == 1


def test_a_truth_file_scores_the_images_seen_and_says_how_many():
    truth, results = random_scenes(5)
    predictions = per_image(truth, results)[0][:3]
    positions = {id_: position for position, id_ in enumerate(sorted(c["id"] for c in truth["categories"]))}
    renumbered = [{**p, "labels": [positions[label] for label in p["labels"]]} for p in predictions]
    evaluator = Evaluator(truth, box_format="xywh", class_map="position")
    evaluator.update([{**p, "image_id": f"{p['image_id']}.jpg"} for p in renumbered])
    result = evaluator.compute()
    assert_same_scores(result, deteval.evaluate(truth, results, image_ids=[p["image_id"] for p in predictions]))
    assert "3 of 7 images" in result.notes[note_codes(result).index("subset")].message
    with pytest.raises(InputError, match="has no image 'elsewhere'"):
        evaluator.update([{**predictions[0], "image_id": "elsewhere"}])


def test_views_that_need_boxes_name_the_option():
    for keep_boxes in False, True:
        evaluator = Evaluator(keep_boxes=keep_boxes, names=["cat", "dog"])
        evaluator.update([GOOD[0]], [GOOD[1]])
        if keep_boxes:
            assert evaluator.compute().detections()[0]["class_name"] == "dog"
        else:
            with pytest.raises(InputError, match="keep_boxes=True"):
                evaluator.compute().detections()


def test_flat_floats_for_a_logger():
    evaluator = Evaluator(names={1: "dog"})
    evaluator.update([GOOD[0]], [GOOD[1]])
    flat = evaluator.compute().to_flat("val/", per_class=True)
    assert flat["val/AP/dog"] == flat["val/mAP"]
    assert {type(value) for value in flat.values()} == {float}


@pytest.mark.parametrize("from_file", [False, True])
def test_an_interrupted_validation_resumes(from_file):
    truth, results = random_scenes(8)
    predictions, targets = per_image(truth, results)
    options = {"truth": truth if from_file else None, "box_format": "xywh"}
    stopped, resumed = feed(Evaluator(**options), predictions[:4], targets[:4]), Evaluator(**options)
    resumed.load_state_dict(stopped.state_dict())
    for evaluator in resumed, pickle.loads(pickle.dumps(stopped)):
        assert_same_scores(feed(evaluator, predictions[2:], targets[2:]).compute(), deteval.evaluate(truth, results))


@pytest.mark.kernels
def test_a_damaged_or_foreign_state_is_refused_and_changes_nothing():
    evaluator = feed(Evaluator(box_format="xywh"), *per_image(*random_scenes(8)))
    state, before = evaluator.state_dict(), evaluator.compute().to_dict()
    for change, message in [
        ({"columns": state["columns"][:-40]}, "damaged"),
        ({"class_ids": state["class_ids"][:1]}, "damaged"),
        ({"image_ids": state["image_ids"][1:]}, "damaged"),
        ({"format_version": 2}, "newer format"),
        ({"format": "other"}, "not the state"),
        ({"truth_digest": "0"}, "differ in truth"),
    ]:
        with pytest.raises(InputError, match=message):
            evaluator.load_state_dict(state | change)
    assert evaluator.compute().to_dict() == before


def test_stored_states_of_format_1_still_open():
    stored = json.loads((FIXTURES / "stored" / "evaluator-1.json").read_text())
    evaluator = Evaluator(box_format="xywh")
    evaluator.load_state_dict(stored | {"columns": (FIXTURES / "stored" / "evaluator-1.npz").read_bytes()})
    assert evaluator.compute().metrics == deteval.load_result(FIXTURES / "stored" / "result-1.json").metrics


def test_memory_stays_under_40_bytes_a_detection_and_does_not_grow_over_epochs():
    rng, evaluator = np.random.default_rng(0), Evaluator(box_format="xywh")
    predictions = [one(rng.random((100, 4)) * 99, scores=rng.random(100))] * 1000
    targets = [one(predictions[0]["boxes"][:7], image_id=id_) for id_ in range(1000)]
    feed(evaluator, predictions, targets, 16).compute()
    tracemalloc.start()
    kept = []
    for _ in range(3):
        evaluator.reset()
        feed(evaluator, predictions, targets, 16).compute()
        kept.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert max(kept) <= 40 * 100_000
    assert kept[-1] < kept[0] + 50_000


def test_importing_deteval_imports_no_framework_or_heavy_library():
    heavy = "torch", "pandas", "pyarrow", "PIL", "cv2", "matplotlib", "pycocotools", "rich", "click", "yaml", "dask"
    program = f"import sys, deteval; print([name for name in {heavy} if name in sys.modules])"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"


def test_a_misreading_only_warns_and_names_the_keywords_that_mend_it():
    predictions, targets = per_image(*(json.loads(path.read_text()) for path in EXAMPLE))
    for target in targets:
        target["boxes"][:, 2:] += target["boxes"][:, :2]
    with pytest.warns(UserWarning, match="with box_format='xywh', truth_box_format='xyxy'"):
        result = feed(Evaluator(), predictions, targets).compute()
    assert result.metrics["mAP"] < 0.1
    assert "misread" in note_codes(result)
    mended = feed(Evaluator(box_format="xywh", truth_box_format="xyxy"), predictions, targets).compute()
    assert (mended.metrics, mended.notes) == (deteval.evaluate(*EXAMPLE).metrics, ())


@pytest.mark.parametrize(
    ("box", "target", "label", "message"),
    [
        ((100, 100, 50, 70), (100, 100, 50, 70), 1, "not corners"),
        ((10, 10, 50, 70), (10, 10, 50, 70), "dog", "class_map={'dog'"),
        ((300, 300, 350, 370), (10, 10, 50, 70), "dog", "share none"),
    ],
)
def test_both_sides_misread_or_without_a_class_in_common_warn(box, target, label, message):
    with pytest.warns(UserWarning, match=message):
        feed(Evaluator(), [one([box], scores=[0.9], labels=[label])] * 50, [one([target])] * 50).compute()


@pytest.mark.kernels
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "change",
    [
        {"class_ids": [0.5, 2]},  # this wrote outside an array
        {"class_ids": [1, 1]},
        {"image_ids": [[]]},
        {"layouts": ["xyxy", 1]},
        {"notes": 1},  # and this emptied the evaluator
        {"columns": b"\x93NUMPY"},
    ],
    ids=str,
)
def test_a_damaged_state_is_refused_and_changes_nothing(change):
    evaluator, side = deteval.Evaluator(), {"boxes": [[0, 0, 9, 9], [5, 5, 50, 50]], "labels": [1, 2]}
    evaluator.update([side | {"scores": [0.5, 0.9]}], [side])
    with pytest.raises(InputError, match="damaged"):
        evaluator.load_state_dict(evaluator.state_dict() | change)
    assert evaluator.compute().per_class["TP"].tolist() == [1, 1]
