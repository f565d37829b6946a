"""`COCO`: a data set or a list of results, and its index."""

import copy
import os
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
from pycocotools.coco import COCO as Queries

from deteval.compat.annotations import (
    Annotation,
    AnnotationList,
    FileAnnotations,
    ForeignResults,
    ListedResults,
    load_results,
)
from deteval.compat.attributes import forget, is_replaced, is_touched
from deteval.compat.files import FileImages, HeldFile, as_list
from deteval.exceptions import excerpt

INDEX = ("anns", "imgToAnns", "catToImgs")  # of the annotations
_METHODS = {name: vars(Queries)[name] for name in ("getAnnIds", "loadAnns", "annToRLE")}  # that evaluation calls


class COCO(Queries):  # type: ignore[misc]
    """pycocotools' `COCO`, except that no annotation becomes a dictionary until one is asked for.

    The queries and drawing are inherited. They read `dataset` and the index, which are built on first use, and
    from then on are what an evaluation reads.
    """

    # What `createIndex` or `loadRes` last saw.
    _outline: Mapping[str, Any] = {}  # the document, but for its annotations
    _annotations = AnnotationList()
    _is_results = False

    def __init__(self, annotation_file: Any = None) -> None:
        if annotation_file is not None:
            self._say("loading annotations into memory...")
            started = time.perf_counter()
            if isinstance(annotation_file, dict):
                self.dataset = annotation_file
            else:
                self._annotations = FileAnnotations(HeldFile(annotation_file))
                self._outline = self._annotations.rest
            self._say(f"Done (t={time.perf_counter() - started:0.2f}s)")
            self.createIndex()

    def _say(self, text: str) -> None:
        print(text)

    @cached_property
    def dataset(self) -> dict[str, Any]:
        document = {key: as_list(value) if key == "images" else copy.copy(value) for key, value in self._lists.items()}
        if "annotations" in document:
            document["annotations"] = list(self._annotations.records())
        return document

    @cached_property
    def _lists(self) -> Mapping[str, Any]:
        """`_outline`. Results share the truth's images, and have their own copy of the rest."""
        if not self._is_results:
            return self._outline
        return {key: value if key == "images" else copy.deepcopy(value) for key, value in self._outline.items()}

    @cached_property
    def imgs(self) -> dict[Any, Any]:
        return {image["id"]: image for image in as_list(self._outline.get("images", []))}

    @cached_property
    def cats(self) -> dict[Any, Any]:
        return {category["id"]: category for category in self._lists.get("categories", ())}

    @cached_property
    def anns(self) -> dict[Any, Annotation]:
        return {annotation["id"]: annotation for annotation in self._annotations.records() if "id" in annotation}

    @cached_property
    def imgToAnns(self) -> dict[Any, list[Annotation]]:
        index = defaultdict(list)
        for annotation in self._annotations.records():
            index[annotation["image_id"]].append(annotation)
        return index

    @cached_property
    def catToImgs(self) -> dict[Any, list[Any]]:
        index = defaultdict(list)
        for annotation in self._annotations.records() if "categories" in self._outline else ():
            index[annotation["category_id"]].append(annotation["image_id"])
        return index

    def createIndex(self) -> None:
        self._say("creating index...")
        if is_touched(self, "dataset"):
            name, self._annotations = self._annotations.name, AnnotationList(self.dataset.get("annotations", ()))
            self._annotations.name, self._is_results = name, False
            self._outline = {key: list(self.dataset[key]) for key in ("images", "categories") if key in self.dataset}
            forget(self, "_lists")
        forget(self, "imgs", "cats", *INDEX)
        self._say("index created!")

    def getCatIds(self, catNms: Any = (), supNms: Any = (), catIds: Any = ()) -> list[Any]:
        without_annotations = SimpleNamespace(dataset=_document(self))
        return Queries.getCatIds(without_annotations, catNms, supNms, catIds)  # type: ignore[no-any-return]

    def getImgIds(self, imgIds: Any = (), catIds: Any = ()) -> list[Any]:
        if any(not hasattr(ids, "__len__") or len(ids) for ids in (imgIds, catIds)):
            return Queries.getImgIds(self, imgIds, catIds)  # type: ignore[no-any-return]
        return list(self.imgs if self._is_results else images_of(self))

    def loadRes(self, resFile: Any) -> "COCO":
        """Results from a path, a list of dictionaries, or rows of image, x, y, width, height, score and category."""
        results, say = COCO(), getattr(self, "_say", print)
        say("Loading and preparing results...")
        started = time.perf_counter()
        if isinstance(resFile, np.ndarray):
            resFile = self.loadNumpyAnnotations(resFile)
        if isinstance(resFile, str | os.PathLike):
            loaded = load_results(HeldFile(resFile), images_of(self))
        elif isinstance(resFile, list):
            loaded = ListedResults(resFile, images_of(self))
        else:
            raise ForeignResults(f"The results are {excerpt(resFile)}; give a path, a list or an array of 7 columns.")
        document = _document(self)
        images = document["images"]
        outline = {
            "info": document.get("info", {}),
            "images": images if isinstance(images, FileImages) else list(images),
        }
        if loaded.kind == "caption":
            described = {result["image_id"] for result in loaded.records()}
            outline["images"] = [image for image in as_list(images) if image["id"] in described]
        else:
            outline["categories"] = list(document["categories"])
        results._outline, results._annotations, results._is_results = outline | {"annotations": None}, loaded, True
        say(f"DONE (t={time.perf_counter() - started:0.2f}s)")
        say("creating index...")
        say("index created!")
        return results


