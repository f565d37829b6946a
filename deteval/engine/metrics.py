"""The numbers that a protocol reports, as means of its curves."""

import math
from typing import Literal, NamedTuple

import numpy as np

from deteval._system.arrays import Floats
from deteval.engine.curves import Curves
from deteval.engine.protocol import FREQUENCIES, NO_CAP, Protocol

SMOOTHING = 101  # how many neighbouring confidence thresholds Ultralytics averages F1 over


class Metric(NamedTuple):
    """What one reported number is a mean of."""

    name: str
    kind: Literal["precision", "recall", "operating point"]
    cap: int
    subset: int = 0  # a position in the protocol's subsets
    iou: float | None = None  # or every threshold
    frequency: str | None = None  # or every class


def metrics_of(protocol: Protocol) -> list[Metric]:
    # Given mmdetection's caps (100, 300, 1000), pycocotools takes mAP at 100 and the details at the third.
    cap = protocol.caps[2] if 100 in protocol.caps and len(protocol.caps) > 2 else protocol.cap
    subsets = list(enumerate(protocol.subsets))[1:]
    groups = FREQUENCIES.items() if protocol.frequency_groups else ()
    point = ("precision", "recall") if protocol.operating_point else ()
    point_iou = protocol.iou_thresholds[protocol.threshold_index(None)]
    return [
        Metric("mAP", "precision", protocol.cap),
        *(Metric(f"mAP{100 * iou:g}", "precision", cap, iou=iou) for iou in protocol.reported_ious),
        *(Metric(f"mAP_{subset.name}", "precision", cap, index) for index, subset in subsets),
        *(Metric(f"mAP_{name}", "precision", cap, frequency=letter) for letter, name in groups),
        *_recalls(protocol),
        *(Metric(f"mAR_{subset.name}", "recall", cap, index) for index, subset in subsets),
        *(Metric(name, "operating point", protocol.cap, iou=point_iou) for name in point),
    ]


def _recalls(protocol: Protocol) -> list[Metric]:
    """One for each cap, except that COCO reports poses at its one cap and at each reported threshold."""
    if protocol.geometry_type.reports_recall_by_threshold and len(protocol.caps) < 2:
        by_iou = (Metric(f"mAR{100 * iou:g}", "recall", protocol.cap, iou=iou) for iou in protocol.reported_ious)
        return [Metric("mAR", "recall", protocol.cap), *by_iou]
    return [Metric(f"mAR{cap}", "recall", cap) for cap in protocol.caps] or [Metric("mAR", "recall", NO_CAP)]


def terms(curves: Curves, metric: Metric) -> Floats:
    """(T, R, K) or (T, K): what a metric averages, for the classes with objects. T is 0 if its IoU was not scored."""
    protocol, objects = curves.protocol, curves.objects[:, metric.subset]
    thresholds = [
        position
        for position, iou in enumerate(protocol.iou_thresholds)
        if metric.iou is None or math.isclose(metric.iou, iou, abs_tol=1e-9)
    ]
    if metric.kind == "recall":
        values = curves.hits(metric.cap, metric.subset) / np.maximum(objects, 1)[:, None]
    elif protocol.interpolation == "101-point":
        return curves.sampled(metric.cap, metric.subset, thresholds)
    else:
        values = curves.average_precision(metric.cap)[:, metric.subset]
    return values[objects > 0].T.take(thresholds, axis=0)


def overall(curves: Curves, metric: Metric) -> float:
    """One `np.mean` with the class axis last, as in pycocotools: the order of a sum decides its last bit."""
    values = terms(curves, metric)
    if metric.frequency:
        frequencies = curves.classes.fields["frequency"][curves.objects[:, metric.subset] > 0]
        values = values[..., frequencies == metric.frequency]
    return float(values.ravel().mean()) if values.size else math.nan


def by_class(curves: Curves, metric: Metric) -> Floats:
    """(K,): a metric for each class alone, NaN for a class with nothing to find."""
    values, means = terms(curves, metric), np.full(len(curves.classes), np.nan)
    if values.size:
        rows = np.ascontiguousarray(values.reshape(-1, values.shape[-1]).T)  # so that each is summed as it is alone
        means[curves.objects[:, metric.subset] > 0] = rows.mean(axis=1)
    return means


def mean_average_precision(curves: Curves, cap: int) -> float:
    return overall(curves, Metric("mAP", "precision", cap))


def all_metrics(curves: Curves) -> dict[str, float]:
    means = [metric for metric in metrics_of(curves.protocol) if metric.kind != "operating point"]
    values = {metric.name: overall(curves, metric) for metric in means}
    return values | operating_point(curves) if curves.protocol.operating_point else values


def class_metrics(curves: Curves) -> dict[str, Floats]:
    """AP, AP at each reported IoU, and AR, for each class."""
    protocol = curves.protocol
    metrics = [*metrics_of(protocol)[: 1 + len(protocol.reported_ious)], Metric("mAR", "recall", protocol.cap)]
    return {metric.name.removeprefix("m"): by_class(curves, metric) for metric in metrics}


def operating_point(curves: Curves) -> dict[str, float]:
    """Ultralytics' precision and recall: the classes' means, at the score where their smoothed mean F1 is highest."""
    if not (has_objects := curves.objects[:, 0] > 0).any():
        return {"precision": math.nan, "recall": math.nan}
    rates = curves.rates_by_confidence().swapaxes(0, 1)
    precision, recall = np.ascontiguousarray(rates if has_objects.all() else rates[:, has_objects])
    f1 = (2 * precision * recall / (precision + recall + 1e-16)).mean(axis=0)
    best = np.convolve(np.pad(f1, SMOOTHING // 2, "edge"), np.full(SMOOTHING, 1 / SMOOTHING), "valid").argmax()
    return {"precision": float(precision[:, best].mean()), "recall": float(recall[:, best].mean())}


def uncapped_map(curves: Curves) -> float | None:
    """mAP without the cap, if the cap left any detection out."""
    return mean_average_precision(curves.of_first_subset(), NO_CAP) if curves.beyond_cap() else None
