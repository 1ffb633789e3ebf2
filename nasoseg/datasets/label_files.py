"""A label in a NIfTI or NRRD file: which file, which image it was drawn on, and which of its voxels count."""

import re
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from nibabel.spatialimages import HeaderDataError

from nasoseg.case import NODES, PRIMARY
from nasoseg.datasets.labelled import Images, LabelFiles
from nasoseg.datasets.structure_names import Aliases, Wanted, is_other_structure, structure_of
from nasoseg.discovery.names import is_label_name, plain, sequence_in, words
from nasoseg.discovery.sources import Source, grid_of, where_is
from nasoseg.errors import Place, UserError
from nasoseg.geometry.boxes import bounding_box
from nasoseg.geometry.orientation import ROUGHLY, frames_differ, lies_on, reorient, shares_voxels
from nasoseg.grid import Array, Grid, Volume
from nasoseg.io.files import shown
from nasoseg.io.itk_files import Segment, is_itk_file
from nasoseg.io.nifti import SUFFIX, nifti_stem, open_header, read_header, read_nifti

_PRIMARY = words(r"gtv ?(?:p|nx|np|t)|primary")
_NUMBERED_ROI = re.compile(r"(.+)_ROI\d+(?:_(?:Tilt|Eq)_\d+)*")

BINARY_VALUES = frozenset({1, 255})
MAX_VALUES = 64

_WHOLE_WITHIN = 0.01
_SCALED_WITHIN = 0.4
_SPLINE_OVERSHOOT = 0.35


def choose_niftis(files: LabelFiles, images: Images, wanted: Wanted, *, by_value: bool) -> list[Path]:
    """Empty if the label is, or may yet be found as, an RTSTRUCT or a SEG. Only nodes and their like take several."""
    candidates = [path for path in files.niftis if is_named_for(path, wanted) or holds_segment(path, wanted)]
    if not (wanted.roi or wanted.joins):
        # The usual names are weighed against the other labels below. The site's own settle it.
        candidates = [path for path in candidates if wanted.is_in(nifti_stem(path), as_alias=True)]
    are_parts = bool(candidates) and wanted.joins
    if not candidates and (by_value or not (wanted.joins or wanted.structure != PRIMARY)):
        candidates = _unnamed_labels(files, wanted)
    on_reference = [path for path in candidates if _named_image(path, images) == images.reference]
    candidates = on_reference if on_reference or files.is_public else candidates
    if len(candidates) > 1 and not are_parts:
        names = ", ".join(str(path.relative_to(files.folder)) for path in candidates)
        raise UserError(files.folder, f"holds several labels ({names}); keep one, or name it with `roi`.")
    return candidates


def _unnamed_labels(files: LabelFiles, wanted: Wanted) -> list[Path]:
    others = [Wanted(name, "", wanted.aliases) for name in {NODES, *wanted.aliases} - {PRIMARY}]
    candidates = [
        path
        for path in files.niftis
        if is_label_name(path.name) and not is_other_structure(path.name) and not is_overlay(path)
        if not any(other.is_in(nifti_stem(path)) for other in others)
        # Where a ROI is asked for by name, only a label with no name of its own can stand in.
        if not (wanted.roi and re.search("gtv", path.name, re.I))
        if wanted.structure == PRIMARY or not _PRIMARY.search(plain(path.name))
    ]
    candidates = [path for path in candidates if not may_be_overlay(path)] or candidates
    return [path for path in candidates if _PRIMARY.search(plain(path.name))] or candidates


def is_named_for(path: Path, wanted: Wanted) -> bool:
    return bool(wanted.roi and not wanted.joins and _is_called(path, wanted.roi)) or wanted.is_in(nifti_stem(path))


def may_be_overlay(path: Path) -> bool:
    return bool(_NUMBERED_ROI.fullmatch(nifti_stem(path)))


def is_overlay(path: Path) -> bool:
    """dcm2niix saves what was drawn over an image, such as a measuring line, under the image's name with _ROI1."""
    match = _NUMBERED_ROI.fullmatch(nifti_stem(path))
    return bool(match and any(path.with_name(match[1] + end).exists() for end in (".json", ".nii", ".nii.gz", ".nrrd")))


def holds_segment(path: Path, wanted: Wanted) -> bool:
    try:
        return is_itk_file(path) and any(wanted.rank(segment.name) for segment in read_header(path).segments)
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
    for fits, (image, forms) in product((lies_on, shares_voxels), candidates):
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


def _same_plane(mask: Grid, image: Grid, index: int) -> bool:
    corners = np.array(list(product([index], (0, image.shape[1] - 1), (0, image.shape[2] - 1))))
    return bool(np.abs(image.to_index(mask.to_patient(corners)) - corners).max() < ROUGHLY)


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
    header = open_header(image).header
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


def _is_called(path: Path, roi: str) -> bool:
    """Whether some words in a row of the file's name spell `roi`, ignoring case and separators."""
    parts = re.findall(r"[^\W_]+", nifti_stem(path).casefold())
    wanted = "".join(re.findall(r"[^\W_]+", SUFFIX.sub("", roi.casefold())))
    return any("".join(parts[start:stop]) == wanted for stop in range(len(parts) + 1) for start in range(stop))


def read_tumour(path: Path, values: Sequence[int], names: Sequence[str] = (), aliases: Aliases | None = None) -> Volume:
    """The segments called `names`, else the voxels that hold one of `values`, else what alone can be the tumour."""
    return read_structure(path, values, [Wanted(PRIMARY, name, aliases or {}) for name in names or [""]])[0]


