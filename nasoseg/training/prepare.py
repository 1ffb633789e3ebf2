"""Checking a labelled cohort, and writing its cache."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, Unpack

from PIL import Image

from nasoseg.case import CohortKeywords, ScanOptions
from nasoseg.datasets.labelled import Images, LabelChoice, LabelledSource, structure_choices
from nasoseg.datasets.labels import (
    check_label_values,
    check_names_exist,
    label_remarks,
    structures_on_reference,
    volume_ml,
)
from nasoseg.datasets.public_npc import Terms, fetch_public_set
from nasoseg.datasets.structure_names import NoLabel
from nasoseg.discovery.cases import load_case
from nasoseg.discovery.site import read_rules
from nasoseg.discovery.sources import RefusedCase, SequenceChoice
from nasoseg.errors import LeftOut, Place, Progress, Tell, UserError, silent, unheard
from nasoseg.geometry.resample import resample
from nasoseg.inference.align import align_case
from nasoseg.inference.preprocess import working_grid, working_image
from nasoseg.io.files import reworded, shown
from nasoseg.outputs.pages.contact_sheet import draw_tile, write_contact_sheet
from nasoseg.recipe import GridRecipe, load_recipe
from nasoseg.stages.refiner import PreparedCase
from nasoseg.text import as_list, counted, grouped
from nasoseg.threads import thread_count
from nasoseg.training import cache
from nasoseg.training.cache import CacheEntry
from nasoseg.training.sources import Cases, open_each, patient_numbers, scan_places, superseded

_MOST_THREADS = 4


@dataclass(frozen=True)
class CohortOptions:
    """`keep_originals` is for scoring on the scans' own grids. Such a cache holds names, and is not for passing on."""

    sequences: SequenceChoice = field(default_factory=SequenceChoice)
    structures: tuple[LabelChoice, ...] = structure_choices()
    skip_bad: bool = False
    keep_originals: bool = False
    accepted: bool = False

    @classmethod
    def of(
        cls,
        label: Any = None,
        roi: Any = None,
        structure: Any = None,
        skip_bad: bool = False,
        accepted: bool = False,
        **scans: Unpack[ScanOptions],
    ) -> Self:
        sequences = SequenceChoice.of(**scans)
        aliases = read_rules(sequences.rules).aliases if sequences.rules else {}
        return cls(sequences, structure_choices(label, roi, structure, aliases), skip_bad, accepted=accepted)

    @property
    def label(self) -> LabelChoice:
        return self.structures[0]

    @property
    def key(self) -> str:
        """It changes with whatever chooses the labels."""
        aliases = read_rules(self.sequences.rules).aliases if self.sequences.rules else {}
        return repr((self.structures, aliases, self.skip_bad, self.accepted))


@dataclass(frozen=True)
class _Ready:
    name: str
    entry: CacheEntry
    tile: Image.Image
    label: str  # what it was read from
    lacks: Mapping[str, tuple[str, ...]]  # for each structure that was drawn


def prepare(
    data: Place | Sequence[Place],
    output: Place,
    *,
    recipe: Place | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
    tell: Tell = unheard,
    **cohort: Unpack[CohortKeywords],
) -> Path:
    """Check labelled cohorts and corrected results, and write one training cache."""
    grid, output, options = load_recipe(str(recipe or "default")).grid, Path(output), CohortOptions.of(**cohort)
    with cache.new_cache(output, overwrite=overwrite) as staged:
        prepare_cohort(
            list(map(Path, as_list(data))), grid, staged, contact_sheet_beside(output), options, progress, tell
        )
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


@contextmanager
def open_sources(paths: Sequence[Path], options: CohortOptions) -> Iterator[Cases]:
    with open_each(paths, options.sequences, unheard, accepted=options.accepted) as cohorts:
        yield [case for cohort in cohorts for case in cohort]


def prepare_cohort(
    data: Path | Sequence[Path],
    grid: GridRecipe,
    folder: Path,
    sheet: Path,
    options: CohortOptions,
    progress: Progress,
    tell: Tell,
) -> list[CacheEntry]:
    """Fill `folder` with the cache. Every case is checked, and each problem told, before any of them stops the work."""
    folder.mkdir(exist_ok=True)
    paths = [located(path, progress, tell) for path in as_list(data)]
    where = " and ".join(map(str, paths))
    with open_each(paths, options.sequences, tell, accepted=options.accepted) as cohorts:
        cohort = [case for cases in cohorts for case in cases]
        for choice in options.structures:
            check_label_values(cohort, choice, where)

        def attempt(number: int, case: LabelledSource | RefusedCase) -> _Ready | UserError:
            if isinstance(case, RefusedCase):
                return case.error
            try:
                with reworded(leave_out=case.label.is_public):
                    return _prepare_case(case, number, grid, folder, options)
            except UserError as error:
                return error

        outcomes = []
        with ThreadPoolExecutor(min(thread_count(), _MOST_THREADS)) as pool:
            for outcome in pool.map(attempt, range(len(cohort)), cohort):
                outcomes.append(outcome)
                progress("Checking cases", len(outcomes) / len(cohort))
        ready, problems = _merged(cohorts, outcomes, folder)

    _report(problems, len(cohort), where, options.skip_bad, tell)
    for choice in options.structures:
        check_names_exist([case.lacks[choice.structure] for case in ready if choice.structure in case.lacks], where)
    entries = [case.entry for case in ready]
    if not any(entry.tumour_ml for entry in entries):
        way_out = "check the labels, `label` and `roi`"
        if any("`accepted`" in problem.problem for problem in problems):
            way_out = "correct contours, or add `accepted` if a clinician accepted them unchanged"
        raise UserError(where, f"has no usable case with a tumour in its label; {way_out}.")
    further = [one.structure for one in options.structures[1:] if _is_ever_drawn(one, entries, where)]
    entries = [_with_only(further, entry, folder) for entry in entries]
    cache.write_index(folder, grid, entries, [options.label.structure, *further])
    sheet = write_contact_sheet(sheet, [case.tile for case in ready])
    for case in ready:
        tell(f"{case.name}: {case.entry.tumour_ml:.1f} ml from {case.label}")
    for name in further:
        tell(_census(name, entries))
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


