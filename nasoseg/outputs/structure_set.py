"""Masks to an RTSTRUCT or a DICOM SEG, on their own series or on the planning CT."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydicom import Dataset

from nasoseg.atomic import whole_file
from nasoseg.case import Colour
from nasoseg.discovery.site import SiteRules, SiteStructure
from nasoseg.discovery.sources import check_one_patient
from nasoseg.errors import UserError
from nasoseg.geometry.boxes import bounding_box, grown, whole_box
from nasoseg.geometry.orientation import frames_differ, lies_within
from nasoseg.grid import Grid, Volume
from nasoseg.inference.segmentation import Flag
from nasoseg.io.dicom.derived import Provenance, TypedRoi, check_names, kind_of, mend_copied_values
from nasoseg.io.dicom.folder import discover
from nasoseg.io.dicom.pixels import read_stack
from nasoseg.io.dicom.roi_masks import onto_planes
from nasoseg.io.dicom.rois import AUTO_SUFFIX, Algorithm
from nasoseg.io.dicom.rtstruct import extended_structure_set, new_structure_set
from nasoseg.io.dicom.stack import ImageStack
from nasoseg.io.files import unpacked

FileFormat = Literal["rtstruct", "seg"]

DEFAULT_NAME = f"GTVp{AUTO_SUFFIX}"
COLOURS: tuple[Colour, ...] = ((255, 0, 0), (255, 200, 0), (0, 200, 255), (0, 220, 0), (255, 0, 255), (255, 128, 0))
MAX_SHARE_OUTSIDE = 0.5
IS_EMPTY = "is empty, so its ROI has no contours."

_SAMPLED_VOXELS = 100_000


@dataclass(frozen=True)
class NamedMask:
    """`kind` is the ROI's DICOM type, where its name does not tell."""

    name: str
    mask: Volume
    colour: Colour = COLOURS[0]
    kind: str | None = None

    @classmethod
    def at_site(cls, structure: str, mask: Volume, site: SiteRules, index: int, suffix: str = AUTO_SUFFIX) -> Self:
        """One of nasoseg's structures as the department writes it. `index` counts from the primary."""
        own = site.structures.get(structure, SiteStructure())
        name, colour = own.name or structure + suffix, own.colour or COLOURS[index % len(COLOURS)]
        return cls(name, mask, colour, own.kind or kind_of(name) or kind_of(structure))


@dataclass(frozen=True)
class WrittenRoi:
    name: str
    slices: int


@dataclass(frozen=True)
class Exported:
    """`method` is how the contours reached the planning CT, if they went there. `notes` are for the user to read."""

    where: str
    rois: tuple[WrittenRoi, ...]
    method: str | None
    fusion: Path | None
    notes: tuple[str, ...]
    registration: Path | None = None


def fusion_beside(path: Path) -> Path:
    return path.with_name(f"{path.name.removesuffix('.dcm')}-fusion.png")


def registration_beside(path: Path) -> Path:
    return path.with_name(f"{path.name.removesuffix('.dcm')}-registration.dcm")


def write_structures(
    path: Path,
    structures: Sequence[NamedMask],
    stack: ImageStack,
    *,
    file_format: FileFormat = "rtstruct",
    algorithm: Algorithm = Algorithm.AUTOMATIC,
    demonstration: bool = False,
    flags: Sequence[Flag] = (),
    add_to: Path | None = None,
    planning_ct: Path | None = None,
    registrations: Sequence[Path] = (),
    registration: Path | None = None,
    replaces: str | None = None,
) -> Exported:
    """Write masks that lie in `stack`'s frame of reference, on any grid. An empty one gives a ROI with no contours.

    `planning_ct` is a folder or zip with one CT; the contours then go on that. `registrations` are the registration
    objects found beside `stack`. If none links the frames, the images are registered and `fusion_beside(path)` written.
    The transform is written to `registration`, unless the frames are the same.
    `flags`, and any doubt that arises here, are written into the file.
    """
    if stack.fault:
        raise stack.fault
    check_names([structure.name for structure in structures])
    if any(frames_differ(structure.mask.grid, stack.grid) for structure in structures):
        raise UserError(stack.where, "lies in another frame of reference than the mask; give the mask's own series.")
    masks = [tightly_cropped(structure.mask) for structure in structures]
    _check_inside(masks, stack)
    method, fusion, written_registration, notes = None, None, None, []
    doubts = _doubts(flags)
    with ExitStack() as pending:
        if planning_ct:
            from nasoseg.geometry.resample import moved
            from nasoseg.io.dicom.registration import link_frames, new_registration

            folder = discover(pending.enter_context(unpacked(planning_ct)))
            mr_stack, stack = stack, _only_ct(folder.stacks, planning_ct)
            check_one_patient([mr_stack, stack], "give this patient's own CT")
            mr, ct = read_stack(mr_stack), read_stack(stack)
            registrations = list(dict.fromkeys(file.resolve() for file in (*registrations, *folder.registrations)))
            link = link_frames(mr, ct, registrations, stack.where, (mr_stack, stack))
            method = link.method
            if method == "mutual information":
                from nasoseg.outputs.pages.fusion import write_fusion

                fusion = fusion_beside(path)
                write_fusion(pending.enter_context(whole_file(fusion)), mr, ct, link.transform, structures[0].mask)
                notes.append(f"The MR was registered to the CT by mutual information; review {fusion.name} before use.")
                doubts["unreviewed-registration"] = "The MR was registered to the CT automatically."
            if registration and method != "same frame":
                written_registration, linking = registration, new_registration(link, mr_stack, stack)
                list(mend_copied_values(linking))  # its notes are the structure set's too
                linking.save_as(pending.enter_context(whole_file(registration)), enforce_file_format=True)
            masks = [moved(mask, link.transform, stack.grid.frame) for mask in masks]
            _check_inside(masks, stack)

        rois = [
            TypedRoi(one.name, one.colour, onto_planes(mask, stack), one.kind or kind_of(one.name))
            for one, mask in zip(structures, masks, strict=True)
        ]
        if share := share_outside(masks, stack.grid):
            doubts["cut-off"] = f"{max(share, 0.01):.0%} of what was outlined lies outside the series."
        notes += filter(None, (_loss(roi, mask, stack) for roi, mask in zip(rois, masks, strict=True)))
        if not stack.grid.frame:
            notes.append(f"{stack.where} has no FrameOfReferenceUID, so a planning system may refuse the file.")
        with whole_file(path) as staged:
            dataset = _dataset(rois, stack, Provenance(algorithm, demonstration, doubts, replaces), file_format, add_to)
            notes += mend_copied_values(dataset)
            dataset.save_as(staged, enforce_file_format=True)
    # Those of an earlier run would show another transform.
    if planning_ct and not fusion:
        fusion_beside(path).unlink(missing_ok=True)
    if planning_ct and registration and not written_registration:
        registration.unlink(missing_ok=True)
    written = tuple(WrittenRoi(roi.name, len(roi.planes)) for roi in rois)
    return Exported(stack.where, written, method, fusion, tuple(notes), written_registration)


