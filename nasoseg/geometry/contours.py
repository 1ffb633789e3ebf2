"""Between one plane of a mask and polygons. A polygon is n×2 (row, column), with voxel centres at whole numbers."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from nasoseg.grid import Array

# A voxel's sides, clockwise: top, right, bottom, left. The outline runs clockwise along each, to the corner given.
_END_CORNER = np.array([(-0.5, 0.5), (0.5, 0.5), (0.5, -0.5), (-0.5, -0.5)])
_RIGHT, _BOTTOM, _LEFT = 1, 2, 3
_ROUNDING = 0.01
# A hole may touch the outline around it. A contour that runs along it is a part of the same area, drawn again.
_MOST_SHARED = 0.25
_SAMPLES = 64


def trace_polygons(plane: Array) -> list[Array]:
    """One polygon along the voxel edges of each 4-connected region, with its holes as keyholes and corners only."""
    rows = np.flatnonzero(plane.any(axis=1))
    if not len(rows):
        return []
    band = plane[rows[0] : rows[-1] + 1]
    columns = np.flatnonzero(band.any(axis=0))
    inside = np.zeros((len(band) + 2, columns[-1] - columns[0] + 3), bool)
    inside[1:-1, 1:-1] = band[:, columns[0] : columns[-1] + 1]
    walls = np.zeros((*inside.shape, 4), bool)
    for side, neighbour in enumerate((inside[:-2, 1:-1], inside[1:-1, 2:], inside[2:, 1:-1], inside[1:-1, :-2])):
        walls[1:-1, 1:-1, side] = inside[1:-1, 1:-1] & ~neighbour

    outlines = _outlines(walls)
    # In reading order, a region's outline starts on top of a voxel and a hole's starts under one.
    if holes := [start for start, _ in outlines if start[2] == _BOTTOM]:
        # A slit of no width runs up from each hole's first corner to the next boundary, and so joins the two.
        for row, column, _ in holes:
            while inside[row, column - 1] and inside[row, column]:
                walls[row, column - 1, _RIGHT] = walls[row, column, _LEFT] = True
                row -= 1
        outlines = _outlines(walls)
    return [corners + np.array([rows[0] - 1, columns[0] - 1]) for _, corners in outlines]


def fill_polygons(polygons: Sequence[Array], shape: tuple[int, int]) -> Array:
    """The voxels whose centres lie inside an odd number of polygons, which suits nested holes and keyholes alike."""
    return _coverage(polygons, shape) % 2 == 1


def fill_outlines(polygons: Sequence[Array], shape: tuple[int, int]) -> Array:
    """As people mean their contours: one inside another is a hole in it, and those that cross or repeat are joined."""
    coverage = _coverage(polygons, shape)
    if coverage.max() <= 1:
        return coverage > 0
    polygons = sorted(polygons, key=_area, reverse=True)
    areas = np.array(list(map(_area, polygons)))
    bounds = np.array([[*polygon.min(axis=0), *-polygon.max(axis=0)] for polygon in polygons])
    # Voxels by their flat index, so that many small contours cost no more than their own area.
    regions = [_voxels_in(polygon, shape) for polygon in polygons]
    depths, holders = np.zeros(len(polygons), int), []
    for index, region in enumerate(regions):
        may_hold = (bounds <= bounds[index] + _ROUNDING).all(axis=1) & (areas > areas[index] * (1 + _ROUNDING))
        around = [other for other in np.flatnonzero(may_hold) if region <= regions[other]]
        around = [other for other in around if _share_along(polygons[index], polygons[other]) < _MOST_SHARED]
        depths[index] = depths[around].max(initial=-1) + 1
        holders.append([other for other in around if depths[other] == depths[index] - 1])
    plane = np.zeros(shape, bool)
    for index in reversed(range(len(polygons))):
        for holder in holders[index]:
            regions[holder] -= regions[index]
        if not holders[index]:
            plane.flat[list(regions[index])] = True
    return plane


def _area(polygon: Array) -> float:
    rows, columns = polygon.T
    return float(abs(rows @ np.roll(columns, 1) - columns @ np.roll(rows, 1)) / 2)


def _share_along(polygon: Array, other: Array) -> float:
    """How much of a polygon's outline runs along the other's."""
    edges, other_edges = (np.roll(one, -1, axis=0) - one for one in (polygon, other))
    distances = np.cumsum([0, *np.linalg.norm(edges, axis=1)])
    samples = (np.arange(_SAMPLES) + 0.5) / _SAMPLES * distances[-1]
    points = np.column_stack([np.interp(samples, distances, [*axis, axis[0]]) for axis in polygon.T])
    offsets = points[:, None] - other
    along = np.clip((offsets * other_edges).sum(axis=2) / np.maximum((other_edges**2).sum(axis=1), 1e-12), 0, 1)
    return float((np.linalg.norm(offsets - along[..., None] * other_edges, axis=2).min(axis=1) < _ROUNDING).mean())


def _voxels_in(polygon: Array, shape: tuple[int, int]) -> set[int]:
    rows, starts, stops = _runs([polygon], shape)
    return set(chain.from_iterable(map(range, rows * shape[1] + starts, rows * shape[1] + stops)))


def _coverage(polygons: Sequence[Array], shape: tuple[int, int]) -> Array:
    """How many of the polygons hold each voxel's centre."""
    plane = np.zeros((shape[0], shape[1] + 1), np.int16)
    rows, starts, stops = _runs(polygons, shape)
    if len(rows):
        np.add.at(plane, (rows, starts), 1)
        np.add.at(plane, (rows, stops), -1)
        drawn = plane[rows.min() : rows.max() + 1, starts.min() : stops.max() + 1]
        np.cumsum(drawn, axis=1, out=drawn)
    return plane[:, :-1]


