"""Join predictions to a ground truth, so that both refer to images and classes by the same positions."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deteval._system.arrays import Indices
from deteval.engine.catalog import Catalog, id_array, translate
from deteval.engine.data import GroundTruth, Predictions
from deteval.exceptions import InputError, counted, excerpt, listing
from deteval.loaders.box_scales import rescaled
from deteval.loaders.class_maps import has_word_names, map_classes
from deteval.loaders.ids import AMBIGUOUS, file_names, folders, locate_images, locate_names
from deteval.loaders.options import option_text
from deteval.notes import Note

BY_NAME = "classes_by_name"  # in `applied_options`: the classes no longer have the ids that their file gave them


class UnknownImages(InputError):
    """Predictions lie on images that the truth does not have."""

    inputs: tuple[GroundTruth, Predictions]  # not joined, for the diagnosis


def join(
    predictions: Predictions,
    truth: GroundTruth,
    options: Mapping[str, Any] | None = None,
    *,
    reuse_columns: bool = False,
) -> Predictions:
    """Join, applying any `class_map`, `image_map` and `box_scale` among `options`, which are recorded as applied.

    The result has the truth's `images`, unless the truth may leave out background images and does.
    `reuse_columns` overwrites the columns of predictions that nobody else holds, which saves memory.
    """
    options = options or {}
    if truth.unlabelled_images and predictions.images is not truth.images:
        predictions = _without_unlabelled(predictions, truth)
    applied = {**predictions.applied_options, **options}
    was_mapped = predictions.images is truth.images or "class_map" in predictions.applied_options
    if "class_map" not in options and was_mapped and _has_classes_of(truth, predictions):
        labels = None
    elif "class_map" not in options and _is_plain(predictions.classes):
        labels = truth.classes.locate(predictions.classes.ids)
    else:
        labels = map_classes(predictions, truth, options.get("class_map"))
        if has_word_names(predictions.classes) and has_word_names(truth.classes):
            applied[BY_NAME] = True
    if predictions.images is not truth.images or "image_map" in options:
        predictions = _join_images(predictions, truth, options.get("image_map"), reuse_columns)
    if labels is not None:
        predictions = with_classes_of(truth, predictions, labels, reuse_columns)
    if applied:
        predictions = replace(predictions, applied_options=applied)
    if "box_scale" in options:
        predictions = rescaled(predictions, options["box_scale"])
    return predictions


def _without_unlabelled(predictions: Predictions, truth: GroundTruth) -> Predictions:
    names = [*file_names(truth.images), *truth.unlabelled_images]
    is_unlabelled = locate_names(file_names(predictions.images), names) >= len(truth.images)
    kept = predictions.take_images(np.flatnonzero(~is_unlabelled)).narrowed_from(predictions, "image not labelled")
    note = Note("predictions-on-unlabelled", source=truth.source, count=len(predictions) - len(kept))
    return replace(kept, notes=kept.notes + (note,) * (len(kept) < len(predictions)))


def is_joined(predictions: Predictions, truth: GroundTruth) -> bool:
    return predictions.images is truth.images and _has_classes_of(truth, predictions)


def _join_images(predictions: Predictions, truth: GroundTruth, image_map: Any, in_place: bool) -> Predictions:
    images, positions = truth.images, locate_images(predictions.images, truth.images, image_map)
    notes = tuple(note for note in predictions.notes if note.code != "background-images")
    if (positions < 0).any() or (not _is_plain(predictions.images) and np.bincount(positions).max(initial=0) > 1):
        images, positions, more = _with_background_images(predictions, truth, positions)
        notes += more
    return replace(
        predictions, images=images, image=translate(predictions.image, positions, in_place=in_place), notes=notes
    )


def _has_classes_of(truth: GroundTruth, predictions: Predictions) -> bool:
    """Whether the predictions' classes begin with the truth's."""
    if predictions.classes is truth.classes:
        return True
    first = predictions.classes.take(slice(len(truth.classes)))
    return np.array_equal(first.ids, truth.classes.ids) and first.labels() == truth.classes.labels()


def _is_plain(catalog: Catalog) -> bool:
    return catalog.names is None and catalog.ids.dtype != object


def with_classes_of(
    truth: GroundTruth, predictions: Predictions, labels: Indices, in_place: bool = False
) -> Predictions:
    """`labels` is each predicted class's position in the ground truth. Those at -1 follow its classes, unscored."""
    notes = tuple(note for note in predictions.notes if note.code != "unknown-class")
    classes = truth.classes
    if (is_unknown := labels < 0).any():
        others = predictions.classes.take(is_unknown)
        if (is_taken := classes.locate(others.ids) >= 0).any():  # a name or a map has parted equal ids
            ids = (f"predicted {id_}" if taken else id_ for id_, taken in zip(others.ids, is_taken, strict=True))
            others = replace(others, ids=id_array(ids))
        labels[is_unknown] = len(classes) + others.sorted().locate(others.ids)
        classes = classes.followed_by(others.sorted())
        counts = np.bincount(predictions.label, minlength=len(labels))[is_unknown]
        notes += note_unknown_classes(truth.source, predictions.classes.take(is_unknown), counts)
    return replace(
        predictions, classes=classes, label=translate(predictions.label, labels, in_place=in_place), notes=notes
    )


