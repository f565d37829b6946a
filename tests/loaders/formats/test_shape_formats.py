"""Rotated boxes, masks and keypoints, in every format but COCO's own."""

import base64
import io
import json
import math

import numpy as np
import pytest
import shapely
from PIL import Image
from pycocotools import mask as coco_mask
from shapely import affinity

import deteval
from deteval import InputError, load_predictions, load_truth
from deteval.engine.data import Predictions
from deteval.geometry.upright import UprightBoxes
from deteval.loaders.formats.coco import predictions_as_coco
from tests.support.formats import SAMPLES, codes, rows, write_files
from tests.support.shapes import SCENES, coded

WIDTH, HEIGHT = 200, 100
SIZE = {"image_size": (WIDTH, HEIGHT)}
# 60 x 20 about (80, 50), turned by 30 degrees clockwise as the image is seen.
CORNERS = shapely.get_coordinates(affinity.rotate(shapely.box(50, 40, 110, 60), 30))[:4]
COLUMNS = ("images", "classes", "image", "label", "shapes", "area", "source")
TRIANGLE = np.array([[10.0, 10], [90, 20], [40, 70]])


def words(points, scale=1):
    return " ".join(map(repr, (np.asarray(points) / scale).ravel().tolist()))


def fractions(points):
    return words(points, np.array([WIDTH, HEIGHT]))


def pairs(points):
    return ";".join(f"{x},{y}" for x, y in np.asarray(points).tolist())


def cvat(body):
    return f'<annotations><image name="a.jpg" width="{WIDTH}" height="{HEIGHT}">{body}</image></annotations>'


def labelme(*shapes):
    listed = [
        {"label": "ship", "shape_type": kind, "points": np.asarray(at).tolist(), **more} for kind, at, more in shapes
    ]
    return json.dumps({"shapes": listed, "imagePath": "a.jpg", "imageWidth": WIDTH, "imageHeight": HEIGHT})


def label_studio(**value):
    result = {"original_width": WIDTH, "original_height": HEIGHT, "value": value}
    return json.dumps([{"data": {"image": "a.jpg"}, "annotations": [{"result": [result]}]}])


def percent(points):
    return (100 * points / [WIDTH, HEIGHT]).tolist()


def cvat_coco(**more):
    record = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [50, 40, 60, 20], "segmentation": []} | more
    images = [{"id": 1, "file_name": "a.jpg", "width": WIDTH, "height": HEIGHT}]
    lists = {"images": images, "categories": [{"id": 1, "name": "ship"}], "annotations": [record]}
    return json.dumps(lists)


LEFT, TOP = percent(min(CORNERS, key=lambda corner: corner[1]))
CVAT_BOX = '<box label="ship" xtl="50" ytl="40" xbr="110" ybr="60" rotation="30"/>'
ROBNDBOX = f"<robndbox><cx>80</cx><cy>50</cy><w>60</w><h>20</h><angle>{math.pi / 6}</angle></robndbox>"
TRACK = CVAT_BOX.replace('label="ship"', 'frame="0" outside="0"') + CVAT_BOX.replace(
    'label="ship"', 'frame="1" outside="1"'
)
ROTATED = {
    "dota": {"labelTxt/a.txt": f"imagesource:GoogleEarth\r\ngsd:0.25\r\n{words(CORNERS)} ship 0\r\n"},
    "dota, bare": {"a.txt": f"{words(CORNERS)} ship"},
    "yolo": {"labels/a.txt": f"0 {fractions(CORNERS)}\n"},
    "cvat": {"a.xml": cvat(CVAT_BOX)},
    "cvat video": {"a.xml": f'<annotations><track label="ship">{TRACK}</track></annotations>'},
    "cvat polygon": {"a.xml": cvat(f'<polygon label="ship" points="{pairs(CORNERS)}"/>')},
    "cvat coco": {"a.json": cvat_coco(attributes={"occluded": False, "rotation": 30.0})},
    "labelme": {"a.json": labelme(("oriented_rectangle", CORNERS, {}))},
    "labelme polygon": {"a.json": labelme(("polygon", CORNERS, {}))},
    "label studio": {"a.json": label_studio(x=LEFT, y=TOP, width=30, height=20, rotation=30, rectanglelabels=["ship"])},
    "label studio polygon": {"a.json": label_studio(points=percent(CORNERS), polygonlabels=["ship"])},
    "rolabelimg": {"a.xml": f"<annotation><object><name>ship</name>{ROBNDBOX}</object></annotation>"},
    "table": {"a.csv": f"image,class,cx,cy,w,h,angle\na,ship,80,50,60,20,{math.pi / 6}"},
    "table in degrees": {"a.csv": "image,class,cx,cy,w,h,Angle (deg)\na,ship,80,50,60,20,30"},
    "table of corners": {"a.csv": f"image,class,x1,y1,x2,y2,x3,y3,x4,y4\na,ship,{words(CORNERS).replace(' ', ',')}"},
}
MASKS = {
    "yolo": {"labels/a.txt": f"# a comment\n0 {fractions(TRIANGLE)}\n"},
    "cvat": {"a.xml": cvat(f'<polygon label="ship" points="{pairs(TRIANGLE)}"/>')},
    "labelme": {"a.json": labelme(("polygon", TRIANGLE, {}))},
    "label studio": {"a.json": label_studio(points=percent(TRIANGLE), polygonlabels=["ship"])},
}


