"""Cleaning the probability, and choosing one component."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nasoseg.geometry.components import connected_regions
from nasoseg.grid import Array, Volume
from nasoseg.recipe import Postprocessing

# A component this small counts half as much as a large one of the same confidence.
_HALF_CREDIBLE_ML = 3.0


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
