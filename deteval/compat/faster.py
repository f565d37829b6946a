"""The part of faster-coco-eval that Ultralytics and TorchMetrics call."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import deteval.compat.coco as coco
import deteval.compat.cocoeval as cocoeval
import deteval.compat.mask as mask
from deteval.compat.attributes import check_overrides
from deteval.compat.params import IOU_TYPES
from deteval.compat.summary import Line, keypoint_lines
from deteval.engine.protocol import FREQUENCIES
from deteval.exceptions import InputError, excerpt

LOGGER = logging.getLogger("faster_coco_eval")
KEYPOINT_NAMES = [f"{kind}_{part}" for kind in ("AP", "AR") for part in ("all", "50", "75", "medium", "large")]
USUAL_RECALL_NAMES = ["AR_all", "AR_second", "AR_third"]

_TUNING = {"separate_eval", "rle_iou_max_workers", "boundary_cpu_count", "boundary_dilation_ratio"}  # move no number


class COCO(coco.COCO):
    """Logs where pycocotools prints."""

    def __init__(self, annotation_file: Any = None, *, print_function: Callable[[str], Any] = LOGGER.debug) -> None:
        self.print_function = print_function
        super().__init__(annotation_file)

    def _say(self, text: str) -> None:
        self.print_function(text)


class COCOeval_faster(cocoeval.COCOeval):
    """Its summary differs from pycocotools': it is taken at the largest cap, has more lines, and names them.

    `lvis_style` scores only the categories that were checked in each image, but keeps COCO's caps.
    """

    def __init__(
        self,
        cocoGt: Any = None,
        cocoDt: Any = None,
        iouType: str = "segm",
        ranges: Mapping[str, Any] | None = None,
        print_function: Callable[[str], Any] = LOGGER.info,
        extra_calc: bool = False,
        kpt_oks_sigmas: Sequence[float] | None = None,
        use_area: bool = True,
        lvis_style: bool = False,
        **tuning: Any,
    ) -> None:
        self.extra_calc, self.use_area = extra_calc, use_area
        self._check_supported(iouType, *(tuning.keys() - _TUNING))
        self.print_function, self.lvis_style = print_function, lvis_style and iouType != "keypoints"
        super().__init__(cocoGt, cocoDt, iouType)
        if iouType == "keypoints" and len(self.params.catIds) > 1:  # it leaves out those without objects
            self.params.catIds = sorted(cocoGt.catToImgs)
        if ranges is not None and iouType != "keypoints":
            self.params.areaRng = [self.params.areaRng[0], *ranges.values()]
            self.params.areaRngLbl = ["all", *ranges]
        if kpt_oks_sigmas is not None:
            self.params.kpt_oks_sigmas = np.array(kpt_oks_sigmas)

    def _say(self, text: str) -> None:
        self.print_function(text)

    @property
    def _rules(self) -> Mapping[str, Any]:  # type: ignore[override]
        return {"federated": True, "frequency_groups": True} if self.lvis_style else {}

    def _check_supported(self, iou_type: str, *options: str) -> None:
        unsupported = [*options, *["extra_calc"] * self.extra_calc, *["use_area=False"] * (not self.use_area)]
        if unsupported or iou_type not in IOU_TYPES:
            first = unsupported[0] if unsupported else f"iouType={excerpt(iou_type)}"
            raise InputError(f"deteval does not support faster-coco-eval's {first}.")

    def evaluate(self) -> None:
        """The options are attributes, which may have been set since."""
        self._check_supported(self.params.iouType)
        check_overrides(self, COCOeval_faster, ("_summarize", "_prepare_freq_group"), "faster_coco_eval")
        super().evaluate()

    def run(self) -> None:
        self.evaluate()
        self.accumulate()
        self.summarize()

    def summarize(self) -> None:
        lines = self._named_lines()
        self.all_stats = self._values_of(list(lines.values()))
        self.stats_as_dict = dict(zip(lines, self.all_stats.tolist(), strict=True))
        self.stats = (
            self.all_stats if self.params.iouType == "keypoints" else self.all_stats[: list(lines).index("AR_50")]
        )
        in_order = sorted(zip(lines.values(), self.all_stats, strict=True), key=lambda each: each[0].kind)
        for line, value in in_order:
            categories = f"catIds={line.frequency or 'all':>3s}" if self.lvis_style else ""
            self._say(line.text(self.params.iouThrs, value, categories))

    def _named_lines(self) -> dict[str, Line]:
        caps, areas = self.params.maxDets, self.params.areaRngLbl[1:]
        if self.params.iouType == "keypoints":
            return dict(zip(KEYPOINT_NAMES, keypoint_lines(caps[-1]), strict=True))
        names = [f"AR_{cap}" for cap in caps]
        if self.lvis_style or caps == [1, 10, 100]:
            names[:3] = USUAL_RECALL_NAMES
        padded = [*caps, *caps[-1:] * (len(names) - len(caps))]
        return {
            "AP_all": Line("precision", caps[-1]),
            **{f"AP_{100 * iou:g}": Line("precision", caps[-1], iou) for iou in (0.5, 0.75)},
            **{f"AP_{area}": Line("precision", caps[-1], area=area) for area in areas},
            **{name: Line("recall", cap) for name, cap in zip(names, padded, strict=True)},
            **{f"AR_{area}": Line("recall", caps[-1], area=area) for area in areas},
            **{f"AR_{100 * iou:g}": Line("recall", caps[-1], iou) for iou in (0.5, 0.75)},
            **{f"AP{each}": Line("precision", caps[-1], frequency=each) for each in FREQUENCIES if self.lvis_style},
        }


def segmToRle(segm: Any, w: int, h: int) -> Any:
    """Polygons or runs, as compressed runs."""
    if isinstance(segm, list):
        return mask.merge(mask.frPyObjects(segm, h, w))
    return mask.frPyObjects(segm, h, w) if isinstance(segm["counts"], list) else segm
