"""The shapes that labelling tools draw: which of them are scored under a geometry, and a builder that collects them."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deteval._system.arrays import Floats
from deteval.exceptions import InputError, counted, excerpt
from deteval.geometry.base import BOX, GEOMETRIES, OTHER, OUTLINE, ROTATED, RawShapes, advice, full_name
from deteval.geometry.boxes import boxes_around_corners
from deteval.geometry.records import RawSegmentation, Where
from deteval.geometry.rotated import rotated_boxes
from deteval.geometry.upright import UprightBoxes
from deteval.loaders.ids import catalog_of_names, classes_of
from deteval.loaders.parsers.text import as_ids
from deteval.loaders.source import Annotations, Source
from deteval.notes import Note

Corners = tuple[float, float, float, float]
ROW = 7  # numbers: an image, a label, four of a box, and a score
MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError, ArithmeticError)


def malformed(place: str, tool: str, error: Exception) -> InputError:
    if isinstance(error, InputError):
        return error
    problem = f"{excerpt(error.args[0])} is missing" if isinstance(error, KeyError) else str(error)
    if isinstance(error, AttributeError | TypeError):  # Python's words for these would mean nothing to the user
        problem = "a value is null, or of another type than expected"
    return InputError(f"{place} is not as {tool} writes it: {problem}.")


def typed_columns(columns: Mapping[str, Sequence[Any]]) -> dict[str, NDArray[Any]]:
    """Each column that holds anything: Booleans or numbers if it can be, with NaN for gaps, and otherwise objects."""
    typed = {}
    for name, values in columns.items():
        kinds = set(map(type, values))
        if kinds == {bool} or (kinds == {int} and max(map(abs, values)) < 2**63):
            typed[name] = np.array(values)
        elif kinds - {type(None)}:
            is_real = kinds <= {int, float, type(None)} and all(abs(value or 0) < 2**63 for value in values)
            typed[name] = np.array(values, np.float64) if is_real else np.fromiter(values, object, len(values))
    return typed


def lacks(place: str, source: Source, has: str, geometries: Iterable[str]) -> InputError:
    return InputError(f"{place} has no {full_name(source.geometry)}, only {has}.\n{advice(*geometries)}")


def scored_as(*kinds: str) -> list[str]:
    """The geometries that can score these kinds of shape: those made for them, and then upright boxes."""
    own = [name for kind in kinds for name, each in GEOMETRIES.items() if kind in each.drawn_as[:1]]
    return list(dict.fromkeys([*own, *[UprightBoxes.name] * bool(own)]))


def check_geometry_chosen(place: str, source: Source, angle: float | None = None) -> None:
    """For a rotated box. The upright box around it is another thing, which has to be asked for."""
    if not source.has_chosen_geometry:
        by = "" if angle is None else f" by {angle:g} degrees"
        raise InputError(f"{place}: the box is rotated{by}.\n{advice(*scored_as(ROTATED))}")


def rotated_shapes(values: Floats, where: Where, source: Source, angles: str | None = None) -> RawShapes:
    """From (N, 5) or (N, 8) numbers, with the upright boxes around them if those are what is scored."""
    boxes = np.broadcast_to(np.nan, (len(values), 4))
    if source.geometry.needs_only_boxes and values.shape[1] == 8:
        boxes = boxes_around_corners(values)
    elif source.geometry.needs_only_boxes:
        boxes = rotated_boxes(values, where, angles, source.is_truth).boxes.values
    return RawShapes(boxes, "xyxy", values, where, angles=angles)


def notes_on_shapes(name: str, counts: Mapping[str, int], source: Source, first: str) -> tuple[Note, ...]:
    """Some kinds of shape may stand in for the geometry's own, but not alone. `first` is where the shapes begin."""
    geometry, present = source.geometry, [kind for kind, count in counts.items() if count]
    own = geometry.drawn_as + geometry.stand_ins * (geometry.needs_only_boxes and source.has_chosen_geometry)
    if present and not set(present) & set(own):
        has = " and ".join(counted(counts[kind], kind) for kind in present)
        raise lacks(name, source, f"{has} (first: {first})", scored_as(*present))
    notes = []
    if geometry.stand_in_note and (stand_ins := sum(counts.get(kind, 0) for kind in geometry.stand_ins)):
        notes.append(Note(geometry.stand_in_note, source=name, count=stand_ins))
    if others := counts.get(OTHER, 0):
        notes.append(Note("shapes-left-out", source=name, count=others, kind=OTHER))
    return tuple(notes)


