"""Cross-validating methods on the same folds: first the localisers, then all that stand on them."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Unpack

from nasoseg.atomic import clear_leftovers, writing
from nasoseg.batch.cluster import connected, on_cluster
from nasoseg.batch.processes import Lost, in_processes
from nasoseg.case import CohortKeywords
from nasoseg.devices import choose_device
from nasoseg.errors import Place, Progress, Tell, UsageError, silent, unheard
from nasoseg.experiments.cohort import prepare_cohorts
from nasoseg.experiments.comparison import Comparison, FoldRecord, MethodRow
from nasoseg.experiments.methods import Method, list_methods, localisers_of, named_recipes, subset_of
from nasoseg.experiments.plan import Budget, Fit, FoldPlan, Scoring, deal_folds
from nasoseg.experiments.tables import conditions, ranking
from nasoseg.experiments.task import Ended, FoldTask, fold_errand, run_task
from nasoseg.text import Table, as_list
from nasoseg.threads import usable_cores
from nasoseg.training.plan import check_minutes
from nasoseg.training.prepare import CohortOptions, located

WORK_FOLDER = "work"

FoldRunner = Callable[[Sequence[FoldTask]], Generator[tuple[FoldTask, Ended | Lost], None, None]]
# A method on one fold, and its record or why it has none.
Cell = tuple[Method, int]
Outcomes = dict[Cell, FoldRecord | str]


class ComparisonKeywords(CohortKeywords, total=False):
    """`minutes` is for each method and fold, its localiser's included."""

    folds: int
    minutes: float | None
    localiser_minutes: float | None
    device: str
    jobs: int | None
    scheduler: str | None
    overwrite: bool


@dataclass(frozen=True)
class Report:
    """The main tables of a comparison. `path` is its page."""

    tables: Sequence[Table]
    comparison: Comparison | None = None
    path: Path | None = None


@dataclass(frozen=True)
class CrossvalOptions:
    folds: int = 4
    budget: Budget = field(default_factory=Budget)
    seed: int = 0
    device: str = "auto"
    cohort: CohortOptions = field(default_factory=CohortOptions)


def crossval(
    data: Place,
    output: Place,
    *,
    recipe: Place | Sequence[Place] | None = None,
    sequences: str | Sequence[str] | None = None,
    given: str | Sequence[str] | None = None,
    seed: int = 0,
    progress: Progress = silent,
    tell: Tell = unheard,
    **options: Unpack[ComparisonKeywords],
) -> Report:
    """Compare recipes on the same folds of patients."""
    subsets = (
        [subset_of(text, name) for text in as_list(one)] for name, one in (("sequences", sequences), ("given", given))
    )
    methods = list_methods(named_recipes(list(map(str, as_list(recipe or "default")))), *subsets)
    return _compare(Path(data), Path(output), methods, lambda _: [], seed, progress, tell, **options)


def replicate(
    data: Place | None = None,
    output: Place | None = None,
    *,
    trials: int = 10,
    seed: int = 0,
    progress: Progress = silent,
    tell: Tell = unheard,
    **options: Unpack[ComparisonKeywords],
) -> Report:
    """Put our figures beside the papers': on synthetic data, and on a cohort if one is given."""
    from nasoseg.experiments import papers, synthetic

    def leading(found: Comparison | None) -> list[Table]:
        first = papers.synthetic_table(synthetic.accuracies(trials, seed, progress))
        return [first, *(papers.papers_tables(found) if found else ())]

    if data and output:
        return _compare(Path(data), Path(output), papers.papers_methods(), leading, seed, progress, tell, **options)
    if data:
        raise UsageError("`output`", "give a folder for the report on the cohort.")
    if output or any(map(options.get, ("minutes", "localiser_minutes", "jobs", "scheduler"))):
        raise UsageError("No cohort", "these options are for one; give it, or leave them out.")
    return Report(leading(None))


