"""pycocotools' classes, as a face on deteval's engine. docs/pycocotools.md lists what differs."""

from deteval.compat import mask
from deteval.compat.accumulation import EvaluationWarning
from deteval.compat.aliases import install, uninstall
from deteval.compat.coco import COCO
from deteval.compat.cocoeval import COCOeval
from deteval.compat.params import Params

__all__ = ["COCO", "COCOeval", "EvaluationWarning", "Params", "install", "mask", "uninstall"]
