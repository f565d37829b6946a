"""The score on parts of the data: by a field of the images or the objects, or by size, aspect or crowding."""

import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from deteval._system.arrays import Floats
from deteval.analysis.outcomes import checked
from deteval.engine.catalog import Catalog, Id, id_array
from deteval.engine.data import Inputs
from deteval.engine.matches import Matches
from deteval.engine.matching import match
from deteval.engine.metrics import metrics_of
from deteval.engine.result import Result
from deteval.engine.subsets import COCO_SIZES, Range, SizeRange, Subset
from deteval.exceptions import InputError, excerpt, listing
from deteval.output.display import Displayable
from deteval.output.table import Table

ImageField = str | Mapping[Id, Any]  # a name, or a value for each image id

MAX_SLICES = 1000
MAX_VALUES = 12  # a number with more distinct values is cut at its quartiles
MISSING = "(none)"
BUILT_IN = ("size", "aspect", "crowding", "folder")
ASPECT_EDGES, CROWDING_EDGES = (0.5, 2.0), (2, 5, 10, 20, 50)


def image_field(images: Catalog, field: ImageField) -> NDArray[Any] | None:
    """Each image's value, or None if the images have no such field. Every file name has a "folder"."""
    if hasattr(field, "items"):
        pairs = list(field.items())
        positions = images.locate(id_array(id_ for id_, _ in pairs))
        if len(images) and not (positions >= 0).any():
            raise InputError(f"The keys of {excerpt(field)} are not image ids, which are {listing(images.ids)}.")
        values = np.full(len(images) + 1, None)
        values[positions] = np.fromiter((value for _, value in pairs), object, len(pairs))
        return values[:-1]
    if not isinstance(field, str):
        raise InputError(f"Give the name of a field, or a dictionary from image id to value, not {excerpt(field)}.")
    if field in images.fields:
        return np.asarray(images.fields[field])
    if field == "folder":
        folders = [posixpath.dirname(name.replace("\\", "/")) or "." for name in images.labels()]
        return np.array(folders, object)
    return None


def no_such_field(field: object, what: str, known: list[str]) -> InputError:
    return InputError(
        f"{what} have no field {excerpt(field)}. Give one that the truth holds, spelt as it is there, or one of "
        f"{listing(dict.fromkeys(known), most=20)}.\n"
        f"In Python, a file's own field has to be named when loading: evaluate(..., fields=[{excerpt(field)}])."
    )


def distinct_values(values: NDArray[Any]) -> tuple[list[Any], NDArray[np.intp]]:
    """The values in order, and each row's position among them, which is -1 where it has none."""
    if values.dtype.kind in "biuf":
        distinct, positions = np.unique(values, return_inverse=True)
        return distinct[distinct == distinct].tolist(), np.where(values == values, positions, -1)
    cells = [value.item() if isinstance(value, np.generic) else value for value in values.tolist()]
    cells = [None if cell is None or cell == "" or cell != cell else cell for cell in cells]
    if not all(isinstance(cell, int | float | None) for cell in cells):
        cells = [None if cell is None else str(cell) for cell in cells]
    ordered = sorted({cell for cell in cells if cell is not None})
    position = {cell: index for index, cell in enumerate(ordered)}
    return ordered, np.array([position.get(cell, -1) for cell in cells], np.intp)


class Slicing(NamedTuple):
    """What to slice by and, for a number, where to cut it. A value on an edge belongs to the slice above."""

    by: ImageField
    edges: Sequence[float] | None = None

    @property
    def name(self) -> str:
        return self.by if isinstance(self.by, str) else "the given values"


class Parts(NamedTuple):
    """The slices of a result. Each is scored when it is asked for, so that only one is in memory."""

    of: Literal["images", "objects"]
    makers: dict[str, Callable[[], Matches]]
    threads: int

    def results(self) -> Iterator[tuple[str, Result]]:
        return ((name, Result.of(make(), self.threads)) for name, make in self.makers.items())


@dataclass(frozen=True, repr=False)
class Slices(Displayable):
    """`table` has a row for each slice: its images and objects, and its numbers."""

    by: str
    of: Literal["images", "objects"]
    table: Table

    def to_dict(self) -> dict[str, Any]:
        return {"by": self.by, "of": self.of, "slices": self.table.to_records()}

    def _parts(self) -> list[str | Table]:
        return [f"The {self.of} by {self.by}:", self.table]


