"""Seeded, synthetic detection workloads, written as COCO JSON.

The shapes follow public benchmarks (image, class and box counts, long-tailed classes, polygons
in the ground truth, a detector's long tail of weak boxes). The boxes themselves are simulated.
"""

import json
from dataclasses import dataclass

import numpy as np

from benchmarks import WORK_FOLDER
from deteval._system.files import write_text

WIDTH, HEIGHT = 640, 480
SPELLINGS = ("indented", "other key order", "extra keys", "shuffled")


@dataclass(frozen=True)
class Shape:
    images: int
    classes: int
    objects: float  # mean ground-truth boxes per image
    detections: int  # boxes an image that the detector returns
    side: float = 60.0  # median box side, in pixels
    polygon_points: int = 0  # mean; box evaluation has to read past them
    rounded: bool = False  # as Ultralytics writes; otherwise float32 in full, as detectron2 does


SHAPES = {
    "tiny": Shape(128, 80, 7.3, 100, polygon_points=25),
    "coco": Shape(5000, 80, 7.3, 100, polygon_points=25),
    "yolo": Shape(5000, 80, 7.3, 150, polygon_points=25, rounded=True),
    "dense": Shape(3000, 1, 147, 300, side=28),
    "longtail": Shape(20000, 1203, 12.3, 300, rounded=True),
    "o365": Shape(80000, 365, 15.5, 100, rounded=True),
}


def random_boxes(rng: np.random.Generator, count: int, side: float) -> np.ndarray:
    size = side * np.exp(rng.normal(0, 0.9 if side > 40 else 0.25, count))
    aspect = np.exp(rng.normal(0, 0.35, count))
    w = np.clip(size * aspect, 2, WIDTH - 1)
    h = np.clip(size / aspect, 2, HEIGHT - 1)
    return np.stack([rng.random(count) * (WIDTH - w), rng.random(count) * (HEIGHT - h), w, h], 1)


