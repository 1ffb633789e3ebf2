import numpy as np
import pydicom
import pytest
from scipy import ndimage

from nasoseg.errors import UserError
from nasoseg.geometry.orientation import carried, rigid
from nasoseg.geometry.resample import moved
from nasoseg.grid import Volume
from nasoseg.io.dicom.folder import discover
from nasoseg.io.dicom.registration import link_frames, read_registration, routes_between
from sample_data.generator import make_phantom
from tests.support.dicom_series import write_series
from tests.support.planning_ct import make_planning_ct, write_registration

THIRD = rigid((40, -70, 5), (0.4, -0.1, 0.7))


@pytest.fixture(scope="module")
def patient():
    return make_phantom(1, lesion=True)


@pytest.fixture(scope="module")
def mr(patient):
    return patient.scans["T1CE"]


@pytest.fixture(scope="module")
def ct(patient):
    return make_planning_ct(patient)


def centroid_mm(mask):
    return mask.grid.to_patient(ndimage.center_of_mass(mask.voxels))


def lesion_error_mm(link, patient, ct):
    """The lesion as the CT itself shows it is the truth."""
    return np.linalg.norm(carried(link.transform, centroid_mm(patient.label)) - centroid_mm(ct.label))


def test_one_frame_needs_no_transform(mr, ct):
    link = link_frames(mr, moved(ct.volume, np.eye(4), mr.grid.frame), [], "ct")
    assert link.method == "same frame"
    assert np.array_equal(link.transform, np.eye(4))


@pytest.mark.parametrize("sequence", ["T1", "T2", "T1CE"])
def test_a_ct_20_mm_away_is_registered(patient, ct, sequence):
    link = link_frames(patient.scans[sequence], ct.volume, [], "ct")
    assert link.method == "mutual information"
    assert lesion_error_mm(link, patient, ct) < 1.5


def test_a_far_long_ct_with_the_neck_extended_and_padded_corners_is_registered(patient, mr):
    ct = make_planning_ct(patient, shift_mm=(-150, 260, -700), turn_deg=(20, 3, -5), shape=(130, 150, 200))
    ct.volume.voxels[:, :20, :40] = -3024
    assert lesion_error_mm(link_frames(mr, ct.volume, [], "ct"), patient, ct) < 1.5


@pytest.mark.parametrize(("mr_frame", "ct_frame"), [(None, "1.2"), ("1.2", None), (None, None), ("", "")])
def test_a_missing_frame_is_not_the_same_frame(patient, mr, ct, mr_frame, ct_frame):
    link = link_frames(moved(mr, np.eye(4), mr_frame), moved(ct.volume, np.eye(4), ct_frame), [], "ct")
    assert link.method == "mutual information"
    assert lesion_error_mm(link, patient, ct) < 1.5


@pytest.mark.parametrize("kind", ["chest", "water cylinder", "air", "head back to front"])
def test_a_ct_of_something_else_is_refused(patient, mr, ct, kind):
    grid = ct.volume.grid
    _, rows, columns = np.indices(grid.shape)
    if kind == "chest":
        other = make_planning_ct(patient, shape=(130, 128, 180)).volume.cropped(np.s_[0:45, 0:128, 0:180])
    elif kind == "water cylinder":
        other = Volume(-1000 * (np.hypot(rows - 64, columns - 56) > 40), grid)
    else:
        other = Volume(np.full(grid.shape, -1000) if kind == "air" else ct.volume.voxels[:, ::-1], grid)
    with pytest.raises(UserError, match=r"ct: .* do not match"):
        link_frames(mr, other, [], "ct")


@pytest.mark.parametrize("way", ["forward", "backward", "third frame", "two objects", "two matrices", "copies"])
def test_a_registration_object_gives_the_transform(patient, mr, ct, way, tmp_path):
    mr_frame, ct_frame, truth = mr.grid.frame, ct.volume.grid.frame, ct.transform
    forward = (ct_frame, {ct_frame: [np.eye(4)], mr_frame: [truth]})
    objects = {
        "forward": [forward],
        "backward": [(mr_frame, {ct_frame: [np.linalg.inv(truth)]})],
        "third frame": [("1.2", {mr_frame: [THIRD @ truth], ct_frame: [THIRD]})],
        "two objects": [("1.2", {mr_frame: [THIRD @ truth]}), (ct_frame, {"1.2": [np.linalg.inv(THIRD)]})],
        "two matrices": [(ct_frame, {mr_frame: [THIRD, truth @ np.linalg.inv(THIRD)]})],
        "copies": [forward, forward, ("1.2", {"1.3": [2 * np.eye(4) - np.diag([0, 0, 0, 1])]})],
    }[way]
    paths = [write_registration(tmp_path / f"{number}.dcm", *parts) for number, parts in enumerate(objects)]
    link = link_frames(mr, ct.volume, paths, "ct")
    assert link.method == "registration object"
    assert link.transform == pytest.approx(truth, abs=1e-5)
    assert lesion_error_mm(link, patient, ct) < 1.5