def slices(result: Result, by: ImageField, *, edges: Sequence[float] | None = None) -> Slices:
    """Score each slice of a result, without loading anything again.

    An image slice equals evaluating only those images. An object slice ignores the other objects, as a size range does.

    Args:
        result: What `evaluate` or `Evaluator.compute` returned.
        by: "size", "aspect" (width over height), "crowding" (the objects in an image), "folder", a field of the images
            or the objects, or a dictionary from image id to value.
        edges: Where to cut a number. By default each value is a slice, or each quarter if there are many.

    Returns:
        A row of metrics for each slice.

    Raises:
        InputError: There is no such field, or the slices are of objects and the result has no boxes.

    >>> import deteval
    >>> result = deteval.evaluate("fixtures/example/truth.json", "fixtures/example/predictions.json")
    >>> len(slices(result, "crowding").table)
    2
    """
    return tabulate([checked(result)], Slicing(by, edges), _headlines)


def _headlines(part: Result) -> dict[str, float]:
    protocol = part.protocol
    recall = next(each.name for each in metrics_of(protocol) if (each.kind, each.cap) == ("recall", protocol.cap))
    names = [*list(part.metrics)[: 1 + len(protocol.reported_ious)], recall]
    return {name: part.metrics[name] for name in names}


def slicings(given: Iterable[ImageField | Slicing] | ImageField | Slicing | None) -> list[Slicing]:
    if given is None:
        return []
    if not isinstance(given, Iterable):
        raise InputError(f'slices is {excerpt(given)}; give the fields to slice by, such as ["size"].')
    each: Any = [given] if isinstance(given, str | Slicing) or hasattr(given, "items") else given
    return [one if isinstance(one, Slicing) else Slicing(one) for one in each]


def tabulate(results: Sequence[Result], slicing: Slicing, measure: Callable[..., dict[str, Any]]) -> Slices:
    """A row for each slice: its counts, and what `measure` makes of that slice of each result."""
    parts = [split(result, slicing) for result in results]
    rows = []
    for named in zip(*(each.results() for each in parts), strict=True):
        name, first = named[0]
        images = first.matches.objects.image[first.matches.is_counted()]
        count = len(first.matches.images if parts[0].of == "images" else np.unique(images))
        rows.append({"slice": name, "images": count, "objects": len(images), **measure(*(part for _, part in named))})
    return Slices(slicing.name, parts[0].of, Table.of_rows(rows, ("slice", "images", "objects")))


def split(result: Result, slicing: Slicing) -> Parts:
    """The data's own fields come before the built-in ones of the same name."""
    (by, edges), matches, threads = slicing, result.matches, result.curves.threads
    values, own = image_field(matches.images, by), result.inputs.truth.fields if result.kept_inputs else {}
    if isinstance(by, str) and values is None and by in own:
        return _of_objects(result, slicing, own[by], result.inputs.predictions.fields.get(by))
    if values is None and by == "size":
        return _in_subsets(result.inputs, result, [size.as_subset() for size in _sizes(result, edges)])
    if values is None and by == "aspect":
        with np.errstate(invalid="ignore", divide="ignore"):
            aspects = [np.divide(*side.shapes.sides().T) for side in result.inputs]
        return _of_objects(result, Slicing(by, ASPECT_EDGES if edges is None else edges), *aspects)
    if values is None and by == "crowding":
        values = np.bincount(matches.objects.image[matches.is_counted()], minlength=len(matches.images))
        slicing = Slicing(by, CROWDING_EDGES if edges is None else edges)
    if values is None:
        raise no_such_field(by, "The images and objects", [*BUILT_IN, *matches.images.fields, *own])
    names, codes, _ = _binned(slicing, values, None)
    makers = {
        name: lambda code=code: matches.take_images(np.flatnonzero(codes == code), threads)
        for code, name in names.items()
    }
    return Parts("images", dict(makers), threads)


