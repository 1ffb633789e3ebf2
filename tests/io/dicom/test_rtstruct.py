from dataclasses import replace

import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nasoseg import DISCLAIMER
from nasoseg.errors import UserError
from nasoseg.geometry.resample import resample_mask
from nasoseg.grid import Volume
from nasoseg.inference.segmentation import Flag
from nasoseg.io.dicom import rtstruct
from nasoseg.io.dicom.folder import discover
from nasoseg.io.dicom.rois import list_rois
from nasoseg.io.nifti import read_nifti, write_nifti
from nasoseg.outputs.structure_set import NamedMask, tightly_cropped, write_structures
from tests.support.dicom_series import make_grid, noise, save, slice_datasets
from tests.support.polygons import judged, planes
from tests.support.structure_files import (
    dciodvfy_errors,
    edited,
    figure,
    only_stack,
    read_back,
    run_judge,
    same_points,
    series,
    two_echoes_in_one_file,
    write,
)

OBLIQUE = make_grid((5, 12, 10), (4.4, 0.43, 0.7), rotation_deg=(12, -7, 21), centre_mm=(-30, 55, 812))


def check_round_trip(folder, mask):
    """By our reader, and by point-in-polygon from the files' own headers."""
    stack, images = series(folder / "series", mask.grid)
    path = write(folder / "rt.dcm", stack, mask, "GTV")
    assert np.array_equal(judged(path, "GTV", images), mask.voxels)
    assert same_points(read_back(path, [stack]), mask)


def check_plastimatch(folder, mask):
    write_nifti(folder / "fixed.nii", mask)
    options = ("--fixed", folder / "fixed.nii", "--xor-contours", "--prefix-format", "nii")
    run_judge("plastimatch", "convert", "--input", folder / "rt.dcm", *options, "--output-prefix", folder / "out")
    differing = np.count_nonzero(read_nifti(folder / "out/GTV.nii").voxels.astype(bool) != mask.voxels)
    assert differing <= len(list_rois(folder / "rt.dcm")[0].contours)


@st.composite
def oblique_masks(draw):
    shape = (draw(st.integers(2, 4)), draw(st.integers(7, 16)), draw(st.integers(7, 16)))
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    spacing_mm, rotation_deg = random.uniform((1, 0.3, 0.3), (6, 2, 2)), random.uniform(-180, 180, 3)
    grid = make_grid(shape, spacing_mm, rotation_deg=rotation_deg, centre_mm=random.uniform(-300, 300, 3))
    return Volume(np.array([draw(planes(shape[1:])) for _ in range(shape[0])]), grid)


@settings(max_examples=30)
@given(oblique_masks())
def test_random_masks_on_oblique_grids_come_back_exactly(tmp_path_factory, mask):
    check_round_trip(tmp_path_factory.mktemp("case"), mask)


@settings(max_examples=8)
@given(oblique_masks())
def test_plastimatch_agrees_on_random_masks(tmp_path_factory, mask):
    folder = tmp_path_factory.mktemp("case")
    write(folder / "rt.dcm", series(folder / "series", mask.grid)[0], mask, "GTV")
    check_plastimatch(folder, mask)


@pytest.mark.parametrize("number", range(10))
def test_real_contours_come_back_exactly(real_data, tmp_path, number):
    labels = tightly_cropped(read_nifti(sorted((real_data / "masks").glob("*.nii.gz"))[number]))
    mask = Volume(labels.voxels > 0, labels.grid)
    check_round_trip(tmp_path, mask)
    check_plastimatch(tmp_path, mask)


def flipped(grid, *axes):
    affine = grid.affine.copy()
    affine[:3, axes] *= -1
    return replace(grid, affine=affine)


