"""Every preset beside `coco`, LVIS beside the Rust evaluators, and `explain`."""

import importlib
import json
import os
from functools import partial
from importlib.metadata import version
from pathlib import Path

from benchmarks.harness import duration, in_turns, race, table

SHAPES = ("coco", "dense", "longtail")
NEGATIVES, NOT_EXHAUSTIVE = 12, 0.08  # classes checked and absent in an image; share of its classes left unfinished


def federated(name: str) -> tuple[str, str]:
    """A workload whose truth also has LVIS's lists and frequencies. Like LVIS, longtail gets no crowds."""
    import numpy as np

    from deteval._system.files import write_text

    plain, detections = importlib.import_module("benchmarks.workloads").workload(name)
    path = Path(plain).with_name("gt-federated.json")
    if not path.exists():
        truth, rng = json.loads(Path(plain).read_text()), np.random.default_rng(0)
        class_ids = np.array([category["id"] for category in truth["categories"]])
        prior = 1 / np.arange(1, len(class_ids) + 1)
        for place, category in enumerate(truth["categories"]):
            category["frequency"] = "fcr"[3 * place // len(class_ids)]
        present = {image["id"]: set() for image in truth["images"]}
        for row in truth["annotations"]:
            present[row["image_id"]].add(row["category_id"])
            if name == "longtail":
                del row["iscrowd"]
        checked = rng.choice(class_ids, (len(present), NEGATIVES), p=prior / prior.sum()).tolist()
        for image, classes in zip(truth["images"], checked, strict=True):
            own = present[image["id"]]
            image["neg_category_ids"] = sorted(set(classes) - own)
            image["not_exhaustive_category_ids"] = [id_ for id_ in sorted(own) if rng.random() < NOT_EXHAUSTIVE]
        write_text(path, json.dumps(truth))
    return str(path), detections


def deteval(truth, detections):
    import deteval

    return lambda: list(deteval.evaluate(truth, detections, protocol="lvis").metrics.values())


def _like_pycocotools(module, truth, detections):
    def job():
        index = module.COCO(truth)
        run = module.COCOeval(index, index.loadRes(detections), "bbox", lvis_style=True)
        run.run()
        return [float(value) for value in run.stats]

    return job


def hotcoco(*paths):
    return _like_pycocotools(importlib.import_module("hotcoco"), *paths)


def ultrafast(*paths):
    return _like_pycocotools(importlib.import_module("ultrafast_pycocotools"), *paths)


def vernier(truth, detections):
    from vernier.instance import CocoDataset, evaluate_bbox_grid

    rules = dict(parity_mode="strict", max_dets_per_image=300, use_cats=True, num_threads=len(os.sched_getaffinity(0)))

    def job():
        index = CocoDataset.from_lvis_json(Path(truth).read_bytes())
        grid = evaluate_bbox_grid(index, Path(detections).read_bytes(), **rules)
        return list(grid.accumulate([300]).summarize_lvis(index, [300]).stats)

    return job


PEERS = {"hotcoco": hotcoco, "ultrafast-pycocotools": ultrafast, "vernier": vernier}


def lvis_table(rounds: int) -> str:
    measured = race({"deteval": deteval, **PEERS}, *federated("longtail"), rounds=rounds)
    ours, rows = measured["deteval"], []
    for name, theirs in measured.items():
        gap = max(abs(a - b) for a, b in zip(ours.value, theirs.value, strict=True))
        if gap > 1e-12:  # some peers sum in another order
            raise SystemExit(f"LVIS: deteval and {name} differ by {gap}.")
        label = f"{name} {version(name)}" if name in PEERS else name
        rows.append(
            [label, duration(theirs.seconds), f"{theirs.peak_mb:,.0f} MB", f"{theirs.seconds / ours.seconds:.1f}x"]
        )
    return table(["LVIS rules on longtail", "time", "peak memory", "deteval's speed"], rows)


def _medians(jobs, rounds: int) -> dict[str, float]:
    return {name: each.seconds for name, each in in_turns(jobs, rounds).items()}


def _presets_on(shape: str, rounds: int) -> dict[str, float]:
    from deteval import evaluate, load_predictions, load_truth
    from deteval.engine.protocol import PROTOCOLS

    paths = federated(shape)
    truth = load_truth(paths[0])
    predictions = load_predictions(paths[1], truth)
    for_boxes = [name for name, preset in PROTOCOLS.items() if preset.geometry == "box"]
    return _medians({name: partial(evaluate, truth, predictions, protocol=name) for name in for_boxes}, rounds)


def _explain_on(shape: str, rounds: int) -> dict[str, float]:
    from deteval import evaluate, explain

    paths = federated(shape)
    jobs = {
        "`evaluate` under coco": partial(evaluate, *paths, protocol="coco"),
        "`explain`, ultralytics-legacy to coco": partial(explain, *paths, from_="ultralytics-legacy", to="coco"),
        "`explain`, every preset": partial(explain, *paths),
    }
    return _medians(jobs, rounds)


def _ratio_table(title: str, columns: dict[str, dict[str, float]]) -> str:
    """Each time, and its ratio to the first in its column."""
    names = list(next(iter(columns.values())))
    rows = [
        [name, *(f"{duration(times[name])} ({times[name] / times[names[0]]:.2f}x)" for times in columns.values())]
        for name in names
    ]
    return table([title, *columns], rows)


def presets_table(rounds: int) -> str:
    return _ratio_table("on loaded boxes", {shape: _presets_on(shape, rounds) for shape in SHAPES})


def explain_table(rounds: int) -> str:
    return _ratio_table("from the files", {shape: _explain_on(shape, rounds) for shape in ("tiny", "coco")})


def run(rounds: int) -> str:
    return "\n\n".join(
        [
            "Each truth is given LVIS's lists and frequencies, so that every preset for boxes can score it. They are "
            "timed on loaded boxes, since reading costs them all the same. Times are medians, taken in turns.",
            presets_table(rounds),
            explain_table(rounds),
            "From the two files to LVIS's 13 numbers, which agree to 1e-12. Each run has a fresh process, and "
            "imports are not timed.",
            lvis_table(rounds),
        ]
    )
