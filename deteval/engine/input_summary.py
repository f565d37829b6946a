"""What became of every record of the input: each is scored, ignored or left out."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from deteval._system.arrays import Bools
from deteval.engine.data import Inputs, LabelledBoxes
from deteval.engine.matches import Matches
from deteval.exceptions import counted, listing


class Account(NamedTuple):
    """The records of one input. `read` is `scored`, plus all that are `ignored` or `left_out`, each by its reason."""

    format: str
    read: int
    scored: int
    ignored: dict[str, int]
    left_out: dict[str, int]

    def describe(self, noun: str) -> str:
        parts = [f"{self.scored:,} scored"]
        for verb, reasons in ("ignored", self.ignored), ("left out", self.left_out):
            parts += [f"{count:,} {verb} ({reason})" for reason, count in reasons.items()]
        return f"{counted(self.read, noun)}{f' ({self.format})' * bool(self.format)}: {', '.join(parts)}"


class InputSummary(NamedTuple):
    """An `Account` of each input, and what only one of them has."""

    truth: Account
    predictions: Account
    images: int
    images_without_predictions: int
    classes_without_predictions: list[str]  # among those that have objects
    classes_without_objects: list[str]  # among those that are predicted

    def to_dict(self) -> dict[str, Any]:
        return self._asdict() | {"truth": self.truth._asdict(), "predictions": self.predictions._asdict()}

    @classmethod
    def from_dict(cls, document: Mapping[str, Any]) -> "InputSummary":
        return cls(**{**document, **{side: Account(**document[side]) for side in ("truth", "predictions")}})

    def __repr__(self) -> str:
        gaps = [f"{self.images_without_predictions:,} of {counted(self.images, 'image')} have no prediction"]
        gaps = gaps if self.images_without_predictions else []
        for lack, names in ("prediction", self.classes_without_predictions), ("object", self.classes_without_objects):
            gaps += [f"no {lack} of {listing(names, 3)}"] * bool(names)
        lines = [f"Read {self.truth.describe('object')}", f"Read {self.predictions.describe('prediction')}"]
        return "\n".join(lines + [f"Gaps: {'; '.join(gaps)}"] * bool(gaps))


def summarise_inputs(matches: Matches, inputs: Inputs) -> InputSummary:
    (truth, predictions), classes = inputs, matches.all_classes
    is_known = matches.label < len(matches.classes)
    has_objects, is_predicted = (np.bincount(side.label, minlength=len(classes)) > 0 for side in inputs)
    return InputSummary(
        _account(
            truth,
            matches.is_counted(),
            ignored={"crowd": truth.crowd, "difficult": truth.flagged, "by the protocol": np.ones(len(truth), bool)},
            left_out={},
        ),
        _account(
            predictions,
            matches.is_scored(),
            ignored={},
            left_out={"class not scored": ~is_known, "beyond the maximum detections": is_known},
        ),
        images=len(matches.images),
        images_without_predictions=int((np.bincount(predictions.image, minlength=len(matches.images)) == 0).sum()),
        classes_without_predictions=classes.take(has_objects & ~is_predicted).labels(),
        classes_without_objects=classes.take(is_predicted & ~has_objects).labels(),
    )


def _account(table: LabelledBoxes, is_scored: Bools, ignored: dict[str, Bools], left_out: dict[str, Bools]) -> Account:
    """A row that is not scored gets the first reason that applies. Copies of one record count once."""
    remaining = np.zeros(len(table), bool)
    remaining[slice(None) if table.records is None else np.unique(table.records, return_index=True)[1]] = True

    def claim(rows: Bools) -> int:
        count = int(np.count_nonzero(remaining & rows))
        remaining[rows] = False
        return count

    scored = claim(is_scored)
    counts = [
        {reason: count for reason, rows in each.items() if (count := claim(rows))} for each in (ignored, left_out)
    ]
    read = len(table) if table.records_read is None else table.records_read
    return Account(
        table.format,
        read,
        scored,
        counts[0],
        {reason: count for reason, count in table.left_out.items() if count} | counts[1],
    )
