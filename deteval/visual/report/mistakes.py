"""The report's gallery: choose the mistakes to show, and crop their images."""

import base64
import io
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from deteval._system.arrays import Floats
from deteval._system.parallel import run_all
from deteval.analysis.breakdown import KINDS, MISSED
from deteval.analysis.compare import Comparison
from deteval.engine.result import Result
from deteval.geometry.base import Outline
from deteval.loaders.ids import file_names
from deteval.loaders.image_files import quiet_decoding
from deteval.output.table import shown
from deteval.visual.photos import Photo, Photos
from deteval.visual.report.study import NAME_LENGTH, Study
from deteval.visual.style import class_names, shortened, without_own_folders

NOT_FOUND = len(KINDS)  # an object whose detection is misplaced, misnamed or too weak
KIND_NAMES = (*KINDS, "not found")
NO_CELL = -2  # in place of a label; the background is -1
# How many cards of a kind, and of a cell of the matrix, are chosen for each one of a class.
KIND_SHARE, CELL_SHARE = 8, 2
MASK_CELLS = 64

SIZE = np.array([240, 180])
VIEW = 2 * SIZE  # the units of the shapes that the page draws over a crop
CONTEXT = 1.5  # how much wider a crop is than its boxes
MIN_WIDTH = 72  # of the image's pixels: a tighter crop would be a blur
BACKDROP = "#2b2f36"
QUALITIES = (75, 55, 35, 15, 1)  # a busy crop is coarsened until it fits
CROP_BYTES = 11_000  # as text in the page


class Card(NamedTuple):
    """One mistake. `facts` go to the page as they are."""

    image: int
    outlines: dict[str, Outline]  # of its "detection", its "object" or both
    facts: dict[str, Any]


def worst_mistakes(study: Study, is_usable: NDArray[np.bool_], most: int) -> list[Card]:
    """At most so many, from the images that are usable, those that are most worth the room first.

    The worst false positive has the highest score, and the worst missed object is the largest.
    """
    (truth, predictions), errors = study.result.inputs, study.breakdown.errors
    scores = predictions.score[errors.rows]
    is_wrong = study.breakdown.outcomes.false_positive[errors.rows] & is_usable[predictions.image[errors.rows]]
    is_offered = is_wrong & (scores >= study.score)
    for kind in range(MISSED):  # a kind's cost counts every score, so even weak ones need examples
        of_kind = np.flatnonzero(is_wrong & (errors.kinds == kind))
        if len(of_kind) > (some := 3 * KIND_SHARE):
            of_kind = of_kind[np.argpartition(-scores[of_kind], some)[:some]]
        is_offered[of_kind] = True
    wrong = np.flatnonzero(is_offered)
    wrong = wrong[np.argsort(-scores[wrong], kind="stable")]
    lost = np.flatnonzero(study.outcomes.is_lost & is_usable[truth.image])
    lost = lost[np.argsort(-truth.area[lost], kind="stable")]

    rows, objects = np.r_[errors.rows[wrong], np.full(len(lost), -1)], np.r_[errors.objects[wrong], lost]
    kinds = np.r_[errors.kinds[wrong], np.where(np.isin(lost, errors.missed), MISSED, NOT_FOUND)]
    labels = np.r_[study.result.matches.label[rows[: len(wrong)]], study.result.matches.object_label[lost]]
    true, predicted = _cells(study, errors.rows[wrong], lost)
    in_kind = _turn(kinds)
    turns = np.minimum(in_kind / KIND_SHARE, _turn(labels) + 0.9)
    if study.matrix:
        in_matrix = np.append(study.matrix[0][:-1], -1)
        is_shown = np.isin(true, in_matrix) & np.isin(predicted, in_matrix)
        in_cell = _turn((true + 2) * (len(study.names) + 2) + predicted) / CELL_SHARE
        turns = np.where(is_shown, np.minimum(turns, in_cell), turns)

    names, cards = class_names(predictions.classes, NAME_LENGTH), []
    for place in np.argsort(turns, kind="stable")[:most].tolist():
        row, target, is_detection = rows[place], objects[place], place < len(wrong)
        facts: dict[str, Any] = {"kind": KIND_NAMES[kinds[place]], "cell": [int(true[place]), int(predicted[place])]}
        facts |= {"order": place, "turn": int(in_kind[place])}
        facts["labels"] = [int(labels[place]), *study.result.matches.object_label[target : target + 1].tolist()]
        if is_detection:
            facts |= {"name": names[predictions.label[row]], "score": shown(float(predictions.score[row]))}
            if target >= 0:
                facts |= {"on": names[truth.label[target]], "overlap": f"{errors.overlaps[wrong[place]]:.2f}"}
        else:
            facts["name"] = names[truth.label[target]]
        image = int(predictions.image[row] if is_detection else truth.image[target])
        cards.append(Card(image, _outlines(study.result, row, target), facts))
    return cards


