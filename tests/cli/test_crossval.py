import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from scipy import ndimage

from nasoseg.cli.app import main
from nasoseg.discovery.cases import load_case, open_cases
from nasoseg.discovery.sources import SequenceChoice
from nasoseg.evaluation.metrics import auc
from nasoseg.experiments import cohort
from nasoseg.geometry.masks import dice
from nasoseg.grid import Volume
from nasoseg.inference.align import align_case
from nasoseg.inference.outline import Stopwatch, outline
from nasoseg.inference.preprocess import working_grid, working_image
from nasoseg.io.nifti import write_nifti
from nasoseg.recipe import load_recipe
from nasoseg.stages.chain import build_chain
from tests.support.batches import wait_until
from tests.support.cluster import dask, scheduler  # noqa: F401
from tests.support.comparisons import run_here, sheet, write_case, write_cohort, write_recipe

OWN = """
class Refiner:
    def __init__(self, device): ...
    def fit(self, training, validation, run): {fit}
    def predict(self, image, box, prior): return prior[box]
    def save(self, path): path.write_text("")
    def load(self, path): ...
"""


def arguments(folder, *more):
    return ["crossval", folder / "data", "-o", folder / "out", "--folds", 2, "--recipe", folder / "quick.toml", *more]


def scores(output, **wanted):
    return [line | {"seconds": "", "method": ""} for line in sheet(output / "cases.csv", **wanted)]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    write_cohort(folder / "data", 4)
    write_recipe(folder / "quick.toml", steps=30)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
        run_here(patch)
        main(list(map(str, arguments(folder))))
    assert not stop.value.code
    return folder


@pytest.fixture
def home(finished, tmp_path):
    """A finished run, moved elsewhere."""
    return shutil.copytree(finished, tmp_path / "home")


@pytest.fixture
def trained(monkeypatch):
    return run_here(monkeypatch)


def test_a_score_is_that_of_the_folds_model_on_the_scans_own_grid(finished, tmp_path):
    lines = sheet(finished / "out/cases.csv", method="quick", scope="scan")
    assert [line["case"] for line in lines] == ["p0", "p1", "p2", "p3"]
    assert sorted(line["fold"] for line in lines) == list("1122")
    line, recipe = max(lines, key=lambda line: float(line["dice"])), load_recipe(str(finished / "quick.toml"))
    for weights in finished.glob(f"out/work/*-fold{line['fold']}-*/*.safetensors"):
        shutil.copy(weights, tmp_path)
    (chain := build_chain(recipe, "cpu")).load(tmp_path)
    truth = write_case(tmp_path / "again", int(line["case"][1]))
    with open_cases([finished / "data" / line["case"]], SequenceChoice()) as (source,):
        image = working_image(align_case(load_case(source)).volumes, working_grid(truth.grid, recipe.grid))
    drawn = outline(image, chain, "dcnet", truth.grid, Stopwatch())
    # The cache's 8 bits may move a voxel or two of the thirty.
    assert float(line["dice"]) == pytest.approx(dice(drawn.mask.voxels, truth.voxels), abs=0.035)
    assert float(line["auc"]) == pytest.approx(auc(drawn.probability.voxels, truth.voxels > 0), abs=0.01)
    assert float(line["dice"]) > 0.5
    assert float(line["truth_ml"]) == pytest.approx(truth.voxels.sum() * truth.grid.voxel_ml, 1e-4)


def test_a_rerun_trains_only_what_is_new(nasoseg, home, trained, monkeypatch):
    before = sheet(home / "out/cases.csv", method="quick")
    with monkeypatch.context() as patch:
        patch.setattr(cohort, "prepare_cohort", None)
        outcome = nasoseg(*arguments(home, "--given", "T2"))
    assert outcome.status == 0 and not trained and "quick (given T2)" in outcome.out
    assert scores(home / "out", method="quick (given T2)") != scores(home / "out", method="quick")

    whole = write_recipe(home / "whole.toml", steps=4, without=("refiners.codl", "localiser"))
    text = whole.read_text()
    whole.write_text(text[: text.index("[localiser]")].replace("2.0", "3.0") + text[text.index("[refiners.dcnet]") :])
    assert nasoseg(*arguments(home, "--recipe", whole)).status == 0
    assert [fit.method.name for fit in trained] == ["whole"] * 2
    assert sheet(home / "out/cases.csv", method="quick") == before
    # On another grid and with no localiser, it meets the same truth in the same boxes.
    truths = [
        [(one["scope"], one["truth_ml"]) for one in scores(home / "out", method=name)]
        for name in ("whole", "quick", "localiser")
    ]
    assert truths[0] == truths[1] == truths[2] and "box" in dict(truths[0])


def test_a_changed_label_redoes_what_depends_on_it(nasoseg, home, trained, tmp_path):
    (old,) = sheet(home / "out/cases.csv", method="quick", scope="scan", case="p0")
    label = write_case(tmp_path / "again", 0)
    write_nifti(home / "data/p0/label.nii.gz", Volume(ndimage.binary_dilation(label.voxels), label.grid))
    assert nasoseg(*arguments(home)).status == 0
    (new,) = sheet(home / "out/cases.csv", method="quick", scope="scan", case="p0")
    assert float(new["truth_ml"]) > float(old["truth_ml"])
    assert [fit.folder.name.rsplit("-", 1)[0] for fit in trained] == [
        f"{stage}-fold{3 - int(old['fold'])}" for stage in ("localiser", "dcnet")
    ]


