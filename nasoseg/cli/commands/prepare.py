from pathlib import Path
from typing import Annotated

import typer

from nasoseg.cli.cohort import CohortArguments, SkipBad
from nasoseg.cli.label_options import LabelValues, RoiName
from nasoseg.cli.network_options import RecipeName
from nasoseg.cli.options import T1, T1CE, T2, Reference, Rules
from nasoseg.cli.progress_bar import progress_bar
from nasoseg.cli.terminal import show


def prepare(
    data: Annotated[Path, typer.Argument(help="Labelled patients: a folder, a zip, a CSV list, or 'public-npc'.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the cache.")],
    recipe: RecipeName = None,
    label: LabelValues = None,
    roi: RoiName = None,
    t1: T1 = None,
    t2: T2 = None,
    t1ce: T1CE = None,
    reference: Reference = None,
    rules: Rules = None,
    skip_bad: SkipBad = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier cache.")] = False,
) -> None:
    """Check a labelled cohort and write its training cache."""
    from nasoseg.recipe import load_recipe
    from nasoseg.training.cache import new_cache

    grid = load_recipe(recipe or "default").grid
    cohort = CohortArguments(data, output, (t1, t2, t1ce), reference, rules, label, roi, skip_bad)
    with progress_bar() as progress, new_cache(output, overwrite=overwrite) as staged:
        cohort.prepare(grid, staged, progress)
    show(str(output))
