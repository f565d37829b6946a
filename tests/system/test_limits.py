"""Input past each limit of docs/limits.md is refused with a message, within a cap on memory and on CPU time."""

import gzip
import json
import struct
import sys
import zlib

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import deteval
from deteval import InputError
from deteval._system import limits
from deteval.loaders.parsers import json as json_parser
from tests.support import EXAMPLE
from tests.support.formats import SAMPLES, copy_samples, write_files
from tests.support.processes import run_apart

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits on a process")

TRUTH, PREDICTIONS = EXAMPLE
# Threads reserve memory, so one CPU makes the cap mean the same on every machine. Reading any of these inputs to
# its end would take many times as much of one or the other.
CAPS = """
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
sys.setrecursionlimit(10**7)  # as some programs do, and then only the stack would end a recursion
"""
DEEP = "[" * 1_000_000
RECORD = {"image_id": 1, "category_id": 1, "bbox": [1, 2, 30, 40], "score": 0.5}
ALIASES = "".join(f"nc: &a{level + 1} [*a{level}, *a{level}]\n" for level in range(60))


def refusal(*arguments):
    run = run_apart(*arguments, before=CAPS)
    assert (run.returncode, run.stdout) == (2, ""), run.stderr
    assert len(run.stderr) < 600
    return run.stderr


def refusal_of(program):
    catch = "sys.excepthook = lambda kind, error, _: print(kind.__name__, error)"
    run = run_apart(
        before=CAPS + catch, program=f"import deteval, numpy as np\nEXAMPLE = {list(map(str, EXAMPLE))}\n{program}"
    )
    assert run.stdout.startswith("InputError"), run
    return run.stdout


