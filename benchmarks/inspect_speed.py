"""`nasoseg inspect` as a whole process on 3,000 and 30,000 files, and the reading of one clinical-size case.

Each header has about 450 elements, with nested sequences and private groups both before and after the geometry, as
GE and Philips write them.
"""

import json
import os
import subprocess
import sys
import time
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid

from nasoseg.discovery.cases import load_case, open_cases
from nasoseg.discovery.sources import CaseSource

FILE_COUNTS = (3_000, 30_000)
SLICES = 30
SERIES_A_PATIENT = 10
TARGET_S = 5
PROTOCOL = (("t1_tse_tra", 550, 10), ("t2_tse_fs_tra", 4500, 95), ("t1_tse_fs_tra+C", 550, 10))

# Fields that differ from file to file are patched into the bytes, since pydicom would take minutes to write them all.
_PATIENT, _SERIES, _SLICE, _HEIGHT = "7111111", "7222222", "7333333", "7444444"


def template(description: str, repetition_ms: int, echo_ms: int, side_px: int) -> bytes:
    attributes: dict[Any, Any] = {
        "SpecificCharacterSet": "ISO_IR 100",
        "ImageType": ["ORIGINAL", "PRIMARY", "M", "ND"],
        "SOPClassUID": uid.MRImageStorage,
        "SOPInstanceUID": f"2.25.{_PATIENT}{_SERIES}{_SLICE}",
        "Modality": "MR",
        "SeriesDescription": description,
        "ReferencedImageSequence": [Dataset() for _ in range(3)],
        "PatientID": _PATIENT,
        "ScanningSequence": "SE",
        "RepetitionTime": repetition_ms,
        "EchoTime": echo_ms,
        "StudyInstanceUID": f"2.25.{_PATIENT}",
        "SeriesInstanceUID": f"2.25.{_PATIENT}{_SERIES}",
        "SeriesNumber": _SERIES,
        "InstanceNumber": _SLICE,
        "ImagePositionPatient": [-110, -110, _HEIGHT],
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "FrameOfReferenceUID": f"2.25.{_PATIENT}1",
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "Rows": side_px,
        "Columns": side_px,
        "PixelSpacing": [0.43, 0.43],
        "BitsAllocated": 16,
        "BitsStored": 12,
        "HighBit": 11,
        "PixelRepresentation": 0,
        "PixelData": np.random.default_rng(0).integers(0, 4096, side_px**2, np.uint16).tobytes(),
    }
    dataset = Dataset()
    dataset.update(attributes)
    dataset["ReferencedImageSequence"].is_undefined_length = True
    for item in dataset.ReferencedImageSequence:
        item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = uid.MRImageStorage, "2.25.1"
    for group, count in ((0x0009, 60), (0x0019, 120), (0x0021, 60), (0x2005, 180)):
        block = dataset.private_block(group, "benchmark", create=True)
        for element in range(count):
            block.add_new(element, "LO", "a vendor's value")
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.save_as(content := BytesIO(), enforce_file_format=True)
    return content.getvalue()


def write_series(folder: Path, content: bytes, patient: int, series: int, slices: int) -> None:
    folder.mkdir(parents=True)
    for index in range(slices):
        fields = {_PATIENT: 10**6 + patient, _SERIES: 10**6 + series, _SLICE: 10**6 + index, _HEIGHT: 5 * index}
        patched = content
        for placeholder, value in fields.items():
            patched = patched.replace(placeholder.encode(), f"{value:07d}".encode())
        (folder / f"IM{index}").write_bytes(patched)


def time_inspect(file_count: int, series_a_patient: int) -> tuple[float, float]:
    """Seconds on the clock and on the processor."""
    templates = [template(*series, side_px=16) for series in (*PROTOCOL, ("t1_tse_repeat", 550, 10))]
    with TemporaryDirectory() as root:
        for number in range(file_count // SLICES):
            patient, series = divmod(number, series_a_patient)
            write_series(
                Path(root, f"{patient:04d}", f"SE{series}"), templates[min(series, 3)], patient, series, SLICES
            )
        start_s, start = time.perf_counter(), os.times()
        command = [sys.executable, "-m", "nasoseg", "inspect", root, "--json", "--t1", str(10**6)]
        output = subprocess.check_output(command)
        clock_s, end = time.perf_counter() - start_s, os.times()
    listed = sum(volume["size"][2] for case in json.loads(output)["cases"] for volume in case["volumes"])
    if listed != file_count:
        sys.exit(f"inspect listed {listed} of {file_count} slices.")
    return clock_s, end.children_user + end.children_system - start.children_user - start.children_system


def time_reading() -> float:
    with TemporaryDirectory() as root:
        for number, series in enumerate(PROTOCOL):
            write_series(Path(root, f"SE{number}"), template(*series, side_px=512), 0, number, slices=36)
        start_s = time.perf_counter()
        with open_cases([Path(root)]) as (source,):
            assert isinstance(source, CaseSource) and len(load_case(source).scans) == 3
        return time.perf_counter() - start_s


def main() -> None:
    few, many = FILE_COUNTS
    for layout, series_a_patient in (("a tree of patients", SERIES_A_PATIENT), ("one study", many)):
        (few_s, few_cpu_s), (many_s, many_cpu_s) = (time_inspect(count, series_a_patient) for count in FILE_COUNTS)
        print(f"inspect, {layout}, {few:,} files: {few_s:.1f} s ({few_cpu_s:.1f} s CPU); target under {TARGET_S} s")
        print(
            f"inspect, {layout}, {many:,} files: {many_s:.1f} s ({many_cpu_s:.1f} s CPU), "
            f"{many_s / few_s:.1f} times as long; target at most about {many // few} times"
        )
    print(f"finding and reading three sequences of 512×512×36: {time_reading():.2f} s")


if __name__ == "__main__":
    main()
