"""The first stage: an FCN that says roughly where the tumour may be."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from math import ceil

import numpy as np

from nasoseg.case import NODES, PRIMARY, WorkingImage
from nasoseg.geometry.boxes import bounding_box, box_between, box_limits, enclosing, grown, overlap
from nasoseg.geometry.masks import connected_regions
from nasoseg.grid import Array, Box, Grid
from nasoseg.recipe import LocaliserRecipe
from nasoseg.stages.network_stage import Example, NetworkStage
from nasoseg.stages.refiner import BoxedCase

_FAINTEST_CANDIDATE = 0.02
_MOST_NODES = 30


@dataclass(frozen=True, eq=False)
class Localisation:
    """The probability on the working grid, and a tight box round each candidate region, best first.

    With several structures, that is the probability of any, and `by_structure` is (structure, slice, row, column).
    """

    probability: Array
    boxes: tuple[Box, ...]
    by_structure: Array | None = None


class Localiser(NetworkStage):
    recipe: LocaliserRecipe

    def __init__(self, recipe: LocaliserRecipe, device: str, structures: Sequence[str] = (PRIMARY,)) -> None:
        super().__init__(recipe, device, len(structures))
        self.structures = tuple(structures)

    def predict(self, image: WorkingImage) -> Localisation:
        slices, rows, columns = image.grid.shape
        coarse = self._predict(image, self._shrunk(image.voxels), slice(0, slices))
        coarse = coarse.reshape(slices, self.answers, *coarse.shape[-2:]).swapaxes(0, 1)
        fine = self._enlarging(rows) @ coarse @ self._enlarging(columns).T
        scale = (1, self.recipe.coarseness, self.recipe.coarseness)
        found = (self._candidates(one, is_single(self.structures, place)) for place, one in enumerate(coarse))
        limits = (box_limits(box) for boxes in found for box in boxes)
        boxes = [box_between(starts * scale, stops * scale, image.grid.shape) for starts, stops in limits]
        if self.answers == 1:
            return Localisation(fine[0], self._joined(boxes, image.grid))
        return Localisation(np.minimum(fine.sum(0), 1), self._joined(boxes, image.grid), fine)

    def margin(self, grid: Grid) -> tuple[int, int, int]:
        """By how many slices, rows and columns a box grows each way."""
        slices = ceil(self.recipe.margin_across_mm / grid.spacing_mm[0] - 0.01)
        return slices, self.recipe.margin_px, self.recipe.margin_px

    def grown(self, box: Box, grid: Grid) -> Box:
        return grown(box, self.margin(grid), self.margin(grid), grid.shape)

    def _candidates(self, probability: Array, is_single: bool) -> list[Box]:
        # Where nothing passes the threshold, the refiner still gets to judge the likeliest place for a primary.
        likeliest = max(min(self.recipe.threshold, probability.max() / 2), _FAINTEST_CANDIDATE)
        threshold, most = (likeliest, self.recipe.candidates) if is_single else (self.recipe.threshold, _MOST_NODES)
        regions, boxes = connected_regions(probability >= threshold)
        evidence = [(probability[box][regions[box] == number] ** 2).sum() for number, box in enumerate(boxes, 1)]
        return [boxes[index] for index in np.argsort(evidence)[::-1][:most]]

    def _joined(self, boxes: list[Box], grid: Grid) -> tuple[Box, ...]:
        """A region within a better one's margin is likely a part of it, and is refined with it."""
        joined: list[Box] = []
        for box in boxes:
            near = next((index for index, better in enumerate(joined) if overlap(self.grown(better, grid), box)), None)
            if near is None:
                joined.append(box)
            else:
                joined[near] = enclosing(joined[near], box)
        return tuple(joined)

    def _shrunk(self, voxels: Array) -> Array:
        """The mean of each block in plane. A last block that is not whole repeats the edge."""
        side, shrunk = self.recipe.coarseness, voxels
        if any(extra := [-size % side for size in voxels.shape[-2:]]):
            shrunk = np.pad(voxels, [(0, 0)] * (voxels.ndim - 2) + [(0, count) for count in extra], "edge")
        shrunk = reduce(np.add, (shrunk[..., start::side, :].astype(np.float32, copy=False) for start in range(side)))
        return reduce(np.add, (shrunk[..., start::side] for start in range(side))) / side**2

    def _enlarging(self, size: int) -> Array:
        """The matrix that interpolates a shrunk line linearly back to `size` pixels."""
        coarse = np.arange(ceil(size / self.recipe.coarseness))
        places = ((np.arange(size) + 0.5) / self.recipe.coarseness - 0.5).clip(0, coarse[-1])
        return (1 - abs(np.subtract.outer(places, coarse))).clip(0).astype(np.float32)

    def example(self, boxed: BoxedCase) -> Example:
        case = boxed.case
        labels = [case.label, *map(case.others.get, self.structures[1:])]
        if self.recipe.target == "rectangle":
            labels = [None if label is None else _rectangles(label) for label in labels]
        shrunk = [None if label is None else self._shrunk(label) for label in labels]
        return Example(case.image, self._shrunk(case.image.voxels), shrunk)


def is_single(structures: Sequence[str], place: int) -> bool:
    """A primary tumour is one component. Of nodes, and of any further structure, there may be many."""
    return place == 0 and structures[0] != NODES


def _rectangles(label: Array) -> Array:
    """The tumour's bounding rectangle on each slice."""
    painted = np.zeros_like(label)
    for plane, canvas in zip(label[:, None], painted[:, None], strict=True):
        if box := bounding_box(plane >= 0.5):
            canvas[box] = 1
    return painted
