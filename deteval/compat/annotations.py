"""The annotations of a `COCO`, which stay in their file, or as they were given, until someone asks for them."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any, Literal

import numpy as np

import deteval.compat.mask as mask
from deteval._system.parallel import thread_count
from deteval.compat.files import IMAGE_FIELDS, SIZES, FileImages, HeldFile
from deteval.engine.catalog import Catalog, id_array
from deteval.engine.data import LabelledBoxes
from deteval.engine.ordering import Grouping, group_rows
from deteval.exceptions import InputError, counted, excerpt, listing
from deteval.geometry.base import geometry_named
from deteval.geometry.records import RUNS, Field, Records
from deteval.geometry.upright import UprightBoxes
from deteval.loaders.build import build_predictions, build_truth
from deteval.loaders.formats.coco import annotations_of
from deteval.loaders.parsers.json import Cursor, read_document, read_json
from deteval.loaders.source import Source

# Results are fresh from `loadRes`, and have yet to be given the ids and areas that detections have.
Role = Literal["objects", "detections", "results"]
Entries = Mapping[Any, Mapping[str, Any]]  # images or categories by id, as in `imgs` and `cats`

IMAGE = Field("image_id", "reference", required=True)
_PLACE = IMAGE, Field("category_id", "reference", required=True)
_SCORE = Field("score", "number", required=True, if_wrong="NaN usually means that the model has diverged.")
_GIVEN = Field("id", "id"), Field("area", "number")
_FIELDS = {
    "objects": (*_GIVEN, Field("iscrowd", "flag"), Field("ignore", "flag")),
    "detections": (*_GIVEN, _SCORE),
    "results": (_SCORE,),
}
_ADVICE = {"if_wrong": "", "if_missing": "Check iouType."}  # in place of advice on deteval's own options

Annotation = dict[str, Any]

GEOMETRY_OF_KIND = {"bbox": "box", "segmentation": "mask", "keypoints": "keypoints"}
FEW_IMAGES = 8  # times fewer than there are, which makes it quicker to look their rows up than to pass over all


@cache
def fields_of(role: Role, geometry: str | None) -> tuple[Field, ...]:
    """With no geometry the overlaps are given, so no box or shape is read."""
    shapes = geometry_named(geometry).record_fields(role == "objects") if geometry else ()
    return *_PLACE, *(replace(field, **_ADVICE) for field in shapes), *_FIELDS[role]  # type: ignore[arg-type]


def read_list(dicts: Sequence[Any], fields: Sequence[Field], name: str) -> Records:
    document = read_document(dicts, name, {"": fields}, 1)[1]
    assert document is not None
    return document[""]


def read_dicts(dicts: Sequence[Any], role: Role, geometry: str | None, images: Entries, name: str) -> LabelledBoxes:
    return as_columns(read_list(dicts, fields_of(role, geometry), name), role, geometry, images, name)


def as_columns(records: Records, role: Role, geometry: str | None, images: Entries, name: str) -> LabelledBoxes:
    shapes = geometry_named(geometry or UprightBoxes.name)
    source = Source(
        None, role == "objects", {"geometry": shapes.name}, 1 if shapes.needs_only_boxes else thread_count(None)
    )
    own: dict[str, Any] = {"lists_every_image": True, "format": "coco"}
    if geometry is None:
        records = records | {"bbox": np.zeros((len(records["image_id"].positions), 4))}  # which nothing will read
    elif shapes.is_raster and (records[shapes.record_keys[0]].forms < RUNS).any():  # polygons are drawn in their image
        own["images"] = described_images(Catalog(records["image_id"].ids), images)
    if role == "objects":
        return build_truth(annotations_of(records, source, name, **own), source)
    fields = {"id": records["id"]} if role == "detections" else {}
    return build_predictions(annotations_of(records, source, name, fields=fields, **own), source)


def catalog_of(ids: Sequence[Any]) -> Catalog:
    values = np.array(ids)
    is_whole = values.dtype.kind == "i" or (values.dtype.kind == "f" and (values == values.astype(np.int64)).all())
    return Catalog(values.astype(np.int64, copy=False) if is_whole else id_array(ids))


def described_images(catalog: Catalog, images: Entries) -> Catalog:
    from_columns = images.described(catalog) if isinstance(images, FileImages) else None
    return described(catalog, images, "file_name", SIZES) if from_columns is None else from_columns


def described(catalog: Catalog, entries: Entries, name: str, keys: Sequence[str]) -> Catalog:
    """The catalog with the names and those of the fields that any of its entries has."""
    try:
        found = [entries[id_] for id_ in catalog.ids.tolist()]
    except KeyError:
        listed = [*entries.values(), {}]
        found = [listed[at] for at in catalog_of(list(entries)).locate(catalog.ids).tolist()]
    values = {key: [entry.get(key) for entry in found] for key in (name, *keys)}
    columns = {
        key: np.fromiter(column, object, len(column))
        for key, column in values.items()
        if any(value is not None for value in column)
    }
    return Catalog(catalog.ids, columns.pop(name, None), columns)


class ForeignResults(InputError, AssertionError):
    """Also an AssertionError, which is what callers of pycocotools catch."""


class AnnotationList:
    """A list of dictionaries. Anyone may hold and edit those, so they are read afresh for each evaluation."""

    name: str | None = None  # of the file

    def __init__(self, records: Sequence[Annotation] = ()) -> None:
        self._records: list[Annotation] | None = list(records)

    @property
    def is_built(self) -> bool:
        return self._records is not None

    def records(self) -> list[Annotation]:
        if self._records is None:
            self._records = self._build()
        return self._records

    def columns(self, role: Role, geometry: str, images: Entries, wanted: Sequence[Any]) -> LabelledBoxes | None:
        """At least the rows of the `wanted` images, or None if only the dictionaries can give them."""
        return None

    def _build(self) -> list[Annotation]:
        raise NotImplementedError


class FileAnnotations(AnnotationList):
    """The annotations of a COCO document. `rest` is everything else in it, with a mark in their place."""

    def __init__(self, file: HeldFile) -> None:
        self.file, self.name, self._records = file, file.name, None
        self._columns: dict[tuple[Role, str], LabelledBoxes | None] = {}
        self._by_image: dict[tuple[Role, str], tuple[dict[str, int], Grouping]] = {}
        self.rest: dict[str, Any] = {}
        arrays, document = {"annotations": fields_of("objects", "box"), "images": IMAGE_FIELDS}, {}
        with suppress(InputError):
            document = read_document(file, "", arrays, thread_count(None), self.rest)[1] or {}
        if "annotations" in document:
            self._columns["objects", "box"] = as_columns(document["annotations"], "objects", "box", {}, file.name)
            self._place = self.rest["annotations"]
            if "images" in document:
                self.rest["images"] = FileImages(document["images"], partial(_parsed, file, self.rest["images"]))
        else:
            self.rest = read_json(file)
            if not isinstance(self.rest, dict):
                raise InputError(f"{file.name} is not a COCO document. Load results with loadRes.")
            self._records = list(self.rest.get("annotations", ()))

    def _read(self, role: Role, geometry: str, images: Entries) -> LabelledBoxes | None:
        """None if the file is unusual or faulty. A fault that matters is named when the dictionaries are read."""
        if (role, geometry) not in self._columns:
            self._columns[role, geometry] = None
            with suppress(InputError):
                key = "" if role == "results" else "annotations"
                arrays = {key: fields_of(role, geometry), "images": ()}
                document = read_document(self.file, "", arrays, thread_count(None))[1] or {}
                if key in document:
                    self._columns[role, geometry] = as_columns(document[key], role, geometry, images, self.file.name)
        return self._columns[role, geometry]

    def columns(self, role: Role, geometry: str, images: Entries, wanted: Sequence[Any]) -> LabelledBoxes | None:
        columns = None if self.is_built else self._read(role, geometry, images)
        if columns is None or FEW_IMAGES * len(wanted) > len(columns.images):
            return columns
        if (role, geometry) not in self._by_image:
            positions = {str(id_): position for position, id_ in enumerate(columns.images.ids.tolist())}
            if len(positions) < len(columns.images):  # one image under a number and under a text
                return columns
            self._by_image[role, geometry] = positions, group_rows(columns.image, len(positions))
        positions, (starts, rows) = self._by_image[role, geometry]
        found = [positions[id_] for id_ in map(str, wanted) if id_ in positions]
        return columns.take(np.concatenate([rows[:0], *(rows[starts[at] : starts[at + 1]] for at in found)]))

    def _build(self) -> list[Annotation]:
        records = _parsed(self.file, self._place)
        self._columns, self._by_image = {}, {}
        return records


def _parsed(file: HeldFile, place: slice) -> list[Annotation]:
    return json.loads(file.read(place.start, place.stop - place.start))  # type: ignore[no-any-return]


class ListedResults(AnnotationList):
    """Results in memory. As in pycocotools, their own dictionaries become the annotations, but only when needed."""

    def __init__(self, results: Sequence[Annotation], images: Entries, name: str = "the results") -> None:
        self.results, self.images, self.name, self._records = list(results), images, name, None
        self.kind = _kind_of(results[0], name) if results else "bbox"
        try:
            ids = {result["image_id"] for result in results}
        except (KeyError, TypeError):
            ids = None
        if ids is None or not ids <= images.keys():
            _check_images_known(read_list(results, [IMAGE], name)["image_id"].ids.tolist(), images, name)

    def columns(self, role: Role, geometry: str, images: Entries, wanted: Sequence[Any]) -> LabelledBoxes | None:
        if not self.is_built and _is_direct(self.kind, geometry, role):
            with suppress(InputError):
                return read_dicts(self.results, "results", geometry, images, str(self.name))
        return None

    def _build(self) -> list[Annotation]:
        return _completed(self.results, self.kind, self.images, str(self.name))


class FileResults(FileAnnotations):
    """A file of results that are all of one kind, and sound."""

    def __init__(self, file: HeldFile, images: Entries, kind: str) -> None:
        self.file, self.name, self._records, self._columns, self._by_image = file, file.name, None, {}, {}
        self.images, self.kind = images, kind

    def columns(self, role: Role, geometry: str, images: Entries, wanted: Sequence[Any]) -> LabelledBoxes | None:
        return super().columns("results", geometry, images, wanted) if _is_direct(self.kind, geometry, role) else None

    def _build(self) -> list[Annotation]:
        self._columns, self._by_image = {}, {}
        return _completed(read_json(self.file), self.kind, self.images, self.file.name)


def load_results(file: HeldFile, images: Entries) -> FileResults | ListedResults:
    cursor = Cursor(file, file.start)
    if cursor.peek() == "[" and cursor.expect("[") and cursor.peek() == "{":
        results = FileResults(file, images, kind := _kind_of(cursor.value(), file.name))
        if kind in GEOMETRY_OF_KIND and (columns := results._read("results", GEOMETRY_OF_KIND[kind], images)):
            _check_images_known(columns.images.ids.tolist(), images, file.name)
            return results
    if not isinstance(parsed := read_json(file), list):
        raise ForeignResults(f"{file.name} is not a list of results.")
    return ListedResults(parsed, images, file.name)


def _kind_of(first: Any, name: str) -> str:
    """The first result decides where every area comes from."""
    if isinstance(first, Mapping):
        for kind in "caption", *GEOMETRY_OF_KIND:
            if kind in first and not (kind == "bbox" and isinstance(first[kind], list) and not first[kind]):
                return kind
    raise InputError(f'{name}, record 1: {excerpt(first)} has no "bbox", "segmentation" or "keypoints".')


def _is_direct(kind: str, geometry: str, role: Role) -> bool:
    """Whether results can be scored in this geometry with nothing derived for them."""
    return role != "objects" and (kind == "bbox" or GEOMETRY_OF_KIND.get(kind) == geometry)


def _check_images_known(ids: list[Any], images: Entries, name: str) -> None:
    if foreign := [id_ for id_ in ids if id_ not in images]:
        known = set(map(str, images))
        if foreign := [id_ for id_ in foreign if str(id_) not in known]:
            raise ForeignResults(
                f"Results do not correspond to current coco set: the truth lacks {counted(len(foreign), 'image')} "
                f"of {name}: {listing(foreign)}."
            )


def _completed(results: list[Annotation], kind: str, images: Entries, name: str) -> list[Annotation]:
    """Give results the fields that pycocotools' `loadRes` gives them."""
    by_text: dict[str, Any] = {}
    for number, result in enumerate(results, 1):
        try:
            if result["image_id"] not in images:
                by_text = by_text or {str(id_): id_ for id_ in images}
                result["image_id"] = by_text[str(np.asarray(result["image_id"]).item())]
            _complete(result, kind, number)
        except (KeyError, TypeError, ValueError, IndexError) as error:
            fault = "missing" if kind not in result else f"{excerpt(result[kind])}, which cannot be read ({error})"
            raise InputError(f'{name}, record {number:,}: "{kind}" is {fault}.') from None
    return results


def _complete(result: Annotation, kind: str, number: int) -> None:
    if kind == "bbox":
        left, top, width, height = (float(side) if isinstance(side, str) else side for side in result["bbox"][:4])
        right, bottom = left + width, top + height
        result.setdefault("segmentation", [[left, top, left, bottom, right, bottom, right, top]])
        result.update(area=width * height, id=number, iscrowd=0)
    elif kind == "segmentation":
        result["area"] = mask.area(result["segmentation"])
        if "bbox" not in result:
            result["bbox"] = mask.toBbox(result["segmentation"])
        result.update(id=number, iscrowd=0)
    elif kind == "keypoints":
        across, down = np.asarray(result["keypoints"][0::3]), np.asarray(result["keypoints"][1::3])
        width, height = np.ptp(across), np.ptp(down)
        result.update(area=width * height, id=number, bbox=[across.min(), down.min(), width, height])
    else:
        result["id"] = number
