from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from nasoseg.cli.hint_options import Hint, model_or_guide, parse_hints
from nasoseg.cli.label_options import LabelValues, RoiName, label_choice
from nasoseg.cli.network_options import Device, ModelName, Refiner
from nasoseg.cli.options import T1, T1CE, T2, Reference, Rules, sequence_choice
from nasoseg.cli.terminal import say, show


def preview(
    patient: Annotated[Path | None, typer.Argument(metavar="INPUT", help="One patient's folder or zip.")] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A .html viewer or a .png picture.", show_default="CASE-preview.html"),
    ] = None,
    truth: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also show this label: NIfTI, RTSTRUCT or SEG.")
    ] = None,
    hint: Hint = None,
    model: ModelName = None,
    refiner: Refiner = None,
    t1: T1 = None,
    t2: T2 = None,
    t1ce: T1CE = None,
    reference: Reference = None,
    rules: Rules = None,
    label: LabelValues = None,
    roi: RoiName = None,
    device: Device = "auto",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier preview.")] = False,
) -> None:
    """Show one patient in the browser: mark the tumour for segment --hint, or see each stage of a model."""
    if not (patient or t1 or t2 or t1ce):
        raise typer.BadParameter("give a patient's folder, or files with --t1, --t2 or --t1ce.", param_hint="INPUT")
    if output and (output.suffix.lower() not in (".html", ".htm", ".png") or output.is_dir()):
        raise typer.BadParameter("give a file name that ends in .html or .png.", param_hint="-o")
    if (label or roi) and not truth:
        raise typer.BadParameter("--label and --roi choose within a label; name its file.", param_hint="--truth")
    from nasoseg.formats.cases import RefusedCase, open_cases
    from nasoseg.store.guide import GUIDE

    choice, labels = sequence_choice(t1, t2, t1ce, reference, rules), label_choice(label, roi)
    hints = parse_hints(hint)
    if chosen := model_or_guide(model, refiner, is_pointed=bool(hint) or model == GUIDE):
        choice = replace(
            choice, fat_suppressed_t2=chosen.manifest.fat_suppressed_t2, known=tuple(chosen.manifest.sequences)
        )
    with open_cases([patient] if patient else [], choice) as (source, *others):
        if others:
            raise typer.BadParameter(
                f"holds {len(others) + 1} cases; give one case's folder, or use nasoseg segment, which previews each.",
                param_hint="INPUT",
            )
        if isinstance(source, RefusedCase):
            raise source.error
        output = output or Path(f"{source.name}-preview.html")
        from nasoseg.atomic import check_target
        from nasoseg.pipeline.preview import is_picture, is_preview, preview_case
        from nasoseg.pipeline.segment import SegmentOptions

        check_target(output, is_preview, overwrite=overwrite, inputs=[patient, truth, rules])
        options = SegmentOptions(chosen, refiner, device, hints=hints and hints.for_case(source, is_alone=True))
        given = dict(t1=t1, t2=t2, t1ce=t1ce, reference=reference, rules=rules, model=model, refiner=refiner)  # noqa: C408
        command = _segment_command(patient, given)
        review = preview_case(source, output, options, truth, labels, command, wants_guide=model == GUIDE)
    show(f"{output}: {review.headline}")
    if not review.probability:
        first_step = "Run this again without -o and open the page" if is_picture(output) else f"Open {output}"
        say(f"{first_step} in a browser, drag a box round the tumour, and run the command that it gives.")


def _segment_command(patient: Path | None, given: dict[str, str | Path | None]) -> list[str]:
    """The words that read the same series, so that the page's voxel indices keep their meaning."""
    words = ["nasoseg", "segment"]
    if patient:
        words.append(f"./{patient}" if str(patient).startswith("-") else str(patient))
    return words + [word for name, value in given.items() if value for word in (f"--{name}", str(value))]
