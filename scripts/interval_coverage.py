"""How often 95% intervals hold the true value, by simulation: python scripts/interval_coverage.py [SCENARIO ...]

Each trial draws a new test set and two detectors' output from one model of the world. The true values are those of
one very large set.
"""

import sys
from typing import NamedTuple

import numpy as np

import deteval
from deteval.analysis.compare import compare
from deteval.analysis.intervals import intervals
from deteval.engine.catalog import Catalog
from deteval.geometry.boxes import Boxes
from deteval.geometry.upright import UprightBoxes

RESAMPLES, POPULATION = 200, 100_000


class Scenario(NamedTuple):
    images: int
    classes: int
    trials: int
    frames: int = 1  # the images of a video, which share their difficulty
    groups: str | None = None
    gain: float = 0.3  # of the second detector's skill
    false: float = 3  # detections of nothing, in an image


SCENARIOS = {
    "500 images": Scenario(500, 10, 1000),
    "50 images": Scenario(50, 10, 600),
    "15 images": Scenario(15, 3, 600),
    "rare classes": Scenario(500, 200, 200),
    "rare classes, many false": Scenario(128, 80, 200, false=40),
    "equal models": Scenario(500, 40, 300, gain=0),
    "videos, as groups": Scenario(500, 10, 400, frames=20, groups="video"),
    "videos, as images": Scenario(500, 10, 200, frames=20),
}


def simulate(scenario, images, rng):
    """Two results. An image's objects share a difficulty, and the detectors share some of their luck."""
    video = np.arange(images) // scenario.frames
    prior = 1 / np.arange(1, scenario.classes + 1)
    prior /= prior.sum()

    def scatter(mean):
        image = np.arange(images, dtype=np.int32).repeat(rng.poisson(mean * rng.gamma(2, 0.5, images)))
        themes = rng.choice(scenario.classes, (images, 3), p=prior).astype(np.int32)
        boxes = np.hstack([rng.uniform(0, 600, (len(image), 2)), rng.uniform(20, 120, (len(image), 2))])
        return image, themes[image, rng.integers(3, size=len(image))], boxes

    image, label, boxes = scatter(3)
    catalogs = dict(images=Catalog(np.arange(images), None, {"video": video}), classes=Catalog(np.arange(len(prior))))
    none = np.zeros(len(image), bool)
    columns = dict(image=image, label=label, shapes=UprightBoxes(Boxes(boxes)), area=boxes[:, 2] * boxes[:, 3])
    truth = deteval.GroundTruth(**catalogs, **columns, crowd=none, flagged=none, source="simulated")
    ease = rng.normal(0, 0.7, images)[video[image]] + rng.normal(0, 0.7, len(image))

    def detect(skill):
        quality = ease + skill + rng.normal(0, 0.4, images)[video[image]] + rng.normal(0, 0.4, len(image))
        seen = quality > -1.2
        near = boxes + rng.normal(0, 1, boxes.shape) * (0.06 * np.exp(-0.4 * quality))[:, None] * boxes[:, [2, 3, 2, 3]]
        far_image, far_label, far = scatter(scenario.false)
        logits = np.r_[quality[seen] + rng.normal(0.5, 0.5, seen.sum()), rng.normal(-1, 1, len(far))]
        found = dict(image=np.r_[image[seen], far_image], label=np.r_[label[seen], far_label])
        found |= dict(shapes=UprightBoxes(Boxes(np.r_[near[seen], far])), score=1 / (1 + np.exp(-logits)))
        predictions = deteval.Predictions(**catalogs, **found, source="simulated")
        return deteval.evaluate(truth, predictions, size_ranges=None, caps=100, threads=1)

    return detect(0), detect(scenario.gain)


def holds(low, true, high):
    """For each interval that was given, whether it holds the true value."""
    low, true, high = np.atleast_1d(low, true, high)
    return ((low <= true) & (true <= high))[~np.isnan(low)].tolist()


def measure(scenario, trials):
    first, second = simulate(scenario, POPULATION, np.random.default_rng(0))
    true_map, true_ap = first.metrics["mAP"], first.per_class["AP"]
    gain = (second.metrics["mAP"] - true_map) * bool(scenario.gain)
    class_gain = (second.per_class["AP"] - true_ap) * bool(scenario.gain)
    seen = {"difference in mAP": [], "difference in a class's AP": [], "mAP": [], "a class's AP": []}
    alarms = []
    for trial in trials:
        a, b = simulate(scenario, scenario.images, np.random.default_rng([1, trial]))
        options = dict(resamples=RESAMPLES, seed=trial, groups=scenario.groups)
        paired, single = compare(a, b, **options), intervals(a, **options)
        classes = paired.per_class
        for found, more in zip(
            seen.values(),
            [
                holds(paired.metrics["mAP"].low, gain, paired.metrics["mAP"].high),
                holds(classes["low"], class_gain[classes["id"]], classes["high"]),
                holds(single.metrics["mAP"].low, true_map, single.metrics["mAP"].high),
                holds(single.per_class["low"], true_ap, single.per_class["high"]),
            ],
            strict=True,
        ):
            found += more
        alarms.append([paired.is_worse(margin=0), *((classes[p] < 0.05).any() for p in ("p_value", "p_adjusted"))])
    shares = {name: np.mean(found) for name, found in seen.items()}
    if not scenario.gain:
        shares |= zip(("gate fails", "some class differs", "after adjusting"), np.mean(alarms, axis=0), strict=True)
    return shares


if __name__ == "__main__":
    for name in sys.argv[1:] or SCENARIOS:
        trials = SCENARIOS[name].trials
        shares = ", ".join(f"{what} {share:.1%}" for what, share in measure(SCENARIOS[name], range(trials)).items())
        print(f"{name} ({trials} trials): {shares}", flush=True)
