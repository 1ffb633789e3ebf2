import numpy as np
import pytest
from scipy import ndimage

from nasoseg.geometry.matching import ScanPair, mutual_information, parallel_edges
from nasoseg.geometry.orientation import rigid
from nasoseg.geometry.smoothing import binned, blurred, levelled, read_at
from nasoseg.grid import Grid, Volume
from sample_data.generator import make_phantom

OBLIQUE = rigid((5, -7, 11), (0.3, -0.2, 2)) @ np.diag([4, 0.5, 0.7, 1])


@pytest.mark.parametrize("shape", [(5, 9, 7), (1, 6, 4)])
def test_reading_between_voxels_agrees_with_scipy(shape):
    rng = np.random.default_rng(0)
    volume = Volume(rng.random(shape, np.float32), Grid(shape, OBLIQUE))
    indices = rng.uniform(-1, shape, (200, 3))
    expected = ndimage.map_coordinates(volume.voxels, indices.T, order=1, mode="nearest")
    assert read_at(volume, volume.grid.to_patient(indices))[0] == pytest.approx(expected, abs=1e-5)


def test_binning_and_blurring_move_nothing():
    grid, slope = Grid((14, 83, 61), OBLIQUE), np.array([0.3, -0.5, 0.8])
    ramp = Volume(grid.to_patient(np.moveaxis(np.indices(grid.shape), 0, -1)) @ slope, grid)
    smooth = blurred(binned(ramp), np.full(3, 2.5), np.full(3, 2.0))
    points_mm = grid.centre_mm + np.random.default_rng(0).uniform(-4, 4, (20, 3))
    values, gradients = read_at(smooth, points_mm)
    assert values == pytest.approx(points_mm @ slope, abs=0.03)
    assert gradients.mean(axis=0) == pytest.approx(slope, abs=0.02)


@pytest.mark.parametrize("measure", [mutual_information, parallel_edges])
def test_the_forces_are_the_slope_of_the_fit(measure):
    scans = make_phantom(0, shape=(12, 64, 56)).scans
    pair = ScanPair.at_scale(levelled(binned(scans["T1"])), levelled(binned(scans["T2"])), 3)
    at = rigid((1, -2, 1), (0.05, 0.1, -0.05))
    points_mm = pair.points(at, 3000)
    fit = measure(pair, points_mm)
    _, force, torque = fit(at)
    stated = np.concatenate([force.mean(axis=0), (np.cross(points_mm, force) + torque).mean(axis=0) / 50])
    nudges = [rigid(step[:3], step[3:] / 50) for step in 0.01 * np.eye(6)]
    measured = [(fit(at @ nudge)[0] - fit(at @ np.linalg.inv(nudge))[0]) / 0.02 for nudge in nudges]
    assert stated == pytest.approx(measured, abs=0.03 * np.abs(measured).max())
