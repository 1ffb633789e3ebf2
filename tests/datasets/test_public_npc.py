"""Against a server on loopback that holds a miniature of the public set. No test goes near the real record."""

import hashlib
import json
import shutil
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest

from nasoseg.datasets import public_npc as download
from nasoseg.errors import LeftOut, UserError
from sample_data.generator import make_phantom
from tests.support.cohorts import public_patient, read_cohort
from tests.support.training import quick_recipe

PHANTOM = make_phantom(1, shape=(12, 80, 68), lesion=True)


class Zenodo(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        if self.path == "/record":
            self.answer(server.record_status, json.dumps(server.record).encode())
            return
        assert self.path == "/record/files/primary_data.zip/content"
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.starts.append(start)
        start *= server.honours_range
        self.answer(206 if start else 200, server.archive[start:], server.cuts.pop(0) if server.cuts else None)

    def answer(self, status, body, cut=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:cut])

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    root = tmp_path_factory.mktemp("public")
    public_patient(root / "data/MRI-Segments/001", phantom=PHANTOM)
    public_patient(root / "data/MRI-Segments/002", lambda mask: mask[:, :, :-1])
    return Path(shutil.make_archive(str(root / "primary_data"), "zip", root, "data")).read_bytes()


@pytest.fixture(autouse=True)
def server(archive, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Zenodo) as server:
        server.archive, server.starts, server.cuts, server.honours_range = archive, [], [], True
        file = {"key": "primary_data.zip", "size": len(archive), "checksum": f"md5:{hashlib.md5(archive).hexdigest()}"}
        server.record = {"metadata": {"title": "NPC", "license": {"id": "cc-by-4.0"}}, "files": [file]}
        server.record_status = 200
        monkeypatch.setenv(download.RECORD_URL_VARIABLE, f"http://127.0.0.1:{server.server_port}/record")
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setattr(download.time, "sleep", lambda seconds: None)
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def fetch(folder):
    return download.fetch_public_set(folder, lambda done, total: None, lambda terms: None)


def test_the_terms_come_before_the_bytes_and_the_archive_is_a_cohort(tmp_path, server):
    events = []
    path = download.fetch_public_set(
        tmp_path, lambda *counts: events.append(counts), lambda terms: events.append((terms.licence, *server.starts))
    )
    assert (events[0], events[-1]) == (("cc-by-4.0",), (len(server.archive),) * 2)
    labels = read_cohort(path)
    assert labels["001"].voxels.sum() == PHANTOM.label.voxels.sum() and isinstance(labels["002"], LeftOut)
    server.record_status = 500
    assert fetch(tmp_path) == path and server.starts == [0]


@pytest.mark.parametrize(("honours_range", "starts"), [(True, [0, 1000, 4000]), (False, [0, 1000, 3000])])
def test_a_cut_connection_is_taken_up_again(tmp_path, server, honours_range, starts):
    server.cuts, server.honours_range = [1000, 3000], honours_range
    assert fetch(tmp_path).read_bytes() == server.archive
    assert server.starts == starts


def test_a_later_run_resumes_what_an_earlier_one_gave_up(tmp_path, server):
    server.cuts = [1000, 0, 0, 0]
    with pytest.raises(UserError, match="run the command again, which resumes"):
        fetch(tmp_path)
    assert not (tmp_path / "primary_data.zip").exists()
    assert fetch(tmp_path).read_bytes() == server.archive
    assert server.starts[-1] == 1000 and len(list(tmp_path.iterdir())) == 1


def test_a_wrong_checksum_leaves_nothing(tmp_path, server):
    server.archive = server.archive[:-1] + b"x"
    with pytest.raises(UserError, match="checksum"):
        fetch(tmp_path)
    assert not list(tmp_path.iterdir())


def test_faults_of_the_record_and_the_disk_are_one_sentence_each(tmp_path, server):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="cannot be written"):
        fetch(tmp_path / "file")
    server.record["files"][0]["size"] = 2**60
    with pytest.raises(UserError, match="no room"):
        fetch(tmp_path)
    server.record["files"] = []
    with pytest.raises(UserError, match=r"lists no primary_data\.zip"):
        fetch(tmp_path)
    server.record = "<html>"
    with pytest.raises(UserError, match="did not answer with a Zenodo record"):
        fetch(tmp_path)
    server.record_status = 503
    with pytest.raises(UserError, match="503"):
        fetch(tmp_path)
    assert not server.starts


def test_one_command_downloads_the_set_and_trains_on_it(nasoseg, tmp_path, monkeypatch, server):
    monkeypatch.setattr(download.platformdirs, "user_cache_path", lambda *_, **__: tmp_path / "cache")
    server.cuts = [1000]
    outcome = nasoseg("train", "public-npc", "-o", tmp_path / "model", "--recipe", quick_recipe(tmp_path, 2))
    assert outcome.status == 0 and server.starts == [0, 1000]
    assert "cc-by-4.0" in outcome.err and "Left out" in outcome.err
    assert (tmp_path / "model/model.json").is_file()
