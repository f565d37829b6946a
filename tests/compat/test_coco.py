"""`COCO`, method by method, beside the real one."""

import copy
import gzip
import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

from deteval import InputError, compat
from deteval.compat import files
from tests.support.faces import OURS, REAL, SCENES, assert_alike, assert_same_outcome, finish, scores_of, written
from tests.support.shapes import mask_scenes

ATTRIBUTES = ["dataset", "anns", "imgs", "cats", "imgToAnns", "catToImgs"]


def contents(index):
    return {name: getattr(index, name) for name in ATTRIBUTES}


@pytest.fixture
def scene():
    truth, results = mask_scenes(3, with_boxes=True)
    for number, category in enumerate(truth["categories"]):
        category["supercategory"] = f"group {number % 2}"
    return {**truth, "info": {"year": 2020}, "licenses": [{"id": 1}]}, results


def test_nothing_public_is_missing():
    for ours, theirs in (OURS.COCO(), REAL.COCO()), (OURS.COCOeval(), REAL.COCOeval()):
        assert [name for name in dir(theirs) if not hasattr(ours, name)] == []
    assert_same_outcome(lambda face: contents(face.COCO()))


@pytest.mark.parametrize("first", ATTRIBUTES)
def test_attributes_whichever_is_read_first(scene, tmp_path, first):
    path, _ = written(tmp_path, *scene)

    def program(face):
        index = face.COCO(path)
        getattr(index, first)
        annotation, image, category = (index.dataset[key][0] for key in ("annotations", "images", "categories"))
        assert index.anns[annotation["id"]] is annotation is index.imgToAnns[annotation["image_id"]][0]
        assert index.imgs[image["id"]] is image and index.cats[category["id"]] is category
        return contents(index), index.imgToAnns[-5], index.catToImgs[-5]

    assert_same_outcome(program)


def test_queries(scene, tmp_path):
    path, _ = written(tmp_path, *scene)
    images, categories = ([each["id"] for each in scene[0][key]] for key in ("images", "categories"))

    def program(index):
        index.info()
        return [
            index.getCatIds(),
            index.getCatIds([f"class {categories[1]}"]),
            index.getCatIds(supNms=["group 0"], catIds=categories[:3]),
            index.getCatIds(catIds=categories[0]),
            index.getImgIds(),
            index.getImgIds(images[:4], categories[:2]),
            index.getAnnIds(),
            index.getAnnIds(images[1]),
            index.getAnnIds(images[::-1], categories[0], [0, 1024], False),
            index.loadAnns(index.getAnnIds(iscrowd=True)),
            index.loadCats(categories[0]),
            index.loadImgs(np.array(images)),
            [(index.annToRLE(each), index.annToMask(each)) for each in index.anns.values()],
        ]

    assert_same_outcome(lambda face: program(face.COCO(path)))
    assert_same_outcome(lambda face: program(face.index(scene[0])))


@pytest.mark.parametrize("kind", ["bbox", "segm", "keypoints", "both", "empty boxes", "captions", "array"])
@pytest.mark.parametrize("from_files", [False, True])
def test_results(scene, tmp_path, kind, from_files):
    truth, results = SCENES[kind](5) if kind in SCENES else scene
    if kind == "empty boxes":
        results = [{**each, "bbox": []} for each in results]
    if kind == "captions":
        results = [{"image_id": each["image_id"], "caption": "a cat"} for each in results[:3]]
    paths = written(tmp_path, truth, results)
    if kind == "array":
        results = np.array([[each["image_id"], *each["bbox"], each["score"], each["category_id"]] for each in results])

    def program(face):
        index = face.COCO(paths[0]) if from_files else face.index(truth)
        return contents(index.loadRes(paths[1] if from_files and kind != "array" else copy.deepcopy(results)))

    assert_same_outcome(program)


@pytest.mark.parametrize(
    "document",
    [
        {"images": [{"id": 1}], "categories": [{"id": 2}]},
        {"images": [{"id": 1}], "annotations": [{"id": 5, "image_id": 1, "caption": "a cat"}]},
    ],
    ids=["no annotations", "captions"],
)
def test_files_without_boxes(tmp_path, document):
    path, _ = written(tmp_path, document, [])
    assert_same_outcome(lambda face: contents(face.COCO(path)))


def test_the_usual_steps_make_no_dictionary_of_an_annotation(scene, tmp_path, monkeypatch):
    paths = written(tmp_path, *scene)
    for kind in "FileAnnotations", "FileResults":
        monkeypatch.setattr(f"deteval.compat.annotations.{kind}._build", None)
    for iou_type in "bbox", "segm":
        run = finish(OURS.evaluator(*paths, iou_type))
        assert run.cocoGt.loadCats(run.cocoGt.getCatIds()) and run.cocoGt.loadImgs(run.cocoGt.getImgIds())
        assert not {"evalImgs", "ious", "_gts", "_dts", "eval"} & vars(run).keys()
    results = copy.deepcopy(scene[1])
    index = OURS.COCO(paths[0])
    finish(OURS.COCOeval(index, index.loadRes(results), "bbox"))
    assert results == scene[1]


