"""`Result`: what an evaluation returns."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from deteval._system.arrays import Indices
from deteval._system.files import PathLike, check_output_paths
from deteval.engine.catalog import Catalog, Id
from deteval.engine.curves import WITHOUT_MATCHES, Curves
from deteval.engine.data import Digests, GroundTruth, Inputs, Predictions, truth_digest
from deteval.engine.input_summary import InputSummary, summarise_inputs
from deteval.engine.matches import Cell, Matches
from deteval.engine.matching import find_partners, match_with_partners, measure_pairs
from deteval.engine.metrics import all_metrics, class_metrics, uncapped_map
from deteval.engine.protocol import Protocol
from deteval.engine.requirements import check_pixel_rules
from deteval.engine.summary import Summary
from deteval.exceptions import InputError, excerpt
from deteval.notes import Note
from deteval.output.table import Table

OUTCOMES = np.array(["ignored", "true positive", "false positive"], object)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result:
    """The scores of one detector on one data set.

    Its fields cannot be reassigned. The metrics are computed when it is made, and other views when first read.

    Attributes:
        metrics: The protocol's numbers by name, "mAP" first. An undefined one is NaN.
        curves: Interpolated `precision`, `recall` and `scores`, as arrays.
    """

    metrics: dict[str, float]
    curves: Curves
    scored_images: Catalog
    object_count: int
    kept_inputs: Inputs | None = None  # the boxes, row for row as in the match table
    truth_digests: Digests | None = None  # of each image, if the boxes were not kept
    default_partners: Indices | None = None  # the object that each detection took in the default `cell()`
    input_notes: tuple[Note, ...] = ()  # on reading and joining the inputs
    find_notes: "Callable[[Result], Iterable[Note]] | None" = None  # gives the other notes, when they are read

    @classmethod
    def of(cls, matches: Matches, threads: int = 1, **fields: Any) -> Self:
        """Trace a match table's curves, and take its metrics."""
        check_pixel_rules(matches.protocol, matches.is_normalised)
        curves, count = Curves.of(matches, threads), len(matches.objects.label)
        return cls(
            metrics=all_metrics(curves), curves=curves, scored_images=matches.images, object_count=count, **fields
        )

    @property
    def protocol(self) -> Protocol:
        """The rules that were applied."""
        return self.curves.protocol

    @property
    def matches(self) -> Matches:
        """The table that all of this is a view of."""
        return self.curves.matches

    @property
    def inputs(self) -> Inputs:
        """The ground truth and the predictions, for the views that need boxes."""
        if self.kept_inputs is None:
            no_boxes = "This needs the boxes, which were not kept. Make the Evaluator with keep_boxes=True."
            raise InputError(WITHOUT_MATCHES if self.curves.table is None else no_boxes)
        return self.kept_inputs

    @cached_property
    def truth_digest(self) -> str:
        """A text that two results share only if they were scored against the same images and objects."""
        digests = self.inputs.truth.image_digests() if self.truth_digests is None else self.truth_digests
        return truth_digest(self.scored_images, digests)

    @cached_property
    def per_class(self) -> Table:
        """A row for each class: its AP and recall, and its counts at IoU 0.5 (or else the first threshold)."""
        curves, cap = self.curves, self.protocol.cap
        trace, threshold = curves.at(cap), self.protocol.threshold_index(None)
        return Table(
            {
                "id": curves.classes.ids,
                "name": curves.classes.labels(),
                **class_metrics(curves),
                "objects": curves.objects[:, 0],
                "detections": curves.detections[: len(curves.classes)],
                "TP": trace.hits[:, 0, threshold],
                "FP": trace.false_positives[:, 0, threshold],
                "FN": curves.objects[:, 0] - trace.hits[:, 0, threshold],
            }
        )

    @cached_property
    def notes(self) -> tuple[Note, ...]:
        """What a reader of the numbers should know about the input."""
        return (*self.input_notes, *(self.find_notes(self) if self.find_notes else ()))

    @cached_property
    def input_summary(self) -> InputSummary | None:
        """What was read, and what of it is scored, ignored and left out. None if the boxes were not kept."""
        return self.kept_inputs and summarise_inputs(self.matches, self.kept_inputs)

    @cached_property
    def summary(self) -> Summary:
        """The numbers and notes alone, as they are printed and saved."""
        counts = len(self.scored_images), self.object_count, int(self.curves.detections.sum())
        return Summary(
            protocol=self.protocol,
            metrics=self.metrics,
            uncapped_map=uncapped_map(self.curves),
            truth_digest=self.truth_digest,
            per_class=self.per_class,
            counts=dict(zip(("images", "objects", "detections"), counts, strict=True)),
            notes=self.notes,
            input_summary=self.input_summary,
        )

    def cell(self, iou: float | None = None, size: str = "all") -> Cell:
        """Where an IoU threshold (by default 0.5, or else the first) and a size range lie in the match table."""
        return Cell(self.protocol.threshold_index(iou), self.protocol.size_index(size))

    def pr_curve(self, class_: Id, *, iou: float | None = None, size: str = "all") -> Table:
        """The raw curve of one class, given by id or name: a row for each scored detection, best first."""
        cell, labels = self.cell(iou, size), self.matches.classes.select(class_, "class")
        if len(labels) > 1:
            raise InputError(f"Several classes are named {excerpt(class_)}; give the id of one.")
        scores, hits, false_positives = self.curves.raw_curve(labels[0], cell)
        precision = hits / (hits + false_positives)
        return Table(
            {
                "score": scores,
                "recall": hits / (self.curves.objects[labels[0], cell.subset] or np.nan),
                "precision": precision,
                "interpolated": np.maximum.accumulate(precision[::-1])[::-1],
            }
        )

    def partners(self, cell: Cell) -> Indices:
        """For each detection, the row in `inputs.truth` of the object that it matched, or -1."""
        return find_partners(*self.inputs, self.protocol, cell, self.curves.threads)

    def detections(self, *, iou: float | None = None, size: str = "all") -> Table:
        """A row for each detection, in the order given: its outcome, and the object that it matched."""
        cell, (truth, predictions) = self.cell(iou, size), self.inputs
        hit, false_positive = self.matches.true_and_false_positives(cell)
        partners = self.partners(cell)
        rows = np.flatnonzero(partners >= 0).astype(np.int32)
        objects = partners[rows]

        overlaps = measure_pairs(truth, predictions, self.protocol, rows, objects)

        def where_matched(values: NDArray[Any] | None, otherwise: Any) -> NDArray[Any]:
            column = np.full(len(predictions), otherwise)
            column[rows] = values
            return column

        return Table(
            {
                "record": predictions.record_numbers(),
                "image_id": predictions.images.ids[predictions.image],
                "class_id": predictions.classes.ids[predictions.label],
                "class_name": np.array(predictions.classes.labels(), object)[predictions.label],
                "score": predictions.score,
                "outcome": OUTCOMES[hit + 2 * false_positive],
                "object_record": where_matched(truth.record_numbers()[objects], None),
                "object_id": where_matched(None if truth.ids is None else truth.ids[objects], None),
                "overlap": where_matched(overlaps, np.nan),
            }
        )

    def to_dict(self) -> dict[str, Any]:
        """The metrics, classes, notes and protocol as plain values, with None for what is undefined."""
        return self.summary.to_dict()

    def to_flat(self, prefix: str = "", *, per_class: bool = False) -> dict[str, float]:
        """Floats by name, for any logger: the metrics and, if asked, "AP/<class>" for each class with objects."""
        values = dict(self.metrics)
        if per_class:
            table = self.per_class.take(self.per_class["objects"] > 0)
            uses = Counter(table["name"].tolist())
            values |= {f"AP/{r['name']}" + f" ({r['id']})" * (uses[r["name"]] > 1): r["AP"] for r in table}
        return {prefix + name: value for name, value in values.items()}

    def save(self, path: PathLike) -> None:
        """Write the numbers to a .json or a .csv file. `deteval.load_result` reads the JSON back."""
        check_output_paths([path], [side.source for side in self.kept_inputs or ()])
        self.summary.save(path)

    def __repr__(self) -> str:
        return repr(self.summary)

    def _repr_html_(self) -> str:
        return self.summary._repr_html_()


def score(truth: GroundTruth, predictions: Predictions, protocol: Protocol, threads: int = 1) -> Result:
    """Match predictions that are joined to this ground truth, and take the metrics."""
    matches, partners = match_with_partners(truth, predictions, protocol, threads, Cell(protocol.threshold_index(None)))
    inputs, notes = Inputs(truth, predictions), truth.notes + predictions.notes
    return Result.of(matches, threads, kept_inputs=inputs, input_notes=notes, default_partners=partners)
