"""A cluster gives what one process gives for the same folders."""

import json
import os
import signal
import socket

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

pytest.importorskip("distributed")

import dask
from distributed import Client, LocalCluster, SchedulerPlugin

import deteval
from deteval import InputError
from deteval.integrations import dask as cluster
from tests.support import EXAMPLE, note_codes
from tests.support.scenes import random_scenes
from tests.support.shapes import SCENES, coded

ON_LOOPBACK = dict(host="127.0.0.1", dashboard_address=None, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"})


@pytest.fixture(scope="module")
def client():
    with LocalCluster(n_workers=2, threads_per_worker=1, **ON_LOOPBACK) as local, Client(local) as client:
        yield client


def write_shards(folder, records, suffix=".parquet", cuts=(0.1, 0.1, 0.45, 0.8)):
    """The records are in no order, so each image spans files. One shard is empty."""
    folder.mkdir()
    ends = [0, *(int(cut * len(records)) for cut in cuts), len(records)]
    table = pa.Table.from_pylist(records) if suffix == ".parquet" else None
    for index in range(len(ends) - 1):
        path, rows = folder / f"part-{index * 4}{suffix}", slice(*ends[index : index + 2])  # part-12 precedes part-4
        if suffix == ".parquet":
            pq.write_table(table[rows], path)
        else:
            path.write_text("".join(json.dumps(record) + "\n" for record in records[rows]))
    return folder


def scenes(seed):
    return random_scenes(seed, images=12, classes=5, objects=150, detections=700)


def sharded(folder, objects, results, suffix=".parquet"):
    return write_shards(folder / "truth", objects, suffix), write_shards(folder / "found", results, suffix)


def assert_same(client, *paths, part_size=150, **options):
    ours = cluster.evaluate(*paths, client=client, part_size=part_size, **options)
    alone = deteval.evaluate(*paths, **options)
    documents = [result.to_dict() for result in (ours, alone)]
    del documents[1]["input_summary"]  # which needs every box
    notes = [{note["code"]: note["message"] for note in document.pop("notes")} for document in documents]
    assert documents[0] == documents[1]
    assert notes[0].keys() == notes[1].keys()
    for code, message in notes[0].items():
        if code == "background-images":  # its few examples are the first by id, and not the first in the files
            assert message.split(": ")[0] == notes[1][code].split(": ")[0]
        elif not message.startswith("Among the images"):
            assert message == notes[1][code]
    for name in "precision", "recall", "scores":
        np.testing.assert_array_equal(getattr(ours.curves, name), getattr(alone.curves, name), strict=True)
    return ours


@pytest.mark.parametrize("geometry", SCENES)
def test_shapes(client, tmp_path, geometry):
    truth, results = SCENES[geometry](0, images=12, objects=150, detections=700)
    (whole := tmp_path / "truth.json").write_text(json.dumps(truth))
    found = write_shards(tmp_path / "found", results, ".jsonl")
    assert assert_same(client, whole, found, geometry=geometry).metrics["mAP"] > 0
    objects = [
        each | {"segmentation": coded(each["segmentation"])} if isinstance(each.get("segmentation"), list) else each
        for each in truth["annotations"]
    ]
    protocol = deteval.Protocol().replace(geometry=geometry)
    assert_same(client, write_shards(tmp_path / "truth", objects, ".jsonl"), found, protocol=protocol)


def test_tables_are_not_scored_as_boxes_in_place_of_shapes(client, tmp_path):
    truth, results = scenes(0)
    paths = sharded(tmp_path, truth["annotations"], results)
    for options, message in ({"geometry": "mask"}, "hold no masks"), ({"protocol": "dota"}, "no rotated box"):
        with pytest.raises(InputError, match=message):
            cluster.evaluate(*paths, client=client, **options)


def test_tables_of_rotated_boxes(client, tmp_path):
    truth, results = SCENES["rotated"](0, images=12, objects=150, detections=700)
    for record in truth["annotations"] + results:
        record |= dict(zip(("cx", "cy", "w", "h", "angle"), record.pop("rbox"), strict=True))
    paths = sharded(tmp_path, truth["annotations"], results)
    assert assert_same(client, *paths, geometry="rotated").metrics["mAP"] > 0


@pytest.mark.parametrize("suffix", [".parquet", ".jsonl"])
@pytest.mark.parametrize("seed", range(3))
def test_same_bits(client, tmp_path, seed, suffix):
    truth, results = scenes(seed)
    assert assert_same(client, *sharded(tmp_path, truth["annotations"], results, suffix)).metrics["mAP"] > 0


@pytest.mark.parametrize(
    "options",
    [
        *({"protocol": name} for name in ("voc07", "voc12", "openimages", "ultralytics", "ultralytics-legacy")),
        {"class_agnostic": True},
        {"caps": [2, 5]},
        {"caps": 20, "cap_scope": "class"},
        {"caps": 20, "cap_scope": "class", "score_ties": "reversed"},
        {"caps": 9, "cap_scope": "image"},
        {"iou_thresholds": np.linspace(0.1, 0.95, 18).tolist()},
        {"box_scale": 1.01},
        {"part_size": 1},
        {"part_size": 10**6},
    ],
    ids=lambda options: str(options)[:60],
)
def test_rules_with_tied_scores(client, tmp_path, options):
    truth, results = scenes(4)
    results = [{**result, "score": round(result["score"], 1)} for result in results]
    assert_same(client, *sharded(tmp_path, truth["annotations"], results), **options)


def test_subset_class_map_and_unknown_classes(client, tmp_path):
    truth, results = scenes(5)
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    moved = [{**r, "category_id": 999 if n % 9 == 0 else r["category_id"] + 1000} for n, r in enumerate(results)]
    paths = tmp_path / "truth.json", write_shards(tmp_path / "found", moved)
    class_map = {each["id"] + 1000: each["id"] for each in truth["categories"]}
    assert "unknown-class" in note_codes(assert_same(client, *paths, class_map=class_map))
    subset = {"classes": [each["name"] for each in truth["categories"][:2]]}
    subset["image_ids"] = [image["file_name"] for image in truth["images"][3:]]
    assert_same(client, *paths, class_map=class_map, **subset)
    assert_same(client, *paths, class_map=class_map, caps=5, cap_scope="image", **subset)


@pytest.mark.parametrize("suffix", [".parquet", ".jsonl"])
def test_names_corners_and_background(client, tmp_path, suffix):
    """Some shards' names are all numbers, and a predicted image has no row in the truth."""
    truth, results = scenes(6)
    ids = [image["id"] for image in truth["images"]]

    def row(record):
        x, y, width, height = record["bbox"]
        name = "last" if record["image_id"] == ids[0] else str(record["image_id"])
        corners = {"xmin": x, "ymin": y, "xmax": x + width, "ymax": y + height}
        return {"image": name, "label": f"kind {record['category_id']}", **corners, "score": record.get("score", 1.0)}

    objects = [row(each) for each in truth["annotations"] if each["image_id"] != ids[1]]
    objects.sort(key=lambda each: each["image"])
    result = assert_same(client, *sharded(tmp_path, objects, list(map(row, results)), suffix))
    assert "background-images" in note_codes(result)


def test_fractions_are_decided_by_all_shards(client, tmp_path):
    truth, results = scenes(7)
    speck = {**results[0], "bbox": [0.0, 0.0, 1.0, 1.0], "score": 1.0}
    paths = sharded(tmp_path, truth["annotations"], results)
    pq.write_table(pa.Table.from_pylist([speck]), paths[1] / "a-first.parquet")
    assert_same(client, *paths)

    (tmp_path / "small").mkdir()
    sides = ([{**r, "bbox": [v / 512 for v in r["bbox"]]} for r in side] for side in (truth["annotations"], results))
    paths = sharded(tmp_path / "small", *sides)
    assert "normalised-boxes" in note_codes(assert_same(client, *paths))
    with pytest.raises(InputError, match="adds one pixel"):
        cluster.evaluate(*paths, client=client, protocol="voc12", part_size=150)


@pytest.mark.parametrize("protocol", ["lvis", "lvis-fixed"])
def test_federated_truth(client, tmp_path, protocol):
    truth, results = scenes(8)
    ids = [each["id"] for each in truth["categories"]]
    for index, image in enumerate(truth["images"]):
        image |= {"neg_category_ids": ids[5:] * (index % 2), "not_exhaustive_category_ids": [ids[index % 5]]}
    for index, category in enumerate(truth["categories"]):
        category["frequency"] = "rcf"[index % 3]
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    assert_same(client, tmp_path / "truth.json", write_shards(tmp_path / "found", results), protocol=protocol)


def test_open_images_hierarchy(client, tmp_path):
    truth, results = scenes(4)
    parent, *children = (str(each["id"]) for each in truth["categories"][:3])
    tree = {"LabelName": "root", "Subcategory": [{"LabelName": parent}]}
    tree["Subcategory"][0]["Subcategory"] = [{"LabelName": child} for child in children]
    for name, document in ("truth.json", truth), ("tree.json", tree):
        (tmp_path / name).write_text(json.dumps(document))
    paths = tmp_path / "truth.json", write_shards(tmp_path / "found", results)
    result = assert_same(client, *paths, protocol="openimages", class_hierarchy=tmp_path / "tree.json")
    assert result.summary.counts["objects"] > len(truth["annotations"])


def test_single_files_and_no_predictions(client, tmp_path):
    assert repr(assert_same(client, *EXAMPLE, part_size=10**6)) == repr(deteval.evaluate(*EXAMPLE))
    assert assert_same(client, EXAMPLE[0], write_shards(tmp_path / "none", [], ".jsonl")).metrics["mAP"] == 0


def test_misread_boxes_stop_it(client, tmp_path):
    results = json.loads(EXAMPLE[1].read_text())
    corners = [{**r, "bbox": [*r["bbox"][:2], *np.add(r["bbox"][:2], r["bbox"][2:]).tolist()]} for r in results]
    paths = EXAMPLE[0], write_shards(tmp_path / "found", corners)
    with pytest.raises(InputError, match="xyxy"):
        cluster.evaluate(*paths, client=client)
    assert_same(client, *paths, box_format="xyxy")


def test_bad_shards_are_named(client, tmp_path):
    truth, results = scenes(9)
    (whole := tmp_path / "truth.json").write_text(json.dumps(truth))
    objects, found = sharded(tmp_path, truth["annotations"], results)

    def refused(records, message):
        pq.write_table(pa.Table.from_pylist(records), found / "part-5.parquet")
        with pytest.raises(InputError, match=message) as caught:
            cluster.evaluate(whole, found, client=client)
        return str(caught.value)

    refused([results[0], {**results[0], "score": float("nan")}], r'part-5\.parquet, row 2: "score"')
    refused([{**results[0], "xmin": 1, "ymin": 1, "xmax": 9, "ymax": 9}], "same columns")
    message = refused([{**results[0], "image_id": -7}], "no such image")
    with pytest.raises(InputError) as alone:
        deteval.evaluate(whole, found)
    assert message == str(alone.value)
    with pytest.raises(InputError, match="needs the truth in one file"):
        cluster.evaluate(objects, found, client=client, images_from=whole)
    with pytest.raises(InputError, match="Give a path"):
        cluster.evaluate(truth, found, client=client)


def test_shards_that_number_their_own_images(client, tmp_path):
    records = [{**each, "image_id": 1, "file_name": f"{n // 5}.jpg"} for n, each in enumerate(scenes(9)[1][:10])]
    folder = write_shards(tmp_path / "truth", records, cuts=[0.5])
    with pytest.raises(InputError, match="counted afresh"):
        cluster.evaluate(folder, folder, client=client)


def test_command(client, tmp_path, deteval_command):
    truth, results = scenes(1)
    arguments = "eval", *sharded(tmp_path, truth["annotations"], results), "--json"
    on_cluster = *arguments, "--scheduler", client.scheduler.address
    alone = json.loads(deteval_command(*arguments).stdout)
    del alone["input_summary"]
    assert json.loads(deteval_command(*on_cluster).stdout) == alone
    for more in ("--detections", tmp_path / "rows.csv"), ("--intervals",):
        refusal = deteval_command(*on_cluster, *more)
        assert refusal.exit_code == 2 and "without --scheduler" in refusal.stderr


def test_no_scheduler_there():
    with socket.socket() as silent, dask.config.set({"distributed.comm.timeouts.connect": "300ms"}):
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="Cannot reach"):
            cluster.evaluate(*EXAMPLE, client=f"tcp://127.0.0.1:{silent.getsockname()[1]}")


