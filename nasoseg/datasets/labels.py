"""A case's label, from whatever it was drawn on to the reference scan."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from itertools import product
from pathlib import Path

import numpy as np

from nasoseg.case import Case
from nasoseg.datasets.label_files import (
    check_values,
    choose_nifti,
    find_image_under,
    holds_segment,
    is_called,
    is_overlay,
    may_be_overlay,
    on_its_series,
    read_tumour_as,
)
from nasoseg.datasets.labelled import Images, Label, LabelChoice, LabelFiles, LabelledSource, NoLabel
from nasoseg.discovery.names import plain, words
from nasoseg.discovery.sources import RefusedCase, Source, check_one_patient, grid_of, read_source, where_is
from nasoseg.errors import LeftOut, Place, UserError
from nasoseg.geometry.orientation import lies_within
from nasoseg.geometry.resample import moved, resample_mask
from nasoseg.grid import Grid, Volume
from nasoseg.io.dicom.stack import ImageStack, may_be_dicom
from nasoseg.io.files import files_under, reworded, shown
from nasoseg.io.nifti import is_nifti, read_nifti

_MOST_OUTSIDE = 0.5

_CT = words("p?ct|plan(?:ning)?ct")
_OTHER_FORMAT = re.compile(
    r"\.(?:hdr|img(?:\.gz)?|mnc|mg[hz]|gipl|vt[ki]|np[yz]|mat|h5|hdf5|stl|par|rec|tiff?|nii[._ ].+)$", re.I
)


def check_label_values(cohort: Sequence[LabelledSource | RefusedCase], choice: LabelChoice, where: Place) -> None:
    """Call this before `load_label`, which sees one case only: it raises if `choice` does not suit the whole cohort."""
    cases = [(case.label, Images.of(case.source)) for case in cohort if isinstance(case, LabelledSource)]
    check_values(nifti_labels(cases, choice), choice.values, where)


def check_names_exist(lacked: Sequence[Sequence[str]], where: Place) -> None:
    """`lacked` is each case's `Label.lacks`. A patient may have no node, but a name that no case has is a mistake."""
    if lacked and (names := [name for name in lacked[0] if all(name in lacks for lacks in lacked)]):
        raise UserError(where, f"has no ROI, segment or label file called {names[0]}; check `roi`.")


def load_label(labelled: LabelledSource, case: Case, choice: LabelChoice) -> Volume:
    """The tumour as bool on the reference scan's grid; empty for a patient with no lesion. May raise `LeftOut`."""
    label = label_on_reference(labelled, case, choice)
    check_names_exist([label.lacks], shown(label.origins[0][0]))
    return label.mask


def label_on_reference(labelled: LabelledSource, case: Case, choice: LabelChoice) -> Label:
    """As `load_label`, for a case of a cohort: the caller has `check_names_exist` to do."""
    loaded = {labelled.source.sequences[name]: scan.volume for name, scan in case.scans.items()}
    placed = find_label(
        labelled.label, Images.of(labelled.source), choice, lambda image: loaded.get(image) or read_source(image)
    )
    mask = resample_mask(placed.mask, case.image.grid)
    if placed.mask.voxels.any() and not mask.voxels.any():
        where = case.scans[case.reference].where
        raise UserError(where, "its label is too small to cover one voxel; check the label, or remove the case.")
    return replace(placed, mask=mask)


def nifti_labels(cases: Sequence[tuple[LabelFiles, Images]], choice: LabelChoice) -> list[Path]:
    """The files to which `choice.values` apply."""
    paths = []
    for (files, images), name in product(cases, choice.roi or [""]):
        with suppress(UserError):  # placing that case's label says it
            paths.append(None if files.is_public else _nifti_label(files, images, name))
    return [path for path in dict.fromkeys(paths) if path]


def _nifti_label(files: LabelFiles, images: Images, name: str) -> Path | None:
    if files.named:
        return files.named if is_nifti(files.named) else None
    return choose_nifti(files, images, None if files.is_public else name)


def place_label(
    files: LabelFiles, images: Images, choice: LabelChoice, read: Callable[[Source], Volume] = read_source
) -> Volume:
    """The tumour on the grid that it was drawn on, moved into the reference image's patient coordinates.

    Images are read only if the label was drawn on another than the reference.
    """
    label = find_label(files, images, choice, read)
    check_names_exist([label.lacks], shown(label.origins[0][0]))
    return label.mask


def find_label(
    files: LabelFiles, images: Images, choice: LabelChoice, read: Callable[[Source], Volume] = read_source
) -> Label:
    """As `place_label`, for a case of a cohort: of several names it may lack all but one."""
    parts, missing = [], {}
    with reworded(leave_out=files.is_public):
        for name in choice.roi or [""]:
            try:
                parts.append(_part(files, images, choice.values, name, read))
            except NoLabel as error:
                missing[name] = error
        if not parts:
            raise next(iter(missing.values()))
    masks = [part.mask for part in parts]
    if not all(mask.grid.coincides_with(masks[0].grid) for mask in masks):
        masks = [resample_mask(mask, grid_of(images.reference)) for mask in masks]
    joined = Volume(reduce(np.logical_or, (mask.voxels for mask in masks)), masks[0].grid)
    return Label(joined, tuple(dict.fromkeys(part.origins[0] for part in parts)), tuple(missing))


