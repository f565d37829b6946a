"""Published values, worked examples, and slow, obvious oracles."""

import json
import math

import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deteval import binary

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def close(value):
    return pytest.approx(value, rel=0, abs=1e-12)


@pytest.fixture(scope="module")
def asah(datasets):
    table = pandas.read_csv(datasets / "proc-asah" / "aSAH.csv")
    return table.assign(poor=table.outcome == "Poor")


@pytest.mark.parametrize(
    ("marker", "auc", "ap"),
    [
        ("s100b", 0.731368563685637, 0.6856209231721957),
        ("ndka", 0.611957994579946, 0.48624872262242125),
        ("wfns", 0.823678861788618, 0.6803366371169433),
    ],
)
def test_areas_of_asah(asah, marker, auc, ap):
    assert binary.roc_auc(asah.outcome, asah[marker], pos_label="Poor") == close(auc)
    assert binary.roc_auc(asah.outcome, asah[marker], pos_label="Good") == close(1 - auc)
    assert binary.average_precision(asah.outcome, asah[marker], pos_label="Poor") == close(ap)


def test_interval_of_proc(asah):
    interval = binary.auc_interval(asah.poor, asah.ndka)
    assert (interval.low, interval.high) == close((0.501244999271703, 0.722670989888189))


@pytest.mark.parametrize(
    ("a", "b", "z", "p"),
    [
        ("wfns", "s100b", 2.20898359144091, 0.0271757822291882),
        ("wfns", "ndka", 2.79777591868904, 0.00514557970691098),
        ("ndka", "s100b", -1.39077002573558, 0.164295175223054),
    ],
)
def test_paired_tests_of_proc(asah, a, b, z, p):
    test = binary.delong_test(asah.poor, asah[a], asah[b])
    assert (test.z, test.p_value) == close((z, p))


@pytest.mark.parametrize(
    ("marker", "span", "raw", "standardized"),
    [
        ("wfns", {"fpr": (0, 0.1)}, 0.0334417344173442, 0.649693339038653),
        ("ndka", {"fpr": (0.1, 0.2)}, 0.0277777777777778, 0.575163398692811),
        ("wfns", {"fpr": (0.5, 1)}, 0.488134475939354, 0.952537903757416),
        ("wfns", {"tpr": (0.9, 1)}, 0.0400999322493225, 0.68473648552275),
        ("ndka", {"tpr": (0, 0.5)}, 0.428523035230352, 0.714092140921409),
    ],
)
def test_partial_areas_of_proc(asah, marker, span, raw, standardized):
    """From pROC's tests/testthat/test-auc.R."""
    curve = binary.roc_curve(asah.poor, asah[marker])
    assert (curve.partial_auc(**span), curve.partial_auc(**span, standardized=True)) == close((raw, standardized))


def test_the_papers():
    accepted = np.repeat([1, 0], 250)
    first = np.repeat([0.9, 0.6, 0.2, 0.6, 0.2], [50, 185, 15, 125, 125])
    second = np.repeat([0.7, 0.3], [200, 300])
    lenient = binary.confusion(accepted, first, 0.5)
    assert (lenient.tp, lenient.fp, lenient.tn, lenient.fn) == (235, 125, 125, 15)
    assert (lenient.roc_point, lenient.precision, lenient.recall) == ((0.5, 0.94), 235 / 360, 235 / 250)
    assert binary.confusion(accepted, first, 0.8).roc_point == (0, 0.2)
    assert binary.confusion(accepted, second, 0.6).roc_point == (0, 0.8)
    assert binary.confusion(accepted, second >= 0.6).roc_point == (0, 0.8)
    curve = binary.roc_curve(accepted, first)
    assert list(zip(curve.fpr, curve.tpr, strict=True)) == [(0, 0), (0, 0.2), (0.5, 0.94), (1, 1)]


def test_repeating_the_negatives_moves_pr_and_not_roc():
    rng = np.random.default_rng(0)
    labels = rng.random(200) < 0.5
    scores = (rng.normal(size=200) + labels).round(1)
    more = labels.repeat(np.where(labels, 1, 10)), scores.repeat(np.where(labels, 1, 10))
    np.testing.assert_array_equal(list(binary.roc_curve(*more)), list(binary.roc_curve(labels, scores)))
    np.testing.assert_array_equal(binary.pr_curve(*more).recall, binary.pr_curve(labels, scores).recall)
    assert (binary.pr_curve(*more).precision <= binary.pr_curve(labels, scores).precision).all()
    assert binary.average_precision(*more) < binary.average_precision(labels, scores) - 0.2


def test_empty_ratios():
    found = binary.confusion([0, 0], [0, 0])
    assert (found.mcc, found.accuracy, found.specificity, found.npv) == (0, 1, 1, 1)
    assert all(map(math.isnan, [found.precision, found.recall, found.fdr, found.f1, found.fbeta(2)]))
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["precision"] is None


