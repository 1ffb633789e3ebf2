"""A saved result as an input: whether a folder holds results, and each one's scans and voxels as they were."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from nasoseg.atomic import sha256_of
from nasoseg.case import PRIMARY, SEQUENCES, SequenceName
from nasoseg.discovery.names import says_fat_suppression, sequence_named, sequence_of_file
from nasoseg.discovery.origin import contents_digest
from nasoseg.discovery.ranking import judge_stacks
from nasoseg.discovery.site import NO_RULE, SiteRules, read_rules
from nasoseg.discovery.sources import CaseSource, Source, Verdict, grid_of
from nasoseg.errors import UserError
from nasoseg.grid import Grid, Volume
from nasoseg.io.dicom.stack import ImageStack, may_be_dicom
from nasoseg.io.files import files_under, is_zip, real_path, reworded, shown, unpacked
from nasoseg.io.nifti import is_nifti, read_header, read_nifti
from nasoseg.io.packed_mask import unpacked_mask
from nasoseg.outputs.result import MASK_FILE, RESULT_FILE, Result, ScanPaths, SeriesPath, read_result, structure_file

if TYPE_CHECKING:
    from nasoseg.io.dicom.folder import DicomFolder


def holds_results(root: Path, files: Sequence[Path] | None = None) -> bool:
    """An output folder, or one case of it. A tree of patients is none, even with results somewhere in it."""
    files = files_under(root) if files is None else files
    cases = {file.parent for file in files if file.name == RESULT_FILE}
    if not (root.is_dir() and any(map(read_result, cases))):
        return False

    def is_scan(file: Path) -> bool:
        is_in_a_case = not cases.isdisjoint(file.parents)
        if is_nifti(file):
            return not is_in_a_case and bool(sequence_of_file(file) or sequence_named(file.name))
        if is_in_a_case or not may_be_dicom(file):
            return is_zip(file) and not is_in_a_case
        from nasoseg.io.dicom.headers import read_file_headers  # pydicom is slow to import

        return read_file_headers([file])[0].modality == "MR"

    def lies_with_its_scans(folder: Path) -> bool:
        scans = (result := read_result(folder)) and result.scans
        return bool(scans and (scans.relative == "." or Path(scans.folder) == real_path(folder)))

    return not (any(map(is_scan, files)) or all(map(lies_with_its_scans, cases)))


class SavedScans:
    """Finds the scans of saved results. Each zip is unpacked once, until `temporary` closes."""

    def __init__(self, temporary: ExitStack, rules: Path | None = None) -> None:
        self._site = read_rules(rules) if rules else SiteRules()
        self._unpacked: Callable[[Path], Path] = cache(lambda path: temporary.enter_context(unpacked(path)))
        self.discover: Callable[[Path], DicomFolder] = cache(_discover)

    def source(self, folder: Path, result: Result) -> CaseSource:
        """The very scans that were outlined, as their digest proves."""
        if not (result.scans and result.reference):
            problem = "does not say where its scans lie; segment the case again, or list its files in a CSV file."
            raise UserError(shown(folder / RESULT_FILE), problem)
        scans, fate = result.scans, "are no longer in"
        for move in _moves(folder, scans):
            with suppress(UserError), reworded():
                named = [name for name in SEQUENCES if name in scans.series]
                sequences = {name: self._series(scans.series[name], move) for name in named}
                if contents_digest(result.reference, sequences) == result.origin.scans:
                    return self._case(result.case, self.opened(move(scans.folder)), sequences, result.reference)
                fate = "have changed since, in"
        raise UserError(shown(folder), f"its scans {fate} {scans.folder}; put them back as they were outlined.")

    def planning_ct(self, folder: Path, result: Result) -> Path | None:
        if not (result.scans and result.scans.planning_ct):
            return None
        places = (self.opened(move(result.scans.planning_ct)) for move in _moves(folder, result.scans))
        return next(filter(os.path.exists, places), None)

    def opened(self, path: Path) -> Path:
        """The path may lead through a zip."""
        archive = next(filter(is_zip, (path, *path.parents)), None)
        return self._unpacked(archive) / path.relative_to(archive) if archive else path

    def _series(self, series: SeriesPath, move: Callable[[str], Path]) -> Source:
        path = self.opened(move(series.path))
        if not series.series:
            return path
        for stack in self.discover(path).stacks:
            if (stack.series_uid, stack.short_name) == (series.series_uid, series.series):
                return stack
        raise UserError(path, f"has no series {series.series}.")

    def _case(
        self, name: str, folder: Path, sequences: dict[SequenceName, Source], reference: SequenceName
    ) -> CaseSource:
        t2 = sequences.get("T2")
        if isinstance(t2, ImageStack):
            fat_suppressed = judge_stacks([t2], self._site, None)[0].is_fat_suppressed
        else:
            fat_suppressed = (t2 and says_fat_suppression(t2.name)) or None
        verdicts = tuple(
            Verdict(scan, sequence, "as in the saved result", is_chosen=True, is_named=True, rank=(NO_RULE,))
            for sequence, scan in sequences.items()
        )
        return CaseSource(name, folder, sequences, reference, fat_suppressed, verdicts=verdicts, site=self._site)


def reopened(folder: Path, result: Result, temporary: ExitStack, rules: Path | None = None) -> CaseSource:
    return SavedScans(temporary, rules).source(folder, result)


def _discover(path: Path) -> "DicomFolder":
    from nasoseg.io.dicom.folder import discover  # pydicom is slow to import

    return discover(path)


def _moves(folder: Path, scans: ScanPaths) -> list[Callable[[str], Path]]:
    """Where a recorded path may lead now: where it did, or as far along as the results and scans moved together."""
    if not scans.relative:
        return [Path]
    home = Path(os.path.normpath(real_path(folder) / scans.relative))
    if home == Path(scans.folder):
        return [Path]
    return [Path, lambda path: Path(os.path.normpath(home / os.path.relpath(path, scans.folder)))]


def original_masks(folder: Path, result: Result | None = None, grid: Grid | None = None) -> dict[str, Volume]:
    """Each structure as nasoseg drew it, whatever became of its file. `grid` is the reference scan's, if it is open."""
    if not (result := result or read_result(folder)):
        raise UserError(shown(folder / RESULT_FILE), "is missing or damaged; segment the case again.")
    names = list(result.structures) or [PRIMARY]
    files = {name: [structure_file(name), *([MASK_FILE] if name == names[0] else [])] for name in names}
    intact = {
        name: next((folder / one for one in files[name] if is_intact(folder, one, result)), None) for name in names
    }
    if grid is None and (path := next(filter(None, intact.values()), None)):
        grid = read_header(path).grid
    if grid is None:
        with ExitStack() as temporary:
            source = reopened(folder, result, temporary)
            grid = grid_of(source.sequences[source.reference])
    masks = {}
    for name, path in intact.items():
        try:
            voxels = read_nifti(path).voxels != 0 if path else unpacked_mask(result.structures[name].voxels)
            masks[name] = Volume(voxels.reshape(grid.shape), grid)
        except (KeyError, ValueError) as error:
            problem = f"no longer knows {name} as it was drawn; list the case's files in a CSV file instead."
            raise UserError(shown(folder / RESULT_FILE), problem) from error
    return masks


def is_intact(folder: Path, name: str, result: Result) -> bool:
    """Whether the file is, byte for byte, the one that was written."""
    return name in result.sha256 and (folder / name).is_file() and sha256_of(folder / name) == result.sha256[name]
