"""From what the user names to cases in memory."""

import os
import weakref
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from nasoseg.case import REFERENCE_ORDER, SEQUENCES, Case, Origin, Scan, ScanOptions
from nasoseg.discovery.exams import Exam, survey
from nasoseg.discovery.names import safe_name
from nasoseg.discovery.origin import Locator, scans_digest
from nasoseg.discovery.selection import check_for_several_cases, is_path, select
from nasoseg.discovery.site import SiteRules, read_rules
from nasoseg.discovery.sources import (
    CaseSource,
    RefusedCase,
    SequenceChoice,
    Source,
    read_source,
    sequence_of,
    short_name,
    where_is,
)
from nasoseg.errors import Place, UsageError, UserError
from nasoseg.geometry.coverage import bridged, without_padding
from nasoseg.grid import Array, Volume
from nasoseg.io.files import is_zip, real_path, reworded, shown, unpacked
from nasoseg.io.nifti import Mark, read_header, volume_of
from nasoseg.text import claim_name, grouped, numbered

__all__ = ["CaseSource", "RefusedCase", "SequenceChoice", "load_case", "open_cases"]

# A summary lies beside the cases' output folders.
RESERVED_NAMES = {"summary.csv", "index.html"}
_NESTED_ZIP = "is a zip within a zip; unpack the outer one first."


def read_case(path: Place | None = None, **scans: Unpack[ScanOptions]) -> Case:
    """One patient's folder or zip, or the files that `scans` name."""
    inputs = [Path(path)] if path else []
    with ExitStack() as unzipped:
        source = only_case(unzipped.enter_context(open_cases(inputs, SequenceChoice.of(**scans))), path)
        if isinstance(source, RefusedCase):
            raise source.error
        origin = Origin(Locator(inputs, None).places_of(source).all, scans_digest(source))
        case = replace(load_case(source), origin=origin)
        # Writing an RTSTRUCT needs the files again.
        weakref.finalize(source.verdicts[0], unzipped.pop_all().close)
    return case


def only_case(found: Sequence[CaseSource | RefusedCase], path: Place | None) -> CaseSource | RefusedCase:
    if len(found) > 1:
        raise UsageError(
            path or "", f"holds {len(found)} cases; give the folder of one, or let nasoseg segment do all."
        )
    return found[0]


def case_from_arrays(images: Mapping[str, Any], affine: Array | None, name: str, reference: str | None) -> Case:
    given = {sequence_of(key, key): image for key, image in images.items() if image is not None}
    scans = {
        key: replace(_mended(volume_of(given[key], affine, key), key), short_name=key, is_settled=True)
        for key in SEQUENCES
        if key in given
    }
    on = (
        sequence_of(reference, "reference")
        if reference
        else next((one for one in REFERENCE_ORDER if one in scans), "T2")
    )
    if on not in scans:
        raise UsageError(name, f"has no {on if reference else 'scan'}; give it as `t1`, `t2` or `t1ce`.")
    return Case(safe_name(name), scans, on)


@contextmanager
def open_cases(
    inputs: Sequence[Path],
    choice: SequenceChoice = SequenceChoice(),  # noqa: B008 (frozen)
    *,
    skip: Path | None = None,
) -> Iterator[list[CaseSource | RefusedCase]]:
    """Every case in `inputs`, from headers alone. Zips stay unpacked until the block ends; `skip` is not read."""
    rules = read_rules(choice.rules) if choice.rules else SiteRules()
    named_paths = [Path(text).expanduser() for text in choice.overrides.values() if is_path(text)]
    if not (inputs or named_paths):
        raise UsageError("No input", "give a patient's folder, or files with `t1`, `t2` or `t1ce`.")
    with ExitStack() as archives:
        found: list[Exam | UserError] = []
        for path in {real_path(path): path for path in inputs}.values():
            root = archives.enter_context(unpacked(_named(path)))
            in_input = _exams_in(root, rules, skip, archives)
            if not in_input and not named_paths:
                raise UserError(path, "holds no DICOM image and no NIfTI file named as T1, T2 or T1CE; check the path.")
            found += in_input or [Exam(root if root.is_dir() else root.parent)]
        if not inputs:
            found.append(Exam(_named(named_paths[0].parent)))
        if len(found) > 1:
            check_for_several_cases(choice.overrides, [exam.folder for exam in found if isinstance(exam, Exam)])
        cases = [
            select(name, exam, choice, rules, is_alone=len(found) == 1)
            if isinstance(exam, Exam)
            else RefusedCase(name, exam)
            for name, exam in zip(_unique_names(found), found, strict=True)
        ]
        yield [replace(case, site=rules) if isinstance(case, CaseSource) else case for case in cases]


