"""The rules of an evaluation as frozen data, and the published protocols as values of it."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, Self, get_args, get_origin

import numpy as np

from deteval._system.files import PathLike, read_config
from deteval.engine.subsets import COCO_SIZES, SizeRange, Subset
from deteval.exceptions import InputError, excerpt, unknown_choice
from deteval.geometry.base import Geometry, geometry_named

HUNDRED_AND_ONE_POINTS = tuple(np.linspace(0, 1, 101).tolist())
# MATLAB builds 0:0.1:1 from both ends, so only its fourth point is off a tenth. np.arange differs at 0.6 and 0.7.
ELEVEN_POINTS = (0.0, 0.1, 0.2, 3 * 0.1, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)

LABEL_RULES = ("name", "based_on", "reported_ious", "frequency_groups", "operating_point")  # these change no number

NO_CAP = 2**31 - 1
FREQUENCIES = {"r": "rare", "c": "common", "f": "frequent"}
MAX_THRESHOLDS, MAX_SIZE_RANGES, MAX_CAPS, MAX_RECALL_POINTS = 101, 32, 32, 10_001
MAX_KEYPOINTS = 10_000

WORDS: dict[Any, str] = {bool: "true or false", str: "a text", Real: "numbers", Integral: "whole numbers"}

_PLAIN = dict(size_ranges={"all": (None, None)}, caps=(), matching="best-only", overlap_ties="first")
_ONE_THRESHOLD = dict(_PLAIN, iou_thresholds=0.5, reported_ious=(), interpolation="all-point")
_VOC = dict(_ONE_THRESHOLD, inclusive_pixels=True, flagged="ignore", score_ties="file")
_LVIS = dict(crowds="count", flagged="ignore-once", empty_boxes="drop", federated=True, frequency_groups=True)
_OPEN_IMAGES = dict(
    crowds="group", empty_boxes="drop-detections", federated=True, hierarchy=True, score_ties="reversed"
)
_DOTA = dict(geometry="rotated", inclusive_pixels=False, strict_threshold=True, interpolation="11-point")
_ULTRALYTICS = dict(_PLAIN, crowds="drop", duplicate_objects="drop", single_precision=True, operating_point=True)


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """How detections are matched and scored. The defaults are COCO's; docs/protocols.md explains each rule.

    >>> Protocol().replace(iou_thresholds=0.5, caps=None).changes()
    {'iou_thresholds': (0.5,), 'caps': ()}
    """

    name: str = "coco"
    based_on: str = "coco"  # the preset that `changes` compares with

    # What is scored.
    iou_thresholds: tuple[float, ...] = tuple(np.linspace(0.5, 0.95, 10).tolist())
    size_ranges: tuple[SizeRange, ...] = COCO_SIZES
    caps: tuple[int, ...] = (1, 10, 100)  # the maximum numbers of detections
    cap_scope: Literal["image-and-class", "image", "class"] = "image-and-class"
    class_agnostic: bool = False

    # Which boxes count.
    crowds: Literal["ignore", "count", "group", "drop"] = "ignore"
    flagged: Literal["count", "ignore", "ignore-once", "drop"] = "count"
    duplicate_objects: Literal["count", "drop"] = "count"
    empty_boxes: Literal["count", "drop", "drop-detections"] = "count"
    federated: bool = False
    hierarchy: bool = False

    # How overlap is measured.
    geometry: str = "box"  # a name in `GEOMETRIES`
    keypoint_sigmas: tuple[float, ...] = ()  # in place of COCO's 17
    inclusive_pixels: bool = False  # this and the next apply only to upright boxes
    single_precision: bool = False
    strict_threshold: bool = False

    # Which detection matches which object.
    matching: Literal["greedy", "best-only"] = "greedy"
    overlap_ties: Literal["last", "first"] = "last"
    score_ties: Literal["image", "file", "reversed"] = "image"

    # How a curve becomes a number.
    interpolation: Literal["101-point", "11-point", "all-point", "trapezoid", "trapezoid-legacy"] = "101-point"
    recall_points: tuple[float, ...] = ()  # in place of the interpolation's own grid

    # What else is reported.
    reported_ious: tuple[float, ...] = (0.5, 0.75)
    frequency_groups: bool = False
    operating_point: bool = False

    def __post_init__(self) -> None:
        for rule in dataclasses.fields(self):
            value = getattr(self, rule.name)
            if get_origin(rule.type) is Literal and value not in get_args(rule.type):
                raise unknown_choice(f"{rule.name} rule", value, get_args(rule.type))
            if rule.type in (bool, str) and not isinstance(value, rule.type):
                raise InputError(f"{rule.name} is {excerpt(value)}; give {WORDS[rule.type]}.")
        for name, check in CHECKS.items():
            object.__setattr__(self, name, check(name, getattr(self, name)))
        geometry_named(self.geometry)
        check_rules_agree(self)
        if self.name in PRESETS and self.name != self.based_on:
            raise InputError(
                f"The name {self.name!r} is a preset's, but these rules start from {self.based_on}. To use that "
                f"preset, give protocol={self.name!r} or Protocol.of({self.name!r}); otherwise choose another name."
            )
        if self.based_on not in PRESETS:
            raise unknown_choice("protocol", self.based_on, PRESETS)

    @classmethod
    def of(cls, protocol: "Protocol | PathLike") -> "Protocol":
        """The preset of this name, or the protocol in a TOML file. A `Protocol` is returned as it is."""
        if isinstance(protocol, Protocol):
            return protocol
        if str(protocol).lower().endswith(".toml"):
            rules = read_config(protocol)
            try:
                # No default: COCO's rules would misjudge LVIS truth, and a shared file must mean one thing.
                if (preset := rules.pop("protocol", None) or rules.pop("based_on", None)) is None:
                    raise InputError('name the preset to start from, in a first line such as protocol = "coco".')
                return _protocol_named(preset).replace(**rules)
            except InputError as error:
                raise InputError(f"{protocol}: {error}") from None
        return _protocol_named(protocol)

    def replace(self, **rules: Any) -> Self:
        """A copy with some rules changed. Under COCO's rules, keypoints bring their own cap and size ranges."""
        for name in rules.keys() - vars(self).keys():
            raise unknown_choice("option", name, vars(self))
        if rules.get("based_on", self.based_on) != self.based_on:
            raise InputError(f"To start from the rules of {excerpt(rules['based_on'])}, give protocol, not based_on.")
        if self.preset.follows_geometry and rules.get("geometry", self.geometry) != self.geometry:
            old, new = (geometry_named(name).coco_rules for name in (self.geometry, rules["geometry"]))
            usual = {rule: getattr(Protocol, rule) for rule in (*old, *new)}
            is_unchanged = {rule for rule, value in {**usual, **old}.items() if getattr(self, rule) == value}
            rules = {rule: new.get(rule, usual[rule]) for rule in is_unchanged} | rules
        if "size_ranges" in rules:
            rules["size_ranges"] = named_ranges("size_ranges", rules["size_ranges"], whole=self.size_ranges[0])
        changed = dataclasses.replace(self, **rules) if rules else self
        for iou in set(changed.reported_ious) - set(self.reported_ious):
            changed.threshold_index(iou)  # refuses one that is not scored
        return changed

    def changes(self) -> dict[str, Any]:
        """The rules that make its numbers differ from those of the preset that it is based on."""
        is_published = self.preset.follows_geometry or self.geometry in self.preset.geometries
        preset = vars(PROTOCOLS[self.based_on].replace(**{"geometry": self.geometry} if is_published else {}))
        return {rule: value for rule, value in vars(self).items() if rule not in LABEL_RULES and value != preset[rule]}

    @property
    def preset(self) -> "Preset":
        return PRESETS[self.based_on]

    @property
    def is_fallback(self) -> bool:
        """Whether it has the rules that its preset falls back on for ground truth without image labels."""
        fallback = self.preset.without_image_labels
        return bool(fallback) and all(getattr(self, rule) == value for rule, value in fallback.items())

    @property
    def geometry_type(self) -> type[Geometry]:
        """The geometry that `geometry` names."""
        return geometry_named(self.geometry)

    @property
    def subsets(self) -> tuple[Subset, ...]:
        """The subsets that it reports on. The first is "all"."""
        return _subsets(self.size_ranges)

    @property
    def recall_grid(self) -> tuple[float, ...]:
        """The recalls at which curves are sampled."""
        return self.recall_points or (ELEVEN_POINTS if self.interpolation == "11-point" else HUNDRED_AND_ONE_POINTS)

    @property
    def cap(self) -> int:
        """The maximum detections behind mAP: 100 if that is listed, as in pycocotools, and otherwise the largest."""
        return 100 if 100 in self.caps else max(self.caps, default=NO_CAP)

    def threshold_index(self, iou: float | None) -> int:
        """The position of an IoU threshold. None means 0.5 if that is scored, otherwise the first."""
        wanted = 0.5 if iou is None else iou
        for index, threshold in enumerate(self.iou_thresholds):
            if math.isclose(threshold, wanted, abs_tol=1e-6):
                return index
        if iou is None:
            return 0
        scored = ", ".join(f"{threshold:g}" for threshold in self.iou_thresholds)
        measure = self.geometry_type.short_overlap_name()
        raise InputError(f"{measure} {iou} was not scored, only {scored}. Add it to iou_thresholds (--iou).")

    def size_index(self, size: str) -> int:
        names = [size_range.name for size_range in self.size_ranges]
        if size not in names:
            raise unknown_choice("size range", size, names)
        return names.index(size)

    def to_dict(self) -> dict[str, Any]:
        """Plain values, from which `Protocol(**rules)` makes this protocol again."""
        rules = {name: list(value) if isinstance(value, tuple) else value for name, value in vars(self).items()}
        rules["size_ranges"] = {
            name: [None if math.isinf(end) else end for end in ends] for name, *ends in self.size_ranges
        }
        return rules


