"""Writing a case's mask, contours and preview."""

from pathlib import Path

from nasoseg.formats.dicom.stack import ImageStack
from nasoseg.formats.nifti import Mark, write_nifti
from nasoseg.formats.sources import CaseSource
from nasoseg.grid import Volume
from nasoseg.pipeline.finding import Finding
from nasoseg.pipeline.flags import substantial_ranks
from nasoseg.report.preview import write_preview
from nasoseg.report.review import Note, Review, volume_text
from nasoseg.store.result import IMAGE_FILE, MASK_FILE, PREVIEW_FILE, PROBABILITY_FILE, RTSTRUCT_FILE, Flag

_MOST_DROPPED_ROIS = 5


def write_volumes(folder: Path, source: CaseSource, finding: Finding, *, probability: bool) -> None:
    reference, outline = source.sequences[source.reference], finding.outline
    overlays, series_uid = (reference, "") if isinstance(reference, Path) else (None, reference.series_uid)
    mark = Mark.DEMONSTRATION if finding.is_demonstration else Mark.AUTOMATIC
    write_nifti(folder / MASK_FILE, outline.mask, mark=mark, overlays=overlays, series_uid=series_uid)
    if probability:
        write_nifti(folder / PROBABILITY_FILE, outline.probability, mark=mark, overlays=overlays)
    if isinstance(reference, ImageStack) and not reference.is_regular:
        write_nifti(folder / IMAGE_FILE, finding.image)


def write_contours(folder: Path, source: CaseSource, finding: Finding, planning_ct: Path | None) -> list[Flag]:
    """The RTSTRUCT, if the reference is a DICOM series."""
    reference, outline = source.sequences[source.reference], finding.outline
    if not isinstance(reference, ImageStack):
        return []
    # pydicom is slow to import, and NIfTI cases do not need it.
    from nasoseg.formats.dicom.discovery import discover
    from nasoseg.formats.dicom.roi import AUTO_SUFFIX, Algorithm
    from nasoseg.pipeline.export import COLOURS, DEFAULT_NAME, Structure, write_structures

    structures = [Structure(DEFAULT_NAME, outline.mask)]
    for number, rank in enumerate(substantial_ranks(outline)[:_MOST_DROPPED_ROIS], 1):
        mask = Volume(outline.regions.voxels == rank, outline.regions.grid)
        structures.append(Structure(f"Dropped{number}{AUTO_SUFFIX}", mask, COLOURS[1]))
    exported = write_structures(
        folder / RTSTRUCT_FILE,
        structures,
        reference,
        algorithm=Algorithm.SEMIAUTOMATIC if finding.is_semi_automatic else Algorithm.AUTOMATIC,
        demonstration=finding.is_demonstration,
        flags=finding.flags,
        planning_ct=planning_ct,
        registrations=discover(source.folder).registrations if planning_ct else (),
    )
    return [Flag(code="rtstruct", message=note) for note in exported.notes if outline.kept]


def write_picture(folder: Path, finding: Finding) -> None:
    write_preview(folder / PREVIEW_FILE, as_review(finding))


def as_review(finding: Finding, truth: Volume | None = None) -> Review:
    outline, headline = finding.outline, "nothing found"
    if outline.kept:
        headline = f"{volume_text(outline.kept.volume_ml)}, confidence {outline.kept.confidence:.2f}"
    if finding.is_semi_automatic:
        headline += ", semi-automatic"
    return Review(
        title=finding.case.name,
        headline=headline,
        images={finding.case.reference: finding.image} | finding.aligned.volumes,
        regions=outline.regions,
        probability=outline.probability,
        found_box=outline.found_box,
        # The guide grows no box: it only looks through one.
        box=None if outline.lesions and all(lesion.is_guided for lesion in outline.lesions) else outline.box,
        hints=[lesion.hint for lesion in outline.lesions],
        truth=truth,
        flags=[Note(flag.code, flag.message) for flag in finding.flags],
        is_demonstration=finding.is_demonstration,
    )
