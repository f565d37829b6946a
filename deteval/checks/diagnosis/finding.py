"""What the diagnosis found and how it is worded, and the findings that no option fixes."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from deteval.checks.diagnosis.sample import BY_PLACE, LIKELY, SURE, Sample
from deteval.engine.data import GroundTruth, Predictions
from deteval.exceptions import listing
from deteval.geometry.boxes import are_fractions, box_format_of, to_boxes
from deteval.loaders.box_scales import box_scale_of
from deteval.loaders.class_maps import has_word_names
from deteval.loaders.options import option_text
from deteval.notes import Note

MIN_DETECTIONS = 20  # detections
LOOSELY = BY_PLACE.replace(iou_thresholds=(0.2, 0.35, 0.5))
RELATED = 4.0  # bits; a slight sign that the boxes belong to their images is enough to say nothing


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    """A likely misreading. `cause` names no option, so that each caller can name its own."""

    code: str
    is_sure: bool  # whether `evaluate` stops; otherwise it leaves `note()`
    cause: str
    options: dict[str, Any] = field(default_factory=dict)  # the keywords that fix it, if any are known
    as_given: dict[str, Any] = field(default_factory=dict)  # the keywords that score it as it is
    given_map: float = math.nan  # NaN if it cannot be scored as it is
    corrected_map: float = math.nan

    def message(self, remedy: str | None = None) -> str:
        """The cause, both scores, and `remedy` or else the options to pass."""
        text = self.cause
        if not math.isnan(self.corrected_map):
            as_given = "" if math.isnan(self.given_map) else f"{self.given_map:.3f} as given, and "
            text += f" mAP is {as_given}{self.corrected_map:.3f} when read that way."
        if not self.is_sure and self.options:
            text = f"Scored as given, since there is too little evidence to be sure of this: {text}"
        if remedy is None:
            steps = [f"Pass {option_text(**self.options)}."] if self.options else []
            if self.is_sure and self.as_given:
                steps.append(f"To take the input as it is, pass {option_text(**self.as_given)}.")
            remedy = "\n".join(steps)
        return ("\n" if self.is_sure else " ").join(filter(None, [text, remedy]))

    def note(self) -> Note:
        return Note(self.code, self.message())


def _in_words(angles: str) -> str:
    return f"{angles.removesuffix('-ccw')} {'anticlockwise' if angles.endswith('-ccw') else 'clockwise'}"


def cause_of(option: str, value: Any, layout: str) -> str:
    """A sentence on one option's value. `layout` is how that side's boxes or angles were read."""
    if option.endswith("angles"):
        side = "true" if option == "truth_angles" else "predicted"
        return f"The {side} angles are {_in_words(value)} ({value}), but were read as {_in_words(layout)}."
    if option == "box_scale":
        return f"The predicted boxes are {box_scale_of(value).meaning()}."
    if option == "image_map" and isinstance(value, int):
        return f"The predicted image ids are {abs(value)} {'below' if value > 0 else 'above'} the truth's."
    if option == "image_map":
        ids = "file stems" if value == "name" else "positions in the truth's sorted list of images"
        return f"The predicted image ids are {ids}, and not the truth's ids."
    side = "true" if option == "truth_box_format" else "predicted"
    return f"The {side} boxes are {box_format_of(value).meaning} ({value}), but were read as {layout}."


def other_units(given: Sample) -> Diagnosis | None:
    """Fractions against pixels, where no option can convert them."""
    if len(given) < MIN_DETECTIONS or given.hits[0] or not np.isnan(given.sizes).any():
        return None
    pixels, fractions = sorted([given.truth, given.predictions], key=lambda side: are_fractions(side.boxes.values))
    if are_fractions(pixels.boxes.values) or not are_fractions(fractions.boxes.values):
        return None
    cause = (
        f"The boxes of {fractions.source} are fractions of the image and those of {pixels.source} are not, and the "
        "images' sizes are unknown. Give them (--images, --images-from or --image-size), or write both in one unit."
    )
    return Diagnosis(code="misread", is_sure=True, cause=cause, as_given={"box_scale": 1})


def numbers_against_names(truth: GroundTruth, predictions: Predictions) -> Diagnosis | None:
    others = predictions.classes.take(slice(len(truth.classes), None))
    if predictions.label.min() < len(truth.classes) or has_word_names(others) == has_word_names(truth.classes):
        return None
    cause = (
        f"No predicted class is in the truth: {predictions.source} has {listing(others.labels())}, and "
        f"{truth.source} has {listing(truth.classes.labels())}. Give the numbered side's names (--names or "
        "--truth-names), or the pairs (--class-map 0=cat,1=dog)."
    )
    return Diagnosis(code="misread", is_sure=True, cause=cause, as_given={"class_map": "id"})


def transposed_poses(given: Sample) -> Diagnosis | None:
    """TensorFlow's pose models give y before x."""
    if not given.geometry.measures_distance or not len(given):
        return None
    swapped = given.with_boxes(to_boxes(given.predictions.boxes.corners(), "yxyx"))
    if 2 * swapped.hits[0] <= len(given) or (bits := swapped.bits_beyond(given)) < LIKELY:
        return None
    cause = (
        f"The keypoints of one side give y before x: of {len(given):,} confident poses {given.hits[0]:,} lie on an "
        f"object, and {swapped.hits[0]:,} when the two are swapped. Write each keypoint as x, y and a third number."
    )
    return Diagnosis(code="misread", is_sure=bits >= SURE, cause=cause)


def unrelated(given: Sample) -> Diagnosis | None:
    if len(given) < MIN_DETECTIONS or 4 * given.hits[0] > len(given):
        return None
    if replace(given, protocol=LOOSELY).bits_beyond_chance() >= RELATED:
        return None
    cause = (
        f"The predictions look unrelated to the truth: of {len(given):,} confident detections {given.hits[0]:,} lie on "
        "an object, about as many as would on other images. Either the two come from different splits, or the "
        "detector is very weak."
    )
    return Diagnosis(code="unrelated-predictions", is_sure=False, cause=cause)