def test_mcc_of_huge_counts():
    assert binary.Confusion(3 * 10**9, 10**9, 3 * 10**9, 10**9).mcc == 0.5
    assert binary.Confusion(3e200, 1e200, 3e200, 1e200).mcc == close(0.5)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4), st.integers(1, 3)), min_size=4, max_size=20))
def test_delong_and_youden_against_all_pairs(rows):
    a, b, weights = np.array(rows).T
    labels = np.arange(len(rows)) % 2 == 0
    each = labels.repeat(weights)

    def wins(scores):
        scores = scores.repeat(weights)
        return (np.sign(scores[each, None] - scores[~each]) + 1) / 2

    def error(pairs):
        return math.sqrt(sum(means.var(ddof=1) / len(means) for means in (pairs.mean(0), pairs.mean(1))))

    interval = binary.auc_interval(labels, a, sample_weight=weights)
    assert (interval.value, interval.standard_error) == close((wins(a).mean(), error(wins(a))))
    assert binary.delong_test(labels, a, b, sample_weight=weights).standard_error == close(error(wins(a) - wins(b)))
    curve = binary.roc_curve(labels, a)
    assert curve.youden.youden == close(max(binary.confusion(labels, a, cut).youden for cut in range(6)))
    for row in curve.table:
        assert binary.confusion(labels, a, row["threshold"]).to_dict() == pytest.approx(
            {name: value if math.isfinite(value) else None for name, value in row.items()}
        )


def test_delong_without_variance():
    same = binary.delong_test([0, 1, 0, 1], [1, 2, 3, 4], [10, 20, 30, 40])
    assert (same.difference, same.z, same.p_value) == (0, 0, 1)
    assert math.isnan(binary.auc_interval([0, 0, 1], [1, 3, 2]).low)
    assert math.isnan(binary.delong_test([0, 0, 1], [1, 3, 2], [1, 2, 3]).p_value)


@given(st.lists(st.booleans(), max_size=12), st.integers(1, 14), st.integers(0, 3))
def test_ranked_lists(relevance, k, unlisted):
    assert binary.precision_at_k(relevance, k=k) == sum(relevance[:k]) / k
    total = sum(relevance) + unlisted
    summed = sum(np.mean(relevance[: rank + 1]) for rank, hit in enumerate(relevance[:k]) if hit)
    found = binary.average_precision_at_k(relevance[::-1], range(len(relevance)), k=k, relevant=total)
    assert found == close(summed / min(total, k)) if total else math.isnan(found)


def test_a_tie_across_k_gives_its_share():
    for labels in [1, 1, 0, 0, 0], [1, 0, 0, 0, 1]:
        assert binary.precision_at_k(labels, [9, 5, 5, 5, 5], k=3) == 1.5 / 3


def test_map_leaves_out_and_names_what_has_no_positive():
    found = binary.query_average_precision([[1, 0], [0, 0, 0], [0, 1], []])
    assert (found.value, found.to_dict()["rows"][1]) == (0.75, {"query": 1, "positives": 0, "AP": None})
    assert "query 1, 3" in repr(found)


def test_map_takes_the_classes_of_a_frame():
    scores = pandas.DataFrame({"dog": [0.1, 0.9, 0.8], "cat": [0.9, 0.1, 0.2]})
    assert binary.mean_average_precision(["cat", "dog", "dog"], scores).value == 1
    assert binary.mean_average_precision(["cat", "dog", "dog"], scores.to_numpy(), classes=["dog", "cat"]).value == 1


def test_results_print_and_export():
    labels, scores = [0, 1, 0, 1, 1], [0.1, 0.123456789, 0.5, 0.7, 0.8]
    report = binary.roc_report(labels, {"<b>": scores, "back": scores[::-1]}, predicted={"rule": labels}, max_fpr=0.5)
    curves = binary.roc_curve(labels, scores), binary.pr_curve(labels, scores)
    for result in report, *curves, binary.auc_interval(labels, scores), binary.delong_test(labels, scores, labels):
        assert json.loads(json.dumps(result.to_dict(), allow_nan=False)) == result.to_dict()
        assert "<b>" not in result._repr_html_()
    assert [note.code for note in report.notes] == ["below-chance"]
    assert "0.123456789 " in repr(binary.roc_report(labels, {"a": scores}, threshold=0.123456789))
    assert curves[1].table[0] == {"threshold": 0.8, "recall": 1 / 3, "precision": 1, "interpolated": 1}


def test_notes_are_saved_as_a_code_and_a_message():
    (note,) = binary.query_average_precision([[1, 0], [0, 0]]).to_dict()["notes"]
    assert list(note) == ["code", "message"]
