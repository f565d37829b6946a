"""The files that real tools wrote give the values recorded beside them."""

import json
import tarfile

import numpy as np
import pytest
import shapely
from shapely import affinity

from deteval import InputError, evaluate, load_predictions, load_truth
from deteval.engine.data import ABSENT, NOT_EXHAUSTIVE, PRESENT
from deteval.loaders.folders import list_images
from deteval.loaders.image_files import read_image_sizes

KEYS = ["AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl"]


def expected(folder, label):
    [values] = [values for name, values in json.loads((folder / "expected.json").read_text()).items() if label in name]
    return [np.nan if values[key] == -1 else values[key] for key in KEYS]


def assert_gives(result, values, rounding=0.0):
    np.testing.assert_allclose(list(result.metrics.values()), values, rtol=0, atol=rounding)


VOC100_TRUTHS = [
    "pascalvoc_format",
    "imagenet_format",
    "cvat_format",
    "cvat_format/annotations.xml",
    "coco_format_v1",
    "coco_format_v2/instances_v2.json",
    "yolo_format",
    "yolo_format/train.txt",
    "openimages_format/all_bounding_boxes.csv",
]


@pytest.mark.parametrize("predictions", ["abs_xywh", "abs_xyx2y2", "rel_xywh", "coco_format/coco_dets.json"])
@pytest.mark.parametrize("truth", VOC100_TRUTHS)
def test_every_pairing_of_voc100_agrees(datasets, truth, predictions):
    root = datasets / "voc100-multiformat"
    is_normalised = truth.startswith(("yolo", "openimages"))
    options = {"images_from": root / "gts/coco_format_v1/instances_default.json"} if is_normalised else {}
    result = evaluate(root / "gts" / truth, root / "dets" / predictions, protocol="coco", **options)
    # Six decimals move an overlap of exactly 0.75, say, to either side of that threshold.
    rounding = 0.005 if is_normalised or predictions == "rel_xywh" else 1e-15
    assert_gives(result, expected(root, "pycocotools"), rounding)


@pytest.mark.parametrize("truth", [*VOC100_TRUTHS, "labelme_format"])
def test_voc100_has_the_same_boxes_in_every_format(datasets, truth):
    def rows(loaded, images):
        stems = [name.removesuffix(".jpg").rpartition("/")[2] for name in loaded.images.labels()]
        found = zip(loaded.image, loaded.label, loaded.boxes.corners().round().tolist(), strict=True)
        return sorted((stems[i], loaded.classes.labels()[c], box) for i, c, box in found if stems[i] in images)

    root = datasets / "voc100-multiformat/gts"
    voc = load_truth(root / "pascalvoc_format")
    images = {path.stem for path in (root / (truth if truth == "labelme_format" else "pascalvoc_format")).iterdir()}
    assert (len(voc), voc.flagged.sum()) == (273, 38)
    assert rows(load_truth(root / truth, images_from=root / "pascalvoc_format"), images) == rows(voc, images) != []


def test_normalised_files_need_no_sizes_to_be_scored_together(datasets):
    root = datasets / "voc100-multiformat"
    for truth in "yolo_format", "openimages_format":
        result = evaluate(root / "gts" / truth, root / "dets/rel_xywh")
        assert result.metrics["mAP"] == pytest.approx(0.3469581862666092, abs=0.005)
        with pytest.raises(InputError, match="--images-from"):
            evaluate(root / "gts" / truth, root / "dets/abs_xywh")


@pytest.mark.parametrize("truth", ["gts_vocpascal_format", "gts_coco_format/toy_example_coco.JSON"])
@pytest.mark.parametrize("label", ["classid", "classname"])
@pytest.mark.parametrize("layout", ["abs_xywh", "abs_xyx2y2", "rel_xcycwh"])
def test_every_layout_of_the_toy_cats_agrees(datasets, truth, label, layout):
    root = datasets / "padilla-toy-cats"
    result, values = evaluate(root / truth, root / f"dets_{label}_{layout}"), expected(root, "(correct)")
    if layout.startswith("abs"):
        assert_gives(result, values, 1e-15)
        return
    # The other layouts are these boxes rounded to pixels, which takes one overlap below 0.75.
    in_pixels = load_predictions(root / "dets_classname_abs_xywh", root / truth).boxes.xywh()
    found = load_predictions(root / f"dets_{label}_{layout}", root / truth).boxes.xywh()
    np.testing.assert_allclose(found, in_pixels, atol=1)
    assert result.metrics["mAP50"] == values[1]


def test_a_whole_coco_document_serves_as_predictions(datasets):
    root = datasets / "padilla-toy-cats"
    result = evaluate(root / "gts_vocpascal_format", root / "dets_coco_format")
    assert_gives(result, expected(root, "(correct)"))
    root = datasets / "coco-val2014-fake100"
    variant = root / "padilla-variant"
    result = evaluate(variant / "sampled_gts_bbox_area.json", variant / "sampled_bbox_results.json")
    assert_gives(result, expected(root, "padilla-variant"))


