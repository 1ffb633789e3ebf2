"""An output folder as a source: what counts as corrected, and how it joins other sources."""

import shutil
from dataclasses import replace
from functools import cache

import nibabel as nib
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

import nasoseg
from nasoseg.case import Structure
from nasoseg.grid import Volume
from nasoseg.inference.align import align_case
from nasoseg.inference.outline import Component, Outline
from nasoseg.inference.segmentation import Segmentation
from nasoseg.training.cache import read_index
from sample_data.generator import make_phantom
from sample_data.generator.cases import write_dicom_case, write_nifti_case
from tests.support.planning_ct import make_planning_ct, write_planning_ct, write_registration
from tests.support.structure_files import edited

SHAPE = (10, 64, 56)
TUMOUR, NODE = np.zeros((2, *SHAPE), bool)
TUMOUR[3:7, 24:32, 22:31] = NODE[1:3, 36:41, 12:16] = NODE[2:4, 36:40, 40:44] = True


@cache
def phantom(seed):
    whole = make_phantom(seed, shape=SHAPE, lesion=True, node=False)
    return replace(whole, scans={"T2": whole.scans["T2"]})


def patient(folder, seed=1, *, dicom=False, labelled=False, name=None):
    write_dicom_case(folder, phantom(seed), name or f"{seed:03}") if dicom else write_nifti_case(folder, phantom(seed))
    (folder / "GTVn.nii.gz").unlink(missing_ok=True)
    if not labelled:
        (folder / "label.nii.gz").unlink()
    return folder


def saved(scans, folder, rules=None, **options):
    """The result of a model that draws TUMOUR and NODE."""
    case = nasoseg.read_case(scans, rules=rules)
    grid = case.image.grid
    tumour = Volume(TUMOUR.astype(np.uint8), grid)
    kept = Component(volume_ml=ml(TUMOUR), confidence=0.9, centre_mm=(0, 0, 0))
    nodes = Structure("GTVn", Volume(NODE, grid), ml(NODE), 0.9)
    outline = Outline(tumour, tumour, kept, (), None, None, others=(nodes,))
    Segmentation(case, align_case(case), outline, None, ()).save(folder, **options)
    return folder


def ml(voxels):
    return float(voxels.sum() * phantom(1).label.grid.voxel_ml)


def without_slice(voxels, index):
    return voxels & (np.arange(len(voxels)) != index)[:, None, None]


def rewrite(path, voxels, to=None):
    """As an editor that keeps the header does, in another type of number."""
    image = nib.load(path)
    nib.save(nib.Nifti1Image(voxels.T, None, image.header, dtype=np.int16), to or path)


@pytest.fixture
def prepare(tmp_path):
    """Each case's volumes in voxels, and the report."""

    def run(*sources, **options):
        run.told = []
        folder = nasoseg.prepare(sources, tmp_path / "cache", overwrite=True, tell=run.told.append, **options)
        run.entries = read_index(folder).cases
        volumes = [{"GTVp": entry.tumour_ml, **dict(entry.others_ml)} for entry in run.entries]
        return [{name: round(one / ml(np.ones(1))) for name, one in case.items()} for case in volumes]

    return run


@pytest.fixture
def case(tmp_path):
    return saved(patient(tmp_path / "scans/p1"), tmp_path / "out/p1")


@pytest.fixture
def dicom_case(tmp_path):
    return saved(patient(tmp_path / "scans/p1", dicom=True), tmp_path / "out/p1")


AS_DRAWN = {"GTVp": TUMOUR.sum(), "GTVn": NODE.sum()}
SMALLER = without_slice(TUMOUR, 3)


def test_untouched_contours_count_only_if_accepted_however_they_were_saved_again(case, prepare):
    rewrite(case / "mask.nii.gz", TUMOUR)
    rewrite(case / "structures/GTVn.nii.gz", NODE)
    sitk.WriteImage(sitk.DICOMOrient(sitk.ReadImage(case / "mask.nii.gz"), "RSA"), case / "corrected.nrrd")
    with pytest.raises(nasoseg.UserError, match="add `accepted`"):
        prepare(case.parent)
    assert prepare(case.parent, accepted=True) == [AS_DRAWN]


def test_one_voxel_is_a_correction_and_vouches_for_no_other_structure(case, prepare):
    voxels = TUMOUR.copy()
    voxels[3, 24, 22] = False
    rewrite(case / "mask.nii.gz", voxels)
    assert prepare(case.parent) == [{"GTVp": TUMOUR.sum() - 1}]
    assert prepare(case, accepted=True) == [AS_DRAWN | {"GTVp": TUMOUR.sum() - 1}]


