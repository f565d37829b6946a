"""Spoil real labels, and count how many of the faults `label_errors` finds: python scripts/plant_label_errors.py

The data sets are those in $DETEVAL_DATASETS. Each trial deletes 2.5% of the labels, and gives another 2.5% a wrong
class. A fault is found if a row of the right kind and the original class lies on its box.
"""

import os
import tarfile
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from pycocotools.mask import iou

import deteval
from deteval.analysis.review import label_errors

SHARE, TRIALS = 0.025, 20


def data_sets(folder):
    coco, waste, voc = (
        folder / name for name in ("coco128-yolov5s", "roboflow-medwaste-detectron2", "voc2007-test-yolov2")
    )
    yield (
        "COCO128, YOLOv5s",
        deteval.evaluate(coco / "instances_train2017.json", coco / "yolov5s_predictions.json", class_map="position"),
    )
    yield (
        "medical waste, Faster R-CNN",
        deteval.evaluate(waste / "_annotations.coco.json", waste / "coco_instances_results.json"),
    )
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(voc / "Annotations.tar.gz") as archive:
        archive.extractall(scratch, filter="data")
        yield (
            "VOC2007 test, YOLOv2",
            deteval.evaluate(next(Path(scratch).rglob("*.xml")).parent, voc / "results", protocol="voc07"),
        )


def trial(result, rng):
    """For each fault, its place in the list or infinity; and the length of the list."""
    truth, predictions = result.inputs
    counted = np.flatnonzero(result.matches.is_counted())
    deleted, changed = rng.choice(counted, (2, round(SHARE * len(counted))), replace=False)
    labels, used = truth.label.copy(), np.unique(truth.label)
    labels[changed] = [rng.choice(used[used != label]) for label in labels[changed]]
    spoilt = replace(truth, label=labels).take(np.delete(np.arange(len(truth)), deleted))
    listed = label_errors(deteval.evaluate(spoilt, predictions, protocol=result.protocol))

    rows, boxes = listed["detection_row"], truth.boxes.xywh()
    listed_boxes = predictions.boxes.take(rows).xywh()

    def place(row, kind):
        alike = (predictions.image[rows] == truth.image[row]) & (predictions.label[rows] == truth.label[row])
        places = np.flatnonzero(alike)
        places = places[listed["kind"][places] == kind]
        on_it = places[iou(listed_boxes[places], boxes[[row]], [0])[:, 0] >= 0.5] if len(places) else places
        return on_it[0] if len(on_it) else np.inf

    return [
        [place(row, kind) for row in faults] for faults, kind in ((deleted, "missing label"), (changed, "wrong class"))
    ], len(listed)


if __name__ == "__main__":
    for name, result in data_sets(Path(os.environ["DETEVAL_DATASETS"])):
        places, lengths = zip(*(trial(result, np.random.default_rng(seed)) for seed in range(TRIALS)), strict=True)
        places = np.array(places)  # (trials, kinds, faults)
        faults, (deleted, changed) = places[0].size, np.isfinite(places).mean(axis=(0, 2))
        print(
            f"{name}: {faults} faults, {np.mean(lengths):.0f} rows; finds {deleted:.0%} of the deleted and "
            f"{changed:.0%} of the changed; {(places < faults).mean():.0%} of the first {faults} rows are faults"
        )
