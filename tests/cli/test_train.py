import json
import os
import shutil
import subprocess
import sys
import time

import nibabel as nib
import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from nasoseg.cli.app import main
from nasoseg.geometry.resample import moved
from nasoseg.grid import Volume
from nasoseg.io.nifti import read_nifti, write_nifti
from tests.support.training import quick_recipe, write_phantom

COMMAND = [sys.executable, "-m", "nasoseg"]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Four labelled phantoms, their cache, and a model trained from it."""
    home = tmp_path_factory.mktemp("training")
    for seed in range(4):
        write_phantom(home / f"data/p{seed}", seed)
    for command in (["prepare", home / "data", "-o", home / "cache"], ["train", home / "cache", "-o", home / "model"]):
        with pytest.raises(SystemExit, match="0"):
            main([*map(str, command), "--recipe", str(quick_recipe(home))])
    return home


@pytest.fixture
def data(home, tmp_path):
    return shutil.copytree(home / "data", tmp_path / "data")


def weights(model):
    return load_file(model / "dcnet.safetensors")


def manifest(model):
    return json.loads((model / "model.json").read_text())


def relabel(path, change):
    label = read_nifti(path)
    write_nifti(path, change(label))


def test_the_model_folder_is_complete_and_holds_no_scan(home):
    names = {path.name for path in (home / "model").iterdir()}
    stages = {f"{stage}.safetensors" for stage in manifest(home / "model")["stages"]}
    assert names == {"model.json", "README.md", "learning-curve.png", *stages}
    assert manifest(home / "model")["validation"]["patients"] == 1
    assert "3 generated phantoms" in (home / "model/README.md").read_text()
    assert (home / "cache-contact-sheet.png").is_file()


def test_scans_and_their_cache_give_the_same_model_for_the_same_seed(home, nasoseg, tmp_path):
    for seed in (0, 1):
        outcome = nasoseg(
            "train", home / "data", "-o", tmp_path / f"m{seed}", "--recipe", quick_recipe(home), "--seed", seed
        )
        assert outcome.status == 0
    assert (
        manifest(tmp_path / "m0")["stages"]["dcnet"]["sha256"] == manifest(home / "model")["stages"]["dcnet"]["sha256"]
    )
    assert not torch.equal(*(weights(tmp_path / name)["decoder.fusion"] for name in ("m0", "m1")))


def test_a_killed_training_resumes_from_a_cache_with_no_dicom_library(home, nasoseg, tmp_path):
    program = (
        "import sys; sys.modules.update(SimpleITK=None, pydicom=None, nibabel=None, highdicom=None);"
        "from nasoseg.cli.app import main; main()"
    )
    command = [sys.executable, "-c", program, "train", home / "cache", "-o", tmp_path / "m"]
    with subprocess.Popen([*command, "--recipe", quick_recipe(home, 60), "--seed", "3"]) as process:
        while process.poll() is None and not (tmp_path / "m/unfinished/localiser.safetensors").exists():
            time.sleep(0.01)
        process.kill()
    assert "--resume" in nasoseg("models", "show", tmp_path / "m").err
    assert "--resume" in nasoseg(*command[3:]).err
    assert "other seed" in nasoseg(*command[3:], "--resume", "--seed", 4).err
    subprocess.run([*command, "--resume"], check=True)
    assert manifest(tmp_path / "m")["seed"] == 3
    assert manifest(tmp_path / "m")["stages"]["dcnet"]["steps"] == 60
    assert not (tmp_path / "m/unfinished").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface as Linux does")
def test_two_processes_under_torchrun_train_one_model(home, tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    arguments = ["train", home / "data", "-o", tmp_path / "m", "--recipe", quick_recipe(home), "--device", "cpu"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    run = subprocess.run(
        [*launcher, *rendezvous, *COMMAND[1:], *arguments], env=environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    assert run.stdout.count("trained on") == 1
    # The leader draws the batches of a run on its own, so only the other's gradients can make the difference.
    difference = weights(tmp_path / "m")["decoder.fusion"] - weights(home / "model")["decoder.fusion"]
    assert difference.abs().max() > 1e-4


def test_fine_tuning_starts_from_the_other_models_weights(home, nasoseg, tmp_path):
    options = ["--from", home / "model", "--recipe", quick_recipe(home, 1), "--seed", 7]
    assert nasoseg("train", home / "cache", "-o", tmp_path / "m", *options).status == 0
    name = "encoder.stem.0.weight"
    torch.testing.assert_close(weights(tmp_path / "m")[name], weights(home / "model")[name], atol=0.01, rtol=0)
    assert "fine-tuned" in manifest(tmp_path / "m")["training_data"]


def test_the_paper_recipe_trains_within_a_budget_and_segments(home, nasoseg, tmp_path):
    recipe = tmp_path / "paper.toml"
    recipe.write_text(
        'extends = "dcnet-paper"\n[grid]\npixel_mm = 4\n[refiners.dcnet.training]\npatch_px = [32]\nbatch = 2'
    )
    assert nasoseg("train", home / "data", "-o", tmp_path / "m", "--recipe", recipe, "--minutes", 0.01).status == 0
    assert list(manifest(tmp_path / "m")["stages"]) == ["dcnet"]
    assert nasoseg("segment", home / "data/p0", "-o", tmp_path / "out", "--model", tmp_path / "m").status == 0
    assert json.loads((tmp_path / "out/p0/result.json").read_text())["box"] == {
        "start": [0, 0, 0],
        "stop": [68, 80, 12],
    }


def test_a_model_is_not_replaced_unasked(home, nasoseg):
    outcome = nasoseg("train", home / "cache", "-o", home / "model")
    assert outcome.status == 1 and "--overwrite" in outcome.err


@pytest.fixture
def stopped(home, nasoseg, data, tmp_path, monkeypatch):
    """Ctrl-C in `step` of a training that was to replace a finished model. Gives the command, and the model."""

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    def run(step):
        model = shutil.copytree(home / "model", tmp_path / "m")
        with monkeypatch.context() as patch:
            patch.setattr(f"nasoseg.training.run.{step}", interrupt)
            options = ("--recipe", quick_recipe(home, 1), "--seed", 5, "--overwrite")
            assert nasoseg("train", data, "-o", model, *options).status == 130
        assert not list(tmp_path.rglob("*.npz")) and manifest(model) == manifest(home / "model")
        return ("train", data, "-o", model, "--resume"), model

    return run


def test_resuming_a_stopped_overwrite_trains_the_new_model_once(stopped, nasoseg):
    resume, model = stopped("cache.lazy_cases")
    (model / "README.md").write_text((model / "README.md").read_text() + "My notes")
    outcome = nasoseg(*resume)
    assert manifest(model)["seed"] == 5 and "Training on the CPU" in outcome.err
    assert "My notes" in (model / "README-edited-1.md").read_text()
    assert "nothing was done" in nasoseg(*resume).err
    assert "holds a finished model, trained with other seed" in nasoseg(*resume, "--seed", 6).err
    shutil.rmtree(resume[1] / "p3")
    assert "holds a finished model, trained with other data" in nasoseg(*resume).err


def test_resuming_refuses_changed_labels_scans_and_options(stopped, nasoseg, data):
    resume, _ = stopped("fit_chain")
    assert "was begun with other data" in nasoseg(*resume, "--t2", "T1.nii.gz", "--t1", "T2.nii.gz").err
    relabel(data / "p2/label.nii.gz", lambda label: Volume(np.roll(label.voxels, 1, axis=2), label.grid))
    outcome = nasoseg(*resume)
    assert outcome.status == 1 and "was begun with other data" in outcome.err


def test_a_run_that_an_earlier_release_began_is_resumed(stopped, home, nasoseg):
    resume, model = stopped("fit_chain")
    plan = json.loads((path := model / "unfinished/plan.json").read_text())
    kept = {key: plan[key] for key in ("recipe", "seed", "start_from", "minutes")}
    path.write_text(json.dumps(kept | {"data": str(resume[1])}))
    shutil.copytree(home / "cache", model / "unfinished/cache")
    assert nasoseg(*resume).status == 0 and manifest(model)["seed"] == 5 and not list(model.rglob("*.npz"))


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(("train", name) for name in ("README.md", "model.json", "dcnet.safetensors", "learning-curve.png")),
        *(("train", name) for name in ("unfinished", "unfinished/thesis.txt", "unfinished/plan.json")),
    ],
)
def test_overwrite_spares_what_nasoseg_did_not_write(home, nasoseg, tmp_path, command, name):
    (mine := tmp_path / name).parent.mkdir(exist_ok=True)
    mine.write_text("mine")
    outcome = nasoseg(command, home / "data", "-o", tmp_path, "--overwrite")
    assert outcome.status == 1 and f"{name}: was not written by nasoseg" in outcome.err
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [mine] and mine.read_text() == "mine"


def test_the_model_started_from_is_never_replaced(home, nasoseg):
    outcome = nasoseg("train", home / "cache", "-o", home / "model", "--from", home / "model", "--overwrite")
    assert "is also an input" in outcome.err


@pytest.mark.parametrize(("dice", "patients"), [(0.0, 4), (0.0, 1), (0.6, 1)])
def test_a_model_that_learned_nothing_says_so(home, nasoseg, data, tmp_path, monkeypatch, dice, patients):
    monkeypatch.setattr("nasoseg.training.calibration.Scored.dice", dice)
    for folder in sorted(data.iterdir())[patients:]:
        shutil.rmtree(folder)
    outcome = nasoseg("train", data, "-o", tmp_path / "m", "--recipe", quick_recipe(home, 1))
    for text in (outcome.out, outcome.err, (tmp_path / "m/README.md").read_text()):
        assert ("learned nothing" in text) == (not dice)


def test_a_cache_on_another_grid_or_with_a_damaged_case_is_refused(home, nasoseg, tmp_path):
    assert "another grid" in nasoseg("train", home / "cache", "-o", tmp_path / "m").err
    copy = shutil.copytree(home / "cache", tmp_path / "cache")
    (copy / "case-0002.npz").write_bytes((copy / "case-0002.npz").read_bytes()[:500])
    outcome = nasoseg("train", copy, "-o", tmp_path / "m", "--recipe", quick_recipe(home))
    assert "case-0002.npz: is missing or damaged" in outcome.err


def test_a_label_off_its_image_gets_one_sentence_and_leaves_nothing(data, nasoseg, tmp_path):
    far = nib.affines.from_matvec(np.eye(3), (900, 0, 0))
    relabel(data / "p1/label.nii.gz", lambda label: moved(label, far, label.grid.frame))
    outcome = nasoseg("train", data, "-o", tmp_path / "m")
    assert (outcome.status, outcome.err.count("\n")) == (1, 1)
    assert "p1/label.nii.gz: does not overlap" in outcome.err
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def test_all_problems_are_told_at_once_and_can_be_skipped(data, nasoseg, tmp_path):
    (data / "p0/label.nii.gz").unlink()
    (data / "p3/T2.nii.gz").write_bytes(b"cut")
    refused = nasoseg("prepare", data, "-o", tmp_path / "cache")
    assert all(part in refused.err for part in ("p0: has no label", "p3/T2.nii.gz", "2 of 4 cases"))
    assert refused.status == 1 and not (tmp_path / "cache").exists()
    assert nasoseg("prepare", data, "-o", tmp_path / "cache", "--skip-bad").status == 0
    assert len(list((tmp_path / "cache").glob("*.npz"))) == 2


def test_one_label_value_needs_no_option_and_several_do(data, home, nasoseg, tmp_path):
    def with_node(label):
        voxels = label.voxels.copy()
        voxels[0, :9, :9] = 2
        return Volume(voxels, label.grid)

    def prepared(*options):
        nasoseg("prepare", data, "-o", tmp_path / "cache", "--overwrite", "--recipe", quick_recipe(home), *options)
        return (tmp_path / "cache/cache.json").read_text()

    for path in data.glob("*/label.nii.gz"):
        relabel(path, lambda label: Volume(label.voxels * 255, label.grid))
    assert prepared() == (home / "cache/cache.json").read_text()
    relabel(data / "p2/label.nii.gz", with_node)
    assert "--label" in nasoseg("prepare", data, "-o", tmp_path / "other").err
    shutil.rmtree(tmp_path / "cache")
    assert prepared("--label", 255) == (home / "cache/cache.json").read_text()
