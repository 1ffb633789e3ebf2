"""The command that scores contours and reports whether a model is fit for use."""

from pathlib import Path
from typing import Annotated, Any

import typer

import nasoseg
from nasoseg.cli.options import LABELS, SCANS, argument, option, taking
from nasoseg.cli.terminal import progress_bar, say, show_table


@taking(
    f"{SCANS} {LABELS}",
    csv=option(Path, "Also write the scores to this CSV file.", metavar="FILE"),
    series=option(Path, "The images of one RTSTRUCT or SEG, if not in its folder.", metavar="DIR"),
    overwrite="Replace an earlier file of scores.",
)
def evaluate(
    predicted: Annotated[Path, argument("The output of segment, one case of it, a folder of masks, or one mask.")],
    truth: Annotated[Path, argument("A cohort as train reads it, a folder of masks, or one NIfTI, RTSTRUCT or SEG.")],
    **options: Any,
) -> None:
    """Score masks against the truth, per case and overall."""
    with progress_bar() as progress:
        evaluation = nasoseg.evaluate(predicted, truth, progress=progress, **options)
    for note in (*(case.note for case in evaluation.cases if case.note), *evaluation.notes):
        say(note)
    for table in evaluation.tables if any(case.scores for case in evaluation.cases) else ():
        show_table(table)
    raise typer.Exit(int({case.status for case in evaluation.cases} - {"left out"} != {"ok"}))
