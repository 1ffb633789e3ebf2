from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from nasoseg.cli.label_options import LabelValues, RoiName, label_choice
from nasoseg.cli.options import T1, T1CE, T2, Reference, Rules, sequence_choice
from nasoseg.cli.terminal import say, show
from nasoseg.errors import UserError

_COUNTED = "as nasoseg preview counts. Default: the outermost drawn."


def complete(
    drawn: Annotated[Path, typer.Option(help="A mask or an RTSTRUCT with the largest slice, or a few slices.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the results.")],
    patient: Annotated[Path | None, typer.Argument(help="One patient's scans: a folder or a zip.")] = None,
    first: Annotated[int | None, typer.Option(min=1, metavar="N", help=f"The tumour's first slice, {_COUNTED}")] = None,
    last: Annotated[int | None, typer.Option(min=1, metavar="N", help=f"Its last slice, {_COUNTED}")] = None,
    label: LabelValues = None,
    roi: RoiName = None,
    t1: T1 = None,
    t2: T2 = None,
    t1ce: T1CE = None,
    reference: Reference = None,
    rules: Rules = None,
    planning_ct: Annotated[Path | None, typer.Option(help="Put the RTSTRUCT on the CT in this folder or zip.")] = None,
    probability: Annotated[bool, typer.Option("--probability", help="Also write probability.nii.gz.")] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Keep no earlier outputs but those you edited.")
    ] = False,
) -> None:
    """Complete a contour from a few drawn slices, with no trained model."""
    if not (patient or t1 or t2 or t1ce):
        raise typer.BadParameter("give a patient's folder, or files with --t1, --t2 or --t1ce.", param_hint="PATIENT")
    from nasoseg.formats.cases import RefusedCase, open_cases
    from nasoseg.pipeline.complete_drawing import read_drawing

    choice, tumour = sequence_choice(t1, t2, t1ce, reference, rules), label_choice(label, roi)
    with open_cases([patient] if patient else [], choice, skip=output) as (source, *others):
        if others:
            raise UserError(patient or drawn, f"holds {len(others) + 1} cases; give the folder of the one drawn on.")
        from nasoseg.batch.summary import check_summary_replaceable, write_summary
        from nasoseg.pipeline.complete import NEXT_SLICE, complete_case
        from nasoseg.pipeline.publish import OutputOptions, publish_case, withdrawing_if_refused

        named = [patient, drawn, rules]
        with withdrawing_if_refused(source, [patient] if patient else [], output):
            if isinstance(source, RefusedCase):
                raise source.error
            source, drawing = read_drawing(drawn, source, tumour, (first, last), keep_reference=bool(reference))
            check_summary_replaceable(output, named, overwrite=overwrite)
        options = OutputOptions(planning_ct, probability, overwrite, named)
        result = publish_case(source, partial(complete_case, drawing=drawing), output, options, say)
    write_summary(output, [result])
    if result.error:
        say(result.error)
        raise typer.Exit(1)
    show(f"{output / result.case}: {result.volume_ml:.1f} ml")
    for flag in result.flags:
        (show if flag.code == NEXT_SLICE else say)(flag.message)
