"""A result at one IoU threshold, as the analyses read it: the outcome of each detection, and the counts by class."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from deteval._kernels.box_index import NeighbourFinder
from deteval._kernels.overlap import Overlap
from deteval._system.arrays import Bools, Floats, Indices
from deteval._system.parallel import run_all, split_groups
from deteval.binary.samples import Samples, number_in
from deteval.binary.sweep import Sweep, ranked_gains, states_of, sweep, sweep_ranked
from deteval.engine.catalog import Catalog, Id, translate
from deteval.engine.data import GroundTruth, LabelledBoxes
from deteval.engine.matches import Cell, Matches, lowest_overlap
from deteval.engine.matching import REGION, find_partners, match, object_traits, overlap_of
from deteval.engine.ordering import Grouping, group_rows
from deteval.engine.protocol import Protocol
from deteval.engine.result import Result
from deteval.exceptions import InputError, excerpt
from deteval.geometry.base import geometry_named
from deteval.notes import Note

USUAL_SCORE = 0.25  # where a count of mistakes needs a confidence threshold and none is given
Partners = tuple[Indices, Floats]  # objects, and the overlaps with them
SAME_PLACE = 0.5  # the IoU of their boxes from which a pose lies on an object, whatever their OKS

FEDERATED = Note(
    "federated",
    "This protocol scores a class only in the images where it was checked, so a class's figures are over those "
    "images, and the overall false positives per image are a lower bound.",
)


def checked(result: Result) -> Result:
    if not isinstance(result, Result):
        raise InputError(f"This needs the Result of evaluate() or compute(), not a {type(result).__name__}.")
    return result


def checked_iou_and_score(iou: float | None, score: float | None) -> tuple[float | None, float | None]:
    return (
        None if iou is None else number_in("iou", iou, 0, 1, closed="]"),
        None if score is None else number_in("score", score, -math.inf, math.inf),
    )


def score_notes(score: float | None, *results: Result) -> Iterator[Note]:
    """Say so if a confidence threshold leaves no detection, as one in percent does."""
    if score is not None:
        highest = max(result.matches.detections.score.max(initial=-math.inf) for result in results)
        if -math.inf < highest < score:
            yield Note("nothing-kept", f"No score reaches {score:g}; the highest is {highest:g}. Lower --score.")


def setting(geometry: str, iou: float, size: str = "all") -> str:
    """For a title, which has to say what was scored.

    >>> setting("mask", 0.5), setting("keypoints", 0.75, "large")
    ('mask IoU 0.5', 'OKS 0.75, size large')
    """
    return f"{geometry_named(geometry).overlap_name} {iou:g}" + ("" if size == "all" else f", size {size}")


class Nearest(NamedTuple):
    """For the detections in `rows`: the object of their own class, and of any other, that each overlaps most."""

    rows: Indices
    own: Indices  # -1 if it touches none
    other: Indices
    own_overlap: Floats
    other_overlap: Floats

    @property
    def of_own(self) -> Partners:
        return self.own, self.own_overlap

    @property
    def of_other(self) -> Partners:
        return self.other, self.other_overlap


class Outcomes:
    """`hit` and `false_positive` give the outcome of each detection with at least `score`, over all sizes.

    `iou` is by default 0.5, or else the protocol's first. One that was not scored is matched now.
    """

    def __init__(self, result: Result, iou: float | None, score: float | None) -> None:
        self.result, protocol, self.threads = checked(result), result.protocol, result.curves.threads
        wanted, self.score = checked_iou_and_score(iou, score)
        try:
            self.matches, cell = result.matches, result.cell(wanted)
            self.iou = protocol.iou_thresholds[cell.threshold]
        except InputError:
            if wanted is None or not result.kept_inputs:
                raise
            self.iou, cell = wanted, Cell(0)
            self.matches = match(*result.inputs, self.protocol, self.threads)
        self.classes = self.matches.classes
        kept = slice(None) if self.score is None else np.flatnonzero(self.matches.detections.score >= self.score)
        self.hit, self.false_positive = np.zeros((2, len(self.matches)), bool)
        self.hit[kept], self.false_positive[kept] = self.matches.true_and_false_positives(cell, kept)
        self.is_counted = self.matches.is_counted()

    @cached_property
    def protocol(self) -> Protocol:
        """The result's, narrowed to this one cell."""
        protocol = self.result.protocol
        return protocol.replace(iou_thresholds=self.iou, size_ranges=protocol.size_ranges[:1])

    @cached_property
    def finder(self) -> Indices:
        """For each object, the row of the detection that found it, or -1."""
        result, rows = self.result, np.flatnonzero(self.hit)
        if result.default_partners is not None and self.iou == result.protocol.iou_thresholds[result.cell().threshold]:
            partners = result.default_partners[rows]
        else:  # no other detection takes an object from the hits, so they match alone
            partners = self.partners(result.inputs.truth, rows)
        finder = np.full(len(self.is_counted), -1, np.int32)
        finder[partners] = rows
        return finder

    @property
    def is_lost(self) -> Bools:
        """Which objects had to be found, and were not."""
        return np.asarray(self.is_counted & (self.finder < 0))

    def partners(self, truth: GroundTruth, rows: NDArray[Any], **rules: Any) -> Indices:
        """Match only some detections, which are already known to be within the cap."""
        protocol = self.protocol.replace(caps=(), cap_scope="image-and-class", **rules)
        return find_partners(truth, self.result.inputs.predictions.take(rows), protocol, Cell(0), self.threads)

    def nearest(self, detections: Bools, objects: Bools, *, as_boxes: bool = False) -> Nearest:
        """Search among some objects for some detections, which come back image by image.

        `as_boxes` measures the boxes around the shapes.
        """
        (truth, predictions), matches, threads = self.result.inputs, self.matches, self.threads

        def by_image(chosen: Bools, image: Indices) -> Grouping:
            rows = np.flatnonzero(chosen).astype(np.int32)
            starts, order = group_rows(translate(rows, image), len(matches.images), threads)
            return Grouping(starts, translate(order, rows, in_place=True))

        asking, offered = by_image(detections, matches.detections.image), by_image(objects, matches.objects.image)
        overlap = Overlap(predictions, truth) if as_boxes else overlap_of(truth, predictions, self.protocol)
        regions = object_traits(truth, self.protocol) & REGION
        (own, other), overlaps = np.empty((2, len(asking.rows)), np.int32), np.empty((2, len(asking.rows)))

        def find(images: slice) -> None:
            finder = NeighbourFinder(overlap, (*asking, matches.label), (*offered, matches.object_label), regions)
            finder.find(images.start, images.stop, own, other, overlaps)

        run_all(find, split_groups(asking.starts + offered.starts, threads), threads, "Finding the nearest objects")
        return Nearest(asking.rows, own, other, *overlaps)

    def reaches(self, overlaps: Floats) -> Bools:
        """Which overlaps are enough for a match."""
        return overlaps >= lowest_overlap(self.protocol, self.iou)

    @property
    def setting(self) -> str:
        return setting(self.result.protocol.geometry, self.iou)

    def describe(self) -> str:
        return self.setting + ("" if self.score is None else f" and scores from {self.score:g}")


