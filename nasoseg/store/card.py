"""The model card."""

from statistics import mean, median

from nasoseg import DISCLAIMER
from nasoseg.plugins import VARIABLE
from nasoseg.recipe.own import OwnRefinerRecipe
from nasoseg.store.model import Manifest

CARD_FILE = "README.md"
CURVE_FILE = "learning-curve.png"
CARD_TITLE = "# A nasoseg model"


def validation_summary(manifest: Manifest) -> str:
    return _figures(manifest) + "; it learned nothing" * manifest.learned_nothing


def _figures(manifest: Manifest) -> str:
    if not (validation := manifest.validation):
        return "none (no patient was held out)"
    dice = validation.dice_by_case
    patients = f"{validation.patients} held-out patient{'s' * (validation.patients != 1)}"
    return f"Dice mean {mean(dice):.3f}, median {median(dice):.3f}, lowest {min(dice):.3f} on {patients}"


def model_facts(manifest: Manifest) -> dict[str, str]:
    grid, refiners = manifest.recipe.grid, manifest.recipe.refiners.by_name().values()
    code = ", ".join(refiner.refiner_file for refiner in refiners if isinstance(refiner, OwnRefinerRecipe))
    use = "demonstration only: trained on generated phantoms" if manifest.demonstration else "research"
    return {
        "Use": "none: it does not find the tumours of its own cohort" if manifest.learned_nothing else use,
        "Sequences": ", ".join(manifest.sequences),
        "Training data": manifest.training_data,
        "Validation": validation_summary(manifest),
        "Stages": "; ".join(
            f"{name}, {stage.steps:,} steps in {stage.seconds / 60:.1f} min" for name, stage in manifest.stages.items()
        ),
        "Working grid": f"RAS+, pixel_mm = {grid.pixel_mm}, slice_mm = {grid.slice_mm}",
        "Made with": f"nasoseg {manifest.nasoseg_version}, seed {manifest.seed}",
    } | ({"Needs": f"{code}, listed in {VARIABLE}"} if code else {})


def model_card(manifest: Manifest) -> str:
    rows = "\n".join(f"| {name} | {fact} |" for name, fact in model_facts(manifest).items())
    return f"""{CARD_TITLE}

{DISCLAIMER}

| | |
|---|---|
{rows}

The validation figures hold for scans like the training data, and say nothing about other scanners, protocols or
diseases. `model.json` has the whole recipe.

![Loss and validation Dice during training]({CURVE_FILE})
"""
