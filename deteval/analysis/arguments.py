"""What every analysis is given: a result, an IoU threshold and a confidence threshold."""

import math
from collections.abc import Iterator

from deteval.binary.samples import number_in
from deteval.engine.result import Result
from deteval.exceptions import InputError
from deteval.geometry.base import geometry_named
from deteval.notes import Note

USUAL_SCORE = 0.25  # where a count of mistakes needs a confidence threshold and none is given


def checked(result: Result) -> Result:
    if not isinstance(result, Result):
        raise InputError(f"This needs the Result of evaluate() or compute(), not a {type(result).__name__}.")
    return result


def checked_iou_and_score(iou: float | None, score: float | None) -> tuple[float | None, float | None]:
    return (
        None if iou is None else number_in("iou", iou, 0, 1, closed="]"),
        None if score is None else number_in("score", score, -math.inf, math.inf),
    )


def score_notes(score: float | None, *results: Result) -> Iterator[Note]:
    """Say so if a confidence threshold leaves no detection, as one in percent does."""
    if score is not None:
        highest = max(result.matches.detections.score.max(initial=-math.inf) for result in results)
        if -math.inf < highest < score:
            yield Note("nothing-kept", f"No score reaches {score:g}; the highest is {highest:g}. Lower --score.")


def setting(geometry: str, iou: float, size: str = "all") -> str:
    """For a title, which has to say what was scored.

    >>> setting("mask", 0.5), setting("keypoints", 0.75, "large")
    ('mask IoU 0.5', 'OKS 0.75, size large')
    """
    return f"{geometry_named(geometry).overlap_name} {iou:g}" + ("" if size == "all" else f", size {size}")
