import numpy as np
import pytest

from nasoseg.geometry.masks import depth_between_slices
from nasoseg.grid import Grid, Volume


@pytest.mark.parametrize(("rounded", "middle_mm"), [(False, 12), (True, 16)])
@pytest.mark.parametrize("step", [1, -1])
def test_the_radius_between_two_discs(rounded, middle_mm, step):
    grid = Grid((7, 100, 50), np.diag([5, 0.5, 1, 1]))
    radius_mm = np.hypot(*(np.indices(grid.shape[1:]).T * (0.5, 1) - 25).T)
    discs = radius_mm < np.array([0, 20, 0, 0, 0, 4, 0])[::step, None, None]
    inside = depth_between_slices(Volume(discs, grid), rounded=rounded) > 0
    np.testing.assert_array_equal(inside[[0, 1, 5, 6]], discs[[0, 1, 5, 6]])
    assert np.sqrt(inside[3].sum() * 0.5 / np.pi) == pytest.approx(middle_mm, abs=0.3)
