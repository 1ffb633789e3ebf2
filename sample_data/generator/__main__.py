"""Write a labelled cohort of phantoms or, with no arguments, the sample patients."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from nasoseg.atomic import whole_folder
from nasoseg.cli.terminal import say, show
from nasoseg.errors import UserError
from sample_data.generator.cases import write_dicom_case, write_nifti_case
from sample_data.generator.phantom import Phantom, make_phantom
from sample_data.generator.varied import make_varied_phantom


class Format(StrEnum):
    NIFTI = "nifti"
    DICOM = "dicom"


# The first number of every seed, so that no cohort can hold a sample patient.
_SAMPLE_STREAM, _COHORT_STREAM = 1, 2
# Format, lesion, node.
_SAMPLES = (
    (Format.DICOM, True, False),
    (Format.DICOM, True, True),
    (Format.NIFTI, True, False),
    (Format.NIFTI, True, True),
    (Format.NIFTI, False, False),
)


def write_samples(root: Path) -> None:
    for number, (file_format, lesion, node) in enumerate(_SAMPLES, 1):
        phantom = make_phantom((_SAMPLE_STREAM, number), lesion=lesion, node=node)
        _write_case(root / file_format, number, phantom, file_format)


def write_cohort(out: Path, count: int, seed: int, file_format: Format, *, any_contrast: bool = False) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(out, "already exists; name a new or empty folder.")
    with whole_folder(out) as staging:
        for number in range(1, count + 1):
            phantom = make_varied_phantom((_COHORT_STREAM, number, seed), any_contrast=any_contrast and number % 3 > 0)
            _write_case(staging, number, phantom, file_format)


def _write_case(parent: Path, number: int, phantom: Phantom, file_format: Format) -> None:
    folder = parent / f"phantom{number:03}"
    if file_format == Format.DICOM:
        write_dicom_case(folder, phantom, f"{number:03}")
    else:
        write_nifti_case(folder, phantom)


def generate(
    out: Annotated[Path | None, typer.Argument(help="A new folder. Leave it out to rewrite the samples.")] = None,
    count: Annotated[int | None, typer.Option(min=1, help="Number of patients.", show_default="20")] = None,
    seed: Annotated[int | None, typer.Option(min=0, show_default="0")] = None,
    file_format: Annotated[Format | None, typer.Option("--format", show_default="nifti")] = None,
    any_contrast: Annotated[bool, typer.Option("--any-contrast", help="Two in three get a random contrast.")] = False,
) -> None:
    """Write a labelled cohort of generated patients."""
    if out is None and (count, seed, file_format, any_contrast) != (None, None, None, False):
        raise typer.BadParameter("these options need a folder to write to.")
    try:
        if out is None:
            write_samples(out := Path(__file__).parent.parent)
        else:
            write_cohort(out, count or 20, seed or 0, file_format or Format.NIFTI, any_contrast=any_contrast)
    except UserError as error:
        say(str(error))
        raise typer.Exit(1) from error
    show(str(out))


if __name__ == "__main__":
    typer.run(generate)
