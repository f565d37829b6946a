"""CVAT's XML, for images or for video. A box turns about its centre, by `rotation` degrees clockwise."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from unicodedata import normalize

import numpy as np

from deteval.exceptions import InputError, excerpt
from deteval.geometry.base import OUTLINE, ROTATED
from deteval.geometry.masks import Masks
from deteval.geometry.raster import LARGEST_PATCH, runs_of_patch
from deteval.geometry.rotated import RotatedBoxes
from deteval.geometry.upright import UprightBoxes
from deteval.loaders.drawing import MALFORMED, AnnotationBuilder, check_geometry_chosen, malformed, turned_corners
from deteval.loaders.parsers.text import TRUE_WORDS, as_ids, to_number, typed_texts
from deteval.loaders.parsers.xml import Element, attributes, check_decoded, children, stream_xml, tag_of, texts
from deteval.loaders.source import Annotations, Format, Source, Verdict, certain, ruled_out

POINTS_AND_LINES = ("polyline", "points", "cuboid", "skeleton")
LEVELS = ("task", "job", "project")  # what may have been exported

# Each image with its attributes and its shapes. A shape comes with its label if that is its track's.
Images = Iterator[tuple[Element, dict[str, str], Sequence[tuple[Element, str | None]]]]


def sniff(source: Source) -> Verdict:
    is_own = source.syntax == "xml" and re.search(rb"<annotations[\s>]", source.head)
    return certain("its root is <annotations>") if is_own else ruled_out("it is not XML with the root <annotations>")


def read(source: Source) -> Annotations:
    return stream_xml(source.name, "image", partial(_read_elements, source))


def _read_elements(source: Source, elements: Iterator[Element]) -> Annotations:
    builder, path, frames, has_images = AnnotationBuilder(source, "xyxy"), source.name, [], False
    try:
        for element, image, shapes in _images(elements, builder):
            builder.place = f"{path}, line {element.sourceline:,}"
            size = [to_number(image.get(side, ""), ".") for side in ("width", "height")]
            fields = {name: image.get(name.lower()) for name in source.extra_fields}
            builder.add_image(builder.place, normalize("NFC", image["name"].strip()), size[0], size[1], fields)
            if not (has_images := tag_of(element) == "image"):
                frames.append(image["frame"])
            for shape, label in shapes:
                builder.place = f"{path}, line {shape.sourceline:,}"
                _add_shape(builder, shape, label, size)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{builder.place}: {error}.") from None
    except MALFORMED as error:
        raise malformed(builder.place, "CVAT", error) from None
    found = builder.annotations(lists_every_image=has_images, typed=typed_texts)
    check_decoded([*found.classes.ids, *found.images.ids], path)
    return replace(found, images=replace(found.images, ids=as_ids(frames)), first_frame=0) if frames else found


def _images(elements: Iterator[Element], builder: AnnotationBuilder) -> Images:
    """The images as they are parsed, or else the frames of the tracks."""
    has_images = False
    for element in elements:
        root = element if element.getparent() is None else element.getparent()
        if tag_of(root) != "annotations":
            raise InputError(f"{builder.source.name} is not a CVAT file: its root is not <annotations>.")
        if element is root or not has_images:
            declared = (name for level in LEVELS for name in children(root, "meta", level, "labels", "label", "name"))
            builder.add_classes(filter(None, (_label(name.text or "") for name in declared)))
        for image in children(root, "image") if element is root else [element]:  # the root keeps any in capitals
            has_images = True
            yield image, attributes(image), [(shape, None) for shape in image]
    if not has_images:
        yield from _frames(root, builder)


def _frames(root: Element, builder: AnnotationBuilder) -> Images:
    """Frames go by their numbers, and by the names that CVAT gives their image files."""
    sizes = [*children(root, "meta", "original_size"), *children(root, "meta", "task", "original_size")]
    size = texts(sizes[0]) if sizes else {}
    by_frame = defaultdict(list)
    for track in children(root, "track"):
        for shape in track:
            builder.place = f"{builder.source.name}, line {shape.sourceline:,}"
            if tag_of(shape) in ("box", "polygon", "mask", "ellipse", *POINTS_AND_LINES):
                by_frame[int(_number(attributes(shape), "frame"))].append((shape, attributes(track)["label"]))
    for frame, shapes in by_frame.items():
        shown = [
            each for each in shapes if attributes(each[0]).get("outside", "").strip().lower() not in ("1", *TRUE_WORDS)
        ]
        yield shapes[0][0], {**size, "frame": str(frame), "name": f"frame_{frame:06}"}, shown


def _label(text: str) -> str:
    return normalize("NFC", text.strip())


def _number(given: Mapping[str, str], name: str) -> float:
    if not given.get(name):
        raise ValueError(f'"{name}" is missing')
    if not math.isfinite(number := to_number(given[name], None)):
        raise ValueError(f'"{name}" is {excerpt(given[name])}, expected a finite number')
    return number


def _numbers(given: Mapping[str, str], name: str) -> list[float]:
    words = given.get(name, "").replace(";", " ").replace(",", " ").split()
    return [_number({name: word}, name) for word in words or [""]]


def _add_shape(builder: AnnotationBuilder, shape: Element, label: str | None, size: Sequence[float]) -> None:
    kind, given, source = tag_of(shape), attributes(shape), builder.source
    if kind in POINTS_AND_LINES or kind == "ellipse":
        builder.add_other(kind * (kind == "ellipse"))
    if kind not in ("box", "polygon", "mask"):
        return
    label = _label(given["label"] if label is None else label)
    nested = {attributes(each).get("name"): each.text or "" for each in shape if tag_of(each) == "attribute"}
    wanted = source.extra_fields if source.is_truth else (*source.extra_fields, "score", "confidence")
    fields = {name: nested.get(name, given.get(name.lower())) for name in wanted}
    score = None if source.is_truth else fields["score"] or fields["confidence"]
    about = score and _number({"score": score}, "score"), fields
    group = given["group_id"] if "group_id" in given and to_number(given["group_id"], ".") > 0 else None
    if kind == "mask":
        left, top, width, height = (_number(given, name) for name in ("left", "top", "width", "height"))
        builder.add_bitmap(label, (left, top, left + width, top + height), partial(_runs, given, size), *about)
    elif kind == "polygon":
        if len(numbers := _numbers(given, "points")) % 2:
            raise ValueError('"points" is not a list of x,y pairs')
        builder.add_points(label, OUTLINE, list(zip(numbers[::2], numbers[1::2], strict=True)), *about, group)
    else:
        left, top, right, bottom = (_number(given, name) for name in ("xtl", "ytl", "xbr", "ybr"))
        angle = _number(given, "rotation") if given.get("rotation") else None
        if angle is None or not (angle % 180 or builder.geometry.takes_angles):
            builder.add_box(label, (left, top, right, bottom), *about, group)
            return
        check_geometry_chosen(builder.place, source, angle)
        x, y = (right - left) / 2, (bottom - top) / 2
        corners = turned_corners(((left + right) / 2, (top + bottom) / 2), [(-x, -y), (x, -y), (x, y), (-x, y)], angle)
        builder.add_points(label, ROTATED, corners, *about, group)


def _runs(given: Mapping[str, str], size: Sequence[float]) -> dict[str, object]:
    """A mask's run lengths go row by row through its own box, and begin with the background."""
    runs, patch = (
        np.array(_numbers(given, "rle")),
        [_number(given, name) for name in ("left", "top", "width", "height")],
    )
    if not (size[0] > 0 and size[1] > 0):
        raise ValueError('"rle" belongs to an image without a "width" and a "height"')
    if patch[2] * patch[3] > LARGEST_PATCH:
        raise ValueError(f'"rle" spans {patch[2]:g} x {patch[3]:g} pixels; the limit is {LARGEST_PATCH:,}')
    are_whole = not (runs % 1).any() and not any(each % 1 for each in patch) and min(runs.min(), *patch[2:]) >= 0
    if not are_whole or sum(runs.tolist()) != patch[2] * patch[3]:
        raise ValueError(f'"rle" does not fill the mask\'s {patch[2]:g} x {patch[3]:g} pixels')
    left, top, width, height = map(int, patch)
    pixels = (np.arange(len(runs)) % 2 == 1).repeat(runs.astype(np.intp)).reshape(height, width)
    return runs_of_patch(pixels, left, top, *map(int, size))


FORMAT = Format("cvat", (UprightBoxes, Masks, RotatedBoxes), sniff, read)
