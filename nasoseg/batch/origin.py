"""Digests by which a rerun tells what is done already."""

from functools import cache
from pathlib import Path

from nasoseg import __version__
from nasoseg.batch.settings import Settings
from nasoseg.formats.hints import Hints, read_hints
from nasoseg.formats.sources import CaseSource
from nasoseg.formats.walk import files_under
from nasoseg.geometry.boxes import box_text
from nasoseg.pipeline.digests import digest, file_digest, scans_digest
from nasoseg.store.catalogue import DEMO, find_model
from nasoseg.store.guide import guide_used
from nasoseg.store.model import Model
from nasoseg.store.result import Origin


def origin_of(source: CaseSource, settings: Settings, places: tuple[str, ...], *, skip: Path) -> Origin:
    model = settings.model or (None if settings.is_pointed else _demonstration_model())
    options: tuple[object, ...] = (
        model and model.manifest.model_dump(mode="json"),
        model and model.refiner(settings.refiner),
        settings.box and settings.box.model_dump(),
        settings.probability,
        settings.planning_ct and _planning_files(source, settings.planning_ct, skip),
    )
    if settings.hints or not model:
        options += (guide_used().fingerprint, settings.hints and _hinted_boxes(settings.hints, source))
    return Origin(places=places, scans=scans_digest(source), settings=digest(__version__, *options))


@cache
def _demonstration_model() -> Model:
    return find_model(DEMO)


def _hinted_boxes(hints: Hints, source: CaseSource) -> list[str]:
    """What the hints say, and not where they are kept: a hint that is drawn again outdates the contour."""
    return list(map(box_text, read_hints(hints, source)))


def _planning_files(source: CaseSource, planning_ct: Path, skip: Path) -> object:
    from nasoseg.formats.dicom.discovery import discover  # pydicom is slow to import

    files = {*files_under(planning_ct, skip), *discover(source.folder).registrations}
    return sorted(map(file_digest, files))
