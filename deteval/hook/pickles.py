"""Pickled evaluators. A pickle names only `deteval.Evaluator`, and holds everything else as plain values and arrays.

Version 1 also named classes inside the package. They are looked up here, wherever they now live.
"""

import sys
from collections.abc import Mapping
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Self

from deteval.engine.catalog import Catalog
from deteval.engine.data import GroundTruth, ImageLabels
from deteval.exceptions import InputError
from deteval.geometry.base import geometry_named
from deteval.geometry.boxes import Boxes
from deteval.notes import Note

PICKLE_VERSION = 2


def truth_to_plain(truth: GroundTruth) -> dict[str, Any]:
    return vars(truth) | {
        "images": vars(truth.images),
        "classes": vars(truth.classes),
        "shapes": (truth.geometry.name, vars(truth.boxes), truth.shapes.to_arrays()),
        "image_labels": truth.image_labels and tuple(truth.image_labels),
        "notes": [note.to_dict() for note in truth.notes],
    }


def truth_from_plain(values: Mapping[str, Any]) -> GroundTruth:
    name, boxes, arrays = values["shapes"]
    rebuilt = {
        "images": Catalog(**values["images"]),
        "classes": Catalog(**values["classes"]),
        "shapes": geometry_named(name).from_arrays(Boxes(**boxes), arrays, str),
        "image_labels": values["image_labels"] and ImageLabels(*values["image_labels"]),
        "notes": tuple(Note(**note) for note in values["notes"]),
    }
    return GroundTruth(**{**values, **rebuilt})


def upgraded(pickled: dict[str, Any]) -> dict[str, Any]:
    """What `Evaluator.__getstate__` gave, in any release, as it gives it now."""
    if pickled.get("format_version", 1) > PICKLE_VERSION:
        raise InputError("This Evaluator was pickled by a newer deteval. Upgrade.")
    if "format_version" in pickled:
        return pickled
    (_, geometry, box_format, angles, *_), (_, _, truth_box_format, truth_angles, *_) = pickled["readings"]
    options = dict(box_format=box_format, angles=angles, truth_box_format=truth_box_format, truth_angles=truth_angles)
    file = pickled["file"]
    return {
        "options": pickled["options"] | options | {"class_map": file and file.said.get("class_map")},
        "truth": file and _truth_of_version_1(vars(file.truth), geometry),
        "state": pickled["state"],
    }


def _truth_of_version_1(old: dict[str, Any], geometry: str) -> dict[str, Any]:
    new = {name: value for name, value in old.items() if name in GroundTruth.__dataclass_fields__}
    # Masks have renamed one column since, and poses keep the extent of their keypoints apart from their boxes.
    if (shapes := old["shapes"]) is not None:
        vars(shapes).update(offsets=vars(shapes).get("spans"), extents=shapes.boxes)
    return new | {
        "images": vars(old["images"]),
        "classes": vars(old["classes"]),
        "shapes": (geometry, vars(old["boxes"]), {} if shapes is None else shapes.to_arrays()),
        "notes": [vars(note) for note in old["notes"]],
        "applied_options": old["settled"],
        "default_protocol": old["home_protocol"],
    }


class _Attributes:
    """Takes the attributes of a pickled object."""


class _Values(tuple[Any, ...]):
    """Takes the values of a pickled named tuple."""

    def __new__(cls, *values: Any) -> Self:
        return super().__new__(cls, values)


VERSION_1_MODULES: dict[str, dict[str, type]] = {
    "deteval.columns": {},
    "deteval.columns.boxes": {"Boxes": Boxes},
    "deteval.columns.catalog": {"Catalog": _Attributes},
    "deteval.columns.ordering": {"Grouping": _Values},
    "deteval.data": {"GroundTruth": _Attributes, "Note": _Attributes, "ImageLabels": _Values},
    "deteval.hook.sides": {"Reading": _Values},
    "deteval.hook.targets": {"TruthFile": _Attributes},
}


class _Version1Modules(MetaPathFinder, Loader):
    """Python asks it only for a module that it has not found, as when it unpickles such a name."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in VERSION_1_MODULES else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(VERSION_1_MODULES[module.__name__])


sys.meta_path.append(_Version1Modules())
