"""The work on one case, the same in this process, in a local worker and on a cluster."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from pathlib import Path

from nasoseg import __version__
from nasoseg.batch.cluster import Errand
from nasoseg.batch.processes import unexpected
from nasoseg.case import Origin
from nasoseg.devices import own_device
from nasoseg.discovery.cases import load_case
from nasoseg.discovery.origin import digest, file_digest, scans_digest
from nasoseg.discovery.sources import CaseSource, Source, grid_of, where_is
from nasoseg.errors import UserError
from nasoseg.geometry.boxes import box_text
from nasoseg.inference.drawing import Drawing
from nasoseg.inference.hints import read_hints
from nasoseg.inference.model import DEMO, Model, load_model
from nasoseg.inference.outline import Stopwatch
from nasoseg.inference.segment import SegmentOptions, find_tumour, guide_used
from nasoseg.inference.segmentation import Flag
from nasoseg.io.files import files_under, shown
from nasoseg.outputs.result import Result
from nasoseg.outputs.save import Writing, matching, stage, structure_set_at
from nasoseg.process import return_freed_memory


@dataclass(frozen=True)
class Settings:
    """What a run does to each case: it completes `drawing` if there is one.

    `spell` rewords the options in each message that is stored, as the user would type them.
    """

    options: SegmentOptions = field(default_factory=SegmentOptions)
    planning_ct: Path | None = None
    probability: bool = False
    spell: Callable[[str], str] = str
    drawing: Drawing | None = None
    add_to: Path | None = None

    def for_case(self, source: CaseSource, *, is_alone: bool) -> "Settings":
        """Hints, the CT and `add_to` are looked for in the patient's folder and, for a case alone, as paths stand."""
        planning_ct = self.planning_ct
        if planning_ct and not (is_alone and planning_ct.exists()):
            planning_ct = source.folder / planning_ct
        add_to = self.add_to
        if add_to and not (is_alone and next(matching(add_to), None)):
            add_to = source.folder / add_to
        hints = self.options.hints and self.options.hints.for_case(source, is_alone=is_alone)
        return replace(self, planning_ct=planning_ct, add_to=add_to, options=replace(self.options, hints=hints))


@dataclass(frozen=True)
class Job:
    """`work` is a folder within the output folder. A worker writes only there.

    `replaces` is the SOP Instance UID of a structure set that was sent before, which the new one is to name.
    """

    source: CaseSource
    settings: Settings
    places: tuple[str, ...]
    work: Path
    replaces: str | None = None

    @cached_property
    def structure_set(self) -> Path | None:
        """The file that `add_to` stands for."""
        return self.settings.add_to and structure_set_at(self.settings.add_to, self.work.parent)

    @property
    def origin(self) -> Origin:
        """Digests by which a rerun tells what is done already. A completed contour has no settings."""
        source, options, planning_ct = self.source, self.settings.options, self.settings.planning_ct
        if self.settings.drawing:
            return Origin(self.places, scans_digest(source))
        model = options.model or (None if options.is_pointed else _demonstration_model())
        planning = planning_ct and {*files_under(planning_ct, self.work.parent), *source.registrations}
        parts: tuple[object, ...] = (
            model and model.manifest.model_dump(mode="json"),
            model and model.refiner(options.refiner),
            options.box and box_text(options.box),
            self.settings.probability,
            sorted(map(file_digest, planning)) if planning else None,
        )
        if options.hints or not model:
            # What the hints say, and not where they are kept: a hint that is drawn again outdates the contour.
            scan = source.sequences[source.reference]
            boxes = read_hints(options.hints, source, grid_of(scan), where_is(scan)) if options.hints else []
            parts += (guide_used().fingerprint, list(map(box_text, boxes)))
        written = {name: (one.name, one.colour, one.kind) for name, one in source.site.structures.items()}
        if styles := sorted(item for item in written.items() if any(item[1])):
            parts += (styles,)
        if self.structure_set:
            parts += (file_digest(self.structure_set),)
        return Origin(self.places, scans_digest(source), digest(__version__, *parts))


@dataclass(frozen=True)
class Staged:
    """A case's outputs, waiting in `folder` to be put in place. A failed case has no such folder yet."""

    result: Result
    folder: Path


def failure(name: str, error: UserError, origin: Origin, work: Path) -> Staged:
    message = str(UserError(shown(error.where), error.problem))
    return Staged(Result(case=name, status="failed", error=message, origin=origin), work / uuid.uuid4().hex)


def run_job(job: Job) -> Staged:
    """Whatever goes wrong with the case gives a failed result; a UserError means that no case can run here."""
    settings, options, origin = job.settings, job.settings.options, Origin(job.places)
    needs_model = options.model or not (options.is_pointed or settings.drawing)
    options = replace(options, device=own_device(options.device) if needs_model else "cpu")
    try:
        # Before the reading, so that a scan that changes meanwhile is done again by the next run.
        origin, watch = job.origin, Stopwatch()
        if settings.drawing:
            from nasoseg.inference.complete import complete_case  # SciPy is slow to import

            found = complete_case(load_case(job.source), watch, settings.drawing)
        else:
            found = find_tumour(load_case(job.source), watch, options)
        found = replace(found, flags=tuple(Flag(flag.code, settings.spell(flag.message)) for flag in found.flags))
        wanted = Writing(settings.planning_ct, job.structure_set, settings.probability, job.replaces)
        result = stage(found, staged := job.work / uuid.uuid4().hex, wanted)
        return Staged(result.model_copy(update={"origin": origin}), staged)
    except Exception as error:
        cause = error if isinstance(error, UserError) else UserError(job.source.folder, unexpected(error))
        return failure(job.source.name, cause, origin, job.work)
    finally:
        return_freed_memory()


def errand_of(job: Job) -> Errand[Staged]:
    """For a worker on another machine, which has a working directory of its own."""
    source, settings, model = job.source, job.settings, job.settings.options.model
    sequences = {name: _absolute(volume) for name, volume in source.sequences.items()}
    registrations = tuple(path.absolute() for path in source.registrations)
    source = replace(source, folder=source.folder.absolute(), sequences=sequences, registrations=registrations)
    options = replace(settings.options, model=(model := model and replace(model, folder=model.folder.absolute())))
    planning_ct, add_to = (path and path.absolute() for path in (settings.planning_ct, settings.add_to))
    settings = replace(settings, options=options, planning_ct=planning_ct, add_to=add_to)
    folders = (job.work.parent, job.work, source.folder, *([model.folder] if model else []))
    return Errand(partial(run_job, replace(job, source=source, settings=settings)), folders)


def _absolute(volume: Source) -> Source:
    if isinstance(volume, Path):
        return volume.absolute()
    return replace(volume, planes=tuple(replace(plane, path=plane.path.absolute()) for plane in volume.planes))


@cache
def _demonstration_model() -> Model:
    return load_model(DEMO)
