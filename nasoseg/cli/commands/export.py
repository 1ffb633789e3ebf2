from pathlib import Path
from typing import Annotated, Literal

import typer

from nasoseg.cli.terminal import say, show
from nasoseg.errors import UserError


def export(
    mask: Annotated[Path, typer.Argument(help="A NIfTI mask with one or several labels.")],
    series: Annotated[Path, typer.Option(help="The folder or zip with the DICOM series that the mask was made on.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The DICOM file to write.")],
    series_number: Annotated[
        str | None, typer.Option(metavar="N", help="Which series, if the mask fits several.")
    ] = None,
    file_format: Annotated[Literal["rtstruct", "seg"], typer.Option("--format", case_sensitive=False)] = "rtstruct",
    label: Annotated[
        list[int] | None, typer.Option(min=1, metavar="VALUE", help="A value to export; repeat it. Default: all.")
    ] = None,
    name: Annotated[list[str] | None, typer.Option(metavar="TEXT", help="The ROI's name, once for each label.")] = None,
    colour: Annotated[
        list[str] | None,
        typer.Option("--colour", "--color", metavar="COLOUR", help="red, #ff8000 or 255,128,0, once for each label."),
    ] = None,
    algorithm: Annotated[
        Literal["automatic", "semiautomatic", "manual"],
        typer.Option(
            case_sensitive=False,
            metavar="HOW",
            help="automatic, semiautomatic or manual (counts as reviewed).",
        ),
    ] = "automatic",
    add_to: Annotated[Path | None, typer.Option(help="An RTSTRUCT to copy, with the new ROIs added.")] = None,
    planning_ct: Annotated[Path | None, typer.Option(help="Put the contours on the CT in this folder or zip.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier output.")] = False,
) -> None:
    """Write a mask as an RTSTRUCT or a DICOM SEG on its series."""
    from nasoseg.atomic import check_target
    from nasoseg.formats.dicom.derived import is_own_file
    from nasoseg.formats.dicom.roi import Algorithm
    from nasoseg.pipeline.export import fusion_beside
    from nasoseg.pipeline.export_mask import Labelling, export_mask, parse_colour

    try:
        colours = [parse_colour(text) for text in colour or ()]
    except ValueError as error:
        raise typer.BadParameter("give a name, #rrggbb or r,g,b.", param_hint="--colour") from error
    if add_to and file_format == "seg":
        raise typer.BadParameter("only an RTSTRUCT can be added to; leave out --format seg.", param_hint="--add-to")
    if output.is_dir():
        raise UserError(output, "is a folder; give -o the name of a file.")
    check_target(output, is_own_file, overwrite=overwrite, inputs=(mask, series, add_to, planning_ct))
    if planning_ct:
        from nasoseg.report.fusion import is_fusion

        check_target(fusion_beside(output), is_fusion, overwrite=overwrite)

    exported = export_mask(
        mask,
        series,
        output,
        Labelling(label or (), name or (), colours, Algorithm(algorithm.upper())),
        series_number=series_number,
        file_format=file_format,
        add_to=add_to,
        planning_ct=planning_ct,
    )
    for note in exported.notes:
        say(note)
    rois = ", ".join(f"{roi.name} ({roi.slices} slice{'s' * (roi.slices != 1)})" for roi in exported.rois)
    show(f"{output}: {rois} on {exported.where}" + (f" ({exported.method})" if exported.method else ""))
