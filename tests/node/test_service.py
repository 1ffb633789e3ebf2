"""The node as a process of its own, between dcmtk's programs."""

import shutil
import signal
import subprocess
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import psutil
import pydicom
import pytest
from pydicom.uid import SpatialRegistrationStorage

from benchmarks import node as benchmark
from benchmarks.node_rig import Node, PlanningSystem, dcmtk, head, wait_for, write_study
from sample_data.generator.dicom import uid_from
from tests.support.planning_ct import make_planning_ct, write_planning_ct

pytestmark = pytest.mark.usefixtures("with_dcmtk")


@pytest.fixture(scope="module")
def department(tmp_path_factory, with_dcmtk):
    folder = tmp_path_factory.mktemp("department")
    with PlanningSystem(folder / "tps").start() as tps, Node(folder, tps, max_study_files=40).start() as node:
        yield SimpleNamespace(node=node, tps=tps)
        assert "PHANTOM" not in node.log and "Traceback" not in node.log


@pytest.fixture
def patient(department, tmp_path, request):
    """One of this test's own. `send` gives all the structure sets that have arrived for them, once all is done."""
    node, number = department.node, uid_from(request.node.name)[-8:]
    frame = uid_from(number)
    files = write_study(tmp_path / "mr", head(1), number, frame)

    def send(*batches):
        for batch in batches:
            node.store(batch)
        wait_for(node.is_idle)
        for path in node.output.glob("*/rtstruct.dcm"):
            uid = pydicom.dcmread(path, specific_tags=["SOPInstanceUID"]).SOPInstanceUID
            wait_for(lambda uid=uid: f"sent the structure set {uid}" in node.log)
        return [one for one in department.tps.received() if one.PatientID == f"PHANTOM{number}"]

    def result():
        (own,) = [one for one in node.results() if one["study_uid"] == uid_from(frame)]
        return own

    return SimpleNamespace(number=number, frame=frame, files=files, send=send, result=result)


def ct_of(patient, folder, **changes):
    ct = make_planning_ct(head(1), shape=(28, 64, 56), spacing_mm=(6, 4, 4))
    write_planning_ct(folder, replace(ct, mr_frame=patient.frame), registration=True, patient=patient.number)
    for path in folder.iterdir() if changes else ():
        dataset = pydicom.dcmread(path)
        dataset.update(changes)
        dataset.save_as(path)
    return sorted(folder.iterdir())


def worker_of(node):
    return next(one for one in psutil.Process(node.process.pid).children() if "spawn_main" in str(one.cmdline()))


def frame_of(structure_set):
    return structure_set.ReferencedFrameOfReferenceSequence[0].FrameOfReferenceUID


def replaced_by(structure_set):
    return [one.ReferencedSOPInstanceUID for one in structure_set.get("PredecessorStructureSetSequence", ())]


def test_a_late_series_replaces_the_result_and_a_resend_sends_nothing(patient, department):
    early = [file for file in patient.files if file.parent.name != "T1CE"]
    (first,) = patient.send(early)
    assert patient.result()["reference"] == "T2" and not replaced_by(first)
    (mask := department.node.output / patient.result()["case"] / "mask.nii.gz").write_bytes(b"someone's own")
    _, second = patient.send(patient.files)
    assert mask.with_name("mask-edited-1.nii.gz").read_bytes() == b"someone's own"
    assert patient.result()["reference"] == "T1CE" and replaced_by(second) == [first.SOPInstanceUID]

    for file in patient.files:  # as a PACS would pass them on
        subprocess.run([dcmtk("dcmconv"), "+ti", file, file], check=True)
    result = patient.result()
    assert len(patient.send(patient.files)) == 2 and patient.result() == result


def test_one_association_an_image_is_one_study_and_a_ct_may_come_first(patient, tmp_path, department):
    ct = ct_of(patient, tmp_path / "ct")
    assert not patient.send(ct)
    (arrived,) = patient.send(patient.files[:-8], *([file] for file in patient.files[-8:]))
    assert frame_of(arrived) == pydicom.dcmread(ct[0]).FrameOfReferenceUID and len(patient.result()["series"]) == 3
    wait_for(lambda: patient.result()["case"] in (department.node.output / "summary.csv").read_text("utf-8-sig"))


