from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from nasoseg.cli.cohort import CohortArguments, SkipBad
from nasoseg.cli.label_options import LabelValues, RoiName
from nasoseg.cli.network_options import Device, RecipeName
from nasoseg.cli.options import T1, T1CE, T2, Reference, Rules, above_zero
from nasoseg.cli.progress_bar import progress_bar
from nasoseg.cli.terminal import say, show


def train(
    data: Annotated[
        Path, typer.Argument(help="Labelled patients (a folder, a zip, a CSV list, or 'public-npc'), or a cache.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the model.")],
    recipe: RecipeName = None,
    minutes: Annotated[
        float | None, typer.Option(callback=above_zero, help="Fit the training into this time, not the recipe's steps.")
    ] = None,
    start_from: Annotated[str | None, typer.Option("--from", metavar="MODEL", help="Fine-tune this model.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with an interrupted training.")] = False,
    seed: Annotated[
        int | None, typer.Option(min=0, max=2**32 - 1, show_default="0", help="Fixes every random draw.")
    ] = None,
    label: LabelValues = None,
    roi: RoiName = None,
    t1: T1 = None,
    t2: T2 = None,
    t1ce: T1CE = None,
    reference: Reference = None,
    rules: Rules = None,
    skip_bad: SkipBad = False,
    device: Device = "auto",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier model when done.")] = False,
) -> None:
    """Train a model on labelled scans."""
    from nasoseg.pipeline.train import TrainOptions, train_model
    from nasoseg.store.card import validation_summary

    options = TrainOptions(recipe, minutes, seed, start_from, resume, overwrite, device)
    cohort = CohortArguments(data, output, (t1, t2, t1ce), reference, rules, label, roi, skip_bad)
    with progress_bar() as progress:
        trained = train_model(data, output, options, partial(cohort.prepare, progress=progress), progress, say)
    if not trained:
        return
    manifest = trained.model.manifest
    if manifest.learned_nothing:
        say(f"{output}: learned nothing, and its results will be flagged; check the labels, or train for longer.")
    news = "trained on" if trained.is_new else "was finished before, so nothing was done. Its data:"
    show(f"{output}: {news} {manifest.training_data}. Validation: {validation_summary(manifest)}.")