def _numbers(rule: str, given: Any, kind: type, most: int) -> list[Any]:
    values = given.tolist() if hasattr(given, "tolist") else given
    values = (
        list(islice(values, most + 1)) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )
    if len(values) > most:
        raise InputError(f"{rule} has too many values; the limit is {most:,}.")
    if not all(isinstance(value, kind) and not isinstance(value, bool) for value in values):
        raise InputError(f"{rule} is {excerpt(given)}; give a list of {WORDS[kind]}, in square brackets.")
    return values


def _overlaps(rule: str, given: Any) -> tuple[float, ...]:
    values = [] if given is None else _numbers(rule, given, Real, MAX_THRESHOLDS)
    if not all(0 < value <= 1 for value in values) or len(set(values)) < len(values):
        raise InputError(f"{rule} is {excerpt(given)}; give distinct values above 0 and up to 1, such as 0.5.")
    return tuple(map(float, values))


def _recall_points(rule: str, given: Any) -> tuple[float, ...]:
    values = [] if given is None else _numbers(rule, given, Real, MAX_RECALL_POINTS)
    if not all(0 <= value <= 1 for value in values) or sorted(values) != values:
        raise InputError(f"{rule} is {excerpt(given)}; give rising values from 0 to 1.")
    return tuple(map(float, values))


