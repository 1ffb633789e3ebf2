"""What crossval and replicate share: their options, and the way from methods to a report."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from nasoseg.cli.cohort import CohortArguments
from nasoseg.cli.options import above_zero
from nasoseg.cli.progress_bar import progress_bar
from nasoseg.cli.terminal import say, show, show_table

if TYPE_CHECKING:
    from nasoseg.experiments.comparison import Comparison
    from nasoseg.experiments.methods import Method
    from nasoseg.experiments.tables import Table


Folds = Annotated[int, typer.Option(min=2, max=1000, help="Groups of patients, each held out once.")]
Minutes = Annotated[
    float | None,
    typer.Option(
        callback=above_zero,
        help="Training time for each method and fold, its localiser's included.",
        show_default="the recipe's steps",
    ),
]
LocaliserMinutes = Annotated[
    float | None, typer.Option(callback=above_zero, help="The localiser's part of --minutes.", show_default="a third")
]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Fixes the folds and every random draw.")]
Jobs = Annotated[
    int | None,
    typer.Option("--jobs", "-j", min=1, max=256, help="Trainings at a time; they share the cores.", show_default="1"),
]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Write tables and reports anew, and rename edited ones.")]


@dataclass(frozen=True)
class ComparisonArguments:
    cohort: CohortArguments
    folds: int
    minutes: float | None
    localiser_minutes: float | None
    seed: int
    device: str
    jobs: int | None
    scheduler: str | None
    overwrite: bool

    def __post_init__(self) -> None:
        if self.minutes and self.localiser_minutes and self.localiser_minutes >= self.minutes:
            raise typer.BadParameter("is a part of --minutes; give less.", param_hint="--localiser-minutes")
        if self.jobs and self.scheduler:
            raise typer.BadParameter("is for this machine; a cluster trains on each worker.", param_hint="--jobs")
        data, output = self.cohort.data, self.cohort.output
        if output.resolve().is_relative_to(data.resolve()):
            raise typer.BadParameter(
                "lies within DATA, where it would be read as a patient; choose another.", param_hint="--output"
            )

    def compare(
        self, methods: Sequence["Method"], leading: Callable[["Comparison"], Sequence["Table"]] = lambda _: ()
    ) -> None:
        """`leading` gives the tables that go before the ranking."""
        from nasoseg.devices import choose_device
        from nasoseg.experiments import tables
        from nasoseg.experiments.crossval import CrossvalOptions, cross_validate, open_runner
        from nasoseg.experiments.plan import Budget
        from nasoseg.experiments.report import REPORT_FILE, open_output, write_report

        budget, output = Budget(self.minutes, self.localiser_minutes), self.cohort.output
        options = CrossvalOptions(self.folds, budget, self.seed, self.device, self.cohort.options())
        if not self.scheduler:
            choose_device(self.device)
        with (
            open_runner(self.jobs or 1, self.scheduler) as runner,
            open_output(output, (self.cohort.data, self.cohort.rules), overwrite=self.overwrite),
        ):
            try:
                with progress_bar() as progress:
                    data = self.cohort.located(progress)
                    comparison = cross_validate(data, methods, output, options, runner, progress, say)
            except KeyboardInterrupt:
                say("Stopped. What was trained is kept; run the same command to go on.")
                raise typer.Exit(130) from None
            first = leading(comparison)
            write_report(output, comparison, leading=first)
        if comparison.scored:
            show_tables([*first, tables.ranking(comparison)])
            show(" ".join(tables.conditions(comparison)))
        for row in comparison.failed:
            say(f"{row.name}: {row.problem}")
        say(f"{len(comparison.scored)} scored, {len(comparison.failed)} failed. Report: {output / REPORT_FILE}")
        if comparison.failed:
            raise typer.Exit(1)


def show_tables(tables: Sequence["Table"]) -> None:
    for table in tables:
        show_table(table.columns, table.rows, title=table.title)
        show(table.note)
        show("")
