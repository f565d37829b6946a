"""Exact, fast evaluation of object detectors. Start at `evaluate`, or at `Evaluator` in a training loop."""

from typing import TYPE_CHECKING

from deteval._system.files import read_config
from deteval._system.lazy import lazy_names
from deteval._version import __version__
from deteval.api import evaluate
from deteval.engine.data import GroundTruth, Predictions
from deteval.engine.protocol import Protocol
from deteval.engine.result import Result
from deteval.engine.summary import Summary
from deteval.exceptions import InputError
from deteval.loaders import load_predictions, load_truth
from deteval.notes import Note

if TYPE_CHECKING:
    from deteval import analysis, binary, compat
    from deteval.analysis.compare import compare
    from deteval.analysis.errors import find_errors
    from deteval.analysis.explain import explain
    from deteval.analysis.intervals import intervals
    from deteval.analysis.thresholds import choose_thresholds
    from deteval.analysis.verify import verify
    from deteval.conversion import convert
    from deteval.hook.evaluator import Evaluator
    from deteval.visual.overlay import draw, draw_images
    from deteval.visual.report import write_report

load_result = Summary.load

__all__ = [
    "Evaluator",
    "GroundTruth",
    "InputError",
    "Note",
    "Predictions",
    "Protocol",
    "Result",
    "Summary",
    "__version__",
    "analysis",
    "binary",
    "choose_thresholds",
    "compare",
    "compat",
    "convert",
    "draw",
    "draw_images",
    "evaluate",
    "explain",
    "find_errors",
    "intervals",
    "load_predictions",
    "load_result",
    "load_truth",
    "read_config",
    "verify",
    "write_report",
]

__getattr__ = lazy_names(
    __name__,
    {
        "Evaluator": "hook.evaluator",
        "analysis": None,
        "binary": None,
        "choose_thresholds": "analysis.thresholds",
        "compat": None,
        "compare": "analysis.compare",
        "convert": "conversion",
        "draw": "visual.overlay",
        "draw_images": "visual.overlay",
        "explain": "analysis.explain",
        "find_errors": "analysis.errors",
        "intervals": "analysis.intervals",
        "verify": "analysis.verify",
        "write_report": "visual.report",
    },
)


def __dir__() -> list[str]:
    return __all__
