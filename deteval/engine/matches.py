"""`Matches`: the outcome of every detection, at every IoU threshold and in every subset.

One threshold in one subset is a *cell*, and a detection's outcomes are stored as one bit for each cell. Cell
`subset * thresholds + threshold` is bit `cell % 64` of word `cell // 64`, so COCO's 40 cells fit one word, and the
matcher decides them all at once. Only this module and the kernels know that layout; others pass the words on unread.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, reduce
from itertools import groupby
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from deteval._kernels.curves import count_cells
from deteval._kernels.matching import FLAGS as MATCHER_FLAGS
from deteval._system.arrays import Bools, Counts, Floats, Indices
from deteval._system.parallel import run_all, split_rows
from deteval.engine.catalog import Catalog, new_positions, translate, unite
from deteval.engine.data import ImageLabels
from deteval.engine.ordering import Grouping, Ranking, group_rows, rank_rows
from deteval.engine.protocol import Protocol
from deteval.engine.subsets import Subset

WORD_BITS = 64
HIGHEST_THRESHOLD = 1 - 1e-10  # so that identical boxes reach a threshold of 1 despite rounding
ANY_CLASS = Catalog(np.array([-1]), np.array(["any"], object))
Words = NDArray[np.uint64]

# What the notes need to know about a box, as bits of a byte. Evaluator states store these values.
NEGATIVE_SIZE, REPEATED = MATCHER_FLAGS["negative_size"], MATCHER_FLAGS["repeated"]
NORMALISED_BOX, MARKED_IGNORE, ODD_AREA, BLANK, REPEATED_SHAPE = 4, 8, 16, 32, 64


class Cell(NamedTuple):
    """One IoU threshold in one subset, by their positions."""

    threshold: int
    subset: int = 0


class CellRun(NamedTuple):
    """Those cells of one subset that lie in one word."""

    word: int
    first_bit: int
    length: int
    subset: int
    first_threshold: int

    @property
    def every_threshold(self) -> int:
        """What `Matches.by_threshold` gives for a detection with the same outcome at each of its thresholds."""
        return int(2**self.length - 1)

    @property
    def bits(self) -> int:
        return self.every_threshold << self.first_bit


class Steps(NamedTuple):
    """A step function from a value to cells: a value that reaches n of the rising `edges` gives `cells[n]`."""

    edges: Floats  # padded to a power of two with NaN, which nothing reaches
    cells: Words

    @classmethod
    def of(cls, intervals: Sequence[tuple[float, float, int]]) -> Self:
        """From (low, high, cells) triples, where low <= value < high."""
        edges = sorted({end for low, high, _ in intervals for end in (low, high)} - {math.inf})
        cells = [0] + [sum(bits for low, high, bits in intervals if low <= edge < high) for edge in edges]
        padding = 2 ** max(len(edges), 1).bit_length() - len(cells)
        return cls(np.array(edges + [math.nan] * (padding + 1)), np.array(cells + [0] * padding, np.uint64))


class WordRules(NamedTuple):
    """For the matcher: the cells of one word whose threshold an overlap reaches, and whose subset an area lies in."""

    by_overlap: Steps
    by_object_area: Steps
    by_detection_area: Steps


class CellLayout:
    """Which bit stands for which cell."""

    def __init__(self, protocol: Protocol, subsets: tuple[Subset, ...]) -> None:
        self.protocol, self.subsets, self.thresholds = protocol, subsets, len(protocol.iou_thresholds)
        self.words = -(-len(subsets) * self.thresholds // WORD_BITS)
        self.subsets_in_a_word = max(WORD_BITS // self.thresholds, 1)
        self.runs: list[CellRun] = []
        for subset in range(len(subsets)):
            threshold = 0
            while threshold < self.thresholds:
                word, bit = self.place(Cell(threshold, subset))
                self.runs.append(
                    CellRun(word, bit, min(self.thresholds - threshold, WORD_BITS - bit), subset, threshold)
                )
                threshold += self.runs[-1].length

    def place(self, cell: Cell) -> tuple[int, int]:
        return divmod(cell.subset * self.thresholds + cell.threshold, WORD_BITS)

    def locate(self, cell: Cell) -> tuple[int, np.uint64]:
        """The word of a cell, and a mask with its bit."""
        word, bit = self.place(cell)
        return word, np.uint64(1 << bit)

    def pack(self, by_subset: Sequence[Bools]) -> Words:
        """(words, N), from each subset's (thresholds, N) truth values, or (N,) if they hold at every threshold."""
        words = np.zeros((self.words, by_subset[0].shape[-1]), np.uint64)
        for run in self.runs:
            if (values := by_subset[run.subset]).ndim == 1:
                words[run.word] |= values * np.uint64(run.bits)
                continue
            for offset, row in enumerate(values[run.first_threshold :][: run.length]):
                words[run.word] |= row * np.uint64(1 << run.first_bit + offset)
        return words

    @cached_property
    def word_rules(self) -> list[WordRules]:
        found = []
        for _, runs in groupby(self.runs, key=lambda run: run.word):
            overlaps, object_areas, detection_areas = [], [], []
            for run in runs:
                for offset, threshold in enumerate(self.protocol.iou_thresholds[run.first_threshold :][: run.length]):
                    overlaps.append((lowest_overlap(self.protocol, threshold), math.inf, 1 << run.first_bit + offset))
                subset = self.subsets[run.subset]
                object_areas.append((subset.areas[0], math.nextafter(subset.areas[1], math.inf), run.bits))
                is_counted = subset.outside_detections == "count"
                detection_areas.append((-math.inf, math.inf, run.bits) if is_counted else object_areas[-1])
            found.append(WordRules(Steps.of(overlaps), Steps.of(object_areas), Steps.of(detection_areas)))
        return found


