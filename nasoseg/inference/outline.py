"""From a working image to a mask on the source grid: localise, refine, clean, and choose a component."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nasoseg.case import Structure, WorkingImage
from nasoseg.geometry.boxes import bounding_box, box_on, box_voxels, grown, whole_box
from nasoseg.geometry.masks import connected_regions, dice
from nasoseg.geometry.orientation import reorient, reorient_grid
from nasoseg.geometry.resample import resample
from nasoseg.grid import Array, Box, Grid, Volume
from nasoseg.recipe import Postprocessing, Recipe
from nasoseg.stages.chain import Chain
from nasoseg.stages.network_stage import NetworkRefiner
from nasoseg.stages.refiner import Refiner

# A component this small counts half as much as a large one of the same confidence.
_HALF_CREDIBLE_ML = 3.0

# The papers' margin, for a hint to a model with no localiser to say.
_MARGIN = (1, 15, 15)


class Stopwatch:
    def __init__(self, seconds: Mapping[str, float] | None = None) -> None:
        self.seconds = dict(seconds or {})
        self._last = time.perf_counter()

    def lap(self, stage: str) -> None:
        """Count the time since the last lap towards `stage`."""
        now = time.perf_counter()
        self.seconds[stage] = round(self.seconds.get(stage, 0) + now - self._last, 3)
        self._last = now


@dataclass(frozen=True)
class Component:
    """`confidence` is its mean probability, and `centre_mm` its centroid in RAS+."""

    volume_ml: float
    confidence: float
    centre_mm: tuple[float, ...]


def adaptive_median(probability: Array, largest_window_px: int) -> Array:
    """Replace in-plane impulses by the local median, and leave other pixels alone.

    The window grows until its median is no extreme. Working across slices would delete a tumour's thin ends.
    """
    filtered = probability.copy()
    for plane, result in zip(probability, filtered, strict=True):
        rows, columns = np.indices(plane.shape).reshape(2, -1)
        for side in range(3, largest_window_px + 1, 2):
            windows = sliding_window_view(np.pad(plane, side // 2, "edge"), (side, side))[rows, columns]
            low, median, high = np.sort(windows.reshape(-1, side**2))[:, [0, side**2 // 2, -1]].T
            pixels, settled = plane[rows, columns], (low < median) & (median < high)
            result[rows, columns] = np.where(settled & (low < pixels) & (pixels < high), pixels, median)
            rows, columns = rows[~settled], columns[~settled]
    return filtered


def ranked_components(probability: Volume, recipe: Postprocessing) -> tuple[Array, list[Component]]:
    """The regions above the threshold, the one to keep first: an array of their ranks from 1, and a list."""
    labels, boxes = connected_regions(probability.voxels >= recipe.threshold)
    components = [component_of(probability.cropped(box), labels[box] == number) for number, box in enumerate(boxes, 1)]
    merit = _credibility if recipe.keep == "most-confident" else lambda component: component.volume_ml
    order = sorted(range(len(boxes)), key=lambda index: merit(components[index]), reverse=True)
    ranks = np.array([0, *np.argsort(order) + 1], np.int32)
    return ranks[labels], [components[index] for index in order]


def component_of(probability: Volume, inside: Array) -> Component:
    values, centre_mm = probability.voxels[inside], probability.grid.to_patient(np.argwhere(inside).mean(0))
    return Component(values.size * probability.grid.voxel_ml, float(values.mean()), tuple(centre_mm.tolist()))


def _credibility(component: Component) -> float:
    """Size counts ever less as it grows: a neck node is often larger than the primary tumour."""
    return component.confidence**2 * component.volume_ml / (component.volume_ml + _HALF_CREDIBLE_ML)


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
    others: tuple[Structure, ...] = ()  # what else the model draws, such as nodes, even where that is nothing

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
    refiner: NetworkRefiner | Refiner,
    image: WorkingImage,
    tight: Box,
    prior: Array | None,
    margin: tuple[int, ...],
    recipe: Recipe,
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
