"""What the commands have in common behaves alike in all of them."""

import csv
import json

import pytest

from tests.support import EXAMPLE

TRUTH, PREDICTIONS = EXAMPLE
COMMANDS = [
    ("eval", *EXAMPLE, "--intervals", "--resamples", 20),
    ("thresholds", *EXAMPLE, "--froc"),
    ("errors", *EXAMPLE),
    ("explain", *EXAMPLE),
    ("verify", *EXAMPLE),
    ("compare", *EXAMPLE, PREDICTIONS, "--resamples", 20),
]


@pytest.fixture
def corners(tmp_path):
    """The example's predictions as xyxy."""
    records = json.loads(PREDICTIONS.read_text())
    for record in records:
        x, y, width, height = record["bbox"]
        record["bbox"] = [x, y, x + width, y + height]
    (tmp_path / "corners.json").write_text(json.dumps(records))
    return tmp_path / "corners.json"


@pytest.mark.parametrize("arguments", COMMANDS, ids=lambda arguments: arguments[0])
def test_output_saves_what_json_prints(deteval_command, tmp_path, arguments):
    run = deteval_command(*arguments, "--json", "-o", tmp_path / "out.json")
    assert json.loads((tmp_path / "out.json").read_text()) == json.loads(run.stdout)
    assert "notes" in json.loads(run.stdout)


@pytest.mark.parametrize("arguments", COMMANDS, ids=lambda arguments: arguments[0])
def test_output_is_checked_before_any_work(deteval_command, tmp_path, corners, arguments):
    unknown = deteval_command(arguments[0], "missing.json", "missing.json", "-o", tmp_path / "out.txt")
    assert (unknown.exit_code, "End the name in .json" in unknown.stderr) == (2, True)
    over_input = deteval_command(arguments[0], TRUTH, corners, "-o", corners)
    assert (over_input.exit_code, "is one of the inputs" in over_input.stderr) == (2, True)


@pytest.mark.parametrize("first", ["xywh", "auto"])
def test_each_model_may_have_its_own_box_format(deteval_command, tmp_path, corners, first):
    formats = "--box-format", first, "--box-format", "xyxy", "--resamples", 20
    assert deteval_command("compare", *EXAMPLE, corners, *formats, "-o", tmp_path / "out.csv").exit_code == 0
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert (rows[0]["candidate"], rows[0]["metric"], float(rows[0]["value"])) == (str(corners), "mAP", 0)
    assert deteval_command("report", *EXAMPLE, corners, *formats, "-o", tmp_path / "out.html").exit_code == 0


def test_one_value_covers_all_models_and_any_other_count_is_refused(deteval_command, corners):
    assert deteval_command("compare", TRUTH, corners, corners, "--box-format", "xyxy").exit_code == 0
    run = deteval_command("compare", TRUTH, corners, corners, corners, *["--box-format", "xyxy"] * 2)
    assert (run.exit_code, "given 2 times, for the predictions of 3 models" in run.stderr) == (2, True)


@pytest.mark.kernels
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("option", ["--rule=caps=" + "[" * 50_000, "--slice=\udce9"], ids=["deep", "not UTF-8"])
def test_odd_option_values(deteval_command, option):
    assert deteval_command("eval", *EXAMPLE, option).exit_code == 2
