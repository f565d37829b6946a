"""Every option, declared once: its name, type, default and help.

These declarations type the keywords of the public functions. The command's flags, the keys of a configuration file
and docs/options.md are made from them. An option that is left out, or is None, is left to deteval.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple, TypedDict, cast, get_args, get_origin

import numpy as np

from deteval._system.files import PathLike, read_text
from deteval._system.parallel import thread_count
from deteval.engine.catalog import Id
from deteval.engine.protocol import MAX_THRESHOLDS, PROTOCOLS, Protocol
from deteval.exceptions import InputError, excerpt, unknown_choice
from deteval.geometry.base import GEOMETRIES, geometry_named
from deteval.geometry.rotated import ANGLES

RESAMPLES, SEED, CONFIDENCE = 1000, 0, 0.95

Names = PathLike | Sequence[str] | Mapping[Any, str]


class Option(NamedTuple):
    """What is declared about an option beside its name and type."""

    help: str
    default: str = ""  # in words; that of a rule is COCO's, from `Protocol`
    metavar: str | None = None
    choices: Callable[[], Iterable[str]] | None = None
    parse: Callable[[str], Any] | None = None  # reads the flag's text, and raises ValueError if it cannot
    example: str = ""  # of that text
    flag: str | None = None  # if it is not the option's name with hyphens
    is_rare: bool = False  # left out of the command's help


def parse_names(text: str) -> list[str]:
    parts = read_text(text[1:]).splitlines() if text.startswith("@") else text.split(",")
    return [part.strip() for part in parts if part.strip()]


def _parse_columns(text: str) -> dict[str, str]:
    return {role.strip(): name.strip() for role, name in (part.split("=", 1) for part in text.split(","))}


def parse_pairs(text: str) -> dict[str, str | None]:
    """Read 0=cat,1=dog,2= as a dictionary. Lines separate pairs too, and may end in a comment."""
    pairs: dict[str, str | None] = {}
    for part in filter(str.strip, re.split(r"[,;\n]", re.sub(r"(?m)(^|\s)#(\s.*|$)", "", text))):
        key, sign, target = (piece.strip(" \t\r\"'") for piece in part.partition("="))
        if not sign:
            raise InputError(f"class_map has {excerpt(key)} where it needs a pair, such as 0=cat.")
        if pairs.setdefault(key, target or None) != (target or None):
            raise InputError(
                f"class_map sends {excerpt(key)} to both {excerpt(pairs[key] or '')} and {excerpt(target)}."
            )
    if not pairs:
        raise InputError("class_map has no pairs, such as 0=cat.")
    return pairs


def _parse_class_map(text: str) -> str | dict[str, str | None]:
    if text.startswith("@"):
        return parse_pairs(read_text(text[1:]))
    return parse_pairs(text) if "=" in text else text


def _parse_numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def _parse_thresholds(text: str) -> list[float]:
    if ":" not in text:
        return _parse_numbers(text)
    first, last, step = map(float, [*text.split(":"), "0.05"][:3])
    steps = round((last - first) / step)
    if text.count(":") > 2 or not 0 <= steps < MAX_THRESHOLDS or abs(first + steps * step - last) > 1e-9:
        raise ValueError(text)
    thresholds: list[float] = np.linspace(first, last, steps + 1).tolist()  # as pycocotools makes its grid
    return thresholds


def _parse_caps(text: str) -> list[int]:
    return [] if text.lower() == "none" else [int(part) for part in text.split(",")]


def _parse_size_ranges(text: str) -> dict[str, tuple[float | None, float | None]]:
    ranges = {}
    for part in [] if text.lower() == "none" else text.split(","):
        name, ends = part.split("=")
        low, high = (float(end) if end.strip() else None for end in ends.split(":"))
        if name.strip() in ranges:
            raise ValueError(text)
        ranges[name.strip()] = (low, high)
    return ranges


_names = partial(Option, metavar="LIST", parse=parse_names, example="a,b,c or @file.txt (UTF-8, one a line)")
_columns = partial(Option, metavar="MAPPING", parse=_parse_columns, example="image=photo,class=species,score=p")
_numbers = partial(Option, metavar="NUMBERS", parse=_parse_numbers, example="0.025,0.025,0.08")
_angles = partial(Option, default="radians", choices=ANGLES.keys)
_rule = partial(Option, is_rare=True)


class FormatOptions(TypedDict, total=False):
    """How to read the predictions, or the one input of `load_truth` and `convert`."""

    format: Annotated[str | None, Option("The predictions' file format.", "recognised", "NAME")]
    box_format: Annotated[
        str | None,
        Option(
            "What a predicted box's numbers are: xywh, xyxy, cxcywh, yxyx, ..., each also as xyxy-normalised.",
            "the format's own",
            "FORMAT",
        ),
    ]
    angles: Annotated[str | None, _angles("The unit and direction of the predictions' rotated boxes.")]
    names: Annotated[Names | None, Option("The names of the predictions' class numbers: text or YAML.", metavar="FILE")]
    columns: Annotated[
        Mapping[str, str] | None, _columns("The columns of a table of predictions: image=photo,score=p.")
    ]


class TruthFormatOptions(TypedDict, total=False):
    """The same for the ground truth."""

    truth_format: Annotated[str | None, Option("The ground truth's file format.", "recognised", "NAME")]
    truth_box_format: Annotated[str | None, Option("What a true box's numbers are.", "the format's own", "FORMAT")]
    truth_angles: Annotated[str | None, _angles("The unit and direction of the ground truth's rotated boxes.")]
    truth_names: Annotated[Names | None, Option("The names of the ground truth's class numbers.", metavar="FILE")]
    truth_columns: Annotated[Mapping[str, str] | None, _columns("The columns of a table of ground truth.")]


class DataSetOptions(TypedDict, total=False):
    """What both inputs share."""

    geometry: Annotated[str | None, Option("The kind of shape to score.", "box", choices=GEOMETRIES.keys)]
    images: Annotated[PathLike | None, Option("The image files, to draw on or to read sizes from.", metavar="FOLDER")]
    images_from: Annotated[
        PathLike | None, Option("Take the image list and sizes from another ground-truth file.", metavar="FILE")
    ]
    image_size: Annotated[
        tuple[float, float] | str | None, Option("The size of every image, such as 640x480.", metavar="WxH")
    ]
    split: Annotated[
        PathLike | None, Option("A split of a YOLO or VOC data set, or a file of image names.", metavar="NAME")
    ]
    fields: Annotated[Sequence[str] | None, _names("Extra fields of images and boxes to keep: a,b,c.")]
    verified_labels: Annotated[PathLike | None, Option("Open Images' image-level labels (CSV).", metavar="FILE")]
    class_hierarchy: Annotated[PathLike | None, Option("Open Images' tree of classes (JSON).", metavar="FILE")]


class ClassMapOption(TypedDict, total=False):
    class_map: Annotated[
        Mapping[Any, Any] | Sequence[Any] | str | int | None,
        Option(
            "From predicted class to true class: 0=cat,1=dog, @FILE, an offset such as +1, position, id or name.",
            "by name, or else by id",
            "MAP",
            parse=_parse_class_map,
        ),
    ]


class JoinOptions(ClassMapOption, total=False):
    """How the predictions' classes, images and scale relate to the ground truth's."""

    image_map: Annotated[
        str | int | None,
        Option(
            "From predicted image to true image: an offset such as +1, position, id or name.",
            "by name, or else by id",
            "RULE",
        ),
    ]
    box_scale: Annotated[
        float | tuple[float, float] | str | None,
        Option(
            "Multiply the predicted boxes by a factor, or undo stretch:640x480, fit:1333x800 or letterbox:640.",
            "1",
            "SCALE",
        ),
    ]


class ThreadsOption(TypedDict, total=False):
    threads: Annotated[
        int | None, Option("How many threads to use. No result depends on it.", "its share of the CPUs, up to 16")
    ]


class SelectOptions(TypedDict, total=False):
    """Which part of the data to score."""

    classes: Annotated[Iterable[Id] | None, _names("Score only these classes, by id or name: a,b,c or @FILE.")]
    image_ids: Annotated[Iterable[Id] | None, _names("Score only these images, by id or file name: a,b,c or @FILE.")]


class Rules(TypedDict, total=False):
    """The protocol, and any of its rules to change. docs/protocols.md explains each."""

    protocol: Annotated[
        Protocol | PathLike | None,
        Option(
            f"The rules to score by: {', '.join(PROTOCOLS)}, or a TOML file.",
            "coco, or the truth's own for LVIS and Open Images",
            "NAME",
        ),
    ]
    iou_thresholds: Annotated[
        float | Iterable[float],
        Option(
            "IoU thresholds: 0.5, a list such as 0.3,0.5, or FIRST:LAST:STEP.",
            "0.5:0.95:0.05",
            "THRESHOLDS",
            parse=_parse_thresholds,
            example="0.5 or 0.3,0.5 or 0.5:0.95:0.05",
            flag="--iou",
        ),
    ]
    size_ranges: Annotated[
        Mapping[str, tuple[float | None, float | None]] | None,
        Option(
            "Areas in square pixels, such as tiny=0:256,rest=256:, or none.",
            "small, medium and large",
            "RANGES",
            parse=_parse_size_ranges,
            example="tiny=0:256,rest=256: or none",
        ),
    ]
    caps: Annotated[
        int | Iterable[int] | None,
        Option(
            "The maximum detections that count (COCO's maxDets), such as 1,10,300, or none.",
            metavar="COUNTS",
            parse=_parse_caps,
            example="1,10,100 or none",
        ),
    ]
    keypoint_sigmas: Annotated[Iterable[float] | None, _numbers("The OKS constant of each keypoint.", "COCO's 17")]
    class_agnostic: Annotated[bool, Option("Match boxes whatever their class.", flag="--class-agnostic/--by-class")]
    flagged: Annotated[str, Option('What to do with objects marked "ignore" or "difficult".')]
    cap_scope: Annotated[str, _rule("Which detections share a maximum.")]
    crowds: Annotated[str, _rule("What to do with crowd regions.")]
    duplicate_objects: Annotated[str, _rule("What to do with objects that are listed twice.")]
    empty_boxes: Annotated[str, _rule("What to do with boxes that have no area.")]
    federated: Annotated[bool, _rule("Score a class only in the images where annotators checked it.")]
    hierarchy: Annotated[bool, _rule("Count each object for its ancestor classes too.")]
    inclusive_pixels: Annotated[bool, _rule("Add one pixel to every side of a box, as VOC does.")]
    single_precision: Annotated[bool, _rule("Compute the IoU of boxes in float32, as Ultralytics does.")]
    strict_threshold: Annotated[bool, _rule("Require an overlap above the threshold, and not equal to it.")]
    matching: Annotated[str, _rule("Whether a detection whose best object is taken may take another.")]
    overlap_ties: Annotated[str, _rule("Which of several objects with equal overlap is matched.")]
    score_ties: Annotated[str, _rule("The order of detections with equal scores.")]
    interpolation: Annotated[str, _rule("How a precision-recall curve becomes AP.")]
    recall_points: Annotated[
        Iterable[float] | None,
        _numbers("The recalls at which curves are sampled.", "the interpolation's own", is_rare=True),
    ]
    reported_ious: Annotated[
        Iterable[float] | None, _numbers("The IoU thresholds that get an mAP of their own.", is_rare=True)
    ]
    frequency_groups: Annotated[bool, _rule("Report mAP for rare, common and frequent classes.")]
    operating_point: Annotated[bool, _rule("Report precision and recall at the best F1, as Ultralytics does.")]
    name: Annotated[str, _rule("What to call the changed protocol.", "the preset's name")]


class BootstrapOptions(TypedDict, total=False):
    """How to resample the images, for confidence intervals."""

    resamples: Annotated[int, Option("How many times to resample the images.", str(RESAMPLES))]
    seed: Annotated[int, Option("The same seed gives the same intervals, on any number of threads.", str(SEED))]
    confidence: Annotated[float, Option("How often an interval should hold the true value.", str(CONFIDENCE))]
    groups: Annotated[
        str | Mapping[Any, Any] | None,
        Option("Resample whole groups of images, such as videos or patients: an image field, or folder.", "", "FIELD"),
    ]


class SourceOptions(FormatOptions, DataSetOptions, JoinOptions, total=False):
    """What a format is told about one input. For the ground truth, "truth_" has been taken off the names."""


class TruthOptions(FormatOptions, TruthFormatOptions, DataSetOptions, ThreadsOption, total=False):
    """The keywords of `load_truth`."""


class LoadOptions(TruthOptions, JoinOptions, total=False):
    """The keywords of `load_predictions` and `convert`."""


class ScoreOptions(LoadOptions, SelectOptions, total=False):
    """The keywords of `evaluate`, apart from the protocol."""


class EvaluateOptions(ScoreOptions, Rules, total=False):
    """The keywords of `evaluate`."""


class EvaluatorOptions(TruthFormatOptions, DataSetOptions, ClassMapOption, ThreadsOption, Rules, total=False):
    """The keywords of `Evaluator`, apart from those that describe its batches."""


class DrawOptions(EvaluatorOptions, total=False):
    """The keywords that `draw` passes to its `Evaluator`."""

    box_format: str
    angles: str | None


class CallbackOptions(DrawOptions, total=False):
    """Every argument of `Evaluator`, as the frameworks' callbacks take them."""

    truth: Any
    names: Sequence[str] | Mapping[Any, str] | None
    keep_boxes: bool


