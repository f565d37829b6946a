import shutil
import struct

import numpy as np
import pytest
from PIL import Image, ImageFile

import deteval
from deteval import InputError, evaluate, load_predictions, load_truth
from deteval.loaders.image_files import read_image_sizes
from tests.support import EXAMPLE
from tests.support.formats import SAMPLES, codes, copy_samples, rows, write_files

EXPECTED = rows(load_truth(SAMPLES / "coco.json"))
NAMES = "names: [cat, traffic light, dog]\n"


def laid_out(folder, pictures, labels):
    shutil.copytree(SAMPLES / "yolo/images/val", folder / pictures)
    shutil.copytree(SAMPLES / "yolo/labels/val", folder / labels, dirs_exist_ok=True)
    return folder


@pytest.mark.parametrize(
    ("pictures", "labels", "files", "entry"),
    [
        ("valid/images", "valid/labels", {"data.yaml": "train: ../train/images\nval: ../valid/images\n" + NAMES}, ""),
        ("valid/images", "valid/labels", {"data.yaml": NAMES}, "valid/labels"),
        ("valid/images", "valid/labels", {"x.yml": "val: valid\n" + NAMES}, "x.yml"),
        ("images/val", "labels/val", {"x.yaml": "path: /elsewhere\nval: [images/val]\ntest:\n" + NAMES}, "x.yaml"),
        ("images/val/day", "labels/val/day", {"x.yaml": "val: images\\val\n" + NAMES}, "x.yaml"),
        ("all", "all", {"all/classes.txt": "cat\r\ntraffic light\r\ndog\r\n"}, "all"),
        (
            "images",
            "labels",
            {
                "x.yaml": "val: val.txt\n" + NAMES,
                "val.txt": "./images/yard.jpg\n./images/garden.jpg\n./images/street.jpg",
            },
            "x.yaml",
        ),
        (
            "obj",
            "obj",
            {
                "obj.names": "cat\ntraffic light\ndog",
                "val.txt": "data/obj/yard.jpg\ndata/obj/garden.jpg\ndata/obj/street.jpg",
            },
            "val.txt",
        ),
    ],
)
def test_usual_layouts(tmp_path, pictures, labels, files, entry):
    truth = load_truth(write_files(laid_out(tmp_path, pictures, labels), files) / entry)
    assert rows(truth) == EXPECTED
    assert (len(truth.images), truth.lists_every_image) == (3, True)  # the yard has no label file


def test_splits(tmp_path):
    root = copy_samples(tmp_path) / "yolo"
    write_files(root, {"labels/train/one.txt": "0 .5 .5 .2 .2", "some.txt": "garden\nyard\n"})
    for entry in root / "data.yaml", root / "labels":
        assert (len(load_truth(entry)), len(load_truth(entry, split="train"))) == (4, 1)
        with pytest.raises(InputError, match=r"no split 'test'. Pass --split with 'train', 'val'"):
            load_truth(entry, split="test")
    some = load_truth(root / "labels/val", split=root / "some.txt")
    assert (rows(some), some.images.labels()) == (EXPECTED[:2], ["garden", "yard"])


def test_yaml_runs_no_code_and_keeps_names_as_text(tmp_path):
    root = copy_samples(tmp_path) / "yolo"
    download = f"download: !!python/object/apply:os.mkdir ['{tmp_path}/made']\n"
    (root / "data.yaml").write_text(f"val: images/val\nnames: [no, 1.10, 'null']\n{download}")
    assert load_truth(root).classes.labels() == ["no", "1.10", "null"]
    assert not (tmp_path / "made").exists()


def test_names_that_do_not_fit(tmp_path):
    with pytest.raises(InputError, match=r"class 2, which is not among the 2 .* --truth-names"):
        load_truth(SAMPLES / "yolo", names=["cat", "dog"])
    write_files(tmp_path, {"a.txt": "0 .5 .5 .2 .2", "classes.txt": "cat", "obj.names": "dog"})
    with pytest.raises(InputError, match="several files of class names"):
        load_truth(tmp_path)


def test_a_missing_label_file_is_a_background_image_without_the_pictures_too(tmp_path):
    root = copy_samples(tmp_path) / "yolo"
    with_pictures = evaluate(root, root / "predict").metrics["mAP"]
    shutil.rmtree(root / "images")
    assert evaluate(root, root / "predict").metrics["mAP"] == with_pictures


