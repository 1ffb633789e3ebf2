"""From a few drawn slices to a whole contour, with no trained model."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from nasoseg.formats.cases import load_case
from nasoseg.formats.sources import CaseSource
from nasoseg.geometry.boxes import bounding_box, box_on, grown
from nasoseg.geometry.orientation import reorient, reorient_grid
from nasoseg.geometry.resample import resample
from nasoseg.grid import Array, Grid, Volume
from nasoseg.pipeline.align import align_case
from nasoseg.pipeline.complete_drawing import Drawing
from nasoseg.pipeline.complete_slices import REACH_MM, Completion, complete_slices
from nasoseg.pipeline.finding import Finding
from nasoseg.pipeline.flags import review_flags
from nasoseg.pipeline.outline import Outline
from nasoseg.pipeline.postprocess import Component, ranked_components
from nasoseg.pipeline.stopwatch import Stopwatch
from nasoseg.pipeline.working_image import working_image
from nasoseg.recipe import Postprocessing
from nasoseg.stages.guide import guide_probability
from nasoseg.store.result import Flag

NEXT_SLICE, OPEN_END = "draw-next", "open-end"

_COMPONENTS = Postprocessing(median_window_px=1, threshold=0.5, keep="largest")


def complete_case(source: CaseSource, watch: Stopwatch, drawing: Drawing) -> Finding:
    case = load_case(source)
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
    flags = (*_advice(drawn, reach, completion, regions == 1, drawing), *review_flags(source, aligned, outline))
    watch.lap("clean")
    return Finding(case, aligned, outline, None, flags, is_semi_automatic=True)


def next_slice(drawn: Array, reach: range, probability: Array, mask: Array) -> int:
    """An undrawn slice on which the contour breaks off, or else the one with the most pixels in doubt."""
    doubt = np.minimum(probability, 1 - probability).sum((1, 2))
    undrawn = [index for index in reach if not drawn[index].any()]
    return max(undrawn, key=lambda index: (not mask[index].any(), doubt[index]))


def _regions(drawn: Volume, probability: Array) -> tuple[Array, Component, tuple[Component, ...]]:
    """The tumour is every component that holds something drawn; the others are numbered from 2."""
    ranks, components = ranked_components(Volume(probability, drawn.grid), _COMPONENTS)
    is_kept = np.isin(np.arange(1, len(components) + 1), ranks[drawn.voxels])
    regions = np.r_[0, np.where(is_kept, 1, 1 + np.cumsum(~is_kept))].astype(np.int32)[ranks]
    voxels = np.argwhere(regions == 1)
    centre_mm = tuple(drawn.grid.to_patient(voxels.mean(0)).tolist())
    kept = Component(len(voxels) * drawn.grid.voxel_ml, float(probability[regions == 1].mean()), centre_mm)
    return regions, kept, tuple(components[index] for index in np.flatnonzero(~is_kept))


def _advice(drawn: Volume, reach: range, completion: Completion, mask: Array, drawing: Drawing) -> Iterator[Flag]:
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
