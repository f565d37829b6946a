"""How far would the numbers move on another sample of the same kind of images?"""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Unpack

import numpy as np

from deteval._system.arrays import Counts, Floats
from deteval.analysis.bootstrap import Bootstrap, score_interval
from deteval.analysis.outcomes import checked
from deteval.analysis.resampling import Reweighted
from deteval.analysis.slicing import ImageField, Slices, Slicing, slicings, tabulate
from deteval.engine.metrics import Metric, by_class, metrics_of
from deteval.engine.result import Result
from deteval.loaders.options import BootstrapOptions
from deteval.notes import Note
from deteval.output.display import Displayable
from deteval.output.table import Table, plain

# AP on the objects of n images is too high by up to about this over n, beyond what resamples show. From simulations.
UNSEEN_OPTIMISM = 0.2


@dataclass(frozen=True)
class Estimate:
    """A value and its interval, which is NaN if too few images hold objects."""

    value: float
    low: float
    high: float
    standard_error: float


@dataclass(frozen=True, repr=False, kw_only=True)
class Intervals(Displayable):
    """A result's numbers with their intervals.

    Attributes:
        metrics: By name, as in `Result.metrics`.
        per_class: Each class's AP, `low` and `high`.
        slices: For each slicing that was asked for, each slice's mAP, `low` and `high`.
    """

    metrics: dict[str, Estimate]
    per_class: Table
    slices: tuple[Slices, ...]
    bootstrap: Bootstrap
    title: str
    notes: tuple[Note, ...]

    @property
    def table(self) -> Table:
        """`metrics`, with a row for each."""
        rows = self.metrics.values()
        columns = {name: [getattr(row, name) for row in rows] for name in ("value", "low", "high")}
        return Table({"metric": list(self.metrics), **columns})

    def to_dict(self) -> dict[str, Any]:
        return {
            **self.bootstrap.to_dict(),
            "metrics": {name: plain(asdict(estimate)) for name, estimate in self.metrics.items()},
            "per_class": self.per_class.to_records(),
            "slices": [each.to_dict() for each in self.slices],
            "notes": [note.to_dict() for note in self.notes],
        }

    def _parts(self) -> list[str | Table]:
        return [self.title, self.table, self.per_class, *(part for each in self.slices for part in each._parts())]


class _Columns(NamedTuple):
    """Some metrics, then each class's AP."""

    value: Floats
    low: Floats
    high: Floats
    standard_error: Floats
    support: Counts


def intervals(
    result: Result,
    *,
    slices: Iterable[ImageField | Slicing] | None = None,
    only_map: bool = False,
    **options: Unpack[BootstrapOptions],
) -> Intervals:
    """Bootstrap confidence intervals for a result's metrics, its classes' AP, and its slices' mAP.

    Args:
        result: What `evaluate` or `Evaluator.compute` returned.
        slices: What to slice by, each as `analysis.slices` takes it, or as a `Slicing` with edges.
        only_map: Leave out the other metrics, which take most of the time. The intervals that remain are the same.
        **options: `resamples`, `seed`, `confidence` and `groups` (docs/options.md).

    Returns:
        Each value with its interval.

    Raises:
        InputError: An option is out of range, or a field to slice or group by is missing.

    >>> import deteval
    >>> result = deteval.evaluate("fixtures/example/truth.json", "fixtures/example/predictions.json")
    >>> found = intervals(result).metrics["mAP"]
    >>> found.low < result.metrics["mAP"] < found.high
    True
    """
    bootstrap = Bootstrap(**options)
    metrics, classes = metrics_of(checked(result).protocol), result.matches.classes
    metrics = metrics[:1] if only_map else metrics

    def of_slice(part: Result) -> dict[str, float]:
        value, low, high, *_ = _estimate(part, metrics[:1], bootstrap)
        return {"mAP": float(value[0]), "low": float(low[0]), "high": float(high[0])}

    sliced = tuple(tabulate([result], slicing, of_slice) for slicing in slicings(slices))
    found, rest = _estimate(result, metrics, bootstrap), slice(len(metrics), None)
    return Intervals(
        metrics={metric.name: Estimate(*(float(c[index]) for c in found[:4])) for index, metric in enumerate(metrics)},
        per_class=Table(
            {
                "id": classes.ids,
                "name": classes.labels(),
                "objects": result.curves.objects[:, 0],
                "AP": found.value[rest],
                "low": found.low[rest],
                "high": found.high[rest],
            }
        ),
        slices=sliced,
        bootstrap=bootstrap,
        title=bootstrap.describe(result.matches.images),
        notes=tuple(bootstrap.notes(found.support[0], found.support[rest])),
    )


def values_of(result: Result, metrics: Sequence[Metric]) -> Floats:
    """What `Reweighted` gives for weights of 1, to the last bit of the reported numbers."""
    return np.concatenate([[result.metrics[metric.name] for metric in metrics], by_class(result.curves, metrics[0])])


def _estimate(result: Result, metrics: Sequence[Metric], bootstrap: Bootstrap) -> _Columns:
    units, value = bootstrap.units(result.matches.images), values_of(result, metrics)
    statistic = Reweighted(result.curves, metrics)
    support = statistic.support(units)
    error, bias = bootstrap.spread(statistic, value, units, support, result.curves.threads)
    low, high = score_interval(value, error, support, bootstrap.confidence)
    # AP on few objects is optimistic, so the interval also reaches that much further.
    optimism = bias.clip(0) + UNSEEN_OPTIMISM * statistic.rarity(units)
    return _Columns(value, (low - optimism).clip(0), (high - bias.clip(None, 0)).clip(None, 1), error, support)
