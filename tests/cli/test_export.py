import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pydicom
import pytest

from nasoseg.geometry.orientation import reorient
from nasoseg.geometry.resample import resample_mask, respaced
from nasoseg.grid import Volume
from nasoseg.inference.segmentation import Flag
from nasoseg.io.dicom.folder import discover
from nasoseg.io.dicom.registration import routes_between
from nasoseg.io.dicom.rois import list_rois
from nasoseg.io.nifti import Mark, read_nifti, write_nifti
from nasoseg.outputs.pages.fusion import write_fusion
from nasoseg.outputs.result import Result, write_result
from nasoseg.outputs.structure_set import registration_beside
from sample_data.generator import make_phantom
from sample_data.generator.cases import write_dicom_case
from tests.support.dicom_series import make_grid
from tests.support.planning_ct import make_planning_ct, write_planning_ct
from tests.support.structure_files import (
    dciodvfy_errors,
    edited,
    figure,
    only_stack,
    points_mm,
    read_back,
    same_points,
    series,
    write,
)

GRID = make_grid((6, 14, 10), (4, 0.6, 0.9), rotation_deg=(8, -3, 14), centre_mm=(5, 30, -40))


@pytest.fixture
def stack(tmp_path):
    return series(tmp_path / "scans/SE1", GRID)[0]


@pytest.fixture
def export(nasoseg, tmp_path, stack):
    def run(mask, *options, mark=None):
        write_nifti(tmp_path / "mask.nii.gz", mask, mark=mark)
        return nasoseg("export", tmp_path / "mask.nii.gz", "--series", tmp_path / "scans", "-o", run.path, *options)

    run.path = tmp_path / "out/rt.dcm"
    return run


def assert_refused(outcome, export, message, status=1):
    assert (outcome.status, outcome.out) == (status, "")
    assert message in outcome.err
    assert not list(export.path.parent.glob("*"))


def two_labels():
    voxels = figure(GRID).voxels * np.float32(7)
    voxels[4, 3:6, 3:5] = 2.0001
    return Volume(voxels, GRID)


@pytest.mark.parametrize("file_format", ["rtstruct", "SEG"])
def test_a_mask_in_another_axis_order_lands_on_its_voxels(export, stack, file_format):
    outcome = export(reorient(figure(GRID), np.eye(3)), "--format", file_format)
    assert (outcome.status, outcome.err) == (0, "")
    assert "GTVp^auto (3 slices)" in outcome.out
    assert pydicom.dcmread(export.path).Modality == file_format.upper()
    assert same_points(read_back(export.path, [stack], "GTVp^auto"), figure(GRID))


def test_a_finer_mask_is_resampled_by_its_coordinates_with_a_warning_if_it_names_no_frame(export, stack):
    fine = resample_mask(figure(stack.grid), respaced(stack.grid, GRID.spacing_mm / 3))
    assert export(fine).err == ""
    assert same_points(read_back(export.path, [stack]), figure(GRID))
    assert "names no frame" in export(Volume(fine.voxels, replace(fine.grid, frame=None)), "--overwrite").err


def test_labels_get_their_names_and_colours(export, stack):
    export(two_labels(), "--name", "CTV 1", "--colour", "#0080ff", "--name", "GTVp", "--color", "1, 2, 3")
    written = pydicom.dcmread(export.path)
    assert [item.ROIDisplayColor for item in written.ROIContourSequence] == [[0, 128, 255], [1, 2, 3]]
    assert [item.RTROIInterpretedType for item in written.RTROIObservationsSequence] == ["CTV", "GTV"]
    assert read_back(export.path, [stack], "CTV 1").voxels.sum() == 6
    assert same_points(read_back(export.path, [stack], "GTVp"), figure(GRID))


def test_labels_are_all_exported_unless_some_are_chosen(export, stack):
    export(two_labels())
    assert [roi.name for roi in list_rois(export.path)] == ["Label2^auto", "Label7^auto"]
    export(two_labels(), "--label", 7, "--algorithm", "manual", "--overwrite")
    assert [(roi.name, roi.is_unreviewed) for roi in list_rois(export.path)] == [("GTVp", False)]
    assert same_points(read_back(export.path, [stack]), figure(GRID))


