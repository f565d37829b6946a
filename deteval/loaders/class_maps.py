"""Which true class each predicted class is, where equal ids do not settle it: the values of `class_map`."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deteval._system.arrays import Indices
from deteval.engine.catalog import Catalog, id_array
from deteval.engine.data import GroundTruth, Predictions
from deteval.exceptions import InputError, excerpt, listing
from deteval.loaders.ids import TABLES, by_rule, class_key, rule_of, whole_number
from deteval.loaders.options import option_text, parse_pairs

RULES = ("id", "name", "position", "position-from-1", *TABLES)
OTHERS = "*"  # the key that stands for every class that a dictionary does not mention


def map_classes(predictions: Predictions, truth: GroundTruth, class_map: Any) -> Indices:
    """The position in the truth of each predicted class, or -1."""
    if isinstance(class_map, str) and "=" in class_map:
        class_map = parse_pairs(class_map)
    elif isinstance(class_map, list | tuple | np.ndarray):
        class_map = {**dict(enumerate(class_map)), OTHERS: None}
    if isinstance(class_map, Mapping):
        return _by_dictionary(predictions, truth, class_map)
    rule = None if class_map is None else rule_of("class_map", class_map, RULES)
    if rule == "name" and not (has_word_names(predictions.classes) and has_word_names(truth.classes)):
        unnamed = truth if has_word_names(predictions.classes) else predictions
        raise InputError(f"class_map is 'name', but there are only class numbers in {unnamed.source}.")
    if rule not in (None, "name"):
        return by_rule(predictions.classes.ids, truth.classes, rule)
    labels = _as_given(predictions.classes, truth)
    if rule is None and has_word_names(predictions.classes) and has_word_names(truth.classes):
        _check_names_agree(predictions, truth, labels)
    return labels


def has_word_names(classes: Catalog) -> bool:
    """Whether the classes have words for names, be it only as their ids. "3" is no name."""
    return (classes.has_names or classes.ids.dtype == object) and any(
        whole_number(label) is None for label in classes.labels()
    )


def _as_given(classes: Catalog, truth: GroundTruth) -> Indices:
    """By name where both sides have one, else by id."""
    labels = truth.classes.locate(classes.ids)
    if has_word_names(classes) and has_word_names(truth.classes):
        find = _Names(truth).find
        names = [None] * len(classes) if classes.names is None else classes.names.tolist()
        for row, (name, label) in enumerate(zip(names, classes.labels(), strict=True)):
            if name is not None or labels[row] < 0:
                labels[row] = find(label, labels[row])
    elif classes.has_names and truth.classes.has_names:  # names that are digits, which need not be the ids
        by_name = Catalog(np.array(truth.classes.labels(), object)).locate(np.array(classes.labels(), object))
        return by_name if (by_name >= 0).all() else labels
    return labels


class _Names:
    """Finds the truth's classes by name: as written, or else whatever the letter case and the word separators."""

    def __init__(self, truth: GroundTruth) -> None:
        self.truth = truth
        self.exact, self.plain = defaultdict(list), defaultdict(list)
        for position, name in enumerate(truth.classes.labels()):
            self.exact[name].append(position)
            self.plain[class_key(name)].append(position)

    def find(self, name: str, same_id: int = -1) -> int:
        namesakes = self.exact.get(name) or self.plain.get(class_key(name)) or [-1]
        if len(namesakes) > 1 and same_id in namesakes:
            return same_id
        if len(namesakes) > 1:  # Roboflow lists an empty parent class, often with its only child's name
            namesakes = [position for position in namesakes if (self.truth.label == position).any()] or namesakes[:1]
        if len(namesakes) > 1:
            ids = self.truth.classes.ids[namesakes].tolist()
            raise InputError(
                f"{self.truth.source} has several classes named {excerpt(name)}, with ids {listing(ids)}.\n"
                f"Say which is meant, as in {option_text(class_map={name: ids[0]})}."
            )
        return namesakes[0]


def _is_used(predictions: Predictions) -> NDArray[np.bool_]:
    return np.bincount(predictions.label, minlength=len(predictions.classes)) > 0


