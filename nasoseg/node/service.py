"""The node itself: wait for each patient's quiet time, have the study outlined, record the result and queue it.

Each step may be cut short by a kill. A patient stays marked as waiting until the last one, so all is then done again.
"""

import os
import re
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nasoseg.atomic import claimed, set_aside, writing
from nasoseg.batch.job import Settings, Staged
from nasoseg.batch.processes import Lost, Worker, unexpected
from nasoseg.datasets.labelled import LabelChoice
from nasoseg.discovery.names import safe_name
from nasoseg.discovery.site import SiteRules, read_rules
from nasoseg.discovery.sources import SequenceChoice
from nasoseg.errors import Place, Tell, UsageError, UserError, unheard
from nasoseg.inference.model import Model
from nasoseg.inference.segment import SegmentOptions
from nasoseg.io.identity import identity_from
from nasoseg.node.inbox import MR, Inbox, flush, header_in, listing, studies_of
from nasoseg.node.ledger import NODE_FOLDER, Ledger, StudyRecord
from nasoseg.node.receiver import FolderWatch, serving
from nasoseg.node.sending import Courier, couriers_for, parcel_in, without_repeats
from nasoseg.node.settings import NodeSettings
from nasoseg.node.study import Answer, StudyJob, disk_fault, outline_study, summarise, warm_up
from nasoseg.outputs.case_folder import Outcome, Replacing, edited_files, settle
from nasoseg.outputs.result import Result, read_result
from nasoseg.outputs.summary import check_summary_replaceable
from nasoseg.process import return_freed_memory
from nasoseg.text import counted, numbered
from nasoseg.threads import usable_cores

_GLANCE_S = 0.05
_STARTING_S = 600
_TASKS_A_WORKER = 1000
# The summary reads every result, so it gets at most this share of the time however many there are.
_SUMMARY_SHARE = 0.05
_SUMMARY_RETRY_S, _SUMMARY_OVERDUE_S = 30, 300


def listen(
    output: Place,
    *,
    rules: Place,
    folder: Place | None = None,
    model: Model | Place | None = None,
    refiner: str | None = None,
    device: str = "auto",
    stop: threading.Event | None = None,
    tell: Tell = unheard,
    finished: Callable[[Outcome], None] | None = None,
    spell: Callable[[str], str] = str,
) -> None:
    """Receive studies, outline each into a folder of `output` and send its contours on, until `stop` is set.

    `rules` is the site file. With `folder`, files are taken from there and no port is opened. `finished` hears of
    each result; `tell` of all else, from several threads.
    """
    output, site_file = Path(output).absolute(), Path(rules)
    site = read_rules(site_file)
    node = NodeSettings.of(site, site_file)
    options = SegmentOptions.of(model, refiner, device, None, None, LabelChoice())
    if not options.model:
        way_out = "name the one that nasoseg train made with `model`, or try the node on phantoms with `model` demo"
        raise UsageError("No model", f"the node needs one of yours; {way_out}.")
    if folder and not Path(folder).is_dir():
        raise UserError(folder, "is not a folder; give `folder` the one into which your receiver writes.")
    if folder and Path(folder).resolve() == output.resolve():
        raise UsageError("`folder`", "is also the `output`; give the results a folder of their own.")
    tell, stop = without_repeats(tell), stop or threading.Event()
    with ExitStack() as held, suppress(_Stopped):
        work = held.enter_context(claimed(output))
        _check_fit_for_results(output)
        ledger = Ledger(output)
        with writing(output):
            # Workers read it for each study, and must not meet it half edited.
            choice = options.choosing({"rules": Path(shutil.copyfile(site_file, work / "site.toml"))})
            (work / "incoming").mkdir(0o700)
            inbox = Inbox(ledger.folder / "received", work / "incoming", node)
            flush(output)
        worker = _KeptWorker(options, stop)
        held.callback(worker.dismiss)
        worker.start()
        for address, count in ledger.follow(node.destinations).items():
            tell(f"{counted(count, 'file')} for {address} cannot be sent: the site file no longer names it.")
        if not node.destinations:
            tell(f"{site_file} names no destination, so the contours stay in {output}.")
        couriers = held.enter_context(couriers_for(node, ledger, tell))
        look = FolderWatch(Path(folder), output, inbox, ledger, tell).look if folder else time.monotonic
        if not folder:
            held.enter_context(serving(node, inbox, tell))
        doing = f"Watching {folder}" if folder else f"Listening as {node.title} on {node.address} port {node.port}"
        tell(f"{doing}, with the model {options.model.name}.")
        settings, staging = Settings(options, spell=spell), work / "study"
        running = _Node(output, staging, site, node, settings, choice, inbox, ledger, worker, couriers, tell, finished)
        running.run(look, stop)


