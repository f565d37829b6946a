"""Every record that was read is scored, ignored or left out."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import deteval
from deteval.engine.input_summary import Account
from tests.support import EXAMPLE
from tests.support.batches import feed, per_image
from tests.support.formats import write_files
from tests.support.scenes import random_scenes


def total(account):
    return account.scored + sum(account.ignored.values()) + sum(account.left_out.values())


@settings(max_examples=60)
@given(
    seed=st.integers(0, 10**6),
    to=st.sampled_from(["coco", "csv", "parquet", "voc", "yolo"]),
    protocol=st.sampled_from([None, "voc12", "ultralytics", "openimages"]),
    narrowed=st.booleans(),
)
def test_the_accounts_add_up(tmp_path_factory, seed, to, protocol, narrowed):
    truth, found = random_scenes(seed)
    truth["annotations"].append({**found[0], "bbox": [5, 5, 90, 90], "id": 999})
    path = tmp_path_factory.mktemp("scene") / (
        "truth" if to in ("voc", "yolo") else f"truth.{to.replace('coco', 'json')}"
    )
    deteval.convert(truth, path, to)
    written = [each for each in truth["annotations"] if not (to == "yolo" and each.get("iscrowd"))]  # it has no crowds
    loaded = deteval.load_truth(path, image_size=(256, 256))
    on_first = [each | {"image_id": loaded.images.ids.tolist()[0]} for each in found]
    options = {"classes": loaded.classes.ids[:1], "image_ids": loaded.images.ids[:3]} if narrowed else {}
    result = deteval.evaluate(
        loaded,
        on_first,
        protocol=protocol,
        caps=5,
        class_map="id",
        image_map="id",
        box_format="xywh",
        box_scale=1,
        **options,
    )
    summary = result.input_summary
    assert summary.truth.read == total(summary.truth) == len(written)
    assert summary.predictions.read == total(summary.predictions) == len(found)
    assert summary.truth.scored == result.per_class["objects"].sum()


def test_each_reason_is_named():
    box = {"image_id": 1, "category_id": 1, "bbox": [10, 10, 50, 50]}
    truth = {
        "images": [{"id": 1}, {"id": 2}],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
        "annotations": [
            box,
            box | {"iscrowd": 1},
            box | {"ignore": 1},
            box | {"image_id": 3},
            box | {"category_id": 2},
        ],
    }
    found = [box | {"score": 0.9}, box | {"score": 0.8}, box | {"score": 0.7, "category_id": 7}]
    summary = deteval.evaluate(truth, found, flagged="ignore", caps=1, class_map="id").input_summary
    assert summary.truth == Account("coco", 5, 2, {"crowd": 1, "difficult": 1}, {"image or class not listed": 1})
    assert summary.predictions == Account("coco", 3, 1, {}, {"class not scored": 1, "beyond the maximum detections": 1})
    assert str(summary).endswith("Gaps: 1 of 2 images have no prediction; no prediction of 'dog'; no object of '7'")


def test_a_region_to_ignore_counts_once(tmp_path):
    lines = "".join(f"{name} 0 0 0 10 10 60 60 1 1 1 0 0 9 0\n" for name in ("Car", "Van", "DontCare"))
    summary = deteval.evaluate(write_files(tmp_path, {"a.txt": lines}), []).input_summary
    assert summary.truth == Account("kitti", 3, 2, {"crowd": 1}, {})


def test_it_is_saved_and_printed(tmp_path, deteval_command):
    printed = deteval_command("eval", *EXAMPLE, "--output", tmp_path / "result.json").stdout
    summary = deteval.evaluate(*EXAMPLE).input_summary
    assert printed.startswith(str(summary))
    assert deteval.load_result(tmp_path / "result.json").input_summary == summary


@pytest.mark.parametrize("truth", [None, EXAMPLE[0]])
def test_the_hook_has_one_if_it_keeps_the_boxes(truth):
    predictions, targets = per_image(*(json.loads(path.read_text()) for path in EXAMPLE))
    kept, dropped = (
        feed(deteval.Evaluator(truth, box_format="xywh", keep_boxes=keeps), predictions[:5], targets[:5]).compute()
        for keeps in (True, False)
    )
    assert dropped.input_summary is None
    assert (
        kept.input_summary.truth.read == total(kept.input_summary.truth) == sum(len(t["labels"]) for t in targets[:5])
    )
    assert kept.input_summary.predictions.read == total(kept.input_summary.predictions)
