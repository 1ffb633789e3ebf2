"""One volume of a DICOM series, as its headers describe it."""

from dataclasses import dataclass
from pathlib import Path

from nasoseg.errors import UserError
from nasoseg.formats.identity import NOBODY, Identity
from nasoseg.grid import Array, Grid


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
    acquisition: Acquisition = Acquisition()
    irregularity: str = ""  # why it is not regular, such as "uneven steps of 4 to 8 mm"
    own_uid: str = ""  # the keyword of a UID that its files should share and do not
    fault: UserError | None = None  # why it cannot be read, such as a truncated slice

    @property
    def patient(self) -> str:
        """A digest of PatientID; empty if that is blank or a placeholder."""
        return self.identity.patient_id

    @property
    def label(self) -> str:
        """What --t1 and its like take: "4", or "4.2" for the second volume of series 4."""
        return series_label(self.series_number, self.part)


def series_label(series_number: int | None, part: int | None) -> str:
    return f"{series_number or 0}" + (f".{part}" if part else "")
