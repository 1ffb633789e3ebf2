from copy import deepcopy
from pathlib import Path

import highdicom as hd
import numpy as np
import pydicom
import pytest

from nasoseg.datasets.label_dicom import choose_roi
from nasoseg.errors import UserError
from nasoseg.geometry.masks import dice
from nasoseg.grid import Volume
from nasoseg.io.dicom.folder import discover
from nasoseg.io.dicom.roi_masks import place_roi, read_roi, stack_of
from nasoseg.io.dicom.rois import Algorithm, Roi, list_rois
from nasoseg.io.nifti import Mark
from tests.support.dicom_series import make_grid
from tests.support.structure_files import edited, figure, only_stack, read_back, same_points, series, write


@pytest.fixture
def drawn(tmp_path):
    """A structure set on series 2, beside series on the same planes in its frame (1) and in another (3)."""
    series(tmp_path / "1", number=1)
    series(tmp_path / "3", number=3, study="other")
    path = write(tmp_path / "rt.dcm", series(tmp_path / "2", number=2)[0], name="GTVp", algorithm=Algorithm.MANUAL)
    return path, discover(tmp_path).stacks


def remove(path, *keywords):
    with edited(path) as dataset:
        dataset.walk(lambda holder, element: element.keyword in keywords and holder.pop(element.tag))


def change_uids(path, *keywords):
    with edited(path) as dataset:
        dataset.walk(lambda _, element: element.keyword in keywords and setattr(element, "value", "1.2.3"))


SQUARE = ((0, 0), (0, 4), (4, 4), (4, 0))
FRAMES = ("FrameOfReferenceUID", "ReferencedFrameOfReferenceUID")


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda path: None, id="whole"),
        pytest.param(lambda path: change_uids(path, *FRAMES, "SeriesInstanceUID"), id="invented frame"),
        pytest.param(lambda path: change_uids(path, "ReferencedSOPInstanceUID"), id="anonymised images"),
        pytest.param(lambda path: remove(path, "ContourImageSequence", "FrameOfReferenceUID"), id="no image list"),
        pytest.param(lambda path: remove(path, "ReferencedFrameOfReferenceSequence", *FRAMES), id="no frame"),
    ],
)
def test_a_roi_finds_its_own_series(drawn, spoil):
    path, stacks = drawn
    spoil(path)
    assert stack_of(list_rois(path)[0], stacks).series_number == 2
    assert same_points(read_back(path, stacks), figure(make_grid()))


def test_a_roi_never_lands_in_another_frame_however_well_it_fits(drawn):
    path, stacks = drawn
    with pytest.raises(UserError, match="GTVp was drawn on a series that is not here"):
        stack_of(list_rois(path)[0], stacks[2:])
    remove(path, *FRAMES)
    with pytest.raises(UserError, match="not here"):
        stack_of(list_rois(path)[0], stacks[2:])


def test_geometry_decides_only_when_nothing_is_named_and_one_frame_fits(drawn, tmp_path):
    path, stacks = drawn
    remove(path, "ReferencedFrameOfReferenceSequence", "ContourImageSequence", *FRAMES)
    (roi,) = list_rois(path)
    coronal, _ = series(tmp_path / "4", make_grid(plane="coronal"), number=4, study="third")
    assert stack_of(roi, [coronal, stacks[2]]) is stacks[2]
    with pytest.raises(UserError, match="several frames of reference"):
        stack_of(roi, stacks)


def test_contours_on_an_absent_slice_are_counted_and_not_moved(drawn, tmp_path):
    path, _ = drawn
    (tmp_path / "2/IM00006").unlink()
    filled = read_roi(list_rois(path)[0], only_stack(tmp_path / "2"))
    assert filled.absent_contours == 1
    assert np.array_equal(filled.mask.voxels, figure(make_grid()).voxels[:-1])


