"""A damaged file of shapes, in any format but COCO's, is read and scored against itself or refused."""

import base64
import io

import numpy as np
import pytest
from PIL import Image

import deteval
from deteval.loaders.formats.coco import truth_as_coco
from tests.fuzz.test_whole_inputs import damaging, use
from tests.loaders.formats.test_shape_formats import (
    CORNERS,
    MASKS,
    ROTATED,
    SIZE,
    cvat,
    fractions,
    labelme,
    words,
    written,
)
from tests.support.formats import write_files

pytestmark = [pytest.mark.kernels, pytest.mark.filterwarnings("error")]

Image.fromarray(np.eye(4, dtype=bool)).save(PNG := io.BytesIO(), "PNG")
PAINTED = [
    {"a.xml": cvat('<mask label="ship" rle="1, 5, 2, 4" left="3" top="4" width="4" height="3"/>')},
    {"a.json": labelme(("mask", [[3, 4], [6, 7]], {"mask": base64.b64encode(PNG.getvalue()).decode()}))},
]
POSES = {"labels/a.txt": "0 .4 .5 .3 .2 .3 .45 2 .5 .55 1\n" * 2, "data.yaml": "kpt_shape: [2, 3]\nnames: [cat]\n"}
SEEDS = {"rotated": list(ROTATED.values()), "mask": [*MASKS.values(), *PAINTED], "keypoints": [POSES]}


@pytest.mark.parametrize("geometry", SEEDS)
def test_truth(fuzz, tmp_path, geometry):
    seeds = [(tmp_path / str(number), files) for number, files in enumerate(SEEDS[geometry])]
    sources = [(written(folder, files), [folder / name for name in files]) for folder, files in seeds]

    def attempt(rng):
        source, paths = rng.choice(sources)
        with damaging(rng, rng.choice(paths)):
            truth = deteval.load_truth(source, geometry=rng.choice([geometry, geometry, "box"]), **SIZE)
            found = [record | {"score": 0.5} for record in truth_as_coco(truth)["annotations"]]
            rules = {"keypoint_sigmas": [0.1, 0.1]} if truth.geometry.name == "keypoints" else {}
            use(deteval.evaluate(truth, found, geometry=truth.geometry.name, **rules))

    fuzz(attempt, 300)


def test_predictions(fuzz, tmp_path):
    results = {
        "dota/Task1_ship.txt": f"a 0.9 {words(CORNERS)}\n" * 2,
        "yolo/a.txt": f"0 {fractions(CORNERS)} 0.9\n" * 2,
    }
    write_files(tmp_path, results)
    truths = {name: written(tmp_path / "truth" / name, ROTATED[name]) for name in ("dota", "yolo")}

    def attempt(rng):
        with damaging(rng, tmp_path / rng.choice(list(results))) as path:
            use(deteval.evaluate(truths[path.parent.name], path.parent, geometry="rotated", **SIZE))

    fuzz(attempt, 200)
