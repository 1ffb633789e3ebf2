"""Cross-validating methods on the same folds: first the localisers, then all that stand on them."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path

from nasoseg.atomic import clear_leftovers, writing
from nasoseg.batch.cluster import connected, on_cluster
from nasoseg.batch.processes import Lost, in_processes
from nasoseg.experiments.cohort import prepare_cohorts
from nasoseg.experiments.comparison import Comparison, Row
from nasoseg.experiments.folds import deal_folds
from nasoseg.experiments.methods import Method, localisers_of
from nasoseg.experiments.plan import Budget, Fit, Plan, Scoring
from nasoseg.experiments.records import FoldRecord
from nasoseg.experiments.task import Ended, Task, errand_of, run_task
from nasoseg.pipeline.prepare import CohortOptions
from nasoseg.progress import Progress, silent
from nasoseg.threads import usable_cores

WORK_FOLDER = "work"

Runner = Callable[[Sequence[Task]], Generator[tuple[Task, Ended | Lost], None, None]]
# A method on one fold, and its record or why it has none.
Cell = tuple[Method, int]
Outcomes = dict[Cell, FoldRecord | str]


@dataclass(frozen=True)
class CrossvalOptions:
    folds: int = 4
    budget: Budget = field(default_factory=Budget)
    seed: int = 0
    device: str = "auto"
    cohort: CohortOptions = field(default_factory=CohortOptions)


@contextmanager
def open_runner(jobs: int, scheduler: str | None) -> Iterator[Runner]:
    if scheduler:
        with connected(scheduler) as client:
            yield partial(on_cluster, client, errand_of)
    else:
        # The last task gets no more cores than the first, or a minute would be worth more to it.
        yield partial(in_processes, run_task, count=jobs, longest_s=None, threads=max(1, usable_cores() // jobs))


def cross_validate(
    data: Path,
    methods: Sequence[Method],
    output: Path,
    options: CrossvalOptions,
    runner: Runner,
    progress: Progress = silent,
    tell: Callable[[str], None] = lambda message: None,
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
    plan = Plan(cohorts, fold_of, options.budget, options.seed, work)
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
    runner: Runner,
    progress: Callable[[float], None],
    tell: Callable[[str], None],
) -> Outcomes:
    outcomes: Outcomes = {}
    waiting: dict[Path, list[Cell]] = {}
    for cell, (fit, scoring) in wanted.items():
        if record := FoldRecord.read(scoring.file):
            outcomes[cell] = record
        else:
            waiting.setdefault(fit.folder, []).append(cell)
    tasks = [
        Task(wanted[cells[0]][0], tuple({wanted[cell][1].file: wanted[cell][1] for cell in cells}.values()), device)
        for cells in waiting.values()
    ]
    # The longest go first, so that no worker is left with one of them at the end.
    tasks.sort(key=lambda task: -(task.fit.seconds or 0))
    progress(0)
    with closing(runner(tasks)) as answers:
        for number, (task, answer) in enumerate(answers, 1):
            if isinstance(answer, Lost):
                answer = Ended(f"its worker {answer.fate}; run again, with fewer --jobs if memory is short.")
            for method, fold in waiting[task.fit.folder]:
                record = FoldRecord.read(wanted[method, fold][1].file)
                outcomes[method, fold] = record or answer.problem or "left no readable result; run again."
                tell(f"{method.name}, fold {fold}: {'done' if record else 'failed'}")
            progress(number / len(tasks))
    return outcomes


def _row(method: Method, folds: Sequence[FoldRecord | str]) -> Row:
    """One failed fold fails the row: the mean of the others would flatter it."""
    records = tuple(fold for fold in folds if not isinstance(fold, str))
    if problem := next((fold for fold in folds if isinstance(fold, str)), None):
        return Row(method, (), problem)
    if not any(record.cases for record in records):
        return Row(method, (), f"no case has {' or '.join(method.given)}; choose other sequences.")
    return Row(method, records, None)