def test_the_original_is_known_when_every_file_was_edited_in_place(case, prepare):
    for name in ("mask.nii.gz", "structures/GTVp.nii.gz"):
        rewrite(case / name, SMALLER)
    rewrite(case / "structures/GTVn.nii.gz", without_slice(NODE, 1))
    assert prepare(case.parent) == [{"GTVp": SMALLER.sum(), "GTVn": without_slice(NODE, 1).sum()}]
    rewrite(case / "mask.nii.gz", without_slice(TUMOUR, 6))
    with pytest.raises(nasoseg.UserError, match="correct GTVp in different ways"):
        prepare(case.parent)


@pytest.mark.parametrize(
    ("file", "names", "expected"),
    [
        ("mask.nii.gz.seg.nrrd", ["Segment_1"], {"GTVp": SMALLER.sum()}),
        ("Segmentation.seg.nrrd", ["GTVp", "GTVn_L"], {"GTVp": SMALLER.sum(), "GTVn": NODE[..., :20].sum()}),
    ],
)
def test_a_slicer_segmentation_beside_the_mask(case, prepare, file, names, expected):
    image = sitk.GetImageFromArray((SMALLER + 2 * NODE * (np.arange(56) < 20) * (len(names) - 1)).astype(np.uint8))
    image.CopyInformation(sitk.ReadImage(case / "mask.nii.gz"))
    for number, name in enumerate(names):
        for key, text in (("Name", name), ("LabelValue", number + 1), ("Layer", 0)):
            image.SetMetaData(f"Segment{number}_{key}", str(text))
    sitk.WriteImage(image, case / file)
    assert prepare(case.parent) == [expected]


def test_an_edited_mask_is_a_label_anywhere_and_an_untouched_one_nowhere(case, tmp_path, prepare):
    sitk.WriteImage(sitk.ReadImage(case / "mask.nii.gz"), label := tmp_path / "scans/p1/label.nii.gz")
    with pytest.raises(nasoseg.UserError, match="own unreviewed"):
        prepare(tmp_path / "scans")
    rewrite(case / "mask.nii.gz", SMALLER, label)
    assert prepare(tmp_path / "scans") == [{"GTVp": SMALLER.sum()}]


def returned(folder, name="RS.1.2.dcm", *, cut=False, rois=("GTVp", "GTVn")):
    """As a planning system gives it back: approved, renamed, rounded, and perhaps without the tumour's first slice."""
    if name != "rtstruct.dcm":
        shutil.copy(folder / "rtstruct.dcm", folder / name)
    with edited(folder / name) as dataset:
        dataset.Manufacturer, dataset.ApprovalStatus = "Varian", "APPROVED"
        dataset.SOPInstanceUID = pydicom.uid.generate_uid()
        for roi, new in zip(dataset.StructureSetROISequence, rois, strict=True):
            roi.ROIName, roi.ROIGenerationDescription = new, ""
        for roi in dataset.ROIContourSequence:
            for contour in roi.ContourSequence:
                contour.ContourData = [round(value, 2) for value in contour.ContourData]
        if cut:
            del dataset.ROIContourSequence[0].ContourSequence[0]


def test_a_structure_set_is_judged_by_its_voxels_not_by_its_names_or_approval(dicom_case, prepare):
    returned(dicom_case)
    with pytest.raises(nasoseg.UserError, match="add `accepted`"):
        prepare(dicom_case.parent)
    (dicom_case / "RS.1.2.dcm").unlink()
    with edited(dicom_case / "rtstruct.dcm") as dataset:  # still ^auto and unapproved
        del dataset.ROIContourSequence[0].ContourSequence[0]
    assert prepare(dicom_case.parent) == [{"GTVp": SMALLER.sum()}]


def test_what_did_not_come_back_is_not_taken_for_accepted(dicom_case, prepare):
    returned(dicom_case, rois=("GTVp", "Parotid_L"))
    assert prepare(dicom_case.parent, accepted=True) == [{"GTVp": TUMOUR.sum()}]
    returned(dicom_case, cut=True, rois=("Final", "GTVn"))
    with pytest.raises(nasoseg.UserError, match=r"RS.1.2.dcm: holds no GTVp \(there are Final, GTVn\)"):
        prepare(dicom_case.parent, accepted=True)
    assert prepare(dicom_case.parent, roi="Final") == [{"GTVp": SMALLER.sum()}]
    (dicom_case / "RS.1.2.dcm").rename(dicom_case.parent / "RS.1.2.dcm")
    with pytest.raises(nasoseg.UserError, match="lies in no case's folder"):
        prepare(dicom_case.parent, accepted=True)


