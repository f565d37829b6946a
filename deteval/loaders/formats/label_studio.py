"""Label Studio's JSON and JSON-MIN exports: a list of tasks, whose boxes are percentages of the image."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from deteval.exceptions import InputError, listing
from deteval.geometry.base import OUTLINE, ROTATED
from deteval.geometry.masks import Masks
from deteval.geometry.rotated import RotatedBoxes
from deteval.geometry.upright import UprightBoxes
from deteval.loaders.drawing import MALFORMED, AnnotationBuilder, check_geometry_chosen, malformed, turned_corners
from deteval.loaders.folders import IMAGE_SUFFIXES
from deteval.loaders.parsers.json import read_json
from deteval.loaders.source import Annotations, Format, Source, Verdict, certain, ruled_out
from deteval.notes import Note

_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_TASK_KEY = re.compile(rb'"(?:result|data|annotation_id|original_width|[a-z]+labels)"')
# By a key of the region: what a message calls it. A keypoint is no region, so leaving it out harms no score.
OTHER_SHAPES = {"keypointlabels": "", "brushlabels": "brushlabels", "rle": "brush", "ellipselabels": "ellipselabels"}
OTHER_SHAPES |= {"radiusX": "ellipse", "imageDataURL": "bitmask", "vertices": "vector"}
Region = dict[str, Any]


def sniff(source: Source) -> Verdict:
    given, head = source.given, source.head
    if isinstance(given, list | tuple):
        is_tasks = bool(given) and isinstance(given[0], Mapping) and "data" in given[0] and "image_id" not in given[0]
    else:
        is_other = b'"image_id"' in head or b'"box2d"' in head
        is_tasks = head.startswith(b"[") and not is_other and bool(_TASK_KEY.search(head))
    return certain("it is a list of tasks") if is_tasks else ruled_out("it is not a JSON list of tasks")


def read(source: Source) -> Annotations:
    name, tasks = source.name, read_json(source.file) if source.is_path else source.given
    if not isinstance(tasks, list | tuple):
        raise InputError(f"{name} is not a Label Studio export, which is a list of tasks.")
    builder, unanswered, contested = AnnotationBuilder(source, "xywh-normalised"), [], []
    chosen: dict[str, tuple[str, Any, list[Region]]] = {}
    updates: dict[str, str] = {}  # JSON-MIN lists each answer as a task of its own
    for number, task in enumerate(tasks, 1):
        place = f"{name}, task {number:,}"
        try:
            data = task.get("data", task)
            address, answers = _address(data), _answers(task, source.is_truth)
            if len(answers) > 1 or (answers and address in chosen):
                contested.append(_file_name(address))
            if not answers:
                unanswered.append(address)
            elif (updated := str(task.get("updated_at") or "")) >= updates.setdefault(address, updated):
                chosen[address], updates[address] = (place, data, answers[-1]), updated
        except MALFORMED as error:
            raise malformed(place, "Label Studio", error) from None
    names = _names(list(dict.fromkeys([*chosen, *unanswered])))
    unanswered = names[len(chosen) :]
    for image, (place, data, regions) in zip(names, chosen.values(), strict=False):
        try:
            _add(builder, place, image, data, regions)
        except MALFORMED as error:
            raise malformed(place, "Label Studio", error) from None
    if unanswered and not chosen:
        raise InputError(f'No task of {name} has any "{"annotations" if source.is_truth else "predictions"}".')
    found = builder.annotations(lists_every_image=True)
    notes = list(found.notes)
    if contested:
        notes.append(Note("several-answers", source=name, images=contested))
    if unanswered and source.is_truth:
        notes.append(Note("unlabelled-tasks", source=name, images=unanswered))
    return replace(found, notes=tuple(notes), unlabelled_images=tuple(unanswered))


def _address(data: Mapping[str, Any]) -> str:
    texts = [value for value in data.values() if isinstance(value, str)]
    images = (text for text in texts if _file_name(text).lower().endswith(IMAGE_SUFFIXES))
    return str(data.get("image") or next(images, None) or data["image"])


def _file_name(address: str) -> str:
    parts = urlsplit(address)
    return parse_qs(parts.query).get("d", [unquote(parts.path)])[0].replace("\\", "/").rpartition("/")[2]


def _names(addresses: list[str]) -> list[str]:
    """The images' own names, without the prefix that an upload gets, as far as those are distinct."""
    names = list(map(_file_name, addresses))
    plain = [
        _UPLOAD_PREFIX.sub("", name) if "/upload/" in address else name
        for name, address in zip(names, addresses, strict=True)
    ]
    return next(
        choice for choice in (plain, names, list(map(unquote, addresses)), addresses) if len(set(choice)) == len(choice)
    )


