"""The guide: a bundled network that outlines whatever lies in a rough box, in any contrast."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
from safetensors.numpy import load_file

from nasoseg.bundled import bundled_folder
from nasoseg.case import WorkingImage
from nasoseg.geometry.boxes import box_limits
from nasoseg.geometry.resample import resample
from nasoseg.grid import Array, Box, Grid, Volume
from nasoseg.networks.window import MOST_SLICES, Surroundings, guide_input, slice_links
from nasoseg.stages.network_stage import GRAPH_KEY
from nasoseg.threads import in_threads

_BOX_PX, _MARGIN_PX = 40, 16
# Each view mirrors some axes and moves the box's sides outwards by so many pixels.
_VIEWS: tuple[tuple[tuple[int, ...], float], ...] = (((), -1), ((-1,), 1), ((0,), 1), ((0, -1), -1))

GUIDE = "guide"
GUIDE_FILE = bundled_folder("models") / GUIDE / "guide.safetensors"


def guide_probability(
    image_on: Callable[[Grid], WorkingImage], grid: Grid, hint: Box, drawn: Array | None = None
) -> Volume:
    """The tumour's probability round `hint`, on a grid of its own.

    The guide works on the slices of `grid`, on which the hint and any `drawn` slices (bool) lie.
    """
    patch, low, high = _patch(grid, hint)
    marks = None if drawn is None else _drawn_marks(Volume(drawn, grid), patch)
    around = Surroundings(image_on(patch).voxels, patch.spacing_mm, low, high, marks)
    run = _network()

    def view(axes: tuple[int, ...], growth_px: float) -> Array:
        growth = np.array([0, growth_px, growth_px]) * (drawn is None)
        seen = _mirrored(replace(around, low=low - growth, high=high + growth), axes)
        logits = run({"slices": guide_input(seen), "links": slice_links([len(seen.voxels)])})
        return np.flip(seen.from_window((1 + np.tanh(logits / 2)) / 2), axes)

    return Volume(np.mean(in_threads(lambda one: view(*one), _VIEWS), 0), patch)


@cache
def _network() -> Callable[[dict[str, Array]], Array]:
    """Always on the CPU: it has answered before a GPU could be started."""
    from nasoseg.networks.runtime import open_graph

    return open_graph(load_file(GUIDE_FILE)[GRAPH_KEY].tobytes())


def _patch(grid: Grid, hint: Box) -> tuple[Grid, Array, Array]:
    """A grid round the hint, with a slice beyond each end if the scan has one, and the hint's limits on it."""
    starts, stops = box_limits(hint)
    count = min(stops[0] - starts[0], MOST_SLICES)
    steps = np.array([max((stops[0] - starts[0] - 1) / max(count - 1, 1), 1), *(stops - starts)[1:] / _BOX_PX])
    below, above = int(starts[0] - steps[0] > -0.5), int(stops[0] + steps[0] < grid.shape[0] + 0.5)
    first = [starts[0] - below * steps[0], *(starts[1:] - 0.5 + (0.5 - _MARGIN_PX) * steps[1:])]
    affine = grid.affine @ np.diag([*steps, 1])
    affine[:3, 3] = grid.to_patient(np.array(first))
    low, side = np.array([below, _MARGIN_PX, _MARGIN_PX], float), _BOX_PX + 2 * _MARGIN_PX
    patch = replace(grid, shape=(int(below + count + above), side, side), affine=affine)
    return patch, low, np.add(low, (count, _BOX_PX, _BOX_PX))


def _drawn_marks(drawn: Volume, patch: Grid) -> Array:
    """Each drawn slice on the patch's slice that is nearest to it."""
    marks = np.zeros(patch.shape, np.float32)
    for index in np.flatnonzero(drawn.voxels.any((1, 2))).tolist():
        height = patch.to_index(drawn.grid.to_patient([index, 0, 0]))[0]
        affine = patch.affine.copy()
        affine[:3, 3] = patch.to_patient([height, 0, 0])
        plane = resample(drawn, replace(patch, shape=(1, *patch.shape[1:]), affine=affine)).voxels[0]
        marks[round(height)] = 2 * plane - 1
    return marks


def _mirrored(around: Surroundings, axes: tuple[int, ...]) -> Surroundings:
    low, high = around.low.copy(), around.high.copy()
    for axis in axes:
        size = around.voxels.shape[axis]
        low[axis], high[axis] = size - around.high[axis], size - around.low[axis]
    drawn = None if around.drawn is None else np.flip(around.drawn, axes)
    return Surroundings(np.flip(around.voxels, axes), around.spacing_mm, low, high, drawn)
