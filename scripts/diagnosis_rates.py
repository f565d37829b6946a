"""Measure how often the diagnosis stops on input that is read rightly, and how often it catches input that is not.

    python -m scripts.diagnosis_rates [--runs N] [--seed N] [--only PATTERN] [false-alarms] [detection] [real]

Each part prints a Markdown table; docs/diagnosis.md gives the method. `real` needs DETEVAL_DATASETS.
"""

import argparse
import os
import re
import tarfile
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import deteval
from deteval.engine.catalog import Catalog
from deteval.engine.protocol import PROTOCOLS
from tests.support import detectors
from tests.support.detectors import GOOD, MISTAKES, POOR, SCENES, suggested_options

IMAGES, CLASSES = (3, 10, 30, 100, 400), (1, 2, 3, 20, 80)
PROTOCOLS = [name for name, rules in PROTOCOLS.items() if rules.geometry == "box"]
WIDER = "80 classes against one"


def evaluate(truth: Any, predictions: Any, protocol: str = "coco", **options: Any) -> deteval.Result:
    truth = detectors.federated(truth) if protocol.startswith("lvis") else truth
    return deteval.evaluate(truth, predictions, protocol=protocol, **options)


def outcome(truth: Any, predictions: Any, **options: Any) -> tuple[str, dict[str, Any]]:
    """What `evaluate` does, and the options that it names."""
    try:
        notes = {note.code: note.message for note in evaluate(truth, predictions, **options).input_notes}
    except deteval.InputError as error:
        return "stopped", suggested_options(str(error))
    if "misread" in notes:
        return "noted", suggested_options(notes["misread"])
    return "unrelated" if "unrelated-predictions" in notes else "silent", {}


def table(header: list[str], rows: list[list[Any]]) -> str:
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def false_alarms(runs: int, seed: int, only: str) -> str:
    rows = []
    for number, name in enumerate([*GOOD, *POOR, WIDER]):
        if not re.search(only, name):
            continue
        counts: Counter[str] = Counter()
        for run in range(runs):
            rng = np.random.default_rng([seed, number, run])
            scene, images = rng.choice(SCENES), rng.choice(IMAGES)
            if name == WIDER:
                quality = {"recall": rng.uniform(0.2, 1), "confusion": rng.uniform(0, 0.6)}
                truth, found = detectors.eighty_classes_against_one(rng, scene, images, **quality)
            else:
                truth = detectors.simulated_truth(rng, scene, images, rng.choice(CLASSES))
                found = (GOOD | POOR)[name](rng, truth)
            counts[outcome(truth, found, protocol=rng.choice(PROTOCOLS))[0]] += 1
        rows.append([name, runs, counts["stopped"], counts["noted"], counts["unrelated"]])
    return table(["Detector, read rightly", "Runs", "Stopped", "`misread` note", "`unrelated-predictions` note"], rows)


def caught(truth: Any, found: Any, mistake: str, **options: Any) -> str | None:
    """What becomes of a mistake, or None if it costs under a tenth of the score. The named options must mend it."""
    right = evaluate(truth, found, **options, class_map="id").metrics["mAP"]
    wrong = MISTAKES[mistake](found, truth)
    if mistake != "image ids one too low":
        as_it_is = {"box_format": "xywh", "truth_box_format": truth.boxes.layout, "box_scale": 1, "class_map": "id"}
        if not evaluate(truth, wrong, **options, **as_it_is, image_map="id").metrics["mAP"] < 0.9 * right:
            return None
    what, named = outcome(truth, wrong, **options)
    try:
        is_mended = named and evaluate(truth, wrong, **options, **named).metrics["mAP"] >= 0.9 * right
    except deteval.InputError:
        is_mended = False
    return what if is_mended else "silent" if what == "silent" else "other"


def detection(runs: int, seed: int, only: str) -> str:
    rows = []
    for number, mistake in enumerate(MISTAKES):
        if not re.search(only, mistake):
            continue
        cells = []
        for quality, detector in enumerate(GOOD.values()):
            counts: Counter[str | None] = Counter()
            for run in range(runs):
                rng = np.random.default_rng([seed, number, quality, run])
                truth = detectors.simulated_truth(rng, rng.choice(SCENES), rng.choice(IMAGES[2:]), rng.choice(CLASSES))
                counts[caught(truth, detector(rng, truth), mistake, protocol=rng.choice(PROTOCOLS))] += 1
            total = runs - counts[None]
            cells.append(
                " / ".join(f"{100 * counts[what] / total:.0f}" for what in ("stopped", "noted", "other", "silent"))
            )
        rows.append([mistake, *cells])
    return table(["Mistake", *(f"{name.capitalize()} detector" for name in GOOD)], rows)


