"""AUC and AP beside scors, rapidstats and scikit-learn, and the cost of choosing a detector's cut-offs."""

import re
import sys
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import numpy as np

from benchmarks import WORK_FOLDER
from benchmarks.harness import duration, race, table
from benchmarks.workloads import workload
from deteval._system.files import replacing

MANY, FEW, CALLS = 10_000_000, 1_000, 100
FUNCTIONS = {
    "deteval": ("deteval.binary", "roc_auc", "average_precision"),
    "scors": ("scors", "roc_auc", "average_precision"),
    "rapidstats": ("rapidstats.metrics", "roc_auc", "average_precision"),
    "scikit-learn": ("sklearn.metrics", "roc_auc_score", "average_precision_score"),
}
PEERS = list(FUNCTIONS)[1:]


def scores_file(rows: int) -> Path:
    """30% positives, whose normally distributed scores lie one deviation above the negatives'."""
    path = WORK_FOLDER / f"binary-{rows}.npz"
    if not path.exists():
        rng = np.random.default_rng(0)
        labels = rng.random(rows) < 0.3
        with replacing(path) as draft:
            np.savez(draft, labels=labels, scores=rng.normal(size=rows) + labels)
    return path


def _memory_mb(field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def _area(library: str, metric: str, rows: int):
    module, *names = FUNCTIONS[library]
    function = getattr(import_module(module), names[metric == "AP"])
    with np.load(scores_file(rows)) as saved:
        labels, scores = saved["labels"], saved["scores"]
    function(labels[:FEW], scores[:FEW])  # so that no late import is timed
    resident = _memory_mb("VmRSS")

    def job():
        values = [function(labels, scores) for _ in range(CALLS if rows == FEW else 1)]
        return float(values[0]), _memory_mb("VmHWM") - resident

    return job


def with_deteval(*arguments):
    return _area("deteval", *arguments)


def with_scors(*arguments):
    return _area("scors", *arguments)


def with_rapidstats(*arguments):
    return _area("rapidstats", *arguments)


def with_sklearn(*arguments):
    return _area("scikit-learn", *arguments)


def evaluate_loaded(truth, predictions):
    import deteval

    truth = deteval.load_truth(truth)
    predictions = deteval.load_predictions(predictions, truth)
    return lambda: deteval.evaluate(truth, predictions).metrics["mAP"]


def choose_cutoffs(truth, predictions, **target):
    import deteval
    from deteval.analysis.thresholds import choose_thresholds

    result = deteval.evaluate(truth, predictions)
    return lambda: choose_thresholds(result, **target).overall["F1"]


def choose_low_cutoffs(truth, predictions):
    return choose_cutoffs(truth, predictions, recall=0.99)


def _area_rows(metric: str, rows: int, rounds: int) -> tuple[list[str], list[str]]:
    scores_file(rows)
    contenders = dict(zip(FUNCTIONS, (with_deteval, with_scors, with_rapidstats, with_sklearn), strict=True))
    if rows == MANY:  # scikit-learn is several times behind the others here, so one run places it
        measured = race({"scikit-learn": contenders.pop("scikit-learn")}, metric, rows, rounds=1)
        measured |= race(contenders, metric, rows, rounds=rounds)
    else:
        measured = race(contenders, metric, rows, rounds=rounds)
    ours = measured["deteval"]
    for name in PEERS:
        if abs(measured[name].value[0] - ours.value[0]) > 1e-9:
            sys.exit(f"{metric} of {rows:,} scores: {name} gives {measured[name].value[0]}, deteval {ours.value[0]}")
    calls, title = CALLS if rows == FEW else 1, f"{metric}, {rows:,} scores"
    peers = [f"{duration(measured[n].seconds / calls)} ({measured[n].seconds / ours.seconds:.1f}x)" for n in PEERS]
    memory = [f"{measured[name].value[1]:,.0f} MB" for name in FUNCTIONS]
    return [title, duration(ours.seconds / calls), *peers], [title, *memory]


def run(rounds: int) -> str:
    times, memory = zip(*(_area_rows(m, rows, rounds) for rows in (MANY, FEW) for m in ("AUC", "AP")), strict=True)
    steps = {"evaluate": evaluate_loaded, "best F1": choose_cutoffs, "recall 0.99": choose_low_cutoffs}
    detector = [
        [name, *(duration(each.seconds) for each in race(steps, *workload(name), rounds=rounds).values())]
        for name in ("coco", "dense")
    ]
    return "\n\n".join(
        [
            "Boolean labels, 30% of them positive, and distinct float64 scores, as NumPy arrays. Each figure is the "
            f"median over fresh processes, imports excluded: of one call on {MANY:,} scores (where scikit-learn runs "
            f"once), and of the mean of {CALLS} calls on {FEW:,}. In brackets is the time over deteval's. The values "
            f"agree to 1e-9. The peers are {', '.join(f'{name} {version(name)}' for name in PEERS)}.",
            table(["time", *FUNCTIONS], times),
            f"Peak resident memory over that before the call, for {9 * MANY // 10**6} MB of input:",
            table(["extra memory", *FUNCTIONS], memory[:2]),
            "`choose_thresholds` for every class, with intervals, beside evaluating input that is already loaded. "
            "A recall of 0.99 keeps nearly every detection, which costs the most:",
            table(["workload", *steps], detector),
        ]
    )
