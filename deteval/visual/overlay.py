"""Draw detections and ground truth on images: one image in memory, or a folder of them."""

import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from PIL import Image

from deteval._system.arrays import Floats, from_tensor, is_tensor
from deteval._system.files import PathLike, as_path, replacing
from deteval._system.parallel import run_all
from deteval.analysis.outcomes import USUAL_SCORE, score_notes
from deteval.analysis.review import worst_images
from deteval.engine.catalog import Catalog, Id
from deteval.engine.result import Result
from deteval.exceptions import InputError, counted, excerpt, unknown_choice
from deteval.hook.evaluator import Evaluator
from deteval.loaders.image_files import quiet_decoding
from deteval.loaders.options import DrawOptions
from deteval.notes import Note
from deteval.output.display import Displayable
from deteval.output.table import Table
from deteval.visual.marks import Marks
from deteval.visual.painting import Pixels, opencv, paint
from deteval.visual.photos import Photos, as_bytes, has_shape

CHANNELS = (1, 3, 4)

MIN_SIDE = 768  # a smaller image is enlarged by a whole factor, to make room for its labels
KEPT_SUFFIXES = (".jpg", ".jpeg", ".png")
SHOWN = 10


def draw(
    image: Any,
    predictions: Any,
    targets: Any,
    *,
    names: Sequence[str] | Mapping[Any, str] | None = None,
    score: float | None = USUAL_SCORE,
    iou: float = 0.5,
    classes: Iterable[Id] | None = None,
    kinds: Iterable[str] | None = None,
    bgr: bool = False,
    **options: Unpack[DrawOptions],
) -> Pixels:
    """Draw one image's true positives, false positives and missed objects. It needs OpenCV.

    Args:
        image: An array, a tensor or a Pillow image: grey or in colour, with the channels first or last, as bytes or as
            floats from 0 to 1. Any other range, such as that of a normalised tensor, is stretched.
        predictions: This image's entry of a batch, as `Evaluator.update` takes it.
        targets: Likewise.
        names: What to call the classes, as a list or by id.
        score: The confidence threshold: detections that score below it are left out. None keeps all.
        iou: The IoU threshold.
        classes: Draw only these classes, by id or name.
        kinds: Draw only these kinds of error.
        bgr: The image is in OpenCV's order of channels, and so is the copy.
        **options: Those of `Evaluator`, such as `geometry`, `box_format` (by default "xyxy") and `protocol`.

    Returns:
        A copy of the image, as (height, width, 3) bytes.

    Raises:
        InputError: The image or the boxes cannot be read, or OpenCV is not installed.

    >>> found = {"boxes": [[10, 10, 60, 51]], "scores": [0.9], "labels": [7]}
    >>> draw(np.zeros((80, 100), np.uint8), found, {"boxes": [[10, 10, 60, 60]], "labels": [7]}).shape
    (80, 100, 3)
    """
    opencv()
    pixels = _as_pixels(image)
    metric = Evaluator(names=names, keep_boxes=True, **DrawOptions(threads=1, iou_thresholds=[iou]) | options)
    sized = {"orig_size": pixels.shape[:2], **targets} if isinstance(targets, Mapping) else targets
    metric.update([predictions], [sized])
    result = metric.compute()
    if classes is not None:
        classes = _known_classes(classes, result.inputs.truth.classes)
    marks = [] if classes == [] else Marks(result, iou, score, classes, kinds).of(0)
    order = slice(None, None, -1 if bgr else 1)
    return np.ascontiguousarray(paint(pixels[..., order].copy(), marks, _scale(result, pixels))[..., order])


def _scale(result: Result, pixels: Pixels) -> Floats:
    """Masks are often smaller than their image, and are enlarged to fit it."""
    size = pixels.shape[:2]
    known = (side.shapes.image_sizes() for side in result.inputs if len(side))
    own = next((sizes[0, ::-1].astype(int) for sizes in known if sizes is not None), size)
    if not has_shape(size, np.array(own)):
        raise InputError(
            f"The masks are {own[0]} x {own[1]} and the image is {size[0]} x {size[1]}, which is another shape. "
            "Give the image as the model saw it, or bring the masks to its size."
        )
    return np.divide(size, own)[::-1]


def _known_classes(given: Iterable[Id] | Id, known: Catalog) -> list[Id]:
    """Those of `given` that are known. One that could be in another image is passed over, and any other refused."""
    wanted = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    spellings = dict.fromkeys([*known.labels(), *map(str, known.ids)])
    for each in wanted:
        if str(each) in spellings:
            continue
        if known.names is not None:
            raise unknown_choice("class", each, spellings)
        if len(known) and known.ids.dtype != object and not str(each).removeprefix("-").isdecimal():
            raise InputError(f"There is no class {excerpt(each)}: the labels are numbers. Give numbers, or names=.")
    return [each for each in wanted if str(each) in spellings]


def _as_pixels(image: Any) -> Pixels:
    if is_tensor(image):
        image = from_tensor(image)
    elif getattr(image, "mode", None) in ("P", "LA", "CMYK", "YCbCr"):
        image = image.convert("RGB")
    values = np.asarray(image)
    values = values[..., None] if values.ndim == 2 else values
    if values.ndim == 3 and values.shape[2] not in CHANNELS and values.shape[0] in CHANNELS:
        values = values.transpose(1, 2, 0)
    if values.ndim != 3 or values.shape[2] not in CHANNELS or not values.size or values.dtype.kind not in "buif":
        raise InputError(
            f"The image is a {type(image).__name__} of shape {np.shape(image)}. Give the pixels of one image, "
            "as (height, width), (height, width, 3) or (3, height, width)."
        )
    return np.broadcast_to(as_bytes(values[..., :3]), (*values.shape[:2], 3))