layout_of = lru_cache(maxsize=16)(CellLayout)


def lowest_overlap(protocol: Protocol, threshold: float) -> float:
    """The least overlap that passes a threshold."""
    if protocol.single_precision and protocol.geometry_type.needs_only_boxes:  # other overlaps are not rounded either
        threshold = float(np.float32(threshold))
    return math.nextafter(threshold, 2) if protocol.strict_threshold else min(threshold, HIGHEST_THRESHOLD)


class DetectionRows(NamedTuple):
    """A row for each detection, in the order of the predictions."""

    image: Indices
    label: Indices  # its own class, even if classes are pooled
    score: Floats
    rank: Indices  # from 0, among the detections to which one limit on their number (a cap) applies
    flags: NDArray[np.uint8]


class ObjectRows(NamedTuple):
    """A row for each object, in the order of the ground truth."""

    image: Indices
    label: Indices
    flags: NDArray[np.uint8]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Matches:
    """The match table. Every metric and analysis is a view of it.

    Detections beyond the maximum (the cap) are matched too. They choose last, so they change nothing for the others,
    and a cap is only a condition on `rank`.
    """

    protocol: Protocol
    subsets: tuple[Subset, ...]
    images: Catalog
    classes_in_truth: Catalog
    all_classes: Catalog  # those of the ground truth, and then any others that were predicted
    detections: DetectionRows
    objects: ObjectRows
    outcomes: Words  # (words, N, 2): the cells where a detection is a true positive, and where it is ignored
    counted: Words  # (words, G): the cells where an object has to be found
    records: NDArray[np.intp] | None = None  # (N,) each detection's place in its source, for `concat` to keep
    image_labels: ImageLabels | None = None  # if the protocol is federated
    known_tie_order: Indices | None = None  # the rows in the order that ranks equal scores, if matching left it

    @classmethod
    def from_outcomes(
        cls,
        hit: Sequence[Bools],
        ignored: Sequence[Bools],
        counted: Sequence[Bools],
        outcome_index: NDArray[Any] | None = None,
        **fields: Any,
    ) -> Self:
        """From outcomes that were decided elsewhere, given for each subset as in `CellLayout.pack`.

        With `outcome_index`, `hit` and `ignored` list the few outcomes that occur, and it gives each row's.
        """
        layout = layout_of(fields["protocol"], fields["subsets"])
        outcomes = np.stack([layout.pack(hit), layout.pack(ignored)], axis=-1)
        outcomes = outcomes if outcome_index is None else outcomes.take(outcome_index, axis=1)
        return cls(outcomes=outcomes, counted=layout.pack(counted), **fields)

    def __len__(self) -> int:
        return len(self.detections.score)

    # The columns, with all classes as one if the protocol is class-agnostic.

    @property
    def classes(self) -> Catalog:
        """The classes that are scored."""
        return ANY_CLASS if self.protocol.class_agnostic else self.classes_in_truth

    @property
    def label_count(self) -> int:
        """Labels from `len(classes)` up to this belong to classes that are not scored."""
        return 1 if self.protocol.class_agnostic else len(self.all_classes)

    @cached_property
    def label(self) -> Indices:
        return pooled_labels(self.detections.label, self.protocol)

    @cached_property
    def object_label(self) -> Indices:
        return pooled_labels(self.objects.label, self.protocol)

    @cached_property
    def layout(self) -> CellLayout:
        return layout_of(self.protocol, self.subsets)

    # Outcomes.

    def is_scored(self, rows: NDArray[Any] | slice = slice(None)) -> Bools:
        """Which of `rows` are within the cap, and of a class that is scored."""
        return (self.detections.rank[rows] < self.protocol.cap) & (self.label[rows] < len(self.classes))

    def hit_and_ignored(self, cell: Cell, rows: NDArray[Any] | slice = slice(None)) -> tuple[Bools, Bools]:
        """Which of `rows` took an object that counts, and which are ignored, whatever the cap."""
        word, bit = self.layout.locate(cell)
        hit, ignored = (self.outcomes[word, rows] & bit != 0).T
        return hit, ignored

    def true_and_false_positives(self, cell: Cell, rows: NDArray[Any] | slice = slice(None)) -> tuple[Bools, Bools]:
        """Which of `rows` are true and which false positives. The rest are ignored, or beyond the cap."""
        (hit, ignored), scored = self.hit_and_ignored(cell, rows), self.is_scored(rows)
        return scored & hit, scored & ~(hit | ignored)

    def ever_hit(self) -> Bools:
        """Which detections are true positives in any cell, whatever the cap."""
        return np.asarray(self.outcomes[..., 0].any(axis=0))

    def by_threshold(self, subsets: Collection[int], rows: NDArray[Any]) -> Iterator[tuple[CellRun, Words, Words]]:
        """For each run of these subsets: the true and false positives of `rows`, with bit i for its threshold i."""
        for word, runs in groupby((run for run in self.layout.runs if run.subset in subsets), key=lambda run: run.word):
            hits, ignored = self.outcomes[word].take(rows, axis=0).T
            false_positives = ~(hits | ignored)
            for run in runs:
                shift, bits = np.uint64(run.first_bit), np.uint64(run.every_threshold)
                yield run, hits >> shift & bits, false_positives >> shift & bits

    def words_of(self, runs: Sequence[CellRun]) -> Iterator[tuple[Words, Counts]]:
        """For a kernel: each word's (N, 2) outcomes, and a row for each of `runs` that lies in it."""
        for word, own in groupby(runs, key=lambda run: run.word):
            yield self.outcomes[word], np.array(list(own))

    def word_and_bit(self, cell: Cell) -> tuple[Words, int]:
        """For a kernel: the (N, 2) outcomes of the word that holds a cell, and the position of its bit."""
        word, bit = self.layout.place(cell)
        return self.outcomes[word], bit

    def is_counted(self, subset: int = 0) -> Bools:
        """Which objects have to be found in a subset."""
        word, bit = self.layout.locate(Cell(0, subset))
        return np.asarray(self.counted[word] & bit != 0)

    def count_objects(self, threads: int) -> Counts:
        """(classes, subsets): how many objects there are to find."""
        counts = np.zeros((len(self.classes), len(self.subsets)), np.int64)
        for word, group in groupby(self.layout.runs, key=lambda run: run.word):
            subsets, bits = zip(*((run.subset, run.first_bit) for run in group), strict=True)
            counts[:, subsets] = self._count(self.object_label, self.counted[word, :, None], None, 0, bits, threads)
        return counts

    def count_hits(self, cap: int, subset: int, threads: int) -> Counts:
        """(classes, thresholds): the true positives within a cap."""
        parts = []
        for run in (run for run in self.layout.runs if run.subset == subset):
            bits = range(run.first_bit, run.first_bit + run.length)
            parts.append(self._count(self.label, self.outcomes[run.word], self.detections.rank, cap, bits, threads))
        return np.hstack(parts)

    def _count(
        self, labels: Indices, words: Words, ranks: Indices | None, cap: int, bits: Sequence[int], threads: int
    ) -> Counts:
        def count(rows: slice) -> Counts:
            counts = np.zeros((self.label_count, len(bits)), np.int64)
            own_ranks = None if ranks is None else ranks[rows]
            count_cells(labels[rows], words[rows], own_ranks, cap, np.array(bits, np.int64), counts)
            return counts[: len(self.classes)]

        return reduce(np.add, run_all(count, split_rows(len(labels), threads), threads))

    @property
    def is_normalised(self) -> bool:
        """Whether the objects were given as fractions of their images."""
        return bool(len(self.objects.flags) and (self.objects.flags & NORMALISED_BOX).all())

    # The order of tied scores.

    def ranking(self, threads: int) -> Ranking:
        """Each class's detections by falling score, and equal scores in the order that the protocol gives them."""
        order = self.known_tie_order
        if order is None:
            by_image = group_by_image(
                self.detections, (len(self.images), len(self.all_classes)), self.protocol, threads
            )
            order = tie_orders(by_image, self.protocol)[1]
        return rank_rows(self.label, self.label_count, self.detections.score, order, threads)

    def with_class_ranks(self, threads: int = 1) -> Self:
        """A cap for each whole class needs ranks across images, so they are set whenever the images change."""
        if self.protocol.cap_scope != "class":
            return self
        file_order = np.arange(len(self), dtype=np.int32)
        starts, rows, _ = rank_rows(self.label, self.label_count, self.detections.score, file_order, threads)
        rank = np.empty(len(self), np.int32)
        rank[rows] = file_order - starts[:-1].astype(np.int32).repeat(np.diff(starts))
        return replace(self, detections=self.detections._replace(rank=rank))

    # Parts of the table, and tables put together.

    def take(self, rows: NDArray[Any], objects: NDArray[Any]) -> Self:
        """Only these detections and objects, given as row numbers. Their outcomes stay as they are."""
        return replace(
            self,
            detections=DetectionRows._make(column[rows] for column in self.detections),
            objects=ObjectRows._make(column[objects] for column in self.objects),
            outcomes=self.outcomes.take(rows, axis=1),
            counted=self.counted.take(objects, axis=1),
            records=None if self.records is None else self.records[rows],
            known_tie_order=None,
        )

    def take_images(self, positions: NDArray[Any], threads: int = 1) -> Self:
        """The table that matching only the images at these positions would give."""
        moved = new_positions(positions, len(self.images))
        part = self.take(*(np.flatnonzero((moved >= 0)[side.image]) for side in (self.detections, self.objects)))
        labels = self.image_labels and self.image_labels.moved("image", moved)
        return part._renumbered(
            "image", moved, images=self.images.take(positions), image_labels=labels
        ).with_class_ranks(threads)

    def on_classes(self, classes_in_truth: Catalog, all_classes: Catalog) -> Self:
        """With other catalogs of classes. The second has to list every class that has a row."""
        moved = all_classes.locate(self.all_classes.ids)
        return self._renumbered("label", moved, classes_in_truth=classes_in_truth, all_classes=all_classes)

    def split_by_class(self, groups: Sequence[slice]) -> list[Self]:
        """A table for each run of classes. The runs follow one another, and cover all classes."""
        group_of = np.arange(len(groups), dtype=np.int32).repeat([group.stop - group.start for group in groups])
        sides = [group_rows(translate(side.label, group_of), len(groups)) for side in (self.detections, self.objects)]
        parts = []
        for index, group in enumerate(groups):
            part = self.take(*(rows[starts[index] : starts[index + 1]] for starts, rows in sides))
            catalogs = {
                "classes_in_truth": self.classes_in_truth.take(group),
                "all_classes": self.all_classes.take(group),
            }
            moved = np.arange(len(group_of), dtype=np.int32) - np.int32(group.start)
            parts.append(part._renumbered("label", moved, **catalogs))
        return parts

    def _renumbered(self, column: str, positions: Indices, **changes: Any) -> Self:
        if not np.array_equal(positions, np.arange(len(positions))):
            for name, side in ("detections", self.detections), ("objects", self.objects):
                moved: Any = {column: translate(getattr(side, column), positions)}
                changes[name] = side._replace(**moved)
        return replace(self, known_tie_order=None, **changes)

    def of_subset(self, subset: int) -> Self:
        """The table of one subset alone, as if it were all that the protocol scores."""
        protocol = self.protocol.replace(size_ranges={"all": self.subsets[subset].areas})
        if not subset:  # its cells lead the table, and the others are never read
            return replace(self, protocol=protocol, subsets=self.subsets[:1])
        layout = layout_of(protocol, self.subsets[subset:][:1])
        if len(runs := [run for run in self.layout.runs if run.subset == subset]) == 1:
            outcomes = self.outcomes[runs[0].word, None] >> np.uint64(runs[0].first_bit)
        else:
            cells = (self.hit_and_ignored(Cell(threshold, subset)) for threshold in range(layout.thresholds))
            outcomes = np.stack([layout.pack([np.array(each)]) for each in zip(*cells, strict=True)], axis=-1)
        counted = layout.pack([self.is_counted(subset)])
        return replace(self, protocol=protocol, subsets=layout.subsets, outcomes=outcomes, counted=counted)

    def compact(self) -> Self:
        """The same in less memory, with narrow integers. Only `concat` can read it."""
        image, label, _, rank, _ = rows = self.detections
        narrow = rows._replace(
            image=image.astype(np.min_scalar_type(len(self.images))),
            label=label.astype(np.min_scalar_type(len(self.all_classes))),
            rank=rank.astype(np.min_scalar_type(rank.max(initial=0))),
        )
        return replace(
            self, images=Catalog(self.images.ids), detections=narrow, image_labels=None, known_tie_order=None
        )

    @classmethod
    def concat(cls, parts: Sequence[Self], threads: int = 1) -> Self:
        """The table that matching the distinct images of all these tables at once would give.

        Rows are put in the order of their `records`, or else image by image. If the tables' classes differ, all
        count as the ground truth's until `on_classes` says otherwise.
        """
        detections = DetectionRows._make(zip(*(part.detections for part in parts), strict=True))
        objects = ObjectRows._make(zip(*(part.objects for part in parts), strict=True))
        images, image = unite([part.images for part in parts], list(detections.image), list(objects.image))
        classes, label = unite([part.all_classes for part in parts], list(detections.label), list(objects.label))
        score, rank = np.concatenate(detections.score), np.concatenate(detections.rank, dtype=np.int32)
        records = [part.records for part in parts if part.records is not None]
        whole = replace(
            parts[0],
            images=images,
            all_classes=classes,
            classes_in_truth=parts[0].classes_in_truth if classes is parts[0].all_classes else classes,
            detections=DetectionRows(image[0], label[0], score, rank, np.concatenate(detections.flags)),
            objects=ObjectRows(image[1], label[1], np.concatenate(objects.flags)),
            outcomes=np.concatenate([part.outcomes for part in parts], axis=1),
            counted=np.concatenate([part.counted for part in parts], axis=1),
            records=np.concatenate(records) if len(records) == len(parts) else None,
            known_tie_order=None,
        )
        return whole._in_file_order().with_class_ranks(threads)

    def _in_file_order(self) -> Self:
        keys: Any = self.detections.image if self.records is None else self.records, self.objects.image
        if all((key[1:] >= key[:-1]).all() for key in keys):
            return self
        rows = (
            group_rows(keys[0], len(self.images)).rows if self.records is None else np.argsort(keys[0], kind="stable")
        )
        return self.take(rows, group_rows(self.objects.image, len(self.images)).rows)

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """The columns as an evaluator state stores them, each with its rows first. The images are left out.

        The stored format calls the flags "oddities".
        """
        detections, objects = self.detections, self.objects
        return {
            "detections.label": detections.label,
            "detections.score": detections.score,
            "detections.rank": detections.rank,
            "detections.outcomes": self.outcomes.swapaxes(0, 1),
            "detections.oddities": detections.flags,
            "objects.label": objects.label,
            "objects.counted": self.counted.T,
            "objects.oddities": objects.flags,
        }

    @classmethod
    def from_arrays(
        cls, read: Callable[..., NDArray[Any]], image: Indices, object_image: Indices, **fields: Any
    ) -> Self:
        """`read(name, dtype, *shape of a row)` gives a column of `to_arrays`, once it has checked it."""
        words = layout_of(fields["protocol"], fields["subsets"]).words
        columns = (
            read(f"detections.{name}", kind)
            for name, kind in (("label", "i4"), ("score", "f8"), ("rank", "i4"), ("oddities", "u1"))
        )
        return cls(
            detections=DetectionRows(image, *columns),
            objects=ObjectRows(object_image, read("objects.label", "i4"), read("objects.oddities", "u1")),
            outcomes=np.ascontiguousarray(read("detections.outcomes", "u8", words, 2).swapaxes(0, 1)),
            counted=np.ascontiguousarray(read("objects.counted", "u8", words).T),
            **fields,
        )