def real_sets(folder: Path, scratch: Path) -> Iterator[tuple[str, Any, Any, dict[str, Any]]]:
    def pair(name: str, truth: str, found: str, **options: Any) -> tuple[str, Any, Any, dict[str, Any]]:
        return name, folder / name / truth, folder / name / found, options

    yield pair("coco-val2014-fake100", "instances_val2014_100.json", "instances_val2014_fakebbox100_results.json")
    yield pair("coco128-yolov5s", "instances_train2017.json", "yolov5s_predictions.json", class_map="position")
    yield pair("roboflow-medwaste-detectron2", "_annotations.coco.json", "coco_instances_results.json")
    yield pair("cartucho-85", "ground-truth", "detection-results", box_format="xyxy", truth_box_format="xyxy")
    yield pair("padilla-7img", "groundtruths", "detections", box_format="xywh", truth_box_format="xywh")
    yield pair("padilla-toy-cats", "gts_vocpascal_format", "dets_classname_abs_xywh", box_format="xywh")
    names = folder / "voc100-multiformat" / "voc.names"
    yield pair("voc100-multiformat", "gts/pascalvoc_format", "dets/abs_xywh", box_format="xywh", names=names)
    with tarfile.open(folder / "voc2007-test-yolov2" / "Annotations.tar.gz") as archive:
        archive.extractall(scratch, filter="data")
    yield "voc2007-test-yolov2", next(scratch.rglob("*.xml")).parent, folder / "voc2007-test-yolov2" / "results", {}


def as_numbered_xywh(truth: Any, found: Any) -> tuple[Any, Any]:
    """Joined inputs as plain COCO holds them, so that every mistake can be made and no question is settled."""
    found = found.take(found.label < len(truth.classes))
    is_numbered = truth.classes.ids.dtype != object
    classes = Catalog(truth.classes.ids if is_numbered else np.arange(1, len(truth.classes) + 1))
    width, height = truth.images.image_sizes().T
    images = Catalog(np.arange(1, len(truth.images) + 1), None, {"width": width, "height": height})
    truth = replace(truth, images=images, classes=classes, applied_options={}, lists_every_image=True)
    found = replace(found, images=replace(images), classes=classes, applied_options={}, notes=())
    return truth, detectors.with_values(found, found.boxes.xywh())


def real(runs: int, seed: int, only: str) -> str:
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for name, *sources, options in real_sets(Path(os.environ["DETEVAL_DATASETS"]), Path(scratch)):
            if not re.search(only, name):
                continue
            truth, found = as_numbered_xywh(*deteval.evaluate(*sources, **options).inputs)
            rng, alarms = np.random.default_rng(seed), Counter([outcome(truth, found)[0]])
            for _ in range(runs):  # some of its images, with the detector made worse
                images = truth.images.take(np.sort(rng.permutation(len(truth.images))[: rng.choice(IMAGES)]))
                part = found.on_images(images)
                jitter = rng.normal(0, rng.choice([0, 0.1, 0.3]), (len(part), 4)) * np.tile(part.boxes.sides(), 2)
                part = detectors.with_values(part, part.boxes.values + jitter)
                part = replace(part, score=rng.random(len(part))) if rng.random() < 0.5 else part
                alarms[outcome(truth.on_images(images), part, protocol=rng.choice(PROTOCOLS))[0]] += 1
            for label in np.unique(truth.label):
                alarms[outcome(truth.of_classes(truth.classes.take(np.array([label]))), found)[0]] += 1
            has_sizes = not np.isnan(truth.images.image_sizes()).any()
            possible = [
                each for each in MISTAKES if has_sizes or not re.match("normalised|stretched|letterboxed", each)
            ]
            counts = Counter(caught(truth, found, mistake) for mistake in possible)
            fates = " / ".join(str(counts[what]) for what in ("stopped", "noted", "other", "silent"))
            rows.append([name, alarms.total(), alarms["stopped"], alarms["noted"], fates])
    return table(["Data set", "Runs read rightly", "Stopped", "`misread` note", "Mistakes"], rows)


PARTS = {"false-alarms": (false_alarms, 300), "detection": (detection, 25), "real": (real, 50)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--runs", type=int, help="for each row or cell")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", default="", help="measure only the rows whose name has this pattern")
    arguments = parser.parse_args()
    for part in arguments.parts or PARTS:
        measure, runs = PARTS[part]
        print(measure(arguments.runs or runs, arguments.seed, arguments.only), end="\n\n", flush=True)
