"""The work on one case, the same in this process, in a local worker and on a cluster."""

import ctypes
import platform
import threading
import uuid
from dataclasses import dataclass
from pathlib import Path

from nasoseg.batch.faults import unexpected
from nasoseg.batch.gpus import own_device
from nasoseg.batch.origin import origin_of
from nasoseg.batch.settings import Settings
from nasoseg.errors import UserError
from nasoseg.formats.archives import shown
from nasoseg.formats.sources import CaseSource
from nasoseg.store.result import Origin, Result
from nasoseg.threads import limit_spinning

# A worker holds one copy of the model, however many threads it has.
_NETWORKS = threading.Lock()


@dataclass(frozen=True)
class Job:
    """`work` is a folder within the output folder. A worker writes only there."""

    source: CaseSource
    settings: Settings
    places: tuple[str, ...]
    work: Path


@dataclass(frozen=True)
class Staged:
    """A case's outputs, waiting in `folder` to be put in place. A failed case has no such folder yet."""

    result: Result
    folder: Path


def new_staging(work: Path) -> Path:
    return work / uuid.uuid4().hex


def failure(job: Job, error: UserError, origin: Origin | None = None) -> Staged:
    message = str(UserError(shown(error.where), error.problem))
    result = Result(case=job.source.name, status="failed", error=message, origin=origin or Origin(places=job.places))
    return Staged(result, new_staging(job.work))


def run_job(job: Job) -> Staged:
    """Whatever goes wrong with the case gives a failed result; a UserError means that no case can run here."""
    limit_spinning()
    # A rerun with nothing left to do never needs these.
    from nasoseg.pipeline.finding import Finding
    from nasoseg.pipeline.publish import OutputOptions, stage_case
    from nasoseg.pipeline.segment import SegmentOptions, make_ready, run_model
    from nasoseg.pipeline.stopwatch import Stopwatch

    settings, staged, origin = job.settings, new_staging(job.work), None
    device = "cpu" if settings.is_pointed and not settings.model else own_device(settings.device)
    options = SegmentOptions(settings.model, settings.refiner, device, settings.box, settings.hints)

    def find(source: CaseSource, watch: Stopwatch) -> Finding:
        ready = make_ready(source, watch, options)
        with _NETWORKS:
            return run_model(ready, watch, options)

    try:
        # Before the reading, so that a scan that changes meanwhile is done again by the next run.
        origin = origin_of(job.source, settings, job.places, skip=job.work.parent)
        result = stage_case(job.source, find, staged, OutputOptions(settings.planning_ct, settings.probability))
        return Staged(result.model_copy(update={"origin": origin}), staged)
    except UserError as error:
        return failure(job, error, origin)
    except Exception as error:
        return failure(job, UserError(job.source.folder, unexpected(error)), origin)
    finally:
        _return_freed_memory()


def _return_freed_memory() -> None:
    """Freed memory is kept for speed within a case. Kept across cases of differing size, it fragments and grows."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
