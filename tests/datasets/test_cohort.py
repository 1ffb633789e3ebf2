import json
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from nasoseg.datasets.cohort import open_cohort, open_inputs
from nasoseg.discovery.cases import load_case
from nasoseg.discovery.sources import SequenceChoice
from nasoseg.errors import LeftOut, UserError
from nasoseg.grid import Volume
from nasoseg.io.dicom.folder import discover
from nasoseg.io.dicom.rois import Algorithm
from nasoseg.io.nifti import Mark
from nasoseg.outputs.structure_set import NamedMask, write_structures
from sample_data.generator.dicom import mr_header, write_series
from tests.support.cohorts import (
    GRID,
    lesion,
    nifti_case,
    noise,
    oblique_grid,
    public_grid,
    public_patient,
    read_cohort,
    save,
)


def zipped(folder):
    return Path(shutil.make_archive(str(folder), "zip", folder.parent, folder.name))


def patients(data):
    with open_cohort(data) as cohort:
        return {case.source.name: case.patient for case in cohort}


def seeds(data):
    """For each case, the seed of the noise that each of its sequences holds."""
    with open_cohort(data) as cohort:
        cases = [load_case(case.source) for case in cohort]
    known = {noise(seed).tobytes(): seed for seed in range(4)}
    return {
        case.name: {name: known[scan.volume.voxels.tobytes()] for name, scan in case.scans.items()} for case in cases
    }


def dicom_case(folder, patient, frame):
    grid = oblique_grid(frame=frame)
    write_series(folder / "SE1", Volume(noise(0), grid), mr_header(patient, frame, "T2", fat_suppressed=False))
    save(folder / "label.nii.gz", lesion())


def test_every_problem_of_a_zipped_cohort_is_reported_by_its_own_path(tmp_path):
    nifti_case(tmp_path / "all/p1")
    nifti_case(tmp_path / "all/p2").unlink()
    save(tmp_path / "all/p3/label.nii.gz", lesion())
    labels = read_cohort(zipped(tmp_path / "all"))
    assert np.array_equal(labels["p1"].voxels, lesion())
    assert str(labels["p2"]).startswith("all.zip/all/p2: has no label")
    assert str(labels["p3"]).startswith("all.zip/all/p3/label.nii.gz: has no scans")


def test_two_visits_share_a_patient_but_not_a_label(tmp_path):
    nifti_case(tmp_path / "a/p1/baseline")
    nifti_case(tmp_path / "a/p1/followup", np.flip(lesion()))
    nifti_case(tmp_path / "a/p2")
    keys, labels = patients(tmp_path / "a"), read_cohort(tmp_path / "a")
    assert keys["p1_baseline"] == keys["p1_followup"] != keys["p2"]
    assert np.array_equal(labels["p1_followup"].voxels, np.flip(lesion()))
    assert patients((tmp_path / "a").rename(tmp_path / "b")) == keys


@pytest.mark.parametrize(("identities", "count"), [("AAB", 2), ("AAA", 3)])
def test_patient_ids_join_folders_unless_an_anonymiser_made_them_all_alike(tmp_path, identities, count):
    for number, patient in enumerate(identities):
        dicom_case(tmp_path / f"p{number}", patient, f"1.2.{number}")
    assert len(set(patients(tmp_path).values())) == count


def dataset(root, **description):
    for name in ("NPC_0001", "NPC_0002"):
        save(root / f"labelsTr/{name}.nii.gz", lesion())
        for channel in range(4):
            save(root / f"imagesTr/{name}_{channel:04}.nii.gz", noise(channel))
    (root / "imagesTr/._NPC_0001_0000.nii.gz").write_text("junk")
    (root / "dataset.json").write_text(json.dumps(description), "utf-8-sig")
    return root


def as_decathlon(root):
    for label in (root / "labelsTr").iterdir():
        files = sorted((root / "imagesTr").glob(label.name.replace(".nii", "_*.nii")))
        first = nib.load(files[0])
        stacked = np.stack([nib.load(file).dataobj for file in files], axis=-1)
        nib.save(nib.Nifti1Image(stacked, first.affine), root / "imagesTr" / label.name)
        for file in files:
            file.unlink()
    return root


CHANNELS = {"0": "FLAIR", "1": "T1w", "2": "t1gd", "3": "T2w"}


