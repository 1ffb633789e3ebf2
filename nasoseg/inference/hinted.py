"""Outlining where the user points: by the guide alone, or by a model's refiner with the guide as its prior."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from nasoseg.case import TISSUE_LEVEL, WorkingImage
from nasoseg.errors import UserError
from nasoseg.geometry.boxes import bounding_box, box_on, box_text, enclosing, whole_box
from nasoseg.geometry.masks import dice
from nasoseg.geometry.orientation import acquired_axis, reorient, reorient_grid, slices_across
from nasoseg.geometry.resample import resample, respaced
from nasoseg.grid import Array, Box, Grid, Volume
from nasoseg.inference.outline import (
    Lesion,
    Outline,
    Stopwatch,
    component_of,
    outline,
    ranked_components,
    refined_round,
)
from nasoseg.inference.segmentation import Flag
from nasoseg.recipe import Postprocessing
from nasoseg.stages.chain import Chain
from nasoseg.stages.guide import guide_probability

ImageOn = Callable[[Grid], WorkingImage]

GUIDE_THRESHOLD = 0.45
# A tumour on both sides of the airway, or in a few thick slices, falls into pieces.
_LEAST_PIECE_SHARE = 0.1
# A refiner that agrees less than this with the guide has missed what the user pointed at.
_LEAST_AGREEMENT = 0.5
_AIR_BELOW, _LEAST_TISSUE_SHARE = 0.2 * TISSUE_LEVEL, 0.1
# A T4 carcinoma is seldom 10 cm across, and a head is over 13 cm each way.
_LARGE_MM, _WHOLE_HEAD_MM = 100, 130
_LOW_CONFIDENCE = 0.8
_LEAST_SPAN, _MOST_OUTSIDE = 0.6, 0.25


@dataclass(frozen=True)
class Refinement:
    """A model's second stage, with the working image that it draws on."""

    chain: Chain
    refiner: str
    image: WorkingImage


def check_hint(hint: Box, source: Grid, image_on: ImageOn, where: str) -> None:
    """Refuse a hint that cannot be round a tumour: the guide would outline something all the same."""
    marked = source.cropped(hint)
    if (width_mm := np.sort(marked.extent_mm)[1]) > _WHOLE_HEAD_MM:
        problem = f"the box {box_text(hint)} is {width_mm:.0f} mm across, as a whole head is"
    elif not _holds_tissue(marked, image_on):
        problem = f"the box {box_text(hint)} lies over air"
    else:
        return
    raise UserError(where, f"{problem}; drag one snugly round the tumour in nasoseg preview.")


def _holds_tissue(marked: Grid, image_on: ImageOn) -> bool:
    sample = image_on(respaced(marked, np.maximum(marked.spacing_mm, marked.extent_mm / 24))).voxels
    return bool((sample.max(1) > _AIR_BELOW).mean() >= _LEAST_TISSUE_SHARE)


def outline_hints(
    hints: Sequence[Box], source: Grid, image_on: ImageOn, refinement: Refinement | None, *, confined: bool = False
) -> Outline:
    """One lesion for each hint, which lies on `source`. With `confined`, nothing is drawn outside the hints."""
    # In RAS+ order, so that the way the source is stored cannot change the result.
    upright, slices = reorient_grid(source), slices_across(source, acquired_axis(source))
    probability, regions = np.zeros(upright.shape, np.float32), np.zeros(upright.shape, np.int32)
    lesions, dropped, boxes = [], [], []
    for hint in hints:
        guided = guide_probability(image_on, slices, box_on(hint, source, slices))
        marked = box_on(hint, source, upright)
        box = marked if confined else box_on(whole_box(guided.grid.shape), guided.grid, upright)
        drawn, is_guided = resample(guided, upright.cropped(box)), True
        ranks = _ranks(drawn, marked, upright, GUIDE_THRESHOLD)
        if refinement:
            own_box, own, own_ranks = _by_refiner(refinement, guided, marked, upright)
            both = enclosing(box, own_box)
            masks = np.zeros((2, *upright.shape), bool)
            masks[0][box], masks[1][own_box] = ranks == 1, own_ranks == 1
            if not ranks.any() or dice(masks[0][both], masks[1][both]) >= _LEAST_AGREEMENT:
                box, drawn, ranks, is_guided = own_box, own, own_ranks, False
        np.maximum(probability[box], drawn.voxels, out=probability[box])
        regions[box][ranks == 1] = 1
        dropped += [(box, ranks == rank) for rank in range(2, ranks.max() + 1)]
        found = component_of(drawn, ranks == 1) if ranks.any() else None
        extent = bounding_box(ranks == 1)
        extent = extent and box_on(extent, drawn.grid, source)
        lesions.append(Lesion(hint, found, extent, is_guided))
        boxes.append(box)

    whole, others = Volume(probability, upright), []
    for box, part in dropped:
        if not regions[box][part].any():  # else it belongs to another hint
            others.append(component_of(whole.cropped(box), part))
            regions[box][part] = 1 + len(others)
    searched = reduce(enclosing, boxes)
    is_kept = regions[searched] == 1
    return Outline(
        regions=reorient(Volume(regions, upright), source.affine[:3, :3]),
        probability=reorient(whole, source.affine[:3, :3]),
        kept=component_of(whole.cropped(searched), is_kept) if is_kept.any() else None,
        dropped=tuple(others),
        found_box=None,
        box=box_on(searched, upright, source),
        lesions=tuple(lesions),
    )


