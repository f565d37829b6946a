"""What each kind of error costs: the mAP that fixing only that kind would gain.

This is TIDE (Bolya, Foley, Hays and Hoffman, 2020). Each fix is one cell of a match table of its own, so all of them
are ranked once and traced like any other curves.
"""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deteval._system.arrays import Bools, Floats, Indices
from deteval.analysis.outcomes import SAME_PLACE, Nearest, Outcomes, Partners, box_columns
from deteval.binary.samples import number_in
from deteval.engine.curves import Curves
from deteval.engine.matches import DetectionRows, Matches
from deteval.engine.matching import measure_pairs
from deteval.engine.result import Result
from deteval.engine.subsets import Subset
from deteval.output.display import WEAKEST_CLASSES, Displayable, weakest_classes
from deteval.output.table import Table, plain, shown

KINDS = ("class", "location", "both", "duplicate", "background", "missed")
TOTALS = ("false positives", "false negatives")
CLASS, LOCATION, BOTH, DUPLICATE, BACKGROUND, MISSED, FALSE_POSITIVES, FALSE_NEGATIVES, NO_FIX = range(9)

HIT, IGNORED = MISSED, MISSED + 1  # what a detection is, if it is not of the first five kinds
COPIES = IGNORED + 1  # the states from here on are those of the copies of fixed detections, by their kind
MEANINGS = (
    "on an object of another class",
    "near an object of its class, but not near enough",
    "near an object of another class",
    "on an object that was already found",
    "near no object",
    "an object that no class or location fix would find",
    "the first five together",
    "every object that was not found",
)


@dataclass(frozen=True, eq=False)
class Errors:
    """What each detection is, and which objects a fix would find."""

    states: NDArray[np.uint8]  # (N,) a false positive's kind, HIT or IGNORED
    near: Nearest  # of the detections that are not hits
    kinds: NDArray[np.uint8]  # of the same
    fixable: NDArray[np.intp]  # positions among them: the best detection of each lost object that a fix would find
    missed: NDArray[np.intp]  # the other lost objects

    @property
    def rows(self) -> Indices:
        return self.near.rows

    @cached_property
    def objects(self) -> Indices:
        """The object that explains each of `rows`, or -1."""
        return _explained(self.near, self.kinds, slice(None))[0]

    @cached_property
    def overlaps(self) -> Floats:
        """The overlap with that object, or on the background with the nearest."""
        return _explained(self.near, self.kinds, slice(None))[1]


def _explained(near: Nearest, kinds: NDArray[np.uint8], places: NDArray[np.intp] | slice) -> tuple[Indices, Floats]:
    """The object that explains each of some errors, or -1, and the overlap with it."""
    is_own, has_object = np.isin(kinds[places], (LOCATION, DUPLICATE)), kinds[places] != BACKGROUND
    objects = np.where(is_own, near.own[places], near.other[places])
    overlaps = np.where(is_own, near.own_overlap[places], near.other_overlap[places])
    return np.where(has_object, objects, -1), np.where(
        has_object, overlaps, np.maximum(overlaps, near.own_overlap[places])
    )


