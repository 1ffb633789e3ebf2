"""Small labelled cohorts, in each layout that `train` and `evaluate` read."""

from dataclasses import replace
from functools import cache

import numpy as np
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from nasoseg.datasets.cohort import open_cohort
from nasoseg.datasets.labelled import LabelChoice
from nasoseg.datasets.labels import check_label_values, load_label
from nasoseg.discovery.cases import load_case
from nasoseg.discovery.sources import RefusedCase, SequenceChoice
from nasoseg.errors import UserError
from nasoseg.grid import Grid, Volume
from nasoseg.io.nifti import write_nifti
from sample_data.generator import make_phantom
from sample_data.generator.dicom import mr_header, uid_from, write_series
from sample_data.generator.phantom import AXIAL_AXES

PUBLIC_NAMES = {"T1": ("T1WI", "ROI-T1"), "T2": ("T2WI", "ROI-T2"), "T1CE": ("CE-T1WI", "ROI-CE-T1")}


def oblique_grid(shape=(6, 20, 24), frame=None):
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xz", (8, -5), degrees=True).as_matrix() @ AXIAL_AXES
    affine[:3, :3] *= np.divide((30, 40, 36), shape)
    affine[:3, 3] = (21, 34, -12)
    return Grid(shape, affine, frame)


GRID = oblique_grid()


def lesion(grid=GRID):
    """An off-centre L, so that any flip or shift shows."""
    voxels = np.zeros(grid.shape, bool)
    voxels[1:3, 4:10, 3:7] = voxels[1, 8:10, 7:12] = True
    return voxels


def noise(seed, grid=GRID):
    return np.random.default_rng(seed).integers(1, 500, grid.shape, np.int16)


def save(path, voxels, grid=GRID, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    write_nifti(path, Volume(voxels, grid), **options)
    return path


def nifti_case(folder, label=None, name="label.nii.gz", **options):
    save(folder / "T2.nii.gz", noise(0))
    return save(folder / name, lesion() if label is None else label, **options)


@cache
def head():
    """A phantom that is fine enough to register."""
    return make_phantom(3, shape=(18, 104, 88), lesion=True, node=False)


def read_cohort(data, values=(), roi=None, **sequences):
    """Each case's label, or the error that refused it, as training gathers them."""
    choice, labels = LabelChoice(values, (roi,) if isinstance(roi, str) else roi or ()), {}
    with open_cohort(data, SequenceChoice(**sequences)) as cohort:
        check_label_values(cohort, choice, data)
        for case in cohort:
            if isinstance(case, RefusedCase):
                labels[case.name] = case.error
                continue
            try:
                labels[case.source.name] = load_label(case, load_case(case.source), choice)
            except UserError as error:
                labels[case.source.name] = error
    return labels


def public_grid(sequence):
    size = {"T1": 16, "T2": 20, "T1CE": 24}[sequence]
    return oblique_grid((6, size, size))


def public_patient(folder, edit=lambda mask: mask, phantom=None):
    """As in the public set: a matrix for each series, a blank PatientID, misleading headers, masks written by ITK.

    `edit` changes the contrast T1's mask, a SimpleITK image. The images are noise, unless a `phantom` is given.
    """
    for sequence, misnamed in (("T1", "T2"), ("T2", "T1CE"), ("T1CE", "T1")):
        series, mask_name = PUBLIC_NAMES[sequence]
        grid = replace(phantom.label.grid if phantom else public_grid(sequence), frame=uid_from(folder.name, sequence))
        header = mr_header("", grid.frame, misnamed, fat_suppressed=False)
        header.PatientID = header.PatientName = ""
        image, label = (
            (phantom.scans[sequence].voxels, phantom.label.voxels) if phantom else (noise(0, grid), lesion(grid))
        )
        write_series(folder / series, Volume(image, grid), header)
        mask = sitk.GetImageFromArray(label.astype(np.uint8))
        mask.CopyInformation(sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder / series))))
        sitk.WriteImage(edit(mask) if sequence == "T1CE" else mask, folder / f"{mask_name}.nii")