def _by_refiner(refinement: Refinement, guided: Volume, marked: Box, upright: Grid) -> tuple[Box, Volume, Array]:
    chain, image = refinement.chain, refinement.image
    prior = resample(guided, image.grid).voxels
    seen, refined = refined_round(box_on(marked, upright, image.grid), image, chain, refinement.refiner, prior)
    box = enclosing(box_on(seen, image.grid, upright), marked)
    drawn = resample(Volume(refined, image.grid.cropped(seen)), upright.cropped(box))
    return box, drawn, _ranks(drawn, marked, upright, chain.cleaning(refinement.refiner).threshold)


def _ranks(drawn: Volume, marked: Box, upright: Grid, threshold: float) -> Array:
    """The regions above the threshold: 1 is the one that fills most of the hint, with any large pieces within it.

    Those outside the hint are 0.
    """
    ranks, _ = ranked_components(drawn, Postprocessing(median_window_px=1, threshold=threshold, keep="largest"))
    inside = np.bincount(ranks[box_on(marked, upright, drawn.grid)].ravel(), minlength=ranks.max() + 1)
    inside[0] = 0
    order = np.argsort(-inside, kind="stable")[: np.count_nonzero(inside)]
    is_piece = (inside > _LEAST_PIECE_SHARE * inside.max()) & (2 * inside > np.bincount(ranks.ravel()))
    others = order[1:][~is_piece[order[1:]]]
    renumbered = np.minimum(inside, 1).astype(np.int32)
    renumbered[others] = np.arange(2, len(others) + 2)
    return renumbered[ranks]


def with_others(hinted: Outline, refinement: Refinement, watch: Stopwatch) -> Outline:
    """Hints speak of the primary. The model's further structures, such as nodes, are still looked for."""
    if len(refinement.chain.structures) == 1:
        return hinted
    grid, others = hinted.regions.grid, []
    for other in outline(refinement.image, refinement.chain, refinement.refiner, grid, watch).others:
        mask = other.volume.voxels & ~hinted.mask.voxels
        others.append(replace(other, volume=Volume(mask, grid), volume_ml=np.count_nonzero(mask) * grid.voxel_ml))
    return replace(hinted, others=tuple(others))


def hint_flags(outline: Outline, *, has_model: bool) -> Iterator[Flag]:
    grid = outline.regions.grid
    across = acquired_axis(grid)
    for lesion in outline.lesions:
        name, sides_mm = f"the hint {box_text(lesion.hint)}", grid.cropped(lesion.hint).extent_mm
        if has_model and lesion.is_guided:
            message = f"The model did not find the lesion in {name}, so the guide drew it."
            yield Flag(code="drawn-by-guide", message=message)
        if sides_mm.max() > _LARGE_MM:
            message = f"At {sides_mm.max():.0f} mm, {name} is larger than a tumour usually is; draw it snugly."
            yield Flag(code="large-hint", message=message)
        elif sides_mm[across] < min(0.3 * np.delete(sides_mm, across).min(), grid.extent_mm[across] - 0.01):
            message = f"For its width, {name} has few slices; it should run from the tumour's first to its last."
            yield Flag(code="thin-hint", message=message)
        if not (lesion.found and lesion.extent):
            yield Flag(code="empty-hint", message=f"Nothing was found in {name}.")
            continue
        spans = grid.cropped(lesion.extent).extent_mm / sides_mm
        if spans.min() < _LEAST_SPAN or np.delete(spans, across).max() > 1 + 2 * _MOST_OUTSIDE:
            message = f"The contour is much {'smaller' if spans.min() < _LEAST_SPAN else 'larger'} than {name}."
            yield Flag(code="unlike-hint", message=message)
        if lesion.is_guided and lesion.found.confidence < _LOW_CONFIDENCE:
            message = f"The guide's confidence in {name} is only {lesion.found.confidence:.2f}."
            yield Flag(code="low-confidence", message=message)
