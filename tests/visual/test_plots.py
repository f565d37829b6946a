import io
import json
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure

import deteval
from deteval import binary
from deteval.analysis.errors import find_errors
from deteval.analysis.intervals import intervals
from deteval.analysis.miss_rate import froc
from deteval.analysis.rates import rates_at
from deteval.output.table import shown
from deteval.visual import plots
from deteval.visual.charts import most_confused
from deteval.visual.plots.style import COLUMNS, thinned
from tests.support import EXAMPLE, case

pytestmark = pytest.mark.filterwarnings("error")  # a missing glyph and a collapsed layout are only warnings

LABELS, SCORES = [0, 0, 1, 1, 0, 1], [0.1, 0.4, 0.35, 0.8, 0.7, 0.9]


@pytest.fixture
def ax():
    return Figure(layout="constrained").add_subplot()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def line(ax, start):
    return next(each for each in ax.lines if each.get_label().startswith(start)).get_xydata().T


def test_a_classs_pr_curve_is_the_results(result, ax):
    assert plots.pr(result, "disc", iou=0.75, ax=ax) is ax
    curve, (recall, precision) = result.pr_curve("disc", iou=0.75), line(ax, "AP")
    assert np.array_equal(line(ax, "_raw"), [curve["recall"], curve["precision"]])
    assert np.diff(recall) @ precision[1:] == pytest.approx(np.diff(curve["recall"], prepend=0) @ curve["interpolated"])
    assert legend(ax) == [f"AP {shown(result.per_class[0]['AP75'])}"]


def test_roc_has_curves_points_and_chance(ax):
    curve = binary.roc_curve(LABELS, SCORES)
    plots.roc(binary.roc_report(LABELS, {"net": SCORES}, predicted={"doctor": [0, 1, 1, 1, 0, 0]}), ax=ax)
    assert np.array_equal(line(ax, "net"), [curve.fpr, curve.tpr])
    assert line(ax, "doctor").ravel() == pytest.approx([1 / 3, 2 / 3])
    assert legend(ax)[0] == f"net (AUC {shown(curve.auc)})"


def test_a_second_call_adds_a_line_that_differs_by_more_than_colour(result, ax):
    plots.pr({"b": result}, ax=plots.pr({"a": result}, ax=ax))
    first, second = ax.get_legend_handles_labels()[0]
    assert first.get_color() != second.get_color()
    assert first.get_linestyle() != second.get_linestyle()


def test_the_histogram_counts_every_score(ax):
    plots.score_histogram(binary.roc_curve(LABELS, SCORES), threshold=0.5, bins=4, ax=ax)
    for patch, label in zip(ax.patches, (0, 1), strict=True):
        counts, edges, _ = patch.get_data()
        assert counts.tolist() == np.histogram(np.array(SCORES)[np.equal(LABELS, label)], edges)[0].tolist()
    assert line(ax, "threshold")[0].tolist() == [0.5, 0.5]


def test_rates_agree_with_rates_at(result, ax):
    plots.rates(result, ax=ax)
    for name in "precision", "recall", "F1":
        for score, value in line(ax, name).T[::600]:
            assert value == pytest.approx(rates_at(result, score).overall[name])


def test_class_ap_shows_the_intervals(result, ax):
    found = intervals(result, resamples=100)
    plots.class_ap(found, ax=ax)
    rows = sorted(found.per_class, key=lambda row: -row["AP"])
    assert [label.get_text() for label in ax.get_yticklabels()] == [row["name"] for row in rows]
    assert [ends[:, 0].tolist() for ends in ax.collections[0].get_segments()] == [[r["low"], r["high"]] for r in rows]


def test_a_part_of_the_confusion_matrix_holds_the_largest_confusion(result):
    found = find_errors(result).confusion
    chosen, counts, totals = most_confused(found, 2)
    assert np.array_equal(counts, found.matrix[np.ix_(chosen, chosen)])
    assert np.array_equal(totals, found.matrix.sum(axis=1)[chosen])
    assert {found.names[label] for label in chosen[:2]} == {found.pairs[0]["true"], found.pairs[0]["predicted"]}


