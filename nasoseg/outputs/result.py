"""result.json: what it records of a case, and the names of the files that it vouches for."""

import json
import re
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from nasoseg import DISCLAIMER, __version__
from nasoseg.atomic import sha256_of
from nasoseg.case import Colour, Origin, SequenceName
from nasoseg.discovery.names import safe_name
from nasoseg.geometry.boxes import bounding_box
from nasoseg.geometry.masks import connected_regions
from nasoseg.grid import Array, Volume
from nasoseg.inference.segmentation import Flag, ModelUsed

RESULT_FILE = "result.json"
MASK_FILE = "mask.nii.gz"
RTSTRUCT_FILE = "rtstruct.dcm"
PREVIEW_FILE = "preview.png"
PROBABILITY_FILE = "probability.nii.gz"
IMAGE_FILE = "image.nii.gz"
VIEWER_FILE = "viewer.html"
REGISTRATION_FILE = "registration.dcm"
FUSION_FILE = "rtstruct-fusion.png"
OUTPUT_FILES = (
    *(MASK_FILE, PREVIEW_FILE, VIEWER_FILE, PROBABILITY_FILE, IMAGE_FILE),
    *(RTSTRUCT_FILE, REGISTRATION_FILE, FUSION_FILE),
)
STRUCTURES_FOLDER = "structures"
OUTDATED = "outdated-"
IDENTIFIERS = ("patient", "patient_id", "study_uid", "study_date")

_STRUCTURE_FILE = re.compile(rf"{STRUCTURES_FOLDER}/[^/\\:\0]+\.nii\.gz")
_CALIPER_ANGLES = np.radians(np.arange(0, 180, 2))


def is_mask_file(name: str) -> bool:
    """`name` is a path within a result's folder."""
    return name == MASK_FILE or name.startswith(f"{STRUCTURES_FOLDER}/")


def structure_file(name: str) -> str:
    return f"{STRUCTURES_FOLDER}/{safe_name(name)}.nii.gz"


def is_output_name(name: str) -> bool:
    name = name.removeprefix(OUTDATED)
    return name in OUTPUT_FILES or bool(_STRUCTURE_FILE.fullmatch(name))


class VoxelBox(BaseModel, frozen=True):
    """Voxel indices of mask.nii.gz, in its own order (i, j, k) and from 0; `stop` is one past the last."""

    start: tuple[int, ...]
    stop: tuple[int, ...]


class SeriesUsed(BaseModel, frozen=True):
    source: str
    alignment: str
    shift_mm: float = 0
    rotation_deg: float = 0


class DroppedComponent(BaseModel, frozen=True):
    volume_ml: float
    confidence: float
    centre_mm: tuple[float, ...]


class HintedLesion(BaseModel, frozen=True):
    hint: VoxelBox
    volume_ml: float
    confidence: float | None
    drawn_by: str


class StructureFound(BaseModel, frozen=True):
    """`longest_axial_mm` is that of its widest lesion. `roi` is its name in an RTSTRUCT.

    `colour` and `roi_type` are the site file's, if it gives them. `voxels` is the mask as it was drawn, `packed`.
    """

    volume_ml: float
    confidence: float | None = None
    longest_axial_mm: float = 0
    head_to_foot_mm: float = 0
    roi: str | None = None
    colour: Colour | None = None
    roi_type: str | None = None
    voxels: str = Field(default="", repr=False)


class SeriesPath(BaseModel, frozen=True):
    """A NIfTI file, or the folder of a DICOM series with its UID and its number as `t1` takes it."""

    path: str
    series_uid: str = ""
    series: str = ""


class ScanPaths(BaseModel, frozen=True):
    """Absolute, and leading through a zip as through a folder. `relative` leads to `folder` from the result's own."""

    folder: str
    relative: str | None = None
    series: dict[SequenceName, SeriesPath] = {}
    planning_ct: str | None = None