def written(folder, files):
    write_files(folder, files)
    first = next(iter(files))
    return folder if first.endswith(".txt") else folder / first


def pixels(masks):
    return coco_mask.decode(masks.to_records()["segmentation"]).transpose(2, 0, 1)


@pytest.mark.parametrize("name", ROTATED)
def test_one_rotated_box_in_every_format(tmp_path, name):
    path = written(tmp_path, ROTATED[name])
    truth = load_truth(path, geometry="rotated", **SIZE)
    assert (
        shapely.Polygon(truth.shapes.corners().reshape(4, 2)).symmetric_difference(shapely.Polygon(CORNERS)).area < 1e-6
    )
    assert truth.area == pytest.approx([1200])
    with pytest.raises(InputError, match=r"(?s)a\.(txt|xml|json|csv).*--geometry (rotated|mask)"):
        load_truth(path, **SIZE)
    boxes = load_truth(path, geometry="box", **SIZE)
    assert boxes.geometry is UprightBoxes
    assert boxes.boxes.corners()[0] == pytest.approx([*CORNERS.min(axis=0), *CORNERS.max(axis=0)])


@pytest.mark.parametrize("name", MASKS)
def test_one_polygon_in_every_format(tmp_path, name):
    path = written(tmp_path, MASKS[name])
    truth = load_truth(path, geometry="mask", **SIZE)
    assert truth.shapes.to_records()["segmentation"] == [coded([TRIANGLE.ravel().tolist()], HEIGHT, WIDTH)]
    assert truth.area.tolist() == [pixels(truth.shapes).sum()]
    for geometry in None, "rotated":
        with pytest.raises(InputError, match=r"(?s)a\.(txt|xml|json).*--geometry mask"):
            load_truth(path, geometry=geometry, **SIZE)
    assert load_truth(path, geometry="box", **SIZE).boxes.corners()[0] == pytest.approx([10, 10, 90, 70])


@pytest.mark.parametrize("geometry", SCENES)
@pytest.mark.parametrize("name", ["coco.json", "yolo/data.yaml", "voc", "cvat.xml", "labelme"])
def test_boxes_never_stand_in_for_shapes(name, geometry):
    with pytest.raises(InputError, match="--geometry box"):
        load_truth(SAMPLES / name, geometry=geometry)


@pytest.mark.parametrize("geometry", SCENES)
@pytest.mark.parametrize("name", ["predictions.csv", "ultralytics.json", "yolo/predict/labels"])
def test_predicted_boxes_never_stand_in_for_shapes(name, geometry):
    with pytest.raises(InputError, match="--geometry box"):
        load_predictions(SAMPLES / name, SCENES[geometry](0)[0], geometry=geometry)


@pytest.mark.parametrize("geometry", SCENES)
def test_a_detector_that_found_nothing(tmp_path, geometry):
    assert deteval.evaluate(SCENES[geometry](0)[0], tmp_path, geometry=geometry).metrics["mAP"] == 0


@pytest.mark.parametrize(
    ("files", "geometry"),
    [(ROTATED["yolo"], "rotated"), (MASKS["yolo"], "mask"), ({"a.txt": "0 .5 .5 .2 .2 .5 .5 2"}, "keypoints")],
)
def test_fractions_need_the_sizes(tmp_path, files, geometry):
    with pytest.raises(InputError, match=r"(?s)nothing gives the size of 'a'.*--image-size"):
        load_truth(written(tmp_path, files), geometry=geometry)


