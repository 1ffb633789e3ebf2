"""A cohort prepared once for each grid, and again only when its files or its options change."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache as remembered
from pathlib import Path

from nasoseg import __version__
from nasoseg.atomic import whole_folder
from nasoseg.case import WorkingImage
from nasoseg.datasets.labelled import LabelledSource
from nasoseg.discovery.origin import digest, file_digest, scans_digest
from nasoseg.errors import Progress, Tell, UserError
from nasoseg.experiments.methods import Subset
from nasoseg.grid import Grid, Volume
from nasoseg.io.files import files_under
from nasoseg.recipe import GridRecipe
from nasoseg.stages.refiner import PreparedCase
from nasoseg.training import cache
from nasoseg.training.cache import CacheEntry, Original
from nasoseg.training.prepare import CohortOptions, open_sources, prepare_cohort

SHEET_FILE = "contact-sheet.png"


@dataclass(frozen=True)
class Cohort:
    """`key` changes with the data. A cache that `prepare` wrote has no originals, and is scored on its own grid."""

    folder: Path
    key: str
    entries: tuple[CacheEntry, ...]
    has_originals: bool
    structures: tuple[str, ...]

    def case(self, entry: CacheEntry, subset: Subset) -> PreparedCase:
        def load() -> PreparedCase:
            case = cache.read_case(self.folder, entry)
            return replace(case, image=case.image.only(subset))

        return cache.LazyCase(load)

    def held_out(self, entry: CacheEntry, subset: Subset) -> tuple[WorkingImage, Original]:
        """The image, in the same coordinates as the truth that it is scored against."""
        case = self.case(entry, subset)
        image, grid = case.image, case.image.grid
        if not self.has_originals:
            others = {name: Volume(label >= 0.5, grid) for name, label in case.others.items()}
            return image, Original(f"case-{entry.number:04}", Volume(case.label >= 0.5, grid), grid.affine, others)
        original = cache.read_original(self.folder, entry)
        return replace(image, grid=Grid(grid.shape, original.working_affine)), original


def kept_sequences_of(entry: CacheEntry, subset: Subset) -> Subset:
    return tuple(name for name in entry.sequences if name in subset)


def prepare_cohorts(
    data: Path,
    grids: Iterable[GridRecipe],
    options: CohortOptions,
    work: Path,
    progress: Progress,
    tell: Tell,
) -> dict[GridRecipe, Cohort]:
    grids = list(dict.fromkeys(grids))
    if cache.is_cache(data):
        index = cache.read_index(data)
        if grids != [index.grid]:
            raise UserError(data, "was prepared on another grid than a recipe's; give the labelled scans instead.")
        return {
            index.grid: Cohort(
                data.absolute(), file_digest(data / cache.INDEX_FILE), index.cases, False, index.structures
            )
        }
    contents, cohorts = _contents(data, options, work.parent, progress), {}
    for grid in grids:
        key = digest(__version__, contents, grid.model_dump())
        if not cache.is_cache(folder := work / f"cohort-{key}"):
            with whole_folder(folder, last=cache.INDEX_FILE) as staged:
                with_originals = replace(options, keep_originals=True)
                prepare_cohort(data, grid, staged, work / SHEET_FILE, with_originals, progress, tell)
        cohorts[grid] = Cohort(folder, key, (index := cache.read_index(folder)).cases, True, index.structures)
    return cohorts


def _contents(data: Path, options: CohortOptions, output: Path, progress: Progress) -> str:
    """A digest of the scans chosen, of every file that a label may come from, and of the options."""

    @remembered
    def all_under(path: Path) -> str:
        return digest([(file.name, _or_unreadable(file_digest, file)) for file in files_under(path, output, [])])

    cases: list[object] = []
    with open_sources([data], options) as cohort:
        keys = [case.patient if isinstance(case, LabelledSource) else None for case in cohort]
        for case in cohort:
            progress("Reading cases", len(cases) / len(cohort))
            if not isinstance(case, LabelledSource):
                cases.append(None)
                continue
            scans, labels = _or_unreadable(scans_digest, case.source), list(map(all_under, case.label.paths))
            cases.append((case.source.name, keys.index(case.patient), scans, labels))
    return digest(cases, options.key)


def _or_unreadable(digest_of: Callable[..., str], subject: object) -> str | None:
    """The preparation tells of a file that cannot be read, together with every other problem."""
    try:
        return digest_of(subject)
    except UserError:
        return None
