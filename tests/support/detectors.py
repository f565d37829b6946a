"""Simulated data sets, detectors of every quality, and the mistakes that are made in writing their output."""

import ast
import re
from dataclasses import replace

import numpy as np

from deteval.engine.catalog import Catalog
from deteval.engine.data import ABSENT, GroundTruth, ImageLabels, Predictions
from deteval.geometry.boxes import Boxes
from deteval.geometry.upright import UprightBoxes
from deteval.loaders.ids import COCO_IDS

SCENES = ("everyday", "dense", "one large object", "fixed camera")
IMAGE_SIZES = np.array([(640, 480), (640, 427), (480, 640), (500, 375), (1280, 720), (1920, 1080)], float)


def scattered(rng, sizes, side, spread):
    """An xywh box inside each of these images, whose sides are about `side` of the image's."""
    sides = np.clip(side * np.exp(rng.normal(0, spread, (len(sizes), 1)) + rng.normal(0, 0.2, sizes.shape)), 0.01, 0.98)
    return np.hstack([rng.random(sizes.shape) * (1 - sides), sides]) * np.tile(sizes, 2)


def simulated_truth(rng, scene="everyday", images=60, classes=5):
    is_uniform = scene == "fixed camera" or rng.random() < 0.3
    sizes = IMAGE_SIZES[rng.integers(len(IMAGE_SIZES), size=1 if is_uniform else images)].repeat(
        images if is_uniform else 1, axis=0
    )
    counts = {"everyday": 1 + rng.poisson(4, images), "dense": rng.poisson(40, images), "fixed camera": 4}.get(scene, 1)
    image = np.repeat(np.arange(images, dtype=np.int32), counts)
    side, spread = {"dense": (0.05, 0.3), "one large object": (0.7, 0.15)}.get(scene, (0.15, 0.7))
    boxes = scattered(rng, sizes[image], side, spread)
    if scene == "fixed camera":  # three objects stay put, and one moves
        is_still = np.arange(len(image)) % 4 < 3
        boxes[is_still] = np.tile(boxes[:3], (images, 1)) * rng.normal(1, 0.01, (3 * images, 4))
    prior = 1 / np.arange(1, classes + 1)
    never = np.zeros(len(image), bool)
    return GroundTruth(
        images=Catalog(np.arange(1, images + 1), None, {"width": sizes[:, 0], "height": sizes[:, 1]}),
        classes=Catalog(np.array(COCO_IDS[:classes])),
        image=image,
        label=rng.choice(classes, len(image), p=prior / prior.sum()).astype(np.int32),
        shapes=UprightBoxes(Boxes(boxes)),
        area=boxes[:, 2] * boxes[:, 3],
        crowd=never,
        flagged=never,
        source="the truth",
    )


def federated(truth):
    """As LVIS has it: besides its own classes, each image was checked for about a fifth of the others."""
    is_absent = np.random.default_rng(0).random((len(truth.images), len(truth.classes))) < 0.2
    is_absent[truth.image, truth.label] = False
    image, label = np.array(np.nonzero(is_absent), np.int32)
    classes = replace(truth.classes, fields={"frequency": np.full(len(truth.classes), "f", object)})
    return replace(
        truth, classes=classes, image_labels=ImageLabels(image, label, np.full(len(image), ABSENT, np.uint8))
    )


def sizes_of(truth):
    return np.column_stack([truth.images.fields["width"], truth.images.fields["height"]])


def detect(rng, truth, recall=0.9, noise=0.05, confusion=0.05, clutter=10, clutter_score=0.3, growth=1.0, known=None):
    """Predictions by id, not yet joined. `known` is the ids of the detector's classes, if not the truth's."""
    known = truth.classes.ids if known is None else np.array(known)
    found = np.flatnonzero(rng.random(len(truth)) < recall)
    x, y, width, height = truth.boxes.values[found].T
    centres = np.column_stack([x + width / 2, y + height / 2])
    sides = np.column_stack([width, height])
    centres += rng.normal(0, noise, sides.shape) * sides
    sides *= growth * np.exp(rng.normal(0, noise, sides.shape))
    labels = truth.classes.ids[truth.label[found]]
    labels = np.where(rng.random(len(found)) < confusion, rng.choice(known, len(found)), labels)
    elsewhere = np.repeat(np.arange(len(truth.images)), clutter)
    class_ids, label = np.unique([*labels, *rng.choice(known, len(elsewhere))], return_inverse=True)
    image_rows, image = np.unique([*truth.image[found], *elsewhere], return_inverse=True)
    background = scattered(rng, sizes_of(truth)[elsewhere], rng.choice([0.1, 0.3, 0.7]), 0.5)
    return Predictions(
        images=Catalog(truth.images.ids[image_rows.astype(int)]),
        classes=Catalog(class_ids.astype(np.int64)),
        image=image.astype(np.int32),
        label=label.astype(np.int32),
        shapes=UprightBoxes(Boxes(np.vstack([np.hstack([centres - sides / 2, sides]), background]))),
        score=np.r_[rng.beta(3, 2, len(found)), clutter_score * rng.random(len(elsewhere))],
        source="the predictions",
    )


def with_values(predictions, values):
    return predictions.with_boxes(Boxes(np.ascontiguousarray(values)))


