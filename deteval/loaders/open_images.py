"""Open Images' two further files: the labels verified for whole images, and the tree of classes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from deteval._system.arrays import Indices
from deteval._system.files import PathLike
from deteval.engine.catalog import Catalog, Ids, id_array, translate
from deteval.engine.data import ABSENT, PRESENT, GroundTruth, ImageLabels
from deteval.exceptions import InputError
from deteval.loaders.ids import locate_images
from deteval.loaders.options import SourceOptions
from deteval.loaders.parsers.json import read_json
from deteval.loaders.parsers.table import read_table


def with_labels_and_hierarchy(truth: GroundTruth, options: SourceOptions) -> GroundTruth:
    """The catalogs grow by the images and classes that only these files name."""
    if (tree := options.get("class_hierarchy")) is not None:
        edges = list(dict.fromkeys(_edges(read_json(tree), None, tree)))
        truth, positions = _with_classes(truth, id_array([child for _, child in edges]))
        id_of = dict(zip((child for _, child in edges), truth.classes.ids[positions].tolist(), strict=True))
        truth = replace(truth, hierarchy=tuple((id_of[up], id_of[down]) for up, down in edges if up is not None))
    if "verified_labels" not in options:
        return truth
    sheet = read_table(options["verified_labels"])
    (image_ids, image), (class_ids, label) = sheet.ids("ImageID"), sheet.ids("LabelName")
    is_present = sheet.flags("Confidence")
    truth, classes = _with_classes(truth, class_ids)
    truth, images = _with_images(truth, image_ids)
    image, label = translate(image, images), translate(label, classes)
    state = np.where(is_present, PRESENT, ABSENT).astype(np.uint8)
    labels = ImageLabels(image[image >= 0], label[image >= 0], state[image >= 0])
    return replace(truth, image_labels=labels, default_protocol="openimages")


def _edges(node: Any, parent: str | None, source: PathLike, is_root: bool = True) -> Iterator[tuple[str | None, str]]:
    """(parent, child) for each class, with None for the root. "Part" edges do not count."""
    children = node.get("Subcategory", []) if isinstance(node, Mapping) else None
    if not isinstance(children, list) or not isinstance(node.get("LabelName"), str):
        raise InputError(f'{source} is not an Open Images hierarchy, in which each class has a "LabelName".')
    if not is_root:
        yield parent, node["LabelName"]
    for child in children:
        yield from _edges(child, None if is_root else node["LabelName"], source, is_root=False)


def _with_classes(truth: GroundTruth, ids: Ids) -> tuple[GroundTruth, Indices]:
    def locate(classes: Catalog) -> Indices:
        by_id = classes.locate(ids)
        return np.where(by_id < 0, Catalog(np.array(classes.labels(), object)).locate(ids), by_id)

    classes = _extended(truth.classes, ids[locate(truth.classes) < 0])
    return truth.of_classes(classes), locate(classes)


def _extended(catalog: Catalog, ids: Ids) -> Catalog:
    distinct = list(dict.fromkeys(ids.tolist()))
    return catalog.extended(id_array(distinct), list(map(str, distinct)))


def _with_images(truth: GroundTruth, ids: Ids) -> tuple[GroundTruth, Indices]:
    """A truth that has its list of images keeps it."""
    wanted = Catalog(ids, ids.astype(str).astype(object))
    positions = locate_images(wanted, truth.images)
    if truth.lists_every_image or (positions >= 0).all():
        return truth, positions
    images = _extended(truth.images, ids[positions < 0])
    return truth.on_images(images), locate_images(wanted, images)
