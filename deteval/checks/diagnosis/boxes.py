"""Other ways to read the boxes: another format on either side, or another scale."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from deteval._system.arrays import Floats
from deteval.checks.diagnosis.sample import LIKELY, MIN_SHARE, Sample
from deteval.engine.data import LabelledBoxes
from deteval.geometry.boxes import BOX_FORMATS, Boxes, are_fractions, to_boxes
from deteval.loaders.box_scales import RESIZINGS, box_scale_of

SQUARES = (100, 224, 256, 300, 320, 384, 416, 448, 480, 512, 576, 608, 640, 704, 768, 800, 896, 960, 1000, 1024, 1280)
FRAMES = (*((side, side) for side in (*SQUARES, 1536)), (640, 480), (1280, 720), (1920, 1080), (1000, 600), (1333, 800))
SCALED_FORMATS = ("xywh", "xyxy", "cxcywh", "yxyx")
GROWTHS = (0.5, 0.7, 1.4, 2.0)
MIN_TO_FIT = 6  # detections, for a scale that is estimated from them
MAX_PAIRS = 600
FOR_SCREENING, FINALISTS = 120, 4  # the size of a sample that picks so many scales to try on the whole
NEARLY_AS_GOOD = 0.97  # a plainer interpretation that comes this close to the best is the one to name


class Interpretation(NamedTuple):
    """The options that read a sample in another way, and the sample so read."""

    options: dict[str, Any]
    sample: Sample


def best_interpretation(given: Sample, *, with_scales: bool = True) -> Interpretation:
    """The interpretation with the most hits, which may be the given one."""
    interpretations = [Interpretation({}, given), *(_formats(given) if given.geometry.needs_only_boxes else ())]
    best = max(interpretation.sample.hits[1] for interpretation in interpretations)
    totals = np.array([interpretation.sample.hits.sum() for interpretation in interpretations])
    scaled: list[tuple[dict[str, Any], Boxes]] = []
    if with_scales and not given.geometry.is_raster and 2 * best < len(given):
        for options, sample in interpretations:
            if options.keys() <= {"box_format"} and options.get("box_format", "xywh") in SCALED_FORMATS:
                scaled += ((options | {"box_scale": scale}, boxes) for scale, boxes in _scales(sample))
        totals = np.append(totals, given.total_hits([boxes for _, boxes in scaled]))
    chosen = int(np.argmax(totals >= NEARLY_AS_GOOD * totals.max()))
    if chosen < len(interpretations):
        return interpretations[chosen]
    options, boxes = scaled[chosen - len(interpretations)]
    return Interpretation(options, given.with_boxes(boxes))


def evidence_for(interpretation: Interpretation, given: Sample) -> float:
    """In bits: the less of that against the given interpretation, and that against chance."""
    sample = interpretation.sample
    if sample.hits[0] < max(MIN_SHARE, given.hits[0] / max(len(given), 1)) * len(sample):
        return 0.0
    if "image_map" not in interpretation.options and sample.hits.sum() <= _hits_if_resized(given):
        return 0.0
    bits = sample.bits_beyond(given)
    were_fractions = [are_fractions(side.boxes.values) for side in (given.truth, given.predictions)]
    if bits < LIKELY or were_fractions[0] != were_fractions[1]:  # no detector, however poor, mistakes its unit
        return bits
    fits_well = 2 * sample.hits[1] >= len(sample) and "image_map" not in interpretation.options
    return min(bits, max(sample.bits_beyond_chance(), sample.bits_beyond_mirrors() if fits_well else 0))


def _hits_if_resized(given: Sample) -> int:
    """Boxes that are in the right place, but too large or too small, are the detector's fault and no misreading."""
    corners, sides = given.predictions.boxes.corners(), given.predictions.boxes.sides()
    centres = (corners[:, :2] + corners[:, 2:]) / 2
    return int(given.total_hits([Boxes(np.hstack([centres, sides * by]), "cxcywh") for by in GROWTHS]).max())


def corners_on_both_sides(given: Sample) -> Interpretation | None:
    """Two sides that are misread alike still match. They show it by leaving their images, where corners would not."""
    truth, found = given.truth.boxes, given.predictions.boxes
    if {truth.layout, found.layout} != {"xywh"} or not given.geometry.needs_only_boxes:
        return None
    sizes = given.sizes[given.truth.image]
    as_corners = given.with_boxes(Boxes(found.values, "xyxy"), Boxes(truth.values, "xyxy"))
    outside = np.count_nonzero(_leave_images(truth, sizes))
    fits = (as_corners.truth.boxes.sides() >= 0).all() and (truth.values[:, 2:] <= sizes + 2).all()
    if fits and outside >= max(10, len(truth) / 4) and _is_plausible(as_corners.predictions.boxes):
        return Interpretation({"box_format": "xyxy", "truth_box_format": "xyxy"}, as_corners)
    return None


def _formats(given: Sample) -> Iterator[Interpretation]:
    sizes = given.sizes[given.predictions.image]
    as_read = given.predictions.with_boxes(given.scale.undo(given.predictions.boxes, sizes))
    for name, boxes in _reformatted(as_read, given.truth, given.sizes):
        yield Interpretation({"box_format": name}, given.with_boxes(predicted=given.scale.apply(boxes, sizes)))
    for name, boxes in _reformatted(given.truth, as_read, given.sizes):
        yield Interpretation({"truth_box_format": name}, given.with_boxes(true=boxes))