def turned_corners(
    pivot: tuple[float, float], steps: Iterable[tuple[float, float]], degrees: float, aspect: float = 1
) -> list[tuple[float, float]]:
    """The points that lie `steps` from `pivot`, turned clockwise about it. `aspect` is for normalised coordinates."""
    (x, y), cosine, sine = pivot, math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return [(x + dx * cosine - dy * sine / aspect, y + dx * sine * aspect + dy * cosine) for dx, dy in steps]


class AnnotationBuilder:
    """Collects shapes one at a time. Call `add_image`, and then another `add_` method for each of its shapes.

    `place` is what a message calls the shape at hand: its image's place, unless the format sets a better one.
    """

    def __init__(self, source: Source, box_format: str) -> None:
        self.source, self.box_format, self.geometry = source, box_format, source.geometry
        self.place = self._first_place = source.name
        self._kinds: Counter[str] = Counter()
        self._unscored_bitmaps = 0
        self._crowds: list[int] = []
        self._names: list[str] = []
        self._places: list[str] = []
        self._sizes: list[tuple[float, float]] = []
        self._classes: dict[str, int] = {}
        self._numbers: list[Any] = []  # `ROW` for each shape
        self._outlines: list[Any] = []  # for each row, as COCO writes them, unless only boxes are scored
        self._groups: dict[tuple[int, str, Any], tuple[int, Corners]] = {}  # the row and the box of an object's parts
        self._wanted = source.extra_fields
        self._image_fields: list[Mapping[str, Any]] = []
        self._box_fields: list[Mapping[str, Any]] = []

    def add_classes(self, names: Iterable[str]) -> None:
        """Classes that may have no shape."""
        for name in names:
            self._classes.setdefault(name, len(self._classes))

    def add_image(self, place: str, name: str, width: Any, height: Any, fields: Mapping[str, Any]) -> None:
        self.place = place
        if not self._kinds:
            self._first_place = place
        self._places.append(place)
        self._names.append(name)
        self._sizes.append((float(width or "nan"), float(height or "nan")))
        if self._wanted:
            self._image_fields.append({name: fields.get(name) for name in self._wanted})

    def add_box(self, label: str, values: Corners, score: Any, fields: Mapping[str, Any], group: Any = None) -> None:
        """An upright box, in the builder's format."""
        if self.geometry.needs_only_boxes:
            self._kinds[BOX] += 1
            self._add_row(label, values, score, fields)
            return
        left, top, right, bottom = values
        if self.box_format != "xyxy":
            right, bottom = left + right, top + bottom
        self.add_points(label, BOX, ((left, top), (right, top), (right, bottom), (left, bottom)), score, fields, group)

    def add_points(
        self,
        label: str,
        kind: str,
        points: Sequence[Sequence[Any]],
        score: Any,
        fields: Mapping[str, Any],
        group: Any = None,
    ) -> None:
        """The corners of a `kind` of shape. Those of one label and `group` are one object, if it may have parts."""
        numbers = [float(value) for x, y in points for value in (x, y)]
        if not math.isfinite(sum(numbers)):
            raise ValueError("a point is not finite")
        if kind == ROTATED:
            check_geometry_chosen(self.place, self.source)
        self._kinds[kind] += 1
        xs, ys = numbers[0::2], numbers[1::2]
        corners, rows = (min(xs), min(ys), max(xs), max(ys)), len(self._numbers) // ROW
        has_parts = self.geometry.has_parts or (self.geometry.needs_only_boxes and kind == OUTLINE)
        if has_parts and group is not None:
            row, earlier = self._groups.get(key := (len(self._names), label, group), (rows, corners))
            corners = (*map(min, earlier[:2], corners[:2]), *map(max, earlier[2:], corners[2:]))  # type: ignore[assignment]
            self._groups[key] = row, corners
            if row < rows:
                self._numbers[ROW * row + 2 : ROW * row + 6] = self._in_format(corners)
                if self.geometry.has_parts:
                    self._outlines[row].append(numbers)
                return
        if not self.geometry.needs_only_boxes:
            self._outlines.append([numbers] if has_parts and group is not None else numbers)
        self._add_row(label, self._in_format(corners), score, fields)

    def _in_format(self, corners: Corners) -> Corners:
        left, top, right, bottom = corners
        return corners if self.box_format == "xyxy" else (left, top, right - left, bottom - top)

    def add_bitmap(
        self, label: str, corners: Corners, runs: Callable[[], Any], score: Any, fields: Mapping[str, Any]
    ) -> None:
        """A painted mask, with the box around it. `runs` gives its run lengths as COCO writes them."""
        if not self.source.has_chosen_geometry:
            self._unscored_bitmaps += 1
            self.add_other()
            return
        self.check_regions_fit("mask")
        if not self.geometry.needs_only_boxes:
            self._outlines.append(runs())
        self._kinds[OUTLINE] += 1
        self._add_row(label, corners, score, fields)

    def mark_crowd(self) -> None:
        """The last shape is a region of many objects, or one to ignore."""
        self._crowds.append(len(self._numbers) // ROW - 1)

    def add_other(self, region: str = "") -> None:
        """A shape that is not read. Leaving out a `region`, such as an ellipse, would count its detection as false."""
        if region and not self.geometry.needs_only_boxes:
            raise InputError(
                f"{self.place} has a shape of the kind {region}, which is not read. Export it as a polygon, or as COCO."
            )
        self._kinds[OTHER] += 1

    def check_regions_fit(self, kind: str) -> None:
        """For a shape that has no corners."""
        if not (self.geometry.needs_only_boxes or self.geometry.is_raster):
            raise InputError(f"{self.place} has a {kind}, which is no rotated box.\n{advice(scored_as(OUTLINE)[0])}")

    def _add_row(self, label: str, values: Corners, score: Any, fields: Mapping[str, Any]) -> None:
        if (code := self._classes.get(label)) is None:
            if label is None or not str(label).strip():
                raise ValueError("a shape has no label")
            code = self._classes[label] = len(self._classes)
        self._numbers += (len(self._names) - 1, code, *values, np.nan if score is None else float(score))
        if self._wanted:
            self._box_fields.append({name: fields.get(name) for name in self._wanted})

    def annotations(
        self, *, lists_every_image: bool, typed: Callable[[Any], dict[str, Any]] = typed_columns
    ) -> Annotations:
        """`typed` turns the extra fields' lists of values into columns."""
        rows = np.array(self._numbers, np.float64).reshape(-1, ROW)
        image, boxes, score = rows[:, 0].astype(np.int32), np.ascontiguousarray(rows[:, 2:6]), rows[:, 6].copy()
        has_scores = not self.source.is_truth and not np.isnan(score).all()
        if (is_bad := ~np.isfinite(rows[:, : ROW if has_scores else ROW - 1]).all(axis=1)).any():
            raise InputError(f"{self._places[image[is_bad][0]]}: a coordinate or a score is missing or not finite.")

        def where(row: int) -> str:
            return f"{self._places[image[row]]}: object {row + 1 - np.searchsorted(image, image[row]):,}"

        def columns(records: list[Mapping[str, Any]]) -> dict[str, Any]:
            return typed({name: [record[name] for record in records] for name in self._wanted})

        outlines = None if self.geometry.needs_only_boxes else RawSegmentation.checked(self._outlines, where)
        kinds = {OUTLINE: self._unscored_bitmaps} if self._unscored_bitmaps and not len(rows) else self._kinds
        width, height = np.array(self._sizes, np.float64).reshape(-1, 2).T
        return Annotations(
            source=self.source.name,
            images=catalog_of_names(self._names, **columns(self._image_fields) | {"width": width, "height": height}),
            classes=classes_of(as_ids([str(label).strip() for label in self._classes])),
            image=image,
            label=rows[:, 1].astype(np.int32),
            shapes=RawShapes(boxes, self.box_format, outlines, where),
            score=score if has_scores else None,
            crowd=np.isin(np.arange(len(rows)), self._crowds) if self._crowds else None,
            fields=columns(self._box_fields),
            notes=notes_on_shapes(self.source.name, kinds, self.source, self._first_place),
            left_out={"other shape": self._kinds[OTHER]} if self._kinds[OTHER] else {},
            lists_every_image=lists_every_image,
        )
