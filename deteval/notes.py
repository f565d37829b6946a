"""Notes: what a reader of the numbers should know. A note is a code and its facts, and is worded when it is shown."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from deteval.exceptions import counted, excerpt, listing

AREA_ADVICE = 'OKS scales with "area", so give the square pixels of each object, or leave it out to go by its box.'


class Place(NamedTuple):
    """The first row that a note is about. Without the boxes, only its image is known."""

    image: Any
    source: str = ""
    record: int = 0

    def __str__(self) -> str:
        return f"{self.source}, record {self.record:,}, " * bool(self.record) + f"image {excerpt(self.image)}"


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Note:
    """Something that a reader of the numbers should know.

    Attributes:
        code: A stable name for this kind of note.
        facts: The counts, names and places that `message` is worded from. A note read from a file has none.
    """

    code: str
    facts: Mapping[str, Any]
    text: str | None  # the message, if it was given in words

    def __init__(self, code: str, message: str | None = None, **facts: Any) -> None:
        vars(self).update(code=code, facts=facts, text=message)

    @property
    def message(self) -> str:
        """The note in words."""
        return WORDING[self.code](**self.facts) if self.text is None else self.text

    @property
    def counts(self) -> dict[str, int]:
        """The facts that are whole numbers."""
        return {name: int(value) for name, value in self.facts.items() if type(value) is int}

    def to_dict(self) -> dict[str, str]:
        return {"code": self.code, "message": self.message}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Note) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash((self.code, self.message))

    def __repr__(self) -> str:
        return f"Note(code={self.code!r}, message={self.message!r})"


def summed_notes(notes: Iterable[Note]) -> list[Note]:
    """The notes on parts of one data set, as notes on the whole: counts add up, and the earliest record is named."""
    alike = defaultdict(list)
    for note in notes:
        alike[note.code, note.facts.get("noun")].append(note)
    summed = []
    for same in alike.values():
        first = min(same, key=lambda note: getattr(note.facts.get("first"), "record", 0))
        total = {"count": sum(note.facts["count"] for note in same)} if "count" in first.facts else {}
        summed.append(Note(first.code, first.text, **{**first.facts, **total}))
    return summed


def merged_notes(by_model: Mapping[str, Sequence[Note]]) -> list[Note]:
    """A note that every model has is given once, and any other with its model's name."""
    first, *others = by_model.values()
    shared = [note for note in first if all(note in notes for notes in others)]
    return shared + [
        Note(note.code, f"{name}: {note.message}")
        for name, notes in by_model.items()
        for note in dict.fromkeys(notes)
        if note not in shared
    ]


def _subset(source: str = "", classes: Sequence[str] = (), **counts: int) -> str:
    parts = []
    if "images" in counts:
        parts.append(f"{counts['images']:,} of {counted(counts['all_images'], 'image')}")
    if classes:
        parts.append(f"{len(classes):,} of {counted(counts['all_classes'], 'class')} ({listing(classes)})")
    return f"Scored only {' and '.join(parts)}" + (f" of {source}: those that were seen." if source else ".")


def _contradictory_area(count: int, first: Place, shape: str, is_measured_by_area: bool, example: str) -> str:
    if is_measured_by_area:
        return f"The truth gives {counted(count, shape)} next to no area (first: {first}). {AREA_ADVICE}"
    return (
        f'The "area" of {counted(count, "object")} contradicts the box (first: {first}{example}). The size ranges go '
        f'by "area"; correct it, or leave it out to have the {shape}\'s own.'
    )


def _normalised_boxes(distorts: bool) -> str:
    if distorts:
        return (
            "The coordinates are fractions of the image, not pixels. Unless the images are square, that distorts "
            "angles and distances, and may change mAP. Give pixels."
        )
    return "The boxes are fractions of the image, not pixels. mAP is unaffected, but the size ranges mean nothing."


