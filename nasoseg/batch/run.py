"""A run over many cases: skip what is done, hand out the rest, and put each outcome in place."""

import shutil
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from nasoseg.atomic import claimed
from nasoseg.batch.cluster import connected, on_cluster
from nasoseg.batch.inputs import open_inputs
from nasoseg.batch.job import Job, Staged, failure, new_staging, run_job
from nasoseg.batch.origin import origin_of
from nasoseg.batch.processes import Lost, default_worker_count, in_processes
from nasoseg.batch.remote_job import errand_of
from nasoseg.batch.settings import Settings
from nasoseg.batch.summary import check_summary_replaceable, write_summary
from nasoseg.errors import UserError
from nasoseg.formats.sources import CaseSource, RefusedCase, SequenceChoice, where_is
from nasoseg.pipeline.digests import is_made_from, scans_digest
from nasoseg.pipeline.output_names import scan_files, with_lasting_names, withdraw_if_changed
from nasoseg.pipeline.places import Locator
from nasoseg.pipeline.real_scans import is_plainly_real, real_scan_refusal
from nasoseg.progress import Progress, silent
from nasoseg.store.case_folder import Outcome, Replacing, check_replaceable, edited_files, settle
from nasoseg.store.result import Origin, Result, read_result

__all__ = ["Batch", "Outcome", "open_batch", "run_batch"]

Runner = Callable[[Sequence[Job]], Generator[tuple[Job, Staged | Lost], None, None]]


@dataclass(frozen=True)
class Batch:
    """Cases with their output folder, which is locked. `places` has an entry for each of `sources`.

    `named` are the paths that the user gave.
    """

    sources: Sequence[CaseSource | RefusedCase]
    places: Sequence[tuple[str, ...]]
    output: Path
    work: Path
    runner: Runner
    named: Sequence[Path | None] = ()


