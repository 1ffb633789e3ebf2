"""A user's drawn slices: which scan they lie on, and in which plane."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from nasoseg.datasets.label_files import find_image_under, read_tumour
from nasoseg.datasets.labelled import Images, LabelChoice, LabelFiles
from nasoseg.discovery.sources import CaseSource, Source, grid_of, option_of, where_is
from nasoseg.errors import Place, UserError
from nasoseg.geometry.boxes import bounding_box
from nasoseg.geometry.orientation import frames_differ, lies_on, reorient, shares_voxels, slices_across
from nasoseg.geometry.resample import resample
from nasoseg.grid import Volume
from nasoseg.io.dicom.stack import ImageStack
from nasoseg.io.nifti import is_nifti


@dataclass(frozen=True)
class Drawing:
    """`mask` lies on the reference scan's grid, and was drawn on slices across its `axis`.

    `first` and `last` are the tumour's end slices, counted from 1 in RAS+ order; None means the outermost drawn one.
    """

    mask: Volume
    axis: int
    first: int | None = None
    last: int | None = None

    @cached_property
    def slices(self) -> Volume:
        """The drawn slices along the first axis, and otherwise RAS+, so that storage cannot change a result."""
        return reorient(self.mask, slices_across(self.mask.grid, self.axis).affine[:3, :3])

    @cached_property
    def drawn_on(self) -> list[int]:
        return np.flatnonzero(self.slices.voxels.any((1, 2))).tolist()

    @property
    def reach(self) -> slice:
        """The slices that hold tumour."""
        return slice(self.first - 1 if self.first else self.drawn_on[0], self.last or self.drawn_on[-1] + 1)


def read_drawing(
    path: Path,
    source: CaseSource,
    choice: LabelChoice,
    ends: tuple[int | None, int | None],
    *,
    keep_reference: bool = False,
) -> tuple[CaseSource, Drawing]:
    """The drawing, and the case with the scan that was drawn on as its reference: resampling would blur the slices."""
    if not path.is_file():
        raise UserError(path, "is not a file; give `drawn` a NIfTI mask or an RTSTRUCT.")
    for name, scan in source.sequences.items():
        if isinstance(scan, Path) and scan.samefile(path):
            raise UserError(path, f"is taken for the {name} scan; give a drawing with no sequence in its file name.")
    mask, image = _read_mask(path, source, choice)
    sequence = next((name for name, scan in source.sequences.items() if scan == image), None)
    if sequence and not keep_reference:
        source = replace(source, reference=sequence)
    reference = source.sequences[source.reference]
    grid = grid_of(reference)
    if frames_differ(mask.grid, grid) or not (lies_on(mask.grid, grid) or shares_voxels(mask.grid, grid)):
        if image == reference:
            problem = f"is not on the voxels of {where_is(image)}; save it with the header of the scan it was drawn on."
            raise UserError(path, problem)
        way_out = "leave out `reference`" if sequence else f"choose it with {option_of('T2')} or the like, if it is MR"
        raise UserError(path, f"was drawn on {where_is(image)}, not on {where_is(reference)}; {way_out}.")
    placed = Volume(resample(mask, grid, "nearest").voxels > 0.5, grid)
    if placed.voxels.sum() != mask.voxels.sum():
        raise UserError(path, f"reaches outside {where_is(reference)}; check that it was drawn on this scan.")
    return source, drawing_of(placed, ends, path)


def _read_mask(path: Path, source: CaseSource, choice: LabelChoice) -> tuple[Volume, Source]:
    images = Images.of(source)
    if is_nifti(path):
        return find_image_under(read_tumour(path, choice.values, choice.roi, images.aliases), path, images)
    from nasoseg.datasets.label_dicom import read_dicom_label  # pydicom is slow to import

    if not any(isinstance(image, ImageStack) for image in images.best_first):
        raise UserError(path, "is not NIfTI, and the scans are; give a NIfTI mask, or the scans as DICOM.")
    drawn = read_dicom_label(LabelFiles(source.folder, named=path), images, choice.roi)
    assert drawn, "a named file gives a ROI or an error"
    if not drawn.stack.is_regular:
        raise UserError(
            drawn.stack.where,
            f"has {drawn.stack.irregularity}, so its slices cannot be kept as drawn; "
            "draw on the volume that nasoseg convert writes.",
        )
    return drawn.mask, drawn.stack


def _drawing_axis(mask: Volume) -> int:
    """The axis along which the drawing is thinnest, that is, along which the fewest of its voxels have a neighbour."""
    voxels = mask.voxels[bounding_box(mask.voxels)]
    stacks = [np.moveaxis(voxels, axis, 0) for axis in range(3)]
    return min(range(3), key=lambda axis: ((stacks[axis][1:] & stacks[axis][:-1]).sum(), -mask.grid.spacing_mm[axis]))


def drawing_of(mask: Volume, ends: tuple[int | None, int | None], path: Place) -> Drawing:
    if not mask.voxels.any():
        raise UserError(path, "is empty; draw the tumour on its largest slice, and on more if you like.")
    drawing = Drawing(mask, _drawing_axis(mask), *(ends[::-1] if ends[0] and ends[1] and ends[0] > ends[1] else ends))
    drawn_on, reach, count = drawing.drawn_on, drawing.reach, len(drawing.slices.voxels)
    if reach.start > drawn_on[0] or not drawn_on[-1] < reach.stop <= count:
        drawn = ", ".join(str(index + 1) for index in drawn_on)
        problem = (
            f"is drawn on slice {drawn} of {count}, so the tumour cannot run from {reach.start + 1} to {reach.stop}"
        )
        raise UserError(path, f"{problem}; count `first` and `last` as nasoseg preview does.")
    if len(drawn_on) == 1 and not (drawing.first and drawing.last):
        problem = f"has one drawn slice ({drawn_on[0] + 1} of {count}), which cannot tell where the tumour ends"
        raise UserError(path, f"{problem}; name its end slices with `first` and `last`, or draw them too.")
    if len(drawn_on) == reach.stop - reach.start:
        raise UserError(
            path,
            "has no undrawn slice between its first and last; "
            "draw only some slices, all parallel, and name the tumour's ends with `first` and `last`.",
        )
    return drawing
