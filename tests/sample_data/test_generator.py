import shutil
import subprocess

import nibabel as nib
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from scipy import ndimage

from nasoseg.errors import UserError
from nasoseg.io.nifti import Mark, read_header, read_nifti
from sample_data.generator import make_phantom
from sample_data.generator.__main__ import Format, write_cohort, write_samples
from sample_data.generator.tissues import Tissue
from sample_data.generator.varied import make_varied_phantom

SMALL = (12, 64, 56)


def test_the_seed_alone_decides_the_phantom():
    first, again, other = (make_phantom(seed, shape=SMALL).scans["T2"] for seed in (1, 1, 2))
    assert np.array_equal(first.voxels, again.voxels)
    assert first.grid.frame == again.grid.frame != other.grid.frame
    assert not np.array_equal(first.voxels, other.voxels)


@pytest.mark.parametrize("seed", range(6))
def test_the_lesion_enhances_beside_the_airway_and_is_smaller_than_the_node(seed):
    phantom = make_phantom(seed, lesion=True, node=True)
    label, head = phantom.label, phantom.head
    tissues = head.section(label.grid).tissues
    offset_mm = label.grid.to_patient(ndimage.center_of_mass(label.voxels)) - head.nasopharynx_mm
    assert np.linalg.norm(offset_mm) < 25
    assert np.sign(offset_mm[0]) == head.lesion_side
    assert (tissues == Tissue.NODE).sum() > (tissues == Tissue.LESION).sum()
    assert (tissues == Tissue.AIR).any(axis=1)[ndimage.binary_dilation(label.voxels)].any()
    muscle = (tissues == Tissue.MUSCLE).all(axis=1)
    plain, enhanced = (phantom.scans[name].voxels for name in ("T1", "T1CE"))
    assert enhanced[label.voxels].mean() / enhanced[muscle].mean() > plain[label.voxels].mean() / plain[muscle].mean()


def test_varied_phantoms_have_a_primary_in_the_middle_and_labelled_nodes_on_both_sides():
    sides = set()
    for phantom in (make_varied_phantom(seed, shape=SMALL, lesion=True) for seed in range(6)):
        assert abs(ndimage.center_of_mass(phantom.label.voxels)[2] - 28) < 9
        assert not (phantom.label.voxels & phantom.nodes.voxels).any()
        assert (
            phantom.scans["T1CE"].voxels[phantom.label.voxels].mean()
            > phantom.scans["T1"].voxels[phantom.label.voxels].mean()
        )
        sides.add((phantom.nodes.voxels[..., :28].any(), phantom.nodes.voxels[..., 28:].any()))
    assert (True, True) in sides


def test_a_node_is_not_labelled():
    assert not make_phantom(0, shape=SMALL, lesion=False, node=True).label.voxels.any()


def test_the_committed_samples_are_the_generators(sample_data, tmp_path):
    write_samples(tmp_path)
    files = [file.relative_to(tmp_path) for file in tmp_path.rglob("*.*")]
    assert sum((sample_data / file).stat().st_size for file in files) < 8e6
    for file in files:
        if file.suffix == ".gz":
            assert read_header(sample_data / file).mark == Mark.PHANTOM
            made, kept = (read_nifti(root / file).voxels for root in (tmp_path, sample_data))
        else:
            made, kept = (pydicom.dcmread(root / file).pixel_array for root in (tmp_path, sample_data))
        # Another processor may round a few voxels the other way.
        assert np.mean(made != kept) < 0.01


def test_itk_finds_the_series_where_the_label_is(sample_data):
    folder = sample_data / "dicom/phantom001"
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder / "SE0007")))
    label = nib.load(folder / "label.nii.gz")
    assert image.GetSize() == label.shape
    for index in ((0, 0, 0), (135, 0, 3), (7, 159, 17)):
        ras_mm = np.multiply(image.TransformIndexToPhysicalPoint(index), (-1, -1, 1))
        assert ras_mm == pytest.approx(nib.affines.apply_affine(label.affine, index), abs=0.01)


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="dciodvfy (dicom3tools) is not installed")
def test_the_series_are_valid_mr_images(sample_data):
    files = list(sample_data.glob("dicom/*/*/IM0001.dcm"))
    assert len(files) == 6
    for file in files:
        assert subprocess.run(["dciodvfy", file], capture_output=True, text=True).stderr.split() == ["MRImage"]
        assert pydicom.dcmread(file).Manufacturer == Mark.PHANTOM


def test_a_cohort_holds_no_sample_and_overwrites_nothing(sample_data, tmp_path):
    write_cohort(tmp_path / "cohort", 3, 0, Format.NIFTI)
    ours, theirs = (read_nifti(root / "phantom003/T1.nii.gz") for root in (tmp_path / "cohort", sample_data / "nifti"))
    assert not ours.grid.coincides_with(theirs.grid)
    with pytest.raises(UserError, match="already exists"):
        write_cohort(tmp_path / "cohort", 1, 1, Format.NIFTI)
