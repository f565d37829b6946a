"""Does the real pycocotools agree, and if not, why not?

It first runs on the input as given. If it differs or crashes, the known causes are named, and it runs again on
the same boxes written out cleanly. Only if that run agrees to the last bit is the difference explained.
"""

import contextlib
import copy
import importlib.util
import io
import json
import math
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, Literal, NamedTuple, Unpack

import numpy as np

from deteval.api import evaluate
from deteval.engine.data import GroundTruth
from deteval.engine.metrics import metrics_of
from deteval.engine.protocol import LABEL_RULES, Protocol
from deteval.engine.result import Result
from deteval.exceptions import InputError, excerpt
from deteval.loaders import PredictionSource, TruthSource
from deteval.loaders.formats.coco import predictions_as_coco, truth_as_coco
from deteval.loaders.options import EvaluateOptions
from deteval.loaders.parsers.files import InputFile
from deteval.output.display import Displayable
from deteval.output.table import Table, plain

SHARED_RULES = {
    "iou_thresholds",
    "recall_points",
    "size_ranges",
    "caps",
    "class_agnostic",
    "geometry",
    "keypoint_sigmas",
}
SHARED_OPTIONS = SHARED_RULES | {"protocol", "name", "classes", "image_ids", "threads"}

NEEDS = {  # by iouType
    "segm": " A predicted mask must be in compressed run lengths, and a polygon needs three points.",
    "keypoints": ' Each object also needs a "bbox" and "num_keypoints".',
}
OWN_COPY = "_pycocotools_for_deteval"
ID_NOTES = ("annotation-id-zero", "annotation-id-repeated")
ARRAYS = ("precision", "recall", "scores")
VERDICTS = {
    "identical": "Identical: every number, and the precision, recall and score arrays, to the last bit.",
    "explained": "With that mended, pycocotools agrees to the last bit (last column).",
    "unexplained": "The difference is NOT explained. Please report it, with the two files.",
}


class Run(NamedTuple):
    """What pycocotools gave, with NaN for its -1."""

    metrics: dict[str, float]
    arrays: dict[str, Any]
    crash: str | None = None

    def equals(self, result: Result) -> bool:
        pairs: list[Any] = [(list(self.metrics.values()), list(result.metrics.values()))]
        pairs += [(self.arrays.get(name), getattr(result.curves, name)) for name in ARRAYS]
        return not self.crash and all(np.array_equal(theirs, ours, equal_nan=True) for theirs, ours in pairs)


@dataclass(frozen=True, repr=False)
class Verification(Displayable):
    """`table` has a row for each metric, with deteval's and pycocotools' values side by side."""

    verdict: Literal["identical", "explained", "unexplained"]
    causes: tuple[str, ...]
    table: Table
    pycocotools_version: str
    as_given: bool  # or else pycocotools could only be given the boxes as deteval read them
    result: Result

    def to_dict(self) -> dict[str, Any]:
        document = {name: getattr(self, name) for name in ("verdict", "causes", "pycocotools_version", "as_given")}
        return {**plain(document), "metrics": self.table.to_records()}

    def _parts(self) -> list[str | Table]:
        digits = {
            name: [repr(value).replace("nan", "n/a") if name != "metric" else value for value in column.tolist()]
            for name, column in self.table.columns.items()
        }
        causes = [f"Cause: {cause}" for cause in self.causes]
        causes += [f"Note: {n.message}" for n in self.result.notes if n.code in ID_NOTES and not self.as_given]
        how = "the input as given" if self.as_given else "the boxes as deteval read them, written out as clean COCO"
        return [
            f"Against pycocotools {self.pycocotools_version}, on {how}",
            Table(digits),
            *causes,
            VERDICTS[self.verdict],
        ]


