"""A NIfTI label map or a case's folder to structures, and the series that they belong on."""

import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from nasoseg.atomic import check_target
from nasoseg.case import NODES, PRIMARY, Colour
from nasoseg.discovery.site import SiteRules, SiteStructure, name_key, parse_colour, read_rules
from nasoseg.errors import Place, UsageError, UserError
from nasoseg.geometry.orientation import frames_differ, shares_voxels
from nasoseg.grid import Grid, Volume
from nasoseg.inference.segmentation import Flag
from nasoseg.io.dicom.derived import is_own_file
from nasoseg.io.dicom.folder import discover
from nasoseg.io.dicom.rois import AUTO_SUFFIX, Algorithm
from nasoseg.io.dicom.stack import ImageStack
from nasoseg.io.files import shown, unpacked
from nasoseg.io.nifti import Mark, NiftiHeader, is_nifti, nifti_stem, read_header, read_nifti
from nasoseg.outputs.case_folder import edited_files, mask_files
from nasoseg.outputs.result import MASK_FILE, RESULT_FILE, RTSTRUCT_FILE, STRUCTURES_FOLDER, Result, read_result
from nasoseg.outputs.save import structure_set_at
from nasoseg.outputs.saved import reopened
from nasoseg.outputs.structure_set import (
    MAX_SHARE_OUTSIDE,
    Exported,
    FileFormat,
    NamedMask,
    fusion_beside,
    registration_beside,
    share_outside,
    tightly_cropped,
    write_structures,
)
from nasoseg.text import as_list

MAX_LABELS = 128

_WHOLE_WITHIN = 0.01
_KEPT_FILE = re.compile(r"^earlier-\d+-|-edited-\d+\.")


@dataclass(frozen=True)
class Labelling:
    """`values` default to all in the mask, ascending. `names` and `colours` are empty, or one for each value."""

    values: Sequence[int]
    names: Sequence[str]
    colours: Sequence[Colour]
    is_manual: bool
    site: SiteRules


@dataclass(frozen=True)
class _Contours:
    """What is to be written. `header` is that of the first mask, and `result` the one that it came from."""

    structures: list[NamedMask]
    header: NiftiHeader
    result: Result | None
    flags: list[Flag]
    notes: Sequence[str] = ()


