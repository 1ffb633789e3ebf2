from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nasoseg.cli.hint_options import Hint, model_or_guide, parse_box, parse_hints
from nasoseg.cli.label_options import LabelValues, RoiName, label_choice
from nasoseg.cli.network_options import Device, ModelName, Refiner
from nasoseg.cli.options import T1, T1CE, T2, Reference, Rules, sequence_choice
from nasoseg.cli.progress_bar import progress_bar
from nasoseg.cli.terminal import say, show

if TYPE_CHECKING:
    from nasoseg.batch.run import Outcome
    from nasoseg.batch.settings import Settings


def segment(
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the results.")],
    inputs: Annotated[list[Path] | None, typer.Argument(help="Patients: folders, folders of folders, or zips.")] = None,
    hint: Hint = None,
    model: ModelName = None,
    refiner: Refiner = None,
    t1: T1 = None,
    t2: T2 = None,
    t1ce: T1CE = None,
    reference: Reference = None,
    rules: Rules = None,
    box: Annotated[
        str | None, typer.Option(metavar="I0:I1,J0:J1,K0:K1", help="Outline only within these voxels of the mask.")
    ] = None,
    label: LabelValues = None,
    roi: RoiName = None,
    planning_ct: Annotated[
        Path | None, typer.Option(help="Put the RTSTRUCT on the CT in this folder or zip, or in each patient's own.")
    ] = None,
    probability: Annotated[bool, typer.Option("--probability", help="Also write probability.nii.gz.")] = False,
    device: Device = "auto",
    jobs: Annotated[
        int | None, typer.Option("--jobs", "-j", min=1, max=256, help="Cases at a time.", show_default="one a core")
    ] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Redo every case, keeping no earlier outputs but those you edited.")
    ] = False,
) -> None:
    """Outline the tumour in one patient or in folders of patients."""
    if not (inputs or t1 or t2 or t1ce):
        raise typer.BadParameter("give a patient's folder, or files with --t1, --t2 or --t1ce.", param_hint="INPUTS")
    if jobs and scheduler:
        raise typer.BadParameter("is for this machine; a cluster runs a case on each worker.", param_hint="--jobs")
    if hint and box:
        raise typer.BadParameter("cannot go with --hint; give one of the two.", param_hint="--box")
    if (label or roi) and not hint:
        raise typer.BadParameter("--label and --roi choose within a hint's file; name it.", param_hint="--hint")
    from nasoseg.batch.run import open_batch, run_batch
    from nasoseg.batch.settings import Settings

    voxel_box, hints = parse_box(box, "--box") if box else None, parse_hints(hint, label_choice(label, roi))
    choice = sequence_choice(t1, t2, t1ce, reference, rules)
    if chosen := model_or_guide(model, refiner, is_pointed=bool(box or hint)):
        manifest = chosen.manifest
        choice = replace(choice, fat_suppressed_t2=manifest.fat_suppressed_t2, known=tuple(manifest.sequences))
    settings = Settings(chosen, refiner, device, voxel_box, planning_ct, probability, hints)
    with progress_bar() as progress, open_batch(inputs or [], choice, output, jobs=jobs, scheduler=scheduler) as batch:
        if (count := len(batch.sources)) > 1:
            _check_for_several(count, settings)
        tell = partial(_tell, output=output)
        try:
            outcomes = run_batch(batch, settings, overwrite=overwrite, tell=tell, progress=progress)
        except KeyboardInterrupt:
            say("Stopped. Finished cases are kept; run the same command to go on.")
            raise typer.Exit(130) from None
    failed = sum(outcome.result.status == "failed" for outcome in outcomes)
    skipped = sum(outcome.is_skipped for outcome in outcomes)
    if count > 1:
        say(f"{count - failed - skipped} done, {skipped} skipped, {failed} failed. Review: {output / 'index.html'}")
    if failed:
        raise typer.Exit(1)


def _check_for_several(count: int, settings: "Settings") -> None:
    if settings.box:
        raise typer.BadParameter(f"fits one patient, but {count} were found.", param_hint="--box")
    if settings.hints and (settings.hints.boxes or any(_leaves_folder(Path(name)) for name in settings.hints.names)):
        problem = f"cannot serve {count} cases; name a file or a ROI in each patient's folder, such as hint.nii.gz."
        raise typer.BadParameter(problem, param_hint="--hint")
    if settings.planning_ct and _leaves_folder(settings.planning_ct):
        problem = f"cannot serve {count} cases; give a path within each patient's folder, such as CT."
        raise typer.BadParameter(problem, param_hint="--planning-ct")


def _leaves_folder(path: Path) -> bool:
    return bool(path.anchor or ".." in path.parts or str(path).startswith("~"))


def _tell(outcome: "Outcome", output: Path) -> None:
    result = outcome.result
    for note in outcome.notes:
        say(note)
    if result.error:
        say(result.error)
        return
    finding = f"{result.volume_ml:.1f} ml" if result.status == "ok" else "nothing found"
    flags = f" (review: {', '.join(dict.fromkeys(flag.code for flag in result.flags))})" if result.flags else ""
    skipped = "; skipped, already done" if outcome.is_skipped else ""
    edited = f"; {', '.join(outcome.edited)} edited since" if outcome.edited else ""
    finding += ", semi-automatic" * (result.algorithm == "semi-automatic")
    show(f"{output / result.case}: {finding}{flags}{skipped}{edited}")
