"""From a working image to a mask on the source grid: localise, refine, clean, and choose a component."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nasoseg.case import Structure, WorkingImage
from nasoseg.geometry.boxes import bounding_box, box_on, box_voxels, enclosing, grown, whole_box
from nasoseg.geometry.masks import connected_regions, dice
from nasoseg.geometry.orientation import reorient, reorient_grid
from nasoseg.geometry.resample import resample
from nasoseg.grid import Array, Box, Grid, Volume
from nasoseg.recipe import Postprocessing, Recipe
from nasoseg.stages.chain import Chain
from nasoseg.stages.localiser import is_single
from nasoseg.stages.network_stage import NetworkRefiner
from nasoseg.stages.refiner import Refiner

# A component this small counts half as much as a large one of the same confidence.
_HALF_CREDIBLE_ML = {"most-confident": 3.0, "best-placed": 0.3}
# Where the localiser sees nothing, what a refiner finds belongs to the structure that its box was drawn for.
_HEAD_START = 0.01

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
    """`confidence` is its mean probability, `centre_mm` its centroid in RAS+, `support` the localiser's mean.

    `core` is its part above the recipe's threshold, where a lower one was calibrated.
    """

    volume_ml: float
    confidence: float
    centre_mm: tuple[float, ...]
    support: float = 1
    core: "Component | None" = None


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


def ranked_components(
    probability: Volume, recipe: Postprocessing, located: Volume | None = None, core_from: float = 0
) -> tuple[Array, list[Component]]:
    """The regions above the threshold, the one to keep first: an array of their ranks from 1, and a list."""
    labels, boxes = connected_regions(probability.voxels >= recipe.threshold)
    components = [
        component_of(probability.cropped(box), labels[box] == number, located, core_from)
        for number, box in enumerate(boxes, 1)
    ]
    order = sorted(range(len(boxes)), key=lambda index: merit_of(components[index], recipe.keep), reverse=True)
    ranks = np.array([0, *np.argsort(order) + 1], np.int32)
    return ranks[labels], [components[index] for index in order]


def component_of(probability: Volume, inside: Array, located: Volume | None = None, core_from: float = 0) -> Component:
    """`located` is the localiser's probability, on a grid of its own."""
    values, indices, support = probability.voxels[inside], np.argwhere(inside), 1.0
    if located:
        points = located.grid.to_index(probability.grid.to_patient(indices[:: len(indices) // 1000 + 1]))
        support = float(
            located.voxels[*points.round().astype(int).clip(0, np.subtract(located.grid.shape, 1)).T].mean()
        )
    centre_mm = tuple(probability.grid.to_patient(indices.mean(0)).tolist())
    core = None
    if values.min() < core_from <= values.max():
        core = component_of(probability, inside & (probability.voxels >= core_from), located)
    return Component(values.size * probability.grid.voxel_ml, float(values.mean()), centre_mm, support, core)


def merit_of(component: Component, keep: str) -> float:
    """A neck node is often larger than the primary, and only the localiser sees where in the head a region lies."""
    if keep == "largest":
        return component.volume_ml
    # A low threshold adds a faint rim, which would count most against a small tumour.
    component = component.core or component
    size = component.volume_ml / (component.volume_ml + _HALF_CREDIBLE_ML[keep])
    return component.confidence**2 * size * (component.support if keep == "best-placed" else 1)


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


@dataclass(frozen=True, eq=False)
class Refined:
    """What the networks give, before any threshold. Arrays are (structure, slice, row, column) on the working grid."""

    grid: Grid
    probabilities: Array
    located: Array | None
    found: Sequence[Box]
    boxes: Sequence[Box]


def outline(
    image: WorkingImage, chain: Chain, refiner: str, source: Grid, watch: Stopwatch, given_box: Box | None = None
) -> Outline:
    """`given_box`, on `source`, takes the place of the localiser's boxes and is not grown."""
    refined = run_stages(image, chain, refiner, watch, given_box and box_on(given_box, source, image.grid))
    drawn = cleaned(refined, chain, refiner, source)
    watch.lap("clean")
    return drawn


def run_stages(
    image: WorkingImage, chain: Chain, refiner: str, watch: Stopwatch, given_box: Box | None = None
) -> Refined:
    prior, located, margin = None, None, (0, 0, 0)
    found: tuple[Box, ...] = (given_box or whole_box(image.grid.shape),)
    if chain.localiser and not given_box:
        localisation = chain.localiser.predict(image)
        prior, margin, found = localisation.probability, chain.localiser.margin(image.grid), localisation.boxes
        located = prior[None] if localisation.by_structure is None else localisation.by_structure
    watch.lap("localise")

    count = 1 if located is None else len(located)
    probabilities = np.zeros((count, *image.grid.shape), np.float32)
    boxes: list[Box] = []
    for tight in found:
        if earlier := next((box for box in boxes if enclosing(box, tight) == box), None):
            boxes.append(earlier)  # it has been drawn there
            continue
        box, refined = _refine(chain.refiners[refiner], image, tight, prior, margin, chain.recipe)
        watch.lap("refine")
        refined = adaptive_median(refined, chain.recipe.postprocessing.median_window_px)
        if located is not None and count > 1:
            claims = located[:, *box].copy()
            claims[located[:, *tight].sum((1, 2, 3)).argmax()] += _HEAD_START
            refined = refined * (claims.argmax(0) == np.arange(count)[:, None, None, None])
        np.maximum(probabilities[:, *box], refined, out=probabilities[:, *box])
        boxes.append(box)
        watch.lap("clean")
    return Refined(image.grid, probabilities, located, found, boxes)


def cleaned(refined: Refined, chain: Chain, refiner: str, source: Grid) -> Outline:
    # Components are found in RAS+ order, so that the way the source is stored cannot change them.
    grid, upright, threshold = refined.grid, reorient_grid(source), chain.cleaning(refiner).threshold
    on_source, regions = np.zeros(upright.shape, np.float32), np.zeros(upright.shape, np.int32)
    box, part, ranks, components = _on_source(refined, 0, chain, refiner, upright)
    kept, dropped = next(iter(components), None), components[1:]
    if kept and not _is_credible(kept, refined, chain, refiner):
        kept, dropped, ranks = None, components, ranks + (ranks > 0)
    on_source[box], regions[box] = part.voxels, ranks
    best, agreement = 0, None
    if kept:
        best = int(np.argmax([(regions[box_on(one, grid, upright)] == 1).sum() for one in refined.boxes]))
    if kept and refined.located is not None:
        agreement = dice(
            *(one[0][refined.boxes[best]] >= threshold for one in (refined.located, refined.probabilities))
        )

    others = []
    for place, name in enumerate(chain.structures[1 : len(refined.probabilities)], 1):
        box, _, ranks, found = _on_source(refined, place, chain, refiner, upright)
        mask = np.zeros(upright.shape, bool)
        mask[box] = (ranks == 1) & (regions[box] != 1)
        volume = reorient(Volume(mask, upright), source.affine[:3, :3])
        others.append(
            Structure(
                name, volume, np.count_nonzero(mask[box]) * upright.voxel_ml, found[0].confidence if found else None
            )
        )
    return Outline(
        regions=reorient(Volume(regions, upright), source.affine[:3, :3]),
        probability=reorient(Volume(on_source, upright), source.affine[:3, :3]),
        kept=kept,
        dropped=tuple(dropped),
        found_box=box_on(refined.found[best], grid, source) if refined.found else None,
        box=box_on(refined.boxes[best], grid, source) if refined.found else None,
        agreement=agreement,
        others=tuple(others),
    )


def _is_credible(component: Component, refined: Refined, chain: Chain, refiner: str) -> bool:
    """In a box that the user gave, anything is."""
    least = 0 if refined.located is None else chain.limits(refiner).least_merit
    return merit_of(component, chain.recipe.postprocessing.keep) >= least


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


def _on_source(
    refined: Refined, place: int, chain: Chain, refiner: str, source: Grid
) -> tuple[Box, Volume, Array, list[Component]]:
    """Of one structure: a box of `source`, and in it the probability and the regions by rank; and the components.

    Of a structure in many pieces, all those that the localiser saw too are the first region.
    """
    probability, cleaning = Volume(refined.probabilities[place], refined.grid), chain.cleaning(refiner, place)
    seen = bounding_box(probability.voxels >= cleaning.threshold if place else probability.voxels > 0)
    box = seen and box_on(grown(seen, (1, 1, 1), (1, 1, 1), refined.grid.shape), refined.grid, source)
    if not (box and box_voxels(box)):
        nothing = np.zeros((1, 1, 1), np.int32)
        return whole_box((1, 1, 1)), Volume(nothing, source.cropped(whole_box((1, 1, 1)))), nothing, []
    part = resample(probability, source.cropped(box))
    located = None if refined.located is None else Volume(refined.located[place], refined.grid)
    ranks, components = ranked_components(part, cleaning, located, chain.recipe.postprocessing.threshold)
    if not is_single(chain.structures, place):
        least = chain.recipe.localiser.threshold if chain.recipe.localiser else 0
        is_kept = np.array(
            [one.support >= least and _is_credible(one, refined, chain, refiner) for one in components], bool
        )
        if not is_kept.any():
            return box, part, np.zeros_like(ranks), []
        ranks, components = joined(part, ranks, components, is_kept)
    return box, part, ranks, components


def joined(
    probability: Volume, ranks: Array, components: Sequence[Component], is_kept: Array
) -> tuple[Array, list[Component]]:
    """The kept components as the first, and the others numbered from 2."""
    ranks = np.r_[0, np.where(is_kept, 1, 1 + np.cumsum(~is_kept))].astype(np.int32)[ranks]
    return ranks, [component_of(probability, ranks == 1), *compress(components, ~is_kept)]
