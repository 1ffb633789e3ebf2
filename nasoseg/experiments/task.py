"""The work on one stage and fold, the same in a local worker and on a cluster."""

import threading
from dataclasses import dataclass
from functools import partial

from nasoseg.batch.cluster import Errand
from nasoseg.batch.faults import unexpected
from nasoseg.batch.gpus import own_device
from nasoseg.errors import UserError
from nasoseg.experiments.fitting import RECORD_FILE, fitted
from nasoseg.experiments.own_code import own_fault
from nasoseg.experiments.plan import Fit, Scoring
from nasoseg.experiments.records import FitRecord, FoldRecord
from nasoseg.experiments.scoring import score_case
from nasoseg.threads import limit_spinning

# torch's random numbers belong to the process, however many threads a cluster's worker has.
_ALONE = threading.Lock()


@dataclass(frozen=True)
class Task:
    fit: Fit
    scorings: tuple[Scoring, ...]
    device: str


@dataclass(frozen=True)
class Ended:
    """A scoring that has left no record has failed, for the reason in `problem`."""

    problem: str | None = None


def errand_of(task: Task) -> Errand[Ended]:
    return Errand(partial(run_task, task), (task.fit.folder.parent, task.fit.cohort.folder))


def run_task(task: Task) -> Ended:
    """Whatever goes wrong with the method is its own problem; a UserError means that no task can run here."""
    limit_spinning()
    device, fit, problem = own_device(task.device), task.fit, None
    with _ALONE:
        try:
            stage, record = fitted(fit, device)
            before = fit.localiser and FitRecord.read(fit.localiser.folder / RECORD_FILE)
        except Exception as error:
            return Ended(_explained(error, fit))
        for scoring in task.scorings:
            try:
                cases = tuple(score_case(stage, fit, scoring, entry) for entry in scoring.cases)
                FoldRecord(fits=(before, record) if before else (record,), cases=cases).write(scoring.file)
            except Exception as error:
                problem = _explained(error, fit)
    return Ended(problem)


def _explained(error: Exception, fit: Fit) -> str:
    if not isinstance(error, UserError):
        return own_fault(error, fit.method.settings) or unexpected(error)
    # A stage knows itself by its folder, and the user knows it by its row.
    return error.problem if error.where == str(fit.folder) else str(error)
