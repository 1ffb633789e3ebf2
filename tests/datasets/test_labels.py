import pickle
import shutil
import subprocess
import sys
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from nasoseg.datasets.cohort import open_cohort
from nasoseg.errors import LeftOut, UserError
from nasoseg.geometry.masks import dice
from nasoseg.geometry.orientation import reorient
from nasoseg.geometry.resample import moved
from nasoseg.grid import Grid, Volume
from nasoseg.io.dicom.folder import discover
from nasoseg.io.dicom.rois import Algorithm
from nasoseg.io.nifti import Mark
from nasoseg.outputs.structure_set import NamedMask, write_structures
from sample_data.generator.dicom import mr_header, uid_from, write_series
from tests.support.cohorts import GRID, head, lesion, nifti_case, noise, oblique_grid, read_cohort, save
from tests.support.planning_ct import make_planning_ct, write_planning_ct
from tests.support.structure_files import edited

NODE = np.flip(lesion())


def only(data, *arguments, **options):
    (label,) = read_cohort(data, *arguments, **options).values()
    return label


def refusal(data, *arguments, **options):
    error = only(data, *arguments, **options)
    assert isinstance(error, UserError) and not isinstance(error, LeftOut)
    return str(error)


def shift(*mm):
    transform = np.eye(4)
    transform[:3, 3] = mm
    return transform


def centre_mm(mask):
    return mask.grid.to_patient(np.argwhere(mask.voxels).mean(axis=0))


@pytest.mark.parametrize("value", [np.uint8(1), np.uint8(255), np.int16(4), np.float32(0.99998), np.float64(255)])
def test_one_value_needs_no_option(tmp_path, value):
    nifti_case(tmp_path / "a", lesion() * value)
    label = only(tmp_path)
    assert label.voxels.dtype == bool and np.array_equal(label.voxels, lesion())


def test_an_interpolated_binary_label_is_cut_at_one_half(tmp_path):
    nifti_case(tmp_path / "a", np.maximum(lesion(), 0.3 * ndimage.binary_dilation(lesion())).astype(np.float32))
    assert np.array_equal(only(tmp_path).voxels, lesion())


@pytest.mark.parametrize(("voxels", "cause"), [(noise(1), "is an image"), (noise(1) / 7, "fractions")])
def test_an_image_is_not_a_label(tmp_path, voxels, cause):
    nifti_case(tmp_path / "a", voxels)
    assert cause in refusal(tmp_path)


def test_values_are_settled_over_the_whole_cohort(tmp_path):
    nifti_case(tmp_path / "node_only", NODE * np.uint8(2))
    nifti_case(tmp_path / "tumour_only")
    nifti_case(tmp_path / "clear", np.zeros(GRID.shape, np.uint8))
    with pytest.raises(UserError, match=r"several label values \(1, 2\).*`label` 1"):
        read_cohort(tmp_path)
    nifti_case(tmp_path / "both", lesion() + NODE * np.uint8(2))
    counts = {name: label.voxels.sum() for name, label in read_cohort(tmp_path, (1,)).items()}
    assert counts == {"both": 58, "tumour_only": 58, "node_only": 0, "clear": 0}
    assert np.array_equal(read_cohort(tmp_path, (1, 2))["both"].voxels, lesion() | NODE)
    with pytest.raises(UserError, match="no label holds the value 3, only 1, 2"):
        read_cohort(tmp_path, (1, 3))


def test_a_label_of_255_does_not_silently_become_empty(tmp_path):
    nifti_case(tmp_path / "a1")
    nifti_case(tmp_path / "a2", lesion() * np.uint8(255))
    assert [label.voxels.sum() for label in read_cohort(tmp_path).values()] == [58, 58]
    with pytest.raises(UserError, match=r"a2.*add `label` 255"):
        read_cohort(tmp_path, (1,))


