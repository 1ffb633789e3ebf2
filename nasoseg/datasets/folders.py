"""A folder for each patient with the label somewhere in it, or a layout that says which file is which."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from nasoseg.case import SequenceName
from nasoseg.datasets.labelled import LabelFiles, LabelledSource, nearness, patient_key
from nasoseg.datasets.labels import is_other_format, no_label
from nasoseg.discovery.cases import open_cases
from nasoseg.discovery.names import is_label_name, patient_part
from nasoseg.discovery.sources import CaseSource, RefusedCase, SequenceChoice, grid_of, option_of
from nasoseg.errors import UserError
from nasoseg.geometry.orientation import frames_differ, lies_on
from nasoseg.io.dicom.stack import ImageStack, may_be_dicom
from nasoseg.io.files import files_under, reworded, shown
from nasoseg.io.nifti import Mark, is_as_written, is_nifti, read_header
from nasoseg.text import grouped

# Nobody trains on one patient, so an ID that this many cases and no others share is an anonymiser's constant.
_CASES_OF_A_CONSTANT_ID = 3


def open_folders(
    root: Path, files: Sequence[Path], choice: SequenceChoice, temporary: ExitStack
) -> list[LabelledSource | RefusedCase]:
    cases = temporary.enter_context(open_cases([root], choice))
    sources = [case for case in cases if isinstance(case, CaseSource)]
    within: dict[Path, list[CaseSource]] = defaultdict(list)
    for source in sources:
        for folder in (source.folder, *source.folder.parents):
            within[folder].append(source)
    keys = patient_keys(sources, root)

    def labelled(source: CaseSource) -> LabelledSource | RefusedCase:
        try:
            with reworded():
                neighbours = [other for other in within[source.folder] if other is not source]
                return LabelledSource(source, keys[source.name], labels_beside(source, neighbours))
        except UserError as error:
            return RefusedCase(source.name, error, source.verdicts)

    cohort = [labelled(case) if isinstance(case, CaseSource) else case for case in cases]
    return [*cohort, *_without_scans(files, {source.folder for source in sources})]


def _without_scans(files: Sequence[Path], homes: set[Path]) -> Iterator[RefusedCase]:
    """A patient whose scans were never copied must not just drop out."""

    def is_label(file: Path) -> bool:
        return is_nifti(file) and is_label_name(file.name)

    strays = (file for file in files if homes.isdisjoint(file.parents) and (is_label(file) or is_other_format(file)))
    for stray, *_ in grouped((file for file in strays if not is_own_output(file)), lambda file: file.parent):
        beside = (file for file in files_under(stray.parent) if not is_label(file))
        if not any(is_nifti(file) or may_be_dicom(file) for file in beside):
            problem = "has no scans beside it; put each label in its patient's folder, or list the cases in a CSV file."
            if not is_label(stray):
                problem = "is in a format that is not read; convert it to NIfTI, NRRD or MHA."
            yield RefusedCase(stray.parent.name, UserError(shown(stray), problem))


def patient_keys(sources: Sequence[CaseSource], root: Path) -> dict[str, str]:
    """For each case's name, its patient: by PatientID where it tells patients apart, else by folder."""
    identities = [getattr(source.sequences[source.reference], "patient", "") for source in sources]
    is_constant = len(set(identities)) == 1 and len(sources) >= _CASES_OF_A_CONSTANT_ID
    is_one_folder = len({source.folder for source in sources}) == 1

    def place_of(source: CaseSource) -> str:
        """It does not change when the cohort is moved, so a seed gives the same split anywhere."""
        if is_constant and is_one_folder and identities[0]:
            return source.name
        if not source.folder.is_relative_to(root):
            return shown(source.folder)
        return root.absolute().name if source.folder == root else source.folder.relative_to(root).as_posix()

    places = list(map(place_of, sources))

    def patient_at(place: str) -> object:
        """Visits may lie side by side, as MR001_pre and MR001_post do."""
        part = patient_part(Path(place).name)
        return (Path(place).parent, part) if any(map(str.isdigit, part)) else place

    patients = list(map(patient_at, places))
    first_place = dict(zip(reversed(patients), reversed(places), strict=True))
    return {
        source.name: patient_key(first_place[patient] if is_constant or not identity else identity)
        for source, identity, patient in zip(sources, identities, patients, strict=True)
    }


def labels_beside(source: CaseSource, neighbours: Sequence[CaseSource] = ()) -> LabelFiles:
    """`neighbours` are the other cases in its folder."""
    scans = set(source.sequences.values())
    found = [
        file for file in files_under(source.folder) if is_nifti(file) and file not in scans and not is_own_output(file)
    ]
    own = tuple(file for file in found if all(_is_nearer(file, source, other) for other in neighbours))
    files = LabelFiles(
        source.folder,
        niftis=own,
        search_dicom=isinstance(source.sequences[source.reference], ImageStack),
        others_are_labelled=any(is_label_name(file.name) and file not in own for file in found),
    )
    if not own and not files.search_dicom:
        raise no_label(files)
    return files


def _is_nearer(label: Path, source: CaseSource, other: CaseSource) -> bool:
    def claim(case: CaseSource) -> tuple[int, bool]:
        scans = case.sequences.values()
        try:
            grid = grid_of(label)
            fits = any(lies_on(grid, scan) and not frames_differ(grid, scan) for scan in map(grid_of, scans))
        except UserError:
            fits = False
        return max(nearness(label, scan) for scan in scans), fits

    return claim(source) > claim(other)


def listed_source(name: str, folder: Path, paths: Mapping[SequenceName, Path], choice: SequenceChoice) -> CaseSource:
    """Each path is a NIfTI file or the folder of a DICOM series."""
    wanted = wanted_by(choice)
    overrides = {sequence: str(path.absolute()) for sequence, path in paths.items() if sequence in wanted}
    if not overrides:
        raise UserError(name, f"has no {' or '.join(wanted) or 'sequence left'}; add one, or remove the case.")
    with open_cases([], replace(choice, overrides=overrides)) as (source,):
        if isinstance(source, RefusedCase):
            raise source.error
        return replace(source, name=name, folder=folder)


def wanted_by(choice: SequenceChoice) -> list[SequenceName]:
    return [sequence for sequence in choice.wanted if choice.overrides.get(sequence, "").lower() != "none"]


def refuse_overrides(choice: SequenceChoice, where: Path) -> None:
    for sequence, text in choice.overrides.items():
        if text.lower() != "none":
            raise UserError(where, f"says itself which image is {sequence}; leave out {option_of(sequence)} {text}.")


def is_own_output(path: Path) -> bool:
    """Whether its voxels are still those that nasoseg drew. A file that cannot be read is not."""
    try:
        if not is_nifti(path):
            return False
        header = read_header(path)
        return is_as_written(path) if header.voxels_digest else header.mark in (Mark.AUTOMATIC, Mark.DEMONSTRATION)
    except UserError:
        return False


def checked_label(path: Path) -> Path:
    if not path.is_file():
        raise UserError(path, "is missing, so its case has no label; add it, or remove the case.")
    if is_own_output(path):
        raise UserError(
            path, "is nasoseg's own unreviewed mask, voxel for voxel; use a label that a clinician drew or corrected."
        )
    return path
