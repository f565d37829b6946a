"""A damaged file of any kind is used to the end, or refused with an InputError."""

import gzip
import io
import json
import math
from contextlib import contextmanager

import numpy as np
import pytest
from pyarrow import csv, parquet

import deteval
from deteval.analysis.cutoffs import Cutoffs
from tests.fuzz.mutation import NUMBERS, damaged_bytes, damaged_json, damaged_value
from tests.support import EXAMPLE, FIXTURES, ROOT
from tests.support.formats import SAMPLES, copy_samples

pytestmark = [pytest.mark.kernels, pytest.mark.filterwarnings("error")]

# The files to damage, the truth and the predictions, all within fixtures/formats.
FORMATS = {
    "coco": ("coco.json", "coco.json", "results.jsonl"),
    "results": ("ultralytics.json", "coco.json", "ultralytics.json"),
    "json-lines": ("results.jsonl", "coco.json", "results.jsonl"),
    "yolo": ("yolo/**/*.txt", "yolo", "yolo/predict"),
    "yolo-description": ("yolo/data.yaml", "yolo/data.yaml", "yolo/predict"),
    "pictures": ("yolo/**/*.jpg", "yolo", "yolo/predict"),
    "text": ("text/*/*.txt", "text/truth", "text/detections"),
    "voc": ("voc/*/*.*", "voc", "voc/results"),
    "cvat": ("cvat.xml", "cvat.xml", "predictions.csv"),
    "labelme": ("labelme/*.json", "labelme", "predictions.csv"),
    "label-studio": ("label-studio.json", "label-studio.json", "predictions.csv"),
    "tables": ("[tp]r*.csv", "truth.csv", "predictions.csv"),
    "open-images": ("openimages.csv", "openimages.csv", "predictions.csv"),
    "mot": ("mot/*.txt", "mot/gt.txt", "mot/det.txt"),
}


def use(result):
    """Whatever was accepted has to give sound numbers, and print."""
    assert math.isnan(mean := result.metrics["mAP"]) or 0 <= mean <= 1
    json.dumps(result.to_dict(), allow_nan=False)
    str(result)


@contextmanager
def damaging(rng, path):
    whole = path.read_bytes()
    path.write_bytes((damaged_json if path.suffix == ".json" else damaged_bytes)(rng, whole))
    try:
        yield path
    except Exception as error:
        error.add_note(f"{path.name}: {path.read_bytes()[:1500]}")
        raise
    finally:
        path.write_bytes(whole)


def copy_of(path, folder):
    (folder / path.name).write_bytes(path.read_bytes())
    return folder / path.name


@pytest.mark.parametrize("name", FORMATS)
def test_formats(fuzz, tmp_path, name):
    root, (pattern, truth, predictions) = copy_samples(tmp_path), FORMATS[name]
    paths = sorted(root.glob(pattern))
    options = {"images": root / "yolo/images/val"} if name == "open-images" else {}

    def attempt(rng):
        with damaging(rng, rng.choice(paths)):
            use(deteval.evaluate(root / truth, root / predictions, **options))

    fuzz(attempt, 100)


def test_parsed_coco(fuzz):
    truth = json.loads((SAMPLES / "coco.json").read_text())
    results = list(map(json.loads, (SAMPLES / "results.jsonl").read_text().splitlines()))

    def attempt(rng):
        inputs = (damaged_value(rng, truth), results) if rng.random() < 0.5 else (truth, damaged_value(rng, results))
        use(deteval.evaluate(*inputs, protocol=rng.choice(["coco", "voc12", "ultralytics"])))

    fuzz(attempt, 200)


def test_packed_files(fuzz, tmp_path):
    parquet.write_table(csv.read_csv(SAMPLES / "predictions.csv"), tmp_path / "dt.parquet")
    (tmp_path / "dt.json.gz").write_bytes(gzip.compress((SAMPLES / "ultralytics.json").read_bytes(), mtime=0))
    paths, truth = sorted(tmp_path.iterdir()), deteval.load_truth(SAMPLES / "coco.json")

    def attempt(rng):
        with damaging(rng, rng.choice(paths)) as path:
            use(deteval.evaluate(truth, path))

    undamaged = [deteval.evaluate(truth, path) for path in paths]
    assert all(result.metrics["mAP"] > 0 for result in undamaged)
    fuzz(attempt, 200, accepted_share=0.01)  # a checksum catches most damage