def note_unknown_classes(truth_name: str, classes: Catalog, counts: NDArray[Any]) -> tuple[Note, ...]:
    """`counts` says how many predictions each of these classes has."""
    if not counts.any():
        return ()
    unknown = classes.take(counts > 0).sorted()
    names = unknown.labels() if unknown.names is not None and has_word_names(unknown) else unknown.ids.tolist()
    return (Note("unknown-class", source=truth_name, count=int(counts.sum()), classes=names),)


def _with_background_images(
    predictions: Predictions, truth: GroundTruth, positions: Indices
) -> tuple[Catalog, Indices, tuple[Note, ...]]:
    """Refuse the images that were not found, or add them as background. One with no prediction is harmless."""
    is_used = np.bincount(predictions.image, minlength=len(positions)) > 0
    _check_unambiguous(predictions, truth, np.where(is_used, positions, -1))
    is_unknown = is_used & (positions < 0)
    if not is_unknown.any():
        return truth.images, positions, ()
    found = np.count_nonzero(positions >= 0)
    if truth.lists_every_image or 2 * found < min(len(truth.images), int(is_used.sum())):
        raise _unknown(predictions, truth, is_unknown)

    others = predictions.images.take(is_unknown)
    names = file_names(others)
    is_taken = (truth.images.locate(others.ids) >= 0).any()
    new_ids = id_array(f"{name} (background)" for name in names) if is_taken else others.ids
    images = truth.images.extended(new_ids, names)
    positions = np.append(images.locate(truth.images.ids), np.int32(-1))[np.maximum(positions, -1)]
    positions[is_unknown] = images.locate(new_ids)
    return images, positions, (Note("background-images", source=truth.source, images=names),)


def _check_unambiguous(predictions: Predictions, truth: GroundTruth, positions: Indices) -> None:
    remedy = (
        f"Write the names with the same folders on both sides, or to join by id pass {option_text(image_map='id')}."
    )
    if len(rows := np.flatnonzero(positions == AMBIGUOUS)):
        name = file_names(predictions.images.take(rows[:1]))[0]
        raise InputError(f"{predictions.source}: {excerpt(name)} fits several images of {truth.source}.\n{remedy}")
    rows = np.flatnonzero(positions >= 0)
    shared = rows[np.bincount(positions[rows])[positions[rows]] > 1]
    seen: dict[int, str] = {}
    for position, name in zip(positions[shared].tolist(), file_names(predictions.images.take(shared)), strict=True):
        if folders(seen.setdefault(position, name)) != folders(name):
            raise InputError(
                f"{predictions.source}: {excerpt(seen[position])} and {excerpt(name)} both fit one image of "
                f"{truth.source}.\n{remedy}"
            )


def _unknown(predictions: Predictions, truth: GroundTruth, is_unknown: NDArray[np.bool_]) -> UnknownImages:
    row = int(np.argmax(is_unknown[predictions.image]))
    image = predictions.images.take(predictions.image[row : row + 1])
    is_named = image.has_names
    given = f"the image is {excerpt(image.labels()[0])}" if is_named else f'"image_id" is {excerpt(image.ids[0])}'
    known = f"it has {listing(truth.images.labels())}" if is_named else f"its ids are {listing(truth.images.ids)}"
    remedy = "Check that both come from the same split, and that the truth lists its background images."
    if is_named and (truth.images.locate(predictions.images.ids) >= 0).all():
        remedy += f" The ids do agree: if the files were only renamed, pass {option_text(image_map='id')}."
    error = UnknownImages(
        f"{predictions.place(row)}: {given}, but {truth.source} has no such "
        f"image ({counted(is_unknown.sum(), 'unknown image')} in all; {known if len(truth.images) else 'it has none'})."
        f"\n{remedy}"
    )
    error.inputs = truth, predictions
    return error
