import os
import subprocess
import sys
import tempfile

import pytest

from nasoseg.atomic import (
    begins_with,
    check_target,
    claimed,
    clear_scratch,
    scratch_folder,
    set_aside,
    whole_file,
    whole_folder,
)
from nasoseg.errors import UserError


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_an_interrupted_file_leaves_the_old_one(tmp_path):
    (target := tmp_path / "a.txt").write_text("old")
    with pytest.raises(KeyboardInterrupt), whole_file(target) as staged:
        staged.write_text("half")
        raise KeyboardInterrupt
    assert target.read_text() == "old" and names(tmp_path) == ["a.txt"]


def test_a_new_folder_appears_only_when_complete_and_an_old_one_keeps_other_files(tmp_path):
    with whole_folder(target := tmp_path / "deep/case") as staged:
        (staged / "a").write_text("1")
        assert not target.exists()
    with whole_folder(target, last="b") as staged:
        (staged / "b").write_text("2")
    assert names(target) == ["a", "b"] and names(target.parent) == ["case"]


def test_the_longest_name_can_be_staged(tmp_path):
    with whole_file(target := tmp_path / ("鼻" * 85)) as staged:
        staged.write_text("whole")
    assert target.read_text() == "whole"


@pytest.mark.parametrize("opened", [whole_file, whole_folder, claimed])
def test_an_unwritable_place_gets_a_sentence(tmp_path, opened):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(UserError, match="cannot be written"), opened(tmp_path / "file/out"):
        pass
    assert (tmp_path / "file").read_text() == "mine"


def test_a_second_claim_is_refused_and_leaves_the_first_its_work(tmp_path):
    with claimed(tmp_path) as work:
        with pytest.raises(UserError, match="in use by another run"), claimed(tmp_path):
            pass
        assert work.is_dir()
    assert not work.exists()


KILLED_WHILE_WRITING = """
import os, sys
from pathlib import Path
from nasoseg.atomic import claimed, scratch_folder, whole_folder
home = Path(sys.argv[1])
with scratch_folder("nasoseg-unzipped-") as a, whole_folder(home / "new") as b, claimed(home / "old") as c:
    for folder in (a, b, c):
        (folder / "patient.dcm").write_text("a patient")
    os._exit(1)
"""


def test_the_next_run_clears_what_a_killed_one_left_but_nothing_in_use_and_nothing_of_the_users(tmp_path, monkeypatch):
    (scratch := tmp_path / "tmp").mkdir()
    (mine := scratch / "nasoseg-results-202401011200").mkdir()
    subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, tmp_path], env=os.environ | {"TMPDIR": str(scratch)})
    assert len(list(tmp_path.rglob("patient.dcm"))) == 3
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    with scratch_folder("nasoseg-unzipped-") as unzipped, whole_folder(tmp_path / "old") as staged:
        assert not list(tmp_path.rglob("patient.dcm"))
        clear_scratch()
        with claimed(tmp_path / "old"):
            assert unzipped.is_dir() and staged.is_dir()
    assert names(tmp_path) == ["old", "tmp"] and list(scratch.iterdir()) == [mine]


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_an_input_is_known_under_any_name(tmp_path, link):
    (scan := tmp_path / "scan").write_text("ours")
    link(scan, tmp_path / "alias")
    with pytest.raises(UserError, match="is also an input"):
        check_target(scan, begins_with(b"ours"), overwrite=True, inputs=[None, tmp_path / "gone", tmp_path / "alias"])


@pytest.mark.parametrize(
    ("text", "overwrite", "refusal"),
    [("mine", True, "not written by"), ("mine", False, "not written by"), ("ours", False, "`overwrite`")],
)
def test_overwrite_reaches_only_earlier_outputs(tmp_path, text, overwrite, refusal):
    (target := tmp_path / "out").write_text(text)
    with pytest.raises(UserError, match=refusal):
        check_target(target, begins_with(b"ours"), overwrite=overwrite)
    for harmless in ("ours, from before", ""):
        target.write_text(harmless)
        check_target(target, begins_with(b"ours"), overwrite=True)


def test_edited_files_are_set_aside_under_free_names(tmp_path):
    for text in "12":
        (tmp_path / "mask.nii.gz").write_text(text)
        assert set_aside(tmp_path / "mask.nii.gz").read_text() == text
    assert names(tmp_path) == ["mask-edited-1.nii.gz", "mask-edited-2.nii.gz"]
