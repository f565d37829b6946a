"""Is this class in the image? A detector as a classifier of whole images, which, unlike boxes, can be negative."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from deteval.analysis.cutoffs import Cutoffs
from deteval.analysis.outcomes import Tally, label_of
from deteval.binary.delong import interval_of, normal_quantile, percent
from deteval.binary.ranked import mean_of_defined
from deteval.binary.rates import matthews, rate_columns
from deteval.binary.roc import RocCurve
from deteval.binary.samples import Samples
from deteval.binary.sweep import Sweep, sweep
from deteval.engine.catalog import Id
from deteval.engine.data import ABSENT
from deteval.engine.ordering import group_rows
from deteval.engine.result import Result
from deteval.exceptions import InputError, counted, excerpt, listing
from deteval.notes import Note
from deteval.output.display import Displayable, interval_texts
from deteval.output.table import Table, plain, shown

NEGATIVE, POSITIVE, LEFT_OUT = 0, 1, 2
NO_DETECTION = -math.inf  # the score of an image without one


class ImageRoc(Displayable):
    """Each class's ROC over images, where an image's score is that of its best detection of the class.

    Attributes:
        per_class: The positive and negative images, the AUC with DeLong's interval, and the counts and rates at
            a confidence threshold. The AUC is NaN for a class that is in no image, or in all.
        mean_auc, mean_mcc: Means over the classes that have an AUC.
    """

    def __init__(self, tally: Tally, cutoffs: Cutoffs | None, confidence: float) -> None:
        normal_quantile(confidence)
        self._tally, self.confidence, self._is_tuned = tally, confidence, cutoffs is None
        matches, classes = tally.matches, tally.classes
        self._objects = group_rows(matches.object_label, len(classes))
        self._is_counted = matches.is_counted()
        self._checked = matches.image_labels
        if self._checked is not None:
            self._checks = group_rows(self._checked.label, matches.label_count)

        scores = [None] * len(classes) if cutoffs is None else cutoffs.for_classes(classes).tolist()
        rows = np.array([self._measure(label, score) for label, score in enumerate(scores)], float).reshape(-1, 8)
        tp, fp, tn, fn = rows[:, 4:].T.astype(np.int64)
        self.per_class = Table(
            {
                **tally.class_columns(),
                "positives": tp + fn,
                "negatives": fp + tn,
                **dict(zip(("AUC", "AUC_low", "AUC_high", "cutoff"), rows.T, strict=False)),
                **rate_columns(tp, fp, tn, fn),
            }
        )
        is_undefined = np.isnan(self.per_class["AUC"])
        self.mean_auc = mean_of_defined(self.per_class["AUC"])
        self.mean_mcc = mean_of_defined(self.per_class["MCC"][~is_undefined])
        self.notes = (*tally.notes, *(cutoffs.notes_for(classes, tally.result.protocol) if cutoffs else ()))
        if len(names := self.per_class["name"][is_undefined]):
            message = f"The means leave out {counted(len(names), 'class')} in no image or in all: {listing(names)}."
            self.notes += (Note("one-class", message),)

    def curve(self, class_: Id) -> RocCurve:
        """The curve of one class. Its last point, at minus infinity, passes the images without a detection."""
        counts = self._sweep(label_of(self._tally.classes, class_))
        if not (counts.tp[-1] and counts.fp[-1]):
            where = "every" if counts.tp[-1] else "no"
            raise InputError(f"{excerpt(class_)} is in {where} image, and a ROC curve needs images of both kinds.")
        return RocCurve(counts)

    def _sweep(self, label: int) -> Sweep:
        matches = self._tally.matches
        truth = np.full(len(matches.images), NEGATIVE if self._checked is None else LEFT_OUT, np.uint8)
        if self._checked is not None:
            rows = self._checks.rows[self._checks.starts[label] : self._checks.starts[label + 1]]
            truth[self._checked.image[rows]] = np.where(self._checked.state[rows] == ABSENT, NEGATIVE, POSITIVE)
        rows = self._objects.rows[self._objects.starts[label] : self._objects.starts[label + 1]]
        truth[matches.objects.image[rows]] = LEFT_OUT  # unless one of them has to be found
        truth[matches.objects.image[rows[self._is_counted[rows]]]] = POSITIVE

        found = self._tally.result.curves.ranking.of_class(label)
        found = found[self._tally.within_cap[found]]
        scores = np.full(len(truth), NO_DETECTION)
        np.maximum.at(scores, matches.detections.image[found], matches.detections.score[found])
        is_known = truth != LEFT_OUT
        return sweep(Samples(truth[is_known] == POSITIVE, scores[is_known]))

    def _measure(self, label: int, cutoff: float | None) -> tuple[float, ...]:
        """AUC and its interval, the confidence threshold, TP, FP, TN and FN."""
        counts = thresholds, tp, fp = self._sweep(label)
        tn, fn = fp[-1] - fp, tp[-1] - tp
        if cutoff is None and not fp[-1]:
            # Without a negative image every MCC is 0, and nothing speaks against keeping every detection.
            cutoff = float(thresholds[thresholds > NO_DETECTION][-1])
        elif cutoff is None:
            # The last point passes every image, so its MCC is 0 and the first point wins a tie with it.
            cutoff = float(thresholds[matthews(tp, fp, tn, fn).argmax()])
        auc = math.nan, math.nan, math.nan
        if tp[-1] and fp[-1]:
            interval = interval_of(RocCurve(counts), self.confidence)
            auc = interval.value, interval.low, interval.high
        point = counts.point_at(cutoff)
        return *auc, cutoff, tp[point], fp[point], tn[point], fn[point]

    def to_dict(self) -> dict[str, Any]:
        return {
            **plain({"mean_AUC": self.mean_auc, "mean_MCC": self.mean_mcc, "confidence": self.confidence}),
            "per_class": self.per_class.to_records(),
            "notes": [note.to_dict() for note in self.notes],
        }

    def _parts(self) -> list[str | Table]:
        table, where = (
            self.per_class,
            "each class's best confidence threshold" if self._is_tuned else "the confidence thresholds",
        )
        columns = {name: table[name] for name in ("name", "positives", "negatives", "AUC")}
        columns[f"{percent(self.confidence)} interval"] = interval_texts(table, "AUC")
        return [
            f"Is the class in the image? Mean AUC {shown(self.mean_auc)}, mean MCC {shown(self.mean_mcc)} at {where}",
            Table(columns | {name: table[name] for name in ("cutoff", "TPR", "FPR", "MCC")}),
        ]


def image_roc(
    result: Result, score: float | Mapping[Id, float] | Cutoffs | None = None, *, confidence: float = 0.95
) -> ImageRoc:
    """Image-level ROC, AUC and MCC for each class. Where the boxes lie plays no part.

    An image is positive if it has an object of the class that has to be found, and is left out if all that it has are
    ignored, such as crowds. Under a federated protocol, it is negative only if the class was checked there.

    Args:
        result: What `evaluate` or `Evaluator.compute` returned.
        score: The confidence thresholds for the counts and MCC, as for `rates_at`. By default, each class's best for
            MCC.
        confidence: How often an interval should hold the true value.

    Returns:
        Each class's ROC curve, AUC and counts.

    Raises:
        InputError: `score` lacks a class, or names one that the result does not have.

    >>> import deteval
    >>> result = deteval.evaluate("fixtures/example/truth.json", "fixtures/example/predictions.json")
    >>> len(image_roc(result).per_class)
    3
    """
    tally = Tally(result, None, "all")
    cutoffs = None if score is None else Cutoffs.of(score, tally.classes, tally.matches.detections.score)
    return ImageRoc(tally, cutoffs, confidence)
