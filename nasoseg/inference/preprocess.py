"""From a case's scans to what the networks see."""

from collections.abc import Mapping

import numpy as np

from nasoseg.case import SEQUENCES, TISSUE_LEVEL, SequenceName, WorkingImage
from nasoseg.geometry.coverage import Coverage
from nasoseg.geometry.orientation import reorient, reorient_grid
from nasoseg.geometry.resample import Values, resample, respaced
from nasoseg.grid import Array, Grid, Volume
from nasoseg.recipe import GridRecipe
from nasoseg.threads import in_threads

_SAMPLE_STEP_MM = 2.0
# Shares of the bright end of the scan.
_AIR_BELOW, _NOISY_AIR_BELOW, _DIM_BELOW = 0.1, 0.35, 0.25
# In Rayleigh noise, under 2% of the voxels pass this many times the median step between neighbours.
_NOISE_STEPS = 4.6
_NEARLY_ALL = 0.95


def working_grid(reference: Grid, recipe: GridRecipe) -> Grid:
    """RAS+ along the reference's own axes, so that oblique slices are used as they were acquired."""
    grid = reorient_grid(reference)
    step_mm, *pixel_mm = grid.spacing_mm
    slice_mm = max(step_mm, recipe.thinnest_slice_mm) if recipe.slice_mm == "acquired" else recipe.slice_mm
    side_mm = min(pixel_mm) if recipe.pixel_mm == "native" else recipe.pixel_mm
    return respaced(grid, (slice_mm, side_mm, side_mm))


def _normaliser(volume: Volume) -> Values:
    """Scale typical tissue, the trimmed mean of all that is not air, to TISSUE_LEVEL, and clip to [0, 1].

    It does not move with a few bright voxels or the amount of air in view. A median would jump between muscle and fat.
    """
    volume = reorient(volume)
    slices, rows, columns = np.maximum(_SAMPLE_STEP_MM // volume.grid.spacing_mm.round(3), 1).astype(int)
    sample = volume.voxels[::slices, ::rows, ::columns].astype(np.float32)
    dark = np.percentile(sample, 0.1)
    # Padding or a masked background must not count towards the bright end.
    signal = sample[sample > dark] - dark
    signal = np.sort(signal) if signal.size else np.ones(1, np.float32)
    body = signal[signal > _air_ceiling(sample - dark, signal[int(0.98 * signal.size)])]
    tissue = body[body.size // 5 : body.size - body.size // 5].mean(dtype=float)

    def normalise(voxels: Array) -> Array:
        voxels = voxels.astype(np.float32, order="C")
        voxels -= dark
        voxels *= np.float32(TISSUE_LEVEL / tissue)
        return voxels.clip(0, 1, out=voxels)

    return normalise


def _air_ceiling(sample: Array, bright: float) -> float:
    """Higher in a noisy scan, whose air would otherwise pass for tissue and outnumber it."""
    left, right = sample[..., :-1], sample[..., 1:]
    steps = abs(left - right)[(np.minimum(left, right) > 0) & (np.maximum(left, right) < _DIM_BELOW * bright)]
    noise = _NOISE_STEPS * float(np.median(steps)) if steps.size else 0
    return min(max(noise, _AIR_BELOW * bright), _NOISY_AIR_BELOW * bright)


def working_image(aligned: Mapping[SequenceName, Volume], grid: Grid) -> WorkingImage:
    slices, rows, columns = grid.shape
    voxels = np.zeros((slices, len(SEQUENCES), rows, columns), np.float32)
    for (name, volume), normaliser in zip(aligned.items(), in_threads(_normaliser, aligned.values()), strict=True):
        resample(volume, grid, "cubic", normaliser).voxels.clip(0, 1, out=voxels[:, SEQUENCES.index(name)])
    coverages = {name: Coverage(volume) for name, volume in aligned.items()}
    for name, coverage in coverages.items():
        if min(coverage.share_of(other) for other in coverages.values()) < _NEARLY_ALL:
            voxels[:, SEQUENCES.index(name)][~coverage.on(grid)] = TISSUE_LEVEL
    return WorkingImage(voxels, grid, tuple(name for name in SEQUENCES if name in aligned))