@pytest.mark.parametrize("name", ["RS.1.2.dcm", "rtstruct.dcm"])
def test_a_contour_that_comes_back_on_the_planning_ct(tmp_path, prepare, name):
    ct = make_planning_ct(phantom(1), shape=(40, 80, 72), spacing_mm=(4.0, 3.0, 3.0))
    write_planning_ct(tmp_path / "ct", ct, registration=True)
    case = saved(patient(tmp_path / "scans/p1", dicom=True), tmp_path / "out/p1", planning_ct=tmp_path / "ct")
    (tmp_path / "ct/registration.dcm").unlink()  # the output folder has the transform too
    returned(case, name)
    assert prepare(case.parent, accepted=True) == [AS_DRAWN]
    assert "GTVp was accepted unchanged" in prepare.told[0]
    if name != "rtstruct.dcm":
        shifted = ct.transform + np.outer((3, 0, 0, 0), (0, 0, 0, 1))
        frame = str(ct.volume.grid.frame)
        approved = write_registration(case / "REG.dcm", frame, {frame: [np.eye(4)], ct.mr_frame: [shifted]})
        assert prepare(case.parent, accepted=True) == [AS_DRAWN]
        approved.unlink()
    with edited(case / name) as dataset:
        contours = dataset.ROIContourSequence[0].ContourSequence
        del contours[: len(contours) // 2]
    ((structure, voxels),) = prepare(case.parent)[0].items()
    assert structure == "GTVp" and 0.35 < voxels / TUMOUR.sum() < 0.65


def test_the_scans_are_found_from_anywhere_and_only_as_they_were(tmp_path, prepare, monkeypatch):
    home = tmp_path / "before"
    shutil.make_archive(home / "p1", "zip", patient(tmp_path / "unzipped", dicom=True))
    patient(home / "p2", 2)
    monkeypatch.chdir(home)
    saved("p1.zip", "out/p1"), saved("p2", "out/p2")
    monkeypatch.chdir(tmp_path)
    home = home.rename(tmp_path / "after")
    assert len(prepare(home / "out", accepted=True)) == 2
    shutil.copy(patient(tmp_path / "other", 3) / "T2.nii.gz", home / "p2")
    with pytest.raises(nasoseg.UserError, match="its scans have changed"):
        prepare(home / "out", accepted=True)


def test_a_patient_in_two_sources_is_one_patient_and_a_study_is_used_once(tmp_path, prepare):
    for name, seed in (("a", 1), ("b", 2)):
        patient(tmp_path / "archive" / name, seed, dicom=True, labelled=True)
    patient(tmp_path / "archive/c", 4, dicom=True)
    follow_up = patient(tmp_path / "new/x", 3, dicom=True, name="001")
    for scans in (follow_up, tmp_path / "archive/b", tmp_path / "archive/c"):
        rewrite(saved(scans, tmp_path / "out" / scans.name) / "mask.nii.gz", SMALLER)
    volumes = prepare(tmp_path / "archive", tmp_path / "out")
    assert volumes == [{"GTVp": phantom(1).label.voxels.sum()}, *[{"GTVp": SMALLER.sum()}] * 3]
    a, b, c, x = (entry.patient for entry in prepare.entries)
    assert a == x and len({a, b, c}) == 3
    assert len(list((tmp_path / "cache").glob("*.npz"))) == 4
    assert any("has the same scans as" in remark for remark in prepare.told)


def test_single_patients_as_sources_stay_apart_and_a_cache_joins_nothing(tmp_path, prepare):
    folders = [patient(tmp_path / f"p{seed}", seed, labelled=True) for seed in (1, 2)]
    prepare(*folders)
    assert len({entry.patient for entry in prepare.entries}) == 2
    with pytest.raises(nasoseg.UsageError, match="is a cache"):
        nasoseg.prepare([tmp_path / "cache", folders[0]], tmp_path / "second")


def test_results_within_a_tree_of_patients_do_not_make_it_an_output_folder(tmp_path, prepare):
    scans = patient(tmp_path / "data/p1", labelled=True)
    saved(scans, tmp_path / "data/out/p1")
    assert prepare(tmp_path / "data") == [{"GTVp": phantom(1).label.voxels.sum()}]