def _document(coco: Any) -> Mapping[str, Any]:
    """`coco.dataset`, for reading anything but the annotations."""
    return coco._lists if isinstance(coco, COCO) and not is_touched(coco, "dataset") else coco.dataset


def images_of(coco: Any) -> Mapping[Any, Any]:
    """`coco.imgs`, for reading, without building it where that would outlast the scoring."""
    if isinstance(coco, COCO) and not is_touched(coco, "imgs"):
        if coco._is_results:
            return coco._annotations.images  # type: ignore[attr-defined, no-any-return]
        if isinstance(images := coco._outline.get("images"), FileImages):
            return images
    return coco.imgs  # type: ignore[no-any-return]


def is_usual(coco: Any, *methods: str) -> bool:
    """Whether these methods are still pycocotools' own."""
    return not any(is_replaced(coco, name, _METHODS[name]) for name in methods)


def is_unedited(coco: Any) -> bool:
    """Whether a `COCO` is ours, and its queries would give just the annotations that it was made with."""
    return isinstance(coco, COCO) and not is_touched(coco, *INDEX) and is_usual(coco, "getAnnIds", "loadAnns")


def annotations_on(coco: Any, image_ids: Sequence[Any], category_ids: Sequence[Any] | None) -> list[Annotation]:
    """The annotations of these images, by way of the index. Unlike pycocotools, it loses none to a repeated id.

    Callers choose the categories themselves, which is quicker, so only a subclass's own query is told of them.
    """
    if not image_ids:
        return []
    is_own_query = not is_usual(coco, "getAnnIds")
    chosen = {"catIds": category_ids} if is_own_query and category_ids is not None else {}
    listed = [annotation for id_ in image_ids for annotation in getattr(coco, "imgToAnns", {}).get(id_, ())]
    if _can_load_by_id(coco, listed):
        return coco.loadAnns(coco.getAnnIds(imgIds=image_ids, **chosen))  # type: ignore[no-any-return]
    if not is_own_query:
        return listed
    ids = set(coco.getAnnIds(imgIds=image_ids, **chosen))
    return [annotation for annotation in listed if annotation["id"] in ids]


def _can_load_by_id(coco: Any, annotations: list[Annotation]) -> bool:
    """Whether each has an id that no other of them has, and that `anns` does not give to another image."""
    images = {annotation["id"]: annotation["image_id"] for annotation in annotations if "id" in annotation}
    return len(images) == len(annotations) and all(
        coco.anns[id_]["image_id"] == image for id_, image in images.items() if id_ in coco.anns
    )
