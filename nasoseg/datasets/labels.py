"""A case's labels, from whatever they were drawn on to the reference scan."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, reduce
from pathlib import Path

import numpy as np

from nasoseg.case import NODES, PRIMARY, Case
from nasoseg.datasets.label_files import (
    check_values,
    choose_niftis,
    find_image_under,
    holds_segment,
    is_named_for,
    is_overlay,
    may_be_overlay,
    on_its_series,
    read_structure,
    segments_of,
)
from nasoseg.datasets.labelled import Images, Label, LabelChoice, LabelFiles, LabelledSource, Read
from nasoseg.datasets.structure_names import NoLabel, Wanted
from nasoseg.discovery.names import plain, words
from nasoseg.discovery.sources import RefusedCase, Source, check_one_patient, grid_of, read_source, where_is
from nasoseg.errors import LeftOut, Place, UserError
from nasoseg.geometry.orientation import lies_within
from nasoseg.geometry.resample import moved, resample_mask
from nasoseg.grid import Array, Volume
from nasoseg.io.dicom.stack import ImageStack, may_be_dicom
from nasoseg.io.files import files_under, reworded, shown
from nasoseg.io.nifti import is_nifti, read_nifti

_MOST_OUTSIDE, _MOST_NODES_OUTSIDE = 0.5, 0.95

_CT = words("p?ct|plan(?:ning)?ct")
_OTHER_FORMAT = re.compile(
    r"\.(?:hdr|img(?:\.gz)?|mnc|mg[hz]|gipl|vt[ki]|np[yz]|mat|h5|hdf5|stl|par|rec|tiff?|nii[._ ].+)$", re.I
)


def check_label_values(cohort: Sequence[LabelledSource | RefusedCase], choice: LabelChoice, where: Place) -> None:
    """Call this before `load_label`, which sees one case only: it raises if `choice` does not suit the whole cohort."""
    cases = [(case.label, Images.of(case.source)) for case in cohort if isinstance(case, LabelledSource)]
    check_values(nifti_labels(cases, choice), choice.values, where, is_further=choice.is_further)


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
    return structures_on_reference(labelled, case, [choice])[choice.structure]


def structures_on_reference(labelled: LabelledSource, case: Case, choices: Sequence[LabelChoice]) -> dict[str, Label]:
    """As `find_structures`, on the reference scan's grid."""
    loaded = {labelled.source.sequences[name]: scan.volume for name, scan in case.scans.items()}
    images, read = Images.of(labelled.source), cache(lambda image: loaded.get(image) or read_source(image))

    def on_reference(files: LabelFiles, choice: LabelChoice) -> Label:
        placed = find_label(files, images, choice, read)
        mask = resample_mask(placed.mask, case.image.grid)
        if placed.mask.voxels.any() and not mask.voxels.any():
            where = case.scans[case.reference].where
            raise UserError(where, "its label is too small to cover one voxel; check the label, or remove the case.")
        return replace(placed, mask=mask)

    return _each_drawn(labelled.label, choices, on_reference)


def find_structures(
    files: LabelFiles, images: Images, choices: Sequence[LabelChoice], read: Read = read_source
) -> dict[str, Label]:
    """As `find_label`, for each structure that was drawn, if only as empty. The first must have been."""
    read = cache(read)
    return _each_drawn(files, choices, lambda copy, choice: find_label(copy, images, choice, read))


def _each_drawn(
    files: LabelFiles, choices: Sequence[LabelChoice], find: Callable[[LabelFiles, LabelChoice], Label]
) -> dict[str, Label]:
    first, *further = choices
    # Values that the user gives may join what the data set tells apart.
    files = replace(files, values={} if first.values else files.values)
    labels = {first.structure: find(files, first)}
    for choice in further:
        try:
            labels[choice.structure] = find(files, choice)
        except NoLabel:
            continue
        except UserError as error:
            if not choice.is_unasked:
                raise
            notes = (*labels[first.structure].notes, f"{choice.structure} is not used, as {error}".rstrip("."))
            labels[first.structure] = replace(labels[first.structure], notes=notes)
    return labels


def nifti_labels(cases: Sequence[tuple[LabelFiles, Images]], choice: LabelChoice) -> list[Path]:
    """The files to which `choice.values` apply."""
    paths: list[Path] = []
    for files, images in cases:
        is_settled = files.is_public or files.find or (choice.structure in files.values and not choice.values)
        for wanted in [] if is_settled else choice.wanted(images.aliases):
            with suppress(UserError):  # placing that case's label says it
                found = _nifti_labels(files, images, choice, wanted)
                paths += [path for path in found if not _is_taken_whole(path, files, choice, wanted)]
    return list(dict.fromkeys(paths))


