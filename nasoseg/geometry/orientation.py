"""How grids lie to each other: the order of their axes, rigid transforms, and the voxels or space that they share."""

from dataclasses import replace
from itertools import permutations

import numpy as np
from numpy.typing import ArrayLike

from nasoseg.grid import Array, Grid, Volume

# Columns: the patient directions of the slice, row and column axes (superior, anterior, right).
RAS_AXES = np.eye(3)[::-1]
ROUGHLY = 0.25  # voxels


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


def acquired_axis(grid: Grid) -> int:
    """The axis across the axial slices, unless the scan is one slice, or has clearly thicker ones, in another plane."""
    is_axial = np.arange(3) == np.abs(np.linalg.solve(grid.affine[:3, :3], reorient_grid(grid).affine[:3, 0])).argmax()
    return int(np.where(np.equal(grid.shape, 1), np.inf, grid.spacing_mm * np.where(is_axial, 1.5, 1)).argmax())


def first_voxel(mask: Grid, image: Grid) -> Array:
    return np.rint(image.to_index(mask.affine[:3, 3])).astype(int)


def frames_differ(first: Grid, second: Grid) -> bool:
    return bool(first.frame and second.frame and first.frame != second.frame)


def rigid(shift_mm: ArrayLike, turn_rad: ArrayLike = (0, 0, 0), centre_mm: ArrayLike = (0, 0, 0)) -> Array:
    """A turn about `centre_mm`, given as its axis times its angle, and then a shift."""
    cross, angle = np.cross(np.eye(3), np.asarray(turn_rad)), np.linalg.norm(np.asarray(turn_rad))
    transform = np.eye(4)
    # Rodrigues' formula, in a form that holds at an angle of zero.
    transform[:3, :3] += np.sinc(angle / np.pi) * cross + np.sinc(angle / (2 * np.pi)) ** 2 / 2 * cross @ cross
    transform[:3, 3] = np.add(shift_mm, centre_mm) - transform[:3, :3] @ np.asarray(centre_mm)
    return transform


def carried(transform: Array, points_mm: Array) -> Array:
    return points_mm @ transform[:3, :3].T + transform[:3, 3]


def rotation_deg(transform: Array) -> float:
    return float(np.degrees(np.arccos(np.clip((np.trace(transform[:3, :3]) - 1) / 2, -1, 1))))


def distance_mm(first: Array, second: Array, points_mm: Array) -> float:
    """How far apart two transforms put the points (n×3), as a root mean square."""
    return float(np.sqrt(np.mean(np.sum(carried(first - second, points_mm) ** 2, axis=-1))))


def lies_within(grid: Grid, points_mm: Array, margin_mm: Array | float = 0) -> Array:
    """Which of the points (n×3) lie in the field of view, at least `margin_mm` from its faces."""
    from_centre = np.abs(grid.to_index(points_mm) - (np.array(grid.shape) - 1) / 2)
    return (from_centre <= (grid.extent_mm / 2 - margin_mm) / grid.spacing_mm).all(axis=1)


def shared_points(reference: Grid, moving: Grid, to_moving: Array, count: int, margin_mm: Array | float = 0) -> Array:
    """Up to `count` of the reference's points, scattered the same way each time, that the moving grid holds too."""
    corners = reference.to_index(carried(np.linalg.inv(to_moving), moving.corners_mm))
    low, high = np.maximum(corners.min(axis=0), -0.5), np.minimum(corners.max(axis=0), np.add(reference.shape, -0.5))
    points_mm = reference.to_patient(low + (high - low) * np.random.default_rng(0).random((count, 3)))
    in_moving = lies_within(moving, carried(to_moving, points_mm), margin_mm)
    return points_mm[in_moving & lies_within(reference, points_mm, margin_mm)]


def overlaps(reference: Grid, moving: Grid, to_moving: Array) -> bool:
    return len(shared_points(reference, moving, to_moving, 2000)) > 0


def shares_voxels(mask: Grid, image: Grid, within_voxels: float = 0.02) -> bool:
    """Whether the mask's grid is the image's, give or take the order of axes, cropping and padding."""
    mask = reorient_grid(mask, image.affine[:3, :3])
    offsets = image.to_index(mask.corners_mm) - mask.to_index(mask.corners_mm)
    return bool(np.abs(offsets - first_voxel(mask, image)).max() < within_voxels)


def lies_on(mask: Grid, image: Grid) -> bool:
    """Whether the grids have all the same voxels, in any order of axes, and as roughly as converters place them."""
    mask = reorient_grid(mask, image.affine[:3, :3])
    return mask.shape == image.shape and not first_voxel(mask, image).any() and shares_voxels(mask, image, ROUGHLY)
