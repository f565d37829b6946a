"""A Lightning callback that logs exact mAP after each validation or test epoch."""

import copy
from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Unpack

from deteval.engine.result import Result
from deteval.exceptions import InputError, excerpt
from deteval.hook.evaluator import Evaluator
from deteval.integrations.torch import HeldError, gather
from deteval.loaders.options import CallbackOptions

# Lightning is published under two names, and a Trainer takes only the callbacks of its own. Ours is one of each.
_PACKAGES = [name for name in ("lightning", "pytorch_lightning") if find_spec(name)] or ["lightning"]
Callback: Any = type("Callback", tuple(import_module(name).Callback for name in _PACKAGES), {})

WHAT_TO_RETURN = (
    'Have the step return its predictions for a batch of (images, targets), or {"predictions": ..., "targets": ...}. '
    "For anything else, give DetectionMetrics extract=."
)


def predictions_and_targets(outputs: Any, batch: Any) -> tuple[Any, Any]:
    """From a step that returns {"predictions": ..., "targets": ...}, or predictions for a batch (images, targets)."""
    given = outputs if isinstance(outputs, Mapping) and "predictions" in outputs else {"predictions": outputs}
    if not _may_be_predictions(given["predictions"]):
        raise InputError(f"The step returned {excerpt(outputs)}, which is not a batch of predictions. {WHAT_TO_RETURN}")
    in_batch = batch[1] if isinstance(batch, list | tuple) and len(batch) > 1 else None
    return given["predictions"], given.get("targets", in_batch)


def _may_be_predictions(value: Any) -> bool:
    """Steps often return nothing, or only their losses."""
    if isinstance(value, Mapping):
        return any(map(_may_be_predictions, value.values()))
    return not (value is None or isinstance(value, float) or getattr(value, "ndim", None) == 0)


class DetectionMetrics(Callback):
    """Logs "val/mAP" and the rest ("test/..." in a test), over the images of all ranks.

    Args:
        extract: From a step's output and its batch to the arguments of `Evaluator.update`.
        per_class: Log each class's AP too.
        **options: For the `Evaluator`, such as `geometry`, `box_format`, `truth`, `protocol` or `names`.

    Attributes:
        results: The last epoch's `Result` for each data loader. Lightning logs only float32.
    """

    def __init__(
        self,
        *,
        extract: Callable[[Any, Any], tuple[Any, Any]] = predictions_and_targets,
        per_class: bool = False,
        **options: Unpack[CallbackOptions],
    ) -> None:
        self.extract, self.per_class = extract, per_class
        self.results: list[Result] = []
        self._blank = Evaluator(**options)
        self._evaluators: list[Evaluator] = []
        self._error = HeldError()

    def on_validation_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self._start(trainer.num_sanity_val_batches if trainer.sanity_checking else trainer.num_val_batches)

    def on_test_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self._start(trainer.num_test_batches)

    def on_validation_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        with self._error.holding():
            self._evaluators[dataloader_idx].update(*self.extract(outputs, batch))

    on_test_batch_end = on_validation_batch_end

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._finish(pl_module, "val")

    def on_test_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._finish(pl_module, "test")

    def _start(self, batches: Any) -> None:
        """`batches` has a count for each data loader."""
        loaders = len(batches) if isinstance(batches, list) else 1
        self._evaluators, self._error = [copy.copy(self._blank) for _ in range(loaders)], HeldError()

    def _finish(self, module: Any, stage: str) -> None:
        self._error.release()
        self.results = [gather(evaluator).compute() for evaluator in self._evaluators]
        self._evaluators = []
        for index, result in enumerate(self.results):
            prefix = f"{stage}/" if len(self.results) == 1 else f"{stage}/{index}/"
            # Every rank has the same values. Lightning warns unless they are reduced, and a mean would round them.
            module.log_dict(result.to_flat(prefix, per_class=self.per_class), sync_dist=True, reduce_fx="max")
