"""The package works once it is installed away from the checkout."""

import ast
import json
import os
import re
import subprocess
import sys
import sysconfig
import tomllib
from importlib.metadata import packages_distributions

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


def test_every_import_is_declared_and_every_dependency_imported_and_credited(sample_data):
    root = sample_data.parent
    project = tomllib.loads((root / "pyproject.toml").read_text("utf-8"))["project"]
    extras = project["optional-dependencies"]
    optional = [one for name, wanted in extras.items() if name != "dev" for one in wanted]
    declared = {re.split("[>=]", one)[0].lower() for one in project["dependencies"] + optional}
    nodes = [node for path in (root / "nasoseg").rglob("*.py") for node in ast.walk(ast.parse(path.read_text("utf-8")))]
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    outside = {module.split(".")[0] for module in modules} - {"nasoseg", *sys.stdlib_module_names}
    providers = packages_distributions() | {"gdcm": ["python-gdcm"]}
    imported = {providers[module][0].lower().replace("_", "-") for module in outside}
    # torch's exporter imports the first, and pydicom's decoder the second, without requiring them.
    assert imported | {"onnxscript", "pyjpegls"} == declared
    assert [name for name in declared if name not in (root / "docs/install.md").read_text("utf-8").lower()] == []
