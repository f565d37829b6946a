"""Scenes for the analyses: fit for every preset, and easy to copy or to narrow."""

import numpy as np

from deteval.engine.protocol import PROTOCOLS
from tests.support.presets import BOX_PRESETS
from tests.support.scenes import random_scenes

PROTOCOLS = [
    *BOX_PRESETS.values(),
    PROTOCOLS["coco"].replace(name="tight-caps", caps=(1, 2)),
    PROTOCOLS["coco"].replace(name="agnostic", class_agnostic=True),
    PROTOCOLS["coco"].replace(name="two-words", iou_thresholds=np.linspace(0.3, 0.9, 19)),
]


def labelled_scenes(seed, **sizes):
    """Random scenes with LVIS's image labels and frequencies, and the results grouped by image."""
    truth, results = random_scenes(seed, **sizes)
    rng, classes = np.random.default_rng(seed), [category["id"] for category in truth["categories"]]
    for category, frequency in zip(truth["categories"], "rcf" * len(classes), strict=False):
        category["frequency"] = frequency
    for image in truth["images"]:
        present = {each["category_id"] for each in truth["annotations"] if each["image_id"] == image["id"]}
        image["neg_category_ids"] = [id_ for id_ in classes if id_ not in present and rng.random() < 0.6]
        image["not_exhaustive_category_ids"] = [id_ for id_ in sorted(present) if rng.random() < 0.2]
    return truth, sorted(results, key=lambda result: result["image_id"])


def repeated(truth, results, copies):
    """The data with `copies[id]` of each image, whose ids follow one another."""

    def copied(records, key):
        pairs = [(record[key] * 100 + copy, record) for record in records for copy in range(copies[record[key]])]
        return [record | {key: id_} for id_, record in sorted(pairs, key=lambda pair: pair[0])]

    annotations = [each | {"id": number} for number, each in enumerate(copied(truth["annotations"], "image_id"), 1)]
    images = [image | {"file_name": f"{image['id']}.jpg"} for image in copied(truth["images"], "id")]
    return truth | {"images": images, "annotations": annotations}, copied(results, "image_id")


def grid_truth(images, classes=2):
    """An object of each class in each image, side by side."""
    return {
        "images": [{"id": id_, "file_name": f"video{id_ % 8}/{id_}.jpg"} for id_ in range(1, images + 1)],
        "categories": [{"id": id_, "name": f"class {id_}"} for id_ in range(1, classes + 1)],
        "annotations": [
            {"id": image * classes + label, "image_id": image, "category_id": label, "bbox": [100 * label, 0, 50, 50]}
            for image in range(1, images + 1)
            for label in range(1, classes + 1)
        ],
    }


def finding(truth, is_found):
    """Perfect detections of the objects that `is_found` picks."""
    return [
        {key: each[key] for key in ("image_id", "category_id", "bbox")} | {"score": 1 - each["id"] / 10**5}
        for each in truth["annotations"]
        if is_found(each)
    ]
