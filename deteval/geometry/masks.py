"""Masks, kept as COCO's run-length text and never as bitmaps."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from deteval._kernels.hashing import hash_spans
from deteval._kernels.mask_writing import MaskWriter
from deteval._kernels.overlap import Overlap
from deteval._kernels.run_lengths import MaskOverlap, gather_text, list_strips, survey
from deteval._system.arrays import Floats, shape_of, to_numpy
from deteval._system.parallel import run_all, split_groups, thread_count
from deteval.exceptions import InputError, excerpt
from deteval.geometry.base import (
    BOX,
    MAX_COORDINATE,
    OUTLINE,
    ROTATED,
    SIZE_OPTIONS,
    TOO_FAR,
    BuildContext,
    Geometry,
    Outline,
    OverlapRules,
    RawShapes,
    ShapeTable,
)
from deteval.geometry.batch import PREDICTIONS, BatchArrays
from deteval.geometry.boxes import Boxes, are_fractions, box_format_of
from deteval.geometry.raster import (
    LONGEST_SIDE,
    Points,
    are_bitmaps,
    are_points,
    array_of_lists,
    binary_blocks,
    contours,
    exact_polygon,
    from_row,
)
from deteval.geometry.records import (
    ABSENT,
    CODED_RUNS,
    HEIGHT,
    LENGTH,
    RUNS,
    WIDTH,
    RawSegmentation,
    Where,
    raise_first,
)

ROW_OF_WORK = 16  # characters or numbers that take as long as a box does
SIZE_ADVICE = "A mask's size is its image's [height, width]. Bring masks back to that size before encoding them."

Sizes = NDArray[np.int32]  # (N, 2): height, width
Offsets = NDArray[np.int64]  # (N, 2): first, stop
Text = NDArray[np.uint8]

PIXELS_FOR_A_THREAD = 2**22


@dataclass(frozen=True, eq=False, repr=False)
class Masks(Geometry):
    """Mask i is `text[offsets[i, 0]:offsets[i, 1]]`. Its area is its number of pixels."""

    name, noun, plural, overlap_name, iou_type = "mask", "mask", "masks", "mask IoU", "segm"
    heading_pattern = r"masks?|segm?|(?<=\d)\(m\)"
    record_keys, batch_keys = ("segmentation",), ("masks",)
    drawn_as, stand_ins, stand_in_note = (OUTLINE,), (BOX, ROTATED), "boxes-as-masks"
    has_parts = is_raster = True

    areas: Floats
    text: Text
    offsets: Offsets
    sizes: Sizes

    @classmethod
    def from_text(cls, text: Text, offsets: Offsets, sizes: Sizes, where: Where, threads: int = 1) -> Self:
        _check_sizes(sizes, where)
        text = text if len(text) else np.zeros(1, np.uint8)  # a kernel takes its address
        boxes, areas = np.empty((len(offsets), 4)), np.empty(len(offsets))
        tasks = _tasks(offsets, threads)
        run_all(
            lambda rows: survey(text, offsets[rows], sizes[rows], boxes[rows], areas[rows]), tasks, threads, "Masks"
        )
        raise_first(areas < 0, where, lambda row: _corrupt(sizes[row]))
        return cls(Boxes(boxes), areas, text, offsets, sizes)

    @classmethod
    def from_segmentation(
        cls, raw: RawSegmentation, image_sizes: NDArray[np.float64], where: Where, threads: int = 1
    ) -> Self:
        """From polygons and run lengths. `image_sizes` is each row's width and height, or NaN where it is unknown."""
        forms, offsets, text = raw.forms, raw.offsets(), raw.characters
        sizes = _sizes(raw, image_sizes, where)
        if (forms != CODED_RUNS).any():
            _check_sizes(sizes, where)
            _check_numbers(raw, where)
            parts = [(text, np.empty(0, np.int64))]
            polygons, runs = np.flatnonzero(forms < RUNS), np.flatnonzero(forms == RUNS)
            parts += _draw_polygons(raw.numbers, offsets[polygons], sizes[polygons], polygons, where, threads)
            parts.append(_written(len(runs), 0, lambda out, ends: out.add_runs(raw.numbers, offsets[runs], ends)))
            text, offsets[np.concatenate([polygons, runs])] = _joined(parts)
        return cls.from_text(text, offsets, sizes, where, threads)

    @classmethod
    def from_bitmaps(cls, bitmaps: Any, where: Where) -> Self:
        """From an (N, height, width) or (N, 1, height, width) array or tensor, or from a list of such masks."""
        if not hasattr(bitmaps, "shape"):
            each = [
                mask if hasattr(mask, "shape") else array_of_lists(mask, where(row)) for row, mask in enumerate(bitmaps)
            ]
            return cls.concat([cls.from_bitmaps(mask[None], from_row(where, row)) for row, mask in enumerate(each)])
        blocks, (count, height, width) = binary_blocks(bitmaps, where)
        sizes = np.tile(np.array([height, width], np.int32), (count, 1))
        _check_sizes(sizes, where)
        writer, ends, first = MaskWriter(width), np.zeros(count, np.int64), 0
        try:
            for block in blocks:
                assert block.shape[1:] == (height, width) and first + len(block) <= count
                writer.add_bitmaps(np.ascontiguousarray(block).view(np.uint8), ends[first : first + len(block)])
                first += len(block)
        except OverflowError as limit:
            raise InputError(f"{where(0)} has a mask that is too intricate: {limit}.") from None
        return cls.from_text(*_joined([(writer.text(), ends)]), sizes, where)

    @classmethod
    def build(cls, raw: RawShapes, context: BuildContext) -> Self:
        values = raw.values if isinstance(raw.values, RawSegmentation) else RawSegmentation.of([])
        sizes = context.image_sizes()
        if box_format_of(raw.box_format).is_normalised:  # such polygons are flat lists, so they are scaled in place
            with np.errstate(over="ignore"):
                values.numbers.reshape(-1, 2)[:] *= sizes.repeat(values.cells[:, LENGTH] // 2, axis=0)
        masks = cls.from_segmentation(values, sizes, raw.where, context.threads)
        if masks.areas.max(initial=0) <= 1 and not box_format_of(raw.box_format).is_normalised:
            _check_not_fractions(values, raw.where)
        return masks

    @classmethod
    def from_batch(cls, batch: BatchArrays) -> tuple[Self, dict[str, Floats]]:
        filled = [index for index, count in enumerate(batch.counts) if count]
        parts: list[Any] = []
        for form, neighbours in groupby(filled, lambda index: _batch_form(batch.rows[index])):
            indices = list(neighbours)
            if form == "bitmaps":
                pixels = sum(batch.counts[index] * int(np.prod(shape_of(batch.rows[index][0]))) for index in indices)
                threads = min(thread_count(batch.options.threads), pixels // PIXELS_FOR_A_THREAD + 1)
                parts += run_all(
                    lambda index: cls.from_bitmaps(batch.rows[index], batch.where(index)), indices, threads
                )
            elif form == "coded":
                parts += [batch.rows[index] for index in indices]
            else:
                parts.append(_from_segmentations(batch, indices))
        parts = parts or [_from_segmentations(batch, [])]
        return parts[0] if len(parts) == 1 else cls.concat(parts), batch.packed_beside_shapes()

    def image_sizes(self) -> Floats:
        return self.sizes[:, ::-1].astype(np.float64)

    def outlines(self, rows: NDArray[Any], rules: OverlapRules, cells: int, is_truth: bool) -> list[Outline]:
        def rings(row: int) -> list[Floats]:
            return (
                contours(self.strips(row), int(self.sizes[row, 0]), self.boxes.values[row], cells)
                if self.areas[row]
                else []
            )

        return [
            Outline(box, lines=rings(row), is_filled=True)
            for box, row in zip(self.boxes.take(rows).corners(), rows, strict=True)
        ]

    def polygons(self) -> list[Points]:
        """One polygon for each mask, which fills exactly the same pixels again."""
        return [exact_polygon(self.strips(row), height) for row, height in enumerate(self.sizes[:, 0].tolist())]

    def strips(self, row: int) -> Offsets:
        """The runs of pixels inside one mask, which are counted column by column."""
        return np.asarray(list_strips(self.text, *self.offsets[row]))

    def take(self, rows: NDArray[Any]) -> Self:
        columns = {name: getattr(self, name)[rows] for name in ("areas", "offsets", "sizes")}
        return replace(self, boxes=self.boxes.take(rows), **columns)

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        text, offsets = _joined([gather_text(part.text, part.offsets) for part in parts])
        boxes = Boxes(np.concatenate([part.boxes.values for part in parts]))
        areas, sizes = np.concatenate([part.areas for part in parts]), np.concatenate([part.sizes for part in parts])
        return cls(boxes, areas, text, offsets, sizes)

    def hashes(self) -> NDArray[np.uint64]:
        return hash_spans(self.text, self.offsets)

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        text, ends = gather_text(self.text, self.offsets)
        return {"text": text, "ends": ends, "sizes": self.sizes}

    @classmethod
    def from_arrays(cls, boxes: Boxes, arrays: Mapping[str, NDArray[Any]], where: Where) -> Self:
        text, ends = arrays["text"].astype(np.uint8).ravel(), arrays["ends"].astype(np.int64).ravel()
        raise_first((ends < np.append(0, ends)[:-1]) | (ends > len(text)), where, lambda _: "is damaged.")
        return cls.from_text(*_joined([(text, ends)]), arrays["sizes"].astype(np.int32).reshape(len(ends), 2), where)

    def to_records(self) -> dict[str, list[Any]]:
        text = self.text.data
        codes = [str(text[first:stop], "ascii") for first, stop in self.offsets.tolist()]
        return {"segmentation": [{"size": s, "counts": c} for s, c in zip(self.sizes.tolist(), codes, strict=True)]}

    @staticmethod
    def overlap(truth: ShapeTable, predictions: ShapeTable, rules: OverlapRules, least: float) -> Overlap:
        """Runs are comparable only between masks of one size."""
        sizes = [side.shapes.sizes.view(np.int64).ravel() for side in (truth, predictions)]  # as one number each
        of_image = np.zeros(max(truth.image.max(initial=0), predictions.image.max(initial=0)) + 1, np.int64)
        of_image[predictions.image], of_image[truth.image] = sizes[1], sizes[0]
        for side, own in zip((truth, predictions), sizes, strict=True):
            if (is_other := of_image[side.image] != own).any():
                row = int(is_other.argmax())
                size, other = np.array([own[row], of_image[side.image[row]]]).view(np.int32).reshape(2, 2).tolist()
                raise InputError(
                    f"{side.place(row)}: the mask has the size {size}, but another of image "
                    f"{excerpt(side.image_id(row))} has {other}.\n{SIZE_ADVICE}"
                )
        return MaskOverlap(predictions, truth, least)


def _tasks(offsets: Offsets, threads: int) -> list[slice]:
    work = np.concatenate([[0], (offsets[:, 1] - offsets[:, 0]).cumsum()])
    return split_groups(work // ROW_OF_WORK, threads)


def _written(count: int, widest: int, write: Callable[[MaskWriter, Any], None]) -> tuple[Text, NDArray[np.int64]]:
    """The text of `count` masks, and where each one ends."""
    writer, ends = MaskWriter(widest), np.empty(count, np.int64)
    write(writer, ends)
    return writer.text(), ends


def _joined(parts: Sequence[tuple[Text, NDArray[np.int64]]]) -> tuple[Text, Offsets]:
    offsets, offset = [], 0
    for text, ends in parts:
        offsets.append(offset + np.column_stack([ends - np.diff(ends, prepend=0), ends]))
        offset += len(text)
    return np.concatenate([*(text for text, _ in parts), np.zeros(1, np.uint8)]), np.concatenate(offsets)


def _draw_polygons(
    numbers: NDArray[np.float64], offsets: Offsets, sizes: Sizes, rows: NDArray[np.intp], where: Where, threads: int
) -> list[tuple[Text, NDArray[np.int64]]]:
    def draw(task: slice) -> tuple[Text, NDArray[np.int64]]:
        writer, ends = MaskWriter(sizes[task, 1].max()), np.full(task.stop - task.start, -1)
        try:
            writer.add_polygons(numbers, offsets[task], sizes[task], ends)
        except OverflowError as limit:
            raise InputError(f"{where(rows[task][ends < 0][0])} is too intricate: {limit}.") from None
        return writer.text(), ends

    return run_all(draw, _tasks(offsets * ROW_OF_WORK // 4, threads), threads, "Drawing polygons")


def _sizes(raw: RawSegmentation, image_sizes: NDArray[np.float64], where: Where) -> Sizes:
    """Run lengths say their size, which must be their image's. A polygon takes its image's."""
    sizes = np.ascontiguousarray(raw.cells[:, HEIGHT : WIDTH + 1])
    widths, heights = image_sizes.T
    is_polygon, is_known = raw.forms < RUNS, ~np.isnan(widths)
    raise_first(
        ((sizes[:, 0] != heights) | (sizes[:, 1] != widths)) & is_known & ~is_polygon,
        where,
        lambda row: (
            f"has the size {sizes[row].tolist()}, but its image's is [{heights[row]:g}, {widths[row]:g}].\n"
            + SIZE_ADVICE
        ),
    )
    raise_first(
        is_polygon & ~is_known,
        where,
        lambda _: (
            'is a polygon, but its image has no "width" and "height" to draw it in.\n'
            f"Add them to the truth, or pass {SIZE_OPTIONS}."
        ),
    )
    sizes[is_polygon] = np.minimum(image_sizes[is_polygon, ::-1], LONGEST_SIDE + 1)
    return sizes


def _check_sizes(sizes: Sizes, where: Where) -> None:
    if not 1 <= sizes.min(initial=1) <= sizes.max(initial=1) <= LONGEST_SIDE:
        is_odd = ((sizes < 1) | (sizes > LONGEST_SIDE)).any(axis=1)
        raise_first(is_odd, where, lambda _: f"has a side outside the limits of 1 and {LONGEST_SIDE:,} pixels.")


def _check_numbers(raw: RawSegmentation, where: Where) -> None:
    numbers, forms, offsets = raw.numbers, raw.forms, raw.offsets()

    def having(places: NDArray[np.intp]) -> NDArray[np.bool_]:
        return np.bincount(raw.rows_of(places), minlength=len(forms)) > 0

    is_polygon, counts = forms < RUNS, raw.counts()
    raise_first(
        is_polygon & (counts == 0),
        where,
        lambda _: "is empty. Give every record a mask, or score the boxes with --geometry box.",
    )
    ring_ends = np.flatnonzero(np.isnan(numbers))
    ring_starts = np.maximum(np.append(0, ring_ends[:-1] + 1), offsets[raw.rows_of(ring_ends), 0])
    is_odd = having(ring_ends[(ring_ends - ring_starts) % 2 == 1]) | (is_polygon & (counts % 2 == 1))
    raise_first(is_odd, where, lambda _: "has a polygon with an odd count of numbers; give [x, y, x, y, ...].")
    rings = np.bincount(raw.rows_of(ring_ends), minlength=len(forms))
    are_points = (rings > 2) & ~having(ring_ends[ring_ends - ring_starts != 2])
    raise_first(are_points, where, lambda _: "is a list of points, each read as a polygon. Give [[x, y, x, y, ...]].")
    raise_first(
        having(np.flatnonzero((numbers > MAX_COORDINATE) | (numbers < -MAX_COORDINATE))) & is_polygon,
        where,
        lambda _: TOO_FAR,
    )
    if (forms == RUNS).any():
        places = np.flatnonzero((forms == RUNS).repeat(raw.cells[:, LENGTH] * (forms != CODED_RUNS)))
        runs = numbers[places]
        is_odd = having(places[(runs < 0) | (runs > LONGEST_SIDE**2) | (runs != np.floor(runs))])
        raise_first(is_odd, where, lambda row: _corrupt(raw.cells[row, HEIGHT : WIDTH + 1]))


def _corrupt(size: NDArray[np.int32]) -> str:
    return (
        f"is corrupt: its run lengths do not fill an image of the size {size.tolist()}.\n"
        "Encode it again with pycocotools.mask.encode, and write its bytes with .decode(), not str()."
    )


def _check_not_fractions(raw: RawSegmentation, where: Where) -> None:
    """Polygons in fractions of their images would all be drawn within the first pixel."""
    points = raw.numbers[~np.isnan(raw.numbers)]
    if (points % 1).any() and are_fractions(points):
        raise_first(raw.forms < RUNS, where, lambda _: "holds fractions of the image. Give polygons in pixels.")


def _batch_form(masks: Any) -> str:
    return "coded" if isinstance(masks, Masks) else "bitmaps" if are_bitmaps(masks) else "segmentations"


def _from_segmentations(batch: BatchArrays, indices: list[int]) -> Masks:
    """From the run lengths and polygons of neighbouring images."""

    def flat(mask: Any) -> Any:
        if type(mask) is dict or not are_points(mask):
            return mask
        is_empty = batch.role == PREDICTIONS and not len(mask)  # a model's mask may have no pixel, and so no outline
        return [0, 0] if is_empty else to_numpy(mask).ravel()

    for index in indices:
        if isinstance(batch.rows[index], str | bytes | Mapping):
            raise batch.error(index, '"masks" must be an array, or a list with a mask for each object.')
    where = batch.where(*indices[:1])
    raw = RawSegmentation.checked((flat(mask) for index in indices for mask in batch.rows[index]), where)
    raise_first(raw.forms == ABSENT, where, lambda _: "is None. Give every object a mask.")
    sizes = np.full((len(raw.forms), 2), np.nan)
    if (is_polygon := raw.forms < RUNS).any():
        sizes[is_polygon] = batch.image_sizes()[indices].repeat(np.take(batch.counts, indices), axis=0)[is_polygon]
        fault = 'is a polygon, which is drawn in its image. Give each image an "orig_size": height, width.'
        raise_first(is_polygon & np.isnan(sizes[:, 0]), where, lambda _: fault)
    return Masks.from_segmentation(raw, sizes, where)
