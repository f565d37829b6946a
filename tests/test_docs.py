"""The manual's examples run, and print what the manual says they print."""

import contextlib
import doctest
import importlib
import io
import re
import shlex
import shutil
from unittest import mock

import pytest
from matplotlib import pyplot

import deteval
from deteval.geometry import GEOMETRIES
from deteval.loaders.formats import FORMATS
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- not run -->\n)?^```(python|sh)\n(.*?)^```\n(?:\n?```text\n(.*?)^```\n)?", re.M | re.S)
WITH_DOCTESTS = [path for path in sorted((ROOT / "deteval").rglob("*.py")) if ">>> " in path.read_text("utf-8")]


@pytest.fixture
def in_a_copy(tmp_path, monkeypatch):
    for folder in "fixtures", "configs":
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    with mock.patch.dict(GEOMETRIES), mock.patch.dict(FORMATS):  # extending.md adds to them
        yield
    pyplot.close("all")


def run_commands(code, deteval_command):
    """Run the lines that call deteval. One that is meant to fail ends in `# exit status N`."""
    for line in code.replace("\\\n", " ").splitlines():
        if line.startswith("deteval "):
            outcome = deteval_command(*shlex.split(line, comments=True)[1:])
            status = re.search(r"# exit status (\d)", line)
            assert outcome.exit_code == (int(status[1]) if status else 0), f"{line}\n{outcome.output}"
            print(outcome.output, end="")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_examples(page, in_a_copy, deteval_command):
    names = {"__name__": __name__}
    for skipped, language, code, shown in BLOCK.findall(page.read_text("utf-8")):
        if skipped:
            continue
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            if language == "python":
                exec(compile(code, str(page), "exec"), names)
            else:
                run_commands(code, deteval_command)
        assert not shown or printed.getvalue().strip() == shown.strip()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("path", WITH_DOCTESTS, ids=lambda path: path.stem)
def test_docstrings(path, in_a_copy, monkeypatch):
    monkeypatch.setattr(deteval.Evaluator, "__module__", "deteval.hook.evaluator")  # or doctest passes over it
    name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    failed, attempted = doctest.testmod(importlib.import_module(name))
    assert not failed
    assert attempted or "+SKIP" in path.read_text("utf-8")
