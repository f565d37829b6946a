"""The image files of a data set.

A file name in the truth is never used as a path. It only picks among the files that the folder is seen to hold.
"""

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from deteval._system.arrays import Floats
from deteval._system.files import PathLike, as_path
from deteval.engine.result import Result
from deteval.exceptions import InputError, counted, listing
from deteval.loaders.folders import list_images
from deteval.loaders.ids import AMBIGUOUS, file_names, locate_names
from deteval.loaders.image_files import ORIENTATION, QUARTER_TURNS
from deteval.notes import Note

SAME_SHAPE = 0.02  # how far the aspect of a resized copy may be from the original's
OVERSHOOT = 4  # augmentation takes floats past 1; read as bytes, such an image would be black
PROBLEMS = {
    "missing-image": "not in the folder",
    "ambiguous-image": "left out, since several files in the folder have the same name",
    "broken-image": "damaged, too large or not an image",
    "image-shape": "of another shape than the truth says, so what is drawn may be misplaced",
}
# Ultralytics patches `Image.open` to import a HEIF plug-in whenever a file is not an image.
UNREADABLE = (ImportError, OSError, SyntaxError, ValueError, EOFError, struct.error, Image.DecompressionBombError)


class Photo(NamedTuple):
    pixels: Image.Image  # RGB, as a viewer shows it
    scale: Floats  # its pixels for each unit of the boxes, across and down


class Photos:
    """Finds and decodes images, by their position in the catalog, and keeps a list of those that it could not."""

    def __init__(self, folder: PathLike, result: Result) -> None:
        matches = result.matches
        self.folder, images = as_path(folder), matches.images
        self.has_fractions = matches.is_normalised
        if not self.folder.is_dir():
            raise InputError(f"{folder} is not a folder. Give the folder that holds the images.")
        self.names, self.files, self.sizes = file_names(images), list_images(self.folder), images.image_sizes().copy()
        for side in result.inputs:
            if (
                sizes := side.shapes.image_sizes()
            ) is not None:  # a mask says its image's size, even where the truth does not
                self.sizes[side.image] = sizes
        self.places = locate_names(self.names, self.files)
        # If a/1.jpg is there and b/1.jpg is not, both names pick it, but it belongs only to the one that it picks.
        claims = np.bincount(self.places[self.places >= 0], minlength=len(self.files))
        shared = np.flatnonzero(np.append(claims, 0)[np.maximum(self.places, -1)] > 1)
        owners = locate_names([self.files[place] for place in self.places[shared]], self.names)
        self.places[shared[owners != shared]] = -1
        self.is_present = self.places >= 0
        self.problems: dict[int, str] = {}  # a code of PROBLEMS for each position

    def file(self, image: int) -> str:
        """The path within the folder."""
        return self.files[int(self.places[image])]

    def read(self, image: int, detail: float | None = None) -> Photo | None:
        """`detail` is how many pixels are needed for each unit of the boxes. With fewer, a JPEG decodes faster."""
        if not self.is_present[image]:
            self.problems[image] = "ambiguous-image" if self.places[image] == AMBIGUOUS else "missing-image"
            return None
        try:
            with Image.open(self.folder / self.file(image)) as opened:
                return self._decoded(opened, image, detail)
        except UNREADABLE:
            self.problems[image] = "broken-image"
            return None

    def _decoded(self, opened: Image.Image, image: int, detail: float | None) -> Photo:
        stated, stored = self.sizes[image], opened.size
        is_turned = opened.getexif().get(ORIENTATION) in QUARTER_TURNS
        # A truth that gives the size as it is stored was labelled in a tool that did not turn the image.
        is_labelled_as_stored = is_turned and has_shape(stored, stated) and not has_shape(stored[::-1], stated)
        size = stored[::-1] if is_turned and not is_labelled_as_stored else stored
        scale = size[0] / stated[0] if has_shape(size, stated) else 1.0
        if self.has_fractions:
            detail = None
        elif not has_shape(size, stated) and not np.isnan(stated[0]):
            self.problems[image] = "image-shape"
        if detail is not None and detail < scale:
            opened.draft("RGB", (int(stored[0] * detail / scale) + 1, int(stored[1] * detail / scale) + 1))
        opened.load()
        if not is_labelled_as_stored:
            ImageOps.exif_transpose(opened, in_place=True)
        return Photo(_in_colour(opened), np.array(opened.size) * (1 if self.has_fractions else scale / np.array(size)))

    def note_absent(self) -> None:
        """Count every image that has no file, and not only those that were asked for."""
        for image in np.flatnonzero(~self.is_present).tolist():
            self.read(image)

    def names_with(self, *codes: str) -> list[str]:
        return [self.names[image] for image, found in sorted(self.problems.items()) if found in codes]

    def notes(self) -> Iterator[Note]:
        for code, problem in PROBLEMS.items():
            if names := self.names_with(code):
                verb = "is" if len(names) == 1 else "are"
                yield Note(code, f"{counted(len(names), 'image')} {verb} {problem}: {listing(names)}.")


def has_shape(size: tuple[int, ...], stated: np.ndarray) -> bool:
    return bool(abs(size[0] * stated[1] / (size[1] * stated[0]) - 1) <= SAME_SHAPE)


def as_bytes(values: NDArray[Any]) -> NDArray[np.uint8]:
    """Brightness from 0 to 255. What fits neither that range nor 0 to 1, such as a thermal image, is stretched."""
    if values.dtype == np.uint8:
        return values
    values = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
    low, high = values.min(), values.max()
    if low >= 0 and (high <= 1 or OVERSHOOT < high <= 255):
        low, high = 0, 1 if high <= 1 else 255
    return np.asarray(((values - low) * (255 / (high - low or 1))).round(), np.uint8)


def _in_colour(decoded: Image.Image) -> Image.Image:
    if decoded.mode == "RGB":
        return decoded
    has_more_bits = decoded.mode[0] in "IF"
    return (Image.fromarray(as_bytes(np.asarray(decoded))) if has_more_bits else decoded).convert("RGB")