def with_class_ids(predictions, ids):
    return replace(predictions, classes=Catalog(np.array(ids)))


def _anchors(rng, truth):
    """The same boxes in every image, as a network with fresh weights gives."""
    found = detect(rng, truth, recall=0, clutter=30)
    pattern = scattered(rng, np.ones((30, 2)), rng.choice([0.1, 0.5, 0.8]), 0.3)
    return with_values(found, np.tile(pattern, (len(truth.images), 1)) * np.tile(sizes_of(truth)[found.image], 2))


def _one_label(rng, truth):
    found = detect(rng, truth)
    return replace(found, classes=Catalog(rng.choice(truth.classes.ids, 1)), label=np.zeros_like(found.label))


def _confuses_neighbours(rng, truth):
    shifted = np.where(rng.random(len(truth)) < 0.5, (truth.label + 1) % len(truth.classes), truth.label)
    return detect(rng, replace(truth, label=shifted.astype(np.int32)))


def _other_split(rng, truth):
    found = detect(rng, truth, clutter=10)
    return replace(found, image=rng.permutation(len(truth.images)).astype(np.int32)[found.image])


def eighty_classes_against_one(rng, scene, images, **quality):
    """A truth that labels one class of what an 80-class detector finds, under COCO's id for it or under its own."""
    everything = simulated_truth(rng, scene, images, 80)
    kept = everything.classes.take(rng.choice(everything.label, 1))
    truth = everything.of_classes(kept)
    truth = replace(truth, classes=Catalog(np.array([1]))) if rng.random() < 0.3 else truth
    return truth, detect(rng, everything, **quality)


GOOD = {
    "strong": lambda rng, truth: detect(rng, truth, 0.95, 0.03, 0.02),
    "average": lambda rng, truth: detect(rng, truth, 0.7, 0.08, 0.15, clutter_score=0.6),
    "weak": lambda rng, truth: detect(rng, truth, 0.4, 0.14, 0.4, clutter_score=0.8),
}
POOR = {
    "very weak": lambda rng, truth: detect(rng, truth, 0.15, 0.25, 0.7, clutter_score=1),
    "boxes too large or small": lambda rng, truth: detect(rng, truth, growth=rng.choice([0.5, 0.7, 1.4, 2])),
    "random classes": lambda rng, truth: detect(rng, truth, confusion=1),
    "always one class": _one_label,
    "confuses neighbouring classes": _confuses_neighbours,
    "untrained, random boxes": lambda rng, truth: detect(rng, truth, recall=0, clutter=30),
    "untrained, fixed anchors": _anchors,
    "another split": _other_split,
}


def _sizes(found, truth):
    return sizes_of(truth)[truth.images.locate(found.images.ids)[found.image]]


def _centred(found):
    return np.hstack([found.boxes.values[:, :2] + found.boxes.sides() / 2, found.boxes.sides()])


def _letterboxed(found, truth):
    sizes = _sizes(found, truth)
    factor = 416 / sizes.max(axis=1, keepdims=True)
    return with_values(found, found.boxes.values * factor + np.hstack([(416 - sizes * factor) / 2, 0 * sizes]))


def _shuffled_classes(found, truth):
    order = np.random.default_rng(len(found)).permutation(len(truth.classes))
    ids = np.empty_like(truth.classes.ids)
    ids[order] = np.roll(truth.classes.ids[order], 1)
    return with_class_ids(found, ids[truth.classes.locate(found.classes.ids)])


MISTAKES = {
    "corners": lambda found, truth: with_values(found, found.boxes.corners()),
    "centres": lambda found, truth: with_values(found, _centred(found)),
    "swapped axes": lambda found, truth: with_values(found, found.boxes.corners()[:, [1, 0, 3, 2]]),
    "normalised": lambda found, truth: with_values(found, _centred(found) / np.tile(_sizes(found, truth), 2)),
    "halved": lambda found, truth: with_values(found, found.boxes.values / 2),
    "scaled by 1.7 and 1.3": lambda found, truth: with_values(found, found.boxes.values * [1.7, 1.3, 1.7, 1.3]),
    "stretched to 320": lambda found, truth: with_values(
        found, found.boxes.values * 320 / np.tile(_sizes(found, truth), 2)
    ),
    "letterboxed to 416": _letterboxed,
    "class ids one too low": lambda found, truth: with_class_ids(found, found.classes.ids - 1),
    "classes by position": lambda found, truth: with_class_ids(found, truth.classes.locate(found.classes.ids).tolist()),
    "classes in another order": _shuffled_classes,
    "image ids one too low": lambda found, truth: replace(found, images=Catalog(found.images.ids - 1)),
    "corners, and class ids one too low": lambda found, truth: with_class_ids(
        with_values(found, found.boxes.corners()), found.classes.ids - 1
    ),
}


def suggested_options(message):
    """The keywords that a message of the diagnosis tells its reader to pass."""
    advice = re.search(r"Pass --.*? \((\w+=.*?)\)\.(\n|$)", message)
    keywords = ast.parse(f"f({advice[1]})", mode="eval").body.keywords if advice else []
    return {keyword.arg: ast.literal_eval(keyword.value) for keyword in keywords}