def test_points_and_open_contours_are_skipped_and_nested_ones_are_holes(drawn):
    path, stacks = drawn
    grid = stacks[1].grid

    def square(template, kind, low, high):
        contour = deepcopy(template)
        corners = grid.to_patient([(1, low, low), (1, low, high), (1, high, high), (1, high, low)]) * (-1, -1, 1)
        contour.ContourGeometricType, contour.ContourData = kind, corners.round(3).ravel().tolist()
        return contour

    with edited(path) as dataset:
        item = dataset.ROIContourSequence[0]
        shapes = [("CLOSED_PLANAR", 0.5, 7.5), ("CLOSED_PLANAR", 1.5, 6.5), ("CLOSEDPLANAR_XOR", 3.5, 4.5)]
        shapes += [("OPEN_PLANAR", 2.5, 8.5), ("POINT", 0.5, 3.5)]
        item.ContourSequence = [square(item.ContourSequence[0], *shape) for shape in shapes]
    expected = np.zeros(grid.shape, bool)
    expected[1, 1:8, 1:8], expected[1, 2:7, 2:7], expected[1, 4, 4] = True, False, True
    assert np.array_equal(read_back(path, stacks).voxels, expected)


@pytest.mark.parametrize("layout", ["rtstruct", "undefined lengths", "seg"])
def test_a_truncated_file_is_refused_or_has_lost_no_contour(drawn, tmp_path, layout):
    path, stacks = drawn
    if layout == "seg":
        write(path, stacks[1], file_format="seg")
    elif layout == "undefined lengths":
        with edited(path) as dataset:
            dataset.walk(lambda _, element: element.VR == "SQ" and setattr(element, "is_undefined_length", True))
    whole, cut = path.read_bytes(), tmp_path / "cut.dcm"
    for size in range(0, len(whole), 61):
        cut.write_bytes(whole[:size])
        try:
            assert all(roi.contours for roi in list_rois(cut, with_empty=True))
            assert same_points(read_back(cut, stacks), figure(make_grid()))
        except UserError as error:
            assert error.where == str(cut)


def test_a_set_without_preamble_or_meta_header_is_read(drawn):
    path, stacks = drawn
    pydicom.dcmwrite(path, pydicom.Dataset(dict(pydicom.dcmread(path).items())), implicit_vr=True)
    assert b"DICM" not in path.read_bytes()
    assert same_points(read_back(path, stacks), figure(make_grid()))


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_another_programs_seg_is_placed_by_its_coordinates(tmp_path, kind):
    stack, images = series(tmp_path / "series", make_grid(spacing_mm=(4, 0.5, 0.8), rotation_deg=(9, 4, -15)))
    mask = figure(stack.grid)
    values = mask.voxels * 0.6 + 0.2 if kind == "FRACTIONAL" else mask.voxels.astype(np.uint8)
    in_lps = np.diag([-1, -1, 1, 1]) @ stack.grid.affine
    volume = hd.Volume(values, in_lps, "PATIENT", frame_of_reference_uid=stack.grid.frame)
    code = hd.sr.CodedConcept("108369006", "SCT", "Neoplasm")
    segments = [hd.seg.SegmentDescription(1, "GTV-T", code, code, "MANUAL")]
    padded_and_turned = volume.pad(2).swap_spatial_axes(1, 2).flip_spatial(1)
    seg = hd.seg.Segmentation(images, padded_and_turned, kind, segments, hd.UID(), 2, hd.UID(), 1, *"ABCD")
    seg.save_as(tmp_path / "seg.dcm")
    assert choose_roi(list_rois(tmp_path / "seg.dcm"), None, "here").name == "GTV-T"
    assert same_points(read_back(tmp_path / "seg.dcm", [stack]), mask)


@pytest.mark.parametrize("file_format", ["rtstruct", "seg"])
@pytest.mark.parametrize(
    ("options", "mark"),
    [
        ({}, Mark.AUTOMATIC),
        ({"algorithm": Algorithm.SEMIAUTOMATIC}, Mark.AUTOMATIC),
        ({"algorithm": Algorithm.MANUAL}, None),
        ({"algorithm": Algorithm.MANUAL, "demonstration": True}, Mark.DEMONSTRATION),
    ],
)
def test_our_own_output_is_known_under_any_name(tmp_path, file_format, options, mark):
    path = write(tmp_path / "out.dcm", series(tmp_path / "series")[0], name="GTVp", file_format=file_format, **options)
    assert list_rois(path)[0].mark is mark


