from dataclasses import replace

import numpy as np
import pytest

from deteval import InputError, load_truth
from deteval.engine.data import ABSENT, PRESENT, ImageLabels
from deteval.engine.prepare import with_ancestors
from tests.support import note_codes

ANIMAL, MAMMAL, FLIER, BAT, CAT = range(5)
LINKS = (ANIMAL, MAMMAL), (ANIMAL, FLIER), (MAMMAL, BAT), (FLIER, BAT), (MAMMAL, CAT)


def truth_of(labels, links=LINKS, classes=range(5)):
    document = {
        "images": [{"id": 0}, {"id": 1}],
        "categories": [{"id": label} for label in classes],
        "annotations": [{"image_id": 0, "category_id": label, "bbox": [0, 0, 9, 9]} for label in labels],
    }
    return replace(load_truth(document), hierarchy=links)


def class_ids(truth):
    return sorted(truth.classes.ids[truth.label].tolist())


def test_an_ancestor_reached_by_two_paths_gets_one_copy():
    assert class_ids(with_ancestors(truth_of([BAT]))) == [ANIMAL, MAMMAL, FLIER, BAT]


def test_a_class_that_the_truth_does_not_list_still_links_its_neighbours():
    assert class_ids(with_ancestors(truth_of([CAT], classes=[ANIMAL, CAT]))) == [ANIMAL, CAT]


def test_positive_labels_go_up_and_negative_labels_go_down():
    given = ImageLabels(np.int32([0, 1]), np.int32([MAMMAL, MAMMAL]), np.uint8([PRESENT, ABSENT]))
    labels = with_ancestors(replace(truth_of([]), image_labels=given)).image_labels
    expected = [(0, ANIMAL, PRESENT), (0, MAMMAL, PRESENT), (1, MAMMAL, ABSENT), (1, BAT, ABSENT), (1, CAT, ABSENT)]
    assert sorted(zip(*labels, strict=True)) == expected


def test_an_expanded_file_is_not_expanded_again():
    truth = with_ancestors(truth_of([CAT, MAMMAL, ANIMAL]))
    assert class_ids(truth) == [ANIMAL, MAMMAL, CAT]
    assert "already-expanded" in note_codes(truth)


def test_a_circle_is_refused():
    with pytest.raises(InputError, match="runs in a circle"):
        with_ancestors(truth_of([CAT], links=(*LINKS, (CAT, ANIMAL))))