PER_SIDE = tuple(FormatOptions.__annotations__)


class ParsedOptions(NamedTuple):
    """Keywords, sorted by the step that reads them."""

    truth: SourceOptions
    predictions: SourceOptions
    protocol: Protocol | None
    rules: dict[str, Any]
    image_ids: Iterable[Id] | None
    classes: Iterable[Id] | None
    threads: int


def parse_options(given: Mapping[str, Any], declared: Any = EvaluateOptions) -> ParsedOptions:
    """Sort the keywords of any entry point. `declared` is the `TypedDict` of those that it takes."""
    for name in given.keys() - declared.__annotations__.keys() - {"based_on"}:  # which `Protocol.replace` explains
        raise unknown_choice("option", name, declared.__annotations__)
    rules = {
        name: value for name, value in given.items() if name in Protocol.__dataclass_fields__ and name != "geometry"
    }
    # The diagnosis scores the input several times, and an iterator can be read only once.
    options: dict[str, Any] = {
        name: list(value) if isinstance(value, Iterator) else value
        for name, value in given.items()
        if value is not None and name not in rules
    }
    protocol = Protocol.of(options["protocol"]) if "protocol" in options else None
    if "geometry" in options:
        geometry_named(options["geometry"])
    elif protocol is not None and protocol.geometry != Protocol.geometry:
        options["geometry"] = protocol.geometry
    truth = {name: options[name] for name in DataSetOptions.__annotations__ if name in options}
    truth |= {name: options[f"truth_{name}"] for name in PER_SIDE if f"truth_{name}" in options}
    predictions = {name: options[name] for name in SourceOptions.__annotations__ if name in options}
    return ParsedOptions(
        cast(SourceOptions, truth),
        cast(SourceOptions, predictions),
        protocol,
        rules,
        options.get("image_ids"),
        options.get("classes"),
        thread_count(options.get("threads")),
    )