def test_our_output_counts_as_reviewed_once_approved_but_not_for_passing_through(tmp_path):
    path = write(tmp_path / "rt.dcm", series(tmp_path / "series")[0])
    with edited(path) as dataset:
        dataset.Manufacturer = "Vendor"
    with pytest.raises(UserError, match="only nasoseg's own unreviewed"):
        choose_roi(list_rois(path), "GTVp^auto", path)
    assert choose_roi(list_rois(path), None, path, allow_unreviewed=True).name == "GTVp^auto"
    with edited(path) as dataset:
        dataset.ApprovalStatus = "APPROVED"
    assert choose_roi(list_rois(path), None, path).name == "GTVp^auto"


def named(*names):
    return [Roi(Path("rt.dcm"), name, None, frozenset(), frozenset(), (np.eye(3),), None) for name in names]


@pytest.mark.parametrize(
    ("names", "asked", "chosen"),
    [
        (("Body", "GTV_P", "GTVn"), None, "GTV_P"),
        (("GTVnd", "gtv nx", "PGTVnx"), None, "gtv nx"),
        (("GTV", "GTV-T"), None, "GTV-T"),
        (("GTVp^auto", "GTVp"), None, "GTVp"),
        (("GTV", "CTV"), None, "GTV"),
        (("GTV_Mass", "GTV_Edema"), "gtv mass", "GTV_Mass"),
        (("GTVp", "GTV_P"), "GTV_P", "GTV_P"),
        (("鼻咽", "淋巴结"), "鼻咽", "鼻咽"),
    ],
)
def test_a_roi_is_chosen_by_name(names, asked, chosen):
    assert choose_roi(named(*names), asked, "here").name == chosen


@pytest.mark.parametrize(
    ("names", "asked", "message"),
    [
        (("GTVp", "GTVnx", "Body"), None, r"several ROIs fit the primary tumour \(GTVp, GTVnx\); choose one"),
        (("GTVn", "Body"), None, "there are GTVn, Body"),
        (("GTVp",), "CTV", "fits the name CTV"),
        (("GTVp", "GTVp"), None, "2 ROIs are called GTVp"),
        ((), None, "no ROI with a closed contour"),
    ],
)
def test_an_unclear_choice_lists_the_names(names, asked, message):
    with pytest.raises(UserError, match=message):
        choose_roi(named(*names), asked, "here")


def placed(path, stacks):
    (roi,) = list_rois(path)
    return place_roi(roi, stack_of(roi, stacks))


def ball(grid):
    indices = np.indices(grid.shape).reshape(3, -1).T
    return Volume((np.linalg.norm(grid.to_patient(indices) - (3, -2, 1), axis=1) < 9).reshape(grid.shape), grid)


@pytest.mark.parametrize("file_format", ["rtstruct", "seg"])
@pytest.mark.parametrize(
    "own", [{"rotation_deg": (9, 4, -15)}, {}, {"plane": "coronal"}], ids=["finer", "tilted", "across"]
)
def test_a_roi_on_planes_of_its_own_is_resampled(tmp_path, file_format, own):
    stack, _ = series(tmp_path / "mr", make_grid((7, 32, 32), (4, 1, 1), rotation_deg=(9, 4, -15)))
    absent, _ = series(tmp_path / "absent", make_grid((25, 50, 50), (1, 0.6, 0.6), **own), number=2)
    filled = placed(write(tmp_path / "rt.dcm", absent, ball(absent.grid), file_format=file_format), [stack])
    assert filled.is_resampled and not filled.absent_contours
    assert dice(filled.mask.voxels, ball(stack.grid).voxels) > 0.97


