import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from nasoseg.discovery.cases import load_case, open_cases
from nasoseg.discovery.sources import RefusedCase, SequenceChoice
from nasoseg.errors import UserError
from nasoseg.grid import Volume
from nasoseg.io.nifti import Mark, write_nifti
from tests.support.dicom_series import make_grid, noise, save, slice_datasets, uid_of, write_patient, write_series

ALL = ["T1", "T2", "T1CE"]


def write_niftis(folder, *names, mark=None):
    folder.mkdir(parents=True, exist_ok=True)
    for seed, name in enumerate(names):
        write_nifti(folder / f"{name}.nii.gz", noise(seed=seed), mark=mark)


def cases_in(*inputs, skip=None, **choice):
    with open_cases(inputs, SequenceChoice(**choice), skip=skip) as cases:
        return cases


def found(*inputs, **options):
    """For each case, its sequences or its refusal."""
    cases = cases_in(*inputs, **options)
    return {case.name: str(case.error) if isinstance(case, RefusedCase) else list(case.sequences) for case in cases}


def test_a_nifti_case_is_found_by_its_spellings(tmp_path):
    write_niftis(tmp_path / "case7", "case7_t1", "case7_t2w", "CE-T1WI", "T2_mask", "flair", mark=Mark.PHANTOM)
    case = load_case(*cases_in(tmp_path / "case7"))
    assert (case.name, case.reference, case.is_phantom) == ("case7", "T1CE", True)
    assert all(np.array_equal(case.scans[name].volume.voxels, noise(seed=i).voxels) for i, name in enumerate(ALL))
    assert found(tmp_path / "case7/case7_t2w.nii.gz") == {"case7": ["T2"]}


