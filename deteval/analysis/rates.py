"""What does the detector find at a given score? Counts, precision, recall and F-scores, with intervals."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deteval._system.arrays import Floats
from deteval.analysis.cutoffs import Cutoffs
from deteval.analysis.outcomes import Tally, label_of, setting
from deteval.binary.delong import normal_quantile, percent
from deteval.binary.rates import f_score, ratio, wilson_interval
from deteval.binary.samples import number_in
from deteval.engine.catalog import Id
from deteval.engine.result import Result
from deteval.notes import Note
from deteval.output.display import Displayable, interval_texts
from deteval.output.table import Table, plain, shown

Estimate = tuple[Floats, Floats, Floats]  # the value, and the low and high end of its interval

LARGEST_BETA = 1000


def _count_by_cell(kinds: Sequence[NDArray[Any]], cell_count: int) -> tuple[NDArray[Any], Floats]:
    """The cells in order, and how many boxes of each kind they hold. Where most are empty, those are left out."""
    if cell_count <= 4 * sum(map(len, kinds)):
        cells = np.arange(cell_count)
    else:
        cells, places = np.unique(np.concatenate(kinds), return_inverse=True)
        kinds = np.split(places, np.cumsum([len(kind) for kind in kinds[:-1]]))
    return cells, np.array([np.bincount(kind, minlength=len(cells)) for kind in kinds], float)


class ImageCounts:
    """TP, FP and FN of each group of boxes, and how they spread over the images.

    `hits`, `false_positives` and `objects` give `group * images + image` for each box of that kind.
    """

    def __init__(
        self, hits: NDArray[Any], false_positives: NDArray[Any], objects: NDArray[Any], groups: int, images: int
    ):
        cells, counts = _count_by_cell((hits, false_positives, objects), groups * images)
        counts[2] -= counts[0]
        starts = np.searchsorted(cells, np.arange(groups + 1) * images).tolist()
        self.totals, self.products = np.zeros((3, groups)), np.zeros((3, 3, groups))
        for group, (first, stop) in enumerate(pairwise(starts)):
            own = counts[:, first:stop]
            self.totals[:, group], self.products[..., group] = own.sum(axis=1), np.einsum("ic,jc->ij", own, own)

    def share(self, weights: Sequence[float], z: float) -> Estimate:
        """The share of TP in a weighted sum of TP, FP and FN. Precision, recall and F-scores are all such shares."""
        in_whole = np.array(weights, float)[:, None]
        whole = (in_whole * self.totals).sum(axis=0)
        value = ratio(weights[0] * self.totals[0], whole)
        residual = in_whole * (np.array([[1], [0], [0]]) - value)
        clustered = np.einsum("ig,ijg,jg->g", residual, self.products, residual)
        spread = np.maximum(clustered, (residual**2 * self.totals).sum(axis=0))
        trials = np.where(spread > 0, ratio(value * (1 - value) * whole**2, spread), whole / max(weights))
        return value, *wilson_interval(value, ratio(z**2, trials))

    def false_positives_an_image(self, images: NDArray[Any], z: float) -> Estimate:
        """With the score interval of a Poisson count, widened as far as the images' counts vary more than that."""
        count = self.totals[1]
        dispersion = np.fmax(ratio(self.products[1, 1] - ratio(count**2, images), count), 1)
        pull = dispersion * z**2
        reach = np.sqrt(pull * count + pull**2 / 4)
        low, high = (count + pull / 2 - reach).clip(0, count), count + pull / 2 + reach
        return ratio(count, images), ratio(low, images), ratio(high, images)


@dataclass(frozen=True, repr=False, kw_only=True)
class Rates(Displayable):
    """A detector at some thresholds. Evaluating only the detections that they keep gives exactly these counts.

    Attributes:
        per_class: A row for each class: its threshold, TP, FP and FN, and precision, recall, F1, Fbeta and FPPI
            (false positives per image), each with `_low` and `_high`.
        overall: The same for all boxes together. Its confidence threshold is NaN if the classes have their own.
    """

    cutoffs: Cutoffs
    per_class: Table
    overall: dict[str, Any]
    protocol: str
    geometry: str
    iou: float
    size: str
    beta: float
    confidence: float
    notes: tuple[Note, ...] = ()

    @property
    def table(self) -> Table:
        """The overall row, named "all", and then the classes."""
        first = {"id": None, "name": "all", **self.overall}
        return Table({name: [first[name], *column.tolist()] for name, column in self.per_class.columns.items()})

    def to_dict(self) -> dict[str, Any]:
        """Plain values. `Cutoffs.load` reads the confidence thresholds from them."""
        return self.cutoffs.to_dict() | {
            **{name: getattr(self, name) for name in ("protocol", "geometry", "iou", "size", "beta", "confidence")},
            "overall": plain(self.overall),
            "per_class": self.per_class.to_records(),
            "notes": [note.to_dict() for note in self.notes],
        }

    def _title(self) -> str:
        return "Rates"

    def _shown_table(self) -> Table:
        table = self.table
        columns = {name: table[name] for name in ("name", "cutoff", "TP", "FP", "FN")}
        f_name = "F1" if self.beta == 1 else f"F{self.beta:g}"
        for name, rate in {"precision": "precision", "recall": "recall", f_name: "Fbeta", "FP/image": "FPPI"}.items():
            cells = zip(map(shown, table[rate].tolist()), interval_texts(table, rate), strict=True)
            columns[name] = [value if value == interval else f"{value} ({interval})" for value, interval in cells]
        return Table(columns)

    def _parts(self) -> list[str | Table]:
        where = setting(self.geometry, self.iou, self.size)
        title = f"{self._title()} at {where}, with {percent(self.confidence)} intervals"
        return [title, self._shown_table()]