def verify(truth: TruthSource, predictions: PredictionSource, **options: Unpack[EvaluateOptions]) -> Verification:
    """Score with deteval and with pycocotools, and compare the two.

    Args:
        truth: As for `evaluate`.
        predictions: As for `evaluate`.
        **options: As for `evaluate`.

    Returns:
        Both evaluators' metrics, and whether they agree.

    Raises:
        InputError: `evaluate` refuses the input, or pycocotools has no such geometry or rule.

    >>> verify("fixtures/example/truth.json", "fixtures/example/predictions.json").verdict
    'identical'
    """
    from importlib.metadata import version

    result = evaluate(truth, predictions, **EvaluateOptions(protocol="coco") | options)
    if result.protocol.geometry_type.iou_type is None:
        raise InputError(
            f"pycocotools does not score {result.protocol.geometry_type.plural}, so it cannot verify them."
        )
    rules = vars(Protocol()).items()
    if foreign := [
        k for k, v in rules if k not in SHARED_RULES.union(LABEL_RULES) and getattr(result.protocol, k) != v
    ]:
        raise InputError(
            f"pycocotools has no rule like {', '.join(foreign)}, so it cannot verify this protocol.\n"
            "Verify under coco. `deteval explain` accounts for the gap between the two."
        )
    clean = truth_as_coco(result.inputs.truth), predictions_as_coco(result.inputs.predictions)
    is_plain = all(name in SHARED_OPTIONS or value in (None, "coco", "xywh") for name, value in options.items())
    given = _parsed(truth, predictions) if is_plain else None
    subsets = {name for name in ("classes", "image_ids") if options.get(name) is not None}
    first = _run(copy.deepcopy(given or clean), result, subsets, as_users_do=True, is_clean=not given)
    columns = {
        "metric": list(result.metrics),
        "deteval": result.metrics.values(),
        "pycocotools": first.metrics.values(),
    }
    if first.equals(result):
        return Verification("identical", (), Table(columns), version("pycocotools"), bool(given), result)

    causes = tuple(_causes(result, first, given))
    rescored = evaluate(*clean, protocol=result.protocol) if _is_rounded(result) else result
    second = _run(clean, result, set(), as_users_do=False, is_clean=True)
    table = Table({**columns, "pycocotools, mended": second.metrics.values()})
    is_explained = causes and second.equals(rescored)
    return Verification(
        "explained" if is_explained else "unexplained", causes, table, version("pycocotools"), bool(given), result
    )


def _parsed(*sources: Any) -> tuple[Any, Any] | None:
    """Both inputs as pycocotools takes them, or None if they are not COCO JSON or cannot be read again."""
    try:
        if any(isinstance(s, str | os.PathLike) and not Path(s).expanduser().is_file() for s in sources):
            return None
        files = [InputFile(source) if isinstance(source, str | os.PathLike) else None for source in sources]
        truth, found = (
            json.loads(file.read(0, file.size)) if file else source for file, source in zip(files, sources, strict=True)
        )
        return {"info": {}, **truth, "annotations": truth["annotations"]}, found["annotations"] if isinstance(
            found, Mapping
        ) else list(found)
    except (ValueError, TypeError, KeyError):
        return None


def _real_classes() -> tuple[Any, Any]:
    """From the package on disk, under a name of its own: a replacement may have taken `pycocotools`."""
    if OWN_COPY not in sys.modules:
        found = PathFinder.find_spec("pycocotools")
        spec = found and importlib.util.spec_from_file_location(OWN_COPY, found.origin)
        if spec is None:
            raise ModuleNotFoundError("Install pycocotools to verify against it.", name="pycocotools")
        sys.modules[OWN_COPY] = importlib.util.module_from_spec(spec)
    return importlib.import_module(f"{OWN_COPY}.coco").COCO, importlib.import_module(f"{OWN_COPY}.cocoeval").COCOeval


def _run(inputs: tuple[Any, Any], result: Result, subsets: set[str], *, as_users_do: bool, is_clean: bool) -> Run:
    (truth, found), (COCO, COCOeval) = inputs, _real_classes()
    protocol, metrics, areas = result.protocol, metrics_of(result.protocol), result.inputs.predictions.area
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            index = COCO()
            index.dataset = truth
            index.createIndex()
            run = COCOeval(
                index, index.loadRes(found) if found or as_users_do else COCO(), protocol.geometry_type.iou_type
            )
            if is_clean and areas is not None:  # the boxes that gave a mask its size range were not kept
                for record, area in zip(found, areas.tolist(), strict=True):
                    record["area"] = area
            _set_parameters(run.params, result, subsets, pool_every_class=not as_users_do)
            if _pools_poses(protocol) and not as_users_do:
                _measure_pooled_poses(run)
            run.evaluate()
            run.accumulate()
            if as_users_do and _can_summarize(protocol):
                run.summarize()
    except Exception as error:  # whatever it raises is the finding
        return Run(dict.fromkeys(result.metrics, math.nan), {}, f"{type(error).__name__}: {error}")

    def mean(metric: Any) -> float:
        values = run.eval[metric.kind][..., metric.subset, (protocol.caps or (protocol.cap,)).index(metric.cap)]
        values = values if metric.iou is None else values[np.abs(run.params.iouThrs - metric.iou) < 1e-9]
        return float(values[values > -1].mean()) if (values > -1).any() else -1

    values = run.stats.tolist() if len(run.stats) else map(mean, metrics)
    return Run(
        {metric.name: math.nan if value == -1 else value for metric, value in zip(metrics, values, strict=True)},
        {name: np.where(run.eval["recall"][0] == -1, np.nan, run.eval[name]) for name in ARRAYS},
    )