def _nifti_labels(files: LabelFiles, images: Images, choice: LabelChoice, wanted: Wanted) -> list[Path]:
    if files.is_public:
        return choose_niftis(files, images, Wanted(), by_value=False)
    if files.named_nodes and choice.structure == NODES:
        return [files.named_nodes] * is_nifti(files.named_nodes)
    if not files.named:
        return choose_niftis(files, images, wanted, by_value=bool(choice.values))
    # A mask with neither values nor segments to go by is the first structure, and no other.
    is_read = is_nifti(files.named) and (not choice.is_further or choice.values or segments_of(files.named))
    return [files.named] if is_read else []


def _is_taken_whole(path: Path, files: LabelFiles, choice: LabelChoice, wanted: Wanted) -> bool:
    """A file of nodes holds nothing else, whichever values they have in the cohort's other labels."""
    is_its_own = is_named_for(path, wanted) or (path == files.named_nodes and not choice.values)
    return wanted.joins and is_its_own and not (wanted.roi and choice.values)


def place_label(files: LabelFiles, images: Images, choice: LabelChoice, read: Read = read_source) -> Volume:
    """The tumour on the grid that it was drawn on, moved into the reference image's patient coordinates.

    Images are read only if the label was drawn on another than the reference.
    """
    label = find_label(files, images, choice, read)
    check_names_exist([label.lacks], shown(label.origins[0][0]))
    return label.mask


def find_label(files: LabelFiles, images: Images, choice: LabelChoice, read: Read = read_source) -> Label:
    """As `place_label`, for a case of a cohort: of several names it may lack all but one."""
    if files.find:
        with reworded():
            return files.find(images, choice, read)
    if files.named_nodes and choice.structure == NODES:
        files = replace(files, named=files.named_nodes)
    choice = replace(choice, values=choice.values or files.values.get(choice.structure, ()))
    parts: list[Label] = []
    missing = {}
    with reworded(leave_out=files.is_public):
        for wanted in choice.wanted(images.aliases):
            try:
                parts += _parts(files, images, choice, wanted, read)
            except NoLabel as error:
                missing[wanted.roi] = error
        if not parts:
            raise next(iter(missing.values()))
    masks = [part.mask for part in parts]
    if not all(mask.grid.coincides_with(masks[0].grid) for mask in masks):
        masks = [resample_mask(mask, grid_of(images.reference)) for mask in masks]
    joined = Volume(reduce(np.logical_or, (mask.voxels for mask in masks)), masks[0].grid)
    image = parts[0].image if all(part.image == parts[0].image for part in parts) else None
    return Label(joined, tuple(dict.fromkeys(part.origins[0] for part in parts)), tuple(missing), image=image)


def _parts(files: LabelFiles, images: Images, choice: LabelChoice, wanted: Wanted, read: Read) -> list[Label]:
    def placed(mask: Volume, image: Source, path: Path, taken: str) -> Label:
        if image != images.reference:
            mask = carried(mask, image, images.reference, files, read)
        # Nodes may well reach below the scan.
        _check_overlap(
            mask, path, images.reference, _MOST_OUTSIDE if choice.structure == PRIMARY else _MOST_NODES_OUTSIDE
        )
        return Label(mask, ((path, taken),), image=image)

    def from_file(path: Path) -> Label:
        is_whole = _is_taken_whole(path, files, choice, wanted)
        mask, taken = read_structure(path, () if is_whole else choice.values, [wanted], is_whole=is_whole)
        return placed(*find_image_under(mask, path, images), path, taken)

    if files.is_public and choice.structure != PRIMARY:
        raise NoLabel(files.folder, f"has no {choice.structure}, as this set outlines only the primary tumour.")
    paths = _nifti_labels(files, images, choice, wanted)
    if files.is_public:
        return [_public_label(next(iter(paths), None), files, images)]
    stand_in = not files.named and all(_is_stand_in(path, wanted) for path in paths)
    if (files.search_dicom and stand_in) or (files.named and not is_nifti(files.named)):
        from nasoseg.datasets.label_dicom import read_rois  # pydicom is slow to import

        if drawn := read_rois(files, images, wanted, allow_unreviewed=choice.accepts_untouched):
            return [placed(one.mask, one.stack, one.path, one.name) for one in drawn]
    if not paths:
        raise no_label(files, wanted)
    return list(map(from_file, paths))


