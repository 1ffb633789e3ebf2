"""One file's header as plain values. This module does not import pydicom, so NIfTI cases need not wait for it."""

from dataclasses import dataclass
from pathlib import Path

from nasoseg.formats.dicom.stack import Acquisition
from nasoseg.formats.identity import NOBODY, Identity

DAMAGED = "is truncated or damaged; copy or export the series again."
START_BYTES = 132


@dataclass(frozen=True, slots=True)
class Image:
    """One slice of MR or CT. Geometry is the header's own, in LPS."""

    frame_number: int | None
    position_mm: tuple[float, ...]
    orientation: tuple[float, ...]
    pixel_spacing_mm: tuple[float, ...]
    shape: tuple[int, int]
    thickness_mm: float
    slope: float
    intercept: float
    acquisition: Acquisition
    stack_id: str
    echo_number: float | None
    time_point: float | None
    acquisition_number: float | None
    instance_number: float | None


@dataclass(frozen=True, slots=True)
class FileHeader:
    """As much as could be read. A file that is no DICOM at all has only a path and a problem."""

    path: Path
    is_dicom: bool = False
    problem: str = ""
    sop_class_uid: str = ""
    sop_instance_uid: str = ""
    modality: str = ""
    identity: Identity = NOBODY
    study_uid: str = ""
    study_date: str = ""
    series_uid: str = ""
    series_number: int | None = None
    description: str = ""
    image_type: tuple[str, ...] = ()
    frame_uid: str = ""
    images: tuple[Image, ...] = ()
    size_bytes: int = 0
    has_zeroed_text: bool = False  # damage, or only its writer's way of padding
    own_uid: str = ""  # the keyword of a UID that its series should share and does not

    @property
    def patient(self) -> str:
        return self.identity.patient_id


def has_prefix(start: bytes) -> bool:
    return start[128:START_BYTES] == b"DICM"


def starts_like_dicom(start: bytes) -> bool:
    """Old systems leave out the preamble and prefix, and begin with group 2 or 8."""
    return has_prefix(start) or (start[:2] in (b"\x02\x00", b"\x08\x00") and start[3:4] == b"\0")


def is_failed_copy(path: Path, start: bytes) -> bool:
    """A copy to a full disk leaves only the name."""
    return not any(start) and path.suffix.lower() in (".dcm", ".ima")


def may_be_dicom(path: Path) -> bool:
    try:
        with path.open("rb") as stream:
            start = stream.read(START_BYTES)
    except OSError:
        return False
    return starts_like_dicom(start) or is_failed_copy(path, start)
