"""Grouping MR files into studies, each of which is one case."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path

from nasoseg.formats.dicom.file_header import FileHeader
from nasoseg.formats.folder_names import is_part_of_export
from nasoseg.formats.grouping import grouped
from nasoseg.formats.names import sequence_named
from nasoseg.formats.walk import common_folder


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
