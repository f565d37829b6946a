"""The ground truth of an `Evaluator` that was given a file, indexed so that a batch's objects are found quickly."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deteval._kernels.vocabulary import Numbering
from deteval._system.arrays import Indices
from deteval.engine.catalog import Catalog, Id, Ids, id_array, translate
from deteval.engine.data import GroundTruth, ImageLabels, Predictions, truth_digest
from deteval.engine.ordering import group_rows
from deteval.exceptions import InputError, excerpt, listing
from deteval.geometry.boxes import Boxes
from deteval.geometry.upright import UprightBoxes
from deteval.loaders.build import build_predictions
from deteval.loaders.ids import locate_images
from deteval.loaders.join import join, with_classes_of
from deteval.loaders.source import Annotations, Source


def numbered(ids: Ids) -> tuple[Catalog, Indices]:
    """The distinct ids, sorted, and each row's position among them."""
    if ids.dtype == object:
        classes = Catalog(id_array(set(ids.tolist()))).sorted()
        return classes, classes.locate(ids)
    numbering, numbers = Numbering(), np.empty(len(ids), np.int32)
    numbering.number(ids, numbers)
    distinct = numbering.distinct()
    classes = Catalog(np.sort(distinct))
    return classes, translate(numbers, np.searchsorted(classes.ids, distinct).astype(np.int32), in_place=True)


class TruthFile:
    def __init__(self, truth: GroundTruth, class_map: Any) -> None:
        self.truth = truth
        self.join_options: Mapping[str, Any] = {} if class_map is None else {"class_map": class_map}
        self._ids: list[Id] = truth.images.ids.tolist()
        self._positions = {str(id_): position for position, id_ in enumerate(self._ids)}
        self._objects = group_rows(truth.image, len(truth.images))
        self._labels = truth.image_labels and group_rows(truth.image_labels.image, len(truth.images))
        self._sizes = truth.images.image_sizes()
        if (own := truth.shapes.image_sizes()) is not None:
            self._sizes[truth.image] = own
        self._class_ids: dict[Id, Id] = {}

    @cached_property
    def digest(self) -> str:
        return truth_digest(self.truth.images, self.truth.image_digests())

    def identify(self, ids: list[Id]) -> list[Id]:
        """The truth's own id of each image that is given by id, file name or stem."""
        if unknown := [id_ for id_ in ids if str(id_) not in self._positions]:
            positions = locate_images(Catalog(id_array(unknown)), self.truth.images).tolist()
            for id_, position in zip(unknown, positions, strict=True):
                if position < 0:
                    raise InputError(
                        f"{self.truth.source} has no image {excerpt(id_)}, or has several; its ids are "
                        f"{listing(self._ids[:6])}.\nCheck that the batches come from the same split."
                    )
                self._positions[str(id_)] = position
        return [self._ids[position] for position in self._locate(ids).tolist()]

    def sizes(self, ids: list[Id]) -> NDArray[np.float64]:
        return self._sizes[self._locate(ids)]

    def true_class_ids(self, predicted: Ids) -> Ids:
        """The ground truth's id for each predicted class, as far as it has one. Each class is joined only once."""
        classes, label = numbered(predicted)
        if new := [id_ for id_ in classes.ids.tolist() if id_ not in self._class_ids]:
            one_of_each = Annotations(
                source="the predictions",
                images=self.truth.images.take(slice(1)),
                classes=Catalog(id_array(new)),
                image=np.zeros(len(new), np.int32),
                label=np.arange(len(new), dtype=np.int32),
                shapes=UprightBoxes(Boxes(np.zeros((len(new), 4)))),
                score=np.zeros(len(new)),
                has_ids=True,
            )
            joined = join(build_predictions(one_of_each, Source(None, False, {})), self.truth, self.join_options)
            self._class_ids |= dict(zip(new, joined.classes.ids[joined.label].tolist(), strict=True))
        return id_array(self._class_ids[id_] for id_ in classes.ids.tolist())[label]

    def on_images(self, ids: list[Id]) -> GroundTruth:
        """The objects of these images, which `identify` has seen."""
        positions, labels = self._locate(ids), self.truth.image_labels
        if labels is not None and self._labels is not None:
            rows, image = self._labels.of_groups(positions)
            labels = ImageLabels(image, labels.label[rows], labels.state[rows])
        rows, image = self._objects.of_groups(positions)
        return self.truth.take(rows, images=self.truth.images.take(positions), image=image, image_labels=labels)

    def joined(self, truth: GroundTruth, found: Annotations) -> Predictions:
        """Predictions on the images of `truth`, whose classes are already `true_class_ids`."""
        predictions = build_predictions(found, Source(None, False, {}))
        return with_classes_of(truth, predictions, truth.classes.locate(predictions.classes.ids), in_place=True)

    def _locate(self, ids: list[Id]) -> NDArray[np.intp]:
        return np.array([self._positions[str(id_)] for id_ in ids], np.intp)
