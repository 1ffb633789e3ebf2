"""Series with a mask on them, and the outside programs that judge what we write."""

import shutil
import subprocess
from contextlib import contextmanager

import numpy as np
import pydicom
import pytest
from scipy.spatial import KDTree

from nasoseg.grid import Volume
from nasoseg.io.dicom.folder import discover
from nasoseg.io.dicom.roi_masks import read_roi, stack_of
from nasoseg.io.dicom.rois import list_rois
from nasoseg.outputs.structure_set import NamedMask, write_structures
from tests.support.dicom_series import make_grid, noise, save, slice_datasets
from tests.support.polygons import AWKWARD


def figure(grid):
    """A mask with no symmetry, so that any flip or shift shows. It needs 4×9×9 voxels."""
    voxels = np.zeros(grid.shape, bool)
    voxels[1, 1:8, 2:9] = AWKWARD["hollow island in a hole"]
    voxels[2, :2, :5] = voxels[2, 2, 5] = voxels[-1, -1, -2:] = True
    return Volume(voxels, grid)


def series(folder, grid=None, **options):
    """Write a series; give its stack and its data sets, in the order of `grid`'s slices."""
    images = slice_datasets(noise(grid or make_grid()), **options)
    save(folder, images)
    return only_stack(folder), images


def only_stack(folder):
    (stack,) = discover(folder).stacks
    return stack


def write(path, stack, mask=None, name="GTVp^auto", **options):
    write_structures(path, [NamedMask(name, mask or figure(stack.grid))], stack, **options)
    return path


def read_back(path, stacks, name=None):
    (roi,) = (roi for roi in list_rois(path) if name in (None, roi.name))
    filled = read_roi(roi, stack_of(roi, stacks))
    assert filled.absent_contours == 0
    return filled.mask


def points_mm(mask):
    """The patient coordinates of a mask's voxels, whatever the order of its axes."""
    return mask.grid.to_patient(np.argwhere(mask.voxels))


def same_points(first, second):
    first, second = points_mm(first), points_mm(second)
    return len(first) == len(second) > 0 and KDTree(first).query(second)[0].max() < 0.01


@contextmanager
def edited(path):
    dataset = pydicom.dcmread(path)
    yield dataset
    dataset.save_as(path)


def run_judge(program, *arguments):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed (Debian: plastimatch, dicom3tools)")
    return subprocess.run([program, *arguments], capture_output=True, text=True, errors="replace", check=False)


def dciodvfy_errors(path):
    lines = run_judge("dciodvfy", path).stderr.splitlines()
    assert {"RTStructureSet", "Segmentation", "SpatialRegistration"} & set(lines), lines
    return [line for line in lines if "Error" in line]


def two_echoes_in_one_file(folder, grid):
    """An enhanced multi-frame file; slice k of echo e (from 0) is frame 2k + e + 1."""
    images = slice_datasets(noise(grid))
    frames = [
        _item(
            PlanePositionSequence=[_item(ImagePositionPatient=image.ImagePositionPatient)],
            PlaneOrientationSequence=[_item(ImageOrientationPatient=image.ImageOrientationPatient)],
            PixelMeasuresSequence=[_item(PixelSpacing=image.PixelSpacing)],
            MREchoSequence=[_item(EffectiveEchoTime=echo_ms)],
        )
        for image in images
        for echo_ms in (10, 90)
    ]
    file = images[0]
    file.PixelData = b"".join(image.PixelData * 2 for image in images)
    file.SOPClassUID = pydicom.uid.EnhancedMRImageStorage
    file.NumberOfFrames, file.PerFrameFunctionalGroupsSequence = len(frames), frames
    del file.ImagePositionPatient, file.ImageOrientationPatient, file.PixelSpacing, file.EchoTime
    save(folder, [file])
    return discover(folder).stacks


def _item(**attributes):
    item = pydicom.Dataset()
    item.update(attributes)
    return item
