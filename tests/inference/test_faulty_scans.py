from dataclasses import replace

import numpy as np
import pytest

from nasoseg.case import SEQUENCES, TISSUE_LEVEL
from nasoseg.discovery.cases import load_case, open_cases
from nasoseg.discovery.sources import SequenceChoice
from nasoseg.errors import UserError
from nasoseg.geometry.masks import dice
from nasoseg.geometry.resample import resample_mask
from nasoseg.inference.align import align_case
from nasoseg.inference.outline import Stopwatch
from nasoseg.inference.preprocess import working_grid, working_image
from nasoseg.inference.segment import SegmentOptions, find_tumour
from nasoseg.io.nifti import Mark, write_nifti
from nasoseg.recipe import load_recipe
from sample_data.generator import make_phantom
from tests.support.dicom_series import write_series

PHANTOM = make_phantom(1, shape=(18, 80, 68), lesion=True)
T1, T2, T1CE = (PHANTOM.scans[name] for name in SEQUENCES)
THROUGH_TUMOUR = int(np.argwhere(PHANTOM.label.voxels)[:, 0].mean())


def source_in(folder, **overrides):
    with open_cases([folder], SequenceChoice(overrides)) as (source,):
        return source


def saved(folder, **scans):
    folder.mkdir(exist_ok=True)
    for name, volume in {**PHANTOM.scans, **scans}.items():
        write_nifti(folder / f"{name}.nii", volume, mark=Mark.PHANTOM)
    return source_in(folder)


def changed(volume, where, value=0, dtype=np.int16):
    voxels = volume.voxels.astype(dtype)
    voxels[where] = value
    return replace(volume, voxels=voxels)


def first_six(volume):
    return volume.cropped((slice(0, 6), slice(0, 80), slice(0, 68)))


@pytest.mark.parametrize(
    ("scans", "codes"),
    [
        ({}, set()),
        ({"T2": first_six(T2)}, {"partial-coverage"}),
        ({"T1CE": first_six(T1CE)}, {"partial-coverage"}),
        ({"T1CE": changed(T1CE, slice(THROUGH_TUMOUR, None))}, {"partial-coverage"}),
        ({"T1CE": changed(T1CE, THROUGH_TUMOUR)}, {"blank-slice"}),
        ({"T2": changed(T2, slice(THROUGH_TUMOUR - 2, THROUGH_TUMOUR + 2))}, {"blank-slice", "partial-coverage"}),
    ],
)
def test_missing_slices_do_not_spoil_the_contour_and_are_named(tmp_path, scans, codes):
    sources = saved(tmp_path, **scans), source_in(tmp_path, **dict.fromkeys(scans, "none"))
    finding, without = (find_tumour(load_case(source), Stopwatch(), SegmentOptions()) for source in sources)
    faulty, left_out = (
        dice(resample_mask(one.outline.mask, PHANTOM.label.grid).voxels, PHANTOM.label.voxels)
        for one in (finding, without)
    )
    assert faulty > max(left_out - 0.03, 0.7)
    raised = [flag for flag in finding.flags if flag.code in ("blank-slice", "partial-coverage")]
    assert {flag.code for flag in raised} == codes
    assert all(flag.message.startswith(f"{name} ") for flag in raised for name in scans)


def test_beyond_its_reach_a_sequence_is_absent_and_not_black(tmp_path):
    case = load_case(saved(tmp_path, T2=first_six(T2)))
    image = working_image(align_case(case).volumes, working_grid(case.image.grid, load_recipe("default").grid))
    is_absent = (image.voxels[:, SEQUENCES.index("T2"), 5:-5, 5:-5] == TISSUE_LEVEL).all(axis=(1, 2))
    assert is_absent.tolist() == [False] * 6 + [True] * 12


@pytest.mark.parametrize(("padding", "dtype"), [(-2000, np.int16), (-1, np.float32), (63536, np.uint16)])
def test_padding_changes_nothing(tmp_path, padding, dtype):
    corners = np.s_[:, :8, :8]
    padded = load_case(saved(tmp_path, T2=changed(T2, corners, padding, dtype))).scans["T2"].volume
    np.testing.assert_array_equal(padded.voxels, changed(T2, corners).voxels)


def test_values_below_zero_are_not_taken_for_padding(tmp_path):
    shifted = replace(T2, voxels=T2.voxels * 9 - 1024)
    np.testing.assert_array_equal(load_case(saved(tmp_path, T2=shifted)).scans["T2"].volume.voxels, shifted.voxels)


def test_swapped_t1s_are_refused_unless_the_user_insists(tmp_path):
    assert align_case(load_case(saved(tmp_path))).flags == []
    with pytest.raises(UserError, match=r"looks enhanced .* give `t1` T1CE\.nii `t1ce` T1\.nii"):
        align_case(load_case(saved(tmp_path, T1=T1CE, T1CE=T1)))
    (flag,) = align_case(load_case(source_in(tmp_path, T1="T1.nii", T1CE="T1CE.nii"))).flags
    assert "may be swapped" in flag.message


def test_a_t1ce_without_enhancement_is_flagged(tmp_path):
    (flag,) = align_case(load_case(saved(tmp_path, T1CE=T1))).flags
    assert "no enhancement" in flag.message


def test_a_contrast_series_that_no_header_gives_away_is_not_passed_over(tmp_path):
    write_series(tmp_path, T1, "T1", number=3)
    write_series(tmp_path, T1CE, "T1", number=7, ScanOptions="FS")
    with pytest.raises(UserError, match="give `t1` 3 `t1ce` 7"):
        align_case(load_case(source_in(tmp_path)))
    assert list(align_case(load_case(source_in(tmp_path, T1="3"))).volumes) == ["T1"]