def _usual_rules(protocol: Protocol) -> Mapping[str, Any]:
    return vars(Protocol().replace(geometry=protocol.geometry))


def _can_summarize(protocol: Protocol) -> bool:
    usual = _usual_rules(protocol)
    names, usual_names = ([size.name for size in sizes] for sizes in (protocol.size_ranges, usual["size_ranges"]))
    return len(protocol.caps) == len(usual["caps"]) and names == usual_names


def _pools_poses(protocol: Protocol) -> bool:
    return protocol.class_agnostic and protocol.geometry_type.measures_distance


def _measure_pooled_poses(run: Any) -> None:
    """Its `computeOks` looks for the pooled category, -1, under which it files nothing."""
    measure = run.computeOks

    def pooled(image: Any, category: int) -> Any:
        for listed in run._gts, run._dts:
            listed[image, category] = [each for own in run.params.catIds for each in listed[image, own]]
        return measure(image, category)

    run.computeOks = pooled


def _set_parameters(params: Any, result: Result, subsets: set[str], pool_every_class: bool) -> None:
    protocol, (truth, predictions) = result.protocol, result.inputs
    params.iouThrs, params.recThrs = np.array(protocol.iou_thresholds), np.array(protocol.recall_grid)
    params.areaRngLbl = [size.name for size in protocol.size_ranges]
    params.areaRng = [[size.low, size.high] for size in protocol.size_ranges]
    params.maxDets = list(protocol.caps or [protocol.cap])
    params.useCats = int(not protocol.class_agnostic)
    if protocol.keypoint_sigmas:
        params.kpt_oks_sigmas = np.array(protocol.keypoint_sigmas)
    if "image_ids" in subsets:
        params.imgIds = truth.images.ids.tolist()
    if "classes" in subsets:
        params.catIds = truth.classes.ids.tolist()
    if protocol.class_agnostic and pool_every_class:
        params.catIds = predictions.classes.ids.tolist()


def _is_rounded(result: Result) -> bool:
    return result.protocol.geometry_type.needs_only_boxes and any(side.boxes.layout != "xywh" for side in result.inputs)


def _causes(result: Result, run: Run, given: tuple[Any, Any] | None) -> Iterator[str]:
    protocol = result.protocol
    if run.crash and not len(result.matches):
        yield f"pycocotools crashes on an empty list of predictions ({run.crash})."
    elif run.crash:
        yield (
            f"pycocotools crashed ({run.crash}). It needs a whole-number id, an area and iscrowd on every annotation, "
            f"numbers without quotes, and the truth's own ids in the predictions."
            f"{NEEDS.get(str(protocol.geometry_type.iou_type), '')}"
        )
    usual_cap = _usual_rules(protocol)["caps"][-1]
    if usual_cap not in protocol.caps and not run.crash and math.isnan(run.metrics["mAP"]):
        yield f"pycocotools looks for a cap of exactly {usual_cap}, and prints -1 for mAP at any other."
    if _pools_poses(protocol):
        yield "pycocotools matches no pose when useCats is 0."
    if any(0 < abs(iou - threshold) < 1e-9 for iou in protocol.reported_ious for threshold in protocol.iou_thresholds):
        yield "pycocotools looks for thresholds of exactly 0.5 and 0.75, and one of these is off by a rounding error."
    for note in result.notes:
        if note.code in ID_NOTES:
            yield note.message
        if note.code == "unknown-class" and protocol.class_agnostic:
            yield "pycocotools drops predictions of classes that the truth does not list, even with useCats=0."
    if _is_rounded(result):
        yield "pycocotools takes only x, y, width and height, and converting to those rounds the boxes."
    if given:
        yield from _taken_literally(result, *given)


def _taken_literally(result: Result, truth: Any, found: Any) -> Iterator[str]:
    """The first place on each side where deteval joined or read an id or a flag, and pycocotools did not."""
    if not truth.get("images") or not truth.get("categories"):
        yield "pycocotools scores only the images and categories that the truth lists, and one list is empty."
    for records, boxes in zip((truth["annotations"], found), result.inputs, strict=True):
        read = {"image_id": boxes.images.ids[boxes.image], "category_id": boxes.classes.ids[boxes.label]}
        read |= {"iscrowd": boxes.crowd.astype(int)} if isinstance(boxes, GroundTruth) else {}
        for row, number in zip(Table(read), boxes.record_numbers().tolist(), strict=True):
            record = records[number - 1]
            if field := next((key for key in row if record.get(key, row[key]) != row[key]), None):
                yield (
                    f'{boxes.source}, record {number:,}: deteval takes the "{field}" {excerpt(record[field])} for '
                    f"{excerpt(row[field])}, and pycocotools does not."
                )
                break