def tightly_cropped(mask: Volume) -> Volume:
    """The mask's box with one voxel around it, which is all that interpolation needs."""
    shape = mask.grid.shape
    box = mask.cropped(grown(bounding_box(mask.voxels) or whole_box((1, 1, 1)), (1, 1, 1), (1, 1, 1), shape))
    return replace(box, voxels=box.voxels.copy())


def share_outside(masks: Sequence[Volume], grid: Grid) -> float:
    """The part of the masks' voxels that lies beyond the grid's field of view."""
    outside = total = 0.0
    for mask in masks:
        numbers = np.flatnonzero(mask.voxels)
        step = len(numbers) // _SAMPLED_VOXELS + 1
        points_mm = mask.grid.to_patient(np.column_stack(np.unravel_index(numbers[::step], mask.grid.shape)))
        outside += step * np.count_nonzero(~lies_within(grid, points_mm, -0.01 * grid.spacing_mm))
        total += step * len(points_mm)
    return outside / max(total, 1)


def _doubts(flags: Sequence[Flag]) -> dict[str, str]:
    """The notes on the input name folders, which may bear a name that was removed from the images."""
    doubts: dict[str, str] = {}
    for flag in flags:
        if flag.code == "input":
            doubts[flag.code] = "See result.json for how the series were chosen or read."
        elif flag.code not in ("demonstration", "rtstruct"):  # the first has a label, the second is found anew
            doubts[flag.code] = f"{doubts.get(flag.code, '')} {flag.message}".strip()
    return doubts


def _dataset(
    rois: Sequence[TypedRoi], stack: ImageStack, provenance: Provenance, file_format: FileFormat, add_to: Path | None
) -> Dataset:
    if file_format == "seg":
        from nasoseg.io.dicom.seg import new_segmentation

        return new_segmentation(rois, stack, provenance)
    if add_to:
        return extended_structure_set(add_to, rois, stack, provenance)
    return new_structure_set(rois, stack, provenance)


def _check_inside(masks: Sequence[Volume], stack: ImageStack) -> None:
    if (share := share_outside(masks, stack.grid)) > MAX_SHARE_OUTSIDE:
        raise UserError(stack.where, f"{share:.0%} of the mask lies outside this series; give a series that covers it.")


def _loss(roi: TypedRoi, mask: Volume, stack: ImageStack) -> str | None:
    if not mask.voxels.any():
        return f"{roi.name} {IS_EMPTY}"
    if share := share_outside([mask], stack.grid):
        return f"{roi.name} is cut off: {max(share, 0.01):.0%} of it lies outside {stack.where}."
    return None if roi.planes else f"{roi.name} is too small to show on {stack.where}, so its ROI has no contours."


def _only_ct(stacks: Sequence[ImageStack], where: Path) -> ImageStack:
    cts = [stack for stack in stacks if stack.modality == "CT" and len(stack.planes) > 1]
    if not cts:
        raise UserError(where, "holds no CT volume; give `planning_ct` the folder of the planning CT.")
    if len(cts) > 1:
        numbers = ", ".join(stack.short_name for stack in cts)
        raise UserError(where, f"holds several CT volumes (series {numbers}); give `planning_ct` a folder with one.")
    return cts[0]
