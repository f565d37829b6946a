"""Choosing a protocol, changing its rules, and keeping it in a file."""

import json
import math
import re
from typing import get_args

import pytest

import deteval
from deteval import InputError, Protocol, evaluate, load_result, read_config
from deteval.engine.protocol import PROTOCOLS
from tests.support import EXAMPLE, ROOT, note_codes
from tests.support.federated import federated_scenes
from tests.support.presets import BOX_PRESETS
from tests.support.recorded import open_images_scenes


@pytest.mark.parametrize("name", BOX_PRESETS)
def test_a_preset_is_one_value_for_the_function_the_command_and_a_saved_result(name, tmp_path, deteval_command):
    paths = tmp_path / "truth.json", tmp_path / "found.json"
    for path, data in zip(paths, federated_scenes(3), strict=True):
        path.write_text(json.dumps(data))
    result = evaluate(*paths, protocol=name)
    assert result.protocol == PROTOCOLS[name] == Protocol.of(name.upper())
    assert "changed-protocol" not in note_codes(result)

    printed = deteval_command("eval", *paths, "--protocol", name, "-o", tmp_path / "result.json").stdout
    assert f"\n\nProtocol {name}:" in printed
    assert load_result(tmp_path / "result.json").to_dict() == result.to_dict()


@pytest.mark.parametrize("name", BOX_PRESETS)
def test_the_hook_scores_as_the_function_does(name):
    truth, results = federated_scenes(3)
    hook = deteval.Evaluator(truth=truth, protocol=name, box_format="xywh")
    by_image = {image["id"]: [row for row in results if row["image_id"] == image["id"]] for image in truth["images"]}
    columns = {"boxes": "bbox", "scores": "score", "labels": "category_id"}
    for id_, rows in sorted(by_image.items()):
        hook.update([{"image_id": id_} | {column: [row[key] for row in rows] for column, key in columns.items()}])
    expected = evaluate(truth, sorted(results, key=lambda row: row["image_id"]), protocol=name)
    assert hook.compute().to_dict()["metrics"] == expected.to_dict()["metrics"]


@pytest.mark.parametrize(
    ("rule", "records"), [("image", [2, 4, 1, 3]), ("file", [1, 2, 3, 4]), ("reversed", [3, 1, 2, 4])]
)
def test_the_order_of_tied_scores(rule, records):
    found = [
        {"image_id": image, "category_id": 1, "bbox": [20 * place, 0, 9, 9], "score": 0.5}
        for place, image in enumerate([2, 1, 3, 1])
    ]
    for place, record in enumerate(records, 1):  # the only hit has a precision of one over its place
        truth = {"images": [{"id": id_} for id_ in (1, 2, 3)], "annotations": [found[record - 1]]}
        assert evaluate(truth, found, protocol="voc12", score_ties=rule).metrics["mAP"] == 1 / place


class TestTheDefault:
    def test_plain_truth_gets_coco(self):
        assert evaluate(*EXAMPLE).protocol == PROTOCOLS["coco"]

    def test_negative_lists_get_lvis_unless_another_is_named(self):
        assert evaluate(*federated_scenes(3)).protocol == PROTOCOLS["lvis"]
        assert evaluate(*federated_scenes(3), protocol="coco").protocol == PROTOCOLS["coco"]
        assert evaluate(*federated_scenes(3), caps=5).protocol == PROTOCOLS["lvis"].replace(caps=5)

    def test_verified_labels_get_the_open_images_challenge(self, tmp_path):
        boxes, predictions, labels, _ = open_images_scenes(0, tmp_path)
        assert evaluate(boxes, predictions, verified_labels=labels).protocol == PROTOCOLS["openimages"]

    def test_group_boxes_alone_get_its_earlier_metric(self, tmp_path):
        result = evaluate(*open_images_scenes(0, tmp_path)[:2])
        assert result.protocol == PROTOCOLS["openimages"].replace(federated=False, crowds="ignore")
        assert "openimages-without-labels" in note_codes(result)

    def test_a_box_file_with_no_group_gets_coco(self, tmp_path):
        boxes, predictions, *_ = open_images_scenes(0, tmp_path)
        boxes.write_text(re.sub(r",1$", ",0", boxes.read_text(), flags=re.MULTILINE))
        assert evaluate(boxes, predictions).protocol == PROTOCOLS["coco"]


