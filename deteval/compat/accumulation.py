"""Score paired boxes or match tables, lay the curves out as pycocotools does, and raise the result's notes as warnings.

A guess about the input must not end a training run, so no note is an error here.
"""

import datetime
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from deteval._system.arrays import Floats
from deteval._system.parallel import thread_count
from deteval.checks.notes import find_notes, notes_on_curves, with_notes
from deteval.checks.screening import looks_misread
from deteval.compat.annotations import described, described_images
from deteval.compat.attributes import forget
from deteval.compat.coco import images_of
from deteval.compat.pairs import PairedBoxes
from deteval.compat.summary import UNDEFINED
from deteval.engine.catalog import Catalog
from deteval.engine.curves import Curves
from deteval.engine.data import Inputs
from deteval.engine.matches import Cell, Matches
from deteval.engine.metrics import Metric, metrics_of, overall
from deteval.engine.requirements import check_truth_fits
from deteval.engine.result import Result, score
from deteval.loaders.formats.coco import STATES, image_labels, notes_on_ids
from deteval.loaders.join import note_unknown_classes
from deteval.notes import Note

SAMPLED_SCORES, MANY_TIES = 5000, 0.01
ASKED_FOR = {"changed-protocol"}
ABOUT_EVERY_CLASS = {"no-objects", "no-predictions", "class-without-objects", "low-coverage"}


class Accumulation:
    """What `accumulate()` found. `caps` are `params.maxDets`, which may repeat or fall."""

    def __init__(self, result: Result, sizes: list[tuple[Curves, int]], caps: Sequence[int]) -> None:
        self.result, self.sizes, self.caps = result, sizes, list(caps)
        self.date = datetime.datetime.now().strftime("%Y-%m-%d %H:%M:%S")

    @classmethod
    def of_batch(cls, batch: PairedBoxes, coco: Any, caps: Sequence[int]) -> Self:
        """`coco` is the truth, which names the images and categories."""
        batch, protocol = _with_details(batch, coco), batch.plan.protocol
        check_truth_fits(batch.truth, protocol)
        matches, partners = batch.match(Cell(protocol.threshold_index(None)))
        if batch.given_overlaps is not None:  # no box was read
            return cls.of_tables([matches], coco, caps)
        inputs = Inputs(batch.truth, batch.predictions)
        result = with_notes(Result.of(matches, thread_count(None), kept_inputs=inputs, default_partners=partners))
        return cls(result, [(result.curves, size) for size in range(len(protocol.size_ranges))], caps)

    @classmethod
    def of_tables(cls, tables: list[Matches], coco: Any, caps: Sequence[int]) -> Self:
        classes = described(tables[0].classes, getattr(coco, "cats", {}), "name", ["frequency"])
        matches = replace(tables[0], classes_in_truth=classes)
        digests = np.bincount(matches.objects.image, (matches.object_label + 1.0) ** 2, len(matches.images))
        # No box was read, so there are notes only on the curves.
        result = Result.of(
            matches, thread_count(None), truth_digests=digests.astype(np.uint64), find_notes=notes_on_curves
        )
        curves = [result.curves, *map(Curves.of, tables[1:])]
        return cls(result, [(each, size) for each in curves for size in range(len(each.protocol.size_ranges))], caps)

    def notes_to_raise(self, has_every_class: bool) -> list[Note]:
        """Call this first: it gives `result` the notes that `deteval.evaluate` gets from reading and the diagnosis."""
        self.result = result = replace(self.result, input_notes=tuple(_notes_on_reading(self.result, has_every_class)))
        silent = ASKED_FOR if has_every_class else ASKED_FOR | ABOUT_EVERY_CLASS
        notes = *result.input_notes, *find_notes(result, with_ties=_may_depend_on_ties(result.curves))
        return [note for note in notes if note.code not in silent]

    def mean(self, kind: Any, size: int, cap: int, iou: float | None, frequency: str | None) -> float:
        """One number of the summary, without the arrays. `size` and `cap` are positions in `Params`."""
        curves, own_size = self.sizes[size]
        metric = Metric("", kind, self.caps[cap], own_size, iou, frequency)
        known = {each._replace(name=""): each.name for each in metrics_of(curves.protocol)}
        is_known = curves is self.result.curves and metric in known
        value = self.result.metrics[known[metric]] if is_known else overall(curves, metric)
        return UNDEFINED if math.isnan(value) else value

    def array(self, name: str) -> Floats:
        """Precision or scores (T, R, K, A, M), or recall (T, K, A, M)."""
        array: Floats = np.concatenate([getattr(curves, name) for curves in dict(self.sizes)], axis=-2)
        if self.caps != list(caps := self.result.protocol.caps):
            array = array.take([caps.index(cap) for cap in self.caps], axis=-1)
        array[np.isnan(array)] = UNDEFINED
        return array