def _reformatted(side: LabelledBoxes, other: LabelledBoxes, sizes: Floats) -> Iterator[tuple[str, Boxes]]:
    may_be_normalised = are_fractions(side.boxes.values) and not np.isnan(sizes).any()
    for name, box_format in BOX_FORMATS.items():
        if name != side.boxes.layout and (may_be_normalised or not box_format.is_normalised):
            boxes = to_boxes(side.boxes.values, name, sizes[side.image])
            if _is_plausible(boxes) and not (name == other.boxes.layout and _spoils_corners(side, other, boxes, sizes)):
                yield name, boxes


def _spoils_corners(side: LabelledBoxes, other: LabelledBoxes, reread: Boxes, sizes: Floats) -> bool:
    """Where both sides hold corners, misreading the sound one as well makes larger boxes, which match even better."""
    if side.boxes.layout != "xyxy" or not all(
        _is_plausible(Boxes(each.boxes.values, "xyxy")) for each in (side, other)
    ):
        return False
    return bool(np.isnan(sizes).all() or _leave_images(reread, sizes[side.image]).mean() > 0.05)


def _leave_images(boxes: Boxes, sizes: Floats) -> NDArray[np.bool_]:
    is_beyond = boxes.corners()[:, 2:] > 1.1 * sizes
    return is_beyond[:, 0] | is_beyond[:, 1]


def _is_plausible(boxes: Boxes) -> bool:
    return bool((boxes.sides() >= 0).all(axis=1).mean() >= 0.95)


def _scales(sample: Sample) -> Iterator[tuple[Any, Boxes]]:
    boxes, sizes = sample.predictions.boxes, sample.sizes[sample.predictions.image]
    scales: list[Any] = [2, 0.5, 4, 0.25]
    if not np.isnan(sizes).any():
        reach = _quantile(boxes.corners()[:, 2:].max(axis=1), 0.95)
        frames = [frame for frame in FRAMES if 0.55 * frame[0] <= reach <= 1.1 * frame[0]]
        sides = [str(width) if width == height else f"{width}x{height}" for width, height in frames]
        sides += ["1"] * (not sample.geometry.needs_only_boxes and are_fractions(boxes.values))  # no box_format says so
        scales += [f"{resizing}:{side}" for resizing in RESIZINGS for side in sides]
    if len(sample) > 2 * FOR_SCREENING:
        few = Sample.of(sample.truth, sample.predictions, FOR_SCREENING)
        best = np.argsort(-few.total_hits(_rescaled(few, scales)), kind="stable")[:FINALISTS]
        scales = [scales[index] for index in sorted(best)]
    scales += _fitted_scale(sample)
    return zip(scales, _rescaled(sample, scales), strict=True)


def _rescaled(sample: Sample, scales: list[Any]) -> list[Boxes]:
    sizes = sample.sizes[sample.predictions.image]
    return [box_scale_of(scale).apply(sample.predictions.boxes, sizes) for scale in scales]


def _fitted_scale(sample: Sample) -> Iterator[Any]:
    """The factors that most pairs of a detection and an object of its image vote for, by place and by size alike."""
    are_together = sample.predictions.image[:MAX_PAIRS, None] == sample.truth.image[: 10 * MAX_PAIRS]
    found, objects = np.divmod(np.flatnonzero(are_together), are_together.shape[1])
    ours, theirs = sample.predictions.boxes.corners()[found], sample.truth.boxes.corners()[objects]
    by_place = np.log((theirs[:, :2] + theirs[:, 2:]) / (ours[:, :2] + ours[:, 2:]))
    by_size = np.log((theirs[:, 2:] - theirs[:, :2]) / (ours[:, 2:] - ours[:, :2]))
    votes = by_place[(np.abs(by_place - by_size) < 0.15).all(axis=1)][:MAX_PAIRS]
    are_close = (np.abs(votes[:, None, 0] - votes[:, 0]) < 0.04) & (np.abs(votes[:, None, 1] - votes[:, 1]) < 0.04)
    support = np.count_nonzero(are_close, axis=1)
    if support.max(initial=0) < MIN_TO_FIT:
        return
    x, y = np.exp([_quantile(axis, 0.5) for axis in votes[are_close[support.argmax()]].T]).tolist()
    if max(abs(x - 1), abs(y - 1)) > 0.05 and 1e-6 < min(x, y) <= max(x, y) < 1e6:
        yield _rounded((x + y) / 2) if abs(x / y - 1) < 0.01 else (_rounded(x), _rounded(y))


def _quantile(values: Floats, share: float) -> float:
    """NumPy's own imports `numpy.ma`, which takes as long as the whole diagnosis."""
    return float(np.interp(share * (len(values) - 1), np.arange(len(values)), np.sort(values)))


def _rounded(factor: float) -> float:
    """A simple fraction if one is near, as it is for most pairs of image sizes."""
    simple = min((round(factor * parts) / parts for parts in range(1, 9)), key=lambda each: abs(each - factor))
    return float(f"{simple:.6g}" if abs(simple / factor - 1) < 0.004 else f"{factor:.4g}")
