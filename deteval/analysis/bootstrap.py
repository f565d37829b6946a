"""Resample images to get standard errors, and turn those into confidence intervals and p-values.

Student's t allows for a standard error that was estimated from few units (images, or groups of them).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from deteval._system.arrays import Counts, Floats, Indices
from deteval._system.parallel import run_in_order
from deteval.analysis.resampling import Weights
from deteval.analysis.slicing import ImageField, distinct_values, image_field, no_such_field
from deteval.binary.delong import percent
from deteval.binary.rates import wilson_interval
from deteval.binary.samples import number_in
from deteval.engine.catalog import Catalog
from deteval.exceptions import InputError, counted, excerpt
from deteval.loaders.options import CONFIDENCE, RESAMPLES, SEED
from deteval.notes import Note

MIN_RESAMPLES, MAX_RESAMPLES = 2, 1_000_000
BATCH = 10  # resamples that share a task and a random stream, whatever the number of threads
FEW_UNITS, FEW_RESAMPLES = 50, 200
MANY_RARE = 0.1  # of the classes

MIN_UNITS = 6  # even if all favour one model, five units cannot reach p < 0.05
MAX_FREEDOM = 1000  # beyond this, t moves an interval by 0.1% at most
ROUNDING = 1e-12


class Spread(NamedTuple):
    standard_error: Floats
    bias: Floats  # how far the resamples' mean lies above the value


@dataclass(frozen=True, kw_only=True)
class Bootstrap:
    """How to resample."""

    resamples: int = RESAMPLES
    seed: int = SEED
    confidence: float = CONFIDENCE
    groups: ImageField | None = None

    def __post_init__(self) -> None:
        number_in("confidence", self.confidence, 0, 1)
        for name, low, high in ("resamples", MIN_RESAMPLES, MAX_RESAMPLES), ("seed", 0, 2**64 - 1):
            value = getattr(self, name)
            if not isinstance(value, Integral) or not low <= int(value) <= high:
                raise InputError(f"{name} is {excerpt(value)}; give a whole number from {low} to {high:,}.")

    @property
    def unit(self) -> str:
        return "image" if self.groups is None else "group"

    def units(self, images: Catalog) -> Indices:
        """For each image, the unit that it is drawn with, numbered from 0."""
        if self.groups is None:
            return np.arange(len(images), dtype=np.int32)
        if (values := image_field(images, self.groups)) is None:
            raise no_such_field(self.groups, "The images", ["folder", *images.fields])
        units = distinct_values(values)[1]
        if len(lacking := np.flatnonzero(units < 0)):
            raise InputError(
                f"There is no group for {counted(len(lacking), 'image')} (first: {excerpt(images.ids[lacking[0]])}). "
                "Give every image one; an image that stands alone can be its own."
            )
        return units.astype(np.int32)

    def draw(self, units: Indices, first: int) -> Weights:
        """The batch of resamples that begins with this one."""
        count, rng = units.max(initial=-1) + 1, np.random.default_rng([self.seed, first])
        weights = np.empty((min(BATCH, self.resamples - first), len(units)), np.int32)
        for row in weights:
            row[:] = np.bincount(rng.integers(count, size=count), minlength=count)[units]
        return weights

    def spread(
        self, statistic: Callable[[Weights], Floats], value: Floats, units: Indices, support: Counts, threads: int
    ) -> Spread:
        """How each of a statistic's values varies, over the resamples where it is defined.

        `support` is the number of units that each rests on; with too few the spread is NaN. Only running sums are kept.
        """

        def sums_of(first: int) -> Floats:
            deviations = statistic(self.draw(units, first)) - value
            return np.asarray(np.nansum([deviations == deviations, deviations, deviations**2], axis=1))

        sums = np.zeros((3, len(value)))

        def add(more: Floats) -> None:
            sums[:] += more

        if (support >= MIN_UNITS).any():
            run_in_order(sums_of, add, range(0, self.resamples, BATCH), threads, "Resampling", lead=2 * threads)
        count, total, squares = np.where((support >= MIN_UNITS) & (sums[0] > 1), sums, np.nan)
        variance = (squares - total**2 / count).clip(0) / (count - 1)
        variance *= support / np.maximum(support - 1, 1)  # a bootstrap's is too small by this factor
        return Spread(np.sqrt(variance), total / count)

    def describe(self, images: Catalog) -> str:
        units = counted(self.units(images).max(initial=-1) + 1, self.unit)
        return f"{percent(self.confidence)} intervals from {counted(self.resamples, 'resample')} of {units}"

    def to_dict(self) -> dict[str, Any]:
        groups = self.groups if isinstance(self.groups, str | None) else "given"
        numbers = {"resamples": int(self.resamples), "seed": int(self.seed), "confidence": float(self.confidence)}
        return numbers | {"groups": groups}

    def notes(self, support: int, class_support: Counts) -> Iterator[Note]:
        """What to know about intervals on this many units with objects, in all and for each class."""
        units = counted(support, self.unit)
        if support < MIN_UNITS:
            yield Note("too-few-units", f"The objects lie in {units}; an interval needs at least {MIN_UNITS}.")
            return
        if support < FEW_UNITS:
            yield Note("few-units", f"The objects lie in only {units}, so the intervals are rough.")
        classes = np.count_nonzero(class_support)
        if rare := np.count_nonzero((class_support > 0) & (class_support < MIN_UNITS)):
            yield Note(
                "rare-classes",
                f"There is no interval for {rare:,} of {counted(classes, 'class')}, whose objects lie in fewer than "
                f"{MIN_UNITS} {self.unit}s. Such classes count in mAP as usual.",
            )
        if rare > MANY_RARE * classes:
            yield Note(
                "many-rare-classes",
                "AP on a few objects is optimistic, so with this many rare classes a much larger test set would "
                "probably score lower, and an interval for mAP itself reaches far down. A difference between models is "
                "much less affected. For a tighter interval, score the common classes with --classes.",
            )
        if self.resamples < FEW_RESAMPLES:
            yield Note("few-resamples", f"With fewer than {FEW_RESAMPLES} resamples, the intervals vary with the seed.")


def t_tails(t: Floats, freedom: Counts) -> Floats:
    """P(|T| > |t|)."""
    from scipy.special import stdtr

    return np.asarray(2 * stdtr(freedom, -abs(t)))


def t_reach(confidence: float, freedom: Counts) -> Floats:
    """How many standard errors a two-sided interval reaches to either side."""
    from scipy.special import stdtrit

    distinct, positions = np.unique(freedom, return_inverse=True)
    return np.asarray(-stdtrit(distinct, (1 - confidence) / 2)[positions])


def freedom_of(units: Counts) -> Counts:
    return np.clip(units - 1, 1, MAX_FREEDOM)


def score_interval(value: Floats, error: Floats, units: Counts, confidence: float) -> tuple[Floats, Floats]:
    """Wilson's interval, for as many trials as would give this standard error.

    It stays within 0 and 1. An AP of 0 or 1 is the same in every resample, so there each unit is one trial.
    """
    spread = (value * (1 - value)).clip(0)
    is_fixed = error < ROUNDING
    per_trial = np.where(is_fixed, 1 / np.maximum(units, 1), error**2 / np.maximum(spread, ROUNDING))
    return wilson_interval(value, t_reach(confidence, freedom_of(units)) ** 2 * per_trial)


def difference_interval(value: Floats, error: Floats, units: Counts, confidence: float) -> tuple[Floats, Floats]:
    reach = t_reach(confidence, freedom_of(units)) * error
    return (value - reach).clip(-1), (value + reach).clip(None, 1)


def p_values(value: Floats, error: Floats, units: Counts) -> Floats:
    """Two-sided, for no difference. None is below the chance that every unit favours one model by luck."""
    t = np.where(abs(value) < ROUNDING, 0, value) / np.maximum(error, ROUNDING)
    return np.asarray(t_tails(t, freedom_of(units)).clip(0.5 ** (units - 1.0), 1))


def holm(p: Floats) -> Floats:
    """Adjust p-values so that the chance of any false finding among them stays at the level. NaN is no test.

    >>> holm(np.array([0.01, np.nan, 0.04, 0.03])).tolist()
    [0.03, nan, 0.06, 0.06]
    """
    order = np.argsort(p, kind="stable")[: np.count_nonzero(p == p)]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(None, 1)
    return adjusted
