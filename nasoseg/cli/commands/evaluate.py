from pathlib import Path
from typing import Annotated

import typer

from nasoseg.cli.label_options import LabelValues, RoiName, label_choice
from nasoseg.cli.options import T1, T1CE, T2, Reference, Rules, sequence_choice
from nasoseg.cli.progress_bar import progress_bar
from nasoseg.cli.terminal import say, show, show_table


def evaluate(
    predicted: Annotated[
        Path, typer.Argument(help="The output of segment, one case of it, a folder of NIfTI masks, or one mask.")
    ],
    truth: Annotated[
        Path, typer.Argument(help="A cohort as train reads it, a folder of masks, or one NIfTI, RTSTRUCT or SEG.")
    ],
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the scores to this CSV file.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier file of scores.")] = False,
    series: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The images of one RTSTRUCT or SEG, if not in its folder.")
    ] = None,
    label: LabelValues = None,
    roi: RoiName = None,
    t1: T1 = None,
    t2: T2 = None,
    t1ce: T1CE = None,
    reference: Reference = None,
    rules: Rules = None,
) -> None:
    """Score masks against the truth, per case and overall."""
    from nasoseg.metrics.table import (
        BORDER_COLUMNS,
        OVERLAP_COLUMNS,
        check_scores_csv,
        footnotes,
        text_rows,
        write_scores_csv,
    )
    from nasoseg.pipeline import evaluate as pipeline

    labels, sequences = label_choice(label, roi), sequence_choice(t1, t2, t1ce, reference, rules)
    if csv:
        check_scores_csv(csv, [predicted, truth, rules], overwrite=overwrite)
    with progress_bar() as progress:
        evaluation = pipeline.evaluate(predicted, truth, labels, sequences, series=series, progress=progress)
    cases = evaluation.cases
    for note in (*(case.note for case in cases if case.note), *evaluation.notes):
        say(note)
    if any(case.scores for case in cases):
        show_table(["Case", "Truth"], [[case.name, case.label] for case in cases if case.label])
        for columns in (OVERLAP_COLUMNS, BORDER_COLUMNS):
            show_table(["Case", *columns], text_rows(cases, columns))
        for line in footnotes(cases):
            show(line)
        if csv:
            write_scores_csv(csv, cases)
    if {case.status for case in cases} - {"left out"} != {"ok"}:
        raise typer.Exit(1)
