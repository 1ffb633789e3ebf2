import highdicom as hd
import numpy as np
import pytest

from nasoseg import DISCLAIMER
from nasoseg.grid import Volume
from nasoseg.io.dicom.folder import discover
from nasoseg.outputs.structure_set import NamedMask, write_structures
from tests.support.dicom_series import make_grid
from tests.support.structure_files import dciodvfy_errors, figure, read_back, run_judge, same_points, series, write


@pytest.mark.parametrize("plane", ["axial", "sagittal"])
def test_highdicom_finds_overlapping_segments_on_their_source_slices(tmp_path, plane):
    # 11×9 pixels do not fill whole bytes.
    grid = make_grid((6, 11, 9), (3, 0.5, 0.8), plane=plane, rotation_deg=(5, 170, -9))
    stack, images = series(tmp_path / "series", grid)
    first, second = figure(grid), Volume(np.roll(figure(grid).voxels, 1, axis=2), grid)
    path = tmp_path / "seg.dcm"

    structures = [NamedMask("GTVp", first), NamedMask("GTVn", second, (0, 0, 255))]
    write_structures(path, structures, stack, file_format="seg", demonstration=True)

    seg = hd.seg.segread(path)
    pixels = seg.get_pixels_by_source_instance([image.SOPInstanceUID for image in images])
    assert np.array_equal(pixels, np.stack([first.voxels, second.voxels], axis=-1))
    assert same_points(read_back(path, [stack], "GTVn"), second)
    assert hd.color.CIELabColor.from_dicom_value(seg.SegmentSequence[1].RecommendedDisplayCIELabValue).to_rgb() == (
        0,
        0,
        255,
    )
    assert (seg.ContentLabel, seg.ImageComments) == ("DEMO_NASOSEG", DISCLAIMER)
    assert seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].SpacingBetweenSlices == pytest.approx(3)
    assert dciodvfy_errors(path) == []


@pytest.mark.parametrize("file_format", ["rtstruct", "seg"])
@pytest.mark.parametrize("case", ["per-slice-slope", "philips-t1-tse", "rt-mim-oblique-mr"])
def test_real_series_give_valid_files(real_data, tmp_path, case, file_format):
    (stack,) = discover(real_data / "dicom" / case).stacks
    path = write(tmp_path / "out.dcm", stack, file_format=file_format)
    assert np.array_equal(read_back(path, [stack]).voxels, figure(stack.grid).voxels)
    of_source = run_judge("dciodvfy", stack.planes[0].path).stderr
    assert [error for error in dciodvfy_errors(path) if error not in of_source] == []