def simulate(shape: Shape, seed: int, scale: float) -> tuple[dict, list[dict]]:
    rng = np.random.default_rng(seed)
    images = max(1, round(shape.images * scale))
    image_ids = rng.choice(images * 116, images, replace=False) + 1
    class_ids = np.sort(rng.choice(shape.classes * 9 // 8, shape.classes, replace=False) + 1)
    prior = 1 / np.arange(1, shape.classes + 1)
    prior /= prior.sum()

    spread = 1.2 if shape.classes > 1 else 12
    per_image = rng.poisson(rng.gamma(spread, shape.objects / spread, images))
    gt_image = np.repeat(np.arange(images), per_image)
    themes = rng.choice(shape.classes, (images, 12), p=prior)  # an image shows a few classes
    gt_class = themes[gt_image, np.minimum(rng.geometric(0.45, gt_image.size) - 1, 11)]
    gt_box = random_boxes(rng, gt_image.size, shape.side).round(2)
    gt_area = gt_box[:, 2] * gt_box[:, 3] * rng.uniform(0.4, 0.9, gt_image.size)
    crowd = rng.random(gt_image.size) < 0.012

    # Each object draws one good box and some weaker duplicates; background fills the quota.
    copies = (rng.random(gt_image.size) < 0.9) * (1 + rng.poisson(3, gt_image.size))
    source = np.repeat(np.arange(gt_image.size), copies)
    first = np.r_[True, source[1:] != source[:-1]]
    noise = np.where(first, rng.uniform(0.01, 0.11, source.size), rng.uniform(0.1, 0.35, source.size))
    near = gt_box[source] + rng.normal(0, 1, (source.size, 4)) * noise[:, None] * gt_box[source][:, [2, 3, 2, 3]]
    near[:, 2:] = np.maximum(near[:, 2:], 1)
    near_score = np.where(first, rng.beta(2.2, 1.5, source.size), rng.beta(0.7, 4, source.size))
    confused = rng.random(source.size) < np.where(first, 0.08, 0.3)
    near_class = np.where(confused, rng.choice(shape.classes, source.size, p=prior), gt_class[source])
    far_image = np.repeat(np.arange(images), shape.detections)

    dt_image = np.r_[gt_image[source], far_image]
    dt_class = np.r_[near_class, themes[far_image, np.minimum(rng.geometric(0.22, far_image.size) - 1, 11)]]
    dt_box = np.r_[near, random_boxes(rng, far_image.size, shape.side)].astype(np.float32).astype(float)
    dt_score = np.r_[near_score, rng.beta(0.5, 14, far_image.size)].clip(1e-3, 1).astype(np.float32).astype(float)
    if shape.rounded:
        dt_box, dt_score = dt_box.round(3), dt_score.round(5)
    order = np.lexsort((-dt_score, dt_image))
    rank = np.arange(order.size) - np.searchsorted(dt_image[order], dt_image[order])
    keep = order[rank < shape.detections]

    annotations = []
    for i in rng.permutation(gt_image.size).tolist():
        record = {}
        if shape.polygon_points:
            angle = np.sort(rng.random(3 + rng.poisson(shape.polygon_points - 3))) * 2 * np.pi
            x, y, w, h = gt_box[i]
            ring = np.stack([x + w * (1 + np.cos(angle)) / 2, y + h * (1 + np.sin(angle)) / 2], 1)
            record["segmentation"] = [ring.round(2).ravel().tolist()]
        record.update(
            area=float(gt_area[i]),
            iscrowd=int(crowd[i]),
            image_id=int(image_ids[gt_image[i]]),
            bbox=gt_box[i].tolist(),
            category_id=int(class_ids[gt_class[i]]),
            id=i + 1,
        )
        annotations.append(record)
    truth = {
        "info": {"description": "simulated"},
        "images": [
            {"file_name": f"{i:012d}.jpg", "height": HEIGHT, "width": WIDTH, "id": i} for i in image_ids.tolist()
        ],
        "annotations": annotations,
        "categories": [{"id": c, "name": f"class {c}", "supercategory": "thing"} for c in class_ids.tolist()],
    }
    columns = image_ids[dt_image[keep]], class_ids[dt_class[keep]], dt_box[keep], dt_score[keep]
    detections = [
        {"image_id": image, "category_id": label, "bbox": box, "score": score}
        for image, label, box, score in zip(*(column.tolist() for column in columns), strict=True)
    ]
    return truth, detections


def respell(truth: dict, detections: list[dict], spelling: str) -> tuple[str, str]:
    """The same data as another program might write it."""
    if spelling == "other key order":
        truth = {key: truth[key] for key in reversed(truth)}
        truth["annotations"] = [dict(sorted(record.items())) for record in truth["annotations"]]
        detections = [dict(reversed(record.items())) for record in detections]
    elif spelling == "extra keys":
        extra = {"segmentation": [], "model": {"name": "detector", "epoch": 12}}
        detections = [
            {"id": n, "file_name": f"{r['image_id']:012d}.jpg", **r, **extra} for n, r in enumerate(detections)
        ]
    elif spelling == "shuffled":
        detections = [detections[row] for row in np.random.default_rng(0).permutation(len(detections))]
    indent = 2 if spelling == "indented" else None
    return json.dumps(truth, indent=indent), json.dumps(detections, indent=indent)


def workload(name: str, spelling: str = "", seed: int = 0) -> tuple[str, str]:
    """The paths of a workload's truth and detections, which are written on first use."""
    folder = WORK_FOLDER / "-".join([name, *spelling.split(), str(seed)])
    paths = folder / "gt.json", folder / "dt.json"
    if not paths[1].exists():
        for path, text in zip(paths, respell(*simulate(SHAPES[name], seed, 1.0), spelling), strict=True):
            write_text(path, text)
    return str(paths[0]), str(paths[1])