@settings(max_examples=20)
@given(st.integers(0, 1000), st.booleans())
def test_thinning_keeps_the_ends_and_every_spike(seed, log):
    rng = np.random.default_rng(seed)
    x, y = np.sort(rng.random(50_000).round(rng.integers(1, 6))), rng.standard_cauchy(50_000)
    thin_x, thin_y = thinned(x, y, log=log)
    assert len(thin_x) <= 4 * COLUMNS
    assert (np.diff(thin_x) >= 0).all()
    assert [*thin_x[[0, -1]], *thin_y[[0, -1]]] == [*x[[0, -1]], *y[[0, -1]]]
    assert (thin_y.min(), thin_y.max()) == (y.min(), y.max())


def many_classes():
    rng = np.random.default_rng(0)
    boxes = [{"image_id": n % 50, "category_id": n % 1200, "bbox": [20 * n, 0, 10, 10]} for n in range(3600)]
    categories = [{"id": n, "name": f"a class with quite a long name, number {n}"} for n in range(1200)]
    truth = {"images": [{"id": n} for n in range(50)], "categories": categories, "annotations": boxes}
    return truth, [
        box | {"score": rng.random(), "category_id": box["category_id"] ^ (rng.random() < 0.3)} for box in boxes
    ]


@pytest.mark.parametrize("name", ["awkward", "many", "empty_results", "no_gt_at_all"])
def test_every_plot_renders(name, awkward):
    result = deteval.evaluate(*(awkward if name == "awkward" else many_classes() if name == "many" else case(name)))
    found, first = find_errors(result), result.matches.classes.ids[1]
    for plot in (
        partial(plots.pr, {"_$a^$": result}, first),
        partial(plots.pr_by_class, result),
        partial(plots.pr_by_iou, result, first),
        partial(plots.class_ap, result),
        partial(plots.rates, result, first),
        partial(plots.score_histogram, result),
        partial(plots.froc, froc(result)),
        partial(plots.miss_rate, froc(result)),
        partial(plots.error_breakdown, found.breakdown),
        partial(plots.confusion_matrix, found.confusion),
        partial(plots.reliability, found.calibration),
    ):
        ax = plot(ax=Figure(layout="constrained").add_subplot())
        ax.figure.savefig(io.BytesIO(), format="png", dpi=40)
        assert ax.get_title("left")
        assert ax.get_xlabel()
        assert len(ax.get_legend_handles_labels()[1]) <= 12


def test_the_wrong_kind_of_result_is_named(result):
    with pytest.raises(deteval.InputError, match="RocCurve or Confusion, not a Result"):
        plots.roc(result)


@pytest.mark.parametrize(
    ("arguments", "files"),
    [
        (["eval", *EXAMPLE, "--intervals", "--classes", "disc"], "class-ap pr-1-disc pr-by-class pr-by-iou"),
        (["errors", *EXAMPLE], "confusion error-breakdown reliability"),
        (["compare", *EXAMPLE, EXAMPLE[1]], "class-ap differences pr"),
        (["explain", *EXAMPLE, "--to", "voc07"], "explain"),
        (["explain", *EXAMPLE], "explain"),
        (
            ["thresholds", *EXAMPLE, "--froc", "--image-level", "--classes", "square"],
            "froc image-roc miss-rate rates rates-1-square scores",
        ),
    ],
)
def test_commands_save_their_plots(deteval_command, tmp_path, arguments, files):
    run = deteval_command(*arguments, "--plot", tmp_path, "--plot-format", "svg", "--json")
    assert json.loads(run.stdout)
    assert sorted(path.stem for path in tmp_path.glob("*.svg")) == files.split()


def test_the_roc_command_saves_pdf(deteval_command, tmp_path):
    table = tmp_path / "scores.csv"
    table.write_text("y,../net\n" + "".join(f"{y},{s}\n" for y, s in zip(LABELS, SCORES, strict=True)))
    deteval_command("roc", table, "--label", "y", "--score", "../net", "--plot", tmp_path, "--plot-format", "pdf")
    saved = sorted(tmp_path.glob("*.pdf"))
    assert [path.stem for path in saved] == ["confusion-1-net", "pr", "rates-1-net", "roc", "scores-1-net"]
    assert all(path.read_bytes().startswith(b"%PDF") for path in saved)


def test_class_names_do_not_steer_file_names(deteval_command, tmp_path, awkward):
    (truth := tmp_path / "truth.json").write_text(json.dumps(awkward[0]))
    deteval_command("eval", truth, EXAMPLE[1], "--plot", tmp_path / "plots")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["plots", "truth.json"]
    assert len(list((tmp_path / "plots").glob("pr-[123]-*.png"))) == 3
