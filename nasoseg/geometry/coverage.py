"""Where a scan holds an image, and where only padding or nothing."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nasoseg.geometry.resample import resample
from nasoseg.grid import Array, Grid, Volume

_SAMPLE_STEP_MM = 4.0
_BLANK_BELOW = 0.1  # of the range of values in the slices on either side
_TISSUE_ABOVE = 0.2  # of the bright end of the scan
_LONGEST_BRIDGE = 2  # slices
_SURELY_PADDING = -500


@dataclass(frozen=True, eq=False)
class Coverage:
    volume: Volume

    @cached_property
    def blank(self) -> tuple[int, Array]:
        """The axis along which slices were stacked, and which of them are blank."""
        spacing_mm, voxels = self.volume.grid.spacing_mm, self.volume.voxels
        steps = np.clip(_SAMPLE_STEP_MM // spacing_mm, 1, np.maximum(np.array(voxels.shape) // 32, 1)).astype(int)
        found = []
        for axis in np.flatnonzero(spacing_mm > 0.9 * spacing_mm.max()).tolist():
            sample = voxels[*(slice(None, None, 1 if other == axis else steps[other]) for other in range(3))]
            in_plane = tuple({0, 1, 2} - {axis})
            ranges = sample.max(in_plane).astype(float) - sample.min(in_plane)
            # A few stray voxels must not make all the rest look blank.
            usual = np.minimum(ranges, np.median(ranges[ranges > 0]) if ranges.any() else 0)
            around = np.minimum(np.maximum.accumulate(usual), np.maximum.accumulate(usual[::-1])[::-1])
            found.append((axis, (ranges <= _BLANK_BELOW * around) & ranges.any()))
        return max(found, key=lambda one: (len(inner(one[1])), one[1].sum()))

    def holds(self, points_mm: Array) -> Array:
        (axis, blank), grid = self.blank, self.volume.grid
        indices = np.rint(grid.to_index(points_mm)).astype(int)
        return ((indices >= 0) & (indices < grid.shape)).all(axis=1) & ~blank.take(indices[:, axis], mode="clip")

    def on(self, target: Grid) -> Array:
        """Which voxels of `target` it holds."""
        (axis, blank), grid = self.blank, self.volume.grid
        # One voxel a slice, as large as the slice, says it all.
        sizes = np.where(np.arange(3) == axis, 1, grid.shape)
        affine = grid.affine.copy()
        affine[:3, :3], affine[:3, 3] = affine[:3, :3] * sizes, grid.to_patient((sizes - 1) / 2)
        held = (~blank).reshape(np.array(grid.shape) // sizes)
        return resample(Volume(held, Grid(held.shape, affine)), target, "nearest").voxels > 0.5

    @cached_property
    def tissue_mm(self) -> Array:
        """Evenly spread points at which it shows the patient."""
        steps = np.maximum(2 * _SAMPLE_STEP_MM // self.volume.grid.spacing_mm, 1).astype(int)
        sample = self.volume.voxels[*(slice(step // 2, None, step) for step in steps)].astype(np.float32)
        dark, bright = np.percentile(sample, (1, 99)) if sample.size else (0, 0)
        return self.volume.grid.to_patient(
            np.argwhere(sample > dark + _TISSUE_ABOVE * (bright - dark)) * steps + steps // 2
        )

    def share_of(self, other: "Coverage") -> float:
        """How much it holds of the patient that `other` shows."""
        return float(self.holds(other.tissue_mm).mean()) if len(other.tissue_mm) else 1


def inner(blank: Array) -> Array:
    """The indices of the blank slices that have an image on both sides."""
    held = np.flatnonzero(~blank)
    return np.flatnonzero(blank[: held[-1]] & (np.arange(held[-1]) > held[0]))


def bridged(volume: Volume) -> tuple[Volume, Array]:
    """Short runs of blank slices interpolated from their neighbours, as missing ones are; and all inner blank ones."""
    axis, blank = Coverage(volume).blank
    if not len(lost := inner(blank)):
        return volume, lost
    voxels, held = volume.voxels.astype(np.float32), np.flatnonzero(~blank)
    planes = np.moveaxis(voxels, axis, 0)
    for index, after in zip(lost, np.searchsorted(held, lost), strict=True):
        below, above = held[after - 1], held[after]
        if above - below <= _LONGEST_BRIDGE + 1:
            planes[index] = planes[below] + (index - below) / (above - below) * (planes[above] - planes[below])
    return Volume(voxels, volume.grid), lost


def without_padding(volume: Volume) -> Volume:
    """A value far outside the image's own, such as -2000 around a round field of view, becomes air."""
    voxels = volume.voxels
    lowest, corners = voxels.min(), voxels[:, :: voxels.shape[1] - 1 or 1, :: voxels.shape[2] - 1 or 1]
    # Stored without a sign, -2000 is 63536.
    if (highest := corners.max()) >= 2**15 - 1 and highest / 2 > voxels[voxels != highest].max(initial=lowest):
        return Volume(np.where(voxels == highest, lowest, voxels), volume.grid)
    if lowest >= 0 or not (rest := voxels[voxels > lowest]).size:
        return volume
    darkest = rest.min()
    # Resampling leaves a thin ramp between the padding and the image.
    if darkest >= 0 or (lowest <= _SURELY_PADDING and 5 * np.count_nonzero(rest < 0) < voxels.size - rest.size):
        return Volume(voxels.clip(0), volume.grid)
    if float(darkest) - float(lowest) > 0.1 * (float(rest.max()) - float(darkest)):
        return Volume(voxels.clip(darkest), volume.grid)
    return volume
