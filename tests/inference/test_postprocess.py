import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nasoseg.grid import Volume
from nasoseg.inference.outline import adaptive_median, ranked_components
from nasoseg.recipe import Postprocessing
from tests.support.training import working_grid


def textbook(plane, row, column, largest):
    for side in range(3, largest + 1, 2):
        window = np.pad(plane, side // 2, "edge")[row : row + side, column : column + side]
        if window.min() < np.median(window) < window.max():
            return plane[row, column] if window.min() < plane[row, column] < window.max() else np.median(window)
    return np.median(window)


@given(st.integers(0, 999), st.sampled_from([2, 3, 50]), st.sampled_from([3, 7]))
def test_the_median_filter_is_the_textbook_one(seed, levels, largest):
    plane = np.random.default_rng(seed).integers(0, levels, (7, 9)).astype(np.float32)
    expected = [[textbook(plane, row, column, largest) for column in range(9)] for row in range(7)]
    np.testing.assert_array_equal(adaptive_median(plane[None], largest)[0], expected)


def test_the_filter_removes_a_speck_and_keeps_a_tumour_of_one_slice():
    probability = np.random.default_rng(0).uniform(0, 0.1, (3, 30, 30)).astype(np.float32)
    probability[1, 5:15, 5:15] += 0.8
    probability[1, 25, 25] = 0.9
    drawn = adaptive_median(probability, 7) > 0.5
    assert drawn[1, 5:15, 5:15].sum() >= 96 and not drawn[1, 25, 25]


@pytest.mark.parametrize(("keep", "volumes_ml"), [("most-confident", [4, 16, 0.02]), ("largest", [16, 4, 0.02])])
def test_a_sure_lesion_beats_a_larger_doubtful_node_and_a_surer_speck(keep, volumes_ml):
    probability = np.zeros((8, 80, 80))
    probability[0:2, 0:40, 0:40], probability[4:6, 50:70, 50:70], probability[7, :2, :2] = 0.65, 0.9, 1
    recipe = Postprocessing(median_window_px=1, threshold=0.5, keep=keep)
    ranks, components = ranked_components(Volume(probability, working_grid(probability.shape)), recipe)
    assert [component.volume_ml for component in components] == pytest.approx(volumes_ml)
    assert np.bincount(ranks.ravel())[1:] * 0.005 == pytest.approx(volumes_ml)
    assert components[volumes_ml.index(4)].centre_mm == pytest.approx((59.5, 59.5, 22.5))
