"""A CSV file with a row for each case."""

import csv
import io
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from nasoseg.case import NODES, SEQUENCES, SequenceName
from nasoseg.datasets.folders import (
    checked_label,
    labels_beside,
    listed_source,
    patient_keys,
    refuse_overrides,
    wanted_by,
)
from nasoseg.datasets.labelled import LabelFiles, LabelledSource, patient_key
from nasoseg.datasets.structure_names import NoLabel, Wanted
from nasoseg.discovery.cases import open_cases
from nasoseg.discovery.names import is_label_name, is_part_of_export, plain, safe_name, sequence_in, words
from nasoseg.discovery.sources import CaseSource, RefusedCase, SequenceChoice, check_one_patient
from nasoseg.errors import Tell, UserError
from nasoseg.io.files import common_folder, reworded
from nasoseg.io.nifti import SUFFIX, is_nifti, nifti_stem
from nasoseg.text import read_text

MAX_LIST_BYTES = 2**24

_SEPARATORS = ",;\t|"
_HEADER_WITHIN_ROWS = 100
_COLUMNS = {
    "case": words(r"(?:case|study|exam) ?(?:id|name|no|number)?|id"),
    "patient": words(r"(?:patient|subject) ?(?:id|no|number)?"),
    # It groups the rows as `patient` does, but is too private to name a case's output.
    "record number": words(r"mrn|medical record (?:no|number)|hospital (?:id|no|number)", "住院号|病案号|病历号"),
    "folder": words(r"(?:dicom )?(?:folder|directory|dir|path)|dicom", "文件夹"),
    "label": words(r"rt ?struct(?: path| file)?", "标签|标注"),
    "T1CE": words(r"(?:ce|gd|\+ ?c|c ?\+|(?:post ?)?contrast)(?: path| file)?", "增强"),
}
_OPEN_QUOTE = 'opens a quote (") that takes in the rows below it; close or remove the quote.'
_NO_PATH = ("", "-", "na", "n/a", "none")
_MEASUREMENT = words(r"volume|size|ml|mm|date|time|stage|notes?|comments?")


@dataclass(frozen=True)
class _Line:
    where: str
    number: int
    cells: list[str]


@dataclass(frozen=True)
class _ListedCase:
    where: str
    name: str
    patient: str
    folder: Path | None
    scans: Mapping[SequenceName, Path]
    label: Path | None
    nodes: Path | None


