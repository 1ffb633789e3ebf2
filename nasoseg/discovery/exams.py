"""Which files under an input make one case, and which folder is that patient's."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from nasoseg.discovery.names import (
    is_collection,
    is_label_name,
    names_other_image,
    sequence_in,
    sequence_named,
    sequence_of_file,
)
from nasoseg.discovery.patients import FolderTree, group_studies
from nasoseg.discovery.site import SiteRules
from nasoseg.errors import UserError
from nasoseg.io.dicom.stack import DAMAGED, SPATIAL_REGISTRATION, FileHeader, may_be_dicom
from nasoseg.io.files import common_folder, files_under, is_zip, real_path
from nasoseg.io.nifti import is_nifti
from nasoseg.text import grouped

_NOT_READ = "is in a format that is not read; convert it to NIfTI"
_ARCHIVE = re.compile(r"(?<=.)\.(?:7z|rar|iso|tgz|tar(?:\.\w+)?)$", re.I)
_OTHER_FORMAT = re.compile(
    r"\.(?:hdr|mg[hz]|mnc|par|mif|gipl|vti|brik|nii\.(?:bz2|xz|zst|gz\.(?:gz|part))|(?:nrrd|mha|dcm)\.gz)$", re.I
)
_ARRAY = re.compile(r"\.(?:np[yz]|h5|hdf5|mat|tiff?)$", re.I)
_NUMBER = re.compile(r"\d+")


@dataclass(frozen=True, eq=False)
class Exam:
    """The files of one would-be case. `suffix` tells it from other studies in the same patient's folder.

    `unread` are files in the patient's folder that may hold scans: archives, other formats, or NIfTI beside DICOM.
    """

    folder: Path
    niftis: tuple[Path, ...] = ()
    headers: tuple[FileHeader, ...] = ()
    suffix: str = ""
    notes: tuple[str, ...] = ()
    unread: tuple[Path, ...] = ()
    registrations: tuple[Path, ...] = ()

    @property
    def patient(self) -> str:
        return self.headers[0].patient if self.headers else ""


@dataclass(frozen=True)
class Survey:
    exams: tuple[Exam, ...]
    zips: tuple[Path, ...]  # those outside every patient's folder
    unlisted: tuple[UserError, ...]


def survey(path: Path, rules: SiteRules, skip: Path | None = None) -> Survey:
    """`path` is a patient's folder, a tree of them or one file."""
    root = path if path.is_dir() else path.parent
    unlisted: list[UserError] = []
    files = _without_results(files_under(path, skip, unlisted), root)
    discs = {file.parent for file in files if file.name.upper() == "DICOMDIR"}

    def tree_of(exams: list[Exam]) -> FolderTree:
        return FolderTree(root, [(exam.folder, exam.patient) for exam in exams], discs)

    headers = _read_headers([file for file in files if not is_nifti(file)])
    dicom = [Exam(_folder_of(study), headers=tuple(study)) for study in group_studies(root, headers)]
    nifti = _nifti_exams(files, root)
    named = [exam for exam in nifti if any(_names_a_sequence(file, rules) for file in exam.niftis)]
    exams = _dicom_before_nifti(dicom, named, tree_of(dicom + named))
    tree = tree_of(exams)
    unusable = [*_without_mr(headers, dicom, tree), *sorted(set(nifti) - set(named), key=lambda exam: exam.folder)]
    exams += _of_other_patients(unusable, exams, tree)
    tree = tree_of(exams)
    exams = _with_other_files([_at_home(exam, tree) for exam in exams], headers)
    homes = {exam.folder for exam in exams}
    # The series that should have been chosen may lie in what cannot be listed.
    incomplete = {
        exam.folder: error for error in unlisted for exam in exams if exam.folder in Path(error.where).parents
    }
    exams = [exam for exam in exams if exam.folder not in incomplete]
    unlisted = [
        *(UserError(folder, f"{error.where} {error.problem}") for folder, error in incomplete.items()),
        *(error for error in unlisted if homes.isdisjoint(Path(error.where).parents)),
    ]
    # A zip beside a folder of its name has been unpacked already.
    zips = [file for file in files if is_zip(file) and not tree.exams_under[file.with_suffix("")]]
    foreign = [file for file in files if _is_foreign(file, tree)]
    taken = {file for exam in exams for file in exam.niftis}
    left = [file for exam in nifti for file in exam.niftis if file not in taken and not names_other_image(file.name)]
    unread_under: dict[Path, list[Path]] = defaultdict(list)
    registered: dict[Path, list[Path]] = defaultdict(list)
    registrations = [header.path for header in headers if header.sop_class_uid == SPATIAL_REGISTRATION]
    for under, found in ((unread_under, (*zips, *foreign, *left)), (registered, registrations)):
        for file in found:
            for folder in file.parents:
                under[folder].append(file)
    exams = [
        replace(exam, unread=tuple(unread_under[exam.folder]), registrations=tuple(registered[exam.folder]))
        for exam in exams
    ]
    homes |= {Path(error.where) for error in unlisted}
    unlisted += _passed_over(root, homes, files, [*foreign, *left], {*zips, *([skip] if skip else [])})
    return Survey(
        tuple(sorted(exams, key=lambda exam: (exam.folder, exam.suffix))),
        tuple(file for file in zips if homes.isdisjoint(file.parents)),
        tuple(unlisted),
    )


