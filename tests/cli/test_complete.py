import json
import re

import nibabel as nib
import numpy as np
import pytest

from nasoseg.geometry.masks import depth_between_slices, dice
from nasoseg.grid import Grid, Volume
from nasoseg.io.dicom.folder import discover
from nasoseg.io.dicom.rois import Algorithm
from nasoseg.io.nifti import read_nifti, write_nifti
from tests.support.dicom_series import make_grid, write_series
from tests.support.orientations import ORIENTATIONS, in_ras
from tests.support.structure_files import read_back, write

SHAPE, DRAWN, UNDRAWN = (11, 44, 52), [2, 5, 8], [3, 4, 6, 7]
GRID = Grid(SHAPE, np.array([[0, 0, 0.8, -20], [0, 0.9, 0, 7], [4, 0, 0, -18], [0, 0, 0, 1]]))
K, J, I = np.indices(SHAPE)  # noqa: E741
# It swerves between the drawn slices, so that their shapes alone cannot find it.
TRUTH = np.hypot(J - 20, I - 24 - 5 * np.isin(K, UNDRAWN)) < np.array([0, 0, 4, 8, 10, 11, 10, 8, 4, 0, 0])[K]
SCAN = np.random.default_rng(0).normal(100 + 90 * TRUTH, 8).astype(np.int16) * (J > 1)


def only(slices, mask=TRUTH):
    return mask & np.isin(K, slices)


@pytest.fixture
def complete(nasoseg, tmp_path):
    """Run it on tmp_path/case, with a mask or with a file."""
    (tmp_path / "case").mkdir()
    write_nifti(tmp_path / "case/T2.nii.gz", Volume(SCAN, GRID))

    def run(drawn, *options, grid=GRID):
        if isinstance(drawn, np.ndarray):
            write_nifti(tmp_path / "drawn.nii.gz", Volume(drawn.astype(np.uint8), grid))
            drawn = tmp_path / "drawn.nii.gz"
        return nasoseg("complete", tmp_path / "case", "--drawn", drawn, "-o", tmp_path / "out", *options)

    return run


def mask_in(tmp_path):
    return read_nifti(tmp_path / "out/case/mask.nii.gz").voxels > 0


def result_in(tmp_path):
    return json.loads((tmp_path / "out/case/result.json").read_text())


def test_it_follows_the_image_where_shapes_cannot(complete, tmp_path):
    outcome, shapes = complete(only(DRAWN)), depth_between_slices(Volume(only(DRAWN), GRID), rounded=True) > 0
    mask, result = mask_in(tmp_path), result_in(tmp_path)
    assert (outcome.status, outcome.err) == (0, "")
    assert dice(shapes[UNDRAWN], TRUTH[UNDRAWN]) < 0.7 < 0.9 < dice(mask[UNDRAWN], TRUTH[UNDRAWN])
    np.testing.assert_array_equal(np.delete(mask, UNDRAWN, 0), np.delete(TRUTH, UNDRAWN, 0))
    assert result["volume_ml"] == pytest.approx(mask.sum() * GRID.voxel_ml, abs=1e-3)
    assert result["model"] is None
    assert result["flags"][0]["message"] in outcome.out
    assert all((tmp_path / "out" / name).exists() for name in ("case/preview.png", "summary.csv", "index.html"))


def test_one_slice_and_the_numbers_of_the_ends_are_enough(complete, tmp_path):
    assert complete(only([5]), "--first", 3, "--last", 9).status == 0
    mask = mask_in(tmp_path)
    np.testing.assert_array_equal(mask[[0, 1, 5, 9, 10]], TRUTH[[0, 1, 5, 9, 10]])
    assert dice(np.delete(mask, 5, 0), np.delete(TRUTH, 5, 0)) > 0.85


@pytest.mark.parametrize(("first", "last"), [(7, 9), (3, 5), (3, 12)])
def test_ends_that_leave_out_the_drawing_or_the_scan_are_refused(complete, first, last):
    outcome = complete(only([5]), "--first", first, "--last", last)
    assert outcome.status == 1 and "is drawn on slice 6 of 11" in outcome.err


@pytest.mark.parametrize(
    ("k", "named"), [(4, "slice 5 of 11 (k = 4, I 2.0 mm)"), (6, "slice 7 of 11 (k = 6, S 6.0 mm)")]
)
def test_the_slice_in_most_doubt_is_named_by_index_and_position(complete, tmp_path, k, named):
    scan = np.where(k == K, np.random.default_rng(1).normal(145, 8, SHAPE), SCAN)
    write_nifti(tmp_path / "case/T2.nii.gz", Volume(scan.astype(np.int16), GRID))
    assert named in complete(only(DRAWN)).out


def test_specks_holes_and_second_parts_stay_as_drawn(complete, tmp_path):
    drawn = only(DRAWN)
    drawn[5, 20, 24], drawn[2, 40, 50], drawn[8, 0, 0] = False, True, True
    complete(drawn)
    np.testing.assert_array_equal(mask_in(tmp_path)[DRAWN], drawn[DRAWN])


def test_two_single_pixels_are_too_few_to_learn_from_but_are_kept(complete, tmp_path):
    drawn = only([2, 8], (J == 20) & (I == 24))
    assert complete(drawn).status == 0
    np.testing.assert_array_equal(mask_in(tmp_path)[[2, 8]], drawn[[2, 8]])


