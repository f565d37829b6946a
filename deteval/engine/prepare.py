"""Before matching: choose the protocol, apply the class hierarchy, and narrow the inputs to what is scored."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deteval._system.arrays import Indices, concat_ranges
from deteval._system.files import PathLike
from deteval.engine.catalog import Catalog, Id, id_array
from deteval.engine.data import ABSENT, GroundTruth, ImageLabels, Inputs, Predictions
from deteval.engine.protocol import PROTOCOLS, Protocol
from deteval.engine.requirements import check_truth_fits
from deteval.exceptions import InputError, listing
from deteval.notes import Note


def protocol_for(truth: GroundTruth, protocol: Protocol | PathLike | None, rules: Mapping[str, Any]) -> Protocol:
    """The protocol that was asked for, or else the ground truth's own, with `rules` changed."""
    chosen = Protocol.of(truth.default_protocol if protocol is None else protocol)
    if truth.image_labels is None and chosen == PROTOCOLS[chosen.based_on]:
        chosen = chosen.replace(**chosen.preset.without_image_labels)
    own = {"geometry": truth.geometry.name, "keypoint_sigmas": chosen.keypoint_sigmas or truth.keypoint_sigmas}
    own = {rule: value for rule, value in own.items() if value != getattr(chosen, rule)}  # `replace` checks every rule
    chosen = chosen.replace(**{**(truth.default_rules if protocol is None else {}), **own, **rules})
    check_truth_fits(truth, chosen)
    return chosen


def prepare(
    truth: GroundTruth,
    predictions: Predictions,
    protocol: Protocol,
    images: Iterable[Id] | None = None,
    classes: Iterable[Id] | None = None,
) -> Inputs:
    """Joined inputs as the protocol scores them, narrowed to some images and classes, each given by id or name."""
    truth = with_ancestors(truth) if protocol.hierarchy else truth  # before any child class is left out
    whole = truth, predictions
    facts: dict[str, Any] = {}
    if images is not None:
        chosen = truth.images.take(truth.images.select(images, "image"))
        facts |= {"images": len(chosen), "all_images": len(truth.images)}
        truth, predictions = truth.on_images(chosen), predictions.on_images(chosen)
    if classes is not None:
        labels = truth.classes.select(classes, "class")
        chosen = truth.classes.take(labels)
        facts |= {"classes": chosen.labels(), "all_classes": len(truth.classes)}
        truth = truth.of_classes(chosen)
        if protocol.cap_scope == "image" and not protocol.class_agnostic:
            # The other classes stay, unscored, since their detections count towards their image's maximum.
            others = np.setdiff1d(np.arange(len(predictions.classes)), labels)
            chosen = predictions.classes.take(np.concatenate([labels, others]))
        predictions = predictions.of_classes(chosen)
    if facts:
        truth = replace(truth.narrowed_from(whole[0], "not chosen"), notes=(*truth.notes, Note("subset", **facts)))
        predictions = predictions.narrowed_from(whole[1], "not chosen")
    return Inputs(truth, predictions)


def with_ancestors(truth: GroundTruth) -> GroundTruth:
    """Apply Open Images' class hierarchy: a cat is also an animal, and an image with no animal has no cat.

    Objects and positive labels are copied up to every ancestor, and negative labels down to every descendant.
    """
    if not truth.hierarchy:
        return truth
    upward = _reachable(((child, parent) for parent, child in truth.hierarchy), truth.classes)
    labels = truth.image_labels
    if labels is not None:
        is_absent = labels.state == ABSENT
        down_rows, down_labels = _copies(labels.label, _reachable(truth.hierarchy, truth.classes), is_absent)
        up_rows, up_labels = _copies(labels.label, upward, ~is_absent)
        rows = np.concatenate([np.arange(len(is_absent)), down_rows, up_rows])
        label = np.concatenate([labels.label, down_labels, up_labels])
        labels = ImageLabels(labels.image[rows], label, labels.state[rows])
    truth = replace(truth, image_labels=labels, hierarchy=())

    rows, label = _copies(truth.label, upward, np.ones(len(truth), bool))
    expanded = truth.take(np.concatenate([np.arange(len(truth)), rows]), label=np.concatenate([truth.label, label]))
    fingerprints = expanded.fingerprints()
    if len(rows) and np.isin(fingerprints[len(truth) :], fingerprints[: len(truth)]).all():
        note = Note("already-expanded", source=truth.source)
        return replace(truth, notes=(*truth.notes, note))
    return expanded.narrowed_from(truth, "")


def _reachable(links: Iterable[tuple[Id, Id]], classes: Catalog) -> dict[int, set[int]]:
    """For each class, those that the links lead to in any number of steps, even through unlisted classes."""
    direct = defaultdict(set)
    for start, end in links:
        direct[start].add(end)
    reached: dict[Id, set[Id]] = {}
    try:
        for id_ in TopologicalSorter(direct).static_order():
            reached[id_] = direct[id_].union(*(reached[end] for end in direct[id_]))
    except CycleError as error:
        raise InputError(f"The class hierarchy runs in a circle: {listing(error.args[1])}. Remove one link.") from None
    label = dict(zip(reached, classes.locate(id_array(reached)).tolist(), strict=True))
    return {label[id_]: {label[end] for end in ends} - {-1} for id_, ends in reached.items()}


def _copies(
    labels: Indices, targets: dict[int, set[int]], wanted: NDArray[np.bool_]
) -> tuple[NDArray[np.intp], Indices]:
    """The row and the new label of each copy: one of each wanted row for each target of its label."""
    lists = [sorted(targets.get(label, ())) for label in range(labels.max(initial=-1) + 1)]
    lengths = np.array([len(each) for each in lists], np.int64)
    counts = lengths[labels] * wanted
    rows = np.arange(len(labels)).repeat(counts)

    flat = np.array([target for each in lists for target in each], np.int32)
    return rows, flat[concat_ranges((lengths.cumsum() - lengths)[labels], counts)]