def test_labels_without_a_picture_are_left_out_with_a_note(tmp_path):
    root = write_files(copy_samples(tmp_path) / "yolo", {"labels/val/gone.txt": "0 .5 .5 .2 .2"})
    assert (rows(load_truth(root)), codes(load_truth(root))) == (EXPECTED, ["labels-without-image"])


def test_an_image_may_be_called_test(tmp_path):
    write_files(tmp_path, {"test.txt": "0 .5 .5 .2 .2", "a.txt": "", "train.txt": "data/a.jpg", "._a.txt": b"\0\5"})
    assert load_truth(tmp_path).images.labels() == ["a", "test"]


def test_polygons_count_only_among_boxes(tmp_path):
    write_files(tmp_path, {"a.txt": "0 .1 .2 .5 .2 .3 .6"})
    with pytest.raises(InputError, match="only 1 outline"):
        load_truth(tmp_path)
    truth = load_truth(write_files(tmp_path, {"b.txt": "0 .5 .5 .2 .2"}), image_size="100x10")
    assert (rows(truth)[0], codes(truth)) == (("a", "0", 10, 2, 50, 6), ["outlines-as-boxes"])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 .5 .5 .2", "expected a class and four numbers"),
        ("0 .5 .5 .2 nan", "'nan', expected a finite number"),
        ("0 .5 .5 .2 .2 .9", "it has a score"),
        ("10 10 50 10 50 40 10 40 plane 0", "more numbers than a box"),
        ("0 .5 .5 .2 .2".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_line_is_located(tmp_path, line, message):
    line = line if isinstance(line, bytes) else line.encode()
    write_files(tmp_path, {"a.txt": "0 .5 .5 .2 .2", "b.txt": b"# made by a tool\r\n\r\n" + line})
    with pytest.raises(InputError, match=f"b.txt, line 3.*{message}"):
        load_truth(tmp_path)


def test_predictions_without_scores_name_the_setting():
    with pytest.raises(InputError, match="save_conf=True"):
        load_predictions(SAMPLES / "yolo/labels/val", SAMPLES / "yolo")


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_sizes_follow_exif_and_decode_nothing(tmp_path, monkeypatch, suffix):
    orientations = [1, 6, 6, 3, 8]
    for number, orientation in enumerate(orientations):
        exif = Image.Exif()
        exif[0x0112] = orientation
        Image.new("RGB", (30, 20)).save(tmp_path / f"{number}.{suffix}", exif=exif)
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda _: pytest.fail("pixels were decoded"))
    sizes = read_image_sizes(tmp_path, [f"{number}.{suffix}" for number in range(len(orientations))])
    np.testing.assert_array_equal(sizes, [[30, 20], [20, 30], [20, 30], [30, 20], [20, 30]])


def test_a_huge_picture_has_a_size_and_a_damaged_one_an_error(tmp_path):
    write_files(tmp_path, {"huge.pgm": "P5 30000 20000 255\n", "bad.jpg": "no picture"})
    assert read_image_sizes(tmp_path, ["huge.pgm"]).tolist() == [[30000, 20000]]
    with pytest.raises(InputError, match=r"bad\.jpg: it is damaged"):
        read_image_sizes(tmp_path, ["bad.jpg"])


@pytest.mark.parametrize(("orientation", "size"), [(1, [30000, 20000]), (6, [20000, 30000])])
def test_a_huge_jpeg_has_a_size_and_pillow_keeps_its_limit(tmp_path, orientation, size):
    path, exif, limit = tmp_path / "aerial.jpg", Image.Exif(), Image.MAX_IMAGE_PIXELS
    exif[0x0112] = orientation
    Image.new("RGB", (321, 123)).save(path, exif=exif)
    path.write_bytes(path.read_bytes().replace(struct.pack(">HH", 123, 321), struct.pack(">HH", 20000, 30000), 1))
    assert read_image_sizes(tmp_path, [path.name]).tolist() == [size]
    assert limit == Image.MAX_IMAGE_PIXELS


@pytest.mark.parametrize("name", ["aerial.png", "aerial.tif"])
def test_other_pictures_beyond_pillows_limit_have_a_size(tmp_path, monkeypatch, name):
    Image.new("RGB", (300, 200)).save(tmp_path / name)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert read_image_sizes(tmp_path, [name]).tolist() == [[300, 200]]


