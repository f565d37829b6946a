"""The bootstrap, the error breakdown and the confusion matrix, on results that are already evaluated."""

import importlib
import sys
from dataclasses import replace
from importlib.metadata import version

import numpy as np

from benchmarks.harness import duration, in_turns, race, table

RESAMPLES = {"coco": (500, 10), "dense": (100, 4), "longtail": (100, 2)}  # ours, and hotcoco's
METHOD = """Each library has evaluated two models on the same truth, untimed; the second model is the first with its \
boxes moved a little. A resample is one paired draw with all 12 metrics (deteval adds each class's AP). deteval's \
time is that of a whole `compare` call, set-up included, divided by its resamples; hotcoco's leaves its set-up out. \
The confusion matrix is timed on every detection, and from a score of 0.25. The libraries are checked to agree on \
the difference in mAP, on the mAP that the errors are measured from, and on the objects that the matrix holds. Their \
matrices pair boxes differently, and hotcoco's resamples drop an image's repeats."""


def _two_models(truth, detections):
    import deteval

    truth = deteval.load_truth(truth)
    first = deteval.load_predictions(detections, truth)
    moved = first.boxes.values + np.random.default_rng(0).normal(0, 0.5, (len(first), 4)) * [1, 1, 0, 0]
    return truth, first, first.with_boxes(replace(first.boxes, values=moved))


def _timed(call, rounds):
    """The median time, and the value."""
    seconds, _, value = in_turns({"call": call}, rounds, 3)["call"]
    return seconds, value


def deteval(name, truth, detections, rounds):
    from deteval import evaluate
    from deteval.analysis.breakdown import error_breakdown
    from deteval.analysis.compare import compare
    from deteval.analysis.confusion import confusion_matrix

    truth, *models = _two_models(truth, detections)
    a, b = (evaluate(truth, model) for model in models)
    resamples = RESAMPLES[name][0]

    def objects(score):
        return int(confusion_matrix(a, score=score).matrix[:-1].sum())

    def job():
        seconds, difference = _timed(lambda: compare(a, b, resamples=resamples).metrics["mAP"].value, rounds)
        return {
            "a paired resample": (seconds / resamples, difference),
            "error breakdown": _timed(lambda: error_breakdown(a).mean_ap, rounds),
            "confusion matrix": _timed(lambda: objects(None), rounds),
            "confusion matrix from 0.25": _timed(lambda: objects(0.25), rounds),
        }

    return job


def hotcoco(name, truth, detections, rounds):
    import hotcoco

    index = hotcoco.COCO(truth)

    def evaluated(model):
        rows = [model.images.ids[model.image], model.boxes.values, model.score, model.classes.ids[model.label]]
        run = hotcoco.COCOeval(index, index.loadRes(np.column_stack(rows)), "bbox")
        run.evaluate()
        return run

    a, b = map(evaluated, _two_models(truth, detections)[1:])
    resamples = RESAMPLES[name][1]

    def objects(score):
        return int(a.confusion_matrix(max_det=10_000, min_score=score)["matrix"][:-1].sum())

    def job():
        set_up, difference = _timed(lambda: hotcoco.compare(a, b)["deltas"]["AP"], rounds)
        seconds, _ = _timed(lambda: hotcoco.compare(a, b, n_bootstrap=resamples), rounds)
        return {
            "a paired resample": ((seconds - set_up) / resamples, difference),
            "error breakdown": _timed(lambda: a.tide_errors()["ap_base"], rounds),
            "confusion matrix": _timed(lambda: objects(None), rounds),
            "confusion matrix from 0.25": _timed(lambda: objects(0.25), rounds),
        }

    return job


def rows_of(name, rounds):
    paths = importlib.import_module("benchmarks.workloads").workload(name)
    ours, theirs = (
        each.value for each in race({"deteval": deteval, "hotcoco": hotcoco}, name, *paths, rounds, rounds=1).values()
    )
    for task, (seconds, value) in ours.items():
        their_seconds, their_value = theirs[task]
        if abs(value - their_value) > 1e-9:
            raise SystemExit(f"{name}, {task}: deteval has {value}, and hotcoco {their_value}.")
        row = [f"{name}: {task}", duration(seconds), duration(their_seconds), f"**{their_seconds / seconds:.1f}x**"]
        print(*row, sep=" | ", file=sys.stderr)
        yield row


def run(rounds: int) -> str:
    rows = [row for name in RESAMPLES for row in rows_of(name, rounds)]
    return table(["workload", "deteval", f"hotcoco {version('hotcoco')}", "speed"], rows) + "\n\n" + METHOD
