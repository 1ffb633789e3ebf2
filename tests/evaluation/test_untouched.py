"""A contour goes to the planning CT and comes back: what nobody touched must score as untouched."""

import shutil
from dataclasses import replace

import numpy as np
import pydicom
import pytest
from matplotlib.path import Path as Polygon
from pydicom.uid import generate_uid

import nasoseg
from nasoseg.io.nifti import read_nifti, write_nifti
from sample_data.generator.cases import write_dicom_case
from tests.support.cohorts import head
from tests.support.planning_ct import make_planning_ct, write_planning_ct

PIXEL_MM, SLICE_MM = 2, 3


@pytest.fixture(scope="module")
def sent(tmp_path_factory):
    root = tmp_path_factory.mktemp("sent")
    write_dicom_case(root / "patients/p1", head(), "001")
    (root / "patients/p1/label.nii.gz").unlink(missing_ok=True)
    write_planning_ct(root / "patients/p1/CT", make_planning_ct(head()), registration=True)
    drawn = head().label.voxels.copy()
    drawn[np.flatnonzero(drawn.any((1, 2)))[2]] = False
    found = nasoseg.complete(nasoseg.read_case(root / "patients/p1"), drawn.T)
    found.save(root / "out/p1", planning_ct=root / "patients/p1/CT")
    found.save(root / "on-mr/p1")
    return root


@pytest.fixture
def root(sent, tmp_path):
    return shutil.copytree(sent, tmp_path / "root")


def corners(contour):
    return np.reshape(contour.ContourData, (-1, 3)).astype(float)


def come_back(root, path, redraw=lambda points: points, *, is_edited=False):
    """As a planning system exports it: its own names and UIDs, no references to images, and two decimals."""
    dataset = pydicom.dcmread(root / "out/p1/rtstruct.dcm")
    dataset.Manufacturer, dataset.SOPInstanceUID, dataset.SeriesInstanceUID = "TPS", generate_uid(), generate_uid()
    roi, drawn = dataset.StructureSetROISequence[0], dataset.ROIContourSequence[0]
    roi.ROIName, roi.ROIGenerationDescription = "GTVp_7000", ""
    longest = np.argmax([contour.NumberOfContourPoints for contour in drawn.ContourSequence])
    removed = drawn.ContourSequence.pop(longest) if is_edited else None
    for contour in drawn.ContourSequence:
        points = redraw(corners(contour))[::-1]
        contour.ContourData, contour.NumberOfContourPoints = [f"{value:.2f}" for value in points.ravel()], len(points)
        del contour.ContourImageSequence
    (root / path).parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(root / path)
    return removed and corners(removed)


def smoothed(points):
    """Through the middle of each pixel's edge, as marching squares would trace it."""
    sides = zip(points, np.roll(points, -1, axis=0), strict=True)
    steps = [np.linspace(a, b, 2 * round(np.linalg.norm(b - a) / PIXEL_MM) + 1)[1::2] for a, b in sides]
    return np.concatenate(steps)


def scored(root, predicted, truth, **options):
    (case,) = nasoseg.evaluate(root / predicted, root / truth, tolerance=0, **options).cases
    assert case.status == "ok", case.note
    return case.scores, case.structures["GTVp"].corrections


@pytest.mark.parametrize(
    ("predicted", "returned", "truth"),
    [
        ("out", "patients/p1/RS.dcm", "patients"),
        ("out", "patients/p1/CT/RS.dcm", "patients/p1/CT/RS.dcm"),
        ("out", "patients/p1/CT/RS.dcm", "patients/p1/CT"),
        ("out", "export/RS.1.2.dcm", "export"),
        ("out/p1/rtstruct.dcm", "patients/p1/RS.dcm", "patients"),
        ("out/p1/rtstruct.dcm", "patients/p1/CT/RS.dcm", "patients/p1/CT/RS.dcm"),
        ("on-mr", "patients/p1/RS.dcm", "patients"),
        ("on-mr/p1/rtstruct.dcm", "patients/p1/RS.dcm", "patients"),
    ],
)
def test_a_renamed_and_rewritten_contour_is_untouched(root, predicted, returned, truth):
    come_back(root, returned, smoothed)
    scores, edits = scored(root, predicted, truth)
    assert (scores.dice, scores.added_path_length_mm, scores.hausdorff_mm) == (1, 0, 0)
    assert edits.is_unedited and edits.deleted_path_mm == 0


def test_one_deleted_slice_is_measured_on_the_ct(root):
    removed = come_back(root, "patients/p1/RS.dcm", is_edited=True)[:, :2]
    centres = removed.min(0) + PIXEL_MM * (np.argwhere(np.ones((60, 60))) + 0.5)
    removed_ml = Polygon(removed).contains_points(centres).sum() * PIXEL_MM**2 * SLICE_MM / 1000
    scores, edits = scored(root, "out", "patients")
    assert scores.predicted_ml - scores.truth_ml == pytest.approx(removed_ml) and scores.sensitivity == 1
    assert edits.deleted_path_mm == pytest.approx(np.abs(removed - np.roll(removed, 1, axis=0)).sum())
    assert not edits.is_unedited and edits.added_path_mm == 0


def test_a_speck_is_no_edit_but_a_shift_of_one_pixel_is(root):
    specks = iter([np.array([(0, 0, 0), (-2, 0, 0), (-2, -2, 0), (0, -2, 0)])])

    def with_speck(points):
        return np.vstack([points[0] + next(specks, np.empty((0, 3))), points])

    come_back(root, "patients/p1/RS.dcm", with_speck)
    (case,) = nasoseg.evaluate(root / "out", root / "patients").cases
    assert case.scores.dice == 1 and "specks (1 pixel)" in case.label
    come_back(root, "patients/p1/RS.dcm", lambda points: points + np.array([PIXEL_MM, 0, 0]))
    assert scored(root, "out", "patients")[0].dice < 0.97


def test_contours_on_the_ct_are_brought_to_a_truth_on_the_mr(root):
    write_nifti(root / "patients/p1/label.nii.gz", head().label)
    assert 0.95 < scored(root, "out/p1/rtstruct.dcm", "patients")[0].dice <= 1


def test_an_output_folder_corrected_in_place_is_its_own_truth(root):
    assert scored(root, "out", "out", accepted=True)[1].is_unedited
    mask = read_nifti(root / "out/p1/mask.nii.gz")
    edited = mask.voxels.copy()
    edited[np.flatnonzero(edited.any((1, 2)))[0]] = 0
    write_nifti(root / "out/p1/mask.nii.gz", replace(mask, voxels=edited))
    assert scored(root, "out", "out")[0].dice == pytest.approx(2 * edited.sum() / (edited.sum() + mask.voxels.sum()))
    write_nifti(root / "patients/p1/label.nii.gz", head().label)
    assert "changed after segmenting" in nasoseg.evaluate(root / "out", root / "patients").notes[0]