def test_a_cluster_without_workers(monkeypatch):
    with LocalCluster(n_workers=0, **ON_LOOPBACK) as local:
        with monkeypatch.context() as patch, pytest.raises(InputError, match="no free workers"):
            patch.setattr(cluster, "WORKER_TIMEOUT", 0.2)
            cluster.evaluate(*EXAMPLE, client=local.scheduler_address)
        monkeypatch.setattr(cluster, "WORKER_TIMEOUT", 180)
        local.adapt(minimum=0, maximum=1)
        assert cluster.evaluate(*EXAMPLE, client=local.scheduler_address).metrics == deteval.evaluate(*EXAMPLE).metrics


class WorkerLoss(SchedulerPlugin):
    """Kills the worker that finishes the third part, and lists the parts that are matched."""

    def __init__(self, processes):
        self.processes, self.matched = processes, []

    def transition(self, key, start, finish, *_, worker=None, **details):
        if (start, finish) == ("processing", "memory") and str(key).startswith("match_part"):
            self.matched.append(key)
            if len(self.matched) == 3:
                os.kill(self.processes[worker], signal.SIGKILL)


def test_losing_a_worker(client, tmp_path):
    truth, results = scenes(4)
    loss, scheduler = WorkerLoss(client.run(os.getpid)), client.cluster.scheduler
    scheduler.add_plugin(loss, name="loss")
    try:
        assert_same(client, *sharded(tmp_path, truth["annotations"], results), part_size=40)
    finally:
        scheduler.remove_plugin("loss")
    assert len(loss.matched) > len(set(loss.matched)) > 3, "what the worker held was made again"


def test_example(run_example):
    assert "the same to the last bit" in run_example("dask_shards.py")
