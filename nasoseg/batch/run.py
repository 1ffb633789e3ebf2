"""A run over many cases: skip what is done, hand out the rest, and put each outcome in place."""

import shutil
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self, Unpack

from nasoseg.atomic import claimed, scratch_home
from nasoseg.batch.cluster import connected, on_cluster
from nasoseg.batch.job import Job, Settings, Staged, errand_of, failure, run_job
from nasoseg.batch.names import with_lasting_names, with_patient_ids, withdraw_if_changed
from nasoseg.batch.processes import Lost, default_worker_count, in_processes
from nasoseg.case import Origin, ScanOptions
from nasoseg.datasets.cohort import open_inputs
from nasoseg.datasets.labelled import LabelChoice
from nasoseg.devices import choose_device
from nasoseg.discovery.cases import is_phantom, only_case, open_cases
from nasoseg.discovery.origin import Locator, last_part, scans_digest
from nasoseg.discovery.site import SiteRules, read_rules
from nasoseg.discovery.sources import CaseSource, RefusedCase, SequenceChoice, scan_files, where_is
from nasoseg.errors import Place, Progress, Tell, UsageError, UserError, silent, unheard
from nasoseg.inference.drawing import read_drawing
from nasoseg.inference.model import Model
from nasoseg.inference.segment import SegmentOptions, real_scan_refusal
from nasoseg.outputs.case_folder import Outcome, Replacing, amend, check_replaceable, edited_files, is_made_from, settle
from nasoseg.outputs.result import Result, read_result
from nasoseg.outputs.save import identified, identifiers, matching
from nasoseg.outputs.summary import check_summary_replaceable, write_summary
from nasoseg.text import as_list

_SUMMARY_EVERY_S = 30

Runner = Callable[[Sequence[Job]], Generator[tuple[Job, Staged | Lost], None, None]]


@dataclass(frozen=True)
class Batch:
    """Cases under their lasting names, with their output folder, which is locked. `named` are the user's paths."""

    sources: Sequence[CaseSource | RefusedCase]
    places: Sequence[tuple[str, ...]]
    output: Path
    work: Path
    named: Sequence[Path | None]
    site: SiteRules

    @classmethod
    def of(
        cls,
        sources: Sequence[CaseSource | RefusedCase],
        paths: Sequence[Path],
        rules: Path | None,
        output: Path,
        work: Path,
    ) -> Self:
        site = read_rules(rules) if rules else SiteRules()
        places = list(map(Locator(paths, output).places_of, sources))
        sources = with_lasting_names(with_patient_ids(sources, site), places, output)
        return cls(sources, [one.all for one in places], output, work, [*paths, rules], site)

    def withdraw_changed(self, *, overwrite: bool = False) -> None:
        """A refusal must not leave a result standing whose scans have changed."""
        for source in self.sources:
            withdraw_if_changed(source, self.output, self.work, overwrite=overwrite)


def segment_all(
    inputs: Place | Sequence[Place] | None,
    output: Place,
    *,
    model: Model | Place | None = None,
    hint: Place | Sequence[Place] | None = None,
    box: str | None = None,
    refiner: str | None = None,
    label: int | Sequence[int] | None = None,
    roi: str | Sequence[str] | None = None,
    planning_ct: Place | None = None,
    add_to: Place | None = None,
    probability: bool = False,
    device: str = "auto",
    jobs: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
    tell: Tell = unheard,
    finished: Callable[[Outcome], None] | None = None,
    spell: Callable[[str], str] = str,
    **scans: Unpack[ScanOptions],
) -> list[Outcome]:
    """Outline every patient in `inputs`, each into a folder of `output`. `finished` hears of each as it ends."""
    paths, output = list(map(Path, as_list(inputs))), Path(output)
    options = SegmentOptions.of(model, refiner, device, box, hint, LabelChoice.of(label, roi))
    settings = Settings(options, _path(planning_ct), probability, spell, add_to=_path(add_to))
    choice = options.choosing(scans)
    with ExitStack() as held:
        runner: Runner = _here
        work = None
        if client := held.enter_context(connected(scheduler, jobs)):
            runner, work = partial(on_cluster, client, errand_of), held.enter_context(claimed(output))
            held.callback(scratch_home.reset, scratch_home.set(work))
        sources = held.enter_context(open_inputs(paths, choice, output, tell))
        if len(sources) > 1:
            _check_for_several(len(sources), settings)
            if not client:
                runner = partial(in_processes, run_job, count=jobs or default_worker_count(choose_device(device)))
        batch = Batch.of(sources, paths, choice.rules, output, work or held.enter_context(claimed(output)))
        return run_batch(batch, settings, runner, overwrite=overwrite, finished=finished, progress=progress)


