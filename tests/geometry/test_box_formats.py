import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import deteval
from deteval.engine.catalog import Catalog
from deteval.geometry.boxes import BOX_FORMATS, to_boxes
from deteval.loaders.box_scales import box_scale_of
from tests.support import case

SIZE = np.array([200.0, 100.0])
ONE_BOX = {  # left 20, top 10, right 100, bottom 40; and the axis of each number
    "xywh": ([20, 10, 80, 30], "xyxy"),
    "xyxy": ([20, 10, 100, 40], "xyxy"),
    "cxcywh": ([60, 25, 80, 30], "xyxy"),
    "yxhw": ([10, 20, 30, 80], "yxyx"),
    "yxyx": ([10, 20, 40, 100], "yxyx"),
    "cycxhw": ([25, 60, 30, 80], "yxyx"),
    "xxyy": ([20, 100, 10, 40], "xxyy"),
    "xyhw": ([20, 10, 30, 80], "xyyx"),
}


@pytest.mark.parametrize("name", BOX_FORMATS)
def test_every_format_gives_the_same_box(name):
    numbers, axes = ONE_BOX[name.partition("-")[0]]
    values = np.array([numbers]) / ([SIZE["xy".index(axis)] for axis in axes] if "-" in name else 1)
    assert to_boxes(values, name.upper().replace("ISED", "IZED"), SIZE).corners().tolist() == [[20, 10, 100, 40]]


@given(st.lists(st.floats(-1e9, 1e9), min_size=4, max_size=4), st.sampled_from(["xywh", "xyxy", "cxcywh"]))
def test_the_three_layouts_keep_their_numbers(numbers, name):
    boxes = to_boxes(np.array([numbers]), name)
    assert (boxes.values.tolist(), boxes.layout) == ([numbers], name)


def test_sizes_as_files_give_them():
    sizes = {"width": np.array([640, "320", None, "wide", 0], object), "height": np.full(5, 480)}
    found = Catalog(np.arange(5), None, sizes).image_sizes()
    assert found[:2].tolist() == [[640, 480], [320, 480]]
    assert np.isnan(found[2:]).all()
    with pytest.raises(deteval.InputError, match="not every image has a known width"):
        to_boxes(np.zeros((5, 4)), "xyxy-normalised", found)


@pytest.mark.parametrize(
    ("scale", "corners"),
    [
        (2, [10, 5, 50, 20]),
        ("2, 0.5", [10, 20, 50, 80]),
        ((2, 0.5), [10, 20, 50, 80]),
        ("stretch:400", [40, 40, 200, 160]),
        ("fit:400", [40, 20, 200, 80]),
        ("fit:1333x200", [40, 20, 200, 80]),
        ("Letterbox:400x400", [40, 120, 200, 180]),
    ],
)
def test_a_scale_restores_the_box_in_any_layout(scale, corners):
    boxes = to_boxes(np.array([corners]), "xyxy")
    for each in boxes, to_boxes(boxes.xywh(), "xywh"):
        assert box_scale_of(scale).apply(each, SIZE[None]).corners().tolist() == [[20, 10, 100, 40]]


@pytest.mark.parametrize("scale", [0, -1, "nan", "crop:640", "1,2,3", {}, ""])
def test_a_bad_scale_is_refused(scale):
    with pytest.raises(deteval.InputError, match="Give a positive factor"):
        deteval.evaluate(*case("baseline"), box_scale=scale)


def test_a_misspelt_format_or_option_is_refused():
    with pytest.raises(deteval.InputError, match="Did you mean 'xyxy'"):
        deteval.evaluate(*case("baseline"), box_format="xyxyy")
    with pytest.raises(deteval.InputError, match="Did you mean 'class_map'"):
        deteval.evaluate(*case("baseline"), classmap=1)