@pytest.mark.parametrize(
    "make",
    [
        lambda root: dataset(root, channel_names=CHANNELS, labels={"background": 0, "tumour": 1}),
        lambda root: zipped(dataset(root, modality=CHANNELS)),
        lambda root: as_decathlon(dataset(root, modality=CHANNELS, labels={"0": "background", "1": "tumour"})),
    ],
    ids=["nnU-Net 2", "nnU-Net 1, zipped", "Decathlon"],
)
def test_channels_become_the_sequences_that_they_are_named_as(tmp_path, make):
    data = make(tmp_path / "Task01")
    assert seeds(data) == {name: {"T1": 1, "T1CE": 2, "T2": 3} for name in ("NPC_0001", "NPC_0002")}
    for label in read_cohort(data).values():
        assert np.array_equal(label.voxels, lesion()) and label.grid.coincides_with(GRID)


def test_a_channel_with_no_telling_name_is_asked_for(tmp_path):
    dataset(tmp_path, channel_names={"0": "MRI"})
    with pytest.raises(UserError, match=r"names no channel.*0: MRI"):
        read_cohort(tmp_path)


@pytest.mark.parametrize(
    ("description", "cause"),
    [({}, "names the channels"), ({"modality": ["T2", "T2w"]}, "which channel is T2")],
)
def test_an_unclear_description_is_refused(tmp_path, description, cause):
    with pytest.raises(UserError, match=cause):
        read_cohort(dataset(tmp_path, **description))


def test_each_faulty_case_of_a_data_set_is_named(tmp_path):
    dataset(tmp_path / "a", channel_names=CHANNELS)
    (tmp_path / "a/imagesTr/NPC_0001_0003.nii.gz").unlink()
    save(tmp_path / "a/labelsTr/NPC_0002.nii.gz", lesion(), mark=Mark.AUTOMATIC)
    first, second = map(str, read_cohort(tmp_path / "a").values())
    assert "NPC_0001_0003.nii.gz: is missing" in first and "unreviewed" in second
    as_decathlon(dataset(tmp_path / "b", modality={"0": "T2"}))
    (tmp_path / "b/imagesTr/NPC_0002.nii.gz").write_text("cut")
    first, second = map(str, read_cohort(tmp_path / "b").values())
    assert "holds 4 channels" in first and "is truncated" in second


@pytest.fixture
def listed(tmp_path):
    for seed in range(3):
        save(tmp_path / f"my scans/{seed}.nii.gz", noise(seed))
    save(tmp_path / "drawn/x.nii.gz", lesion())

    def write(text):
        (tmp_path / "cases.csv").write_text(text, "utf-8", newline="")
        return tmp_path / "cases.csv"

    return write


CLEAN = (
    "case,T2,T1CE,label\nü1,my scans/0.nii.gz,my scans/1.nii.gz,drawn/x.nii.gz\n007,my scans/2.nii.gz,,drawn/x.nii.gz\n"
)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n").replace("/", "\\"),
        "T2 and label files, 2024\n\n" + CLEAN.replace(",", "\t").replace("\n", "\n\t\t\t\n"),
        "sep=;\n" + CLEAN.replace(",,", ",NA,").replace(",", " ; ").replace(" ", "\xa0"),
        CLEAN.replace("case,T2,T1CE,label", "Case ID,t2_path,CE-T1WI,Mask,GTV volume (ml)"),
        CLEAN.replace("T1CE,label", "CE,label,note").replace("gz\n", 'gz,"seen twice,\nsmall"\n'),
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(listed, text):
    assert seeds(listed(text)) == {"ü1": {"T2": 0, "T1CE": 1}, "007": {"T2": 2}}
    assert read_cohort(listed(text))["007"].voxels.sum() == 58


def test_a_list_says_which_cases_are_one_patient(listed):
    rows = "".join(f"{case},{patient},my scans/0.nii.gz,drawn/x.nii.gz\n" for case, patient in ("aP", "bP", "cQ"))
    keys = patients(listed("case,patient,T2,label\n" + rows))
    assert keys["a"] == keys["b"] != keys["c"]
    assert len(set(patients(listed("case,other,T2,label\n" + rows)).values())) == 3