def is_case_list(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv", ".txt") and path.is_file()


def read_case_list(
    path: Path, choice: SequenceChoice, temporary: ExitStack, tell: Tell
) -> list[LabelledSource | RefusedCase]:
    refuse_overrides(choice, path)
    cohort = _each(_read_rows(path, tell, is_labelled=True), lambda row: _labelled(row, choice, temporary))
    # A list's own folders say nothing of patients: all its files may lie in one.
    unkeyed = [replace(one.source, folder=Path(one.source.name)) for one in cohort if isinstance(one, LabelledSource)]
    keys = patient_keys(unkeyed, Path())
    return [
        replace(one, patient=one.patient or keys[one.source.name]) if isinstance(one, LabelledSource) else one
        for one in cohort
    ]


def read_listed_scans(
    path: Path, choice: SequenceChoice, temporary: ExitStack, tell: Tell
) -> list[CaseSource | RefusedCase]:
    """The cases without their labels, which need not be there."""
    refuse_overrides(choice, path)
    return _each(_read_rows(path, tell, is_labelled=False), lambda row: _source(row, choice, temporary))


def _each[Case](rows: Sequence[_ListedCase], read: Callable[[_ListedCase], Case]) -> list[Case | RefusedCase]:
    cases: list[Case | RefusedCase] = []
    taken = set()
    for row in rows:
        try:
            if row.name.casefold() in taken:
                raise UserError(row.where, f"is a second case called {row.name}; give each its own in a column 'case'.")
            taken.add(row.name.casefold())
            with reworded():
                cases.append(read(row))
        except UserError as error:
            cases.append(RefusedCase(row.name, error))
    return cases


def _labelled(row: _ListedCase, choice: SequenceChoice, temporary: ExitStack) -> LabelledSource:
    if not (row.folder or (row.scans and row.label)):
        raise NoLabel(row.where, "needs a folder, or a label and one of T1, T2 and T1CE; fill it in or remove it.")
    source = _source(row, choice, temporary)
    patient = row.patient and patient_key(row.patient.casefold())
    for label in filter(None, (row.label, row.nodes)):
        _check_exists(label, row)
        check_one_patient([*source.sequences.values(), checked_label(label)], f"correct {row.where}")
    files = LabelFiles(source.folder, named=row.label) if row.label else labels_beside(source)
    return LabelledSource(source, patient, replace(files, named_nodes=row.nodes))


def _check_exists(path: Path, row: _ListedCase) -> None:
    if not os.path.exists(path):  # noqa: PTH110 (never raises)
        garbled = "" if str(path).isascii() else " If its letters are garbled, save the list as CSV UTF-8."
        raise UserError(row.where, f"{path} does not exist; paths count from the list's own folder.{garbled}")


def _source(row: _ListedCase, choice: SequenceChoice, temporary: ExitStack) -> CaseSource:
    for path in filter(None, (row.folder, *row.scans.values())):
        _check_exists(path, row)
    if row.folder is None:
        if not row.scans:
            raise UserError(row.where, "needs a folder, or one of T1, T2 and T1CE; fill it in or remove it.")
        folder = row.label.parent if row.label else common_folder([scan.absolute() for scan in row.scans.values()])
        return listed_source(row.name, folder, row.scans, choice)
    named = {sequence: str(path.absolute()) for sequence, path in row.scans.items() if sequence in wanted_by(choice)}
    cases = temporary.enter_context(open_cases([row.folder], replace(choice, overrides={**choice.overrides, **named})))
    if len(cases) > 1:
        raise UserError(row.where, f"{row.folder} holds {len(cases)} studies; name the folder of one.")
    if isinstance(cases[0], RefusedCase):
        raise cases[0].error
    return replace(cases[0], name=row.name)


def _read_rows(path: Path, tell: Tell, *, is_labelled: bool) -> list[_ListedCase]:
    if path.stat().st_size > MAX_LIST_BYTES:
        raise UserError(path, f"is past the limit of {MAX_LIST_BYTES // 2**20} MB for a list of cases; is it the list?")
    try:
        text = read_text(path)
    except OSError as error:
        raise UserError(path, "may not be read; check its permissions.") from error
    separator, header = _find_header(text, path, is_labelled=is_labelled)
    columns = [_column(cell) for cell in header.cells]
    if columns.count("label") > 1 or "folder" in columns:
        nodes = Wanted(NODES)
        columns = [NODES if nodes.is_in(cell) else column for cell, column in zip(header.cells, columns, strict=True)]
    for column in filter(None, columns):
        if len(alike := [cell for cell, other in zip(header.cells, columns, strict=True) if other == column]) > 1:
            raise UserError(header.where, f"columns {' and '.join(alike)} both mean {column}; keep one.")
    rows, filled_columns = [], set()
    for line in _lines(text, separator, path):
        _check_quotes(line, columns, separator, path.parent)
        if line.number <= header.number or line.cells == header.cells:
            continue
        row = _row(
            {column: cell for column, cell in zip(columns, line.cells, strict=False) if column}, line, path.parent
        )
        if line.cells[0].startswith("#"):
            if not any(map(os.path.exists, filter(None, (row.folder, *row.scans.values(), row.label)))):
                tell(f"{line.where}: is taken for a comment, as it starts with # and names no file that exists.")
                continue
            tell(f"{line.where}: is read as a case, though it starts with #; delete the row to leave it out.")
        if any(line.cells[len(columns) :]):
            raise UserError(
                line.where, "has more cells than the header; put quotes around a path that holds the separator."
            )
        filled_columns |= {index for index, cell in enumerate(line.cells) if cell}
        rows.append(row)
    if not rows:
        raise UserError(path, "lists no case under its header; add a row for each.")
    if unread := [
        header.cells[index] or f"column {index + 1}" for index in sorted(filled_columns) if not columns[index]
    ]:
        tell(f"{path}: {', '.join(unread)}: not read; the columns are case, patient, folder, T1, T2, T1CE and label.")
    return rows


def _find_header(text: str, path: Path, *, is_labelled: bool) -> tuple[str, _Line]:
    """The separator, and the line that names the most columns, whatever title stands above it."""
    headers = []
    for separator in _SEPARATORS:
        with suppress(UserError):  # said if this is the separator
            for line in islice(_lines(text, separator, path), _HEADER_WITHIN_ROWS):
                columns = set(map(_column, line.cells)) - {None}
                if "folder" in columns or (columns.intersection(SEQUENCES) and ("label" in columns or not is_labelled)):
                    headers.append((len(columns), separator, line))
    if not headers:
        example = "case,T1,T2,T1CE" + ",label" * is_labelled
        quote = " Is a quote left open?" if text.count('"') % 2 else ""
        raise UserError(path, f"has no header row; it needs columns such as {example}, or case,folder.{quote}")
    return max(headers, key=lambda header: header[0])[1:]


def _lines(text: str, separator: str, path: Path) -> Iterator[_Line]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    number = 1
    try:
        for line in reader:
            cells = [cell.replace("\N{NO-BREAK SPACE}", " ").strip() for cell in line]
            if any(cells):
                yield _Line(f"{path}, line {number}", number, cells)
            number = reader.line_num + 1
    except csv.Error as error:  # a cell past the module's limit
        raise UserError(f"{path}, line {number}", _OPEN_QUOTE) from error


def _check_quotes(line: _Line, columns: Sequence[str | None], separator: str, base: Path) -> None:
    """A quote that is left open takes the rows below into its cell, where a note may only run on in words."""
    for later in (text for cell in line.cells for text in cell.split("\n")[1:]):
        paths = (_path(text.strip(' "'), base) for text in later.split(separator))
        if later.count(separator) >= len(columns) - 1 or any(map(os.path.exists, filter(None, paths))):
            raise UserError(line.where, _OPEN_QUOTE)


def _path(text: str, base: Path) -> Path | None:
    return None if text.lower() in _NO_PATH else base / text.replace("\\", "/")


def _column(heading: str) -> str | None:
    text = plain(heading)
    if (
        set(heading.partition("\n")[0]) & set(_SEPARATORS + "/\\")
        or _MEASUREMENT.search(text)
        or SUFFIX.search(heading)
    ):
        return None
    named = next((column for column, pattern in _COLUMNS.items() if pattern.fullmatch(text)), None)
    return named or ("label" if is_label_name(heading) else sequence_in(heading))


def _row(cells: Mapping[str, str], line: _Line, base: Path) -> _ListedCase:
    scans = {sequence: path for sequence in SEQUENCES if (path := _path(cells.get(sequence, ""), base))}
    folder, label, nodes = (_path(cells.get(column, ""), base) for column in ("folder", "label", NODES))
    name = cells.get("case") or cells.get("patient") or _name_from(folder, list(scans.values()), label)
    return _ListedCase(
        line.where, safe_name(name), cells.get("patient") or cells.get("record number", ""), folder, scans, label, nodes
    )


def _name_from(folder: Path | None, scans: list[Path], label: Path | None) -> str:
    """As `segment` would name the case; where files are not sorted by patient, after the label or else a scan."""
    file = label or next(iter(scans), None)
    if folder or not file:
        return folder.stem if folder and folder.is_file() else (folder or Path()).name
    if scans and common_folder([path.absolute() for path in (*scans, file)]) == file.parent.absolute():
        is_bare = not any(map(str.isdigit, plain(file.name).replace("t1", "").replace("t2", "")))
        if is_bare or (not label and is_part_of_export(file.name) and not is_nifti(file)):
            return file.parent.absolute().name
    return nifti_stem(file) if is_nifti(file) else file.stem