@pytest.mark.parametrize(
    ("folder", "options", "expected"),
    [
        ("yolo-obb", {"geometry": "rotated"}, 0.5),
        ("yolo-segment", {"geometry": "mask"}, 0.5),
        ("yolo-pose", {"geometry": "keypoints", "keypoint_sigmas": [0.05] * 3}, 1),
        ("yolo-obb", {"geometry": "box"}, 0.5),
        ("yolo-segment", {"geometry": "box"}, 0.5),
        ("yolo-pose", {}, 1),
    ],
)
def test_the_yolo_samples(folder, options, expected):
    folder = SAMPLES / "shapes" / folder
    result = deteval.evaluate(folder / "data.yaml", folder / "predict", **SIZE, **options)
    assert result.metrics["mAP50"] == pytest.approx(expected)


def test_the_cvat_sample_and_json_lines(tmp_path):
    truth = load_truth(SAMPLES / "shapes/cvat.xml", geometry="mask")
    assert truth.area[2] == 12
    records = predictions_as_coco(Predictions(**{name: getattr(truth, name) for name in COLUMNS}, score=np.ones(3)))
    (tmp_path / "a.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in records))
    assert "bbox" not in records[0]
    assert deteval.evaluate(truth, tmp_path / "a.jsonl").metrics["mAP"] == pytest.approx(1)


def test_dota_labels_and_results(tmp_path):
    box, far = words(CORNERS), words(CORNERS + 500)
    labels = {
        "P1.txt": f"gsd:null\n{box} small-vehicle 0\n{far} small-vehicle 2\n",
        "P2.txt": "",
        "P3.txt": f"{box} ship 0",
    }
    results = {"Task1_small-vehicle.txt": f"P1 0.9 {far}\nP2 0.8 {box}\nP1 0.7 {box}\n", "Task1_ship.txt": ""}
    truth, found = write_files(tmp_path / "labelTxt", labels), write_files(tmp_path / "results", results)
    assert load_truth(truth, geometry="rotated").flagged.tolist() == [False, True, False]
    assert deteval.evaluate(truth, found, protocol="dota").metrics["mAP"] == pytest.approx(0.25)
    assert deteval.evaluate(truth, found, protocol="voc07", geometry="box").metrics["mAP"] == pytest.approx(0.25)
    with pytest.raises(InputError, match=r"(?s)Task1_small-vehicle.txt, line 1.*--geometry rotated"):
        load_predictions(found, load_truth(truth, geometry="box"))
    with pytest.raises(InputError, match="swapped"):
        deteval.evaluate(truth, truth, geometry="rotated")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 0 9 9 9 0 0 9 ship 0", "line 3: the box crosses itself"),
        ("0 0 9 0 9 9 ship 0", "line 3 .* four corners"),
        ("0 0 9 0 9 9 0 x ship 0", "line 3: a corner is 'x'"),
        ("0 0 9 0 9 9 0 9 ship 0.75", "line 3 .* ends in a score"),
        ("0 0 9 0 9 9 0 9 ship hard", "line 3: the mark difficult is 'hard'"),
    ],
)
def test_dota_faults(tmp_path, line, message):
    with pytest.raises(InputError, match=message):
        load_truth(write_files(tmp_path, {"a.txt": f"gsd:1\n{words(CORNERS)} ship 0\n{line}"}), geometry="rotated")


@pytest.mark.parametrize("field", ["rbox", "poly"])
def test_ultralytics_results_join_yolo_labels(tmp_path, field):
    write_files(tmp_path, ROTATED["yolo"] | {"data.yaml": "val: images\nnames: [ship]\n"})
    (tmp_path / "images").mkdir()
    Image.new("L", (WIDTH, HEIGHT)).save(tmp_path / "images/a.png")
    shape = {"rbox": [80, 50, 60, 20, math.pi / 6], "poly": CORNERS.ravel().tolist()}[field]
    found = [{"image_id": "a", "file_name": "a.png", "category_id": 0, "score": 0.9, field: shape}]
    assert deteval.evaluate(tmp_path / "data.yaml", found, geometry="rotated").metrics["mAP"] == pytest.approx(1)