def test_configurations(fuzz, tmp_path):
    paths = [copy_of(path, tmp_path) for path in sorted((ROOT / "configs").glob("*.toml"))]
    inputs = SAMPLES / "coco.json", SAMPLES / "results.jsonl"

    def attempt(rng):
        with damaging(rng, rng.choice(paths)) as path:
            use(deteval.evaluate(*inputs, **deteval.read_config(path)))

    fuzz(attempt, 300)


def test_saved_results(fuzz, tmp_path):
    path = copy_of(FIXTURES / "stored" / "result-1.json", tmp_path)

    def attempt(rng):
        with damaging(rng, path):
            loaded = deteval.load_result(path)
            json.dumps(loaded.to_dict(), allow_nan=False)
            str(loaded), loaded.to_coco_text()

    fuzz(attempt, 300)


def test_saved_cutoffs(fuzz, tmp_path):
    path, predictions = copy_of(FIXTURES / "stored/cutoffs-1.json", tmp_path), deteval.load_predictions(*EXAMPLE[::-1])

    def attempt(rng):
        with damaging(rng, path):
            cutoffs = Cutoffs.load(path)
            json.dumps(cutoffs.to_dict(), allow_nan=False)
            assert len(cutoffs.filter(predictions)) <= len(predictions)

    fuzz(attempt, 300)


def damaged_columns(rng, packed):
    """Damaged bytes seldom get past the archive's checksums, so this mostly changes a cell."""
    if rng.random() < 0.3:
        return damaged_bytes(rng, packed)
    with np.load(io.BytesIO(packed)) as stored:
        columns = dict(stored)
    column = columns[rng.choice(list(columns))]
    with np.errstate(all="ignore"):
        column.flat[rng.randrange(column.size)] = np.array(rng.choice(NUMBERS[:10] + NUMBERS[-5:])).astype(column.dtype)
    np.savez(changed := io.BytesIO(), **columns)
    return changed.getvalue()


SHAPES = {
    "box": {"boxes": [[0, 0, 9, 9], [5, 5, 50, 50]]},
    "rotated": {"boxes": [[9, 9, 8, 4, 0.3], [30, 30, 20, 10, 0]]},
    "mask": {"masks": np.stack([np.tri(9, 12, dtype=bool), np.eye(9, 12, dtype=bool)])},
    "keypoints": {"keypoints": np.arange(2 * 17 * 3.0).reshape(2, 17, 3)},
}


@pytest.mark.parametrize(("geometry", "keep_boxes"), [("box", False), *((geometry, True) for geometry in SHAPES)])
def test_evaluator_states(fuzz, geometry, keep_boxes):
    evaluator = deteval.Evaluator(geometry=geometry, keep_boxes=keep_boxes)
    for image in range(3):
        side = SHAPES[geometry] | {"labels": [1, image], "image_id": image}
        evaluator.update([side | {"scores": [0.5, 0.9]}], [side])
    state = evaluator.state_dict()

    def attempt(rng):
        is_in_columns = rng.random() < 0.5
        evaluator.load_state_dict(
            state | {"columns": damaged_columns(rng, state["columns"])} if is_in_columns else damaged_value(rng, state)
        )
        use(evaluator.compute())

    fuzz(attempt, 200)


OPTIONS = {
    "--iou": "0.5:0.95:0.05",
    "--size-ranges": "tiny=0:256,rest=256:",
    "--caps": "1,10,100",
    "--rule": "recall_points=[0,0.5,1]",
    "--classes": "cat,2",
    "--image-size": "640x480",
    "--box-format": "xywh",
    "--box-scale": "letterbox:640",
    "--class-map": "1=1,2=2,3=3",
    "--image-map": "+0",
    "--fail-under": "mAP=0.1",
    "--slice": "aspect=0.5,2",
}


def test_option_values(fuzz, deteval_command):
    def attempt(rng):
        name, value = rng.choice(list(OPTIONS.items()))
        value = damaged_bytes(rng, value.encode()).replace(b"\0", b"").decode(errors="surrogateescape")
        try:
            outcome = deteval_command("eval", SAMPLES / "coco.json", SAMPLES / "results.jsonl", f"{name}={value}")
        except Exception as error:
            error.add_note(f"{name}={value[:200]!r}")
            raise
        assert outcome.exit_code in (0, 1, 2)

    fuzz(attempt, 200)
