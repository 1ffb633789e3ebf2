"""Everything in a DICOM folder, from headers alone: its series split into volumes, each on its grid."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydicom import uid

from nasoseg.errors import UserError
from nasoseg.grid import Array, Grid, check_grid
from nasoseg.io.dicom.damage import DamagedFiles
from nasoseg.io.dicom.headers import read_file_headers
from nasoseg.io.dicom.stack import FileHeader, Image, ImageStack, Plane, Slice, series_name
from nasoseg.io.files import common_folder, files_under, shown
from nasoseg.text import grouped

_LABEL_MAP_STORAGE = "1.2.840.10008.5.1.4.1.1.66.7"  # newer than pydicom's dictionary

SAME_PLANE_MM = 0.05
_SAME_COSINE = 1e-3
_SAME_PIXEL_SPACING_MM = 1e-3

# A gap is bridged unless it is past both limits.
MAX_GAP_STEPS = 3.1
MAX_GAP_MM = 10

_LPS_TO_RAS = np.array([-1.0, -1.0, 1.0])
_JITTER_MM = 0.11  # positions rounded to one decimal
_JITTER_TILT_DEG = 0.1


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
    where = f"{shown(folder)}, series {series_name(file.series_number, part)}"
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
        study_date=file.study_date,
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


def split_series(files: Sequence[FileHeader]) -> list[list[Slice]]:
    """Each volume's slices, ordered along its normal. A position repeats only where nothing tells the images apart."""
    slices = sorted((Slice(file, image) for file in files for image in file.images), key=_acquisition_order)
    volumes = [
        volume
        for alike in grouped(slices, _kind)
        for parallel in _by_orientation(alike)
        for volume in _split_repeats(parallel)
    ]
    return sorted(volumes, key=lambda volume: min(map(_acquisition_order, volume)))


def _kind(one: Slice) -> Hashable:
    image_type = one.image.acquisition.image_type
    return (
        one.file.frame_uid,
        one.image.shape,
        one.image.stack_id,
        image_type[: 3 if one.file.modality == "CT" else None],
    )


def _acquisition_order(one: Slice) -> tuple[float, int]:
    return one.image.instance_number or 0, one.image.frame_number or 0


def _by_orientation(slices: list[Slice]) -> list[list[Slice]]:
    tolerance = np.array([_SAME_COSINE] * 6 + [_SAME_PIXEL_SPACING_MM] * 2)
    known = np.empty((0, 8))
    groups: list[list[Slice]] = []
    for same in grouped(slices, lambda one: one.image.orientation + one.image.pixel_spacing_mm):
        axes = same[0].image.orientation + same[0].image.pixel_spacing_mm
        near = np.flatnonzero((np.abs(known - axes) <= tolerance).all(axis=1))
        if len(near):
            groups[near[0]] += same
        else:
            known = np.vstack([known, axes])
            groups.append(same)
    return groups


def _by_plane(slices: list[Slice]) -> list[list[Slice]]:
    """The images at each position along the normal, each once."""
    orientation = slices[0].image.orientation
    heights_mm = np.array([one.image.position_mm for one in slices]) @ np.cross(orientation[:3], orientation[3:])
    order = np.argsort(heights_mm, kind="stable")
    planes = np.split(order, np.flatnonzero(np.diff(heights_mm[order]) > SAME_PLANE_MM) + 1)
    return [_without_copies([slices[index] for index in plane]) for plane in planes]


def _without_copies(slices: list[Slice]) -> list[Slice]:
    """A copy has the same UID or, if exported twice, the same numbers. The most complete one is kept."""
    if len(slices) == 1:
        return slices

    def identity(one: Slice) -> Hashable:
        image = one.image
        instance = one.file.sop_instance_uid if image.instance_number is None else image.instance_number
        return instance, image.frame_number, image.acquisition, image.time_point, image.acquisition_number

    copies = grouped(slices, identity)
    return [max(same, key=lambda one: (not one.file.problem, one.file.size_bytes)) for same in copies]


_CONTRAST_KEYS: tuple[Callable[[Slice], Hashable], ...] = (
    lambda one: one.image.echo_number,
    lambda one: one.image.acquisition.echo_ms,
    lambda one: one.image.acquisition.b_value,
    lambda one: one.image.acquisition.inversion_ms,
    lambda one: one.image.time_point,
)


