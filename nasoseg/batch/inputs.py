"""The cases of a run."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path

from nasoseg.errors import UserError
from nasoseg.formats.archives import is_zip
from nasoseg.formats.cases import open_cases
from nasoseg.formats.cohort import open_listed_scans
from nasoseg.formats.folder_names import safe_name
from nasoseg.formats.sources import CaseSource, RefusedCase, SequenceChoice


@contextmanager
def open_inputs(
    inputs: Sequence[Path],
    choice: SequenceChoice,
    output: Path,
    unpack_in: Path | None = None,
    tell: Callable[[str], None] = lambda remark: None,
) -> Iterator[list[CaseSource | RefusedCase]]:
    """As `open_cases`, with lists and nnU-Net's images too. Among several inputs, a useless one fails alone.

    `tell` hears what a list or a data set holds that is not read.
    """
    if len(inputs) > 1:
        inputs = [path for path in inputs if path.resolve() != output.resolve()]
    with ExitStack() as archives:
        with _temporary_files_in(unpack_in):
            listed = {path: _listed(path, choice, archives, tell, is_alone=len(inputs) == 1) for path in inputs}
            others = [path for path in inputs if listed[path] is None]
            sources = (
                _found(others, choice, output, archives, is_alone=len(inputs) == 1) if others or not inputs else []
            )
        # Lists name their cases without knowing of each other.
        taken = {source.name.casefold() for source in sources} | {"summary.csv", "index.html"}
        for source in (source for cases in listed.values() for source in cases or ()):
            names = (safe_name(source.name) + f"-{number}" * (number > 1) for number in count(1))
            sources.append(replace(source, name=next(name for name in names if name.casefold() not in taken)))
            taken.add(sources[-1].name.casefold())
        yield sources


def _listed(
    path: Path, choice: SequenceChoice, archives: ExitStack, tell: Callable[[str], None], *, is_alone: bool
) -> list[CaseSource | RefusedCase] | None:
    try:
        return open_listed_scans(path, choice, archives, tell)
    except UserError as error:
        if is_alone:
            raise
        return [RefusedCase(path.absolute().stem, error)]


def _found(
    inputs: Sequence[Path], choice: SequenceChoice, output: Path, archives: ExitStack, *, is_alone: bool
) -> list[CaseSource | RefusedCase]:
    try:
        return archives.enter_context(open_cases(inputs, choice, skip=output))
    except UserError as error:
        # A damaged zip is a failed case even alone, so that its earlier result is outdated.
        is_of_a_case = (inputs and not is_alone) or is_zip(Path(error.where))
        if not (is_of_a_case and all(path.exists() for path in inputs)):
            raise
        refused = {path: refusal for path in inputs if (refusal := _refusal(path, choice, output))}
        usable = [path for path in inputs if path not in refused]
        if not (refused and (usable or is_zip(Path(error.where)))):
            raise
    sources = archives.enter_context(open_cases(usable, choice, skip=output)) if usable else []
    return sources + [RefusedCase(safe_name(path.absolute().stem), error) for path, error in refused.items()]


def _refusal(path: Path, choice: SequenceChoice, output: Path) -> UserError | None:
    try:
        with open_cases([path], replace(choice, overrides={}), skip=output):
            return None
    except UserError as error:
        return error


@contextmanager
def _temporary_files_in(folder: Path | None) -> Iterator[None]:
    usual = tempfile.tempdir
    tempfile.tempdir = str(folder) if folder else usual
    try:
        yield
    finally:
        tempfile.tempdir = usual
