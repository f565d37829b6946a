"""COCO and LVIS JSON: a document of images, annotations and categories, a list of results, or a record on each line."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deteval._system.arrays import Indices
from deteval.engine.catalog import Catalog, Ids, id_array, translate
from deteval.engine.data import ABSENT, NOT_EXHAUSTIVE, GroundTruth, ImageLabels, LabelledBoxes, Predictions
from deteval.exceptions import InputError, excerpt
from deteval.geometry.base import GEOMETRIES, ROTATED, RawShapes
from deteval.geometry.records import Field, Records
from deteval.geometry.rotated import ROTATION, RotatedBoxes, about_centres, rotations_in
from deteval.loaders.drawing import check_geometry_chosen, notes_on_shapes, typed_columns
from deteval.loaders.export import Export
from deteval.loaders.ids import class_key, stem, with_sizes
from deteval.loaders.options import option_text
from deteval.loaders.parsers.files import InputFile
from deteval.loaders.parsers.json import read_document, read_lines
from deteval.loaders.parsers.records import References
from deteval.loaders.source import SWAPPED, Annotations, Format, Source, Verdict, certain, possible, ruled_out
from deteval.notes import Note
from deteval.output.table import plain

NESTED_FIELDS = "attributes"  # where CVAT and others put their own fields
_DOCUMENT_KEY = re.compile(rb'"(?:images|annotations|categories)"\s*:\s*\[')
MAX_EXTRA_FIELDS = 50
AS_A_TABLE = "Save it as a table with the columns image, class, xmin, ymin, xmax and ymax."

_BOX = (Field("image_id", "reference", required=True), Field("category_id", "reference", required=True))
_ANNOTATION = (
    *_BOX,
    Field("id", "id"),
    Field("area", "number"),
    Field("iscrowd", "flag"),
    Field("ignore", "flag"),
    Field("attributes", "other"),  # CVAT's, which may turn the box
)
_SCORE = Field(
    "score",
    "number",
    required=True,
    if_wrong="Scores must be finite numbers; NaN usually means that the model has diverged.",
    if_missing=f"Every prediction needs a score. {SWAPPED}",
)
_SIZES = ("width", "height")
_LVIS_LISTS = ("neg_category_ids", "not_exhaustive_category_ids")
_IMAGE = (Field("id", "id", required=True), *(Field(name, "other") for name in ("file_name", *_SIZES, *_LVIS_LISTS)))
_CATEGORY = (Field("id", "id", required=True), Field("name", "other"), Field("frequency", "other"))
_NAMES_IN_RESULTS = {"image_id": "file_name", "category_id": "category_name"}  # as Ultralytics and SAHI write them

STATES = {"neg_category_ids": ABSENT, "not_exhaustive_category_ids": NOT_EXHAUSTIVE}
HOLDS = ("image ids", "fields", "sizes", "unused classes", "areas", "difficult", "negative lists")

_COLUMNS = {"score": "score", "area": "area", "crowd": "iscrowd", "flagged": "ignore", "ids": "id"}


def sniff(source: Source) -> Verdict:
    if not source.is_path:
        return (
            possible("it is parsed JSON")
            if isinstance(source.given, Mapping | list | tuple)
            else ruled_out("it is not JSON")
        )
    if source.syntax == "json lines":
        line = source.first_line
        keys = (key for geometry in GEOMETRIES.values() for key in geometry.record_keys)
        is_record = (
            b'"image_id"' in line and b'"category_id"' in line and any(f'"{key}"'.encode() in line for key in keys)
        )
        if is_record or not line.endswith(b"}"):  # only a shape makes a line too long to see whole
            return certain("its lines are COCO records")
        return ruled_out('its first line lacks "image_id", "category_id" or a shape')
    if source.syntax != "json":
        return ruled_out("it is not JSON")
    has_keys = b'"image_id"' in source.head if source.head.startswith(b"[") else _DOCUMENT_KEY.search(source.head)
    return certain("it has COCO's keys") if has_keys and b'"box2d"' not in source.head else possible("it is JSON")


def read(source: Source) -> Annotations:
    return _read_truth(source) if source.is_truth else _read_predictions(source)


def annotations_of(records: Records, source: Source, name: str, **columns: Any) -> Annotations:
    """From the columns of COCO records. Unless `columns` say otherwise, the catalogs are what the records refer to."""
    array = '"annotations" ' * source.is_truth
    shapes = source.geometry.from_records(records, lambda row: f"{name}, {array}record {row + 1:,}", source.is_truth)
    if not source.is_truth and shapes.has_own_boxes and np.isnan(shapes.boxes[:1]).all():
        # As in pycocotools, the first result decides whether boxes are read beside the shapes.
        shapes = replace(shapes, boxes=np.broadcast_to(np.nan, shapes.boxes.shape), has_own_boxes=False)
    image, label = records["image_id"], records["category_id"]
    own = dict(images=Catalog(image.ids), classes=Catalog(label.ids), image=image.positions, label=label.positions)
    own |= {name: records[key] for name, key in _COLUMNS.items() if key in records}
    return Annotations(source=name, shapes=shapes, has_ids=True, **own | columns)


def _read_truth(source: Source) -> Annotations:
    fields = (*_ANNOTATION, *source.geometry.record_fields(True), *(_name_fields(source) if _is_lines(source) else ()))
    name, document = _read(source, {"images": _IMAGE, "annotations": fields, "categories": _CATEGORY}, "annotations")
    if document is None and source.is_path and b'"image_id"' not in source.head and b"{" in source.head:
        raise InputError(f"{name} is a JSON list, but not in a format that deteval reads. {AS_A_TABLE}")
    if document is None:
        raise InputError(f"{name} is a list, as predictions are, and not a COCO document. {SWAPPED}")
    if "annotations" not in document:
        raise InputError(f'{name} has no "annotations" list, so it is not COCO ground truth.')
    objects, listed = document["annotations"], _images(document, source)
    images, image = _resolve(listed or _referred(objects, "image_id"), objects["image_id"])
    classes, label = _resolve(_classes(document) or _referred(objects, "category_id"), objects["category_id"])
    lists = {key: images.fields[key] for key in _LVIS_LISTS if key in images.fields}
    found = annotations_of(
        objects,
        source,
        name,
        images=replace(images, fields={key: column for key, column in images.fields.items() if key not in lists}),
        classes=classes,
        image=image,
        label=label,
        fields=_extras(objects, source),
        notes=tuple(notes_on_ids(objects["id"], name)),
        lists_every_image=bool(listed),
        image_labels=image_labels(lists, classes, name) if lists else None,
        default_protocol="lvis" if "neg_category_ids" in lists else "coco",
    )
    if source.geometry.needs_only_boxes and objects[NESTED_FIELDS].any():
        return _with_boxes_turned(found, objects, source)
    return found


def _with_boxes_turned(found: Annotations, records: Records, source: Source) -> Annotations:
    """CVAT exports a rotated box as its "bbox" before the turn, with "attributes": {"rotation": 30}.

    The upright boxes around the turned ones are scored, if upright boxes were asked for by name.
    """
    angles = typed_columns({ROTATION: rotations_in(records[NESTED_FIELDS])}).get(ROTATION)
    if angles is None or angles.dtype == object or not (is_turned := angles % 180 > 0).any():
        return found

    def where(row: int) -> str:
        return f'{found.source}, "annotations" record {row + 1:,}'

    check_geometry_chosen(where(int(is_turned.argmax())), source, angles[is_turned][0])
    around = RotatedBoxes.of(about_centres(records["bbox"], np.nan_to_num(angles)), where, "degrees").boxes
    return replace(
        found,
        shapes=RawShapes(np.where(is_turned[:, None], around.xywh(), records["bbox"])),
        area=np.where(is_turned, np.nan, records["area"]),
        notes=found.notes + notes_on_shapes(found.source, {ROTATED: int(is_turned.sum())}, source, where(0)),
    )


def _read_predictions(source: Source) -> Annotations:
    named = [field for field in _name_fields(source) if field.name != "file_name" or not _ids_are_stems(source)]
    fields = (*_BOX, *source.geometry.record_fields(False), _SCORE)
    name, document = _read(
        source, {"": (*fields, *named), "annotations": fields, "images": _IMAGE, "categories": _CATEGORY}, ""
    )
    results = (document or {}).get("") or (document or {}).get("annotations")
    if document is None or results is None:
        raise InputError(f'{name} is neither a list of COCO results nor a document with an "annotations" list.')
    classes = _referred(results, "category_id", _classes(document))
    if "category_name" in results and source.truth is not None and "class_map" not in source.options:
        _check_ids_and_names_agree(classes, source.truth, name)
    return annotations_of(
        results,
        source,
        name,
        images=_referred(results, "image_id", _images(document, source)),
        classes=classes,
        fields=_extras(results, source),
        area=None,  # this and the rest are read only if they were asked for as extra fields
        crowd=None,
        flagged=None,
        ids=None,
    )


def _check_ids_and_names_agree(classes: Catalog, truth: GroundTruth, source: str) -> None:
    """pycocotools would go by the ids and deteval by the names. If both fit, either may be the stale one."""
    names, known = ([class_key(name) for name in each.labels()] for each in (classes, truth.classes))
    by_id = truth.classes.locate(classes.ids).tolist()
    if min(by_id, default=-1) >= 0 and set(names) <= set(known):
        for row in (row for row, position in enumerate(by_id) if known[position] != names[row]):
            raise InputError(
                f"{source} calls class {excerpt(classes.ids[row])} {excerpt(classes.labels()[row])}, and "
                f"{truth.source} calls it {excerpt(truth.classes.labels()[by_id[row]])}.\nTo go by the ids, pass "
                f"{option_text(class_map='id')}; by the names, {option_text(class_map='name')}."
            )


def _is_lines(source: Source) -> bool:
    return source.is_path and (source.syntax == "json lines" or str(source.options.get("format")).lower() == "jsonl")


def _read(source: Source, arrays: dict[str, tuple[Field, ...]], of_lines: str) -> tuple[str, dict[str, Records] | None]:
    """`of_lines` is the array that a JSON Lines file, or a folder of them, stands for."""
    if source.extra_fields:
        names = dict.fromkeys([*source.extra_fields, NESTED_FIELDS])
        if len(names) > MAX_EXTRA_FIELDS:
            raise InputError(f"At most {MAX_EXTRA_FIELDS} extra fields can be kept.")
        for key, fields in arrays.items():
            own = {field.name for field in fields}
            arrays[key] = fields + tuple(Field(name, "other") for name in names if name not in own)
    if not _is_lines(source):
        return read_document(source.file if source.is_path else source.given, source.role, arrays, source.threads)
    files = map(InputFile, source.shards) if source.is_folder else [source.file]
    return source.name, {of_lines: read_lines(files, arrays[of_lines], source.threads)}


def _name_fields(source: Source) -> tuple[Field, ...]:
    """Those that the first record has. Asking every file for them would slow the usual one."""
    given = source.given
    first = given[0] if isinstance(given, list | tuple) and given and isinstance(given[0], Mapping) else ()
    names = [name for name in _NAMES_IN_RESULTS.values() if name in first or f'"{name}"'.encode() in source.head]
    return tuple(Field(name, "reference") for name in names)


def _ids_are_stems(source: Source) -> bool:
    """Whether both sides number their images as the files are named, so that file names would add nothing."""
    if (truth := source.truth) is None or truth.images.names is None or source.is_folder:
        return False
    first_id = re.search(rb'"image_id"\s*:\s*(\d+)', source.head)
    if not first_id or not re.search(rb'"file_name"\s*:\s*"0*%b\.\w+"' % first_id[1], source.head):
        return False
    stems = [str(name).partition(".")[0].lstrip("0") or "0" for name in truth.images.names.tolist()]
    return stems == list(map(str, truth.images.ids.tolist()))


def _extras(records: Records, source: Source) -> dict[str, NDArray[Any]]:
    """The extra fields that were asked for, from the records themselves or from their nested fields."""
    columns = {}
    for name in source.extra_fields:
        if isinstance(own := records[name], np.ndarray) and own.ndim == 1:
            columns[name] = [
                nested.get(name) if value is None and isinstance(nested, Mapping) else value
                for value, nested in zip(own.tolist(), records[NESTED_FIELDS], strict=True)
            ]
    return typed_columns(columns)


def _filled(records: Records, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: records[name] for name in names if records[name].tolist().count(None) < len(records[name])}


def _images(document: Mapping[str, Records], source: Source) -> Catalog | None:
    if (records := document.get("images")) is None:
        return None
    _check_one_name_each(records, source.name)
    fields = _extras(records, source) | {name: records[name] for name in _SIZES} | _filled(records, _LVIS_LISTS)
    return Catalog(records["id"], records["file_name"], fields)


def _check_one_name_each(images: Records, source: str) -> None:
    """Files that were merged without renumbering give one id to several images."""
    ids = images["id"].tolist()
    if len(set(ids)) < len(ids):
        names: dict[Any, Any] = {}
        for id_, name in zip(ids, images["file_name"].tolist(), strict=True):
            if names.setdefault(id_, name) != name:
                raise InputError(
                    f"{source} gives the image id {excerpt(id_)} to both {excerpt(names[id_])} and {excerpt(name)}. "
                    "Give each image its own id."
                )


def _classes(document: Mapping[str, Records]) -> Catalog | None:
    records = document.get("categories")
    return None if records is None else Catalog(records["id"], records["name"], _filled(records, ("frequency",)))


def _referred(records: Records, key: str, listed: Catalog | None = None) -> Catalog:
    """The images or classes that the records refer to, with the names that they or the document's list give."""
    ids, positions = records[key]
    if listed:
        rows = listed.locate(ids)
        found = listed.take(rows)
        for column in found.names, *found.fields.values():
            if column is not None and column.dtype == object:
                column[rows < 0] = None
        has_names = found.names is not None and any(name is not None for name in found.names)
        return Catalog(ids, found.names if has_names else None, found.fields)
    if not isinstance(named := records.get(_NAMES_IN_RESULTS[key]), References):
        return Catalog(ids)
    rows = np.zeros(len(ids), np.int32)
    rows[positions] = named.positions
    return Catalog(ids, named.ids.astype(object)[rows])


