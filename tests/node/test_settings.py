import re
import tomllib
from pathlib import Path

import pytest

from nasoseg.discovery.site import read_rules
from nasoseg.node.settings import NodeSettings


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ('address = "0.0.0.0"', "names no callers"),
        ("quiet_second = 5", "node.quiet_second is wrong (there is no such setting)"),
        ("port = 70000", "node.port is wrong"),
        ("keep_days = nan", "node.keep_days is wrong"),
        ('title = "SEVENTEEN_LETTERS"', "1 to 16 ASCII characters"),
        ('callers = [{ title = "MR1", host = "the scanner" }]', "node.callers.host is wrong"),
        ('destinations = [{ title = "TPS", port = 104 }]', "node.destinations.host is wrong"),
        ('tls = { certificate = "absent.pem" }', "there is no file"),
        ('tls = { authority = "site.toml" }', "names no certificate"),
    ],
)
def test_a_wrong_site_file_stops_the_node_before_it_writes(nasoseg, tmp_path, lines, said):
    (site := tmp_path / "site.toml").write_text(f"[node]\n{lines}")
    ended = nasoseg("listen", "--rules", site, "-o", tmp_path / "out", "--model", "demo")
    assert ended.status == 1 and said in ended.err and str(site) in ended.err
    assert not (tmp_path / "out").exists()


def test_the_node_does_not_start_without_a_model(nasoseg, tmp_path):
    (site := tmp_path / "site.toml").write_text("[node]\nquiet_seconds = 60")
    ended = nasoseg("listen", "--rules", site, "-o", tmp_path / "out")
    assert ended.status == 2 and "--model demo" in ended.err


def test_the_manual_shows_every_setting_and_the_true_defaults(tmp_path):
    text = re.search(r"```toml\n(.*?)```", (Path(__file__).parents[2] / "docs/node.md").read_text(), re.DOTALL)[1]
    (site := tmp_path / "site.toml").write_text(text)
    for name in re.findall(r'"(\w+\.pem)"', text):
        (tmp_path / name).touch()
    shown, defaults = NodeSettings.of(read_rules(site), site), NodeSettings()
    assert set(tomllib.loads(text)["node"]) == set(NodeSettings.model_fields)
    differing = {name for name, value in shown if value != getattr(defaults, name)}
    assert differing == {"address", "callers", "destinations", "tls"} and defaults.address.is_loopback
