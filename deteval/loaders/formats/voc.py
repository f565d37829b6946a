"""PASCAL VOC: one XML file for each image. The numbers are kept as written, and an object's parts are no objects."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deteval._system.arrays import Floats
from deteval.engine.catalog import Catalog
from deteval.engine.data import GroundTruth, Predictions
from deteval.exceptions import InputError, counted, excerpt, listing
from deteval.geometry.base import RawShapes
from deteval.geometry.rotated import RotatedBoxes
from deteval.geometry.upright import UprightBoxes
from deteval.loaders.drawing import check_geometry_chosen, rotated_shapes
from deteval.loaders.export import Export, lines_by_group, numeral
from deteval.loaders.folders import label_files, read_image_list, without_suffix, without_suffixes
from deteval.loaders.formats.voc_results import results_by_class
from deteval.loaders.ids import classes_of, file_names
from deteval.loaders.parsers.files import entries
from deteval.loaders.parsers.text import TextColumn, as_ids, typed_texts
from deteval.loaders.parsers.xml import Element, check_decoded, children, read_xml, tag_of, texts
from deteval.loaders.source import IGNORE_DIFFICULT, Annotations, Format, Source, Verdict, certain, possible, ruled_out
from deteval.notes import Note

CORNERS = ("bndbox/xmin", "bndbox/ymin", "bndbox/xmax", "bndbox/ymax")
ROTATED_KEYS = tuple(f"robndbox/{name}" for name in ("cx", "cy", "w", "h", "angle"))  # as roLabelImg writes them
IMAGE_SETS = Path("ImageSets", "Main")
SCORES = ("score", "confidence")

HOLDS = ("sizes", "difficult", "group-of")
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
OBJECT = """\
  <object>
    <name>{}</name>
    <difficult>{:d}</difficult>
    <bndbox>
      <xmin>{}</xmin>
      <ymin>{}</ymin>
      <xmax>{}</xmax>
      <ymax>{}</ymax>
    </bndbox>
  </object>
"""
SIZE = "  <size>\n    <width>{}</width>\n    <height>{}</height>\n    <depth>3</depth>\n  </size>\n"


def sniff(source: Source) -> Verdict:
    if any("xml" in inner for inner in source.subfolders()):
        return certain("its folders hold XML files")
    if source.syntax != "xml":
        return ruled_out("it is not XML")
    if any(re.search(rb"<annotation[\s>]", head) for head in source.heads):
        return certain("its root is <annotation>")
    return (
        ruled_out("its root is not <annotation>")
        if source.is_folder and b"<annotations" in source.head
        else possible("it is XML")
    )


class Elements:
    """The `texts` of some elements, which are read a column at a time."""

    def __init__(self) -> None:
        self.rows: list[dict[str, str]] = []
        self.places: list[tuple[str, int]] = []

    def add(self, path: str, element: Element, row: dict[str, str]) -> None:
        self.rows.append(row)
        self.places.append((path, element.sourceline))

    def place(self, row: int) -> str:
        return "{}, line {:,}".format(*self.places[row])

    def __getitem__(self, key: str) -> TextColumn:
        return TextColumn.of([row.get(key, "") for row in self.rows], f"<{key.rpartition('/')[2]}>", self.place)

    def filled(self, names: Sequence[str]) -> dict[str, NDArray[Any]]:
        return typed_texts({name: [row.get(name.lower()) for row in self.rows] for name in names})


def read(source: Source) -> Annotations:
    folder, names = label_files(source.path, ".xml", source.is_truth)
    split = _image_set(Path(folder), source) if source.is_truth and source.is_folder else None
    if split is not None:
        stems = {without_suffix(name).rpartition("/")[2] for name in split}
        names = [name for name in names if name[:-4].rpartition("/")[2] in stems] or names
    documents, objects, image = Elements(), Elements(), []
    for index, (path, root) in enumerate(read_xml(folder, names, source.threads)):
        if tag_of(root) != "annotation":
            raise InputError(f"{path} is not a VOC file: its root is not <annotation>.")
        for element in children(root, "object"):
            row = texts(element)
            if "attributes" in row:  # CVAT's
                own = map(texts, children(element, "attributes", "attribute"))
                row = {each.get("name", "").strip().lower(): each.get("value", "") for each in own} | row
            objects.add(path, element, row)
            image.append(index)
            root.remove(element)
        documents.add(path, root, texts(root))
    ids, label = objects["name"].ids()
    check_decoded(ids, source.name)
    scores = () if source.is_truth else (objects[name] for name in SCORES)
    return Annotations(
        source=source.name,
        images=_images(documents, names, source.extra_fields),
        classes=classes_of(ids),
        image=np.array(image, np.int32),
        label=label,
        shapes=_shapes(objects, source),
        flagged=(difficult := objects["difficult"].flags()),
        default_rules=IGNORE_DIFFICULT if difficult.any() else {},
        score=next((column.numbers() for column in scores if not column.is_empty().all()), None),
        fields=objects.filled(source.extra_fields),
        split=split,
    )


def _shapes(objects: Elements, source: Source) -> RawShapes:
    def numbers(keys: Sequence[str], rows: Any) -> Floats:
        return np.column_stack([objects[key].take(rows).numbers() for key in keys])

    is_rotated = np.array([bool(row.get(ROTATED_KEYS[0], "").strip()) for row in objects.rows], bool)
    turns = np.zeros(len(is_rotated))  # CVAT turns an upright box about its centre, by degrees clockwise
    if any("rotation" in row for row in objects.rows):
        turns = np.nan_to_num(objects["rotation"].numbers_or_nan())
    if not (is_turned := is_rotated | (turns % 180 > 0)).any():
        return RawShapes(numbers(CORNERS, slice(None)), "xyxy")
    check_geometry_chosen(objects.place(int(is_turned.argmax())), source)
    corners, values = np.zeros((len(is_rotated), 4)), np.zeros((len(is_rotated), 5))
    corners[~is_rotated] = numbers(CORNERS, ~is_rotated)
    values[:, :4] = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
    values[:, 4] = np.radians(turns)
    values[is_rotated] = numbers(ROTATED_KEYS, is_rotated)
    shapes = rotated_shapes(values, lambda row: f"{objects.place(row)}: the box", source)
    return replace(shapes, boxes=np.where(is_turned[:, None], shapes.boxes, corners))


def _images(documents: Elements, files: list[str], extra: tuple[str, ...]) -> Catalog:
    """An image goes by its label file's name. <filename> is often left over from before a renaming."""
    stems = [name[:-4] for name in files]
    written = documents["filename"].texts().tolist()
    names = written
    if without_suffixes(written) != stems:
        names = [name if name.rpartition(".")[0] == stem else stem for stem, name in zip(stems, written, strict=True)]
    sizes = {side: documents[f"size/{side}"].numbers_or_nan() for side in ("width", "height")}
    return Catalog(as_ids(stems), np.array(names, object), documents.filled(extra) | sizes)


