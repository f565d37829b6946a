import base64
import io
import json
import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import deteval
from deteval.visual.photos import Photos
from deteval.visual.report import write_report
from tests.support import EXAMPLE, FIXTURES, ROOT


def figures(path):
    return json.loads(re.search(r'id="figures">(.*?)</script>', path.read_text("utf-8"))[1])


def lonely_objects(count, name=str):
    """

    import copy
    import reEach object has an image and a class to itself, and is found at the wrong place."""
    places = [{"image_id": number, "category_id": number} for number in range(1, count + 1)]
    truth = {
        "images": [{"id": each["image_id"], "file_name": f"{each['image_id']}.png"} for each in places],
        "categories": [{"id": each["image_id"], "name": name(each["image_id"])} for each in places],
        "annotations": [each | {"bbox": [20, 20, 150, 110]} for each in places],
    }
    boxes = [[20, 20, 150, 110], [20, 20, 150, 40]]
    return deteval.evaluate(truth, [each | {"bbox": box, "score": 0.5} for each in places for box in boxes])


def test_the_command_writes_a_page_without_the_users_folders(deteval_command, tmp_path, images):
    path = tmp_path / "out" / "report.html"
    run = deteval_command("report", *EXAMPLE, EXAMPLE[1], "--images", images, "-o", path, "--json")
    document = json.loads(run.stdout)
    assert document["size"] == path.stat().st_size
    assert list(document["findings"]) == ["predictions.json (1)", "predictions.json (2)"]
    assert str(FIXTURES) not in path.read_text("utf-8")
    assert str(tmp_path) not in path.read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["-o", "report.pdf"], "end report.pdf in .html"),
        (["--images", "nowhere"], "nowhere"),
        (["--score", "nan"], "score"),
    ],
)
def test_bad_options_are_refused(deteval_command, tmp_path, monkeypatch, arguments, words):
    monkeypatch.chdir(tmp_path)
    run = deteval_command("report", *EXAMPLE, *arguments)
    assert (run.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert words in run.stderr


def test_the_function_expands_the_home_folder_and_replaces_no_input(result, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    report = write_report(result, "~/report.html", score=25, resamples=100)
    assert report.output == tmp_path / "report.html"
    assert "nothing-kept" in [note.code for note in report.notes]
    with pytest.raises(deteval.InputError, match="is HTML"):
        write_report(result, tmp_path / "truth.json")


def test_a_crop_has_its_object_under_its_box(tmp_path):
    pixels = np.zeros((300, 400, 3), np.uint8)
    pixels[200:290, 10:70] = 255
    Image.fromarray(pixels).resize((1600, 1200), Image.Resampling.NEAREST).save(tmp_path / "a.jpg")
    truth = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 400, "height": 300}],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [10, 200, 60, 90]}],
    }
    (card,) = figures(write_report(deteval.evaluate(truth, []), tmp_path / "r.html", images=tmp_path).output)[0][
        "cards"
    ]
    crop = Image.open(io.BytesIO(base64.b64decode(card["crop"].split(",")[1])))
    left, top, width, height = np.array(card["object"]) * np.tile(crop.size, 2) / 100
    white = crop.convert("L").point(lambda value: value > 128).getbbox()
    assert white == pytest.approx((left, top, left + width, top + height), abs=1.5)


def test_thousands_of_long_names_stay_under_10_mb(tmp_path):
    result = lonely_objects(5000, lambda number: f"{number}" + "🐈" * 500)
    report = write_report(result, tmp_path / "report.html", resamples=100)
    assert report.size < 10**7
    assert "with the fewest objects are not listed" in report.output.read_text("utf-8")
    assert figures(report.output)[0]["all"]["objects"] == 5000


def test_noisy_pictures_stay_under_10_mb_and_only_those_shown_are_decoded(tmp_path, monkeypatch):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (180, 240, 3), np.uint8)).save(tmp_path / "1.png")
    for number in range(2, 601):
        (tmp_path / f"{number}.png").hardlink_to(tmp_path / "1.png")
    decoded, read = [], Photos.read
    monkeypatch.setattr(Photos, "read", lambda self, image, detail: decoded.append(image) or read(self, image, detail))
    report = write_report(lonely_objects(600), tmp_path / "report.html", images=tmp_path, resamples=100)
    assert report.size < 10**7
    assert 100 < len(decoded) == len({card["file"] for card in figures(report.output)[0]["cards"]}) < 600


def test_missing_and_broken_images_are_named_and_the_rest_are_shown(result, images, tmp_path):
    (images / "scene02.jpg").unlink()
    (images / "scene07.jpg").write_bytes(b"not an image")
    report = write_report(result, tmp_path / "report.html", images=images)
    messages = {note.code: note.message for note in report.notes}
    assert "scene02.jpg" in messages["missing-image"]
    assert "scene07.jpg" in messages["broken-image"]
    assert all(("crop" in card) == (card["file"] != "scene07.jpg") for card in figures(report.output)[0]["cards"])


def test_heavy_libraries_are_imported_only_when_used(tmp_path):
    script = f"""
import sys
from deteval.cli import main
heavy = lambda: [name for name in ("matplotlib", "jinja2", "plotly", "cv2") if name in sys.modules]
for command, expected in ("eval", []), ("report", ["jinja2"]):
    output = ["-o", {str(tmp_path / "report.html")!r}] * (command == "report")
    main([command, *{list(map(str, EXAMPLE))}, *output], standalone_mode=False)
    assert heavy() == expected, heavy()
"""
    run = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_the_interval_of_map_alone_is_the_one_among_all_metrics(result):
    alone, among = deteval.intervals(result, only_map=True), deteval.intervals(result)
    assert list(alone.metrics) == ["mAP"]
    assert vars(alone.metrics["mAP"]) == pytest.approx(vars(among.metrics["mAP"]), rel=1e-12)
    assert alone.per_class["low"] == pytest.approx(among.per_class["low"], rel=1e-12)


def test_an_empty_baseline_does_not_set_the_cut_off(documents, tmp_path):
    truth, predictions = documents
    weak = [each | {"score": 0.1} for each in predictions]
    models = {"empty": deteval.evaluate(truth, []), "weak": deteval.evaluate(truth, weak)}
    shown = figures(write_report(models, tmp_path / "report.html", resamples=100).output)[1]
    assert shown["steps"][shown["step"]] == 0.1


def test_absolute_file_names_lose_their_folders(documents, images, tmp_path):
    truth, predictions = documents
    for number, image in enumerate(truth["images"]):
        image["file_name"] = ("/home/private/", "C:\\private\\")[number % 2] + image["file_name"].replace("12", "99")
    deteval.write_report(deteval.evaluate(truth, predictions), tmp_path / "report.html", images=images)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "scene99.jpg" in page
    assert not re.search(r"private[/\\\\]+scene", page)