def test_a_nifti_case_does_not_import_the_dicom_reader(tmp_path):
    write_niftis(tmp_path, "T2")
    (tmp_path / "notes.txt").write_text("text")
    script = f"""
import pathlib, sys
from nasoseg.discovery.cases import load_case, open_cases
with open_cases([pathlib.Path({str(tmp_path)!r})]) as cases:
    load_case(cases[0])
print([name for name in ("nasoseg.io.dicom.headers", "highdicom", "SimpleITK", "torch") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_two_files_for_one_sequence_are_not_guessed_between(tmp_path):
    write_niftis(tmp_path / "a1", "T2", "t2_old")
    assert "(T2.nii.gz and t2_old.nii.gz); choose one with `t2`" in found(tmp_path / "a1")["a1"]
    assert found(tmp_path / "a1", overrides={"T2": "t2_old.nii.gz"}) == {"a1": ["T2"]}


def test_files_of_two_patients_are_not_made_one_case(tmp_path):
    write_niftis(tmp_path / "a1", "case7_t1", "case8_t2")
    assert "different patients" in found(tmp_path / "a1")["a1"]


def test_a_tree_gives_one_case_a_patient_with_unique_names(tmp_path):
    write_patient(tmp_path / "dicom/001/DICOM/ST0", patient="A", Manufacturer=Mark.PHANTOM.value)
    write_patient(tmp_path / "dicom/t2_only", patient="B")
    write_niftis(tmp_path / "nifti/001", "T1", "label")
    write_niftis(tmp_path / "nifti/sub-02/anat", "sub-02_T2w")
    write_niftis(tmp_path / "out/001", "T1")
    (tmp_path / "generate.py").write_text("pass")
    expected = {"dicom_001": ALL, "t2_only": ALL, "nifti_001": ["T1"], "sub-02": ["T2"]}
    assert found(tmp_path, skip=tmp_path / "out") == expected
    assert [load_case(case).is_phantom for case in cases_in(tmp_path / "dicom")] == [True, False]


@pytest.mark.parametrize(
    ("inside", "given", "name"),
    [
        ("007", "007", "007"),
        ("007/DICOM/00000001/1.2.840.113619.2.5", "007", "007"),
        ("patients/007/20240102 MR", "patients", "007"),
        ("clinic/NPC12", "clinic", "NPC12"),
        ("smith/DICOM/PA000000/ST000000", "smith", "smith"),
        ("a:b\n", "a:b\n", "a_b_"),
    ],
)
def test_a_case_is_named_after_the_patients_folder(tmp_path, inside, given, name):
    write_patient(tmp_path / inside)
    assert found(tmp_path / given) == {name: ALL}


def test_the_working_directory_gives_its_name(tmp_path, monkeypatch):
    write_niftis(tmp_path / "007", "T2")
    monkeypatch.chdir(tmp_path / "007")
    assert found(Path()) == found(Path("T2.nii.gz")) == {"007": ["T2"]}


def test_names_that_differ_only_in_case_do_not_collide(tmp_path):
    for folder in ("x/in/P1", "y/in/p1"):
        write_niftis(tmp_path / folder, "T2")
    assert list(found(tmp_path / "x/in/P1", tmp_path / "y/in/p1", tmp_path / "x/in/P1")) == ["in_P1", "in_p1-2"]


@pytest.mark.parametrize("study_of", ["patient", "series", "all"])
def test_the_public_sets_layout_is_read_by_folder_names(tmp_path, study_of):
    for patient in ("001", "002"):
        for number, folder in enumerate(["T1WI", "T2WI", "CE-T1WI"], 1):
            study = {"patient": patient, "series": patient + folder, "all": ""}[study_of]
            options = {"patient": "", "study": study, "number": number, "SeriesDescription": "t2_flair"}
            write_series(tmp_path / patient / folder, None, "T2" if folder == "T2WI" else "T1", **options)
        write_niftis(tmp_path / patient, "ROI-T1", "ROI-T2", "ROI-CE-T1")
    cases = cases_in(tmp_path)
    assert [(case.name, case.folder) for case in cases] == [(name, tmp_path / name) for name in ("001", "002")]
    assert [cases[1].sequences[name].series_number for name in ALL] == [1, 2, 3]
    assert cases[1].sequences["T2"].planes[0].path.parent == tmp_path / "002/T2WI"


@pytest.mark.parametrize("ct_patient", ["P1", "another hospital's number"])
def test_a_planning_ct_is_not_a_case_but_a_patient_with_only_ct_is_refused(tmp_path, ct_patient):
    write_patient(tmp_path / "007/MR")
    write_series(tmp_path / "007/CT", None, "CT", study="2", patient=ct_patient)
    write_series(tmp_path / "008/CT", None, "CT", patient="P2")
    assert found(tmp_path / "007") == {"007": ALL}
    first, second = cases_in(tmp_path)
    assert first.folder == tmp_path / "007"
    assert second.name == "008" and "has no usable T1, T2 or T1CE MR series" in str(second.error)


@pytest.mark.parametrize("other", [{"study": "2"}, {"patient": "P2"}])
def test_two_studies_or_patients_in_one_folder_are_separate_cases(tmp_path, other):
    write_series(tmp_path / "007", None, "T1")
    write_series(tmp_path / "007", None, "T2", StudyDate="20240607", **other)
    assert found(tmp_path) == {"007_20240102": ["T1"], "007_20240607": ["T2"]}


def test_studies_in_sub_folders_keep_the_patients_name(tmp_path):
    write_patient(tmp_path / "007/baseline")
    write_patient(tmp_path / "007/2024-06-07", study="2")
    assert found(tmp_path) == {"007_baseline": ALL, "007_2024-06-07": ALL}


def test_a_copy_within_a_patient_is_one_case_and_a_copied_patient_is_two(tmp_path):
    write_patient(tmp_path / "007/DICOM")
    shutil.copytree(tmp_path / "007/DICOM", tmp_path / "007/backup")
    shutil.copytree(tmp_path / "007", tmp_path / "008")
    assert found(tmp_path) == {"007": ALL, "008": ALL}


def test_junk_beside_the_series_changes_nothing(tmp_path):
    folder = tmp_path / "007"
    write_patient(folder)
    slice_bytes = (folder / "SE2/IM00001").read_bytes()
    junk = {
        "DICOMDIR": slice_bytes[:132],
        "viewer/setup.zip": b"PK",
        "__MACOSX/SE2/._IM00001": slice_bytes[:300],
        "SE2/._IM00002": b"\0\5\26\7",
        "SE2/empty.dcm": b"",
        "SE2/random.dcm": slice_bytes[:132] + np.random.default_rng(0).bytes(2000),
        "SE2/partial.dcm": slice_bytes[:700],
        "SE2/Thumbs.db": b"\x08\0\0\0" * 99,
        "SE2/README.txt": b"text",
        "notes/x.dcm": slice_bytes[:200],
    }
    for name, content in junk.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    (folder / "loop").symlink_to(tmp_path)
    (folder / "broken").symlink_to("absent")
    write_niftis(folder, "T2")
    (source,) = cases_in(folder)
    assert (source.name, source.notes) == ("007", ())
    assert np.array_equal(load_case(source).scans["T2"].volume.voxels, noise(seed=2).voxels)


def test_a_damaged_slice_fails_its_case_only_if_its_series_is_chosen(tmp_path):
    for name in ("007", "008"):
        write_patient(tmp_path / name, patient=name)
        write_series(tmp_path / name / "SE4", noise(make_grid(plane="coronal")), number=4, patient=name)
    for path in (tmp_path / "007/SE2/IM00006", tmp_path / "008/SE4/IM00006"):
        path.write_bytes(path.read_bytes()[:400])
    cases = found(tmp_path)
    assert cases["007"].startswith(f"{tmp_path}/007/SE2/IM00006: is truncated") and cases["008"] == ALL


def test_a_series_lost_to_a_cut_multi_frame_header_fails_the_case(tmp_path):
    write_series(tmp_path / "007", None, "T1")
    (path,) = write_series(tmp_path / "007", noise(make_grid((1, 8, 8))), number=2, NumberOfFrames=9)
    path.write_bytes(path.read_bytes()[:-140])
    assert found(tmp_path)["007"].startswith(f"{path}: is truncated")


def test_zips_are_read_alone_or_in_a_tree_and_named_in_messages(tmp_path):
    write_patient(tmp_path / "a/DICOM")
    shutil.make_archive(tmp_path / "patients/007", "zip", tmp_path / "a")
    (tmp_path / "a/DICOM/SE1/IM00001").write_bytes(b"")
    shutil.make_archive(tmp_path / "patients/008", "zip", tmp_path / "a")
    (tmp_path / "patients/009.zip").write_bytes(b"PK")
    with open_cases([tmp_path / "patients/007.zip"]) as (source,):
        assert (source.name, load_case(source).scans["T2"].where) == ("007", "007.zip/DICOM/SE2, series 2")
    cases = found(tmp_path / "patients")
    assert (
        cases["007"] == ALL and cases["008"].startswith("008.zip/DICOM/SE1/IM00001: ") and "not a zip" in cases["009"]
    )


@pytest.mark.parametrize("text", ["1", "SE1", "{folder}/SE1", "{folder}/SE1/IM00003"])
def test_an_override_names_a_number_a_folder_or_a_file(tmp_path, text):
    write_patient(tmp_path)
    (case,) = cases_in(tmp_path, overrides={"T1CE": text.format(folder=tmp_path)}, reference="T2")
    assert {name: stack.short_name for name, stack in case.sequences.items()} == {"T2": "2", "T1CE": "1"}
    assert case.reference == "T2"


def test_overrides_make_a_case_of_files_with_any_name(tmp_path):
    write_niftis(tmp_path / "007", "a", "b")
    write_series(tmp_path / "elsewhere")
    overrides = {"T1": str(tmp_path / "007/b.nii.gz"), "T2": str(tmp_path / "elsewhere")}
    assert "name it with `t1`, `t2` or `t1ce`" in found(tmp_path / "007")["007"]
    assert found(tmp_path / "007", overrides=overrides) == found(overrides=overrides) == {"007": ["T1", "T2"]}


def test_one_file_is_never_given_to_several_cases(tmp_path):
    write_niftis(tmp_path / "007", "T1", "x")
    write_niftis(tmp_path / "008", "T1", "x")
    for text in (str(tmp_path / "007/x.nii.gz"), "../007/x.nii.gz"):
        with pytest.raises(UserError, match="cannot serve 2 cases"):
            found(tmp_path, overrides={"T2": text})
    cases = cases_in(tmp_path, overrides={"T2": "x.nii.gz"})
    assert [case.sequences["T2"].parent.name for case in cases] == ["007", "008"]


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"overrides": {"T2": "9"}}, "`t2` 9 names no MR series"),
        ({"overrides": {"T1": "1", "T2": "1"}}, "named by `t1` and by `t2`"),
        ({"reference": "T1CE"}, "has no T1CE to be the reference"),
    ],
)
def test_a_wrong_option_is_explained(tmp_path, choice, message):
    write_series(tmp_path / "007")
    assert message in found(tmp_path / "007", **choice)["007"]


def test_an_input_with_no_case_is_an_error(tmp_path):
    with pytest.raises(UserError, match="holds no DICOM image"):
        found(tmp_path)
    with pytest.raises(UserError, match="does not exist"):
        found(tmp_path / "absent")


def test_a_blank_image_is_refused_by_name(tmp_path):
    write_series(tmp_path, Volume(np.full((6, 12, 10), 7), make_grid()), number=4)
    with pytest.raises(UserError, match="series 4: is blank"):
        load_case(*cases_in(tmp_path))


def test_a_folder_that_cannot_be_listed_fails_only_its_own_case(tmp_path, monkeypatch):
    for name in ("a", "b"):
        write_patient(tmp_path / name, patient=name)
    for closed in ("b/closed", "c"):
        (tmp_path / closed).mkdir()
    scandir = os.scandir

    def refusing(folder):
        if Path(folder).name in ("closed", "c"):
            raise PermissionError(folder)
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", refusing)
    with open_cases([tmp_path]) as cases:
        refused = {case.name: isinstance(case, RefusedCase) and "cannot be listed" in str(case.error) for case in cases}
    assert refused == {"a": False, "b": True, "c": True}


def zip_up(folder):
    shutil.make_archive(folder, "zip", folder)
    shutil.rmtree(folder)


def test_series_in_zips_are_one_case_or_named_if_unread(tmp_path):
    write_patient(tmp_path / "007")
    zip_up(tmp_path / "007/SE3")
    assert cases_in(tmp_path / "007")[0].notes == ("No T1CE was found; if SE3.zip holds one, unpack it.",)
    zip_up(tmp_path / "007/SE1")
    zip_up(tmp_path / "007/SE2")
    assert found(tmp_path) == {"007": ALL}
    write_series(tmp_path / "007/CT", sequence="CT", study="2")
    assert "unpack SE1.zip, SE2.zip and SE3.zip" in found(tmp_path / "007")["007"]


def test_chinese_names_of_examinations_are_no_patients(tmp_path):
    for patient in ("张三", "李四"):
        write_patient(tmp_path / patient / "鼻咽MR平扫+增强", patient=patient.encode().hex())
        write_series(tmp_path / patient / "定位CT", sequence="CT", patient="RT", study=patient)
    assert found(tmp_path) == {"张三": ALL, "李四": ALL}


def test_slices_that_came_apart_from_their_series_are_noted(tmp_path):
    write_series(tmp_path)
    write_series(tmp_path, noise(make_grid((1, 12, 10), rotation_deg=(1, 0, 0), centre_mm=(0, 0, 17.5))))
    (note,) = cases_in(tmp_path)[0].notes
    assert note.startswith("T2 lacks 1 of its series' slices")


def test_a_patient_whose_files_were_all_copied_empty_is_refused_by_name(tmp_path):
    write_patient(tmp_path / "001")
    (tmp_path / "003/SE1").mkdir(parents=True)
    (tmp_path / "003/SE1/1.dcm").touch()
    (tmp_path / "001/SE1/notes.dcm").touch()
    cases = found(tmp_path)
    assert cases["001"] == ALL and "1.dcm: is truncated or damaged" in cases["003"]
    assert "1.dcm: is truncated or damaged" in found(tmp_path / "003")["003"]


@pytest.mark.parametrize(
    ("first", "second", "others", "outcome"),
    [
        ("003_T1CE", "004_T2", "", "refused"),
        ("T1CE/003", "T2/004", "", "refused"),
        ("003/T1CE", "004/T2", "", "refused"),
        ("sub-1/anat/T1CE", "sub-2/anat/T2", "", "refused"),
        ("head_017_0000", "head_018_0001", "", "refused"),
        ("zhang_T1CE", "li_T2", "zhang_T2 li_T1CE", "refused"),
        ("zhang/T1CE", "li/T2", "zhang/T2 li/T1CE", "refused"),
        ("3_T1CE", "2_T2", "", "noted"),
        ("007_t1_tse_km", "004_t2_tse", "", "noted"),
        ("003_T1CE", "reg/3_T2_FS", "", "accepted"),
        ("003_20190512_T1CE", "003_20190513_T2", "", "accepted"),
        ("t1_tse_km_701", "t2_tse_401", "", "accepted"),
        ("image001", "image002", "", "accepted"),
        ("003/raw/T1CE", "003/registered/T2", "003/raw/T2 003/registered/T1CE", "accepted"),
    ],
)
def test_files_named_after_two_patients_are_not_combined(tmp_path, first, second, others, outcome):
    for path in (tmp_path / name for name in (first, second, *others.split())):
        write_niftis(path.parent, path.name)
    overrides = {"T1CE": f"{tmp_path / first}.nii.gz", "T2": f"{tmp_path / second}.nii.gz"}
    (case,) = cases_in(overrides=overrides)
    if outcome == "refused":
        assert "named as different patients" in str(case.error)
    else:
        assert any("different patients" in note for note in case.notes) == (outcome == "noted")


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"patient": "P2"}, "another patient"),
        ({"PatientBirthDate": "19810203"}, "by birth date"),
        ({"patient": "", "PatientName": "", "study": "2"}, "named as different patients"),
    ],
)
def test_series_of_two_patients_are_not_combined(tmp_path, other, cause):
    write_series(tmp_path / "003/T1CE", None, "T1CE")
    write_series(tmp_path / "004/T2", **other)
    (case,) = cases_in(overrides={"T1CE": str(tmp_path / "003/T1CE"), "T2": str(tmp_path / "004/T2")})
    assert cause in str(case.error)


def test_the_study_key_follows_the_patient_and_not_the_path(tmp_path):
    for name, options in {"a": {}, "b": {}, "c": {"patient": "P2"}, "d": {"study": "2"}}.items():
        write_series(tmp_path / name, **options)
    a, b, c, d = (cases_in(tmp_path / name)[0].study_key for name in "abcd")
    assert a == b and len({a, c, d}) == 3


@pytest.mark.parametrize("encoding", ["gbk", "utf-8"])
def test_chinese_names_in_a_zip_that_does_not_declare_them(tmp_path, encoding):
    write_niftis(tmp_path, "a")
    name = "张三/T1增强.nii.gz".encode(encoding)
    with zipfile.ZipFile(tmp_path / "007.zip", "w") as archive:
        archive.write(tmp_path / "a.nii.gz", "x" * len(name))
    (tmp_path / "007.zip").write_bytes((tmp_path / "007.zip").read_bytes().replace(b"x" * len(name), name))
    assert found(tmp_path / "007.zip") == {"张三": ["T1CE"]}


@pytest.mark.parametrize("keyword", ["SeriesInstanceUID", "FrameOfReferenceUID", "StudyInstanceUID"])
def test_a_uid_of_its_own_in_each_file_does_not_split_a_series(tmp_path, keyword):
    datasets = slice_datasets(noise())
    for index, dataset in enumerate(datasets):
        setattr(dataset, keyword, uid_of(index))
    save(tmp_path, datasets)
    (case,) = cases_in(tmp_path)
    if keyword == "StudyInstanceUID":
        assert keyword in str(case.error)
    else:
        assert keyword in case.notes[0]
        assert np.array_equal(load_case(case).scans["T2"].volume.voxels, noise().voxels)


def test_no_patient_of_a_tree_is_passed_over_without_a_word(tmp_path):
    write_niftis(tmp_path / "001", "T2", "flair")
    write_niftis(tmp_path / "002", "image")
    for name in ("003/T2.hdr", "004/1.jpg", "005.rar", "docs/readme.txt", "001.7z", "001/T1CE.mgz", "006/T2.nii.bz2"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(b"other")
    (tmp_path / "007").symlink_to("007")
    zipfile.ZipFile(tmp_path / "008.zip", "w").close()
    first, *refused = cases_in(tmp_path)
    assert first.notes == ("No T1 or T1CE was found; if T1CE.mgz holds one, convert it.",)
    assert sorted(case.name[:3] for case in refused if case.error) == [f"00{number}" for number in range(2, 9)]


def test_links_in_a_circle_are_named(tmp_path):
    write_niftis(tmp_path / "a", "T2")
    for name in ("loop", "a/T1CE.nii.gz"):
        (tmp_path / name).symlink_to(Path(name).name)
    with pytest.raises(UserError, match="round in a circle"):
        found(tmp_path / "loop")
    with pytest.raises(UserError, match=r"T1CE\.nii\.gz: is missing"):
        load_case(*cases_in(tmp_path / "a", skip=tmp_path / "loop"))