@pytest.mark.parametrize("truth", ["groundtruths", "groundtruths_rel"])
@pytest.mark.parametrize("predictions", ["detections", "detections_rel"])
def test_padillas_seven_images(datasets, truth, predictions):
    root = datasets / "padilla-7img"
    assert_gives(evaluate(root / truth, root / predictions, image_size=(200, 200)), expected(root, "pycocotools"))


def test_cartucho(datasets):
    root = datasets / "cartucho-85"
    assert_gives(evaluate(root / "ground-truth", root / "detection-results"), expected(root, "pycocotools"), 1e-15)


def test_yolo_labels_against_yolov5s_results(datasets):
    root = datasets / "coco128-yolov5s"
    result = evaluate(root / "labels", root / "yolov5s_predictions.json", images_from=root / "instances_train2017.json")
    assert_gives(result, expected(root, "YOLO labels as GT"))
    [note] = [note for note in result.notes if note.code == "labels-without-image"]
    assert "656" in note.message
    with pytest.raises(InputError, match=r"lacks 10\d of the 128 images(.|\n)*--images-from"):
        load_truth(root / "labels")


def test_the_sizes_of_real_photographs(datasets):
    root = datasets / "coco128-yolov5s"
    listed = json.loads((root / "instances_train2017.json").read_text())["images"]
    sizes = {image["file_name"]: [image["width"], image["height"]] for image in listed}
    names = list_images(root / "images")
    assert read_image_sizes(root / "images", names).tolist() == [sizes[name] for name in names] != []


def test_the_whole_voc2007_test_set(datasets, tmp_path):
    root = datasets / "voc2007-test-yolov2"
    with tarfile.open(root / "Annotations.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    truth = load_truth(tmp_path, split=root / "test.txt")
    predictions = load_predictions(root / "results", truth)
    assert (len(truth.images), len(truth), truth.flagged.sum(), len(truth.classes)) == (4952, 14976, 2944, 20)
    assert (len(predictions), len(predictions.classes)) == (98023, 20)
    assert truth.images.ids[0] == "000001"


def test_lvis(datasets):
    path = datasets / "lvis-val100-gt/lvis_val_100.json"
    truth, document = load_truth(path), json.loads(path.read_text())
    image, label, state = truth.image_labels
    found = set(zip(truth.images.ids[image].tolist(), truth.classes.ids[label].tolist(), state.tolist(), strict=True))
    lists = {"neg_category_ids": ABSENT, "not_exhaustive_category_ids": NOT_EXHAUSTIVE}
    assert found == {(i["id"], c, lists[key]) for i in document["images"] for key in lists for c in i[key]}
    assert (truth.default_protocol, set(truth.classes.fields["frequency"])) == ("lvis", {"r", "c", "f"})


def test_open_images(datasets):
    root = datasets / "openimages-v6-5k-gt"
    truth = load_truth(
        root / "detection_validation_5k_bbox.csv",
        verified_labels=root / "detection_validation_labels_5k.csv",
        class_hierarchy=root / "label50_hierarchy.json",
    )
    assert (len(truth.images), len(truth), truth.crowd.sum(), truth.default_protocol) == (
        5000,
        12641,
        1118,
        "openimages",
    )
    assert [np.count_nonzero(truth.image_labels.state == state) for state in (PRESENT, ABSENT)] == [5989, 3077]
    assert {"12276881185e2251", "2804142462174803"} <= set(truth.images.ids)
    assert truth.boxes.values[0].tolist() == [0.022673031, 0.07103825, 0.9642004999999999, 0.80054647]


def test_rotated_boxes_of_label_studio(datasets):
    path = datasets / "loader-samples/label-studio/data_obb.json"
    found = load_truth(path, geometry="rotated").shapes.corners().reshape(-1, 4, 2)
    expected = []
    for task in json.loads(path.read_text()):
        for result in task["annotations"][-1]["result"]:
            value, scale = result["value"], np.tile([result["original_width"], result["original_height"]], 2) / 100
            x, y, width, height = scale * [value[name] for name in ("x", "y", "width", "height")]
            expected.append(affinity.rotate(shapely.box(x, y, x + width, y + height), value["rotation"], (x, y)))
    assert len(found) == len(expected) > 20
    assert shapely.hausdorff_distance(shapely.polygons(found), expected).max() < 1e-9


def test_label_studio_and_files_without_upright_boxes(datasets):
    root = datasets / "loader-samples"
    truth = load_truth(root / "label-studio/data.json")
    assert (len(truth.images), len(truth), [note.code for note in truth.notes]) == (2, 4, ["several-answers"])
    assert truth.boxes.xywh()[0, 0] == pytest.approx(37.88706739526412 * 28)
    with pytest.raises(InputError, match="task 1: the box is rotated"):
        load_truth(root / "label-studio/data_obb.json")
    with pytest.raises(InputError, match="keypoints"):
        load_predictions(next((root / "coco-keypoints").iterdir()), truth)