def _is_stand_in(path: Path, wanted: Wanted) -> bool:
    """Whether an RTSTRUCT or a SEG goes before this file."""
    return not (is_named_for(path, wanted) or holds_segment(path, wanted)) if wanted.roi else may_be_overlay(path)


def no_label(files: LabelFiles, wanted: Wanted | None = None) -> UserError:
    if files.others_are_labelled:
        return LeftOut(files.folder, "no label here is known to be this study's; if it has one, put it by its scans.")
    if wanted and (wanted.joins or wanted.structure != PRIMARY):
        name = wanted.roi or wanted.structure
        problem = f"has no ROI, segment or label file called {name}; add one, or give its value with `structure`."
        return NoLabel(files.folder, problem)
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


def label_remarks(label: Label, files: LabelFiles, images: Images, further: Mapping[str, Label] | None = None) -> str:
    """What the labels were read from and, so that a wrong choice shows, what else lay there."""

    def origin(one: Label) -> str:
        return " + ".join(_named(path, files) + (f" ({taken})" if taken else "") for path, taken in one.origins)

    remarks = [origin(label), *([] if label.mask.voxels.any() else ["empty, so no lesion"])]
    remarks += [f"has no {name}" for name in label.lacks]
    for name, one in (further or {}).items():
        size = f"{volume_ml(one.mask):.1f} ml from" if one.mask.voxels.any() else "empty in"
        remarks += [f"{name} {size} {origin(one)}", *(f"has no {lacked}" for lacked in one.lacks)]
    remarks += [note for one in (label, *(further or {}).values()) for note in one.notes]
    if not (files.named or files.is_public or files.find):
        used = {path for one in (label, *(further or {}).values()) for path, _ in one.origins}
        others = [path for path in _image_like(files, images) if path not in used]
        remarks += [f"not used: {', '.join(_named(path, files) for path in others)}"] if others else []
    return "; ".join(remarks)


def volume_ml(mask: Volume) -> float:
    return int(np.count_nonzero(mask.voxels)) * mask.grid.voxel_ml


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


def carried(mask: Volume, image: Source, reference: Source, files: LabelFiles, read: Read) -> Volume:
    """The mask follows the image that it was drawn on."""
    check_one_patient([reference, image], "it carries the label, so use this patient's own")
    if (image, reference) not in files.transforms:
        files.transforms[image, reference] = _transform(image, reference, files, read)
    return moved(mask, files.transforms[image, reference], grid_of(reference).frame)


def _transform(image: Source, reference: Source, files: LabelFiles, read: Read) -> Array:
    if _is_ct(image):
        return np.linalg.inv(_onto_ct(reference, image, files, read))
    from nasoseg.geometry.registration import align_sequence

    alignment = align_sequence(read(image), read(reference))
    if alignment.verdict == "unmatched":
        raise UserError(
            where_is(image),
            f"carries the label but cannot be aligned with {where_is(reference)}; check that both show this patient.",
        )
    return alignment.transform


def _onto_ct(mr: Source, ct: Source, files: LabelFiles, read: Read) -> Array:
    """By the planning system's registration, else by the one with which nasoseg put its contours there, else anew."""
    from nasoseg.io.dicom.registration import link_frames, routes_between  # pydicom is slow to import

    registrations = files.dicom.registrations if files.registrations is None else files.registrations
    stacks = [one for one in (mr, ct) if isinstance(one, ImageStack)]
    start, end = grid_of(mr).frame, grid_of(ct).frame
    is_unlinked = start and end and not routes_between(start, end, registrations, stacks)
    if is_unlinked and (own := routes_between(start or "", end or "", registrations, stacks, own=True)):
        return own[0].transform
    return link_frames(read(mr), read(ct), registrations, where_is(ct), stacks).transform


def _is_ct(image: Source) -> bool:
    return bool(_CT.search(plain(image.name))) if isinstance(image, Path) else image.modality == "CT"


def _check_overlap(mask: Volume, path: Path, reference: Source, most_outside: float) -> None:
    grid, where = grid_of(reference), where_is(reference)
    if mask.grid.coincides_with(grid) or not mask.voxels.any():
        return
    outside = 1 - lies_within(grid, mask.grid.to_patient(np.argwhere(mask.voxels))).mean()
    if outside > most_outside:
        raise UserError(
            path,
            f"does not overlap {where} ({outside:.0%} of the label lies outside it); "
            "check that it is this patient's label and that it kept its image's header.",
        )
