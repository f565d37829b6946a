"""The images, or the classes, of a data set."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from deteval._kernels.vocabulary import renumber
from deteval._system.arrays import Floats, Indices
from deteval.exceptions import InputError, excerpt, listing

Id = int | str
Ids = NDArray[Any]  # int64, or objects if any id is a text or is too large


def id_array(ids: Iterable[Any]) -> Ids:
    values = [value.item() if isinstance(value, np.generic) else value for value in ids]
    is_int64 = all(type(value) is int and -(2**63) <= value < 2**63 for value in values)
    return np.fromiter(values, np.int64 if is_int64 else object, len(values))


def new_positions(chosen: NDArray[Any], count: int) -> Indices:
    """Where each of `count` entries stands among the `chosen` ones, or -1."""
    positions = np.full(count, -1, np.int32)
    positions[chosen] = np.arange(len(chosen))
    return positions


def translate(indices: Indices, new_indices: Indices, *, in_place: bool = False) -> Indices:
    """`new_indices[indices]`, quickly. Every index must be valid."""
    out = indices if in_place else np.empty_like(indices)
    renumber(indices, new_indices, out)
    return out


@dataclass(frozen=True, eq=False)
class Catalog:
    """Distinct ids, with what is known about each. Boxes refer to an entry by its position."""

    ids: Ids
    names: NDArray[np.object_] | None = None  # file names or class names; None where one is missing
    fields: Mapping[str, NDArray[Any]] = field(default_factory=dict)  # such as "width" and "height"

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: NDArray[Any] | slice) -> Self:
        names = None if self.names is None else self.names[rows]
        return type(self)(self.ids[rows], names, {name: column[rows] for name, column in self.fields.items()})

    def sorted(self) -> Self:
        """In COCO's order: numbers by value, texts as text. Of entries with one id, the last is kept."""
        ids = self.ids
        if ids.dtype == object and any(isinstance(value, str) for value in ids):
            ids = np.fromiter(map(str, ids), object, len(ids))
        _, from_end = np.unique(ids[::-1], return_index=True)
        return type(self)(ids, self.names, self.fields).take(len(ids) - 1 - from_end)

    def extended(self, ids: Ids, names: Sequence[str]) -> Self:
        """With further entries, whose fields are unknown, and sorted."""

        def padded(column: NDArray[Any]) -> NDArray[Any]:
            return np.concatenate([column, np.full(len(ids), np.nan if column.dtype.kind in "iuf" else None)])

        all_names = None if self.names is None else np.array([*self.names, *names], object)
        fields = {name: padded(column) for name, column in self.fields.items()}
        return type(self)(id_array([*self.ids, *ids]), all_names, fields).sorted()

    def followed_by(self, others: "Catalog") -> "Catalog":
        """These classes, and after them some that are not scored."""
        if not len(others):
            return self
        return Catalog(id_array([*self.ids, *others.ids]), np.array(self.labels() + others.labels(), object))

    def has_ids_of(self, other: "Catalog") -> bool:
        if self.ids.dtype == other.ids.dtype != object:
            return self.ids is other.ids or self.ids.tobytes() == other.ids.tobytes()
        return bool(self.ids.tolist() == other.ids.tolist())

    @property
    def has_names(self) -> bool:
        return self.names is not None and any(name is not None for name in self.names)

    def image_sizes(self) -> Floats:
        """(M, 2): each image's width and height, or NaN where the catalog has no positive number."""
        sizes = np.full((len(self), 2), np.nan)
        for axis, name in enumerate(("width", "height")):
            if name in self.fields:
                try:
                    sizes[:, axis] = self.fields[name]
                except (TypeError, ValueError, OverflowError):
                    sizes[:, axis] = [_number(value) for value in self.fields[name]]
        sizes[~((sizes > 0) & np.isfinite(sizes)).all(axis=1)] = np.nan
        return sizes

    def labels(self) -> list[str]:
        """What to call each entry: its name, or else its id."""
        names = [None] * len(self) if self.names is None else self.names.tolist()
        return [str(id_ if name is None else name) for id_, name in zip(self.ids.tolist(), names, strict=True)]

    def locate(self, ids: Ids) -> Indices:
        """The position of each id, or -1. The number 1 and the text "1" are the same id."""
        if self.ids.dtype == object or ids.dtype == object or not len(self):
            positions = {str(value): position for position, value in enumerate(self.ids.tolist())}
            return np.array([positions.get(str(value), -1) for value in ids.tolist()], np.int32)
        order = self.ids.argsort(kind="stable")
        nearest = order.take(self.ids[order].searchsorted(ids), mode="clip").astype(np.int32)
        nearest[self.ids[nearest] != ids] = -1
        return nearest

    def select(self, wanted: Iterable[Id] | Id, what: str) -> Indices:
        """The positions, rising, of the entries that a user gave by id or else by name."""
        ids = id_array([wanted] if isinstance(wanted, str) or not isinstance(wanted, Iterable) else wanted)
        if not len(ids):
            raise InputError(f"The {what} subset is empty; leave it out to score every {what}.")
        positions = self.locate(ids)
        chosen = np.zeros(len(self), bool)
        chosen[positions[positions >= 0]] = True
        if names := {str(name) for name in ids[positions < 0]}:
            labels = self.labels()
            if what == "image":  # lists of images often leave out the extension
                labels = [label if label in names else label.rpartition(".")[0] or label for label in labels]
            if missing := names.difference(labels):
                known = listing(self.labels(), most=8) or "none"
                raise InputError(f"The truth has no {what} {excerpt(min(missing))}, by id or by name. It has {known}.")
            chosen |= [label in names for label in labels]
        return np.flatnonzero(chosen).astype(np.int32)


