"""Small, smooth copies of a scan, which can be read anywhere between the voxels."""

from dataclasses import replace
from functools import reduce

import numpy as np

from nasoseg.geometry.orientation import reorient
from nasoseg.geometry.resample import respaced
from nasoseg.grid import Array, Volume

_BINNED_MM = 2.2
_SLAB_VOXELS = 2**19


def binned(volume: Volume) -> Volume:
    """`volume` in RAS+ order as float32, its voxels averaged in whole blocks of up to about 2 mm."""
    volume = reorient(volume)
    voxels, affine = volume.voxels, volume.grid.affine.copy()
    factors = np.clip(_BINNED_MM / volume.grid.spacing_mm + 0.01, 1, voxels.shape).astype(int)
    voxels = voxels[*map(slice, voxels.shape // factors * factors)]
    affine[:3, 3] += affine[:3, :3] @ (factors - 1) / 2
    affine[:3, :3] *= factors
    # Sums are several times faster in the order of the memory, and on a part of it that fits the cache.
    backwards = tuple(axis for axis, stride in enumerate(voxels.strides) if stride < 0)
    order = np.argsort([-abs(stride) for stride in voxels.strides], kind="stable")
    stored, blocks = np.flip(voxels, backwards).transpose(order), factors[order]
    step = blocks[0] * max(1, _SLAB_VOXELS // (blocks[0] * stored[0].size))
    sums = np.concatenate([_block_sums(stored[first : first + step], blocks) for first in range(0, len(stored), step)])
    sums = np.flip(sums.transpose(np.argsort(order)), backwards)
    voxels = np.divide(sums, factors.prod(), dtype=np.float32, order="C")
    slices, rows, columns = voxels.shape
    return Volume(voxels, replace(volume.grid, shape=(slices, rows, columns), affine=affine))


def _block_sums(voxels: Array, factors: Array) -> Array:
    voxels = voxels.astype(np.float32, copy=False)
    for axis, factor in enumerate(factors):
        voxels = reduce(np.add, (voxels[*[slice(None)] * axis, offset::factor] for offset in range(factor)))
    return voxels


def levelled(volume: Volume) -> Volume:
    """Intensities scaled to [0, 1], whatever the scanner's scale and a few extreme voxels."""
    some = volume.voxels.ravel()[:: 1 + 2 * (volume.voxels.size // 60_000)]
    low, high = np.percentile(some, (0.5, 99.8)).tolist()
    return Volume(np.clip((volume.voxels - low) / (high - low or np.inf), 0, 1), volume.grid)


def blurred(volume: Volume, sigma_mm: Array, spacing_mm: Array) -> Volume:
    """A Gaussian blur read at a new spacing, with the voxels' own width counted towards `sigma_mm` (one an axis).

    Linear interpolation blurs more between two slices than on one, and mutual information mistakes that for a change
    of fit. A Gaussian of half a slice or more blurs alike everywhere.
    """
    source, target = volume.grid, respaced(volume.grid, spacing_mm)
    weights = []
    for axis, (size, step_mm) in enumerate(zip(source.shape, source.spacing_mm, strict=True)):
        to_mm = (np.arange(target.shape[axis]) - (target.shape[axis] - 1) / 2) * spacing_mm[axis]
        from_mm = (np.arange(size) - (size - 1) / 2) * step_mm
        variance = max(sigma_mm[axis] ** 2 - step_mm**2 / 12, step_mm**2 / 4)
        exponent = (to_mm[:, None] - from_mm) ** 2 / (2 * variance)
        bell = np.exp(-np.minimum(exponent, 9)) * (exponent < 9)
        weights.append((bell / bell.sum(axis=1, keepdims=True)).astype(np.float32))
    return Volume(np.tensordot(weights[0], weights[1] @ volume.voxels @ weights[2].T, 1), target)


def read_at(volume: Volume, points_mm: Array) -> tuple[Array, Array]:
    """Trilinear values (n) and their gradients per mm (n×3). Beyond the edge the outermost voxels continue."""
    grid = volume.grid
    last = np.array(grid.shape)[:, None] - 1
    unclipped = np.ascontiguousarray(grid.to_index(points_mm).T, np.float32)
    indices = np.clip(unclipped, 0, last.astype(np.float32))
    below = np.minimum(np.floor(indices), np.maximum(last - 1, 0).astype(np.float32))
    u, v, w = indices - below
    strides = np.array([grid.shape[1] * grid.shape[2], grid.shape[2], 1]) * (last[:, 0] > 0)
    first = (strides[:, None] * below.astype(np.intp)).sum(axis=0)
    cube = volume.voxels.take(first + np.tensordot(strides, np.indices((2, 2, 2)), 1)[..., None])
    along_w = cube[:, :, 1] - cube[:, :, 0]
    square = cube[:, :, 0] + w * along_w
    along_v = square[:, 1] - square[:, 0]
    line = square[:, 0] + v * along_v
    along_w = along_w[:, 0] + v * (along_w[:, 1] - along_w[:, 0])
    slopes = np.stack([line[1] - line[0], *(ends[0] + u * (ends[1] - ends[0]) for ends in (along_v, along_w))])
    to_mm = np.linalg.inv(grid.affine[:3, :3]).astype(np.float32)
    return line[0] + u * slopes[0], (slopes * (indices == unclipped)).T @ to_mm
