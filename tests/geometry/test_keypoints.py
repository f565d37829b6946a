"""Poses score as in pycocotools."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import deteval
from deteval.engine.matching import overlap_of
from tests.support import FIXTURES, note_codes
from tests.support.reference import assert_same_arrays, assert_same_as_pycocotools, run_pycocotools
from tests.support.shapes import pose_scenes

pytestmark = pytest.mark.kernels

seeds = st.integers(0, 2**32)


def reference(truth, results, **parameters):
    run = run_pycocotools(truth, results, "keypoints", **parameters)
    run.summarize()
    return run


@settings(max_examples=60)
@given(seeds, st.booleans())
def test_random_scenes(saved, seed, with_boxes):
    scenes = pose_scenes(seed, with_boxes, images=3)
    expected = reference(*scenes)
    for sources in scenes, saved(*scenes):
        assert_same_as_pycocotools(deteval.evaluate(*sources, geometry="keypoints"), expected)


def test_the_ten_numbers(capsys):
    scenes = pose_scenes(1)
    result = deteval.evaluate(*scenes, geometry="keypoints")
    names = [f"m{kind}{part}" for kind in ("AP", "AR") for part in ("", "50", "75", "_medium", "_large")]
    assert list(result.metrics) == names
    assert not result.protocol.changes()
    reference(*scenes)
    assert result.summary.to_coco_text() + "\n" == capsys.readouterr().out


def test_similarities():
    scenes = pose_scenes(4, images=1, classes=1, detections=20)
    result = deteval.evaluate(*scenes, geometry="keypoints")
    truth, predictions = result.inputs
    rows = np.flatnonzero(predictions.label == truth.label[0])
    rows = rows[np.argsort(-predictions.score[rows], kind="stable")]
    pairs = (np.ravel(each).astype(np.int32) for each in np.meshgrid(rows, np.arange(len(truth)), indexing="ij"))
    ours = np.empty(len(rows) * len(truth))
    overlap_of(truth, predictions, result.protocol).of_pairs(*pairs, np.zeros(len(ours), np.uint8), ours)
    expected = reference(*scenes).ious[truth.images.ids[truth.image[0]], truth.classes.ids[truth.label[0]]]
    assert expected.max() > 0.5
    np.testing.assert_allclose(ours, expected.ravel(), rtol=1e-14, atol=1e-300)


@settings(max_examples=15)
@given(seeds)
def test_own_constants_and_rules(seed):
    scenes, sigmas = pose_scenes(seed, keypoints=4), [0.03, 0.05, 0.1, 0.2]
    result = deteval.evaluate(*scenes, geometry="keypoints", keypoint_sigmas=sigmas, caps=[2, 5])
    assert_same_arrays(result, run_pycocotools(*scenes, "keypoints", kpt_oks_sigmas=np.array(sigmas), maxDets=[2, 5]))


def test_a_leaner_file_scores_the_same(saved):
    truth, results = pose_scenes(2)
    expected = deteval.evaluate(truth, results, geometry="keypoints").metrics
    for record in truth["annotations"]:
        del record["num_keypoints"]
    for record in results:
        record["keypoints"] = np.reshape(record["keypoints"], (-1, 3)).tolist()
    np.testing.assert_equal(deteval.evaluate(*saved(truth, results), geometry="keypoints").metrics, expected)


@pytest.mark.parametrize(("row", "count"), [(0, 48), (2, 54), (1, 50), (1, 0)])
def test_a_wrong_number_of_keypoints_is_named(saved, row, count):
    truth, results = pose_scenes(2)
    results[row]["keypoints"] = [1] * count
    with pytest.raises(deteval.InputError, match=f'results.json, record {row + 1}: "keypoints" has {count} numbers'):
        deteval.evaluate(*saved(truth, results), geometry="keypoints")


def test_poses_must_fit_the_constants_and_each_other():
    truth, results = pose_scenes(2, keypoints=5)
    with pytest.raises(deteval.InputError, match="it has 5 keypoints, but COCO's constants are for 17"):
        deteval.evaluate(truth, results, geometry="keypoints")
    with pytest.raises(deteval.InputError, match="record 1: it has 5 keypoints, but the poses of the truth have 17"):
        deteval.evaluate(pose_scenes(2)[0], results, geometry="keypoints")


def example():
    return [json.loads((FIXTURES / f"example/poses/{name}.json").read_text()) for name in ("truth", "predictions")]


@pytest.mark.parametrize("area", [0, 0.02])
def test_areas_that_no_pose_could_match_are_refused(area):
    truth, results = example()
    for record in truth["annotations"]:
        record["area"] = area
    with pytest.raises(deteval.InputError, match=f'record 1: "keypoints" is in pixels, but the area is {area}'):
        deteval.evaluate(truth, results, geometry="keypoints")


def test_one_such_area_is_scored_as_given_with_a_note():
    truth, results = example()
    truth["annotations"][0]["area"] = 0
    result = deteval.evaluate(truth, results, geometry="keypoints")
    assert "contradictory-area" in note_codes(result)
    assert_same_as_pycocotools(result, reference(truth, results))


def test_fractions_beside_areas_in_pixels_are_refused():
    truth, results = example()
    for record in truth["annotations"] + results:
        record["keypoints"] = (np.reshape(record["keypoints"], (-1, 3)) / [400, 400, 1]).ravel().tolist()
    with pytest.raises(deteval.InputError, match='record 1: "keypoints" holds fractions'):
        deteval.evaluate(truth, results, geometry="keypoints")


def test_an_object_without_keypoints_need_not_list_zeros(saved):
    truth, results = example()
    truth["annotations"][0] |= {"keypoints": [], "num_keypoints": 0}
    for sources in (truth, results), saved(truth, results):
        assert_same_as_pycocotools(deteval.evaluate(*sources, geometry="keypoints"), reference(truth, results))
    truth["annotations"][2]["keypoints"] = [1, 1, 2]
    with pytest.raises(deteval.InputError, match='record 3: "keypoints" has 3 numbers'):
        deteval.evaluate(truth, results, geometry="keypoints")