def _check_names_agree(predictions: Predictions, truth: GroundTruth, labels: Indices) -> None:
    """Where the shared names also share their ids, two names for one id may well be one class."""
    by_id = truth.classes.locate(predictions.classes.ids)
    is_found = labels >= 0
    is_renamed = ~is_found & (by_id >= 0) & ~np.isin(by_id, labels)
    if not is_renamed.any() or (by_id != labels)[is_found].any():
        return
    is_renamed &= _is_used(predictions) & np.isin(by_id, truth.label)
    if len(rows := np.flatnonzero(is_renamed)):
        row = rows[0]
        raise InputError(
            f"Class {excerpt(predictions.classes.ids[row])} is {excerpt(predictions.classes.labels()[row])} in "
            f"{predictions.source} but {excerpt(truth.classes.labels()[by_id[row]])} in {truth.source}.\n"
            f"If equal ids are one class, pass {option_text(class_map='id')}; if not, {option_text(class_map='name')}."
        )


def _by_dictionary(predictions: Predictions, truth: GroundTruth, class_map: Mapping[Any, Any]) -> Indices:
    classes = predictions.classes
    targets = _targets(truth, class_map)
    others = targets.pop(OTHERS, None)
    by_plain_name = {class_key(key): target for key, target in targets.items() if whole_number(key) is None}
    mapped = [
        targets.get(str(id_), targets.get(name, by_plain_name.get(class_key(name), others)))
        for id_, name in zip(classes.ids.tolist(), classes.labels(), strict=True)
    ]
    is_left = np.array([target is None for target in mapped], bool)
    labels = np.array([-1 if target is None else target for target in mapped], np.int32)
    if (
        class_map
        and len(classes)
        and is_left.all()
        and has_word_names(Catalog(id_array(targets)))
        and not has_word_names(classes)
    ):
        raise InputError(
            f"class_map goes from predicted class to true class, and its keys are names ({listing(targets)}), but "
            f"{predictions.source} has only class numbers ({listing(classes.ids)})."
        )
    labels[is_left] = _as_given(classes.take(is_left), truth)
    _check_spelling(truth, class_map, targets, labels)
    is_clash = is_left & (labels >= 0) & np.isin(labels, labels[~is_left]) & _is_used(predictions)
    if is_clash.any() and not (has_word_names(classes) and has_word_names(truth.classes)):
        id_ = classes.ids[is_clash].tolist()[0]
        raise InputError(
            f"class_map sends another class to the true class {excerpt(id_)}, and does not mention the predicted class "
            f"{excerpt(id_)}.\nAdd {id_}={id_} ({id_!r}: {id_!r}) to merge the two, or *= ('*': None) to leave out "
            "every class that is not mentioned."
        )
    return labels


def _check_spelling(truth: GroundTruth, class_map: Mapping[Any, Any], targets: dict[str, int], labels: Indices) -> None:
    """A name that the truth lacks is a slip if it is nearly that of a class which nothing else leads to."""
    lost = [(key, name) for key, name in class_map.items() if targets.get(str(key), 0) < 0 and isinstance(name, str)]
    if not lost:
        return
    from difflib import get_close_matches

    unreached = truth.classes.take(np.setdiff1d(truth.label, [*labels, *targets.values()])).labels()
    for key, name in lost:
        if whole_number(name) is None and (alike := get_close_matches(name, unreached, 1, cutoff=0.8)):
            raise InputError(
                f"class_map sends {excerpt(key)} to {excerpt(name)}, which {truth.source} does not have. Write "
                f"{excerpt(alike[0])} if that is meant, or {key}= ({key!r}: None) to leave the class out."
            )


def _targets(truth: GroundTruth, class_map: Mapping[Any, Any]) -> dict[str, int]:
    """Each key's position in the truth. A detector may know more classes than the truth does, which are -1."""
    names = _Names(truth)
    by_id = truth.classes.locate(id_array(map(str, class_map.values()))).tolist()
    targets = {
        str(key): -1 if target in (None, "") else position if position >= 0 else names.find(str(target))
        for (key, target), position in zip(class_map.items(), by_id, strict=True)
    }
    wanted = [target for target in class_map.values() if target not in (None, "")]
    if wanted and max(targets.values()) < 0:
        raise InputError(
            f"class_map goes from predicted class to true class, but {truth.source} has none of {listing(wanted)}, by "
            f"id or by name. It has {listing(truth.classes.labels()) or 'none'}."
        )
    return targets
