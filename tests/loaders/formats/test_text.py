import numpy as np
import pytest

import deteval
from deteval import InputError, load_predictions, load_truth
from tests.support.formats import SAMPLES, rows, write_files


def predicted(tmp_path, line, **options):
    return rows(load_predictions(write_files(tmp_path, {"garden.txt": line}), SAMPLES / "coco.json", **options))[0][2:]


def test_a_box_that_can_be_read_two_ways_names_the_option(tmp_path):
    with pytest.raises(InputError, match=r"two ways.*--box-format xyxy.*--box-format xywh"):
        predicted(tmp_path, "cat .9 10 20 110 120")
    assert predicted(tmp_path, "cat .9 10 20 110 120", box_format="xyxy") == (10, 20, 110, 120, 0.9)
    assert predicted(tmp_path, "cat .9 10 20 110 120", box_format="xywh") == (10, 20, 120, 140, 0.9)
    with pytest.raises(InputError, match="--truth-box-format xyxy"):
        load_truth(write_files(tmp_path, {"garden.txt": "cat 10 20 110 120"}))


def test_a_score_that_can_be_in_two_places_names_the_option(tmp_path):
    line = "cat .5 .5 .4 .4 .6"
    with pytest.raises(InputError, match=r"two ways.*--format yolo.*--format text"):
        predicted(tmp_path, line)
    assert predicted(tmp_path, line, format="yolo") == (120, 60, 280, 140, 0.6)
    assert predicted(tmp_path, line, format="text") == (120, 20, 280, 140, 0.5)


def test_the_image_settles_what_the_numbers_leave_open(tmp_path):
    assert predicted(tmp_path, "cat .9 200 20 390 120") == (200, 20, 390, 120, 0.9)
    assert predicted(tmp_path, "cat 200 20 390 120 .9") == (200, 20, 390, 120, 0.9)


def test_difficult_spaces_in_names_and_decimal_commas(tmp_path):
    write_files(tmp_path, {"a.txt": "Boeing 747\t50,5 60 10 20 difficult\r  café  70 80 1e1 +20\n"})
    truth = load_truth(tmp_path)
    assert rows(truth) == [("a", "Boeing 747", 50.5, 60, 60.5, 80), ("a", "café", 70, 80, 80, 100)]
    assert truth.flagged.tolist() == [True, False]


@pytest.mark.parametrize("count", [1, 3, 10, 40, 400])
def test_no_layout_is_ever_misread(tmp_path, count):
    """Whatever the sizes of the objects, a layout is read rightly or refused, and large files are mostly read."""
    rng = np.random.default_rng(count)
    for trial in range(60):
        sides = rng.uniform(0.02, 1, (count, 2)) ** rng.choice([0.2, 1, 3]) * (400, 200)
        low = rng.random((count, 2)) * ((400, 200) - sides)
        corners, score = np.hstack([low, low + sides]), rng.random((count, 1))
        relative = np.hstack([low + sides / 2, sides]) / (400, 200, 400, 200)
        layouts = [score, corners], [score, low, sides], [score, relative], [relative, score]
        lines = "".join(f"cat {' '.join(map(str, row))}\n" for row in np.hstack(layouts[trial % 4]).tolist())
        try:
            found = load_predictions(write_files(tmp_path, {"garden.txt": lines}), SAMPLES / "coco.json")
        except InputError as error:
            assert "two ways" in str(error)
            assert count < 400 or trial % 4 == 1  # large objects' sizes can pass for corners
        else:
            np.testing.assert_allclose(found.boxes.corners(), corners, atol=1e-9)


@pytest.mark.parametrize(("count", "at_least"), [(10, [9, 0]), (100, [14, 4]), (2000, [12, 8])])
def test_no_truth_is_misread_without_image_sizes(tmp_path, count, at_least):
    """Of 20 files of sizes and 20 of corners, `at_least` so many are read. The rest can be read both ways."""
    rng, read = np.random.default_rng(count), [0, 0]
    for trial in range(40):
        sides = rng.uniform(0.02, 1, (count, 2)) ** rng.choice([0.1, 0.2, 0.5, 1, 3]) * 500
        low = rng.random((count, 2)) * (500 - sides)
        written = np.hstack([low, low * (trial % 2) + sides])
        write_files(tmp_path, {"a.txt": "".join(f"cat {' '.join(map(str, row))}\n" for row in written.tolist())})
        try:
            truth = load_truth(tmp_path)
            read[trial % 2] += 1
        except InputError as error:
            assert "two ways" in str(error)
            assert (written[:, 2:] >= written[:, :2]).all(axis=1).mean() > 0.5  # or they cannot be corners
            truth = load_truth(tmp_path, box_format=["xywh", "xyxy"][trial % 2])
        np.testing.assert_allclose(truth.boxes.sides(), sides)
    assert (np.array(read) >= at_least).all()


def test_corners_as_fractions_are_not_taken_for_centres(tmp_path):
    lines = "".join(f"0 {x / 100} {x / 100} {x / 100 + 0.1} {x / 100 + 0.1}\n" for x in range(40, 90))
    with pytest.raises(InputError, match="--truth-box-format xyxy-normalised"):
        load_truth(write_files(tmp_path, {"a.txt": lines}))


def test_many_files_keep_their_order_on_any_threads(tmp_path):
    write_files(tmp_path, {f"{number:05}.txt": f"a {number + 9} 9 5 5\n" * (number % 3) for number in range(2500)})
    for threads in 1, 3:
        truth = load_truth(tmp_path, threads=threads, box_format="xywh")
        assert truth.boxes.values[:, 0].tolist() == [int(stem) + 9 for stem in truth.images.ids[truth.image]]
        assert (len(truth), len(truth.images)) == (2499, 2500)


def test_an_image_may_be_called_as_a_class_is(tmp_path):
    write_files(tmp_path, {"truth/cat.txt": "cat 50 60 10 20", "found/cat.txt": "cat .9 50 60 10 20"})
    assert rows(load_predictions(tmp_path / "found", tmp_path / "truth")) == [("cat", "cat", 50, 60, 60, 80, 0.9)]


def test_an_empty_folder_is_a_detector_that_found_nothing(tmp_path):
    assert len(load_predictions(tmp_path, SAMPLES / "coco.json")) == 0


@pytest.mark.kernels
@pytest.mark.filterwarnings("error")
def test_numbers_whose_products_overflow(tmp_path):
    write_files(tmp_path, {"yolo/labels/yard.txt": "0 1e308 .5 .1 .1 .9", "text/a.txt": "cat 2 3 100 1e308"})
    with pytest.raises(InputError, match="far too large for a fraction"):
        deteval.load_predictions(tmp_path / "yolo/labels", SAMPLES / "coco.json", box_format="cxcywh-normalised")
    assert deteval.evaluate(tmp_path / "text", [], truth_box_format="xywh").to_dict()["counts"]["images"] == 1


@pytest.mark.kernels
@pytest.mark.filterwarnings("error")
def test_sizes_and_corners_that_overflow(tmp_path):
    write_files(tmp_path, {"box/a.txt": "0 .5 .5 .1 .1", "rotated/a.txt": "0 .1 .1 .5 .1 .5 .5 -1e308 .5"})
    assert deteval.load_truth(tmp_path / "box", image_size=(1e19, 9)).images.fields["width"].tolist() == [1e19]
    with pytest.raises(InputError):
        deteval.load_truth(tmp_path / "rotated", geometry="rotated", image_size=(640, 480))