def _check_fit_for_results(output: Path) -> None:
    """Only at the first start: later, a summary that someone has edited is set aside, and keeps no node down."""
    try:
        if not (output / NODE_FOLDER).exists():
            check_summary_replaceable(output)
    except UserError as error:
        raise UserError(
            error.where, "was edited, or not written by nasoseg; move it, or use another `output`."
        ) from error


class _Stopped(BaseException):
    """Unwinds the node from wherever it waits."""


class _KeptWorker:
    """A process with the model loaded, replaced when it dies, hangs or has served long."""

    def __init__(self, options: SegmentOptions, stop: threading.Event) -> None:
        self._options, self._stop = options, stop
        self._worker: Worker | None = None
        self._tasks = 0

    def start(self) -> None:
        """Unless one is running that has not served its time."""
        if self._worker and self._tasks < _TASKS_A_WORKER:
            return
        self.dismiss()
        self._worker, self._tasks = Worker(usable_cores()), 0
        try:
            if isinstance(answer := self.ask(warm_up, self._options, _STARTING_S), Lost):
                raise UserError("The model", f"does not load: its worker {answer.fate}; try it with nasoseg segment.")
        except UserError:
            self.dismiss()
            raise

    def ask(self, function: Callable[[Any], Any], task: object, longest_s: float) -> Any:
        self.start()
        worker = self._worker
        assert worker
        self._tasks += 1
        worker.give(function, task)
        answer: Any = Lost(f"was stopped after {longest_s:g} seconds")
        while time.monotonic() < worker.given_at + longest_s:
            if self._stop.is_set():
                raise _Stopped
            if worker.pipe.poll(_GLANCE_S):
                answer = worker.answer()
                break
        if isinstance(answer, Lost):
            self.dismiss()
        return answer

    def dismiss(self) -> None:
        if self._worker:
            self._worker.stop()
            self._worker = None


