import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from scipy import ndimage

from nasoseg.geometry.masks import border, boxes_of, connected_regions

SHAPES = array_shapes(min_dims=3, max_dims=3, max_side=12)


@given(st.integers(0, 999), SHAPES, st.sampled_from([0, 0.05, 0.15, 0.5, 1]), st.sampled_from("CF"))
def test_regions_and_their_order_are_scipys(seed, shape, share, order):
    mask = np.array(np.random.default_rng(seed).random(shape) < share, order=order)
    expected, _ = ndimage.label(mask, np.ones((3, 3, 3)))
    labels, boxes = connected_regions(mask)
    np.testing.assert_array_equal(labels, expected)
    assert boxes == ndimage.find_objects(expected)


def test_values_that_do_not_occur_have_no_box():
    assert boxes_of(np.array([[[0, 7, 0, 7], [0, 0, 0, 3]]])[:, ::-1]) == {
        3: np.s_[0:1, 0:1, 3:4],
        7: np.s_[0:1, 1:2, 1:4],
    }


@given(st.integers(0, 999), array_shapes(max_dims=3, max_side=14), st.integers(1, 3))
def test_the_border_is_what_erosion_takes(seed, shape, width_px):
    mask = np.random.default_rng(seed).random(shape) < 0.95
    np.testing.assert_array_equal(border(mask, width_px), mask & ~ndimage.binary_erosion(mask, iterations=width_px))
