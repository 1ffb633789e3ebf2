"""Writing a segmentation's files: mask, contours, preview and result."""

import glob
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nasoseg.atomic import staging_beside, writing
from nasoseg.discovery.origin import digest, is_other_study
from nasoseg.discovery.site import SiteRules, SiteStructure
from nasoseg.discovery.sources import CaseSource, RefusedCase, Source, scan_files
from nasoseg.errors import UserError
from nasoseg.geometry.boxes import box_limits
from nasoseg.grid import Box, Volume
from nasoseg.inference.flags import substantial_ranks
from nasoseg.inference.outline import Stopwatch
from nasoseg.inference.segmentation import Flag, Segmentation
from nasoseg.io.dicom.stack import ImageStack
from nasoseg.io.files import common_folder, files_under, lasting_path, real_path, shown
from nasoseg.io.nifti import Mark, write_nifti
from nasoseg.io.packed_mask import packed
from nasoseg.outputs.case_folder import Replacing, settle
from nasoseg.outputs.pages.saved import write_pages
from nasoseg.outputs.result import (
    IDENTIFIERS,
    IMAGE_FILE,
    MASK_FILE,
    PROBABILITY_FILE,
    REGISTRATION_FILE,
    RTSTRUCT_FILE,
    STRUCTURES_FOLDER,
    DroppedComponent,
    HintedLesion,
    Result,
    ScanPaths,
    SeriesPath,
    SeriesUsed,
    StructureFound,
    VoxelBox,
    measured,
    read_result,
    structure_file,
)
from nasoseg.stages.guide import GUIDE

if TYPE_CHECKING:
    from nasoseg.outputs.structure_set import Exported

_MOST_DROPPED_ROIS = 5
_DROPPED_COLOUR = (255, 128, 0)


@dataclass(frozen=True)
class Writing:
    """How a case is written. `add_to` is an RTSTRUCT's file, and `replaces` the UID of one that was sent before."""

    planning_ct: Path | None = None
    add_to: Path | None = None
    probability: bool = False
    replaces: str | None = None


def save(
    found: Segmentation,
    folder: Path,
    planning_ct: Path | None,
    probability: bool,
    overwrite: bool,
    add_to: Path | None = None,
) -> Result:
    case, earlier = found.case, read_result(folder)
    if earlier and is_other_study(case.origin.places, earlier.origin):
        raise UserError(folder, "holds the result of another patient or study; save this one in a folder of its own.")
    add_to = add_to and structure_set_at(add_to, folder)
    replacing = Replacing.sparing([*scan_files([case.source] if case.source else []), add_to], overwrite=overwrite)
    # Only a completed contour records no settings.
    origin = replace(case.origin, settings=digest(found.model.fingerprint) if found.model else "")
    with staging_beside(folder) as work:
        result = stage(found, work / "case", Writing(planning_ct, add_to, probability))
        result = identified(result.model_copy(update={"origin": origin}), case.source, folder, planning_ct)
        result = settle(work / "case", folder, result, replacing).result
    if result.error:
        raise UserError(*result.error.split(": ", 1))
    return result


def stage(found: Segmentation, staged: Path, wanted: Writing) -> Result:
    """Write all outputs but result.json into the new folder `staged`, which is left only if they are complete."""
    watch, case = Stopwatch(found.seconds), found.case
    reference = case.source.sequences[case.reference] if case.source else None
    if (wanted.planning_ct or wanted.add_to) and not isinstance(reference, ImageStack):
        purpose, option = ("put on a CT", "planning_ct") if wanted.planning_ct else ("add to another", "add_to")
        problem = f"is NIfTI, so there is no RTSTRUCT to {purpose}; leave out `{option}`."
        raise UserError(case.scans[case.reference].where, problem)
    roi_names: dict[str, str] = {}
    try:
        with writing(staged.parent.parent):
            staged.mkdir()
            _write_volumes(staged, reference, found, probability=wanted.probability)
            if isinstance(reference, ImageStack):
                exported = _write_contours(staged, reference, found, wanted)
                roi_names = {name: roi.name for name, roi in zip(found.structures, exported.rois, strict=False)}
                if any(structure.volume_ml for structure in found.structures.values()):
                    found = replace(found, flags=(*found.flags, *(Flag("rtstruct", note) for note in exported.notes)))
            watch.lap("write")
            write_pages(staged, found)
            watch.lap("preview")
        return _as_result(found, roi_names, watch.seconds)
    except BaseException:
        shutil.rmtree(staged, ignore_errors=True)
        raise


