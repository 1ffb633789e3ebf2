"""A NIfTI label map to structures, and the series that it belongs on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path
from typing import Literal

import numpy as np

from nasoseg.atomic import check_target
from nasoseg.case import Colour
from nasoseg.discovery.site import parse_colour
from nasoseg.errors import Place, UsageError, UserError
from nasoseg.geometry.orientation import frames_differ, shares_voxels
from nasoseg.grid import Grid, Volume
from nasoseg.inference.segmentation import Flag
from nasoseg.io.dicom.derived import is_own_file
from nasoseg.io.dicom.folder import discover
from nasoseg.io.dicom.rois import AUTO_SUFFIX, Algorithm
from nasoseg.io.dicom.stack import ImageStack
from nasoseg.io.files import unpacked
from nasoseg.io.nifti import Mark, read_header, read_nifti
from nasoseg.outputs.result import MASK_FILE, RESULT_FILE, read_result
from nasoseg.outputs.structure_set import (
    COLOURS,
    MAX_SHARE_OUTSIDE,
    Exported,
    FileFormat,
    NamedMask,
    fusion_beside,
    share_outside,
    tightly_cropped,
    write_structures,
)
from nasoseg.text import as_list

MAX_LABELS = 128

_WHOLE_WITHIN = 0.01


@dataclass(frozen=True)
class Labelling:
    """`values` default to all in the mask, ascending. `names` and `colours` are empty, or one for each value."""

    values: Sequence[int] = ()
    names: Sequence[str] = ()
    colours: Sequence[Colour] = ()
    algorithm: Algorithm = Algorithm.AUTOMATIC


def export(
    mask: Place,
    series: Place,
    output: Place,
    *,
    series_number: int | str | None = None,
    file_format: FileFormat = "rtstruct",
    label: int | Sequence[int] | None = None,
    name: str | Sequence[str] | None = None,
    colour: str | Sequence[str] | None = None,
    algorithm: Literal["automatic", "semiautomatic", "manual"] = "automatic",
    add_to: Place | None = None,
    planning_ct: Place | None = None,
    overwrite: bool = False,
) -> Exported:
    """Write a NIfTI mask as an RTSTRUCT or a DICOM SEG on its series. `name` and `colour` go with each `label`."""
    mask_path, series, output = Path(mask), Path(series), Path(output)
    add_to, planning_ct = (Path(path) if path else None for path in (add_to, planning_ct))
    colours = [parse_colour(text, "`colour`") for text in as_list(colour)]
    labelling = Labelling(as_list(label), as_list(name), colours, Algorithm(algorithm.upper()))
    if add_to and file_format == "seg":
        raise UsageError("`add_to`", "only an RTSTRUCT can be added to; leave out `file_format` seg.")
    if output.is_dir():
        raise UserError(output, "is a folder; give `output` the name of a file.")
    check_target(output, is_own_file, overwrite=overwrite, inputs=(mask_path, series, add_to, planning_ct))
    if planning_ct:
        from nasoseg.outputs.pages.fusion import is_fusion

        check_target(fusion_beside(output), is_fusion, overwrite=overwrite)
    labels, header = read_nifti(mask_path), read_header(mask_path)
    structures = _structures(labels, labelling, mask_path)
    flags = _flags_of(mask_path, header.mark)
    demonstration = header.mark is Mark.DEMONSTRATION or any(flag.code == "demonstration" for flag in flags)
    if labelling.algorithm is Algorithm.MANUAL:
        flags = []
    with unpacked(series) as root:
        folder = discover(root)
        stacks = [
            stack
            for stack in folder.stacks
            if series_number is None or str(series_number) in (stack.short_name, str(stack.series_number))
            if not (planning_ct and stack.modality == "CT")
        ]
        if not stacks:
            wanted = f"series {series_number}" if series_number is not None else "series"
            kind = "MR" if planning_ct else "MR or CT"
            raise UserError(series, f"holds no usable {kind} {wanted}; nasoseg inspect lists what is there.")
        own = [stack for stack in stacks if header.was_made_on(stack.series_uid)]
        stack = _stack_under(labels.grid, structures, own or stacks, series)
        if not (labels.grid.frame or shares_voxels(labels.grid, stack.grid)):
            message = "The mask names no frame of reference and is not on the series' grid; check where it lands."
            flags.append(Flag(code="unconfirmed-position", message=message))
        exported = write_structures(
            output,
            structures,
            stack,
            file_format=file_format,
            algorithm=labelling.algorithm,
            demonstration=demonstration,
            flags=flags,
            add_to=add_to,
            planning_ct=planning_ct,
            registrations=folder.registrations,
        )
    notes = (f"{mask_path}: {flag.message}" for flag in flags if flag.code != "rtstruct")
    return replace(exported, notes=(*notes, *exported.notes))


def _flags_of(mask: Path, mark: Mark | None) -> list[Flag]:
    """Those of the result that the mask came from, by its mark or, as editors drop that, by its name."""
    is_ours = mark in (Mark.AUTOMATIC, Mark.DEMONSTRATION)
    result = read_result(mask.resolve().parent) if is_ours or mask.name == MASK_FILE else None
    if result and result.status == "failed":
        return [Flag(code="outdated", message="The last run on this case failed, so the mask may be of other scans.")]
    if result:
        return list(result.flags)
    message = f"The mask's {RESULT_FILE} is not beside it, so its review flags are unknown."
    return [Flag(code="flags-unknown", message=message)] if is_ours else []


def _structures(labels: Volume, labelling: Labelling, where: Path) -> list[NamedMask]:
    labels = tightly_cropped(labels)
    found = np.unique(labels.voxels[labels.voxels != 0])
    if np.abs(found - np.rint(found)).max(initial=0) > _WHOLE_WITHIN:
        raise UserError(where, "holds fractions, so it is a probability or an image; threshold it to a mask first.")
    voxels = np.rint(labels.voxels) if labels.voxels.dtype.kind == "f" else labels.voxels
    present = sorted({round(value) for value in found.tolist()} - {0})
    values = list(labelling.values) or present or [1]
    if len(values) > MAX_LABELS:
        raise UserError(where, f"has {len(values)} values, past the limit of {MAX_LABELS} labels; is it an image?")
    listed = ", ".join(map(str, present[:MAX_LABELS]))
    if present and not set(values) & set(present):
        raise UserError(where, f"has no such label, only {listed}; choose among these with `label`.")
    for option, given in (("`name`", labelling.names), ("`colour`", labelling.colours)):
        if given and len(given) != len(values):
            chosen = ", ".join(map(str, values))
            raise UserError(where, f"needs one {option} for each label ({chosen}); or choose labels with `label`.")
    suffix = "" if labelling.algorithm is Algorithm.MANUAL else AUTO_SUFFIX
    names = labelling.names or [f"Label{value}{suffix}" if len(values) > 1 else f"GTVp{suffix}" for value in values]
    return [
        NamedMask(name.strip(), tightly_cropped(Volume(voxels == value, labels.grid)), colour)
        for value, name, colour in zip(values, names, labelling.colours or cycle(COLOURS), strict=False)
    ]


def _stack_under(grid: Grid, structures: list[NamedMask], stacks: list[ImageStack], where: Path) -> ImageStack:
    stacks = [stack for stack in stacks if not frames_differ(grid, stack.grid)]
    if not stacks:
        raise UserError(
            where,
            "lies in another frame of reference than the mask; "
            "give `series` the mask's own series, and a planning CT with `planning_ct`.",
        )
    masks = [structure.mask for structure in structures]
    # Without a recorded frame, overlap proves nothing: only a shared grid picks one series out of several.
    covering = [stack for stack in stacks if share_outside(masks, stack.grid) <= MAX_SHARE_OUTSIDE]
    candidates = [stack for stack in covering if shares_voxels(grid, stack.grid)] or (grid.frame and covering) or stacks
    first = candidates[0]
    # The echoes or phases of one series are as good as each other.
    if all(stack.series_uid == first.series_uid and stack.grid.coincides_with(first.grid) for stack in candidates):
        return first
    listed = ", ".join(f"{stack.short_name} {stack.description}".strip() for stack in candidates)
    is_numbered = len({stack.short_name for stack in candidates}) > 1
    way_out = "choose one with `series_number`" if is_numbered else "give `series` a folder with only one"
    raise UserError(where, f"the mask could belong to several series ({listed}); {way_out}.")
