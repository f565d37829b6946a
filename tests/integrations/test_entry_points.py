"""The same boxes give the same numbers and the same notes through every entry point."""

import json
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

pytest.importorskip("distributed")

import deteval
from deteval.compat import COCO, COCOeval
from deteval.integrations import dask as cluster
from tests.integrations.test_dask import client, write_shards  # noqa: F401
from tests.support.batches import feed, per_image
from tests.support.scenes import random_scenes


def scene(seed):
    """Tables list only what has a box, so every image and class gets an object. Batches hold whole images."""
    truth, found = random_scenes(seed, images=8, classes=4, objects=60, detections=300)
    pairs = zip(truth["images"], truth["categories"] * 2, strict=False)
    truth["annotations"] += [
        {"id": 900 + index, "image_id": image["id"], "category_id": category["id"], "bbox": [5.0, 5.0, 40.0, 30.0]}
        | {"area": 1200.0, "iscrowd": 0}
        for index, (image, category) in enumerate(pairs)
    ]
    return truth, found + found[: seed % 3]  # some are repeats


def counts(result):
    return sorted((note.code, sorted(note.counts.items())) for note in result.notes)


@settings(max_examples=15)
@given(seed=st.integers(0, 10**6), batch_size=st.integers(1, 9))
def test_every_entry_point(client, deteval_command, tmp_path_factory, seed, batch_size):  # noqa: F811
    truth, found = scene(seed)
    folder = tmp_path_factory.mktemp("scene")
    paths = folder / "truth.json", folder / "found.json"
    for path, document in zip(paths, (truth, found), strict=True):
        path.write_text(json.dumps(document))
    expected = deteval.evaluate(*paths, class_map="id", box_format="xywh")
    assert expected.notes

    printed = deteval_command("eval", *paths, "--json", "--class-map", "id", "--box-format", "xywh")
    assert json.loads(printed.stdout) == expected.to_dict()

    predictions, targets = per_image(truth, found)
    sides = {"truth": truth["annotations"], "found": found}
    shards = [write_shards(folder / name, records, cuts=(0.3, 0.6)) for name, records in sides.items()]
    for result in (
        feed(deteval.Evaluator(box_format="xywh"), predictions, targets, batch_size).compute(),
        feed(deteval.Evaluator(box_format="xywh", keep_boxes=True), predictions, targets, batch_size).compute(),
        feed(deteval.Evaluator(paths[0], box_format="xywh"), predictions, size=batch_size).compute(),
        cluster.evaluate(*shards, client=client, part_size=100),
    ):
        assert type(result) is deteval.Result
        np.testing.assert_equal(result.metrics, expected.metrics)
        assert counts(result) == counts(expected)

    objects = COCO(paths[0])
    run = COCOeval(objects, objects.loadRes(paths[1]), "bbox")
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always")
        run.evaluate()
        run.accumulate()
        run.summarize()
    np.testing.assert_array_equal(run.stats, np.nan_to_num(list(expected.metrics.values()), nan=-1))
    assert [str(each.message) for each in raised] == [f"deteval: {note.message}" for note in expected.notes]
