import pytest

from nasoseg.discovery.cases import open_cases
from nasoseg.discovery.sources import RefusedCase, SequenceChoice
from tests.support.dicom_series import make_grid, noise, uid_of, write_series


def add(folder, number, sequence, description="", *, plane="axial", height_mm=0, **attributes):
    volume = noise(make_grid((4, 4, 4), (25, 1, 1), plane=plane, centre_mm=(0, 0, height_mm)))
    write_series(folder, volume, sequence, number=number, SeriesDescription=description, **attributes)


def case_in(folder, **choice):
    with open_cases([folder], SequenceChoice(**choice)) as (case,):
        return case


def chosen(folder, **choice):
    case = case_in(folder, **choice)
    return str(case.error) if isinstance(case, RefusedCase) else {k: s.short_name for k, s in case.sequences.items()}


@pytest.mark.parametrize("has_descriptions", [True, False])
def test_a_routine_protocol_needs_no_option(tmp_path, has_descriptions):
    def series(number, sequence, description, **options):
        add(tmp_path, number, sequence, description * has_descriptions, **options)

    for offset, plane in enumerate(["sagittal", "coronal", "axial"]):
        series(1, "T1", "localizer", plane=plane)
        series(2 + offset, "T1", f"t1_tse_{plane[:3]}", plane=plane)
        series(5 + offset, "T2", f"t2_tse_{plane[:3]}", plane=plane)
    series(8, "T2", "t2_tse_fs_tra", ScanOptions="FS")
    series(9, "T2", "t2_tse_fs_tra_neck", ScanOptions="FS", height_mm=-100)
    for b_value in (0.0, 800.0):
        series(10, "T2", "ep2d_diff", ScanningSequence="EP", DiffusionBValue=b_value)
    series(11, "T2", "ep2d_diff_ADC", ImageType=["DERIVED", "PRIMARY", "DIFFUSION", "ADC"])
    series(12, "T1CE", "t1_tse_fs_cor", plane="coronal", ScanOptions="FS")
    series(13, "T1CE", "t1_tse_fs_tra", ScanOptions="FS")
    series(14, "T1CE", "t1_tse_fs_tra_neck", ScanOptions="FS", height_mm=-100)
    assert chosen(tmp_path) == {"T1": "4", "T2": "8", "T1CE": "13"}
    assert chosen(tmp_path, fat_suppressed_t2=False)["T2"] == "7"
    assert any("several levels" in note for note in case_in(tmp_path).notes) != has_descriptions


def test_a_neck_stack_is_not_used_even_if_it_is_the_only_one_with_contrast(tmp_path):
    add(tmp_path, 1, "T2", "t2 tra")
    add(tmp_path, 2, "T1CE", "t1 tra neck", height_mm=-100)
    assert chosen(tmp_path) == {"T2": "1"}


def test_a_brain_stack_does_not_displace_the_nasopharynx(tmp_path):
    add(tmp_path, 1, "T2", "t2 brain", height_mm=80)
    add(tmp_path, 2, "T2", "t2 tra")
    assert chosen(tmp_path) == {"T2": "2"}


@pytest.mark.parametrize(
    ("description", "attributes", "expected"),
    [
        ("t1", {"RepetitionTime": 4000, "EchoTime": 100}, "T2"),
        ("Ax T1 FLAIR", {"RepetitionTime": 2200, "EchoTime": 24, "InversionTime": 860}, "T1"),
        ("", {"RepetitionTime": 4000, "EchoTime": 40, "InversionTime": 180}, "T2"),
        ("t2", {"RepetitionTime": 9000, "EchoTime": 120, "InversionTime": 2500}, None),
        ("pd+t2", {"RepetitionTime": 3000, "EchoTime": 12}, None),
        ("", {"ScanningSequence": "GR", "RepetitionTime": 2300, "EchoTime": 3, "InversionTime": 900}, "T1"),
        ("", {"ScanningSequence": "GR", "RepetitionTime": 600, "EchoTime": 20}, None),
        ("AX T1+C", {}, "T1CE"),
        ("t1", {"ContrastBolusAgent": "NONE"}, "T1"),
        ("t1 pre", {"ContrastBolusAgent": "Gd"}, "T1"),
        ("t1", {"ContrastBolusAgent": "Gd", "AcquisitionTime": "0900", "ContrastBolusStartTime": "0915"}, "T1"),
        ("Ax T1 TSE +C pre-CCRT", {"ContrastBolusAgent": "Gd"}, "T1CE"),
        ("Ax T1 pre-CCRT", {"ContrastBolusAgent": "Gd"}, "T1CE"),
        ("T1_post-CCRT", {}, "T1"),
        ("T1WI 压脂 增强".encode("gbk").decode("latin-1"), {}, "T1CE"),
        ("T1 强化".encode().decode("latin-1"), {}, "T1CE"),
        ("t1_tra_SUB", {"ContrastBolusAgent": "Gd"}, None),
        ("T2 FS", {"RepetitionTime": None, "EchoTime": None}, "T2"),
    ],
)
def test_headers_tell_the_sequence(tmp_path, description, attributes, expected):
    add(tmp_path, 1, "T1", description, **attributes)
    assert case_in(tmp_path).verdicts[0].sequence == expected