def move_first(index):
    index.dataset["annotations"][0]["bbox"][0] += 30


def replace_by_id(index):
    for id_, annotation in list(index.anns.items())[::2]:
        index.anns[id_] = {**annotation, "iscrowd": 1}


def empty_an_image(index):
    index.imgToAnns[max(index.imgToAnns, key=lambda id_: len(index.imgToAnns[id_]))].clear()


def drop_half_and_index(index):
    del index.dataset["annotations"][::2]
    index.createIndex()


def drop_half_without_indexing(index):
    del index.dataset["annotations"][::2]


def shrink_areas(index):
    for annotation in index.loadAnns(index.getAnnIds()):
        annotation["area"] /= 20


def drop_a_category(index):
    index.dataset["categories"] = index.dataset["categories"][1:]


@pytest.mark.parametrize("side", [0, 1], ids=["truth", "results"])
@pytest.mark.parametrize(
    "edit",
    [
        move_first,
        replace_by_id,
        empty_an_image,
        drop_half_and_index,
        drop_half_without_indexing,
        shrink_areas,
        drop_a_category,
    ],
)
def test_edits_are_honoured(scene, tmp_path, edit, side):
    paths = written(tmp_path, *scene)

    def program(face):
        truth = face.COCO(paths[0])
        sides = truth, truth.loadRes(paths[1])
        before = scores_of(finish(face.COCOeval(*sides, "bbox")))
        edit(sides[side])
        return before, scores_of(finish(face.COCOeval(*sides, "bbox")))

    assert_same_outcome(program)


def test_polygons_are_drawn_in_images_as_they_were_edited(scene, tmp_path):
    truth = scene[0]
    truth["annotations"] = [each for each in truth["annotations"] if isinstance(each["segmentation"], list)]
    paths = written(tmp_path, truth, [{**each, "score": 1 / each["id"]} for each in truth["annotations"]])

    def program(face):
        index = face.COCO(paths[0])
        for image in index.imgs.values():
            image["width"] = 30
        return scores_of(finish(face.COCOeval(index, index.loadRes(paths[1]), "segm")))

    assert_same_outcome(program)


def test_a_subclass_with_its_own_index_and_queries(scene, tmp_path):
    paths = written(tmp_path, *scene)

    def program(face):
        class OwnIndex(face.COCO):
            def createIndex(self):
                self.dataset["annotations"] = self.dataset["annotations"][3:]
                super().createIndex()

        class NoCrowds(face.COCO):
            def getAnnIds(self, **filters):
                return super().getAnnIds(**filters, iscrowd=False)

        indexes = OwnIndex(annotation_file=paths[0]), NoCrowds(paths[0])
        return [scores_of(finish(face.COCOeval(each, each.loadRes(paths[1]), "bbox"))) for each in indexes]

    assert_same_outcome(program)


def test_the_real_classes_and_ours_work_together(scene):
    expected = scores_of(finish(REAL.evaluator(*scene)))
    assert_alike(scores_of(finish(REAL.evaluator(*scene, kind=OURS.COCOeval))), expected)
    assert_alike(scores_of(finish(OURS.evaluator(*scene, kind=REAL.COCOeval))), expected)
    index = REAL.index(scene[0])
    assert_alike(scores_of(finish(OURS.COCOeval(index, OURS.COCO.loadRes(index, scene[1]), "bbox"))), expected)


@pytest.fixture
def large_files(scene, tmp_path, monkeypatch):
    """Files that are kept open, and not held in memory."""
    monkeypatch.setattr(files, "HELD_IN_MEMORY", 0)
    paths = written(tmp_path, *scene)
    for path in map(Path, paths):
        path.write_text(path.read_text() + " " * 300_000)
    return paths


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda run: pickle.loads(pickle.dumps(run))])
def test_copies_outlive_their_files(scene, large_files, duplicate):
    run = OURS.evaluator(*large_files, "segm")
    run.cocoGt.label2cat = {0: 1}
    for path in large_files:
        Path(path).unlink()
    copied = duplicate(run)
    del run
    assert_alike(scores_of(finish(copied)), scores_of(finish(REAL.evaluator(*scene, "segm"))))
    assert copied.cocoGt.dataset == scene[0] and copied.cocoGt.label2cat == {0: 1}


