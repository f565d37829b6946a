import json
import sys
from collections import Counter

import numpy as np
import pytest
from PIL import Image, ImageColor

import deteval
from deteval.analysis.rates import rates_at
from deteval.analysis.review import worst_images
from deteval.geometry.base import Outline
from deteval.visual import fonts
from deteval.visual.marks import Mark, Marks
from deteval.visual.overlay import draw, draw_images
from deteval.visual.painting import LOOKS, paint
from deteval.visual.photos import Photos
from tests.support import EXAMPLE

FOUND = {"boxes": [[20, 40, 90, 100], [120, 40, 190, 100]], "scores": [0.9, 0.8], "labels": [0, 0]}
WANTED = {"boxes": [[20, 40, 90, 100], [220, 40, 290, 100]], "labels": [0, 1]}
BLANK = np.zeros((140, 320, 3), np.uint8)


def columns_of(pixels, outcome):
    return np.flatnonzero((pixels == ImageColor.getrgb(LOOKS[outcome].colour)).all(axis=2).any(axis=0))


def one_image(name, **size):
    box = {"image_id": 1, "category_id": 1, "bbox": [5, 5, 20, 20]}
    truth = {"images": [{"id": 1, "file_name": name, **size}], "categories": [{"id": 1}], "annotations": [box]}
    return deteval.evaluate(truth, [box | {"score": 1}])


def test_marks_are_the_counted_outcomes(result):
    marks, rates = Marks(result, None, 0.4), rates_at(result, 0.4).overall
    counts = Counter(mark.outcome for image in range(12) for mark in marks.of(image))
    assert [counts["true positive"], counts["false positive"], counts["missed"]] == [
        rates[n] for n in ("TP", "FP", "FN")
    ]


def test_each_outcome_is_drawn_at_its_box_and_the_input_is_kept():
    drawn = draw(BLANK, FOUND, WANTED, names=["cat", "dog"])
    for outcome, left in ("true positive", 20), ("false positive", 120), ("missed", 220):
        assert columns_of(drawn[50:95], outcome)[[0, -1]] == pytest.approx([left, left + 70], abs=2)
    assert not BLANK.any()
    assert np.array_equal(draw(BLANK, FOUND, WANTED, names=["cat", "dog"], bgr=True), drawn[..., ::-1])


def test_outcomes_differ_without_colour():
    lines = [
        paint(BLANK.copy(), [Mark(outcome, Outline(np.array([20.0, 40, 290, 130])), "", "")])[60:] for outcome in LOOKS
    ]
    assert len({(line.max(axis=2) > 100).tobytes() for line in lines}) == len(LOOKS)


def test_filters_on_arrays():
    assert not columns_of(draw(BLANK, FOUND, WANTED, kinds=["missed"]), "false positive").size
    assert not columns_of(draw(BLANK, FOUND, WANTED, classes=[0, 7]), "missed").size
    assert not draw(BLANK, FOUND, WANTED, classes=[7]).any()


@pytest.mark.parametrize(("names", "remedy"), [(["cat", "dog"], "Did you mean 'cat'"), (None, "labels are numbers")])
def test_a_misspelt_class_is_refused(names, remedy):
    with pytest.raises(deteval.InputError, match=remedy):
        draw(BLANK, FOUND, WANTED, classes=["catt"], names=names)


def test_images_may_come_as_loggers_hold_them():
    grey = np.random.default_rng(0).integers(0, 256, BLANK.shape[:2], np.uint8)
    colour = np.dstack([grey] * 3)
    for image in grey, Image.fromarray(colour), colour.transpose(2, 0, 1) / 255, (colour - 100.0) / 50:
        assert np.array_equal(draw(image, FOUND, WANTED), draw(colour, FOUND, WANTED))
    with pytest.raises(deteval.InputError, match="one image"):
        draw(colour[None], FOUND, WANTED)


def test_floats_a_little_over_1_are_not_taken_for_dark_bytes():
    image = np.linspace(0, 1.05, BLANK.size).reshape(BLANK.shape)
    assert np.median(draw(image, FOUND, WANTED)) == pytest.approx(128, abs=20)


def test_empty_and_outlying_boxes_are_ordinary():
    nothing = {"boxes": [], "scores": [], "labels": []}
    assert not draw(BLANK, nothing, {"boxes": [], "labels": []}).any()
    assert draw(BLANK[:3, :3], FOUND | {"boxes": [[-1e12, 0, 1e12, 1], [5, 5, 5, 5]]}, WANTED).shape == (3, 3, 3)


@pytest.mark.parametrize("names", ["猫犬", "קש", "कख", "กข", "\U0010fff0\U0010fff1"])
def test_names_in_any_script_look_different(names):
    first, second = (draw(BLANK, FOUND, WANTED, names=[name, ""]) for name in names)
    assert not np.array_equal(first, second)


def test_a_character_without_a_font_is_spelled_out(monkeypatch):
    monkeypatch.setattr(fonts, "_installed", list)
    monkeypatch.setattr(fonts, "font_for", fonts.font_for.__wrapped__)
    assert fonts.legible("é猫\n") == r"é\u732b\n"