def test_each_faulty_row_is_named_by_its_line(listed):
    labels = read_cohort(listed(CLEAN + "b,gone.nii,,drawn/x.nii.gz\nc,my scans/0.nii.gz,,\nÜ1,,,\n"))
    assert "line 4" in str(labels["b"]) and "gone.nii does not exist" in str(labels["b"])
    assert "line 5: needs a folder, or a label" in str(labels["c"])
    assert "line 6: is a second case" in str(labels["Ü1"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header row"),
        ("T2,label\n", "lists no case"),
        ("T2,t2w,label\n", "both mean T2"),
        (CLEAN + ",,,,x", "more"),
        (CLEAN.replace("ü1", '"ü1'), "line 2: opens a quote"),
        (CLEAN.replace("label", "label,note").replace("gz\n", 'gz,"5 mm\n'), "line 2: opens a quote"),
        (CLEAN.replace("label", 'label,"note'), "line 1: opens a quote"),
        (CLEAN.replace("ü1", '"ü1') + "x,y,z\n" * 30_000, "line 2: opens a quote"),
    ],
    ids=lambda text: text[:20],
)
def test_an_unclear_list_is_refused(listed, text, cause):
    with pytest.raises(UserError, match=cause):
        read_cohort(listed(text))


def test_a_list_may_name_dicom_folders_and_structure_sets_kept_apart(listed, tmp_path):
    dicom_case(tmp_path / "p1", "A", "1.2.3")
    (stack,) = discover(tmp_path / "p1").stacks
    drawn = NamedMask("GTVp", Volume(np.flip(lesion()), stack.grid))
    write_structures(tmp_path / "drawn/rs.dcm", [drawn], stack, algorithm=Algorithm.MANUAL)
    labels = read_cohort(listed("case,folder,T1,label\n,p1,,\nb,p1,,drawn/rs.dcm\nc,,p1/SE1,drawn/rs.dcm\n"))
    assert np.array_equal(labels["p1"].voxels, lesion())
    assert all(np.array_equal(labels[name].voxels, drawn.mask.voxels) for name in "bc")


def with_header(**values):
    def edit(mask):
        for name, value in values.items():
            getattr(mask, f"Set{name}")(value(mask))
        return mask

    return edit


QUIRKS = {
    "001": lambda mask: mask * 255,
    "002": lambda mask: sitk.DICOMOrient(mask, "RAI"),
    "003": with_header(Spacing=lambda mask: (*mask.GetSpacing()[:2], 4.0)),
    "004": lambda mask: mask[:, :, :-1],
    "005": with_header(Origin=lambda mask: (0, 0, 0), Direction=lambda mask: np.eye(3).ravel()),
    "006": with_header(Direction=lambda mask: (np.reshape(mask.GetDirection(), (3, 3)) * (1, 1, -1)).ravel()),
    "007": lambda mask: mask * 0,
}


@pytest.mark.parametrize("pack", [lambda folder: folder, zipped], ids=["folder", "zip"])
def test_the_public_set_is_read_by_its_folder_names_and_doubtful_cases_are_left_out(tmp_path, pack):
    for name, edit in QUIRKS.items():
        public_patient(tmp_path / "data/MRI-Segments" / name, edit)
    public_patient(tmp_path / "data/MRI-Segments/008")
    (tmp_path / "data/MRI-Segments/008/ROI-CE-T1.nii").unlink()
    nifti_case(tmp_path / "data/clinic")
    labels = read_cohort(pack(tmp_path / "data"))
    for name in ("001", "002", "003"):
        assert labels[name].grid.coincides_with(public_grid("T1CE"))
        assert np.array_equal(labels[name].voxels, lesion(public_grid("T1CE")))
    causes = {"004": "24×24×5", "005": "elsewhere", "006": "elsewhere", "007": "empty", "008": "no mask"}
    for name, cause in (causes | {"clinic": "outside the public set"}).items():
        assert isinstance(labels[name], LeftOut) and cause in labels[name].problem
        assert "unzipped" not in str(labels[name])


def test_the_public_label_is_the_reference_series_own_mask(tmp_path):
    for name in ("001", "002"):
        public_patient(tmp_path / name)
    shutil.rmtree(tmp_path / "002/CE-T1WI")
    assert len(set(patients(tmp_path).values())) == 2
    for label in (read_cohort(tmp_path)["002"], read_cohort(tmp_path, reference="T2")["001"]):
        assert np.array_equal(label.voxels, lesion(public_grid("T2")))