def lost_objects(baseline: Study, comparison: Comparison, is_usable: NDArray[np.bool_], most: int) -> list[Card]:
    """The objects that the baseline finds and the candidate does not, those that it was surest of first."""
    truth, table = baseline.result.inputs.truth, comparison.changes.objects
    table = table.take((table["change"] == "lost") & is_usable[truth.image[table["object_row"]]]).take(slice(most))
    names = class_names(truth.classes, NAME_LENGTH)
    return [
        Card(
            int(truth.image[row]),
            _outlines(baseline.result, -1, row),
            {"kind": "lost", "name": names[truth.label[row]], "was": shown(score)},
        )
        for row, score in zip(table["object_row"].tolist(), table["score"].tolist(), strict=True)
    ]


def _outlines(result: Result, detection: int, target: int) -> dict[str, Outline]:
    """Either row may be -1."""
    sides = {"detection": (result.inputs.predictions, detection), "object": (result.inputs.truth, target)}
    return {
        role: side.outlines(np.array([row]), result.protocol, MASK_CELLS)[0]
        for role, (side, row) in sides.items()
        if row >= 0
    }


def _cells(study: Study, rows: NDArray[Any], objects: NDArray[Any]) -> NDArray[np.int64]:
    """The true and the predicted label under which the confusion matrix counts some detections, then some objects."""
    truth, predictions = study.result.inputs
    cells = np.full((2, len(predictions) + len(truth)), NO_CELL, np.int32)
    if study.confusion:
        entries = study.confusion.entries
        labels = np.array([entries["true"], entries["predicted"]])
        labels[labels == len(study.names)] = -1
        detection = entries["detection_row"]
        cells[:, np.where(detection >= 0, detection, len(predictions) + entries["object_row"])] = labels
    return cells[:, np.r_[rows, len(predictions) + objects]].astype(np.int64)


def _turn(groups: NDArray[Any]) -> NDArray[np.intp]:
    """How many earlier entries are of each entry's group."""
    order, turns = np.argsort(groups, kind="stable"), np.empty(len(groups), np.intp)
    turns[order] = np.arange(len(groups)) - groups[order].searchsorted(groups[order])
    return turns


def illustrated(cards: Sequence[Card], result: Result, photos: Photos | None) -> list[dict[str, Any]]:
    """Each card's facts, with its file's name, its boxes in hundredths of the crop, its shapes, and any crop."""
    names, by_image = file_names(result.matches.images), defaultdict(list)
    for place, card in enumerate(cards):
        by_image[card.image].append(place)
    finished: list[dict[str, Any]] = [{} for _ in cards]

    def crop_image(image: int) -> None:
        detail = max(SIZE[0] / np.ptp(_window(cards[place], np.ones(2))[::2]) for place in by_image[image])
        photo = photos.read(image, detail) if photos else None
        for place in by_image[image]:
            finished[place] = {
                **cards[place].facts,
                "file": shortened(without_own_folders(names[image]), 80),
                **_crop(cards[place], photo),
            }

    with quiet_decoding():
        run_all(crop_image, list(by_image), result.curves.threads if photos else 1, "Cropping mistakes")
    return finished