class TestChangedRules:
    def test_they_are_named_as_not_comparable(self):
        result = evaluate(*EXAMPLE, protocol="voc07", matching="greedy")
        (note,) = (note for note in result.notes if note.code == "changed-protocol")
        assert all(words in note.message for words in ("voc07", "matching", "not comparable"))
        assert str(result).startswith("Protocol voc07 (changed)")

    def test_what_is_only_reported_is_no_change(self):
        assert not Protocol.of("voc12").replace(name="mine", operating_point=True, iou_thresholds=[0.5]).changes()

    def test_a_presets_name_does_not_go_on_other_rules(self):
        with pytest.raises(InputError, match=r"Protocol\.of\('voc07'\)"):
            Protocol(name="voc07")

    def test_more_size_ranges_keep_the_whole_range(self):
        assert Protocol.of("voc12").replace(size_ranges={"tiny": (0, 9)}).size_ranges[0] == ("all", -math.inf, math.inf)

    def test_the_command_reaches_any_rule(self, deteval_command):
        rules = "--rule", "strict-threshold=True", "--rule", "matching=greedy", "--rule", "recall_points=[0,0.5]"
        document = json.loads(deteval_command("eval", *EXAMPLE, "--protocol", "voc07", *rules, "--json").stdout)
        expected = {"strict_threshold": True, "matching": "greedy", "recall_points": (0, 0.5)}
        assert Protocol(**document["protocol"]).changes() == expected

    @pytest.mark.parametrize(
        ("rules", "message"),
        [
            ({"protocol": "voc2007"}, "Did you mean 'voc07'"),
            ({"matchng": "greedy"}, "Did you mean 'matching'"),
            ({"matching": "best_only"}, "Did you mean 'best-only'"),
            ({"interpolation": 11}, "no interpolation rule 11"),
            ({"federated": "no"}, "give true or false"),
            ({"based_on": "voc07"}, "give protocol, not based_on"),
            ({"iou_thresholds": [50]}, "up to 1"),
            ({"iou_thresholds": [math.nan]}, "up to 1"),
            ({"iou_thresholds": []}, "at least one"),
            ({"iou_thresholds": "0.5"}, "a list of numbers"),
            ({"reported_ious": [0.33]}, "Add it to iou_thresholds"),
            ({"protocol": "voc07", "name": "coco"}, "choose another name"),
            ({"caps": [0]}, "from 1 up"),
            ({"caps": range(1, 99)}, "the limit is"),
            ({"size_ranges": {"tiny": (9, 0)}}, "lower area first"),
            ({"size_ranges": {"tiny": 9}}, "areas by name"),
            ({"recall_points": [1, 0]}, "rising"),
            ({"protocol": "voc12", "recall_points": [0, 1]}, "takes no recall_points"),
            ({"protocol": "ultralytics", "recall_points": [0.5]}, "at least two"),
            ({"protocol": "ultralytics", "inclusive_pixels": True}, "Turn one off"),
            ({"protocol": "lvis", "class_agnostic": True}, "no classes for federated"),
            ({"protocol": "lvis", "size_ranges": {"rare": (0, 9)}}, "Rename the range"),
        ],
        ids=str,
    )
    def test_misspelt_or_contradictory(self, rules, message):
        with pytest.raises(InputError, match=message):
            evaluate(*EXAMPLE, **rules)


class TestDataThatLacksSomething:
    def test_image_labels(self):
        with pytest.raises(InputError, match=r"truth\.json has no such labels"):
            evaluate(*EXAMPLE, protocol="lvis")

    def test_a_tree_of_classes(self, tmp_path):
        boxes, predictions, _, tree = open_images_scenes(0, tmp_path)
        with pytest.raises(InputError, match="no tree of classes"):
            evaluate(boxes, predictions, protocol="coco", hierarchy=True)
        assert evaluate(boxes, predictions, protocol="coco", hierarchy=True, class_hierarchy=tree).metrics["mAP"] > 0

    def test_a_frequency(self):
        truth, results = federated_scenes(3)
        del truth["categories"][1]["frequency"]
        with pytest.raises(InputError, match=f"{truth['categories'][1]['name']}. has no .frequency"):
            evaluate(truth, results)
        assert "mAP_rare" not in evaluate(truth, results, frequency_groups=False).metrics

    def test_pixels(self, tmp_path):
        paths = open_images_scenes(0, tmp_path)[:2]
        with pytest.raises(InputError, match="adds one pixel"):
            evaluate(*paths, protocol="voc12")
        assert evaluate(*paths, protocol="voc12", inclusive_pixels=False).metrics["mAP"] > 0


class TestFiles:
    @pytest.mark.parametrize("path", sorted((ROOT / "configs").iterdir()), ids=lambda path: path.name)
    def test_every_example(self, path, deteval_command):
        result = evaluate(*EXAMPLE, **read_config(path))
        assert result.metrics["mAP"] > 0
        assert result.protocol.changes()
        for option in "--protocol", "--config":
            assert json.loads(deteval_command("eval", *EXAMPLE, option, path, "--json").stdout) == result.to_dict()

    @pytest.mark.parametrize("key", ["protocol", "based_on"])
    def test_as_an_editor_on_windows_saves_one(self, key, tmp_path):
        path = tmp_path / "Mine.TOML"
        path.write_bytes(f'\ufeff{key} = "VOC07"\r\n\r\niou-thresholds = 0.3\r\n'.encode())
        assert Protocol.of(path) == PROTOCOLS["voc07"].replace(iou_thresholds=0.3)

    @pytest.mark.parametrize(
        ("text", "message"),
        [
            ("iou_thresholds = 0.5", "name the preset to start from"),
            ('protocol = "coco"\ninterpolaton = "11-point"', "Did you mean 'interpolation'"),
            ('protocol = "vok12"', "Did you mean 'voc12'"),
            ("caps = many", "not TOML"),
            ("format_version = 2", "this deteval reads 1"),
            ('protocol = "voc12"\nsingle_precision = true', "Turn one off"),
        ],
    )
    def test_a_fault_is_named_with_its_file(self, text, message, tmp_path):
        (tmp_path / "mine.toml").write_text(text)
        with pytest.raises(InputError, match=rf"mine\.toml.*{message}"):
            Protocol.of(tmp_path / "mine.toml")


def test_the_manual_has_every_preset_rule_and_choice():
    page = (ROOT / "docs" / "protocols.md").read_text()
    choices = [
        value for kind in Protocol.__annotations__.values() for value in get_args(kind) if isinstance(value, str)
    ]
    assert [word for word in (*PROTOCOLS, *vars(Protocol()), *choices) if f"`{word}`" not in page] == []
