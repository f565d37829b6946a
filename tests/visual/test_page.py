"""The report in a real browser. Every test also fails on a console error, a dialog or a request."""

import json
import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import deteval
from deteval.analysis.breakdown import KINDS, error_breakdown
from deteval.analysis.compare import compare
from deteval.analysis.confusion import confusion_matrix
from deteval.analysis.intervals import intervals
from deteval.analysis.rates import rates_at
from deteval.output.table import shown
from deteval.visual.report import write_report
from tests.support import EXAMPLE, case, example

IMAGES = EXAMPLE[0].with_name("images")
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
RATES = ("precision", "recall", "F1", "TP", "FP", "FN")


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture
def open_report(browser, tmp_path):
    page, trouble, path = browser.new_page(offline=True), [], tmp_path / "report.html"
    page.on("console", lambda message: message.type in ("error", "warning") and trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda sent: sent.url.startswith(("data:", path.as_uri())) or trouble.append(sent.url))

    def opened(results, **options):
        page.goto(write_report(results, path, **options).output.as_uri())
        return page

    yield opened
    page.close()
    assert trouble == []


@pytest.fixture
def page(open_report, result):
    return open_report(result, images=IMAGES)


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def listed(page):
    return texts(page, "#class-table tbody th")[1:]


def choose(page, name):
    page.locator("#class-table").get_by_role("button", name=name, exact=True).click()


def slide(page, score):
    page.locator("#slider").fill(str(round(score * 100)))


def test_it_opens_on_the_results_numbers(page, result):
    spread, costs = intervals(result).metrics["mAP"], error_breakdown(result).costs
    assert texts(page, "[data-metric]") == [shown(value) for value in result.metrics.values()]
    assert f"95% interval {shown(spread.low)} to {shown(spread.high)}" in page.inner_text(".interval")
    assert f"cost {shown(max(costs[kind] for kind in KINDS))} of the mAP" in texts(page, ".findings li")[0]
    by_name = dict(zip(listed(page), texts(page, "#class-table td.AP")[1:], strict=True))
    assert by_name == {row["name"]: shown(row["AP"]) for row in result.per_class}
    assert texts(page, "#kinds td:last-child") == [f"{cost:+.3f}" for cost in costs.values()]
    matrix = [int(text or 0) for text in texts(page, ".matrix tbody td")]
    assert matrix == confusion_matrix(result).matrix.ravel().tolist()


def test_the_class_table_sorts_searches_and_drives_the_curve(page, result):
    by_ap = result.per_class["name"][np.argsort(-result.per_class["AP"])].tolist()
    page.click("th[data-column=AP]")
    assert listed(page) == by_ap
    page.click("th[data-column=AP]")
    assert listed(page) == by_ap[::-1]
    page.fill("#search", "TRI")
    assert listed(page) == ["triangle"]
    choose(page, "triangle")
    curve = result.curves.precision[0, :, result.per_class["name"].tolist().index("triangle"), 0, -1]
    assert page.evaluate("document.querySelector('#pr-chart').data[0].y") == [round(p, 3) for p in curve.tolist()]


def test_the_slider_gives_the_rates_at_its_score(page, result):
    for name in "All classes", "square":
        choose(page, name)
        for score in 0, 0.37, 0.6, 1:
            slide(page, score)
            rates = rates_at(result, score)
            row = next((row for row in rates.per_class if row["name"] == name), rates.overall)
            assert float(page.inner_text("#cutoff")) == score
            assert texts(page, "[data-rate]") == [shown(row[rate]) for rate in RATES]


def test_a_kind_a_class_and_a_cell_each_filter_the_gallery(page, result):
    page.click("#kinds [data-kind=location] button")
    assert texts(page, "#gallery .tag") == ["location"] * error_breakdown(result).counts["location"]
    page.click("#filters button")

    choose(page, "square")
    assert texts(page, "#gallery .card")
    assert all("square" in card for card in texts(page, "#gallery .card"))

    for cell in confusion_matrix(result).cells:
        if cell["true"] != cell["predicted"]:
            page.get_by_label(f"{cell['count']}: {cell['true']} taken for {cell['predicted']}").click()
            name = cell["true"] if cell["predicted_id"] is None else cell["predicted"]
            assert texts(page, "#gallery .title bdi") == [name] * cell["count"]
    assert page.evaluate("Promise.all([...document.images].map(i => i.decode().then(() => i.naturalWidth)))")[0] == 240


def test_it_works_by_keyboard(page):
    def tab_to(selector):
        for _ in range(60):
            page.keyboard.press("Tab")
            if page.evaluate("selector => document.activeElement.matches(selector)", selector):
                return
        pytest.fail(f"Tab never reached {selector}")

    tab_to("#slider")
    page.keyboard.press("ArrowRight")
    assert page.inner_text("#cutoff") == "0.26"
    tab_to("[data-column=name] button")
    page.keyboard.press("Enter")
    assert listed(page) == ["disc", "square", "triangle"]
    tab_to("#class-table tbody tr:last-child button")
    page.keyboard.press("Space")
    assert texts(page, "#filters bdi") == ["triangle"]
    tab_to("[data-cell]")
    page.keyboard.press("Enter")
    assert "taken for" in page.inner_text("#filters")


