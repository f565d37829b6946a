"""BDD100K's JSON, which is Scalabel's: a list of frames, each with its "labels". Corners are kept as written."""

from collections.abc import Mapping

from deteval.exceptions import InputError
from deteval.geometry.upright import UprightBoxes
from deteval.loaders.drawing import MALFORMED, AnnotationBuilder, malformed
from deteval.loaders.parsers.json import read_json
from deteval.loaders.source import Annotations, Format, Source, Verdict, certain, ruled_out


def sniff(source: Source) -> Verdict:
    given = source.given
    first = given[:100] if isinstance(given, list | tuple) else ()
    has_labels = any(isinstance(frame, Mapping) and "name" in frame and "labels" in frame for frame in first)
    if has_labels or (source.syntax == "json" and b'"box2d"' in source.head):
        return certain('its frames have "labels" with a "box2d"')
    return ruled_out('it is not JSON with "box2d"')


def read(source: Source) -> Annotations:
    document = read_json(source.file) if source.is_path else source.given
    frames = document.get("frames") if isinstance(document, Mapping) else document
    if not isinstance(frames, list | tuple):
        raise InputError(f'{source.name} is not as BDD100K writes it: expected a list of frames, or "frames".')
    builder = AnnotationBuilder(source, "xyxy")
    for number, frame in enumerate(frames, 1):
        place = f"{source.name}, frame {number:,}"
        try:
            if "box2d" in frame:
                raise ValueError('a "box2d" belongs in the "labels" of its frame')
            size = frame.get("size") or {}
            about = {**frame, **(frame.get("attributes") or {})}
            builder.add_image(place, str(frame["name"]), size.get("width"), size.get("height"), about)
            for label in frame.get("labels") or ():
                if not (box := label.get("box2d")):  # a lane or a drivable area
                    builder.add_other()
                    continue
                attributes = label.get("attributes") or {}
                left, top, right, bottom = (float(box[key]) for key in ("x1", "y1", "x2", "y2"))
                builder.add_box(label["category"], (left, top, right, bottom), label.get("score"), attributes)
                if attributes.get("crowd") or attributes.get("ignored"):
                    builder.mark_crowd()
        except MALFORMED as error:
            raise malformed(place, "BDD100K", error) from None
    return builder.annotations(lists_every_image=True)


FORMAT = Format("bdd100k", (UprightBoxes,), sniff, read)
