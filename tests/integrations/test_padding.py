"""Without ids, a sampler's repeats count once, and images that are merely alike all count."""

import pytest

from deteval import Evaluator
from deteval.integrations.torch import without_padding


def images_after_gathering(images, ranks):
    """Each image is the size of its object and that of its detection, or 0 for none."""
    dealt = (images * ranks)[: -(-len(images) // ranks) * ranks]
    states = []
    for rank in range(ranks):
        evaluator = Evaluator()
        for sizes in dealt[rank::ranks]:
            wanted, found = ({"boxes": [[0, 0, size, size]] * bool(size), "labels": [1] * bool(size)} for size in sizes)
            evaluator.update([found | {"scores": [0.5] * len(found["labels"])}], [wanted])
        states.append(evaluator.state_dict())
    whole, other = Evaluator(), Evaluator()
    for state in without_padding(states):
        other.load_state_dict(state)
        whole.merge(other)
    return whole.images_seen


@pytest.mark.parametrize("ranks", [2, 3, 8])
@pytest.mark.parametrize("count", [1, 2, 5, 6, 17, 24])
@pytest.mark.parametrize("has_objects", [True, False])
def test_repeats_count_once(ranks, count, has_objects):
    assert images_after_gathering([(size * has_objects, size) for size in range(10, 10 + count)], ranks) == count


@pytest.mark.parametrize(
    "images", [[(9, 9)] * 6, [(0, 0), (5, 5), (6, 6), (7, 7), (0, 0), (0, 0)], [(0, size) for size in range(5, 11)]]
)
def test_images_that_are_alike_all_count(images):
    assert images_after_gathering(images, 3) == 6
