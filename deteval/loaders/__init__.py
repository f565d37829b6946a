"""Read ground truth and predictions into columns.

Every input takes one route: `recognise` its format, that format's `read`, `build`, and for predictions `join`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, TypeVar, Unpack, cast

import numpy as np

from deteval._system.files import PathLike
from deteval.engine.catalog import Catalog
from deteval.engine.data import GroundTruth, Inputs, LabelledBoxes, Predictions
from deteval.exceptions import InputError, excerpt
from deteval.geometry.boxes import Boxes, are_fractions, box_format_of, to_boxes
from deteval.geometry.upright import UprightBoxes
from deteval.loaders.build import build_predictions, build_truth
from deteval.loaders.formats import read_annotations
from deteval.loaders.join import BY_NAME, is_joined, join
from deteval.loaders.options import (
    PER_SIDE,
    JoinOptions,
    LoadOptions,
    ParsedOptions,
    SourceOptions,
    TruthOptions,
    parse_options,
)
from deteval.loaders.source import SWAPPED, Source

TruthSource = PathLike | Mapping[str, Any] | GroundTruth
PredictionSource = PathLike | Mapping[str, Any] | Sequence[Mapping[str, Any]] | Predictions
BoxTable = TypeVar("BoxTable", GroundTruth, Predictions)
JOIN_OPTIONS = tuple(JoinOptions.__annotations__)
NEED_NO_FILE = ("box_format", "truth_box_format", "angles", "truth_angles", *JOIN_OPTIONS)


def load_truth(source: TruthSource, **options: Unpack[TruthOptions]) -> GroundTruth:
    """Read ground truth once, to score several detectors against it.

    Args:
        source: A file or folder in any format of docs/formats.md, parsed COCO JSON, or a data frame.
        **options: How to read it (docs/options.md). Here `box_format` and its like describe the ground truth, with
            or without "truth_" before them.

    Returns:
        The ground truth, which `evaluate`, `load_predictions` and `Evaluator` take in place of a path.

    Raises:
        InputError: The input cannot be read; the message names the file, the record and the field.

    >>> load_truth("fixtures/example/truth.json")
    <GroundTruth from fixtures/example/truth.json: 51 boxes, 12 images, 3 classes>
    """
    given: Mapping[str, Any] = options
    own = {f"truth_{name}": given[name] for name in PER_SIDE if given.get(name) is not None}
    parsed = parse_options(
        own | {name: value for name, value in given.items() if own.get(name) is None or value is not None}, LoadOptions
    )
    return _load_truth(source, _with_geometry_of(parsed.truth, source), parsed.threads)


def load_predictions(source: PredictionSource, truth: TruthSource, **options: Unpack[LoadOptions]) -> Predictions:
    """Read predictions, and join their images and classes to those of the ground truth.

    Args:
        source: A file or folder in any format of docs/formats.md, parsed COCO results, or a data frame.
        truth: The ground truth, or `load_truth`'s result.
        **options: How to read and join them (docs/options.md). `evaluate` then has no need of these.

    Returns:
        The predictions, which `evaluate` takes in place of a path.

    Raises:
        InputError: Either input cannot be read, or the predictions lie on images that the ground truth lacks.

    >>> len(load_predictions("fixtures/example/predictions.json", "fixtures/example/truth.json"))
    75
    """
    return load_inputs(truth, source, parse_options(options, LoadOptions)).predictions


def load_inputs(truth: TruthSource, given: PredictionSource, options: ParsedOptions) -> Inputs:
    """The ground truth, with any background images that only the predictions know of, and the joined predictions."""
    if isinstance(given, GroundTruth) and not isinstance(truth, Predictions):
        raise InputError(f"Ground truth was given as the predictions. {SWAPPED}")
    own = _with_geometry_of(options.predictions, truth, given)
    shared: Any = {"geometry": own["geometry"]} if "geometry" in own else {}
    truth = _load_truth(truth, _with_geometry_of(options.truth | shared, truth), options.threads)
    applied = {name: value for name, value in own.items() if name in PER_SIDE or name in JOIN_OPTIONS}
    if isinstance(given, Predictions):
        predictions = _reread_predictions(given, truth, applied)
    else:
        source = source_of(given, False, own, options.threads, truth)
        predictions = join(build_predictions(read_annotations(source), source), truth, applied, reuse_columns=True)
    return Inputs(truth if predictions.images is truth.images else truth.on_images(predictions.images), predictions)


def source_of(
    given: Any, is_truth: bool, options: SourceOptions, threads: int, truth: GroundTruth | None = None
) -> Source:
    given = dataset if isinstance(dataset := getattr(given, "dataset", None), Mapping) else given  # a pycocotools COCO
    listed = cache(partial(_listed_images, options)) if "images_from" in options else None
    return Source(given, is_truth, options, threads, truth, listed)


def _listed_images(options: SourceOptions) -> Catalog:
    """The file of `images_from` may have boxes alone, or only the shapes that are being scored."""
    path, geometry = cast(PathLike, options["images_from"]), options.get("geometry")
    try:
        return load_truth(path, fields=options.get("fields"), geometry=UprightBoxes.name, threads=1).images
    except InputError:
        if geometry in (None, UprightBoxes.name):
            raise
    return load_truth(path, fields=options.get("fields"), geometry=geometry, threads=1).images


def _with_geometry_of(options: SourceOptions, *sources: Any) -> SourceOptions:
    """With the geometry that a source was loaded with, which has to be the chosen one if there is one."""
    for loaded in (source for source in sources if isinstance(source, LabelledBoxes)):
        if (chosen := options.get("geometry")) not in (None, loaded.geometry.name):
            raise InputError(
                f"{loaded.source} was loaded as {loaded.geometry.plural}. Load it again with geometry={chosen!r}."
            )
        if not loaded.geometry.needs_only_boxes:
            options = {**options, "geometry": loaded.geometry.name}
    return options


def _load_truth(given: TruthSource, options: SourceOptions, threads: int) -> GroundTruth:
    if isinstance(given, Predictions):
        raise InputError(f"Predictions were given as the truth. {SWAPPED}")
    applied = {f"truth_{name}": value for name, value in options.items() if name in PER_SIDE}
    if isinstance(given, GroundTruth):
        return _reread_truth(given, applied)
    source = source_of(given, True, options, threads)
    truth = build_truth(read_annotations(source), source)
    return replace(truth, applied_options=applied) if applied else truth


def _reread_truth(truth: GroundTruth, options: Mapping[str, Any]) -> GroundTruth:
    if not (options := _unapplied(truth, options)):
        return truth
    if "truth_angles" in options:
        return replace(
            with_angles(truth, options["truth_angles"]), applied_options={**truth.applied_options, **options}
        )
    boxes = _in_box_format(truth, options["truth_box_format"])
    area = np.where(truth.area == truth.boxes.areas, boxes.areas, truth.area)  # only where the box gave it
    return replace(truth.with_boxes(boxes), area=area, applied_options={**truth.applied_options, **options})


def _reread_predictions(predictions: Predictions, truth: GroundTruth, options: Mapping[str, Any]) -> Predictions:
    options = _unapplied(predictions, options)
    if is_joined(predictions, truth):
        if not options:
            return predictions
        # Names that came from the truth say nothing about the predictions.
        if "class_map" in options and BY_NAME not in predictions.applied_options:
            predictions = replace(predictions, classes=Catalog(predictions.classes.ids))
        if "image_map" in options:
            predictions = replace(predictions, images=Catalog(predictions.images.ids))
    scale = {"box_scale": options.pop("box_scale")} if "box_scale" in options else {}
    predictions = join(predictions, truth, options)
    if "angles" in options:
        predictions = with_angles(predictions, options["angles"])
    if "box_format" in options:
        predictions = predictions.with_boxes(_in_box_format(predictions, options["box_format"]))
    return join(predictions, truth, scale) if scale else predictions


def _unapplied(loaded: LabelledBoxes, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were not applied already."""
    unapplied = {
        name: value for name, value in options.items() if repr(loaded.applied_options.get(name)) != repr(value)
    }
    for name, value in unapplied.items():
        is_too_late = name in loaded.applied_options or (name == "box_format" and "box_scale" in loaded.applied_options)
        if name.endswith("angles") and not loaded.geometry.takes_angles:
            raise InputError(f"{name} describes rotated boxes. Load {loaded.source} again with geometry='rotated'.")
        is_too_late |= name.endswith("box_format") and not loaded.geometry.needs_only_boxes
        is_too_late |= name == "angles" and "box_scale" in loaded.applied_options and not loaded.shapes.has_angles
        if is_too_late or name not in NEED_NO_FILE:
            before = (
                f"with {name}={excerpt(loaded.applied_options[name])}"
                if name in loaded.applied_options
                else f"without {name}"
            )
            raise InputError(f"{loaded.source} was loaded {before}. Load it again with {name}={excerpt(value)}.")
    return unapplied


def with_angles(loaded: BoxTable, angles: str) -> BoxTable:
    """With its angles read in another convention, which changes no area."""
    return replace(loaded, shapes=loaded.shapes.with_angles(angles))


def _in_box_format(loaded: LabelledBoxes, box_format: str) -> Boxes:
    """Numbers that their loader has turned into pixels are not scaled twice."""
    values = loaded.boxes.values
    is_scaled = box_format_of(box_format).is_normalised and are_fractions(values)
    sizes = loaded.images.image_sizes()[loaded.image] if is_scaled else np.ones(2)
    return to_boxes(values, box_format, sizes, loaded.source)
