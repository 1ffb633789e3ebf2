"""result.json."""

import json
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from nasoseg import DISCLAIMER, __version__
from nasoseg.atomic import sha256_of
from nasoseg.case import Origin, SequenceName
from nasoseg.inference.segmentation import Flag, ModelUsed

RESULT_FILE = "result.json"
MASK_FILE = "mask.nii.gz"
RTSTRUCT_FILE = "rtstruct.dcm"
PREVIEW_FILE = "preview.png"
PROBABILITY_FILE = "probability.nii.gz"
IMAGE_FILE = "image.nii.gz"
OUTPUT_FILES = (MASK_FILE, RTSTRUCT_FILE, PREVIEW_FILE, PROBABILITY_FILE, IMAGE_FILE, "rtstruct-fusion.png")
OUTDATED_FILES = tuple(f"outdated-{name}" for name in OUTPUT_FILES)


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


class Result(BaseModel, frozen=True):
    """`incoming_sha256` is there only while a rerun replaces the files, and vouches for the new ones."""

    format_version: Literal[1] = 1
    nasoseg_version: str = __version__
    notice: str = DISCLAIMER
    case: str
    status: Literal["ok", "empty", "failed"]
    error: str | None = None
    algorithm: Literal["automatic", "semi-automatic"] | None = None
    volume_ml: float | None = None
    confidence: float | None = None
    box: VoxelBox | None = None
    localiser_box: VoxelBox | None = None
    reference: SequenceName | None = None
    series: dict[SequenceName, SeriesUsed] = {}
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


def write_result(folder: Path, result: Result) -> Result:
    """Write result.json, with the checksum of each output that lies in `folder`."""
    result = result.model_copy(update={"sha256": checksums_in(folder)})
    (folder / RESULT_FILE).write_bytes(result_bytes(result))
    return result


def checksums_in(folder: Path) -> dict[str, str]:
    return {name: sha256_of(folder / name) for name in (*OUTPUT_FILES, *OUTDATED_FILES) if (folder / name).is_file()}


def result_bytes(result: Result) -> bytes:
    # A path that is not valid Unicode holds lone surrogates, which pydantic's own encoder refuses.
    text = json.dumps(result.model_dump(), indent=2, ensure_ascii=False)
    return f"{text}\n".encode(errors="replace")


def read_result(folder: Path) -> Result | None:
    try:
        return Result.model_validate_json((folder / RESULT_FILE).read_bytes())
    except (OSError, ValidationError):
        return None
