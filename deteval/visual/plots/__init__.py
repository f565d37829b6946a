"""Matplotlib plots. Each draws on the axis `ax`, or on a new one, and returns it. None calls `show`.

Those that draw curves also take a dictionary of models by name, and put them on one axis.
"""

from deteval.visual.plots.bars import class_ap, confusion_matrix, differences, error_breakdown, explanation
from deteval.visual.plots.curves import froc, miss_rate, pr, pr_by_class, pr_by_iou, roc
from deteval.visual.plots.scores import rates, reliability, score_histogram

__all__ = [
    "class_ap",
    "confusion_matrix",
    "differences",
    "error_breakdown",
    "explanation",
    "froc",
    "miss_rate",
    "pr",
    "pr_by_class",
    "pr_by_iou",
    "rates",
    "reliability",
    "roc",
    "score_histogram",
]