def read_structure(
    path: Path, values: Sequence[int], wanted: Sequence[Wanted], *, is_whole: bool = False
) -> tuple[Volume, str]:
    """With the segments or values that were taken. A file that `is_whole` holds nothing else, however numbered."""
    if (wanted[0].roi or not values) and (segments := segments_of(path)):
        if is_whole and not holds_segment(path, wanted[0]):
            wanted = [Wanted(roi=name) for name in dict.fromkeys(segment.name for segment in segments)]
        return _read_segments(path, segments, wanted)
    label, present = _read_label(path)
    if not values and len(present) > 1 and not is_whole:
        raise _several(path, present)
    tumour = np.zeros(label.grid.shape, bool)
    if box := bounding_box(label.voxels):
        for value in present.intersection(values or present):
            tumour[box] |= label.voxels[box] == value
    return Volume(tumour, label.grid), f"value {_listed(values)}" if values else ""


def segments_of(path: Path) -> tuple[Segment, ...]:
    return read_header(path).segments if is_itk_file(path) else ()


def _read_segments(path: Path, segments: Sequence[Segment], wanted: Sequence[Wanted]) -> tuple[Volume, str]:
    layers = {layer: read_nifti(path, layer) for layer in {segment.layer for segment in segments}}
    drawn = [segment.name for segment in segments if (layers[segment.layer].voxels == segment.value).any()]
    empty = [segment.name for segment in segments if segment.name not in drawn]
    only, first = segments[0].name, wanted[0]
    if first.roi and is_named_for(path, first) and not holds_segment(path, first):
        wanted = [Wanted()]
    may_be_tumour = structure_of(only, first.aliases) in (PRIMARY, None) and not is_other_structure(only)
    if wanted[0].structure == PRIMARY and not wanted[0].roi and len(segments) == 1 and may_be_tumour:
        wanted = [Wanted(roi=only)]
    chosen = list(dict.fromkeys(name for one in wanted for name in one.choose(drawn, empty, path, "segment")))
    if twice := [name for name in chosen if drawn.count(name) > 1]:
        raise UserError(path, f"has several segments called {twice[0]}; rename all but one.")
    grid = read_header(path).grid
    tumour = np.zeros(grid.shape, bool)
    for segment in segments:
        if segment.name in chosen:
            tumour |= layers[segment.layer].voxels == segment.value
    return Volume(tumour, grid), " + ".join(chosen)


def values_held(paths: Collection[Path], *, of_segments: bool = True) -> dict[Path, frozenset[int]]:
    """The non-zero values of each label. An unreadable one holds none; reading its tumour says what is wrong."""

    def values_in(path: Path) -> frozenset[int]:
        try:
            return _read_label(path)[1] if of_segments or not segments_of(path) else frozenset()
        except UserError:
            return frozenset()

    with ThreadPoolExecutor(4) as pool:
        return dict(zip(paths, pool.map(values_in, paths), strict=True))


def check_values(paths: Collection[Path], values: Sequence[int], where: Place, *, is_further: bool = False) -> None:
    """Refuse what no label shows on its own: a case that holds only a 2 may hold only a node."""
    held = values_held(paths, of_segments=bool(values))  # segments go by name, and each file numbers its own
    present = frozenset().union(*held.values())
    if not values:
        if any(len(own) > 1 for own in held.values()) or (len(present) > 1 and present != BINARY_VALUES):
            raise _several(where, present)
        return
    if present and (unheld := set(values) - present):
        problem = f"no label holds the value {_listed(unheld)}, only {_listed(present)}"
        raise UserError(where, f"{problem}; choose among these with `label` or `structure`.")
    binary = [path for path, own in held.items() if 255 in own]
    if binary and not is_further and 255 not in values and all(held[path] == {255} for path in binary):
        raise UserError(shown(binary[0]), "marks its tumour with 255 and would count as empty; add `label` 255.")


def _read_label(path: Path) -> tuple[Volume, frozenset[int]]:
    label = read_nifti(path)
    voxels = _whole_numbers(label.voxels, path) if label.voxels.dtype.kind == "f" else label.voxels
    drawn = voxels[bounding_box(voxels) or slice(0)]
    present = np.unique(drawn[drawn != 0])
    if len(present) > MAX_VALUES:
        raise UserError(path, f"holds {len(present)} different values, so it is an image; give a mask instead.")
    return Volume(voxels, label.grid), frozenset(map(int, present))


def _whole_numbers(voxels: Array, path: Path) -> Array:
    drawn = voxels[voxels != 0]
    if not len(drawn):
        return voxels
    if drawn.min() == drawn.max() > 0 and drawn[0] < 1:  # such as a 1 that was divided by 255
        return voxels > 0
    error = np.abs(drawn - np.rint(drawn)).max()
    if error <= _WHOLE_WITHIN:
        return np.rint(voxels)
    # Storing in 8 bits with a scale factor moves each value a little, but leaves as many values as there were.
    if error <= min(drawn.max() / 255, _SCALED_WITHIN):
        values = np.unique(drawn)
        if len(values) == len(set(np.rint(values)) - {0}):
            return np.rint(voxels)
    # A binary mask whose border was interpolated.
    if drawn.min() > -_SPLINE_OVERSHOOT and 1 - _WHOLE_WITHIN <= drawn.max() < 1 + _SPLINE_OVERSHOOT:
        return voxels >= 0.5
    raise UserError(path, "holds fractions, so it is an image or an interpolated label; save it with whole numbers.")


def _several(where: Place, present: Collection[int]) -> UserError:
    return UserError(
        where,
        f"has several label values ({_listed(present)}); "
        f"say which is the tumour, such as `label` {min(present)} (repeat the option to join values), "
        "or name each with `structure`, such as GTVp=1 and GTVn=2.",
    )


def _listed(values: Collection[int]) -> str:
    return ", ".join(map(str, sorted(values)))
