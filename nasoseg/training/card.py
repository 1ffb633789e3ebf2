"""The model card, with its learning curve."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from nasoseg import DISCLAIMER
from nasoseg.inference.model import Manifest, model_facts
from nasoseg.stages.refiner import Epoch

CARD_FILE = "README.md"
CURVE_FILE = "learning-curve.png"
CARD_TITLE = "# A nasoseg model"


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


def write_learning_curve(path: Path, stages: Mapping[str, Sequence[Epoch]]) -> None:
    from matplotlib.figure import Figure  # slow to import

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    loss_axes, dice_axes = figure.subplots(1, 2)
    for name, epochs in stages.items():
        minutes = [epoch.seconds / 60 for epoch in epochs]
        loss_axes.plot(minutes, [epoch.loss for epoch in epochs], ".-", label=name)
        dice_axes.plot(minutes, [epoch.validation_dice for epoch in epochs], ".-")
    loss_axes.set(title="Training loss per output", xlabel="minutes", ylim=(0, None))
    dice_axes.set(title="Dice on patches of held-out patients", xlabel="minutes", ylim=(0, 1))
    loss_axes.legend()
    figure.savefig(path, dpi=90)