@pytest.mark.parametrize(
    ("options", "message", "status"),
    [
        (("--name", "GTVp"), "one --name for each label (2, 7)", 1),
        (("--name", "a", "--name", "A"), "two ROIs would have this name", 1),
        (("--label", 2, "--name", "a\\b"), "no backslash", 1),
        (("--label", 2, "--name", "x" * 65), "1 to 64 bytes", 1),
        (("--label", 3), "no such label, only 2, 7", 1),
        (("--series-number", 9), "no usable MR or CT series 9", 1),
        (("--add-to", "missing.dcm"), "missing.dcm: is missing", 1),
        (("--label", 2, "--colour", "300,0,0"), "--colour", 2),
        (("--format", "seg", "--add-to", "rt.dcm"), "--add-to", 2),
    ],
)
def test_options_that_do_not_fit_are_refused(export, options, message, status):
    assert_refused(export(two_labels(), *options), export, message, status)


def test_a_probability_and_an_image_are_not_masks(export):
    assert_refused(export(Volume(figure(GRID).voxels * 0.6, GRID)), export, "threshold it")
    image = np.arange(np.prod(GRID.shape), dtype=np.int16).reshape(GRID.shape)
    assert_refused(export(Volume(image, GRID)), export, "is it an image?")


def test_a_mask_of_another_frame_is_refused_even_on_the_same_grid(export):
    assert_refused(export(figure(replace(GRID, frame="1.2.3"))), export, "another frame of reference")


def test_a_mask_outside_the_series_is_refused_and_one_cut_off_is_reported(export, stack):
    def shifted(slices):
        return figure(stack.grid.cropped((slice(slices, slices + 6), slice(0, 14), slice(0, 10))))

    assert_refused(export(shifted(20)), export, "100% of the mask lies outside")
    assert "GTVp^auto is cut off: 4% of it" in export(shifted(1)).err


def test_a_speck_between_the_slices_is_reported(export, stack):
    fine = respaced(stack.grid, GRID.spacing_mm / 3)
    voxels = np.zeros(fine.shape, bool)
    voxels[3, 3, 3] = True
    assert "too small to show" in export(Volume(voxels, fine)).err


def test_among_several_series_the_masks_grid_decides_or_else_the_user(export, stack, tmp_path):
    series(tmp_path / "scans/SE2", make_grid((9, 60, 60), centre_mm=(5, 30, -40)), number=2)
    assert "series 1" in export(figure(GRID).cropped((slice(1, 3), slice(0, 9), slice(0, 10)))).out
    export.path.unlink()
    series(tmp_path / "scans/SE3", GRID, number=3, SeriesDescription="T2 FS")
    assert_refused(export(figure(GRID)), export, "(1, 3 T2 FS); choose one with --series-number")
    assert "series 3" in export(figure(GRID), "--series-number", 3).out


def test_a_damaged_slice_is_named(export, tmp_path):
    damaged = tmp_path / "scans/SE1/IM00006"
    damaged.write_bytes(damaged.read_bytes()[:-100])
    assert_refused(export(figure(GRID)), export, "IM00006: is truncated")


def test_the_demonstration_mark_survives(export):
    export(figure(GRID), "--name", "GTVp", mark=Mark.DEMONSTRATION)
    assert pydicom.dcmread(export.path).StructureSetLabel.startswith("DEMO")
    assert list_rois(export.path)[0].mark is Mark.DEMONSTRATION


def test_nothing_is_overwritten_unasked_and_the_set_added_to_never(export, stack):
    before = write(export.path, stack, name="GTVp").read_bytes()
    assert "--overwrite" in export(figure(GRID)).err
    assert "is also an input" in export(figure(GRID), "--add-to", export.path, "--overwrite").err
    assert export.path.read_bytes() == before


def test_overwrite_replaces_no_image_no_approved_set_and_no_picture_of_the_users(export, stack, tmp_path):
    with edited(approved := write(tmp_path / "approved.dcm", stack)) as dataset:
        dataset.ApprovalStatus = "APPROVED"
    (picture := tmp_path / "rt-fusion.png").write_text("mine")
    for output, kept in ((stack.planes[0].path,) * 2, (approved,) * 2, (tmp_path / "rt.dcm", picture)):
        export.path, before = output, kept.read_bytes()
        outcome = export(figure(GRID), "--overwrite", "--planning-ct", tmp_path / "scans")
        assert f"{kept}: was not written by nasoseg" in outcome.err and kept.read_bytes() == before


