"""Paint marks on pixels. OpenCV draws the lines; Pillow sets the labels, since OpenCV 4 has only ASCII."""

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from importlib import import_module
from itertools import product
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageColor, ImageDraw, ImageFont

from deteval._system.arrays import Floats
from deteval.exceptions import InputError
from deteval.geometry.base import Outline
from deteval.visual.fonts import USUAL_FONT, legible, runs
from deteval.visual.marks import Mark, Outcome
from deteval.visual.style import SKY, YELLOW

Pixels = NDArray[np.uint8]  # (height, width, 3), RGB
HALO = (20, 20, 20)  # under a line, so that it shows on any background
FILL = 0.25  # a mask's opacity
FARTHEST = 2**30  # OpenCV's coordinates have 32 bits
ALONG_A_DASH = np.linspace(0, 1, 5)

SPACE = " ", USUAL_FONT
_fonts_in_use = Lock()  # a FreeType face serves one thread at a time


class Look(NamedTuple):
    colour: str
    sign: str
    dashes: tuple[int, int] | None = None  # drawn and skipped, in line widths
    has_corners: bool = False  # only the corners of its frame are bold
    is_thin: bool = False


def opencv() -> Any:
    try:
        return import_module("cv2")
    except ImportError as error:
        raise InputError(
            f"Drawing needs OpenCV, which could not be imported: {error}.\n"
            "Run `pip install opencv-python` or, on a server without libGL, `pip install opencv-python-headless`."
        ) from None


def fill(pixels: Pixels, outline: Outline, look: Look) -> None:
    """Tint a mask. The object under a true positive stays clear, since the detection covers it."""
    left, top, right, bottom = np.clip(outline.corners, 0, FARTHEST).astype(int)
    if outline.is_filled and outline.lines and look.sign and (part := pixels[top : bottom + 1, left : right + 1]).size:
        cv2, tinted = opencv(), part.copy()
        cv2.fillPoly(tinted, [_whole(ring - (left, top)) for ring in outline.lines], ImageColor.getrgb(look.colour))
        part[:] = cv2.addWeighted(tinted, FILL, part, 1 - FILL, 0)