def _answers(task: Mapping[str, Any], is_truth: bool) -> list[list[Region]]:
    """The regions of each answer to a task. The answer that counts is last."""
    if "data" not in task:  # JSON-MIN
        lists = [value for value in task.values() if isinstance(value, list)]
        regions = [region for regions in lists for region in regions if isinstance(region, dict)]
        return [regions] if regions or task.get("annotation_id", True) not in (None, "") else []
    answers = task.get("annotations", task.get("completions")) if is_truth else task.get("predictions")
    if not is_truth and any(isinstance(answer, int) for answer in answers or ()):
        raise ValueError('its "predictions" are only ids. Export a snapshot, with the predictions included')
    kept = [answer for answer in answers or () if not answer.get("was_cancelled")]
    kept.sort(key=lambda answer: (bool(answer.get("ground_truth")), str(answer.get("updated_at") or "")))
    return [_regions(answer) for answer in kept]


def _regions(answer: Mapping[str, Any]) -> list[Region]:
    """Results with one id describe one region: its shape, its label, and any choices made about it."""
    regions: dict[Any, Region] = {}
    for number, result in enumerate(answer["result"]):
        value = result.get("value") or {}
        region = regions.setdefault(
            (result.get("id") or number, value.get("x"), value.get("y")), {"score": answer.get("score")}
        )
        region |= {key: item for key, item in result.items() if key != "value"} | value
        if value.get("choices"):
            region[result["from_name"]] = value["choices"][0]
    return list(regions.values())


def _add(builder: AnnotationBuilder, place: str, name: str, data: Mapping[str, Any], regions: list[Region]) -> None:
    sized = next((region for region in regions if region.get("original_width")), {})
    targets = {str(region["to_name"]) for region in regions if "to_name" in region and "original_width" in region}
    if len(targets) > 1:
        raise InputError(f"{place} has shapes on several images ({listing(sorted(targets))}). Give each image a task.")
    about_image = {
        key: value
        for region in regions
        if "x" not in region and "points" not in region
        for key, value in region.items()
    }
    builder.add_image(place, name, sized.get("original_width"), sized.get("original_height"), {**about_image, **data})
    for region in regions:
        if kind := next((kind for kind in OTHER_SHAPES if kind in region), None):
            builder.add_other(OTHER_SHAPES[kind])
        elif "points" in region or "x" in region:
            for label in region.get("rectanglelabels") or region.get("polygonlabels") or region["labels"]:
                _add_region(builder, label, region, sized)


def _add_region(builder: AnnotationBuilder, label: str, region: Region, sized: Region) -> None:
    if "points" in region:
        points = [(float(x) / 100, float(y) / 100) for x, y in region["points"]]
        builder.add_points(label, OUTLINE, points, region.get("score"), region)
        return
    x, y, width, height = (float(region[name]) / 100 for name in ("x", "y", "width", "height"))
    angle = float(region.get("rotation") or 0) % 360
    if not angle and builder.geometry.needs_only_boxes:
        box = x + min(width, 0), y + min(height, 0), abs(width), abs(height)  # it may be dragged up or to the left
        builder.add_box(label, box, region.get("score"), region)
        return
    check_geometry_chosen(builder.place, builder.source, angle)
    # It turns clockwise about its first corner, in pixels, and so its fractions depend on the image's proportions.
    aspect = float(sized["original_width"]) / float(sized["original_height"]) if angle else 1
    points = turned_corners((x, y), [(0, 0), (width, 0), (width, height), (0, height)], angle, aspect)
    builder.add_points(label, ROTATED, points, region.get("score"), region)


FORMAT = Format("label-studio", (UprightBoxes, Masks, RotatedBoxes), sniff, read)
