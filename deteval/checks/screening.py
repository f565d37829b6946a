"""Quick checks that decide whether to run the slower diagnosis of misread input."""

import numpy as np

from deteval.engine.result import Result

TOP_RANKS = np.arange(3)
MIN_HIT_SHARE = 0.55  # of each class's best detections, which must be hits
MIN_MAP = 0.15  # the best detections may be large boxes, which match even when somewhat out of place
SPOT_CHECK_SIZE = 24  # boxes
PAIRS = 300  # of a detection and its object, whose angles are compared


def looks_misread(result: Result) -> bool:
    """Whether few confident detections match, unknown classes may be the missed ones, or the numbers look odd."""
    matches, curves = result.matches, result.curves
    objects = curves.objects[:, 0]
    if not len(matches) or not objects.any():
        return False
    starts = curves.ranking.starts[: len(objects) + 1]
    is_best = np.minimum(objects, starts[1:] - starts[:-1])[:, None] > TOP_RANKS
    rows = curves.ranking.rows[(starts[:-1, None] + TOP_RANKS)[is_best]]
    hits, false_positives = map(np.count_nonzero, matches.true_and_false_positives(result.cell(), rows))
    protocol = matches.protocol
    max_kept = protocol.cap * (1 if protocol.cap_scope == "class" else len(matches.images))
    max_recall = np.minimum(max_kept / objects[objects > 0], 1).mean()
    if hits <= MIN_HIT_SHARE * (hits + false_positives) or result.metrics["mAP"] < MIN_MAP * max_recall:
        return True
    if matches.label_count > len(objects) and not curves.hits(protocol.cap, 0)[objects > 0].any(axis=1).all():
        return True
    if not protocol.geometry_type.needs_only_boxes:
        return _angles_look_misread(result)
    # Corners that are read as sizes still match where objects are large, only less well.
    boxes = result.inputs.predictions.boxes
    values = boxes.values[:: len(boxes) // SPOT_CHECK_SIZE + 1]
    return (
        boxes.layout == "xywh" and len(boxes) >= SPOT_CHECK_SIZE // 2 and bool((values[:, 2:] >= values[:, :2]).all())
    )


def _angles_look_misread(result: Result) -> bool:
    true, found = (side.shapes for side in result.inputs)
    if not (true.has_angles or found.has_angles):
        return False
    partners = result.partners(result.cell()) if result.default_partners is None else result.default_partners
    rows = np.flatnonzero(partners >= 0)
    rows = rows[:: len(rows) // PAIRS + 1]
    return true.take(partners[rows]).fits_better_with_other_angles(found.take(rows))
