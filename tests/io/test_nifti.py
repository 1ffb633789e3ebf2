import gzip

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from nasoseg.errors import UserError
from nasoseg.grid import Grid, Volume
from nasoseg.io.nifti import Mark, read_header, read_nifti, write_nifti

AFFINE = nib.affines.from_matvec(Rotation.from_rotvec((0.2, -0.1, 0.3)).as_matrix() * (-0.5, 0.7, 4), (10, -20, 30))
SHIFTED = nib.affines.from_matvec(AFFINE[:3, :3], (0, 0, 0))
VOXELS = np.random.default_rng(0).integers(1, 900, (12, 10, 6)).astype(np.int16)


def saved(path, voxels=VOXELS, *, sform=AFFINE, qform=AFFINE, **fields):
    image = nib.Nifti1Image(voxels, None)
    image.header.set_sform(sform)
    image.header.set_qform(qform)
    for name, value in fields.items():
        image.header[name] = value
    nib.save(image, path)
    return path


@pytest.mark.parametrize("forms", [{}, {"sform": None}, {"qform": None}])
def test_voxels_lie_where_itk_puts_them(tmp_path, forms):
    path = saved(
        tmp_path / "a.nii.gz",
        pixdim=[1, 0.5, 0.7, 4, 1, 1, 1, 1] if "qform" in forms else [-1, 0.5, 0.7, 4] * 2,
        **forms,
    )
    volume, oracle = read_nifti(path), sitk.ReadImage(path)
    np.testing.assert_array_equal(volume.voxels, sitk.GetArrayFromImage(oracle))
    expected = np.multiply(oracle.TransformIndexToPhysicalPoint((7, 3, 5)), (-1, -1, 1))
    np.testing.assert_allclose(volume.grid.to_patient((5, 3, 7)), expected, atol=1e-3)


def test_the_sform_wins_and_a_mask_copies_both_forms(tmp_path):
    source = saved(tmp_path / "头部 T2.nii", qform=SHIFTED)
    volume = read_nifti(source)
    np.testing.assert_allclose(volume.grid.to_patient((0, 0, 0)), (10, -20, 30))
    write_nifti(tmp_path / "mask.nii.gz", Volume(volume.voxels > 400, volume.grid), overlays=source)
    mask = nib.load(tmp_path / "mask.nii.gz")
    np.testing.assert_allclose(mask.get_sform(), AFFINE, atol=1e-4)
    np.testing.assert_allclose(mask.get_qform(), SHIFTED, atol=1e-4)
    np.testing.assert_array_equal(mask.dataobj, VOXELS > 400)


def test_scaling_nan_byte_order_metres_and_a_trailing_axis(tmp_path):
    voxels = VOXELS.astype(">f4")[..., None]
    voxels[0, 0, 0] = np.nan
    header = nib.Nifti1Header(endianness=">")
    header.set_data_shape(voxels.shape)
    header.set_sform(np.diag([0.001, 0.001, 0.005, 1]))
    header.set_xyzt_units("meter")
    header.set_slope_inter(2, 5)
    header["vox_offset"] = 352
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(4) + voxels.tobytes("F"))
    volume, expected = read_nifti(tmp_path / "a.nii"), VOXELS.T * 2 + 5
    expected[0, 0, 0] = 0
    np.testing.assert_array_equal(volume.voxels, expected)
    np.testing.assert_allclose(volume.grid.spacing_mm, (5, 1, 1), rtol=1e-6)


def test_the_frame_and_the_mark_are_kept(tmp_path):
    frame = "1." + "2" * 62
    write_nifti(tmp_path / "a.nii", Volume(VOXELS, Grid(VOXELS.shape, AFFINE, frame)), mark=Mark.DEMONSTRATION)
    header = read_header(tmp_path / "a.nii")
    assert (header.grid.frame, header.mark) == (frame, Mark.DEMONSTRATION)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
@pytest.mark.parametrize("kept_bytes", [0, 100, 500, -3])
def test_a_truncated_file_is_refused(tmp_path, name, kept_bytes):
    path = saved(tmp_path / name)
    path.write_bytes(path.read_bytes()[:kept_bytes])
    with pytest.raises(UserError, match=f"{name}: is truncated"):
        read_nifti(path)


def test_a_changed_byte_in_a_compressed_file_is_refused(tmp_path):
    packed = bytearray(gzip.compress(saved(tmp_path / "a.nii").read_bytes(), 0))
    packed[-100] ^= 1
    (tmp_path / "a.nii.gz").write_bytes(packed)
    with pytest.raises(UserError, match="damaged"):
        read_nifti(tmp_path / "a.nii.gz")


