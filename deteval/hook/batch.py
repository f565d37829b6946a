"""One call of `update`: check and copy its predictions and targets, and read such batches as `Annotations`."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from deteval._system.arrays import Floats, Indices, concatenated, is_tensor, to_numpy
from deteval.engine.catalog import Catalog, Id, Ids, concat_ids, id_array
from deteval.engine.data import Inputs
from deteval.exceptions import InputError, excerpt
from deteval.geometry import Geometry, Masks
from deteval.geometry.base import batch_options
from deteval.geometry.batch import PREDICTIONS, TARGETS, BatchArrays, BatchOptions, Image
from deteval.geometry.masks import SIZE_ADVICE
from deteval.geometry.records import Field
from deteval.hook.splitting import batch_image_sizes, split_images
from deteval.hook.truth_file import TruthFile, numbered
from deteval.loaders.build import build_predictions, build_truth
from deteval.loaders.source import Annotations, Source

ID_FIELD = Field("id", "id")  # ids are checked as those in a file are
OPTIONAL_KEYS = {"area": ("area", np.nan), "crowd": ("iscrowd", 0), "flagged": ("ignore", 0)}  # and their defaults


class BatchColumns(NamedTuple):
    """The predictions, or the targets, of some images."""

    counts: list[int]  # of each image's rows
    shapes: Geometry
    labels: Ids
    numbers: dict[str, Floats]  # "score", and whichever of OPTIONAL_KEYS were given


class Batch(NamedTuple):
    ids: list[Id]
    has_ids: bool  # otherwise `ids` count the images as they arrived
    predictions: BatchColumns
    targets: BatchColumns | None  # None if they come from a file

    @property
    def conventions(self) -> tuple[object, object]:
        return self.predictions.shapes.convention, self.targets and self.targets.shapes.convention


class BatchReader(NamedTuple):
    geometry: type[Geometry]
    for_predictions: BatchOptions
    for_targets: BatchOptions
    file: TruthFile | None

    def read(self, predictions: Any, targets: Any, image_ids: Any, seen: int) -> Batch:
        """A checked copy of a batch, before which `seen` images came."""
        if targets is None and self.file is None:
            raise InputError("There are no targets. Pass them to update, or make the Evaluator with truth=.")
        found = split_images(predictions, PREDICTIONS, self.geometry)
        wanted = found if targets is None else split_images(targets, TARGETS, self.geometry)
        if len(found) != len(wanted):
            raise InputError(f"This batch has predictions for {len(found)} images, and targets for {len(wanted)}.")
        ids = _given_ids(found, wanted, image_ids)
        if self.file:
            return self._against_file(found, ids, self.file)
        image_sizes = partial(batch_image_sizes, found, wanted)
        detections = self._columns(BatchArrays(found, self.for_predictions, ids, image_sizes))
        objects = self._columns(BatchArrays(wanted, self.for_targets, ids, image_sizes))
        if self.geometry.is_raster:
            _check_image_sizes({TARGETS: objects, PREDICTIONS: detections}, np.full((len(found), 2), np.nan), ids)
        return Batch(list(range(seen, seen + len(found))) if ids is None else ids, ids is not None, detections, objects)

    def _against_file(self, found: Sequence[Image], ids: list[Id] | None, file: TruthFile) -> Batch:
        if ids is None and not all("path" in image for image in found):
            raise InputError('To find its objects in the truth, each image needs an "image_id", or give image_ids=.')
        own_ids = file.identify([image["path"] for image in found] if ids is None else ids)
        detections = self._columns(BatchArrays(found, self.for_predictions, own_ids, lambda: file.sizes(own_ids)))
        if self.geometry.is_raster:
            _check_image_sizes({PREDICTIONS: detections}, file.sizes(own_ids), own_ids)
        return Batch(own_ids, True, detections._replace(labels=file.true_class_ids(detections.labels)), None)

    def _columns(self, arrays: BatchArrays) -> BatchColumns:
        shapes, packed = self.geometry.from_batch(arrays)
        numbers, optional = {}, list(OPTIONAL_KEYS)
        if arrays.role == PREDICTIONS:
            numbers["score"] = arrays.finite(
                packed["scores"] if packed else arrays.column(arrays.parts("scores"), "scores"), "scores"
            )
            optional = [] if shapes.needs_only_boxes else ["area"]
        labels = _class_ids(packed["labels"] if packed else arrays.column(arrays.parts("labels"), "labels"), arrays)
        for name in optional:
            if (values := arrays.optional(*OPTIONAL_KEYS[name])) is not None:
                numbers[name] = values
        if arrays.role == TARGETS and shapes.measures_distance:
            areas = numbers.get("area", shapes.areas)
            shapes.check_areas(np.where(np.isnan(areas), shapes.areas, areas), arrays.where())
        return BatchColumns(arrays.counts, shapes, labels, numbers)

    def inputs(self, batches: Sequence[Batch]) -> Inputs:
        """The joined tables of some batches. Without a file, their classes are all that either side has."""
        ids = [id_ for batch in batches for id_ in batch.ids]
        found = [batch.predictions for batch in batches]
        if self.file:
            truth = self.file.on_images(ids)
            classes, label = numbered(concat_ids([side.labels for side in found]))
            return Inputs(
                truth, self.file.joined(truth, _annotations(found, truth.images, classes, label, "the predictions"))
            )
        wanted = [batch.targets for batch in batches if batch.targets]
        classes, label = numbered(concat_ids([side.labels for side in (*wanted, *found)]))
        images, objects = Catalog(id_array(ids)), sum(len(side.labels) for side in wanted)
        return checked_inputs(
            _annotations(wanted, images, classes, label[:objects], "the truth"),
            _annotations(found, images, classes, label[objects:], "the predictions"),
        )


def checked_inputs(objects: Annotations, detections: Annotations) -> Inputs:
    """From annotations that share their catalogs, and so are joined as they are."""
    return Inputs(build_truth(objects, Source(None, True, {})), build_predictions(detections, Source(None, False, {})))


def _annotations(
    sides: Sequence[BatchColumns], images: Catalog, classes: Catalog, label: Indices, name: str
) -> Annotations:
    columns: dict[str, Any] = {}
    for key in set().union(*(side.numbers for side in sides)):
        parts = [
            side.numbers[key] if key in side.numbers else np.full(len(side.labels), OPTIONAL_KEYS[key][1])
            for side in sides
        ]
        columns[key] = np.concatenate(parts) if key in ("score", "area") else np.concatenate(parts) != 0
    return Annotations(
        source=name,
        images=images,
        classes=classes,
        image=np.arange(len(images), dtype=np.int32).repeat([count for side in sides for count in side.counts]),
        label=label,
        shapes=sides[0].shapes.concat([side.shapes for side in sides]) if len(sides) > 1 else sides[0].shapes,
        has_ids=True,
        **columns,
    )


def _class_ids(values: NDArray[Any], arrays: BatchArrays) -> Ids:
    if values.dtype.kind in "ib":
        return values.astype(np.int64, copy=False)
    if values.dtype.kind in "fV":
        numbers = arrays.finite(values, "labels")
        if (is_wrong := (numbers != numbers.round()) | (np.abs(numbers) > 2**53)).any():
            problem = f"a class is {numbers[is_wrong][0]}, expected a whole number. In a row of numbers it is last."
            raise arrays.error_in_row(is_wrong, problem)
        return numbers.astype(np.int64)
    return id_array(_id(value, f"A class of the {arrays.role}") for value in values.tolist())


def _check_image_sizes(sides: Mapping[str, BatchColumns], sizes: Floats, ids: list[Id] | None) -> None:
    """Now, since matching may wait for later batches. `sizes` has each image's width and height, or NaN."""
    for role, side in sides.items():
        own, image = cast(Floats, side.shapes.image_sizes()), np.arange(len(sizes)).repeat(side.counts)
        is_unknown = np.isnan(sizes[image, 0])
        sizes[image[is_unknown]] = own[is_unknown]
        for row in np.flatnonzero(own != sizes[image])[:1] // 2:
            name = f"{image[row]} of this batch" if ids is None else excerpt(ids[image[row]])
            size, other = (each[::-1].astype(int).tolist() for each in (own[row], sizes[image[row]]))
            raise InputError(
                f"The {role} of image {name}: a mask has the size {size}, but the image or its other masks have "
                f"{other}.\n{SIZE_ADVICE}"
            )


