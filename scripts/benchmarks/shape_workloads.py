"""The coco workload with masks, rotated boxes or poses in place of its boxes."""

import json
from dataclasses import replace

import numpy as np
from pycocotools import mask as coco_mask

from benchmarks import WORK_FOLDER
from benchmarks.workloads import HEIGHT, SHAPES, WIDTH, simulate
from deteval._system.files import write_text

OUTLINE = np.linspace(0, 2 * np.pi, 24, endpoint=False)
KEYPOINTS = 17


def _coded(ring: list[float]) -> dict:
    runs = coco_mask.frPyObjects([ring], HEIGHT, WIDTH)[0]
    return {"size": runs["size"], "counts": runs["counts"].decode()}


def _masks(rng: np.random.Generator, truth: dict, detections: list[dict]) -> None:
    """Polygons in the truth, with run lengths for crowds; coded masks and their boxes in the results."""
    for record in truth["annotations"]:
        runs = _coded(record["segmentation"][0])
        record["area"] = float(coco_mask.area(runs))
        if record["iscrowd"]:
            changes = np.flatnonzero(np.diff(coco_mask.decode(runs).ravel(order="F"), prepend=0, append=2))
            record["segmentation"] = {"counts": np.diff(changes, prepend=0).tolist(), "size": runs["size"]}
    for record in detections:
        x, y, width, height = record["bbox"]
        reach = rng.uniform(0.45, 0.5, len(OUTLINE))
        ring = [x + width * (0.5 + reach * np.cos(OUTLINE)), y + height * (0.5 + reach * np.sin(OUTLINE))]
        record["segmentation"] = _coded(np.transpose(ring).ravel().tolist())


def _rotated(rng: np.random.Generator, truth: dict, detections: list[dict]) -> None:
    """As hotcoco reads them: "obb" beside "bbox". The objects of an image lie alike, as parked cars do."""
    angles = {image["id"]: rng.uniform(-1.5, 1.5) for image in truth["images"]}
    for record in [*truth["annotations"], *detections]:
        x, y, width, height = record["bbox"]
        angle = angles[record["image_id"]] + rng.normal(0, 0.05)
        record["obb"] = np.float32([x + width / 2, y + height / 2, width, height, angle]).tolist()
        record.pop("segmentation", None)


def _poses(rng: np.random.Generator, truth: dict, detections: list[dict]) -> None:
    """As in COCO, many people have no labelled keypoint."""
    skeleton = rng.random((KEYPOINTS, 2))
    for record in truth["annotations"]:
        visibility = rng.choice(3, KEYPOINTS, p=[0.3, 0.1, 0.6]) * (rng.random() < 0.6)
        points = (record["bbox"][:2] + skeleton * record["bbox"][2:]).round() * (visibility[:, None] > 0)
        record["keypoints"] = np.column_stack([points, visibility]).astype(int).ravel().tolist()
        record["num_keypoints"] = int(np.count_nonzero(visibility))
    for record in detections:
        box = record["bbox"]
        points = box[:2] + (skeleton + rng.normal(0, 0.02, skeleton.shape)) * box[2:]
        record["keypoints"] = np.float32(np.column_stack([points, rng.random(KEYPOINTS)])).ravel().tolist()


GEOMETRIES = {
    "mask": (SHAPES["coco"], _masks),
    "rotated": (SHAPES["coco"], _rotated),
    "keypoints": (replace(SHAPES["coco"], classes=1, objects=2.2, detections=20), _poses),
}


def shape_workload(geometry: str, scale: float = 1, seed: int = 0) -> tuple[str, str]:
    """The paths of its truth and detections, which are written on first use."""
    folder = WORK_FOLDER / f"{geometry}-{scale:g}-{seed}"
    paths = folder / "gt.json", folder / "dt.json"
    if not paths[1].exists():
        shape, reshape = GEOMETRIES[geometry]
        documents = simulate(shape, seed, scale)
        reshape(np.random.default_rng(seed), *documents)
        for path, document in zip(paths, documents, strict=True):
            write_text(path, json.dumps(document))
    return str(paths[0]), str(paths[1])
