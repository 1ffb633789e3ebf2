import pytest

from nasoseg.discovery.site import read_rules
from nasoseg.errors import UserError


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
        ("#" * 70_000, "past the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_explained(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        rules_from(tmp_path, text)
