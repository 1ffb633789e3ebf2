"""What the commands that read a labelled cohort share: from the DATA argument to a cache."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nasoseg.cli.label_options import label_choice
from nasoseg.cli.options import sequence_choice
from nasoseg.cli.terminal import say
from nasoseg.progress import Progress

if TYPE_CHECKING:
    from nasoseg.formats.download import Terms
    from nasoseg.pipeline.prepare import CohortOptions
    from nasoseg.recipe import GridRecipe

PUBLIC_SET = "public-npc"

SkipBad = Annotated[bool, typer.Option("--skip-bad", help="Leave out the cases that cannot be used, and go on.")]


@dataclass(frozen=True)
class CohortArguments:
    """Nothing is imported or read until `prepare` is called, so training from a cache needs no DICOM library."""

    data: Path
    output: Path
    overrides: tuple[str | None, str | None, str | None]
    reference: str | None
    rules: Path | None
    label: list[int] | None
    roi: list[str] | None
    skip_bad: bool

    def prepare(self, grid: "GridRecipe", folder: Path, progress: Progress) -> None:
        from nasoseg.pipeline.prepare import contact_sheet_beside, prepare_cohort

        options, sheet = self.options(), contact_sheet_beside(self.output)
        prepare_cohort(self.located(progress), grid, folder, sheet, options, progress, say)

    def options(self) -> "CohortOptions":
        from nasoseg.pipeline.prepare import CohortOptions

        sequences = sequence_choice(*self.overrides, self.reference, self.rules)
        return CohortOptions(sequences, label_choice(self.label, self.roi), self.skip_bad)

    def located(self, progress: Progress) -> Path:
        """The data, downloaded first if they are the public set."""
        if str(self.data) != PUBLIC_SET or self.data.exists():
            return self.data
        from nasoseg.formats.download import fetch_public_set

        return fetch_public_set(None, lambda stored, total: progress("Downloading", stored / total), _announce)


def _announce(terms: "Terms") -> None:
    say(f"Downloading {terms.title} ({terms.size_bytes / 1e9:.1f} GB) to {terms.destination}")
    say(f"Licence: {terms.licence}. Cite {terms.citation}.")