def _compare(
    data: Path,
    output: Path,
    methods: Sequence[Method],
    leading: Callable[[Comparison], list[Table]],
    seed: int,
    progress: Progress,
    tell: Tell,
    folds: int = 4,
    minutes: float | None = None,
    localiser_minutes: float | None = None,
    device: str = "auto",
    jobs: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    **cohort: Unpack[CohortKeywords],
) -> Report:
    from nasoseg.experiments.report import REPORT_FILE, open_output, write_report  # matplotlib is slow to import

    check_minutes(minutes=minutes, localiser_minutes=localiser_minutes)
    if minutes and localiser_minutes and localiser_minutes >= minutes:
        raise UsageError("`localiser_minutes`", "is a part of `minutes`; give less.")
    if output.resolve().is_relative_to(data.resolve()):
        raise UsageError("`output`", "lies within the data, where it would be read as a patient; choose another.")
    options = CrossvalOptions(folds, Budget(minutes, localiser_minutes), seed, device, CohortOptions.of(**cohort))
    with (
        connected(scheduler, jobs) as client,
        open_output(output, (data, options.cohort.sequences.rules), overwrite=overwrite),
    ):
        runner: FoldRunner
        if client:
            runner = partial(on_cluster, client, fold_errand)
        else:
            choose_device(device)
            # The last task gets no more cores than the first, or a minute would be worth more to it.
            threads = max(1, usable_cores() // (jobs or 1))
            runner = partial(in_processes, run_task, count=jobs or 1, longest_s=None, threads=threads)
        comparison = cross_validate(located(data, progress, tell), methods, output, options, runner, progress, tell)
        write_report(output, comparison, leading=(first := leading(comparison)))
    table = ranking(comparison)
    table = replace(table, note=f"{table.note}\n{' '.join(conditions(comparison))}")
    return Report([*first, table] if comparison.scored else [], comparison, output / REPORT_FILE)


def cross_validate(
    data: Path,
    methods: Sequence[Method],
    output: Path,
    options: CrossvalOptions,
    runner: FoldRunner,
    progress: Progress = silent,
    tell: Tell = unheard,
) -> Comparison:
    """The rows are `methods` and then their localisers. Call it while `output` is claimed."""
    work, localisers, folds = output.absolute() / WORK_FOLDER, localisers_of(methods), range(1, options.folds + 1)
    with writing(work):
        work.mkdir(exist_ok=True)
    for folder in (work, *work.glob("*-fold*")):
        clear_leftovers(folder)
    cohorts = prepare_cohorts(data, (method.recipe.grid for method in methods), options.cohort, work, progress, tell)
    cohort = cohorts[methods[0].recipe.grid]
    fold_of = deal_folds(cohort.entries, options.folds, options.seed, data)
    plan = FoldPlan(cohorts, fold_of, options.budget, options.seed, work)
    carry_out = partial(_carry_out, device=options.device, runner=runner, tell=tell)

    wanted, alone = {}, list(dict.fromkeys(localisers.values()))
    for localiser, fold in product(alone, folds):
        fit = plan.fit(localiser, fold, None)
        wanted[localiser, fold] = fit, plan.scoring(localiser, fold, fit, {})
    outcomes = carry_out(wanted, progress=partial(progress, "Localisers"))

    wanted = {}
    for method, fold in product(methods, folds):
        found = outcomes[localisers[method], fold]
        if isinstance(found, str) and method.recipe.localiser:
            outcomes[method, fold] = f"its localiser failed: {found}"
            continue
        boxes = {} if isinstance(found, str) else {case.number: case.box for case in found.cases}
        fit = plan.fit(method, fold, localisers[method])
        wanted[method, fold] = fit, plan.scoring(method, fold, fit, boxes)
    outcomes |= carry_out(wanted, progress=partial(progress, "Refiners"))

    rows = tuple(_row(method, [outcomes[method, fold] for fold in folds]) for method in (*methods, *alone))
    return Comparison(rows, cohort.entries, options.folds, options.budget, options.seed, cohort.has_originals)


def _carry_out(
    wanted: Mapping[Cell, tuple[Fit, Scoring]],
    *,
    device: str,
    runner: FoldRunner,
    progress: Callable[[float], None],
    tell: Tell,
) -> Outcomes:
    outcomes: Outcomes = {}
    waiting: dict[Path, list[Cell]] = {}
    for cell, (fit, scoring) in wanted.items():
        if record := FoldRecord.read(scoring.file):
            outcomes[cell] = record
        else:
            waiting.setdefault(fit.folder, []).append(cell)
    tasks = [
        FoldTask(wanted[cells[0]][0], tuple({wanted[cell][1].file: wanted[cell][1] for cell in cells}.values()), device)
        for cells in waiting.values()
    ]
    # The longest go first, so that no worker is left with one of them at the end.
    tasks.sort(key=lambda task: -(task.fit.seconds or 0))
    progress(0)
    with closing(runner(tasks)) as answers:
        for number, (task, answer) in enumerate(answers, 1):
            if isinstance(answer, Lost):
                answer = Ended(answer.problem)
            for method, fold in waiting[task.fit.folder]:
                record = FoldRecord.read(wanted[method, fold][1].file)
                outcomes[method, fold] = record or answer.problem or "left no readable result; run again."
                tell(f"{method.name}, fold {fold}: {'done' if record else 'failed'}")
            progress(number / len(tasks))
    return outcomes


def _row(method: Method, folds: Sequence[FoldRecord | str]) -> MethodRow:
    """One failed fold fails the row: the mean of the others would flatter it."""
    records = tuple(fold for fold in folds if not isinstance(fold, str))
    if problem := next((fold for fold in folds if isinstance(fold, str)), None):
        return MethodRow(method, (), problem)
    if not any(record.cases for record in records):
        return MethodRow(method, (), f"no case has {' or '.join(method.given)}; choose other sequences.")
    return MethodRow(method, records, None)
