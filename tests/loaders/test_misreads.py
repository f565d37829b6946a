"""Ordinary inputs that are easy to misread: each gives the right boxes, or an error that names the cause."""

import json

import pyarrow as pa
import pytest

import deteval
from deteval import InputError, evaluate, load_predictions, load_truth
from tests.support import EXAMPLE
from tests.support.formats import codes, rows, write_files

BOX = "10,10,60,60"
CORNERS = "xmin,ymin,xmax,ymax"


@pytest.fixture
def files(tmp_path):
    """Writes the files, and gives the path of each, or of its top folder."""
    return lambda given: [write_files(tmp_path, given) / top for top in dict.fromkeys(n.split("/")[0] for n in given)]


def voc(*objects):
    box = "<bndbox><xmin>40</xmin><ymin>90</ymin><xmax>160</xmax><ymax>110</ymax></bndbox>"
    return f"<annotation>{''.join(f'<object><name>cat</name>{box}{more}</object>' for more in objects)}</annotation>"


@pytest.mark.parametrize("key", ["camera", "Video ID"])
def test_frames_are_told_apart_by_their_camera_or_video(files, key):
    truth, found = files(
        {
            "t.csv": f"{key},frame,class,{CORNERS}\na,1,cat,{BOX}\nb,1,dog,{BOX}",
            "f.csv": f"{key},frame,class,{CORNERS},score\nb,1,cat,{BOX},0.9\nb,1,dog,{BOX},0.9",
        }
    )
    assert evaluate(truth, found).per_class["TP"].tolist() == [0, 1]


def test_ids_that_a_spreadsheet_rounded(files):
    with pytest.raises(InputError, match="rounded a long id"):
        load_truth(*files({"t.csv": f"image,class,{CORNERS}\n1.70000E+12,cat,{BOX}"}))


def test_a_box_of_zeros_marks_a_background_image(files):
    truth = load_truth(*files({"t.csv": f"image,class,{CORNERS}\na,cat,{BOX}\nb,none,0,0,0,0"}))
    assert (len(truth), len(truth.images), len(truth.classes), codes(truth)) == (1, 2, 1, ["placeholder-boxes"])


def test_separators_do_not_part_a_class_unless_between_digits(files):
    names = ["traffic light", "traffic light", "Traffic_light", "size 1-12", "size 11-2", "HER2", "HER2-"]
    truth = load_truth(*files({"t.csv": f"image,class,{CORNERS}\n" + "".join(f"a,{name},{BOX}\n" for name in names)}))
    assert truth.classes.labels() == ["HER2", "HER2-", "size 1-12", "size 11-2", "traffic light"]


def test_one_image_id_with_two_file_names():
    images = [{"id": 1, "file_name": name} for name in ("a.jpg", "b.jpg")]
    with pytest.raises(InputError, match=r"image id 1 to both 'a\.jpg' and 'b\.jpg'"):
        load_truth({"images": images, "annotations": []})


def test_ids_join_where_names_fit_nothing():
    found = [record | {"file_name": "video.mp4"} for record in json.loads(EXAMPLE[1].read_text())]
    assert evaluate(EXAMPLE[0], found).metrics == evaluate(*EXAMPLE).metrics


def test_images_are_chosen_by_their_stems():
    by_stem, by_name = (evaluate(*EXAMPLE, image_ids=[name]) for name in ("scene02", "scene02.jpg"))
    assert by_stem.to_dict() == by_name.to_dict()


def test_mots_first_frame_is_cvats_frame_0(files):
    boxes = "".join(f'<box frame="{n}" xtl="{50 * n}" ytl="5" xbr="{50 * n + 20}" ybr="25"/>' for n in range(3))
    lines = "".join(f"{n + 1},-1,{50 * n},5,20,20,0.9,-1,-1,-1\n" for n in range(3))
    paths = files({"t.xml": f'<annotations><track label="cat">{boxes}</track></annotations>', "det.txt": lines})
    assert evaluate(*paths).metrics["mAP"] == pytest.approx(1)


def one_object(*names):
    return {
        "images": [{"id": 1}],
        "categories": [{"id": id_, "name": name} for id_, name in enumerate(names, 1)],
        "annotations": [{"image_id": 1, "category_id": 2, "bbox": [10, 10, 50, 50]}],
    }


