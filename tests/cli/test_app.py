import os
import shutil
import signal
import subprocess
import sys

import pytest

from nasoseg import __version__
from sample_data.generator import make_phantom
from sample_data.generator.cases import write_nifti_case

HEAVY = {"torch", "numpy", "scipy", "pydicom", "SimpleITK", "sklearn"}


def imported_by(*arguments):
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "nasoseg", *arguments], capture_output=True, text=True
    )
    assert run.returncode == 0
    return {line.rsplit("|")[-1].strip() for line in run.stderr.splitlines()}


@pytest.mark.parametrize("command", [[], ["segment"], ["train"]])
def test_help_loads_no_heavy_library(command):
    assert imported_by(*command, "--help") & {"typer", *HEAVY} == {"typer"}


def test_inspect_and_models_do_not_load_torch(sample_data):
    assert "torch" not in imported_by("inspect", sample_data) | imported_by("models")


@pytest.mark.parametrize("refiner", ["dcnet", "codl"])
def test_segmenting_nifti_on_a_cpu_loads_no_library_that_it_can_do_without(tmp_path, refiner):
    write_nifti_case(tmp_path / "case", make_phantom(99, lesion=True))
    loaded = imported_by("segment", tmp_path / "case", "-o", tmp_path / "out", "--refiner", refiner, "--device", "cpu")
    assert "onnxruntime" in loaded
    assert not loaded & {"torch", "sklearn", "matplotlib", "pydicom.dataset", "scipy.ndimage", "scipy.special"}


def test_the_version_is_shown(nasoseg):
    assert nasoseg("--version").out == f"nasoseg {__version__}\n"


def test_a_code_page_without_chinese_spells_the_name_out(sample_data, tmp_path):
    case = shutil.copytree(sample_data / "nifti/phantom003", tmp_path / "张三")
    command, environment = [sys.executable, "-m", "nasoseg", "inspect", case], {"PYTHONIOENCODING": "cp1252"}
    assert rb"\u5f20\u4e09" in subprocess.check_output(command, env=os.environ | environment)


SIGNALLED_WHILE_READING = """
import signal, sys
from nasoseg.cli.app import main
from nasoseg.outputs import convert
signal.signal(signal.SIGHUP, signal.SIG_DFL)
convert.discover = lambda folder: signal.raise_signal(int(sys.argv[1]))
main(sys.argv[2:])
"""


@pytest.mark.skipif(os.name == "nt", reason="sends POSIX signals")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGKILL"])
def test_no_unpacked_scan_outlasts_a_signal_or_else_the_next_run(sample_data, nasoseg, tmp_path, monkeypatch, name):
    (scratch := tmp_path / "tmp").mkdir()
    archive, number = shutil.make_archive(tmp_path / "a", "zip", sample_data / "dicom/phantom001"), signal.Signals[name]
    command = [sys.executable, "-c", SIGNALLED_WHILE_READING, f"{number:d}", "convert", archive, "-o", tmp_path / "out"]
    run = subprocess.run(command, env=os.environ | {"TMPDIR": str(scratch)}, capture_output=True)
    assert (run.returncode, run.stderr) == (-number if name == "SIGKILL" else 128 + number, b"")
    if name == "SIGKILL":
        assert list(scratch.rglob("*.dcm"))
        monkeypatch.setattr("tempfile.tempdir", str(scratch))
        nasoseg("models")
    assert not list(scratch.iterdir())
