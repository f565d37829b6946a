"""Why do two protocols give two numbers for the same boxes?"""

import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from deteval._system.files import PathLike
from deteval.api import evaluate
from deteval.checks.notes import notes_on_inputs
from deteval.engine.matching import match
from deteval.engine.prepare import prepare, protocol_for
from deteval.engine.protocol import PROTOCOLS, Protocol
from deteval.engine.result import Result, score
from deteval.exceptions import InputError, listing
from deteval.loaders import PredictionSource, TruthSource
from deteval.loaders.options import ScoreOptions
from deteval.notes import Note
from deteval.output.display import Displayable
from deteval.output.table import Table

MEASURE = ("geometry", "keypoint_sigmas")  # the shapes are read once, so both ends of a walk share these

# In the order of the walk. Rules that only make sense together are one step.
STEPS = {
    "crowds": ("crowds",),
    "ignored objects": ("flagged",),
    "duplicate objects": ("duplicate_objects",),
    "empty boxes": ("empty_boxes",),
    "area limits": ("size_ranges",),
    "class hierarchy": ("hierarchy",),
    "unchecked classes": ("federated",),
    "classes": ("class_agnostic",),
    "cap": ("caps", "cap_scope"),
    "pixel convention": ("inclusive_pixels", "single_precision"),
    "at the threshold": ("strict_threshold",),
    "matching": ("matching",),
    "tied overlaps": ("overlap_ties",),
    "tied scores": ("score_ties",),
    "interpolation": ("interpolation", "recall_points"),
    "IoU thresholds": ("iou_thresholds",),
}

WORDS = {
    ("crowds", "ignore"): "detections on a crowd are ignored",
    ("crowds", "count"): "a crowd is an ordinary object",
    ("crowds", "group"): "a group of objects is one hit",
    ("crowds", "drop"): "crowds are left out, so detections on them are false",
    ("flagged", "count"): "difficult and ignored objects count",
    ("flagged", "ignore"): "detections on a difficult object are ignored",
    ("flagged", "ignore-once"): "one detection on an ignored object is ignored",
    ("flagged", "drop"): "difficult objects are left out",
    ("duplicate_objects", "count"): "a label given twice counts twice",
    ("duplicate_objects", "drop"): "a label given twice counts once",
    ("empty_boxes", "count"): "objects and detections with no area count",
    ("empty_boxes", "drop"): "objects and detections with no area are left out",
    ("empty_boxes", "drop-detections"): "detections with no area are left out",
    ("class_agnostic", True): "classes are disregarded",
    ("class_agnostic", False): "a detection must have its object's class",
    ("hierarchy", True): "an object also counts for its ancestor classes",
    ("hierarchy", False): "an object counts for its own class alone",
    ("federated", True): "only the classes checked in an image are scored there",
    ("federated", False): "every class is scored in every image",
    ("inclusive_pixels", True): "a box includes its last pixel",
    ("inclusive_pixels", False): "continuous coordinates",
    ("single_precision", True): "in float32",
    ("strict_threshold", True): "an overlap must exceed the threshold",
    ("strict_threshold", False): "an overlap may equal the threshold",
    ("matching", "greedy"): "a detection takes the best free object",
    ("matching", "best-only"): "a detection gets no second choice",
    ("overlap_ties", "first"): "the first object wins",
    ("overlap_ties", "last"): "the last object wins",
    ("score_ties", "image"): "ranked by image id",
    ("score_ties", "file"): "ranked in file order",
    ("score_ties", "reversed"): "ranked by falling image id",
    ("interpolation", "101-point"): "precision averaged at 101 recalls",
    ("interpolation", "11-point"): "precision averaged at 11 recalls",
    ("interpolation", "all-point"): "the exact area under the curve",
    ("interpolation", "trapezoid"): "trapezoids, ending at the last recall",
    ("interpolation", "trapezoid-legacy"): "trapezoids, with a line drawn on to recall 1",
}

ROUNDING_STEP = 2.0**-53  # multiples of this from 0 to 1 subtract and add up without rounding
STEP_COLUMNS = ("rule", "was", "now", "mAP", "effect", "changed_detections")
ORDER_MATTERS = "The effects add up to the gap exactly, but their sizes depend on the order of the steps."