def _caps(rule: str, given: Any) -> tuple[int, ...]:
    values = [] if given is None else _numbers(rule, given, Integral, MAX_CAPS)
    if not all(0 < value < NO_CAP for value in values):
        raise InputError(f"{rule} is {excerpt(given)}; give counts from 1 up, or none at all for no cap.")
    return tuple(sorted(set(map(int, values))))


def _sigmas(rule: str, given: Any) -> tuple[float, ...]:
    values = [] if given is None else _numbers(rule, given, Real, MAX_KEYPOINTS)
    if not all(1e-9 < value < 1e9 for value in values):
        raise InputError(f"{rule} is {excerpt(given)}; give a value above 0 for each keypoint, such as 0.05.")
    return tuple(map(float, values))


def named_ranges(rule: str, given: Any, whole: SizeRange = COCO_SIZES[0]) -> tuple[SizeRange, ...]:
    """Accept {name: (low, high)}, where None is an open end. The range "all" comes first; by default it is `whole`."""
    try:
        rows = [(name, *ends) for name, ends in given.items()] if isinstance(given, Mapping) else given or ()
        ranges = {
            str(name): (-math.inf if low is None else float(low), math.inf if high is None else float(high))
            for name, low, high in rows
        }
    except (TypeError, ValueError):
        raise InputError(f"{rule} is {excerpt(given)}; give areas by name, as {{'tiny': (0, 256)}}.") from None
    if len(ranges) > MAX_SIZE_RANGES:
        raise InputError(f"{rule} has {len(ranges):,} ranges; the limit is {MAX_SIZE_RANGES}.")
    for name, (low, high) in ranges.items():
        if not low <= high:
            raise InputError(f"The size range {excerpt(name)} runs from {low:g} to {high:g}; put the lower area first.")
    return tuple(SizeRange(name, *ends) for name, ends in {"all": whole[1:], **ranges}.items())


