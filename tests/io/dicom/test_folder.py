import shutil

import numpy as np
import pytest
from pydicom import uid

from nasoseg.errors import UserError
from nasoseg.io.dicom.folder import discover
from nasoseg.io.dicom.pixels import read_stack
from tests.support.dicom_series import make_grid, noise, save, slice_datasets, write_series


@pytest.mark.parametrize(
    ("keyword", "values"),
    [
        ("EchoTime", [10, 90]),
        ("DiffusionBValue", [0.0, 800.0]),
        ("TemporalPositionIdentifier", [1, 2]),
        ("AcquisitionNumber", [1, 2]),
        ("ImageType", [["ORIGINAL", "PRIMARY", "W"], ["ORIGINAL", "PRIMARY", "F"]]),
        ("ImageComments", ["only InstanceNumber", "tells these apart"]),
    ],
)
def test_a_series_of_several_volumes_is_split(tmp_path, keyword, values):
    volumes = [noise(seed=0), noise(seed=1)]
    both = (slice_datasets(volume, **{keyword: value}) for volume, value in zip(volumes, values, strict=True))
    datasets = [dataset for pair in zip(*both, strict=True) for dataset in pair]
    for number, dataset in enumerate(datasets):
        dataset.InstanceNumber = number
    save(tmp_path, datasets[::-1])
    stacks = discover(tmp_path).stacks
    assert [stack.short_name for stack in stacks] == ["1.1", "1.2"]
    assert all(np.array_equal(read_stack(s).voxels, v.voxels) for s, v in zip(stacks, volumes, strict=True))


def test_interleaved_packages_stay_one_volume(tmp_path):
    datasets = slice_datasets(noise())
    for index, dataset in enumerate(datasets):
        dataset.AcquisitionNumber, dataset.EchoTime = index % 2, 90 + index % 2
    save(tmp_path, datasets)
    assert [stack.grid.shape for stack in discover(tmp_path).stacks] == [(6, 12, 10)]


def test_two_orientations_in_one_series_are_split(tmp_path):
    write_series(tmp_path)
    write_series(tmp_path, noise(make_grid(rotation_deg=(4, 0, 0))))
    assert [(len(stack.planes), stack.is_regular) for stack in discover(tmp_path).stacks] == [(6, True)] * 2


def test_real_mixed_orientations_are_split(real_data):
    assert [len(stack.planes) for stack in discover(real_data / "dicom/mixed-orientation").stacks] == [2, 2]


def test_real_objects_without_pixels_are_listed(real_data):
    assert len(discover(real_data / "dicom/reg-eclipse").registrations) == 1
    assert len(discover(real_data / "dicom/rt-eclipse-holes").structure_sets) == 1
    assert discover(real_data / "dicom/philips-t1-tse").problems == ()


def test_copies_count_once_even_with_new_uids_or_cut_short(tmp_path):
    paths = write_series(tmp_path / "b")
    shutil.copytree(tmp_path / "b", tmp_path / "c")
    datasets = slice_datasets(noise())
    for dataset in datasets:
        dataset.SOPInstanceUID = uid.generate_uid()
    save(tmp_path / "d", datasets)
    (tmp_path / "a").write_bytes(paths[0].read_bytes()[:-100])
    (tmp_path / "b/IM00000").write_bytes(paths[0].read_bytes()[:500])
    (stack,) = discover(tmp_path).stacks
    assert np.array_equal(read_stack(stack).voxels, noise().voxels)


@pytest.mark.parametrize("decimals", [1, 2, 4])
def test_rounding_jitter_is_accepted(tmp_path, decimals):
    grid = make_grid((30, 8, 8), (4.4, 1, 1), rotation_deg=(11, 3, -7))
    datasets = slice_datasets(noise(grid))
    for index, dataset in enumerate(datasets):
        dataset.ImagePositionPatient = [round(value, decimals) for value in dataset.ImagePositionPatient]
        dataset.ImageOrientationPatient = [round(value, 4 + index % 3) for value in dataset.ImageOrientationPatient]
    save(tmp_path, datasets)
    (stack,) = discover(tmp_path).stacks
    assert stack.is_regular and np.abs(stack.grid.corners_mm - grid.corners_mm).max() < 0.06