def is_archive(file: Path) -> bool:
    return is_zip(file) or bool(_ARCHIVE.search(file.name))


def _is_foreign(file: Path, tree: FolderTree) -> bool:
    """Whether it looks like a scan, or an archive that has not been unpacked, in a format that is not read."""
    if archive := _ARCHIVE.search(file.name):
        return not tree.exams_under[file.with_name(file.name[: archive.start()])]
    is_scan = _OTHER_FORMAT.search(file.name) or (_ARRAY.search(file.name) and sequence_in(file.stem))
    return bool(is_scan) and not is_label_name(file.name)


def _passed_over(
    root: Path, homes: set[Path], files: list[Path], unread: list[Path], accounted_for: set[Path]
) -> Iterator[UserError]:
    """Outside every case: what may be a patient's scans, and folders that are numbered like the patients' own."""
    if root in homes:
        return
    outside = [file for file in unread if homes.isdisjoint(file.parents)]
    holding = {folder for home in homes for folder in home.parents}
    for file, *_ in grouped(outside, lambda file: file if file.parent in holding else file.parent):
        problem = "is not named after a sequence; name it T1, T2 or T1CE" if is_nifti(file) else _NOT_READ
        if _ARCHIVE.search(file.name):
            yield UserError(file, "is an archive that is not a zip; unpack it, or move it away.")
        elif file.parent in holding:
            yield UserError(file, f"{problem}, and give its patient a folder.")
        else:
            yield UserError(file.parent, f"{file.name} {problem}.")
    marks = (file for file in files if file.name == "result.json" or (is_nifti(file) and is_label_name(file.name)))
    explained = {folder for file in (*outside, *accounted_for, *marks) for folder in (file, *file.parents)}
    skipped = {real_path(path) for path in accounted_for}
    numbered = {(home.parent, _NUMBER.sub("#", home.name)) for home in homes if _NUMBER.search(home.name)}
    for parent in sorted({parent for parent, _ in numbered}):
        for folder in sorted(parent.iterdir()):
            is_known = folder in homes or folder in holding or folder in explained or folder.is_file()
            if (
                not is_known
                and (parent, _NUMBER.sub("#", folder.name)) in numbered
                and real_path(folder) not in skipped
            ):
                problem = "is named like the patients beside it, but holds no scan; add the scans, or move it away."
                yield UserError(folder, problem)


def _names_a_sequence(file: Path, rules: SiteRules) -> bool:
    rule = rules.matching([file.name])
    return bool(rule.sequence if rule else sequence_of_file(file))


def _without_results(files: list[Path], root: Path) -> list[Path]:
    """What an earlier run wrote is no input."""
    results = {file.parent for file in files if file.name == "result.json"} - {root}
    results -= {
        file.parent for file in files if file.parent in results and is_nifti(file) and sequence_named(file.name)
    }
    return [file for file in files if not (file.parent in results and is_nifti(file))]