@pytest.mark.parametrize(
    ("stated", "expected"),
    [({}, (40, 60)), ({"width": 40, "height": 60}, (40, 60)), ({"width": 60, "height": 40}, (60, 40))],
)
def test_exif_rotation_is_applied_unless_the_truth_was_labelled_without_it(tmp_path, stated, expected):
    picture, exif = Image.new("RGB", (60, 40)), Image.Exif()
    picture.paste("white", (0, 0, 16, 16))
    exif[0x0112] = 6
    picture.save(tmp_path / "a.jpg", exif=exif)
    photo = Photos(tmp_path, one_image("a.jpg", **stated)).read(0)
    assert (photo.pixels.size, photo.scale.tolist()) == (expected, [1, 1])
    assert photo.pixels.getpixel((35 if expected == (40, 60) else 5, 5))[0] > 200


def test_sixteen_bits_are_not_clipped(tmp_path):
    Image.fromarray(np.arange(3000, 3900, dtype=np.uint16).reshape(30, 30)).save(tmp_path / "a.png")
    assert Photos(tmp_path, one_image("a.png")).read(0).pixels.getextrema()[0] == (0, 255)


def test_a_file_name_cannot_leave_either_folder(tmp_path, images):
    outside = tmp_path / "outside.jpg"
    outside.write_bytes(before := (images / "scene01.jpg").read_bytes())
    for name in "../outside.jpg", str(outside), "..\\outside.jpg", "a\0.jpg":
        assert draw_images(one_image(name), images, tmp_path / "out").missing == [name]
    assert draw_images(one_image("../../scene01.jpg"), images, tmp_path / "out").drawn["file"].tolist() == [
        "scene01.jpg"
    ]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["images", "out", "outside.jpg"]
    assert outside.read_bytes() == before


def test_a_namesake_does_not_stand_in_for_a_missing_picture(tmp_path, documents):
    truth, predictions = documents
    truth["images"][0]["file_name"], truth["images"][1]["file_name"] = "day/1.jpg", "night/1.jpg"
    (tmp_path / "night").mkdir()
    Image.new("RGB", (384, 288)).save(tmp_path / "night" / "1.jpg")
    assert Photos(tmp_path, deteval.evaluate(truth, predictions)).is_present[:2].tolist() == [False, True]


def test_the_command_goes_on_past_missing_and_broken_images(deteval_command, result, images, tmp_path):
    worst = worst_images(result)["image"].tolist()
    (images / worst[0]).unlink()
    (images / worst[1]).write_bytes((images / worst[1]).read_bytes()[:900])
    run = deteval_command("draw", *EXAMPLE, "--images", images, "-o", tmp_path / "out", "--worst", 3, "--json")
    document = json.loads(run.stdout)
    assert (run.exit_code, document["missing"], document["broken"]) == (0, worst[:1], worst[1:2])
    assert [row["file"] for row in document["drawn"]] == worst[2:5]
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == sorted(worst[2:5])


def test_the_command_filters_by_class_and_kind(deteval_command, result, images, tmp_path):
    run = deteval_command(
        "draw", *EXAMPLE, "--images", images, "-o", tmp_path / "out", "--show", "disc", "--kind", "missed", "--json"
    )
    missed = next(row["FN"] for row in rates_at(result, 0.25).per_class if row["name"] == "disc")
    assert sum(row["mistakes"] for row in json.loads(run.stdout)["drawn"]) == missed


@pytest.mark.parametrize("output", ["images", "new/../images", "images/overlays", "links"])
def test_the_pictures_are_never_replaced_or_added_to(deteval_command, images, tmp_path, output):
    (tmp_path / "links").mkdir()
    (tmp_path / "links" / "scene01.jpg").symlink_to(images / "scene01.jpg")
    before = {path: path.read_bytes() for path in images.iterdir()}
    run = deteval_command("draw", *EXAMPLE, "--images", images, "-o", tmp_path / output)
    assert (run.exit_code, {path: path.read_bytes() for path in images.iterdir()}) == (2, before)


def test_a_name_that_fits_several_files_is_not_said_to_be_absent(tmp_path):
    for folder in "day", "night":
        (tmp_path / "images" / folder).mkdir(parents=True)
        Image.new("RGB", (30, 30)).save(tmp_path / "images" / folder / "a.jpg")
    album = draw_images(one_image("a.jpg"), tmp_path / "images", tmp_path / "out")
    assert (album.missing, [note.code for note in album.notes]) == (["a.jpg"], ["ambiguous-image"])


def test_a_cut_off_that_keeps_nothing_is_noted(result, images, tmp_path):
    assert [note.code for note in draw_images(result, images, tmp_path / "out", score=25, worst=1).notes] == [
        "nothing-kept"
    ]


def test_without_opencv_the_message_says_what_to_install(deteval_command, images, monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    run = deteval_command("draw", *EXAMPLE, "--images", images)
    assert run.exit_code == 2
    assert "opencv-python-headless" in run.stderr
