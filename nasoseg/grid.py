"""Voxels and where they lie.

Every array is indexed (slice, row, column), and every patient coordinate is RAS+ in millimetres.
"""

from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nasoseg.errors import Place, UserError

Array = NDArray[Any]
Shape = tuple[int, int, int]
Box = tuple[slice, slice, slice]

MAX_VOXELS = 2**28
MAX_SIDE_MM = 2500
MAX_FIELD_LITRES = 500
SAME_PLACE_MM = 0.01


@dataclass(frozen=True, eq=False)
class Grid:
    """`affine` (4×4) takes (slice, row, column) to the voxel's centre; `frame` is the FrameOfReferenceUID, if known."""

    shape: Shape
    affine: Array
    frame: str | None = None

    @property
    def spacing_mm(self) -> Array:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def extent_mm(self) -> Array:
        return self.spacing_mm * self.shape

    @property
    def voxel_ml(self) -> float:
        return abs(float(np.linalg.det(self.affine[:3, :3]))) / 1000

    @property
    def centre_mm(self) -> Array:
        return self.to_patient((np.array(self.shape) - 1) / 2)

    @property
    def corners_mm(self) -> Array:
        """The eight outer corners of the field of view, 8×3."""
        return self.to_patient(list(product(*((-0.5, size - 0.5) for size in self.shape))))

    def to_patient(self, indices: ArrayLike) -> Array:
        return np.asarray(indices) @ self.affine[:3, :3].T + self.affine[:3, 3]

    def to_index(self, points_mm: ArrayLike) -> Array:
        return (np.asarray(points_mm) - self.affine[:3, 3]) @ np.linalg.inv(self.affine[:3, :3]).T

    def coincides_with(self, other: "Grid") -> bool:
        """Whether the voxels lie in the same places, give or take the rounding of a file format."""
        return self.shape == other.shape and bool(np.abs(self.corners_mm - other.corners_mm).max() < SAME_PLACE_MM)

    def cropped(self, box: Box) -> "Grid":
        affine = self.affine.copy()
        affine[:3, 3] = self.to_patient([side.start for side in box])
        slices, rows, columns = (side.stop - side.start for side in box)
        return replace(self, shape=(slices, rows, columns), affine=affine)


@dataclass(frozen=True, eq=False)
class Volume:
    voxels: Array
    grid: Grid

    def __post_init__(self) -> None:
        if self.voxels.shape != self.grid.shape:
            raise ValueError(f"Voxels of shape {self.voxels.shape} do not fit a grid of shape {self.grid.shape}.")

    def cropped(self, box: Box) -> "Volume":
        return Volume(self.voxels[box], self.grid.cropped(box))


def check_grid(grid: Grid, where: Place) -> None:
    """Refuse, from the header alone, a grid that is degenerate or past the size limits."""
    if min(grid.shape) < 1 or not np.isfinite(grid.affine).all() or grid.voxel_ml <= 1e-5 * prod(grid.spacing_mm):
        raise UserError(where, "the header gives no usable size or orientation; export the scan again.")
    if prod(grid.shape) > MAX_VOXELS:
        size = "×".join(map(str, reversed(grid.shape)))
        raise UserError(where, f"{size} voxels is past the limit of {MAX_VOXELS:,}; crop it to the head and neck.")
    if grid.extent_mm.max() > MAX_SIDE_MM or prod(grid.extent_mm) / 1e6 > MAX_FIELD_LITRES:
        size = "×".join(f"{side:.0f}" for side in reversed(grid.extent_mm))
        raise UserError(
            where,
            f"a field of view of {size} mm is past the limit of {MAX_SIDE_MM} mm a side and {MAX_FIELD_LITRES} litres; "
            "check the voxel size in its header, or crop it to the head and neck.",
        )