@pytest.mark.parametrize(
    ("folders", "count"),
    [
        ("MR001 MR002 MR003", 3),
        ("20190512 20190603", 2),
        ("A B", 2),
        ("north/MR001 north/MR002 south/MR003 south/MR004", 4),
        ("MR001/20190512 MR001/20200101 MR002/20190603", 2),
        ("p1/MR001 p1/MR002 p2/MR001 p2/MR002", 2),
        ("MR001_pre MR001_post MR002_pre", 2),
        ("NPC_pre_01 NPC_pre_02", 2),
        ("visit1 visit2", 1),
    ],
)
def test_structure_tells_patients_from_visits(tmp_path, folders, count):
    for folder in folders.split():
        nifti_case(tmp_path / "npc" / folder)
    keys = patients(tmp_path / "npc")
    assert (len(keys), len(set(keys.values()))) == (len(folders.split()), count)


def test_a_patient_in_another_format_is_not_taken_for_a_copy_or_passed_over(tmp_path):
    dicom_case(tmp_path / "npc/MR001", "A", "1.2.3")
    nifti_case(tmp_path / "npc/MR002")
    (tmp_path / "npc/MR003").mkdir()
    (tmp_path / "npc/MR003/T2.mnc").write_text("MINC")
    labels = read_cohort(tmp_path / "npc")
    assert labels["MR001"].voxels.sum() == labels["MR002"].voxels.sum() == 58
    assert "format" in str(labels["MR003"])


def test_a_list_tells_of_each_row_and_column_that_it_does_not_read(listed):
    files = "my scans/0.nii.gz,drawn/x.nii.gz"
    path, told = (
        listed(f"case,T2,label,MRN,ADC\n# checked, twice\n#1,{files},77,a\n#2,{files},77,\n3,{files},78,\n"),
        [],
    )
    with open_cohort(path, tell=told.append) as cohort:
        keys = {case.source.name: case.patient for case in cohort}
    assert keys["#1"] == keys["#2"] != keys["3"]
    for remark, cause in zip(told, ("2: is taken for a comment", "3: is read", "4: is read", "ADC: not"), strict=True):
        assert cause in remark


@pytest.mark.parametrize(("name", "encoding"), [("Müller", "cp1252"), ("张三", "gbk"), ("张三", "utf-16")])
def test_a_list_may_be_in_excels_encodings(tmp_path, name, encoding):
    nifti_case(tmp_path / name)
    (tmp_path / "cases.csv").write_text(f"T2,label\n{name}/T2.nii.gz,{name}/label.nii.gz\n", encoding)
    assert read_cohort(tmp_path / "cases.csv")[name].voxels.sum() == 58


def to_segment(*inputs):
    with open_inputs(inputs, SequenceChoice(), inputs[0].parent / "out") as cases:
        return {case.name: {name: scan.name for name, scan in case.sequences.items()} for case in cases}


def test_segment_reads_a_list_with_no_labels(listed, tmp_path):
    nifti_case(tmp_path / "a")
    path = listed("T2 scans\ncase,T2,label\na,my scans/0.nii.gz,\nb,my scans/1.nii.gz,not yet.nii\n")
    assert to_segment(path) == {"a": {"T2": "0.nii.gz"}, "b": {"T2": "1.nii.gz"}}
    assert list(to_segment(path, tmp_path / "a")) == ["a", "a-2", "b"]
    assert to_segment(listed("T2\na/T2.nii.gz\n")) == {"a": {"T2": "T2.nii.gz"}}


def test_segment_reads_the_test_images_of_a_data_set(tmp_path):
    root = dataset(tmp_path / "Task01", channel_names=CHANNELS)
    with pytest.raises(UserError, match="no cases in imagesTs"):
        to_segment(root)
    for channel in range(4):
        save(root / f"imagesTs/NPC_0009_{channel:04}.nii.gz", noise(channel))
    files = {name: f"NPC_0009_{channel:04}.nii.gz" for channel, name in enumerate(("T1", "T1CE", "T2"), 1)}
    assert to_segment(root) == to_segment(root / "imagesTs") == {"NPC_0009": files}
    assert list(to_segment(as_decathlon(root) / "imagesTr")) == ["NPC_0001", "NPC_0002"]
