"""The colours and the wording of labels, which plots, overlays and the report share."""

import re
from collections import Counter

from deteval.engine.catalog import Catalog

BLUE, VERMILION, GREEN, PURPLE = "#0072b2", "#d55e00", "#009e73", "#cc79a7"
ORANGE, SKY, YELLOW, BLACK = "#e69f00", "#56b4e9", "#f0e442", "#000000"
GREY, FAINT = "#6b7280", "#d1d5db"
SERIES = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY, BLACK)


def shortened(text: object, most: int) -> str:
    """The middle goes, since names tend to differ at an end."""
    text = str(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[len(text) - (most - 1) // 2 :]}"


def class_names(classes: Catalog, most: int) -> list[str]:
    """Each class's name, with its id where several share one."""
    names = [shortened(name, most) for name in classes.labels()]
    uses = Counter(names)
    ids = classes.ids.tolist()
    return [name + f" ({shortened(id_, 20)})" * (uses[name] > 1) for name, id_ in zip(names, ids, strict=True)]


def without_own_folders(text: str) -> str:
    """An absolute path, alone or in quotes, cut to its file's name: its folders tell of the machine it came from."""
    return re.sub(r"(^|(?<=[ (]'))(?:[A-Za-z]:)?[\\/](?:[^']*[\\/])?", "", text)
