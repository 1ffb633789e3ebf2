"""Carrying voxels from one grid to another. Along an axis, interpolating and blurring are a banded matrix product."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from nasoseg.geometry.boxes import bounding_box, box_on, grown
from nasoseg.geometry.orientation import frames_differ, reorient
from nasoseg.grid import Array, Grid, Volume
from nasoseg.threads import in_threads

Interpolation = Literal["nearest", "linear", "cubic"]

_SPLINE_ORDER = {"nearest": 0, "linear": 1, "cubic": 3}
_INSIDE_WITHIN_VOXELS = 0.01
_BLOCK_ROWS = 32
# The cubic spline through a single spike has the coefficients √3 × this to the power of the distance.
_SPLINE_POLE, _SPLINE_REACH = 3**0.5 - 2, 16

Values = Callable[[Array], Array]

_PARALLEL_WITHIN_VOXELS = 0.01
_SLAB_VOXELS = 2**18  # at a time, so that they stay in the processor's cache


@dataclass(frozen=True, eq=False)
class LineWeights:
    """A matrix (`size` × the `used` part of a line), as the blocks that are not zero, with their rows and columns."""

    size: int
    used: slice
    blocks: tuple[tuple[slice, slice, Array], ...]

    def along(self, voxels: Array, axis: int) -> Array:
        """`voxels` is contiguous float32, cut to `used` along `axis`."""
        before, after = voxels.shape[:axis], voxels.shape[axis + 1 :]
        result = np.zeros((*before, self.size, *after), np.float32)
        for rows, columns, block in self.blocks:
            if after:
                lines, new_lines = (array.reshape(*array.shape[: axis + 1], -1) for array in (voxels, result))
                np.matmul(block, lines[..., columns, :], out=new_lines[..., rows, :])
            else:
                np.matmul(voxels[..., columns], block.T, out=result[..., rows])
        return result


def line_weights(size: int, positions: Array, step: float, interpolation: Interpolation) -> LineWeights:
    """Those that read a line of `size` voxels at `positions`, which are `step` apart. Outside it they give zero."""
    order = _SPLINE_ORDER[interpolation]
    inside = np.abs(positions - (size - 1) / 2) <= size / 2 + _INSIDE_WITHIN_VOXELS
    taps = np.floor(positions - (order - 1) / 2).astype(int)[:, None] + np.arange(order + 1)
    weights = _b_spline(np.abs(positions[:, None] - taps), order) * inside[:, None]
    if interpolation == "cubic":
        spike = 3**0.5 * _SPLINE_POLE ** np.abs(np.arange(-_SPLINE_REACH, _SPLINE_REACH + 1))
        taps, weights = _spread(taps, weights, spike)
    taps %= 2 * size
    taps = np.minimum(taps, 2 * size - 1 - taps)
    if interpolation == "cubic" and step > 1.01:
        # Widens a voxel's footprint to that of a target voxel: a box of width w has variance w²/12.
        bell = _gaussian(np.sqrt((step**2 - 1) / 12))
        taps, weights = taps[..., None] + np.arange(len(bell)) - len(bell) // 2, weights[..., None] * bell
    return _in_blocks(size, taps, weights)


def blurred_in_plane(voxels: Array, sigma_px: float) -> Array:
    """A Gaussian blur of each slice, as float32. Beyond the edge the outermost voxels continue."""
    voxels, bell = np.ascontiguousarray(voxels, np.float32), _gaussian(sigma_px)
    for axis in (1, 2):
        taps = np.arange(voxels.shape[axis])[:, None] + np.arange(len(bell)) - len(bell) // 2
        voxels = _in_blocks(len(taps), taps, np.broadcast_to(bell, taps.shape)).along(voxels, axis)
    return voxels


def _in_blocks(size: int, taps: Array, weights: Array) -> LineWeights:
    """Each row of `weights` has the weights of the voxels in that of `taps`, which may repeat or leave the line."""
    count = len(taps)
    cells = taps.reshape(count, -1).clip(0, size - 1) + size * np.arange(count)[:, None]
    matrix = np.bincount(cells.ravel(), weights.ravel(), count * size).reshape(count, size).astype(np.float32)
    # A spline's far tails would widen the band for nothing.
    matrix[np.abs(matrix) < 1e-7] = 0
    used, blocks = _used(matrix), []
    for first in range(0, count, _BLOCK_ROWS):
        band = matrix[rows := slice(first, first + _BLOCK_ROWS), used]
        blocks.append((rows, columns := _used(band), band[:, columns].copy()))
    return LineWeights(count, used, tuple(blocks))


def _used(matrix: Array) -> slice:
    columns = np.flatnonzero(matrix.any(0)).tolist() or [0]
    return slice(columns[0], columns[-1] + 1)


def _spread(taps: Array, weights: Array, kernel: Array) -> tuple[Array, Array]:
    """Each row of weights, whose taps are consecutive, convolved with `kernel`."""
    shifted = np.array([np.convolve(spike, kernel) for spike in np.eye(taps.shape[1])])
    return taps[:, :1] - len(kernel) // 2 + np.arange(shifted.shape[1]), weights @ shifted


def _gaussian(sigma: float) -> Array:
    reach = int(4 * sigma + 0.5)
    bell = np.exp(-0.5 * (np.arange(-reach, reach + 1) / (sigma or 1)) ** 2)
    return bell / bell.sum()


def _b_spline(distance: Array, order: int) -> Array:
    if order == 3:
        return (np.maximum(2 - distance, 0) ** 3 - 4 * np.maximum(1 - distance, 0) ** 3) / 6
    return 1 - distance if order == 1 else np.ones_like(distance)


def respaced(grid: Grid, spacing_mm: ArrayLike) -> Grid:
    """The grid with the same axes, centre and (to within a voxel) field of view, at another spacing."""
    spacing_mm = np.asarray(spacing_mm, float)
    # The allowance keeps a file format's rounding from adding a row.
    slices, rows, columns = map(int, np.maximum(np.ceil(grid.extent_mm / spacing_mm - 0.01), 1))
    affine = grid.affine.copy()
    affine[:3, :3] *= spacing_mm / grid.spacing_mm
    affine[:3, 3] = grid.centre_mm - affine[:3, :3] @ ((np.array([slices, rows, columns]) - 1) / 2)
    return replace(grid, shape=(slices, rows, columns), affine=affine)


def moved(volume: Volume, transform: Array, frame: str | None) -> Volume:
    """The same voxels, placed in `frame` by the 4×4 `transform` of patient coordinates."""
    return Volume(volume.voxels, replace(volume.grid, affine=transform @ volume.grid.affine, frame=frame))


def _as_float(voxels: Array) -> Array:
    return np.ascontiguousarray(voxels, np.float32)


def resample(
    volume: Volume, target: Grid, interpolation: Interpolation = "linear", values: Values = _as_float
) -> Volume:
    """Sample `volume` at the voxels of `target`, as float32; zero outside its field of view.

    "cubic" is for images: it smooths before it shrinks, and is a cubic spline along the volume's own axes.
    A rotation between the two grids is always interpolated linearly, or by "nearest".
    `values` takes any block of voxels to the float32 to interpolate, which spares making a whole copy first.
    """
    _check_frames(volume.grid, target)
    volume = reorient(volume, target.affine[:3, :3])
    to_source = np.linalg.inv(volume.grid.affine) @ target.affine
    steps = np.diag(to_source)[:3]
    if (np.abs(to_source[:3, :3] - np.diag(steps)) @ target.shape).max() < _PARALLEL_WITHIN_VOXELS:
        return Volume(_resample_by_axis(volume.voxels, to_source, target, interpolation, values), target)
    if interpolation == "cubic" and steps.max() > 1.2:
        spacing_mm = np.maximum(volume.grid.spacing_mm, target.spacing_mm)
        return resample(resample(volume, respaced(volume.grid, spacing_mm), "cubic", values), target)
    return Volume(_resample_rotated(values(volume.voxels), to_source, target, interpolation), target)


def resample_mask(mask: Volume, target: Grid) -> Volume:
    """Carry a binary mask by linear interpolation, which keeps its border in place better than the nearest voxel."""
    _check_frames(mask.grid, target)
    voxels = np.zeros(target.shape, bool)
    if drawn := bounding_box(mask.voxels):
        near = grown(drawn, (1, 1, 1), (1, 1, 1), mask.grid.shape)
        box = grown(box_on(near, mask.grid, target), (1, 1, 1), (1, 1, 1), target.shape)
        part = Volume(mask.voxels[near].astype(bool, copy=False), mask.grid.cropped(near))
        voxels[box] = resample(part, target.cropped(box)).voxels >= 0.5
    return Volume(voxels, target)


def _check_frames(source: Grid, target: Grid) -> None:
    if frames_differ(source, target):
        raise ValueError("The grids lie in different frames of reference; use moved() with a transform first.")


def _resample_by_axis(
    voxels: Array, to_source: Array, target: Grid, interpolation: Interpolation, values: Values
) -> Array:
    """Parallel grids need only a matrix product an axis."""
    passes: dict[int, LineWeights] = {}
    for axis in sorted((1, 2, 0), key=lambda axis: round(target.shape[axis] / voxels.shape[axis], 2)):
        step, size = to_source[axis, axis], voxels.shape[axis]
        positions = to_source[axis, 3] + step * np.arange(target.shape[axis])
        if len(positions) != size or np.abs(positions - np.arange(size)).max() >= _PARALLEL_WITHIN_VOXELS:
            passes[axis] = line_weights(size, positions, step, interpolation)
            voxels = voxels[(slice(None),) * axis + (passes[axis].used,)]
    if not passes:
        return values(voxels)
    across = passes.pop(0, None)
    if across and prod(target.shape[1:]) >= prod(voxels.shape[1:]):
        voxels, across, values = across.along(values(voxels), 0), None, _as_float
    planes = np.empty((len(voxels), *target.shape[1:]), np.float32) if passes else voxels
    count = max(1, _SLAB_VOXELS // max(voxels[0].size, planes[0].size))

    def fill(first: int) -> None:
        slab = values(voxels[first : first + count])
        for axis, weights in passes.items():
            slab = weights.along(slab, axis)
        planes[first : first + count] = slab

    in_threads(fill, range(0, len(voxels), count) if passes else ())
    return across.along(planes, 0) if across else planes


def _resample_rotated(voxels: Array, to_source: Array, target: Grid, interpolation: Interpolation) -> Array:
    import SimpleITK as sitk  # slow to import, and most cases never get here

    # ITK orders axes the other way round. Both images keep unit spacing, so the transform is between indices.
    transform = sitk.AffineTransform(to_source[2::-1, 2::-1].ravel().tolist(), to_source[2::-1, 3].tolist())
    interpolator = sitk.sitkNearestNeighbor if interpolation == "nearest" else sitk.sitkLinear
    image = sitk.GetImageFromArray(np.ascontiguousarray(voxels, np.float32))
    return sitk.GetArrayFromImage(sitk.Resample(image, target.shape[::-1], transform, interpolator))
