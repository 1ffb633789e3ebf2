import shutil
import threading

import pydicom
import pytest
from pydicom.uid import RTStructureSetStorage
from pynetdicom import AE, evt

import nasoseg as library
from benchmarks.node_rig import Node, Port, contours, wait_for
from nasoseg.node.ledger import Ledger, Parcel
from nasoseg.node.sending import couriers_for
from nasoseg.node.settings import Destination, NodeSettings
from tests.support.planning_ct import write_registration


@pytest.fixture(scope="module")
def segmented(tmp_path_factory, study):
    (outcome,) = library.segment_all(study[0].parents[1], output := tmp_path_factory.mktemp("out"), model="demo")
    return output / outcome.result.case


@pytest.fixture
def output(segmented, tmp_path):
    shutil.copytree(segmented, tmp_path / "results/case")
    return tmp_path / "results"


@pytest.fixture
def site(tmp_path, tps):
    with Node(tmp_path, tps) as node:
        yield node.site_file


def test_send_waits_for_the_destination_and_sends_once_unless_asked(nasoseg, output, site, tps):
    ended = nasoseg("send", output, "--rules", site, "--wait", 0)
    assert ended.status == 1 and "does not answer" in ended.err and "case: has not reached TPS" in ended.err

    (later := threading.Timer(0.2, tps.start)).start()
    assert nasoseg("send", output, "--rules", site).status == 0
    later.join()
    (arrived,) = tps.received()
    assert contours(arrived) == contours(pydicom.dcmread(output / "case/rtstruct.dcm"))
    assert b"PHANTOM" not in (output / ".node/ledger.sqlite").read_bytes()

    for folder in (output, output / "case"):
        assert "already sent" in nasoseg("send", folder, "--rules", site).out and len(tps.received()) == 1
    assert nasoseg("send", output, "--rules", site, "--again").status == 0 and len(tps.received()) == 2


def test_send_names_each_case_that_it_cannot_vouch_for(nasoseg, output, site, tps):
    for name in ("swapped", "failed"):
        shutil.copytree(output / "case", output / name)
    with (output / "swapped/rtstruct.dcm").open("ab") as file:
        file.write(b"\0\0")
    (record := output / "failed/result.json").write_text(record.read_text().replace('"ok"', '"failed"'))
    tps.start()
    ended = nasoseg("send", output, "--rules", site)
    assert ended.status == 1 and ended.out.startswith("case: sent") and len(tps.received()) == 1
    assert "was changed after" in ended.err and "failed, so nothing is sent" in ended.err


def test_a_refused_set_holds_up_no_other_and_never_follows_its_replacement(segmented, tmp_path):
    def parcel(case, uid):
        dataset = pydicom.dcmread(segmented / "rtstruct.dcm")
        dataset.SOPInstanceUID = uid
        dataset.save_as(tmp_path / "set.dcm")
        registration = write_registration(tmp_path / "reg.dcm", uid, {})
        return Parcel(case, {f"{uid}.9": registration.read_bytes(), uid: (tmp_path / "set.dcm").read_bytes()})

    offered, told, port, picky = [], [], Port(), AE("TPS")

    def answer(event):
        offered.append(uid := event.request.AffectedSOPInstanceUID)
        return 0xA700 if uid == "1.1" or offered == ["1.1", "1.2"] else 0xB000

    picky.add_supported_context(RTStructureSetStorage)
    server = picky.start_server(("127.0.0.1", port.number), block=False, evt_handlers=[(evt.EVT_C_STORE, answer)])
    to, ledger = Destination(title="TPS", host="127.0.0.1", port=port.number), Ledger(tmp_path)
    for case, uid in (("a", "1.1"), ("b", "1.2"), ("a", "1.3")):
        ledger.queue(parcel(case, uid), [to])
    try:
        with couriers_for(NodeSettings(destinations=[to]), ledger, told.append):
            wait_for(lambda: not ledger.waiting(to), 10)
    finally:
        server.shutdown()
        port.close()
    assert offered == ["1.1", "1.2", "1.3", "1.2"] and ledger.state(to, "1.1") == "replaced"
    assert sum("takes no registration" in remark for remark in told) == 3


def test_the_queue_follows_a_destination_whose_port_was_mended(tmp_path):
    wrong, gone = (Destination(title=title, host="127.0.0.1", port=1) for title in ("TPS", "OLD"))
    mended, ledger = wrong.model_copy(update={"port": 2}), Ledger(tmp_path)
    ledger.queue(Parcel("case", {"1.2": b"content"}), [wrong, gone])
    assert ledger.follow([mended]) == {str(gone): 1}
    assert ledger.content(mended, "1.2") == b"content" and not ledger.waiting(wrong)
