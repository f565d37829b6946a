"""Put the evaluators of all `torch.distributed` ranks together. Outside a process group, all of it is a no-op."""

import copy
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from deteval.exceptions import InputError
from deteval.hook.evaluator import Evaluator
from deteval.hook.state import Kept, decode, encode


class RankError(RuntimeError):
    """Another rank failed, so this one stops too instead of waiting for it."""


def is_distributed(group: Any = None) -> bool:
    return bool(dist.is_available() and dist.is_initialized() and dist.get_world_size(group) > 1)


def gather(evaluator: Evaluator, group: Any = None) -> Evaluator:
    """An evaluator with the images of every rank. All ranks of `group` must call this, and all get the same.

    An image that several ranks saw is taken from the lowest; without ids, a `DistributedSampler`'s repeats are
    told by their boxes. `evaluator` itself keeps only its own images.
    """
    with failing_together(group):
        if not isinstance(evaluator, Evaluator):
            raise InputError(
                f"gather takes an Evaluator, not a {type(evaluator).__name__}: gather(evaluator).compute(). "
                "MeanAveragePrecision and DetectionMetrics gather the ranks themselves."
            )
        if not is_distributed(group):
            return evaluator
        own = evaluator.state_dict()
    states = _all_gather(own, group)
    with failing_together(group):
        whole = copy.copy(evaluator)
        whole.reset()
        other = copy.copy(whole)
        for state in without_padding(states):
            other.load_state_dict(state)
            whole.merge(other)
    return whole


@contextmanager
def failing_together(group: Any = None) -> Iterator[None]:
    """If the block raises on any rank, it raises on all of them: the error itself there, `RankError` elsewhere.

    The ranks meet at the end of the block, so it must hold no collective call that a failed rank would skip.
    """
    if not is_distributed(group):
        yield
        return
    try:
        yield
    except Exception as error:
        _all_gather(f"{type(error).__name__}: {error}", group)
        raise
    for rank, message in enumerate(_all_gather(None, group)):
        if message is not None:
            raise RankError(f"Rank {rank} failed with {message}")


class HeldError:
    """`failing_together` for a loop that another library runs, in which a rank that left would be waited for."""

    def __init__(self) -> None:
        self._error: Exception | None = None

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Keep the first error for `release`. In a single process, raise it at once."""
        try:
            yield
        except Exception as error:
            if not is_distributed():
                raise
            self._error = self._error or error

    def release(self) -> None:
        """Raise on every rank if any holds an error. All ranks must call this."""
        with failing_together():
            if self._error:
                raise self._error


def _all_gather(value: Any, group: Any) -> list[Any]:
    """PyTorch sends objects from the CPU if the backend can, and under NCCL from the current GPU."""
    values = [None] * dist.get_world_size(group)
    device = getattr(dist.group.WORLD if group is None else group, "bound_device_id", None)
    on_own_device = torch.cuda.device(device) if device is not None and device.type == "cuda" else nullcontext()
    with on_own_device, torch.inference_mode(False):  # gloo's threads cannot write to inference tensors
        dist.all_gather_object(values, value, group)
    return values


def without_padding(states: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The states of all ranks, in order, without the images that were repeated to even them out."""
    if any(state["has_ids"] is not False for state in states):
        return states
    parts, protocols = zip(*map(decode, states), strict=True)
    first_padded = len(states) - _repeats(parts)
    return states[:first_padded] + [
        state | encode(part.take_images(np.arange(len(part.images) - 1)), protocol)
        for state, part, protocol in list(zip(states, parts, protocols, strict=True))[first_padded:]
    ]


def _repeats(parts: tuple[Kept, ...]) -> int:
    """A sampler deals the images to the ranks in turn, and fills the last round with those that it dealt first.

    Images may be alike by chance, so a repeat also needs a witness: objects, or else detections, that no image has
    but the one repeated.
    """
    if len({len(part.images) for part in parts}) > 1:
        return 0
    by_rank = [np.column_stack([part.digests, *(counts > 0 for counts in part.counts())]) for part in parts]
    dealt = np.stack(by_rank, axis=1).reshape(-1, 4).tolist()
    truths = [truth for _, truth, _, _ in dealt]
    marks = [
        ("objects", truth) if has_objects else ("detections", predictions) if has_detections else None
        for predictions, truth, has_detections, has_objects in dealt
    ]
    for count in range(len(parts) - 1, 0, -1):
        if truths[-count:] == truths[:count]:
            uses = Counter(marks[:-count])
            if any(mark and mark == own and uses[mark] == 1 for mark, own in zip(marks[-count:], marks, strict=False)):
                return count
    return 0
