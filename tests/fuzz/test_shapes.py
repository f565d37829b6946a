"""Damaged masks, rotated boxes and poses are refused, or scored alike from a file and from memory."""

import json

import numpy as np
import pytest
from pycocotools import mask as coco_mask

import deteval
from deteval import InputError
from deteval.geometry import Masks
from deteval.geometry.records import RawSegmentation
from tests.fuzz.mutation import damaged_bytes, damaged_json
from tests.fuzz.test_against_libraries import is_utf8, refusal_or, split_anywhere
from tests.fuzz.test_whole_inputs import use
from tests.support.shapes import SCENES, coded, listed

pytestmark = [pytest.mark.kernels, pytest.mark.filterwarnings("error", "ignore:__array__ implementation")]

RINGS = [[[1, 1, 30.5, 2, 28, 20, 3, 25]], [[0, 0, 9, 0, 9, 9], [5, 5, 39, 8, 20, 29.75]]]
HEIGHT, WIDTH = 30, 40


def scene(geometry):
    """Few fields besides the shapes, so that most damage falls on those."""
    runs = [coded(rings, HEIGHT, WIDTH) for rings in RINGS]
    shapes = {
        "mask": [{"segmentation": shape} for shape in (*RINGS, *runs, listed(runs[0]), RINGS[0][0])],
        "rotated": [{"rbox": [20, 15, 10.5, 8, angle]} for angle in (0, 0.3, -1.5707963267948966)],
        "corners": [{"poly": corners} for corners in (RINGS[0][0], [2, 2, 2, 20, 25, 20, 25, 2])],
        "keypoints": [{"keypoints": [x for n in range(17) for x in (n * step, 20.5 - n, n % 3)]} for step in (1, 2)],
    }[geometry]
    records = [shape | {"image_id": 1, "category_id": 1, "score": 1 / n} for n, shape in enumerate(shapes, 1)]
    images = [{"id": 1, "width": WIDTH, "height": HEIGHT}]
    return {"images": images, "categories": [{"id": 1}], "annotations": records}, records


@pytest.mark.parametrize("kind", [*SCENES, "corners"])
def test_records(fuzz, tmp_path, monkeypatch, kind):
    inputs, geometry, path = scene(kind), kind.replace("corners", "rotated"), tmp_path / "input.json"

    def outcomes(side, source):
        result = deteval.evaluate(*inputs[:side], source, *inputs[side + 1 :], geometry=geometry)
        use(result)
        return result.matches.outcomes.tobytes(), [boxes.shapes.hashes().tolist() for boxes in result.inputs]

    def attempt(rng):
        side = rng.randrange(2)
        whole = json.dumps(inputs[side], separators=rng.choice([None, (",", ":")])).encode()
        path.write_bytes(content := damaged_json(rng, whole))
        split_anywhere(rng, monkeypatch)
        try:
            ours = refusal_or(lambda: outcomes(side, path))
            try:
                parsed = json.loads(content.decode("utf-8-sig"))
            except ValueError:
                parsed = None
            assert not is_utf8(content) or ours == refusal_or(lambda: outcomes(side, parsed))
        except Exception as error:
            error.add_note(str(content[:1500]))
            raise
        if ours == "refused":
            raise InputError

    fuzz(attempt, 200)


def test_run_length_text(fuzz):
    seeds = [coded(rings, HEIGHT, WIDTH)["counts"] for rings in RINGS]

    def attempt(rng):
        text = list(rng.choice(seeds))
        at, other = rng.randrange(len(text)), rng.randrange(len(text))
        text[at], text[other] = rng.choice([(text[other], text[at]), (text[at] + "00", text[other])])
        text = "".join(text).encode()
        text = damaged_bytes(rng, text) if rng.random() < 0.3 else text
        text = text + bytes(rng.choices(b"0Oo_P`", k=rng.randrange(30))) if rng.random() < 0.2 else text
        spans, sizes = np.array([[0, len(text)]]), np.array([[HEIGHT, WIDTH]], np.int32)
        masks = Masks.from_text(np.frombuffer(text, np.uint8).copy(), spans, sizes, str)
        pixels = coco_mask.decode({"size": [HEIGHT, WIDTH], "counts": text})
        assert masks.areas[0] == pixels.sum(), text
        assert masks.boxes.values[0].tolist() == coco_mask.toBbox(coco_mask.encode(pixels)).tolist(), text

    fuzz(attempt, 2000)


def test_polygons(fuzz):
    def attempt(rng):
        def coordinate():
            edges = [0, -0.1, -0.5, 0.4, 0.5, HEIGHT, WIDTH - 0.5, WIDTH, WIDTH + 0.1, -3000, 3000]
            return rng.choice(
                [rng.choice(edges), rng.randrange(WIDTH), rng.uniform(-9, 50), reach * rng.uniform(-1, 1)]
            )

        reach = rng.choice([1, 500, 1e8])
        rings = [[coordinate() for _ in range(2 * rng.randint(0, 7))] for _ in range(rng.randint(1, 3))]
        masks = Masks.from_segmentation(RawSegmentation.of([rings]), np.array([[WIDTH, HEIGHT]], float), str)
        if reach < 1e8 and min(map(len, rings)) >= 6:  # pycocotools walks along each edge, and needs three corners
            ours, theirs = masks.to_records()["segmentation"][0], coded(rings, HEIGHT, WIDTH)
            assert (coco_mask.decode(ours) == coco_mask.decode(theirs)).all(), rings

    fuzz(attempt, 500)
