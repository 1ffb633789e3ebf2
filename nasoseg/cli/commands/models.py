from typing import Annotated

import typer

from nasoseg.cli.terminal import say, show, show_table

ModelName = Annotated[str, typer.Argument(metavar="MODEL", help="A model folder, or 'demo'.")]

models = typer.Typer(help="List models, show one, or set your default.")


@models.callback(invoke_without_command=True)
def _list_by_default(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        list_models()


@models.command("list")
def list_models() -> None:
    """List the bundled models and your default."""
    from nasoseg.store.card import validation_summary
    from nasoseg.store.catalogue import bundled_models, default_model
    from nasoseg.store.model import open_model

    default = default_model()
    roles = [
        (open_model(folder), "only with --model" if default else "phantoms") for folder in bundled_models().values()
    ]
    roles += [(default, "all scans")] if default else []
    show_table(
        ("Model", "Default for", "Training data", "Validation"),
        (
            (
                str(model.folder) if model is default else model.name,
                role,
                model.manifest.training_data,
                validation_summary(model.manifest),
            )
            for model, role in roles
        ),
    )


@models.command("show")
def show_model(name: ModelName) -> None:
    """Show a model's card."""
    from nasoseg.store.card import model_facts
    from nasoseg.store.catalogue import find_model

    model = find_model(name)
    for fact, value in {"Folder": str(model.folder), **model_facts(model.manifest)}.items():
        show(f"{fact}: {value}")


@models.command()
def use(name: ModelName) -> None:
    """Make a model the one that segment uses when --model is not given."""
    from nasoseg.errors import UserError
    from nasoseg.store.catalogue import find_model, set_default_model

    model = find_model(name)
    if model.manifest.demonstration:
        raise UserError(
            name, "was trained on phantoms, so it cannot be the default for real scans; name it with --model."
        )
    set_default_model(model)
    if model.manifest.learned_nothing:
        say(f"{name}: learned nothing, so each of its results will be flagged; train a better one.")
    show(f"The default model is now {model.folder.resolve()}.")


@models.command()
def forget() -> None:
    """Have no default model. The model's folder stays."""
    from nasoseg.store.catalogue import set_default_model

    set_default_model(None)
    show("There is no default model now.")
