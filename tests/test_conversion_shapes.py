import numpy as np
import pytest

import deteval
from deteval import InputError, convert, load_truth
from deteval.geometry import Masks
from deteval.geometry.records import RawSegmentation
from tests.support.formats import codes
from tests.support.shapes import SCENES, SIDE, coded

TARGETS = [("rotated", to) for to in ("coco", "yolo", "dota", "csv", "parquet")]
TARGETS += [(geometry, to) for geometry in ("mask", "keypoints") for to in ("coco", "yolo")]


def plain_scene(geometry):
    """With nothing that only COCO can hold, and no tied scores, whose order depends on the format."""
    truth, found = SCENES[geometry](3, **({"with_boxes": True} if geometry == "keypoints" else {}))
    for record in truth["annotations"]:
        record |= {"iscrowd": 0, "ignore": 0, "area": None}
        if geometry == "keypoints":
            record["area"] = 0.53 * record["bbox"][2] * record["bbox"][3]
    for image in truth["images"]:
        image |= {"width": SIDE, "height": SIDE, "file_name": f"{image['id']}.jpg"}
    for category in truth["categories"]:
        category["name"] = f"class-{category['id']}"
    for record, score in zip(found, np.random.default_rng(0).random(len(found)), strict=True):
        record["score"] = score
    return truth, [record for record in found if record["category_id"] in {each["id"] for each in truth["categories"]}]


@pytest.mark.parametrize(("geometry", "to"), TARGETS)
def test_converted_shapes_score_as_before(tmp_path, geometry, to):
    truth, found = plain_scene(geometry)
    settled = {"geometry": geometry, "iou_thresholds": [0.31, 0.52, 0.73], "class_map": "name"}
    expected = deteval.evaluate(truth, found, **settled | {"class_map": "id"}).metrics["mAP"]
    suffix = {"coco": ".json", "csv": ".csv", "parquet": ".parquet"}.get(to, "")
    paths = tmp_path / "a" / f"truth{suffix}", tmp_path / "b" / f"found{suffix}"
    for path in paths:
        path.parent.mkdir()
    notes = convert(truth, paths[0], to, geometry=geometry).notes
    convert(found, paths[1], to, truth=truth, geometry=geometry)
    assert not any("upright boxes" in note.message for note in notes)
    settled["class_map"] = "id" if to == "coco" else "name"
    assert 0 < expected == pytest.approx(deteval.evaluate(*paths, image_size=(SIDE, SIDE), **settled).metrics["mAP"])


@pytest.mark.parametrize(("geometry", "to"), [("rotated", "voc"), ("mask", "dota"), ("keypoints", "csv")])
def test_lost_shapes_are_named(tmp_path, geometry, to):
    notes = convert(plain_scene(geometry)[0], tmp_path / "out", to, geometry=geometry).notes
    assert any("(upright boxes remain)" in note.message for note in notes)


def test_other_geometries_of_the_source_are_named(tmp_path):
    convert(plain_scene("mask")[0], tmp_path / "masks.json", geometry="mask")
    assert "boxes-only" in codes(convert(tmp_path / "masks.json", tmp_path / "boxes.json"))
    assert codes(convert(tmp_path / "masks.json", tmp_path / "again.json", geometry="mask")) == []


def test_refusals(tmp_path):
    truth = plain_scene("rotated")[0]
    with pytest.raises(InputError, match="loaded as rotated boxes"):
        convert(load_truth(truth, geometry="rotated"), tmp_path / "a.json", geometry="mask")
    truth["categories"][0]["name"] = "storage tank"
    with pytest.raises(InputError, match="cannot hold the name 'storage tank'"):
        convert(truth, tmp_path / "out", "dota", geometry="rotated")


@pytest.mark.parametrize("density", [0, 0.1, 0.5, 0.9, 1])
def test_traced_polygons_fill_the_same_pixels(density):
    rng = np.random.default_rng(0)
    for height, width in (1, 9), (9, 1), (3, 40), (37, 23):
        masks = Masks.from_bitmaps(rng.random((10, height, width)) < density, str)
        for polygon, runs in zip(masks.polygons(), masks.to_records()["segmentation"], strict=True):
            assert coded([polygon.ravel().tolist()], height, width) == runs


def test_tracing_passes_over_empty_runs():
    masks = Masks.from_segmentation(
        RawSegmentation.of([{"size": [2, 2], "counts": [1, 0, 1, 1, 0, 1]}]), np.full((1, 2), 2.0), str
    )
    assert sorted(masks.polygons()[0].tolist()) == [[1, 0], [1, 2], [2, 0], [2, 2]]
