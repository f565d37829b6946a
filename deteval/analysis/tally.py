"""A detector's true and false positives at one IoU and size, as the threshold falls.

Detections choose their objects in score order, so dropping the weak ones changes nothing for the rest. That is why
the counts at any confidence threshold can be read from the match table, without matching again.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deteval.analysis.arguments import checked
from deteval.binary.samples import Floats, Mask, Samples
from deteval.binary.sweep import Sweep, ranked_gains, states_of, sweep, sweep_ranked
from deteval.engine.catalog import Catalog, Id
from deteval.engine.matches import Matches
from deteval.engine.ordering import group_rows
from deteval.engine.result import Result
from deteval.exceptions import InputError, excerpt
from deteval.notes import Note

FEDERATED = Note(
    "federated",
    "This protocol scores a class only in the images where it was checked, so a class's figures are over those "
    "images, and the overall false positives per image are a lower bound.",
)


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

    def __init__(self, result: Result, iou: float | None, size: str, kept: Mask | None = None) -> None:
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
    def within_cap(self) -> Mask:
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

    def kept_by(self, cutoffs: Floats, otherwise: float) -> Mask:
        """The detections at or above their class's threshold. Classes that are not scored take `otherwise`."""
        by_label = np.append(cutoffs, np.full(self.matches.label_count - len(cutoffs), otherwise))
        kept: Mask = self.matches.detections.score >= by_label.take(self.matches.label)
        return kept

    def after_keeping(self, kept: Mask) -> "Tally":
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


def _ranks_among(matches: Matches, kept: Mask) -> NDArray[np.int32]:
    """Each detection's rank in its image, once those ahead of it that are not kept have gone."""
    by_rank = np.argsort(matches.detections.rank, kind="stable")
    starts, places = group_rows(matches.detections.image[by_rank], len(matches.images))
    rows = by_rank[places]
    gone = np.append(0, np.cumsum(~kept[rows]))
    ranks = matches.detections.rank.copy()
    ranks[rows] -= gone[:-1] - np.repeat(gone[starts[:-1]], np.diff(starts))
    return ranks