def test_labels_that_ultralytics_saves(tmp_path):
    pytest.importorskip("ultralytics")
    import torch
    from ultralytics.engine.results import Results

    picture, box = np.zeros((HEIGHT, WIDTH, 3), np.uint8), torch.tensor([[50.0, 40, 110, 60, 0.9, 0]])
    pose, bitmap = [[60.0, 45, 1], [100, 55, 1]], torch.zeros(1, HEIGHT, WIDTH)
    bitmap[0, 10:90, 20:180] = 1
    cases = {
        "rotated": ({"obb": torch.tensor([[80, 50, 60, 20, math.pi / 6, 0.9, 0]])}, fractions(CORNERS)),
        "mask": ({"boxes": box, "masks": bitmap}, ".1 .1 .9 .1 .9 .9 .1 .9"),
        "keypoints": ({"boxes": box, "keypoints": torch.tensor([pose])}, ".4 .5 .3 .2 .3 .45 2 .5 .55 1"),
    }
    for geometry, (output, line) in cases.items():
        Results(picture, "a.jpg", {0: "ship"}, **output).save_txt(tmp_path / geometry / "found/a.txt", save_conf=True)
        truth = write_files(tmp_path / geometry / "truth", {"a.txt": f"0 {line}"})
        rules = {"keypoint_sigmas": [0.05, 0.05]} if geometry == "keypoints" else {}
        result = deteval.evaluate(truth, tmp_path / geometry / "found", geometry=geometry, **SIZE, **rules)
        assert result.metrics["mAP"] == pytest.approx(1)


@pytest.mark.parametrize("entry", ["data.yaml", "labels"])
def test_a_yolo_data_set_brings_its_own_sigmas(tmp_path, entry):
    description = "kpt_shape: [2, 3]\nkpt_oks_sigmas: [0.5, 0.4]\nnames: [cat]"
    truth = write_files(tmp_path / "set", {"labels/a.txt": "0 .4 .5 .3 .2 .3 .45 2 .5 .55 2", "data.yaml": description})
    found = write_files(tmp_path / "run/found", {"a.txt": "0 .4 .5 .3 .2 .31 .45 1 .51 .55 1 0.9"})
    own = deteval.evaluate(truth / entry, found, geometry="keypoints", **SIZE)
    assert (own.protocol.keypoint_sigmas, own.metrics["mAP"]) == ((0.5, 0.4), pytest.approx(1))
    strict = deteval.evaluate(truth / entry, found, geometry="keypoints", keypoint_sigmas=[0.01, 0.01], **SIZE)
    assert strict.metrics["mAP"] == 0


def test_yolo_poses(tmp_path):
    files = {
        "labels/a.txt": "0 .4 .5 .3 .2 .3 .45 -1 -1\n",
        "data.yaml": "kpt_shape: [2, 2]\nflip_idx: [1, 0]\nnames: [cat]",
    }
    path = write_files(tmp_path / "set", files) / "data.yaml"
    truth = load_truth(path, geometry="keypoints", **SIZE)
    assert truth.shapes.values[0].tolist()[:3] == pytest.approx([60, 45, 2])
    assert truth.shapes.values[0, 5] == 0
    assert truth.area == pytest.approx([0.53 * 1200])
    assert rows(load_truth(path, **SIZE)) == [("a", "cat", 50, 40, 110, 60)]
    found = write_files(tmp_path / "run/found", {"a.txt": "0 .4 .5 .3 .2 .3 .45 .1 .1 0.9"})
    assert load_predictions(found, truth).shapes.values[0] == pytest.approx([60, 45, 2, 20, 10, 2])
    with pytest.raises(InputError, match=r"(?s)line 1.*is a pose.*--geometry keypoints"):
        load_truth(path, geometry="rotated", **SIZE)
    write_files(path.parent, {"labels/b.txt": "\n0 .4 .5 .3 .2 .3 .45\n"})
    with pytest.raises(InputError, match=r"b.txt, line 2 .* 2 keypoints of 2 numbers"):
        load_truth(path, geometry="keypoints", **SIZE)


