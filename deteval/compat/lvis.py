"""The part of the LVIS API that detectron2 and mmdetection call."""

import logging
import math
from collections import OrderedDict, defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from deteval.compat.accumulation import Accumulating, Accumulation, warn
from deteval.compat.annotations import Annotation
from deteval.compat.attributes import check_overrides, is_replaced, is_touched
from deteval.compat.coco import COCO
from deteval.compat.pairs import PairedBoxes
from deteval.compat.params import FrozenParams
from deteval.compat.params import Params as CocoParams
from deteval.compat.selection import Selection
from deteval.compat.summary import SIZES, Line
from deteval.engine.protocol import FREQUENCIES, NO_CAP
from deteval.exceptions import InputError, unknown_choice

LOGGER = logging.getLogger("lvis")
UNCALLED_STEPS = (
    "_prepare",
    "_prepare_freq_group",
    "_to_mask",
    "_get_gt_dt",
    "compute_iou",
    "evaluate_img",
    "_summarize",
)
UNCALLED_QUERIES = ("get_ann_ids", "load_anns", "load_imgs", "load_cats", "ann_to_rle")


class _Index(COCO):
    def _say(self, text: str) -> None:
        LOGGER.debug(text)


def _forwarded(name: str) -> property:
    return property(lambda self: getattr(self.index, name), lambda self, value: setattr(self.index, name, value))


class LVIS:
    """A `COCO`, which is `index`, under the names of the LVIS API."""

    dataset, anns, imgs, cats = map(_forwarded, ("dataset", "anns", "imgs", "cats"))
    img_ann_map, cat_img_map = map(_forwarded, ("imgToAnns", "catToImgs"))

    def __init__(self, annotation_path: Any) -> None:
        self.index: COCO = _Index(annotation_path)

    def _create_index(self) -> None:
        self.index.createIndex()

    def get_ann_ids(self, img_ids: Any = None, cat_ids: Any = None, area_rng: Any = None) -> list[Any]:
        found = self.dataset["annotations"] if img_ids is None else [a for i in img_ids for a in self.img_ann_map[i]]
        if cat_ids is not None or area_rng is not None:
            categories, (low, high) = set(self.cats if cat_ids is None else cat_ids), area_rng or (0, math.inf)
            found = [each for each in found if each["category_id"] in categories and low < each["area"] < high]
        return [each["id"] for each in found]

    def get_cat_ids(self) -> list[Any]:
        return list(self.cats)

    def get_img_ids(self) -> list[Any]:
        return list(self.imgs)

    def load_anns(self, ids: Iterable[Any] | None = None) -> list[Annotation]:
        return _chosen(self.anns, ids)

    def load_cats(self, ids: Iterable[Any] | None) -> list[Annotation]:
        return _chosen(self.cats, ids)

    def load_imgs(self, ids: Iterable[Any] | None) -> list[Annotation]:
        return _chosen(self.imgs, ids)

    def ann_to_rle(self, ann: Annotation) -> Any:
        return self.index.annToRLE(ann)

    def ann_to_mask(self, ann: Annotation) -> Any:
        return self.index.annToMask(ann)


def _chosen(entries: dict[Any, Annotation], ids: Iterable[Any] | None) -> list[Annotation]:
    return list(entries.values()) if ids is None else [entries[id_] for id_ in ids]


class LVISResults(LVIS):
    """The best `max_dets` results of each image, or all if that is negative."""

    def __init__(self, lvis_gt: Any, results: Any, max_dets: int = 300) -> None:
        self.truth, self.max_dets = _as_lvis(lvis_gt), max_dets
        self.uncapped = self.truth.index.loadRes(results)
        if max_dets >= 0 and is_replaced(self, "limit_dets_per_image", LVISResults.limit_dets_per_image):
            self.index = self.index  # built now, since the matcher knows only the usual cap

    @cached_property
    def index(self) -> COCO:  # type: ignore[override]
        """An evaluation needs this only if it was touched: otherwise the matcher applies the cap."""
        return self.truth.index.loadRes(self.limit_dets_per_image(self.uncapped.dataset["annotations"], self.max_dets))

    def limit_dets_per_image(self, anns: list[Annotation], max_dets: int) -> list[Annotation]:
        by_image = defaultdict(list)
        for each in anns:
            by_image[each["image_id"]].append(each)
        for listed in by_image.values():
            if 0 <= max_dets < len(listed):
                listed[:] = sorted(listed, key=lambda each: -each["score"])[:max_dets]
        return anns if max_dets < 0 else [each for listed in by_image.values() for each in listed]

    def get_top_results(self, img_id: Any, score_thrs: float) -> list[Annotation]:
        return [each for each in self.img_ann_map[img_id] if each["score"] > score_thrs]


def _as_lvis(truth: Any) -> LVIS:
    return truth if isinstance(truth, LVIS) else LVIS(truth)


