"""From a few drawn slices to a whole contour: CODL fitted to those slices, joined with their shapes and the guide."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.special import expit

from nasoseg.case import Case, SequenceName
from nasoseg.datasets.labelled import LabelChoice
from nasoseg.discovery.origin import scans_digest
from nasoseg.errors import Place, UsageError
from nasoseg.geometry.boxes import bounding_box, box_on, grown
from nasoseg.geometry.masks import depth_between_slices
from nasoseg.geometry.orientation import reorient, reorient_grid
from nasoseg.geometry.resample import resample, resample_mask, respaced
from nasoseg.grid import Array, Grid, Volume
from nasoseg.inference.align import align_case
from nasoseg.inference.drawing import Drawing, drawing_of, read_drawing
from nasoseg.inference.flags import review_flags
from nasoseg.inference.outline import Component, Outline, Stopwatch, joined, ranked_components
from nasoseg.inference.preprocess import working_image
from nasoseg.inference.segmentation import Flag, Segmentation
from nasoseg.recipe import CODLSettings, FamilyWeights, Postprocessing
from nasoseg.stages.guide import guide_probability
from nasoseg.stages.multiview_refiner import log_odds, pixel_views, some_of, texture_codl, tumour_share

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

NEXT_SLICE, OPEN_END = "draw-next", "open-end"

_COMPONENTS = Postprocessing(median_window_px=1, threshold=0.5, keep="largest")


@dataclass(frozen=True, eq=False)
class _Completion:
    """`open_ends` are the outermost drawn slices beyond which much of the tumour seems to go on."""

    probability: Array
    open_ends: tuple[int, ...]


def complete_slices(
    drawn: Volume, reach: range, scans: Mapping[SequenceName, Volume], guided: Array | None
) -> _Completion:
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
        for further, end in ((slice(reach.start, first), first), (slice(last + 1, reach.stop), last)):
            first_guess[further] = prior_odds[further] = _GUIDE_WEIGHT_BEYOND * guide_odds[further]
            depth_mm[further] = depth_mm[end].clip(None, 0)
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
    return _Completion(probability, tuple(open_ends))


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


def complete(
    case: Case,
    drawn: Place | Array,
    *,
    first: int | None = None,
    last: int | None = None,
    label: int | Sequence[int] | None = None,
    roi: str | Sequence[str] | None = None,
) -> Segmentation:
    """The whole contour from a few slices, drawn in a file or in a mask (i, j, k) on the reference scan."""
    if isinstance(drawn, np.ndarray) and drawn.shape == case.image.grid.shape[::-1]:
        drawing = drawing_of(Volume(drawn.T != 0, case.image.grid), (first, last), "`drawn`")
    elif isinstance(drawn, np.ndarray) or not case.source:
        raise UsageError("`drawn`", f"give a mask of the reference scan's shape, {case.image.grid.shape[::-1]}.")
    else:
        source, drawing = read_drawing(Path(drawn), case.source, LabelChoice.of(label, roi), (first, last))
        case = replace(
            case, source=source, reference=source.reference, origin=replace(case.origin, scans=scans_digest(source))
        )
    return complete_case(case, Stopwatch(), drawing)


def complete_case(case: Case, watch: Stopwatch, drawing: Drawing) -> Segmentation:
    watch.lap("read")
    aligned = align_case(case)
    watch.lap("align")
    whole, tight = drawing.slices, bounding_box(drawing.slices.voxels)
    assert tight, "an empty drawing is refused when it is read"
    hint = (drawing.reach, tight[1], tight[2])
    margin = (1, *np.ceil(REACH_MM / whole.grid.spacing_mm[1:] - 0.01).astype(int))
    box = grown(hint, margin, margin, whole.grid.shape)
    drawn, guided = whole.cropped(box), None
    # A tumour's two ends alone say nothing of how wide it is, which the guide must be told.
    if len(drawing.drawn_on) > 2 or hint != tight:
        image_on = partial(working_image, aligned.volumes)
        guided = resample(guide_probability(image_on, whole.grid, hint, whole.voxels), drawn.grid).voxels
    reach = range(hint[0].start - box[0].start, hint[0].stop - box[0].start)
    completion = complete_slices(drawn, reach, aligned.volumes, guided)
    watch.lap("refine")

    regions, kept, dropped = _regions(drawn, completion.probability)
    grid = drawing.mask.grid

    def on_source(cropped: Array) -> Volume:
        voxels = np.zeros(whole.grid.shape, cropped.dtype)
        voxels[box] = cropped
        return replace(reorient(Volume(voxels, whole.grid), grid.affine[:3, :3]), grid=grid)

    outline = Outline(
        on_source(regions), on_source(completion.probability), kept, dropped, None, box_on(box, whole.grid, grid)
    )
    flags = (*_advice(drawn, reach, completion, regions == 1, drawing), *review_flags(case, aligned, outline))
    watch.lap("clean")
    return Segmentation(case, aligned, outline, None, flags, is_semi_automatic=True, seconds=watch.seconds)


def next_slice(drawn: Array, reach: range, probability: Array, mask: Array) -> int:
    """An undrawn slice on which the contour breaks off, or else the one with the most pixels in doubt."""
    doubt = np.minimum(probability, 1 - probability).sum((1, 2))
    undrawn = [index for index in reach if not drawn[index].any()]
    return max(undrawn, key=lambda index: (not mask[index].any(), doubt[index]))


def _regions(drawn: Volume, probability: Array) -> tuple[Array, Component, tuple[Component, ...]]:
    """The tumour is every component that holds something drawn; the others are numbered from 2."""
    ranks, components = ranked_components(volume := Volume(probability, drawn.grid), _COMPONENTS)
    regions, (kept, *dropped) = joined(
        volume, ranks, components, np.isin(np.arange(1, len(components) + 1), ranks[drawn.voxels])
    )
    return regions, kept, tuple(dropped)


def _advice(drawn: Volume, reach: range, completion: _Completion, mask: Array, drawing: Drawing) -> Iterator[Flag]:
    wanted = _slice_name(next_slice(drawn.voxels, reach, completion.probability, mask), drawn.grid, drawing)
    yield Flag(code=NEXT_SLICE, message=f"Most worth drawing next: {wanted}.")
    for end in completion.open_ends:
        name = _slice_name(end, drawn.grid, drawing)
        message = f"The contour stops as drawn on {name}, but the tumour may go on; if so, draw its last slice."
        yield Flag(code=OPEN_END, message=message)


def _slice_name(index: int, grid: Grid, drawing: Drawing) -> str:
    """As the preview counts it, by its index in mask.nii.gz for a viewer, and by position for a planning system."""
    centre_mm = grid.to_patient([index, *(np.array(grid.shape[1:]) - 1) / 2])
    number = round(drawing.mask.grid.to_index(centre_mm)[drawing.axis])
    axis = np.abs(grid.affine[:3, 0]).argmax()
    side = ("RAS" if centre_mm[axis] >= 0 else "LPI")[axis]
    whole = reorient_grid(drawing.mask.grid, grid.affine[:3, :3])
    counted = f"slice {round(whole.to_index(centre_mm)[0]) + 1} of {whole.shape[0]}"
    return f"{counted} ({'kji'[drawing.axis]} = {number}, {side} {abs(centre_mm[axis]):.1f} mm)"