def _part(
    files: LabelFiles, images: Images, values: Sequence[int], name: str, read: Callable[[Source], Volume]
) -> Label:
    path = _nifti_label(files, images, name)
    if files.is_public:
        return _public_label(path, files, images)
    names, drawn = [name] if name else [], None
    if path and name and is_called(path, name) and not holds_segment(path, name):
        names, is_stand_in = [], False
    else:
        is_stand_in = bool(
            path and not files.named and (not holds_segment(path, name) if name else may_be_overlay(path))
        )
    if (files.search_dicom and (is_stand_in or not path)) or (files.named and not path):
        from nasoseg.datasets.label_dicom import read_dicom_label  # pydicom is slow to import

        drawn = read_dicom_label(files, images, names)
    image: Source
    if drawn:
        mask, path, image, taken = drawn.mask, drawn.path, drawn.stack, drawn.name
    elif path:
        mask, taken = read_tumour_as(path, values, names)
        mask, image = find_image_under(mask, path, images)
    else:
        raise no_label(files)
    if image != images.reference:
        mask = _carried(mask, image, images.reference, drawn.registrations if drawn else None, files, read)
    _check_overlap(mask, path, grid_of(images.reference), where_is(images.reference))
    return Label(mask, ((path, taken),))


def no_label(files: LabelFiles) -> UserError:
    if files.others_are_labelled:
        return LeftOut(files.folder, "no label here is known to be this study's; if it has one, put it by its scans.")
    way_out = "move the case out of the cohort"
    if unread := [file.name for file in files_under(files.folder) if is_other_format(file)]:
        way_out = f"save {unread[0]} as NIfTI, NRRD or MHA, if it is the label"
    elif files.niftis:
        way_out = f"name one of {', '.join(_named(path, files) for path in files.niftis[:8])} with `roi`"
    return NoLabel(
        files.folder,
        "has no label of the tumour (nasoseg's own unreviewed masks do not count); add label.nii.gz, an RTSTRUCT "
        f"or a SEG, or {way_out}.",
    )


def is_other_format(path: Path) -> bool:
    """Whether it looks like a scan or a label, in a format that is not read."""
    return bool(_OTHER_FORMAT.search(path.name)) and not is_nifti(path) and not may_be_dicom(path)


def label_remarks(label: Label, files: LabelFiles, images: Images) -> str:
    """What the label was read from and, so that a wrong choice shows, what else lay there."""
    used = " + ".join(_named(path, files) + (f" ({taken})" if taken else "") for path, taken in label.origins)
    remarks = [used, *([] if label.mask.voxels.any() else ["empty, so no lesion"])]
    remarks += [f"has no {name}" for name in label.lacks]
    if not (files.named or files.is_public):
        others = [path for path in _image_like(files, images) if path not in dict(label.origins)]
        remarks += [f"not used: {', '.join(_named(path, files) for path in others)}"] if others else []
    return "; ".join(remarks)


def _image_like(files: LabelFiles, images: Images) -> list[Path]:
    stacks = [image for image in images.best_first if isinstance(image, ImageStack)]
    slices = {plane.path for stack in stacks for plane in stack.planes}
    rest = [file for file in files_under(files.folder) if file not in slices and not is_nifti(file)]
    found = [*files.niftis, *filter(is_other_format, rest)]
    if dicom := list(filter(may_be_dicom, rest)):
        from nasoseg.io.dicom.headers import read_file_headers  # pydicom is slow to import

        found += [header.path for header in read_file_headers(dicom) if header.modality in ("RTSTRUCT", "SEG")]
    return found


def _named(path: Path, files: LabelFiles) -> str:
    name = path.relative_to(files.folder).as_posix() if path.is_relative_to(files.folder) else shown(path)
    return f"{name} (dcm2niix's overlay)" if is_nifti(path) and is_overlay(path) else name


def _public_label(path: Path | None, files: LabelFiles, images: Images) -> Label:
    if path is None:
        raise UserError(files.folder, "has no mask for its reference series.")
    label = read_nifti(path)
    if not label.voxels.any():
        raise UserError(path, "is empty, though every patient of this set has a tumour.")
    return Label(on_its_series(Volume(label.voxels > 0, label.grid), path, grid_of(images.reference)), ((path, ""),))


def _carried(
    mask: Volume,
    image: Source,
    reference: Source,
    registrations: Sequence[Path] | None,
    files: LabelFiles,
    read: Callable[[Source], Volume],
) -> Volume:
    """The mask follows the image that it was drawn on."""
    check_one_patient([reference, image], "it carries the label, so use this patient's own")
    drawn_on, target = read(image), read(reference)
    if _is_ct(image):
        from nasoseg.io.dicom.folder import discover  # pydicom is slow to import
        from nasoseg.io.dicom.registration import link_frames

        if registrations is None:
            registrations = discover(files.folder).registrations
        stacks = [one for one in (reference, image) if isinstance(one, ImageStack)]
        link = link_frames(target, drawn_on, registrations, where_is(image), stacks)
        return moved(mask, np.linalg.inv(link.transform), target.grid.frame)
    from nasoseg.geometry.registration import align_sequence

    alignment = align_sequence(drawn_on, target)
    if alignment.verdict == "unmatched":
        raise UserError(
            where_is(image),
            f"carries the label but cannot be aligned with {where_is(reference)}; check that both show this patient.",
        )
    return moved(mask, alignment.transform, target.grid.frame)


def _is_ct(image: Source) -> bool:
    return bool(_CT.search(plain(image.name))) if isinstance(image, Path) else image.modality == "CT"


def _check_overlap(mask: Volume, path: Path, grid: Grid, where: str) -> None:
    if mask.grid.coincides_with(grid) or not mask.voxels.any():
        return
    outside = 1 - lies_within(grid, mask.grid.to_patient(np.argwhere(mask.voxels))).mean()
    if outside > _MOST_OUTSIDE:
        raise UserError(
            path,
            f"does not overlap {where} ({outside:.0%} of the label lies outside it); "
            "check that it is this patient's label and that it kept its image's header.",
        )