def _resolve(listed: Catalog, references: References) -> tuple[Catalog, Indices]:
    """The sorted catalog, and each box's position in it or -1."""
    catalog = listed.sorted()
    return catalog, translate(references.positions, catalog.locate(references.ids), in_place=True)


def notes_on_ids(ids: Ids, name: str) -> Iterator[Note]:
    given = id_array(value for value in ids if value is not None) if ids.dtype == object else ids
    if (given == 0).any() or (given.dtype == object and "0" in given.tolist()):
        yield Note("annotation-id-zero", source=name)
    ordered = np.sort(given.astype(str) if given.dtype == object else given)
    if len(repeats := ordered[1:][ordered[1:] == ordered[:-1]]):
        yield Note("annotation-id-repeated", source=name, ids=np.unique(repeats).tolist())


def image_labels(lists: Mapping[str, Any], classes: Catalog, source: str) -> ImageLabels:
    """From a column of lists for each state, with a row for each image. Unlisted classes are left out."""
    parts = []
    for name, column in lists.items():
        rows = [row or () for row in column.tolist()]
        if not set(map(type, rows)) <= {list, tuple}:
            raise InputError(f'{source}: "{name}" of an image is not a list of category ids.')
        ids = list(chain.from_iterable(rows))
        is_plain = set(map(type, ids)) <= {int} and max(ids, default=0) < 2**63 and min(ids, default=0) >= 0
        label = classes.locate(np.array(ids, np.int64) if is_plain else id_array(ids))
        image = np.repeat(np.arange(len(rows), dtype=np.int32), list(map(len, rows)))
        parts.append(
            (image[label >= 0], label[label >= 0], np.full(np.count_nonzero(label >= 0), STATES[name], np.uint8))
        )
    return ImageLabels(*map(np.concatenate, zip(*parts, strict=True)))


