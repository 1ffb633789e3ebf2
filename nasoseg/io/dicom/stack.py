"""A file's header and a series' volumes as plain values. There is no pydicom here, so NIfTI need not wait for it."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from nasoseg.errors import UserError
from nasoseg.grid import Array, Grid
from nasoseg.io.identity import NOBODY, Identity

DAMAGED = "is truncated or damaged; copy or export the series again."
START_BYTES = 132
SPATIAL_REGISTRATION = "1.2.840.10008.5.1.4.1.1.66.1"


@dataclass(frozen=True)
class Acquisition:
    """How an image was made. Terms are the standard's, in upper case; what a header leaves out is empty or None."""

    image_type: tuple[str, ...] = ()
    technique: tuple[str, ...] = ()  # ScanningSequence and ScanOptions
    weighting: str = ""  # AcquisitionContrast
    protocol: str = ""
    sequence_name: str = ""
    manufacturer: str = ""
    repetition_ms: float | None = None
    echo_ms: float | None = None
    inversion_ms: float | None = None
    flip_deg: float | None = None
    b_value: float | None = None
    has_contrast_agent: bool = False
    time_s: float | None = None  # since midnight, like the next
    injection_time_s: float | None = None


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


@dataclass(frozen=True, eq=False)
class Plane:
    """One acquired slice: a file, or a frame (counted from 1) of a multi-frame file."""

    path: Path
    sop_class_uid: str
    sop_instance_uid: str
    frame_number: int | None
    origin_mm: Array  # RAS+ centre of its first pixel
    slope: float = 1.0
    intercept: float = 0.0


@dataclass(frozen=True, eq=False)
class ImageStack:
    """Parallel planes, ordered along `grid`'s slice axis; rows and columns are the files' own.

    If `is_regular`, slice k of `grid` is `planes[k]`. Otherwise (a gap, uneven steps, a gantry tilt) `grid` is a
    regular grid that covers the planes, and reading resamples onto it.
    """

    planes: tuple[Plane, ...]
    plane_shape: tuple[int, int]
    grid: Grid
    is_regular: bool
    modality: str
    series_uid: str
    series_number: int | None
    description: str
    where: str  # names the series in messages, such as "patients/007, series 4"
    part: int | None = None  # counted from 1, if the series holds several volumes
    identity: Identity = NOBODY
    study_uid: str = ""
    study_date: str = ""
    acquisition: Acquisition = Acquisition()
    irregularity: str = ""  # why it is not regular, such as "uneven steps of 4 to 8 mm"
    own_uid: str = ""  # the keyword of a UID that its files should share and do not
    fault: UserError | None = None  # why it cannot be read, such as a truncated slice

    @property
    def patient(self) -> str:
        """A digest of PatientID; empty if that is blank or a placeholder."""
        return self.identity.patient_id

    @property
    def short_name(self) -> str:
        """What `t1` and its like take: "4", or "4.2" for the second volume of series 4."""
        return series_name(self.series_number, self.part)


def series_name(series_number: int | None, part: int | None) -> str:
    return f"{series_number or 0}" + (f".{part}" if part else "")


class Slice(NamedTuple):
    file: FileHeader
    image: Image
