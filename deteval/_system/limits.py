"""The limits on input that several modules share. docs/limits.md states these and the limits on single options."""

from deteval._kernels.json_skip import first_too_deep
from deteval.exceptions import InputError

MAX_NESTING = 200  # levels of JSON, YAML or TOML, which libraries read by recursion
FREELY_UNPACKED = 1 << 28  # bytes; beyond them a packed file may expand only so many times
MAX_EXPANSION = 200
MAX_IN_IMAGE = 5_000_000  # objects, or detections; a whole microscope slide has one or two million nuclei
MAX_TOUCHING_PAIRS = 250_000_000  # of a detection and an object, in one image
MAX_CURVE_VALUES = 500_000_000  # 4 GB; COCO's rules on 20,000 classes take half of it


def check_json_depth(text: bytes | memoryview, name: str) -> None:
    """Call this before a library parses JSON: it would run out of stack, and not every one survives that."""
    if first_too_deep(text, MAX_NESTING) >= 0:
        raise too_deep(name)


def too_deep(place: str) -> InputError:
    return InputError(
        f"{place} is nested too deeply: the limit is {MAX_NESTING} levels, and annotations need about ten. "
        "Check that this is the right file."
    )


def check_expansion(name: str, packed: int, unpacked: int, remedy: str) -> None:
    if unpacked > max(FREELY_UNPACKED, MAX_EXPANSION * packed):
        raise InputError(
            f"{name} unpacks to over {MAX_EXPANSION} times its size, which real annotations do not; that is the "
            f"limit beyond {FREELY_UNPACKED >> 20} MiB. If you trust it, {remedy}."
        )