def load_case(source: CaseSource) -> Case:
    settled = [verdict.source for verdict in source.verdicts if verdict.is_settled]
    with ThreadPoolExecutor(len(source.sequences)) as pool:
        scans = list(pool.map(lambda one: _load_scan(one, one in settled), source.sequences.values()))
    spare = []
    for other in source.spare_t1s:
        with suppress(UserError):  # a series that is not used cannot fail the case
            spare.append(_load_scan(other, False))
    return Case(source.name, dict(zip(source.sequences, scans, strict=True)), source.reference, tuple(spare), source)


def is_phantom(source: Source) -> bool:
    """From its header alone."""
    return (read_header(source).mark if isinstance(source, Path) else source.acquisition.manufacturer) == Mark.PHANTOM


def _load_scan(source: Source, is_settled: bool) -> Scan:
    with reworded():
        scan = _mended(read_source(source), where_is(source))
    return replace(scan, is_phantom=is_phantom(source), short_name=short_name(source), is_settled=is_settled)


def _mended(volume: Volume, where: str) -> Scan:
    volume = without_padding(volume)
    if volume.voxels.min() == volume.voxels.max():
        raise UserError(where, "is blank (every voxel has the same value); export the scan again.")
    volume, blank = bridged(volume)
    return Scan(volume, where, blank_slices=tuple(blank.tolist()))


def _named(path: Path) -> Path:
    """A path whose folder has a name, which "." and "T2.nii" lack."""
    folder = path if path.is_dir() else path.parent
    return Path(os.path.abspath(path)) if folder.name in ("", "..") and not is_zip(path) else path  # noqa: PTH100


def _exams_in(root: Path, rules: SiteRules, skip: Path | None, archives: ExitStack) -> list[Exam | UserError]:
    layout = survey(root, rules, skip)
    found: list[Exam | UserError] = [*layout.exams, *layout.unlisted]
    for zips in grouped(layout.zips, lambda path: path.parent):
        unzipped: list[Exam | UserError] = []
        empty: list[UserError] = []
        for path in zips:
            try:
                if shown(path) != str(path):
                    raise UserError(shown(path), _NESTED_ZIP)
                inside = survey(archives.enter_context(unpacked(path)), rules)
                errors = [UserError(shown(error.where), error.problem) for error in inside.unlisted]
                errors += [UserError(shown(inner), _NESTED_ZIP) for inner in inside.zips]
                unzipped += [*inside.exams, *errors]
                if not (inside.exams or errors) and any(map(str.isdigit, path.stem)):
                    empty.append(UserError(path, "is numbered like a patient, but holds no scan; check or remove it."))
            except UserError as error:
                unzipped.append(error)
        joined = _joined_series(unzipped, zips[0].parent)
        found += [*joined, *empty] if joined is unzipped else joined
    return found


def _joined_series(found: list[Exam | UserError], folder: Path) -> list[Exam | UserError]:
    """Some archives give each series of a study a zip of its own."""
    exams = [exam for exam in found if isinstance(exam, Exam) and exam.headers]
    studies = {(exam.patient, exam.headers[0].study_uid) for exam in exams}
    numbers = [exam.headers[0].series_number for exam in exams]
    if not (len(found) == len(exams) == len(set(numbers)) > 1 and len(studies) == 1):
        return found
    return [Exam(folder, headers=tuple(header for exam in exams for header in exam.headers))]


def _unique_names(found: list[Exam | UserError]) -> list[str]:
    """The patient folder's name; on a clash, with its parent's before it; failing that, numbered."""
    folders = [exam.folder if isinstance(exam, Exam) else Path(exam.where) for exam in found]
    names = [
        safe_name("_".join(filter(None, [_stem(folder), exam.suffix if isinstance(exam, Exam) else ""])))
        for folder, exam in zip(folders, found, strict=True)
    ]
    folders_named = Counter(
        name for name, _ in {(name.casefold(), folder) for name, folder in zip(names, folders, strict=True)}
    )
    taken = set(RESERVED_NAMES)
    plain_names = {name.casefold() for name in names}
    unique = []
    for name, folder in zip(names, folders, strict=True):
        parent = _stem(Path(shown(folder.absolute())).parent)
        stem = safe_name(f"{parent}_{name}") if folders_named[name.casefold()] > 1 and parent else name
        free = (one for one in numbered(stem) if one == name or one.casefold() not in plain_names)
        unique.append(claim_name(next(one for one in free if one.casefold() not in taken), taken))
    return unique


def _stem(folder: Path) -> str:
    return folder.stem if folder.suffix.lower() == ".zip" else folder.name
