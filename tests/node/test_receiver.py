import shutil
import subprocess
import time
from contextlib import ExitStack

import pydicom
import pytest

from benchmarks.node_rig import Node, dcmtk
from nasoseg.discovery.site import read_rules
from nasoseg.errors import UserError
from nasoseg.io.dicom.pixels import decode_files
from nasoseg.node import receiver
from nasoseg.node.ledger import Ledger, Parcel
from nasoseg.node.receiver import FolderWatch, serving
from nasoseg.node.sending import couriers_for
from nasoseg.node.settings import NodeSettings


@pytest.fixture
def serve(tmp_path, open_inbox, with_dcmtk):
    """The node's port alone, in this process. Its remarks are in `.told`."""
    with ExitStack() as running:

        def started(**given):
            node = running.enter_context(Node(tmp_path, **given))
            node.settings, node.told = NodeSettings.of(read_rules(node.site_file), node.site_file), []
            node.inbox = open_inbox(**dict(node.settings))
            running.enter_context(serving(node.settings, node.inbox, node.told.append))
            return node

        yield started


def held(tmp_path):
    return list(tmp_path.glob("received/*/*/*/*.dcm"))


def test_each_transfer_syntax_is_kept_as_it_came_and_can_be_read(serve, study, tmp_path):
    node, original = serve(), pydicom.dcmread(study[0])
    ways = [
        (("dcmconv", "+ti"), "-xi"),
        (("dcmconv", "+tb"), "-xb"),
        (("dcmconv", "+td"), "-xd"),
        (("dcmcrle",), "-xr"),
        (("dcmcjpeg", "+e1"), "-xs"),
        (("dcmcjpls",), "-xt"),
    ]
    for (program, *options), proposal in ways:
        subprocess.run([dcmtk(program), *options, study[0], sent := tmp_path / "sent.dcm"], check=True)
        node.store([sent], proposal)
        (kept,) = held(tmp_path)
        assert len({pydicom.dcmread(path).file_meta.TransferSyntaxUID for path in (sent, kept)}) == 1
        assert (next(decode_files([kept])).frames == original.pixel_array).all()


@pytest.mark.parametrize(
    ("limit", "status", "kept"), [({"min_free_gb": 1e9}, "0xa700", 0), ({"max_study_files": 2}, "0xa701", 2)]
)
def test_a_full_disk_and_a_study_past_the_limit_are_out_of_resources(serve, study, tmp_path, limit, status, kept):
    node = serve(**limit)
    command = [*node.command("storescu", "-d"), *study[:3]]
    log = subprocess.run(command, capture_output=True, text=True).stderr
    assert f"{status}: Refused: Out of resources" in log and next(iter(limit)) in log
    assert len(held(tmp_path)) == kept and not node.echo().returncode


@pytest.mark.parametrize("deflated", [False, True])
def test_a_file_past_the_limit_is_not_kept(serve, study, tmp_path, monkeypatch, deflated):
    monkeypatch.setattr(receiver, "MAX_FILE_BYTES", 50_000)
    node, large = serve(), pydicom.dcmread(study[0])
    node.store(study[1:])  # together they are past it, too
    large.PixelData = bytes(60_000)
    large.save_as(tmp_path / "large.dcm")
    with pytest.raises(RuntimeError):
        node.store([tmp_path / "large.dcm"], *["-xd"] * deflated)
    assert len(held(tmp_path)) == len(study) - 1 and ("inflates past" if deflated else "a file past") in node.told[0]


def test_a_call_for_another_title_is_rejected_and_a_taken_port_is_named(serve):
    node = serve(title="OTHER")
    assert "Called AE Title Not Recognized" in node.echo().stderr and "not 'OTHER'" in node.told[0]
    with (
        pytest.raises(UserError, match=f"port {node.port.number}: cannot be"),
        serving(node.settings, node.inbox, print),
    ):
        pass


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_tls_admits_only_peers_with_a_trusted_certificate(serve, study, tmp_path):
    for name in ("ours", "other"):
        request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=node -addext subjectAltName=IP:127.0.0.1"
        files = "-keyout", f"{name}.key", "-out", f"{name}.pem"
        subprocess.run([*request.split(), *files], cwd=tmp_path, check=True, capture_output=True)
    tls = {"certificate": "ours.pem", "key": "ours.key", "authority": "ours.pem"}
    node, trusting = serve(tls=tls), ("+cf", tmp_path / "ours.pem")
    ours, other = (("+tls", tmp_path / f"{name}.key", tmp_path / f"{name}.pem") for name in ("ours", "other"))
    assert (
        node.echo().returncode and node.echo("+tla", *trusting).returncode and node.echo(*other, *trusting).returncode
    )
    node.store(study[:1], *ours, *trusting)

    structure_set = pydicom.dcmread(study[1])
    structure_set.SOPClassUID = pydicom.uid.RTStructureSetStorage
    structure_set.save_as(tmp_path / "set.dcm")
    parcel, ledger = Parcel("case", {"1.2": (tmp_path / "set.dcm").read_bytes()}), Ledger(tmp_path)
    to = {"title": "NASOSEG", "host": "127.0.0.1", "port": node.port.number, "tls": True}
    for authority, state in (("other.pem", "waiting"), ("ours.pem", "sent")):
        given = {"destinations": [to], "tls": tls | {"authority": authority}}
        settings = NodeSettings.model_validate(given, context=tmp_path)
        ledger.queue(parcel, settings.destinations)
        with couriers_for(settings, ledger, print) as (courier,):
            while not courier.is_done_trying(0):
                time.sleep(0.01)
        assert ledger.state(settings.destinations[0], "1.2") == state
    assert len(held(tmp_path)) == 2


def test_a_watched_file_is_taken_once_it_is_whole_and_never_again(open_inbox, study, tmp_path, monkeypatch):
    monkeypatch.setattr(receiver, "_SHORTEST_PAUSE_S", 0)
    monkeypatch.setattr(receiver, "_PAUSE_PER_LOOK", 0)
    (drop := tmp_path / "drop/Smith").mkdir(parents=True)
    inbox, told, content = open_inbox(), [], study[0].read_bytes()
    watch = FolderWatch(drop.parent, tmp_path / "out", inbox, Ledger(tmp_path), told.append)
    (drop / "Smith.txt").write_text("a report")
    for length in (0, 700, len(content) - 100, len(content)):
        (drop / "image").write_bytes(content[:length])
        watch.look()
    (kept,) = held(tmp_path)
    assert kept.read_bytes() == content == (drop / "image").read_bytes()
    assert told == [f"{drop.parent}: passed over 1 file: not DICOM."]
    kept.unlink()
    FolderWatch(drop.parent, tmp_path / "out", inbox, Ledger(tmp_path), told.append).look()
    assert not held(tmp_path)
