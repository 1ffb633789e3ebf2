import pytest

from nasoseg.errors import UserError
from nasoseg.recipe import load_recipe
from nasoseg.text import read_text

ANY = ("utf-8", "utf-8-sig", "utf-16", "utf-16-be")


@pytest.mark.parametrize(
    ("name", "encodings"),
    [
        *((name, ("cp1252", *ANY)) for name in ("Müller", "José", "Søren", "a+b-c")),
        *((name, ("gbk", *ANY)) for name in ("张三", "病例1", "患者", "鼻咽癌", "T1增强")),
    ],
)
def test_text_is_the_same_however_it_was_encoded(tmp_path, name, encodings):
    text = f"case,T2,label\r\n{name},{name}/T2.nii.gz,{name}/label.nii.gz\r\n"
    for encoding in encodings:
        (tmp_path / "file").write_bytes(text.encode(encoding))
        assert read_text(tmp_path / "file") == text, encoding


def test_what_is_no_text_is_refused(tmp_path):
    (tmp_path / "file").write_bytes(b"\x81\x00\xff")
    with pytest.raises(UserError, match="save it as UTF-8"):
        read_text(tmp_path / "file")


@pytest.mark.parametrize("encoding", ["gbk", "utf-16"])
def test_a_recipe_may_be_in_any_of_them(tmp_path, encoding):
    (tmp_path / "mine.toml").write_text('# 边界\nextends = "default"\n[localiser]\nmargin_px = 20\n', encoding)
    assert load_recipe(str(tmp_path / "mine.toml")).localiser.margin_px == 20
