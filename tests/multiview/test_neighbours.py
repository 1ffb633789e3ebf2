import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from nasoseg.multiview.estimator import nearest


@given(st.integers(0, 999), st.integers(1, 900), st.integers(1, 30))
def test_the_neighbours_are_exact(seed, references, count):
    queries, points = np.split(np.random.default_rng(seed).normal(size=(20 + references, 4)), [20])
    distances, found = cdist(queries, points), nearest(queries, points, count)
    np.testing.assert_allclose(np.sort(np.take_along_axis(distances, found, 1)), np.sort(distances)[:, :count], 0, 1e-4)
