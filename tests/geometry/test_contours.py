import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from nasoseg.geometry.contours import fill_outlines, fill_polygons, trace_polygons
from tests.support.polygons import AWKWARD, inside, planes


def judge(polygons, shape):
    centres = np.indices(shape).reshape(2, -1).T
    return sum(inside(polygon, centres).astype(int) for polygon in polygons).reshape(shape)


def check_tracing(plane):
    polygons = trace_polygons(plane)
    # Each voxel is in one polygon or none, so readers that unite contours agree with those that fill even-odd.
    assert np.array_equal(judge(polygons, plane.shape), plane)
    assert np.array_equal(fill_polygons(polygons, plane.shape), plane)
    assert len(polygons) == ndimage.label(plane)[1]
    for polygon in polygons:
        steps = np.roll(polygon, -1, axis=0) - polygon
        assert (polygon % 1 == 0.5).all()
        assert (np.count_nonzero(steps, axis=1) == 1).all()
        assert ((steps * np.roll(steps, 1, axis=0)).sum(axis=1) == 0).all(), "every point is a right-angled corner"


@pytest.mark.parametrize("figure", AWKWARD)
def test_awkward_figures_come_back_exactly(figure):
    check_tracing(AWKWARD[figure])


@settings(max_examples=150)
@given(planes((11, 14)))
def test_random_planes_come_back_exactly(plane):
    check_tracing(plane)


def test_a_single_voxel_is_a_square_and_an_empty_plane_has_no_polygon():
    plane = np.zeros((5, 9), bool)
    assert trace_polygons(plane) == []
    plane[2, 7] = True
    (square,) = trace_polygons(plane)
    assert sorted(square.tolist()) == [[1.5, 6.5], [1.5, 7.5], [2.5, 6.5], [2.5, 7.5]]


@given(st.integers(0, 2**32))
def test_any_polygons_fill_even_odd_even_past_the_edges(seed):
    random = np.random.default_rng(seed)
    polygons = [random.uniform(-6, 20, (random.integers(3, 9), 2)) for _ in range(3)]
    assert np.array_equal(fill_polygons(polygons, (12, 15)), judge(polygons, (12, 15)) % 2)


def test_a_slanting_keyhole_through_voxel_centres_leaves_no_gap():
    outer = [(-0.5, -0.5), (-0.5, 9.5), (9.5, 9.5), (9.5, -0.5), (-0.5, -0.5)]
    hole = [(3.5, 3.5), (5.5, 3.5), (5.5, 5.5), (3.5, 5.5), (3.5, 3.5)]
    expected = np.ones((10, 10), bool)
    expected[4:6, 4:6] = False
    assert np.array_equal(fill_polygons([np.array(outer + hole)], (10, 10)), expected)


def test_a_polygon_between_two_rows_fills_nothing():
    assert not fill_polygons([np.array([(1.2, 0), (1.2, 4), (1.8, 2)])], (4, 5)).any()


@pytest.mark.parametrize(
    "boxes",
    [
        pytest.param([(1, 6, True), (4, 9, True)], id="crossing"),
        pytest.param([(1, 6, True), (1, 6, True)], id="repeated"),
        pytest.param([(1, 9, True), (1, 5, True)], id="a part drawn again"),
        pytest.param([(0, 12, True), (2, 10, False), (4, 6, True)], id="island in a hole"),
        pytest.param([(0, 12, True), (0, 12, True), (2, 5, False), (2, 5, False)], id="repeated ring"),
        pytest.param([(0, 12, True), (2, 6, False), (4, 9, False)], id="crossing holes"),
        pytest.param([(0, 8, True), (2, 6, False), (4, 15, True)], id="crossing a ring, and the image's edge"),
    ],
)
def test_nested_outlines_are_holes_and_others_are_joined(boxes):
    expected = np.zeros((12, 12), bool)
    for low, high, value in boxes:
        expected[low:high, low:high] = value
    squares = [np.array([(low, low), (low, high), (high, high), (high, low)]) - 0.5 for low, high, _ in boxes]
    for polygons in (squares, squares[::-1]):
        assert np.array_equal(fill_outlines(polygons, (12, 12)), expected)
