import numpy as np
import pytest

from nasoseg.geometry.masks import dice
from nasoseg.geometry.orientation import reorient
from nasoseg.io.nifti import Mark, read_header, read_nifti
from nasoseg.outputs.structure_set import NamedMask, write_structures
from tests.support.dicom_series import make_grid, noise
from tests.support.structure_files import figure, same_points, series, write

GRID = make_grid(rotation_deg=(10, 0, -5), centre_mm=(9, -20, 33))


def names_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def test_volumes_and_rois_are_written_with_their_frame_and_mark(nasoseg, tmp_path):
    stack, images = series(tmp_path / "in", GRID, SeriesDescription="Ax T2", Manufacturer=Mark.PHANTOM.value)
    write(tmp_path / "in/rt", stack)
    write(tmp_path / "in/seg", stack, name="Node", file_format="seg", demonstration=True)

    outcome = nasoseg("convert", tmp_path / "in", "-o", tmp_path / "out")

    paths = [tmp_path / f"out/1_Ax_T2{roi}.nii.gz" for roi in ("", "_roi_GTVp^auto", "_roi_Node")]
    assert (outcome.status, outcome.out.splitlines(), outcome.err) == (0, list(map(str, paths)), "")
    image, *masks = map(read_nifti, paths)
    assert np.array_equal(image.voxels, noise(GRID).voxels)
    assert image.grid.coincides_with(GRID)
    assert all(same_points(mask, figure(GRID)) for mask in masks)
    assert {volume.grid.frame for volume in (image, *masks)} == {images[0].FrameOfReferenceUID}
    assert [read_header(path).mark for path in paths] == [Mark.PHANTOM, Mark.AUTOMATIC, Mark.DEMONSTRATION]


def test_names_stay_inside_the_output_and_apart(nasoseg, tmp_path):
    stack, _ = series(tmp_path / "in", SeriesDescription="../../up")
    names = ("../x", "X", "a:b?", "鼻咽", "...")
    write_structures(tmp_path / "in/rt", [NamedMask(name, figure(stack.grid)) for name in names], stack)
    nasoseg("convert", tmp_path / "in", "-o", tmp_path / "out")
    rois = [f"1_up_roi_{name}.nii.gz" for name in ("x", "X_2", "a_b", "鼻咽", "unnamed")]
    assert names_in(tmp_path / "out") == sorted(["1_up.nii.gz", *rois])


def test_each_patient_gets_a_folder(nasoseg, tmp_path):
    for patient in ("007", "008"):
        series(tmp_path / "in" / patient / "SE1", patient=patient)
    nasoseg("convert", tmp_path / "in", "-o", tmp_path / "out")
    assert names_in(tmp_path / "out") == ["007_SE1/1_MR.nii.gz", "008_SE1/1_MR.nii.gz"]


def test_what_fails_is_named_and_the_rest_is_written(nasoseg, tmp_path):
    series(tmp_path / "in/1")
    series(tmp_path / "in/2", number=2)
    (tmp_path / "in/2/IM00001").write_bytes((tmp_path / "in/2/IM00001").read_bytes()[:-50])
    write(tmp_path / "in/stray", series(tmp_path / "elsewhere", study="2")[0])

    outcome = nasoseg("convert", tmp_path / "in", "-o", tmp_path / "out")

    assert (outcome.status, names_in(tmp_path / "out")) == (1, ["1_MR.nii.gz"])
    stray, damaged = outcome.err.splitlines()
    assert "stray: GTVp^auto was drawn on a series that is not here" in stray
    assert "IM00001: is truncated" in damaged


def test_an_empty_folder_and_an_earlier_output_are_refused(nasoseg, tmp_path):
    assert "holds no MR or CT series" in nasoseg("convert", tmp_path, "-o", tmp_path / "out").err
    series(tmp_path / "in")
    earlier = tmp_path / "1_MR.nii.gz"
    earlier.write_text("mine")
    assert "not written by nasoseg" in nasoseg("convert", tmp_path / "in", "-o", tmp_path, "--overwrite").err
    assert earlier.read_text() == "mine"
    earlier.unlink()
    assert nasoseg("convert", tmp_path / "in", "-o", tmp_path).status == 0
    assert "--overwrite" in nasoseg("convert", tmp_path / "in", "-o", tmp_path).err
    assert nasoseg("convert", tmp_path / "in", "-o", tmp_path, "--overwrite").status == 0
    assert np.array_equal(read_nifti(earlier).voxels, noise().voxels)


@pytest.mark.parametrize(
    ("case", "count", "stated_ml", "incomplete"),
    [
        ("rt-mim-oblique-mr", 2, {"GTV_Mass": 364.9, "GTV_Edema": 579.2}, 0),
        ("rt-mim-keyholes", 4, {"ROI-1": 5.93, "ROI-2": 4.41, "ROI-3": 5.39, "ROI-4": 8.29}, 4),
        ("rt-eclipse-holes", 11, {"10mm_holed_circs": 0.099}, 0),
    ],
)
def test_planning_systems_rois_agree_with_plastimatch(nasoseg, real_data, tmp_path, case, count, stated_ml, incomplete):
    outcome = nasoseg("convert", real_data / "dicom" / case, "-o", tmp_path)
    assert (outcome.status, outcome.err.count("on slices absent from")) == (0, incomplete)
    expected_files = list((real_data / "dicom-expected" / case / "rois").iterdir())
    assert len(expected_files) == len(list(tmp_path.glob("*_roi_*"))) == count
    for file in expected_files:
        (path,) = tmp_path.glob(f"*_roi_{file.name}")
        ours, expected = reorient(read_nifti(path)), reorient(read_nifti(file))
        assert np.abs(ours.grid.corners_mm - expected.grid.corners_mm).max() < 0.05
        assert dice(ours.voxels > 0, expected.voxels > 0) >= 0.99
        if volume_ml := stated_ml.get(file.name.removesuffix(".nii.gz")):
            assert ours.voxels.sum() * ours.grid.voxel_ml == pytest.approx(volume_ml, rel=0.01)
