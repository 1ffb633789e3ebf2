"""Checking a labelled cohort, and writing its cache."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, Unpack

from PIL import Image

from nasoseg.case import CohortKeywords, ScanOptions
from nasoseg.datasets.cohort import open_cohort
from nasoseg.datasets.labelled import Images, LabelChoice, LabelledSource
from nasoseg.datasets.labels import check_label_values, check_names_exist, label_on_reference, label_remarks
from nasoseg.datasets.public_npc import Terms, fetch_public_set
from nasoseg.discovery.cases import load_case
from nasoseg.discovery.sources import RefusedCase, SequenceChoice
from nasoseg.errors import LeftOut, Place, Progress, Tell, UserError, silent, unheard
from nasoseg.geometry.resample import resample
from nasoseg.inference.align import align_case
from nasoseg.inference.preprocess import working_grid, working_image
from nasoseg.io.files import reworded
from nasoseg.outputs.pages.contact_sheet import draw_tile, write_contact_sheet
from nasoseg.recipe import GridRecipe, load_recipe
from nasoseg.stages.refiner import PreparedCase
from nasoseg.text import counted, grouped
from nasoseg.threads import thread_count
from nasoseg.training import cache
from nasoseg.training.cache import CacheEntry

_MOST_THREADS = 4


@dataclass(frozen=True)
class CohortOptions:
    """`keep_originals` is for scoring on the scans' own grids. Such a cache holds names, and is not for passing on."""

    sequences: SequenceChoice = field(default_factory=SequenceChoice)
    label: LabelChoice = field(default_factory=LabelChoice)
    skip_bad: bool = False
    keep_originals: bool = False

    @classmethod
    def of(cls, label: Any = None, roi: Any = None, skip_bad: bool = False, **scans: Unpack[ScanOptions]) -> Self:
        return cls(SequenceChoice.of(**scans), LabelChoice.of(label, roi), skip_bad)


@dataclass(frozen=True)
class _Ready:
    name: str
    entry: CacheEntry
    tile: Image.Image
    label: str  # what it was read from
    lacks: tuple[str, ...]


def prepare(
    data: Place,
    output: Place,
    *,
    recipe: Place | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
    tell: Tell = unheard,
    **cohort: Unpack[CohortKeywords],
) -> Path:
    """Check a labelled cohort, and write its training cache."""
    grid, output, options = load_recipe(str(recipe or "default")).grid, Path(output), CohortOptions.of(**cohort)
    with cache.new_cache(output, overwrite=overwrite) as staged:
        prepare_cohort(Path(data), grid, staged, contact_sheet_beside(output), options, progress, tell)
    return output


def located(data: Path, progress: Progress, tell: Tell) -> Path:
    """The data, downloaded first if they are the public set."""

    def announce(terms: Terms) -> None:
        tell(f"Downloading {terms.title} ({terms.size_bytes / 1e9:.1f} GB) to {terms.destination}")
        tell(f"Licence: {terms.licence}. Cite {terms.citation}.")

    if str(data) != "public-npc" or data.exists():
        return data
    return fetch_public_set(None, lambda stored, total: progress("Downloading", stored / total), announce)


def contact_sheet_beside(folder: Path) -> Path:
    """It shows patients and their folders' names, so it stays out of a folder that may be passed on."""
    folder = folder.resolve()
    return folder.with_name(f"{folder.name}-contact-sheet.png")


def prepare_cohort(
    data: Path,
    grid: GridRecipe,
    folder: Path,
    sheet: Path,
    options: CohortOptions,
    progress: Progress,
    tell: Tell,
) -> list[CacheEntry]:
    """Fill `folder` with the cache. Every case is checked, and each problem told, before any of them stops the work."""
    folder.mkdir(exist_ok=True)
    data = located(data, progress, tell)
    ready, problems = [], []
    with open_cohort(data, options.sequences, tell) as cohort:
        check_label_values(cohort, options.label, data)
        keys = dict.fromkeys(case.patient for case in cohort if isinstance(case, LabelledSource))
        patients = {key: number for number, key in enumerate(keys)}

        def attempt(number: int, case: LabelledSource | RefusedCase) -> _Ready | UserError:
            if isinstance(case, RefusedCase):
                return case.error
            try:
                with reworded(leave_out=case.label.is_public):
                    return _prepare_case(case, number, patients[case.patient], grid, folder, options)
            except UserError as error:
                return error

        with ThreadPoolExecutor(min(thread_count(), _MOST_THREADS)) as pool:
            for done, outcome in enumerate(pool.map(attempt, range(len(cohort)), cohort), 1):
                if isinstance(outcome, UserError):
                    problems.append(outcome)
                else:
                    ready.append(outcome)
                progress("Checking cases", done / len(cohort))

    _report(problems, len(cohort), data, options.skip_bad, tell)
    check_names_exist([case.lacks for case in ready], data)
    entries = [case.entry for case in ready]
    if not any(entry.tumour_ml for entry in entries):
        raise UserError(data, "has no usable case with a tumour in its label; check the labels, `label` and `roi`.")
    cache.write_index(folder, grid, entries)
    sheet = write_contact_sheet(sheet, [case.tile for case in ready])
    for case in ready:
        tell(f"{case.name}: {case.entry.tumour_ml:.1f} ml from {case.label}")
    by_patient = grouped(ready, lambda case: case.entry.patient)
    for cases in by_patient:
        if len(cases) > 1:
            names = ", ".join(case.name for case in cases)
            tell(
                f"Taken for one patient: {names}. If they are several, list them in a CSV file with a column 'patient'."
            )
    tell(
        f"{len(entries)} of {len(cohort)} cases are ready, of {counted(len(by_patient), 'patient')}. "
        f"See that each label lies on its tumour in {sheet}"
    )
    return entries


def _report(problems: list[UserError], total: int, data: Path, skip_bad: bool, tell: Tell) -> None:
    to_mend = [] if skip_bad else [problem for problem in problems if not isinstance(problem, LeftOut)]
    for problem in problems:
        if problem not in to_mend:
            tell(f"Left out: {problem}")
        elif len(to_mend) > 1:
            tell(str(problem))
    if len(to_mend) > 1:
        raise UserError(data, f"{len(to_mend)} of {total} cases cannot be used; mend them, or add `skip_bad`.")
    if to_mend:
        raise to_mend[0]


def _prepare_case(
    labelled: LabelledSource, number: int, patient: int, recipe: GridRecipe, folder: Path, options: CohortOptions
) -> _Ready:
    case = load_case(labelled.source)
    found = label_on_reference(labelled, case, options.label)
    reference, label = case.image, found.mask
    grid = working_grid(reference.grid, recipe)
    prepared = PreparedCase(working_image(align_case(case).volumes, grid), resample(label, grid).voxels)
    if options.keep_originals:
        cache.write_original(folder, number, cache.Original(case.name, label, grid.affine))
    entry = CacheEntry(
        number=number,
        patient=patient,
        sequences=prepared.image.sequences,
        spacing_mm=tuple(grid.spacing_mm.tolist()),
        tumour_ml=int(label.voxels.sum()) * label.grid.voxel_ml,
        is_phantom=case.is_phantom,
        fat_suppressed_t2=labelled.source.fat_suppressed_t2,
        fingerprints=case.fingerprints,
        checksum=cache.write_case(folder, number, prepared),
    )
    origin = label_remarks(found, labelled.label, Images.of(labelled.source))
    return _Ready(case.name, entry, draw_tile(case.name, reference, label), origin, found.lacks)
