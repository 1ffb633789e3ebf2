"""A NIfTI label: which file, and which image it was drawn on."""

import re
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from nasoseg.errors import UserError
from nasoseg.formats.itk_files import is_itk_file
from nasoseg.formats.labelled import Images, LabelFiles
from nasoseg.formats.light_nibabel import HeaderDataError
from nasoseg.formats.names import is_label_name, plain, sequence_in, words
from nasoseg.formats.nifti import SUFFIX, _open, nifti_stem, read_header
from nasoseg.formats.roi_names import is_other_structure, is_same_name
from nasoseg.formats.sources import Source, where_is
from nasoseg.geometry.orientation import reorient, reorient_grid
from nasoseg.grid import Array, Grid, Volume

_PRIMARY = words(r"gtv ?(?:p|nx|np|t)|primary")
_NUMBERED_ROI = re.compile(r"(.+)_ROI\d+(?:_(?:Tilt|Eq)_\d+)*")
_SAME_WITHIN_VOXELS = 0.25


def choose_nifti(files: LabelFiles, images: Images, roi: str | None) -> Path | None:
    """None if the label is, or may yet be found as, an RTSTRUCT or a SEG."""
    candidates = [path for path in files.niftis if roi and (is_called(path, roi) or holds_segment(path, roi))]
    if not candidates:
        candidates = [
            path
            for path in files.niftis
            if is_label_name(path.name) and not is_other_structure(path.name) and not is_overlay(path)
            # Where a ROI is asked for by name, only a label with no name of its own can stand in.
            if not roi or not re.search("gtv", path.name, re.I)
        ]
        candidates = [path for path in candidates if not may_be_overlay(path)] or candidates
        candidates = [path for path in candidates if _PRIMARY.search(plain(path.name))] or candidates
    on_reference = [path for path in candidates if _named_image(path, images) == images.reference]
    candidates = on_reference if on_reference or files.is_public else candidates
    if len(candidates) > 1:
        names = ", ".join(str(path.relative_to(files.folder)) for path in candidates)
        raise UserError(files.folder, f"holds several labels ({names}); keep one, or name it with --roi.")
    return next(iter(candidates), None)


def may_be_overlay(path: Path) -> bool:
    return bool(_NUMBERED_ROI.fullmatch(nifti_stem(path)))


def is_overlay(path: Path) -> bool:
    """dcm2niix saves what was drawn over an image, such as a measuring line, under the image's name with _ROI1."""
    match = _NUMBERED_ROI.fullmatch(nifti_stem(path))
    return bool(match and any(path.with_name(match[1] + end).exists() for end in (".json", ".nii", ".nii.gz", ".nrrd")))


def holds_segment(path: Path, name: str) -> bool:
    try:
        return is_itk_file(path) and any(is_same_name(segment.name, name) for segment in read_header(path).segments)
    except UserError:  # said if it is chosen
        return False


def find_image_under(mask: Volume, path: Path, images: Images) -> tuple[Volume, Source]:
    """The image whose voxels the mask shares, else the one that its name or frame points to, else the reference.

    A mask that follows an image's qform is moved to where the image's sform puts the same voxels.
    """
    named = _named_image(path, images)
    candidates = [
        (image, forms)
        for image in ([named, *images.best_first] if named else images.best_first)
        if (forms := _forms(image)) and not frames_differ(forms[0], mask.grid)
    ]
    own_forms = _forms(path)
    for fits, (image, forms) in product((lies_on, _shares_lattice), candidates):
        for own, form in product(own_forms, forms):
            if fits(own, form):
                affine = forms[0].affine @ np.linalg.inv(form.affine) @ own.affine
                return Volume(mask.voxels, Grid(own.shape, affine, forms[0].frame)), image
    if not candidates:
        grid_of(images.reference)  # raises if the cause is an image that cannot be read
        raise UserError(
            path,
            f"lies in another frame of reference than {where_is(images.reference)}; check that both are of one scan.",
        )
    image, (grid, *_) = candidates[0]
    if sorted(mask.grid.shape) == sorted(grid.shape) and _is_placeless(mask.grid):
        problem = f"has the size of {where_is(image)} but has lost its position; save it with that image's header."
        raise UserError(path, problem)
    return Volume(mask.voxels, replace(mask.grid, frame=grid.frame)), image


