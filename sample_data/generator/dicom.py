"""Volumes as the DICOM files that a scanner would export."""

from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage, generate_uid

from nasoseg.case import SequenceName
from nasoseg.grid import Array, Volume
from nasoseg.io.nifti import Mark

_RAS_TO_LPS = np.diag([-1, -1, 1, 1])
# Repetition time and echo time in ms, echo train length, series number.
_PROTOCOL = {"T1": (560, 10, 3, 3), "T2": (4200, 96, 17, 4), "T1CE": (610, 10, 3, 7)}


def uid_from(*parts: object) -> str:
    """The same parts give the same UID, so that generating again changes no file."""
    return generate_uid(entropy_srcs=["/".join(map(str, parts))])


def series_header(patient: str, frame: str, series_number: int, description: str) -> Dataset:
    """What every modality has. Series in one frame of reference belong to one study."""
    header = Dataset()
    header.SpecificCharacterSet = "ISO_IR 100"
    header.PatientName, header.PatientID = f"PHANTOM^{patient}", f"PHANTOM{patient}"
    header.PatientBirthDate, header.PatientSex, header.PatientPosition = "", "O", "HFS"
    header.StudyInstanceUID, header.StudyID, header.StudyDescription = uid_from(frame), "1", "Generated nasopharynx"
    header.StudyDate = header.SeriesDate = header.AcquisitionDate = "20240101"
    header.StudyTime = "090000"
    header.SeriesTime = header.AcquisitionTime = f"09{series_number * 4 % 60:02}00"
    header.AccessionNumber = header.ReferringPhysicianName = header.PositionReferenceIndicator = ""
    header.SeriesInstanceUID = uid_from(frame, series_number)
    header.SeriesNumber, header.SeriesDescription, header.BodyPartExamined = series_number, description, "HEADNECK"
    header.FrameOfReferenceUID = frame
    header.Manufacturer = str(Mark.PHANTOM)
    return header


def mr_header(patient: str, frame: str, sequence: SequenceName, *, fat_suppressed: bool) -> Dataset:
    repetition_ms, echo_ms, echoes, series_number = _PROTOCOL[sequence]
    description = f"Ax {sequence[:2]} TSE" + " FS" * fat_suppressed + " +C" * (sequence == "T1CE")
    header = series_header(patient, frame, series_number, description)
    header.SOPClassUID, header.Modality, header.ImageType = MRImageStorage, "MR", ["ORIGINAL", "PRIMARY", "OTHER"]
    header.ScanningSequence, header.SequenceVariant, header.MRAcquisitionType = "SE", "SK", "2D"
    header.ScanOptions = "FS" if fat_suppressed else ""
    header.RepetitionTime, header.EchoTime, header.EchoTrainLength = repetition_ms, echo_ms, echoes
    header.MagneticFieldStrength, header.FlipAngle = 1.5, 90
    if sequence == "T1CE":
        header.ContrastBolusAgent, header.ContrastBolusVolume = "Gadolinium", 15
    return header


def write_series(folder: Path, volume: Volume, header: Dataset) -> None:
    """One file a slice of `volume` (int16 or uint16), each with `header` and its own geometry."""
    folder.mkdir(parents=True, exist_ok=True)
    spacing_mm, to_lps = volume.grid.spacing_mm, _RAS_TO_LPS @ volume.grid.affine
    image = Dataset()
    image.update(header)
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    image.PixelSpacing = _decimals(spacing_mm[1:])
    image.SliceThickness = image.SpacingBetweenSlices = f"{spacing_mm[0]:.3f}"
    image.ImageOrientationPatient = _decimals((to_lps[:3, :3] / spacing_mm).T[[2, 1]].ravel())
    for index, pixels in enumerate(volume.voxels):
        image.set_pixel_data(pixels, "MONOCHROME2", 16, generate_instance_uid=False)
        image.InstanceNumber = index + 1
        image.SOPInstanceUID = uid_from(header.SeriesInstanceUID, index)
        image.ImagePositionPatient = _decimals(to_lps[:3] @ (index, 0, 0, 1))
        image.save_as(folder / f"IM{index + 1:04}.dcm", enforce_file_format=True)


def _decimals(values: Array) -> list[str]:
    return [f"{value:.7f}" for value in values]