def matching(place: Path) -> Iterator[Path]:
    """Only * is a wildcard, as a planning system names its files by their UIDs."""
    return map(Path, sorted(glob.glob(glob.escape(str(place)).replace("[*]", "*"))))  # noqa: PTH207 (may be absolute)


def structure_set_at(place: Path, skip: Path | None = None) -> Path:
    """A file as it is, or else the one RTSTRUCT, not of our making, in a folder or among what a pattern matches."""
    if place.is_file():
        return place
    from nasoseg.io.dicom.derived import is_own_file
    from nasoseg.io.dicom.rois import opened

    found = []
    for file in (file for match in matching(place) for file in files_under(match, skip)):
        with suppress(UserError), opened(file, pixels=False) as dataset:
            found += [file] * (dataset.get("Modality") == "RTSTRUCT" and not is_own_file(file))
    if not found:
        problem = "holds no readable RTSTRUCT" if place.is_dir() else "is missing, or matches no readable RTSTRUCT"
        raise UserError(shown(place), f"{problem}; give `add_to` the structure set's file or folder.")
    if len(found) > 1:
        names = ", ".join(file.name for file in found[:5])
        raise UserError(shown(place), f"stands for {len(found)} structure sets ({names}); give `add_to` one.")
    return found[0]


def identified(
    result: Result,
    source: CaseSource | RefusedCase | None,
    folder: Path,
    planning_ct: Path | None = None,
    site: SiteRules | None = None,
) -> Result:
    """`result` with whose it is and where its scans lie. `folder` is its own, and `site` serves a refused case."""
    facts: dict[str, object] = dict(identifiers(source, site)) if source else {}
    if isinstance(source, CaseSource):
        home, relative = lasting_path(source.folder), None
        with suppress(ValueError):  # on another drive
            relative = Path(os.path.relpath(home, real_path(folder))).as_posix()
        series = {name: _series_path(volume) for name, volume in source.sequences.items()}
        on_ct = str(lasting_path(planning_ct)) if planning_ct else None
        facts["scans"] = ScanPaths(folder=str(home), relative=relative, series=series, planning_ct=on_ct)
    return result.model_copy(update=facts)


def identifiers(source: CaseSource | RefusedCase, site: SiteRules | None = None) -> dict[str, str | None]:
    """By the names of `IDENTIFIERS`. A refused case has them only if all its readable series are of one study."""
    if isinstance(source, RefusedCase):
        stacks = [verdict.source for verdict in source.verdicts if isinstance(verdict.source, ImageStack)]
        if len({(stack.patient, stack.study_uid) for stack in stacks}) != 1:
            return {}
        source = CaseSource(source.name, Path(), {"T1": stacks[0]}, "T1", site=site or SiteRules())
    patient_id = ""
    with suppress(UserError):  # a damaged slice fails the case later, with the cause
        patient_id = source.patient_id
    values = (source.patient_key, patient_id, source.study_uid, source.study_date)
    return {name: value or None for name, value in zip(IDENTIFIERS, values, strict=True)}


def _series_path(volume: Source) -> SeriesPath:
    if isinstance(volume, Path):
        return SeriesPath(path=str(lasting_path(volume)))
    folder = lasting_path(common_folder([plane.path for plane in volume.planes]))
    return SeriesPath(path=str(folder), series_uid=volume.series_uid, series=volume.short_name)


def _write_volumes(folder: Path, reference: Source | None, found: Segmentation, *, probability: bool) -> None:
    outline = found.outline
    overlays, series_uid = (None, reference.series_uid) if isinstance(reference, ImageStack) else (reference, "")
    mark = Mark.DEMONSTRATION if found.is_demonstration else Mark.AUTOMATIC
    (folder / STRUCTURES_FOLDER).mkdir()
    for name, structure in found.structures.items():
        path = folder / structure_file(name)
        write_nifti(path, structure.volume, mark=mark, overlays=overlays, series_uid=series_uid)
    shutil.copyfile(folder / structure_file(found.primary), folder / MASK_FILE)
    if probability:
        write_nifti(folder / PROBABILITY_FILE, outline.probability, mark=mark, overlays=overlays)
    if isinstance(reference, ImageStack) and not reference.is_regular:
        write_nifti(folder / IMAGE_FILE, found.case.image)