@pytest.mark.parametrize(
    ("name", "content", "arguments"),
    [
        ("results.json", '[{"image_id": 1, "more": ' + DEEP, ["eval", TRUTH, "FILE"]),
        ("truth.json", '{"info": ' + DEEP, ["eval", "FILE", PREDICTIONS]),
        ("table.jsonl", '{"image": 1}\n{"image": ' + DEEP + "]" * len(DEEP) + "}\n", ["eval", TRUTH, "FILE"]),
        ("labelme.json", '{"shapes": ' + DEEP, ["eval", "FILE", PREDICTIONS]),
        ("tasks.json", '[{"data": ' + DEEP, ["eval", "FILE", PREDICTIONS]),
        ("tree.json", DEEP, ["eval", SAMPLES / "openimages.csv", PREDICTIONS, "--class-hierarchy", "FILE"]),
        ("cutoffs.json", DEEP, ["thresholds", *EXAMPLE, "--apply", "FILE"]),
        ("data.yaml", "? " * 1_000_000, ["eval", "FILE", PREDICTIONS]),
        ("dotted.toml", "a." * 1_000_000 + "a = 1", ["eval", *EXAMPLE, "--config", "FILE"]),
        ("voc.xml", "<annotation>" + "<a>" * 99_999 + "</a>" * 99_999 + "</annotation>", ["eval", "FILE", PREDICTIONS]),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_nesting(tmp_path, name, content, arguments):
    path = write_files(tmp_path, {name: content}) / name
    message = refusal(*(path if argument == "FILE" else argument for argument in arguments))
    assert name in message
    assert "too deeply" in message


def test_nesting_up_to_the_limit_and_brackets_in_texts_are_read(tmp_path):
    nested = json.loads("[" * (limits.MAX_NESTING - 2) + "]" * (limits.MAX_NESTING - 2))
    (tmp_path / "dt.json").write_text(json.dumps([RECORD | {"more": nested, "text": '\\"' + "[" * 999}]))
    assert len(deteval.load_predictions(tmp_path / "dt.json", TRUTH)) == 1

    root = copy_samples(tmp_path) / "yolo"
    (root / "data.yaml").write_text(f"train: &t images/val\nval: *t\nnames: {[f'[{n}]' for n in range(3000)]}")
    assert len(deteval.load_truth(root / "data.yaml").classes) == 3000


def test_folders_in_folders(tmp_path):
    write_files(tmp_path, {"labels/a.txt": "", "labels/" + "in/" * 33 + "b.txt": "0 .5 .5 .1 .1"})
    assert "more than 32 deep" in refusal("eval", tmp_path / "labels", PREDICTIONS)


def test_yaml_whose_aliases_multiply(tmp_path):
    write_files(tmp_path, {"data.yaml": f"names: &a0 [cat]\n{ALIASES}val: [*a60]\n"})
    assert "the limit is 16 MiB" in refusal("eval", tmp_path / "data.yaml", PREDICTIONS)


def test_gzip_that_unpacks_to_16_gigabytes(tmp_path):
    (tmp_path / "dt.json.gz").write_bytes(gzip.compress(b"[") + gzip.compress(b" " * (1 << 24)) * 1024)
    assert "unpacks to over 200 times" in refusal("eval", TRUTH, tmp_path / "dt.json.gz")


def test_parquet_that_unpacks_to_gigabytes(tmp_path):
    part = pa.table(dict.fromkeys(["image", "class", "x1", "y1", "x2", "y2", "score"], np.ones(1 << 20)))
    parquet.write_table(pa.concat_tables([part] * 40), tmp_path / "dt.parquet")
    assert "unpacks to over 200 times" in refusal("eval", TRUTH, tmp_path / "dt.parquet")


@pytest.mark.parametrize("shape", ["(10**12,)", "(1 << 23,)"])
def test_an_evaluator_state_that_unpacks_to_more_than_it_holds(shape):
    assert "damaged" in refusal_of(f"""
import io, zipfile
evaluator, packed = deteval.Evaluator(), io.BytesIO()
with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
    for name in range(40):
        with archive.open(f"images.{{name}}.npy", "w") as file:
            np.lib.format.write_array_header_1_0(file, dict(descr="<f8", fortran_order=False, shape={shape}))
            file.write(bytes(8 << 23) if {shape}[0] < 10**9 and name < 2 else b"")
evaluator.load_state_dict(evaluator.state_dict() | dict(columns=packed.getvalue()))
""")


def test_one_json_value(tmp_path, monkeypatch):
    """At a smaller scale, since the limit itself is above the cap."""
    monkeypatch.setattr(json_parser, "LARGEST_VALUE", 100_000)
    truth = json.loads(TRUTH.read_text())
    (tmp_path / "gt.json").write_text(json.dumps({"some": "x" * 99_000, "more": "x" * 99_000} | truth))
    assert len(deteval.load_truth(tmp_path / "gt.json")) == len(truth["annotations"])
    (tmp_path / "gt.json").write_text(json.dumps({"more": "x" * 100_001} | truth))
    with pytest.raises(InputError, match=r"gt\.json: the value at line 1, column 10 is larger than the limit"):
        deteval.load_truth(tmp_path / "gt.json")


def test_input_without_an_end():
    assert "The memory ran out" in refusal("eval", TRUTH, "/dev/zero")


def test_boxes_in_one_image():
    assert "5,000,001 boxes in the image 0; the limit is 5,000,000" in refusal_of("""
many = dict(boxes=np.zeros((5_000_001, 4)), labels=np.zeros(5_000_001, int), scores=np.zeros(5_000_001))
deteval.Evaluator().update([many], [dict(boxes=[[0, 0, 9, 9]], labels=[0])])
""")


@pytest.mark.parametrize("spacing", [0, 50])
def test_a_heap_of_boxes_is_refused_and_as_many_spread_out_are_scored(tmp_path, spacing):
    boxes = [RECORD | {"bbox": [n % 300 * spacing, n // 300 * spacing, 30, 40]} for n in range(90_000)]
    truth = {"images": [{"id": 1}], "categories": [{"id": 1}], "annotations": boxes}
    write_files(tmp_path, {"gt.json": json.dumps(truth), "dt.json": json.dumps(boxes)})
    arguments = "eval", tmp_path / "gt.json", tmp_path / "dt.json", "--caps", "none", "--json"
    if spacing:
        assert json.loads(run_apart(*arguments, before=CAPS).stdout)["metrics"]["mAP"] == 1
    else:
        assert "90,000 detections and 90,000 objects lie on top of each other" in refusal(*arguments)


def test_a_picture_of_ten_gigapixels_gives_its_size_and_is_not_decoded(tmp_path):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 100_000, 100_000, 8, 2, 0, 0, 0))
    picture = b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(1 << 20))) + chunk(b"IEND", b"")
    line = "0 .5 .5 .1 .1"
    write_files(tmp_path, {"images/a.png": picture, "labels/a.txt": line, "found/labels/a.txt": f"{line} .9"})
    inputs = tmp_path / "labels", tmp_path / "found/labels", "--images", tmp_path / "images"
    assert deteval.load_truth(inputs[0]).boxes.sides().round().tolist() == [[10_000, 10_000]]
    assert "too large" in run_apart("draw", *inputs, "--output", tmp_path / "drawn", before=CAPS).stderr


@pytest.mark.parametrize(
    ("side", "shape", "message"),
    [
        (10**9, {"size": [10**9, 10**9], "counts": "0"}, "limits of 1 and 250,000 pixels"),
        (10**9, [[0, 0, 10**8, 0, 0, 10**8]], "limits of 1 and 250,000 pixels"),
        (100, [[0, 0, 10**15, 0, 0, 10**15]], "beyond the limit of 100,000,000"),
        (250_000, [[x for n in range(20_000) for x in (n % 2 * 250_000, n)]], "over 16,777,216 times"),
    ],
    ids=["runs", "image", "corner", "outline"],
)
def test_masks(tmp_path, side, shape, message):
    image, record = {"id": 1, "width": side, "height": side}, RECORD | {"segmentation": shape}
    truth = {"images": [image], "categories": [{"id": 1}], "annotations": [record]}
    write_files(tmp_path, {"gt.json": json.dumps(truth), "dt.json": json.dumps([record])})
    assert message in refusal("eval", tmp_path / "gt.json", tmp_path / "dt.json", "--geometry", "mask")


def test_a_painted_mask(tmp_path):
    mask = '<mask label="a" rle="0, 40000000000" left="0" top="0" width="200000" height="200000"/>'
    image = f'<image name="a.jpg" width="200000" height="200000">{mask}</image>'
    write_files(tmp_path, {"a.xml": f"<annotations>{image}</annotations>"})
    assert "the limit is 268,435,456" in refusal("eval", tmp_path / "a.xml", PREDICTIONS, "--geometry", "mask")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("evaluate(*EXAMPLE, iou_thresholds=np.linspace(0.01, 1, 10**6))", "the limit is 101"),
        ("evaluate(*EXAMPLE, caps=range(1, 10**12))", "the limit is 32"),
        ("evaluate(*EXAMPLE, size_ranges={str(n): (0, n) for n in range(10**5)})", "the limit is 32"),
        ("evaluate(*EXAMPLE, recall_points=np.linspace(0, 1, 10**6))", "the limit is 10,001"),
        ("evaluate(*EXAMPLE, fields=list(map(str, range(10**4))))", "At most 50"),
        ("Protocol(keypoint_sigmas=[0.1] * 10**6)", "the limit is 10,000"),
        ("evaluate(*EXAMPLE, threads=10**6)", "from 1 to 256"),
        ("compare(*[deteval.evaluate(*EXAMPLE)] * 2, resamples=10**12)", "from 2 to 1,000,000"),
        (
            "evaluate(dict(images=[], annotations=[], categories=[dict(id=n) for n in range(9000)]), [], "
            "recall_points=np.linspace(0, 1, 10_001))",
            "the limit is 500,000,000",
        ),
    ],
)
def test_options_of_a_function(call, message):
    assert message in refusal_of(f"deteval.{call}")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["eval", "--iou", "0.5:0.95:1e-12"], "--iou"),
        (["errors", "--bins", 10**12], "from 1 to 1,000"),
        (["eval", "--slice", "area=" + ",".join(map(str, range(1, 5000)))], "fewer than 1,000"),
    ],
    ids=["iou", "bins", "slices"],
)
def test_options_of_a_command(arguments, message):
    assert message in refusal(*arguments, *EXAMPLE)
