"""Which folder is a patient's, and which MR files make one study."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from pathlib import Path

from nasoseg.discovery.names import is_collection, is_part_of_export, sequence_named, serial_of
from nasoseg.io.dicom.stack import FileHeader
from nasoseg.io.files import common_folder
from nasoseg.text import grouped

_SHORTEST_SERIAL = 3
_DATE_DIGITS = 6


class FolderTree:
    """`exams` are the innermost folder of each exam, with a key for its patient."""

    def __init__(self, root: Path, exams: Iterable[tuple[Path, str]], discs: Collection[Path]) -> None:
        self._root = root
        self._discs = discs  # folders with a DICOMDIR
        self.exams_under: Counter[Path] = Counter()
        branches: dict[Path, set[Path]] = defaultdict(set)
        patients: dict[Path, set[str]] = defaultdict(set)
        for folder, patient in exams:
            for step in self._down_to(folder):
                self.exams_under[step] += 1
                patients[step].add(patient)
                branches[step.parent].add(step)
        serials = {
            folder: {serial_of(child.name) for child in children} - {""} for folder, children in branches.items()
        }
        parents_of_serial = Counter(serial for own in serials.values() for serial in own)

        def holds_patients(folder: Path) -> bool:
            if len(patients[folder] - {""}) > 1 or not all(is_part_of_export(one.name) for one in branches[folder]):
                return True
            if (
                "" not in patients[folder]
                or len(serials[folder]) < 2
                or not set(discs).isdisjoint((folder, *folder.parents))
            ):
                return False
            # No header tells, and MR001 or 20190512 may be a patient or a visit. Visits lie a level below patients.
            if self.exams_under[folder] == self.exams_under[root] or is_collection(folder.name):
                return True
            # Each patient's visits are dated, or counted from the start again; patients are numbered throughout.
            return all(
                _SHORTEST_SERIAL <= len(one) < _DATE_DIGITS and parents_of_serial[one] == 1 for one in serials[folder]
            )

        # Folders whose sub-folders are patients, even those that are named like a series or a study.
        self._cohorts = {
            folder for folder, children in branches.items() if len(children) > 1 and holds_patients(folder)
        }

    def above_export(self, folder: Path) -> Path:
        """The first folder at or above `folder` that is more than a part of one patient's export."""
        while folder != self._root and is_part_of_export(folder.name) and folder.parent not in self._cohorts:
            folder = folder.parent
        return folder

    def home_of(self, innermost: Path, *, is_export: bool) -> tuple[Path, str | None]:
        """The patient's folder and, if other exams share it, the sub-folder of this one ("" if it has none)."""
        own = [folder for folder in self._down_to(innermost) if self.exams_under[folder] == 1]
        if not own:
            return self.above_export(innermost), ""
        if discs := [folder for folder in own if folder in self._discs]:
            own = own[: own.index(discs[0]) + 1]
        likely = [folder for folder in own if not is_part_of_export(folder.name) and not is_collection(folder.name)]
        if likely and not is_export:
            return likely[-1], None
        if likely:
            # A patient's number is the better name when a tree holds one patient only.
            return next((folder for folder in likely if any(map(str.isdigit, folder.name))), likely[0]), None
        home = self.above_export(own[0])
        if home == own[0] or is_collection(home.name):
            return own[0], None
        return home, own[0].name

    def _down_to(self, folder: Path) -> list[Path]:
        depth = len(folder.relative_to(self._root).parts)
        return [folder, *folder.parents][depth::-1]


def group_studies(root: Path, headers: Sequence[FileHeader]) -> list[list[FileHeader]]:
    """By patient and study. Folders matter only where anonymising or copying has left the headers unable to tell."""
    images = [header for header in headers if header.images and header.modality == "MR"]
    sorted_folder_of = _sorted_folders(root, images)

    def key(header: FileHeader) -> Hashable:
        sorted_folder = sorted_folder_of.get(header.path.parent)
        # Anonymisers that blank PatientID may give each series a study of its own, or all patients the same one.
        study = header.study_date if sorted_folder and not header.patient else header.study_uid
        return sorted_folder, header.patient or header.identity.name, study

    return [copy for study in grouped(images, key) for copy in _copies(study)]


def _sorted_folders(root: Path, images: list[FileHeader]) -> dict[Path, Path]:
    """For each folder of a patient whose series are sorted into folders such as T1WI and T2WI, the patient's folder."""
    studies_in: dict[Path, set[tuple[str, str]]] = defaultdict(set)
    for files in grouped(images, lambda header: header.path.parent):
        studies_in[files[0].path.parent] = {(file.patient, file.study_uid) for file in files}
    named: dict[Path, set[tuple[str, str]]] = defaultdict(set)
    for folder, studies in studies_in.items():
        for candidate in (folder, folder.parent):
            if sequence_named(candidate.name) and root in candidate.parents:
                named[candidate] |= studies
                break
    sorted_studies: dict[Path, set[tuple[str, str]]] = {}
    for siblings in grouped(named, lambda folder: folder.parent):
        if all(len(named[folder]) == 1 for folder in siblings):
            sorted_studies[siblings[0].parent] = set().union(*(named[folder] for folder in siblings))
    owners = {
        folder: next(
            (above for above in (folder, *folder.parents) if studies <= sorted_studies.get(above, set())), None
        )
        for folder, studies in studies_in.items()
    }
    return {folder: owner for folder, owner in owners.items() if owner}


def _copies(study: list[FileHeader]) -> Iterator[list[FileHeader]]:
    """A study that was copied into several patients' folders is a case in each."""
    series = {file.series_uid for file in study}
    instances = {(file.sop_instance_uid, file.images[0].position_mm) for file in study}
    if len(instances) < len(study):
        depth = len(common_folder([file.path for file in study]).parts)
        branches = grouped(study, lambda file: file.path.parts[depth])
        paths = [branch[0].path for branch in branches]
        if all(len(path.parts) > depth + 1 and not is_part_of_export(path.parts[depth]) for path in paths) and any(
            {file.series_uid for file in branch} == series for branch in branches
        ):
            for branch in branches:
                yield from _copies(branch)
            return
    yield study