@pytest.mark.parametrize(
    ("status", "codes", "algorithm", "label", "described"),
    [
        ("ok", [], "automatic", "nasoseg", "Research"),
        ("ok", ["low-confidence", "input"], "automatic", "CHECK nasoseg", "CHECK: low-confidence, input."),
        ("ok", ["demonstration", "edge-of-scan"], "automatic", "DEMO CHECK", "CHECK: edge-of-scan."),
        ("ok", ["low-confidence"], "manual", "nasoseg", "Research"),
        ("failed", [], "automatic", "CHECK nasoseg", "CHECK: outdated."),
        (None, [], "automatic", "CHECK nasoseg", "CHECK: flags-unknown."),
    ],
)
def test_a_results_flags_follow_its_mask(export, stack, tmp_path, status, codes, algorithm, label, described):
    if status:
        flags = [Flag(code=code, message="In Zhang San/T1." if code == "input" else "Look.") for code in codes]
        write_result(tmp_path, Result(case="a", status=status, flags=flags))
    export(figure(stack.grid), "--algorithm", algorithm, mark=Mark.AUTOMATIC)
    written = pydicom.dcmread(export.path)
    assert written.StructureSetLabel == label and written.StructureSetDescription.startswith(described)
    assert b"Zhang" not in export.path.read_bytes()


def test_a_seg_from_a_zip_is_written_in_silence(stack, tmp_path):
    archive = shutil.make_archive(tmp_path / "scans", "zip", tmp_path / "scans")
    write_nifti(tmp_path / "mask.nii", figure(GRID))
    options = ("--series", archive, "--format", "seg", "--label", "1", "--label", "5", "-o", tmp_path / "seg.dcm")
    run = subprocess.run(
        [sys.executable, "-m", "nasoseg", "export", tmp_path / "mask.nii", *options], capture_output=True
    )
    assert (run.returncode, run.stderr.strip()) == (0, b"Label5^auto is empty, so its ROI has no contours.")
    assert same_points(read_back(tmp_path / "seg.dcm", [stack]), figure(GRID))


@pytest.fixture(scope="module")
def patient(tmp_path_factory):
    """An MR with its mask, and the planning CT 20 mm away in another frame."""
    folder, phantom = tmp_path_factory.mktemp("patient"), make_phantom(3, shape=(18, 104, 88), lesion=True)
    write_dicom_case(folder / "mr", replace(phantom, scans={"T1CE": phantom.scans["T1CE"]}))
    write_nifti(folder / "mask.nii", phantom.label)
    return folder, make_planning_ct(phantom)


@pytest.fixture
def to_ct(nasoseg, patient, tmp_path):
    def run(*options, series=patient[0] / "mr"):
        folders = ("--series", series, "--planning-ct", tmp_path / "ct")
        return nasoseg("export", patient[0] / "mask.nii", *folders, "-o", run.path, *options)

    run.path = tmp_path / "out/rt.dcm"
    return run


@pytest.mark.parametrize("registration_in", ["ct", "mr", None])
def test_the_contour_lands_on_the_planning_ct(to_ct, patient, tmp_path, registration_in):
    folder, ct = patient
    write_planning_ct(tmp_path / "ct", ct, registration=bool(registration_in))
    shutil.copytree(folder / "mr", tmp_path / "mr")
    if registration_in == "mr":
        shutil.move(tmp_path / "ct/registration.dcm", tmp_path / "mr")

    (tmp_path / "out").mkdir()
    write_fusion(tmp_path / "out/rt-fusion.png", ct.volume, ct.volume, np.eye(4))

    outcome = to_ct("--overwrite", series=tmp_path / "mr")

    assert outcome.status == 0
    assert pydicom.dcmread(to_ct.path).FrameOfReferenceUID == ct.volume.grid.frame
    landed = read_back(to_ct.path, discover(tmp_path / "ct").stacks)
    assert np.linalg.norm(points_mm(landed).mean(axis=0) - points_mm(ct.label).mean(axis=0)) < 1.5
    assert landed.voxels.sum() == pytest.approx(ct.label.voxels.sum(), rel=0.15)
    needs_review = registration_in is None
    assert ("mutual information" if needs_review else "registration object") in outcome.out
    assert ("review rt-fusion.png" in outcome.err) == (tmp_path / "out/rt-fusion.png").exists() == needs_review