def _write_contours(folder: Path, reference: ImageStack, found: Segmentation, wanted: Writing) -> "Exported":
    # pydicom is slow to import, and NIfTI cases do not need it.
    from nasoseg.io.dicom.rois import AUTO_SUFFIX, Algorithm
    from nasoseg.outputs.structure_set import IS_EMPTY, NamedMask, write_structures

    structures = [
        NamedMask.at_site(name, structure.volume, _site_of(found), index)
        for index, (name, structure) in enumerate(found.structures.items())
    ]
    for number, mask in enumerate(islice(_dropped_masks(found), _MOST_DROPPED_ROIS), 1):
        structures.append(NamedMask(f"Dropped{number}{AUTO_SUFFIX}", mask, _DROPPED_COLOUR))
    exported = write_structures(
        folder / RTSTRUCT_FILE,
        structures,
        reference,
        algorithm=Algorithm.SEMIAUTOMATIC if found.is_semi_automatic else Algorithm.AUTOMATIC,
        demonstration=found.is_demonstration,
        flags=found.flags,
        add_to=wanted.add_to,
        planning_ct=wanted.planning_ct,
        registrations=found.case.source.registrations if found.case.source else (),
        registration=folder / REGISTRATION_FILE,
        replaces=wanted.replaces,
    )
    # To find no nodes is a result, and no doubt about the file.
    return replace(exported, notes=tuple(note for note in exported.notes if not note.endswith(IS_EMPTY)))


def _dropped_masks(found: Segmentation) -> Iterator[Volume]:
    """What no other structure holds. A component that lies mostly in one is that node, and its rim is no finding."""
    regions = found.outline.regions
    for rank in substantial_ranks(found.outline):
        voxels = regions.voxels == rank
        size = np.count_nonzero(voxels)
        for other in found.outline.others:
            voxels &= ~other.volume.voxels
        if 2 * np.count_nonzero(voxels) >= size:
            yield Volume(voxels, regions.grid)


def _site_of(found: Segmentation) -> SiteRules:
    return found.case.source.site if found.case.source else SiteRules()


def _voxel_box(box: Box) -> VoxelBox:
    starts, stops = box_limits(box)
    return VoxelBox(start=starts[::-1].tolist(), stop=stops[::-1].tolist())


def _structures_found(found: Segmentation, roi_names: Mapping[str, str]) -> dict[str, StructureFound]:
    records = {}
    for name, structure in found.structures.items():
        own = _site_of(found).structures.get(name, SiteStructure())
        written = {"roi": roi_names.get(name, own.name), "colour": own.colour, "roi_type": own.kind}
        written["voxels"] = packed(structure.volume.voxels)
        records[name] = measured(structure.volume, structure.confidence).model_copy(update=written)
    return records


def _as_result(found: Segmentation, roi_names: Mapping[str, str], seconds: dict[str, float]) -> Result:
    case, drawn = found.case, found.outline
    series = {case.reference: SeriesUsed(source=case.scans[case.reference].where, alignment="reference")}
    for name, alignment in found.aligned.alignments.items():
        series[name] = SeriesUsed(
            source=case.scans[name].where,
            alignment=alignment.verdict,
            shift_mm=round(alignment.shift_mm, 2),
            rotation_deg=round(alignment.rotation_deg, 2),
        )
    return Result(
        case=case.name,
        status="ok" if drawn.kept else "empty",
        algorithm="semi-automatic" if found.is_semi_automatic else "automatic",
        volume_ml=round(drawn.kept.volume_ml, 3) if drawn.kept else 0,
        confidence=round(drawn.kept.confidence, 3) if drawn.kept else None,
        structures=_structures_found(found, roi_names),
        box=drawn.box and _voxel_box(drawn.box),
        localiser_box=drawn.found_box and _voxel_box(drawn.found_box),
        reference=case.reference,
        series=series,
        model=found.model,
        lesions=tuple(
            HintedLesion(
                hint=_voxel_box(lesion.hint),
                volume_ml=round(lesion.found.volume_ml, 3) if lesion.found else 0,
                confidence=round(lesion.found.confidence, 3) if lesion.found else None,
                drawn_by=found.model.refiner if found.model and not lesion.is_guided else GUIDE,
            )
            for lesion in drawn.lesions
        ),
        dropped_components=tuple(
            DroppedComponent(
                volume_ml=round(component.volume_ml, 4),
                confidence=round(component.confidence, 3),
                centre_mm=tuple(round(position, 1) for position in component.centre_mm),
            )
            for component in drawn.dropped
        ),
        flags=found.flags,
        seconds=seconds,
    )
