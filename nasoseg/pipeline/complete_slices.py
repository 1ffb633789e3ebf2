"""The tumour's probability on undrawn slices: CODL fitted to the drawn ones, joined with their shapes and the guide."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.special import expit

from nasoseg.case import SequenceName
from nasoseg.geometry.resample import resample, resample_mask, respaced
from nasoseg.geometry.shape_interpolation import depth_between_slices
from nasoseg.grid import Array, Volume
from nasoseg.pipeline.working_image import working_image
from nasoseg.recipe import CODLSettings, FamilyWeights
from nasoseg.stages.codl_pixels import log_odds, pixel_views, some_of, texture_codl, tumour_share

_SETTINGS = CODLSettings(
    atoms=12,
    neighbours=25,
    lambdas="paper",
    family_weights=FamilyWeights(gabor=0.07, moments=0.07, glcm=0.07, pixel=0.79),
)
_SAMPLES, _GUESSED_SAMPLES = 8000, 6000
_SURE_ODDS = 1.0
_SMALLEST_MEANT_HOLE_MM2 = 20.0
_PIXEL_MM = _SMOOTHING_MM = 1.0
# The shape's log odds. Those at its border make up for a sample that is mostly other tissue.
_ODDS_AT_BORDER, _ODDS_PER_MM = 1.2, 0.25
# The guide's log odds count for less where a shape does too. CODL's second lesson leans on both: shape, then guide.
_GUIDE_WEIGHT_BETWEEN, _GUIDE_WEIGHT_BEYOND, _FIRST_GUESS_WEIGHTS = 0.35, 0.6, (0.5, 0.7)
# Further outside or inside the shape than this, not even a unanimous vote would overturn it, so none is taken.
REACH_MM, _SURE_DEPTH_MM = 20.0, 11.0


@dataclass(frozen=True, eq=False)
class Completion:
    """`open_ends` are the outermost drawn slices beyond which much of the tumour seems to go on."""

    probability: Array
    open_ends: tuple[int, ...]


def complete_slices(
    drawn: Volume, reach: range, scans: Mapping[SequenceName, Volume], guided: Array | None
) -> Completion:
    """`drawn` has drawn slices along its first axis, on which the probability is exactly 0 or 1.

    The tumour lies on the slices in `reach`. `guided` is the guide's probability, needed beyond the drawn ones.
    """
    areas = drawn.voxels.sum((1, 2))
    first, last = np.flatnonzero(areas)[[0, -1]].tolist()
    depth_mm = depth_between_slices(drawn, rounded=True)
    prior_odds = _ODDS_AT_BORDER + _ODDS_PER_MM * depth_mm
    first_guess = prior_odds.copy()
    if guided is not None:
        guide_odds = log_odds(guided)
        first_guess = _FIRST_GUESS_WEIGHTS[0] * prior_odds + _FIRST_GUESS_WEIGHTS[1] * guide_odds
        prior_odds += _GUIDE_WEIGHT_BETWEEN * guide_odds
        for outer, end in ((slice(reach.start, first), first), (slice(last + 1, reach.stop), last)):
            first_guess[outer] = prior_odds[outer] = _GUIDE_WEIGHT_BEYOND * guide_odds[outer]
            depth_mm[outer] = depth_mm[end].clip(None, 0)
    asked = (areas == 0)[:, None, None] & (depth_mm > -REACH_MM) & (depth_mm < _SURE_DEPTH_MM)
    steps_out = ((reach[0], reach[0] - 1), (reach[-1], reach[-1] + 1))
    beyond = {end: outer for end, outer in steps_out if areas[end] and 0 <= outer < len(areas)}
    for end, outer in beyond.items():
        asked[outer] = drawn.voxels[end]
    near = (depth_mm[areas > 0] > -REACH_MM).any(0) & (areas > 0)[:, None, None]
    odds = _texture_odds(drawn, scans, near, asked, first_guess)

    probability = expit(odds + prior_odds)
    probability = ndimage.gaussian_filter(probability, _SMOOTHING_MM / drawn.grid.spacing_mm[1:], axes=(1, 2))
    # Only a drawing with a hole of its own, such as the airway, says that the tumour may have any.
    largest_hole_px = max(_holes(plane).sum() for plane in drawn.voxels[areas > 0])
    if largest_hole_px * drawn.grid.spacing_mm[1:].prod() < _SMALLEST_MEANT_HOLE_MM2:
        for plane in probability:
            plane[_holes(plane >= 0.5)] = 0.5
    probability[areas > 0] = drawn.voxels[areas > 0]
    open_ends = (end for end, outer in beyond.items() if (odds[outer][drawn.voxels[end]] > 0).sum() > areas.max() / 3)
    return Completion(probability, tuple(open_ends))


def _texture_odds(
    drawn: Volume, scans: Mapping[SequenceName, Volume], known: Array, asked: Array, prior_odds: Array
) -> Array:
    """CODL's log odds where `asked`, having learnt where `known`. Zero elsewhere, or with too little to learn.

    It then learns again with its own sure answers added, which brings in tissue that no drawn slice shows.
    """
    grid = respaced(drawn.grid, (drawn.grid.spacing_mm[0], _PIXEL_MM, _PIXEL_MM))
    tumour, known, asked = (
        resample_mask(Volume(mask, drawn.grid), grid).voxels for mask in (drawn.voxels, known, asked)
    )
    rng, odds = np.random.default_rng(0), np.zeros(grid.shape, np.float32)
    sample = some_of(np.argwhere(known), _SAMPLES, rng)
    if np.bincount(tumour[*sample.T], minlength=2).min() >= _SETTINGS.neighbours:
        image = working_image(scans, grid)

        def learn_from(pixels: Array, is_tumour: Array) -> None:
            codl = texture_codl(_SETTINGS).fit(pixel_views(image, pixels), is_tumour[*pixels.T])
            odds[asked] = log_odds(tumour_share(codl, image, np.argwhere(asked)))

        learn_from(sample, tumour)
        # Beyond the outermost slices the prior's odds are -inf, which interpolation cannot take.
        between = np.isfinite(prior_odds).any((1, 2), keepdims=True)
        guess = odds + resample(Volume(np.where(between, prior_odds, 0), drawn.grid), grid).voxels
        guess = ndimage.gaussian_filter(guess, _SMOOTHING_MM / _PIXEL_MM, axes=(1, 2))
        sure = some_of(np.argwhere(asked & between & (np.abs(guess) > _SURE_ODDS)), _GUESSED_SAMPLES, rng)
        learn_from(np.vstack([sample, sure]), np.where(asked, guess > 0, tumour))
    return resample(Volume(odds, grid), drawn.grid).voxels


def _holes(plane: Array) -> Array:
    return ndimage.binary_fill_holes(plane) & ~plane
