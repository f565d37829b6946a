"""Measure the diagnosis on rotated boxes, masks and keypoints, as `diagnosis_rates` does on upright boxes.

python -m scripts.shape_diagnosis_rates [--runs N] [--seed N]
"""

import argparse
from collections import Counter
from typing import Any

import numpy as np

import deteval
from scripts.diagnosis_rates import CLASSES, IMAGES, outcome, table
from tests.support.detectors import GOOD, MISTAKES, POOR, SCENES, simulated_truth
from tests.support.shape_detectors import ANGLE_MISTAKES, DIRECTIONS, SKILLS, shaped, simulated_angles

OF_IDS = ("class ids one too low", "classes by position", "image ids one too low")
OF_SCALE = ("halved", "letterboxed to 416")
CASES = [("rotated", mistake) for mistake in ANGLE_MISTAKES]
CASES += [
    (geometry, mistake)
    for geometry in ("rotated", "mask", "keypoints")
    for mistake in OF_IDS + OF_SCALE * (geometry != "mask")
]


def false_alarms(runs: int, seed: int) -> str:
    rows = []
    for number, geometry in enumerate(("rotated", "mask", "keypoints")):
        for kind, detectors in ("strong to weak", GOOD), ("poor or untrained", POOR):
            counts: Counter[str] = Counter()
            for run in range(runs):
                rng = np.random.default_rng([seed, number, len(detectors), run])
                truth = simulated_truth(rng, rng.choice(SCENES), rng.choice(IMAGES[:4]), rng.choice(CLASSES))
                found = detectors[rng.choice(list(detectors))](rng, truth)
                true, own = simulated_angles(rng, truth, found, rng.choice(list(DIRECTIONS)), rng.choice(list(SKILLS)))
                counts[outcome(shaped(truth, geometry, true, truth), shaped(found, geometry, own, truth))[0]] += 1
            rows.append([f"{geometry}, {kind}", runs, counts["stopped"], counts["noted"]])
    return table(["Detector, read rightly", "Runs", "Stopped", "`misread` note"], rows)


def caught(rng: np.random.Generator, geometry: str, mistake: str, quality: str) -> str | None:
    boxes = simulated_truth(rng, rng.choice(SCENES), rng.choice(IMAGES[2:4]), rng.choice(CLASSES))
    found = GOOD[quality](rng, boxes)
    true, own = simulated_angles(rng, boxes, found, rng.choice(["any", "any", "nearly upright", "alike"]), quality)
    truth, right = shaped(boxes, geometry, true, boxes), shaped(found, geometry, own, boxes)
    if mistake in ANGLE_MISTAKES:
        wrong = shaped(found, geometry, own * ANGLE_MISTAKES[mistake], boxes)
    elif mistake in OF_SCALE:
        wrong = shaped(MISTAKES[mistake](found, boxes), geometry, own, boxes)
    else:
        wrong = MISTAKES[mistake](right, boxes)
    as_it_is: dict[str, Any] = {"box_scale": 1, "class_map": "id", "image_map": "id"}
    as_it_is |= {"angles": "radians", "truth_angles": "radians"} if geometry == "rotated" else {}

    def mean_ap(predictions: Any, **options: Any) -> float:
        try:
            return deteval.evaluate(truth, predictions, **options).metrics["mAP"]
        except deteval.InputError:
            return 0

    enough = 0.9 * mean_ap(right, **as_it_is)
    if not mean_ap(wrong, **as_it_is) < enough:
        return None
    what, named = outcome(truth, wrong)
    return what if named and mean_ap(wrong, **named) >= enough else "silent" if what == "silent" else "other"


def detection(runs: int, seed: int) -> str:
    rows = []
    for number, (geometry, mistake) in enumerate(CASES):
        cells = []
        for rank, quality in enumerate(GOOD):
            seeds = ([seed, number, rank, run] for run in range(runs))
            counts = Counter(caught(np.random.default_rng(each), geometry, mistake, quality) for each in seeds)
            shares = (counts[what] / max(runs - counts[None], 1) for what in ("stopped", "noted", "other", "silent"))
            cells.append(" / ".join(f"{100 * share:.0f}" for share in shares))
        rows.append([f"{geometry}: {mistake}", *cells])
    return table(["Mistake", *(f"{name.capitalize()} detector" for name in GOOD)], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300, help="for false alarms; each mistake has a twelfth as many")
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    print(false_alarms(given.runs, given.seed), end="\n\n", flush=True)
    print(detection(given.runs // 12, given.seed))