def check_rules_agree(protocol: Protocol) -> None:
    if not protocol.iou_thresholds:
        raise InputError("iou_thresholds is empty; give at least one, such as 0.5.")
    if protocol.recall_points and protocol.interpolation == "all-point":
        raise InputError('interpolation "all-point" reads every recall, so it takes no recall_points. Drop one.')
    if len(protocol.recall_points) == 1 and protocol.interpolation.startswith("trapezoid"):
        raise InputError("The trapezoid rule needs at least two recall_points.")
    if protocol.inclusive_pixels and protocol.single_precision:
        raise InputError("single_precision is Ultralytics' overlap, which has no inclusive_pixels. Turn one off.")
    if protocol.frequency_groups and (names := {*FREQUENCIES.values()} & {name for name, *_ in protocol.size_ranges}):
        raise InputError(f"mAP_{min(names)} would be both a size range and a frequency group. Rename the range.")
    by_class = [rule for rule in ("federated", "hierarchy", "frequency_groups") if getattr(protocol, rule)]
    if protocol.class_agnostic and by_class:
        raise InputError(f"class_agnostic leaves no classes for {' and '.join(by_class)}. Set those to false.")


CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "iou_thresholds": _overlaps,
    "reported_ious": _overlaps,
    "size_ranges": named_ranges,
    "caps": _caps,
    "recall_points": _recall_points,
    "keypoint_sigmas": _sigmas,
}


class Preset(NamedTuple):
    """A published protocol. The engine reads these fields, and never tests a preset's name."""

    rules: Mapping[str, Any]
    geometries: tuple[str, ...] = ()  # those that its leaderboard also covers, with the same rules
    follows_geometry: bool = False  # it covers every geometry, each with its own `coco_rules`
    without_image_labels: Mapping[str, Any] = {}  # the rules to change if the ground truth has no such labels, ...
    fallback_note: str = ""  # ... and the note that says so


@lru_cache(maxsize=32)
def _subsets(size_ranges: tuple[SizeRange, ...]) -> tuple[Subset, ...]:
    return tuple(size.as_subset() for size in size_ranges)


def _protocol_named(name: object) -> Protocol:
    if str(name).lower() not in PROTOCOLS:
        raise unknown_choice("protocol", name, PROTOCOLS)
    return PROTOCOLS[str(name).lower()]


PRESETS = {
    "coco": Preset({}, follows_geometry=True),
    "voc07": Preset(dict(_VOC, interpolation="11-point")),
    "voc12": Preset(_VOC),
    "lvis": Preset(dict(_LVIS, caps=300, cap_scope="image"), ("mask",)),
    "lvis-fixed": Preset(dict(_LVIS, caps=10_000, cap_scope="class"), ("mask",)),
    "openimages": Preset(
        dict(_ONE_THRESHOLD | _OPEN_IMAGES, caps=10_000),
        without_image_labels=dict(federated=False, crowds="ignore"),  # the metric from before there were such labels
        fallback_note="openimages-without-labels",
    ),
    "dota": Preset(dict(_VOC | _DOTA, recall_points=np.arange(0, 1.1, 0.1))),
    "ultralytics": Preset(dict(_ULTRALYTICS, matching="greedy", interpolation="trapezoid")),
    "ultralytics-legacy": Preset(dict(_ULTRALYTICS, interpolation="trapezoid-legacy")),
}
PROTOCOLS = {name: Protocol(name=name, based_on=name, **preset.rules) for name, preset in PRESETS.items()}