@pytest.mark.parametrize(
    "grid",
    [
        pytest.param(make_grid((4, 9, 23)), id="non-square"),
        pytest.param(make_grid(spacing_mm=(3, 0.4, 1.3)), id="unequal pixel spacing"),
        pytest.param(make_grid(rotation_deg=(0, 180, 0)), id="feet first"),
        pytest.param(make_grid(rotation_deg=(0, 0, 180)), id="prone"),
        pytest.param(make_grid(rotation_deg=(0, 0, 90)), id="decubitus"),
        pytest.param(make_grid(plane="sagittal"), id="sagittal"),
        pytest.param(make_grid(plane="coronal"), id="coronal"),
        pytest.param(flipped(OBLIQUE, 0), id="oblique, stored against the normal"),
    ],
)
def test_any_layout_of_a_series_gives_back_the_mask(tmp_path, grid):
    check_round_trip(tmp_path, figure(grid))


def test_slice_location_and_instance_number_are_not_trusted(tmp_path):
    images = slice_datasets(noise(OBLIQUE))
    for number, image in enumerate(images):
        image.SliceLocation, image.InstanceNumber = round(-image.ImagePositionPatient[2], 3), 9 - number
    save(tmp_path / "series", images)
    path = write(tmp_path / "rt.dcm", only_stack(tmp_path / "series"), figure(OBLIQUE), "GTV")
    assert np.array_equal(judged(path, "GTV", images), figure(OBLIQUE).voxels)


@pytest.mark.parametrize("shear_px", [0, 1], ids=["uneven", "uneven and tilted"])
def test_contours_lie_on_the_true_planes_of_an_irregular_stack(tmp_path, shear_px):
    grid = make_grid((7, 20, 12), (2, 1, 1))
    grid.affine[:3, 0] += shear_px * grid.affine[:3, 1]
    kept = [0, 1, 2, 4, 5, 6]
    images = [slice_datasets(noise(grid))[index] for index in kept]
    save(tmp_path / "series", images)
    stack, mask = only_stack(tmp_path / "series"), figure(grid)
    mask.voxels[2] = mask.voxels[3] = mask.voxels[4] = mask.voxels[1]
    assert not stack.is_regular

    path = write(tmp_path / "rt.dcm", stack, resample_mask(mask, stack.grid), "GTV")

    assert np.array_equal(judged(path, "GTV", images), mask.voxels[kept])
    back = read_back(path, [stack])
    assert np.array_equal(resample_mask(back, grid).voxels[kept], mask.voxels[kept])


def test_the_file_references_its_series_and_says_what_it_is(tmp_path):
    stack, images = series(tmp_path / "series", OBLIQUE)
    path = write(tmp_path / "rt.dcm", stack)
    written, source = pydicom.dcmread(path), images[0]

    for keyword in ("PatientName", "PatientID", "PatientBirthDate", "StudyInstanceUID", "FrameOfReferenceUID"):
        assert written[keyword].value == source[keyword].value
    (frame,) = written.ReferencedFrameOfReferenceSequence
    (referenced,) = frame.RTReferencedStudySequence[0].RTReferencedSeriesSequence
    assert referenced.SeriesInstanceUID == source.SeriesInstanceUID != written.SeriesInstanceUID
    listed = {image.ReferencedSOPInstanceUID for image in referenced.ContourImageSequence}
    assert listed == {image.SOPInstanceUID for image in images}
    (roi,) = written.StructureSetROISequence
    assert roi.ReferencedFrameOfReferenceUID == frame.FrameOfReferenceUID == source.FrameOfReferenceUID
    assert (roi.ROIName, roi.ROIGenerationAlgorithm) == ("GTVp^auto", "AUTOMATIC")
    assert (written.ApprovalStatus, written.StructureSetDescription) == ("UNAPPROVED", DISCLAIMER)
    assert written.RTROIObservationsSequence[0].RTROIInterpretedType == "GTV"
    assert written.file_meta.TransferSyntaxUID == pydicom.uid.ImplicitVRLittleEndian
    assert dciodvfy_errors(path) == []


@pytest.mark.parametrize("file_format", ["rtstruct", "seg"])
def test_each_contour_references_its_frame_of_a_multi_frame_file(tmp_path, file_format):
    stacks = two_echoes_in_one_file(tmp_path / "series", OBLIQUE)
    path = write(tmp_path / "out.dcm", stacks[1], figure(OBLIQUE), file_format=file_format)
    assert {frame for _, frame in list_rois(path)[0].images} == {4, 6, 10}
    assert read_back(path, stacks).grid is stacks[1].grid
    assert same_points(read_back(path, stacks), figure(OBLIQUE))
    assert dciodvfy_errors(path) == []


