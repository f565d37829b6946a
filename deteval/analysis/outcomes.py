"""What became of each detection and object at one IoU and score: the start of every question about mistakes."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from deteval._kernels.box_index import NeighbourFinder
from deteval._kernels.overlap import Overlap
from deteval._system.arrays import Floats, Indices
from deteval._system.parallel import run_all, split_groups
from deteval.analysis.arguments import checked, checked_iou_and_score, setting
from deteval.engine.catalog import Catalog, translate
from deteval.engine.data import GroundTruth, LabelledBoxes
from deteval.engine.matches import Cell, lowest_overlap
from deteval.engine.matching import REGION, find_partners, match, object_traits, overlap_of
from deteval.engine.ordering import Grouping, group_rows
from deteval.engine.protocol import Protocol
from deteval.engine.result import Result
from deteval.exceptions import InputError

Mask = NDArray[np.bool_]
Partners = tuple[Indices, Floats]  # objects, and the overlaps with them
SAME_PLACE = 0.5  # the IoU of their boxes from which a pose lies on an object, whatever their OKS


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
    def is_lost(self) -> Mask:
        """Which objects had to be found, and were not."""
        return np.asarray(self.is_counted & (self.finder < 0))

    def partners(self, truth: GroundTruth, rows: NDArray[Any], **rules: Any) -> Indices:
        """Match only some detections, which are already known to be within the cap."""
        protocol = self.protocol.replace(caps=(), cap_scope="image-and-class", **rules)
        return find_partners(truth, self.result.inputs.predictions.take(rows), protocol, Cell(0), self.threads)

    def nearest(self, detections: Mask, objects: Mask, *, as_boxes: bool = False) -> Nearest:
        """Search among some objects for some detections, which come back image by image.

        `as_boxes` measures the boxes around the shapes.
        """
        (truth, predictions), matches, threads = self.result.inputs, self.matches, self.threads

        def by_image(chosen: Mask, image: Indices) -> Grouping:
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

    def reaches(self, overlaps: Floats) -> Mask:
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