@pytest.mark.parametrize(("column", "value"), [("class_name", 1), ("class_id", 2)])
def test_a_column_of_names_holds_names_even_if_they_are_digits(files, column, value):
    (found,) = files({"f.csv": f"image,{column},{CORNERS},score\n1,{value},{BOX},0.9"})
    assert evaluate(one_object("0", "1"), found).metrics["mAP"] == pytest.approx(1)


def test_ids_and_names_that_both_fit_and_disagree():
    truth = one_object("cat", "dog")
    found = [truth["annotations"][0] | {"score": 0.9, "category_name": "cat"}]
    with pytest.raises(InputError, match=r"calls class 2 'cat', and .* calls it 'dog'"):
        evaluate(truth, found)
    assert [round(evaluate(truth, found, class_map=rule).metrics["mAP"]) for rule in ("id", "name")] == [1, 0]


def test_corners_in_the_columns_of_sizes(files):
    lines = "".join(f"a,cat,{300 + n},{200 + n},{330 + n},{230 + n}\n" for n in range(30))
    (path,) = files({"t.csv": f"image,class,x,y,width,height\n{lines}"})
    with pytest.raises(InputError, match="--truth-box-format xyxy"):
        load_truth(path)
    assert [load_truth(path, box_format=name).boxes.sides()[0, 0] for name in ("xyxy", "xywh")] == [30, 330]


def test_exchanged_image_sizes_do_not_scale_predictions(files):
    truth = json.loads(EXAMPLE[0].read_text())
    (found,) = files({"labels/scene01.txt": "1 .5 .5 .1 .1 .9"})
    assert len(load_predictions(found, truth)) == 1
    for image in truth["images"]:
        image["width"], image["height"] = image["height"], image["width"]
    with pytest.raises(InputError, match="width and height exchanged"):
        load_predictions(found, truth)


def test_a_pose_without_an_area_has_part_of_its_box():
    truth = one_object("cat", "person")
    truth["annotations"][0]["keypoints"] = [20, 20, 2] * 17
    assert load_truth(truth, geometry="keypoints").area.tolist() == [0.53 * 2500]


def test_a_synonym_of_a_class_stops_the_run():
    truth = json.loads(EXAMPLE[0].read_text())
    names = {each["id"]: each["name"].replace("disc", "circle") for each in truth["categories"]}
    found = [
        {"image": each["image_id"], "class": names[each["category_id"]], "bbox": each["bbox"], "score": 0.9}
        for each in truth["annotations"]
    ]
    with pytest.raises(InputError, match="--class-map circle=disc"):
        evaluate(truth, pa.Table.from_pylist(found))


def test_a_list_in_an_unknown_format(files):
    with pytest.raises(InputError, match="not in a format that deteval reads"):
        load_truth(*files({"t.json": '[{"image": "a.jpg", "annotations": [{"label": "cat"}]}]'}))


def test_track_ids_are_no_scores(files):
    (found,) = files({"found/scene01.txt": "0 .2 .2 .1 .1 17\n0 .5 .5 .1 .1 18"})
    with pytest.raises(InputError, match="track id"):
        load_predictions(found, EXAMPLE[0])


@pytest.mark.parametrize(
    ("ending", "classes"),
    [("2,0,1", ["2"]), ("-1,-1,-1", ["object"]), ("4,5.5,0", ["object"]), ("2,0,1,", ["2"]), ("0,0,0", ["object"])],
)
def test_ten_mot_columns_may_hold_a_class(files, ending, classes):
    assert load_truth(*files({"gt.txt": f"1,1,10,10,40,90,1,{ending}"})).classes.labels() == classes


def test_mots_classes_count_from_one(files):
    assert rows(load_truth(*files({"gt.txt": "1,1,10,10,40,90,1,1,1"}), names=["person", "car"]))[0][1] == "person"


@pytest.mark.parametrize("region", ["", "1,9,300,300,40,90,0,0,0,0\n"])
def test_both_sides_count_names_from_one(files, region):
    line, names = "1,1,10,10,40,90,1,2,0,0", ["person", "car"]
    result = evaluate(*files({"gt.txt": region + line, "det.txt": line}), names=names, truth_names=names)
    assert (result.per_class["name"].tolist(), result.per_class["TP"].tolist()) == (names, [0, 1])