def test_a_subset_is_trained_and_scored_as_if_the_rest_had_not_been_scanned(nasoseg, home, trained):
    write_recipe(home / "quick.toml", steps=6)
    assert nasoseg(*arguments(home, "--sequences", "t2+T1CE")).status == 0
    subset = scores(home / "out", method="quick (T2+T1CE)")
    shutil.rmtree(home / "out")
    assert nasoseg(*arguments(home, "--t1", "none", "--sequences", "all", "--sequences", "T1")).status == 1
    assert scores(home / "out", method="quick") == subset != []
    assert "quick (T1): its localiser failed: T1: is not among" in (home / "out/summary.md").read_text("utf-8")


def test_a_method_that_fails_fails_only_its_own_row(nasoseg, home, trained, monkeypatch):
    monkeypatch.setenv("NASOSEG_PLUGINS", str(code := home / "mine.py"))
    own = '[refiners.mine]\nrefiner_file = "mine.py"\n[refiners.lost]\nrefiner_file = "lost.py"\n'
    write_recipe(home / "quick.toml", steps=30, extra=own)
    wild = write_recipe(home / "wild.toml", steps=30, extra='optimiser = "sgd"\n')
    code.write_text(OWN.format(fit="1 / 0"))
    with monkeypatch.context() as patch:
        patch.setattr("nasoseg.training.loop.integrated_loss", lambda logits, *_: logits.sum() * np.nan)
        outcome = nasoseg(*arguments(home, "--recipe", wild))
    assert outcome.status == 1 and "2 scored, 3 failed" in outcome.err
    assert "wild: training dcnet diverged; lower learning_rate" in outcome.err
    assert f"quick/mine: {code}, line 4, raised ZeroDivisionError" in outcome.err
    assert "quick/lost: lost.py: is code that the recipe needs" in outcome.err
    assert {line["method"] for line in sheet(home / "out/summary.csv")} == {"quick/dcnet", "localiser"}
    folders = {fit.folder for fit in trained if fit.method.stage == "mine"}
    code.write_text(OWN.format(fit="return []"))
    nasoseg(*arguments(home))
    assert len({fit.folder for fit in trained if fit.method.stage == "mine"} - folders) == 2


def test_a_cache_is_scored_on_its_own_grid_within_the_budget(nasoseg, home, trained):
    assert nasoseg("prepare", home / "data", "-o", home / "cache", "--recipe", home / "quick.toml").status == 0
    given = ["crossval", home / "cache", "-o", home / "new", "--folds", 2]
    outcome = nasoseg(*given, "--recipe", home / "quick.toml", "--minutes", 0.004, "--localiser-minutes", 0.003)
    assert outcome.status == 0 and "the cache's grid" in outcome.out
    assert [fit.seconds for fit in trained] == pytest.approx([0.18, 0.18, 0.06, 0.06])
    assert scores(home / "new", case="case-0003")
    assert "another grid" in nasoseg(*given).err


def test_an_edited_table_is_not_replaced_unasked(nasoseg, home, trained):
    (home / "out/summary.md").write_text("mine")
    outcome = nasoseg(*arguments(home, "--seed", 1))
    assert outcome.status == 1 and "summary.md: was edited" in outcome.err and not trained
    assert nasoseg(*arguments(home, "--overwrite")).status == 0
    assert "Ranking" in (home / "out/summary.md").read_text("utf-8")


def test_a_killed_run_goes_on_to_the_same_scores(nasoseg, finished, home, trained):
    for folder in home.glob("out/work/dcnet-*"):
        shutil.rmtree(folder)
    command = [sys.executable, "-m", "nasoseg", *map(str, arguments(home))]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: any(home.glob("out/work/dcnet-*/fit.json")))
        process.kill()
    (first,) = home.glob("out/work/dcnet-*/fit.json")
    assert nasoseg(*arguments(home)).status == 0
    assert len(trained) == 1 and trained[0].folder != first.parent and json.loads(first.read_text())["steps"] == 30
    assert_alike(home, finished)


def test_a_cluster_gives_the_local_scores(nasoseg, finished, home, dask, scheduler, monkeypatch):  # noqa: F811
    dask("worker", scheduler[1], "--no-nanny", "--nthreads", 2)
    for folder in home.glob("out/work/*-fold1-*"):
        shutil.rmtree(folder)
    monkeypatch.chdir(home)
    outcome = nasoseg(*arguments(home.relative_to(home), "--scheduler", scheduler[1]))
    assert outcome.status == 0 and "quick, fold 1: done" in outcome.err
    assert_alike(home, finished)


def assert_alike(home, finished):
    """Another process may sum in another order, with other threads."""
    ours, theirs = ([float(line["auc"]) for line in scores(one / "out", scope="scan")] for one in (home, finished))
    assert ours == pytest.approx(theirs, abs=0.02)


@pytest.mark.parametrize(
    ("more", "status", "words"),
    [
        (["--minutes", "nan"], 2, "above 0"),
        (["--minutes", 1, "--localiser-minutes", 1], 2, "give less"),
        (["--sequences", "T1+FLAIR"], 2, "T1+FLAIR"),
        (["--given", ""], 2, "--given"),
        (["--folds", 1], 2, "--folds"),
        (["--folds", 5], 1, "4 patients, too few for 5 folds"),
        (["--recipe", "nonesuch"], 1, "nonesuch: is no readable recipe"),
        (["-o", "data/out"], 2, "within the data"),
    ],
)
def test_bad_options_are_refused_before_any_training(nasoseg, home, trained, monkeypatch, more, status, words):
    monkeypatch.chdir(home)
    outcome = nasoseg(*arguments(home, *more))
    assert outcome.status == status and words in outcome.err and not trained


def test_a_case_list_is_never_taken_for_an_earlier_table(nasoseg, tmp_path):
    (cases := tmp_path / "cases.csv").write_text("case,T1,label")
    outcome = nasoseg("crossval", cases, "-o", tmp_path, "--overwrite")
    assert "is also an input" in outcome.err and list(tmp_path.iterdir()) == [cases]
