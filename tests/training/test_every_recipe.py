"""Every bundled method, shrunk to train in seconds, learns to outline phantoms that it has not seen."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from nasoseg.errors import silent
from nasoseg.geometry.boxes import bounding_box, grown
from nasoseg.geometry.masks import dice
from nasoseg.geometry.resample import resample
from nasoseg.grid import Volume
from nasoseg.inference.outline import Stopwatch, outline
from nasoseg.inference.preprocess import working_grid, working_image
from nasoseg.recipe import MultiViewRecipe, Recipe, bundled_recipes, load_recipe
from nasoseg.stages.chain import build_chain
from nasoseg.stages.refiner import PreparedCase
from nasoseg.training.fit import fit_chain
from sample_data.generator import make_phantom

STEPS, LOCALISER_STEPS = 120, 200
# These differ from one that is trained here only in first weights, the number of blocks or the localiser.
LIKE_ANOTHER = {"dcnet", "from-scratch", "dcnet-four-blocks", "dcnet-six-blocks", "unet-whole-slice"}
RATES = {"muon": 0.01, "adamw": 0.005, "sgd": 0.02}
MILD = {"rotation_deg": 10, "zoom": 0, "warp_px": 0, "intensity": 0.05, "sequence_dropout": 0}


def shrunk(name):
    """Fewer pixels, channels and steps. What makes the method, from its layers to its optimiser, stays."""
    recipe = load_recipe(name).model_dump()
    if recipe["grid"]["pixel_mm"] != "native":
        recipe["grid"]["pixel_mm"] = 3
    if localiser := recipe["localiser"]:
        localiser |= {"coarseness": 1, "margin_px": 5}
    for stage in filter(None, [localiser, *recipe["refiners"].values()]):
        training = stage["training"]
        if "samples" in training:
            training["samples"] = 1000
            continue
        training |= {"batch": 6, "patch_px": [32], "learning_rate": RATES[training["optimiser"]]}
        training["augmentation"] |= MILD
        training["steps"] = LOCALISER_STEPS if stage is localiser else STEPS * len(training["phases"])
        stage["width"] = min(stage["width"], 12)
        if "growth" in stage:
            stage |= {"growth": 8, "layers": [min(count, 2) for count in stage["layers"]]}
    return Recipe.model_validate(recipe)


@cache
def phantoms(grid_recipe):
    cases = []
    for seed in range(10):
        phantom = make_phantom(seed, shape=(12, 70, 60), lesion=True, node=False)
        grid = working_grid(phantom.label.grid, grid_recipe)
        label = resample(Volume(phantom.label.voxels.astype(np.float32), phantom.label.grid), grid).voxels
        cases.append(PreparedCase(working_image(phantom.scans, grid), label))
    return cases[:7], cases[7:]


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    """A folder for each localiser. A recipe finds there the finished run of one that it shares with another."""
    return cache(lambda localiser: tmp_path_factory.mktemp("checkpoints"))


def trained(recipe, cases, folder):
    chain = build_chain(recipe, "cpu")
    for name in chain.refiners:
        (folder / f"{name}.safetensors").unlink(missing_ok=True)
    fit_chain(chain, cases, [], seed=0, seconds=None, checkpoints=folder, progress=silent)
    return chain


def untrained(recipe, cases, folder):
    """Networks keep their first weights. Neighbours need samples to answer at all, so they get misplaced labels."""
    torch.manual_seed(0)
    if all(isinstance(table, MultiViewRecipe) for table in recipe.refiners.by_name().values()):
        rng = np.random.default_rng(0)
        return trained(
            recipe,
            [replace(case, label=rng.permutation(case.label.ravel()).reshape(case.label.shape)) for case in cases],
            folder,
        )
    return build_chain(recipe, "cpu")


def mean_dice(chain, cases, *, in_given_box):
    scores = []
    for case in cases:
        truth, grid = case.label >= 0.5, case.image.grid
        box = grown(bounding_box(truth), (1, 6, 6), (1, 6, 6), grid.shape) if in_given_box else None
        drawn = outline(case.image, chain, next(iter(chain.refiners)), grid, Stopwatch(), box)
        scores.append(dice(drawn.mask.voxels, truth))
    return np.mean(scores)


@pytest.mark.parametrize("name", sorted(bundled_recipes().keys() - LIKE_ANOTHER))
def test_it_trains_saves_loads_and_beats_an_untrained_model(name, checkpoints, tmp_path):
    recipe = shrunk(name)
    (training, unseen), folder = phantoms(recipe.grid), checkpoints(recipe.localiser)
    loaded = trained(recipe, training, folder)
    # Saving a network of a new design takes seconds, and tests/networks covers the others' graphs.
    if name == "default" or all(isinstance(table, MultiViewRecipe) for table in recipe.refiners.by_name().values()):
        loaded.save(tmp_path)
        loaded = build_chain(Recipe.model_validate_json(recipe.model_dump_json()), "cpu")
        loaded.load(tmp_path)
    blank = untrained(recipe, training, folder)
    # In a given box there is no localiser, whose skill could hide a refiner that has learnt nothing.
    assert mean_dice(loaded, unseen, in_given_box=True) > mean_dice(blank, unseen, in_given_box=True) + 0.25
    # The papers' recipes keep the largest region, which after seconds of training often spills far past the lesion.
    assert mean_dice(loaded, unseen, in_given_box=False) > (0.1 if "paper" in name else 0.35)
