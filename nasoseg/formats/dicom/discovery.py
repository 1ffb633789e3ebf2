"""Everything in a DICOM folder, from headers alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pydicom import uid

from nasoseg.errors import UserError
from nasoseg.formats.archives import shown
from nasoseg.formats.dicom.damage import DamagedFiles
from nasoseg.formats.dicom.file_header import FileHeader
from nasoseg.formats.dicom.headers import read_file_headers
from nasoseg.formats.dicom.placement import place
from nasoseg.formats.dicom.splitting import Slice, split_series
from nasoseg.formats.dicom.stack import ImageStack, Plane, series_label
from nasoseg.formats.grouping import grouped
from nasoseg.formats.walk import common_folder, files_under
from nasoseg.grid import Array, check_grid

_LABEL_MAP_STORAGE = "1.2.840.10008.5.1.4.1.1.66.7"  # newer than pydicom's dictionary


@dataclass(frozen=True)
class DicomFolder:
    """`problems` are the DICOM files that could not be read. A stack that one of them belongs to has a `fault`."""

    stacks: tuple[ImageStack, ...]
    structure_sets: tuple[Path, ...]
    segmentations: tuple[Path, ...]
    registrations: tuple[Path, ...]
    problems: tuple[UserError, ...]


def discover(path: Path) -> DicomFolder:
    """Look through a folder, at any depth, or at one file."""
    if not path.exists():
        raise UserError(path, "does not exist; check the path.")
    headers = read_file_headers(files_under(path))

    def files_of(sop_class_uid: str) -> tuple[Path, ...]:
        found = (header for header in headers if header.sop_class_uid == sop_class_uid)
        copies = grouped(found, lambda header: (header.sop_instance_uid or header.path, header.size_bytes))
        return tuple(same[0].path for same in copies)

    return DicomFolder(
        stacks_in(headers),
        files_of(uid.RTStructureSetStorage),
        files_of(uid.SegmentationStorage) + files_of(_LABEL_MAP_STORAGE),
        files_of(uid.SpatialRegistrationStorage),
        problems_in(headers),
    )


def problems_in(headers: Sequence[FileHeader]) -> tuple[UserError, ...]:
    return tuple(UserError(shown(file.path), file.problem) for file in headers if file.is_dicom and file.problem)


def stacks_in(headers: Sequence[FileHeader]) -> tuple[ImageStack, ...]:
    damaged = DamagedFiles(headers)
    series = grouped(
        (header for header in headers if header.images),
        lambda file: (file.patient, file.study_uid, file.series_uid or file.path.parent, file.series_number),
    )
    series.sort(key=lambda files: files[0].series_number or 0)
    return tuple(stack for files in series for stack in _stacks_of_series(files, damaged))


def _stacks_of_series(files: list[FileHeader], damaged: DamagedFiles) -> Iterator[ImageStack]:
    volumes = split_series(files)
    for part, slices in enumerate(volumes, 1):
        stack = _stack(slices, part if len(volumes) > 1 else None)
        if lost := damaged.lost_slice([one.file for one in slices], has_gap=not stack.is_regular):
            stack = replace(stack, fault=UserError(shown(lost.path), lost.problem))
        yield stack


def _stack(slices: list[Slice], part: int | None) -> ImageStack:
    file, image = slices[0]
    placement = place([one.image for one in slices], file.frame_uid or None)
    folder = common_folder([one.file.path for one in slices])
    where = f"{shown(folder)}, series {series_label(file.series_number, part)}"
    fault = UserError(where, placement.problem) if placement.problem else None
    try:
        check_grid(placement.grid, where)
    except UserError as error:
        fault = fault or error
    return ImageStack(
        planes=tuple(_plane(one, origin_mm) for one, origin_mm in zip(slices, placement.origins_mm, strict=True)),
        plane_shape=image.shape,
        grid=placement.grid,
        is_regular=not placement.irregularity,
        modality=file.modality,
        series_uid=file.series_uid,
        series_number=file.series_number,
        description=file.description,
        where=where,
        part=part,
        identity=file.identity,
        study_uid=file.study_uid,
        acquisition=image.acquisition,
        irregularity=placement.irregularity,
        own_uid=file.own_uid,
        fault=fault,
    )


def _plane(one: Slice, origin_mm: Array) -> Plane:
    file, image = one
    return Plane(
        file.path,
        file.sop_class_uid,
        file.sop_instance_uid,
        image.frame_number,
        origin_mm,
        image.slope,
        image.intercept,
    )