def test_order_tells_contrast_where_the_agent_is_in_every_series(tmp_path):
    for number, (sequence, description) in enumerate([("T1", "t1"), ("T2", "t2"), ("T1", "t1 +C")], 1):
        add(tmp_path, number, sequence, description, ContrastBolusAgent="Gd")
    assert chosen(tmp_path) == {"T1": "1", "T2": "2", "T1CE": "3"}


def test_a_t1_acquired_after_a_contrast_series_has_contrast(tmp_path):
    add(tmp_path, 1, "T1", AcquisitionTime="090000")
    add(tmp_path, 2, "T1CE", plane="coronal", AcquisitionTime="091000")
    add(tmp_path, 3, "T1", AcquisitionTime="091500")
    assert chosen(tmp_path) == {"T1": "1", "T1CE": "3"}


def test_the_water_image_of_a_dixon_series_is_chosen(tmp_path):
    for kind in ("F", "IP", "OP", "W"):
        add(tmp_path, 1, "T1CE", "mDIXON", ImageType=["DERIVED", "PRIMARY", kind])
    assert chosen(tmp_path) == chosen(tmp_path, overrides={"T1CE": "1"}) == {"T1CE": "1.4"}


def test_equal_candidates_are_not_guessed_between(tmp_path):
    add(tmp_path, 4, "T2", "t2 a")
    add(tmp_path, 9, "T2", "t2 b")
    add(tmp_path, 2, "T1")
    assert "could equally be T2 (4 and 9); choose one with `t2` 4" in chosen(tmp_path)
    assert chosen(tmp_path, overrides={"T2": "9"}) == {"T1": "2", "T2": "9"}
    assert chosen(tmp_path, overrides={"T2": "none"}) == chosen(tmp_path, wanted=("T1",)) == {"T1": "2"}


def test_site_rules_override_the_ranking(tmp_path):
    add(tmp_path, 1, "T2", "t2 tra")
    add(tmp_path, 2, "T2", "t2 cor", plane="coronal")
    add(tmp_path, 3, "T1", "second run")
    (tmp_path / "site.toml").write_text('T2 = ["*cor", "*tra"]\nT1CE = "second*"')
    assert chosen(tmp_path, rules=tmp_path / "site.toml") == {"T2": "2", "T1CE": "3"}


def test_a_patients_folder_name_says_nothing_of_contrast(tmp_path):
    add(tmp_path / "CE 001 post", 1, "T1")
    assert chosen(tmp_path / "CE 001 post") == {"T1": "1"}


def test_real_series_are_recognised(real_data):
    assert chosen(real_data / "dicom/philips-head-sagittal") == {"T1": "1301"}
    assert chosen(real_data / "dicom/philips-enhanced") == {"T1": "301"}
    assert chosen(real_data / "dicom/rt-mim-oblique-mr") == {"T2": "10"}
    assert "has no usable T1, T2 or T1CE MR series [1.1: a localiser" in chosen(real_data / "dicom/ge-localiser")


def test_series_of_one_number_are_told_apart_by_a_file(tmp_path):
    for name in ("first", "second"):
        add(tmp_path / name, 4, "T2", name, SeriesInstanceUID=uid_of(name))
    assert "choose one with `t2` first/IM00001" in chosen(tmp_path)
    assert case_in(tmp_path, overrides={"T2": "second/IM00001"}).sequences["T2"].description == "second"


def test_a_stack_of_both_head_and_neck_does_not_set_the_level(tmp_path):
    write_series(tmp_path, noise(make_grid((12, 4, 4), (25, 1, 1), centre_mm=(0, 0, -70))), "T1", number=1)
    add(tmp_path, 2, "T2")
    add(tmp_path, 3, "T2", height_mm=-140)
    assert chosen(tmp_path) == {"T1": "1", "T2": "2"}