def _given_ids(found: Sequence[Image], wanted: Sequence[Image], image_ids: Any) -> list[Id] | None:
    sides = [[image.get("image_id") for image in side] for side in (wanted, found)]
    given = [read_ids(ids) for ids in sides if any(id_ is not None for id_ in ids)]
    if image_ids is not None:
        given.append(
            read_ids(
                [image_ids]
                if isinstance(image_ids, str) or not (np.iterable(image_ids) or hasattr(image_ids, "shape"))
                else image_ids
            )
        )
    for ids in given:
        if len(ids) != len(found) or (ids != given[0] and [*map(str, ids)] != [*map(str, given[0])]):
            raise InputError(
                f"The image ids do not fit this batch of {len(found)}: {' and '.join(map(excerpt, given))}. "
                "Give one for each image, with predictions and targets in the same order."
            )
    return given[0] if given else None


def read_ids(given: Any) -> list[Id]:
    """Image ids from a sequence or a tensor, as whole numbers and texts."""
    values = to_numpy(given).ravel().tolist() if hasattr(given, "shape") else list(given)
    if values and all(is_tensor(value) and value.numel() == 1 for value in values):
        values = concatenated([value.reshape(1) for value in values]).tolist()
    return [value if type(value) is int else _id(value, "An image id") for value in values]


def _id(value: Any, what: str) -> Id:
    if isinstance(value, list | tuple) and len(value) == 1:
        value = value[0]
    if hasattr(value, "shape") and np.prod(value.shape) == 1:
        value = value.item()
    try:
        id_: Id = ID_FIELD.convert(os.fspath(value) if isinstance(value, os.PathLike) else value)
    except ValueError as fault:
        raise InputError(f"{what} {fault}.") from None
    return id_


def coded_by_image(batch: Any, role: str) -> list[Image]:
    """Each image's dictionary with its masks run-length coded, for several evaluators to share."""
    images = split_images(batch, role, Masks)
    arrays = BatchArrays(images, batch_options(Masks, role), None, lambda: batch_image_sizes(images, images))
    masks, stops = Masks.from_batch(arrays)[0], np.cumsum(arrays.counts, dtype=int)
    rows = [np.arange(stop - count, stop) for stop, count in zip(stops, arrays.counts, strict=True)]
    return [{**image, "masks": masks.take(own)} for image, own in zip(images, rows, strict=True)]