def _read_headers(files: list[Path]) -> list[FileHeader]:
    if not any(map(may_be_dicom, files)):
        return []
    from nasoseg.io.dicom.headers import read_file_headers  # pydicom is slow to import

    return read_file_headers(files)


def _folder_of(headers: Sequence[FileHeader]) -> Path:
    return common_folder([header.path for header in headers])


def _nifti_exams(files: list[Path], root: Path) -> list[Exam]:
    def folder_of(file: Path) -> Path:
        return file.parent.parent if file.parent != root and sequence_named(file.parent.name) else file.parent

    images = (file for file in files if is_nifti(file) and not is_label_name(file.name))
    return [Exam(folder_of(group[0]), tuple(group)) for group in grouped(images, folder_of)]


def _dicom_before_nifti(dicom: list[Exam], nifti: list[Exam], tree: FolderTree) -> list[Exam]:
    """NIfTI files in the folder of a DICOM patient are conversions, and only DICOM can be given an RTSTRUCT."""
    dicom_folders = {tree.above_export(exam.folder) for exam in dicom}
    return dicom + [exam for exam in nifti if tree.above_export(exam.folder) not in dicom_folders]


def _without_mr(headers: list[FileHeader], dicom: list[Exam], tree: FolderTree) -> Iterator[Exam]:
    in_a_study = {header.path for exam in dicom for header in exam.headers}
    others = (header for header in headers if header.path not in in_a_study and header.is_dicom)
    by_folder = grouped(others, lambda header: header.path.parent)
    for groups in grouped(by_folder, lambda files: tree.above_export(files[0].path.parent)):
        files = [file for group in groups for file in group]
        if any(file.images or file.problem for file in files):
            yield Exam(_folder_of(files), headers=tuple(files))


def _of_other_patients(unusable: list[Exam], exams: list[Exam], tree: FolderTree) -> list[Exam]:
    """A patient with no MR is refused by name; a planning CT or junk beside some patient's MR is not a case."""
    counts = tree.exams_under
    homes = {tree.above_export(exam.folder) for exam in exams}
    known = {exam.patient for exam in exams} | {""}
    kept = []
    for exam in unusable:
        folder = tree.above_export(exam.folder)
        if counts[folder] or not homes.isdisjoint(folder.parents):
            continue
        nearest = next((above for above in folder.parents if counts[above]), None)
        is_in_tree = nearest is None or counts[nearest] > 1 or is_collection(nearest.name)
        # With nothing legible, nothing says that it is not another patient.
        is_illegible = all(header.problem == DAMAGED and not header.images for header in exam.headers)
        if (
            is_in_tree
            or (exam.headers and is_illegible)
            or any(header.images and header.patient not in known for header in exam.headers)
        ):
            kept.append(exam)
    return kept


def _at_home(exam: Exam, tree: FolderTree) -> Exam:
    home, sub_folder = tree.home_of(exam.folder, is_export=bool(exam.headers))
    if sub_folder == "" and exam.headers:
        sub_folder = exam.headers[0].study_date
    return replace(exam, folder=home, suffix=sub_folder or "")


def _with_other_files(exams: list[Exam], headers: list[FileHeader]) -> list[Exam]:
    """Each DICOM exam gains the CT and the unreadable files in its patient's folder."""
    others: dict[Path, list[FileHeader]] = defaultdict(list)
    loose = (header for header in headers if (header.modality != "MR" if header.images else header.problem))
    for files in grouped(loose, lambda header: header.path.parent):
        for folder in files[0].path.parents:
            others[folder] += files
    sharing = Counter(exam.folder for exam in exams)
    return [
        replace(
            exam,
            headers=tuple({file.path: file for file in (*exam.headers, *others[exam.folder])}.values()),
            notes=("The folder holds several patients or studies; each is a case of its own.",)
            * (sharing[exam.folder] > 1),
        )
        if exam.headers
        else exam
        for exam in exams
    ]
