import zipfile

import pytest

from nasoseg.errors import UserError
from nasoseg.io import files
from nasoseg.io.files import shown, unpacked


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members:
            archive.writestr(name, content)
    return path


def test_a_zip_is_a_folder_until_the_block_ends(tmp_path):
    with unpacked(write_zip(tmp_path / "007.ZIP", [("a/1", b"x"), ("b\\2", b"y")])) as folder:
        assert (folder / "b/2").read_bytes() == b"y"
        assert shown(folder / "a/1") == "007.ZIP/a/1"
    assert not folder.exists()


@pytest.mark.parametrize("name", ["../escaped", "a/../../escaped", "..\\escaped", "C:/escaped", "{tmp}/escaped"])
def test_a_zip_cannot_write_outside_its_folder(tmp_path, monkeypatch, name):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    path = write_zip(tmp_path / "a.zip", [("fine", b"x"), (name.format(tmp=tmp_path), b"x")])
    with pytest.raises(UserError, match="points outside"), unpacked(path):
        pass
    assert list(tmp_path.rglob("*")) == [path]


def test_a_link_is_unpacked_as_a_plain_file(tmp_path):
    link = zipfile.ZipInfo("link")
    link.external_attr = 0o120777 << 16
    with unpacked(write_zip(tmp_path / "a.zip", [(link, str(tmp_path))])) as folder:
        assert not (folder / "link").is_symlink()


@pytest.mark.parametrize("limit", ["MAX_UNPACKED_BYTES", "ANY_RATIO_BELOW_BYTES", "MAX_MEMBERS"])
def test_a_zip_past_a_limit_is_refused(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(files, limit, 1)
    path = write_zip(tmp_path / "a.zip", [("a", bytes(10**6)), ("b", b"")])
    with pytest.raises(UserError, match="past the limit"), unpacked(path):
        pass


def test_a_zip_that_understates_its_size_is_refused(tmp_path):
    path = write_zip(tmp_path / "a.zip", [("a", bytes(10**6))])
    path.write_bytes(path.read_bytes().replace((10**6).to_bytes(4, "little"), (10).to_bytes(4, "little")))
    with pytest.raises(UserError, match="damaged"), unpacked(path):
        pass


def test_a_truncated_zip_is_named(tmp_path):
    path = write_zip(tmp_path / "a.zip", [("a", bytes(1000))])
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(UserError, match=r"a\.zip: is truncated"), unpacked(path):
        pass