def test_the_contour_joins_the_structure_set_of_the_planning_ct(to_ct, patient, tmp_path):
    write_planning_ct(tmp_path / "ct", patient[1], registration=True)
    theirs = write(tmp_path / "ct/rs.dcm", only_stack(tmp_path / "ct"), name="Cord")
    assert to_ct("--add-to", theirs).status == 0
    assert [(roi.name, roi.frame) for roi in list_rois(to_ct.path)] == [
        (name, patient[1].volume.grid.frame) for name in ("Cord", "GTVp^auto")
    ]


@pytest.mark.parametrize("registration", [False, True])
def test_another_patients_ct_is_refused(to_ct, patient, tmp_path, registration):
    write_planning_ct(tmp_path / "ct", patient[1], patient="002", registration=registration)
    assert_refused(to_ct(), to_ct, "is of another patient")


def test_the_planning_ct_must_be_the_only_ct_in_its_folder(to_ct, tmp_path):
    series(tmp_path / "ct/1")
    assert_refused(to_ct(), to_ct, "holds no CT volume")
    for number in (2, 3):
        series(tmp_path / f"ct/{number}", sequence="CT", number=number)
    assert_refused(to_ct(), to_ct, "several CT volumes (series 2, 3)")


def test_our_masks_go_back_to_their_own_series_among_several_of_one_grid(nasoseg, tmp_path):
    write_dicom_case(tmp_path / "007", make_phantom(1, shape=(12, 80, 68), lesion=True))
    assert nasoseg("segment", tmp_path / "007", "-o", tmp_path / "out", "--reference", "T2").status == 0
    outcome = nasoseg(
        "export", tmp_path / "out/007/mask.nii.gz", "--series", tmp_path / "007", "-o", tmp_path / "a.dcm"
    )
    assert outcome.status == 0 and outcome.out.strip().endswith("series 4")


@pytest.mark.parametrize("is_stated", [False, True])
def test_the_transform_is_written_as_a_registration_object_that_never_passes_for_approved(
    to_ct, patient, tmp_path, is_stated
):
    ct, ours = patient[1], registration_beside(to_ct.path)
    write_planning_ct(tmp_path / "ct", ct, registration=is_stated)
    assert str(ours) in to_ct().out
    assert dciodvfy_errors(ours) == []
    file = pydicom.dcmread(ours)
    items = {item.FrameOfReferenceUID: item for item in file.RegistrationSequence}
    in_lps = {
        frame: np.reshape(
            item.MatrixRegistrationSequence[0].MatrixSequence[0].FrameOfReferenceTransformationMatrix, (4, 4)
        )
        for frame, item in items.items()
    }
    assert file.FrameOfReferenceUID == ct.volume.grid.frame
    assert np.array_equal(in_lps[file.FrameOfReferenceUID], np.eye(4))
    assert len(items[file.FrameOfReferenceUID].ReferencedImageSequence) == ct.volume.grid.shape[0]
    # The lesion as each scan shows it is the oracle, with the matrix applied as PS3.3 C.20.2.1.1 says.
    masks = (read_nifti(patient[0] / "mask.nii"), ct.label)
    on_mr, on_ct = (np.append(points_mm(mask).mean(0) * (-1, -1, 1), 1) for mask in masks)
    assert np.linalg.norm(in_lps[ct.mr_frame] @ on_mr - on_ct) < 1.5
    assert not routes_between(ct.mr_frame, file.FrameOfReferenceUID, [ours])
    (route,) = routes_between(ct.mr_frame, file.FrameOfReferenceUID, [ours], own=True)
    assert np.allclose(route.transform, ct.transform, atol=1 if not is_stated else 1e-6)
    if not is_stated:
        del file.Manufacturer
        file.save_as(tmp_path / "ct/anonymised.dcm")
        shutil.copy(ours, tmp_path / "ct")
        assert "(mutual information)" in to_ct("--overwrite").out
        ours.write_text("mine")
        assert "was not written by nasoseg" in to_ct("--overwrite").err
