"""Reordering axes, with no interpolation."""

from dataclasses import replace
from itertools import permutations

import numpy as np

from nasoseg.grid import Array, Grid, Volume

# Columns: the patient directions of the slice, row and column axes (superior, anterior, right).
RAS_AXES = np.eye(3)[::-1]


def reorient(volume: Volume, axes: Array = RAS_AXES) -> Volume:
    """A view of `volume` whose axes are swapped and flipped to point most nearly along the columns of `axes` (3×3)."""
    grid = volume.grid
    cosines = (axes / np.linalg.norm(axes, axis=0)).T @ (grid.affine[:3, :3] / grid.spacing_mm)
    order = max(permutations(range(3)), key=lambda order: np.abs(cosines[range(3), order]).sum())
    voxels, affine = volume.voxels.transpose(order), grid.affine[:, [*order, 3]]
    for axis in np.flatnonzero(cosines[range(3), order] < 0).tolist():
        voxels = np.flip(voxels, axis)
        affine[:, 3] += affine[:, axis] * (voxels.shape[axis] - 1)
        affine[:, axis] *= -1
    slices, rows, columns = voxels.shape
    return Volume(voxels, replace(grid, shape=(slices, rows, columns), affine=affine))


def reorient_grid(grid: Grid, axes: Array = RAS_AXES) -> Grid:
    return reorient(Volume(np.broadcast_to(False, grid.shape), grid), axes).grid


def slices_across(grid: Grid, axis: int) -> Grid:
    """The same voxels as slices across `axis`, and otherwise in RAS+ order."""
    axes = reorient_grid(grid).affine[:3, :3]
    across = int(np.abs(np.linalg.solve(axes, grid.affine[:3, axis])).argmax())
    return reorient_grid(grid, axes[:, [across, *(other for other in range(3) if other != across)]])


def acquired_slices(grid: Grid) -> Grid:
    """As axial slices, unless the scan is a single slice or has clearly thicker ones in another plane."""
    upright = reorient_grid(grid)
    thickness = np.where(np.equal(upright.shape, 1), np.inf, upright.spacing_mm / (1, 1.5, 1.5))
    return slices_across(upright, int(thickness.argmax()))
