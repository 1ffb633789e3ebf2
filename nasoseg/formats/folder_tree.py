"""Which folder is a patient's, given where the exams under an input lie."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from nasoseg.formats.folder_names import is_collection, is_part_of_export, serial_of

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