def _image_set(folder: Path, source: Source) -> list[str] | None:
    """The images of the split. A devkit keeps all splits in one folder, so it must be told which."""
    split = source.options.get("split")
    if split is not None and Path(split).is_file():
        return read_image_list(Path(split))
    lists = folder.absolute().parent / IMAGE_SETS
    sets = [name[:-4] for name in entries(lists) if name.endswith(".txt")] if lists.is_dir() else []
    if split is not None and str(split) in sets:
        return read_image_list(lists / f"{split}.txt")
    main_sets = [name for name in sets if "_" not in name] or sets
    if split is None and len(main_sets) == 1 and "images_from" not in source.options:
        return read_image_list(lists / f"{main_sets[0]}.txt")
    if split == "all" or (split is None and (not main_sets or "images_from" in source.options)):
        return None if split is None else [name[:-4] for name in label_files(folder, ".xml", True)[1]]
    problem = "holds several splits" if split is None else f"has no split {str(split)!r}"
    raise InputError(
        f"{folder} {problem}. Pass --split with {listing([*main_sets, 'all'], 8)}, or a file of image names."
    )


def write(export: Export) -> Iterator[Note]:
    corners = [list(map(numeral, row)) for row in export.in_units(fractions=False).corners().tolist()]
    if isinstance(export.boxes, Predictions):
        export.write_folder(
            {"results/": ""} | results_by_class(export, export.boxes, corners, "comp4_det_test"), ".txt"
        )
    elif export.truth is not None:
        export.write_folder({"Annotations/": ""} | _annotations(export, export.truth, corners), ".xml")
        if export.truth.crowd.any():
            marked = counted(export.truth.crowd.sum(), "crowd region")
            yield Note("crowds-as-difficult", f"voc cannot hold crowds, so {marked} got the mark difficult.")
    yield from export.losses(holds=HOLDS)


def _text(name: str) -> str:
    if _NOT_IN_XML.search(name):
        raise InputError(f"XML cannot hold the name {excerpt(name)}, which has a control character.")
    return escape(name, quote=False)


def _annotations(export: Export, truth: GroundTruth, corners: list[list[str]]) -> dict[str, str]:
    classes = list(map(_text, truth.classes.labels()))
    rows = zip(truth.label.tolist(), (truth.flagged | truth.crowd).tolist(), corners, strict=True)
    objects = [OBJECT.format(classes[label], is_difficult, *box) for label, is_difficult, box in rows]
    texts = lines_by_group(objects, truth.image, len(truth.images))
    files = {}
    for stem, name, size, text in zip(
        export.stems(), file_names(truth.images), export.sizes().tolist(), texts, strict=True
    ):
        head = f"  <filename>{_text(name.rpartition('/')[2])}</filename>\n"
        head += SIZE.format(*map(numeral, size)) if size[0] > 0 else ""
        files[f"Annotations/{stem}.xml"] = f"<annotation>\n{head}{text}</annotation>\n"
    return files


FORMAT = Format(
    "voc", (UprightBoxes, RotatedBoxes), sniff, read, write, reads_folders=True, for_predictions="voc-results"
)
