"""Is one model better than another? Paired bootstrap intervals for the differences, and the objects that changed."""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from deteval._system.arrays import Counts, Floats, Indices
from deteval._system.files import PathLike
from deteval.analysis.bootstrap import MIN_UNITS, ROUNDING, Bootstrap, difference_interval, holm, p_values
from deteval.analysis.intervals import values_of
from deteval.analysis.outcomes import Outcomes, box_columns, checked_iou_and_score, score_notes
from deteval.analysis.published import published_metrics
from deteval.analysis.resampling import Reweighted, Weights
from deteval.analysis.slicing import ImageField, Slices, Slicing, slicings, tabulate
from deteval.binary.samples import number_in
from deteval.checks.notes import with_notes
from deteval.engine.catalog import Catalog, id_array
from deteval.engine.data import GroundTruth
from deteval.engine.metrics import Metric, by_class, metrics_of
from deteval.engine.protocol import LABEL_RULES, PROTOCOLS, Protocol
from deteval.engine.result import Result, score
from deteval.engine.summary import Summary
from deteval.exceptions import InputError, counted, excerpt, listing, unknown_choice
from deteval.geometry.base import geometry_named
from deteval.loaders.options import BootstrapOptions
from deteval.notes import Note
from deteval.output.display import Displayable
from deteval.output.table import Table, plain

SHOWN = 10

SHOWN_CLASSES = 10
TESTS = ("low", "high", "p_value", "p_adjusted")

CLASS_COLUMNS = ("id", "name", "objects", "a", "b", "difference", *TESTS)
UNCHECKED_TRUTH = Note(
    "published",
    "Published numbers do not say what they were scored against. Make sure that it was this truth, split and geometry.",
)

Model = Result | Summary | PathLike | Mapping[str, Any]  # a path is a saved result, a dictionary published numbers
Known = Result | Summary | dict[str, float]


@dataclass(frozen=True, repr=False, kw_only=True)
class ObjectChanges(Displayable):
    """What the second model lost and gained.

    Attributes:
        objects: A row for each such object, with the score of the detection that found it. `object_row` is its
            row in the first result's `inputs.truth`. The lost come first, and the surest first among them.
        by_class, by_image: The counts, where there are any, with the greatest net loss first.
    """

    iou: float
    score: float | None
    lost: int
    gained: int
    objects: Table
    by_class: Table
    by_image: Table
    title: str

    def to_dict(self) -> dict[str, Any]:
        tables = {name: getattr(self, name).to_records() for name in ("by_class", "by_image", "objects")}
        return {"iou": self.iou, "score": self.score, "lost": self.lost, "gained": self.gained, **tables}

    def _parts(self) -> list[str | Table]:
        tables = [table.take(slice(SHOWN)) for table in (self.by_class, self.by_image) if len(table)]
        return [self.title, *tables]


def object_changes(a: Result, b: Result, iou: float | None, score: float | None) -> ObjectChanges:
    """`a` and `b` share their truth, though perhaps not the order of its rows."""
    first, second, truth = Outcomes(a, iou, score), Outcomes(b, iou, score), a.inputs.truth
    finder_a, finder_b = first.finder, second.finder[_same_rows(truth, b.inputs.truth)]
    rows = np.flatnonzero((finder_a >= 0) != (finder_b >= 0))
    is_lost = finder_a[rows] >= 0
    scores = np.empty(len(rows))
    scores[is_lost] = a.matches.detections.score[finder_a[rows[is_lost]]]
    scores[~is_lost] = b.matches.detections.score[finder_b[rows[~is_lost]]]
    order = np.lexsort((-scores, ~is_lost))
    rows, is_lost, scores = rows[order], is_lost[order], scores[order]

    def totals(noun: str, catalog: Catalog, positions: Indices) -> Table:
        lost, gained = (np.bincount(positions[rows[which]], minlength=len(catalog)) for which in (is_lost, ~is_lost))
        table = Table({f"{noun}_id": catalog.ids, noun: catalog.labels(), "lost": lost, "gained": gained})
        order = np.lexsort((-lost, gained - lost))
        return table.take(order[(lost + gained)[order] > 0])

    lost, gained = int(is_lost.sum()), int((~is_lost).sum())
    return ObjectChanges(
        iou=first.iou,
        score=first.score,
        lost=lost,
        gained=gained,
        objects=Table(
            {
                "change": np.where(is_lost, "lost", "gained").astype(object),
                **box_columns(truth, rows),
                "object_record": truth.record_numbers()[rows],
                "score": scores,
                "object_row": rows,
            }
        ),
        by_class=totals("class", truth.classes, truth.label),
        by_image=totals("image", truth.images, truth.image),
        title=f"At {first.describe()}: {counted(lost, 'object')} lost and {gained:,} gained.",
    )


