"""segment --hint, on phantoms that carry no mark and so count as real scans."""

import shutil
from dataclasses import replace

import nibabel as nib
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from nasoseg import Case
from nasoseg import segment as segment_case
from nasoseg.geometry.boxes import bounding_box, box_text
from nasoseg.geometry.masks import dice
from nasoseg.grid import Volume
from nasoseg.io.dicom.folder import discover
from nasoseg.io.dicom.rois import Algorithm
from nasoseg.io.nifti import read_nifti, write_nifti
from sample_data.generator import make_phantom
from sample_data.generator.cases import write_dicom_case
from sample_data.generator.tissues import Tissue
from tests.support.batches import record
from tests.support.orientations import ORIENTATIONS, in_ras
from tests.support.structure_files import read_back, write


@pytest.fixture(scope="module")
def phantom():
    return make_phantom(4242, lesion=True, node=True)


@pytest.fixture
def case(phantom, tmp_path):
    (folder := tmp_path / "patients/007").mkdir(parents=True)
    for name, scan in phantom.scans.items():
        write_nifti(folder / f"{name}.nii.gz", scan)
    return folder


def filled_box(mask):
    voxels = np.zeros(mask.grid.shape, bool)
    voxels[bounding_box(mask.voxels)] = True
    return Volume(voxels, mask.grid)


def typed(mask):
    return box_text(bounding_box(mask.voxels))


def mask_in(folder):
    return read_nifti(folder / "mask.nii.gz").voxels > 0


@pytest.mark.parametrize("left_out", [(), ("--t1", "none", "--t1ce", "none")])
def test_a_box_and_no_model_outline_a_real_scan(nasoseg, case, phantom, tmp_path, left_out):
    outcome = nasoseg("segment", case, "--hint", typed(phantom.label), "-o", tmp_path / "out", *left_out)
    result = record(tmp_path / "out/007")
    assert outcome.status == 0 and "semi-automatic" in outcome.out
    assert (result["algorithm"], result["model"]["name"]) == ("semi-automatic", "guide")
    assert dice(mask_in(tmp_path / "out/007"), phantom.label.voxels) > 0.8


def test_the_refusal_of_a_real_scan_leads_with_the_hint(nasoseg, case, tmp_path):
    message = nasoseg("segment", case, "-o", tmp_path / "out").err
    assert message.index("--hint") < message.index("--model")


@pytest.mark.parametrize("name", ["hint.nii.gz", "hint.nrrd"])
def test_each_patient_of_a_batch_has_a_file_that_acts_as_the_box(nasoseg, case, phantom, tmp_path, name):
    nasoseg("segment", case, "--hint", typed(phantom.label), "-o", tmp_path / "typed")
    write_nifti(tmp_path / "box.nii.gz", filled_box(phantom.label))
    sitk.WriteImage(sitk.ReadImage(tmp_path / "box.nii.gz"), case / name)
    shutil.copytree(case, case.with_name("008"), ignore=shutil.ignore_patterns(name))
    outcome = nasoseg("segment", case.parent, "--hint", name, "-o", tmp_path / "out", "-j", 1)
    np.testing.assert_array_equal(mask_in(tmp_path / "out/007"), mask_in(tmp_path / "typed/007"))
    assert record(tmp_path / "out/007")["flags"] == record(tmp_path / "typed/007")["flags"]
    assert outcome.status == 1 and f"008: holds no file or ROI called {name}" in outcome.err


@pytest.mark.parametrize(("file_format", "by_name"), [("rtstruct", True), ("seg", False)])
def test_from_a_rough_roi_to_a_semi_automatic_rtstruct(nasoseg, phantom, tmp_path, file_format, by_name):
    write_dicom_case(folder := tmp_path / "007", phantom)
    stack = discover(folder).stacks[-1]
    box = Volume(filled_box(phantom.label).voxels, stack.grid)
    write(folder / "rough.dcm", stack, box, "Rough", algorithm=Algorithm.MANUAL, file_format=file_format)
    nasoseg("segment", folder, "--hint", "rough" if by_name else "rough.dcm", "-o", tmp_path / "out")
    written = tmp_path / "out/007/rtstruct.dcm"
    assert pydicom.dcmread(written).StructureSetROISequence[0].ROIGenerationAlgorithm == "SEMIAUTOMATIC"
    assert dice(read_back(written, [stack]).voxels, phantom.label.voxels) > 0.8