class Accumulating:
    """An evaluator, which hands over the `result` of its last `accumulate()`."""

    _accumulated: Accumulation | None = None

    @cached_property
    def result(self) -> Result:
        """What `deteval.evaluate` returns, for the analyses and the report."""
        if not self._accumulated:
            raise AttributeError("There is no result until accumulate() has run.")
        return self._accumulated.result

    def _keep(self, accumulated: Accumulation | None) -> None:
        if self._accumulated and vars(self).get("result") is self._accumulated.result:  # not a subclass's own
            forget(self, "result")
        self._accumulated = accumulated
        forget(self, "eval")


def _with_details(batch: PairedBoxes, coco: Any) -> PairedBoxes:
    """With the names, sizes and lists that analyses and federated scoring need."""
    truth, predictions, protocol = batch.truth, batch.predictions, batch.plan.protocol
    images = described_images(truth.images, {} if coco is None else images_of(coco))
    classes = described(predictions.classes, getattr(coco, "cats", {}), "name", ["frequency"])
    predictions = replace(predictions, images=images, classes=classes)
    classes = classes if len(classes) == len(truth.classes) else classes.take(slice(len(truth.classes)))
    labels = None
    if protocol.federated:
        lists = described(truth.images, coco.imgs, "file_name", list(STATES)).fields
        labels = image_labels(lists, classes, truth.source) if lists else None
    truth = replace(truth, images=images, classes=classes, image_labels=labels)
    return replace(batch, truth=truth, predictions=predictions)


class EvaluationWarning(UserWarning):
    """Something that a reader of the numbers should know. `code` is that of the result's note."""

    code = ""


def warn(notes: Iterable[Note], stacklevel: int) -> None:
    for note in notes:
        warning = EvaluationWarning(f"deteval: {note.message}")
        warning.code = note.code
        warnings.warn(warning, stacklevel=stacklevel + 1)


def _may_depend_on_ties(curves: Curves) -> bool:
    """A large run is not traced a second time for the odd tie. `Result.notes` always does that."""
    rows, score = curves.ranking.rows, curves.matches.detections.score
    if len(rows) <= SAMPLED_SCORES * 10:
        return True
    sample = np.arange(1, len(rows), len(rows) // SAMPLED_SCORES)
    earlier, later = rows[sample - 1], rows[sample]
    hits = (next(curves.matches.by_threshold([0], each))[1] for each in (earlier, later))
    is_unlike = np.not_equal(*hits)  # the order of two false positives decides nothing
    return bool(np.count_nonzero(is_unlike & (score[earlier] == score[later])) > MANY_TIES * is_unlike.sum())


def _notes_on_reading(result: Result, has_every_class: bool) -> Iterator[Note]:
    truth, predictions = result.inputs
    if truth.ids is not None:
        yield from notes_on_ids(truth.ids, truth.source)
    if not has_every_class:
        return
    if len(predictions.classes) > len(truth.classes):
        counts = np.bincount(predictions.label, minlength=len(predictions.classes))[len(truth.classes) :]
        yield from note_unknown_classes(truth.source, Catalog(predictions.classes.ids[len(truth.classes) :]), counts)
    if looks_misread(result):
        from deteval.checks.diagnosis import examine

        if finding := examine(truth, predictions, result, partial(score, protocol=result.protocol)):
            keywords = ", ".join(f"{name}={value!r}" for name, value in finding.options.items())
            remedy = f"Correct the results, or call deteval.evaluate with {keywords}." if keywords else ""
            yield Note(finding.code, finding.message(remedy).replace("\n", " "))