def _same_rows(first: GroundTruth, second: GroundTruth) -> NDArray[np.intp]:
    """For each object of `first`, its row in `second`."""
    rows = np.arange(len(first))
    if first is not second:

        def order(truth: GroundTruth) -> NDArray[np.intp]:
            labels = first.classes.locate(truth.classes.ids)[truth.label]
            shapes = () if (hashes := truth.shapes.hashes()) is None else (hashes,)
            return np.lexsort(
                (*shapes, truth.area, truth.crowd, truth.flagged, *truth.boxes.corners().T, labels, truth.image)
            )

        rows[order(first)] = order(second)
    return rows


@dataclass(frozen=True)
class Difference:
    """`value` is `b` minus `a`. The rest is NaN where there was nothing to resample, or too little.

    `p_value` is two-sided. `p_adjusted` allows for the other candidates that were compared with the same baseline.
    """

    a: float
    b: float
    value: float
    low: float = math.nan
    high: float = math.nan
    standard_error: float = math.nan
    p_value: float = math.nan
    p_adjusted: float = math.nan


@dataclass(frozen=True, repr=False, kw_only=True)
class Comparison(Displayable):
    """A candidate, b, against a baseline, a.

    Attributes:
        names: What to call a and b.
        metrics: By name, as in `Result.metrics`.
        per_class: The difference in AP for each class with objects. `p_adjusted` allows for the other classes.
        slices: For each slicing that was asked for, the difference in each slice's mAP, likewise.
        bootstrap: How the images were resampled, or None for a comparison by value.
    """

    names: tuple[str, str]
    metrics: dict[str, Difference]
    per_class: Table
    slices: tuple[Slices, ...] = ()
    bootstrap: Bootstrap | None = None
    method: str
    notes: tuple[Note, ...]
    find_changes: Callable[[], ObjectChanges] | None = field(default=None, compare=False)

    @cached_property
    def changes(self) -> ObjectChanges:
        """The objects that b lost and gained."""
        if self.find_changes is None:
            raise InputError("Finding the lost objects needs both models' boxes: compare two results that kept them.")
        return self.find_changes()

    @property
    def table(self) -> Table:
        """`metrics`, with a row for each."""
        rows = self.metrics.values()
        fields = {"a": "a", "b": "b", "difference": "value", **{name: name for name in TESTS}}
        return Table({"metric": list(self.metrics), **{k: [getattr(r, f) for r in rows] for k, f in fields.items()}})

    def is_worse(self, metric: str = "mAP", *, margin: float | None = None) -> bool:
        """Whether b is significantly worse than a, and lower by more than `margin`.

        Where there is no test, as for saved results, the values alone decide, and `margin` has to be given.
        """
        if metric not in self.metrics:
            raise unknown_choice("metric", metric, self.metrics)
        found = self.metrics[metric]
        if math.isnan(found.value):
            raise InputError(f"{metric} is undefined here, so it cannot decide a gate. Choose another metric.")
        is_lower = found.value < -number_in("margin", margin or 0, 0, 1, closed="[") - ROUNDING
        if self.bootstrap and not math.isnan(found.p_adjusted):
            return is_lower and self._is_significant(found)
        if margin is None:
            reason = "that takes both models' predictions, which saved or published numbers do not hold"
            if self.bootstrap:
                reason = f"that takes a mean of AP or recall, with objects in {MIN_UNITS} {self.bootstrap.unit}s"
            raise InputError(
                f"The difference in {metric} cannot be tested: {reason}.\n"
                "To gate on the values alone, give a margin, such as --margin 0.005."
            )
        return is_lower

    @property
    def verdict(self) -> str:
        """The first metric, which is mAP if both have it, in a sentence."""
        (metric, found), (a, b) = next(iter(self.metrics.items())), self.names
        if math.isnan(found.value):
            return f"{metric} is undefined."
        if math.isnan(found.p_value):
            return f"{b} differs from {a} by {found.value:+.4f} {metric}, untested."
        evidence = f"{found.value:+.4f} {metric} ({found.low:+.4f} to {found.high:+.4f}, {_p(found.p_adjusted)})"
        if not self._is_significant(found):
            return f"{b} is not shown to differ from {a}: {evidence}."
        return f"{b} is {'better' if found.value > 0 else 'worse'} than {a}: {evidence}."

    def to_dict(self) -> dict[str, Any]:
        return {
            "a": self.names[0],
            "b": self.names[1],
            "verdict": self.verdict,
            "bootstrap": self.bootstrap and self.bootstrap.to_dict(),
            "metrics": {name: plain(asdict(difference)) for name, difference in self.metrics.items()},
            "per_class": self.per_class.to_records(),
            "slices": [each.to_dict() for each in self.slices],
            "changes": self.find_changes and self.changes.to_dict(),
            "notes": [note.to_dict() for note in self.notes],
        }

    def _is_significant(self, found: Difference) -> bool:
        return self.bootstrap is not None and found.p_adjusted < 1 - self.bootstrap.confidence

    def _parts(self) -> list[str | Table]:
        def tidy(table: Table) -> Table:
            """Without the columns that would say nothing."""
            dropped = {name for name in TESTS if name in table.columns and np.isnan(table[name]).all()}
            if "p_value" in table.columns and np.array_equal(table["p_value"], table["p_adjusted"], equal_nan=True):
                dropped.add("p_adjusted")
            return Table({name: column for name, column in table.columns.items() if name not in dropped})

        parts: list[str | Table] = [self.verdict, self.method, tidy(self.table)]
        if len(classes := self.per_class) > SHOWN_CLASSES:
            order = np.lexsort((-abs(classes["difference"]), classes["p_value"]))[:SHOWN_CLASSES]
            parts += [f"The clearest differences among {len(classes):,} classes:", tidy(classes.take(order))]
        elif len(classes):
            parts.append(tidy(classes))
        for each in self.slices:
            parts += [each._parts()[0], tidy(each.table)]
        return parts + (self.changes._parts() if self.find_changes else [])