def on_its_series(mask: Volume, path: Path, series: Grid) -> Volume:
    """The mask, voxel for voxel, on the series that it must have been drawn on."""
    for form in _forms(path):
        turned = reorient(Volume(mask.voxels, form), series.affine[:3, :3])
        # Some converters write the slice thickness for the step, which leaves only the first slice in its place.
        ends = (0, series.shape[0] - 1)
        if turned.grid.shape == series.shape and any(_same_plane(turned.grid, series, end) for end in ends):
            return Volume(turned.voxels, series)
    sizes = ["×".join(map(str, reversed(grid.shape))) for grid in (mask.grid, series)]
    if sorted(mask.grid.shape) != sorted(series.shape):
        raise UserError(path, f"has {sizes[0]} voxels and its series {sizes[1]}, so the two cannot be aligned.")
    raise UserError(path, "has a header that puts it elsewhere than its series, so the two cannot be aligned.")


def grid_of(image: Source) -> Grid:
    return read_header(image).grid if isinstance(image, Path) else image.grid


def frames_differ(first: Grid, second: Grid) -> bool:
    return bool(first.frame and second.frame and first.frame != second.frame)


def lies_on(mask: Grid, image: Grid) -> bool:
    """Whether the grids have the same voxels, in any order of axes."""
    mask = reorient_grid(mask, image.affine[:3, :3])
    return mask.shape == image.shape and _near(image.to_index(mask.corners_mm), image.to_index(image.corners_mm))


def _shares_lattice(mask: Grid, image: Grid) -> bool:
    """Whether the mask's grid is the image's, cropped or padded."""
    mask = reorient_grid(mask, image.affine[:3, :3])
    offsets = image.to_index(mask.corners_mm) - mask.to_index(mask.corners_mm)
    return bool(np.abs(offsets - np.rint(offsets[0])).max() < 0.02)


def _same_plane(mask: Grid, image: Grid, index: int) -> bool:
    corners = np.array(list(product([index], (0, image.shape[1] - 1), (0, image.shape[2] - 1))))
    return _near(image.to_index(mask.to_patient(corners)), corners)


def _near(first: Array, second: Array) -> bool:
    return bool(np.abs(first - second).max() < _SAME_WITHIN_VOXELS)


def _is_placeless(grid: Grid) -> bool:
    """As an array saved with no header of its own is: at the origin, along the patient's axes."""
    return np.count_nonzero(grid.affine[:3]) == 3


def _forms(image: Source) -> list[Grid]:
    """The grid as it is read, then as the qform has it. Nothing for an image that cannot be read."""
    try:
        grid = grid_of(image)
    except UserError:
        return []
    if not isinstance(image, Path) or is_itk_file(image):
        return [grid]
    header = _open(image).header
    if not (header["sform_code"] and header["qform_code"]):
        return [grid]
    try:
        reverse = np.eye(4)[:, [2, 1, 0, 3]]
        to_sform_index = reverse @ np.linalg.inv(header.get_sform()) @ header.get_qform() @ reverse
    except (ValueError, HeaderDataError):  # an unusable qform beside a sound sform
        return [grid]
    qform = replace(grid, affine=grid.affine @ to_sform_index)
    return [grid, qform] if np.isfinite(qform.affine).all() and qform.voxel_ml > 0 else [grid]


def _named_image(path: Path, images: Images) -> Source | None:
    sequence = sequence_in(path.name)
    return images.sequences.get(sequence) if sequence else None


def is_called(path: Path, roi: str) -> bool:
    """Whether some words in a row of the file's name spell `roi`, ignoring case and separators."""
    parts = re.findall(r"[^\W_]+", nifti_stem(path).casefold())
    wanted = "".join(re.findall(r"[^\W_]+", SUFFIX.sub("", roi.casefold())))
    return any("".join(parts[start:stop]) == wanted for stop in range(len(parts) + 1) for start in range(stop))