def write(export: Export) -> Iterator[Note]:
    reference, own = export.reference or export.boxes, export.boxes
    images = own.images if np.isnan(sizes := export.sizes()).all() else with_sizes(own.images, sizes)
    boxes = replace(
        own.with_boxes(export.in_units(fractions=False)) if export.is_in_fractions else own,
        images=_numbered(images, reference.images),
        classes=_numbered(own.classes, reference.classes),
    )
    document: Any
    if isinstance(boxes, GroundTruth):
        document = truth_as_coco(replace(boxes, area=boxes.boxes.areas) if export.is_in_fractions else boxes)
        records = document["annotations"]
        if boxes.default_protocol == "lvis":
            _add_lists(document["images"], boxes)
    else:
        assert isinstance(boxes, Predictions)
        document = records = predictions_as_coco(boxes)
        if export.reference is None and (own.images.names is not None or own.classes.names is not None):
            listed = {"images": catalog_as_coco(boxes.images, "file_name")}
            document = listed | {"annotations": records, "categories": catalog_as_coco(boxes.classes, "name")}
    for name, column in boxes.fields.items():
        for record, value in zip(records, plain(column), strict=True):
            record.setdefault(name, value)
    with export.new_file() as draft:
        draft.write_text(json.dumps(document, separators=(",", ":")) + "\n")
    yield from export.losses(holds=(*HOLDS, own.geometry.name))