def test_separate_marks_are_separate_lesions(nasoseg, case, phantom, tmp_path):
    grid = phantom.label.grid
    node = Volume(phantom.head.section(grid).average(np.arange(len(Tissue)) == Tissue.NODE) >= 0.5, grid)
    write_nifti(case / "hint.nii.gz", Volume(phantom.label.voxels | node.voxels, grid))
    nasoseg("segment", case, "--hint", "hint.nii.gz", "-o", tmp_path / "out")
    mask = mask_in(tmp_path / "out/007")
    assert len(record(tmp_path / "out/007")["lesions"]) >= 2
    assert mask[node.voxels].mean() > 0.7 and mask[phantom.label.voxels].mean() > 0.7


def test_the_contour_may_pass_a_hint_but_not_a_box(nasoseg, case, phantom, tmp_path):
    slices, rows, columns = bounding_box(phantom.label.voxels)
    short = (slices, rows, slice(columns.start + 2, columns.stop - 2))
    for option in ("hint", "box"):
        nasoseg("segment", case, f"--{option}", box_text(short), "-o", tmp_path / option)
    hinted, boxed = mask_in(tmp_path / "hint/007"), mask_in(tmp_path / "box/007")
    assert hinted.sum() > hinted[short].sum() and boxed.sum() == boxed[short].sum() > 0


def test_the_way_the_scan_is_stored_changes_nothing(nasoseg, case, phantom, tmp_path):
    write_nifti(case / "hint.nii.gz", filled_box(phantom.label))
    images, masks = {path: nib.Nifti1Image(*in_ras(path)) for path in case.iterdir()}, []
    for number in (0, 13, 29, 46):
        for path, image in images.items():
            nib.save(image.as_reoriented(ORIENTATIONS[number]), path)
        nasoseg("segment", case, "--hint", "hint.nii.gz", "-o", tmp_path / "out", "--overwrite")
        masks.append(in_ras(tmp_path / "out/007/mask.nii.gz")[0])
    assert masks[0].any() and all(np.array_equal(mask, masks[0]) for mask in masks)


@pytest.mark.parametrize(
    ("hint", "cause"),
    [("0:9,0:9,4:8", "over air"), ("0:136,0:160,0:18", "whole head"), ("300:340,60:90,4:8", "outside")],
)
def test_a_hint_that_cannot_hold_a_tumour_is_refused(nasoseg, case, tmp_path, hint, cause):
    outcome = nasoseg("segment", case, "--hint", hint, "-o", tmp_path / "out")
    assert outcome.status == 1 and cause in outcome.err and outcome.err.count("\n") == 1
    assert not (tmp_path / "out/007/mask.nii.gz").exists()


def test_only_another_hint_redoes_the_case(nasoseg, case, phantom, tmp_path):
    command = ("segment", case, "-o", tmp_path / "out", "--hint")
    nasoseg(*command, typed(phantom.label))
    assert "skipped" in nasoseg(*command, typed(phantom.label)).out
    assert (
        "skipped" not in nasoseg(*command, typed(replace(phantom.label, voxels=np.roll(phantom.label.voxels, 1)))).out
    )


def test_a_hint_rescues_what_a_model_misses(nasoseg, phantom, tmp_path):
    (case := tmp_path / "007").mkdir()
    scan = phantom.scans["T1CE"]
    write_nifti(case / "T1CE.nii.gz", Volume(np.where(phantom.label.voxels, scan.voxels // 4, scan.voxels), scan.grid))
    nasoseg("segment", case, "--model", "demo", "-o", tmp_path / "alone")
    nasoseg("segment", case, "--model", "demo", "--hint", typed(phantom.label), "-o", tmp_path / "hinted")
    alone, hinted = (dice(mask_in(tmp_path / name / "007"), phantom.label.voxels) for name in ("alone", "hinted"))
    assert alone < 0.5 and hinted > 0.75


def test_a_lesion_in_two_pieces_within_one_hint_is_kept_whole():
    i, j, k = np.indices((90, 70, 7))
    pieces = [np.hypot(np.hypot(i - middle, j - 35), 4 * (k - 3)) < 9 for middle in (33, 57)]
    scan = np.random.default_rng(0).normal(100 + 120 * (pieces[0] | pieces[1]), 6) * (j > 3)
    case = Case.from_arrays(t2=scan, affine=np.diag([1, 1, 4, 1.0]))
    mask = segment_case(case, hint="25:66,27:44,1:6").structures["GTVp"].mask
    assert [mask[piece].mean() > 0.8 for piece in pieces] == [True, True] and not mask[45].any()
