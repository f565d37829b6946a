"""The forms in which detectors and data loaders hand over a batch, each brought to a dictionary for each image."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deteval._system.arrays import concatenated, is_tensor, shape_of, to_numpy
from deteval.exceptions import InputError, excerpt
from deteval.geometry.base import Geometry
from deteval.geometry.batch import FORMS, PADDED, Image, is_padding

COUNT_KEYS = {"counts", "num_detections", "num_boxes"}
BOX_KEYS = {"boxes", "scores", "labels", "class_labels", "area", "iscrowd", "is_crowd", "ignore", "difficult"}
IMAGE_KEYS = {"image_id", "orig_size"}

RESIZED_TOGETHER = 2**24  # pixels, which pass through float32


def split_images(batch: Any, role: str, geometry: type[Geometry]) -> Sequence[Image]:
    """A dictionary for each image. Under "boxes" it may hold packed rows, and under "box_format" their layout."""
    if batch is None:
        raise InputError(f"The {role} are None.\n{FORMS}")
    if isinstance(batch, list | tuple):
        return [image if type(image) is dict and image else _one_image(image, role, geometry) for image in batch]
    whole = batch if isinstance(batch, Mapping) else {"boxes": batch}
    return _unstacked(whole, role, geometry) if _has_image_axis(whole) else [_one_image(batch, role, geometry)]


def batch_image_sizes(found: Sequence[Image], wanted: Sequence[Image]) -> NDArray[np.float64]:
    """Each image's width and height, or NaN. Frameworks give "orig_size" with the height first."""
    given = [target.get("orig_size", own.get("orig_size")) for own, target in zip(found, wanted, strict=True)]
    if not given or any(np.shape(size) not in ((2,), (3,)) for size in given):
        return np.full((len(given), 2), np.nan)
    return concatenated([size[:2] for size in given]).reshape(-1, 2)[:, ::-1].astype(np.float64)


def _has_image_axis(batch: Image) -> bool:
    """Whether the values have a row for each image, as one array or as a list."""
    if batch.get("boxes") is None:
        return len(shape_of(batch.get("labels", batch.get("class_labels")))) == 2
    shape = shape_of(batch["boxes"])
    is_empty_first = shape[1:] == (0,)
    return is_empty_first or (len(shape) >= 3 and shape[1:] != (4, 2))  # (N, 4, 2) are one image's corners


def _one_image(image: Any, role: str, geometry: type[Geometry]) -> Image:
    if isinstance(image, Mapping):
        return image or {"boxes": ()}
    if (result := _from_result_object(image, geometry)) is not None:
        return result
    if image is None:  # as some non-maximum suppressions return for an empty image
        return {"boxes": ()}
    if isinstance(image, list | tuple) or hasattr(image, "shape"):
        return {"boxes": image}
    raise InputError(f"Cannot read the {role} of an image from {excerpt(image)}.\n{FORMS}")


def _unstacked(batch: Image, role: str, geometry: type[Geometry]) -> Sequence[Image]:
    """From one dictionary whose values have a row for each image, padded or not."""
    per_object = BOX_KEYS | set(geometry.batch_keys)
    arrays = {key: batch[key] for key in batch.keys() & (per_object | IMAGE_KEYS) if batch[key] is not None}
    arrays |= {key: to_numpy(value) for key, value in arrays.items() if is_tensor(value) and key != "masks"}
    first = next(key for key in ("boxes", "labels", "class_labels") if key in arrays)
    shared = {key: batch[key] for key in ("box_format", "masks", "keypoints") if key in batch}  # shapes: for messages
    if layout := getattr(getattr(batch.get("boxes"), "format", None), "name", None):
        shared["box_format"] = layout
    images = [dict(shared) for _ in arrays[first]]
    for key, values in arrays.items():
        if isinstance(values, str) or not hasattr(values, "__len__") or len(values) != len(images):
            raise InputError(f'The {role} have "{first}" for {len(images)} images, but not "{key}" for each of them.')
        for image, value in zip(images, values, strict=True):
            image[key] = value
    if (real := _real_slots(batch, [len(image[first]) for image in images], role)) is not None:
        for image, is_real in zip(images, real, strict=True):
            image |= {key: _real_rows(image[key], is_real) for key in arrays.keys() & per_object}
    elif (
        isinstance(boxes := arrays.get("boxes"), np.ndarray)
        and boxes.size
        and is_padding(boxes.reshape(len(boxes) * boxes.shape[1], -1)).any()
    ):
        raise InputError(f"The {role} {PADDED}")
    else:
        for key in arrays.keys() & {"masks", "keypoints"}:
            if hasattr(arrays[key], "shape") and any(_ends_in_padding(image, key) for image in images):
                raise InputError(f"The {role} {PADDED.replace('boxes of four zeros or four -1', f'{key} of zeros')}")
    return images


