"""Binary masks: their regions, borders and overlap, and the shapes between drawn slices."""

from itertools import pairwise

import cc3d
import numpy as np

from nasoseg.geometry.boxes import box_between
from nasoseg.grid import Array, Box, Volume


def connected_regions(mask: Array) -> tuple[Array, list[Box]]:
    """The regions numbered from 1 in reading order, and the box of each. Voxels that share a corner are connected."""
    labels = cc3d.connected_components(np.ascontiguousarray(mask, bool), connectivity=26)
    return labels, list(boxes_of(labels).values())


def boxes_of(labels: Array) -> dict[int, Box]:
    """The bounding box of each value above 0 that occurs, in rising order."""
    places = np.flatnonzero(labels != 0)
    values = labels.take(places)
    order = np.argsort(values, kind="stable")
    firsts = np.flatnonzero(np.diff(values[order], prepend=0))
    indices = np.array(np.unravel_index(places[order], labels.shape)).T
    starts, stops = np.minimum.reduceat(indices, firsts), np.maximum.reduceat(indices, firsts) + 1
    limits = zip(values[order[firsts]].tolist(), starts, stops, strict=True)
    return {value: box_between(start, stop, labels.shape) for value, start, stop in limits}


def border(mask: Array, width_px: int = 1) -> Array:
    """The voxels within `width_px` steps, through faces, of the background or of the array's edge."""
    inner = mask
    for _ in range(width_px):
        padded, inner = np.pad(inner, 1), inner.copy()
        for axis in range(mask.ndim):
            for start in (0, 2):
                beside = [slice(1, -1)] * mask.ndim
                beside[axis] = slice(start, start + mask.shape[axis])
                inner &= padded[*beside]
    return mask & ~inner


def depth_between_slices(drawn: Volume, *, rounded: bool) -> Array:
    """How many mm each voxel lies inside the contour of its slice; negative outside, -inf beyond the outermost slices.

    The drawn slices' signed distances are blended linearly, as planning systems do, which gives a cone.
    `rounded` keeps longer to the larger of two contours, which gives a dome.
    """
    from scipy import ndimage  # slower to import than a case's networks are to run

    areas, pixel_mm = drawn.voxels.sum((1, 2)), drawn.grid.spacing_mm[1:]
    depth_mm = np.full(drawn.grid.shape, -np.inf, np.float32)
    slices = np.flatnonzero(areas).tolist()
    for index in slices:
        inside = np.pad(drawn.voxels[index], 1)
        distances = [ndimage.distance_transform_edt(side, pixel_mm)[1:-1, 1:-1] for side in (inside, ~inside)]
        depth_mm[index] = distances[0] - distances[1]
    for low, high in pairwise(slices):
        for index in range(low + 1, high):
            along = (index - low) / (high - low)
            if rounded:
                along += along * (1 - along) * np.sign(areas[high] - areas[low])
            depth_mm[index] = (1 - along) * depth_mm[low] + along * depth_mm[high]
    return depth_mm


def dice(first: Array, second: Array) -> float:
    """1 when both masks are empty."""
    total = np.count_nonzero(first) + np.count_nonzero(second)
    return float(2 * np.count_nonzero(np.logical_and(first, second)) / total) if total else 1.0
