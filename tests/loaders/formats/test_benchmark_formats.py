"""KITTI, VisDrone, BDD100K and CrowdHuman."""

import json
import tarfile

import numpy as np
import pytest

import deteval
from deteval import InputError
from tests.support.formats import codes, rows, write_files
from tests.support.reference import run_pycocotools
from tests.support.scenes import random_scenes


def kitti(name, x, y, width, height, score):
    return f"{name} 0.00 0 -1.57 {x} {y} {x + width} {y + height} 1.6 1.6 3.6 -2.5 1.7 20 -1.5 {score or ''}"


def visdrone(name, x, y, width, height, score):
    return f"{x},{y},{width},{height},{score or 1},{name[1:]},0,-1,"


def bdd100k(name, x, y, width, height, score):
    return {"category": name, "box2d": {"x1": x, "y1": y, "x2": x + width, "y2": y + height}, "score": score}


def crowdhuman(name, *box_and_score):
    return {"tag": "person", "box" if box_and_score[4] else "fbox": box_and_score[:4], "score": box_and_score[4]}


def saved(folder, write, records, images):
    boxes = {
        id_: [
            write(f"c{each['category_id']}", *each["bbox"], each.get("score"))
            for each in records
            if each["image_id"] == id_
        ]
        for id_ in images
    }
    if write is bdd100k:
        text = json.dumps([{"name": f"{id_}.jpg", "labels": own} for id_, own in boxes.items()])
        return write_files(folder, {"labels.json": text}) / "labels.json"
    if write is crowdhuman:
        key = "dtboxes" if "score" in records[0] else "gtboxes"
        text = "\n".join(json.dumps({"ID": str(id_), key: own}) for id_, own in boxes.items())
        return write_files(folder, {"boxes.odgt": text}) / "boxes.odgt"
    return write_files(folder, {f"{id_}.txt": "\r\n".join(own) for id_, own in boxes.items()})


@pytest.mark.parametrize("write", [kitti, visdrone, bdd100k, crowdhuman])
@pytest.mark.parametrize("seed", range(4))
def test_scenes_score_as_pycocotools_scores_them(tmp_path, write, seed):
    truth, found = random_scenes(seed, objects=200)
    for record in *truth["annotations"], *found:
        record["bbox"] = box = [round(abs(value)) + 3 for value in record["bbox"]]
        record |= {"area": box[2] * box[3], "iscrowd": 0}
        if write is crowdhuman:
            record["category_id"] = truth["categories"][0]["id"]
    for record, score in zip(found, np.random.default_rng(seed).random(len(found)).tolist(), strict=True):
        record["score"] = score
    images = [image["id"] for image in truth["images"]]
    paths = saved(tmp_path / "a", write, truth["annotations"], images), saved(tmp_path / "b", write, found, images)
    result = deteval.evaluate(*paths)
    assert result.metrics["mAP"] == pytest.approx(run_pycocotools(truth, found).stats[0], abs=1e-12)
    with pytest.raises(InputError, match="swapped"):
        deteval.evaluate(*reversed(paths))


@pytest.mark.parametrize(
    ("write", "region"), [(kitti, kitti("DontCare", 200, 0, 90, 90, None)), (visdrone, "200,0,90,90,0,0,0,0")]
)
def test_a_detection_of_any_class_in_a_region_to_ignore_costs_nothing(tmp_path, write, region):
    objects = [("c1", 10, 10, 50, 50), ("c2", 90, 10, 50, 50)]
    found = [write(*each, 0.5) for each in objects] + [write(name, 210, 10, 20, 20, 0.9) for name in ("c1", "c2")]
    files = {
        "truth/a.txt": "\n".join([*(write(*each, None) for each in objects), region]),
        "found/a.txt": "\n".join(found),
    }
    result = deteval.evaluate(write_files(tmp_path, files) / "truth", tmp_path / "found")
    assert (result.metrics["mAP"], len(result.per_class), codes(result)) == (pytest.approx(1), 2, ["ignore-regions"])


def test_crowds_and_other_shapes():
    labels = [bdd100k("car", 1, 2, 30, 40, None) | {"attributes": {"crowd": crowd}} for crowd in (False, True)]
    truth = deteval.load_truth([{"name": "a.jpg", "labels": [{"category": "lane", "poly2d": []}, *labels]}])
    assert (truth.crowd.tolist(), codes(truth)) == ([False, True], ["shapes-left-out"])


def test_bdd100ks_other_layouts(tmp_path):
    label = bdd100k("car", 1, 2, 30, 40, None)
    document = {"frames": [{"name": "a.jpg", "labels": [label]}], "config": {"categories": [{"name": "car"}]}}
    write_files(tmp_path, {"whole.json": json.dumps(document), "flat.json": json.dumps([{"name": "a.jpg"} | label])})
    assert rows(deteval.load_truth(tmp_path / "whole.json")) == [("a", "car", 1, 2, 31, 42)]
    with pytest.raises(InputError, match='belongs in the "labels"'):
        deteval.load_truth(tmp_path / "flat.json")


def test_crowdhumans_ignored_boxes(tmp_path):
    boxes = [{"tag": "person"}, {"tag": "mask"}, {"tag": "person", "extra": {"ignore": 1}}]
    line = json.dumps({"ID": "273271,c9db", "gtboxes": [each | {"fbox": [1, 2, 30, 40]} for each in boxes]})
    truth = deteval.load_truth(write_files(tmp_path, {"val.odgt": line}) / "val.odgt")
    assert (truth.crowd.tolist(), rows(truth)[0]) == ([False, True, True], ("273271,c9db", "person", 1, 2, 31, 42))


@pytest.mark.parametrize("write", [kitti, visdrone])
def test_a_short_line_is_named(tmp_path, write):
    line = write("c1", 10, 10, 50, 50, None)
    with pytest.raises(InputError, match=r"a\.txt, line 2 is .*Correct the line"):
        deteval.load_truth(write_files(tmp_path, {"a.txt": f"{line}\n{line[:-8]}"}))


def test_kittis_own_labels_and_a_real_detectors_results(datasets, tmp_path):
    with tarfile.open(datasets / "kitti-val" / "files.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    labels, results = (next(tmp_path.rglob(name)) for name in ("label_2", "pointgnn"))
    lines = [line.split() for path in labels.iterdir() for line in path.read_text().splitlines()]
    result = deteval.evaluate(labels, results, classes=["Car"])
    assert len(deteval.load_truth(labels).classes) == 8
    assert result.per_class["objects"].tolist() == [sum(words[0] == "Car" for words in lines)]
    assert result.metrics["mAP50"] > 0.8
