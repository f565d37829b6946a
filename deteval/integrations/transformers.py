"""`compute_metrics` for the Hugging Face `Trainer`, for DETR and the detectors that share its outputs."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any, Unpack

import torch

from deteval.engine.result import Result
from deteval.exceptions import InputError
from deteval.geometry.batch import PREDICTIONS
from deteval.hook.batch import coded_by_image, read_ids
from deteval.hook.evaluator import Evaluator
from deteval.integrations.torch import HeldError, gather, is_distributed
from deteval.loaders.options import CallbackOptions

PADDING = -100  # the Trainer's own
MASKS_RESIZED_TOGETHER = 16


class DetectionMetrics:
    """Give the Trainer `compute_metrics=metrics` and `preprocess_logits_for_metrics=metrics.add_batch`.

    Both are needed. The Trainer takes the first axis of every label to be the batch, so the labels that reach
    `compute_metrics` have lost boxes in a short last batch, and mix images under several processes. `add_batch`
    sees them while they are whole.

    Args:
        image_processor: The one that prepared the labels. It turns the model's outputs into boxes.
        per_class: Report each class's AP too.
        **options: For the `Evaluator`, such as `truth`, `protocol` or `names`. With `geometry="mask"`, the model's
            `pred_masks` are scored against the labels' "masks".

    Attributes:
        result: The last evaluation's `Result`.
    """

    def __init__(self, image_processor: Any, *, per_class: bool = False, **options: Unpack[CallbackOptions]) -> None:
        self.image_processor, self.per_class = image_processor, per_class
        self.result: Result | None = None
        in_labels: Any = {} if options.get("truth") is not None else {"truth_box_format": "cxcywh-normalised"}
        self._evaluator = Evaluator(**in_labels | options)
        self._geometry = self._evaluator.protocol.geometry_type
        if not (self._geometry.needs_only_boxes or self._geometry.is_raster):
            raise InputError(
                f"These models give boxes or masks. For {self._geometry.name}, use deteval.Evaluator directly."
            )
        if self._geometry.is_raster and not in_labels:
            raise InputError(
                "The labels do not say how much of a mask is padding, so it cannot be brought back to the size that "
                "truth= has. Leave truth= out, to score against the labels' masks."
            )
        self.reset()

    def add_batch(self, outputs: Any, labels: Any) -> Any:
        """Score a batch, and leave the Trainer its detections: (images, queries, 6) of corners, score and class."""
        if not isinstance(labels, list) or not all(_is_label(label) for label in labels):
            raise InputError(
                'Each image needs "labels" with an "orig_size", as the image processor makes them from annotations.'
            )
        sizes = torch.stack([label["orig_size"] for label in labels])
        named = _named(outputs)
        found = self.image_processor.post_process_object_detection(named, threshold=-1, target_sizes=sizes)
        self._was_fed = True
        try:
            with self._error.holding():
                self._update(
                    found if self._geometry.needs_only_boxes else self._with_masks(found, named, labels), labels
                )
        except Exception:
            self.reset()
            raise
        labels.clear()  # the Trainer's copy, which it could neither gather nor concatenate
        rows = [torch.column_stack([image["boxes"], image["scores"], image["labels"]]) for image in found]
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=PADDING)

    def __call__(self, prediction: Any, compute_result: bool = True) -> dict[str, float]:
        """The metrics by name. With `batch_eval_metrics`, the Trainer sets `compute_result` for the last batch."""
        if not self._was_fed:
            raise InputError("Also give the Trainer preprocess_logits_for_metrics=metrics.add_batch.")
        if not compute_result:
            return {}
        try:
            self._error.release()
            self.result = gather(self._evaluator).compute()
        finally:
            self.reset()
        return self.result.to_flat(per_class=self.per_class)

    def reset(self) -> None:
        """Forget an evaluation that was interrupted. One that finishes does this itself."""
        self._evaluator.reset()
        self._seen: set[int | str] = set()
        self._error = HeldError()
        self._was_fed = False

    def _with_masks(self, found: Sequence[Any], outputs: SimpleNamespace, labels: Sequence[Any]) -> list[Any]:
        """Each detection with its query's mask, at the size of the labels' masks."""
        if outputs.pred_masks is None or not all("masks" in label for label in labels):
            raise InputError(
                'Scoring masks needs a model with "pred_masks", and labels that the image processor made with '
                'return_segmentation_masks=True. To score the boxes, leave out geometry="mask".'
            )
        # Some processors choose among the queries without saying which, so let each box be its query's number.
        numbers = torch.zeros_like(outputs.pred_boxes)
        numbers[..., 0] = torch.arange(numbers.shape[1])
        numbered = SimpleNamespace(logits=outputs.logits, pred_boxes=numbers)
        chosen = self.image_processor.post_process_object_detection(numbered, threshold=-1)
        images = []
        for image, queries, logits, label in zip(found, chosen, outputs.pred_masks, labels, strict=True):
            size = label["masks"].shape[-2:]
            blocks = logits[queries["boxes"][:, 0].long(), None].float().split(MASKS_RESIZED_TOGETHER)
            masks = torch.cat([torch.nn.functional.interpolate(block, size, mode="bilinear") > 0 for block in blocks])
            (coded,) = coded_by_image([{**image, "masks": masks}], PREDICTIONS)
            images.append({**coded, "area": coded["masks"].areas * (label["orig_size"].prod().item() / size.numel())})
        return images

    def _update(self, found: Sequence[Any], labels: Sequence[Any]) -> None:
        kept = list(range(len(labels)))
        if is_distributed() and all("image_id" in label for label in labels):
            # Accelerate fills a rank's last batch with early images, whose outputs may differ in another batch.
            ids = read_ids([label["image_id"] for label in labels])
            kept = [index for index in kept if ids[index] not in self._seen]
            self._seen.update(ids)
        self._evaluator.update([found[index] for index in kept], [_target(labels[index]) for index in kept])


def _is_label(label: Any) -> bool:
    return isinstance(label, Mapping) and "orig_size" in label


def _target(label: Mapping[str, Any]) -> dict[str, Any]:
    """The processor gives areas on the resized image, and the size ranges are for the original."""
    target = dict(label)
    if (area := target.pop("area", None)) is not None and "size" in label:
        target["area"] = area.float() * (label["orig_size"].prod() / label["size"].prod())
    return target


def _named(outputs: Any) -> SimpleNamespace:
    """The Trainer drops the outputs' names. Every such model has its logits, then its boxes, then any masks."""
    parts: list[Any] = [*outputs, None] if isinstance(outputs, tuple) else []
    for logits, boxes, masks in zip(parts, parts[1:], parts[2:], strict=False):
        if torch.is_tensor(logits) and torch.is_tensor(boxes) and boxes.shape == (*logits.shape[:2], 4):
            are_masks = torch.is_tensor(masks) and masks.ndim == 4 and masks.shape[:2] == boxes.shape[:2]
            return SimpleNamespace(
                logits=logits.float(), pred_boxes=boxes.float(), pred_masks=masks if are_masks else None
            )
    raise InputError('The model\'s outputs have no "logits" followed by "pred_boxes". Use deteval.Evaluator directly.')
