"""The command that scores contours and reports whether a model is fit for use."""

from pathlib import Path
from typing import Annotated, Any

import typer

import nasoseg
from nasoseg.cli.options import LABELS, SCANS, argument, option, switch, taking
from nasoseg.cli.terminal import progress_bar, say, show_table


@taking(
    f"{SCANS} {LABELS} structure",
    csv=option(Path, "Also write the scores to this CSV file.", metavar="FILE"),
    report=option(Path, "Also write a commissioning report, as one web page.", metavar="FILE.html"),
    require=option(
        list[str],
        "A pass criterion, such as dice=0.8, hd95=5@90% (in 90% of cases) or GTVn:nodes_found=90%. Repeat it.",
        metavar="FIGURE=LIMIT",
    ),
    tolerance=option(float, "For surface Dice and for added and deleted path.", default=2.0, metavar="MM"),
    versus=option(Path, "A second model's contours of the same cases, to put side by side.", metavar="PREDICTED"),
    accepted=switch("--accepted", "nasoseg's own contours in TRUTH were reviewed, also those that were left alone."),
    series=option(Path, "The images of TRUTH's RTSTRUCTs or SEGs, if not beside them.", metavar="DIR"),
    overwrite="Replace an earlier file of scores, or report.",
)
def evaluate(
    predicted: Annotated[Path, argument("The output of segment, one case of it, or masks, RTSTRUCTs or SEGs.")],
    truth: Annotated[Path, argument("A cohort as train reads it, a corrected output, or masks, RTSTRUCTs or SEGs.")],
    **options: Any,
) -> None:
    """Score contours against the truth, and report whether a model is fit for use."""
    with progress_bar() as progress:
        evaluation = nasoseg.evaluate(predicted, truth, progress=progress, **options)
    cases = [case for run in evaluation.titled_runs.values() for case in run.cases]
    for note in dict.fromkeys((*(case.note for case in cases if case.note), *evaluation.notes)):
        say(note)
    for table in evaluation.tables if any(case.scores for case in evaluation.cases) else ():
        show_table(table)
    is_complete = {case.status for case in cases} - {"left out"} == {"ok"}
    raise typer.Exit(int(not (is_complete and evaluation.is_fit)))
