"""The work on one received study. It runs in a worker process, so that a crash or a hang takes only that."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from importlib import import_module
from pathlib import Path

import numpy as np

from nasoseg.batch.job import Job, Settings, Staged, failure, run_job
from nasoseg.batch.processes import unexpected
from nasoseg.case import Origin
from nasoseg.discovery.cases import open_cases
from nasoseg.discovery.origin import Locator, digest
from nasoseg.discovery.sources import CaseSource, RefusedCase, SequenceChoice, Source
from nasoseg.errors import UserError
from nasoseg.inference.segment import SegmentOptions, load_chain
from nasoseg.io.dicom.pixels import read_stack
from nasoseg.io.dicom.stack import ImageStack
from nasoseg.node.inbox import MR, refused_count
from nasoseg.node.ledger import StudyRecord
from nasoseg.node.planning import PlanningCT, find_planning_ct
from nasoseg.node.settings import NodeSettings
from nasoseg.outputs.result import Result
from nasoseg.outputs.save import identified
from nasoseg.outputs.summary import write_summary
from nasoseg.process import return_freed_memory
from nasoseg.text import counted


@dataclass(frozen=True)
class StudyJob:
    """`folder` is the study's in the inbox, and `earlier` what became of it last."""

    folder: Path
    output: Path
    earlier: StudyRecord
    settings: Settings
    choice: SequenceChoice
    node: NodeSettings
    work: Path

    def failing(self, error: UserError, places: tuple[str, ...] = ()) -> "Answer":
        return Answer(failure(self.earlier.case, error, Origin(places), self.work))


@dataclass(frozen=True)
class Answer:
    """Nothing is `staged` if the earlier result stands. `inputs` are digests of the volumes that were used."""

    staged: Staged | None
    inputs: frozenset[str] = frozenset()
    note: str | None = None


def warm_up(options: SegmentOptions) -> None:
    """So that the first study waits no longer than the rest, and a model that cannot run stops the node at once."""
    assert options.model
    load_chain(options.model, options.device)
    import_module("nasoseg.outputs.structure_set")


def outline_study(job: StudyJob) -> Answer:
    scans = job.folder / MR
    places: tuple[str, ...] = ()
    try:
        if count := refused_count(scans):
            problem = f"lacks {counted(count, 'image')} that the node had to refuse (the log says why)"
            raise UserError(scans, f"{problem}; mend the cause, and send the study again.")
        with open_cases([scans], job.choice) as found:
            if len(found) > 1:
                raise UserError(scans, f"holds {len(found)} cases; outline them with nasoseg segment.")
            places = Locator([scans], None).places_of(source := found[0]).all
            if isinstance(source, RefusedCase):
                raise source.error
            return _outline(job, replace(source, name=job.earlier.case), places)
    except Exception as error:
        return job.failing(error if isinstance(error, UserError) else UserError(scans, unexpected(error)), places)
    finally:
        return_freed_memory()


def _outline(job: StudyJob, source: CaseSource, places: tuple[str, ...]) -> Answer:
    """On the planning CT if one serves, and else on the MR, with the reason as a flag."""

    def run(source: CaseSource, ct: Path | None) -> Staged:
        settings = replace(job.settings, planning_ct=ct)
        staged = run_job(Job(source, settings, places, job.work, job.earlier.structure_set))
        return replace(staged, result=identified(staged.result, source, job.output / source.name, ct))

    mr, problem = source.sequences[source.reference], None
    assert isinstance(mr, ImageStack)
    inputs = frozenset(digest(name, _fingerprint(stack)) for name, stack in source.sequences.items())
    try:
        if ct := find_planning_ct(mr, job.folder.parent, job.node):
            if (with_ct := inputs | _inputs_of(ct)) <= job.earlier.inputs:
                return Answer(None)
            registrations = tuple(path for route in ct.routes for path in route.paths)
            staged = run(replace(source, registrations=registrations), ct.folder)
            if disk_fault(staged.result):
                return Answer(staged)
            if not (problem := staged.result.error):
                return Answer(staged, with_ct)
    except UserError as error:
        problem = str(error)
    note = problem and f"The contours were not put on the CT that came in. {problem}"
    # A part counts as nothing new too: the rest may have been deleted since.
    if inputs <= job.earlier.inputs:
        return Answer(None, note=note)
    staged = run(replace(source, notes=(*source.notes, *filter(None, [note]))), None)
    return Answer(staged) if staged.result.error else Answer(staged, inputs, note)


def disk_fault(result: Result) -> str | None:
    """The cause, such as "no space left on device", if the case failed only because it could not be written."""
    found = re.search(r": cannot be written \((.*?)\)", result.error or "")
    return found[1] if found else None


def _inputs_of(ct: PlanningCT) -> set[str]:
    transforms = {digest((route.transform.round(4) + 0.0).tolist()) for route in ct.routes}
    return {_fingerprint(ct.stack), *transforms}


def _fingerprint(stack: Source) -> str:
    """What a volume shows, and whose it is. Its files' bytes would not do: a PACS compresses and annotates them."""
    assert isinstance(stack, ImageStack)
    voxels = np.ascontiguousarray(read_stack(stack).voxels, np.float32)
    geometry = stack.grid.frame, (stack.grid.affine.round(3) + 0.0).tolist()
    images = [(plane.sop_instance_uid, plane.frame_number) for plane in stack.planes]
    return digest(astuple(stack.identity), stack.series_uid, images, geometry, hashlib.sha256(voxels.data).hexdigest())


def summarise(request: tuple[Path, Sequence[Result]]) -> None:
    """Bring summary.csv and index.html up to date."""
    output, results = request
    try:
        write_summary(output, results)
    except Exception as error:
        raise error if isinstance(error, UserError) else UserError(output, unexpected(error)) from None
    finally:
        return_freed_memory()
