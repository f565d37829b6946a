"""The geometry and the format that docs/extending.md defines, each in one place, work everywhere."""

import json
import pickle
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import deteval
from deteval import InputError, analysis
from deteval.geometry import GEOMETRIES
from deteval.loaders.formats import FORMATS
from tests.support import EXAMPLE, ROOT
from tests.support.batches import assert_same_scores, feed
from tests.support.processes import run_apart
from tests.test_docs import BLOCK

BLOCKS = BLOCK.findall((ROOT / "docs" / "extending.md").read_text("utf-8"))
DEFINITIONS = "\n".join(code for _, _, code, shown in BLOCKS if not shown)
FILES = "truth.segments", "found.segments"

rng = np.random.default_rng(0)
starts = rng.uniform(0, 300, 60)
TRUE = np.column_stack([rng.integers(1, 13, 60), rng.integers(1, 4, 60), starts, starts + rng.uniform(20, 60, 60)])
FOUND = np.column_stack([np.repeat(TRUE, 2, axis=0), rng.random(120)])
FOUND[:, 2:4] += rng.normal(0, 4, (120, 2))


def as_boxes(rows):
    records = [{"image_id": int(v), "category_id": int(c), "bbox": [a, 0, b, 1]} for v, c, a, b in rows[:, :4].tolist()]
    return (
        records
        if rows is TRUE
        else [each | {"score": row[4]} for each, row in zip(records, rows.tolist(), strict=True)]
    )


@pytest.fixture
def expected():
    """Segments have the IoU of boxes of height 1."""
    layouts = {"box_format": "xyxy", "truth_box_format": "xyxy"}
    return deteval.evaluate({"annotations": as_boxes(TRUE)}, as_boxes(FOUND), **layouts)


@pytest.fixture
def result(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, rows in zip(FILES, (TRUE, FOUND), strict=True):
        lines = [";".join(map(str, [int(video), int(label), *rest])) for video, label, *rest in rows.tolist()]
        Path(name).write_text("\n".join(lines))
    with mock.patch.dict(GEOMETRIES), mock.patch.dict(FORMATS):
        exec(DEFINITIONS, {"__name__": __name__})
        yield deteval.evaluate(*FILES, geometry="segment")


def test_evaluate(result, expected):
    assert 0.3 < result.metrics["mAP"] < 0.9
    assert_same_scores(result, expected)


def test_the_command(result):
    run = run_apart(
        "eval",
        *map(Path.cwd().joinpath, FILES),
        "--geometry",
        "segment",
        "--format",
        "segments",
        "--json",
        before=DEFINITIONS,
    )
    assert json.loads(run.stdout)["metrics"] == result.to_dict()["metrics"]


@pytest.mark.parametrize("keep_boxes", [False, True])
def test_the_hook(result, keep_boxes):
    def by_video(rows):
        videos = [(video, rows[rows[:, 0] == video]) for video in range(1, 13)]
        return [
            {"image_id": video, "labels": own[:, 1].astype(int), "segments": own[:, 2:4]}
            | ({"scores": own[:, 4]} if rows is FOUND else {})
            for video, own in videos
        ]

    with_targets = feed(deteval.Evaluator(geometry="segment", keep_boxes=keep_boxes), by_video(FOUND), by_video(TRUE))
    with_file = feed(deteval.Evaluator(FILES[0], geometry="segment", keep_boxes=keep_boxes), by_video(FOUND))
    for metric in with_targets, with_file:
        assert_same_scores(pickle.loads(pickle.dumps(metric)).compute(), result)


def test_the_analyses(result, expected):
    assert analysis.error_breakdown(result).costs == analysis.error_breakdown(expected).costs
    assert analysis.worst_images(result) == analysis.worst_images(expected)
    assert deteval.intervals(result).metrics["mAP"] == deteval.intervals(expected).metrics["mAP"]
    assert deteval.choose_thresholds(result).overall == deteval.choose_thresholds(expected).overall
    assert "duplicate" in str(deteval.find_errors(result, slices=["size"]))


def test_the_report(result):
    deteval.write_report(result, "report.html", resamples=100)
    assert f"{result.metrics['mAP']:.3f}" in Path("report.html").read_text("utf-8")


def test_coco_json_holds_the_new_geometry(result):
    deteval.convert(FILES[0], "truth.json", geometry="segment")
    assert_same_scores(deteval.evaluate("truth.json", FILES[1], geometry="segment"), result)


def test_a_file_without_the_new_geometry_is_refused(result):
    with pytest.raises(InputError, match='"segment"'):
        deteval.evaluate(*EXAMPLE, geometry="segment")


def test_a_format_without_boxes_names_its_geometry(result):
    with pytest.raises(InputError, match="--geometry segment"):
        deteval.evaluate(*FILES)


def test_two_claims_are_an_error_that_names_both(result):
    FORMATS["twin"] = FORMATS["segments"]._replace(name="twin")
    with pytest.raises(InputError, match=r"(?s)could be segments \(its name ends.* or twin .*--truth-format"):
        deteval.evaluate(*FILES, geometry="segment")
    assert_same_scores(deteval.evaluate(*FILES, geometry="segment", format="twin", truth_format="segments"), result)
