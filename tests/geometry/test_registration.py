import subprocess
import sys
from dataclasses import replace
from functools import cache
from itertools import combinations

import numpy as np
import pytest
from scipy import ndimage

from nasoseg.case import SEQUENCES
from nasoseg.geometry.orientation import distance_mm, reorient, rigid
from nasoseg.geometry.registration import align_sequence
from nasoseg.geometry.resample import moved, resample
from nasoseg.grid import Grid, Volume
from nasoseg.io.nifti import read_nifti
from sample_data.generator import make_phantom
from sample_data.generator.phantom import acquire

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
phantom = cache(make_phantom)
FAR = rigid((300, -200, 500), (0.15, 0.03, -0.06))


def motion(seed, centre_mm, shift_mm=8, turn_deg=5):
    shift, turn = (vector / np.linalg.norm(vector) for vector in np.random.default_rng(seed).normal(size=(2, 3)))
    return rigid(shift_mm * shift, np.radians(turn_deg) * turn, centre_mm)


def scanned_again(patient, movement, grid=None):
    """A new T2 acquisition after the head has moved, so that its slices cut other tissue."""
    grid = grid or patient.label.grid
    section = patient.head.section(Grid(grid.shape, np.linalg.inv(movement) @ grid.affine))
    return Volume(acquire(section, "T2", np.random.default_rng(0)), grid)


def error_mm(alignment, movement, reference):
    head_mm = reference.grid.to_patient(np.argwhere(reference.voxels > reference.voxels.mean())[::20])
    return distance_mm(alignment.transform @ movement, np.eye(4), head_mm)


def slices(volume, first, last):
    return volume.cropped((slice(first, last), *(slice(0, size) for size in volume.grid.shape[1:])))


def assert_unmoved(alignment, verdict):
    assert (alignment.verdict, alignment.shift_mm, alignment.rotation_deg) == (verdict, 0, 0)
    assert np.array_equal(alignment.transform, np.eye(4))


@pytest.mark.parametrize(("seed", "shift_mm", "turn_deg"), [(0, 8, 5), (1, 8, 0), (2, 0, 5), (3, 2, 1), (4, 25, 12)])
def test_a_movement_is_undone(seed, shift_mm, turn_deg):
    reference = phantom(seed).scans["T1CE"]
    movement = motion(seed, reference.grid.centre_mm, shift_mm, turn_deg)
    alignment = align_sequence(scanned_again(phantom(seed), movement), reference)
    assert error_mm(alignment, movement, reference) < 1
    assert (alignment.shift_mm, alignment.rotation_deg) == pytest.approx((shift_mm, turn_deg), abs=0.7)


@pytest.mark.parametrize("shift_mm", [1.5, 2.5, 3.5])
def test_part_of_a_slice_is_not_rounded_to_a_whole_one(shift_mm):
    reference = phantom(0).scans["T1"]
    movement = rigid(reference.grid.affine[:3, 0] * shift_mm / reference.grid.spacing_mm[0])
    assert error_mm(align_sequence(scanned_again(phantom(0), movement), reference), movement, reference) < 0.6


@pytest.mark.parametrize("shape", [(18, 160, 136), (6, 32, 28)])
@pytest.mark.parametrize("seed", range(4))
def test_sequences_that_agree_are_left_exactly(seed, shape):
    for moving, reference in combinations(phantom(seed, shape=shape).scans.values(), 2):
        assert_unmoved(align_sequence(moving, reference), "agreed")


@pytest.mark.parametrize("axes", [(0, 2, 1), (1, 2, 0)], ids=["sagittal", "coronal"])
def test_another_plane_and_grid(axes):
    patient, affine = phantom(1), np.eye(4)
    affine[:3, :3] = np.eye(3)[:, axes] * (4.5, 1.1, 1.4)
    affine[:3, 3] = patient.head.nasopharynx_mm - affine[:3, :3] @ (10, 80, 70)
    grid, reference = Grid((20, 160, 140), affine, patient.label.grid.frame), patient.scans["T1CE"]
    assert_unmoved(align_sequence(scanned_again(patient, np.eye(4), grid), reference), "agreed")
    movement = motion(1, grid.centre_mm)
    assert error_mm(align_sequence(scanned_again(patient, movement, grid), reference), movement, reference) < 1


@pytest.mark.parametrize(
    ("shared", "verdict"), [(-1, "unmatched"), (1, "unconfirmed"), (2, "unconfirmed"), (4, "agreed"), (7, "agreed")]
)
def test_slabs_that_share_few_slices_are_not_pulled_together(shared, verdict):
    scans = phantom(2).scans
    assert_unmoved(align_sequence(slices(scans["T2"], 0, 6 + shared), slices(scans["T1"], 6, 18)), verdict)


def test_a_movement_is_undone_between_slabs_that_half_overlap():
    reference = slices(phantom(2).scans["T1"], 5, 18)
    movement = motion(2, reference.grid.centre_mm)
    alignment = align_sequence(slices(scanned_again(phantom(2), movement), 0, 13), reference)
    assert error_mm(alignment, movement, reference) < 1