class Params:
    """As in the LVIS API, `max_dets` only labels the results. The cap is that of `LVISResults`."""

    def __init__(self, iou_type: str) -> None:
        usual = CocoParams("bbox")
        self.img_ids: Any = []
        self.cat_ids: Any = []
        self.iou_thrs, self.rec_thrs, self.max_dets = usual.iouThrs, usual.recThrs, 300
        self.area_rng, self.area_rng_lbl, self.use_cats = usual.areaRng, usual.areaRngLbl, 1
        self.img_count_lbl, self.iou_type = list(FREQUENCIES), iou_type

    def _plan(self, cap: int) -> FrozenParams:
        if not self.use_cats or list(self.img_count_lbl) != list(FREQUENCIES):
            raise InputError("deteval's LVISEval supports no other params.use_cats or params.img_count_lbl.")
        params = CocoParams(self.iou_type)
        params.imgIds, params.catIds = sorted(set(self.img_ids)), self.cat_ids
        params.iouThrs, params.recThrs, params.maxDets = self.iou_thrs, self.rec_thrs, [cap]
        params.areaRng, params.areaRngLbl = self.area_rng, self.area_rng_lbl
        return FrozenParams.of(params, {"based_on": "lvis", "name": "lvis"})


class LVISEval(Accumulating):
    """The LVIS API's evaluator, without its records of single images. After `accumulate()`, see also `result`."""

    _evaluated: PairedBoxes | None = None

    def __init__(self, lvis_gt: Any, lvis_dt: Any, iou_type: str = "segm") -> None:
        if iou_type not in ("bbox", "segm"):
            raise unknown_choice("iou_type", iou_type, ("bbox", "segm"))
        self.lvis_gt = _as_lvis(lvis_gt)
        self.lvis_dt = lvis_dt if isinstance(lvis_dt, LVISResults) else LVISResults(self.lvis_gt, lvis_dt)
        self.params = Params(iou_type)
        self.params.img_ids, self.params.cat_ids = (
            sorted(self.lvis_gt.get_img_ids()),
            sorted(self.lvis_gt.get_cat_ids()),
        )
        self.results: dict[str, float] = OrderedDict()

    @cached_property
    def eval(self) -> dict[str, Any]:
        if not self._accumulated:
            return {}
        precision, recall = (self._accumulated.array(name)[..., 0] for name in ("precision", "recall"))
        counts, date = list(precision.shape), self._accumulated.date
        return {"params": self.params, "counts": counts, "date": date, "precision": precision, "recall": recall}

    def evaluate(self) -> None:
        check_overrides(self, LVISEval, UNCALLED_STEPS, "lvis")
        for side in self.lvis_gt, self.lvis_dt:
            check_overrides(side, LVIS, UNCALLED_QUERIES, "lvis")
        results = self.lvis_dt
        is_capped = is_touched(results, "index") or results.max_dets < 0
        plan = self.params._plan(NO_CAP - 1 if is_capped else results.max_dets)
        found = results.index if is_touched(results, "index") else results.uncapped
        self._evaluated = Selection(self.lvis_gt.index, found, plan).batch
        self._keep(None)

    def accumulate(self) -> None:
        if not self._evaluated or is_touched(self, "eval_imgs"):
            raise InputError("Please run evaluate() first. Assigning eval_imgs is not supported.")
        accumulated = Accumulation.of_batch(self._evaluated, self.lvis_gt.index, self._evaluated.plan.protocol.caps)
        self._keep(accumulated)
        has_every_class = len(self.params.cat_ids) >= len(self.lvis_gt.cats)
        warn(accumulated.notes_to_raise(has_every_class), stacklevel=2)

    def _named_lines(self) -> dict[str, Line]:
        cap = self.params.max_dets
        return {
            "AP": Line("precision", cap),
            **{f"AP{100 * iou:g}": Line("precision", cap, iou) for iou in (0.5, 0.75)},
            **{f"AP{size[0]}": Line("precision", cap, area=size) for size in SIZES},
            **{f"AP{each}": Line("precision", cap, frequency=each) for each in FREQUENCIES},
            f"AR@{cap}": Line("recall", cap),
            **{f"AR{size[0]}@{cap}": Line("recall", cap, area=size) for size in SIZES},
        }

    def summarize(self) -> None:
        if not self._accumulated:
            raise RuntimeError("Please run accumulate() first.")
        params = self.params
        for name, line in self._named_lines().items():
            if line.area not in params.area_rng_lbl:
                self.results[name] = -1
                continue
            size = params.area_rng_lbl.index(line.area)
            if is_touched(self, "eval"):
                array = self.eval[line.kind][..., size]
                self.results[name] = line.mean_of(array, params.iou_thrs, self.lvis_gt, params.cat_ids)
            else:
                self.results[name] = self._accumulated.mean(line.kind, size, 0, line.iou, line.frequency)

    def run(self) -> None:
        self.evaluate()
        self.accumulate()
        self.summarize()

    def print_results(self) -> None:
        for line, value in zip(self._named_lines().values(), self.results.values(), strict=False):
            shown = line if line.area == "all" else line._replace(area=line.area[0])
            print(shown.text(self.params.iou_thrs, value, f"catIds={line.frequency or 'all':>3s}"))

    def get_results(self) -> dict[str, float]:
        return self.results
