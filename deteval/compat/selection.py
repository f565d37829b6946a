"""From two `COCO` objects and a plan to the columns that are matched."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, TypeVar, cast

import numpy as np

from deteval._system.arrays import Indices
from deteval.compat.annotations import FEW_IMAGES, Annotation, Role, catalog_of, read_dicts
from deteval.compat.coco import annotations_on, images_of, is_unedited, is_usual
from deteval.compat.pairs import PairedBoxes
from deteval.compat.params import FrozenParams
from deteval.engine.catalog import Catalog, id_array, translate
from deteval.engine.data import GroundTruth, LabelledBoxes, Predictions
from deteval.engine.protocol import Protocol
from deteval.exceptions import InputError, excerpt

BoxTable = TypeVar("BoxTable", bound=LabelledBoxes)
ByPair = dict[tuple[Any, Any], list[Annotation]]  # by image and category, as `_gts` and `_dts` are

NAMES = {"objects": "cocoGt's annotations", "detections": "cocoDt's annotations"}


@dataclass(eq=False)
class Selection:
    """What `COCOeval._prepare` chose. Nothing is read until it is needed, as columns or as dictionaries."""

    truth: Any
    results: Any
    plan: FrozenParams

    @cached_property
    def batch(self) -> PairedBoxes:
        plan = self.plan
        images, classes = catalog_of(plan.image_ids), catalog_of(plan.category_ids)
        truth = _narrowed(self._columns(self.truth, "objects"), images, classes)
        found = self._columns(self.results, "detections")
        predictions = _narrowed(found, images, classes, self._unscored_classes)
        return PairedBoxes(plan, cast(GroundTruth, truth), cast(Predictions, predictions))

    def _unscored_classes(self, others: Catalog) -> Catalog:
        """The predicted classes that stay, unscored: they use up an image's cap, or show a wrong numbering."""
        if self.plan.protocol.cap_scope == "image":
            return others
        is_unknown = catalog_of(list(self.truth.cats)).locate(others.ids) < 0
        return others.take(is_unknown & (not self.plan.protocol.class_agnostic))

    def _columns(self, coco: Any, role: Role) -> LabelledBoxes:
        plan, images = self.plan, images_of(coco)
        geometry, records, name = plan.protocol.geometry, None, NAMES[role]
        has_own_masks = plan.protocol.geometry_type.is_raster and not is_usual(coco, "annToRLE")
        if is_unedited(coco) and not has_own_masks:
            stored = coco._annotations
            if (columns := stored.columns(role, geometry, images, plan.image_ids)) is not None:
                return cast(LabelledBoxes, columns)
            if FEW_IMAGES * len(plan.image_ids) > len(images) or coco._is_results:
                records, name = stored.records(), stored.name or name
        if records is None:
            records, name = self._annotations(coco), f"{name} on the evaluated images"
        if has_own_masks:
            records = [each | {"segmentation": coco.annToRLE(each)} for each in records]
        if FEW_IMAGES * len(plan.category_ids) <= len(self.truth.cats) and plan.protocol.cap_scope != "image":
            others = self.truth.cats.keys() - set(plan.category_ids)  # as when each class is scored in turn
            records, name = (
                [each for each in records if each.get("category_id") not in others],
                f"{name} in params.catIds",
            )
        return read_dicts(records, role, geometry, images, name)

    def _annotations(self, coco: Any) -> list[Annotation]:
        plan = self.plan
        return annotations_on(coco, plan.image_ids, None if plan.protocol.class_agnostic else plan.category_ids)

    def objects(self, iou_type: str) -> ByPair:
        """`_gts`, each with its "ignore" set."""
        objects = self._by_pair(self.truth, iou_type)
        for annotations in objects.values():
            for annotation in annotations:
                annotation["ignore"] = annotation.get("iscrowd", False)
                if iou_type == "keypoints":
                    labelled = annotation.get("num_keypoints", np.count_nonzero(annotation["keypoints"][2::3]))
                    annotation["ignore"] = labelled == 0 or annotation["ignore"]
        return objects

    def detections(self, iou_type: str) -> ByPair:
        return self._by_pair(self.results, iou_type)

    def _by_pair(self, coco: Any, iou_type: str) -> ByPair:
        pairs: ByPair = defaultdict(list)
        categories = set(self.plan.category_ids)
        for annotation in self._annotations(coco):
            if annotation["category_id"] in categories or self.plan.protocol.class_agnostic:
                if iou_type == "segm":
                    annotation["segmentation"] = coco.annToRLE(annotation)
                pairs[annotation["image_id"], annotation["category_id"]].append(annotation)
        return pairs


