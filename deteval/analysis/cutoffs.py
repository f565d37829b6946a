"""Score confidence thresholds, as they are saved and applied to other data."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from deteval._system.arrays import Floats
from deteval._system.files import PathLike
from deteval.analysis.outcomes import label_of
from deteval.binary.samples import number_in
from deteval.engine.catalog import Catalog, Id
from deteval.engine.data import Predictions
from deteval.engine.protocol import Protocol
from deteval.exceptions import InputError, counted, excerpt, listing, unknown_choice
from deteval.geometry.base import GEOMETRIES, geometry_named
from deteval.notes import Note
from deteval.output.display import StoredFormat, in_full, write_json
from deteval.output.table import plain

FORMAT = StoredFormat("deteval-cutoffs", 1, "confidence thresholds", "Cutoffs.save or `deteval thresholds --output`")
KEEP_NOTHING = math.inf  # null in a file


class ClassCutoff(NamedTuple):
    id: Id
    name: str
    cutoff: float


def _checked(score: Any) -> float:
    return number_in("A confidence threshold", score, -math.inf, math.inf, closed="]")


def _as_stored(cutoffs: list[float], scores: Any) -> list[float]:
    """A model's single-precision 0.7 is stored as 0.699999988. If that score occurs, a threshold of 0.7 means it."""
    with np.errstate(over="ignore"):
        singles = np.array(cutoffs, np.float32)
    is_meant = singles.astype(str).astype(float) == cutoffs
    is_meant &= np.isin(singles, np.asarray(scores)[np.isin(scores, singles)])
    return list(np.where(is_meant, np.minimum(singles, cutoffs), cutoffs).tolist())


@dataclass(frozen=True)
class Cutoffs:
    """A detection is kept if its score is at or above its class's confidence threshold.

    Attributes:
        default: The global confidence threshold, for every class that has none of its own.
        per_class: Classes are recognised by name, since splits may number them differently. Ids decide only
            where a name is missing or shared.
        iou, size: Where the confidence thresholds were chosen, which is where their rates are counted by default.
        geometry, protocol: What was scored to choose them, and the name of the rules, if that is known.
    """

    default: float
    per_class: tuple[ClassCutoff, ...] = ()
    iou: float | None = None
    size: str = "all"
    geometry: str | None = None
    protocol: str | None = None

    @classmethod
    def of(cls, given: "Cutoffs | float | Mapping[Id, float]", classes: Catalog, among: Any = ()) -> "Cutoffs":
        """From one score, or from a score for every class by id or name, to be applied `among` these scores."""
        if isinstance(given, Cutoffs):
            return given
        if isinstance(given, Real):
            return cls(_as_stored([_checked(given)], among)[0])
        if not isinstance(given, Mapping):
            raise InputError(
                f"The thresholds are {excerpt(given)}. Give a number, a dict with one for each class, the `.cutoffs` "
                "of choose_thresholds(), or Cutoffs.load(path)."
            )
        labels = [label_of(classes, class_) for class_ in given]
        scores = dict(zip(labels, _as_stored(list(map(_checked, given.values())), among), strict=True))
        names = classes.labels()
        if missing := [name for label, name in enumerate(names) if label not in scores]:
            raise InputError(f"There is no confidence threshold for {listing(missing)}; give one for every class.")
        entries = map(ClassCutoff, classes.ids.tolist(), names, (scores[label] for label in range(len(names))))
        return cls(min(scores.values(), default=KEEP_NOTHING), tuple(entries))

    def for_classes(self, classes: Catalog) -> Floats:
        """The confidence threshold of each class."""
        own = self._own(classes)
        return np.where(np.isnan(own), self.default, own)

    def notes_for(self, classes: Catalog, protocol: Protocol) -> Iterator[Note]:
        geometry = protocol.geometry
        if self.geometry and self.geometry != geometry:
            yield Note(
                "other-geometry",
                f"The thresholds were chosen for {geometry_named(self.geometry).plural}, but these rates are of "
                f"{geometry_named(geometry).plural}. To score the same, pass --geometry {self.geometry}.",
            )
        if self.protocol and self.protocol != protocol.name:
            yield Note(
                "other-protocol",
                f"The thresholds were chosen under {self.protocol}, but these rates are under {protocol.name}, "
                "which may count other objects and hits. To score the same, pass the same --protocol.",
            )
        if self.per_class and (others := classes.take(np.isnan(self._own(classes))).labels()):
            yield Note(
                "no-own-cutoff",
                f"The global threshold, {in_full(self.default)}, stands in for {counted(len(others), 'class')} that "
                f"the confidence thresholds do not list: {listing(others)}.",
            )

    def _own(self, classes: Catalog) -> Floats:
        names = classes.labels()
        shared = {
            name for side in (names, [e.name for e in self.per_class]) for name, n in Counter(side).items() if n > 1
        }
        by_name = {entry.name: entry for entry in self.per_class if entry.name not in shared}
        by_id = {str(entry.id): entry for entry in self.per_class}

        def find(id_: str, name: str) -> float:
            entry = by_name.get(name)
            if not entry and id_ in by_id and (name == id_ or by_id[id_].name in (name, id_)):
                entry = by_id[id_]
            return entry.cutoff if entry else math.nan

        own = np.array(list(map(find, map(str, classes.ids.tolist()), names)), float)
        if self.per_class and len(own) and np.isnan(own).all():
            theirs = listing(entry.name for entry in self.per_class)
            raise InputError(
                f"The confidence thresholds are for other classes ({theirs}) than these ({listing(names)})."
            )
        return own

    def filter(self, predictions: Predictions) -> Predictions:
        """The predictions that are kept, ready for `evaluate`."""
        if not isinstance(predictions, Predictions):
            raise InputError("Load the predictions first, with deteval.load_predictions(predictions, truth).")
        return predictions.take(predictions.score >= self.for_classes(predictions.classes)[predictions.label])

    def to_dict(self) -> dict[str, Any]:
        return {
            **FORMAT.stamp(),
            "protocol": self.protocol,
            "geometry": self.geometry,
            "iou": self.iou,
            "size": self.size,
            "global_cutoff": plain(self.default),
            "cutoffs": [plain(entry._asdict()) for entry in self.per_class],
        }

    def save(self, path: PathLike) -> None:
        """Write JSON that `load` reads back."""
        write_json(path, self.to_dict())

    @classmethod
    def load(cls, path: PathLike) -> "Cutoffs":
        """Read what `save` or `deteval thresholds` wrote as JSON."""

        def score(value: Any) -> float:
            return KEEP_NOTHING if value is None else _checked(value)

        def build(document: dict[str, Any]) -> "Cutoffs":
            entries = tuple(ClassCutoff(e["id"], str(e["name"]), score(e["cutoff"])) for e in document["cutoffs"])
            iou = None if document["iou"] is None else number_in("iou", document["iou"], 0, 1, closed="]")
            if (geometry := document.get("geometry")) not in (None, *GEOMETRIES):
                raise unknown_choice("geometry", geometry, GEOMETRIES)
            protocol = None if document.get("protocol") is None else str(document["protocol"])
            return cls(score(document["global_cutoff"]), entries, iou, str(document["size"]), geometry, protocol)

        return FORMAT.read(path, build)