def steps_between(start: Protocol, end: Protocol) -> Iterator[tuple[str, Protocol]]:
    """The name of each step in which two protocols differ, and the protocol once it is taken."""
    # No rule about classes can apply while classes are disregarded.
    for step in sorted(STEPS, key=lambda step: not (step == "classes" and start.class_agnostic)):
        if step == "pixel convention" and not start.geometry_type.needs_only_boxes:  # it applies only to upright boxes
            continue
        if (changed := start.replace(**{rule: getattr(end, rule) for rule in STEPS[step]})) != start:
            yield step, (start := changed)


def in_words(step: str, protocol: Protocol) -> str:
    """What a protocol does about one step's rules."""
    if step == "cap":
        scope = protocol.cap_scope.replace("-", " ")
        return f"the best {protocol.cap:,} detections of each {scope}" if protocol.caps else "every detection counts"
    if step == "area limits":
        _, low, high = protocol.size_ranges[0]
        return "any area" if (low, high) == (-math.inf, math.inf) else f"areas from {low:g} to {high:g}"
    if step == "IoU thresholds":
        thresholds = protocol.iou_thresholds
        name = protocol.geometry_type.short_overlap_name()
        plural = "IoUs" if name == "IoU" else f"{name} thresholds"
        several = f"the mean over {len(thresholds)} {plural} from {min(thresholds):g} to {max(thresholds):g}"
        return several if len(thresholds) > 1 else f"{name} {thresholds[0]:g} alone"
    words = [WORDS[rule, getattr(protocol, rule)] for rule in STEPS[step] if (rule, getattr(protocol, rule)) in WORDS]
    if step == "interpolation" and protocol.recall_points:
        verb = "precision averaged" if protocol.interpolation.endswith("point") else f"{words[0]},"
        return f"{verb} at the recalls {_grid(protocol.recall_points)}"
    return ", ".join(words)


def _grid(points: Sequence[float]) -> str:
    """Two grids may differ only in a last bit, which decides whether a recall of 6 in 10 reaches 0.6."""
    rounded = [round(point, 12) for point in points]
    text = listing(rounded, most=11)
    for side, is_off in ("above", operator.gt), ("below", operator.lt):
        if off := [near for point, near in zip(points, rounded, strict=True) if is_off(point, near)]:
            text += f" (slightly {side} {listing(off)})"
    return text


def _title(protocol: Protocol) -> str:
    is_v2 = (
        protocol.is_fallback
        and protocol.changes() == protocol.preset.without_image_labels
        and protocol.name in PROTOCOLS
    )
    return protocol.name + (
        " (V2)" if is_v2 else " (changed)" if protocol.name in PROTOCOLS and protocol.changes() else ""
    )


