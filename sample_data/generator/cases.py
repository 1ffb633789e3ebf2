"""Phantoms as patient folders."""

from dataclasses import replace
from pathlib import Path

from nasoseg.case import NODES
from nasoseg.grid import Volume
from nasoseg.io.nifti import Mark, write_nifti
from sample_data.generator.dicom import mr_header, write_series
from sample_data.generator.phantom import Phantom


def write_nifti_case(folder: Path, phantom: Phantom) -> None:
    """Like a converter's output, the files name no frame of reference."""
    folder.mkdir(parents=True, exist_ok=True)
    grid = replace(phantom.label.grid, frame=None)
    for name, volume in (*phantom.scans.items(), *_labels(phantom).items()):
        write_nifti(folder / f"{name}.nii.gz", Volume(volume.voxels, grid), mark=Mark.PHANTOM)


def write_dicom_case(folder: Path, phantom: Phantom, patient: str = "001") -> None:
    """A folder a series, whose name does not give its sequence away, and the label beside them."""
    for name, volume in phantom.scans.items():
        header = mr_header(patient, str(volume.grid.frame), name, fat_suppressed=name in phantom.fat_suppressed)
        write_series(folder / f"SE{header.SeriesNumber:04}", volume, header)
    for file, label in _labels(phantom).items():
        write_nifti(folder / f"{file}.nii.gz", label, mark=Mark.PHANTOM)


def _labels(phantom: Phantom) -> dict[str, Volume]:
    return {"label": phantom.label} | ({NODES: phantom.nodes} if phantom.nodes else {})
