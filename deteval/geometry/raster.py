"""Masks as pixels: from a model's bitmaps to blocks that can be run-length coded, and from runs back to polygons."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deteval._system.arrays import Counts, Floats, is_tensor, shape_of, to_numpy
from deteval.exceptions import InputError
from deteval.geometry.records import (
    Where,
)

THRESHOLD = 0.5
OVERSHOOT = 0.01  # resizing takes probabilities a little beyond 0 and 1
BITS_OF_ONE = np.float32(1).view(np.uint32)  # those of anything negative, and of NaN, are greater
CACHED_PIXELS = 2**17  # so that checking, thresholding and coding read the memory only once

LARGEST_PATCH = 1 << 28  # pixels

LONGEST_SIDE = 250_000  # pixels; a whole microscope slide has about 100,000

POINTS_A_CELL = 10  # along the longer side; a speckled mask that needs more is traced coarser

Points = NDArray[np.int64]  # (P, 2): x, y


def are_bitmaps(masks: Any) -> bool:
    """Whether an image's masks, of which it has some, are pixels and not run lengths or polygons."""
    if not isinstance(masks, list | tuple):
        return hasattr(masks, "shape") and not are_points(masks[0])
    first = masks[0]
    if isinstance(first, list | tuple) and first and isinstance(first[0], list | tuple):
        return all(isinstance(row, list | tuple) and _are_bits(row) for mask in masks for row in mask)
    return len(getattr(first, "shape", ())) > 1 and not any(map(are_points, masks))


def are_points(mask: Any) -> bool:
    """Whether it is a polygon of (x, y) rows, as in Ultralytics' `masks.xy`, and not a mask two pixels wide."""
    if shape_of(mask)[1:] != (2,):
        return False
    are_pairs = all(shape_of(point) == (2,) for point in mask)
    return not len(mask) or (are_pairs and not _are_bits(to_numpy(mask).ravel().tolist()))


def _are_bits(values: Any) -> bool:
    return all(isinstance(value, int | float) and 0 <= value <= 1 for value in values)


def array_of_lists(mask: Any, place: str) -> NDArray[Any]:
    try:
        return np.asarray(mask)
    except ValueError:
        raise InputError(f"{place} has rows that differ in length, expected (height, width).") from None


def from_row(where: Where, first: int) -> Where:
    return lambda row: where(first + row)


def _thresholded(masks: Any, where: Where) -> Any:
    are_soft = masks.is_floating_point() if is_tensor(masks) else masks.dtype.kind in "fV"

    def is_in_range(values: Any) -> bool:
        if values.dtype == np.float32 and values.view(np.uint32).max() <= BITS_OF_ONE:  # one pass, for most masks
            return True
        return bool(values.min() >= -OVERSHOOT and (not are_soft or values.max() <= 1 + OVERSHOOT))

    if not is_in_range(masks):
        row = next(row for row, mask in enumerate(masks) if not is_in_range(mask))
        low, high = float(masks[row].min()), float(masks[row].max())
        if np.isnan(low):
            raise InputError(f"{where(row)} has NaN. The model may have diverged, or overflowed in half precision.")
        raise InputError(
            f"{where(row)} has values from {low:g} to {high:g}, which are not probabilities.\n"
            "For logits give masks > 0, and for any other scale a boolean array."
        )
    return masks > (THRESHOLD if are_soft else 0)


def runs_of_patch(patch: NDArray[np.bool_], left: int, top: int, width: int, height: int) -> dict[str, object]:
    """COCO's run lengths for a mask that is given as a part of its image. What leaves the image is cut off."""
    if max(width, height) > LONGEST_SIDE:
        raise InputError(f"A mask's image is {width:g} x {height:g} pixels; the limit is {LONGEST_SIDE:,} a side.")
    left, top = min(left, width), min(top, height)  # or their products overflow
    patch = patch[max(-top, 0) : max(height - top, 0), max(-left, 0) : max(width - left, 0)]
    x, y = np.nonzero(np.diff(patch.T, prepend=False, append=False))
    places, times = np.unique((x + max(left, 0)) * height + y + max(top, 0), return_counts=True)
    bounds = places[(times == 1) & (places < width * height)]  # a run may go on in the next column
    return {"size": [height, width], "counts": np.diff(bounds, prepend=0, append=width * height).tolist()}


def binary_blocks(masks: Any, where: Where) -> tuple[Iterable[NDArray[Any]], tuple[int, ...]]:
    """An (N, height, width) or (N, 1, height, width) array as slices of true and false, and its shape."""
    masks = masks.detach() if is_tensor(masks) else np.asarray(masks)
    if masks.ndim == 4 and masks.shape[1] == 1:
        masks = masks[:, 0]
    if masks.ndim != 3 or 0 in masks.shape:
        raise InputError(f"{where(0)} has the shape {tuple(masks.shape[1:])}, expected (height, width).")
    if is_tensor(masks) and masks.device.type == "cpu" and str(masks.dtype) not in ("torch.float16", "torch.bfloat16"):
        masks = masks.numpy()
    if str(masks.dtype).removeprefix("torch.") in ("bool", "uint8"):
        return [to_numpy(masks)], tuple(masks.shape)
    if is_tensor(masks) and masks.device.type != "cpu":  # so that only a byte for each pixel travels
        return [to_numpy(_thresholded(masks, where))], tuple(masks.shape)
    if not is_tensor(masks) and masks.dtype.kind not in "fViu":
        raise InputError(f"{where(0)} does not hold numbers.")
    step = CACHED_PIXELS // (masks.shape[1] * masks.shape[2]) + 1
    blocks = (_thresholded(masks[row : row + step], from_row(where, row)) for row in range(0, len(masks), step))
    return map(to_numpy, blocks), tuple(masks.shape)