def test_a_ct_after_the_mr_gives_a_replacement_and_its_registration(patient, tmp_path, department):
    (first,) = patient.send(patient.files)
    ct = ct_of(patient, tmp_path / "ct")
    _, second = patient.send(ct)
    assert [frame_of(first), frame_of(second)] == [patient.frame, pydicom.dcmread(ct[0]).FrameOfReferenceUID]
    assert replaced_by(second) == [first.SOPInstanceUID]
    (ours,) = [one for one in department.tps.received(SpatialRegistrationStorage) if one.PatientID == first.PatientID]
    assert len(patient.send([Path(one.filename) for one in (ours, second)])) == 2


def test_the_ct_of_another_person_under_the_same_id_is_flagged_and_not_used(patient, tmp_path):
    (arrived,) = patient.send(ct_of(patient, tmp_path / "ct", PatientName="PHANTOM^OTHER") + patient.files)
    assert frame_of(arrived) == patient.frame and "CHECK" in arrived.StructureSetLabel
    assert any("but another name" in flag["message"] for flag in patient.result()["flags"])


def test_a_study_with_refused_images_fails_by_name(patient, department, tmp_path):
    more = write_study(tmp_path / "more", head(1), patient.number, "1.2", StudyInstanceUID=uid_from(patient.frame))
    with pytest.raises(RuntimeError, match="OutOfResources"):
        department.node.store(patient.files + more)
    assert not patient.send() and "lacks 1 image that the node had to refuse" in patient.result()["error"]


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="only Linux limits another process's files")
def test_a_result_that_cannot_be_written_is_tried_again(patient, department):
    worker, node = worker_of(department.node), department.node
    limits = worker.rlimit(psutil.RLIMIT_FSIZE)
    worker.rlimit(psutil.RLIMIT_FSIZE, (2000, limits[1]))
    node.store(patient.files)
    wait_for(lambda: "the study waits" in node.log, 60)
    worker.rlimit(psutil.RLIMIT_FSIZE, limits)
    assert len(patient.send()) == 1 and patient.result()["status"] == "ok"


def test_a_worker_that_dies_or_hangs_stops_nothing_in_a_watched_folder(tmp_path, tps, study):
    (drop := tmp_path / "drop").mkdir()
    with Node(tmp_path, tps.start(), preamble="patient_ids = true", max_seconds=4, keep_days=0) as node:
        assert not node.start("--folder", drop).port.is_open()
        worker_of(node).kill()
        shutil.copytree(study[0].parents[1], drop / "first")
        node.wait_until_sent(1)
        wait_for(lambda: (node.output / "summary.csv").exists() and not node.scans())

        worker_of(node).suspend()
        write_study(tmp_path / "second", head(1), "../2", uid_from(2))
        (tmp_path / "second").rename(drop / "second")
        wait_for(lambda: "failed" in node.log)
        assert node.stop(signal.SIGTERM) == 128 + signal.SIGTERM
    first, second = node.results()
    assert (first["case"], first["status"]) == ("PHANTOM001_20240101", "ok")
    assert second["case"] == "PHANTOM___2_20240101" and "was stopped after 4 seconds" in second["error"]
    assert len(list(drop.rglob("*.dcm"))) == 2 * len(study)


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="dicom3tools is not installed")
def test_patients_from_four_senders_each_get_what_segment_gives(tmp_path):
    assert [one.text for one in benchmark.crowd(tmp_path, patients=3, quiet_s=1.5) if not one.is_met] == []


def test_kills_and_a_destination_that_is_down_lose_nothing(tmp_path):
    assert [one.text for one in benchmark.kills(tmp_path, patients=2, kills=2) if not one.is_met] == []


def test_unknown_callers_and_junk_disturb_nothing(tmp_path):
    assert [one.text for one in benchmark.strangers(tmp_path) if not one.is_met] == []