def _p(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.3f}"


def compare(
    a: Model,
    b: Model,
    *,
    slices: Iterable[ImageField | Slicing] | None = None,
    iou: float | None = None,
    score: float | None = None,
    **options: Unpack[BootstrapOptions],
) -> Comparison:
    """Compare two models: the differences b minus a, with paired bootstrap intervals and p-values.

    Args:
        a: The baseline's result. A saved result (its path, or `load_result`'s), or a dictionary of published COCO
            numbers, is compared by value alone.
        b: Likewise, on the same ground truth and under the same protocol.
        slices: What to slice by, each as `analysis.slices` takes it, or as a `Slicing` with edges.
        iou: In `changes`, an object counts as found at this IoU threshold (by default 0.5) ...
        score: ... by a detection with at least this score (by default any).
        **options: `resamples`, `seed`, `confidence` and `groups` (docs/options.md).

    Returns:
        The differences in each metric, class and slice, and the objects that were gained and lost.

    Raises:
        InputError: The ground truth or the protocol differs; the message says how.

    >>> import deteval
    >>> result = deteval.evaluate("fixtures/example/truth.json", "fixtures/example/predictions.json")
    >>> compare(result, result, resamples=100).metrics["mAP"].value
    0.0
    """
    return compare_all({"a": a, "b": b}, slices=slices, iou=iou, score=score, **options)["b"]