@pytest.mark.parametrize(
    ("shape", "affine", "cause"),
    [
        ((4096, 4096, 4096), np.diag([0.1, 0.1, 0.1, 1]), "past the limit"),
        ((100, 100, 100), np.diag([1000, 1000, 1000, 1]), "field of view"),
        ((10, 10, 10), np.diag([1, 0, 1, 1]), "no usable size"),
        ((10, 10, 10, 2), np.eye(4), "4-D"),
        ((10, 10, 10), None, "left and right are unknown"),
    ],
)
def test_an_unusable_image_is_refused_from_its_header_alone(tmp_path, shape, affine, cause):
    header = nib.Nifti1Header()
    header.set_data_shape(shape)
    header.set_sform(affine)
    header["vox_offset"] = 352
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(4))
    with pytest.raises(UserError, match=cause):
        read_nifti(tmp_path / "a.nii")


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("suffix", [".nrrd", ".nhdr", ".mha", ".mhd"])
def test_nrrd_and_metaimage_hold_what_the_nifti_does(tmp_path, suffix, compressed):
    original, path = saved(tmp_path / "a.nii"), tmp_path / f"头 T2{suffix}"
    sitk.WriteImage(sitk.ReadImage(original), path, compressed)
    volume = read_nifti(path)
    np.testing.assert_array_equal(volume.voxels, VOXELS.T)
    assert volume.grid.coincides_with(read_nifti(original).grid)
    write_nifti(tmp_path / "mask.nii.gz", volume, overlays=path)
    np.testing.assert_allclose(nib.load(tmp_path / "mask.nii.gz").affine, AFFINE, atol=1e-4)


def nrrd(path, fields, content=b"", sizes="3 4 5", space="space: RAS\nspace directions: (1,0,0) (0,2,0) (0,0,3)"):
    header = f"NRRD0004\ntype: uchar\ndimension: {len(sizes.split())}\nsizes: {sizes}\n{space}\nencoding: raw\n"
    path.write_bytes(f"{header}{fields}\n".encode() + content)
    return path


def test_the_layers_and_segments_of_a_slicer_segmentation(tmp_path):
    layers = np.random.default_rng(0).integers(0, 3, (5, 4, 3, 2), np.uint8)
    fields = "kinds: list domain domain domain\nspace origin: (1,2,3)\n" + "".join(
        f"Segment{number}_Name:={name}\nSegment{number}_LabelValue:=2\nSegment{number}_Layer:={number}\n"
        for number, name in enumerate(["node", "肿瘤"])
    )
    space = "space: right-anterior-superior\nspace directions: none (1,0,0) (0,2,0) (0,0,3)"
    path = nrrd(tmp_path / "a.seg.nrrd", fields, layers.tobytes(), "2 3 4 5", space)
    assert [(one.name, one.value, one.layer) for one in read_header(path).segments] == [("node", 2, 0), ("肿瘤", 2, 1)]
    volume = read_nifti(path, 1)
    np.testing.assert_array_equal(volume.voxels, layers[..., 1])
    np.testing.assert_allclose(volume.grid.to_patient((1, 1, 1)), (2, 4, 6))
    with pytest.raises(UserError, match="overlap"):
        read_nifti(path)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"sizes": "900 900 900"}, "past the limit"),
        ({"space": "spacings: 1 1 1"}, "left and right are unknown"),
        ({"fields": "data file: lost.raw\n"}, "lost.raw, which is not beside it"),
        ({}, "truncated"),
    ],
)
def test_an_unusable_nrrd_is_refused_with_the_cause(tmp_path, options, cause):
    with pytest.raises(UserError, match=cause):
        read_nifti(nrrd(tmp_path / "a.nrrd", **{"fields": "", **options}))


@pytest.mark.parametrize("name", ["a.nrrd", "a.mha"])
def test_a_changed_byte_in_compressed_itk_voxels_is_refused(tmp_path, name):
    sitk.WriteImage(sitk.GetImageFromArray(VOXELS), tmp_path / name, True)
    content = bytearray((tmp_path / name).read_bytes())
    content[-300] ^= 1
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match="damaged"):
        read_nifti(tmp_path / name)


@pytest.mark.parametrize(("real", "renamed"), [("a.nii", "b.nii.gz"), ("a.nii.gz", "b.nii")])
def test_the_content_says_whether_a_file_is_compressed(tmp_path, real, renamed):
    path = saved(tmp_path / real).rename(tmp_path / renamed)
    np.testing.assert_array_equal(read_nifti(path).voxels, VOXELS.T)