def _split_repeats(slices: list[Slice]) -> list[list[Slice]]:
    planes = _by_plane(slices)
    slices = [one for plane in planes for one in plane]
    if len(slices) == len(planes):
        return [slices]
    # A value may also differ between the interleaved packages of one volume, which must stay together.
    for key in (*_CONTRAST_KEYS, lambda one: one.image.acquisition_number):
        parts = grouped(slices, key)
        if len(parts) > 1 and all(2 * len(_by_plane(part)) > len(planes) for part in parts):
            return [volume for part in parts for volume in _split_repeats(part)]
    is_numbered = len(set(map(_acquisition_order, slices))) == len(slices)
    if is_numbered and len(set(map(len, planes))) == 1:
        in_order = (sorted(plane, key=_acquisition_order) for plane in planes)
        return [list(volume) for volume in zip(*in_order, strict=True)]
    return [slices]


@dataclass(frozen=True, eq=False)
class Placement:
    grid: Grid
    origins_mm: Array
    irregularity: str = ""
    problem: str = ""


def place(images: Sequence[Image], frame: str | None) -> Placement:
    """`images` are parallel and ordered along their normal."""
    first, count = images[0], len(images)
    origins_mm = np.array([image.position_mm for image in images]) * _LPS_TO_RAS
    directions = np.reshape(first.orientation, (2, 3)) * _LPS_TO_RAS
    affine = np.eye(4)
    if np.abs(directions @ directions.T - np.eye(2)).max() > 0.02:
        problem = "its orientation is not two perpendicular directions; export the series again."
        return Placement(Grid((count, *first.shape), affine, frame), origins_mm, problem=problem)

    along_row, along_column = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    normal = np.cross(along_row, along_column)
    normal /= np.linalg.norm(normal)
    row_mm, column_mm = first.pixel_spacing_mm
    affine[:3] = np.column_stack(
        [normal * first.thickness_mm, along_column * row_mm, along_row * column_mm, origins_mm[0]]
    )
    nominal = Grid((count, *first.shape), affine.copy(), frame)
    if count == 1:
        return Placement(nominal, origins_mm)

    steps_mm = np.diff(origins_mm @ normal)
    if steps_mm.min() <= SAME_PLANE_MM:
        problem = "some positions hold more images than others, so files are missing or mixed; export it again."
        return Placement(nominal, origins_mm, problem=problem)
    if not (irregularity := _irregularity(origins_mm, normal, steps_mm)):
        affine[:3, 0] = (origins_mm[-1] - origins_mm[0]) / (count - 1)
        return Placement(Grid(nominal.shape, affine, frame), origins_mm)

    usual_step_mm = float(np.quantile(steps_mm, 0.5, method="lower"))
    problem = ""
    if steps_mm.max() > max(MAX_GAP_STEPS * usual_step_mm, MAX_GAP_MM):
        problem = f"slices are missing, leaving a gap of {steps_mm.max():.3g} mm; export the whole series again."
    step_mm = max(steps_mm.min(), usual_step_mm / 2)
    intervals = round(steps_mm.sum() / step_mm)
    affine[:3, 0] = normal * steps_mm.sum() / intervals
    return Placement(
        _covering(Grid((intervals + 1, *first.shape), affine, frame), origins_mm), origins_mm, irregularity, problem
    )


def _irregularity(origins_mm: Array, normal: Array, steps_mm: Array) -> str:
    offsets_mm = origins_mm - origins_mm[0]
    heights_mm = offsets_mm @ normal
    sideways_mm = offsets_mm - np.outer(heights_mm, normal)
    drift_mm = np.linalg.norm(sideways_mm[-1])
    tilt_deg = np.degrees(np.arctan2(drift_mm, heights_mm[-1]))
    causes = []
    if np.abs(heights_mm - np.linspace(0, heights_mm[-1], len(heights_mm))).max() > min(
        _JITTER_MM, steps_mm.mean() / 5
    ):
        causes.append(f"a missing slice or uneven steps ({steps_mm.min():.3g} to {steps_mm.max():.3g} mm)")
    if tilt_deg > _JITTER_TILT_DEG and drift_mm > _JITTER_MM:
        causes.append(f"a gantry tilt of {tilt_deg:.1f}°")
    if np.abs(sideways_mm - np.outer(heights_mm / heights_mm[-1], sideways_mm[-1])).max() > _JITTER_MM:
        causes.append("slices shifted in their plane")
    return " and ".join(causes)


def _covering(grid: Grid, origins_mm: Array) -> Grid:
    """`grid`, grown in plane to hold a slice at each origin."""
    shifts_px = np.round(grid.to_index(origins_mm)[:, 1:])
    low, high = shifts_px.min(axis=0), shifts_px.max(axis=0) + grid.shape[1:]
    return grid.cropped((slice(0, grid.shape[0]), slice(int(low[0]), int(high[0])), slice(int(low[1]), int(high[1]))))