def compare_all(
    models: Mapping[str, Model],
    *,
    slices: Iterable[ImageField | Slicing] | None = None,
    iou: float | None = None,
    score: float | None = None,
    **options: Unpack[BootstrapOptions],
) -> dict[str, Comparison]:
    """`compare` the first of several models with each of the others, and adjust the p-values for their number.

    Args:
        models: Results by name, with the baseline first.
        slices: What to slice by, each as `analysis.slices` takes it, or as a `Slicing` with edges.
        iou: In `changes`, an object counts as found at this IoU threshold (by default 0.5) ...
        score: ... by a detection with at least this score (by default any).
        **options: `resamples`, `seed`, `confidence` and `groups` (docs/options.md).

    Returns:
        A comparison for each model but the first, by name.

    Raises:
        InputError: There are fewer than two models, or their ground truth or protocol differs.

    >>> import deteval
    >>> result = deteval.evaluate("fixtures/example/truth.json", "fixtures/example/predictions.json")
    >>> list(compare_all({"old": result, "new": result}, resamples=100))
    ['new']
    """
    if not isinstance(models, Mapping) or len(models) < 2:
        raise InputError("Give a dictionary of at least two models by name, with the baseline first.")
    bootstrap = Bootstrap(**options)
    iou, score = checked_iou_and_score(iou, score)
    (first, baseline), *candidates = comparable(models).items()
    slices = slicings(slices)
    found = {}
    for name, candidate in candidates:
        if isinstance(baseline, Result) and isinstance(candidate, Result):
            found[name] = _paired((first, name), baseline, candidate, bootstrap, slices)
            if baseline.kept_inputs and candidate.kept_inputs:
                changes = partial(object_changes, baseline, candidate, iou, score)
                notes = (*found[name].notes, *score_notes(score, baseline, candidate))
                found[name] = replace(found[name], find_changes=changes, notes=notes)
        elif slices:
            raise InputError("Slices need both models' predictions, which saved or published numbers do not hold.")
        else:
            found[name] = _by_value((first, name), baseline, candidate)

    for metric in {metric for comparison in found.values() for metric in comparison.metrics}:
        tested = [comparison.metrics for comparison in found.values() if metric in comparison.metrics]
        for metrics, p in zip(tested, holm(np.array([each[metric].p_value for each in tested])), strict=True):
            metrics[metric] = replace(metrics[metric], p_adjusted=float(p))
    return found


def _differences(a: Result, b: Result, metrics: Sequence[Metric], bootstrap: Bootstrap) -> tuple[Table, Counts]:
    """The fields of `Difference` for each metric and then each of a's classes with objects, and their support."""
    labels = np.flatnonzero(a.curves.objects[:, 0])
    ours = np.r_[: len(metrics), len(metrics) + labels]
    their_labels = b.matches.classes.locate(a.matches.classes.ids)
    theirs = np.r_[: len(metrics), len(metrics) + their_labels[labels]]
    first, second = Reweighted(a.curves, metrics), Reweighted(b.curves, metrics)

    def statistic(weights: Weights) -> Floats:
        return np.asarray(second(weights)[:, theirs] - first(weights)[:, ours])

    def of_classes(metric: Metric) -> Floats:
        return np.asarray(by_class(b.curves, metric)[their_labels] - by_class(a.curves, metric))

    before, after = values_of(a, metrics)[ours], values_of(b, metrics)[theirs]
    value, units = after - before, bootstrap.units(a.matches.images)
    support = first.support(units)[ours]
    error = bootstrap.spread(statistic, value, units, support, a.curves.threads).standard_error
    error = np.sqrt(error**2 + first.unseen_variance(units, of_classes)[ours])
    low, high = difference_interval(value, error, support, bootstrap.confidence)
    columns = dict(a=before, b=after, value=value, low=low, high=high, standard_error=error)
    return Table(columns | {"p_value": p_values(value, error, support)}), support


