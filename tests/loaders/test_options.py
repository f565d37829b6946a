"""An option is declared once, and works wherever it has a meaning."""

import runpy
from dataclasses import fields

import pytest

import deteval
from deteval.cli.commands.eval import command
from deteval.loaders.options import EvaluateOptions, EvaluatorOptions, Rules
from tests.support import EXAMPLE, ROOT


def test_every_rule_of_a_protocol_is_an_option():
    rules = {field.name for field in fields(deteval.Protocol)}
    assert rules - {"geometry", "based_on"} == Rules.__annotations__.keys() - {"protocol"}


def test_every_keyword_is_a_flag():
    assert EvaluateOptions.__annotations__.keys() <= {parameter.name for parameter in command.params}


def test_the_reference_page_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "make_options_page.py"))
    page = script["PAGE"].read_text("utf-8")
    assert page == script["page"](), "Run scripts/make_options_page.py."
    assert [name for name in EvaluateOptions.__annotations__ if f"| `{name}` |" not in page] == []


def test_the_hook_takes_the_options_of_its_ground_truth():
    assert {name for name in EvaluateOptions.__annotations__ if "truth_" in name} <= EvaluatorOptions.__optional_keys__
    assert deteval.Evaluator(truth=EXAMPLE[0], truth_format="coco").images_seen == 0
    with pytest.raises(deteval.InputError, match="XML"):
        deteval.Evaluator(truth=EXAMPLE[0], truth_format="voc")
    with pytest.raises(deteval.InputError, match="Give one with truth="):
        deteval.Evaluator(truth_format="coco")
