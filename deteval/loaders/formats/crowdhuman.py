"""CrowdHuman's .odgt: JSON Lines with an image a line. The full-body boxes are read, and all are of one class."""

import re

from deteval.exceptions import InputError
from deteval.geometry.records import Field
from deteval.geometry.upright import UprightBoxes
from deteval.loaders.drawing import MALFORMED, AnnotationBuilder, malformed
from deteval.loaders.parsers.json import read_lines
from deteval.loaders.source import SWAPPED, Annotations, Format, Source, Verdict, certain, ruled_out

PERSON = "person"


def sniff(source: Source) -> Verdict:
    if source.head.startswith(b"{") and re.search(rb'"[gd]tboxes"\s*:', source.head):
        return certain('its lines have "gtboxes" or "dtboxes"')
    return ruled_out('it is not JSON Lines with "gtboxes" or "dtboxes"')


def read(source: Source) -> Annotations:
    key, box_key = ("gtboxes", "fbox") if source.is_truth else ("dtboxes", "box")
    names = "ID", key, "width", "height"
    records = read_lines([source.file], [Field(name, "other") for name in names], source.threads)
    builder = AnnotationBuilder(source, "xywh")
    builder.add_classes([PERSON])
    for number, (name, boxes, *size) in enumerate(zip(*(records[name] for name in names), strict=True), 1):
        place = f"{source.name}, record {number:,}"
        if name is None or boxes is None:
            raise InputError(f'{place} has no "ID".' if name is None else f'{place} has no "{key}". {SWAPPED}')
        try:
            builder.add_image(place, str(name), size[0], size[1], {})
            for box in boxes:
                left, top, width, height = map(float, box[box_key])
                extra = box.get("extra") or {}
                builder.add_box(PERSON, (left, top, width, height), box.get("score"), extra)
                if box.get("tag") == "mask" or extra.get("ignore"):
                    builder.mark_crowd()
        except MALFORMED as error:
            raise malformed(place, "CrowdHuman", error) from None
    return builder.annotations(lists_every_image=True)


FORMAT = Format("crowdhuman", (UprightBoxes,), sniff, read)
