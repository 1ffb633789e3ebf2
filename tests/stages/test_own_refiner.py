"""The examples of docs/add-a-refiner.md, taken from that page, and the guards round a user's code."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from nasoseg.errors import UserError
from nasoseg.geometry.boxes import whole_box
from nasoseg.geometry.masks import dice
from nasoseg.io.nifti import read_nifti
from nasoseg.recipe import OwnRefinerRecipe
from nasoseg.stages.refiner import OwnRefiner
from tests.support.training import blob_case, write_phantom

PAGE = (Path(__file__).parents[2] / "docs/add-a-refiner.md").read_text("utf-8")
QUICK_BASE = """
extends = "default"
validation_share = 0
grid.pixel_mm = 3
refiners.dcnet.training = { steps = 20, batch = 4, patch_px = [32] }
[localiser]
width = 12
coarseness = 1
margin_px = 4
[localiser.training]
steps = %d
batch = 6
patch_px = [32]
learning_rate = 0.01
augmentation = { rotation_deg = 10, zoom = 0, warp_px = 0, intensity = 0.05, sequence_dropout = 0 }
"""
COMPLETE = (
    "class Refiner:\n def __init__(self, device): ...\n fit = save = load = print\n def predict(self, *_): return "
)


def write_examples(folder, localiser_steps):
    """As on the page, but over a default recipe that trains in seconds."""
    (folder / "quick.toml").write_text(QUICK_BASE % localiser_steps)
    for name, text in re.findall(r"```\w+\n# (\S+)\n(.*?)```", PAGE, re.DOTALL):
        (folder / name).write_text(text.replace('extends = "default"', 'extends = "quick.toml"'))
    for seed in range(5):
        write_phantom(folder / f"labelled/p{seed}", seed, shape=(12, 70, 60), node=False)
    for name in ("p0", "p1"):
        shutil.copytree(folder / "labelled" / name, folder / "patients" / name)


def test_the_pages_refiner_runs_in_workers_and_only_with_consent(nasoseg, tmp_path, monkeypatch):
    write_examples(tmp_path, 150)
    monkeypatch.chdir(tmp_path)
    export, *commands = (
        re.search(r"```sh\n(.*?)\n```", PAGE, re.DOTALL)[1].replace("$PWD", tmp_path.as_posix()).split("\n")
    )
    variable, path = shlex.split(export)[1].split("=", 1)
    monkeypatch.setenv(variable, path)
    assert [nasoseg(*shlex.split(command)[1:]).status for command in commands] == [0, 0]
    for name in ("p0", "p1"):
        assert json.loads((tmp_path / "out" / name / "result.json").read_text())["model"]["refiner"] == "blurs"
        drawn, truth = (
            read_nifti(tmp_path / "out" / name / "mask.nii.gz"),
            read_nifti(tmp_path / "patients" / name / "label.nii.gz"),
        )
        assert dice(drawn.voxels > 0, truth.voxels > 0) > 0.4
    assert "blurs.py, listed in NASOSEG_PLUGINS" in (tmp_path / "model/README.md").read_text("utf-8")

    # A file of that name in the model, or in the working folder, is no consent.
    monkeypatch.delenv(variable)
    for folder in (tmp_path, tmp_path / "model"):
        (folder / "blurs.py").write_text("open('ran', 'w')")
    refused = nasoseg("segment", "patients/p0", "-o", "refused", "--model", "model")
    assert refused.status and f"if you trust it, set {variable}" in refused.err
    assert not (tmp_path / "ran").exists()


def test_the_pages_network_trains_and_then_segments_without_its_file(nasoseg, tmp_path, monkeypatch):
    write_examples(tmp_path, 2)
    train = ("train", tmp_path / "patients", "-o", tmp_path / "model", "--recipe", tmp_path / "shallow.toml")
    assert "set NASOSEG_PLUGINS" in nasoseg(*train).err and not (tmp_path / "model").exists()
    monkeypatch.setenv("NASOSEG_PLUGINS", str(tmp_path / "shallow.py"))
    assert nasoseg(*train).status == 0
    (tmp_path / "shallow.py").unlink()
    segment = ("segment", tmp_path / "patients/p0", "-o", tmp_path / "out", "--model", tmp_path / "model")
    assert nasoseg(*segment, "--refiner", "Shallow").status == 0
    assert json.loads((tmp_path / "out/p0/result.json").read_text())["model"]["refiner"] == "shallow"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (None, "is not a file"),
        ("import not_installed_anywhere", "fails to load .ModuleNotFoundError"),
        ("class Other: ...", "defines no class Refiner"),
        ("class Refiner:\n def __init__(self, device, trees): ...", "does not take the recipe's settings.*trees"),
        ("class Refiner:\n def __init__(self, device): ...", "has no fit"),
        (COMPLETE + "[0.5]", r"in the box's shape, \(1, 1, 2\)"),
        (COMPLETE + "[[[0.5, float('nan')]]]", "values from 0 to 1"),
        (COMPLETE + "[[[0.5, 1]]]", "save wrote nothing"),
    ],
)
def test_a_mistake_in_the_file_is_named(source, cause, tmp_path, monkeypatch):
    monkeypatch.setenv("NASOSEG_PLUGINS", str(tmp_path / "mine.py"))
    if source:
        (tmp_path / "mine.py").write_text(source)
    with pytest.raises(UserError, match=rf"mine\.py: .*{cause}"):
        refiner = OwnRefiner(OwnRefinerRecipe(refiner_file="mine.py"), "cpu")
        refiner.predict(blob_case().image, whole_box((1, 1, 2)), np.zeros((1, 1, 2)))
        refiner.save(tmp_path / "mine.safetensors")