@pytest.mark.parametrize(
    ("sequence", "descriptions", "expected"),
    [
        ("T1", "Ax T1|C+Ax T1 FS", {"T1": "1", "T1CE": "2"}),
        ("T1", "Ax T1 C-|Ax T1 C+", {"T1": "1", "T1CE": "2"}),
        ("T1", "t1_tse_tra PreC|t1_tse_tra_fs_PostGd", {"T1": "1", "T1CE": "2"}),
        ("T1", "Ax T1 post nasal space|AX T1 FS W CON", {"T1": "1", "T1CE": "2"}),
        ("T1", "T1增强前|T1增強|T1增强减影压脂", {"T1": "1", "T1CE": "2"}),
        ("T1", "鼻咽平扫+增强 t1_tse_tra|t1_tse_tra_fs_c", {"T1": "1", "T1CE": "2"}),
        ("T1", "放疗定位T1|T1+C-横断 压脂像|定位像", {"T1": "1", "T1CE": "2"}),
        ("T1CE", "T1 neck w/wo contrast", {"T1CE": "1"}),
        ("T1", "Locator|Shimming|ASSET Cal|SENSE Ref|AX T1", {"T1": "5"}),
        ("T2", "t2_fse_wfi_tra_F|t2_fse_wfi_tra_OP|t2_fse_wfi_tra_IP|t2_fse_wfi_tra_W", {"T2": "4"}),
        ("T2", "Ax T2 Flex_Fat|Ax T2 Flex_InPhase", {"T2": "2"}),
        ("T2", "T2WI不压脂|T2WI抑脂|弥散 压脂|Ax MUSE b1000 fs", {"T2": "2"}),
        ("T2", "t2_tse_tra_ND|ORIG: t2_tse_tra|t2_haste_tra|t2_tse_tra", {"T2": "4"}),
    ],
)
def test_makers_and_sites_names_are_understood(tmp_path, sequence, descriptions, expected):
    for number, description in enumerate(descriptions.split("|"), 1):
        add(tmp_path, number, sequence, description, SpecificCharacterSet="GB18030")
    assert chosen(tmp_path) == expected


def test_a_protocol_name_that_series_share_says_nothing_of_contrast(tmp_path):
    for number, sequence in enumerate(["T1", "T2", "T1CE"], 1):
        add(tmp_path, number, sequence, ProtocolName="NP+C")
    assert chosen(tmp_path) == {"T1": "1", "T2": "2", "T1CE": "3"}


def test_a_patient_with_only_a_faulty_ct_is_refused_for_lack_of_mr(tmp_path):
    write_series(tmp_path, sequence="CT", ImageOrientationPatient=[0] * 6)
    assert "has no usable T1, T2 or T1CE MR series" in chosen(tmp_path)


def test_tags_outrank_a_bare_pre_or_post(tmp_path):
    add(tmp_path, 1, "T1", "T1 post")
    add(tmp_path, 2, "T1CE", "T1 pre")
    assert chosen(tmp_path) == {"T1": "1", "T1CE": "2"}
    assert "named as without contrast" in case_in(tmp_path).notes[0]


@pytest.mark.parametrize(
    ("description", "attributes"),
    [("T1 non-contrast", {}), ("T1 +C", {"AcquisitionTime": "0900", "ContrastBolusStartTime": "0915"})],
)
def test_tags_against_an_explicit_marker_are_refused_with_the_way_out(tmp_path, description, attributes):
    add(tmp_path, 1, "T2")
    add(tmp_path, 2, "T1CE", description, **attributes)
    assert "say which with `t1` 2 or `t1ce` 2" in chosen(tmp_path)
    assert chosen(tmp_path, overrides={"T1CE": "2"}) == {"T2": "1", "T1CE": "2"}
    assert chosen(tmp_path, known=("T2",)) == {"T2": "1"}


def test_sequences_that_the_model_does_not_know_play_no_part(tmp_path):
    for number, sequence in enumerate(["T1", "T1", "T2", "T1CE"], 1):
        add(tmp_path, number, sequence, f"scan {number}")
    assert "could equally be T1" in chosen(tmp_path)
    case = case_in(tmp_path, known=("T2",))
    assert (list(case.sequences), case.reference, case.notes) == (["T2"], "T2", ())
    assert chosen(tmp_path, known=("T2",), reference="T1CE") == {"T2": "3", "T1CE": "4"}
    assert "`t1ce` was not used" in case_in(tmp_path, known=("T2",), overrides={"T1CE": "4"}).notes[0]