@dataclass(frozen=True, repr=False, kw_only=True)
class ErrorBreakdown(Displayable):
    """The kinds are "class", "location", "both", "duplicate", "background" and "missed".

    Attributes:
        mean_ap: The mAP at `iou`, which the costs are measured from.
        costs: The mAP that each kind costs, and that all "false positives" and all "false negatives" cost.
            They do not add up, since fixing one kind changes what the others cost.
        counts: How many there are of each.
        per_class: Each class's AP and the costs to it. A wrong class costs the class that was predicted a false
            positive, and the true class a hit.
        per_class_counts: The counts by class; false positives belong to the class that was predicted.
    """

    iou: float
    background_iou: float
    mean_ap: float
    costs: dict[str, float]
    counts: dict[str, int]
    per_class: Table
    per_class_counts: Table
    outcomes: Outcomes = field(compare=False)
    errors: Errors = field(compare=False)

    @property
    def table(self) -> Table:
        """`costs` and `counts`, with a row for each kind."""
        return Table({"kind": self.costs, "cost": self.costs.values(), "count": self.counts.values()})

    @cached_property
    def mistakes(self) -> Table:
        """A row for each false positive, best score first, then for each missed object.

        `detection_row` and `object_row` are rows of `result.inputs`, or -1. A false positive's object is the one
        that explains it.
        """
        (truth, predictions), errors = self.outcomes.result.inputs, self.errors
        wrong = np.flatnonzero(self.outcomes.false_positive[errors.rows])
        wrong = wrong[np.argsort(-predictions.score[errors.rows[wrong]], kind="stable")]
        rows, objects = errors.rows[wrong], np.concatenate([errors.objects[wrong], errors.missed])
        of_missed = box_columns(truth, errors.missed)

        def padded(values: NDArray[Any], filler: Any) -> NDArray[Any]:
            return np.concatenate([values, np.full(len(errors.missed), filler)])

        return Table(
            {
                "kind": np.array(KINDS, object)[padded(errors.kinds[wrong], MISSED)],
                **{name: np.r_[column, of_missed[name]] for name, column in box_columns(predictions, rows).items()},
                "score": padded(predictions.score[rows], np.nan),
                "true_class": np.append(box_columns(truth, np.arange(len(truth)))["class"], [None])[objects],
                "overlap": padded(errors.overlaps[wrong], np.nan),
                "record": padded(predictions.record_numbers()[rows], None),
                "object_record": np.append(truth.record_numbers(), [None])[objects],
                "detection_row": padded(rows, -1),
                "object_row": objects,
            }
        )

    def to_dict(self) -> dict[str, Any]:
        numbers = {name: getattr(self, name) for name in ("iou", "background_iou", "mean_ap", "costs", "counts")}
        tables = {"per_class": self.per_class.to_records(), "per_class_counts": self.per_class_counts.to_records()}
        return dict(plain(numbers)) | tables

    def _parts(self) -> list[str | Table]:
        title = f"mAP at {self.outcomes.setting} is {shown(self.mean_ap)}. Fixing one kind of error would add:"
        classes = Table({name: self.per_class[name] for name in ("id", "name", "AP", *KINDS)})
        parts: list[str | Table] = [title, Table(self.table.columns | {"meaning": MEANINGS})]
        if len(classes) <= WEAKEST_CLASSES:
            return [*parts, classes]
        return [*parts, f"The weakest of {len(classes):,} classes:", weakest_classes(classes)]


def error_breakdown(result: Result, *, iou: float | None = None, background_iou: float | None = None) -> ErrorBreakdown:
    """Sort a result's errors into the six kinds of TIDE, and find the mAP that each costs.

    Args:
        result: What `evaluate` or `Evaluator.compute` returned.
        iou: The IoU threshold: by default 0.5, or else the protocol's first. One that was not scored is matched now.
        background_iou: A detection that overlaps no object by more is on the background. By default 0.1, or a fifth of
            `iou` if that is less.

    Returns:
        The count and the cost of each kind, overall and for each class.

    Raises:
        InputError: The result has no boxes, as from an `Evaluator` without `keep_boxes`.

    >>> import deteval
    >>> result = deteval.evaluate("fixtures/example/truth.json", "fixtures/example/predictions.json")
    >>> round(error_breakdown(result).costs["missed"], 3)
    0.126
    """
    outcomes = Outcomes(result, iou, None)
    floor = min(0.1, outcomes.iou / 5) if background_iou is None else background_iou
    errors = _sort_errors(outcomes, number_in("background_iou", floor, 0, outcomes.iou))
    matches, classes = outcomes.matches, outcomes.classes
    curves = Curves.of(_fixed(outcomes, errors), outcomes.threads)
    cap, has_objects = curves.protocol.cap, curves.objects[:, NO_FIX] > 0

    counts = np.bincount(matches.label * NO_FIX + errors.states, minlength=matches.label_count * NO_FIX)
    counts = counts.reshape(-1, NO_FIX)[: len(classes)]
    counts[:, FALSE_POSITIVES] = counts[:, :MISSED].sum(axis=1)
    counts[:, [MISSED, FALSE_NEGATIVES]] = (curves.objects[:, [NO_FIX]] - curves.objects)[:, [MISSED, FALSE_NEGATIVES]]

    # A class that a fix leaves with no objects scores 0 if it has false positives, and otherwise leaves the mean.
    ap = np.where(curves.objects > 0, curves.average_precision(cap)[..., 0], 0)
    ap[~has_objects[:, None] | (curves.objects + counts[:, [FALSE_POSITIVES]] == 0)] = np.nan
    with np.errstate(invalid="ignore"):
        means = np.nansum(ap, axis=0) / (ap == ap).sum(axis=0)
    names = (*KINDS, *TOTALS)
    identity: dict[str, Any] = {"id": classes.ids, "name": classes.labels()}
    return ErrorBreakdown(
        iou=outcomes.iou,
        background_iou=float(floor),
        mean_ap=float(means[NO_FIX]),
        costs=dict(zip(names, (means - means[NO_FIX]).tolist(), strict=False)),
        counts=dict(zip(names, counts.sum(axis=0).tolist(), strict=True)),
        per_class=Table({**identity, "AP": ap[:, NO_FIX], **dict(zip(names, ap.T - ap[:, NO_FIX], strict=False))}),
        per_class_counts=Table({**identity, **dict(zip(names, counts.T, strict=True))}),
        outcomes=outcomes,
        errors=errors,
    )


