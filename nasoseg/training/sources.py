"""Several sources as one cohort, in which a patient stays one patient and a study is used once."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from nasoseg.datasets.cohort import open_cohort
from nasoseg.datasets.labelled import LabelledSource
from nasoseg.discovery.sources import RefusedCase, SequenceChoice
from nasoseg.errors import Tell, UsageError
from nasoseg.io.files import lasting_path, real_path, reworded, unpacked
from nasoseg.outputs.corrections import open_results
from nasoseg.outputs.saved import holds_results
from nasoseg.training.cache import is_cache

Cases = list[LabelledSource | RefusedCase]


@contextmanager
def open_each(paths: Sequence[Path], choice: SequenceChoice, tell: Tell, *, accepted: bool) -> Iterator[list[Cases]]:
    """The cases of each source: a cohort, or an output folder with corrections."""
    if not paths:
        raise UsageError("No data", "give a folder, a zip or a list of labelled patients.")
    for path in filter(is_cache, paths):
        raise UsageError(path, "is a cache, which no longer knows its patients; give the scans that it was made from.")
    cohorts, has_results = [], False
    with ExitStack() as temporary:
        for path in {real_path(path): path for path in paths}.values():
            with reworded():
                root = temporary.enter_context(unpacked(path))
                if holds_results(root):
                    has_results = True
                    cohorts.append(open_results(root, choice, temporary, tell, accepted=accepted))
                else:
                    cohorts.append(temporary.enter_context(open_cohort(root, choice, tell)))
        if accepted and not has_results:
            raise UsageError(
                "`accepted`", "is about the contours in an output folder of segment; give one, or drop it."
            )
        yield cohorts


def patient_numbers(cases: Sequence[tuple[int, LabelledSource, Collection[str]]]) -> list[int]:
    """For each case, given with the number of its source and its scans' fingerprints, the number of its patient.

    Each source knows its own patients. Between sources they are linked by PatientID, name, folder or the same scans.
    """
    holders: dict[Hashable, set[tuple[int, str]]] = defaultdict(set)
    for source, case, fingerprints in cases:
        identity = getattr(case.source.sequences[case.source.reference], "patient", "")
        for sign in filter(None, (case.patient, identity, lasting_path(case.source.folder), *fingerprints)):
            holders[sign].add((source, case.patient))
    groups = {(source, case.patient): {(source, case.patient)} for source, case, _ in cases}
    for patients in holders.values():
        # What several patients of one source share, such as an anonymiser's ID, tells nothing.
        if len({source for source, _ in patients}) == len(patients):
            joined = set().union(*(groups[patient] for patient in patients))
            groups.update(dict.fromkeys(joined, joined))
    numbers: dict[tuple[int, str], int] = {}
    return [numbers.setdefault(min(groups[source, case.patient]), len(numbers)) for source, case, _ in cases]


def superseded(cases: Mapping[int, tuple[int, Collection[str]]]) -> dict[int, int]:
    """Given each case's source and fingerprints: those whose scans a later source has too, and as which case."""
    holding: dict[str, list[int]] = defaultdict(list)
    for number, (_, fingerprints) in cases.items():
        for fingerprint in fingerprints:
            holding[fingerprint].append(number)
    later = {}
    for number, (source, fingerprints) in cases.items():
        for other in sorted({other for fingerprint in fingerprints for other in holding[fingerprint]}):
            ours, theirs = set(fingerprints), set(cases[other][1])
            if cases[other][0] > source and (ours <= theirs or theirs <= ours):
                later[number] = other
    return later


def scan_places(case: LabelledSource | RefusedCase) -> set[Path]:
    """The first file of each chosen scan, by which a case is known before its pixels are read."""
    verdicts = case.verdicts if isinstance(case, RefusedCase) else case.source.verdicts
    scans = (verdict.source for verdict in verdicts if verdict.is_chosen)
    return {lasting_path(scan if isinstance(scan, Path) else scan.planes[0].path) for scan in scans}