def test_two_mot_files_keep_their_frame_numbers(files):
    lines = [f"{frame},1,{50 * frame},10,40,90,1,1,1" for frame in range(3)]
    result = evaluate(*files({"gt.txt": "\n".join(lines), "det.txt": "\n".join(lines[1:])}))
    assert result.per_class["TP"].tolist() == [2]


def test_difficult_objects_are_ignored_unless_a_protocol_is_named(files):
    paths = files(
        {"t/a.xml": voc("", "<difficult>1</difficult>"), "f.csv": f"image,class,{CORNERS},score\na,cat,{BOX},1"}
    )
    options = {}, {"protocol": "coco"}, {"flagged": "count"}
    assert [evaluate(*paths, **each).per_class["objects"].tolist() for each in options] == [[1], [2], [2]]


def test_a_state_that_counted_difficult_objects_is_not_mixed_with_one_that_ignores_them(files):
    (truth,) = files({"t/a.xml": voc("<difficult>1</difficult>")})
    state = deteval.Evaluator(truth, protocol="coco").state_dict()
    with pytest.raises(InputError, match="flagged"):
        deteval.Evaluator(truth).load_state_dict(state)


def test_a_lone_image_set_is_the_split(files):
    (root,) = files({"v/Annotations/a.xml": voc(""), "v/Annotations/b.xml": voc(""), "v/ImageSets/Main/test.txt": "a"})
    assert (len(load_truth(root)), len(load_truth(root, split="all"))) == (1, 2)


def test_the_rotation_in_cvats_voc_export(files):
    turn = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
    (path,) = files({"a.xml": voc(turn, "")})
    assert [row[2:] for row in rows(load_truth(path, geometry="box"))] == [(40, 90, 160, 110), (90, 40, 110, 160)]
    with pytest.raises(InputError, match="rotated"):
        load_truth(path)


def test_labelmes_groups_and_regions_to_ignore():
    def square(label, at, group=None):
        return {"label": label, "points": [[at, 5], [at + 9, 5], [at + 9, 20]], "group_id": group}

    shapes = [square("sofa", 10, 1), square("cat", 30), square("sofa", 50, 1), square("__ignore__", 80)]
    truth = load_truth({"imagePath": "a.jpg", "shapes": shapes}, geometry="box")
    assert rows(truth.take(~truth.crowd)) == [("a", "cat", 30, 5, 39, 20), ("a", "sofa", 10, 5, 59, 20)]
    assert (truth.classes.labels(), truth.crowd.sum()) == (["cat", "sofa"], 2)


def region(**values):
    box = {"x": 10, "y": 10, "width": 50, "height": 50, "rectanglelabels": ["cat"]}
    return box | {"original_width": 100, "original_height": 100} | values


def test_json_min_with_two_answers_and_an_unlabelled_task(files):
    tasks = [
        {"image": "a.jpg", "annotation_id": 2, "updated_at": "2026-02", "label": [region(y=60, height=-50)]},
        {"image": "a.jpg", "annotation_id": 1, "updated_at": "2026-01", "label": [region(x=45)]},
        {"image": "b.jpg", "annotation_id": None},
    ]
    found = f"image,class,{CORNERS},score\na.jpg,cat,{BOX},0.5\nb.jpg,cat,{BOX},0.9"
    result = evaluate(*files({"t.json": json.dumps(tasks), "f.csv": found}))
    assert result.metrics["mAP"] == pytest.approx(1)
    assert codes(result) == ["several-answers", "unlabelled-tasks", "predictions-on-unlabelled"]


def task(*results):
    return [{"data": {"image": "a.jpg"}, "annotations": [{"result": list(results)}], "predictions": [101]}]


def test_label_studio_tasks_that_cannot_be_scored():
    sides = [{"id": side, "to_name": side, "value": region()} for side in ("left", "right")]
    with pytest.raises(InputError, match="several images"):
        load_truth(task(*sides))
    with pytest.raises(InputError, match='"predictions" are only ids'):
        load_predictions(task(sides[0]), task(sides[0]))


@pytest.mark.parametrize("key", ["rle", "imageDataURL", "vertices", "radiusX"])
def test_no_region_of_label_studio_vanishes(key):
    tasks = task({"value": region()}, {"value": {key: [], "labels": ["cat"]}})
    assert codes(load_truth(tasks)) == ["shapes-left-out"]