def _numbered(catalog: Catalog, reference: Catalog) -> Catalog:
    """Most readers need whole numbers for ids, so an id that only repeats the name becomes one.

    Truth and predictions get the same numbers, since both are numbered by the truth's catalog, `reference`.
    """
    texts, names = catalog.ids.tolist(), reference.labels()
    if reference.ids.dtype != object or reference.names is None:
        return catalog
    if any(id_ != name and stem(id_) != stem(name) for id_, name in zip(map(str, reference.ids), names, strict=True)):
        return catalog
    if all(str(text).isdecimal() and len(str(text)) < 19 for text in texts) and len(set(map(int, texts))) == len(texts):
        return replace(catalog, ids=np.array(list(map(int, texts)), np.int64))
    numbers = reference.locate(catalog.ids).astype(np.int64)
    numbers[numbers < 0] = len(reference) + np.arange(np.count_nonzero(numbers < 0))
    return replace(catalog, ids=numbers + 1)


def _add_lists(images: list[dict[str, Any]], truth: GroundTruth) -> None:
    keys, ids = {state: key for key, state in STATES.items()}, truth.classes.ids.tolist()
    for image in images:
        image.update({key: [] for key in STATES})
    for position, label, state in zip(*(column.tolist() for column in truth.image_labels or ()), strict=True):
        images[position][keys[state]].append(ids[label])


