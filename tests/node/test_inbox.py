import errno
import io
import os
import re
import time

import pydicom
import pytest

from nasoseg.node.inbox import Refusal, header_in, refused_count


def changed(path, **values):
    dataset, stream = pydicom.dcmread(path), io.BytesIO()
    dataset.update(values)
    dataset.save_as(stream)
    return stream.getvalue()


def held(tmp_path):
    return sorted(tmp_path.glob("received/*/*/*/*.dcm"))


@pytest.mark.skipif(os.name == "nt", reason="folders are not flushed there")
def test_a_file_and_every_folder_above_it_are_flushed_before_success(open_inbox, study, tmp_path, monkeypatch):
    inbox, flushed = open_inbox(), []
    monkeypatch.setattr(os, "fsync", lambda descriptor: flushed.append((os.fstat(descriptor).st_ino, held(tmp_path))))
    inbox.add(study[0].read_bytes())
    (file,) = held(tmp_path)
    assert flushed[-2:] == [(file.stat().st_ino, []), (file.parent.stat().st_ino, [file])]
    assert {folder.stat().st_ino for folder in file.parents[1:4]} <= {inode for inode, _ in flushed}
    assert file.read_bytes() == study[0].read_bytes()


def test_nothing_from_a_header_becomes_a_path(open_inbox, study, tmp_path):
    keywords = "PatientID", "PatientName", "StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"
    open_inbox().add(changed(study[0], **dict.fromkeys(keywords, "../outside")))
    (file,) = tmp_path.rglob("*.dcm")
    assert re.fullmatch(r"received/\d+/\d+/MR/\d+\.dcm", file.relative_to(tmp_path).as_posix())


def test_a_copy_replaces_its_original_but_slices_with_one_uid_are_all_kept(open_inbox, study, tmp_path):
    inbox = open_inbox()
    for path in (*study[:3], study[0]):
        inbox.add(changed(path, SOPInstanceUID="1.2.3"))
    assert len(held(tmp_path)) == 3


def test_a_patient_waits_until_finished_even_across_a_restart(open_inbox, study):
    inbox = open_inbox(quiet_seconds=60)
    inbox.add(study[0].read_bytes())
    assert not inbox.quiet_patients(time.monotonic() + 59)
    (first,) = inbox.quiet_patients(time.monotonic() + 60)
    inbox.add(study[-1].read_bytes())
    inbox.finish(*first)

    inbox = open_inbox(quiet_seconds=60)
    assert not inbox.quiet_patients(time.monotonic() + 59)
    (again,) = inbox.quiet_patients(time.monotonic() + 60)
    inbox.finish(*again)
    assert not open_inbox(quiet_seconds=0).quiet_patients(time.monotonic())


def test_a_failed_write_leaves_no_file_and_is_remembered_until_the_image_comes(
    open_inbox, study, tmp_path, monkeypatch
):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    inbox = open_inbox()
    inbox.add(study[0].read_bytes())
    with monkeypatch.context() as patch, pytest.raises(Refusal) as refusal:
        patch.setattr(os, "fsync", full)
        inbox.add(study[1].read_bytes())
    (file,) = held(tmp_path)
    assert refusal.value.status == 0xA700 and refused_count(file.parent) == 1 and not any(tmp_path.glob("work/*"))
    inbox.add(study[1].read_bytes())
    assert refused_count(file.parent) == 0


def test_a_study_that_was_refused_whole_still_says_whose_it_is(open_inbox, study, tmp_path):
    with pytest.raises(Refusal):
        open_inbox(min_free_gb=1e9).add(study[0].read_bytes())
    (folder,) = tmp_path.glob("received/*/*/MR")
    assert header_in(folder).text("PatientID") == "PHANTOM001" and not held(tmp_path)


def test_the_limit_counts_a_copy_once_and_outlasts_a_restart(open_inbox, study):
    limit_gb = 2.5 * study[0].stat().st_size / 1e9
    inbox = open_inbox(max_study_gb=limit_gb)
    for path in study[:2] * 2:
        inbox.add(path.read_bytes())
    with pytest.raises(Refusal, match="max_study_gb"):
        open_inbox(max_study_gb=limit_gb).add(study[2].read_bytes())


def test_only_old_scans_that_were_dealt_with_are_deleted(open_inbox, study, tmp_path):
    inbox = open_inbox(keep_days=2, quiet_seconds=0)

    def add(patient, study_uid, age_days):
        before = set(held(tmp_path))
        inbox.add(changed(study[0], PatientID=patient, StudyInstanceUID=study_uid))
        (file,) = set(held(tmp_path)) - before
        os.utime(file.parent, (time.time() - age_days * 86400,) * 2)
        return file

    add("A", "1.1", 2.1)
    add("B", "1.2", 2.1)
    recent = add("B", "1.3", 1.9)
    for patient in inbox.quiet_patients(time.monotonic()):
        inbox.finish(*patient)
    waiting = add("C", "1.4", 9)
    inbox.delete_expired()
    assert set(tmp_path.rglob("*.dcm")) == {recent, waiting} and len(list(tmp_path.glob("received/*"))) == 2


@pytest.mark.parametrize(
    ("spoil", "status"),
    [
        (lambda path: path.read_bytes()[:700], 0xC000),
        (lambda path: bytes(2000), 0xC000),
        (lambda path: changed(path, StudyInstanceUID=""), 0xA900),
        (lambda path: changed(path, SOPClassUID=pydicom.uid.SecondaryCaptureImageStorage), 0xA900),
    ],
)
def test_what_cannot_be_filed_is_refused(open_inbox, study, tmp_path, spoil, status):
    with pytest.raises(Refusal) as refusal:
        open_inbox().add(spoil(study[0]))
    assert refusal.value.status == status and not any(tmp_path.glob("received/*"))