def _shown(found: Table) -> dict[str, Any]:
    """The columns of a family of differences, such as the classes'."""
    columns = {"a": found["a"], "b": found["b"], "difference": found["value"]}
    return columns | {name: found[name] for name in TESTS[:-1]} | {"p_adjusted": holm(found["p_value"])}


def _paired(names: tuple[str, str], a: Result, b: Result, bootstrap: Bootstrap, slices: list[Slicing]) -> Comparison:
    shared = [metric for metric in metrics_of(a.protocol) if metric in metrics_of(b.protocol)]
    same_size = a.curves.objects.sum(axis=0) == b.curves.objects.sum(axis=0)
    if not same_size[0]:
        raise InputError(f"{names[0]} and {names[1]} have different objects to find. Score both against one truth.")
    metrics = [metric for metric in shared if same_size[metric.subset]]

    def sliced(slicing: Slicing) -> Slices:
        def measure(first: Result, second: Result) -> dict[str, Any]:
            return dict(Table(_shown(_differences(first, second, metrics[:1], bootstrap)[0]))[0])

        found = tabulate([a, b], slicing, measure)
        adjusted = {"p_adjusted": holm(found.table["p_value"])} if len(found.table) else {}
        return replace(found, table=Table(found.table.columns | adjusted))

    tables = tuple(map(sliced, slices))
    found, support = _differences(a, b, metrics, bootstrap)
    has_objects, rest = a.curves.objects[:, 0] > 0, slice(len(metrics), None)
    classes = a.matches.classes.take(has_objects)
    notes = list(bootstrap.notes(support[0], support[rest]))
    if left_out := [metric.name for metric in shared if metric not in metrics]:
        notes.append(Note("different-areas", f"The objects' areas differ, so these are left out: {listing(left_out)}."))
    return Comparison(
        names=names,
        metrics={metric.name: Difference(**found[index]) for index, metric in enumerate(metrics)},
        per_class=Table(
            {
                "id": classes.ids,
                "name": classes.labels(),
                "objects": a.curves.objects[has_objects, 0],
                **_shown(found.take(rest)),
            }
        ),
        slices=tables,
        bootstrap=bootstrap,
        method=f"{names[1]} minus {names[0]}, with paired {bootstrap.describe(a.matches.images)}:",
        notes=tuple(notes),
    )


def _by_value(names: tuple[str, str], a: Known, b: Known) -> Comparison:
    before, after = (model if isinstance(model, dict) else model.metrics for model in (a, b))
    metrics = {
        name: Difference(before[name], after[name], after[name] - before[name]) for name in before if name in after
    }
    if not metrics:
        raise InputError(f"{names[0]} and {names[1]} share no metric: {listing(before)} against {listing(after)}.")
    columns: dict[str, Any] = {name: np.empty(0) for name in CLASS_COLUMNS}
    if not isinstance(a, dict) and not isinstance(b, dict) and len(a.per_class):
        ours = a.per_class.take(a.per_class["objects"] > 0)
        theirs = b.per_class["AP"][Catalog(b.per_class["id"]).locate(ours["id"])]
        columns = {name: ours[name] for name in CLASS_COLUMNS[:3]}
        columns |= {"a": ours["AP"], "b": theirs, "difference": theirs - ours["AP"]}
        columns |= {name: np.full(len(ours), np.nan) for name in TESTS}
    return Comparison(
        names=names,
        metrics=metrics,
        per_class=Table(columns),
        method=f"{names[1]} minus {names[0]}, by value, since a test needs both models' predictions:",
        notes=(UNCHECKED_TRUTH,) if isinstance(a, dict) or isinstance(b, dict) else (),
    )


