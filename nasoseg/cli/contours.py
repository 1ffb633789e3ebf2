"""The commands that make, show and move contours."""

import json
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import nasoseg
from nasoseg.cli.options import LABELS, SCANS, argument, option, output_as, taking
from nasoseg.cli.terminal import progress_bar, resumable, say, show, show_table, with_options
from nasoseg.text import Table, counted

_KEEP_EDITED = "Redo every case, keeping no earlier outputs but those you edited."
_ADD_TO = "Add the contours to a copy of this RTSTRUCT: a file, a folder or a pattern such as 'RS*.dcm'"
_COUNTED = "as nasoseg preview counts. Default: the outermost drawn."


@taking(
    f"hint model refiner planning_ct probability device jobs scheduler {SCANS} {LABELS}",
    box=option(str, "Outline only within these voxels of the mask.", metavar="I0:I1,J0:J1,K0:K1"),
    add_to=option(Path, f"{_ADD_TO}, within each patient's folder."),
    overwrite=_KEEP_EDITED,
)
def segment(
    output: Annotated[Path, output_as("The folder for the results.")],
    inputs: Annotated[list[Path] | None, argument("Patients: folders, folders of folders, zips or lists.")] = None,
    **options: Any,
) -> None:
    """Outline the tumour in one patient or in folders of patients."""
    with resumable("Finished cases are kept"), progress_bar() as progress:
        finished = partial(_tell, output=output)
        outcomes = nasoseg.segment_all(
            inputs, output, progress=progress, tell=say, finished=finished, spell=with_options, **options
        )
    failed = sum(outcome.result.status == "failed" for outcome in outcomes)
    skipped = sum(outcome.is_skipped for outcome in outcomes)
    if len(outcomes) > 1:
        done = len(outcomes) - failed - skipped
        say(f"{done} done, {skipped} skipped, {failed} failed. Review: {output / 'index.html'}")
    raise typer.Exit(int(failed > 0))


def _tell(outcome: Any, output: Path) -> None:
    result = outcome.result
    for note in filter(None, (*outcome.notes, result.error)):
        say(note)
    if not result.error:
        finding = _finding(result) + ", semi-automatic" * (result.algorithm == "semi-automatic")
        flags = f" (review: {', '.join(dict.fromkeys(flag.code for flag in result.flags))})" if result.flags else ""
        edited = f"; {', '.join(outcome.edited)} edited since" if outcome.edited else ""
        show(f"{output / result.case}: {finding}{flags}{'; skipped, already done' * outcome.is_skipped}{edited}")


def _finding(result: Any) -> str:
    def amount(volume_ml: float, is_empty: bool) -> str:
        return "nothing found" if is_empty else f"{volume_ml:.1f} ml"

    if len(result.structures) < 2:
        return amount(result.volume_ml, result.status != "ok")
    return ", ".join(f"{name} {amount(one.volume_ml, not one.volume_ml)}" for name, one in result.structures.items())


@taking(
    f"planning_ct probability {SCANS} {LABELS}",
    first=option(int, f"The tumour's first slice, {_COUNTED}", min=1, metavar="N"),
    last=option(int, f"Its last slice, {_COUNTED}", min=1, metavar="N"),
    add_to=option(Path, f"{_ADD_TO}."),
    overwrite=_KEEP_EDITED,
)
def complete(
    drawn: Annotated[Path, typer.Option(help="A mask or an RTSTRUCT with the largest slice, or a few slices.")],
    output: Annotated[Path, output_as("The folder for the results.")],
    patient: Annotated[Path | None, argument("One patient's scans: a folder or a zip.")] = None,
    **options: Any,
) -> None:
    """Complete a contour from a few drawn slices, with no trained model."""
    outcome = nasoseg.complete_into(patient, drawn, output, spell=with_options, **options)
    for note in filter(None, (*outcome.notes, (result := outcome.result).error)):
        say(note)
    if result.error:
        raise typer.Exit(1)
    show(f"{output / result.case}: {result.volume_ml:.1f} ml")
    for flag in result.flags:
        (show if flag.code == "draw-next" else say)(flag.message)


