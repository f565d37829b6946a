"""The diagnosis of misread input in a training loop, where it only warns: a guess must not end a run."""

import warnings
from contextlib import suppress
from typing import cast

import numpy as np

from deteval.checks.screening import looks_misread
from deteval.engine.data import GroundTruth, Predictions
from deteval.engine.protocol import Protocol
from deteval.engine.result import score
from deteval.exceptions import InputError, counted, excerpt, listing
from deteval.geometry import RotatedBoxes
from deteval.hook.truth_file import TruthFile
from deteval.notes import Note

NEGATIVE_SIZE_SHARE = 0.2
MIN_OBJECTS = 20


def warn_of_misreading(
    truth: GroundTruth, predictions: Predictions, protocol: Protocol, file: TruthFile | None
) -> tuple[Note, ...]:
    """Examine an epoch's first images. Returns the warning, if there was one, as a note for the result."""
    with suppress(InputError):  # what the protocol refuses, compute() reports
        if looks_misread(score(truth, predictions, protocol)) and (note := _note(truth, predictions, protocol, file)):
            warnings.warn(f"deteval, on the first {counted(len(truth.images), 'image')}: {note.message}", stacklevel=4)
            return (note,)
    return ()


def _note(truth: GroundTruth, predictions: Predictions, protocol: Protocol, file: TruthFile | None) -> Note | None:
    from deteval.checks.diagnosis import diagnose

    if truth.boxes.layout == "xyxy" and not file and (truth.boxes.sides() < 0).any(axis=1).mean() > NEGATIVE_SIZE_SHARE:
        return Note("misread", "Many targets end before they begin, so they are not corners (xyxy). Set box_format.")
    finding = diagnose(truth, predictions, protocol, file.join_options if file else ())
    if finding and finding.is_sure:
        options = dict(finding.options)
        if not file and "box_format" in options:  # it covers the targets too, unless they have their own
            options.setdefault("truth_box_format", truth.boxes.layout)
        if not file and "angles" in options and truth.geometry.takes_angles:
            options.setdefault("truth_angles", cast(RotatedBoxes, truth.shapes).angles)
        own = {"box_format", "truth_box_format", "angles", "truth_angles", *(["class_map"] if file else [])}
        keywords = ", ".join(f"{name}={excerpt(value, 200)}" for name, value in options.items())
        can_fix = options and options.keys() <= own
        remedy = (
            f"Make the Evaluator with {keywords}."
            if can_fix
            else "Correct that before calling update" + (f": {keywords}." if options else ".")
        )
        return Note(finding.code, finding.message(remedy).replace("\n", " "))
    if len(truth) >= MIN_OBJECTS and not protocol.class_agnostic and not np.isin(predictions.label, truth.label).any():
        found, wanted = (listing(side.classes.ids[np.unique(side.label)]) for side in (predictions, truth))
        return Note("misread", f"The predicted classes ({found}) share none with the true ones ({wanted}).")
    return None
