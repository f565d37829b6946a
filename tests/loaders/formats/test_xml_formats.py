import pytest

import deteval
from deteval import InputError, load_predictions, load_truth
from tests.support.formats import SAMPLES, codes, copy_samples, rows, write_files

BOX = "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>30.5</xmax><ymax>40</ymax></bndbox>"


def voc(name="cat", box=BOX, prolog=""):
    return f"{prolog}<annotation>\n<object><name>{name}</name>{box}</object></annotation>"


def loaded(tmp_path, content, **options):
    return load_truth(write_files(tmp_path, {"a.xml": content}), **options)


@pytest.mark.parametrize(
    "content",
    [
        voc("R&amp;D caf&#233;"),
        voc("\n  R&#x26;D café\n"),
        voc("<![CDATA[R&D café]]>"),
        voc("R&amp;D<!-- checked --> café", prolog="<!DOCTYPE annotation>"),
        voc("R&amp;D café", BOX.upper()),
        voc("R&amp;D cafe\N{COMBINING ACUTE ACCENT}", BOX.replace("30.5", " 30,5 ")),
        voc("R&amp;D café", prolog="<?xml version='1.0' encoding='ISO-8859-1'?>").encode("latin-1"),
        voc("R&amp;D café").encode("utf-16"),
    ],
)
def test_spellings_of_one_file(tmp_path, content):
    assert rows(loaded(tmp_path, content)) == [("a", "R&D café", 1, 2, 30.5, 40)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (voc("&pet;", prolog='<!DOCTYPE a [<!ENTITY pet "cat">]>'), "entities are never expanded"),
        (voc("&pet;", prolog='<!DOCTYPE a [<!ENTITY pet SYSTEM "a.xml">]>'), "entities are never expanded"),
        (voc("&pet;"), "entities are never expanded"),
        (voc()[:-20], r"a\.xml is not valid XML"),
        (voc(box=BOX.replace("<ymin>2</ymin>", "")), r"a\.xml, line 2: <ymin> is missing"),
        (voc(""), "line 2: <name> is missing"),
        (voc(box="<robndbox><cx>5</cx></robndbox>"), "is rotated"),
        (voc(box="<a>" * 300 + "</a>" * 300), "too deeply"),
    ],
)
def test_faults_are_named(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        loaded(tmp_path, content)


@pytest.mark.parametrize("encoding", ["GB2312", "GBK", "Shift_JIS"])
def test_a_declared_encoding_is_read(tmp_path, encoding):
    prolog = f'<?xml version="1.0" encoding="{encoding}"?>'
    assert loaded(tmp_path, voc("猫", prolog=prolog).encode(encoding)).classes.labels() == ["猫"]
    image = '<image name="a.jpg"><box label="猫" xtl="1" ytl="2" xbr="3" ybr="4"/></image>'
    (tmp_path / "cvat.xml").write_bytes(f"{prolog}<annotations>{image}</annotations>".encode(encoding))
    assert load_truth(tmp_path / "cvat.xml").classes.labels() == ["猫"]


@pytest.mark.parametrize("last", ["image", "IMAGE"])
def test_a_cvat_file_that_has_to_be_read_twice_counts_each_box_once(tmp_path, last):
    box = '<box label="cat" xtl="1" ytl="2" xbr="3" ybr="4"/>'
    images = "".join(f'<image name="{number}.jpg">{box}</image>' for number in range(3000))
    (tmp_path / "a.xml").write_text(f'<annotations>{images}<{last} name="R&D.jpg">{box}</{last}></annotations>')
    truth = load_truth(tmp_path / "a.xml")
    assert (len(truth), len(truth.images), truth.images.labels()[-1]) == (3001, 3001, "R&D.jpg")


@pytest.mark.parametrize("path", ["R&D", "Q&A;2020", "a&nbsp;b", "D:\ann\box", "&#0;&#x1;"])
def test_a_path_that_was_written_unescaped_is_harmless(tmp_path, path):
    content = voc("<![CDATA[c&t]]>").replace("\n", f"<path>{path}</path>") + "\x1a"
    assert rows(loaded(tmp_path, content)) == [("a", "c&t", 1, 2, 30.5, 40)]


def test_difficult_and_a_stale_file_name(tmp_path):
    truth = loaded(tmp_path, voc(box=f"<difficult>1</difficult>{BOX}").replace("\n", "<filename>old.jpg</filename>"))
    assert (truth.flagged.tolist(), truth.images.labels()) == ([True], ["a"])


def test_an_extra_field_may_be_one_that_is_read_anyway(tmp_path):
    truth = loaded(tmp_path, voc(box=f"<difficult>1</difficult>{BOX}"), fields=["Difficult", "Object"])
    assert (truth.flagged.tolist(), truth.fields["Difficult"].tolist()) == ([True], [1])


def test_many_files_on_any_threads(tmp_path):
    write_files(tmp_path, {f"{n:04}.xml": voc(f"c{n:04}", prolog="<!---->" * (n == 1100)) for n in range(1200)})
    for threads in 1, 2:
        truth = load_truth(tmp_path, threads=threads)
        assert truth.image.tolist() == truth.label.tolist() == list(range(1200))


def test_image_sets(tmp_path):
    sets = {"train": "garden", "test": "street\nyard\nunlabelled", "cat_test": "street  1\nyard -1"}
    root = write_files(copy_samples(tmp_path) / "voc", {f"ImageSets/Main/{name}.txt": sets[name] for name in sets})
    with pytest.raises(InputError, match=r"several splits. Pass --split with 'test', 'train', 'all'"):
        load_truth(root)
    for split, images, boxes in ("train", 1, 2), ("test", 3, 2), ("cat_test", 2, 2), ("all", 3, 4):
        truth = load_truth(root, split=split)
        assert (len(truth.images), len(truth)) == (images, boxes)


def test_result_files_keep_their_order_and_may_be_named_by_class_alone(tmp_path):
    write_files(tmp_path, {"cat.txt": "street .5 1 2 3 4\ngarden .5 1 2 3 4", "dog.txt": ""})
    found = load_predictions(tmp_path, SAMPLES / "voc")
    assert found.images.ids[found.image].tolist() == ["street", "garden"]


def cvat(body):
    return f'<annotations><image name="day/a.jpg" width="90" height="90">{body}</image></annotations>'


CVAT_BOX = "<box label='cat' xtl='1' ytl='2' xbr='3' ybr='4'/>"
POLYGON = '<polygon label="dog" points="5,6;9,7;7,10"/>'


def test_cvat_shapes_among_boxes(tmp_path):
    truth = loaded(tmp_path, cvat(POLYGON + CVAT_BOX + '<points label="eye" points="1,1"/><tag label="day"/>'))
    assert rows(truth) == [("a", "cat", 1, 2, 3, 4), ("a", "dog", 5, 6, 9, 10)]
    assert codes(truth) == ["outlines-as-boxes", "shapes-left-out"]
    for body, message in (POLYGON, "only 1 outline"), (CVAT_BOX.replace("/", " rotation='30'/"), "rotated by 30"):
        with pytest.raises(InputError, match=message):
            loaded(tmp_path, cvat(body))


def test_cvat_video(tmp_path):
    boxes = "".join(f"<box frame='{n}' outside='{n // 2}' xtl='{n}' ytl='2' xbr='9' ybr='4'/>" for n in range(3))
    truth = loaded(tmp_path, f"<annotations><track label='cat'>{boxes}</track></annotations>")
    assert rows(truth) == [("frame_000000", "cat", 0, 2, 9, 4), ("frame_000001", "cat", 1, 2, 9, 4)]


def test_cvat_predictions_have_their_score_as_an_attribute(tmp_path):
    box = CVAT_BOX.replace("/>", "><attribute name='score'>0.75</attribute></box>")
    write_files(tmp_path, {"a.xml": cvat(box).replace("day/a", "garden")})
    assert rows(load_predictions(tmp_path, SAMPLES / "coco.json")) == [("garden", "cat", 1, 2, 3, 4, 0.75)]


@pytest.mark.kernels
def test_a_field_below_an_attribute_is_just_absent():
    truth = load_truth(SAMPLES / "cvat.xml", fields=["occluded/x", "id/x"])
    assert (rows(truth), truth.fields) == (rows(load_truth(SAMPLES / "cvat.xml")), {})


@pytest.mark.kernels
@pytest.mark.filterwarnings("error")
def test_a_painted_mask_far_outside_its_image_is_empty(tmp_path):
    mask = '<mask label="a" rle="1, 3" left="3" top="1e19" width="2" height="2"/>'
    text = f'<annotations><image name="a" width="9" height="9">{mask}</image></annotations>'
    write_files(tmp_path, {"a.xml": text, "wide.xml": text.replace('"9"', '"1e30"')})
    assert deteval.load_truth(tmp_path / "a.xml", geometry="mask").area.tolist() == [0]
    with pytest.raises(InputError, match="250,000"):
        deteval.load_truth(tmp_path / "wide.xml", geometry="mask")