@pytest.mark.parametrize(
    ("line", "geometry", "message"),
    [
        (f"0 {fractions(CORNERS)}", "keypoints", "kpt_shape"),
        ("0 .4 .5 .3 .2 .3 .45 2 .5 .55 2", "mask", "--geometry keypoints"),
        (f"0 {fractions(CORNERS)} 0.9", "rotated", "swapped"),
        ("0 .1 .1 .2 nan .3 .1", "mask", "line 1: a coordinate is 'nan'"),
    ],
)
def test_yolo_faults(tmp_path, line, geometry, message):
    with pytest.raises(InputError, match=message):
        load_truth(write_files(tmp_path, {"a.txt": line}), geometry=geometry, **SIZE)


def test_yolo_predictions_need_scores(tmp_path):
    path = written(tmp_path, MASKS["yolo"])
    with pytest.raises(InputError, match="save_conf"):
        deteval.evaluate(path, path, geometry="mask", **SIZE)


def test_shapes_follow_the_rows_that_a_split_keeps(tmp_path):
    files = {"labels/0.txt": f"0 {fractions(CORNERS + 5)}", "labels/a.txt": f"0 {fractions(CORNERS)}", "split": "a.jpg"}
    truth = load_truth(write_files(tmp_path, files) / "labels", geometry="rotated", split=tmp_path / "split", **SIZE)
    assert truth.shapes.corners() == pytest.approx(CORNERS.reshape(1, 8))


def test_painted_masks(tmp_path):
    rng = np.random.default_rng(0)
    for left, top, height in (3, 4, 7), (195, 0, HEIGHT), (-2, 97, 6):
        patch = rng.random((height, 8)) < 0.7
        canvas = np.zeros((HEIGHT + 20, WIDTH + 20), bool)
        canvas[top + 10 : top + 10 + height, left + 10 : left + 18] = patch
        runs = np.diff(np.flatnonzero(np.diff(patch.ravel(), prepend=False)), prepend=0, append=patch.size)
        place = f'left="{left}" top="{top}" width="8" height="{height}"'
        element = f'<mask label="ship" rle="{", ".join(map(str, runs))}" {place}/>'
        Image.fromarray(patch).save(png := io.BytesIO(), "PNG")
        shape = "mask", [[left, top], [left + 7, top + height - 1]], {"mask": base64.b64encode(png.getvalue()).decode()}
        for files in {"a.xml": cvat(element)}, {"a.json": labelme(shape)}:
            truth = load_truth(written(tmp_path, files), geometry="mask")
            assert np.array_equal(pixels(truth.shapes)[0], canvas[10:-10, 10:-10])
    with pytest.raises(InputError, match=r'line 1: "rle" does not fill'):
        load_truth(written(tmp_path, {"a.xml": cvat(element.replace('rle="', 'rle="1, '))}), geometry="mask")


def test_grouped_polygons_are_one_mask_and_boxes_are_filled(tmp_path):
    parts = TRIANGLE, np.add(TRIANGLE, [100, 0])
    polygons = "".join(f'<polygon label="ship" group_id="4" points="{pairs(part)}"/>' for part in parts)
    shapes = [("rectangle", [[1, 2], [5, 8]], {}), *(("polygon", part, {"group_id": 4}) for part in parts)]
    box = '<box label="ship" xtl="1" ytl="2" xbr="5" ybr="8"/>'
    for files in {"a.xml": cvat(box + polygons)}, {"a.json": labelme(*shapes)}:
        truth = load_truth(written(tmp_path, files), geometry="mask")
        assert truth.area[0] == 24
        assert truth.shapes.to_records()["segmentation"][1:] == [
            coded([p.ravel().tolist() for p in parts], HEIGHT, WIDTH)
        ]
        assert codes(truth) == ["boxes-as-masks"]