def concat_ids(parts: Sequence[Ids]) -> Ids:
    is_plain = all(part.dtype != object for part in parts)
    return np.concatenate(parts) if is_plain else id_array(id_ for part in parts for id_ in part.tolist())


def unite(catalogs: Sequence[Catalog], *columns: Sequence[Indices]) -> tuple[Catalog, list[Indices]]:
    """One catalog for several, and each column of positions (a part for each catalog) concatenated to refer to it.

    Catalogs that all agree keep their order. Otherwise the union is sorted, and the first entry for an id holds.
    """
    if all(catalog.has_ids_of(catalogs[0]) for catalog in catalogs):
        return catalogs[0], [np.concatenate(parts, dtype=np.int32) for parts in columns]
    union = stacked = _stacked([catalog for catalog in catalogs if len(catalog)])
    firsts = np.cumsum([0, *map(len, catalogs[:-1])], dtype=np.int32)
    positions = [np.concatenate(parts, dtype=np.int32) + firsts.repeat(list(map(len, parts))) for parts in columns]
    if stacked.ids.dtype == object or not (stacked.ids[1:] > stacked.ids[:-1]).all():
        union = stacked.take(slice(None, None, -1)).sorted()
        in_union = union.locate(stacked.ids)
        positions = [translate(column, in_union, in_place=True) for column in positions]
    return union, positions


def _stacked(catalogs: Sequence[Catalog]) -> Catalog:
    """End to end, with the names and the fields that all of them have."""
    ids = concat_ids([catalog.ids for catalog in catalogs])
    shared = [name for name in catalogs[0].fields if all(name in catalog.fields for catalog in catalogs)]
    named = [catalog.names for catalog in catalogs if catalog.names is not None]
    names = np.concatenate(named) if len(named) == len(catalogs) else None
    if names is None and any(np.array_equal(each.names, each.ids) for each in catalogs if each.names is not None):
        names = ids.astype(str).astype(object)  # texts serve as names, and some catalogs' texts were all numbers
    return Catalog(ids, names, {name: np.concatenate([each.fields[name] for each in catalogs]) for name in shared})


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return np.nan