def complete_into(
    patient: Place | None,
    drawn: Place,
    output: Place,
    *,
    first: int | None = None,
    last: int | None = None,
    label: int | Sequence[int] | None = None,
    roi: str | Sequence[str] | None = None,
    planning_ct: Place | None = None,
    add_to: Place | None = None,
    probability: bool = False,
    overwrite: bool = False,
    spell: Callable[[str], str] = str,
    **scans: Unpack[ScanOptions],
) -> Outcome:
    """Complete one patient's contour, into a folder of `output` and its summary."""
    paths, output, choice = [Path(patient)] if patient else [], Path(output), SequenceChoice.of(**scans)
    named, labels = [*paths, Path(drawn)], LabelChoice.of(label, roi)
    with open_cases(paths, choice, skip=output) as found:
        source = only_case(found, patient)
        try:
            if isinstance(source, RefusedCase):
                raise source.error
            source, drawing = read_drawing(
                Path(drawn), source, labels, (first, last), keep_reference=bool(choice.reference)
            )
        except UserError:
            if output.is_dir():
                with suppress(UserError), claimed(output) as work:
                    Batch.of(found, named, choice.rules, output, work).withdraw_changed()
            raise
        settings = Settings(SegmentOptions(), _path(planning_ct), probability, spell, drawing, _path(add_to))
        with claimed(output) as work:
            batch = Batch.of([source], named, choice.rules, output, work)
            return run_batch(batch, settings, _here, overwrite=overwrite)[0]


def _path(place: Place | None) -> Path | None:
    return Path(place) if place else None


def _check_for_several(count: int, settings: Settings) -> None:
    def leaves_folder(path: Path) -> bool:
        return bool(path.anchor or ".." in path.parts or str(path).startswith("~"))

    if settings.options.box:
        raise UsageError("`box`", f"fits one patient, but {count} were found.")
    if (hints := settings.options.hints) and (hints.boxes or any(map(leaves_folder, map(Path, hints.names)))):
        way_out = "name a file or a ROI in each patient's folder, such as hint.nii.gz"
        raise UsageError("`hint`", f"cannot serve {count} cases; {way_out}.")
    for option, path, example in (("planning_ct", settings.planning_ct, "CT"), ("add_to", settings.add_to, "RS.dcm")):
        if path and leaves_folder(path):
            way_out = f"give a path within each patient's folder, such as {example}"
            raise UsageError(f"`{option}`", f"cannot serve {count} cases; {way_out}.")


def run_batch(
    batch: Batch,
    settings: Settings,
    runner: Runner,
    *,
    overwrite: bool = False,
    finished: Callable[[Outcome], None] | None = None,
    progress: Progress = silent,
) -> list[Outcome]:
    """The summary is written however the run ends, and now and then before, as a kill leaves no time for it."""
    is_alone = len(batch.sources) == 1
    own = {one.name: settings.for_case(one, is_alone=is_alone) for one in batch.sources if isinstance(one, CaseSource)}
    hints = [Path(name) for one in (settings, *own.values()) if one.options.hints for name in one.options.hints.names]
    added_to = [path for one in own.values() if one.add_to for path in matching(one.add_to)]
    by_name = {source.name: source for source in batch.sources}
    replacing = Replacing.sparing([*scan_files(batch.sources), *batch.named, *hints, *added_to], overwrite=overwrite)
    try:
        check_summary_replaceable(batch.output, batch.named, overwrite=overwrite)
    except UserError:
        batch.withdraw_changed(overwrite=overwrite)
        raise
    outcomes: list[Outcome] = []
    jobs = []

    def spelt(result: Result) -> Result:
        return result.model_copy(update={"error": result.error and settings.spell(result.error)})

    def summarise() -> float:
        ended = {outcome.result.case for outcome in outcomes}
        not_reached = [name for name in by_name if name not in ended]
        write_summary(batch.output, [outcome.result for outcome in outcomes], not_reached)
        return time.monotonic()

    def end(outcome: Outcome | Staged) -> None:
        source, folder = by_name[outcome.result.case], batch.output / outcome.result.case
        planning_ct = own[source.name].planning_ct if source.name in own else None
        if isinstance(staged := outcome, Staged):
            result = identified(spelt(staged.result), source, folder, planning_ct, batch.site)
            outcome = settle(staged.folder, folder, result, replacing)
            shutil.rmtree(staged.folder, ignore_errors=True)
        assert isinstance(outcome, Outcome)
        if outcome.is_skipped:
            outcome = replace(outcome, result=_brought_up_to_date(outcome.result, source, planning_ct, batch))
        elif outcome.result.error:
            outcome = replace(outcome, result=outcome.result.model_copy(update=identifiers(source, batch.site)))
        outcomes.append(replace(outcome, result=spelt(outcome.result)))
        if finished:
            finished(outcomes[-1])

    try:
        for number, (source, places) in enumerate(zip(batch.sources, batch.places, strict=True)):
            progress("Checking", number / len(batch.sources))
            known: Outcome | Staged | None = (
                None if overwrite or settings.drawing else _completed_outcome(source, batch)
            )
            if isinstance(source, RefusedCase):
                known = known or failure(source.name, source.error, Origin(places), batch.work)
            elif not known and not (
                known := _known_outcome(
                    job := Job(source, own[source.name], places, batch.work), batch.output, replacing
                )
            ):
                jobs.append(job)
            if not isinstance(known, Outcome):  # at once, as the run may be stopped before this case's turn
                withdraw_if_changed(source, batch.output, batch.work, overwrite=overwrite)
            if known:
                end(known)
        progress("Segmenting", 0)
        summarised_at = summarise() if len(jobs) > 1 else time.monotonic()
        with closing(runner(jobs)) as answers:
            for number, (job, answer) in enumerate(answers, 1):
                if isinstance(answer, Lost):
                    error = UserError(job.source.folder, answer.problem)
                    answer = failure(job.source.name, error, Origin(job.places), job.work)
                end(answer)
                progress("Segmenting", number / len(jobs))
                if number < len(jobs) and time.monotonic() - summarised_at > _SUMMARY_EVERY_S:
                    summarised_at = summarise()
    finally:
        if outcomes or not is_alone:
            summarise()
    return outcomes


