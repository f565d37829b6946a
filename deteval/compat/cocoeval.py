"""`COCOeval`: pycocotools' steps and attributes, on the engine's columns for as long as nobody touches them."""

import copy
import time
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from deteval.compat.accumulation import Accumulating, Accumulation, warn
from deteval.compat.attributes import forget, is_replaced, is_touched
from deteval.compat.coco import images_of
from deteval.compat.merging import Grid, joined_batch, tables_of
from deteval.compat.pairs import PairedBoxes, all_records, lazy_record
from deteval.compat.params import POOLED, FrozenParams, Params, positions_of
from deteval.compat.selection import ByPair, Selection, listed_batch
from deteval.compat.summary import UNDEFINED, Line, detection_lines, headline_cap, keypoint_lines, usual_cap
from deteval.exceptions import InputError, excerpt
from deteval.notes import Note

LISTS = ("_gts", "_dts")


class Answers(NamedTuple):
    """All pairs matched at once, to answer calls of `evaluateImg` whose pair is still as it was then."""

    ious: Any
    batch: PairedBoxes
    states: dict[Any, Any]


class COCOeval(Accumulating):
    """pycocotools' `COCOeval`. After `accumulate()`, `result` is deteval's own `Result`."""

    _rules: Mapping[str, Any] = {}  # of the protocol, beyond what `params` says
    _selection: Selection | None = None
    _evaluated: PairedBoxes | None = None
    _answers: Answers | None = None

    def __init__(self, cocoGt: Any = None, cocoDt: Any = None, iouType: str = "segm") -> None:
        if not iouType:
            self._say("iouType not specified. use default iouType segm")
        self.cocoGt, self.cocoDt = cocoGt, cocoDt
        self.params = Params(iouType=iouType)
        self._paramsEval: Any = {}
        self.stats: Any = []
        if cocoGt is not None:
            self.params.imgIds = _sorted(cocoGt.getImgIds())
            self.params.catIds = _sorted(cocoGt.getCatIds())

    def _say(self, text: str) -> None:
        print(text)

    @cached_property
    def _gts(self) -> ByPair:
        return self._selection.objects(self.params.iouType) if self._selection else defaultdict(list)

    @cached_property
    def _dts(self) -> ByPair:
        return self._selection.detections(self.params.iouType) if self._selection else defaultdict(list)

    @cached_property
    def ious(self) -> dict[tuple[Any, Any], Any]:
        return self._evaluated.ious() if self._evaluated else {}

    @cached_property
    def evalImgs(self) -> Any:
        return all_records(self._evaluated) if self._evaluated else defaultdict(list)

    @cached_property
    def eval(self) -> dict[str, Any]:
        if not self._accumulated:
            return {}
        arrays = {name: self._accumulated.array(name) for name in ("precision", "recall", "scores")}
        counts = list(arrays["precision"].shape)
        return {"params": self._accumulated_params, "counts": counts, "date": self._accumulated.date, **arrays}

    def _prepare(self) -> None:
        if self.cocoGt is None or self.cocoDt is None:
            raise InputError("Set both cocoGt and cocoDt before evaluating.")
        self._selection = Selection(self.cocoGt, self.cocoDt, FrozenParams.of(self.params, self._rules))
        self._answers, self.evalImgs = None, defaultdict(list)
        self._keep(None)
        forget(self, *LISTS)
        if not self._is_own("_prepare"):  # built now, since the subclass may go on to edit annotations or parameters
            self._gts, self._dts = self._gts, self._dts

    def evaluate(self) -> None:
        """Read the annotations of `params.imgIds` and `params.catIds`, as they are now, for matching."""
        started, params = time.perf_counter(), self.params
        self._say("Running per image evaluation...")
        if params.useSegm is not None:
            params.iouType = "segm" if params.useSegm == 1 else "bbox"
            self._say(f"useSegm (deprecated) is not None. Running {params.iouType} evaluation")
        self._say(f"Evaluate annotation type *{params.iouType}*")
        params.imgIds, params.maxDets = _distinct(params.imgIds), sorted(params.maxDets)
        if params.useCats:
            params.catIds = _distinct(params.catIds)
        elif np.array_equal(params.catIds, [POOLED]):  # as accumulate() leaves them
            params.catIds = self._paramsEval.catIds if self._paramsEval else _sorted(self.cocoGt.getCatIds())
        self._prepare()

        categories = params.catIds if params.useCats else [POOLED]
        measure = "computeOks" if params.iouType == "keypoints" else "computeIoU"
        self._evaluated, ious = None, None
        forget(self, "ious", "evalImgs")
        if self._is_own(measure):
            self._evaluated = self._columns_batch() or self._listed_batch(self._gts, self._dts, None)
        else:
            own = getattr(self, measure)
            self.ious = ious = {(image, each): own(image, each) for image in params.imgIds for each in categories}
        if not self._is_own("evaluateImg"):
            self.evalImgs = [
                self.evaluateImg(image, category, area, params.maxDets[-1])
                for category in categories
                for area in params.areaRng
                for image in params.imgIds
            ]
        elif ious is not None:
            self._evaluated = self._listed_batch(self._gts, self._dts, ious)
        self._paramsEval = copy.deepcopy(self.params)
        self._say(f"DONE (t={time.perf_counter() - started:0.2f}s).")

    def _is_own(self, method: str) -> bool:
        return not is_replaced(self, method, _METHODS[method])

    def _columns_batch(self) -> PairedBoxes | None:
        """What `_prepare` chose, unless the dictionaries are out and so have the last word."""
        return self._selection.batch if self._selection and not is_touched(self, *LISTS) else None

    def _listed_batch(self, objects: ByPair, detections: ByPair, ious: Any, **changes: Any) -> PairedBoxes:
        params = copy.copy(self.params)
        params.__dict__.update(changes)
        plan = FrozenParams.of(params, self._rules if ious is None else {**self._rules, "geometry": "box"})
        return listed_batch(plan, objects, detections, ious, images_of(self.cocoGt) if self.cocoGt else {})

    def _of_pair(self, imgId: Any, catId: Any) -> tuple[ByPair, ByPair, dict[str, Any]]:
        """One pair's part of `_gts` and `_dts`, and the parameters that choose just that."""
        categories = [catId] if self.params.useCats else self.params.catIds
        objects, detections = (
            {(imgId, each): pairs[imgId, each] for each in categories} for pairs in (self._gts, self._dts)
        )
        return objects, detections, {"imgIds": [imgId], "catIds": categories}

    def computeIoU(self, imgId: Any, catId: Any) -> Any:
        """(detections, objects): the overlaps of one pair, with the best detection first. [] if a side is empty."""
        if (batch := self._columns_batch()) and self._is_current(batch):
            return batch.matrix(batch.pair_by_ids.get((imgId, catId if self.params.useCats else POOLED)))
        objects, detections, chosen = self._of_pair(imgId, catId)
        if not any(objects.values()) or not any(detections.values()):
            return []
        return self._listed_batch(objects, detections, None, **chosen).matrix(0)

    def computeOks(self, imgId: Any, catId: Any) -> Any:
        """Likewise for keypoints."""
        return _METHODS["computeIoU"](self, imgId, catId)

    def _is_current(self, batch: PairedBoxes) -> bool:
        """Whether the parameters that one pair depends on are still those of the batch."""
        return batch.plan.pair_rules == FrozenParams.pair_rules_of(self.params)

    def evaluateImg(self, imgId: Any, catId: Any, aRng: Any, maxDet: int) -> dict[str, Any] | None:
        """Match one pair in one size range, by `self.ious`. None if it has neither objects nor detections."""
        key = imgId, catId if self.params.useCats else POOLED
        if batch := self._columns_batch():
            if (pair := batch.pair_by_ids.get(key)) is None:
                return None
            is_own = batch is self._evaluated and not is_touched(self, "ious")
            if (is_own or batch.has_matrix(pair, self.ious[imgId, catId])) and (
                record := self._answer(batch, pair, aRng, maxDet)
            ):
                return record

        objects, detections, chosen = self._of_pair(imgId, catId)
        if not any(objects.values()) and not any(detections.values()):
            return None
        overlaps, answers = self.ious[imgId, catId], self._all_answers()
        is_unchanged = answers.states.get(key) == _state(objects, detections, overlaps)
        if is_unchanged and (record := self._answer(answers.batch, answers.batch.pair_by_ids[key], aRng, maxDet)):
            return record
        alone = self._listed_batch(objects, detections, {key: overlaps}, areaRng=[aRng], maxDets=[maxDet], **chosen)
        return alone.record(0, 0)

    def _answer(self, batch: PairedBoxes, pair: int, area: Any, cap: int) -> dict[str, Any] | None:
        size = batch.plan.size_by_range.get(tuple(area))
        if size is None or cap != batch.plan.protocol.caps[-1] or not self._is_current(batch):
            return None
        return lazy_record(batch, pair * len(batch.plan.area_ranges) + size)

    def _all_answers(self) -> Answers:
        if self._answers is None or self._answers.ious is not self.ious:
            batch = self._listed_batch(self._gts, self._dts, self.ious)
            states = {key: _state(*self._of_pair(*key)[:2], self.ious.get(key, ())) for key in batch.pair_by_ids}
            self._answers = Answers(self.ious, batch, states)
        return self._answers

    def accumulate(self, p: Any = None) -> None:
        """Trace the curves, from `evalImgs` if those were touched. `p` may choose among what was evaluated."""
        self._say("Accumulating evaluation results...")
        started, params, evaluated = time.perf_counter(), self.params if p is None else p, self._paramsEval
        if not evaluated:
            raise InputError("Please run evaluate() first. If you assign evalImgs, assign _paramsEval too.")
        if bool(params.useCats) != bool(evaluated.useCats) or not np.array_equal(params.iouThrs, evaluated.iouThrs):
            raise InputError("params.useCats or params.iouThrs has changed since evaluate(). Call it again.")
        if max(params.maxDets) > max(evaluated.maxDets):
            raise InputError("params.maxDets has grown since evaluate(). Call it again.")
        params.catIds = params.catIds if params.useCats else [POOLED]

        plan, batch = FrozenParams.of(params, self._rules), None if is_touched(self, "evalImgs") else self._evaluated
        if batch is None or not batch.plan.is_like(plan):
            grid = self._grid(plan, evaluated)
            batch = joined_batch(grid, plan)
        if batch:
            accumulated = Accumulation.of_batch(batch, self.cocoGt, params.maxDets)
        else:
            accumulated = Accumulation.of_tables(tables_of(grid, plan), self.cocoGt, params.maxDets)
        self._keep(accumulated)
        self._accumulated_params = params
        self._say(f"DONE (t={time.perf_counter() - started:0.2f}s).")
        if batch and batch.given_overlaps is None:
            has_every_class = len(batch.plan.category_ids) >= len(getattr(self.cocoGt, "cats", ()))
            warn(accumulated.notes_to_raise(has_every_class), stacklevel=2)

    def _grid(self, plan: FrozenParams, evaluated: Any) -> Grid:
        """`evalImgs` by category, size range and image, as the plan lists them."""
        axes = {
            "catIds": (plan.scored_ids, evaluated.catIds if evaluated.useCats else [POOLED]),
            "areaRng": (list(map(tuple, plan.area_ranges)), list(map(tuple, evaluated.areaRng))),
            "imgIds": (plan.image_ids, evaluated.imgIds),
        }
        shape, records = [len(listed) for _, listed in axes.values()], self.evalImgs
        if len(records) != np.prod(shape):
            raise InputError(
                f"evalImgs has {len(records):,} entries, but _paramsEval has {shape[0]:,} categories, {shape[1]} area "
                f"ranges and {shape[2]:,} images. After merging batches, set params.imgIds and then _paramsEval."
            )
        grid = np.fromiter(records, object, len(records)).reshape(shape)
        for axis, (name, (wanted, listed)) in enumerate(axes.items()):
            if wanted != list(listed):
                grid = grid.take(positions_of(wanted, listed, name), axis)
        return grid

    def summarize(self) -> None:
        """Print the usual lines, and set `stats` to their numbers, with -1 for what is undefined."""
        params = self.params
        cap = headline_cap(params)
        lines = keypoint_lines(cap) if params.iouType == "keypoints" else detection_lines(params)
        self.stats = self._values_of(lines)
        for line, value in zip(lines, self.stats, strict=True):
            self._say(line.text(params.iouThrs, value))
        if cap != usual_cap(params):
            message = f"AP is taken at maxDets={cap}. pycocotools looks for {usual_cap(params)}, and gives -1."
            warn([Note("other-cap", message)], stacklevel=2)

    def _values_of(self, lines: list[Line]) -> np.ndarray:
        accumulated = None if is_touched(self, "eval") else self._accumulated
        if not accumulated and not self.eval:
            raise InputError("Please run accumulate() first")
        params, values = self.params, np.full(len(lines), float(UNDEFINED))
        for at, line in enumerate(lines):
            if list(params.areaRngLbl).count(line.area) > 1:
                raise InputError(f"params.areaRngLbl repeats {excerpt(line.area)}; give each range its own label.")
            if line.area in params.areaRngLbl:
                size, cap = list(params.areaRngLbl).index(line.area), list(params.maxDets).index(line.cap)
                if accumulated:
                    values[at] = accumulated.mean(line.kind, size, cap, line.iou, line.frequency)
                else:
                    array = np.asarray(self.eval[line.kind])[..., size, cap]
                    values[at] = line.mean_of(array, params.iouThrs, self.cocoGt, params.catIds)
        return values


_METHODS = {name: vars(COCOeval)[name] for name in ("_prepare", "computeIoU", "computeOks", "evaluateImg")}


def _sorted(ids: list[Any]) -> list[Any]:
    return sorted(ids, key=str if len(set(map(type, ids))) > 1 and str in map(type, ids) else None)


def _distinct(ids: Any) -> list[Any]:
    """`list(np.unique(ids))`, which most lists already are. Batches then share their ids, which pickle slowly."""
    values = np.asarray(ids if isinstance(ids, list | np.ndarray) or np.isscalar(ids) else list(ids))
    is_rising = values.ndim == 1 and values.dtype.kind == "i" and (values[:-1] < values[1:]).all()
    if not is_rising:
        return list(np.unique(values))
    return list(ids if set(map(type, ids)) == {values.dtype.type} else values)


def _state(objects: ByPair, detections: ByPair, overlaps: Any) -> Any:
    """All that one pair's records depend on."""
    return (
        [
            [each.get(key) for key in ("id", "area", "ignore", "iscrowd")]
            for listed in objects.values()
            for each in listed
        ],
        [[each.get(key) for key in ("id", "area", "score")] for listed in detections.values() for each in listed],
        np.asarray(overlaps).tobytes(),
    )
