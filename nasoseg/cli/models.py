"""The commands that train, manage, score and compare models."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import nasoseg
from nasoseg.cli.options import COHORT, COMPARISON, DATA, argument, option, output_as, switch, taking
from nasoseg.cli.terminal import progress_bar, resumable, say, show, show_table
from nasoseg.text import Table

_SEED = option(int, "Fixes every random draw.", min=0, max=2**32 - 1, show_default="0")
_NEW_TABLES = "Write tables and reports anew, and rename edited ones."
_SOURCES = f"{DATA}; or an output folder with corrected contours. Give one or several"
ModelName = Annotated[str, argument("A model folder, or 'demo'.", metavar="MODEL")]
Data = Annotated[Path, argument(f"{DATA}, or a cache.")]

models = typer.Typer(help="List models, show one, or set your default.")


@taking(f"recipe {COHORT}", overwrite="Replace an earlier cache.")
def prepare(
    data: Annotated[list[Path], argument(f"{_SOURCES}.")],
    output: Annotated[Path, output_as("The folder for the cache.")],
    **options: Any,
) -> None:
    """Check labelled patients and write their training cache."""
    with progress_bar() as progress:
        show(str(nasoseg.prepare(data, output, progress=progress, tell=say, **options)))


@taking(
    f"recipe minutes device {COHORT}",
    start_from=option(str, "Fine-tune this model.", "--from", metavar="MODEL"),
    resume=switch("--resume", "Go on with an interrupted training."),
    seed=_SEED,
    overwrite="Replace an earlier model when done.",
)
def train(
    data: Annotated[list[Path], argument(f"{_SOURCES}, or one cache.")],
    output: Annotated[Path, output_as("The folder for the model.")],
    **options: Any,
) -> None:
    """Train a model on labelled scans and corrected results."""
    with progress_bar() as progress:
        facts = nasoseg.train(data, output, progress=progress, tell=say, **options).facts
    if os.environ.get("TORCHELASTIC_RUN_ID") is None or os.environ.get("RANK") == "0":
        show(f"{output}: trained on {facts['Training data']}. Validation: {facts['Validation']}.")


@taking(
    COMPARISON,
    recipe=option(list[str], "A bundled recipe or a TOML file. Repeat it; the others are tested against the first."),
    sequences=option(list[str], "Train and score on only these sequences. Repeatable.", metavar="T1+T2"),
    given=option(
        list[str], "Also score what was trained on all sequences with only these. Repeatable.", metavar="T1+T2"
    ),
    seed=_SEED,
    overwrite=_NEW_TABLES,
)
def crossval(data: Data, output: Annotated[Path, output_as("The folder for the comparison.")], **options: Any) -> None:
    """Compare recipes on the same folds of patients, with tables, tests and plots."""
    _compare(partial(nasoseg.crossval, data, output), **options)


@taking(
    COMPARISON,
    trials=option(int, "Repeats of the synthetic experiment.", default=10, min=2, max=1000),
    seed=_SEED,
    overwrite=_NEW_TABLES,
)
def replicate(
    data: Annotated[Path | None, argument("Labelled patients or a cache, for the papers' other tables.")] = None,
    output: Annotated[Path | None, output_as("With DATA: the folder for the report.")] = None,
    **options: Any,
) -> None:
    """Put our figures beside the papers': on synthetic data, and on a cohort if one is given."""
    _compare(partial(nasoseg.replicate, data, output), **options)


def _compare(run: Callable[..., Any], seed: int | None, **options: Any) -> None:
    with resumable("What was trained is kept"), progress_bar() as progress:
        report = run(seed=seed or 0, progress=progress, tell=say, **options)
    for table in report.tables:
        show_table(table)
        show("")
    if found := report.comparison:
        for row in found.failed:
            say(f"{row.name}: {row.problem}")
        say(f"{len(found.scored)} scored, {len(found.failed)} failed. Report: {report.path}")
        raise typer.Exit(int(bool(found.failed)))


@models.callback(invoke_without_command=True)
def _list_by_default(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        list_models()


@models.command("list")
def list_models() -> None:
    """List the bundled models and your default."""
    default = nasoseg.default_model()
    role = "only with --model" if default else "phantoms"
    found = [(name, role, nasoseg.load_model(folder)) for name, folder in nasoseg.bundled_models().items()]
    found += [(str(default.folder), "all scans", default)] if default else []
    rows = [(name, role, model.facts["Training data"], model.facts["Validation"]) for name, role, model in found]
    show_table(Table("", ("Model", "Default for", "Training data", "Validation"), rows))


@models.command("show")
def show_model(name: ModelName) -> None:
    """Show a model's card."""
    model = nasoseg.load_model(name)
    for fact, value in {"Folder": str(model.folder), **model.facts}.items():
        show(f"{fact}: {value}")


@models.command()
def use(name: ModelName) -> None:
    """Make a model the one that segment uses when --model is not given."""
    nasoseg.set_default_model(model := nasoseg.load_model(name))
    if model.manifest.learned_nothing:
        say(f"{name}: learned nothing, so each of its results will be flagged; train a better one.")
    show(f"The default model is now {model.folder.resolve()}.")


@models.command()
def forget() -> None:
    """Have no default model. The model's folder stays."""
    nasoseg.set_default_model(None)
    show("There is no default model now.")