def test_a_tumour_that_goes_on_past_the_drawing_is_flagged(complete, tmp_path):
    assert "stops as drawn on slice 6 of 11" in complete(only([2, 5])).err
    assert not mask_in(tmp_path)[6:].any()


def test_the_way_the_scan_is_stored_changes_nothing(complete, tmp_path):
    first, files = complete(only(DRAWN)), [tmp_path / "case/T2.nii.gz", tmp_path / "drawn.nii.gz"]
    expected, _ = in_ras(tmp_path / "out/case/mask.nii.gz")
    images = [nib.Nifti1Image(*in_ras(path)) for path in files]
    for number in range(3, 48, 7):
        for path, image, turn in zip(files, images, (number, 47 - number), strict=True):
            nib.save(image.as_reoriented(ORIENTATIONS[turn]), path)
        outcome = complete(files[1], "--overwrite")
        np.testing.assert_array_equal(in_ras(tmp_path / "out/case/mask.nii.gz")[0], expected)
        counted, axis, index, position = re.search(r"(slice .*) \(([ijk]) = (\d+), (.*) mm", outcome.out).groups()
        affine = nib.load(files[0]).affine
        height_mm = affine[2, "ijk".index(axis)] * int(index) + affine[2, 3]
        assert counted in first.out
        assert position == f"{'S' if height_mm > 0 else 'I'} {abs(height_mm):.1f}"


def test_slices_may_be_drawn_across_the_acquired_ones(complete, tmp_path):
    rows = [10, 16, 23, 30]
    assert "(j = " in complete(TRUTH & np.isin(J, rows)).out
    np.testing.assert_array_equal(mask_in(tmp_path)[:, rows], TRUTH[:, rows])
    assert dice(mask_in(tmp_path), TRUTH) > 0.85


def test_a_cropped_mask_with_several_labels(complete, tmp_path):
    box = (slice(2, 9), slice(4, 40), slice(7, 45))
    labels = (2 * only(DRAWN) + (K == 3) * (I == 9))[box]
    assert "--label" in complete(labels, grid=GRID.cropped(box)).err
    assert complete(labels, "--label", 2, grid=GRID.cropped(box)).status == 0
    np.testing.assert_array_equal(mask_in(tmp_path)[DRAWN], TRUTH[DRAWN])


def test_the_sequence_drawn_on_becomes_the_reference(complete, tmp_path):
    shifted = Grid(SHAPE, GRID.affine + np.outer([0.3, 0, 1, 0], [0, 0, 0, 1]))
    write_nifti(tmp_path / "case/T1CE.nii.gz", Volume(SCAN, shifted))
    assert "leave out --reference" in complete(only(DRAWN), "--reference", "T1CE").err
    assert complete(only(DRAWN)).status == 0
    assert result_in(tmp_path)["reference"] == "T2"
    np.testing.assert_array_equal(mask_in(tmp_path)[DRAWN], TRUTH[DRAWN])


def test_from_rtstruct_to_rtstruct(complete, tmp_path):
    (tmp_path / "case/T2.nii.gz").unlink()
    write_series(tmp_path / "case", Volume(SCAN, make_grid(shape=SHAPE)))
    (stack,) = discover(tmp_path / "case").stacks
    write(tmp_path / "case/drawn.dcm", stack, Volume(only(DRAWN), stack.grid), "Started", algorithm=Algorithm.MANUAL)
    assert "--roi" in complete(tmp_path / "case/drawn.dcm").err
    assert complete(tmp_path / "case/drawn.dcm", "--roi", "started").status == 0
    mask = read_back(tmp_path / "out/case/rtstruct.dcm", [stack]).voxels
    np.testing.assert_array_equal(mask[DRAWN], TRUTH[DRAWN])
    assert dice(mask[UNDRAWN], TRUTH[UNDRAWN]) > 0.85


@pytest.mark.parametrize(
    ("drawn", "shift_mm", "cause"),
    [
        (only([]), 0, "is empty"),
        (only([5]), 0, "one drawn slice"),
        (TRUTH, 0, "no undrawn slice"),
        (only(DRAWN), 2, "not on the voxels"),
        (only(DRAWN), 16, "reaches outside"),
    ],
)
def test_an_unusable_drawing_gets_one_sentence(complete, tmp_path, drawn, shift_mm, cause):
    outcome = complete(drawn, grid=Grid(SHAPE, GRID.affine + np.outer([0, 0, shift_mm, 0], [0, 0, 0, 1])))
    assert outcome.status == 1
    assert re.fullmatch(f".*drawn.nii.gz: .*{cause}.*\n", outcome.err)
    assert not (tmp_path / "out").exists()


def test_a_drawing_named_like_a_sequence_is_not_read_as_a_scan(complete, tmp_path):
    write_nifti(drawn := tmp_path / "case/T1CE_drawn.nii.gz", Volume(only(DRAWN).astype(np.uint8), GRID))
    assert "is taken for the T1CE scan" in complete(drawn).err


def test_an_edited_mask_is_not_replaced_unasked(complete, tmp_path):
    complete(only(DRAWN))
    write_nifti(edited := tmp_path / "out/case/mask.nii.gz", Volume(only([2, 8]).astype(np.uint8), GRID))
    assert "--overwrite" in complete(only(DRAWN)).err
    assert "is also an input" in complete(edited, "--overwrite").err
    np.testing.assert_array_equal(mask_in(tmp_path), only([2, 8]))