@dataclass(frozen=True, repr=False, kw_only=True)
class Overlays(Displayable):
    """`drawn` has a row for each image that was saved, worst first. The lists name those that could not be read."""

    output: Path
    drawn: Table
    missing: list[str]
    broken: list[str]
    notes: tuple[Note, ...]

    def to_dict(self) -> dict[str, Any]:
        lists = {"drawn": self.drawn.to_records(), "missing": self.missing, "broken": self.broken}
        return {"output": str(self.output), **lists, "notes": [note.to_dict() for note in self.notes]}

    def _parts(self) -> list[str | Table]:
        worst = Table({name: self.drawn[name][:SHOWN] for name in ("file", "mistakes")})
        rest = f" The {SHOWN} with the most mistakes:" if len(self.drawn) > SHOWN else ""
        return [f"Drew {counted(len(self.drawn), 'image')} in {self.output}.{rest}", *([worst] if len(worst) else [])]


def draw_images(
    result: Result,
    images: PathLike,
    output: PathLike,
    *,
    score: float | None = USUAL_SCORE,
    iou: float | None = None,
    classes: Iterable[Id] | None = None,
    kinds: Iterable[str] | None = None,
    worst: int | None = None,
) -> Overlays:
    """Draw a result on its images, and save each under its own name. It needs OpenCV.

    Args:
        result: What `evaluate` or `Evaluator.compute` returned.
        images: The folder of the images.
        output: The folder to write to.
        score: The confidence threshold: detections that score below it are left out. None keeps all.
        iou: The IoU threshold: by default 0.5, or else the protocol's first. One that was not scored is matched now.
        classes: Draw only these classes, and only the images that have any.
        kinds: Likewise for kinds of error.
        worst: Draw only so many images: those with the most mistakes, among the ones that can be read.

    Returns:
        The files that were written, with notes on the images that could not be read.

    Raises:
        InputError: The result has no boxes, the output would replace an image, or OpenCV is not installed.

    >>> import deteval
    >>> result = deteval.evaluate("fixtures/example/truth.json", "fixtures/example/predictions.json")
    >>> drawn = draw_images(result, "fixtures/example/images", "drawn", worst=2)
    >>> import os
    >>> len(os.listdir("drawn"))
    2
    """
    opencv()
    if worst is not None and (not isinstance(worst, Integral) or worst < 1):
        raise InputError(f"worst is {excerpt(worst)}; give a number of images from 1 up.")
    marks = Marks(result, iou, score, classes, kinds)
    catalog, folder = result.matches.images, as_path(output)
    photos = Photos(images, result)
    ranks = np.full(len(catalog), len(catalog))
    ranked = catalog.locate(worst_images(result, iou=iou, score=score)["image_id"])
    ranks[ranked] = np.arange(len(ranked))
    order = np.lexsort((ranks, -marks.mistakes))
    if worst or classes is not None or kinds is not None:
        order = order[(marks.mistakes if worst else marks.counts)[order] > 0]
    targets = _targets(photos, order[photos.is_present[order]].tolist(), folder)

    def draw_one(image: int) -> bool:
        if not (photo := photos.read(image)):
            return False
        factor = -(-MIN_SIDE // max(photo.pixels.size))
        pixels = photo.pixels.resize((photo.pixels.width * factor, photo.pixels.height * factor))
        painted = paint(np.array(pixels), marks.of(image), factor * photo.scale)
        # Given a real file, Pillow writes a JPEG to its descriptor, and overlooks a disk that fills up.
        encoded, kind = io.BytesIO(), "PNG" if targets[image].lower().endswith(".png") else "JPEG"
        Image.fromarray(painted).save(encoded, kind, quality=92, subsampling=0, compress_level=3)
        with replacing(folder / targets[image]) as draft:
            draft.write_bytes(encoded.getvalue())
        return True

    drawn: list[int] = []
    waiting, most = order.tolist(), worst or len(order)
    with quiet_decoding():
        while batch := waiting[: most - len(drawn)]:
            waiting, saved = waiting[len(batch) :], run_all(draw_one, batch, result.curves.threads, "Drawing")
            drawn += [image for image, is_saved in zip(batch, saved, strict=True) if is_saved]
    columns: dict[str, Any] = {"image_id": catalog.ids[drawn], "image": [photos.names[image] for image in drawn]}
    return Overlays(
        output=folder,
        drawn=Table({**columns, "file": [targets[image] for image in drawn], "mistakes": marks.mistakes[drawn]}),
        missing=photos.names_with("missing-image", "ambiguous-image"),
        broken=photos.names_with("broken-image"),
        notes=(*score_notes(marks.outcomes.score, result), *photos.notes()),
    )


def _targets(photos: Photos, images: list[int], folder: Path) -> dict[int, str]:
    """Each image's path within the output folder. None may be one of the data set's own images."""
    real = folder.resolve()
    if any(each.exists() and each.samefile(photos.folder) for each in (real, *real.parents)):
        raise InputError(
            f"Overlays in {folder} would replace the images in {photos.folder}, or be taken for them next time. "
            "Give an output folder outside it."
        )
    names = {image: photos.file(image) for image in images}
    targets = {image: name + ".png" * (not name.lower().endswith(KEPT_SUFFIXES)) for image, name in names.items()}
    if real.exists():  # it may be a parent of the images' folder, and either may hold links
        sources = {(photos.folder / name).resolve() for name in photos.files}
        if any((real / name).resolve() in sources for name in targets.values()):
            raise InputError(f"Drawing into {folder} would replace the images themselves. Give another output folder.")
    return targets
