"""Is the input misread? Try the usual mistakes on a sample, and say which one explains it. Nothing is repaired.

Another way of reading the input is the right one when far more confident detections match under it than match as
given, and than match by chance, when its boxes are moved to other images. A weak detector fails the first test, and
an untrained one the second. `evaluate` stops with the cause if the evidence is sure, and otherwise leaves a note.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from deteval.checks.diagnosis.angles import angles_of, are_both_degrees, best_angles, opposite
from deteval.checks.diagnosis.boxes import Interpretation, best_interpretation, corners_on_both_sides, evidence_for
from deteval.checks.diagnosis.classes import best_renumbering, is_worth_a_vote
from deteval.checks.diagnosis.finding import (
    Diagnosis,
    cause_of,
    numbers_against_names,
    other_units,
    transposed_poses,
    unrelated,
)
from deteval.checks.diagnosis.sample import LIKELY, SURE, Sample
from deteval.checks.notes import VISIBLE
from deteval.checks.screening import SPOT_CHECK_SIZE, looks_misread
from deteval.engine.catalog import Catalog
from deteval.engine.data import GroundTruth, Predictions
from deteval.engine.prepare import with_ancestors
from deteval.engine.protocol import Protocol
from deteval.engine.result import Result, score
from deteval.exceptions import InputError
from deteval.geometry.boxes import BOX_FORMATS, NORMALISED
from deteval.loaders import load_inputs, with_angles
from deteval.loaders.box_scales import scale_applied
from deteval.loaders.ids import FIRST_POSITIONS, file_names, locate_images, stem, whole_number
from deteval.loaders.join import BY_NAME, UnknownImages
from deteval.loaders.options import option_text, parse_options
from deteval.notes import Note

QUESTIONS = ("image_map", "box_format", "truth_box_format", "angles", "truth_angles", "box_scale", "class_map")
FOR_BOXES, FOR_CLASSES = 600, 10_000  # detections in a sample; each class needs some of its own
FOR_ANGLES = 2000
MIN_EXACT = 4  # detections, which settle the matter if every one of them fits exactly

Scorer = Callable[[GroundTruth, Predictions], Result]


class Misread(InputError):
    """Input that is clearly meant to be read in another way."""


def raise_if_misread(
    result: Result, loaded: tuple[GroundTruth, Predictions], scorer: Scorer, sources: Any, given: Mapping[str, Any]
) -> tuple[Note, ...]:
    """`loaded` is what was read from `sources` with the options `given`, and `result` its score by `scorer`."""
    finding = examine(*loaded, result, scorer)
    if finding is None:
        return ()
    if finding.is_sure and finding.options.keys() & {"box_format", "truth_box_format", "image_map"}:
        finding = _checked(finding, scorer, sources, given)
    if finding.is_sure:
        raise Misread(f"{loaded[1].source} and {loaded[0].source} do not line up.\n{finding.message()}")
    return (finding.note(),)


def explain_unknown_images(error: UnknownImages, scorer: Scorer) -> InputError:
    """The error, with the rule that would give every prediction its image if there is one."""
    finding = diagnose_unknown_images(*error.inputs, scorer)
    fault, _, _ = str(error).rpartition("\n")
    return error if finding is None else InputError(f"{fault}\n{finding.message()}")


def _checked(finding: Diagnosis, scorer: Scorer, sources: Any, given: Mapping[str, Any]) -> Diagnosis:
    """Read the sources again with the options, since their format may have converted the numbers in the file."""
    paths = [Path(source) for source in sources if isinstance(source, str | os.PathLike)]
    if not all(path.is_file() or path.is_dir() for path in paths):  # a pipe cannot be read twice
        return finding
    if isinstance(sources[1], Predictions) and "box_scale" in sources[1].applied_options:  # nor is a scale ever undone
        return finding
    for suffix in "", NORMALISED:
        options, as_given = (
            {name: f"{value}{suffix}" if f"{value}{suffix}" in BOX_FORMATS else value for name, value in each.items()}
            for each in (finding.options, finding.as_given)
        )
        try:
            corrected = scorer(
                *load_inputs(sources[0], sources[1], parse_options({**given, **options, "threads": 1}))
            ).metrics["mAP"]
        except InputError:
            continue
        if corrected >= 0.9 * finding.corrected_map:
            return replace(finding, options=options, as_given=as_given, corrected_map=corrected)
    cause = f"{finding.cause} No option fixes that in this format; correct the program that wrote it."
    return replace(finding, is_sure=False, cause=cause, options={})


def diagnose(
    truth: GroundTruth, predictions: Predictions, protocol: Protocol, fixed: Iterable[str] = ()
) -> Diagnosis | None:
    """What is wrong with how these joined inputs were read, if anything. `fixed` names options not to question."""
    scorer = partial(score, protocol=protocol)
    result = scorer(truth, predictions)
    return examine(truth, predictions, result, scorer, fixed) if looks_misread(result) else None


@np.errstate(all="ignore")  # a wrong interpretation may make any number
def examine(
    truth: GroundTruth, predictions: Predictions, result: Result, scorer: Scorer, fixed: Iterable[str] = ()
) -> Diagnosis | None:
    """`diagnose`, for input whose `result` by `scorer` looks misread."""
    truth = with_ancestors(truth) if result.protocol.hierarchy else truth
    questions = _questions(truth, predictions, result.protocol, fixed)
    given, given_map = Sample.of(truth, predictions, FOR_BOXES), result.metrics["mAP"]
    if {"box_scale", "box_format"} <= questions and (finding := other_units(given)):
        return finding
    if finding := transposed_poses(given):
        return finding
    alike = corners_on_both_sides(given) if len(given) else None
    interpretation, bits = (alike, np.inf) if alike else _best_angles(truth, predictions, given)
    if (
        interpretation.options.keys() - questions
        and bits >= SURE
        and (finding := _other_direction(interpretation, truth, predictions))
    ):
        return finding
    if not interpretation.options:
        interpretation, bits = _best_places(truth, predictions, given, "image_map" in questions)
    # Options that the user gave are tried too, so that no other option is blamed for what they would explain.
    is_overruled = not interpretation.options.keys() <= questions
    if is_overruled:
        alike, interpretation, bits = None, Interpretation({}, given), 0.0
    options = dict(interpretation.options)
    causes = [cause_of(name, value, _as_given(name, truth, predictions)) for name, value in options.items()]
    if "angles" in options and truth.shapes.has_angles and options["angles"] == opposite(angles_of(predictions)):
        causes.append("Or else the true angles turn the other way, which would look the same.")
    is_exact = MIN_EXACT <= len(interpretation.sample) == interpretation.sample.hits[-1]
    is_sure = bits >= SURE or (is_exact and not given.hits[-1])

    if (
        "class_map" in questions
        and len(interpretation.sample)
        and is_worth_a_vote(interpretation.sample, truth, predictions)
    ):
        placed = _read_again(truth, predictions, options)
        renumbering = best_renumbering(Sample.of(*placed, FOR_CLASSES), *placed)
        if renumbering and (renumbering.bits >= LIKELY or renumbering.is_flawless):
            options["class_map"] = renumbering.class_map
            causes.append(renumbering.cause)
            is_sure |= renumbering.may_stop and (renumbering.bits >= SURE or (renumbering.is_flawless and is_exact))

    mismatch = numbers_against_names(truth, predictions) if "class_map" in questions else None
    corrected_map = _mean_ap(scorer, _read_again(truth, predictions, options)) if options else np.nan
    if alike or corrected_map > given_map + VISIBLE:
        return Diagnosis(
            code="misread",
            is_sure=bool(is_sure) or mismatch is not None,
            cause=" ".join(causes),
            options=options,
            as_given={name: _as_given(name, truth, predictions) for name in options},
            given_map=given_map,
            corrected_map=corrected_map,
        )
    return mismatch or (None if is_overruled else unrelated(given))


@np.errstate(all="ignore")
def diagnose_unknown_images(truth: GroundTruth, predictions: Predictions, scorer: Scorer) -> Diagnosis | None:
    """For predictions that could not be joined: a rule that gives each an image, and one that it belongs to."""
    best, most_hits = None, 0
    for rule, inputs in _image_rules(truth, predictions):
        if len(given := Sample.of(*inputs, FOR_BOXES)):
            sample = best_interpretation(given, with_scales=False).sample
            if sample.hits.sum() > most_hits and (
                2 * sample.hits[1] > len(sample) or sample.bits_beyond_chance() >= LIKELY
            ):
                best, most_hits = (rule, inputs), sample.hits.sum()
    if best is None:
        return None
    cause, corrected_map = cause_of("image_map", best[0], "id"), _mean_ap(scorer, best[1])
    return Diagnosis(
        code="misread", is_sure=True, cause=cause, options={"image_map": best[0]}, corrected_map=corrected_map
    )


def _read_again(
    truth: GroundTruth, predictions: Predictions, options: dict[str, Any]
) -> tuple[GroundTruth, Predictions]:
    if "box_format" in options and "box_scale" in predictions.applied_options:  # the format comes before the scale
        sizes, applied = predictions.images.image_sizes()[predictions.image], dict(predictions.applied_options)
        options = options | {"box_scale": applied.pop("box_scale")}
        unscaled = predictions.with_boxes(scale_applied(predictions).undo(predictions.boxes, sizes))
        predictions = replace(unscaled, applied_options=applied)
    return load_inputs(truth, predictions, parse_options(options))


def _mean_ap(scorer: Scorer, inputs: tuple[GroundTruth, Predictions]) -> float:
    try:
        return scorer(*inputs).metrics["mAP"]
    except InputError:  # the protocol refuses the input so read
        return np.nan


def _questions(truth: GroundTruth, predictions: Predictions, protocol: Protocol, fixed: Iterable[str]) -> set[str]:
    questions = set(QUESTIONS).difference(fixed, truth.applied_options, predictions.applied_options)
    return questions - {"class_map"} if protocol.class_agnostic else questions


def _best_angles(truth: GroundTruth, predictions: Predictions, given: Sample) -> tuple[Interpretation, float]:
    if not given.geometry.takes_angles or not len(given):
        return Interpretation({}, given), 0.0
    shaped = Sample.of(truth, predictions, FOR_ANGLES, with_shapes=True)
    options, bits = best_angles(shaped)
    if not options and are_both_degrees(shaped):
        options, bits = dict.fromkeys(("angles", "truth_angles"), "degrees"), LIKELY
    truth = with_angles(truth, options["truth_angles"]) if "truth_angles" in options else truth
    predictions = with_angles(predictions, options["angles"]) if "angles" in options else predictions
    return Interpretation(options, Sample.of(truth, predictions, FOR_BOXES) if options else given), bits


def _other_direction(interpretation: Interpretation, truth: GroundTruth, predictions: Predictions) -> Diagnosis | None:
    """Large angles force a user to pass "degrees" at once, so the option says nothing of the direction."""
    for option, angles in interpretation.options.items():
        if option.endswith("angles") and angles == "degrees-ccw" == opposite(_as_given(option, truth, predictions)):
            remedy = f"Far more detections fit with {option_text(**interpretation.options)}."
            cause = f"{cause_of(option, angles, 'degrees')} {remedy}"
            return Diagnosis(code="misread", is_sure=False, cause=cause)
    return None


def _best_places(
    truth: GroundTruth, predictions: Predictions, given: Sample, with_images: bool
) -> tuple[Interpretation, float]:
    """The interpretation of images and boxes that is worth naming, or else the given one, and the evidence for it."""
    best = best_interpretation(given) if len(given) else Interpretation({}, given)
    if with_images and 2 * best.sample.hits[1] <= len(given):
        bare = replace(predictions, images=Catalog(predictions.images.ids))
        for rule, inputs in _image_rules(truth, bare):
            if len(sample := Sample.of(*inputs, FOR_BOXES)):
                options, sample = best_interpretation(sample, with_scales=False)
                if sample.hits.sum() > best.sample.hits.sum():
                    best = Interpretation({"image_map": rule, **options}, sample)
    if best.options:
        bits = evidence_for(best, given)
        is_close = not given.hits[1] and best.sample.hits[1] == len(best.sample) and "box_scale" not in best.options
        if bits >= LIKELY or is_close:
            return best, bits
    return Interpretation({}, given), 0.0


def _image_rules(
    truth: GroundTruth, predictions: Predictions
) -> Iterator[tuple[str | int, tuple[GroundTruth, Predictions]]]:
    """Each rule that puts the predictions on other images of the truth, with the inputs so joined."""
    used = predictions.images.take(np.bincount(predictions.image, minlength=len(predictions.images)) > 0)
    rules: list[str | int] = [1, -1, *FIRST_POSITIONS]
    if used.ids.dtype == object or _has_other_numbers_for_stems(truth.images):
        rules.append("name")
    ours, theirs = _ends(used), _ends(truth.images)
    rules += [true - own for own, true in zip(ours, theirs, strict=False)]
    spot_check = _spot_check(used)  # which dismisses most rules, at no cost for each image
    tried = [truth.images.locate(spot_check.ids)]
    for rule in rules:
        positions = locate_images(spot_check, truth.images, rule)
        is_new = not any(np.array_equal(positions, other) for other in tried)
        if is_new and ((positions >= 0).all() or not truth.lists_every_image):
            tried.append(positions)
            with suppress(InputError):
                yield rule, load_inputs(truth, predictions, parse_options({"image_map": rule}))


def _spot_check(images: Catalog) -> Catalog:
    return images.take(np.linspace(0, len(images) - 1, min(len(images), SPOT_CHECK_SIZE)).round().astype(np.intp))


def _has_other_numbers_for_stems(images: Catalog) -> bool:
    some = _spot_check(images)
    stems = (whole_number(stem(name)) for name in file_names(some))
    return any(number not in (None, id_) for number, id_ in zip(stems, some.ids.tolist(), strict=True))


def _ends(images: Catalog) -> list[int]:
    """The least and the greatest of the ids that are numbers, if any is."""
    ids = images.ids.tolist()
    numbers = ids if images.ids.dtype != object else [each for each in map(whole_number, ids) if each is not None]
    return [min(numbers), max(numbers)] if numbers else []


def _as_given(option: str, truth: GroundTruth, predictions: Predictions) -> Any:
    """The value of an option that leaves the input as it was read."""
    if option.endswith("angles"):
        return angles_of(truth if option == "truth_angles" else predictions)
    values = {"box_format": predictions.boxes.layout, "truth_box_format": truth.boxes.layout, "box_scale": 1}
    return values.get(option, "name" if option == "class_map" and BY_NAME in predictions.applied_options else "id")