def _brought_up_to_date(
    result: Result, source: CaseSource | RefusedCase, planning_ct: Path | None, batch: Batch
) -> Result:
    """The scans of a skipped case may have moved, and the site file may now show or hide its PatientID."""
    folder, former_ct = batch.output / source.name, _path(result.scans.planning_ct if result.scans else None)
    # A contour that the user pointed out is kept though it lies on another CT, or other series, than this run's.
    now = identified(result, source, folder, former_ct if result.is_semi_automatic else planning_ct)
    chosen = source.sequences if isinstance(source, CaseSource) else {}
    if _series_named(map(where_is, chosen.values())) != _series_named(one.source for one in result.series.values()):
        now = now.model_copy(update={"scans": result.scans})
    if now != result:
        amend(folder, now, batch.work)
    return now


def _series_named(places: Iterable[str]) -> set[str]:
    return set(map(last_part, places))


def _known_outcome(job: Job, output: Path, replacing: Replacing) -> Outcome | Staged | None:
    """A skip or a failure, if that is plain without the networks."""
    source, options, origin = job.source, job.settings.options, Origin(job.places)
    folder = output / source.name
    earlier = None if replacing.overwrite or job.settings.drawing else read_result(folder)
    try:
        if earlier and earlier.status != "failed":
            # A contour that the user pointed out outranks an automatic one.
            is_done = earlier.is_semi_automatic and not options.is_pointed and is_made_from(earlier, source)
            if not is_done:
                origin = job.origin
                is_done = (origin.scans, origin.settings) == (earlier.origin.scans, earlier.origin.settings)
            edited = tuple(edited_files(folder, earlier)) if is_done else ()
            if is_done and (edited or all((folder / name).exists() for name in earlier.sha256)):
                return Outcome(earlier.model_copy(update={"case": source.name}), is_skipped=True, edited=edited)
        needs_phantom = not (options.model or options.is_pointed or job.settings.drawing)
        if needs_phantom and not all(map(is_phantom, source.sequences.values())):
            raise real_scan_refusal(where_is(source.sequences[source.reference]))
        check_replaceable(folder, replacing)
    except UserError as error:
        return failure(source.name, error, origin, job.work)
    except OSError as error:
        cause = UserError(error.filename or folder, "may not be read; check its permissions.")
        return failure(source.name, cause, origin, job.work)
    return None


def _completed_outcome(source: CaseSource | RefusedCase, batch: Batch) -> Outcome | None:
    """A contour from the user's own drawing is never replaced unasked, and counts as done only on the same scans."""
    earlier = read_result(folder := batch.output / source.name)
    # Only `complete` records a reference and no settings.
    if not (earlier and earlier.reference) or earlier.origin.settings:
        return None
    problem = "was completed on other scans or series than these; complete it again, or replace it with `overwrite`."
    error = source.error if isinstance(source, RefusedCase) else UserError(folder, problem)
    if isinstance(source, CaseSource) and earlier.status != "failed":
        with suppress(UserError):
            if scans_digest(replace(source, reference=earlier.reference)) == earlier.origin.scans:
                return Outcome(earlier.model_copy(update={"case": source.name}), is_skipped=True)
    withdraw_if_changed(source, batch.output, batch.work, overwrite=False)
    return Outcome(Result(case=source.name, status="failed", error=str(error)))


def _here(jobs: Sequence[Job]) -> Generator[tuple[Job, Staged | Lost], None, None]:
    return ((job, run_job(job)) for job in jobs)
