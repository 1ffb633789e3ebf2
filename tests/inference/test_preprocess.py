import numpy as np
import pytest

from nasoseg.case import TISSUE_LEVEL
from nasoseg.grid import Grid, Volume
from nasoseg.inference.preprocess import working_grid, working_image
from nasoseg.recipe import GridRecipe, load_recipe
from sample_data.generator import make_phantom

SCAN = make_phantom(3, shape=(12, 80, 68)).scans["T1CE"]
AXIAL = Grid((36, 512, 512), np.array([[0, 0, -0.43, 0], [0, -0.43, 0, 0], [5, 0, 0, 0], [0, 0, 0, 1]]))
SAGITTAL = Grid((30, 400, 480), np.array([[4, 0, 0, 0], [0, 0, -0.5, 0], [0, -0.5, 0, 0], [0, 0, 0, 1]]))


def normalised(scan):
    return Volume(working_image({"T1": scan}, scan.grid).voxels[:, 0], scan.grid)


@pytest.mark.parametrize("change", [lambda v: v * 10.0, lambda v: v / 4000, lambda v: v * 3.0 - 1024])
def test_another_scanners_scale_changes_nothing(change):
    np.testing.assert_allclose(
        normalised(Volume(change(SCAN.voxels), SCAN.grid)).voxels, normalised(SCAN).voxels, atol=1e-3
    )


def test_a_few_bright_voxels_change_only_themselves():
    voxels = SCAN.voxels.astype(np.float32)
    voxels.flat[::2000] = 1e9
    result = normalised(Volume(voxels, SCAN.grid)).voxels
    assert result.max() == 1
    assert np.count_nonzero(np.abs(result - normalised(SCAN).voxels) > 0.005) <= voxels.flat[::2000].size


def test_more_air_round_the_head_changes_nothing():
    padded = np.pad(SCAN.voxels, ((0, 0), (100, 100), (100, 100)))
    result = normalised(Volume(padded, Grid(padded.shape, SCAN.grid.affine))).voxels[:, 100:-100, 100:-100]
    np.testing.assert_allclose(result, normalised(SCAN).voxels, atol=0.05 * TISSUE_LEVEL)


@pytest.mark.parametrize("noise", [0.03, 0.06, 0.1])
def test_noisy_air_is_not_taken_for_tissue(noise):
    rng, tissue = np.random.default_rng(0), np.zeros((10, 120, 120))
    tissue[2:8, 35:85, 35:85] = 1
    voxels = np.hypot(tissue + rng.normal(0, noise, tissue.shape), rng.normal(0, noise, tissue.shape))
    result = normalised(Volume(voxels, Grid(tissue.shape, np.diag([2.0, 2, 2, 1])[[2, 1, 0, 3]]))).voxels
    assert result[tissue == 1].mean() == pytest.approx(TISSUE_LEVEL, rel=0.07)


@pytest.mark.parametrize(
    ("source", "recipe", "shape", "spacing_mm"),
    [
        (AXIAL, load_recipe("default").grid, (36, 221, 221), (5, 1, 1)),
        (SAGITTAL, load_recipe("default").grid, (80, 240, 120), (2.5, 1, 1)),
        (AXIAL, GridRecipe(pixel_mm=1, slice_mm=1, thinnest_slice_mm=1), (180, 221, 221), (1, 1, 1)),
        (
            AXIAL,
            GridRecipe(pixel_mm="native", slice_mm="acquired", thinnest_slice_mm=1),
            (36, 512, 512),
            (5, 0.43, 0.43),
        ),
    ],
)
def test_the_working_grid_is_axial_ras_about_the_same_centre(source, recipe, shape, spacing_mm):
    grid = working_grid(source, recipe)
    assert grid.shape == shape
    np.testing.assert_allclose(grid.affine[2::-1, :3], np.diag(spacing_mm))
    np.testing.assert_allclose(grid.centre_mm, source.centre_mm)