def _sort_errors(outcomes: Outcomes, floor: float) -> Errors:
    """An ignored detection is no error, but it is sorted too, since a fix may turn it into a hit."""
    matches = outcomes.matches
    asking = ~outcomes.hit & (matches.detections.rank < matches.protocol.cap)
    near = outcomes.nearest(asking, outcomes.is_counted)
    on_own, near_other = near.own_overlap >= floor, near.other_overlap > floor
    if matches.protocol.geometry_type.measures_distance:
        under = outcomes.nearest(asking, outcomes.is_counted, as_boxes=True)
        on_own |= _placed_by_box(outcomes, near.rows, near.of_own, under.of_own, ~on_own)
        near_other |= _placed_by_box(outcomes, near.rows, near.of_other, under.of_other, ~near_other)
    own, other = near.own_overlap, near.other_overlap
    on_other = outcomes.reaches(other)
    if matches.protocol.hierarchy:
        on_other &= other != own  # the same box, under an ancestor's name
    kinds = np.full(len(own), BACKGROUND, np.uint8)
    tests = (BOTH, near_other), (DUPLICATE, on_own), (CLASS, on_other), (LOCATION, on_own & (own <= outcomes.iou))
    for kind, applies in tests:  # the last that applies wins; a masked assignment would mispredict
        kinds += applies * (np.uint8(kind) - kinds)
    states = np.full(len(matches), IGNORED, np.uint8)
    states[near.rows] = kinds
    states[~outcomes.false_positive] = IGNORED
    states[outcomes.hit] = HIT

    is_missed, claims = outcomes.is_lost, np.flatnonzero(kinds <= LOCATION)
    objects = _explained(near, kinds, claims)[0]
    claims, objects = claims[is_missed[objects]], objects[is_missed[objects]]
    order = np.lexsort((-matches.detections.score[near.rows[claims]], objects))
    fixable = claims[order[np.diff(objects[order], prepend=-1) != 0]]
    is_missed[objects] = False
    return Errors(states, near, kinds, fixable, np.flatnonzero(is_missed))


def _placed_by_box(outcomes: Outcomes, rows: Indices, near: Partners, under: Partners, is_far: Bools) -> Bools:
    """Which far poses lie on an object all the same, as a mirrored one does. That object becomes their nearest.

    `near` and `under` are each the objects and the overlaps, by OKS and by the boxes.
    """
    (objects, overlaps), (box_objects, box_overlaps) = near, under
    is_placed: Bools = is_far & (box_overlaps >= SAME_PLACE)
    objects[is_placed] = box_objects[is_placed]
    overlaps[is_placed] = measure_pairs(*outcomes.result.inputs, outcomes.protocol, rows[is_placed], objects[is_placed])
    return is_placed


def _with_copies(rows: NDArray[Any], column: NDArray[Any], copies: NDArray[Any]) -> NDArray[Any]:
    return np.insert(column, rows, copies)


def _fixed(outcomes: Outcomes, errors: Errors) -> Matches:
    """The match table with a subset for each fix. A fixed detection gets a copy that is right under that fix only."""
    matches, detections = outcomes.matches, outcomes.matches.detections
    rows, objects = errors.rows[errors.fixable], _explained(errors.near, errors.kinds, errors.fixable)[0]
    hit, ignored = np.zeros((2, NO_FIX + 1, COPIES + LOCATION + 1), bool)  # under each fix, for each state
    for kind in range(MISSED):
        ignored[[kind, FALSE_POSITIVES], kind] = True
    hit[:, HIT] = ignored[:, IGNORED] = ignored[:, COPIES:] = True
    for kind in CLASS, LOCATION:
        hit[kind, COPIES + kind], ignored[kind, COPIES + kind] = True, False

    counted = [outcomes.is_counted] * (NO_FIX + 1)
    counted[FALSE_NEGATIVES], counted[MISSED] = outcomes.is_counted & ~outcomes.is_lost, outcomes.is_counted.copy()
    counted[MISSED][errors.missed] = False

    # Each copy stands beside its original, and so takes its place among tied scores.
    copies = DetectionRows._make(column[rows] for column in detections)
    copies = copies if matches.protocol.class_agnostic else copies._replace(label=matches.objects.label[objects])
    return Matches.from_outcomes(
        list(hit),
        list(ignored),
        counted,
        np.insert(errors.states, rows, errors.kinds[errors.fixable] + np.uint8(COPIES)),
        protocol=outcomes.protocol,
        subsets=tuple(map(Subset, (*KINDS, *TOTALS, "no fix"))),
        images=matches.images,
        classes_in_truth=matches.classes_in_truth,
        all_classes=matches.all_classes,
        detections=DetectionRows._make(map(partial(_with_copies, rows), detections, copies)),
        objects=matches.objects,
    )