def export(
    mask: Place,
    series: Place | None,
    output: Place,
    *,
    series_number: int | str | None = None,
    file_format: FileFormat = "rtstruct",
    label: int | Sequence[int] | None = None,
    name: str | Sequence[str] | None = None,
    colour: str | Sequence[str] | None = None,
    algorithm: Literal["automatic", "semiautomatic", "manual"] | None = None,
    add_to: Place | None = None,
    planning_ct: Place | None = None,
    rules: Place | None = None,
    overwrite: bool = False,
) -> Exported:
    """Write a NIfTI mask, or each structure of a case's folder, as an RTSTRUCT or a DICOM SEG on its series.

    `name` and `colour` go with each `label`, or each structure. A case's folder knows its `series`.
    """
    mask_path, output = Path(mask), Path(output)
    add_to, planning_ct, rules = (Path(path) if path else None for path in (add_to, planning_ct, rules))
    colours = [parse_colour(text, "`colour`") for text in as_list(colour)]
    site = read_rules(rules) if rules else SiteRules()
    labelling = Labelling(as_list(label), as_list(name), colours, algorithm == "manual", site)
    if add_to and file_format == "seg":
        raise UsageError("`add_to`", "only an RTSTRUCT can be added to; leave out `file_format` seg.")
    if output.is_dir():
        raise UserError(output, "is a folder; give `output` the name of a file.")
    add_to = add_to and structure_set_at(add_to)
    inputs = (mask_path, Path(series) if series else None, add_to, planning_ct, rules)
    check_target(output, is_own_file, overwrite=overwrite, inputs=inputs)
    if planning_ct:
        from nasoseg.outputs.pages.fusion import is_fusion

        check_target(fusion_beside(output), is_fusion, overwrite=overwrite)
        check_target(registration_beside(output), is_own_file, overwrite=overwrite)
    contours = _of_folder(mask_path, labelling) if mask_path.is_dir() else _of_file(mask_path, labelling)
    structures, header, result, flags = contours.structures, contours.header, contours.result, contours.flags
    demonstration = header.mark is Mark.DEMONSTRATION or any(flag.code == "demonstration" for flag in flags)
    flags = [] if labelling.is_manual else flags
    how = algorithm or ("semiautomatic" if result and result.is_semi_automatic else "automatic")
    drawn_on = result.scans.series.get(result.reference) if result and result.scans and result.reference else None
    with ExitStack() as temporary:
        root = temporary.enter_context(unpacked(Path(series))) if series else _scans_of(mask_path, result, temporary)
        folder, series = discover(root), Path(series or shown(root))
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
        # An editor drops the mask's own record of its series and frame.
        uid = drawn_on.series_uid if drawn_on and not header.series_digest else None
        own = [stack for stack in stacks if header.was_made_on(stack.series_uid) or uid == stack.series_uid]
        stack = _stack_under(header.grid, structures, own or stacks, series)
        if result and result.study_uid and not (own or header.grid.frame) and result.study_uid != stack.study_uid:
            raise UserError(series, f"is of another study than {mask_path}; give `series` the mask's own series.")
        if not all(one.mask.grid.frame or shares_voxels(one.mask.grid, stack.grid) for one in structures):
            message = "The mask names no frame of reference and is not on the series' grid; check where it lands."
            flags.append(Flag(code="unconfirmed-position", message=message))
        exported = write_structures(
            output,
            structures,
            stack,
            file_format=file_format,
            algorithm=Algorithm(how.upper()),
            demonstration=demonstration,
            flags=flags,
            add_to=add_to,
            planning_ct=planning_ct,
            registrations=folder.registrations,
            registration=registration_beside(output),
        )
    notes = [*contours.notes, *(f"{mask_path}: {flag.message}" for flag in flags if flag.code != "rtstruct")]
    return replace(exported, notes=(*notes, *exported.notes))


def _of_folder(folder: Path, labelling: Labelling) -> _Contours:
    if not (result := read_result(folder)):
        raise UserError(folder, f"holds no {RESULT_FILE}; give a mask, or the folder of one case.")
    if result.status == "failed":
        raise UserError(folder, "holds a failed result; outline the case again, or give the mask's own file.")
    if labelling.values:
        raise UsageError("`label`", f"does not fit a case's folder; give one file of {folder / STRUCTURES_FOLDER}.")
    files = mask_files(folder, result)
    masks = []
    for file in files.values():
        labels, present = _labels_in(file)
        if len(present) > 1:
            raise UserError(file, "holds several values, where one structure belongs; export it alone, with `name`.")
        masks.append(Volume(labels.voxels != 0, labels.grid))
    structures = _named(
        dict(zip(files, masks, strict=True)), labelling, result, folder, f"structure ({', '.join(files)})"
    )
    # A correction may have been saved under another name.
    others = [path.name for path in sorted(folder.iterdir()) if is_nifti(path) and not _KEPT_FILE.search(path.name)]
    others = [name for name in others if name not in result.sha256]
    others += [name for name in edited_files(folder, result) if name == RTSTRUCT_FILE]
    notes = [f"{folder / name}: was not exported; only {MASK_FILE} and {STRUCTURES_FOLDER} are." for name in others]
    return _Contours(structures, read_header(next(iter(files.values()))), result, list(result.flags), notes)


