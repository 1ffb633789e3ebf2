"""Boxes of voxels."""

from collections.abc import Iterable
from functools import reduce
from math import prod

import numpy as np

from nasoseg.grid import Array, Box, Grid, Shape


def box_between(starts: Iterable[int], stops: Iterable[int], shape: Shape) -> Box:
    """The box from `starts` up to `stops`, cut to an array of `shape`."""
    slices, rows, columns = (
        slice(min(max(int(start), 0), size), max(min(int(stop), size), 0))
        for start, stop, size in zip(starts, stops, shape, strict=True)
    )
    return slices, rows, columns


def box_limits(box: Box) -> tuple[Array, Array]:
    return np.array([side.start for side in box]), np.array([side.stop for side in box])


def box_voxels(box: Box) -> int:
    return prod(side.stop - side.start for side in box)


def whole_box(shape: Shape) -> Box:
    return box_between((0, 0, 0), shape, shape)


def bounding_box(mask: Array) -> Box | None:
    # `any` is many times slower on other types than bool, and a slice's comparison stays in the cache.
    by_slice = np.any(mask, (1, 2)) if mask.dtype == bool else [(plane != 0).any() for plane in mask]
    if not (slices := np.flatnonzero(by_slice)).size:
        return None
    by_pixel = reduce(np.logical_or, (mask[index].astype(bool, copy=False) for index in slices))
    filled = [slices, np.flatnonzero(by_pixel.any(1)), np.flatnonzero(by_pixel.any(0))]
    return box_between((int(line[0]) for line in filled), (int(line[-1]) + 1 for line in filled), mask.shape)


def grown(box: Box, before: Iterable[int], after: Iterable[int], shape: Shape) -> Box:
    starts, stops = box_limits(box)
    return box_between(starts - list(before), stops + list(after), shape)


def overlap(first: Box, second: Box) -> bool:
    return all(one.start < other.stop and other.start < one.stop for one, other in zip(first, second, strict=True))


def enclosing(first: Box, second: Box) -> Box:
    slices, rows, columns = (
        slice(min(one.start, other.start), max(one.stop, other.stop)) for one, other in zip(first, second, strict=True)
    )
    return slices, rows, columns


def box_on(box: Box, grid: Grid, target: Grid) -> Box:
    """The smallest box of `target` that holds every voxel centre lying in `box` of `grid`."""
    corners = target.to_index(grid.cropped(box).corners_mm).round(3)
    return box_between(np.ceil(corners.min(0)), np.floor(corners.max(0)) + 1, target.shape)


def box_text(box: Box) -> str:
    """As a user types it: in a NIfTI file's order of axes, i, j, k."""
    return ",".join(f"{side.start}:{side.stop}" for side in box[::-1])