def _runs(polygons: Sequence[Array], shape: tuple[int, int]) -> tuple[Array, Array, Array]:
    """The row, first column and stop of each run of voxels within a polygon."""
    starts = np.concatenate(polygons)
    ends = np.concatenate([np.roll(polygon, -1, axis=0) for polygon in polygons])
    # Both banks of a keyhole's channel must round alike, so each edge is taken from its upper end.
    downwards = (starts[:, 0] <= ends[:, 0])[:, None]
    upper, lower = np.where(downwards, starts, ends), np.where(downwards, ends, starts)
    first_row, stop_row = (np.clip(np.ceil(end[:, 0]), 0, shape[0]).astype(int) for end in (upper, lower))
    counts = stop_row - first_row
    edge = np.repeat(np.arange(len(counts)), counts)
    row = np.arange(len(edge)) + (stop_row - np.cumsum(counts))[edge]
    rise, run = (lower - upper)[edge].T
    column = np.clip(np.ceil(upper[edge, 1] + (row - upper[edge, 0]) * run / rise), 0, shape[1]).astype(int)
    order = np.lexsort((column, row, np.repeat(np.arange(len(polygons)), list(map(len, polygons)))[edge]))
    return row[order[::2]], column[order[::2]], column[order[1::2]]


def _outlines(walls: Array) -> list[tuple[Array, Array]]:
    """Each closed chain of walls (rows × columns × sides): its first wall, and its corners."""
    is_wall, width = walls.ravel(), walls.shape[1]
    steps = 4 * np.array([1, width, -1, -width])  # to the same side of the next voxel, going clockwise
    numbers = np.flatnonzero(is_wall)
    side = numbers % 4
    right, ahead, left_side = numbers - side + (side + 1) % 4, numbers + steps[side], (side - 1) % 4
    # Taking the right turn first keeps apart two voxels that touch only at a corner.
    following = np.where(is_wall[ahead], ahead, ahead + steps[left_side] - side + left_side)
    following = np.where(is_wall[right], right, following)
    places = np.column_stack(np.unravel_index(numbers, walls.shape))
    ends, turns = places[:, :2] + _END_CORNER[side], following != ahead
    cycles = _cycles(np.searchsorted(numbers, following).tolist())
    return [(places[cycle[0]], ends[cycle[turns[cycle]]]) for cycle in cycles]


def _cycles(successors: list[int]) -> list[Array]:
    cycles = []
    for wall in range(len(successors)):
        cycle = []
        while (following := successors[wall]) >= 0:
            cycle.append(wall)
            successors[wall], wall = -1, following
        if cycle:
            cycles.append(np.array(cycle))
    return cycles