def rates_at(
    result: Result,
    score: float | Mapping[Id, float] | Cutoffs | Rates,
    *,
    iou: float | None = None,
    size: str | None = None,
    beta: float = 1,
    confidence: float = 0.95,
) -> Rates:
    """Precision, recall and F1 of the detections that score `score` or more.

    Args:
        result: What `evaluate` or `Evaluator.compute` returned.
        score: One confidence threshold, one for every class by id or name, or the `Cutoffs` or `Thresholds` chosen on
            other data.
        iou: One of the protocol's IoU thresholds. By default that of the `Cutoffs`, or 0.5, or else the first.
        size: One of the protocol's size ranges. By default that of the `Cutoffs`, or "all".
        beta: How many times as much recall counts as precision in the column Fbeta.
        confidence: How often an interval should hold the true value.

    Returns:
        The counts and rates, for each class and overall, with their intervals.

    Raises:
        InputError: A class has no threshold, or `iou` or `size` is not the protocol's.

    >>> import deteval
    >>> result = deteval.evaluate("fixtures/example/truth.json", "fixtures/example/predictions.json")
    >>> round(rates_at(result, 0.5).overall["precision"], 3)
    0.795
    """
    score = score.cutoffs if isinstance(score, Rates) else score
    chosen_at = score if isinstance(score, Cutoffs) else Cutoffs(0)
    tally = Tally(result, chosen_at.iou if iou is None else iou, size or chosen_at.size)
    return count_rates(tally, Cutoffs.of(score, tally.classes, tally.matches.detections.score), beta, confidence)


def checked_beta(beta: Any) -> float:
    return number_in("beta", beta, 0, LARGEST_BETA, closed="]")


def count_rates(tally: Tally, cutoffs: Cutoffs, beta: float, confidence: float) -> Rates:
    beta, z = checked_beta(beta), normal_quantile(confidence)
    matches, scores = tally.matches, cutoffs.for_classes(tally.classes)
    kept = tally.kept_by(scores, cutoffs.default)
    filtered = tally.after_keeping(kept)
    hits, false_positives = np.flatnonzero(filtered.hit & kept), np.flatnonzero(filtered.false_positive & kept)
    objects = np.flatnonzero(matches.is_counted(tally.cell.subset))
    images = [
        each.astype(np.int64)
        for each in (
            matches.detections.image[hits],
            matches.detections.image[false_positives],
            matches.objects.image[objects],
        )
    ]
    labels = matches.label[hits], matches.label[false_positives], matches.object_label[objects]
    image_count = len(matches.images)
    cells = [label * np.int64(image_count) + image for label, image in zip(labels, images, strict=True)]

    def columns(places: list[Any], group_images: Any) -> dict[str, Any]:
        counts = ImageCounts(places[0], places[1], places[2], len(group_images), image_count)
        tp, fp, fn = counts.totals.astype(np.int64)
        shares = {"precision": (1, 1, 0), "recall": (1, 0, 1), "F1": (2, 1, 1), "Fbeta": (1 + beta**2, 1, beta**2)}
        rates = {name: counts.share(weights, z) for name, weights in shares.items()}
        rates["FPPI"] = counts.false_positives_an_image(group_images, z)
        found = {"images": group_images, "objects": tp + fn, "TP": tp, "FP": fp, "FN": fn}
        for name, (value, low, high) in rates.items():
            found |= {name: value, f"{name}_low": low, f"{name}_high": high}
        return found

    overall = Table(columns(images, np.array([image_count])))[0]
    return Rates(
        cutoffs=cutoffs,
        per_class=Table({**tally.class_columns(), "cutoff": scores, **columns(cells, tally.images)}),
        overall={"cutoff": math.nan if cutoffs.per_class else cutoffs.default, **overall},
        protocol=tally.result.protocol.name,
        geometry=tally.geometry,
        iou=tally.iou,
        size=tally.size,
        beta=beta,
        confidence=confidence,
        notes=(*tally.notes, *cutoffs.notes_for(tally.classes, tally.result.protocol)),
    )


def rate_curve(result: Result, class_: Id | None = None, *, iou: float | None = None, size: str = "all") -> Table:
    """Count true positives, false positives and false negatives at every confidence threshold.

    Args:
        result: What `evaluate` or `Evaluator.compute` returned.
        class_: A class, by id or name. By default, all together.
        iou: One of the protocol's IoU thresholds. By default 0.5, or else the first.
        size: One of the protocol's size ranges, such as "small".

    Returns:
        A row of counts and rates for each distinct score, highest first.

    Raises:
        InputError: `iou`, `size` or the class is not one of the result's.

    >>> import deteval
    >>> result = deteval.evaluate("fixtures/example/truth.json", "fixtures/example/predictions.json")
    >>> int(rate_curve(result)["TP"][-1])
    37
    """
    tally = Tally(result, iou, size)
    label = None if class_ is None else label_of(tally.classes, class_)
    (cutoffs, tp, fp), (objects, images) = tally.sweep(label).take(slice(1, None)), tally.totals(label)
    counts = {"TP": tp, "FP": fp, "FN": objects - tp}
    return Table(
        {
            "cutoff": cutoffs,
            **{name: column.astype(np.int64) for name, column in counts.items()},
            "precision": ratio(tp, tp + fp),
            "recall": ratio(tp, objects),
            "F1": f_score(tp, fp, objects - tp),
            "FPPI": ratio(fp, images),
        }
    )
