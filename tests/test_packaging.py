"""The package works once it is installed away from the checkout."""

import json
import os
import subprocess
import sys
import sysconfig

import pytest

PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


def wheel(root, folder):
    subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", folder, root], check=True)
    return next(folder.glob("nasoseg-*.whl"))


def git_url(root, folder):
    if not (root / ".git").exists():
        pytest.skip("this is not a git checkout")
    return f"git+{root.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_segments_a_dicom_patient(source, sample_data, tmp_path):
    site = tmp_path / "site"
    subprocess.run([*PIP, "install", *OFFLINE, "--target", site, source(sample_data.parent, tmp_path)], check=True)
    # -S keeps the checkout's editable install off the path; the libraries are put back by name.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(site), sysconfig.get_path("purelib")])}
    command = [sys.executable, "-S", site / "bin/nasoseg", "segment", sample_data / "dicom/phantom001", "-o", "out"]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    assert json.loads((tmp_path / "out/phantom001/result.json").read_text())["status"] == "ok"
    subprocess.run([*command, "--hint", "55:80,65:90,8:12"], cwd=tmp_path, env=environment, check=True)
    assert json.loads((tmp_path / "out/phantom001/result.json").read_text())["model"]["name"] == "guide"
    assert (tmp_path / "out/phantom001/rtstruct.dcm").exists() and (site / "nasoseg/pipelines/default.toml").exists()
