"""What a release stored must open whole in every later one. Never regenerate the files in `released`; add to them."""

import json
import tomllib
from pathlib import Path

import pytest

from nasoseg.inference.model import open_model
from nasoseg.outputs.result import read_result
from nasoseg.recipe import load_recipe

pytestmark = pytest.mark.parametrize(
    "folder", sorted((Path(__file__).parent / "released").iterdir()), ids=lambda path: path.name
)


def holds(opened, stored):
    if isinstance(stored, dict):
        return all(holds(opened[key], value) for key, value in stored.items())
    return opened == stored


def test_nothing_stored_is_lost_on_opening(folder):
    recipe = folder / "recipe.toml"
    pairs = (
        (open_model(folder / "model").manifest, json.loads((folder / "model/model.json").read_text())),
        (read_result(folder / "dcnet"), json.loads((folder / "dcnet/result.json").read_text())),
        (load_recipe(str(recipe)), tomllib.loads(recipe.read_text())),
    )
    for opened, stored in pairs:
        assert holds(opened.model_dump(mode="json"), stored)


@pytest.mark.parametrize("refiner", ["dcnet", "codl"])
def test_the_model_still_draws_what_it_drew(folder, refiner, nasoseg, sample_data, tmp_path):
    nasoseg(
        "segment", sample_data / "nifti/phantom003", "-o", tmp_path, "--model", folder / "model", "--refiner", refiner
    )
    then, now = read_result(folder / refiner), read_result(tmp_path / "phantom003")
    assert then.volume_ml > 0
    assert (now.volume_ml, now.confidence) == pytest.approx((then.volume_ml, then.confidence), rel=0.03)
