import json
import math
import tracemalloc

import numpy as np
import pytest
from scipy import stats

import deteval
from deteval.analysis.bootstrap import holm, t_reach, t_tails
from deteval.analysis.intervals import intervals
from tests.support import EXAMPLE, case, note_codes
from tests.support.analysis import PROTOCOLS, finding, grid_truth, labelled_scenes


@pytest.mark.parametrize("freedom", [1, 2, 5, 30, 499, 1000])
def test_students_t(freedom):
    t, degrees = np.array([0, 0.3, -1.96, 4, 7]), np.full(5, freedom)
    np.testing.assert_allclose(t_tails(t, degrees), 2 * stats.t.sf(abs(t), freedom), rtol=1e-8)
    assert t_reach(0.95, degrees)[0] == pytest.approx(stats.t.ppf(0.975, freedom))


def test_holm_never_reorders():
    assert holm(np.array([0.02, 0.021, 0.9])).tolist() == pytest.approx([0.06, 0.06, 0.9])


def test_the_standard_error_of_a_recall_is_the_binomial_one():
    """Dropping an image's repeats would give about three quarters of it."""
    truth = grid_truth(images=400, classes=1)
    result = deteval.evaluate(truth, finding(truth, lambda each: each["image_id"] % 4))
    recall = intervals(result, resamples=4000).metrics["mAR100"]
    assert recall.standard_error == pytest.approx(math.sqrt(0.75 * 0.25 / 400), rel=0.04)
    wilson = stats.binomtest(300, 400).proportion_ci(method="wilson")
    assert (recall.low, recall.high) == pytest.approx((wilson.low, wilson.high), abs=0.003)


def test_groups_are_drawn_whole():
    truth = grid_truth(images=400, classes=1)
    result = deteval.evaluate(truth, finding(truth, lambda each: each["image_id"] % 8 < 4))
    by_folder = intervals(result, groups="folder", resamples=4000)
    assert by_folder.metrics["mAR100"].standard_error == pytest.approx(math.sqrt(0.25 / 7), rel=0.04)
    assert "8 groups" in by_folder.title
    given = intervals(result, groups={str(id_): id_ % 8 for id_ in range(1, 401)}, resamples=4000)
    assert given.metrics["mAP"] == by_folder.metrics["mAP"]


def test_seeded_and_the_same_on_any_thread_count():
    def run(threads, seed):
        return intervals(deteval.evaluate(*EXAMPLE, threads=threads), resamples=205, seed=seed).to_dict()

    assert run(1, 3) == run(5, 3) != run(1, 4)


def test_memory_does_not_grow_with_the_resamples():
    truth = grid_truth(images=10, classes=30)
    result = deteval.evaluate(truth, finding(truth, lambda each: each["id"] % 7), protocol="voc12", threads=1)

    def peak(resamples):
        tracemalloc.start()
        intervals(result, resamples=resamples)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(100) * 1.2 > peak(3000)


@pytest.mark.parametrize("protocol", PROTOCOLS, ids=lambda protocol: protocol.name)
def test_every_protocol(protocol):
    result = deteval.evaluate(*labelled_scenes(4, images=20, objects=200, detections=400), protocol=protocol)
    found = intervals(result, resamples=20, slices=["size"])
    assert list(found.metrics) == list(result.metrics)
    assert 0 <= found.metrics["mAP"].low < result.metrics["mAP"] < found.metrics["mAP"].high <= 1
    np.testing.assert_array_equal(found.per_class["AP"], result.per_class["AP"])
    json.dumps(found.to_dict(), allow_nan=False)


def test_a_perfect_score_is_still_uncertain():
    truth = grid_truth(images=20)
    found = intervals(deteval.evaluate(truth, finding(truth, bool))).metrics["mAP"]
    assert 0.75 < found.low < 0.9 and found.high == pytest.approx(1)


def test_a_rare_class_has_no_interval():
    truth = grid_truth(images=60)
    truth["annotations"] = [each for each in truth["annotations"] if each["category_id"] == 1 or each["image_id"] < 6]
    found = intervals(deteval.evaluate(truth, finding(truth, lambda each: each["image_id"] % 2)))
    assert np.isnan(found.per_class["low"]).tolist() == [False, True]
    assert note_codes(found) == ["rare-classes", "many-rare-classes"]


def test_the_interval_allows_for_the_optimism_of_rare_classes():
    """Half the detections are right, at random. AP on three objects is far above 0.5, which resamples hardly show."""
    truth, rng = grid_truth(images=3, classes=200), np.random.default_rng(0)
    truth["images"] = [{"id": id_} for id_ in range(600)]
    for id_, each in enumerate(truth["annotations"]):
        each["image_id"] = id_
    hits = finding(truth, lambda _: True)
    results = [each | {"score": rng.random()} for each in hits + [hit | {"bbox": [0, 0, 9, 9]} for hit in hits]]
    found = intervals(deteval.evaluate(truth, results), only_map=True).metrics["mAP"]
    assert found.value > 0.7
    assert found.low < found.value - 2 * found.standard_error - 0.2 / 3


@pytest.mark.parametrize("name", ["no_gt_at_all", "empty_results", "baseline"])
def test_too_little_data(name):
    found = intervals(deteval.evaluate(*case(name)), slices=["size", "aspect", "crowding"])
    assert math.isnan(found.metrics["mAP"].low) and "too-few-units" in note_codes(found)
    assert "n/a" in repr(found)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(resamples=0), "resamples is 0"),
        (dict(resamples=10**9), "1,000,000"),
        (dict(seed=-1), "seed is -1"),
        (dict(confidence=95), "confidence is 95"),
        (dict(groups="video"), "no field 'video'"),
        (dict(groups={1: "a"}), "no group for 11 images"),
        (dict(groups=[1, 2]), "dictionary from image id"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(deteval.InputError, match=message):
        intervals(deteval.evaluate(*EXAMPLE), **options)


def test_the_command(deteval_command, tmp_path):
    saved = tmp_path / "result.json"
    outcome = deteval_command("eval", *EXAMPLE, "--intervals", "--seed", 2, "--slice", "size", "--json", "-o", saved)
    document = json.loads(outcome.stdout)
    assert document["intervals"] == intervals(deteval.evaluate(*EXAMPLE), seed=2, slices=["size"]).to_dict()
    assert document == json.loads(saved.read_text())
    assert deteval.load_result(saved).metrics["mAP"] == document["intervals"]["metrics"]["mAP"]["value"]
    assert deteval_command("eval", *EXAMPLE, "--seed", 2).exit_code == 2


def test_none_means_no_slices():
    result = deteval.evaluate(*EXAMPLE)
    assert deteval.intervals(result, resamples=10, slices=None).slices == ()
    with pytest.raises(deteval.InputError, match="fields to slice by"):
        deteval.intervals(result, resamples=10, slices=3)