def _real_rows(rows: Any, is_real: NDArray[np.bool_]) -> Any:
    """Rows of another number are left for the reader to refuse."""
    if shape_of(rows)[:1] != is_real.shape:
        return rows
    count = np.count_nonzero(is_real)
    if is_real[:count].all():
        return rows[:count]
    return rows[is_real] if hasattr(rows, "shape") else list(compress(rows, is_real))


def _ends_in_padding(image: Image, key: str) -> bool:
    """A model may predict an empty mask, but then it gives a score."""
    is_blank = len(shape_of(image[key])) > 1 and len(image[key]) and not image[key][-1].any()
    return bool(is_blank) and not (to_numpy(image.get("scores", 0)).ravel()[-1:] > 0).any()


def _real_slots(batch: Image, slots: list[int], role: str) -> list[NDArray[np.bool_]] | None:
    """For each image, which slots are not padding, if the batch says so."""
    for key in batch.keys() & COUNT_KEYS:
        counts = to_numpy(batch[key]).ravel().tolist()
        if len(counts) != len(slots) or any(n not in range(most + 1) for n, most in zip(counts, slots, strict=True)):
            raise InputError(f'The "{key}" of the {role} are {excerpt(counts)}; the slots are {excerpt(slots)}.')
        return [np.arange(most) < count for count, most in zip(counts, slots, strict=True)]
    for key in batch.keys() & {"mask", "valid"}:
        if (mask := to_numpy(batch[key])).ndim == 2 and [mask.shape[1]] * len(mask) == slots:
            return list(mask != 0)
    return None


def _from_result_object(result: Any, geometry: type[Geometry]) -> dict[str, Any] | None:
    """None if it is no such object. One without the chosen geometry keeps what it has, for the message."""
    if hasattr(result, "xyxy") and hasattr(result, "class_id"):
        return _from_detections(result, geometry)
    if hasattr(result, "xy") and hasattr(result, "class_id"):
        return _from_key_points(result)
    if hasattr(result, "boxes") and hasattr(result, "orig_shape"):
        return _from_ultralytics(result, geometry) | {"path": result.path, "orig_size": result.orig_shape}
    return None


def _from_detections(found: Any, geometry: type[Geometry]) -> dict[str, Any]:
    image = {"boxes": found.xyxy, "scores": found.confidence, "labels": found.class_id, "box_format": "xyxy"}
    if geometry.takes_angles:
        image["boxes"] = found.data.get("xyxyxyxy", found.xyxy)
    if not geometry.needs_only_boxes and found.mask is not None:
        image["masks"] = found.mask.to_coco_rle() if hasattr(found.mask, "to_coco_rle") else found.mask
    return image


def _from_key_points(found: Any) -> dict[str, Any]:
    visible = getattr(found, "visible", None)
    return {
        "keypoints": found.xy if visible is None else np.dstack([found.xy, visible]),
        "scores": getattr(found, "detection_confidence", None),
        "labels": found.class_id,
    }


def _from_ultralytics(result: Any, geometry: type[Geometry]) -> dict[str, Any]:
    if (rotated := getattr(result, "obb", None)) is not None:
        return {"boxes": rotated.xywhr, "scores": rotated.conf, "labels": rotated.cls, "angles": "radians"}
    if (boxes := result.boxes) is None:  # a classifier's
        return {}
    image = {"boxes": boxes.xyxy, "scores": boxes.conf, "labels": boxes.cls, "box_format": "xyxy"}
    if not geometry.needs_only_boxes and result.keypoints is not None and len(boxes):
        image["keypoints"] = result.keypoints.data
    if not geometry.needs_only_boxes and result.masks is not None:
        image["masks"] = _at_original_size(result.masks.data, tuple(result.orig_shape))
    return image


def _at_original_size(masks: Any, size: tuple[int, ...]) -> Any:
    """Unless the model ran with `retina_masks`, its masks are those of the letterboxed image."""
    if tuple(masks.shape[1:]) == size or not len(masks):
        return masks
    torch, operations = import_module("torch"), import_module("ultralytics.utils.ops")
    blocks = torch.as_tensor(masks).split(RESIZED_TOGETHER // (size[0] * size[1]) + 1)
    return torch.cat([operations.scale_masks(block[None], size)[0] > 0.5 for block in blocks])
