"""Small inputs that go wrong in other evaluators, each with its right outcome."""

import json
import math

import numpy as np
import pytest

import deteval
from tests.support import case, note_codes


@pytest.mark.parametrize(
    ("name", "value", "notes"),
    [
        ("baseline", 1, []),
        ("ann_id_zero", 1, ["annotation-id-zero"]),
        ("ann_id_duplicate", 1, ["annotation-id-repeated"]),
        ("missing_area", 1, []),
        ("missing_iscrowd", 1, []),
        ("missing_info", 1, []),
        ("empty_results", 0, ["no-predictions"]),
        ("string_image_ids", 1, []),
        ("image_id_str_vs_int", 1, []),
        ("numbers_as_strings", 1, []),
        ("utf8_bom", 1, []),
        ("negative_size", 0.626, ["negative-size"]),
        ("image_without_gt", 0.5, []),
        ("class_without_gt", 1, ["class-without-objects"]),
        ("tie_hit_first", 1, ["tied-scores"]),
        ("tie_miss_first", 0.5, ["tied-scores"]),
        ("dense_150", 0.663, ["capped"]),
        ("ignore_flag", 0.752, ["flagged-objects"]),
        ("normalised_both", 1, ["normalised-boxes"]),
        ("ddp_padding", 0.835, ["repeated-predictions", "tied-scores"]),
    ],
)
def test_value_and_notes_from_files_and_from_memory(name, value, notes):
    for inputs in case(name), [json.loads(path.read_bytes()) for path in case(name)]:
        result = deteval.evaluate(*inputs)
        assert round(result.metrics["mAP"], 3) == value
        assert note_codes(result) == notes


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("unknown_image", 'dt.json, record 5: "image_id" is 99'),
        ("missing_score", 'dt.json, record 1: "score" is missing'),
        ("nan_score", 'dt.json, record 1: "score" is nan'),
        ("nan_box", 'dt.json, record 1: "bbox" contains nan'),
    ],
)
def test_error(name, message):
    with pytest.raises(deteval.InputError, match=message):
        deteval.evaluate(*case(name))


@pytest.mark.parametrize("caps", [[1, 10, 300], [300]])
def test_another_cap_is_scored_and_labelled(caps):
    result = deteval.evaluate(*case("baseline"), caps=caps)
    assert round(result.metrics["mAP"], 12) == result.metrics["mAR300"] == 1
    assert str(result).splitlines()[3].split() == ["mAP", "1.000", "0.50-0.95", "all", "300"]


def test_only_background_images_is_undefined():
    result = deteval.evaluate(*case("no_gt_at_all"))
    assert all(map(math.isnan, result.metrics.values()))
    assert result.to_dict()["metrics"]["mAP"] is None
    assert str(result).splitlines()[3].split()[:2] == ["mAP", "n/a"]


def test_the_uncapped_value_stands_beside_the_capped():
    result = deteval.evaluate(*case("dense_150"))
    assert "(1.000 uncapped)" in str(result).splitlines()[3]
    assert result.summary.uncapped_map == deteval.evaluate(*case("dense_150"), caps=None).metrics["mAP"]


def test_notes_name_the_record_the_count_and_the_option():
    assert "dt.json, record 1" in deteval.evaluate(*case("negative_size")).notes[0].message
    assert "1 prediction of 1 class" in deteval.evaluate(*case("class_without_gt")).notes[0].message
    assert "--flagged ignore" in deteval.evaluate(*case("ignore_flag")).notes[0].message
    assert round(deteval.evaluate(*case("ignore_flag"), flagged="ignore").metrics["mAP"], 12) == 1


def test_half_precision_values_are_widened():
    truth, results = (json.loads(path.read_bytes()) for path in case("fp16_arrays"))
    results = [{**r, "bbox": np.array(r["bbox"], np.float16), "score": np.float16(r["score"])} for r in results]
    assert deteval.evaluate(truth, results).metrics["mAP"] == 0.5