def twice_as_fine(label):
    affine = label.grid.affine @ np.array([[1, 0, 0, 0], [0, 0.5, 0, -0.25], [0, 0, 0.5, -0.25], [0, 0, 0, 1]])
    voxels = label.voxels.repeat(2, 1).repeat(2, 2)
    return Volume(voxels, Grid(voxels.shape, affine))


@pytest.mark.parametrize(
    "regrid",
    [twice_as_fine, lambda label: label.cropped(np.s_[1:4, 2:12, 3:15]), lambda label: reorient(label, np.eye(3))],
)
def test_a_label_on_another_grid_lands_by_its_coordinates(tmp_path, regrid):
    label = regrid(Volume(lesion(), GRID))
    nifti_case(tmp_path / "a", label.voxels, grid=label.grid)
    assert np.array_equal(only(tmp_path).voxels, lesion())


@pytest.mark.parametrize("box", [np.s_[0:6, 0:20, 0:24], np.s_[1:4, 2:12, 3:15]])
def test_a_label_that_follows_the_images_qform_lands_on_the_same_voxels(tmp_path, box):
    label = Volume(lesion(), GRID).cropped(box)
    nifti_case(tmp_path / "a", label.voxels, grid=label.grid)
    image = nib.load(tmp_path / "a/T2.nii.gz", mmap=False)
    image.set_sform(shift(7, -5, 4) @ image.affine, "aligned")
    nib.save(image, tmp_path / "a/T2.nii.gz")
    assert np.array_equal(only(tmp_path).voxels, lesion())


def test_a_label_that_lies_elsewhere_is_refused(tmp_path):
    nifti_case(tmp_path / "a", grid=replace(GRID, affine=shift(0, 0, 200) @ GRID.affine))
    assert "label.nii.gz: does not overlap" in refusal(tmp_path)
    nifti_case(tmp_path / "a", grid=Grid(GRID.shape, np.eye(4)))
    assert "has lost its position" in refusal(tmp_path)
    nifti_case(tmp_path / "a", grid=replace(GRID, frame="1.2"))
    save(tmp_path / "a/T2.nii.gz", noise(0), replace(GRID, frame="1.3"))
    assert "another frame of reference" in refusal(tmp_path)


def test_a_truncated_label_is_named(tmp_path):
    path = nifti_case(tmp_path / "a")
    path.write_bytes(path.read_bytes()[:-20])
    assert "label.nii.gz: is truncated" in refusal(tmp_path)


def test_the_tumour_is_told_from_other_label_files(tmp_path):
    for name in ("GTVn.nii.gz", "brain_mask.nii.gz"):
        nifti_case(tmp_path / "a", NODE, name)
    assert "has no label of the tumour" in refusal(tmp_path)
    nifti_case(tmp_path / "a", name="case7_GTV_P.nii.gz")
    assert np.array_equal(only(tmp_path).voxels, lesion())
    assert np.array_equal(only(tmp_path, roi="gtv-n").voxels, NODE)
    assert "has no label of the tumour" in refusal(tmp_path, roi="GTVnx")
    nifti_case(tmp_path / "a", name="GTVp_second.nii.gz")
    assert "several labels" in refusal(tmp_path)


@pytest.mark.parametrize("mark", [Mark.AUTOMATIC, Mark.DEMONSTRATION])
def test_our_own_mask_is_not_a_label(tmp_path, mark):
    nifti_case(tmp_path / "a", NODE, "mask.nii.gz", mark=mark)
    assert "has no label" in refusal(tmp_path)
    nifti_case(tmp_path / "a")
    assert np.array_equal(only(tmp_path).voxels, lesion())


