import json
import subprocess
import sys
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest

from nasoseg.case import SEQUENCES, WorkingImage
from nasoseg.errors import UserError, silent
from nasoseg.geometry.boxes import whole_box
from nasoseg.geometry.masks import dice
from nasoseg.recipe import load_recipe
from nasoseg.stages.multiview_refiner import MultiViewRefiner
from nasoseg.stages.refiner import BoxedCase, Run
from tests.support.training import blob_case, write_phantom

SHAPE = (7, 52, 56)
BOX = (slice(1, 6), slice(2, 50), slice(3, 54))


def noisy_case(seed, sequences=SEQUENCES):
    case = blob_case(seed, SHAPE)
    voxels = np.random.default_rng(seed).normal(case.image.voxels, 0.03).astype(np.float32)
    voxels *= np.isin(SEQUENCES, sequences)[:, None, None]
    return replace(case, image=WorkingImage(voxels, case.image.grid, sequences))


def fitted(cases, name="default", seconds=None, progress=silent):
    recipe = load_recipe(name).refiners.codl
    refiner = MultiViewRefiner(
        "codl",
        recipe.model_copy(
            update={"training": recipe.training.model_copy(update={"samples": 1200, "tumour_share": 0.5})}
        ),
    )
    boxed = [BoxedCase(case, [whole_box(SHAPE)]) for case in cases]
    refiner.fit(boxed, [], Run("codl", 0, seconds, Path(), progress))
    return refiner


@pytest.fixture(scope="module")
def refiner():
    return fitted([noisy_case(1), noisy_case(2), noisy_case(3, ("T1", "T2"))])


@pytest.mark.parametrize("sequences", [subset for size in (1, 2, 3) for subset in combinations(SEQUENCES, size)])
def test_one_model_serves_each_subset_of_sequences(refiner, sequences):
    case = noisy_case(9, sequences)
    assert dice(refiner.predict(case.image, BOX, None) >= 0.5, case.label[BOX] > 0) > 0.9


def test_the_prior_rules_out_a_look_alike(refiner):
    case = noisy_case(9)
    prior = np.where(np.arange(SHAPE[0]) == 3, 0.5, 0)[:, None, None] * np.ones(SHAPE)
    assert np.flatnonzero(refiner.predict(case.image, BOX, prior).any((1, 2))).tolist() == [2]
    assert not refiner.predict(case.image, BOX, np.zeros(SHAPE)).any()


def test_the_papers_codl_does_not_read_the_prior():
    paper, image = fitted([noisy_case(1)], "codl-paper"), noisy_case(9).image
    np.testing.assert_array_equal(paper.predict(image, BOX, np.zeros(SHAPE)), paper.predict(image, BOX, None))


def test_the_sample_does_not_grow_with_the_cohort(refiner):
    assert len(fitted([noisy_case(1)] * 35).classifier.targets_) == len(refiner.classifier.targets_) == 1200


def test_short_of_time_the_whole_sample_comes_from_fewer_cases():
    healthy, shares = replace(noisy_case(1), label=np.zeros(SHAPE)), []
    refiner = fitted([healthy] * 99 + [noisy_case(2)], seconds=0, progress=lambda _, share: shares.append(share))
    assert np.bincount(refiner.classifier.targets_).tolist() == [600, 600]
    assert len(shares) == 16


def test_sequences_that_it_never_saw_are_refused():
    with pytest.raises(UserError, match="without T2"):
        fitted([noisy_case(1, ("T1",))]).predict(noisy_case(2, ("T2",)).image, BOX, None)


def test_a_recipe_needs_a_refiner(tmp_path):
    text = (Path(__file__).parents[2] / "pipelines/codl-paper.toml").read_text("utf-8")
    (tmp_path / "none.toml").write_text(text[: text.index("[refiners")] + "[refiners]\n" + text[text.index("[post") :])
    with pytest.raises(UserError, match="refiners: give a table for at least one refiner"):
        load_recipe(str(tmp_path / "none.toml"))


def test_train_fine_tune_and_segment_with_codl_alone(nasoseg, tmp_path):
    (recipe := tmp_path / "quick.toml").write_text(
        'extends = "codl-paper"\n[grid]\npixel_mm = 4\n[localiser]\nwidth = 2\n'
        "[localiser.training]\nsteps = 2\nbatch = 2\npatch_px = [32]\n[refiners.codl.training]\nsamples = 400"
    )
    write_phantom(tmp_path / "data/a", 1)
    assert nasoseg("train", tmp_path / "data", "-o", tmp_path / "first", "--recipe", recipe).status == 0
    assert nasoseg("train", tmp_path / "data", "-o", tmp_path / "model", "--from", tmp_path / "first").status == 0
    segment = ("segment", tmp_path / "data/a", "-o", tmp_path / "out", "--model", tmp_path / "model")
    assert nasoseg(*segment).status == 0
    assert json.loads((tmp_path / "out/a/result.json").read_text())["model"]["refiner"] == "codl"
    assert "use --refiner codl" in nasoseg(*segment, "--refiner", "dcnet").err


def test_the_rivals_share_a_model_and_segment_without_torch_or_scikit_learn(nasoseg, tmp_path):
    (tmp_path / "all.toml").write_text(
        'extends = "codl"\nwithout = ["localiser"]\ngrid.pixel_mm = 4\nrefiners.codl.training.samples = 300'
    )
    (rivals := tmp_path / "rivals.toml").write_text(
        'extends = "all.toml"\n[refiners]\nsvm = { like = "codl", cost = 1, gamma = 1 }\n'
        'misl = { like = "codl", cauchy_scale = 1, ridge = 0.001 }\n'
        'mvda_vc = { like = "codl", consistency = 0.1, ridge = 0.001 }'
    )
    write_phantom(tmp_path / "data/a", 1)
    assert nasoseg("train", tmp_path / "data", "-o", tmp_path / "model", "--recipe", rivals).status == 0
    script = (
        "import sys, contextlib; from nasoseg.cli.app import main\n"
        "for name in ('svm', 'misl', 'mvda-vc'):\n"
        "    with contextlib.suppress(SystemExit):\n"
        "        main(['segment', '--t2', 'data/a/T2.nii.gz', '-o', name, '--model', 'model', '--refiner', name])\n"
        "assert 'nasoseg.stages.chain' in sys.modules and not {'torch', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    used = [json.loads(path.read_text())["model"]["refiner"] for path in sorted(tmp_path.glob("*/*/result.json"))]
    assert used == ["misl", "mvda_vc", "svm"]