def _boxes(card: Card, scale: Floats) -> dict[str, Floats]:
    """Each as two rows: its least and its greatest corner."""
    return {
        name: np.sort(np.clip(outline.corners, -1e9, 1e9).reshape(2, 2) * scale, axis=0)
        for name, outline in card.outlines.items()
    }


def _window(card: Card, scale: Floats, least_width: float = 1e-6) -> Floats:
    points = np.concatenate(list(_boxes(card, scale).values()))
    low, high = points.min(axis=0), points.max(axis=0)
    half = SIZE / 2 * max(((high - low) * CONTEXT / SIZE).max(), least_width / SIZE[0], abs(high).max() * 1e-9)
    return np.concatenate([(low + high) / 2 - half, (low + high) / 2 + half])


def _crop(card: Card, photo: Photo | None) -> dict[str, Any]:
    scale = photo.scale if photo else np.ones(2)
    window = _window(card, scale, MIN_WIDTH) if photo else _window(card, scale)
    start, extent = window[:2], window[2:] - window[:2]
    found: dict[str, Any] = {}
    if photo:
        size = np.array(photo.pixels.size)
        extent = extent * min(1, (size / extent).max())  # no wider than it takes to show the whole image
        start = (window[:2] + window[2:] - extent) / 2
        start = np.where(extent < size, np.clip(start, 0, np.maximum(size - extent, 0)), (size - extent) / 2)
        found["crop"] = _encoded(photo.pixels, start, extent)
    for name, (low, high) in _boxes(card, scale).items():
        found[name] = (100 * np.concatenate([(low - start) / extent, (high - low) / extent])).round(1).tolist()
    for name, outline in card.outlines.items():
        if not outline.is_box:
            found.setdefault("shapes", {})[name] = _as_svg(outline.scaled(scale), start, extent)
    return found


def _as_svg(outline: Outline, start: Floats, extent: Floats) -> dict[str, str]:
    """The data of its paths by their class: a "region" or "lines", and "points", which are lines of no length."""

    def path(points: Floats) -> str:
        steps = np.diff(((points - start) / extent * VIEW).round().astype(int), axis=0, prepend=0)
        return f"M{steps[0, 0]} {steps[0, 1]}l" + " ".join(map(str, steps[1:].ravel().tolist())).replace(" -", "-")

    lines = outline.lines or [outline.frame[[0, 1, 2, 3, 0]]]
    dots = outline.points[:, None].repeat(2, axis=1)
    paths: dict[str, Any] = {"region" if outline.is_filled else "lines": lines}
    paths |= {"points": dots[~outline.is_right], "points right": dots[outline.is_right]}
    return {kind: "".join(map(path, parts)) for kind, parts in paths.items() if len(parts)}


def _encoded(pixels: Image.Image, start: Floats, extent: Floats) -> str:
    low, high = np.maximum(start, 0), np.minimum(start + extent, pixels.size)
    size = np.maximum(((high - low) / extent * SIZE).round().astype(int), 1)
    crop = Image.new("RGB", tuple(SIZE.tolist()), BACKDROP)
    part = pixels.resize(
        tuple(size.tolist()), Image.Resampling.BILINEAR, box=(*low.tolist(), *high.tolist()), reducing_gap=2
    )
    crop.paste(part, tuple(((SIZE - size) // 2).tolist()))
    for quality in QUALITIES:
        crop.save(file := io.BytesIO(), "JPEG", quality=quality, optimize=True)
        if len(text := base64.b64encode(file.getvalue()).decode()) <= CROP_BYTES:
            break
    return f"data:image/jpeg;base64,{text}"