@dataclass(frozen=True, repr=False, kw_only=True)
class Explanation(Displayable):
    """The way from one protocol's mAP to another's.

    `steps` has a row for each `rule` that differs: what it `was` and is `now` in words, the `mAP` after it, its
    `effect`, and the `changed_detections`. The effects sum to `gap` exactly, in any order.
    """

    start: Protocol
    end: Protocol
    start_map: float
    end_map: float
    gap: float
    steps: Table
    notes: tuple[Note, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return {
            "from": {"protocol": _title(self.start), "mAP": self.start_map},
            "to": {"protocol": _title(self.end), "mAP": self.end_map},
            "gap": self.gap,
            "steps": self.steps.to_records(),
            "notes": [note.to_dict() for note in self.notes],
        }

    def _parts(self) -> list[str | Table]:
        ends = f"{self.start_map:.4f} under {_title(self.start)} and {self.end_map:.4f} under {_title(self.end)}"
        parts: list[str | Table] = [f"mAP is {ends}, a gap of {self.gap:+.4f}."]
        rows, idle = [], []
        for step in self.steps:
            if step["effect"] or step["changed_detections"]:
                numbers = f"{step['effect']:+.4f}", f"{step['mAP']:.4f}", f"{step['changed_detections']:,}".rjust(7)
                rows += [(step["rule"], *numbers, f"was: {step['was']}"), ("", "", "", "", f"now: {step['now']}")]
            else:
                idle.append(step["rule"])
        if rows:
            parts.append(_table(("rule", " effect", "   mAP", "changed", ""), rows))
        if idle:
            parts.append(f"These rules differ too, but change nothing here: {', '.join(idle)}.")
        if rows:
            parts += [
                '"changed" counts the detections that get another outcome: true positive, false positive or ignored.',
                ORDER_MATTERS,
            ]
        return parts if len(self.steps) else [*parts, "The two protocols compute mAP by the same rules."]


@dataclass(frozen=True, repr=False, kw_only=True)
class Overview(Displayable):
    """`scores` has a row for each preset that the data allows; `refused` says why each of the others is not."""

    scores: Table
    refused: dict[str, str]
    notes: tuple[Note, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        notes = [note.to_dict() for note in self.notes]
        return {"protocols": self.scores.to_records(), "refused": dict(self.refused), "notes": notes}

    def _parts(self) -> list[str | Table]:
        sharing: dict[str, list[str]] = {}
        for name, reason in self.refused.items():
            sharing.setdefault(reason.removeprefix(f"The protocol {name} "), []).append(name)
        refusals = [
            f"Not scored: {', '.join(names)}. {'Each' if len(names) > 1 else 'It'} {reason}"
            for reason, names in sharing.items()
        ]
        return [self.scores, *refusals, "For the steps between two protocols, give --from and --to (from_= and to=)."]


def _table(header: tuple[str, ...], rows: list[Any]) -> Table:
    return Table({name: [row[place] for row in rows] for place, name in enumerate(header)})


class _Scorer:
    """Reads the input once, and scores it under any protocol."""

    def __init__(self, truth: TruthSource, predictions: PredictionSource, options: dict[str, Any]) -> None:
        self.measure = {"keypoint_sigmas": options["keypoint_sigmas"]} if "keypoint_sigmas" in options else {}
        if rules := sorted(options.keys() & {"protocol", *vars(Protocol())} - {*MEASURE}):
            raise InputError(f"explain takes whole protocols as from_ and to (--from, --to), not {', '.join(rules)}.")
        # Classes are left out later: some protocols need the others, for a hierarchy or for an image's cap.
        classes = options.pop("classes", None)
        self.classes = list(classes) if isinstance(classes, Iterator) else classes
        first = evaluate(truth, predictions, protocol=_bare(PROTOCOLS["coco"]), **options)
        self.inputs, self.threads = first.inputs, first.curves.threads
        narrowed = prepare(*self.inputs, first.protocol, classes=self.classes)
        matches = first.matches if self.classes is None else match(*narrowed, first.protocol, self.threads)
        self.notes = (
            *first.input_notes,
            *(note for note in notes_on_inputs(matches, narrowed) if note.code != "flagged-objects"),
        )

    def __call__(self, protocol: Protocol) -> Result:
        """The result under the rules that decide mAP."""
        protocol = _bare(protocol)
        result = score(*prepare(*self.inputs, protocol, classes=self.classes), protocol, self.threads)
        self.notes = tuple(dict.fromkeys(self.notes + result.input_notes))
        return result

    def protocol(self, given: Protocol | PathLike | None) -> Protocol:
        return protocol_for(self.inputs.truth, given, self.measure)


def _bare(protocol: Protocol) -> Protocol:
    """Only what mAP needs."""
    cap: dict[str, Any] = {"caps": protocol.cap} if protocol.caps else {"cap_scope": PROTOCOLS["coco"].cap_scope}
    return protocol.replace(size_ranges=None, frequency_groups=False, operating_point=False, **cap)


def explain(
    truth: TruthSource,
    predictions: PredictionSource,
    *,
    from_: Protocol | PathLike | None = None,
    to: Protocol | PathLike | None = None,
    keypoint_sigmas: Iterable[float] | None = None,
    **options: Unpack[ScoreOptions],
) -> Explanation | Overview:
    """Show why two protocols give different mAP, by changing one rule at a time.

    If only one of `from_` and `to` is given, the other is the protocol that `evaluate` would choose.

    Args:
        truth: As for `evaluate`.
        predictions: As for `evaluate`.
        from_: The protocol to start from: a preset's name, a TOML file or a `Protocol`.
        to: The protocol to end at.
        keypoint_sigmas: The OKS constant of each keypoint, under every protocol.
        **options: As for `evaluate`, apart from the protocol and its rules.

    Returns:
        The mAP after each step. With neither `from_` nor `to`, the mAP under every preset.

    Raises:
        InputError: `evaluate` refuses the input, or a protocol is unknown.

    >>> explain("fixtures/example/truth.json", "fixtures/example/predictions.json").scores["protocol"][0]
    'coco'
    """
    ends = [None if end is None else Protocol.of(end) for end in (from_, to)]  # a misspelling fails before reading
    given: dict[str, Any] = {**options} | ({} if keypoint_sigmas is None else {"keypoint_sigmas": keypoint_sigmas})
    for end in ends:
        if end is not None and not end.geometry_type.needs_only_boxes:
            given = {rule: getattr(end, rule) for rule in MEASURE} | given
    scorer = _Scorer(truth, predictions, given)
    return _walk(scorer, *map(scorer.protocol, ends)) if any(ends) else _overview(scorer)


def _overview(scorer: _Scorer) -> Overview:
    rows, refused = [], {}
    for name, preset in PROTOCOLS.items():
        if not preset.geometry_type.needs_only_boxes and preset.geometry_type is not scorer.inputs.truth.geometry:
            continue
        try:
            protocol = scorer.protocol(name)
            metrics = scorer(protocol).metrics
        except InputError as error:
            refused[name] = str(error).split("\n")[0]
            continue
        words = "; ".join(in_words(rule, protocol) for rule in ("IoU thresholds", "interpolation"))
        rows.append((_title(protocol), metrics["mAP"], metrics.get("mAP50", metrics["mAP"]), words))
    return Overview(scores=_table(("protocol", "mAP", "mAP50", "measure"), rows), refused=refused, notes=scorer.notes)


def _walk(scorer: _Scorer, start: Protocol, end: Protocol) -> Explanation:
    before, rows = scorer(start), []
    start_map, start_in_grains = before.metrics["mAP"], _in_grains(before, f"Under {_title(start)}")
    last = start_in_grains
    for step, protocol in steps_between(before.protocol, _bare(end)):
        after = scorer(protocol)
        words = in_words(step, before.protocol), in_words(step, protocol)
        reached = _in_grains(after, f'After the step "{step}"')
        rule = step.replace("IoU", protocol.geometry_type.short_overlap_name())
        rows.append((rule, *words, after.metrics["mAP"], reached - last, _changed_detections(before, after)))
        before, last = after, reached
    return Explanation(
        start=start,
        end=end,
        start_map=start_map,
        end_map=before.metrics["mAP"],
        gap=last - start_in_grains,
        steps=_table(STEP_COLUMNS, rows),
        notes=scorer.notes,
    )


def _in_grains(result: Result, when: str) -> float:
    if math.isnan(result.metrics["mAP"]):
        raise InputError(f"{when} there is no object to find, so mAP is undefined and there is no gap to explain.")
    return round(result.metrics["mAP"] / ROUNDING_STEP) * ROUNDING_STEP


def _changed_detections(before: Result, after: Result) -> int:
    """How many have another outcome at some threshold. If the thresholds change: gain or lose a kind of outcome."""
    same_thresholds = before.protocol.iou_thresholds == after.protocol.iou_thresholds
    old, new = (_true_and_false_positives(result, same_thresholds) for result in (before, after))
    if old.shape != new.shape:  # a cap on whole images keeps the rows of classes that were not chosen
        old_rows, new_rows = (result.inputs.predictions.record_numbers() for result in (before, after))
        old, new = old[:, np.isin(old_rows, new_rows)], new[:, np.isin(new_rows, old_rows)]
    return int(np.count_nonzero((old != new).any(axis=0)))


def _true_and_false_positives(result: Result, by_threshold: bool) -> NDArray[Any]:
    """A column for each detection: the cells where it is a true and a false positive, or whether it ever is."""
    matches = result.matches
    _, hits, false_positives = zip(*matches.by_threshold([0], np.arange(len(matches))), strict=True)
    columns: NDArray[Any] = np.vstack(
        [words if by_threshold else np.any(words, axis=0) for words in (hits, false_positives)]
    )
    columns *= matches.is_scored()
    return columns