def stroke(pixels: Pixels, outline: Outline, look: Look, line: int) -> None:
    """`line` is the width of a bold line."""
    cv2, colour, thin = opencv(), ImageColor.getrgb(look.colour), max(1, line // 2)
    limits = np.array(pixels.shape[1::-1]) - 1
    frame = outline.frame if outline.turned is not None else np.clip(outline.frame, 0, limits)
    sides = list(np.stack([frame, np.roll(frame, -1, axis=0)], axis=1))
    paths = list(_within(outline.lines or sides, limits))
    width = thin if look.is_thin or look.has_corners else line
    smoothing = cv2.LINE_8 if outline.is_box else cv2.LINE_AA

    def draw(strokes: list[Any], width: int, has_halo: bool) -> None:
        if has_halo:  # OpenCV draws an odd width, from 3 up, as wide as the next
            cv2.polylines(pixels, strokes, False, HALO, width + 1 + (width > 1) * (width % 2), smoothing)
        cv2.polylines(pixels, strokes, False, colour, width, smoothing)

    if look.dashes:  # limbs and curves need shorter gaps than a box does, to keep their form
        drawn, skipped = look.dashes if not outline.lines else (look.dashes[0], look.dashes[1] - 1)
        paths = [dash for path in paths for dash in _dashes(path, drawn * width, skipped * width)]
    draw(paths, width, bool(look.sign) and (bool(outline.lines) or not look.has_corners))
    if look.has_corners:
        draw(list(_within([end for side in sides for end in _ends(side, 8 * line)], limits)), line, True)
    layers = [(HALO, width + 2)] * bool(look.sign) + [(colour, width + 1)]
    is_seen = ((outline.points >= -line) & (outline.points <= limits + line)).all(axis=1)
    for (x, y), is_right in zip(_whole(outline.points[is_seen]).tolist(), outline.is_right[is_seen], strict=True):
        for shade, radius in layers:
            if is_right:
                cv2.rectangle(pixels, (x - radius, y - radius), (x + radius, y + radius), shade, cv2.FILLED)
            else:
                cv2.circle(pixels, (x, y), radius, shade, cv2.FILLED, smoothing)


def _whole(points: Floats) -> NDArray[np.int32]:
    return np.clip(points, -FARTHEST, FARTHEST).round().astype(np.int32)


def _within(paths: Sequence[Floats], limits: NDArray[Any]) -> Iterator[NDArray[np.int32]]:
    """A straight line is cut at the image's edge, and a ring runs along it."""
    for path in paths:
        if len(path) > 2:
            yield _whole(np.clip(path, 0, limits))
        else:
            is_seen, *ends = opencv().clipLine((0, 0, *(limits + 1).tolist()), *_whole(path).tolist())
            if is_seen:
                yield np.array(ends, np.int32)


def _dashes(path: NDArray[np.int32], drawn: int, skipped: int) -> NDArray[np.int32]:
    """(D, n, 2): the points of each dash."""
    distances = np.append(0, np.hypot(*np.diff(path, axis=0).T).cumsum())
    along = np.arange(0, max(distances[-1], 1), drawn + skipped)[:, None] + drawn * ALONG_A_DASH
    return _whole(np.stack([np.interp(along, distances, axis) for axis in path.T], axis=-1))


def _ends(side: Floats, length: int) -> Floats:
    """(2, 2, 2): the first and the last part of a side."""
    start, end = side
    reach = min(0.3, length / max(float(np.hypot(*(end - start))), 1))
    return np.asarray(start + np.array([[0, reach], [1 - reach, 1]])[..., None] * (end - start))


# In the order of painting. The report's stylesheet gives its crops the same colours.
LOOKS: dict[Outcome, Look] = {
    "found": Look("#ffffff", "", is_thin=True),
    "ignored": Look("#c8ccd2", "○", dashes=(1, 4), is_thin=True),
    "true positive": Look(SKY, "✓"),
    "missed": Look(YELLOW, "?", has_corners=True),
    "false positive": Look("#ff8a3d", "✗", dashes=(4, 5)),
}


def paint(pixels: Pixels, marks: Sequence[Mark], scale: ArrayLike = (1, 1)) -> Pixels:
    """Paint in place. `scale` turns the marks' coordinates into pixels, across and down."""
    height, width = pixels.shape[:2]
    unit = max(height, width) / 640
    line, letters = max(2, round(1.5 * unit)), max(11, round(9 * unit))
    ordered = sorted(marks, key=lambda mark: list(LOOKS).index(mark.outcome))
    ordered = [mark._replace(outline=mark.outline.scaled(np.asarray(scale, float))) for mark in ordered]
    for mark in ordered:
        fill(pixels, mark.outline, LOOKS[mark.outcome])
    for mark in ordered:
        stroke(pixels, mark.outline, LOOKS[mark.outcome], line)

    # Mistakes choose their places first. A label that would hide another shrinks to its sign, or is left out.
    taken = np.zeros((height, width), bool)
    for mark in sorted(ordered, key=lambda mark: -list(LOOKS).index(mark.outcome)):
        look = LOOKS[mark.outcome]
        for parts in [(look.sign, mark.name, mark.figures), (look.sign,)] if look.sign else []:
            label = _label(parts, look.colour, letters)[:height, :width]
            if place := _free_place(taken, mark.outline, *label.shape[:2]):
                pixels[place], taken[place] = label, True
                break
    return pixels


def _places(outline: Outline, limits: Floats, height: int, width: int) -> Iterator[tuple[float, float]]:
    """Where a label's top left corner may go, best first: along the box's top or bottom edge, outside or inside.

    A box's corner may be far from its shape, so a shape's label first tries its highest and its lowest point.
    """
    if not outline.is_box:
        points = np.clip(np.vstack([*(outline.lines or [outline.frame]), outline.points]), 0, limits)
        gap = height / 4
        for level, shift in (points[:, 1].min(), -height - gap), (points[:, 1].max(), gap):
            yield points[abs(points[:, 1] - level) < 1, 0].mean() - width / 2, level + shift
    left, top, right, bottom = np.clip(outline.corners, 0, np.tile(limits, 2)).round()
    yield from product((left, right - width), (top - height, bottom + 1, top, bottom - height))


def _free_place(taken: NDArray[np.bool_], outline: Outline, height: int, width: int) -> tuple[slice, slice] | None:
    for left, top in _places(outline, np.array(taken.shape[::-1]) - 1.0, height, width):
        x, y = min(max(round(left), 0), taken.shape[1] - width), round(top)
        if 0 <= y <= taken.shape[0] - height and not taken[place := np.s_[y : y + height, x : x + width]].any():
            return place
    return None


@cache
def _font(path: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size)


@lru_cache(4096)
def _label(parts: tuple[str, ...], colour: str, size: int) -> Pixels:
    """The parts are set apart, so that a right-to-left name does not reorder the figures."""
    with _fonts_in_use:
        pieces = [(text, _font(path, size)) for part in parts for text, path in [*runs(legible(part)), SPACE]][:-1]
        lefts = np.cumsum([size / 4, *(font.getlength(text) for text, font in pieces)])
        label = Image.new("RGB", (round(lefts[-1] + size / 4), round(size * 1.4)), colour)
        for (text, font), left in zip(pieces, lefts, strict=False):
            ImageDraw.Draw(label).text((left, round(size * 1.05)), text, "black", font, anchor="ls")
    return np.asarray(label)
