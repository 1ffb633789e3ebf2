import shutil
import subprocess

import nibabel as nib
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from scipy.ndimage import map_coordinates

from nasoseg.errors import UserError
from nasoseg.grid import Volume
from nasoseg.io.dicom.folder import discover
from nasoseg.io.dicom.pixels import read_stack
from tests.support.dicom_series import LPS, make_grid, noise, save, slice_datasets, write_series


def read(folder):
    (stack,) = discover(folder).stacks
    return read_stack(stack)


def lies_like(volume, voxels, affine):
    """Whether `volume` has each of `voxels` at the place that `affine` gives it."""
    indices = np.indices(voxels.shape).reshape(3, -1).T[:: 1 + voxels.size // 50_000 * 2]
    own = volume.grid.to_index(nib.affines.apply_affine(affine, indices))
    nearest = own.round().astype(int)
    return (
        volume.voxels.size == voxels.size
        and np.abs((own - nearest) * volume.grid.spacing_mm).max() < 0.01
        and nearest.min() >= 0
        and np.allclose(volume.voxels[tuple(nearest.T)], voxels[tuple(indices.T)], rtol=1e-4, atol=1e-4)
    )


def test_real_folders_give_the_expected_voxels_at_the_expected_places(real_data):
    folders = sorted({path.parent for path in real_data.glob("dicom-expected/*/image*.nii.gz")})
    assert len(folders) >= 14
    for folder in folders:
        volumes = [read_stack(stack) for stack in discover(real_data / "dicom" / folder.name).stacks]
        images = [nib.load(path) for path in folder.glob("image*.nii.gz")]
        assert len(volumes) == len(images), folder.name
        for image in images:
            voxels = np.asarray(image.dataobj)
            assert sum(lies_like(volume, voxels, image.affine) for volume in volumes) == 1, folder.name


def test_a_real_tilted_uneven_ct_is_resampled_to_its_true_positions(real_data):
    volume = read(real_data / "dicom/tilted-uneven-ct")
    for path in (real_data / "dicom/tilted-uneven-ct").iterdir():
        dataset = pydicom.dcmread(path)
        origin_mm = np.array(dataset.ImagePositionPatient) * LPS
        index = round(volume.grid.to_index(origin_mm)[0])
        rows, columns = np.mgrid[20:490:3, 20:490:3].reshape(2, -1)
        offsets_mm = volume.grid.to_patient(np.column_stack([np.full_like(rows, index), rows, columns])) - origin_mm
        along_row, along_column = np.reshape(dataset.ImageOrientationPatient, (2, 3)) * LPS
        assert np.abs(offsets_mm @ np.cross(along_row, along_column)).max() < 0.001
        pixels = [offsets_mm @ along_column / dataset.PixelSpacing[0], offsets_mm @ along_row / dataset.PixelSpacing[1]]
        expected = map_coordinates(dataset.pixel_array + float(dataset.RescaleIntercept), pixels, order=1)
        assert np.abs(volume.voxels[index, rows, columns] - expected).max() < 1


@given(
    plane=st.sampled_from(["axial", "coronal", "sagittal"]),
    # Half turns are feet-first and prone.
    rotation_deg=st.tuples(*[st.sampled_from([0, 180, 12.5, -31, 90])] * 3),
    spacing_mm=st.tuples(st.floats(0.5, 7), st.floats(0.3, 2), st.floats(0.3, 2)),
    order=st.permutations(range(4)),
    is_left_handed=st.booleans(),
)
def test_any_geometry_is_read_in_place(tmp_path_factory, plane, rotation_deg, spacing_mm, order, is_left_handed):
    grid = make_grid((4, 5, 7), spacing_mm, plane=plane, rotation_deg=rotation_deg, centre_mm=(9, -40, 70))
    grid.affine[:3, 0] *= -1 if is_left_handed else 1
    volume = noise(grid)
    datasets = slice_datasets(volume, SliceThickness=99)
    for index, dataset in enumerate(datasets):
        dataset.InstanceNumber, dataset.SliceLocation = order[index], -index
    folder = tmp_path_factory.mktemp("series")
    save(folder, [datasets[index] for index in order])
    assert lies_like(read(folder), volume.voxels, grid.affine)


def test_each_slice_has_its_own_scale_and_may_be_signed(tmp_path):
    stored = noise().voxels.astype(np.int16) - 500
    datasets = slice_datasets(Volume(stored, make_grid()))
    for index, dataset in enumerate(datasets):
        dataset.RescaleSlope, dataset.RescaleIntercept = index + 0.5, -index
    save(tmp_path, datasets)
    index = np.arange(6)[:, None, None]
    assert np.array_equal(read(tmp_path).voxels, stored * (index + 0.5) - index)


def test_monochrome1_is_turned_so_that_signal_is_bright(tmp_path):
    volume = noise()
    volume.voxels[0, 0, 0] = 0
    write_series(tmp_path, Volume(4095 - volume.voxels, volume.grid), PhotometricInterpretation="MONOCHROME1")
    assert np.array_equal(read(tmp_path).voxels, volume.voxels)


@pytest.mark.parametrize("syntax", ["implicit", "no preamble", "big endian", "deflated"])
def test_every_plain_encoding_is_read(tmp_path, syntax):
    volume = noise()
    for index, dataset in enumerate(slice_datasets(volume)):
        dataset.file_meta.TransferSyntaxUID = {
            "big endian": uid.ExplicitVRBigEndian,
            "deflated": uid.DeflatedExplicitVRLittleEndian,
        }.get(syntax, uid.ImplicitVRLittleEndian)
        if syntax == "big endian":
            dataset.PixelData = volume.voxels[index].astype(">u2").tobytes()
        if syntax == "no preamble":
            del dataset.file_meta
            dataset.save_as(tmp_path / f"{index}", implicit_vr=True)
        else:
            dataset.save_as(tmp_path / f"{index}", enforce_file_format=True)
    assert np.array_equal(read(tmp_path).voxels, volume.voxels)


@pytest.mark.parametrize(
    ("heights_mm", "tilt", "cause"),
    [([0, 4, 12, 16], 0, "missing slice"), ([0, 3, 6, 11, 16], 0, "uneven"), ([0, 4, 8, 12], 0.3, "gantry tilt")],
)
def test_irregular_slices_are_resampled_to_their_true_positions(tmp_path, heights_mm, tilt, cause):
    def ramp(points_mm):
        return points_mm @ [10, 20, 30] + 5000

    datasets = []
    for height_mm in heights_mm:
        grid = make_grid((1, 20, 10), centre_mm=(0, tilt * height_mm, height_mm))
        datasets += slice_datasets(Volume(ramp(grid.to_patient(np.moveaxis(np.indices(grid.shape), 0, -1))), grid))
    save(tmp_path, datasets)
    (stack,) = discover(tmp_path).stacks
    assert not stack.is_regular and cause in stack.irregularity
    assert [plane.origin_mm[2] for plane in stack.planes] == heights_mm
    volume = read_stack(stack)
    expected = ramp(volume.grid.to_patient(np.moveaxis(np.indices(volume.grid.shape), 0, -1)))
    assert np.abs(volume.voxels - expected)[:, 6:-6].max() < 1


@pytest.mark.parametrize("name", ["jpeg-2000", "jpeg-lossless", "jpeg-ls", "rle", "philips-enhanced"])
def test_a_truncated_real_file_is_named(real_data, tmp_path, name):
    shutil.copytree(real_data / "dicom" / name, tmp_path / name, copy_function=shutil.copyfile)
    path = sorted((tmp_path / name).iterdir())[-1]
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(UserError, match="truncated") as error:
        read(tmp_path)
    assert error.value.where == str(path)


@pytest.mark.parametrize("start", [20, 5000])
def test_corrupt_lossless_jpeg_is_named_without_noise_or_a_crash(real_data, tmp_path, capfd, start):
    shutil.copytree(real_data / "dicom/jpeg-lossless", tmp_path / "a", copy_function=shutil.copyfile)
    path = sorted((tmp_path / "a").iterdir())[1]
    content = bytearray(path.read_bytes())
    start += content.index(b"\xff\xd8\xff")
    content[start : start + 3000] = bytes(3000)
    path.write_bytes(content)
    with pytest.raises(UserError, match="damaged") as error:
        read(tmp_path)
    assert (error.value.where, capfd.readouterr().err) == (str(path), "")


def test_a_deflated_multi_frame_file_is_read_and_a_cut_one_named(tmp_path):
    volume = noise()
    dataset, *others = slice_datasets(volume)
    dataset.PerFrameFunctionalGroupsSequence = [pydicom.Dataset() for _ in volume.voxels]
    for item, one in zip(dataset.PerFrameFunctionalGroupsSequence, [dataset, *others], strict=True):
        item.PlanePositionSequence = [pydicom.Dataset()]
        item.PlanePositionSequence[0].ImagePositionPatient = one.ImagePositionPatient
    dataset.NumberOfFrames, dataset.PixelData = len(volume.voxels), volume.voxels.tobytes()
    dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    (path,) = save(tmp_path, [dataset])
    assert np.array_equal(read(tmp_path).voxels, volume.voxels)
    path.write_bytes(path.read_bytes()[:-200])
    assert "truncated" in str(*discover(tmp_path).problems)


@pytest.mark.skipif(not shutil.which("dcmcjpeg"), reason="DCMTK is not installed")
def test_12_bit_jpeg_is_read_as_dcmtk_reads_it(tmp_path):
    (tmp_path / "plain").mkdir()
    for path in write_series(tmp_path / "jpeg", noise(make_grid((3, 16, 24))), BitsStored=12, HighBit=11):
        subprocess.run(["dcmcjpeg", "+ee", "+un", path, path], check=True)
        subprocess.run(["dcmdjpeg", path, tmp_path / "plain" / path.name], check=True)
    assert pydicom.dcmread(path).file_meta.TransferSyntaxUID == uid.JPEGExtended12Bit
    np.testing.assert_allclose(read(tmp_path / "jpeg").voxels, read(tmp_path / "plain").voxels, atol=1)