def _of_file(file: Path, labelling: Labelling) -> _Contours:
    """The result that a mask came from is known by the mask's mark or, as editors drop that, by its name."""
    (labels, present), header, real = _labels_in(file), read_header(file), file.resolve()
    is_ours = header.mark in (Mark.AUTOMATIC, Mark.DEMONSTRATION)
    is_structure = real.parent.name == STRUCTURES_FOLDER
    folder = real.parent.parent if is_structure else real.parent
    result = read_result(folder) if is_ours or is_structure or file.name == MASK_FILE else None
    flags = list(result.flags) if result else []
    if result and result.status == "failed":
        result = None
        flags = [Flag(code="outdated", message="The last run on this case failed, so the mask may be of other scans.")]
    elif is_ours and not result:
        message = f"The mask's {RESULT_FILE} is not beside it, so its review flags are unknown."
        flags = [Flag(code="flags-unknown", message=message)]

    values = list(labelling.values) or present or [1]
    if len(values) > MAX_LABELS:
        raise UserError(file, f"has {len(values)} values, past the limit of {MAX_LABELS} labels; is it an image?")
    if present and not set(values) & set(present):
        listed = ", ".join(map(str, present[:MAX_LABELS]))
        raise UserError(file, f"has no such label, only {listed}; choose among these with `label`.")
    masks = {value: tightly_cropped(Volume(labels.voxels == value, labels.grid)) for value in values}
    if len(masks) > 1:
        named = {f"Label{value}": mask for value, mask in masks.items()}
    else:
        known = [*(result.structures if result else ()), PRIMARY, NODES, *labelling.site.structures]
        stem = nifti_stem(file).partition("-edited-")[0]
        named = {next((one for one in known if name_key(one) == name_key(stem)), known[0]): masks[values[0]]}
    each = f"label ({', '.join(map(str, masks))}); or choose labels with `label`"
    return _Contours(_named(named, labelling, result, file, each), header, result, flags)


def _labels_in(file: Path) -> tuple[Volume, list[int]]:
    """Whole numbers, cropped, and those above or below zero that occur."""
    labels = tightly_cropped(read_nifti(file))
    found = np.unique(labels.voxels[labels.voxels != 0])
    if np.abs(found - np.rint(found)).max(initial=0) > _WHOLE_WITHIN:
        raise UserError(file, "holds fractions, so it is a probability or an image; threshold it to a mask first.")
    voxels = np.rint(labels.voxels) if labels.voxels.dtype.kind == "f" else labels.voxels
    return Volume(voxels, labels.grid), sorted({round(value) for value in found.tolist()} - {0})


def _named(
    masks: Mapping[str, Volume], labelling: Labelling, result: Result | None, where: Path, each: str
) -> list[NamedMask]:
    """Options outrank the site file, and that how `result` was written. A `name` may be a key of the site file."""
    for option, given in (("`name`", labelling.names), ("`colour`", labelling.colours)):
        if given and len(given) != len(masks):
            raise UserError(where, f"needs one {option} for each {each}.")
    found = result.structures if result else {}
    before = {name: SiteStructure(one.roi, one.colour, one.roi_type) for name, one in found.items()}
    site = SiteRules(structures={**before, **labelling.site.structures})
    structures = []
    for index, (structure, mask) in enumerate(masks.items()):
        place = list(found).index(structure) if structure in found else index
        if not labelling.names:
            one = NamedMask.at_site(structure, mask, site, place)
            one = replace(one, name=one.name.removesuffix(AUTO_SUFFIX)) if labelling.is_manual else one
        else:
            one = NamedMask.at_site(labelling.names[index].strip(), mask, labelling.site, place, suffix="")
        structures.append(replace(one, colour=labelling.colours[index]) if labelling.colours else one)
    return structures


def _scans_of(mask: Path, result: Result | None, temporary: ExitStack) -> Path:
    """The patient's folder, once the scans in it are shown to be those that were outlined."""
    if not (result and result.scans and any(one.series_uid for one in result.scans.series.values())):
        raise UsageError(mask, "names no DICOM scans; give the folder of its series with `series`.")
    folder = next(path for path in (mask.resolve(), *mask.resolve().parents) if (path / RESULT_FILE).is_file())
    try:
        return reopened(folder, result, temporary).folder
    except UserError as error:
        raise UserError(error.where, f"{error.problem.rstrip('.')}, or give their folder with `series`.") from error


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
