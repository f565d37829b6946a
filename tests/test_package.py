import inspect
import re
import shutil
import subprocess
import sys
import typing

import pytest

import deteval
from deteval.visual import plots
from tests.support import ROOT

PACKAGES = deteval, deteval.analysis, deteval.binary, deteval.compat, plots
PUBLIC = {f"{package.__name__}.{name}": getattr(package, name) for package in PACKAGES for name in package.__all__}


@pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.__name__)
def test_every_public_name_exists(package):
    assert all(getattr(package, name) for name in package.__all__)
    assert not hasattr(package, "no_such_name")


@pytest.mark.parametrize("name", [name for name, value in PUBLIC.items() if inspect.isroutine(value)])
def test_public_functions_are_typed_and_documented(name):
    signature, text = inspect.signature(PUBLIC[name]), inspect.getdoc(PUBLIC[name])
    assert re.findall(r"(?m)^    \**(\w+): ", text.partition("Returns:")[0]) == list(signature.parameters)
    assert ("Returns:" in text) == (signature.return_annotation is not None)
    assert "Raises:" in text or not signature.parameters
    assert ">>> " in text
    for parameter in signature.parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            assert typing.get_origin(parameter.annotation) is typing.Unpack


@pytest.mark.parametrize("missing", ["*", "matching.*"])
def test_a_checkout_without_built_kernels_says_how_to_build_them(tmp_path, missing):
    unbuilt = shutil.ignore_patterns(f"{missing}.so", f"{missing}.pyd")
    shutil.copytree(ROOT / "deteval", tmp_path / "deteval", ignore=unbuilt)
    run = subprocess.run([sys.executable, "-c", "import deteval"], capture_output=True, text=True, cwd=tmp_path)
    assert "kernels are not built" in run.stderr
    assert "pip install -e ." in run.stderr
