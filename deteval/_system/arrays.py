"""NumPy's array types by name, and conversion from lists and tensors without importing any framework."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Counts = NDArray[np.int64]
Indices = NDArray[np.int32]
Bools = NDArray[np.bool_]


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def from_tensor(tensor: Any) -> NDArray[Any]:
    """From any device, and without its gradient. It may share the tensor's memory."""
    try:
        array: NDArray[Any] = tensor.numpy(force=True)
    except TypeError:  # NumPy has no bfloat16
        array = tensor.detach().cpu().float().numpy()
    return array


def to_numpy(value: Any) -> NDArray[Any]:
    """A tensor of floats is widened after its transfer, since some devices have no float64."""
    if isinstance(value, (list, tuple)) and value and is_tensor(value[0]):
        return concatenated([item[None] if is_tensor(item) else np.asarray(item)[None] for item in value])
    if not is_tensor(value):
        return np.asarray(value)
    array = from_tensor(value)
    return array.astype(np.float64, copy=False) if array.dtype.kind == "f" else array


def lengths(parts: Sequence[Any]) -> list[int]:
    """The rows in each part, where None has none. A tensor's `shape` is much quicker than its `len`."""
    try:
        return [part.shape[0] for part in parts] if parts and is_tensor(parts[0]) else list(map(len, parts))
    except (AttributeError, IndexError, TypeError):
        return [0 if part is None else len(part) for part in parts]


def shape_of(value: Any) -> tuple[int, ...]:
    """Of an array, or of nested lists as far as their first items show."""
    if isinstance(value, list | tuple):
        return (len(value), *shape_of(value[0])) if value else (0,)
    return tuple(getattr(value, "shape", ()))


def concatenated(parts: Sequence[Any]) -> NDArray[Any]:
    """A new array of the parts, which are not empty. Tensors of one kind make a single transfer."""
    first = parts[0]
    if len(parts) == 1 and (type(first) is np.ndarray or is_tensor(first)):
        return to_numpy(first).copy()
    if hasattr(first, "dtype") and len(set(map(type, parts))) == len({getattr(p, "dtype", 0) for p in parts}) == 1:
        if type(first) is np.ndarray:
            return np.concatenate(parts)
        if is_tensor(first) and len({part.device for part in parts}) == 1:
            return to_numpy(sys.modules["torch"].cat(parts))
    return np.concatenate([_without_rounding(to_numpy(part)) for part in parts])


def _without_rounding(part: NDArray[Any]) -> NDArray[Any]:
    """NumPy would join float16 and float32 to integers in too narrow a type, and bfloat16 not at all."""
    return part.astype(np.float64) if part.dtype.kind in "fV" else part


def concat_ranges(starts: NDArray[Any], lengths: NDArray[Any]) -> NDArray[np.intp]:
    """`range(start, start + length)` for each start and length, end to end."""
    rows: NDArray[np.intp] = (starts - (lengths.cumsum() - lengths)).repeat(lengths) + np.arange(lengths.sum())
    return rows