def _positions(indices: Indices, own: Catalog, wanted: Catalog) -> Indices:
    if len(indices) < len(own):
        return wanted.locate(own.ids[indices])
    return translate(indices, wanted.locate(own.ids))


def _narrowed(side: BoxTable, images: Catalog, classes: Catalog, unscored_classes: Any = None) -> BoxTable:
    """The rows of these images and classes, which become the catalogs."""
    image, label = _positions(side.image, side.images, images), _positions(side.label, side.classes, classes)
    has_others = label.min(initial=0) < 0
    if (
        has_others
        and unscored_classes
        and len(others := unscored_classes(side.classes.take(classes.locate(side.classes.ids) < 0)))
    ):
        classes = Catalog(id_array([*classes.ids, *others.sorted().ids]))
        label = _positions(side.label, side.classes, classes)
    catalogs: dict[str, Any] = {"images": images, "classes": classes}
    if (has_others or image.min(initial=0) < 0) and not (kept := (image >= 0) & (label >= 0)).all():
        return side.take(kept, image=image[kept], label=label[kept], **catalogs)
    return replace(side, image=image, label=label, **catalogs)


def listed_batch(
    plan: FrozenParams, objects: ByPair, detections: ByPair, ious: Any, images: Mapping[Any, Any]
) -> PairedBoxes:
    """From `_gts` and `_dts`, whose keys decide where each annotation belongs. `ious`, if given, are the overlaps."""
    catalogs: dict[str, Any] = {"images": catalog_of(plan.image_ids), "classes": catalog_of(plan.category_ids)}
    image_at, label_at = ({id_: at for at, id_ in enumerate(ids)} for ids in (plan.image_ids, plan.category_ids))
    geometry = plan.protocol.geometry if ious is None else None

    def columns(pairs: ByPair, role: Role, name: str) -> Any:
        keys = [key for key, listed in pairs.items() if listed and key[0] in image_at and key[1] in label_at]
        side = read_dicts([each for key in keys for each in pairs[key]], role, geometry, images, name)
        places = np.array([(image_at[image], label_at[category]) for image, category in keys], np.int32).reshape(-1, 2)
        image, label = places.T.repeat([len(pairs[key]) for key in keys], axis=1)
        return replace(side, image=image.copy(), label=label.copy(), **catalogs)

    truth = columns(objects, "objects", "_gts")
    if (truth.crowd & ~truth.flagged).any():
        id_ = truth.ids[truth.crowd & ~truth.flagged][0]
        raise InputError(f'The crowd with id {excerpt(id_)} is not marked "ignore" in _gts, which is not supported.')
    if truth.shapes.is_blank().any():  # "ignore" has the last word on a pose without keypoints too
        truth = replace(truth, shapes=replace(truth.shapes, blank=np.zeros(len(truth), bool)))
    plan = replace(plan, protocol=_honouring_ignore(plan.protocol))
    batch = PairedBoxes(plan, truth, columns(detections, "detections", "_dts"))
    return batch if ious is None else batch.with_overlaps(ious)


@lru_cache(maxsize=32)
def _honouring_ignore(protocol: Protocol) -> Protocol:
    return protocol.replace(flagged="ignore-once")