def test_a_wide_gap_is_refused(tmp_path):
    for path in write_series(tmp_path, noise(make_grid((12, 8, 8))))[4:8]:
        path.unlink()
    with pytest.raises(UserError, match="series 1: slices are missing, leaving a gap of 25 mm"):
        read_stack(discover(tmp_path).stacks[0])


@pytest.mark.parametrize(
    ("attributes", "message"),
    [({"PixelSpacing": [900, 900]}, "past the limit"), ({"ImageOrientationPatient": [0] * 6}, "orientation")],
)
def test_impossible_geometry_is_refused_from_the_header(tmp_path, attributes, message):
    write_series(tmp_path, **attributes)
    assert message in discover(tmp_path).stacks[0].fault.problem


def test_chinese_text_is_decoded(tmp_path):
    write_series(tmp_path / "张三", SpecificCharacterSet="GB18030", PatientName="张^三", SeriesDescription="鼻咽 T2")
    assert discover(tmp_path).stacks[0].description == "鼻咽 T2"


@pytest.mark.parametrize("index", [0, 2, 3])
def test_a_slice_cut_anywhere_is_named(tmp_path, index):
    path = write_series(tmp_path, noise(make_grid((4, 4, 4))), SeriesDescription="t2_tse")[index]
    content = path.read_bytes()
    for length in range(index, len(content), 11):
        path.write_bytes(content[:length])
        (stack,) = discover(tmp_path).stacks
        with pytest.raises(UserError) as error:
            read_stack(stack)
        assert error.value.where == str(path), length


@pytest.mark.parametrize("zeros", [0, 4, 16])
def test_a_slice_with_a_scrambled_or_zeroed_header_is_named(tmp_path, zeros):
    path = write_series(tmp_path)[-1]
    content = path.read_bytes()
    for start in range(0, content.index(b"\xe0\x7f\x10\x00") - 64, 7 if zeros else 29):
        damage = bytes(zeros) or np.random.default_rng(start).bytes(64)
        path.write_bytes(content[:start] + damage + content[start + len(damage) :])
        try:
            voxels = read_stack(max(discover(tmp_path).stacks, key=lambda stack: len(stack.planes))).voxels
        except UserError as error:
            assert error.where == str(path), start
        else:  # the damage missed all that matters
            assert np.array_equal(voxels, noise().voxels), start


def test_damage_in_a_folder_of_several_series_is_laid_to_its_own(tmp_path):
    paths = [write_series(tmp_path, number=number) for number in (1, 2, 3)]
    paths[2][-1].write_bytes(b"")
    assert [bool(stack.fault) for stack in discover(tmp_path).stacks] == [False, False, True]


@pytest.mark.parametrize("keyword", ["PatientID", "StudyInstanceUID", "FrameOfReferenceUID", "ImageType"])
def test_a_last_slice_that_lost_an_attribute_is_named(tmp_path, keyword):
    datasets = slice_datasets(noise())
    delattr(datasets[-1], keyword)
    path = save(tmp_path, datasets)[-1]
    assert [stack.fault.where for stack in discover(tmp_path).stacks] == [str(path)]


def test_values_padded_with_zeros_are_no_damage(tmp_path):
    write_series(tmp_path, noise(make_grid((12, 4, 4))), number=1)
    for path in write_series(tmp_path, number=2, SeriesDescription="t2 PADS"):
        path.write_bytes(path.read_bytes().replace(b"PADS", bytes(4)))
    assert [(len(stack.planes), stack.fault) for stack in discover(tmp_path).stacks] == [(12, None), (6, None)]