def box_columns(boxes: LabelledBoxes, rows: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """Where some boxes are, and of which class."""
    return {
        "image_id": boxes.images.ids[boxes.image[rows]],
        "image": names_of(boxes.images)[boxes.image[rows]],
        "class_id": boxes.classes.ids[boxes.label[rows]],
        "class": names_of(boxes.classes)[boxes.label[rows]],
    }


def names_of(catalog: Catalog) -> NDArray[np.object_]:
    return np.array(catalog.labels(), object)


def label_of(classes: Catalog, class_: Id) -> int:
    labels = classes.select(class_, "class")
    if len(labels) > 1:
        raise InputError(f"Several classes are named {excerpt(class_)}; give the id of one.")
    return int(labels[0])


class Tally:
    """The outcomes of a result's detections, and what there was to find.

    `kept` says which detections survive some thresholds. That matters only where the classes share a cap: dropping
    one class's detections then makes room for another's.
    """

    def __init__(self, result: Result, iou: float | None, size: str, kept: Bools | None = None) -> None:
        self.result, self.matches, self.classes = checked(result), result.matches, result.matches.classes
        self.cell, self.geometry = result.cell(iou, size), result.protocol.geometry
        self.iou, self.size = result.protocol.iou_thresholds[self.cell.threshold], size
        self.objects = result.curves.objects[:, self.cell.subset]
        matches = self.matches
        if kept is not None:
            matches = replace(matches, detections=matches.detections._replace(rank=_ranks_among(matches, kept)))
        self.ranks = matches.detections.rank
        self.hit, self.false_positive = matches.true_and_false_positives(self.cell)

    @property
    def notes(self) -> tuple[Note, ...]:
        return () if self.matches.image_labels is None else (FEDERATED,)

    @cached_property
    def within_cap(self) -> Bools:
        return self.ranks < self.result.protocol.cap

    @cached_property
    def shares_a_full_cap(self) -> bool:
        protocol = self.result.protocol
        return protocol.cap_scope == "image" and bool(self.matches.detections.rank.max(initial=-1) >= protocol.cap)

    @cached_property
    def images(self) -> NDArray[np.int64]:
        """(K,): in how many images each class is scored."""
        matches, verified = self.matches, self.matches.image_labels
        if verified is None:
            return np.full(len(self.classes), len(matches.images))
        labels = np.concatenate([verified.label, matches.object_label], dtype=np.int64)
        pairs = np.unique(labels * len(matches.images) + np.concatenate([verified.image, matches.objects.image]))
        return np.bincount(pairs // max(len(matches.images), 1), minlength=len(self.classes))[: len(self.classes)]

    def kept_by(self, cutoffs: Floats, otherwise: float) -> Bools:
        """The detections at or above their class's threshold. Classes that are not scored take `otherwise`."""
        by_label = np.append(cutoffs, np.full(self.matches.label_count - len(cutoffs), otherwise))
        kept: Bools = self.matches.detections.score >= by_label.take(self.matches.label)
        return kept

    def after_keeping(self, kept: Bools) -> "Tally":
        return Tally(self.result, self.iou, self.size, kept) if self.shares_a_full_cap else self

    def sweep(self, label: int | None, *, only_gains: bool = False) -> Sweep:
        """The counts at each distinct score of one class, or of all classes together. See `Sweep.gains`."""
        if label is None:
            scored = self.hit | self.false_positive
            samples = Samples(self.hit[scored], self.matches.detections.score[scored])
            return sweep(samples, self.result.curves.threads, only_gains=only_gains)
        rows = self.result.curves.ranking.of_class(label)
        if only_gains:
            return ranked_gains(self._states, self.matches.detections.score, rows)
        states = self._states.take(rows)
        if not states.all():
            rows, states = rows[states != 0], states[states != 0]
        return sweep_ranked(states, self.matches.detections.score.take(rows))

    def totals(self, label: int | None) -> tuple[int, int]:
        """The objects and the images of one class, or of all."""
        if label is None:
            return int(self.objects.sum()), len(self.matches.images)
        return int(self.objects[label]), int(self.images[label])

    def class_columns(self) -> dict[str, Any]:
        return {"id": self.classes.ids, "name": np.array(self.classes.labels(), object)}

    @cached_property
    def _states(self) -> NDArray[np.uint8]:
        return states_of(self.hit, self.false_positive)


def _ranks_among(matches: Matches, kept: Bools) -> NDArray[np.int32]:
    """Each detection's rank in its image, once those ahead of it that are not kept have gone."""
    by_rank = np.argsort(matches.detections.rank, kind="stable")
    starts, places = group_rows(matches.detections.image[by_rank], len(matches.images))
    rows = by_rank[places]
    gone = np.append(0, np.cumsum(~kept[rows]))
    ranks = matches.detections.rank.copy()
    ranks[rows] -= gone[:-1] - np.repeat(gone[starts[:-1]], np.diff(starts))
    return ranks