def test_a_nifti_cohort_does_not_import_the_dicom_reader(tmp_path):
    nifti_case(tmp_path / "a")
    script = (
        "import sys, pathlib; from nasoseg.datasets import cohort, labels; from nasoseg.discovery import cases\n"
        "with cohort.open_cohort(pathlib.Path(sys.argv[1])) as (case,):\n"
        "    labels.load_label(case, cases.load_case(case.source), labels.LabelChoice())\n"
        "print({'nasoseg.io.dicom.folder', 'SimpleITK', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "set()\n"


def series(folder, volume, sequence="T2", patient="001"):
    write_series(folder, volume, mr_header(patient, volume.grid.frame, sequence, fat_suppressed=False))
    return discover(folder).stacks[0]


def small_series(folder, frame="1.2.3"):
    return series(folder, Volume(noise(0), oblique_grid(frame=frame)))


def draw(path, stack, algorithm=Algorithm.MANUAL, file_format="rtstruct", **masks):
    structures = [NamedMask(name, Volume(voxels, stack.grid)) for name, voxels in masks.items()]
    write_structures(path, structures, stack, algorithm=algorithm, file_format=file_format)


@pytest.mark.parametrize("file_format", ["rtstruct", "seg"])
def test_a_reviewed_roi_is_the_label_and_our_own_never_is(tmp_path, file_format):
    stack = small_series(tmp_path / "a/MR")
    draw(tmp_path / "a/ours.dcm", stack, Algorithm.AUTOMATIC, file_format, GTVp=NODE)
    assert "unreviewed" in refusal(tmp_path)
    draw(tmp_path / "a/RT/1", stack, file_format=file_format, GTVnd=NODE, GTVnx=lesion())
    assert np.array_equal(only(tmp_path).voxels, lesion())
    save(tmp_path / "a/label.nii.gz", lesion())
    assert np.array_equal(only(tmp_path, roi="gtv_nd").voxels, NODE)
    assert "GTVnd, GTVnx" in refusal(tmp_path, roi="CTV")
    with open_cohort(tmp_path) as (case,):
        assert pickle.loads(pickle.dumps(case)).label == case.label


def test_a_roi_with_contours_on_an_absent_slice_is_refused(tmp_path):
    stack = small_series(tmp_path / "a/MR")
    draw(tmp_path / "a/rs.dcm", stack, GTVp=lesion())
    stack.planes[2].path.unlink()
    assert "rs.dcm: GTVp is incomplete" in refusal(tmp_path)


def test_a_roi_does_not_pass_to_the_patients_other_study(tmp_path):
    first = small_series(tmp_path / "p1/study1")
    small_series(tmp_path / "p1/study2", frame="1.2.4")
    draw(tmp_path / "p1/rs.dcm", first, GTVp=lesion())
    labelled, other = read_cohort(tmp_path).values()
    assert np.array_equal(labelled.voxels, lesion())
    assert isinstance(other, LeftOut)


@pytest.mark.parametrize("kind", ["rtstruct", "nifti"])
def test_a_label_drawn_on_a_sequence_that_moved_follows_it(tmp_path, kind):
    phantom, frame = head(), head().label.grid.frame
    series(tmp_path / "a/SE1", phantom.scans["T1CE"], "T1CE")
    stack = series(tmp_path / "a/SE2", moved(phantom.scans["T2"], shift(5, -4, 3), frame))
    if kind == "nifti":
        save(tmp_path / "a/label.nii.gz", phantom.label.voxels, stack.grid)
    else:
        draw(tmp_path / "a/rs.dcm", stack, GTVp=phantom.label.voxels)
    assert dice(only(tmp_path).voxels, phantom.label.voxels) > 0.95


@pytest.fixture(scope="module")
def planning_ct():
    return make_planning_ct(head())


def planned_patient(folder, ct, **options):
    series(folder / "MR", head().scans["T1CE"], "T1CE")
    write_planning_ct(folder / "CT", ct, **options)
    draw(folder / "rs.dcm", discover(folder / "CT").stacks[0], GTVp=ct.label.voxels)


@pytest.mark.parametrize("registration", [True, False])
def test_a_roi_on_the_planning_ct_is_carried_to_the_mr(tmp_path, planning_ct, registration):
    planned_patient(tmp_path / "a", planning_ct, registration=registration)
    assert np.linalg.norm(centre_mm(only(tmp_path)) - centre_mm(head().label)) < 1.5


def test_a_nifti_label_on_a_ct_is_never_taken_by_its_coordinates(tmp_path, planning_ct):
    for name, volume in (("T1CE", head().scans["T1CE"]), ("CT", planning_ct.volume), ("GTVp", planning_ct.label)):
        save(tmp_path / f"a/{name}.nii", volume.voxels, replace(volume.grid, frame=None))
    assert np.linalg.norm(centre_mm(only(tmp_path)) - centre_mm(head().label)) < 1.5


def test_another_patients_ct_is_not_registered(tmp_path, planning_ct):
    planned_patient(tmp_path / "a", planning_ct, patient="002")
    assert "is of another patient" in refusal(tmp_path / "a")


def test_only_the_study_registered_to_the_ct_gets_its_roi(tmp_path, planning_ct):
    planned_patient(tmp_path / "p1", planning_ct, registration=True)
    series(tmp_path / "p1/followup", moved(head().scans["T1CE"], np.eye(4), uid_from("later")), "T1CE")
    labels = read_cohort(tmp_path)
    assert isinstance(labels["p1_followup"], LeftOut)
    assert dice(labels["p1_MR"].voxels, head().label.voxels) > 0.7
    (tmp_path / "p1/CT/registration.dcm").unlink()
    assert all("several MR studies" in str(error) for error in read_cohort(tmp_path).values())


def test_a_real_roi_on_oblique_mr_has_its_known_volume(tmp_path, real_data):
    shutil.copytree(real_data / "dicom/rt-mim-oblique-mr", tmp_path / "a")
    label = only(tmp_path, roi="GTV_Mass")
    assert label.voxels.sum() * label.grid.voxel_ml == pytest.approx(364.9, rel=0.01)


@pytest.mark.parametrize(("tumour", "node"), [(21 * 12 / 255, 12), (1.176, 100)])
def test_values_that_a_scale_factor_moved_are_whole(tmp_path, tumour, node):
    nifti_case(tmp_path / "a", (lesion() * tumour + NODE * node).astype(np.float32))
    assert np.array_equal(only(tmp_path, (1,)).voxels, lesion())


def test_a_mask_divided_by_255_is_not_empty(tmp_path):
    nifti_case(tmp_path / "a", (lesion() / 255).astype(np.float32))
    assert np.array_equal(only(tmp_path).voxels, lesion())


def test_a_label_that_is_named_gz_but_plain_is_read(tmp_path):
    nifti_case(tmp_path / "a", name="label.nii").rename(tmp_path / "a/label.nii.gz")
    assert np.array_equal(only(tmp_path).voxels, lesion())


def test_an_overlay_is_a_label_only_by_its_name(tmp_path):
    nifti_case(tmp_path / "a", NODE, "T2_ROI1.nii.gz")
    assert "T2_ROI1.nii.gz (dcm2niix's overlay)" in refusal(tmp_path)
    assert np.array_equal(only(tmp_path, roi="ROI1").voxels, NODE)
    nifti_case(tmp_path / "a")
    assert np.array_equal(only(tmp_path).voxels, lesion())


def test_a_numbered_roi_with_no_image_of_its_name_is_the_last_resort(tmp_path):
    stack = small_series(tmp_path / "a/MR")
    save(tmp_path / "a/case7_ROI1.nii.gz", NODE)
    assert np.array_equal(only(tmp_path).voxels, NODE)
    draw(tmp_path / "a/rs.dcm", stack, GTVp=lesion())
    assert np.array_equal(only(tmp_path).voxels, lesion())


def slicer_case(folder, **segments):
    """Each segment is its voxels, its value and its layer."""
    path = nifti_case(folder)
    layers = np.zeros((*GRID.shape, 1 + max(layer for _, _, layer in segments.values())), np.uint8)
    for voxels, value, layer in segments.values():
        layers[voxels, layer] = value
    image = sitk.GetImageFromArray(layers.squeeze(), isVector=layers.shape[3] > 1)
    image.CopyInformation(sitk.ReadImage(path))
    for number, (name, (_, value, layer)) in enumerate(segments.items()):
        for key, text in (("Name", name), ("LabelValue", value), ("Layer", layer)):
            image.SetMetaData(f"Segment{number}_{key}", str(text))
    path.unlink()
    sitk.WriteImage(image, folder / "Segmentation.seg.nrrd")


def test_slicers_segments_go_by_name_whatever_their_values(tmp_path):
    slicer_case(tmp_path / "p1", GTVn=(NODE, 1, 0), GTVp=(lesion(), 2, 0))
    slicer_case(tmp_path / "p2", CTV=(NODE | lesion(), 1, 0), GTV_P=(lesion(), 1, 1))
    slicer_case(tmp_path / "p3", Segment_1=(lesion(), 3, 0))
    slicer_case(tmp_path / "p4", GTVn=(NODE, 1, 0))
    *labels, node_only = read_cohort(tmp_path).values()
    assert [np.array_equal(label.voxels, lesion()) for label in labels] == [True] * 3
    assert "no segment fits the primary tumour (there are GTVn)" in str(node_only)
    assert np.array_equal(only(tmp_path / "p1", roi="gtv_n").voxels, NODE)
    assert np.array_equal(only(tmp_path / "p1", (1,)).voxels, NODE)


@pytest.mark.parametrize("kind", ["rtstruct", "seg", "files", "slicer"])
def test_several_names_are_joined_and_a_wrong_one_is_refused(tmp_path, kind):
    if kind == "files":
        nifti_case(tmp_path / "a", name="GTVp.nii")
        nifti_case(tmp_path / "a", NODE, "GTVn.nii")
    elif kind == "slicer":
        slicer_case(tmp_path / "a", GTVp=(lesion(), 1, 0), GTVn=(NODE, 2, 0))
    else:
        draw(tmp_path / "a/rs.dcm", small_series(tmp_path / "a/MR"), file_format=kind, GTVp=lesion(), GTVn=NODE)
    assert np.array_equal(only(tmp_path, roi=("GTVp", "GTVn")).voxels, lesion() | NODE)
    assert "called GTVx" in refusal(tmp_path, roi=("GTVp", "GTVx"))


@pytest.mark.parametrize("file_format", ["rtstruct", "seg"])
def test_an_empty_roi_is_a_patient_with_no_lesion_unless_the_tumour_has_another_name(tmp_path, file_format):
    stack, empty = small_series(tmp_path / "a/MR"), np.zeros(GRID.shape, bool)
    draw(tmp_path / "a/rs.dcm", stack, file_format=file_format, GTVp=empty, GTVn=NODE)
    assert not only(tmp_path).voxels.any()
    draw(tmp_path / "a/rs.dcm", stack, file_format=file_format, GTVp=empty, GTV_6996=lesion())
    assert "GTVp is empty but GTV_6996 is drawn" in refusal(tmp_path)
    assert not only(tmp_path, roi="GTVp").voxels.any()
    draw(tmp_path / "a/rs.dcm", stack, file_format=file_format, GTVp=empty, GTVnx=lesion())
    assert np.array_equal(only(tmp_path).voxels, lesion())


def test_contours_of_another_patient_are_refused_though_they_fit(tmp_path):
    draw(tmp_path / "a/rs.dcm", small_series(tmp_path / "a/MR"), GTVp=lesion())
    with edited(tmp_path / "a/rs.dcm") as dataset:
        dataset.PatientID, dataset.PatientName = "002", "Other^Person"
    assert "rs.dcm: is of another patient" in refusal(tmp_path / "a")
