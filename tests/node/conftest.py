import pytest

from benchmarks.node_rig import PlanningSystem, dcmtk, head, write_study
from nasoseg.node.inbox import Inbox
from nasoseg.node.settings import NodeSettings


@pytest.fixture(scope="session")
def with_dcmtk():
    if not dcmtk("storescu"):
        pytest.skip("dcmtk is not installed")


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """Its files, T1 first."""
    return write_study(tmp_path_factory.mktemp("study"), head(1), "001")


@pytest.fixture
def open_inbox(tmp_path):
    (tmp_path / "work").mkdir()

    def opened(**settings):
        return Inbox(tmp_path / "received", tmp_path / "work", NodeSettings(**{"min_free_gb": 0} | settings))

    return opened


@pytest.fixture
def tps(tmp_path, with_dcmtk):
    """Not yet started."""
    with PlanningSystem(tmp_path / "tps") as system:
        yield system