def test_a_deep_copy_has_its_own_annotations(scene, tmp_path):
    original = OURS.COCO(written(tmp_path, *scene)[0])
    copied = copy.deepcopy(original)
    shrink_areas(copied)
    copied.imgs[scene[0]["images"][0]["id"]]["width"] = 1
    assert original.dataset == scene[0] != copied.dataset


def test_an_overwritten_file_is_never_mistaken_for_the_loaded_one(scene, large_files):
    run = OURS.evaluator(*large_files)
    Path(large_files[1]).write_text(json.dumps(scene[1][:1]))
    assert_alike(scores_of(finish(run)), scores_of(finish(REAL.evaluator(*scene))))
    with pytest.raises(InputError, match="was overwritten after it was loaded"):
        run.cocoDt.getAnnIds()


def test_an_open_file_is_closed_with_its_last_user(large_files):
    index = OURS.COCO(large_files[0])
    descriptor = index._annotations.file._held.descriptor
    del index
    with pytest.raises(OSError, match="Bad file descriptor"):
        os.fstat(descriptor)


def test_paths_dictionaries_and_gzip(scene, tmp_path):
    (tmp_path / "truth.json.gz").write_bytes(gzip.compress(json.dumps(scene[0]).encode()))
    assert compat.COCO(tmp_path / "truth.json.gz").dataset == compat.COCO(scene[0]).dataset == scene[0]


@pytest.mark.parametrize("most_held", [0, 1 << 23])
def test_large_gzip_files_are_streamed_and_can_be_read_again(scene, tmp_path, monkeypatch, most_held):
    monkeypatch.setattr(files, "HELD_IN_MEMORY", most_held)
    truth, results = scene
    truth["annotations"][0]["noise"] = results[0]["noise"] = np.random.default_rng(0).bytes(400_000).hex()
    paths = written(tmp_path, truth, results)
    expected = scores_of(finish(REAL.evaluator(*paths, "segm")))
    for path in map(Path, paths):
        path.write_bytes(gzip.compress(path.read_bytes()))
    run = OURS.evaluator(*paths, "segm")
    for path in paths:
        Path(path).unlink()
    copied = pickle.loads(pickle.dumps(run))
    assert_alike(scores_of(finish(run)), expected)
    assert not run.cocoGt._annotations.is_built and not run.cocoDt._annotations.is_built
    assert run.cocoGt.dataset == copied.cocoGt.dataset == truth and run.cocoDt.anns == copied.cocoDt.anns


def test_bad_files_raise_what_callers_catch(scene, tmp_path):
    truth, results = written(tmp_path, *scene)
    with pytest.raises(FileNotFoundError):
        compat.COCO(tmp_path / "absent.json")
    with pytest.raises(InputError, match="is not a COCO document"):
        compat.COCO(results)
    for given in truth, {"annotations": []}, [{**scene[1][0], "image_id": -4}]:
        with pytest.raises(AssertionError):
            compat.COCO(truth).loadRes(given)
    with pytest.raises(InputError, match=r'record 1: .* has no "bbox"'):
        compat.COCO(truth).loadRes([{"image_id": 1}])
    Path(truth).write_text('{"images": [')
    with pytest.raises(ValueError, match="cut short"):
        compat.COCO(truth)


def test_a_subclass_that_draws_its_own_masks(tmp_path):
    paths = written(tmp_path, *SCENES["segm"](1))

    def program(face):
        class Boxed(face.COCO):
            def annToRLE(self, ann):
                runs = super().annToRLE(ann)
                return compat.mask.frPyObjects(compat.mask.toBbox([runs]), *runs["size"])[0]

        truth = Boxed(paths[0])
        return scores_of(finish(face.COCOeval(truth, truth.loadRes(paths[1]), "segm")))

    assert_same_outcome(program)


def test_a_query_that_drops_annotations_and_a_category(tmp_path):
    paths = written(tmp_path, *SCENES["bbox"](1))

    def program(face):
        class Choosy(face.COCO):
            def getAnnIds(self, imgIds=(), catIds=()):
                return [id_ for id_ in super().getAnnIds(imgIds, catIds[1:]) if id_ in self.anns]

        truth = Choosy(paths[0])
        truth.anns = dict(list(truth.anns.items())[::2])
        return scores_of(finish(face.COCOeval(truth, truth.loadRes(paths[1]), "bbox")))

    assert_same_outcome(program)


def test_results_that_were_renumbered_by_another_load():
    truth, results = SCENES["bbox"](1)
    expected, index = scores_of(finish(REAL.evaluator(truth, results))), OURS.index(truth)
    whole = index.loadRes(results)
    assert len(whole.anns) - len(index.loadRes(results[5:]).anns) == 5
    assert_alike(scores_of(finish(compat.COCOeval(index, whole, "bbox"))), expected)