@contextmanager
def open_batch(
    inputs: Sequence[Path],
    choice: SequenceChoice,
    output: Path,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Iterator[Batch]:
    with ExitStack() as held:
        runner: Runner
        if scheduler:
            runner = partial(on_cluster, held.enter_context(connected(scheduler)), errand_of)
            work = held.enter_context(claimed(output))
            # Remote workers cannot see this machine's temporary folder.
            sources = held.enter_context(open_inputs(inputs, choice, output, unpack_in=work))
        else:
            sources = held.enter_context(open_inputs(inputs, choice, output))
            work = held.enter_context(claimed(output))
            runner = _here if len(sources) == 1 else partial(_in_workers, count=jobs or default_worker_count())
        places = list(map(Locator(inputs, output).places_of, sources))
        sources = with_lasting_names(sources, places, output)
        yield Batch(sources, [one.all for one in places], output, work, runner, [*inputs, choice.rules])


def run_batch(
    batch: Batch,
    settings: Settings,
    *,
    overwrite: bool = False,
    tell: Callable[[Outcome], None] | None = None,
    progress: Progress = silent,
) -> list[Outcome]:
    """`tell` hears of each case as it ends. The summary is written however the run ends."""
    inputs = [*scan_files(batch.sources), *batch.named, *_hint_files(batch, settings)]
    replacing = Replacing.sparing(inputs, overwrite=overwrite)
    try:
        check_summary_replaceable(batch.output, batch.named, overwrite=overwrite)
    except UserError:
        for source in batch.sources:
            withdraw_if_changed(source, batch.output, batch.work, overwrite=overwrite)
        raise
    outcomes = []
    try:
        with closing(_outcomes(batch, settings, replacing, progress)) as each:
            for outcome in each:
                outcomes.append(outcome)
                if tell:
                    tell(outcome)
    finally:
        if outcomes:
            write_summary(batch.output, [outcome.result for outcome in outcomes])
    return outcomes


def _hint_files(batch: Batch, settings: Settings) -> Iterator[Path]:
    for source in batch.sources:
        if settings.hints:
            names = settings.hints.names
            if isinstance(source, CaseSource):
                names = settings.hints.for_case(source, is_alone=len(batch.sources) == 1).names
            yield from map(Path, names)


def _outcomes(
    batch: Batch, settings: Settings, replacing: Replacing, progress: Progress
) -> Generator[Outcome, None, None]:
    def settled(staged: Staged) -> Outcome:
        outcome = settle(staged.folder, batch.output / staged.result.case, staged.result, replacing)
        shutil.rmtree(staged.folder, ignore_errors=True)
        return outcome

    jobs = []
    for number, (source, places) in enumerate(zip(batch.sources, batch.places, strict=True)):
        progress("Checking", number / len(batch.sources))
        if not replacing.overwrite and (completed := _completed_outcome(source, batch)):
            yield completed
            continue
        known: Outcome | Staged | None
        if isinstance(source, RefusedCase):
            result = Result(case=source.name, status="failed", error=str(source.error), origin=Origin(places=places))
            known = Staged(result, new_staging(batch.work))
        else:
            job = Job(source, settings.for_case(source, is_alone=len(batch.sources) == 1), places, batch.work)
            if not (known := _known_outcome(job, batch.output, replacing)):
                jobs.append(job)
        if isinstance(known, Outcome):
            yield known
            continue
        # At once, as the run may be stopped before this case's turn.
        withdraw_if_changed(source, batch.output, batch.work, overwrite=replacing.overwrite)
        if known:
            yield settled(known)
    progress("Segmenting", 0)
    with closing(batch.runner(jobs)) as answers:
        for number, (job, answer) in enumerate(answers, 1):
            if isinstance(answer, Lost):
                problem = f"its worker {answer.fate}; run again, with fewer --jobs if memory is short."
                answer = failure(job, UserError(job.source.folder, problem))
            yield settled(answer)
            progress("Segmenting", number / len(jobs))


def _known_outcome(job: Job, output: Path, replacing: Replacing) -> Outcome | Staged | None:
    """A skip or a failure, if that is plain without the networks."""
    source, folder, origin = job.source, output / job.source.name, None
    earlier = None if replacing.overwrite else read_result(folder)
    try:
        if earlier and earlier.status != "failed":
            # A contour that the user pointed out outranks an automatic one.
            is_done = earlier.is_semi_automatic and not job.settings.is_pointed and is_made_from(earlier, source)
            if not is_done:
                origin = origin_of(source, job.settings, job.places, skip=output)
                is_done = (origin.scans, origin.settings) == (earlier.origin.scans, earlier.origin.settings)
            edited = tuple(edited_files(folder, earlier)) if is_done else ()
            if is_done and (edited or all((folder / name).exists() for name in earlier.sha256)):
                return Outcome(earlier.model_copy(update={"case": source.name}), is_skipped=True, edited=edited)
        if not (job.settings.model or job.settings.is_pointed) and is_plainly_real(source):
            raise real_scan_refusal(where_is(source.sequences[source.reference]))
        check_replaceable(folder, replacing)
    except UserError as error:
        return failure(job, error, origin)
    except OSError as error:
        return failure(job, UserError(error.filename or folder, "may not be read; check its permissions."), origin)
    return None


def _completed_outcome(source: CaseSource | RefusedCase, batch: Batch) -> Outcome | None:
    """A contour from the user's own drawing is never replaced unasked, and counts as done only on the same scans."""
    earlier = read_result(folder := batch.output / source.name)
    # Only `complete` records a reference and no settings.
    if not (earlier and earlier.reference) or earlier.origin.settings:
        return None
    problem = "was completed on other scans or series than these; complete it again, or replace it with --overwrite."
    error = source.error if isinstance(source, RefusedCase) else UserError(folder, problem)
    if isinstance(source, CaseSource) and earlier.status != "failed":
        with suppress(UserError):
            if scans_digest(replace(source, reference=earlier.reference)) == earlier.origin.scans:
                return Outcome(earlier.model_copy(update={"case": source.name}), is_skipped=True)
    withdraw_if_changed(source, batch.output, batch.work, overwrite=False)
    return Outcome(Result(case=source.name, status="failed", error=str(error)))


def _here(jobs: Sequence[Job]) -> Generator[tuple[Job, Staged | Lost], None, None]:
    return ((job, run_job(job)) for job in jobs)


def _in_workers(jobs: Sequence[Job], count: int) -> Generator[tuple[Job, Staged | Lost], None, None]:
    return in_processes(run_job, jobs, count)