@pytest.mark.parametrize("file_format", ["rtstruct", "seg"])
def test_a_source_stripped_by_an_anonymiser_still_gives_a_valid_file(tmp_path, file_format):
    removed = "PatientName PatientID PatientBirthDate PatientSex StudyDate StudyTime StudyID AccessionNumber"
    removed += " ReferringPhysicianName SliceThickness SpecificCharacterSet StudyInstanceUID FrameOfReferenceUID"
    stack, _ = series(tmp_path / "series", **dict.fromkeys(removed.split()))
    path = tmp_path / "out.dcm"
    exported = write_structures(path, [NamedMask("GTV", figure(stack.grid))], stack, file_format=file_format)
    assert "no FrameOfReferenceUID" in exported.notes[0]
    assert same_points(read_back(path, [stack]), figure(stack.grid))
    assert dciodvfy_errors(path) == []


@pytest.mark.parametrize("file_format", ["rtstruct", "seg"])
@pytest.mark.parametrize(
    ("declared", "patient", "name", "expected"),
    [
        ("GB18030", "张^三", "鼻咽肿瘤", "GB18030"),
        ("ISO_IR 192", "张^三", "GTV", "ISO_IR 192"),
        ("ISO_IR 100", "Müller^Zoë", "Tumör", "ISO_IR 100"),
        ("ISO_IR 100", "Müller^Zoë", "鼻咽肿瘤", "ISO_IR 192"),
        (["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎", "GTV", ["", "ISO 2022 IR 87"]),
        (["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎", "Tumör", "ISO_IR 192"),
        ("ISO 2022 IR 100", "Müller^Zoë", "GTV", "ISO 2022 IR 100"),
        (None, "Plain^Name", "Tumör", "ISO_IR 192"),
    ],
)
def test_names_keep_their_spelling(tmp_path, file_format, declared, patient, name, expected):
    stack, _ = series(tmp_path / "series", SpecificCharacterSet=declared, PatientName=patient)
    path = write(tmp_path / "out.dcm", stack, name=name, file_format=file_format)
    written = pydicom.dcmread(path)
    assert (written.SpecificCharacterSet, str(written.PatientName)) == (expected, patient)
    assert list_rois(path)[0].name == name


def test_a_name_in_an_undeclared_character_set_keeps_its_bytes(tmp_path):
    raw = "张^三".encode("gb18030") + b" "
    stack, _ = series(tmp_path / "series", SpecificCharacterSet=None, PatientName=raw)
    assert pydicom.dcmread(write(tmp_path / "rt.dcm", stack)).get_item("PatientName").value == raw


@pytest.mark.parametrize("file_format", ["rtstruct", "seg"])
@pytest.mark.parametrize(
    ("declared", "codec", "expected"),
    [("ISO_IR 100", "gbk", "GB18030"), (None, "gbk", "GB18030"), ("ISO_IR 100", "utf-8", "ISO_IR 192")],
)
def test_a_misdeclared_name_keeps_its_bytes_beside_a_chinese_roi(tmp_path, file_format, declared, codec, expected):
    raw = "王^玥喆".encode(codec)
    stack, _ = series(tmp_path / "series", SpecificCharacterSet=declared, PatientName=raw)
    paths = [write(tmp_path / "out.dcm", stack, name="鼻咽", file_format=file_format)]
    paths.append(write(tmp_path / "both.dcm", stack, name="鼻咽", add_to=write(tmp_path / "theirs.dcm", stack)))
    for written in map(pydicom.dcmread, paths):
        assert (written.get_item("PatientName").value.strip(), written.SpecificCharacterSet) == (raw, expected)
        assert list_rois(written.filename)[-1].name == "鼻咽"


@pytest.mark.parametrize("file_format", ["rtstruct", "seg"])
def test_invalid_values_of_the_source_are_respelled_or_emptied(tmp_path, file_format):
    flawed = {
        "PatientBirthDate": ("***", ""),
        "StudyDate": ("2020-02-29", "20200229"),
        "StudyTime": ("12:30:59", "123059"),
        "PatientSex": ("female", "F"),
        "AccessionNumber": ("a" * 32, ""),
        "StudyID": ("1\\2", ""),
        "ReferringPhysicianName": ("a^b^c^d^e^f", ""),
        "StudyDescription": ("x" * 65, ""),
    }
    stack, _ = series(tmp_path / "series", **{keyword: value for keyword, (value, _) in flawed.items()})
    path = tmp_path / "out.dcm"
    notes = write_structures(path, [NamedMask("GTV", figure(stack.grid))], stack, file_format=file_format).notes
    written = pydicom.dcmread(path)
    for keyword, (_, expected) in flawed.items():
        assert (written[keyword].value or "") == expected
        assert any(keyword in note for note in notes) == (not expected)
    assert dciodvfy_errors(path) == []


def test_an_overlong_patient_id_is_kept_and_told(tmp_path):
    stack, _ = series(tmp_path / "series", PatientID="7" * 70)
    (note,) = write_structures(tmp_path / "rt.dcm", [NamedMask("GTV", figure(stack.grid))], stack).notes
    assert "PatientID" in note and pydicom.dcmread(tmp_path / "rt.dcm").PatientID == "7" * 70


def test_only_target_volumes_get_a_type_and_flags_reach_every_roi(tmp_path):
    stack, _ = series(tmp_path / "series")
    structures = [NamedMask(name, figure(stack.grid)) for name in ("GTVp", "Parotid_L", "ptv70")]
    flags = [Flag(code="large-shift", message="Moved by 4°. " * 100), Flag(code="low-confidence", message="Low.")]
    for file_format in ("rtstruct", "seg"):
        write_structures(tmp_path / file_format, structures, stack, file_format=file_format, flags=flags)
        assert dciodvfy_errors(tmp_path / file_format) == []
    rt, seg = (pydicom.dcmread(tmp_path / name) for name in ("rtstruct", "seg"))
    assert [item.RTROIInterpretedType for item in rt.RTROIObservationsSequence] == ["GTV", "", "PTV"]
    kinds = [item.SegmentedPropertyTypeCodeSequence[0].CodeMeaning for item in seg.SegmentSequence]
    assert kinds == ["Neoplasm", "Tissue", "Tissue"]
    assert (rt.StructureSetLabel, seg.ContentLabel) == ("CHECK nasoseg", "CHECK_NASOSEG")
    for text in (rt.StructureSetROISequence[0].ROIDescription, seg.SegmentSequence[0].SegmentDescription):
        assert text.startswith(f"CHECK: large-shift, low-confidence. {DISCLAIMER} Moved by 4 degrees.")


def test_a_set_of_another_patient_is_not_added_to(tmp_path):
    stack, _ = series(tmp_path / "series")
    with edited(theirs := write(tmp_path / "theirs.dcm", stack, name="Cord")) as original:
        original.update({"PatientID": "another", "PatientName": "Some^One", "PatientBirthDate": "19011111"})
    with pytest.raises(UserError, match="another patient"):
        write(tmp_path / "both.dcm", stack, add_to=theirs)


def test_a_contour_longer_than_64_kb_is_whole_and_valid(tmp_path):
    grid = make_grid((2, 80, 80), centre_mm=(-1000.123456789, 1000 / 3, 0))
    lattice = np.ones(grid.shape, bool)
    lattice[:, 1:-1:2, 1:-1:2] = False
    stack, _ = series(tmp_path / "series", grid)
    path = write(tmp_path / "rt.dcm", stack, Volume(lattice, grid))
    text = pydicom.dcmread(path).ROIContourSequence[0].ContourSequence[0].get_item("ContourData").value
    assert len(text) > 2**16
    assert max(map(len, text.split(b"\\"))) <= 16
    assert same_points(read_back(path, [stack]), Volume(lattice, grid))


@pytest.mark.parametrize("file_format", ["rtstruct", "seg"])
def test_an_empty_mask_gives_a_valid_file_and_says_so(tmp_path, file_format):
    stack, _ = series(tmp_path / "series")
    empty = NamedMask("GTVp^auto", Volume(np.zeros(stack.grid.shape, bool), stack.grid))
    exported = write_structures(tmp_path / "out.dcm", [empty], stack, file_format=file_format)
    assert exported.notes == ("GTVp^auto is empty, so its ROI has no contours.",)
    assert list_rois(tmp_path / "out.dcm") == ()
    assert dciodvfy_errors(tmp_path / "out.dcm") == []


def test_a_mask_of_specks_is_refused_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(rtstruct, "MAX_CONTOURS", 3)
    with pytest.raises(UserError, match="more than 3 contours"):
        write(tmp_path / "rt.dcm", series(tmp_path / "series")[0])
    assert [path.name for path in tmp_path.iterdir()] == ["series"]


def test_adding_keeps_the_clinics_rois_and_withdraws_the_approval(tmp_path):
    stack, _ = series(tmp_path / "series")
    theirs = write(tmp_path / "theirs.dcm", stack, name="Tumör")
    with edited(theirs) as original:
        original.update({"Manufacturer": "Vendor", "StructureSetLabel": "Nasopharynx 2024"})
        original.update({"ApprovalStatus": "APPROVED", "ReviewDate": "20240101", "ReviewTime": "1200"})
        original.update({"ReviewerName": "Some^One"})
        original.StructureSetROISequence[0].ROIGenerationDescription = ""
        original.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    before, ours = theirs.read_bytes(), Volume(~figure(stack.grid).voxels, stack.grid)

    path = write(tmp_path / "both.dcm", stack, ours, "鼻咽", add_to=theirs, demonstration=True)

    both = pydicom.dcmread(path)
    assert theirs.read_bytes() == before
    assert [(roi.name, roi.is_unreviewed) for roi in list_rois(path)] == [("Tumör", False), ("鼻咽", True)]
    assert same_points(read_back(path, [stack], "Tumör"), figure(stack.grid))
    assert same_points(read_back(path, [stack], "鼻咽"), ours)
    assert (both.ApprovalStatus, both.get("ReviewerName")) == ("UNAPPROVED", None)
    assert both.StructureSetLabel == "DEMO Nasopharynx"
    assert both.PredecessorStructureSetSequence[0].ReferencedSOPInstanceUID == original.SOPInstanceUID
    assert both.SOPInstanceUID != original.SOPInstanceUID
    assert dciodvfy_errors(path) == []


@pytest.mark.parametrize("case", ["rt-eclipse-holes", "rt-mim-keyholes"])
def test_adding_to_a_planning_systems_set_changes_none_of_its_contours(real_data, tmp_path, case):
    folder = discover(real_data / "dicom" / case)
    (stack,), (theirs,) = folder.stacks, folder.structure_sets
    voxels = np.zeros(stack.grid.shape, bool)
    voxels[1, 20:30, 25:40] = True
    path = write(tmp_path / "both.dcm", stack, Volume(voxels, stack.grid), add_to=theirs)
    assert list(pydicom.dcmread(path).ROIContourSequence)[:-1] == list(pydicom.dcmread(theirs).ROIContourSequence)
    assert len({item.ROINumber for item in pydicom.dcmread(path).StructureSetROISequence}) == len(list_rois(theirs)) + 1
    assert np.array_equal(read_back(path, [stack], "GTVp^auto").voxels, voxels)
    assert set(dciodvfy_errors(path)) <= set(dciodvfy_errors(theirs))


def test_adding_refuses_a_taken_name_and_a_set_of_other_images(tmp_path):
    stack, _ = series(tmp_path / "series")
    theirs = write(tmp_path / "theirs.dcm", stack, name="GTVp")
    with pytest.raises(UserError, match="already has a ROI called gtvP"):
        write(tmp_path / "both.dcm", stack, name="gtvP", add_to=theirs)
    other_frame, _ = series(tmp_path / "other frame", study="2")
    other_planes, _ = series(tmp_path / "other planes", make_grid(plane="coronal"), number=2)
    for other in (other_frame, other_planes):
        with pytest.raises(UserError, match="was not drawn on"):
            write(tmp_path / "both.dcm", other, add_to=theirs)
