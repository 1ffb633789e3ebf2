import numpy as np
import pytest

from nasoseg.io.packed_mask import packed, unpacked_mask


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 1])
def test_a_mask_comes_back_voxel_for_voxel(share):
    voxels = np.random.default_rng(0).random((4, 9, 13)) < share
    assert np.array_equal(unpacked_mask(packed(voxels)), voxels)


@pytest.mark.parametrize("text", ["", "no base64!", "AAAA", packed(np.eye(40, dtype=bool)[None])[:-4]])
def test_damage_is_a_value_error(text):
    with pytest.raises(ValueError):
        unpacked_mask(text)
