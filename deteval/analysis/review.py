"""What to look at first: the images with the most errors, and the labels that are most likely wrong."""

import numpy as np

from deteval.analysis.outcomes import SAME_PLACE, USUAL_SCORE, Outcomes, box_columns, names_of
from deteval.analysis.reliability import are_probabilities
from deteval.engine.result import Result
from deteval.output.table import Table


def worst_images(result: Result, *, iou: float | None = None, score: float | None = USUAL_SCORE) -> Table:
    """Rank the images by their mistakes.

    Args:
        result: What `evaluate` or `Evaluator.compute` returned.
        iou: The IoU threshold: by default 0.5, or else the protocol's first. One that was not scored is matched now.
        score: The confidence threshold: detections that score below it are left out. None keeps all.

    Returns:
        A row for each image with a mistake: the most false positives and false negatives first, then the lowest F1.

    Raises:
        InputError: `iou` was not scored and the result has no boxes.

    >>> import deteval
    >>> result = deteval.evaluate("fixtures/example/truth.json", "fixtures/example/predictions.json")
    >>> len(worst_images(result))
    10
    """
    outcomes = Outcomes(result, iou, score)
    matches, images = outcomes.matches, outcomes.matches.images
    objects, hits, false_positives = (
        np.bincount(image, minlength=len(images))
        for image in (
            matches.objects.image[outcomes.is_counted],
            matches.detections.image[outcomes.hit],
            matches.detections.image[outcomes.false_positive],
        )
    )
    mistakes = false_positives + objects - hits
    f1 = 2 * hits / np.maximum(2 * hits + mistakes, 1)
    columns = {
        "mistakes": mistakes,
        "objects": objects,
        "TP": hits,
        "FP": false_positives,
        "FN": objects - hits,
        "F1": f1,
    }
    table = Table({"image_id": images.ids, "image": names_of(images), **columns})
    return table.take(np.lexsort((f1, -mistakes))[: np.count_nonzero(mistakes)])


def label_errors(result: Result, *, iou: float | None = None, score: float | None = USUAL_SCORE) -> Table:
    """Find likely errors in the ground truth: confident false positives that lie on no label, or on another class's.

    Args:
        result: What `evaluate` or `Evaluator.compute` returned.
        iou: The IoU threshold: by default 0.5, or else the protocol's first. One that was not scored is matched now.
        score: The confidence threshold: detections that score below it are left out. None keeps all.

    Returns:
        A row for each, most suspicious first. Its `kind` is "missing label" or "wrong class"; `class` is the predicted
        class and `labelled_as` the true one. `suspicion` is the detection's score, discounted by the evidence for the
        label as it stands: the overlap with a label of the detection's class, or the score of a detection that agrees
        with the other class. `x`, `y`, `width` and `height` give the upright box around the detection. `detection_row`
        and `object_row` are rows of `result.inputs`, or -1.

    Raises:
        InputError: The result has no boxes, as from an `Evaluator` without `keep_boxes`.

    >>> import deteval
    >>> result = deteval.evaluate("fixtures/example/truth.json", "fixtures/example/predictions.json")
    >>> label_errors(result)["kind"][0]
    'missing label'
    """
    outcomes = Outcomes(result, iou, score)
    truth, predictions = result.inputs
    everything = np.ones(len(truth), bool)
    near = outcomes.nearest(outcomes.false_positive, everything)
    own_overlap, is_unexplained = near.own_overlap, ~outcomes.reaches(near.own_overlap)
    if truth.geometry.measures_distance:  # a poor pose of a labelled person has an OKS near 0, yet no label is missing
        of_boxes = outcomes.nearest(outcomes.false_positive, everything, as_boxes=True).own_overlap
        own_overlap, is_unexplained = np.maximum(own_overlap, of_boxes), is_unexplained & (of_boxes < SAME_PLACE)
    rows, other, own_overlap = near.rows[is_unexplained], near.other[is_unexplained], own_overlap[is_unexplained]
    is_relabelled = outcomes.reaches(near.other_overlap[is_unexplained]) & np.append(outcomes.is_counted, False)[other]
    objects = np.where(is_relabelled, other, -1)

    beliefs = predictions.score
    if not are_probabilities(beliefs):
        beliefs = np.sort(beliefs).searchsorted(beliefs, side="right") / len(beliefs)
    support = np.append(beliefs, 0)[np.append(Outcomes(result, iou, None).finder, -1)[objects]]
    suspicion = beliefs[rows] * (1 - np.where(is_relabelled, support, own_overlap))

    order = np.argsort(-suspicion, kind="stable")
    _, firsts = np.unique(np.where(is_relabelled, objects, -1 - rows)[order], return_index=True)
    order = order[np.sort(firsts)]  # one row for each object
    rows, objects = rows[order], objects[order]
    return Table(
        {
            "kind": np.where(objects >= 0, "wrong class", "missing label").astype(object),
            "suspicion": suspicion[order],
            **box_columns(predictions, rows),
            "score": predictions.score[rows],
            "labelled_as": np.append(names_of(truth.classes)[truth.label], [None])[objects],
            **dict(zip(("x", "y", "width", "height"), predictions.boxes.take(rows).xywh().T, strict=True)),
            "record": predictions.record_numbers()[rows],
            "object_record": np.append(truth.record_numbers(), [None])[objects],
            "detection_row": rows,
            "object_row": objects,
        }
    )
