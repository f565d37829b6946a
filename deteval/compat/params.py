"""`Params`, and the protocol and catalogs that it stands for."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
from pycocotools.cocoeval import Params as Defaults

from deteval.engine.protocol import PROTOCOLS, Protocol
from deteval.exceptions import InputError, excerpt, unknown_choice
from deteval.geometry.base import GEOMETRIES
from deteval.geometry.keypoints import COCO_SIGMAS

IOU_TYPES = {geometry.iou_type: name for name, geometry in GEOMETRIES.items() if geometry.iou_type}
POOLED = -1  # the one category when `useCats` is 0

_NAMES = {"iou_thresholds": "iouThrs", "recall_points": "recThrs", "caps": "maxDets", "size_ranges": "areaRng"}
_IMMUTABLE = {int, float, str, np.int64, np.int32, np.str_, np.float64}


class Params(Defaults):  # type: ignore[misc]
    """What to evaluate: the attributes and defaults of pycocotools' `Params`."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """It is copied for every batch, where copying id by id would outlast the evaluation."""
        copied = memo[id(self)] = object.__new__(type(self))
        copied.__dict__.update({name: _copied(value, memo) for name, value in vars(self).items()})
        return copied


def _copied(value: Any, memo: dict[int, Any]) -> Any:
    if type(value) is not list:
        return value if type(value) in _IMMUTABLE else copy.deepcopy(value, memo)
    return value.copy() if _IMMUTABLE.issuperset(map(type, value)) else [_copied(each, memo) for each in value]


@dataclass(frozen=True, eq=False)
class FrozenParams:
    """What a `Params` held at one moment. The lists hold its own values, which label `evalImgs` and `ious`."""

    protocol: Protocol
    image_ids: list[Any]
    category_ids: list[Any]
    area_ranges: list[Any]
    pair_rules: tuple[Any, ...]

    @classmethod
    def of(cls, params: Any, rules: Mapping[str, Any]) -> Self:
        """`rules` are those of the protocol that `Params` has no word for."""
        categories = list(params.catIds) if params.useCats else list(dict.fromkeys(params.catIds))
        pair_rules = cls.pair_rules_of(params)
        return cls(protocol_of(params, rules), list(params.imgIds), categories, list(params.areaRng), pair_rules)

    @staticmethod
    def pair_rules_of(params: Any) -> tuple[Any, ...]:
        """The parameters that one pair's overlaps and matches depend on, in a form that is quick to compare."""
        sigmas = np.asarray(params.kpt_oks_sigmas).tobytes() if params.iouType == "keypoints" else None
        return (
            params.iouType,
            params.useCats,
            max(params.maxDets, default=0),
            np.asarray(params.iouThrs).tobytes(),
            sigmas,
        )

    @cached_property
    def size_by_range(self) -> dict[tuple[Any, ...], int]:
        return {(low, high): size for size, (_, low, high) in enumerate(self.protocol.size_ranges)}

    def is_like(self, other: "FrozenParams") -> bool:
        return (self.protocol, self.image_ids, self.scored_ids) == (other.protocol, other.image_ids, other.scored_ids)

    @property
    def scored_ids(self) -> list[Any]:
        """The categories of `evalImgs`."""
        return [POOLED] if self.protocol.class_agnostic else self.category_ids


def protocol_of(params: Any, rules: Mapping[str, Any]) -> Protocol:
    if params.iouType not in IOU_TYPES and "geometry" not in rules:
        raise unknown_choice("iouType", params.iouType, IOU_TYPES)
    for name in "iouThrs", "recThrs", "maxDets", "areaRng":
        if not len(getattr(params, name)):
            raise InputError(f"params.{name} is empty; give at least one value.")
    grids = [params.iouThrs, params.recThrs, params.kpt_oks_sigmas if params.iouType == "keypoints" else ()]
    return _protocol(
        *(np.asarray(grid, np.float64).tobytes() for grid in grids),
        tuple(params.maxDets),
        tuple(map(tuple, params.areaRng)),
        tuple(params.areaRngLbl),
        not params.useCats,
        tuple({"geometry": IOU_TYPES.get(params.iouType), **rules}.items()),
    )


@lru_cache(maxsize=32)
def _protocol(
    thresholds: bytes, recalls: bytes, sigmas: bytes, caps: Any, areas: Any, labels: Any, pooled: bool, rules: Any
) -> Protocol:
    names = ["all"]  # the engine's name for the first range, whatever it spans
    for position in range(1, len(areas)):
        has_word_names = position < len(labels) and str(labels[position]) not in names
        names.append(str(labels[position]) if has_word_names else f"range {position}")
    changes = dict(rules)
    preset = PROTOCOLS[changes.pop("based_on", "coco")]
    if sigmas:
        constants = tuple(np.frombuffer(sigmas).tolist())
        changes["keypoint_sigmas"] = () if constants == COCO_SIGMAS else constants
    points = tuple(np.frombuffer(recalls).tolist())
    changes = {
        "iou_thresholds": np.frombuffer(thresholds),
        "recall_points": () if points == preset.recall_grid else points,
        "caps": caps,
        "size_ranges": dict(zip(names, areas, strict=True)),
        "class_agnostic": pooled,
    } | changes
    try:
        return preset.replace(**changes)
    except InputError as error:
        message = str(error)
        for own, theirs in _NAMES.items():
            message = message.replace(own, f"params.{theirs}")
        raise InputError(f"These parameters are not supported: {message}") from None


def positions_of(wanted: Sequence[Any], evaluated: Sequence[Any], name: str) -> list[int]:
    """Where each value of a list of `Params` stood when it was evaluated."""
    positions = {value: position for position, value in enumerate(evaluated)}
    for value in wanted:
        if value not in positions:
            raise InputError(f"params.{name} has {excerpt(value)}, which was not evaluated. Call evaluate() again.")
    return list(range(len(wanted))) if list(wanted) == list(evaluated) else [positions[value] for value in wanted]