def declarations(declared: Any) -> dict[str, tuple[Any, Option]]:
    """Each option of a `TypedDict`, with its type and the rest of its declaration. A rule's come from `Protocol`."""
    found = {}
    for name, annotation in declared.__annotations__.items():
        kind, option = get_args(annotation)
        if (rule := Protocol.__dataclass_fields__.get(name)) and name in Rules.__annotations__:
            usual = ",".join(map(str, rule.default)) if isinstance(rule.default, tuple) else str(rule.default).lower()
            choices = partial(get_args, rule.type) if get_origin(rule.type) is Literal else None
            option = option._replace(default=option.default or usual, choices=choices)
        found[name] = kind, option
    return found


def option_text(**options: Any) -> str:
    """Options as the command takes them, and then as `evaluate` does.

    >>> print(option_text(box_format="xyxy", class_map=1))
    --box-format xyxy --class-map +1 (box_format='xyxy', class_map=1)
    """
    import shlex

    flags = [f"--{name.replace('_', '-')} {shlex.quote(_typed(name, value))}" for name, value in options.items()]
    return f"{' '.join(flags)} ({', '.join(f'{name}={value!r}' for name, value in options.items())})"


def _typed(option: str, value: Any) -> str:
    if isinstance(value, Mapping):
        return ",".join(f"{key}={'' if target is None else target}" for key, target in value.items())
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    return f"{value:+}" if isinstance(value, int) and value and option.endswith("_map") else str(value)
