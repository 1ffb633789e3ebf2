import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from nasoseg.geometry.resample import blurred_in_plane, line_weights


@given(st.integers(20, 200), st.floats(0.3, 5), st.floats(-0.4, 30), st.integers(0, 2))
def test_cubic_weights_smooth_and_then_follow_scipys_spline(size, step, first, axis):
    line, positions = np.random.default_rng(size).random(size), first + step * np.arange(70)
    smooth = ndimage.gaussian_filter1d(line, np.sqrt((step**2 - 1) / 12), mode="nearest") if step > 1.01 else line
    expected = ndimage.map_coordinates(smooth, [positions], order=3, mode="reflect") * (positions <= size - 0.49)
    weights = line_weights(size, positions, step, "cubic")
    voxels = np.moveaxis(np.tile(line[weights.used], (2, 3, 1)), 2, axis).astype(np.float32, order="C")
    found = np.moveaxis(weights.along(voxels, axis), axis, 2)
    np.testing.assert_allclose(found, np.tile(expected, (2, 3, 1)), atol=1e-5)


@given(st.integers(1, 80), st.integers(1, 80), st.sampled_from([0, 0.4, 1, 2.7]))
def test_the_blur_is_scipys(rows, columns, sigma_px):
    voxels = np.random.default_rng(0).random((2, rows, columns))
    expected = ndimage.gaussian_filter(voxels, sigma_px, mode="nearest", axes=(1, 2))
    np.testing.assert_allclose(blurred_in_plane(voxels, sigma_px), expected, atol=1e-6)
