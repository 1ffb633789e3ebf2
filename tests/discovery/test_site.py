import pytest

from nasoseg.discovery.cases import SequenceChoice, open_cases
from nasoseg.discovery.site import SiteStructure, read_rules
from nasoseg.errors import UserError
from tests.support.dicom_series import write_series


def rules_from(tmp_path, text, encoding="utf-8"):
    (tmp_path / "site.toml").write_bytes(text.encode(encoding))
    return read_rules(tmp_path / "site.toml")


def test_the_most_specific_pattern_wins_and_ignore_beats_all(tmp_path):
    rules = rules_from(tmp_path, 't1 = "T1*"\r\nT1CE = ["t1* [km]"]\r\nIgnore = ["*old"]\r\n', "utf-8-sig")
    assert [rules.matching([name]).sequence for name in ("t1 tra", "T1  tra [KM]", "t1 old")] == ["T1", "T1CE", None]
    assert rules.matching(["t2"]) is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("T3 = ['a']", "unknown key 'T3'"),
        ("T1 = [4]", "list of patterns"),
        ("[T1]\nmatch = 'a'", "list of patterns"),
        ("T1 = t1*", "not valid TOML.*line 1"),
        ("T1 = 'a'\nT2 = 'A'", "under two keys"),
        ("", "no rule"),
        ("patient_ids = 'no'", "true or false"),
        ("node = 104", r"must be a table.*\[node\]"),
        ("structures = ['GTVp']", r"must be a table.*\[structures.GTVp\]"),
        ("[structures]\nGTVp = 'GTV_P'", "structures.GTVp must be a table"),
        ("[structures.GTVp]\nT2 = 'a'", "move it above"),
        ("[node]\npatient_ids = true", "move it above"),
        ("[structures.'../x']", "needs another name"),
        ("[structures.GTVp]\n[structures.gtv_p]", "two tables for GTVp"),
        ("[structures.GTVp]\nalias = 'a'", "'alias' is unknown"),
        ("[structures.GTVp]\nname = 7", "name must be in quotes"),
        ("[structures.GTVp]\nname = 'a\\b'", "no backslash"),
        ("[structures.GTVp]\nname = 'GTVn'", "for both GTVn and GTVp"),
        ("[structures.GTVp]\ncolour = 'reddish'", "under .structures.GTVp., 'reddish' is no colour"),
        ("[structures.GTVp]\ncolour = [300, 0, 0]", "is no colour"),
        ("[structures.GTVp]\ntype = 'gross tumour volume'", "DICOM ROI type"),
        ("[structures.GTVp]\naliases = ['*']", "more than a wildcard"),
        ("[structures.GTVp]\naliases = ['N*']\n[structures.GTVn]\naliases = ['n*']", "for both GTVp and GTVn"),
        ("#" * 70_000, "past the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_explained(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        rules_from(tmp_path, text)


def test_structures_go_by_nasosegs_names_and_the_departments_name_is_the_first_alias(tmp_path):
    text = '[structures.gtv_p]\nName = "GTV T"\ncolor = [255, 0, 8]\ntype = "gtv"\naliases = "NP*"\n[node]\nport = 1'
    site = rules_from(tmp_path, f"patient_ids = true\n{text}")
    assert site.structures == {"GTVp": SiteStructure("GTV T", (255, 0, 8), "GTV", ("NP*",))}
    assert (site.aliases, site.patient_ids, site.node) == ({"GTVp": ("GTV T", "NP*")}, True, {"port": 1})


def test_a_case_knows_its_study_and_gives_its_patient_id_only_if_the_site_allows_it(tmp_path):
    for folder, patient in (("a", "MRN7"), ("b", "MRN7"), ("c", "MRN8")):
        write_series(tmp_path / "data" / folder, patient=patient, study=folder, StudyDate="20240131")
    rules_from(tmp_path, "patient_ids = true")
    with open_cases([tmp_path / "data"]) as (a, b, c):
        assert a.patient_key == b.patient_key != c.patient_key and a.study_uid != b.study_uid
        assert (a.study_date, a.patient_id) == ("20240131", "")
    with open_cases([tmp_path / "data/c"], SequenceChoice.of(rules=tmp_path / "site.toml")) as (c,):
        assert "MRN8" in c.patient_id and "MRN8" not in repr(c)