def test_it_fits_a_phone_and_prints(page):
    page.set_viewport_size({"width": 360, "height": 700})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 360")
    page.emulate_media(media="print")
    assert not page.is_visible("nav")
    assert page.is_visible("#pr-chart svg >> nth=0")
    assert page.pdf().startswith(b"%PDF")


def test_several_models_show_their_differences_and_the_lost_objects(open_report, result, documents):
    worse = deteval.evaluate(documents[0], documents[1][::2])
    page, expected = open_report({"old": result, "new": worse}, images=IMAGES), compare(result, worse, score=0.25)
    found = expected.metrics["mAP"]
    assert texts(page, "#differences tbody tr:first-child td") == [
        shown(found.a),
        shown(found.b),
        f"{found.value:+.3f}",
        f"{found.low:+.3f} to {found.high:+.3f}",
    ]
    assert page.locator("[data-lost] img").count() == expected.changes.lost > 0
    for name, model in ("new", worse), ("old", result):
        page.select_option("#model", label=name)
        assert page.inner_text(".headline:visible") == shown(model.metrics["mAP"])
        assert page.inner_text("[data-rate=TP]") == str(rates_at(model, 0.25).overall["TP"])


def test_names_stay_text(open_report, awkward):
    truth, predictions = awkward
    names = [category["name"] for category in truth["categories"]]
    truth["images"][1]["file_name"] = "<img src=x>.jpg"
    models = {names[0]: deteval.evaluate(truth, predictions), "<!--<script>": deteval.evaluate(truth, predictions[::2])}
    page = open_report(models, title=names[0])
    assert sorted(listed(page)) == sorted(names)
    assert page.title() == page.inner_text("h1") == names[0]
    choose(page, names[0])
    assert texts(page, "#filters bdi") == names[:1]
    assert page.locator("img").count() == 0


@pytest.mark.parametrize(
    ("inputs", "options"),
    [(case("empty_results"), {}), (case("no_gt_at_all"), {}), (EXAMPLE, {"class_agnostic": True, "protocol": "voc12"})],
)
def test_unusual_results_make_a_working_page(open_report, inputs, options):
    result = deteval.evaluate(*inputs, **options)
    page = open_report(result)
    slide(page, 0.9)
    assert page.inner_text(".headline") == shown(result.metrics["mAP"])
    assert page.inner_text("[data-rate=FP]") == str(rates_at(result, 0.9).overall["FP"])


def test_scores_that_are_not_probabilities_have_their_own_steps(open_report, documents):
    truth, predictions = documents
    result = deteval.evaluate(truth, [each | {"score": 40 * each["score"] - 50} for each in predictions])
    page = open_report(result)
    for step in "0", "61":
        page.locator("#slider").fill(step)
        rates = rates_at(result, float(page.inner_text("#cutoff"))).overall
        assert texts(page, "[data-rate]") == [shown(rates[rate]) for rate in RATES]
    assert not page.is_visible("#reliability")


def test_a_real_detector(open_report, datasets):
    folder = datasets / "coco128-yolov5s"
    paths = folder / "instances_train2017.json", folder / "yolov5s_predictions.json"
    page = open_report(deteval.evaluate(*paths, class_map="position"), images=folder / "images", resamples=100)
    assert page.inner_text(".headline") == "0.478"
    assert "107 images are not in the folder" in page.inner_text("#summary .notes")
    assert "Only the 21 images with a file, of 128" in page.inner_text("#mistakes")
    assert page.locator("#gallery img").count() == page.locator("#gallery .card").count() == 24


@pytest.mark.parametrize("has_pictures", [True, False])
@pytest.mark.parametrize(("geometry", "word"), [("rotated", "rotated IoU"), ("mask", "mask IoU"), ("keypoints", "OKS")])
def test_the_gallery_draws_each_geometrys_shapes(open_report, geometry, word, has_pictures):
    truth, predictions, images = example(geometry)
    truth = json.loads(truth.read_text())
    for record in truth["annotations"]:
        record.pop("bbox", None)  # so that a pose's box is that of its keypoints
    result = deteval.evaluate(truth, predictions, geometry=geometry)
    weaker = deteval.evaluate(
        truth, result.inputs.predictions.take(result.matches.detections.score < 0.7), geometry=geometry
    )
    page = open_report({"first": result, "weaker": weaker}, images=images if has_pictures else None)
    assert f"Counts are at {word} 0.5" in page.inner_text("main")
    assert geometry != "keypoints" or "IoU" not in page.inner_text("body")
    assert page.locator("[data-lost] .shape").count() and not page.locator(".crop .box").count()
    # Each shape fills the box that the card gives for it, which is in hundredths of the crop.
    pairs = page.evaluate("""() => model().cards.flatMap((card) => Object.keys(card.shapes).map((role) => {
        const svg = document.body.appendChild(drawing(card, role)), { x, y, width, height } = svg.getBBox();
        return [[x / 4.8, y / 3.6, width / 4.8, height / 3.6], card[role]];
    }))""")
    drawn, boxes = np.array(pairs).transpose(1, 0, 2)
    np.testing.assert_allclose(drawn, boxes, atol=4)