def _merged(
    cohorts: Sequence[Cases], outcomes: Sequence[_Ready | UserError], folder: Path
) -> tuple[list[_Ready], list[UserError]]:
    """Of a study that is in several sources, the last one's labels count, and it needs none in the others."""
    cases = [(source, case) for source, cohort in enumerate(cohorts) for case in cohort]
    ready = {number: outcome for number, outcome in enumerate(outcomes) if isinstance(outcome, _Ready)}
    labelled = {number: case for number, (_, case) in enumerate(cases) if isinstance(case, LabelledSource)}
    scans = {number: (cases[number][0], case.entry.fingerprints) for number, case in ready.items()}
    patients = patient_numbers([(cases[at][0], case, scans.get(at, (0, ()))[1]) for at, case in labelled.items()])
    patient_of, later = dict(zip(labelled, patients, strict=True)), superseded(scans)
    labelled_in = {place: cases[number][0] for number in ready for place in scan_places(cases[number][1])}
    problems: list[UserError] = []
    for number, ((source, case), outcome) in enumerate(zip(cases, outcomes, strict=True)):
        if number in later:
            for file in folder.glob(f"*-{number:04}.npz"):
                file.unlink()
            problem = f"has the same scans as {shown(labelled[later[number]].label.folder)}, whose labels are used."
            problems.append(LeftOut(shown(labelled[number].label.folder), problem))
        elif isinstance(outcome, NoLabel) and {labelled_in.get(one, source) for one in scan_places(case)} - {source}:
            problems.append(LeftOut(outcome.where, "has no label here, and is used with the one in another source."))
        elif isinstance(outcome, UserError):
            problems.append(outcome)
    kept = [(case, {"patient": patient_of[number]}) for number, case in ready.items() if number not in later]
    return [replace(case, entry=case.entry.model_copy(update=patient)) for case, patient in kept], problems


def _is_ever_drawn(choice: LabelChoice, entries: Sequence[CacheEntry], data: Place) -> bool:
    is_drawn = any(dict(entry.others_ml).get(choice.structure) for entry in entries)
    if not (is_drawn or choice.is_unasked):
        raise UserError(data, f"has no usable case in which {choice.structure} is drawn; check `structure`.")
    return is_drawn


def _with_only(further: Sequence[str], entry: CacheEntry, folder: Path) -> CacheEntry:
    """A structure that is empty in every case, as a template leaves it, is nothing to learn."""
    kept = tuple(pair for pair in entry.others_ml if pair[0] in further)
    if kept == entry.others_ml:
        return entry
    case = cache.read_case(folder, entry)
    case = replace(case, others={name: case.others[name] for name, _ in kept})
    return entry.model_copy(update={"others_ml": kept, "checksum": cache.write_case(folder, entry.number, case)})


def _census(name: str, entries: Sequence[CacheEntry]) -> str:
    volumes_ml = [dict(entry.others_ml).get(name) for entry in entries]
    empty, never = volumes_ml.count(0), volumes_ml.count(None)
    return (
        f"{name} is drawn in {counted(len(entries) - empty - never, 'case')}, empty in {empty}, "
        f"and was never drawn in {never}, from which it is not learned."
    )


def _report(problems: list[UserError], total: int, data: Place, skip_bad: bool, tell: Tell) -> None:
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
    labelled: LabelledSource, number: int, recipe: GridRecipe, folder: Path, options: CohortOptions
) -> _Ready:
    case = load_case(labelled.source)
    labels = structures_on_reference(labelled, case, options.structures)
    found, further = labels[options.label.structure], dict(list(labels.items())[1:])
    reference, label, others = case.image, found.mask, {name: one.mask for name, one in further.items()}
    grid = working_grid(reference.grid, recipe)
    prepared = PreparedCase(
        working_image(align_case(case).volumes, grid),
        resample(label, grid).voxels,
        {name: resample(mask, grid).voxels for name, mask in others.items()},
    )
    if options.keep_originals:
        cache.write_original(folder, number, cache.Original(case.name, label, grid.affine, others))
    entry = CacheEntry(
        number=number,
        patient=number,
        sequences=prepared.image.sequences,
        spacing_mm=tuple(grid.spacing_mm.tolist()),
        tumour_ml=volume_ml(label),
        others_ml=tuple((name, volume_ml(mask)) for name, mask in others.items()),
        is_phantom=case.is_phantom,
        fat_suppressed_t2=labelled.source.fat_suppressed_t2,
        fingerprints=case.fingerprints,
        checksum=cache.write_case(folder, number, prepared),
    )
    shown = [one.structure for one in options.structures[1:] if one.structure in others or not one.is_unasked]
    tile = draw_tile(case.name, reference, label, {name: others.get(name) for name in shown})
    origin = label_remarks(found, labelled.label, Images.of(labelled.source), further)
    return _Ready(
        case.name,
        entry,
        tile,
        origin,
        {name: one.lacks for name, one in labels.items()},
    )
