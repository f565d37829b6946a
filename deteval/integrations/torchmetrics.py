"""TorchMetrics' `MeanAveragePrecision`, with its arguments and its keys, on deteval's engine."""

import copy
from collections.abc import Mapping, Sequence
from itertools import chain, product
from typing import Any

import numpy as np
import torch
from torchmetrics import Metric

from deteval._system.arrays import concatenated, to_numpy
from deteval.engine import metrics
from deteval.engine.matching import REGION, object_traits, overlap_of
from deteval.engine.ordering import rank_rows
from deteval.engine.result import Result
from deteval.exceptions import InputError, excerpt, unknown_choice
from deteval.geometry import Masks
from deteval.geometry.batch import PREDICTIONS, TARGETS
from deteval.geometry.boxes import to_boxes
from deteval.hook.batch import coded_by_image
from deteval.hook.evaluator import Evaluator
from deteval.integrations.torch import gather

Images = Sequence[Mapping[str, Any]]

UNDEFINED = -1.0
IOU_TYPES = {"bbox": "box", "segm": "mask"}
CHOICES = {
    "box_format": ("xyxy", "xywh", "cxcywh"),
    "average": ("macro", "micro"),
    "backend": ("pycocotools", "faster_coco_eval"),
}


class MeanAveragePrecision(Metric):
    """In place of `torchmetrics.detection.MeanAveragePrecision`; docs/frameworks.md lists where they differ.

    `backend` is accepted and has no effect. Other keywords are those of every TorchMetrics `Metric`.
    """

    is_differentiable, higher_is_better, full_state_update = False, True, True
    plot_lower_bound, plot_upper_bound = 0.0, 1.0

    def __init__(
        self,
        box_format: str = "xyxy",
        iou_type: str | Sequence[str] = "bbox",
        iou_thresholds: list[float] | None = None,
        rec_thresholds: list[float] | None = None,
        max_detection_thresholds: list[int] | None = None,
        class_metrics: bool = False,
        extended_summary: bool = False,
        average: str = "macro",
        backend: str = "pycocotools",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        for name, value in zip(CHOICES, (box_format, average, backend), strict=True):
            if value not in CHOICES[name]:
                raise unknown_choice(name, value, CHOICES[name])
        self.iou_type = tuple(iou_type) if isinstance(iou_type, list | tuple) and iou_type else (iou_type,)
        for kind in self.iou_type:
            if not isinstance(kind, str) or kind not in IOU_TYPES:
                raise unknown_choice("iou_type", kind, IOU_TYPES)
        if self.dist_sync_fn is not None:
            raise InputError("dist_sync_fn is not supported: ranks are gathered by torch.distributed. Leave it out.")
        if max_detection_thresholds is not None and len(max_detection_thresholds) != 3:
            raise InputError(f"max_detection_thresholds is {excerpt(max_detection_thresholds)}; give three counts.")
        self.box_format, self.average = box_format, average
        self.class_metrics, self.extended_summary = class_metrics, extended_summary
        self.max_detection_thresholds = sorted(max_detection_thresholds or [1, 10, 100])

        rules: dict[str, Any] = {"iou_thresholds": iou_thresholds, "recall_points": rec_thresholds}
        rules = {name: value for name, value in rules.items() if value}
        rules["caps"] = sorted(set(self.max_detection_thresholds))
        self._blanks = [
            Evaluator(geometry=IOU_TYPES[str(kind)], box_format=box_format, keep_boxes=extended_summary, **rules)
            for kind in self.iou_type
        ]
        self.iou_thresholds = list(self._blanks[0].protocol.iou_thresholds)
        self.rec_thresholds = list(self._blanks[0].protocol.recall_grid)
        self._evaluators = self._new_evaluators()

    def update(self, preds: Images, target: Images) -> None:
        """Add a batch: for each image a dictionary of "boxes" or "masks", "scores" and "labels", and its objects."""
        self._feed(self._evaluators, *self._prepared(preds, target))

    def compute(self) -> dict[str, Any]:
        """The metrics as float32 tensors, with -1 for one that is undefined."""
        return self._values(self._evaluators, across_ranks=self._is_synced)

    def forward(self, preds: Images, target: Images) -> dict[str, Any]:
        """Add a batch, and return the metrics of that batch alone."""
        preds, target = self._prepared(preds, target)
        self.update(preds, target)
        self._feed(alone := self._new_evaluators(), preds, target)
        self._forward_cache = self._values(alone, across_ranks=self.dist_sync_on_step)
        return self._forward_cache

    def reset(self) -> None:
        super().reset()
        self._evaluators = self._new_evaluators()

    def result(self, iou_type: str | None = None) -> Result:
        """deteval's own result, by default for the first `iou_type`. Like `compute`, every rank must call it."""
        if iou_type not in (None, *self.iou_type):
            raise unknown_choice("iou_type", iou_type, map(str, self.iou_type))
        evaluator = self._evaluators[self.iou_type.index(iou_type) if iou_type else 0][-1]
        return (gather(evaluator, self.process_group) if self.sync_on_compute else evaluator).compute()

    def merge_state(self, incoming_state: Any) -> None:
        is_ours = isinstance(incoming_state, MeanAveragePrecision)
        if not is_ours or (incoming_state.average, incoming_state.iou_type) != (self.average, self.iou_type):
            raise InputError("Only another MeanAveragePrecision of deteval with the same arguments can be merged.")
        for own, other in zip(chain(*self._evaluators), chain(*incoming_state._evaluators), strict=True):
            own.merge(other)
        self._computed = None

    def persistent(self, mode: bool = False) -> None:
        if mode:
            raise InputError("This metric cannot be part of a state_dict. Pickle it, or use deteval.Evaluator.")

    def plot(self, val: Any = None, ax: Any = None) -> Any:
        return self._plot(val, ax)

    def _new_evaluators(self) -> list[list[Evaluator]]:
        """For each `iou_type`: one for the classes apart and, for the micro average, one for all of them as one."""
        return [[copy.copy(blank) for _ in range(1 + (self.average == "micro"))] for blank in self._blanks]

    def _feed(self, evaluators: list[list[Evaluator]], preds: Images, target: Images) -> None:
        if len(evaluators) > 1:  # so that a batch that one refuses is added to none
            for blank in self._blanks:
                copy.copy(blank).update(preds, target)
        for apart, *pooled in evaluators:
            apart.update(preds, target)
            for each in pooled:
                each.update(*([_in_one_class(own) for own in side] for side in (preds, target)))

    def _prepared(self, preds: Images, target: Images) -> tuple[Images, Images]:
        """Masks are coded once for all the evaluators. An area that is not positive stands for the shape's own."""
        if "segm" in self.iou_type:
            preds = [{**own, "area": None} for own in coded_by_image(preds, PREDICTIONS)]
            return preds, [self._with_area(own) for own in coded_by_image(target, TARGETS)]
        areas = [own["area"] for own in target if isinstance(own, Mapping) and len(own.get("area", ()))]
        if not areas or (concatenated(areas) > 0).all():
            return preds, target
        return preds, [self._with_area(own) if "area" in own else own for own in target]

    def _with_area(self, target: Mapping[str, Any]) -> Mapping[str, Any]:
        """As in COCO, an object that has a mask is as large as that, also when its box is scored."""
        if isinstance(masks := target.get("masks"), Masks):
            own = masks.areas
        else:
            own = to_boxes(to_numpy(target["boxes"]).reshape(-1, 4), self.box_format).areas
        given = to_numpy(target.get("area", own))
        return {**target, "area": np.where(given <= 0, own, given)} if given.shape == own.shape else target

    def _values(self, evaluators: list[list[Evaluator]], across_ranks: bool) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for kind, own in zip(self.iou_type, evaluators, strict=True):
            results = [(gather(each, self.process_group) if across_ranks else each).compute() for each in own]
            prefix = f"{kind}_" if len(evaluators) > 1 else ""
            values |= {prefix + key: value for key, value in self._values_of(results).items()}
        return values | {"classes": torch.tensor(results[0].curves.classes.ids.tolist(), dtype=torch.int32).squeeze()}

    def _values_of(self, results: list[Result]) -> dict[str, Any]:
        by_class, result = results[0].curves, results[-1]
        values: dict[str, Any] = {_key(name): _tensor(value) for name, value in result.metrics.items()}
        if self.extended_summary:
            values["ious"] = _overlaps(result)
            caps = [result.protocol.caps.index(cap) for cap in self.max_detection_thresholds]
            for name in "precision", "recall", "scores":
                values[name] = _tensor(getattr(result.curves, name)[..., caps], torch.float64)
        cap = self.max_detection_thresholds[-1]
        for key, metric in (
            ("map_per_class", metrics.Metric("mAP", "precision", result.protocol.cap)),
            (f"mar_{cap}_per_class", metrics.Metric("mAR", "recall", cap)),
        ):
            values[key] = _tensor(metrics.by_class(by_class, metric) if self.class_metrics else UNDEFINED)
        return values


def _in_one_class(image: Mapping[str, Any]) -> dict[str, Any]:
    return {**image, "labels": [0] * len(image["masks" if isinstance(image.get("masks"), Masks) else "boxes"])}


def _key(name: str) -> str:
    """TorchMetrics' name for a metric: mAP50 is map_50, and mAP_small is map_small."""
    return f"{name[:3]}_{name[3:].lstrip('_')}".rstrip("_").lower()


def _tensor(values: Any, dtype: Any = torch.float32) -> Any:
    tensor = torch.tensor(np.nan_to_num(values, nan=UNDEFINED), dtype=dtype)
    return tensor.squeeze() if tensor.numel() == 1 else tensor


def _overlaps(result: Result) -> dict[tuple[Any, Any], Any]:
    """By image and class: the IoU of each detection, best first, with each object. Empty if either is missing."""
    truth, predictions = result.inputs
    keys = list(product(truth.images.ids.tolist(), truth.classes.ids.tolist()))

    def ranked(boxes: Any, scores: Any) -> Any:
        groups = boxes.image * np.int32(len(truth.classes)) + boxes.label
        return rank_rows(groups, len(keys), scores, np.arange(len(boxes), dtype=np.int32), 1)

    detections, objects = ranked(predictions, predictions.score), ranked(truth, np.zeros(len(truth)))
    overlap, regions = overlap_of(truth, predictions, result.protocol), object_traits(truth, result.protocol) & REGION
    overlaps: dict[tuple[Any, Any], Any] = {key: [] for key in keys}
    for group in np.flatnonzero(np.diff(detections.starts) * np.diff(objects.starts)).tolist():
        found, wanted = detections.of_class(group)[: max(result.protocol.caps)], objects.of_class(group)
        rows, columns = (grid.ravel().astype(np.int32) for grid in np.meshgrid(found, wanted, indexing="ij"))
        overlap.of_pairs(rows, columns, regions[columns], values := np.empty(len(rows)))
        overlaps[keys[group]] = torch.tensor(values.reshape(len(found), -1), dtype=torch.float32)
    return overlaps
