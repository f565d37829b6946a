"""The sizes of images, from their files' headers."""

import io
import struct
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from deteval._system.files import PathLike, as_path
from deteval._system.parallel import progress_listener
from deteval.exceptions import InputError

ORIENTATION = 0x0112
QUARTER_TURNS = (5, 6, 7, 8)
IMAGES_A_STEP = 500
HEADER_BYTES, MAX_KNOWN = 8192, 4096
PNG_MARK, JPEG_MARK = b"\x89PNG", b"\xff\xd8"
FIRST_MARKER, START_OF_SCAN = 0xC0, 0xDA
FRAME_AND_EXIF = {*range(0xC0, 0xD0), 0xDE, 0xE1} - {0xC4}  # JPEG's markers, without that of Huffman tables

_lifting_limit = threading.Lock()


@contextmanager
def quiet_decoding() -> Iterator[None]:
    """Without Pillow's warnings about odd metadata and large images. Enter it before starting threads.

    Only Pillow's: the filters are global, and two threads that overlap in here can leave this one behind.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.")
        yield


def read_image_sizes(folder: PathLike, names: Sequence[str]) -> NDArray[np.float64]:
    """(N, 2): width and height as a viewer shows them, after EXIF rotation."""
    prefix, listener, sizes = f"{as_path(folder)}/", progress_listener.get(), []
    known: dict[bytes, tuple[int, int]] = {}
    with quiet_decoding():
        for done, name in enumerate(names, 1):
            path = prefix + name
            try:
                sizes.append(_size(path, known))
            except Image.DecompressionBombError:
                raise InputError(
                    f"Cannot read the size of {path}: it has more pixels than Pillow opens in that format.\n"
                    "Save it as JPEG, PNG or TIFF, or give the sizes with --images-from or --image-size."
                ) from None
            except (OSError, SyntaxError, ValueError, struct.error) as error:
                reason = getattr(error, "strerror", None) or "it is damaged, or not an image"
                raise InputError(f"Cannot read the size of {path}: {reason}.") from None
            if listener and done % IMAGES_A_STEP == 0:
                listener("Reading image sizes", done, len(names))
    return np.array(sizes, np.float64).reshape(-1, 2)


def _size(path: str, known: dict[bytes, tuple[int, int]]) -> tuple[int, int]:
    """Parsing a header costs several times as much as reading it, so Pillow sees only one of those that are alike."""
    with io.FileIO(path) as file:
        start = file.read(HEADER_BYTES)
        key = _deciding_part(start)
        if key and key in known:
            return known[key]
        file.seek(0)
        with io.BufferedReader(file) as buffered:
            size = _shown_size(_opened(buffered, start[:16]))
    if len(known) < MAX_KNOWN:
        known[key] = size
    return size


def _deciding_part(start: bytes) -> bytes:
    """The bytes that size and rotation depend on, or none if they may go on beyond `start`."""
    if start.startswith(PNG_MARK):
        return start[: max(start.find(b"IDAT") - 4, 0)]  # before the length of the first pixel data
    if not start.startswith(JPEG_MARK):
        return b""
    at, part, last = len(JPEG_MARK), b"", len(start) - 4
    while at <= last and start[at] == 0xFF and (marker := start[at + 1]) >= FIRST_MARKER:
        if marker == START_OF_SCAN:
            return part
        end = at + 2 + (start[at + 2] << 8 | start[at + 3])
        if marker in FRAME_AND_EXIF:
            part += start[at:end]
        at = end
    return b""


def _shown_size(image: Any) -> tuple[int, int]:
    width, height = image.size  # Pillow has turned a TIFF already
    if not (block := image.info.get("exif")):
        return width, height
    exif = Image.Exif()  # `getexif` would decode a PNG
    try:
        exif.load(block)
    except (SyntaxError, struct.error):
        return width, height  # as viewers show it
    return (height, width) if exif.get(ORIENTATION) in QUARTER_TURNS else (width, height)


def _opened(file: Any, start: bytes) -> Any:
    """`Image.open` without its limit on pixels, which aerial images exceed."""
    for load_plugins in Image.preinit, Image.init:
        load_plugins()
        for kind, (open_image, accepts) in Image.OPEN.items():
            if accepts and accepts(start) is True:
                try:
                    return open_image(file, "")
                except Image.DecompressionBombError:
                    if kind not in ("JPEG", "TIFF"):  # other formats may decode pixels as they open
                        raise
                file.seek(0)
                with _no_pixel_limit():
                    return open_image(file, "")
    raise SyntaxError("not an image")


@contextmanager
def _no_pixel_limit() -> Iterator[None]:
    """Newer Pillow checks headers too. The limit is global, so it is lifted only for one that exceeds it."""
    with _lifting_limit:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = limit
