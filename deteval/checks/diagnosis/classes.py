"""Other ways to read the classes, judged by the detections that lie on an object."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from deteval._system.arrays import Indices
from deteval.checks.diagnosis.sample import MIN_SHARE, Sample, bits_beyond_share, share_of
from deteval.engine.catalog import Catalog, Id
from deteval.engine.data import GroundTruth, Predictions
from deteval.loaders.class_maps import OTHERS, has_word_names
from deteval.loaders.ids import FIRST_POSITIONS, TABLES, by_rule, whole_number
from deteval.loaders.join import BY_NAME

MIN_TO_DISMISS = 30  # detections on an object
CAUSES = {
    "position": "are numbered by position, from 0, and not by the truth's ids",
    "position-from-1": "are numbered by position, from 1, and not by the truth's ids",
    "coco-80-to-91": "are numbered 0 to 79, where the truth has COCO's ids from 1 to 90",
    "coco-91-to-80": "have COCO's ids from 1 to 90, where the truth is numbered 0 to 79",
}


class Renumbering(NamedTuple):
    class_map: Any
    bits: float  # the evidence for it, against the given classes and against chance
    may_stop: bool
    is_flawless: bool  # it names every detection's object rightly, and leaves no class unknown where some were

    @property
    def cause(self) -> str:
        if isinstance(self.class_map, dict):
            return (
                "The predicted classes follow another list than the truth's. The map below is inferred from the "
                "objects that they lie on, and may lack rare classes."
            )
        if isinstance(self.class_map, int):
            side = "below" if self.class_map > 0 else "above"
            return f"The predicted class ids are {abs(self.class_map)} {side} the truth's."
        return f"The predicted classes {CAUSES[self.class_map]}."


class Pairs(NamedTuple):
    """The classes of the detections that lie on an object, and of those objects."""

    predicted: Indices
    actual: Indices
    is_used: NDArray[np.bool_]  # for each predicted class: whether anything at all was predicted as it
    has_objects: NDArray[np.bool_]  # likewise, in the truth
    known: int  # the classes before this position are the truth's

    def agreed(self, labels: Indices) -> int:
        return int(np.count_nonzero(labels[self.predicted] == self.actual))

    def explain_unknown(self, labels: Indices) -> bool:
        """Whether some predicted classes are unknown as given, and none is with these labels."""
        return bool(self.is_used[self.known :].any() and (labels[self.is_used] >= 0).all())

    def bits_for(self, labels: Indices, fitted: int) -> float:
        """The evidence for these labels, from the pairs that they change. `fitted` pairs are no evidence."""
        is_changed = labels[self.predicted] != self.predicted
        predicted, actual = self.predicted[is_changed], self.actual[is_changed]
        agreed, as_given = (
            int((labels[predicted] == actual).sum()),
            share_of(int((predicted == actual).sum()), len(predicted)),
        )
        if not fitted and self.explain_unknown(labels):
            return bits_beyond_share(agreed, len(predicted), as_given, least_odds_ratio=2)
        bits = bits_beyond_share(agreed - fitted, len(predicted), as_given)
        # A poor classifier may gain from a map too, but only up to chance. With one true class, chance is certainty.
        fills_a_gap = not self.has_objects[predicted].any() and agreed >= 0.9 * np.count_nonzero(labels[predicted] >= 0)
        if fills_a_gap and ((labels[self.is_used] >= 0).all() or self.has_objects.sum() == 1):
            return bits
        by_chance = np.append(np.bincount(self.actual, minlength=self.known), 0)[labels[predicted]].sum() / len(
            self.actual
        )
        return min(
            bits,
            bits_beyond_share(agreed - fitted, len(predicted), share_of(by_chance, len(predicted)), least_odds_ratio=2),
        )


def is_worth_a_vote(sample: Sample, truth: GroundTruth, predictions: Predictions) -> bool:
    """Whether a larger sample could find a class map: detections lie on objects, and do not plainly name them."""
    predicted, actual = sample.paired_labels
    if 2 * len(predicted) < MIN_SHARE * len(sample):
        return False
    is_plain = 2 * np.count_nonzero(predicted == actual) > len(predicted) >= MIN_TO_DISMISS
    return not is_plain or best_renumbering(sample, truth, predictions) is not None


def best_renumbering(sample: Sample, truth: GroundTruth, predictions: Predictions) -> Renumbering | None:
    """The class map under which most detections name the object that they lie on, if it beats the given classes."""
    predicted, actual = sample.paired_labels
    if len(predicted) < MIN_SHARE * len(sample) or (predicted == actual).all():
        return None
    own = np.arange(len(predictions.classes), dtype=np.int32)
    is_used, has_objects = (np.bincount(side.label, minlength=len(own)) > 0 for side in (predictions, truth))
    pairs = Pairs(predicted, actual, is_used, has_objects, len(truth.classes))
    votes = Counter(zip(predicted.tolist(), actual.tolist(), strict=True)).most_common()

    rules = [] if BY_NAME in predictions.applied_options else _rules(predictions.classes, truth.classes, votes)
    interpretations = [(None, own), *((rule, by_rule(predictions.classes.ids, truth.classes, rule)) for rule in rules)]
    rule, labels = max(
        interpretations, key=lambda each: (pairs.agreed(each[1]), np.count_nonzero(each[1][is_used] >= 0))
    )
    # A detector that knows more classes than the truth may call the truth's one class by any of them.
    may_stop = bool(has_objects.sum() > 1 or is_used.sum() == 1)

    learned = _learned(votes, predicted, len(own), len(truth.classes))
    fitted = int(np.count_nonzero((learned >= 0) & (learned != own)))  # each entry fits one vote by construction
    if pairs.agreed(learned) - fitted > 1.1 * pairs.agreed(labels):
        is_decisive = pairs.agreed(learned) >= max(2 * pairs.agreed(own), len(predicted) / 2)
        # A class that the ground truth lacks, on the objects of one that nothing is predicted as, is its synonym.
        is_moved = is_used & (learned >= 0) & (learned != own)
        is_decisive |= not (is_moved[: len(truth.classes)].any() or is_used[learned[is_moved]].any())
        class_map = _as_dictionary(learned, is_used, truth, predictions)
        return Renumbering(class_map, pairs.bits_for(learned, fitted), may_stop and is_decisive, is_flawless=False)
    if rule is None:
        return None
    is_flawless = pairs.explain_unknown(labels) and pairs.agreed(labels) == len(predicted)
    return Renumbering(rule, pairs.bits_for(labels, 0), may_stop, is_flawless)


def _rules(classes: Catalog, true: Catalog, votes: list[tuple[tuple[int, int], int]]) -> Iterator[str | int]:
    """The usual rules, and the offset that the commonest pair suggests. Of equals, the first is named."""
    yield from (1, -1)
    yield from (*FIRST_POSITIONS, *TABLES)
    (predicted, actual), _ = votes[0]
    ours, theirs = whole_number(classes.ids[predicted]), whole_number(true.ids[actual])
    if ours is not None and theirs is not None and len({pair[1] for pair, _ in votes}) > 1:
        yield theirs - ours


def _learned(votes: list[tuple[tuple[int, int], int]], predicted: Indices, count: int, known: int) -> Indices:
    """For each predicted class the true class that most of its detections lie on, one to one; else -1."""
    labels, totals, taken = np.full(count, -1, np.int32), np.bincount(predicted), set()
    for (ours, theirs), times in votes:
        if 2 * times > totals[ours] and theirs not in taken:
            labels[ours] = theirs
            taken.add(theirs)
    own = np.arange(count)
    if 2 * np.count_nonzero(labels == own) > len(taken):  # most classes stay as they are, and so do the unseen ones
        labels = np.where((labels < 0) & (own < known) & ~np.isin(own, labels), own, labels).astype(np.int32)
    return labels


def _as_dictionary(
    labels: Indices, is_used: NDArray[np.bool_], truth: GroundTruth, predictions: Predictions
) -> dict[Any, Any]:
    keys = (
        _spellings(predictions.classes) if BY_NAME in predictions.applied_options else predictions.classes.ids.tolist()
    )
    targets = [*_spellings(truth.classes), None]
    is_changed = labels != np.arange(len(labels))
    if 2 * np.count_nonzero(is_changed & is_used) <= np.count_nonzero(is_used):
        return {keys[row]: targets[labels[row]] for row in np.flatnonzero(is_changed & is_used)}
    class_map: dict[Any, Any] = {keys[row]: targets[labels[row]] for row in np.flatnonzero(labels >= 0)}
    return class_map if (labels[is_used] >= 0).all() else class_map | {OTHERS: None}


def _spellings(classes: Catalog) -> list[Id]:
    """Names, if each is distinct and can be typed in --class-map; else ids."""
    names = classes.labels()
    can_be_typed = len(set(names)) == len(names) and not re.search("[,;=\n]", "".join(names))
    return list(names if has_word_names(classes) and can_be_typed else classes.ids.tolist())