def test_cvat_polygons_with_scores(tmp_path):
    polygon = f'<polygon label="ship" points="{pairs(TRIANGLE)}"><attribute name="score">0.5</attribute></polygon>'
    path = written(tmp_path, {"a.xml": cvat(polygon)})
    assert load_predictions(path, path, geometry="mask", fields=["occluded"]).score.tolist() == [0.5]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.xml": cvat('<ellipse label="ship"/>')}, "line 1 has a shape of the kind ellipse"),
        ({"a.xml": cvat('<polygon label="ship" points="1,2;3"/>')}, "not a list of x,y pairs"),
        ({"a.xml": cvat('<polygon label="ship" points=" "/>')}, '"points" is missing'),
        ({"a.xml": cvat('<polygon label="ship" points="1,2;3,x"/>')}, "is 'x'"),
        ({"a.json": label_studio(rle=[0], brushlabels=["ship"])}, "task 1 has a shape of the kind brushlabels"),
        ({"a.json": labelme(("mask", [[0, 0], [1, 1]], {"mask": "AAAA"}))}, "no PNG"),
    ],
)
def test_masks_that_cannot_be_read(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        load_truth(written(tmp_path, files), geometry="mask")


def test_an_angle_needs_the_centre(tmp_path):
    path = written(tmp_path, {"a.csv": "image,class,x,y,w,h,angle\na,ship,80,50,60,20,30"})
    with pytest.raises(InputError, match="--truth-columns cx=x,cy=y"):
        load_truth(path, geometry="rotated")
    with pytest.raises(InputError, match=r"(?s)line 2.*angle 30.*--truth-angles degrees"):
        load_truth(path, geometry="rotated", columns={"cx": "x", "cy": "y"})
    truth = load_truth(path, geometry="rotated", columns={"cx": "x", "cy": "y"}, angles="degrees-ccw")
    assert truth.shapes.directions() == pytest.approx([-math.pi / 6])


def test_options_that_would_miss_the_shapes():
    truth, found = SCENES["rotated"](0)
    with pytest.raises(InputError, match="would leave the rotated boxes as they are"):
        deteval.evaluate(truth, found, geometry="rotated", box_format="xyxy")
    with pytest.raises(InputError, match="Load it again"):
        deteval.evaluate(truth, load_predictions(found, truth, geometry="rotated"), box_format="xyxy")
    with pytest.raises(InputError, match="describes rotated boxes"):
        load_truth(SAMPLES / "coco.json", angles="degrees")
    with pytest.raises(InputError, match="cannot resize the masks"):
        deteval.evaluate(*SCENES["mask"](0), geometry="mask", box_scale=2)


@pytest.mark.parametrize("factors", [(2, 2), (2, 4)])
@pytest.mark.parametrize("geometry", ["rotated", "keypoints"])
def test_box_scale_moves_the_shapes(geometry, factors):
    truth, found = SCENES[geometry](1)
    right = load_predictions(found, truth, geometry=geometry)
    for row, record in enumerate(found):
        if geometry == "keypoints":
            record["keypoints"] = (np.reshape(record["keypoints"], (-1, 3)) / [*factors, 1]).ravel().tolist()
        elif factors[0] == factors[1]:
            record["rbox"][:4] = (np.array(record["rbox"][:4]) / 2).tolist()
        else:
            record["poly"] = (right.shapes.corners()[row] / np.tile(factors, 4)).tolist()
    for source in found, load_predictions(found, truth, geometry=geometry):
        scaled = load_predictions(source, truth, geometry=geometry, box_scale=factors)
        assert scaled.shapes.boxes.corners() == pytest.approx(right.shapes.boxes.corners())
        assert scaled.area == pytest.approx(right.area)


def test_unequal_factors_shear_a_rotated_box():
    found = [{"image_id": 1, "category_id": 1, "score": 1, "rbox": [80, 50, 60, 20, math.pi / 6]}]
    truth = json.loads(cvat_coco(attributes={"rotation": 0}))
    corners = load_predictions(found, truth, geometry="rotated", box_scale="letterbox:100").shapes.corners()
    assert sorted(corners.reshape(4, 2).round(6).tolist()) == sorted(((CORNERS - [0, 25]) * 2).round(6).tolist())
    corners = load_predictions(found, truth, geometry="rotated", box_scale=(2, 3)).shapes.corners()
    assert sorted(corners.reshape(4, 2).round(6).tolist()) == sorted((CORNERS * [2, 3]).round(6).tolist())


def test_a_predicted_segment_of_under_three_points_is_a_false_positive(tmp_path):
    square = "0 0.1 0.1 0.5 0.1 0.5 0.5 0.1 0.5"
    files = {"labels": square, "predict": "0 0.9\n0 0.7 0.7 0.8 0.7 0.8\n" + f"{square} 0.7\n" * 3 + f"{square} 0.1"}
    for name, text in files.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.txt").write_text(text)
    result = deteval.evaluate(tmp_path / "labels", tmp_path / "predict", geometry="mask", image_size="200x100")
    assert result.inputs[1].shapes.areas.tolist() == [0, 0, *[80 * 40] * 4]
    assert result.metrics["mAP"] == pytest.approx(1 / 3)