def comparable(models: Mapping[str, Model]) -> dict[str, Known]:
    """Read what has to be read, and refuse what was scored differently."""
    loaded = {name: _loaded(name, model) for name, model in models.items()}
    geometry = geometry_of(loaded.values())
    known = _on_same_images(
        {name: published_metrics(m, name, geometry) if isinstance(m, Mapping) else m for name, m in loaded.items()}
    )
    scored = [(name, model) for name, model in known.items() if not isinstance(model, dict)]
    for name, model in scored[1:]:
        _check_same_protocol(scored[0][0], scored[0][1].protocol, name, model.protocol)
        _check_same_truth(*scored[0], name, model)
    for name, other in known.items():
        if isinstance(other, dict) and scored:
            coco = PROTOCOLS["coco"].replace(geometry=geometry)
            _check_same_protocol(f"{name} (COCO numbers)", coco, scored[0][0], scored[0][1].protocol)
    return known


def geometry_of(models: Iterable[Model]) -> str:
    """That of the first result, which decides which published numbers are read."""
    loaded = (_loaded("A model", model) for model in models)
    return next((model.protocol.geometry for model in loaded if not isinstance(model, Mapping)), "box")


def _loaded(name: str, model: Model) -> Result | Summary | Mapping[str, Any]:
    if isinstance(model, Result | Summary | Mapping):
        return model
    if isinstance(model, str | os.PathLike):
        return Summary.load(model)
    raise InputError(f"{name} is {excerpt(model)}; give a Result, the path of a saved one, or COCO numbers by name.")


def _check_same_protocol(first: str, ours: Protocol, second: str, theirs: Protocol) -> None:
    if ours.geometry != theirs.geometry:
        raise InputError(
            f"{first} was scored on {geometry_named(ours.geometry).plural} and {second} on "
            f"{geometry_named(theirs.geometry).plural}, so their numbers measure different things.\n"
            "Score both with one --geometry (geometry=...)."
        )
    differences = [
        f"{rule} ({excerpt(value, 40)} against {excerpt(getattr(theirs, rule), 40)})"
        for rule, value in vars(ours).items()
        if rule not in LABEL_RULES and value != getattr(theirs, rule)
    ]
    if differences:
        raise InputError(
            f"{first} and {second} were scored under different protocols ({ours.name} and {theirs.name}), which "
            f"differ in {', '.join(differences)}.\nScore both under one; `deteval explain` shows what a rule changes."
        )


def _check_same_truth(first: str, ours: Result | Summary, second: str, theirs: Result | Summary) -> None:
    if ours.truth_digest == theirs.truth_digest:
        return
    sizes = [
        f"{counted(counts['images'], 'image')} and {counted(counts['objects'], 'object')}"
        for counts in ((model.summary if isinstance(model, Result) else model).counts for model in (ours, theirs))
    ]
    reason = (
        " against ".join(sizes) if sizes[0] != sizes[1] else f"both have {sizes[0]}, but ids, classes or shapes differ"
    )
    raise InputError(
        f"{first} and {second} were scored against different truth: {reason}.\n"
        "Score both against the same images and objects."
    )


def _on_same_images(models: dict[str, Known]) -> dict[str, Known]:
    """A truth that lists no background images learns of them from the predictions, so pool what it learnt."""
    results = {
        name: model
        for name, model in models.items()
        if isinstance(model, Result) and model.kept_inputs and not model.inputs.truth.lists_every_image
    }
    catalogs = [result.matches.images for result in results.values()]
    has_background = any(note.code == "background-images" for each in results.values() for note in each.input_notes)
    if not has_background or len({result.truth_digest for result in results.values()}) < 2:
        return models
    fields = set.intersection(*(set(catalog.fields) for catalog in catalogs))
    images = Catalog(
        id_array(id_ for catalog in catalogs for id_ in catalog.ids),
        np.array([name for catalog in catalogs for name in catalog.labels()], object),
        {field: np.concatenate([catalog.fields[field] for catalog in catalogs]) for field in sorted(fields)},
    ).sorted()

    def rescored(result: Result) -> Result:
        truth, predictions = result.inputs
        inputs = truth.on_images(images), predictions.on_images(images)
        return with_notes(score(*inputs, result.protocol, result.curves.threads))

    return models | {name: rescored(result) for name, result in results.items()}