@taking(
    f"hint model refiner device {SCANS} {LABELS}",
    mask=option(
        Path, "Show this contour, and run no model: NIfTI, RTSTRUCT, SEG or a result's folder.", metavar="FILE"
    ),
    truth=option(Path, "Also show this label: NIfTI, RTSTRUCT or SEG.", metavar="FILE"),
    overwrite="Replace an earlier preview.",
)
def preview(
    patient: Annotated[
        Path | None, argument("One patient's scans, a case's result folder, or a whole output folder.", metavar="INPUT")
    ] = None,
    output: Annotated[
        Path | None, output_as("A .html viewer or a .png picture.", show_default="CASE-preview.html")
    ] = None,
    **options: Any,
) -> None:
    """Show a patient, a saved result or a mask in the browser, or bring an output folder's list up to date."""
    shown = nasoseg.preview(patient, output, **options)
    show(f"{shown.path}: {shown.headline}")
    if not shown.is_outlined:
        is_picture = shown.path.suffix.lower() == ".png"
        first_step = "Run this again without -o and open the page" if is_picture else f"Open {shown.path}"
        say(f"{first_step} in a browser, drag a box round the tumour, and run the command that it gives.")


@taking(SCANS)
def inspect(
    path: Annotated[Path, argument("A patient's folder, a tree of them, a zip or one file.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")] = False,
    **options: Any,
) -> None:
    """List the cases and their series: which are chosen and why, and what would be refused."""
    reports = nasoseg.inspect(path, **options)
    if as_json:
        print(with_options(json.dumps({"format_version": 1, "cases": list(map(asdict, reports))}, indent=2)))
    for report in () if as_json else reports:
        title = f"{report.name}: " + ("refused" if report.refusal else f"the contour will lie on {report.reference}")
        if report.volumes:
            columns = ("Series", "Description", "Plane", "Voxels", "Spacing (mm)", "Used as", "Why")
            show_table(Table(title, columns, list(map(_row, report.volumes))))
        for note in filter(None, [title * (not report.volumes), *report.notes, report.refusal]):
            show(with_options(note))
    raise typer.Exit(int(any(report.refusal for report in reports)))


def _row(volume: Any) -> tuple[str, ...]:
    size, spacing = "×".join(map(str, volume.size)), "×".join(f"{step:.3g}" for step in volume.spacing_mm)
    why = with_options("; ".join(filter(None, [volume.reason, volume.irregularity, volume.problem])))
    return volume.series, volume.description, volume.plane, size, spacing, volume.used_as or "", why


@taking(
    "planning_ct",
    rules=option(Path, "Your site file, with its names, colours and types for structures."),
    series_number=option(str, "Which series, if the mask fits several.", metavar="N"),
    file_format=option(
        Literal["rtstruct", "seg"], "The kind of file.", "--format", default="rtstruct", case_sensitive=False
    ),
    label=option(list[int], "A value to export; repeat it. Default: all.", min=1, metavar="VALUE"),
    name=option(list[str], "The ROI's name, once for each label.", metavar="TEXT"),
    colour=option(
        list[str], "red, #ff8000 or 255,128,0, once for each label.", "--colour", "--color", metavar="COLOUR"
    ),
    algorithm=option(
        Literal["automatic", "semiautomatic", "manual"],
        "automatic, semiautomatic or manual (counts as reviewed). Default: as the mask was made, or automatic.",
        case_sensitive=False,
        metavar="HOW",
    ),
    add_to=option(Path, f"{_ADD_TO}."),
    overwrite="Replace an earlier output.",
)
def export(
    mask: Annotated[Path, argument("A NIfTI mask with one or several labels, or a case's result folder.")],
    output: Annotated[Path, output_as("The DICOM file to write.")],
    series: Annotated[
        Path | None, typer.Option(help="The folder or zip with the mask's DICOM series. A result knows its own.")
    ] = None,
    **options: Any,
) -> None:
    """Write a mask, or a case's structures, as an RTSTRUCT or a DICOM SEG on its series."""
    exported = nasoseg.export(mask, series, output, **options)
    for note in exported.notes:
        say(note)
    rois = ", ".join(f"{roi.name} ({counted(roi.slices, 'slice')})" for roi in exported.rois)
    show(f"{output}: {rois} on {exported.where}" + (f" ({exported.method})" if exported.method else ""))
    if exported.registration:
        show(f"{exported.registration}: the transform from the MR to the CT")


@taking("", overwrite="Replace earlier outputs.")
def convert(
    path: Annotated[Path, argument("A DICOM folder or zip.")],
    output: Annotated[Path, output_as("The folder to write to.")],
    **options: Any,
) -> None:
    """Write each volume and each ROI of a DICOM folder as NIfTI."""
    events = nasoseg.convert(path, output, **options)
    for event in events:
        (show if event.path else say)(str(event.path or event.text))
    raise typer.Exit(int(any(event.is_failure for event in events)))