def test_a_gap_between_planes_of_its_own_stays_and_a_changed_step_does_not(tmp_path):
    stack, _ = series(tmp_path / "mr", make_grid((30, 12, 10), (1, 1, 1), centre_mm=(0, 0, 0.4)))
    absent, _ = series(tmp_path / "absent", make_grid((30, 12, 10), (1, 1, 1)), number=2)
    voxels = np.zeros(absent.grid.shape, bool)
    voxels[[2, 3, 4, 6, 8, 10, 20, 21], 2:6, 2:6] = True
    filled = placed(write(tmp_path / "rt.dcm", absent, Volume(voxels, absent.grid)), [stack])
    assert np.flatnonzero(filled.mask.voxels.any((1, 2))).tolist() == [*range(2, 11), 20, 21]


def test_contours_in_a_gap_of_the_series_are_absent_and_not_planes_of_their_own(drawn, tmp_path):
    path, stacks = drawn
    stacks[1].planes[2].path.unlink()
    filled = placed(path, [only_stack(tmp_path / "2")])
    assert filled.absent_contours and not filled.is_resampled


@pytest.fixture
def seg(tmp_path):
    """Its frames have 11×9 pixels, which is no whole number of bytes."""
    stack, _ = series(tmp_path / "2", make_grid((6, 11, 9)), number=2)
    return write(tmp_path / "seg.dcm", stack, file_format="seg"), stack


def test_frames_padded_to_whole_bytes_are_read_and_another_length_is_refused(seg):
    path, stack = seg
    with edited(path) as dataset:
        frames = [np.packbits(frame, bitorder="little").tobytes() for frame in dataset.pixel_array]
        dataset.PixelData = b"".join(frames)
    assert same_points(placed(path, [stack]).mask, figure(stack.grid))
    with edited(path) as dataset:
        dataset.PixelData = b"\0\0".join(frames)
    with pytest.raises(UserError, match="bytes of PixelData"):
        list_rois(path)


def test_a_fractional_seg_of_zeros_and_ones_is_read_and_a_faint_one_is_not_taken_for_empty(seg):
    path, stack = seg
    with edited(path) as dataset:
        pixels = dataset.pixel_array
        dataset.update({"SegmentationType": "FRACTIONAL", "MaximumFractionalValue": 255, "PixelData": pixels.tobytes()})
        dataset.BitsAllocated, dataset.BitsStored, dataset.HighBit = 8, 8, 7
    assert same_points(placed(path, [stack]).mask, figure(stack.grid))
    with edited(path) as dataset:
        dataset.PixelData = (pixels * 100).tobytes()
    with pytest.raises(UserError, match="nowhere reaches half"):
        placed(path, [stack])


def test_a_seg_may_name_its_images_at_the_top_level_alone(seg, tmp_path):
    path, stack = seg
    with edited(path) as dataset:
        frames = dataset.PerFrameFunctionalGroupsSequence
        dataset.SourceImageSequence = [frame.DerivationImageSequence[0].SourceImageSequence[0] for frame in frames]
    remove(path, "DerivationImageSequence", "ReferencedSeriesSequence")
    assert stack_of(list_rois(path)[0], [series(tmp_path / "1", stack.grid)[0], stack]) is stack


@pytest.mark.parametrize(("kind", "count"), [("CLOSED_PLANAR", 28), ("CLOSEDPLANAR_XOR", 24)])
def test_crossing_contours_are_joined_unless_their_type_says_otherwise(drawn, kind, count):
    path, stacks = drawn
    with edited(path) as dataset:
        item = dataset.ROIContourSequence[0]
        item.ContourSequence = [deepcopy(item.ContourSequence[0]) for _ in range(2)]
        for contour, low in zip(item.ContourSequence, (0.5, 2.5), strict=True):
            corners = stacks[1].grid.to_patient([(1, low + row, low + column) for row, column in SQUARE]) * (-1, -1, 1)
            contour.ContourGeometricType, contour.ContourData = kind, corners.round(3).ravel().tolist()
    assert read_back(path, stacks).voxels.sum() == count