def _edges(given: Sequence[float]) -> Floats:
    try:
        edges = np.array(given, float).ravel()
    except (TypeError, ValueError):
        edges = np.empty(0)
    if not 0 < len(edges) < MAX_SLICES or not np.isfinite(edges).all() or (np.diff(edges) <= 0).any():
        raise InputError(f"edges is {excerpt(given)}; give rising numbers, fewer than {MAX_SLICES:,}.")
    return edges


def _range_names(edges: Floats) -> list[str]:
    texts = [np.format_float_positional(edge, trim="-") for edge in edges]
    return [f"below {texts[0]}", *(f"{low} to below {high}" for low, high in pairwise(texts)), f"{texts[-1]} or more"]


def _binned(
    slicing: Slicing, values: NDArray[Any], others: NDArray[Any] | None
) -> tuple[dict[int, str], NDArray[np.intp], NDArray[np.intp]]:
    """The name of each slice that `values` fall in, by its code, and the codes of `values` and of `others`."""
    if others is not None and others.dtype != values.dtype and {others.dtype.kind, values.dtype.kind} - set("iuf"):
        values, others = values.astype(object), others.astype(object)
    distinct, codes = distinct_values(values if others is None else np.concatenate([values, others]))
    own = codes[: len(values)]
    is_number = not any(isinstance(value, str) for value in distinct[:1])
    edges = None if slicing.edges is None else _edges(slicing.edges)
    if edges is not None and not is_number:
        raise InputError(f"The field {excerpt(slicing.name)} holds texts, which have no edges. Leave those out.")
    if edges is None and is_number and len(np.unique(own[own >= 0])) > MAX_VALUES:
        edges = np.unique(np.quantile(np.array(distinct, float)[own[own >= 0]], [0.25, 0.5, 0.75], method="higher"))
    if edges is None:
        names = [str(value).removesuffix(".0") if is_number else value for value in distinct]
    else:
        names, codes = _range_names(edges), np.append(edges.searchsorted(distinct, side="right"), -1)[codes]
    used = sorted(np.unique(codes[: len(values)]).tolist(), key=lambda code: code < 0)
    if len(used) > MAX_SLICES:
        raise InputError(f"{excerpt(slicing.name)} makes {len(used):,} slices; the limit is {MAX_SLICES:,}.")
    missing = MISSING if MISSING not in names else f"{MISSING} "
    return {code: names[code] if code >= 0 else missing for code in used}, codes[: len(values)], codes[len(values) :]


def _sizes(result: Result, given: Sequence[float] | None) -> Sequence[SizeRange]:
    if given is None:
        return result.protocol.size_ranges[1:] or COCO_SIZES[1:]
    edges = _edges(given)
    highs = np.nextafter([*edges, np.inf], -np.inf)
    names = [f"area {name}" for name in _range_names(edges)]  # 32 and 96, COCO's usual sides, are easily given
    return list(map(SizeRange, names, [-np.inf, *edges], highs))


def _of_objects(result: Result, slicing: Slicing, values: NDArray[Any], of_detections: NDArray[Any] | None) -> Parts:
    """Where detections have the field too, those outside a slice are ignored unless they match inside it."""
    (truth, predictions), whole = result.inputs, result.protocol.size_ranges[0]
    names, codes, detection_codes = _binned(slicing, values, of_detections)
    inputs = Inputs(
        replace(truth, fields={"slice": codes}),
        replace(predictions, fields={} if of_detections is None else {"slice": detection_codes}),
    )
    subsets = [whole._replace(name=name).as_subset(Range("slice", code, code)) for code, name in names.items()]
    return _in_subsets(inputs, result, subsets)


def _in_subsets(inputs: Inputs, result: Result, subsets: Sequence[Subset]) -> Parts:
    """The subsets are matched together, as many at a time as take no more memory than one."""
    protocol, threads, step = result.protocol, result.curves.threads, result.matches.layout.subsets_in_a_word

    @lru_cache(maxsize=1)
    def match_from(first: int) -> Matches:
        return match(*inputs, protocol, threads, tuple(subsets[first : first + step]))

    def make(index: int) -> Matches:
        return match_from(index - index % step).of_subset(index % step)

    return Parts("objects", {subset.name: partial(make, index) for index, subset in enumerate(subsets)}, threads)