def test_a_picture_that_pillow_will_not_open_is_named(tmp_path):
    """A GIF's first frame may be larger than the picture that it claims to be."""
    frame = b"," + struct.pack("<4H", 0, 0, 30000, 20000) + b"\0\2\0;"
    (tmp_path / "huge.gif").write_bytes(b"GIF89a" + struct.pack("<HH", 1, 1) + bytes(3) + frame)
    with pytest.raises(InputError, match=r"huge\.gif: it has more pixels"):
        read_image_sizes(tmp_path, ["huge.gif"])


def test_labels_in_inner_folders_count_beside_outer_ones(tmp_path):
    root = copy_samples(tmp_path) / "yolo"
    for kind, name in ("images", "street.jpg"), ("labels", "street.txt"):
        (root / kind / "val/night").mkdir()
        (root / kind / "val" / name).rename(root / kind / "val/night" / name)
    assert [len(load_truth(entry)) for entry in (root, root / "labels", root / "labels/val")] == [4, 4, 4]


def test_no_inner_folder_is_left_out(tmp_path):
    write_files(tmp_path, dict.fromkeys(["a.txt", "old/a.txt", "backup/b.txt", "more/c.txt"], "0 .5 .5 .2 .2"))
    assert load_truth(tmp_path).images.labels() == ["a", "backup/b", "more/c", "old/a"]


def test_labels_that_numpy_saved(tmp_path):
    np.savetxt(tmp_path / "a.txt", [[0, 0.5, 0.5, 0.2, 0.2], [12, 0.5, 0.5, 0.2, 0.2]])
    assert load_truth(tmp_path).classes.ids.tolist() == [0, 12]


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_pictures_that_begin_alike_keep_their_own_sizes(tmp_path, suffix):
    random, expected = np.random.default_rng(0), []
    for number in range(80):
        exif, size = Image.Exif(), (30, 20 + number % 2)
        exif[0x0112] = orientation = int(random.choice([1, 6]))
        exif[0x010E] = "x" * random.choice([1, 9000])  # a description, which may outlast the first read
        options = {"quality": number + 1, "progressive": number % 3 == 0, "icc_profile": bytes(number % 5 * 3000)}
        Image.new("RGB", size).save(tmp_path / f"{number}.{suffix}", exif=exif, **options)
        expected.append(size[::-1] if orientation == 6 else size)
    np.testing.assert_array_equal(read_image_sizes(tmp_path, [f"{number}.{suffix}" for number in range(80)]), expected)


def test_a_track_id_is_not_taken_for_a_score(tmp_path):
    (tmp_path / "scene01.txt").write_text("0 0.5 0.5 0.1 0.1 1\n0 0.2 0.2 0.1 0.1 2\n")
    with pytest.raises(InputError, match=r"line 2.*track id"):
        evaluate(EXAMPLE[0], tmp_path, format="yolo")


@pytest.mark.kernels
@pytest.mark.filterwarnings("error")
def test_a_data_set_whose_root_cannot_be_looked_up(tmp_path):
    root = copy_samples(tmp_path) / "yolo"
    (root / "data.yaml").write_text((root / "data.yaml").read_text().replace("path: .", f"path: /{'x' * 300}"))
    assert rows(deteval.load_truth(root / "data.yaml")) == rows(deteval.load_truth(SAMPLES / "yolo"))


@pytest.mark.kernels
@pytest.mark.filterwarnings("error")
def test_links_that_lead_back_add_no_images(tmp_path):
    labels = write_files(tmp_path, {"labels/a/1.txt": "0 .5 .5 .1 .1", "labels/2.txt": "0 .5 .5 .1 .1"}) / "labels"
    for name, target in {"self": ".", "up": "..", "a/back": ".."}.items():
        (labels / name).symlink_to(target)
    assert len(deteval.load_truth(labels)) == 2


@pytest.mark.kernels
@pytest.mark.filterwarnings("error")
def test_an_entry_that_cannot_be_examined_is_named(tmp_path):
    """As one without permission is, which a test cannot arrange when it runs as root."""
    labels = write_files(tmp_path, {"labels/1.txt": "0 .5 .5 .1 .1"}) / "labels"
    (labels / "more").symlink_to("x" * 300)
    with pytest.raises(InputError, match=r"Cannot read .*more: File name too long"):
        deteval.load_truth(labels)
