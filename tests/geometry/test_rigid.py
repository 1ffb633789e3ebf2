import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from nasoseg.geometry.orientation import carried, rigid, rotation_deg

vectors = st.tuples(*[st.floats(-1.5, 1.5)] * 3).map(np.array)


@given(vectors, vectors, vectors, vectors)
def test_a_rigid_transform_turns_about_its_centre_as_scipy_does(shift, turn, centre, point):
    transform = rigid(shift, turn, centre)
    assert carried(transform, point) == pytest.approx(Rotation.from_rotvec(turn).apply(point - centre) + centre + shift)
    assert rotation_deg(transform) == pytest.approx(np.degrees(np.linalg.norm(turn)), abs=1e-4)
