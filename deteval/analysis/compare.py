"""Is a difference between models real? Both are scored on the same resamples, so what they share cancels out."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np

from deteval._system.arrays import Counts, Floats
from deteval._system.files import PathLike
from deteval.analysis.arguments import checked_iou_and_score, score_notes
from deteval.analysis.bootstrap import Bootstrap, difference_interval, holm, p_values
from deteval.analysis.comparison import TESTS, Comparison, Difference, object_changes
from deteval.analysis.intervals import values_of
from deteval.analysis.published import published_metrics
from deteval.analysis.resampling import Reweighted, Weights
from deteval.analysis.slicing import ImageField, Slices, Slicing, slicings, tabulate
from deteval.engine.catalog import Catalog, id_array
from deteval.engine.metrics import Metric, by_class, metrics_of
from deteval.engine.protocol import LABEL_RULES, PRESETS, Protocol
from deteval.engine.result import Result, score
from deteval.engine.summary import Summary
from deteval.exceptions import InputError, counted, excerpt, listing
from deteval.geometry.base import geometry_named
from deteval.loaders.options import BootstrapOptions
from deteval.notes import Note
from deteval.output.table import Table

CLASS_COLUMNS = ("id", "name", "objects", "a", "b", "difference", *TESTS)
UNCHECKED_TRUTH = Note(
    "published",
    "Published numbers do not say what they were scored against. Make sure that it was this truth, split and geometry.",
)

Model = Result | Summary | PathLike | Mapping[str, Any]  # a path is a saved result, a dictionary published numbers
Known = Result | Summary | dict[str, float]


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
            coco = PRESETS["coco"].replace(geometry=geometry)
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
        return score(truth.on_images(images), predictions.on_images(images), result.protocol, result.curves.threads)

    return models | {name: rescored(result) for name, result in results.items()}
