import shutil
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Timer

import pytest

from nasoseg.batch import cluster
from nasoseg.batch.run import segment_all
from nasoseg.bundled import bundled_folder
from nasoseg.errors import UserError
from tests.support.batches import case_folders, patient, record, truncate, wait_until
from tests.support.cluster import dask, scheduler  # noqa: F401

# ruff: noqa: F811 (the fixtures are imported)

distributed = pytest.importorskip("distributed", reason="Dask's distributed is not installed")


def test_a_cluster_that_loses_a_worker_gives_the_local_result(nasoseg, dask, scheduler, tmp_path, monkeypatch):
    _, address = scheduler
    workers = [dask("worker", address, "--no-nanny", "--nthreads", 1, "--name", name) for name in ("first", "second")]
    monkeypatch.chdir(tmp_path)
    shutil.copytree(bundled_folder("models") / "demo", "model")
    for number in range(3):
        patient(tmp_path / f"patients/00{number}")
    patient(tmp_path / "patients/003", dicom=True)
    shutil.make_archive("patients/004", "zip", "patients/000")
    truncate(patient(tmp_path / "patients/005") / "T2.nii.gz")
    assert nasoseg("segment", "patients/000", "-o", "local").status == 0

    with distributed.Client(address, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=120)
        first = next(key for key, worker in client.scheduler_info()["workers"].items() if worker["name"] == "first")
        unzipped = []

        def kill_when_busy():
            wait_until(lambda: client.processing()[first])
            workers[0].kill()
            unzipped.extend(tmp_path.glob("out/.*/*/004.zip/T1.nii.gz"))

        with ThreadPoolExecutor() as pool:
            killing = pool.submit(kill_when_busy)
            outcome = nasoseg("segment", "patients", "-o", "out", "--model", "model", "--scheduler", address)
            killing.result()
        assert outcome.status == 1 and "5 done, 0 skipped, 1 failed" in outcome.err
        loads = client.run(lambda: sys.modules["nasoseg.inference.segment"].load_chain.cache_info().misses)
    assert list(loads.values()) == [1] and unzipped
    assert case_folders(tmp_path / "out") == [f"00{number}" for number in range(6)]
    assert (tmp_path / "out/003/rtstruct.dcm").exists()
    for name in ("000", "001", "002", "004"):
        assert (tmp_path / f"out/{name}/mask.nii.gz").read_bytes() == (tmp_path / "local/000/mask.nii.gz").read_bytes()
    assert record(tmp_path / "out/000")["origin"] == record(tmp_path / "local/000")["origin"]

    with cluster.connected(address) as client, pytest.raises(UserError, match="shared file system"):
        list(cluster.on_cluster(client, lambda folder: cluster.Errand(dict, (folder,)), [tmp_path / "unshared"]))


def test_no_workers_and_a_lost_scheduler_end_the_run_with_a_sentence(scheduler, tmp_path, monkeypatch):
    process, address = scheduler
    monkeypatch.setattr(cluster, "_CONNECT_S", 2)
    run = partial(segment_all, patient(tmp_path / "007"), tmp_path / "out", scheduler=address)
    with monkeypatch.context() as patch, pytest.raises(UserError, match="has no workers"):
        patch.setattr(cluster, "LONGEST_WITHOUT_WORKERS_S", 0)
        run()
    with pytest.raises(UserError, match="was lost"):
        run(progress=lambda activity, _: activity == "Segmenting" and Timer(0.3, process.kill).start())
    assert case_folders(tmp_path / "out") == []


def test_a_scheduler_that_does_not_answer_gets_a_sentence(nasoseg, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_S", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        outcome = nasoseg("segment", patient(tmp_path / "007"), "-o", tmp_path / "out", "--scheduler", address)
    assert (outcome.status, outcome.err.count("\n")) == (1, 1) and "does not answer" in outcome.err
