"""Writing a segmentation's files: mask, contours, preview and result."""

import shutil
from dataclasses import replace
from pathlib import Path

from nasoseg.atomic import staging_beside, writing
from nasoseg.discovery.origin import digest, is_other_study
from nasoseg.discovery.sources import Source, scan_files
from nasoseg.errors import UserError
from nasoseg.geometry.boxes import box_limits
from nasoseg.grid import Box, Volume
from nasoseg.inference.flags import substantial_ranks
from nasoseg.inference.outline import Stopwatch
from nasoseg.inference.segmentation import Flag, Segmentation
from nasoseg.io.dicom.stack import ImageStack
from nasoseg.io.nifti import Mark, write_nifti
from nasoseg.outputs.case_folder import Replacing, settle
from nasoseg.outputs.pages.picture import write_preview
from nasoseg.outputs.pages.review import Note, Review, volume_text
from nasoseg.outputs.result import (
    IMAGE_FILE,
    MASK_FILE,
    PREVIEW_FILE,
    PROBABILITY_FILE,
    RTSTRUCT_FILE,
    STRUCTURES_FOLDER,
    DroppedComponent,
    HintedLesion,
    Result,
    SeriesUsed,
    VoxelBox,
    measured,
    read_result,
    structure_file,
)
from nasoseg.stages.guide import GUIDE

_MOST_DROPPED_ROIS = 5


def save(found: Segmentation, folder: Path, planning_ct: Path | None, probability: bool, overwrite: bool) -> Result:
    case, earlier = found.case, read_result(folder)
    if earlier and is_other_study(case.origin.places, earlier.origin):
        raise UserError(folder, "holds the result of another patient or study; save this one in a folder of its own.")
    replacing = Replacing.sparing(scan_files([case.source] if case.source else []), overwrite=overwrite)
    # Only a completed contour records no settings.
    origin = replace(case.origin, settings=digest(found.model.fingerprint) if found.model else "")
    with staging_beside(folder) as work:
        result = stage(found, work / "case", planning_ct, probability).model_copy(update={"origin": origin})
        result = settle(work / "case", folder, result, replacing).result
    if result.error:
        raise UserError(*result.error.split(": ", 1))
    return result


def stage(found: Segmentation, staged: Path, planning_ct: Path | None, probability: bool) -> Result:
    """Write all outputs but result.json into the new folder `staged`, which is left only if they are complete."""
    watch, case = Stopwatch(found.seconds), found.case
    reference = case.source.sequences[case.reference] if case.source else None
    if planning_ct and not isinstance(reference, ImageStack):
        problem = "is NIfTI, so there is no RTSTRUCT to put on a CT; leave out `planning_ct`."
        raise UserError(case.scans[case.reference].where, problem)
    try:
        with writing(staged.parent.parent):
            staged.mkdir()
            _write_volumes(staged, reference, found, probability=probability)
            if isinstance(reference, ImageStack):
                found = replace(found, flags=(*found.flags, *_write_contours(staged, reference, found, planning_ct)))
            watch.lap("write")
            write_preview(staged / PREVIEW_FILE, as_review(found))
            watch.lap("preview")
        return as_result(found, watch.seconds)
    except BaseException:
        shutil.rmtree(staged, ignore_errors=True)
        raise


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


def _write_contours(folder: Path, reference: ImageStack, found: Segmentation, planning_ct: Path | None) -> list[Flag]:
    # pydicom is slow to import, and NIfTI cases do not need it.
    from nasoseg.io.dicom.rois import AUTO_SUFFIX, Algorithm
    from nasoseg.outputs.structure_set import COLOURS, DEFAULT_NAME, NamedMask, write_structures

    outline = found.outline
    structures = [NamedMask(DEFAULT_NAME, outline.mask)]
    for number, rank in enumerate(substantial_ranks(outline)[:_MOST_DROPPED_ROIS], 1):
        mask = Volume(outline.regions.voxels == rank, outline.regions.grid)
        structures.append(NamedMask(f"Dropped{number}{AUTO_SUFFIX}", mask, COLOURS[1]))
    exported = write_structures(
        folder / RTSTRUCT_FILE,
        structures,
        reference,
        algorithm=Algorithm.SEMIAUTOMATIC if found.is_semi_automatic else Algorithm.AUTOMATIC,
        demonstration=found.is_demonstration,
        flags=found.flags,
        planning_ct=planning_ct,
        registrations=found.case.source.registrations if found.case.source else (),
    )
    return [Flag(code="rtstruct", message=note) for note in exported.notes if outline.kept]


def as_review(found: Segmentation, truth: Volume | None = None) -> Review:
    outline, headline = found.outline, "nothing found"
    if outline.kept:
        headline = f"{volume_text(outline.kept.volume_ml)}, confidence {outline.kept.confidence:.2f}"
    if found.is_semi_automatic:
        headline += ", semi-automatic"
    return Review(
        title=found.case.name,
        headline=headline,
        images={found.case.reference: found.case.image} | found.aligned.volumes,
        regions=outline.regions,
        probability=outline.probability,
        found_box=outline.found_box,
        # The guide grows no box: it only looks through one.
        box=None if outline.lesions and all(lesion.is_guided for lesion in outline.lesions) else outline.box,
        hints=[lesion.hint for lesion in outline.lesions],
        truth=truth,
        flags=[Note(flag.code, flag.message) for flag in found.flags],
        is_demonstration=found.is_demonstration,
    )


def _voxel_box(box: Box) -> VoxelBox:
    starts, stops = box_limits(box)
    return VoxelBox(start=starts[::-1].tolist(), stop=stops[::-1].tolist())


def as_result(found: Segmentation, seconds: dict[str, float]) -> Result:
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
        structures={name: measured(one.volume, one.confidence) for name, one in found.structures.items()},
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