class Result(BaseModel, frozen=True):
    """`incoming_sha256` is there only while a rerun replaces the files, and vouches for the new ones."""

    format_version: Literal[1] = 1
    nasoseg_version: str = __version__
    notice: str = DISCLAIMER
    case: str
    status: Literal["ok", "empty", "failed"]
    error: str | None = None
    patient: str | None = None
    patient_id: str | None = None
    study_uid: str | None = None
    study_date: str | None = None
    algorithm: Literal["automatic", "semi-automatic"] | None = None
    volume_ml: float | None = None
    confidence: float | None = None
    structures: dict[str, StructureFound] = {}
    box: VoxelBox | None = None
    localiser_box: VoxelBox | None = None
    reference: SequenceName | None = None
    series: dict[SequenceName, SeriesUsed] = {}
    scans: ScanPaths | None = None
    model: ModelUsed | None = None
    lesions: tuple[HintedLesion, ...] = ()
    dropped_components: tuple[DroppedComponent, ...] = ()
    flags: tuple[Flag, ...] = ()
    seconds: dict[str, float] = {}
    sha256: dict[str, str] = {}
    incoming_sha256: dict[str, str] = {}
    origin: Origin = Origin()

    @property
    def is_semi_automatic(self) -> bool:
        """Among results that name no algorithm, those of `complete` are, which have no model."""
        return self.algorithm == "semi-automatic" if self.algorithm else self.status != "failed" and not self.model


def measured(mask: Volume, confidence: float | None = None) -> StructureFound:
    """Lengths run from edge to edge of the voxels. Axial planes are those of the grid that lie nearest to axial."""
    if not (box := bounding_box(mask.voxels)):
        return StructureFound(volume_ml=0)
    steps_mm = mask.grid.affine[:3, :3]
    upward = int(np.argmax(np.abs(steps_mm[2]) / mask.grid.spacing_mm))
    inside = mask.voxels[box] != 0
    heights_mm = np.argwhere(inside) @ steps_mm[2]
    lesions, boxes = connected_regions(np.moveaxis(inside, upward, 0))
    # The triangular factor gives the same distances in two coordinates.
    in_plane_mm = np.linalg.qr(np.delete(steps_mm, upward, axis=1)).R
    calipers = in_plane_mm.T @ [np.cos(_CALIPER_ANGLES), np.sin(_CALIPER_ANGLES)]
    planes = (plane for number, part in enumerate(boxes, 1) for plane in lesions[part] == number)
    return StructureFound(
        volume_ml=round(len(heights_mm) * mask.grid.voxel_ml, 3),
        confidence=confidence and round(confidence, 3),
        longest_axial_mm=round(max(_widest_mm(plane, calipers) for plane in planes), 1),
        head_to_foot_mm=round(float(np.ptp(heights_mm) + abs(steps_mm[2, upward])), 1),
    )


def _widest_mm(plane: Array, calipers: Array) -> float:
    """`calipers` holds how far a step of one row, and of one column, leads in each direction."""
    rows = np.flatnonzero(plane.any(1))
    ends = np.concatenate([plane[rows].argmax(1), plane.shape[1] - 1 - plane[rows, ::-1].argmax(1)])
    along_mm = np.column_stack([np.tile(rows, 2), ends]) @ calipers
    return float((np.ptp(along_mm, axis=0) + np.abs(calipers).max(0)).max())


def write_result(folder: Path, result: Result) -> Result:
    """Write result.json, with the checksum of each output that lies in `folder`."""
    result = result.model_copy(update={"sha256": checksums_in(folder)})
    (folder / RESULT_FILE).write_bytes(result_bytes(result))
    return result


def checksums_in(folder: Path) -> dict[str, str]:
    files = {path.relative_to(folder).as_posix(): path for path in (*folder.glob("*"), *folder.glob("*/*"))}
    return {name: sha256_of(path) for name, path in sorted(files.items()) if is_output_name(name) and path.is_file()}


def result_bytes(result: Result) -> bytes:
    # A path that is not valid Unicode holds lone surrogates, which pydantic's own encoder refuses.
    text = json.dumps(result.model_dump(), indent=2, ensure_ascii=False)
    return f"{text}\n".encode(errors="replace")


def read_result(folder: Path) -> Result | None:
    try:
        return Result.model_validate_json((folder / RESULT_FILE).read_bytes())
    except (OSError, ValidationError):
        return None
