"""LabelMe: one JSON file for each image."""

import io
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from deteval._system.limits import check_json_depth
from deteval.exceptions import excerpt
from deteval.geometry.base import BOX, OUTLINE, ROTATED
from deteval.geometry.masks import Masks
from deteval.geometry.raster import LARGEST_PATCH, runs_of_patch
from deteval.geometry.rotated import RotatedBoxes
from deteval.geometry.upright import UprightBoxes
from deteval.loaders.drawing import MALFORMED, AnnotationBuilder, malformed
from deteval.loaders.folders import label_files
from deteval.loaders.parsers.files import read_files
from deteval.loaders.parsers.json import read_json
from deteval.loaders.source import Annotations, Format, Source, Verdict, certain, ruled_out

OTHER_SHAPES = ("point", "points", "line", "linestrip", "cuboid")
KINDS = {"rectangle": BOX, "rotation": ROTATED, "oriented_rectangle": ROTATED, "polygon": OUTLINE}
IGNORE = "__ignore__"  # the label that LabelMe's own converters pass over
CIRCLE_POINTS = 128  # a multiple of four, so that the box around them is the circle's
FILES_AT_ONCE = 32


def sniff(source: Source) -> Verdict:
    if isinstance(source.given, Mapping) and "shapes" in source.given:
        return certain('it has "shapes"')
    if source.syntax == "json" and any(
        head[:1] == b"{" and (b'"shapes":' in head or b'"imagePath"' in head) for head in source.heads
    ):
        return certain('it has "shapes" or an "imagePath"')
    return ruled_out('it is not a JSON object with "shapes"')


def read(source: Source) -> Annotations:
    builder = AnnotationBuilder(source, "xyxy")
    if isinstance(source.given, Mapping):
        _add(builder, source.given, source.role, None)
        return replace(builder.annotations(lists_every_image=False), ignore_class=IGNORE)
    folder, names = label_files(source.path, ".json", source.is_truth)
    for name, content in zip(names, _contents(folder, names), strict=True):
        check_json_depth(content, f"{folder}/{name}")
        try:
            document = json.loads(content)
        except ValueError:
            document = read_json(f"{folder}/{name}")  # which says what is wrong
        _add(builder, document, f"{folder}/{name}", name[:-5])
    return replace(builder.annotations(lists_every_image=False), ignore_class=IGNORE)


def _contents(folder: str, names: list[str]) -> Iterator[bytes]:
    """A few files at a time, since each may hold its whole image."""
    for first in range(0, len(names), FILES_AT_ONCE):
        files = read_files(folder, names[first : first + FILES_AT_ONCE], b" ", 1)
        yield from map(files.content, range(len(files.names)))


def _add(builder: AnnotationBuilder, document: Any, place: str, stem: str | None) -> None:
    """An image goes by its label file's name, since "imagePath" is not updated when files are renamed."""
    has_extras = bool(builder.source.extra_fields)
    try:
        written = str(document.get("imagePath") or "").replace("\\", "/").rpartition("/")[2]
        name = written if stem is None or written.rpartition(".")[0] == stem else stem
        shapes = document["shapes"]
        builder.add_image(
            place, name, document.get("imageWidth"), document.get("imageHeight"), _own(document) if has_extras else {}
        )
        for shape in shapes:
            kind, points = (shape.get("shape_type") or "polygon").strip().lower(), shape["points"]
            about = shape.get("score"), _own(shape) if has_extras else shape
            if kind == "rectangle" and len(points) == 2:
                (x1, y1), (x2, y2) = points
                x1, y1, x2, y2 = float(x1), float(y1), float(x2), float(y2)
                if x1 <= x2 and y1 <= y2:  # unless it was dragged the other way
                    builder.add_box(shape["label"], (x1, y1, x2, y2), *about, shape.get("group_id"))
                    continue
                points = (x1, y1), (x2, y1), (x2, y2), (x1, y2)
            if kind in KINDS:
                builder.add_points(shape["label"], KINDS[kind], points, *about, shape.get("group_id"))
            elif kind == "circle":
                builder.check_regions_fit(kind)
                builder.add_points(shape["label"], OUTLINE, _circle(points), *about, shape.get("group_id"))
            elif kind == "mask":
                (x1, y1), (x2, y2) = points  # its first and its last pixel
                builder.add_bitmap(shape["label"], (x1, y1, x2 + 1, y2 + 1), partial(_painted, shape, document), *about)
            elif kind in OTHER_SHAPES:
                builder.add_other()
            else:
                raise ValueError(f"there is no shape_type {excerpt(kind)}")
    except MALFORMED as error:
        raise malformed(place, "LabelMe", error) from None


def _own(record: Mapping[str, Any]) -> Mapping[str, Any]:
    return {**record, **(record.get("flags") or {})}


def _circle(points: Any) -> list[list[float]]:
    turns = np.arange(CIRCLE_POINTS) * (2 * math.pi / CIRCLE_POINTS)
    ring: list[list[float]] = (
        points[0] + math.dist(*points) * np.column_stack([np.cos(turns), np.sin(turns)])
    ).tolist()
    return ring


def _painted(shape: Mapping[str, Any], document: Mapping[str, Any]) -> Mapping[str, Any]:
    """A PNG image, which begins at the shape's first point."""
    import base64

    from PIL.PngImagePlugin import PngImageFile

    try:
        png = PngImageFile(io.BytesIO(base64.b64decode(shape["mask"])))
        if png.width * png.height > LARGEST_PATCH:
            raise ValueError(f'a "mask" has over {LARGEST_PATCH:,} pixels')
        patch = np.asarray(png.convert("L")) > 0
    except (OSError, SyntaxError):
        raise ValueError('a "mask" is no PNG image') from None
    left, top = map(int, shape["points"][0])
    return runs_of_patch(patch, left, top, int(document["imageWidth"]), int(document["imageHeight"]))


FORMAT = Format("labelme", (UprightBoxes, Masks, RotatedBoxes), sniff, read, reads_folders=True)