@pytest.mark.parametrize("kind", ["one slice", "one voxel", "blank", "noise", "blobs"])
def test_images_that_cannot_be_checked_keep_their_coordinates_but_cross_no_frames(kind):
    moving, reference, _ = phantom(0, shape=(12, 64, 56)).scans.values()
    noise = np.random.default_rng(0).random(moving.grid.shape)
    moving = {
        "one slice": slices(moving, 9, 10),
        "one voxel": moving.cropped((slice(9, 10), slice(30, 31), slice(30, 31))),
        "blank": Volume(0 * noise, moving.grid),
        "noise": Volume(noise, moving.grid),
        "blobs": Volume(ndimage.gaussian_filter(noise, (1, 2, 2)), moving.grid),
    }[kind]
    assert_unmoved(align_sequence(moving, reference), "unconfirmed")
    assert_unmoved(align_sequence(moved(moving, np.eye(4), None), reference), "unmatched")
    assert_unmoved(align_sequence(reference, moved(moving, np.eye(4), "1.2.3")), "unmatched")


@pytest.mark.parametrize(("moving_frame", "reference_frame"), [("1.2", "1.3"), (None, "1.3"), (None, None)])
def test_unrelated_coordinates_are_registered_from_scratch(moving_frame, reference_frame):
    scans = phantom(3).scans
    reference = moved(scans["T1CE"], np.eye(4), reference_frame)
    alignment = align_sequence(moved(scans["T2"], FAR, moving_frame), reference)
    assert alignment.verdict == "registered"
    assert error_mm(alignment, FAR, reference) < 1


def test_a_converted_file_that_lost_its_frame_is_checked_and_left():
    scans = phantom(3).scans
    assert_unmoved(align_sequence(moved(scans["T2"], np.eye(4), None), scans["T1CE"]), "agreed")


def test_the_result_is_the_same_for_any_run_axis_order_and_intensity_scale():
    reference = phantom(0).scans["T1CE"]
    movement = motion(0, reference.grid.centre_mm)
    moving = scanned_again(phantom(0), movement)
    expected = align_sequence(moving, reference).transform
    assert np.array_equal(align_sequence(moving, reference).transform, expected)
    rng = np.random.default_rng(0)

    def stored_otherwise(volume):
        turned = reorient(volume, rng.permutation(np.eye(3)) * rng.choice([-1, 1], 3))
        return replace(turned, voxels=np.ascontiguousarray(turned.voxels) * 10 ** rng.uniform(-3, 3))

    for _ in range(4):
        transform = align_sequence(stored_otherwise(moving), stored_otherwise(reference)).transform
        assert distance_mm(transform, expected, reference.grid.corners_mm) < 0.01


def test_checking_agreement_imports_nothing_slow(sample_data):
    script = (
        "import sys, pathlib; from nasoseg.io.nifti import read_nifti;"
        "from nasoseg.geometry.registration import align_sequence;"
        "verdict = align_sequence(*(read_nifti(pathlib.Path(path)) for path in sys.argv[1:])).verdict;"
        "print(verdict, *{'SimpleITK', 'scipy.optimize', 'torch'} & set(sys.modules))"
    )
    files = [sample_data / f"nifti/phantom003/{name}.nii.gz" for name in ("T2", "T1CE")]
    assert subprocess.check_output([sys.executable, "-c", script, *files], text=True).split() == ["agreed"]


@pytest.fixture(scope="module")
def gliomas(real_data):
    folders = sorted((real_data / "glioma/train").iterdir())
    return [[read_nifti(folder / f"{name}.nii.gz") for name in SEQUENCES] for folder in folders]


def test_no_real_pair_that_agrees_is_moved(gliomas):
    for scans in gliomas:
        for moving, reference in combinations(scans, 2):
            assert_unmoved(align_sequence(moving, reference), "agreed")


def test_a_movement_between_real_sequences_is_undone(gliomas):
    for seed, scans in enumerate(gliomas[::8]):
        for moving, reference in combinations(scans, 2):
            movement = motion(seed, reference.grid.centre_mm)
            alignment = align_sequence(resample(moved(moving, movement, None), moving.grid), reference)
            assert error_mm(alignment, movement, reference) < 1


def test_another_real_head_is_not_matched(gliomas):
    assert_unmoved(align_sequence(moved(gliomas[0][0], np.eye(4), "1.2"), gliomas[1][2]), "unmatched")


def test_a_real_head_with_its_skull_is_registered(real_data):
    head = reorient(read_nifti(real_data / "dicom-expected/philips-head-sagittal/image.nii.gz"))
    affine = head.grid.affine @ np.diag([5, 1, 1, 1])
    affine[:3, 3] = head.grid.to_patient((40, 0, 0))
    slab = Grid((22, *head.grid.shape[1:]), affine)
    reference, movement = resample(head, slab, "cubic"), motion(0, slab.centre_mm)
    after = resample(resample(moved(head, movement, None), head.grid), slab, "cubic").voxels
    # A contrast in which the order of the grey levels is lost, under a bias field.
    other = np.abs(np.sin(4 * after / np.percentile(after, 99))) * np.linspace(0.6, 1.4, slab.shape[1])[:, None]
    assert error_mm(align_sequence(Volume(other, slab), reference), movement, reference) < 1
