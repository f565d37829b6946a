"""Questions about a result, a module for each.

The function behind each command is in `deteval` itself. Here are their parts, for asking one question at a time.
"""

from typing import TYPE_CHECKING

from deteval._system.lazy import lazy_names

__all__ = [
    "Cutoffs",
    "Slicing",
    "calibration",
    "compare_all",
    "confusion_matrix",
    "error_breakdown",
    "froc",
    "image_roc",
    "label_errors",
    "rate_curve",
    "rates_at",
    "slices",
    "worst_images",
]

__getattr__ = lazy_names(
    __name__,
    {
        "Cutoffs": "cutoffs",
        "Slicing": "slicing",
        "calibration": "reliability",
        "compare_all": "compare",
        "confusion_matrix": "confusion",
        "error_breakdown": "breakdown",
        "froc": "miss_rate",
        "image_roc": "image_level",
        "label_errors": "review",
        "rate_curve": "rates",
        "rates_at": "rates",
        "slices": "slicing",
        "worst_images": "review",
    },
)


if TYPE_CHECKING:
    from deteval.analysis.breakdown import error_breakdown
    from deteval.analysis.compare import compare_all
    from deteval.analysis.confusion import confusion_matrix
    from deteval.analysis.cutoffs import Cutoffs
    from deteval.analysis.image_level import image_roc
    from deteval.analysis.miss_rate import froc
    from deteval.analysis.rates import rate_curve, rates_at
    from deteval.analysis.reliability import calibration
    from deteval.analysis.review import label_errors, worst_images
    from deteval.analysis.slicing import Slicing, slices


def __dir__() -> list[str]:
    return __all__
