"""Make the names that frameworks import resolve to deteval."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from multiprocessing import spawn
from types import ModuleType
from typing import Any

import pycocotools.coco
import pycocotools.cocoeval
import pycocotools.mask

import deteval.compat.faster as faster
import deteval.compat.lvis as lvis
import deteval.compat.mask as mask
from deteval.compat.coco import COCO
from deteval.compat.cocoeval import COCOeval
from deteval.compat.params import Params

PACKAGES = ("pycocotools", "faster_coco_eval", "lvis")

_KEPT = {"pycocotools.mask": pycocotools.mask, "pycocotools._mask": pycocotools._mask}
_undoing: list[ExitStack] = []  # one entry while installed


def install() -> ExitStack:
    """From now on, `import pycocotools`, `faster_coco_eval` and `lvis` give deteval's classes.

    Call it before importing the framework: a name that is already imported keeps its class.

    Returns:
        A context manager, whose end reverses it as `uninstall()` does.

    >>> with install():
    ...     from pycocotools.cocoeval import COCOeval
    >>> COCOeval.__module__
    'deteval.compat.cocoeval'
    """
    undoing = ExitStack()
    if not _undoing:
        _undoing.append(steps := ExitStack())
        steps.callback(sys.modules.update, _take_out())
        steps.callback(_take_out)
        steps.callback(setattr, spawn, "get_preparation_data", spawn.get_preparation_data)
        spawn.get_preparation_data = partial(_with_installation, spawn.get_preparation_data)
        for name, contents in _aliases().items():
            module = _KEPT.get(name) or module_from_spec(ModuleSpec(name, None, origin="deteval", is_package=True))
            vars(module).update(contents)
            sys.modules[name] = module
            if "." in name:
                parent, _, own = name.rpartition(".")
                setattr(sys.modules[parent], own, module)
        undoing.callback(uninstall)
    return undoing


def uninstall() -> None:
    """Reverse `install`: give the names back to the real packages.

    >>> _ = install()
    >>> uninstall()
    """
    if _undoing:
        _undoing.pop().close()


class _Call:
    """Unpickling it makes the call."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self.call


def _with_installation(usual: Callable[[str], dict[str, Any]], name: str) -> dict[str, Any]:
    """What a spawned child unpickles before it imports the program.

    It has to install too, or a subclass that is sent to it would get the real base class and lack its attributes.
    """
    data = usual(name)
    return data | {"deteval": [_Call(spawn.prepare, {"sys_path": data["sys_path"]}), _Call(install)]}


def _take_out() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in PACKAGES}


def _names_in(module: ModuleType) -> dict[str, Any]:
    """Subclasses import helpers such as `maskUtils` from beside the classes."""
    return {name: value for name, value in vars(module).items() if not name.startswith("__")}


def _aliases() -> dict[str, dict[str, Any]]:
    """The contents of each module, after those of its package."""
    faster_mask = {name: getattr(mask, name) for name in mask.__all__} | {"segmToRle": faster.segmToRle}
    faster_classes = {"COCO": faster.COCO, "COCOeval_faster": faster.COCOeval_faster}
    return {
        "pycocotools": {},
        "pycocotools._mask": {},
        "pycocotools.mask": {},
        "pycocotools.coco": _names_in(pycocotools.coco) | {"COCO": COCO},
        "pycocotools.cocoeval": _names_in(pycocotools.cocoeval) | {"COCOeval": COCOeval, "Params": Params},
        "faster_coco_eval": faster_classes | {"init_as_pycocotools": install},
        "faster_coco_eval.mask": faster_mask,
        "faster_coco_eval.core": faster_classes,
        "faster_coco_eval.core.mask": faster_mask,
        "faster_coco_eval.core.coco": {"COCO": faster.COCO},
        "faster_coco_eval.core.faster_eval_api": {"COCOeval_faster": faster.COCOeval_faster},
        "lvis": {"LVIS": lvis.LVIS, "LVISResults": lvis.LVISResults, "LVISEval": lvis.LVISEval},
        "lvis.lvis": {"LVIS": lvis.LVIS},
        "lvis.results": {"LVISResults": lvis.LVISResults},
        "lvis.eval": {"LVISEval": lvis.LVISEval, "Params": lvis.Params},
    }
