"""The numbers behind the charts that both the plots and the report show."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from deteval._system.arrays import Counts, Floats
from deteval.analysis.confusion import ConfusionMatrix
from deteval.analysis.outcomes import setting
from deteval.binary.rates import f_score, ratio
from deteval.binary.sweep import Sweep
from deteval.engine.metrics import Metric, by_class, overall
from deteval.engine.result import Result


class SampledCurves(NamedTuple):
    """Interpolated precision at one IoU, on the protocol's recall grid. A class with nothing to find is NaN."""

    setting: str  # such as "IoU 0.5"
    recall: Floats  # (R,)
    precision: Floats  # (K, R)
    mean: Floats  # (R,)
    ap: Floats  # (K,)
    mean_ap: float


def sampled_curves(result: Result, iou: float | None) -> SampledCurves:
    curves, protocol, threshold = result.curves, result.protocol, result.cell(iou).threshold
    iou, is_scored = protocol.iou_thresholds[threshold], curves.objects[:, 0] > 0
    precision = np.full((len(is_scored), len(protocol.recall_grid)), np.nan)
    precision[is_scored] = curves.sampled(protocol.cap, 0, [threshold])[0].T
    mean = ratio(precision[is_scored].sum(axis=0), is_scored.sum())
    metric = Metric("mAP", "precision", protocol.cap, iou=iou)
    recall = np.array(protocol.recall_grid)
    where = setting(protocol.geometry, iou)
    return SampledCurves(where, recall, precision, mean, by_class(curves, metric), overall(curves, metric))


def counts_at(sweep: Sweep, scores: Floats) -> Sweep:
    """The true and false positives that reach each of `scores`."""
    points = len(sweep.thresholds) - 1 - sweep.thresholds[::-1].searchsorted(scores)
    return sweep.take(points)._replace(thresholds=scores)


def rates_of(tp: Floats, fp: Floats, objects: Floats | float) -> dict[str, Floats]:
    return {"precision": ratio(tp, tp + fp), "recall": ratio(tp, objects), "F1": f_score(tp, fp, objects - tp)}


def most_confused(confusion: ConfusionMatrix, most: int) -> tuple[NDArray[np.intp], Counts, Counts]:
    """The positions of at most so many classes and of the background, their part of the matrix, and its rows' totals.

    The classes of the largest confusions between classes are chosen first, then those with the most objects.
    """
    true, predicted, background = confusion.entries["true"], confusion.entries["predicted"], len(confusion.classes)
    totals = np.bincount(true, minlength=background + 1) + np.append(confusion.hits, 0)
    between = (true < background) & (predicted < background)
    pairs, counts = np.unique(true[between] * background + predicted[between], return_counts=True)
    pairs = np.column_stack(np.divmod(pairs, max(background, 1)))
    largest = pairs[np.lexsort((-totals[pairs].sum(axis=1), -counts))[: most**2]]
    wanted = dict.fromkeys([*largest.ravel().tolist(), *np.argsort(-totals[:-1], kind="stable")[:most].tolist()])
    chosen = np.array([*sorted(list(wanted)[:most]), background])

    place, size = np.full(background + 1, -1), len(chosen)
    place[chosen] = np.arange(size)
    rows, columns = place[true], place[predicted]
    matrix = np.bincount((rows * size + columns)[(rows >= 0) & (columns >= 0)], minlength=size**2)
    matrix[: -1 : size + 1] = confusion.hits[chosen[:-1]]
    return chosen, matrix.reshape(size, size), totals[chosen]