def contours(strips: Counts, height: int, box: Floats, cells: int) -> list[Floats]:
    """The closed (n, 2) rings around a mask's parts and holes, on a grid of at most `cells` each way."""
    from contourpy import contour_generator

    left, top, *sides = box.astype(np.int64)
    columns, tops, bottoms = _pieces(strips, height)
    step = -(-max(sides) // cells)
    while True:
        cover = _cover(columns - left, tops - top, bottoms - top, step)
        rings: Any = contour_generator(z=cover, line_type="Separate").lines(cover.max() * 0.499)
        rings = list(map(_without_straights, rings))
        if sum(map(len, rings)) <= POINTS_A_CELL * cells:
            return [(ring - 0.5) * step + (left, top) for ring in rings]
        step *= 2


def _pieces(strips: NDArray[np.int64], height: int) -> tuple[NDArray[np.int64], ...]:
    """The strips, cut where they run on into the next column: each piece's column, top and bottom."""
    first, last = strips[:, 0] // height, (strips[:, 1] - 1) // height
    counts = last - first + 1
    columns = np.arange(counts.sum()) + (first - counts.cumsum() + counts).repeat(counts)
    return columns, *np.clip(strips.repeat(counts, axis=0).T - columns * height, 0, height)


def _cover(columns: NDArray[np.int64], tops: NDArray[np.int64], bottoms: NDArray[np.int64], step: int) -> Floats:
    """How many pixels lie in each square cell, with a border of empty cells, so that every ring closes."""
    across, down = columns.max() // step + 3, bottoms.max() // step + 3
    rows, rest = np.divmod(np.concatenate([tops, bottoms]), step)
    cells, signs = (rows + 1) * across + np.tile(columns // step + 1, 2), np.repeat([1, -1], len(tops))
    changes = np.bincount(np.r_[cells, cells + across], np.r_[signs * (step - rest), signs * rest], down * across)
    return np.asarray(changes.reshape(down, across).cumsum(axis=0), np.float64)


def _without_straights(ring: Floats) -> Floats:
    steps = ring[1:] - ring[:-1]
    is_kept = np.ones(len(ring), bool)
    is_kept[1:-1] = abs(steps[:-1, 0] * steps[1:, 1] - steps[:-1, 1] * steps[1:, 0]) > 1e-9
    return ring[is_kept]


def exact_polygon(strips: Counts, height: int) -> Points:
    """One polygon along the edges of a mask's pixels, or a dot if it has none. Lines without width join its parts."""
    rings = _rings(_corners(strips, height))
    polygon = next(rings, np.zeros((3, 2), np.int64))
    for ring in rings:
        nearest = int(np.abs(polygon - ring[0]).sum(axis=1).argmin())
        polygon = np.vstack([polygon[: nearest + 1], ring, ring[:1], polygon[nearest:]])
    return polygon


def _corners(strips: NDArray[np.int64], height: int) -> Points:
    """The grid points that touch an odd number of the mask's pixels, by column and then by row."""
    starts, stops = strips.T
    starts, stops = starts[stops > starts], stops[stops > starts]
    # A strip's ends are corners on both its sides, unless a neighbour cancels them, as whole columns do each other's.
    left, right, step = starts // height, (stops - 1) // height, height + 1
    tops, bottoms = left * step + starts % height, right * step + (stops - 1) % height + 1
    wraps = left < right
    left, right = left[wraps] * step, right[wraps] * step
    ends = [tops, tops + step, bottoms, bottoms + step, left + height, right + height, left + step, right + step]
    places, times = np.unique(np.concatenate(ends), return_counts=True)
    return np.column_stack(np.divmod(places[times % 2 == 1], step))


def _rings(corners: Points) -> Iterator[Points]:
    """Along each column and each row, the first corner is joined to the second, the third to the fourth, and so on."""
    by_row = np.lexsort(corners.T)
    beside = np.empty(len(corners), np.intp)
    beside[by_row] = by_row[np.arange(len(corners)) ^ 1]
    across, is_done = beside.tolist(), [False] * len(corners)
    for start in range(0, len(corners), 2):
        ring: list[int] = []
        at = start
        while not is_done[at]:
            is_done[at] = is_done[at ^ 1] = True
            ring += at, at ^ 1
            at = across[at ^ 1]
        if ring:
            yield corners[ring]