WORDING: dict[str, Callable[..., str]] = {
    # On reading.
    "annotation-id-zero": lambda source: (
        f"{source} has an annotation with id 0. pycocotools scores a detection of that object as a false positive, "
        "so its numbers will differ."
    ),
    "annotation-id-repeated": lambda source, ids: (
        f"{source} repeats annotation ids ({listing(ids)}). pycocotools keeps only one object for each id, so its "
        "numbers will differ."
    ),
    "unlisted-annotations": lambda source, count, record: (
        f"As in pycocotools, {counted(count, 'annotation')} of {source} did not count, for an image or category that "
        f"the file does not list (first: record {record:,})."
    ),
    "outlines-as-boxes": lambda source, count: (
        f"{source} has {counted(count, 'outline')}. Each counts as the upright box around it."
    ),
    "boxes-as-masks": lambda source, count: (
        f"{source} has {counted(count, 'box')} among its masks. Each counts as the mask that fills it."
    ),
    "shapes-left-out": lambda source, count, kind: f"{source} has {counted(count, kind)}, left out of the score.",
    "ignore-regions": lambda source, count: (
        f"{source} has {counted(count, 'region')} to ignore. Each counts as a crowd of every class."
    ),
    "placeholder-boxes": lambda source, count: (
        f"{source} has {counted(count, 'box')} of four zeros. Each only marks its image as background."
    ),
    "predictions-on-unlabelled": lambda source, count: (
        f"Left out {counted(count, 'prediction')} on images that nobody labelled in {source}."
    ),
    "several-answers": lambda source, images: (
        f"{source} has several answers for {counted(len(images), 'image')} ({listing(images, 3)}). The one marked as "
        "ground truth counts, or else the latest."
    ),
    "unlabelled-tasks": lambda source, images: (
        f"{source} has {counted(len(images), 'task')} that nobody labelled, left out: {listing(images, 3)}."
    ),
    "class-names": lambda source, path: (
        f"The class numbers of {source} were named from {path}; --names gives other names."
    ),
    "class-spellings": lambda source, names: (
        f"{source} spells a class in several ways, which count as one: {listing(names)}."
    ),
    "image-spellings": lambda source, names: (
        f"{source} has images that differ only in letter case, and count apart: {listing(names)}."
    ),
    "labels-without-image": lambda source, origin, images: (
        f"{source} has labels for {counted(len(images), 'image')} that {origin} lacks, and they were left out: "
        f"{listing(images)}."
    ),
    # On joining and preparing.
    "background-images": lambda source, images: (
        f"{source} has no labels for {counted(len(images), 'image')} with predictions: {listing(images)}. They count "
        "as background, where every detection is a false positive."
    ),
    "unknown-class": lambda source, count, classes: (
        f"{source} does not list the class of {counted(count, 'prediction')}: {listing(classes)}. Only class-agnostic "
        "scoring counts them."
    ),
    "already-expanded": lambda source: f"{source} already has each box under its ancestors; none was added.",
    "subset": _subset,
    # On single boxes.
    "negative-size": lambda count, noun, first: (
        f"A negative width or height keeps {counted(count, noun)} from overlapping anything (first: {first}). Check "
        "the order of the corners."
    ),
    "repeated-predictions": lambda count, first: (
        f"Exact repeats of other predictions are scored as further detections: {count:,} of them (first: {first}). "
        "A padded distributed sampler writes such repeats; remove them."
    ),
    "repeated-objects": lambda count, shape, first: (
        f"The truth lists {counted(count, 'object')} again, with the same image, class and {shape} (first: {first}). "
        "Each copy has to be found by a detection of its own; remove them."
    ),
    "contradictory-area": _contradictory_area,
    "scores-out-of-range": lambda: (
        "precision and recall are read at scores from 0 to 1, and some lie outside. mAP is unaffected."
    ),
    "flagged-objects": lambda count: (
        f'This protocol counts objects marked "ignore" or "difficult" like any other ({count:,} here). To ignore '
        'them pass --flagged ignore (flagged="ignore"), or their benchmark\'s --protocol, such as voc07.'
    ),
    "normalised-boxes": _normalised_boxes,
    "low-coverage": lambda count, with_objects, images: (
        f"{count:,} of the {counted(with_objects, 'image')} with objects have no prediction "
        f"({listing(images, most=3)}), so their objects count as missed. If the detector ran on only some images, "
        "score those with --image-ids (image_ids=...)."
    ),
    # On the protocol and the curves.
    "changed-protocol": lambda preset, rules: (
        f"These rules differ from those of {preset}: {', '.join(rules)}. The numbers are not comparable with its "
        "leaderboard's."
    ),
    "openimages-without-labels": lambda: (
        "Without verified image labels this is Open Images' earlier (V2) metric: every class is scored in every "
        "image, and group-of boxes are ignored. The challenge's metric needs --verified-labels."
    ),
    "no-objects": lambda: "The truth has no object to find, so every metric is undefined.",
    "no-predictions": lambda: "There are no predictions, so every metric is 0.",
    "class-without-objects": lambda count, classes: (
        f"mAP leaves out {counted(count, 'prediction')} of {counted(len(classes), 'class')} with no object to find: "
        f"{listing(classes)}."
    ),
    "capped": lambda count, cap, scope, mean_ap, uncapped: (
        f"The cap of {cap} for each {scope.replace('-', ' ')} leaves out {counted(count, 'detection')}. mAP is "
        f"{mean_ap:.3f} with it and {uncapped:.3f} without (--caps none)."
    ),
    "tied-scores": lambda mean_ap, reversed_map: (
        f"The order of tied scores decides the value: mAP is {mean_ap:.3f}, and {reversed_map:.3f} with the ties "
        "ranked the other way. Save the scores with more digits."
    ),
}
