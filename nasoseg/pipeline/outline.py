"""From a working image to a mask on the source grid."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nasoseg.case import WorkingImage
from nasoseg.geometry.boxes import bounding_box, box_on, box_voxels, grown, whole_box
from nasoseg.geometry.orientation import reorient, reorient_grid
from nasoseg.geometry.resample import resample
from nasoseg.grid import Array, Box, Grid, Volume
from nasoseg.metrics.overlap import dice
from nasoseg.pipeline.postprocess import Component, adaptive_median, ranked_components
from nasoseg.pipeline.stopwatch import Stopwatch
from nasoseg.recipe import Recipe
from nasoseg.stages.chain import Chain
from nasoseg.stages.refiner import Refiner

# The papers' margin, for a hint to a model with no localiser to say.
_MARGIN = (1, 15, 15)


@dataclass(frozen=True)
class Lesion:
    """What was found in one hint, and its bounding box. `is_guided` if the guide drew it, and not a model's refiner."""

    hint: Box
    found: Component | None
    extent: Box | None
    is_guided: bool


@dataclass(frozen=True, eq=False)
class Outline:
    """Everything lies on the source grid.

    `regions` is 1 in the tumour, 2 in the first of `dropped`, and so on. `found_box` is the localiser's,
    `box` the one in which the refiner drew, and `agreement` the Dice between the two stages' masks in it.
    With hints, the tumour is all of `lesions`.
    """

    regions: Volume
    probability: Volume
    kept: Component | None
    dropped: tuple[Component, ...]
    found_box: Box | None
    box: Box | None
    agreement: float | None = None
    lesions: tuple[Lesion, ...] = ()

    @cached_property
    def mask(self) -> Volume:
        return Volume(self.regions.voxels == 1, self.regions.grid)


def outline(
    image: WorkingImage, chain: Chain, refiner: str, source: Grid, watch: Stopwatch, given_box: Box | None = None
) -> Outline:
    """`given_box`, on `source`, takes the place of the localiser's boxes and is not grown."""
    grid, cleaning = image.grid, chain.recipe.postprocessing
    prior, margin = None, (0, 0, 0)
    found: tuple[Box, ...] = (whole_box(grid.shape),)
    if given_box:
        found = (box_on(given_box, source, grid),)
    elif chain.localiser:
        localisation = chain.localiser.predict(image)
        prior, margin, found = localisation.probability, chain.localiser.margin(grid), localisation.boxes
    watch.lap("localise")

    probability, boxes = np.zeros(grid.shape, np.float32), []
    for tight in found:
        box, refined = _refine(chain.refiners[refiner], image, tight, prior, margin, chain.recipe)
        watch.lap("refine")
        probability[box] = np.maximum(probability[box], adaptive_median(refined, cleaning.median_window_px))
        boxes.append(box)
        watch.lap("clean")

    # Components are found in RAS+ order, so that the way the source is stored cannot change them.
    upright = reorient_grid(source)
    on_source, regions, components = _on_source(Volume(probability, grid), upright, chain)
    best = 0
    if components:
        best = int(np.argmax([(regions[box_on(box, grid, upright)] == 1).sum() for box in boxes]))
    agreement = None
    if components and prior is not None:
        agreement = dice(prior[boxes[best]] >= cleaning.threshold, probability[boxes[best]] >= cleaning.threshold)
    watch.lap("clean")
    return Outline(
        regions=reorient(Volume(regions, upright), source.affine[:3, :3]),
        probability=reorient(Volume(on_source, upright), source.affine[:3, :3]),
        kept=components[0] if components else None,
        dropped=tuple(components[1:]),
        found_box=box_on(found[best], grid, source) if found else None,
        box=box_on(boxes[best], grid, source) if found else None,
        agreement=agreement,
    )


def refined_round(hint: Box, image: WorkingImage, chain: Chain, refiner: str, prior: Array) -> tuple[Box, Array]:
    """The refiner's cleaned probability and its box, with `hint` in the place of a localiser's box."""
    margin = chain.localiser.margin(image.grid) if chain.localiser else _MARGIN
    box, refined = _refine(chain.refiners[refiner], image, hint, prior, margin, chain.recipe)
    return box, adaptive_median(refined, chain.recipe.postprocessing.median_window_px)


def _refine(
    refiner: Refiner, image: WorkingImage, tight: Box, prior: Array | None, margin: tuple[int, ...], recipe: Recipe
) -> tuple[Box, Array]:
    """Refine inside the grown box, and again with a side moved out for as long as the mask touches it."""
    box = grown(tight, margin, margin, image.grid.shape)
    probability = refiner.predict(image, box, prior)
    for _ in range(recipe.localiser.regrowths if recipe.localiser else 0):
        if not (drawn := bounding_box(probability >= recipe.postprocessing.threshold)):
            break
        before = [step * (side.start == 0) for step, side in zip(margin, drawn, strict=True)]
        after = [step * (side.stop == size) for step, side, size in zip(margin, drawn, probability.shape, strict=True)]
        wider = grown(box, before, after, image.grid.shape)
        if wider == box:
            break
        box, probability = wider, refiner.predict(image, wider, prior)
    return box, probability


def _on_source(probability: Volume, source: Grid, chain: Chain) -> tuple[Array, Array, list[Component]]:
    """The probability, its regions numbered by rank, and the components, all on `source`."""
    on_source, regions = np.zeros(source.shape, np.float32), np.zeros(source.shape, np.int32)
    if not (seen := bounding_box(probability.voxels > 0)):
        return on_source, regions, []
    box = box_on(grown(seen, (1, 1, 1), (1, 1, 1), probability.grid.shape), probability.grid, source)
    if not box_voxels(box):
        return on_source, regions, []
    cropped = resample(probability, source.cropped(box))
    on_source[box] = cropped.voxels
    regions[box], components = ranked_components(cropped, chain.recipe.postprocessing)
    return on_source, regions, components