@dataclass
class _Node:
    output: Path
    work: Path
    site: SiteRules
    node: NodeSettings
    settings: Settings
    choice: SequenceChoice
    inbox: Inbox
    ledger: Ledger
    worker: _KeptWorker
    couriers: Sequence[Courier]
    tell: Tell
    finished: Callable[[Outcome], None] | None
    unlisted: dict[str, Result] = field(default_factory=dict)
    is_summary_stale: bool = True  # a kill may have left it so
    summary_took_s: float = 0
    summary_due_at: float = 0
    deletion_due_at: float = 0

    def run(self, look: Callable[[], float], stop: threading.Event) -> None:
        """`look` gives the monotonic time up to which all arrivals are known."""
        while not stop.wait(_GLANCE_S):
            with self._surviving():
                for patient, arrivals in self.inbox.quiet_patients(look()):
                    self._attend(patient, arrivals)
                    self._refresh_summary()
            with self._surviving():
                self._refresh_summary()
            if time.monotonic() >= self.deletion_due_at:
                self.deletion_due_at = time.monotonic() + min(max(self.node.keep_days * 86400 / 100, 1), 3600)
                with self._surviving():
                    self.inbox.delete_expired()

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            self.tell(str(error))
        except OSError as error:
            self.tell(f"{error.filename or self.output}: cannot be used ({error.strerror}); check the disk.")
        except Exception as error:
            self.tell(f"The node {unexpected(error)}")

    def _attend(self, patient: Path, arrivals: int) -> None:
        """A fault of the node's own, such as a full disk, leaves the patient waiting for another try."""
        is_done = False
        with self._surviving():
            studies = [study for study in studies_of(patient) if (study / MR).is_dir()]
            for study in studies:
                self._attend_to_study(study, lambda: self.inbox.arrivals(patient) != arrivals)
            if not studies:
                self.tell(f"{patient}: holds no MR so far, and is kept for keep_days in case one follows.")
            self.inbox.finish(patient, arrivals)
            is_done = True
        if not is_done:
            self.inbox.postpone(patient, max(self.node.quiet_seconds, 1))
        shutil.rmtree(self.work, ignore_errors=True)
        return_freed_memory()

    def _attend_to_study(self, study: Path, has_more_come: Callable[[], bool]) -> None:
        if has_more_come():
            return
        files = listing([study / MR, *(part for part in study.parent.glob("*/*") if part.name != MR)])
        earlier = self.ledger.study(study.name) or self._new_record(study)
        if files == earlier.listing:
            return
        self.work.mkdir(exist_ok=True)
        answer = self._outline(StudyJob(study, self.output, earlier, self.settings, self.choice, self.node, self.work))
        if has_more_come():  # the worker may have read half of a series
            return
        if answer.note:
            self.tell(f"{earlier.case}: {answer.note}")
        if not answer.staged:
            self.ledger.record(replace(earlier, listing=files))
            self.tell(f"{earlier.case}: nothing new came in, so its result stands and nothing is sent.")
            return
        outcome = self._put_in_place(answer.staged, study)
        if outcome.result.status == "failed":
            self.ledger.record(replace(earlier, listing=files, inputs=frozenset()))
        else:
            parcel = parcel_in(self.output / earlier.case, outcome.result)
            record = StudyRecord(study.name, earlier.case, files, answer.inputs, parcel.structure_set)
            self.ledger.record(record, parcel, self.node.destinations)
            for courier in self.couriers:
                courier.wake()
        self.unlisted[earlier.case], self.is_summary_stale = outcome.result, True
        if self.finished:
            self.finished(outcome)

    def _outline(self, job: StudyJob) -> Answer:
        longest_s, started = self.node.max_seconds, time.monotonic()
        answer = self.worker.ask(outline_study, job, longest_s)
        if isinstance(answer, Lost) and time.monotonic() - started < longest_s:  # the study may not be to blame
            answer = self.worker.ask(outline_study, job, longest_s)
        if isinstance(answer, Lost):
            way_out = "see to the memory or to max_seconds, and send the study again"
            return job.failing(UserError(job.folder / MR, f"its worker {answer.fate}; {way_out}."))
        return answer

    def _put_in_place(self, staged: Staged, study: Path) -> Outcome:
        result, folder = staged.result, self.output / staged.result.case
        if result.error:
            _check_disk_not_to_blame(result)
            result = result.model_copy(update={"error": self.settings.spell(result.error), **self._whose(study)})
        _flush_tree(staged.folder)
        # No one is there to be asked, and the new contour must not wait.
        for name in edited_files(folder, read_result(folder)):
            self.tell(f"{folder / name} was edited, and is kept as {set_aside(folder / name).name}.")
        outcome = settle(staged.folder, folder, result, Replacing())
        _check_disk_not_to_blame(outcome.result)
        _flush_tree(folder)
        flush(self.output)
        return outcome

    def _whose(self, study: Path) -> dict[str, str | None]:
        """As result.json says it, but from one header, as the study may be past reading."""
        header = header_in(study / MR)
        identity = identity_from(header.text)
        return {
            "patient": identity.key or None,
            "patient_id": header.text("PatientID") if self.site.patient_ids and identity.patient_id else None,
            "study_uid": header.text("StudyInstanceUID") or None,
            "study_date": header.text("StudyDate") or None,
        }

    def _new_record(self, study: Path) -> StudyRecord:
        whose = self._whose(study)
        day, patient_id = re.sub("[^0-9]", "", whose.get("study_date") or "")[:8] or "undated", whose.get("patient_id")
        name = f"{day}_{int(study.name):016x}"[: len(day) + 9]
        if patient_id:
            name = safe_name(re.sub(r"[^\w-]|^-", "_", patient_id[:64]) + f"_{day}")
        free = (one for one in numbered(name) if not (self.ledger.has_case(one) or os.path.lexists(self.output / one)))
        self.ledger.record(record := StudyRecord(study.name, next(free)))
        return record

    def _refresh_summary(self) -> None:
        """In a gap between studies, unless there has been none for long."""
        if not self.is_summary_stale or (now := time.monotonic()) < self.summary_due_at:
            return
        if now < self.summary_due_at + _SUMMARY_OVERDUE_S and self.inbox.quiet_patients(now + self.summary_took_s):
            return
        self.summary_due_at = now + _SUMMARY_RETRY_S
        if self.unlisted or any(self.output.glob("[!.]*/")):
            request = self.output, list(self.unlisted.values())
            if isinstance(answer := self.worker.ask(summarise, request, _STARTING_S), Lost):
                raise UserError(self.output, f"its summary was not written, as the worker {answer.fate}.")
        self.unlisted, self.is_summary_stale, self.summary_took_s = {}, False, time.monotonic() - now
        self.summary_due_at = now + self.summary_took_s / _SUMMARY_SHARE


def _check_disk_not_to_blame(result: Result) -> None:
    if cause := disk_fault(result):
        raise UserError(result.case, f"cannot be written ({cause}); the study waits, and is tried again.")


def _flush_tree(folder: Path) -> None:
    if folder.is_dir():
        for path in (*folder.rglob("*"), folder):
            with suppress(PermissionError, FileNotFoundError):  # the user's own files
                flush(path)
