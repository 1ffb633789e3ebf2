"""The inputs of `every_command`: python -m benchmarks.every_command_inputs FOLDER SLICES ROWS COLUMNS PATIENTS."""

import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from nasoseg.geometry.resample import resample, resample_mask, respaced
from nasoseg.grid import Shape, Volume
from nasoseg.io.nifti import write_nifti
from sample_data.generator import Phantom, make_phantom
from sample_data.generator.cases import write_dicom_case, write_nifti_case


def at_size(phantom: Phantom, shape: Shape) -> Phantom:
    """The same head on another grid, with fresh noise so that its files compress as a real scan's do."""
    grid, rng = respaced(phantom.label.grid, phantom.label.grid.extent_mm / shape), np.random.default_rng(0)
    scans = {
        name: Volume((8 * resample(scan, grid).voxels + rng.integers(0, 24, shape, np.int16)).astype(np.uint16), grid)
        for name, scan in phantom.scans.items()
    }
    return replace(phantom, scans=scans, label=resample_mask(phantom.label, grid))


def three_slices(label: Volume) -> Volume:
    areas, drawn = label.voxels.sum((1, 2)), np.zeros_like(label.voxels)
    chosen = [*np.flatnonzero(areas)[[0, -1]], areas.argmax()]
    drawn[chosen] = label.voxels[chosen]
    return Volume(drawn, replace(label.grid, frame=None))


def write_inputs(folder: Path, shape: Shape, patients: int) -> None:
    """NIfTI/0, DICOM/0 and further patients that are links to those, and drawn.nii.gz."""
    phantom = at_size(make_phantom(99, lesion=True), shape)
    write_nifti_case(folder / "NIfTI/0", phantom)
    write_dicom_case(folder / "DICOM/0", phantom)
    write_nifti(folder / "drawn.nii.gz", three_slices(phantom.label))
    for kind in ("NIfTI", "DICOM"):
        for number in range(1, patients):
            shutil.copytree(folder / kind / "0", folder / kind / str(number), copy_function=os.link)


if __name__ == "__main__":
    slices, rows, columns, patients = map(int, sys.argv[2:])
    write_inputs(Path(sys.argv[1]), (slices, rows, columns), patients)
