"""The options that several commands share. Each has the name of the library's keyword, to which it is passed."""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Annotated, Any, Literal, cast

import typer

from nasoseg.process import tune_process

SCANS = "t1 t2 t1ce reference rules"
LABELS = "label roi"
COHORT = f"{SCANS} {LABELS} structure accepted skip_bad"
COMPARISON = f"{COHORT} folds minutes localiser_minutes device jobs scheduler"
DATA = "Labelled patients: a folder, a zip, a CSV list, or 'public-npc'"
_SOURCE = "a file, a folder, a series number, or 'none' to leave it out."


def option(kind: Any, text: str, *names: str, default: object = None, **settings: Any) -> tuple[Any, object]:
    """A switch is off, and any other option None, unless it is given."""
    if kind is bool:
        return Annotated[bool, typer.Option(*names, help=text)], False
    return Annotated[kind if default else kind | None, typer.Option(*names, help=text, **settings)], default


def switch(name: str, text: str) -> tuple[Any, object]:
    return option(bool, text, name)


_of_scans, _of_labels = (partial(option, rich_help_panel=panel) for panel in ("Sequences", "Labels"))
_SHARED = {
    "t1": _of_scans(str, f"Plain T1: {_SOURCE}"),
    "t2": _of_scans(str, f"T2: {_SOURCE}"),
    "t1ce": _of_scans(str, f"Contrast T1: {_SOURCE}"),
    "reference": _of_scans(
        str, "The sequence on which the contour lies. By default the first present of T1CE, T2, T1."
    ),
    "rules": _of_scans(Path, "Your site file, with its names for series and structures."),
    "label": _of_labels(
        list[int], "The tumour's value in labels that hold several. Repeat it to join.", min=1, metavar="VALUE"
    ),
    "roi": _of_labels(
        list[str],
        "The tumour's ROI, segment or label file; by default GTVp and its like. Repeat it to join.",
        metavar="NAME",
    ),
    "structure": _of_labels(
        list[str],
        "A structure by its label value or ROI, such as GTVn=2. Repeat it. By default GTVp, and GTVn where drawn.",
        metavar="NAME=VALUE|ROI",
    ),
    "accepted": switch("--accepted", "In an output folder, also use the contours that were reviewed and left alone."),
    "skip_bad": switch("--skip-bad", "Leave out the cases that cannot be used, and go on."),
    "hint": option(
        list[str],
        "Roughly where the tumour is: I0:I1,J0:J1,K0:K1 as nasoseg preview gives it, or a file or a ROI with a rough "
        "box or blob. Needs no model. Repeat it for separate lesions.",
        metavar="BOX|FILE|ROI",
    ),
    "model": option(str, "A model folder, 'demo' or 'guide'. Default: see nasoseg models."),
    "refiner": option(str, "The second stage, such as dcnet or codl. Default: the model's first.", metavar="NAME"),
    "device": option(
        Literal["auto", "cpu", "cuda", "mps"], "Where the networks run.", default="auto", case_sensitive=False
    ),
    "planning_ct": option(Path, "Put the contours on the CT in this folder or zip, or in each patient's own."),
    "probability": switch("--probability", "Also write probability.nii.gz."),
    "jobs": option(int, "Cases, or trainings, at a time.", "--jobs", "-j", min=1, max=256),
    "scheduler": option(str, "Run on this Dask cluster.", metavar="ADDRESS"),
    "recipe": option(str, "A bundled recipe, such as unet or dcnet-paper, or a TOML file.", show_default="default"),
    "folds": option(int, "Groups of patients, each held out once.", default=4, min=2, max=1000),
    "minutes": option(float, "The time for a training, in place of the recipe's steps."),
    "localiser_minutes": option(float, "The localiser's part of --minutes.", show_default="a third"),
}


def taking[Command: Callable[..., None]](
    shared: str, *, overwrite: str = "", **own: tuple[Any, object]
) -> Callable[[Command], Command]:
    """Give a command's `**options` to typer: its `own`, those named in `shared`, and --overwrite with this help."""

    def decorate(command: Command) -> Command:
        options = own | {name: _SHARED[name] for name in shared.split()}
        options |= {"overwrite": switch("--overwrite", overwrite)} if overwrite else {}
        *given, _ = inspect.signature(command).parameters.values()
        for name, (annotation, default) in options.items():
            given.append(
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
            )
            command.__annotations__[name] = annotation
        command.__signature__ = inspect.Signature(given)  # type: ignore[attr-defined]

        @wraps(command)
        def tuned(**arguments: Any) -> None:
            tune_process(reads_scans=command.__name__ != "train")  # a cache needs no NIfTI library
            command(**arguments)

        return cast(Command, tuned)

    return decorate


def argument(text: str, **settings: Any) -> Any:
    return typer.Argument(help=text, **settings)


def output_as(text: str, **settings: Any) -> Any:
    return typer.Option("--output", "-o", help=text, **settings)