def test_the_matrix_is_row_major_and_in_lps(tmp_path):
    path = write_registration(tmp_path / "reg.dcm", "1.2", {"1.3": [np.eye(4)]})
    dataset = pydicom.dcmread(path)
    matrix = dataset.RegistrationSequence[0].MatrixRegistrationSequence[0].MatrixSequence[0]
    # Turns posterior into superior, then goes 10 mm left, 20 mm back and 30 mm up.
    matrix.FrameOfReferenceTransformationMatrix = [1, 0, 0, 10, 0, 0, -1, 20, 0, 1, 0, 30, 0, 0, 0, 1]
    dataset.save_as(path)
    (route,) = read_registration(path)
    assert carried(route.transform, np.array([0, -5, 0])) == pytest.approx((-10, -20, 35))


def test_an_object_for_other_frames_is_not_used(mr, ct, tmp_path):
    path = write_registration(tmp_path / "reg.dcm", ct.volume.grid.frame, {"1.3": [THIRD]})
    assert link_frames(mr, ct.volume, [path], "ct").method == "mutual information"


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        ([np.eye(4), rigid((2, 0, 0))], r"1\.dcm: .* differently from .*0\.dcm"),
        ([np.diag([-1, 1, 1, 1])], "mirrors"),
        ([np.diag([1.1, 1, 1, 1])], "scales"),
        ([np.diag([0, 1, 1, 1])], "damaged"),
        ([rigid((0, 0, 900))], "covers none of the MR"),
    ],
)
def test_a_doubtful_object_is_refused(mr, ct, faults, message, tmp_path):
    paths = [
        write_registration(tmp_path / f"{number}.dcm", ct.volume.grid.frame, {mr.grid.frame: [fault @ ct.transform]})
        for number, fault in enumerate(faults)
    ]
    with pytest.raises(UserError, match=message):
        link_frames(mr, ct.volume, paths, "ct")


@pytest.mark.parametrize("undefined_lengths", [False, True])
def test_a_truncated_object_is_refused(tmp_path, undefined_lengths):
    path = write_registration(tmp_path / "reg.dcm", "1.2", {"1.2": [np.eye(4)], "1.3": [THIRD, THIRD]})
    dataset = pydicom.dcmread(path)
    for element in dataset.iterall():
        element.is_undefined_length = undefined_lengths and element.VR == "SQ"
    dataset.save_as(path)
    assert len(read_registration(path)) == 2
    whole = path.read_bytes()
    for length in range(0, len(whole) - 1, 2):
        path.write_bytes(whole[:length])
        with pytest.raises(UserError, match=r"reg\.dcm: is a damaged"):
            read_registration(path)


def test_a_real_object_from_eclipse_is_read(real_data):
    (path,) = (real_data / "dicom/reg-eclipse").iterdir()
    own = "1.2.246.352.71.8.678578880832.31999984.20200212105350"
    other = "1.2.246.352.205.4715602963258637341.6725046461857716875"
    assert [(route.source, route.target) for route in read_registration(path)] == [(own, own), (other, own)]
    (route,) = routes_between(own, other, [path])
    assert np.array_equal(route.transform, np.eye(4))


def test_an_item_may_name_its_images_in_place_of_their_frame(tmp_path):
    write_series(tmp_path / "mr")
    (stack,) = discover(tmp_path / "mr").stacks
    path = write_registration(tmp_path / "reg.dcm", "1.2.3", {stack.grid.frame: [THIRD]})
    dataset, image = pydicom.dcmread(path), pydicom.Dataset()
    image.ReferencedSOPInstanceUID = stack.planes[2].sop_instance_uid
    dataset.RegistrationSequence[0].ReferencedImageSequence = [image]
    del dataset.RegistrationSequence[0].FrameOfReferenceUID
    dataset.save_as(path)
    (route,) = routes_between(stack.grid.frame, "1.2.3", [path], [stack])
    np.testing.assert_allclose(route.transform, THIRD, atol=1e-6)