def _records(columns: dict[str, Any]) -> list[dict[str, Any]]:
    values = (column.tolist() if hasattr(column, "tolist") else column for column in columns.values())
    return [dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True)]


def catalog_as_coco(catalog: Catalog, name_field: str) -> list[dict[str, Any]]:
    names = {} if catalog.names is None else {name_field: catalog.names}
    entries = _records({"id": catalog.ids, **names, **catalog.fields})
    return [{key: value for key, value in plain(entry).items() if value is not None} for entry in entries]


def _box_columns(boxes: LabelledBoxes) -> dict[str, Any]:
    return {
        "image_id": boxes.images.ids[boxes.image],
        "category_id": boxes.classes.ids[boxes.label],
        "bbox": boxes.boxes.xywh(),
        **boxes.shapes.to_records(),
    }


def truth_as_coco(truth: GroundTruth) -> dict[str, Any]:
    """A COCO document, with its annotations numbered from 1."""
    columns = {"id": range(1, len(truth) + 1), **_box_columns(truth), "area": truth.area}
    columns["iscrowd"] = truth.crowd.astype(int)
    if truth.flagged.any():
        columns["ignore"] = truth.flagged.astype(int)
    return {
        "info": {},
        "images": catalog_as_coco(truth.images, "file_name"),
        "annotations": _records(columns),
        "categories": catalog_as_coco(truth.classes, "name"),
    }


def predictions_as_coco(predictions: Predictions) -> list[dict[str, Any]]:
    """A shape comes without its box if it has its own area, since a box would decide its size range."""
    columns = {**_box_columns(predictions), "score": predictions.score}
    if not predictions.geometry.needs_only_boxes and np.all(predictions.area == predictions.shapes.areas):
        del columns["bbox"]
    columns.pop("num_keypoints", None)
    return _records(columns)


FORMAT = Format("coco", None, sniff, read, write, other_names=("lvis", "jsonl"))