def pooled_labels(label: Indices, protocol: Protocol) -> Indices:
    return np.zeros(len(label), np.int32) if protocol.class_agnostic else label


def group_by_image(rows: Any, counts: tuple[int, int], protocol: Protocol, threads: int) -> Grouping:
    """Each image's `rows`, in the order that settles ties. `counts` says how many images and classes there are."""
    if not protocol.class_agnostic:
        return group_rows(rows.image, counts[0], threads)
    by_class = group_rows(rows.label, counts[1], threads).rows  # pycocotools pools them class by class
    starts, order = group_rows(rows.image[by_class], counts[0], threads)
    return Grouping(starts, by_class[order])


def tie_orders(by_image: Grouping, protocol: Protocol) -> tuple[Indices, Indices]:
    """The order in which equal scores choose within an image, and in which they are ranked over all images."""
    starts, rows = by_image
    if protocol.score_ties == "reversed":
        mirrored = rows[(starts[:-1] + starts[1:] - 1).repeat(np.diff(starts)) - np.arange(len(rows))]
        return mirrored, mirrored[::-1].copy()
    return rows, np.arange(len(rows), dtype=np.int32) if protocol.score_ties == "file" else rows


def needs_file_order(protocol: Protocol) -> bool:
    """Whether the order of the predictions' records matters across images."""
    return protocol.score_ties == "file" or protocol.cap_scope == "class"
